//! The variables that say how to compile, as opposed to what.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::cargo::Cargo;
use crate::error::{Code, Error, Origin, Result};
use crate::host::Host;

const DEFAULT_CACHE_SIZE: u64 = 4 << 30;

#[derive(Debug)]
pub(super) struct Settings {
    pub jobs: Option<NonZeroUsize>,
    /// One nvcc call a source.
    pub is_plain: bool,
    pub shows_timings: bool,
    pub shares_ptx: bool,
    /// A program and its first arguments, or nothing.
    pub launcher: Vec<OsString>,
    /// `None` if the cache is off.
    pub cache_dir: Option<PathBuf>,
    pub cache_size: u64,
}

impl Settings {
    pub fn read(host: &Host, cargo: &Cargo) -> Result<Self> {
        // Neither limit can change what is built, so a new value is no reason to run again.
        let limit = |name| host.unwatched_var(name).map(|value| value.to_string_lossy());
        let jobs = limit("FATBIN_JOBS").map(|text| {
            let count = text.trim().parse();
            count.map_err(|_| invalid("FATBIN_JOBS", &text, "a number from 1 up"))
        });
        let cache_size = limit("FATBIN_CACHE_SIZE").map(|text| {
            size(&text)
                .ok_or_else(|| invalid("FATBIN_CACHE_SIZE", &text, "a size, such as 500M or 10G"))
        });
        Ok(Settings {
            jobs: jobs.transpose()?,
            is_plain: switch(host, "FATBIN_PLAIN")?,
            shows_timings: switch(host, "FATBIN_TIMINGS")?,
            shares_ptx: switch(host, "FATBIN_SHARE_PTX")?,
            launcher: launcher(host)?,
            cache_dir: cache_dir(host, cargo)?,
            cache_size: cache_size.transpose()?.unwrap_or(DEFAULT_CACHE_SIZE),
        })
    }
}

fn invalid(name: &str, value: &str, expected: &str) -> Error {
    Error::new(Code::ConfigInvalid, format!("{name} cannot be `{value}`"))
        .at(&Origin::Variable(name.to_owned()))
        .help(format!("set it to {expected}, or unset it"))
}

fn switch(host: &Host, name: &str) -> Result<bool> {
    let Some(text) = host.text(name)? else { return Ok(false) };
    match text.value.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(invalid(name, text.value, "1 or 0")),
    }
}

/// `500M`, `1.5 GiB`, or a number of bytes. Each unit is 1024 of the one below.
fn size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let power = match unit.trim_start().as_bytes() {
        [] | [b'B'] => 0,
        [prefix] | [prefix, b'B'] | [prefix, b'I', b'B'] => {
            1 + b"KMGT".iter().position(|known| known == prefix)?
        }
        _ => return None,
    };
    Some((number * (1u64 << (10 * power)) as f64) as u64)
}

/// The value is one program, whose path may have spaces, or else a program and its arguments.
fn launcher(host: &Host) -> Result<Vec<OsString>> {
    const NAME: &str = "FATBIN_LAUNCHER";
    let Some(text) = host.text(NAME)? else { return Ok(Vec::new()) };
    if let Some(program) = host.which(text.value) {
        return Ok(vec![program.into()]);
    }
    let mut words = text.value.split_whitespace();
    let program = words.next().and_then(|name| host.which(name)).ok_or_else(|| {
        invalid(NAME, text.value, "a program on PATH, or the path of one")
            .note("no such program was found")
    })?;
    Ok([program.into()].into_iter().chain(words.map(OsString::from)).collect())
}

fn cache_dir(host: &Host, cargo: &Cargo) -> Result<Option<PathBuf>> {
    const NAME: &str = "FATBIN_CACHE_DIR";
    match host.var(NAME).map(Path::new) {
        None => Ok(Some(match target_folder(cargo) {
            Some(target) => target.join("fatbin-cache"),
            None => cargo.work_dir(".cache"),
        })),
        Some(path) if path.as_os_str().eq_ignore_ascii_case("off") => Ok(None),
        Some(path) if path.is_absolute() => Ok(Some(path.to_owned())),
        Some(path) => Err(invalid(NAME, &path.to_string_lossy(), "an absolute path or `off`")
            .note("each build script runs in its own package's folder, so a relative path would put a cache in each")),
    }
}

/// Cargo does not tell a script where this is. `None` under another build tool.
fn target_folder(cargo: &Cargo) -> Option<&Path> {
    // OUT_DIR is TARGET/[TRIPLE/]PROFILE/build/PACKAGE/out. Cargo tags the target folder only if it
    // made it, which it did not for a mounted volume, but it always locks the profile's.
    let found = cargo.out_dir.ancestors().take(7).find_map(|folder| {
        if folder.join(".cargo-lock").is_file() || folder.join(".fingerprint").is_dir() {
            return folder.parent();
        }
        folder.join("CACHEDIR.TAG").is_file().then_some(folder)
    })?;
    if found.ends_with(&cargo.platform.target) { found.parent() } else { Some(found) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_units_and_nothing_else() {
        let sizes = ["12", "3k", "500M", "1.5 GiB", "2TB"].map(size);
        assert_eq!(sizes, [12, 3 << 10, 500 << 20, 3 << 29, 2 << 40].map(Some));
        assert_eq!(["", "G", "-1G", "1X", "1GG", "1.2.3M"].map(size), [None; 6]);
    }
}
