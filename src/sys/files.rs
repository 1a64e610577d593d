//! File operations that name the file when they fail, and never leave half of one.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};

/// The suffix of the temporary file that [`write`] renames into place.
pub(crate) const PARTIAL: &str = ".fatbin-partial";

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| Error::io("read", path, &cause))
}

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::io("create", path, &cause))
}

/// Creates an empty folder, after removing whatever was at `path`.
pub(crate) fn fresh_dir(path: &Path) -> Result<()> {
    remove(path)?;
    create_dir(path)
}

/// Removes a file or a folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let is_dir = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
    match if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("remove", path, &cause)),
        _ => Ok(()),
    }
}

/// Replaces a file atomically and keeps its permissions. A file that already holds these bytes is
/// left alone, so that its time of modification does not change.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_dir)?;
    // Containers that share a folder can have the same process id, so the name is random.
    let partial = path.with_file_name(format!("{}{PARTIAL}", random_name()));
    let replace = || -> io::Result<()> {
        fs::write(&partial, bytes)?;
        if let Ok(old) = fs::metadata(path) {
            fs::set_permissions(&partial, old.permissions())?;
        }
        fs::rename(&partial, path)
    };
    replace().map_err(|cause| {
        let _ = fs::remove_file(&partial);
        Error::io("write", path, &cause)
    })
}

/// A name for a temporary file, which no other thread or process chooses.
pub(crate) fn random_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// Fails if the disk that holds `path` is full. This needs a check of its own, because ptxas exits
/// 0 after writing half of a file.
pub(crate) fn check_room(path: &Path) -> Result<()> {
    let probe = path.with_extension("room");
    let written = fs::write(&probe, [1; 8192]);
    let _ = fs::remove_file(&probe);
    written.map_err(|cause| Error::io("write in", path.parent().unwrap_or(path), &cause))
}

/// Whether a file can be made in a folder. The folder is made if it is missing.
pub(crate) fn can_write_in(folder: &Path) -> bool {
    let probe = folder.join(random_name());
    write(&probe, &[1]).and_then(|()| remove(&probe)).is_ok()
}

/// The paths in a folder, in no order. A folder that cannot be read has none.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Removes the [`PARTIAL`] files and folders that killed processes left in a folder.
pub(crate) fn remove_abandoned(folder: &Path, older_than: Duration) {
    for path in list(folder).iter().filter(|path| path.to_string_lossy().ends_with(PARTIAL)) {
        let modified = path.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > older_than)) {
            let _ = remove(path);
        }
    }
}

/// The path without `..` or symlinks, if it exists.
pub(crate) fn real_path(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().map(ordinary)
}

/// The path without the `\\?\` that `canonicalize` puts first on Windows, and nvcc does not understand.
pub(crate) fn ordinary(path: PathBuf) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
        Some(rest) => rest.strip_prefix("UNC").map_or(rest.into(), |unc| format!(r"\{unc}").into()),
        None => path,
    }
}

/// Whether `inner` is somewhere below `folder`. Cargo watches folders recursively, so watching one
/// that contains the build's own output would rerun the script on every build.
pub(crate) fn holds(folder: &Path, inner: &Path) -> bool {
    real_path(inner)
        .zip(real_path(folder))
        .is_some_and(|(inner, folder)| inner != folder && inner.starts_with(folder))
}
