//! Results by key, in a folder that outlives `OUT_DIR`.
//!
//! There are no locks. An entry is one file that arrives by a rename and carries its own checksum,
//! so a reader finds all of it or takes it for a miss. No failure here fails a build.

mod entry;
mod evict;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

pub(crate) use entry::CacheEntry;

use crate::sys::files;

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

    /// Says so if a write has failed.
    pub fn warning(&self) -> Option<String> {
        let failure = self.failure.get()?;
        Some(format!(
            "cannot write to the cache ({failure}); the build goes on, and the next will repeat its work"
        ))
    }

    pub fn forget(&self, key: u128) {
        self.dir.iter().for_each(|dir| _ = fs::remove_file(path_of(dir, key)));
    }

    /// A number that [`Cache::put_number`] stored.
    pub fn get_number(&self, key: u128) -> Option<u128> {
        self.get(key)?.messages.parse().ok()
    }

    pub fn put_number(&self, key: u128, number: u128) {
        self.put(key, &CacheEntry { messages: number.to_string(), ..CacheEntry::default() });
    }

    /// Brings the cache back under its limit, if this build has added to it.
    pub fn trim(&self) {
        if let Some(dir) =
            self.dir.as_ref().filter(|_| self.has_grown.swap(false, Ordering::Relaxed))
        {
            evict::down_to(dir, self.size_limit);
        }
    }
}

/// One folder for each first digit, since ext4 slows down with very many files in one.
fn path_of(dir: &Path, key: u128) -> PathBuf {
    dir.join(format!("{:x}/{key:032x}{}", key >> 124, evict::ENTRY))
}
