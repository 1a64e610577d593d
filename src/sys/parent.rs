//! The parent process, which for a build script is Cargo. It can be inspected only on Linux.

use std::fs::{self, File};
use std::path::PathBuf;

fn entry(name: &str) -> Option<PathBuf> {
    #[cfg(target_os = "linux")]
    let id = Some(std::os::unix::process::parent_id());
    #[cfg(not(target_os = "linux"))]
    let id = None::<u32>;
    id.map(|id| PathBuf::from(format!("/proc/{id}/{name}")))
}

/// The parent's command line, up to any `--`.
pub(crate) fn arguments() -> Vec<String> {
    let bytes = entry("cmdline").and_then(|path| fs::read(path).ok()).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').take_while(|word| *word != "--").map(str::to_owned).collect()
}

/// The parent's current folder.
pub(crate) fn folder() -> Option<PathBuf> {
    fs::read_link(entry("cwd")?).ok()
}

/// The parent's standard error. `None` if that is a regular file, in which two writers would
/// overwrite each other.
pub(crate) fn stderr() -> Option<File> {
    let path = entry("fd/2").filter(|path| !path.is_file())?;
    let mut options = File::options();
    // A pipe that has lost its reader must not hold the build up.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NOCTTY | libc::O_NONBLOCK,
    );
    options.write(true).open(path).ok()
}
