//! The environment variables that control how sources are compiled: jobs, the cache, the launcher.

use std::borrow::Cow;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crate::error::{Code, Error, Origin, Result};
use crate::sys::Env;

const DEFAULT_CACHE_SIZE: u64 = 4 << 30;

#[derive(Debug)]
pub(crate) struct Settings {
    pub jobs: Option<NonZeroUsize>,
    /// Compile each source with one nvcc call.
    pub is_plain: bool,
    pub shows_timings: bool,
    /// `None` if FATBIN_PROGRESS is unset. Progress is then shown only on a terminal.
    pub shows_progress: Option<bool>,
    /// FATBIN_LAUNCHER's program and arguments. Empty if there is no launcher.
    pub launcher: Vec<OsString>,
    pub cache: CacheSettings,
}

#[derive(Debug)]
pub(crate) struct CacheSettings {
    pub place: CachePlace,
    pub size_limit: u64,
}

/// What `FATBIN_CACHE_DIR` says.
#[derive(Debug)]
pub(crate) enum CachePlace {
    /// The user's cache for a package from a registry or git, and the target folder for any other.
    Default,
    Folder(PathBuf),
    Off,
}

impl Settings {
    pub fn read(env: &Env) -> Result<Self> {
        let jobs = limit(env, "FATBIN_JOBS").map(|text| {
            let count = text.trim().parse();
            count.map_err(|_| invalid("FATBIN_JOBS", &text, "a number from 1 up"))
        });
        Ok(Settings {
            jobs: jobs.transpose()?,
            is_plain: env.switch("FATBIN_PLAIN")?.unwrap_or(false),
            shows_timings: env.switch("FATBIN_TIMINGS")?.unwrap_or(false),
            shows_progress: env.unwatched_switch("FATBIN_PROGRESS")?,
            launcher: launcher(env)?,
            cache: CacheSettings::read(env)?,
        })
    }
}

impl CacheSettings {
    pub fn read(env: &Env) -> Result<Self> {
        let size_limit = limit(env, "FATBIN_CACHE_SIZE").map(|text| {
            size(&text)
                .ok_or_else(|| invalid("FATBIN_CACHE_SIZE", &text, "a size, such as 500M or 10G"))
        });
        Ok(CacheSettings {
            place: cache_place(env)?,
            size_limit: size_limit.transpose()?.unwrap_or(DEFAULT_CACHE_SIZE),
        })
    }
}

/// Reads a limit on jobs or on the cache's size. Cargo does not watch it, since it cannot change
/// what is built.
fn limit<'a>(env: &'a Env, name: &str) -> Option<Cow<'a, str>> {
    env.unwatched_var(name).map(|value| value.to_string_lossy())
}

fn invalid(name: &str, value: &str, expected: &str) -> Error {
    Error::new(Code::ConfigInvalid, format!("{name} cannot be `{value}`"))
        .at(&Origin::Variable(name.to_owned()))
        .help(format!("set it to {expected}, or unset it"))
}

/// `500M`, `1.5 GiB`, or a number of bytes. Each unit is 1024 of the one below.
pub(crate) fn size(text: &str) -> Option<u64> {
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

/// Reads FATBIN_LAUNCHER. The whole value is first tried as one program, whose path may have
/// spaces, and then as a program with arguments.
fn launcher(env: &Env) -> Result<Vec<OsString>> {
    const NAME: &str = "FATBIN_LAUNCHER";
    let Some(text) = env.text(NAME)? else { return Ok(Vec::new()) };
    if let Some(program) = env.which(text.value) {
        return Ok(vec![program.into()]);
    }
    let mut words = text.value.split_whitespace();
    let program = words.next().and_then(|name| env.which(name)).ok_or_else(|| {
        invalid(NAME, text.value, "a program on PATH, or the path of one")
            .note("no such program was found")
    })?;
    Ok([program.into()].into_iter().chain(words.map(OsString::from)).collect())
}

fn cache_place(env: &Env) -> Result<CachePlace> {
    const NAME: &str = "FATBIN_CACHE_DIR";
    match env.var(NAME).map(Path::new) {
        None => Ok(CachePlace::Default),
        Some(path) if path.as_os_str().eq_ignore_ascii_case("off") => Ok(CachePlace::Off),
        Some(path) if path.is_absolute() => Ok(CachePlace::Folder(path.to_owned())),
        Some(path) => Err(invalid(NAME, &path.to_string_lossy(), "an absolute path or `off`")
            .note("each build script runs in its own package's folder, so a relative path would put a cache in each")),
    }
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
