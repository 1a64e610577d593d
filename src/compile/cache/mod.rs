//! The compile cache: results by cache key, in a folder that outlives `OUT_DIR`.
//!
//! There are no locks. An entry is one file that is renamed into place and carries its own
//! checksum, so a reader gets either the whole entry or a miss. No failure here fails a build.

mod entry;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

pub(crate) use entry::CacheEntry;
use entry::FORMAT;

use crate::hash::Key;
use crate::sys::{Env, files};

/// An entry's file is called `KEY.FORMAT.fatbin-entry`. Before format 3, the name had no format.
const ENDING: &str = ".fatbin-entry";

/// A partly written entry that is older than this was left by a build that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Cache {
    /// `None` if the cache is off.
    dir: Option<PathBuf>,
    /// Mixed into every cache key, so that different releases of fatbin never share an entry.
    release: u128,
    size_limit: u64,
    has_grown: AtomicBool,
    /// The first write that failed.
    failure: OnceLock<String>,
}

pub(crate) struct EntryFile {
    pub path: PathBuf,
    pub size: u64,
    last_used: Option<SystemTime>,
}

impl Cache {
    /// The folder of the cache that all of a user's projects share. `None` for a user without a home.
    pub fn user_dir(env: &Env) -> Option<PathBuf> {
        Some(env.unwatched_user_cache_dir()?.join("compile"))
    }

    pub fn new(dir: Option<PathBuf>, size_limit: u64) -> Self {
        // Entries hold what fatbin found in the code, which another release may read differently. The
        // folder of a git checkout is named for its commit, and many commits share a version.
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).file_name().unwrap_or_default();
        let release =
            Key::new(env!("CARGO_PKG_VERSION")).bytes(checkout.as_encoded_bytes()).finish();
        Cache { dir, release, size_limit, has_grown: false.into(), failure: OnceLock::new() }
    }

    pub fn is_on(&self) -> bool {
        self.dir.is_some()
    }

    pub fn get(&self, key: u128) -> Option<CacheEntry> {
        let key = key ^ self.release;
        let path = path_of(self.dir.as_ref()?, key);
        let entry = CacheEntry::decode(key, &fs::read(&path).ok()?)?;
        // Eviction removes the oldest modification times first. Setting the time fails in a
        // read-only cache, where nothing is evicted anyway.
        let file = File::options().append(true).open(&path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(entry)
    }

    pub fn put(&self, key: u128, entry: &CacheEntry) {
        let Some(dir) = &self.dir else { return };
        let key = key ^ self.release;
        self.has_grown.store(true, Ordering::Relaxed);
        if let Err(error) = files::write(&path_of(dir, key), &entry.encode(key)) {
            self.failure.get_or_init(|| error.what().to_owned());
        }
    }

    /// The warning to give if a write has failed.
    pub fn warning(&self) -> Option<String> {
        let failure = self.failure.get()?;
        Some(format!(
            "cannot write to the cache ({failure}); this build continues, but the next one will compile these sources again"
        ))
    }

    pub fn forget(&self, key: u128) {
        if let Some(dir) = &self.dir {
            let _ = fs::remove_file(path_of(dir, key ^ self.release));
        }
    }

    /// A number that [`Cache::put_number`] stored.
    pub fn get_number(&self, key: u128) -> Option<u128> {
        self.get(key)?.messages.parse().ok()
    }

    pub fn put_number(&self, key: u128, number: u128) {
        self.put(key, &CacheEntry { messages: number.to_string(), ..CacheEntry::default() });
    }

    /// If this build has added to the cache, removes the least recently used entries until the cache
    /// is within its limit. Entries of other formats count alike, since another release may use them.
    pub fn trim(&self) {
        let (Some(dir), true) = (&self.dir, self.has_grown.swap(false, Ordering::Relaxed)) else {
            return;
        };
        for folder in entry_folders(dir) {
            files::remove_abandoned(&folder, ABANDONED);
        }
        let mut entries = Cache::entry_files(dir);
        entries.sort_by_key(|entry| entry.last_used);
        let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
        for entry in entries {
            if total <= self.size_limit {
                break;
            }
            // If another build has already removed the entry, its space is still free.
            let _ = fs::remove_file(entry.path);
            total -= entry.size;
        }
    }

    /// Lists the entries of every format in a cache's folder, and ignores other files.
    pub fn entry_files(dir: &Path) -> Vec<EntryFile> {
        let mut entries = Vec::new();
        for path in entry_folders(dir).flat_map(|folder| files::list(&folder)) {
            if path.to_string_lossy().ends_with(ENDING)
                && let Ok(metadata) = path.metadata()
            {
                let (size, last_used) = (metadata.len(), metadata.modified().ok());
                entries.push(EntryFile { path, size, last_used });
            }
        }
        entries
    }
}

fn entry_folders(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..16).map(|digit| dir.join(format!("{digit:x}")))
}

/// Entries are spread over 16 folders by the first digit of their key, since ext4 slows down with
/// very many files in one folder.
fn path_of(dir: &Path, key: u128) -> PathBuf {
    dir.join(format!("{:x}/{key:032x}.{FORMAT}{ENDING}", key >> 124))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_releases_share_a_folder_and_none_of_its_entries() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Cache::new(Some(folder.path().to_owned()), u64::MAX);
        let (ours, theirs) = (open(), Cache { release: 1, ..open() });
        theirs.put_number(7, 1);
        assert_eq!(ours.get_number(7), None);
        ours.put_number(7, 2);
        assert_eq!([theirs.get_number(7), ours.get_number(7)], [Some(1), Some(2)]);
        ours.forget(7);
        assert_eq!([theirs.get_number(7), ours.get_number(7)], [Some(1), None]);
    }
}
