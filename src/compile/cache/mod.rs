//! Results by key, in a folder that outlives `OUT_DIR`.
//!
//! There are no locks. An entry is one file that arrives by a rename and carries its own checksum,
//! so a reader finds all of it or takes it for a miss. No failure here fails a build.

mod entry;

use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

pub(crate) use entry::CacheEntry;
use entry::FORMAT;

use crate::sys::files;

/// An entry's file is called `KEY.FORMAT.fatbin-entry`. Before format 3, the name had no format.
const ENDING: &str = ".fatbin-entry";

/// An entry that has been half written for this long was left by a build that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Cache {
    /// `None` if the cache is off.
    dir: Option<PathBuf>,
    size_limit: u64,
    has_grown: AtomicBool,
    /// The first write that failed.
    failure: OnceLock<String>,
}

impl Cache {
    pub fn new(dir: Option<PathBuf>, size_limit: u64) -> Self {
        Cache { dir, size_limit, has_grown: false.into(), failure: OnceLock::new() }
    }

    pub fn is_on(&self) -> bool {
        self.dir.is_some()
    }

    pub fn get(&self, key: u128) -> Option<CacheEntry> {
        let path = path_of(self.dir.as_ref()?, key);
        let entry = CacheEntry::decode(key, &fs::read(&path).ok()?)?;
        // Eviction goes by this time. A read-only cache is not evicted from.
        let file = File::options().append(true).open(&path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(entry)
    }

    pub fn put(&self, key: u128, entry: &CacheEntry) {
        let Some(dir) = &self.dir else { return };
        self.has_grown.store(true, Ordering::Relaxed);
        if let Err(error) = files::write(&path_of(dir, key), &entry.encode(key)) {
            self.failure.get_or_init(|| error.what().to_owned());
        }
    }

    /// The warning to give if a write has failed.
    pub fn warning(&self) -> Option<String> {
        let failure = self.failure.get()?;
        Some(format!(
            "cannot write to the cache ({failure}); the build goes on, and the next will repeat its work"
        ))
    }

    pub fn forget(&self, key: u128) {
        if let Some(dir) = &self.dir {
            let _ = fs::remove_file(path_of(dir, key));
        }
    }

    /// A number that [`Cache::put_number`] stored.
    pub fn get_number(&self, key: u128) -> Option<u128> {
        self.get(key)?.messages.parse().ok()
    }

    pub fn put_number(&self, key: u128, number: u128) {
        self.put(key, &CacheEntry { messages: number.to_string(), ..CacheEntry::default() });
    }

    /// If this build has added to the cache, removes the entries of older formats, and then the least
    /// recently used until the cache is within its limit. Other files in the folder are left alone.
    pub fn trim(&self) {
        let (Some(dir), true) = (&self.dir, self.has_grown.swap(false, Ordering::Relaxed)) else {
            return;
        };
        let (mut oldest_first, mut total) = (BinaryHeap::new(), 0);
        for folder in (0..16).map(|digit| dir.join(format!("{digit:x}"))) {
            files::remove_abandoned(&folder, ABANDONED);
            for path in files::list(&folder) {
                let (Some(format), Ok(metadata)) = (format_of(&path), path.metadata()) else {
                    continue;
                };
                if format < FORMAT {
                    let _ = fs::remove_file(path);
                    continue;
                }
                let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
                total += metadata.len();
                oldest_first.push((age, metadata.len(), path));
            }
        }
        while total > self.size_limit
            && let Some((_, size, path)) = oldest_first.pop()
        {
            // If another build was quicker, the space is free all the same.
            let _ = fs::remove_file(path);
            total -= size;
        }
    }
}

/// `None` for a file that is not an entry.
fn format_of(path: &Path) -> Option<u8> {
    let stem = path.file_name()?.to_str()?.strip_suffix(ENDING)?;
    stem.split_once('.').map_or(Some(0), |(_, format)| format.parse().ok())
}

/// One folder for each first digit, since ext4 slows down with very many files in one.
fn path_of(dir: &Path, key: u128) -> PathBuf {
    dir.join(format!("{:x}/{key:032x}.{FORMAT}{ENDING}", key >> 124))
}
