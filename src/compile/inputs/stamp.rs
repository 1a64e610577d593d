//! File metadata that shows whether a file has changed.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::hash::Key;

/// The coarsest clock of a file system in use, which is FAT's.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The size and the modification time, in seconds, that ptxas 13.0 records for a source in line
/// information. A debugger checks the file against them.
pub(crate) fn as_debuggers_see(path: &Path) -> u128 {
    path.metadata().map_or(0, |metadata| size_and_time(&metadata))
}

/// A file's size and its time of modification in seconds, as one number.
pub(super) fn size_and_time(metadata: &Metadata) -> u128 {
    let time = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    u128::from(metadata.len()) << 64 | u128::from(time.unwrap_or_default().as_secs())
}

/// A value that differs once a file has been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub len: u64,
    /// The time of the last change, since 1970. On Unix it is the ctime, which no program can set
    /// back.
    changed: Duration,
    modified: Option<SystemTime>,
    /// The device and the inode.
    identity: u128,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|metadata| Stamp::from(&metadata))
    }

    /// Whether the last change certainly came before that of `other`.
    pub fn precedes(&self, other: &Stamp) -> bool {
        let is_coarse = self.changed.subsec_nanos() == 0;
        self.changed + if is_coarse { COARSE_TICK } else { Duration::ZERO } < other.changed
    }

    /// Whether the two stamps differ at most in their ctime, as they do after a new hard link.
    pub fn is_same_but_for_status(&self, other: &Stamp) -> bool {
        Stamp { changed: other.changed, ..*self } == *other
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        UNIX_EPOCH.elapsed().is_ok_and(|now| self.changed + age < now)
    }

    pub fn key(&self) -> u128 {
        let mut key = Key::new("stamp");
        key.number(self.len.into()).number(self.changed.as_nanos()).number(self.identity).finish()
    }
}

impl From<&Metadata> for Stamp {
    #[cfg(unix)]
    fn from(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        Stamp {
            len: metadata.len(),
            changed: Duration::new(seconds, metadata.ctime_nsec().try_into().unwrap_or(0)),
            modified: metadata.modified().ok(),
            identity: u128::from(metadata.dev()) << 64 | u128::from(metadata.ino()),
        }
    }

    #[cfg(not(unix))]
    fn from(metadata: &Metadata) -> Self {
        let latest = metadata.modified().ok().max(metadata.created().ok());
        let changed = latest.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Stamp {
            len: metadata.len(),
            changed: changed.unwrap_or_default(),
            modified: metadata.modified().ok(),
            identity: 0,
        }
    }
}
