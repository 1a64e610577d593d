//! What Cargo tells a build script.

use std::path::{Path, PathBuf};

use crate::arch::Platform;
use crate::compile::Cache;
use crate::config::is_downloaded;
use crate::error::{Code, Error, Result};
use crate::sys::{Env, files};

#[derive(Clone, Debug)]
pub(super) struct Cargo {
    pub package: String,
    pub version: String,
    pub manifest: PathBuf,
    pub out_dir: PathBuf,
    pub platform: Platform,
    /// The package has a `links` key, so it can export to its dependents.
    pub has_links: bool,
    pub takes_two_colons: bool,
}

impl Cargo {
    pub fn read(env: &Env) -> Result<Self> {
        let need = |name: &str| {
            env.unwatched_var(name).ok_or_else(|| {
                Error::new(
                    Code::ConfigInvalid,
                    format!("{name} is not set, so this is not a build script"),
                )
                .help("call fatbin from build.rs, and list it under `[build-dependencies]`")
            })
        };
        let text =
            |name| env.unwatched_var(name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Cargo {
            out_dir: files::ordinary(need("OUT_DIR")?.into()),
            manifest: files::ordinary(need("CARGO_MANIFEST_DIR")?.into()).join("Cargo.toml"),
            package: text("CARGO_PKG_NAME"),
            version: text("CARGO_PKG_VERSION"),
            has_links: env.unwatched_var("CARGO_MANIFEST_LINKS").is_some(),
            takes_two_colons: takes_two_colons(env),
            platform: Platform {
                host: need("HOST").map(|_| text("HOST"))?,
                target: need("TARGET").map(|_| text("TARGET"))?,
                crt_static: text("CARGO_CFG_TARGET_FEATURE")
                    .split(',')
                    .any(|feature| feature == "crt-static"),
            },
        })
    }

    /// Whether the package is probably a dependency of the user's own: it was downloaded, or there
    /// is no lock file in its folder or above.
    pub fn is_dependency(&self) -> bool {
        let folder = self.manifest.with_file_name("");
        is_downloaded(&folder) || !folder.ancestors().any(|at| at.join("Cargo.lock").exists())
    }

    /// Whether `cargo package` or `cargo publish` is building the crate that it has just packed.
    /// Cargo does not tell a script that, but it unpacks the crate into `package/NAME-VERSION`,
    /// without the files that mark a download.
    pub fn is_being_packaged(&self) -> bool {
        let has = |name: &str| self.manifest.with_file_name(name).exists();
        self.manifest.ends_with(format!("package/{}-{}/Cargo.toml", self.package, self.version))
            && has("Cargo.toml.orig")
            && !has(".cargo-ok")
            && !has(".cargo-checksum.json")
    }

    /// A source as messages and the build record name it.
    pub fn source_name(&self, source: &Path) -> String {
        source.strip_prefix(&self.out_dir).unwrap_or(source).display().to_string()
    }

    /// Where a unit's intermediate files go. No unit's name starts with a dot.
    pub fn work_dir(&self, unit: &str) -> PathBuf {
        self.out_dir.join(".fatbin").join(unit)
    }

    /// Where the linker and `cargo run` find NVIDIA's libraries.
    pub fn runtime_dir(&self) -> PathBuf {
        self.work_dir(".runtime")
    }

    /// Whether `build.build-dir` has put `OUT_DIR` outside the target folder. A script can learn
    /// the target folder only from the loader's search path, where Cargo puts `TARGET/PROFILE`
    /// beside `BUILD/PROFILE/deps`.
    pub fn has_separate_build_dir(&self, env: &Env) -> bool {
        let name = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
        let folders = std::env::split_paths(env.unwatched_var(name).unwrap_or_default());
        let mut profiles = folders.filter(|folder| folder.join(".cargo-lock").is_file());
        profiles.next().is_some_and(|profile| {
            !profile.parent().is_some_and(|target| self.out_dir.starts_with(target))
        })
    }

    /// The cache's folder where FATBIN_CACHE_DIR is not set. A downloaded package is the same in
    /// every project, so it uses the user's cache, if there is one and it can be written.
    pub fn default_cache_dir(&self, env: &Env) -> PathBuf {
        if is_downloaded(&self.manifest.with_file_name(""))
            && let Some(folder) = Cache::user_dir(env)
            && files::can_write_in(&folder)
        {
            return folder;
        }
        self.project_cache_dir()
    }

    /// The project's cache, in Cargo's target folder. Cargo does not name that folder to a script,
    /// so it is searched for. Under another build tool, the cache is in `OUT_DIR`.
    fn project_cache_dir(&self) -> PathBuf {
        // OUT_DIR is TARGET/[TRIPLE/]PROFILE/build/PACKAGE/out. Cargo writes CACHEDIR.TAG only in a
        // target folder that it created, and so not in a mounted volume. But the profile's folder
        // always has a lock file.
        let found = self.out_dir.ancestors().take(7).find_map(|folder| {
            if folder.join(".cargo-lock").is_file() || folder.join(".fingerprint").is_dir() {
                return folder.parent();
            }
            folder.join("CACHEDIR.TAG").is_file().then_some(folder)
        });
        let is_triple = found.is_some_and(|folder| folder.ends_with(&self.platform.target));
        let target = if is_triple { found.and_then(|folder| folder.parent()) } else { found };
        target.map_or_else(|| self.work_dir(".cache"), |target| target.join("fatbin-cache"))
    }
}

/// Cargo refuses `cargo::` from a package whose `rust-version` is below 1.77.
pub(super) fn takes_two_colons(env: &Env) -> bool {
    let version = env.unwatched_var("CARGO_PKG_RUST_VERSION").unwrap_or_default().to_string_lossy();
    let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.next().is_none_or(|major| (major, numbers.next().unwrap_or(0)) >= (1, 77))
}

pub(super) fn has_feature(env: &Env, feature: &str) -> bool {
    env.is_set(&format!("CARGO_FEATURE_{}", feature.to_uppercase().replace('-', "_")))
}
