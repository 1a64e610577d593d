//! Making Cargo rerun the script when a missing file appears.
//!
//! If a watched path is missing, Cargo reruns the script on every build. But in a watched folder it
//! ignores a dangling symlink until the target exists. So each missing file gets such a symlink.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::cargo::Cargo;
use super::directives::Directive;
use crate::sys::files;

/// `None` if no file is awaited, or if the file system has no symlinks.
pub(super) fn watch(cargo: &Cargo, absent_files: &BTreeSet<PathBuf>) -> Option<Directive> {
    if absent_files.is_empty() {
        return None;
    }
    let folder = cargo.work_dir(".absent");
    files::fresh_dir(&folder).ok()?;
    for (index, file) in absent_files.iter().enumerate() {
        symlink(file, &folder.join(index.to_string())).ok()?;
    }
    // The folder must not look newer than this run of the script.
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    std::fs::File::open(&folder).and_then(|folder| folder.set_modified(long_ago)).ok()?;
    Some(Directive::WatchPath(folder))
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
