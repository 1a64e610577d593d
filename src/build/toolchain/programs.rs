//! Knowing a compiler by its contents, so that one replaced in place is new, and one installed again
//! on another machine is not.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use crate::build::cache::Cache;
use crate::build::inputs::Stamp;
use crate::fingerprint::{self, Key};

const CHUNK: u64 = 1 << 20;

/// A toolkit is 200 MB, so a large file's digest is kept for as long as its stamp stays the same.
/// `None` if it cannot be read, or the cache is off and has no use for it.
pub(in crate::build) fn digest(cache: &Cache, path: &Path) -> Option<u128> {
    let stamp = Stamp::of(path).filter(|_| cache.is_on())?;
    // A second change within one tick of the file system's clock would leave the stamp as it is.
    let key = (stamp.len > CHUNK && stamp.is_older_than(Duration::from_secs(3))).then(|| {
        Key::new("program").bytes(path.as_os_str().as_encoded_bytes()).number(stamp.key()).finish()
    });
    if let Some(known) = key.and_then(|key| cache.get_number(key)) {
        return Some(known);
    }
    let (file, mut chunks) = (File::open(path).ok()?, Key::new("chunks"));
    let mut chunk = Vec::new();
    while (&file).take(CHUNK).read_to_end(&mut chunk).ok()? > 0 {
        chunks.number(fingerprint::digest(&chunk));
        chunk.clear();
    }
    let digest = chunks.finish();
    key.into_iter().for_each(|key| cache.put_number(key, digest));
    Some(digest)
}

/// Whether a file is a shell script that does nothing but hand its arguments on, as Debian's nvcc is.
/// Any other wrapper may set variables or act on the result, which a dry run would not show.
pub(super) fn only_hands_on(path: &Path) -> bool {
    let mut text = String::new();
    let is_script =
        File::open(path).and_then(|file| file.take(CHUNK).read_to_string(&mut text)).is_ok();
    let mut commands =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let program =
        commands.next().and_then(|line| line.strip_prefix("exec ")?.strip_suffix("\"$@\""));
    let program = program.and_then(|words| words.split_whitespace().next());
    is_script && program.is_some_and(|name| name.trim_matches(['"', '\'']).ends_with("/nvcc"))
}
