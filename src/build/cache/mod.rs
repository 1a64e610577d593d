//! Results by key, in a folder that outlives `OUT_DIR`.
//!
//! There are no locks. An entry is one file that arrives by a rename and carries its own checksum,
//! so a reader finds all of it or takes it for a miss. No failure here fails a build.

mod entry;
mod evict;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

pub(super) use entry::Entry;

use super::directives;

#[derive(Debug)]
pub(super) struct Cache {
    /// `None` if the cache is off.
    dir: Option<PathBuf>,
    size_limit: u64,
    has_grown: AtomicBool,
    has_complained: AtomicBool,
}

impl Cache {
    pub fn new(dir: Option<PathBuf>, size_limit: u64) -> Self {
        Cache { dir, size_limit, has_grown: false.into(), has_complained: false.into() }
    }

    pub fn is_on(&self) -> bool {
        self.dir.is_some()
    }

    pub fn get(&self, key: u128) -> Option<Entry> {
        let path = path_of(self.dir.as_ref()?, key);
        let entry = Entry::decode(key, &fs::read(&path).ok()?)?;
        // Eviction goes by this time. A read-only cache is not evicted from.
        let file = File::options().append(true).open(&path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(entry)
    }

    pub fn put(&self, key: u128, entry: &Entry) {
        let Some(dir) = &self.dir else { return };
        self.has_grown.store(true, Ordering::Relaxed);
        if let Err(cause) = write(&path_of(dir, key), &entry.encode(key))
            && !self.has_complained.swap(true, Ordering::Relaxed)
        {
            directives::warn(&format!(
                "cannot write to the cache in `{}`: {cause}; the build goes on, and the next will repeat its work",
                dir.display()
            ));
        }
    }

    pub fn forget(&self, key: u128) {
        self.dir.iter().for_each(|dir| _ = fs::remove_file(path_of(dir, key)));
    }

    /// A number that [`Cache::put_number`] stored.
    pub fn get_number(&self, key: u128) -> Option<u128> {
        self.get(key)?.messages.parse().ok()
    }

    pub fn put_number(&self, key: u128, number: u128) {
        self.put(key, &Entry { messages: number.to_string(), ..Entry::default() });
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

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static WRITES: AtomicUsize = AtomicUsize::new(0);
    // Containers that share the folder can have the same process id.
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let (process, count) = (std::process::id(), WRITES.fetch_add(1, Ordering::Relaxed));
    let partial = path.with_file_name(format!("{process}-{time}-{count}{}", evict::PARTIAL));
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&partial, bytes)
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}
