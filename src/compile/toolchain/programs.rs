//! Identifying a compiler by its contents, so that replacing it in place is a change, and installing
//! the same bytes again is not.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use crate::compile::cache::Cache;
use crate::compile::inputs::Stamp;
use crate::hash::{self, Key};

const CHUNK: u64 = 1 << 20;

/// The digest of a program's contents. A toolkit has 200 MB, so a large file's digest is cached
/// until its stamp changes. `None` if the file cannot be read, or if the cache is off.
pub(crate) fn digest(cache: &Cache, path: &Path) -> Option<u128> {
    let stamp = Stamp::of(path).filter(|_| cache.is_on())?;
    // Do not cache the digest of a file that has just changed. A second change within one tick of
    // the file system's clock would leave the stamp the same.
    let key = (stamp.len > CHUNK && stamp.is_older_than(Duration::from_secs(3))).then(|| {
        Key::new("program").bytes(path.as_os_str().as_encoded_bytes()).number(stamp.key()).finish()
    });
    if let Some(known) = key.and_then(|key| cache.get_number(key)) {
        return Some(known);
    }
    let (file, mut chunks) = (File::open(path).ok()?, Key::new("chunks"));
    let mut chunk = Vec::new();
    while (&file).take(CHUNK).read_to_end(&mut chunk).ok()? > 0 {
        chunks.number(hash::digest(&chunk));
        chunk.clear();
    }
    let digest = chunks.finish();
    key.into_iter().for_each(|key| cache.put_number(key, digest));
    Some(digest)
}

/// Whether calling this nvcc may do more than its dry run shows, such as setting variables or acting
/// on the result. A script that only hands its arguments on, as Debian's does, cannot.
pub(super) fn hides_work(nvcc: &Path, runs_another: bool) -> bool {
    let mut start = Vec::new();
    let _ = File::open(nvcc).and_then(|file| file.take(16 << 10).read_to_end(&mut start));
    if !start.starts_with(b"#!") {
        return runs_another;
    }
    let text = String::from_utf8_lossy(&start);
    let command =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let words = command.and_then(|line| line.strip_prefix("exec ")?.strip_suffix("\"$@\""));
    let program = words.and_then(|words| words.split_whitespace().next());
    !program.is_some_and(|path| path.trim_matches(['"', '\'']).ends_with("/nvcc"))
}
