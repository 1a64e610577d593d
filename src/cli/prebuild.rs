//! `cargo fatbin prebuild`: writing the folders of prebuilt modules, or checking them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::output::{count, print, tell, warn};
use super::{Outcome, manifest, packages};
use crate::error::{Code, Error, Result, listed};
use crate::script::prebuilt::{self, Folder, INDEX, Index};
use crate::sys::{Env, files};

/// What crates.io accepts unless it is asked for more.
const PACKAGE_LIMIT: u64 = 10 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Write nothing, and exit 1 unless the folders hold exactly what the sources give
    #[arg(long)]
    check: bool,
    /// The package's Cargo.toml [default: the nearest one]
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let manifest = manifest::locate(args.manifest_path.as_deref())?;
    let package = manifest.parent().unwrap_or(Path::new(""));
    let scratch = super::scratch()?;
    // A proof may not rest on a cache.
    let build_env =
        Env::current().without(if args.check { &["FATBIN_CACHE_DIR"][..] } else { &[] });
    let folders = prebuilt::make(build_env, &manifest, scratch.path())?;
    let mut outcome = Outcome::Fine;
    for folder in &folders {
        let size = folder.contents.iter().map(Vec::len).sum::<usize>() as f64 / 1e6;
        let summary = format!(
            "{}, {size:.1} MB, {}",
            count(folder.contents.len(), "file"),
            folder.index.targets
        );
        if !args.check {
            replace(&package.join(&folder.path), folder)?;
            print(&format!("wrote {}: {summary}", folder.path.display()))?;
        } else if let Some(error) = difference(package, folder) {
            tell(&error.to_string());
            outcome = Outcome::NotCovered;
        } else {
            print(&format!("{} is what the sources give: {summary}", folder.path.display()))?;
        }
    }
    if !args.check {
        warn_about_packaging(env, &manifest, &folders);
    }
    Ok(outcome)
}

fn difference(package: &Path, new: &Folder) -> Option<Error> {
    let dir = package.join(&new.path);
    let stale =
        |what: String| Error::new(Code::PrebuiltStale, format!("`{}` {what}", new.path.display()));
    let again = "run `cargo fatbin prebuild`";
    let old = match Index::read(&dir.join(INDEX)) {
        Ok(old) => old,
        Err(why) => return Some(stale(format!("has an index that {why}")).help(again)),
    };
    let inputs = |index: &Index| [&index.sources[..], &index.headers].concat();
    let (old_inputs, new_inputs) = (inputs(&old), inputs(&new.index));
    let changed = old_inputs
        .iter()
        .chain(&new_inputs)
        .find(|it| !old_inputs.contains(it) || !new_inputs.contains(it));
    if let Some((_, path)) = changed {
        return Some(stale(format!("was not made from `{path}` as it is now")).help(again));
    }
    let holds = |name: &str, hash: u128| {
        fs::read(dir.join(name)).is_ok_and(|bytes| crate::hash::fingerprint(&bytes) == hash)
    };
    let is_whole = old.files.iter().all(|file| holds(&file.name, file.hash));
    if old.toolkit != new.index.toolkit && old.options == new.index.options && is_whole {
        let what = format!(
            "has the same sources and flags, and only the toolkit differs: it was made with nvcc {}, and this is {}",
            old.toolkit, new.index.toolkit
        );
        return Some(
            stale(what).help(format!("to compare the bytes, set NVCC to nvcc {}", old.toolkit)),
        );
    }
    if (old.options, &old.targets) != (new.index.options, &new.index.targets) {
        return Some(
            stale("was made with other flags or targets than Cargo.toml has".to_owned())
                .help(again),
        );
    }
    let built = new.index.files.iter().zip(&new.contents);
    let differing = built
        .filter(|(file, bytes)| !fs::read(dir.join(&file.name)).is_ok_and(|old| old == **bytes));
    let mut names: Vec<String> = differing.map(|(file, _)| format!("`{}`", file.name)).collect();
    names.extend((names.is_empty() && old != new.index).then(|| format!("`{INDEX}`")));
    (!names.is_empty()).then(|| {
        stale(format!("differs from what the sources give, in {}", listed(names, "and")))
            .help(again)
    })
}

