//! Having Cargo run the script again when a file appears.
//!
//! Cargo runs the script on every build if a watched path is missing. In a watched folder, though, it
//! passes over a dangling symlink until the link's target exists.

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
