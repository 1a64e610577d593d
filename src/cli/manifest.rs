//! Which Cargo.toml a command is about.

use std::path::{Path, PathBuf, absolute};

use crate::error::{Code, Error, Result};

/// The manifest that was named, else the nearest one from the current folder up, as an absolute path.
pub(super) fn locate(named: Option<&Path>) -> Result<PathBuf> {
    let start = named.unwrap_or(Path::new("."));
    let start = absolute(start).map_err(|cause| Error::io("find", start, &cause))?;
    if named.is_some() {
        return Ok(if start.is_dir() { start.join("Cargo.toml") } else { start });
    }
    start
        .ancestors()
        .map(|folder| folder.join("Cargo.toml"))
        .find(|path| path.is_file())
        .ok_or_else(|| {
            Error::new(
                Code::ConfigInvalid,
                format!("there is no Cargo.toml in `{}` or above it", start.display()),
            )
            .help("run this inside a package, or give --manifest-path")
        })
}