/// Builds the new folder beside the old, with every file that the old index does not list, and then
/// puts it in the old one's place.
fn replace(dir: &Path, new: &Folder) -> Result<()> {
    let dir = &crate::sys::real_path(dir).unwrap_or_else(|| dir.to_owned());
    let parent = dir.parent().unwrap_or(dir);
    files::create_dir(parent)?;
    let failed = |cause: io::Error| Error::io("replace", dir, &cause);
    let holder =
        tempfile::Builder::new().prefix(".fatbin-prebuild-").tempdir_in(parent).map_err(failed)?;
    let staged = holder.path().join("new");
    let old = Index::read(&dir.join(INDEX)).map(|index| index.files).unwrap_or_default();
    files::create_dir(&staged)?;
    for entry in WalkDir::new(dir).min_depth(1).into_iter().filter(|_| dir.exists()) {
        let entry = entry.map_err(|cause| failed(cause.into()))?;
        let name = entry.path().strip_prefix(dir).unwrap_or(entry.path());
        if name == Path::new(INDEX) || old.iter().any(|file| name == Path::new(&file.name)) {
            continue;
        }
        if new.index.files.iter().any(|file| name == Path::new(&file.name)) {
            return Err(Error::new(
                Code::ConfigInvalid,
                format!(
                    "`{}` is in the way, and no index says that `prebuild` wrote it",
                    entry.path().display()
                ),
            )
            .help("remove it, or give `prebuilt` another folder"));
        }
        let kept = if entry.file_type().is_dir() {
            fs::create_dir(staged.join(name))
        } else {
            fs::hard_link(entry.path(), staged.join(name))
        };
        kept.map_err(failed)?;
    }
    for (file, bytes) in new.index.files.iter().zip(&new.contents) {
        files::write(&staged.join(&file.name), bytes)?;
    }
    files::write(&staged.join(INDEX), new.index.to_string().as_bytes())?;
    if dir.exists() { exchange(&staged, dir) } else { fs::rename(&staged, dir) }.map_err(failed)
}

/// Swaps two folders: in one step where the system can, and otherwise in three.
fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    let aside = one.with_extension("old");
    fs::rename(other, &aside)?;
    fs::rename(one, other).inspect_err(|_| _ = fs::rename(&aside, other))
}

fn warn_about_packaging(env: &Env, manifest: &Path, folders: &[Folder]) {
    let mut cargo = packages::cargo(env);
    cargo.args(["package", "--list", "--allow-dirty", "--manifest-path"]).arg(manifest);
    let Some(listing) = env.run(&mut cargo).ok().filter(|finished| finished.status.success())
    else {
        return warn(
            "`cargo package --list` fails, so it is not known whether a package would hold these files",
        );
    };
    let packaged: Vec<&Path> = listing.stdout.lines().map(Path::new).collect();
    for Folder { path, index, .. } in folders {
        let own = index
            .files
            .iter()
            .map(|file| file.name.as_str())
            .chain([INDEX])
            .map(|name| path.join(name));
        let mut needed =
            own.chain(index.sources.iter().chain(&index.headers).map(|(_, path)| path.into()));
        if let Some(file) = needed.find(|file| !packaged.contains(&file.as_path())) {
            warn(&format!(
                "`cargo package` would leave out `{}`; check `include`, `exclude` and .gitignore",
                file.display()
            ));
        }
    }
    let size = |file: &&Path| {
        manifest.with_file_name(file).metadata().map_or(0, |metadata| metadata.len())
    };
    let total: u64 = packaged.iter().map(size).sum();
    if total > PACKAGE_LIMIT {
        warn(&format!(
            "the package has {:.1} MB before Cargo compresses it, which gains little on these files, and crates.io takes 10 MB; list fewer archs",
            total as f64 / 1e6
        ));
    }
}
