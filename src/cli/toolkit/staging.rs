//! Changing the folder of installed toolkits so that a kill at any moment, or a second install,
//! leaves builds seeing either a whole toolkit or none.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs4::{FileExt, TryLockError};

use crate::arch::CudaVersion;
use crate::error::{Error, Result};
use crate::sys::files;
use crate::toolkit::Store;

/// A staging folder's name is this prefix, the release, a dash and a unique suffix.
const STAGING_PREFIX: &str = ".staging-";

/// An exclusive lock on installing one release. The system releases it however the process ends.
pub(super) struct InstallLock<'a> {
    store: &'a Store,
    release: CudaVersion,
    _lock: File,
}

impl<'a> InstallLock<'a> {
    /// Calls `on_wait` if another process has to finish first.
    pub fn take(store: &'a Store, release: CudaVersion, on_wait: impl FnOnce()) -> Result<Self> {
        let elsewhere = "or set XDG_DATA_HOME to install elsewhere";
        files::create_dir(&store.folder).map_err(|error| error.help(elsewhere))?;
        let lock = lock(store, &release.to_string(), on_wait)?;
        Ok(InstallLock { store, release, _lock: lock })
    }

    /// Creates a staging folder with a fresh name, because a package manager can outlive a killed
    /// install and go on writing to the folder that it was given.
    pub fn stage(&self) -> Result<Stage> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let name = format!("{STAGING_PREFIX}{}-{}-{now:x}", self.release, std::process::id());
        let stage = Stage {
            folder: self.store.folder.join(name),
            destination: self.store.folder_of(self.release),
        };
        files::create_dir(&stage.scratch())?;
        Ok(stage)
    }
}

/// A staging folder, which builds do not search. It is removed when dropped.
pub(super) struct Stage {
    folder: PathBuf,
    destination: PathBuf,
}

impl Stage {
    pub fn toolkit(&self) -> PathBuf {
        self.folder.join("toolkit")
    }

    pub fn scratch(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// Moves the toolkit to where builds look, in place of any damaged one.
    pub fn publish(&self) -> Result<()> {
        match fs::rename(&self.destination, self.folder.join("replaced")) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => fs::rename(self.toolkit(), &self.destination),
        }
        .map_err(|cause| Error::io("put the toolkit in", &self.destination, &cause))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // If this fails, the next install removes the folder.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Removes the staging folders of killed installs, as far as it can. It spares those of a release
/// that another process has locked, which may be in use.
pub(super) fn sweep(store: &Store, own: Option<&InstallLock>) {
    for path in files::list(&store.folder) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let staged = name.strip_prefix(STAGING_PREFIX).and_then(|rest| rest.split_once('-'));
        let Some((release, _)) = staged else { continue };
        let held =
            open(&lock_path(store, release)).ok().filter(|file| FileExt::try_lock(file).is_ok());
        if held.is_some() || own.is_some_and(|own| own.release.to_string() == release) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

/// Makes `release` the first choice among installed toolkits. If it is already, nothing is written,
/// so that nothing is rebuilt.
pub(super) fn rank_first(store: &Store, release: CudaVersion) -> Result<()> {
    let path = store.ranking_file();
    let first_line = format!("{release}\n");
    if fs::read_to_string(&path).is_ok_and(|ranking| ranking.starts_with(&first_line)) {
        return Ok(());
    }
    let _lock = lock(store, "ranking", || {})?;
    let others = store.releases().into_iter().filter(|other| *other != release);
    let ranking = others.fold(first_line, |text, other| format!("{text}{other}\n"));
    files::write(&path, ranking.as_bytes())
}

/// Lock files are never removed: two processes could then each hold a different file of one name.
fn lock_path(store: &Store, subject: &str) -> PathBuf {
    store.folder.join(format!(".lock-{subject}"))
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(path)
}

fn lock(store: &Store, subject: &str, on_wait: impl FnOnce()) -> Result<File> {
    let path = lock_path(store, subject);
    let locked = open(&path).and_then(|file| {
        match FileExt::try_lock(&file) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                on_wait();
                FileExt::lock(&file)?;
            }
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        Ok(file)
    });
    locked.map_err(|cause| Error::io("lock", &path, &cause))
}
