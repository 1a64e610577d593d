//! Keeping the cache within its size. Only files with our own endings are ever removed, since the
//! folder may be one that holds other things too.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::sys::files::PARTIAL;

pub(super) const ENTRY: &str = ".fatbin-entry";

/// An entry that has been half written for this long was left by a build that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Removes the entries that were used longest ago.
pub(super) fn down_to(dir: &Path, limit: u64) {
    let (mut entries, mut total) = (Vec::new(), 0);
    for digit in 0..16 {
        let Ok(files) = fs::read_dir(dir.join(format!("{digit:x}"))) else { continue };
        for file in files.flatten() {
            let Ok(metadata) = file.metadata() else { continue };
            let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
            let (age, name) = (age.unwrap_or_default(), file.file_name());
            if name.to_string_lossy().ends_with(ENTRY) {
                total += metadata.len();
                entries.push((age, metadata.len(), file.path()));
            } else if name.to_string_lossy().ends_with(PARTIAL) && age > ABANDONED {
                let _ = fs::remove_file(file.path());
            }
        }
    }
    let mut oldest_first = std::collections::BinaryHeap::from(entries);
    while total > limit
        && let Some((_, size, path)) = oldest_first.pop()
    {
        // If another build was quicker, the space is free all the same.
        let _ = fs::remove_file(path);
        total -= size;
    }
}
