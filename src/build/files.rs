//! File operations that name the file when they fail, and never leave half of one.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{Error, Result};
use crate::host::real_path;

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| Error::io("read", path, &cause))
}

pub(super) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::io("create", path, &cause))
}

/// An empty folder, whatever was there before.
pub(super) fn fresh_dir(path: &Path) -> Result<()> {
    remove(path)?;
    create_dir(path)
}

/// Removes a file or a folder, if it is there.
pub(super) fn remove(path: &Path) -> Result<()> {
    let is_dir = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
    match if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("remove", path, &cause)),
        _ => Ok(()),
    }
}

/// Replaces a file in one step, and leaves it alone if it holds these bytes already.
pub(super) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_dir)?;
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    fs::write(&partial, bytes)
        .and_then(|()| fs::rename(&partial, path))
        .map_err(|cause| Error::io("write", path, &cause))
}

/// Whether `inner` is somewhere below `folder`. Cargo watches a folder with all that is below it, so
/// to watch one that holds the build's own output would rerun the script for ever.
pub(super) fn holds(folder: &Path, inner: &Path) -> bool {
    real_path(inner)
        .zip(real_path(folder))
        .is_some_and(|(inner, folder)| inner != folder && inner.starts_with(folder))
}
