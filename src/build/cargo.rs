//! What Cargo tells a build script.

use std::path::PathBuf;

use crate::error::{Code, Error, Result};
use crate::host::Host;

#[derive(Clone, Debug)]
pub(super) struct Cargo {
    pub package: String,
    pub manifest: PathBuf,
    pub out_dir: PathBuf,
    pub platform: Platform,
}

/// The machine that builds, and the one that the code is for, as Rust target names.
#[derive(Clone, Debug)]
pub(crate) struct Platform {
    pub host: String,
    pub target: String,
    /// The C runtime is linked statically.
    pub crt_static: bool,
}

impl Cargo {
    pub fn read(host: &Host) -> Result<Self> {
        let need = |name: &str| {
            host.unwatched_var(name).ok_or_else(|| {
                Error::new(
                    Code::ConfigInvalid,
                    format!("{name} is not set, so this is not a build script"),
                )
                .help("call fatbin from build.rs, and list it under `[build-dependencies]`")
            })
        };
        let text =
            |name| host.unwatched_var(name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Cargo {
            out_dir: need("OUT_DIR")?.into(),
            manifest: PathBuf::from(need("CARGO_MANIFEST_DIR")?).join("Cargo.toml"),
            package: text("CARGO_PKG_NAME"),
            platform: Platform {
                host: need("HOST").map(|_| text("HOST"))?,
                target: need("TARGET").map(|_| text("TARGET"))?,
                crt_static: text("CARGO_CFG_TARGET_FEATURE")
                    .split(',')
                    .any(|feature| feature == "crt-static"),
            },
        })
    }

    /// Where a unit's intermediate files go. No unit's name starts with a dot.
    pub fn work_dir(&self, unit: &str) -> PathBuf {
        self.out_dir.join(".fatbin").join(unit)
    }
}

fn processor(name: &str) -> &str {
    name.split('-').next().unwrap_or_default()
}

impl Platform {
    /// This machine, building for `target` or for itself.
    #[cfg(any(feature = "cli", test))]
    pub fn from_here(target: Option<&str>) -> Self {
        let system = if cfg!(windows) { "pc-windows-msvc" } else { "unknown-linux-gnu" };
        let host = format!("{}-{system}", std::env::consts::ARCH);
        Platform {
            target: target.map_or_else(|| host.clone(), str::to_owned),
            host,
            crt_static: false,
        }
    }

    pub fn processor(&self) -> &str {
        processor(&self.target)
    }

    pub fn is_windows(&self) -> bool {
        self.target.contains("-windows")
    }

    pub fn is_msvc(&self) -> bool {
        self.target.ends_with("-msvc")
    }

    /// The result cannot run on this machine. Another C library, such as musl, is not that.
    pub fn is_cross(&self) -> bool {
        self.processor() != processor(&self.host)
            || self.is_windows() != self.host.contains("-windows")
    }

    pub fn has_jetsons(&self) -> bool {
        self.processor() == "aarch64"
    }
}
