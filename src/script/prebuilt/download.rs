//! Prebuilt files that are not in the package: from the user's cache, a mirror, or the author's URL.
//!
//! A download stays in memory until its SHA-256 is known to be right, and enters the cache by a rename.
//! So a build that fails or is killed leaves nothing behind, and two builds need no lock.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use super::index::Pin;
use crate::config::{Settings, is_offline, is_web_url};
use crate::error::{Code, Error, Origin, Result, Sourced};
use crate::script::context::Context;
use crate::script::progress;
use crate::sys::{Env, Finished, files};

const MIRROR: &str = "FATBIN_PREBUILT_MIRROR";
const BEFORE_RETRY: Duration = Duration::from_secs(1);
const FIRST_PROGRESS: Duration = Duration::from_secs(3);
/// A partial file of this age was left by a build that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Where the files of a unit are to be found.
pub(super) enum Remote {
    Url(String),
    Folder(PathBuf),
}

/// The folder in which downloads are kept for all of a user's projects.
pub(crate) fn download_dir(env: &Env) -> Option<PathBuf> {
    Some(env.unwatched_user_cache_dir()?.join("prebuilt"))
}

impl Remote {
    /// The mirror if there is one, and otherwise the manifest's `url`.
    pub fn choose(context: &Context, url: &str) -> Result<Self> {
        let at = |url: &str| Ok(Remote::Url(url.replace("{version}", &context.cargo.version)));
        match context.env.text(MIRROR)? {
            None => at(url),
            Some(Sourced { value, .. }) if is_web_url(value) => at(value),
            Some(Sourced { value, .. }) if Path::new(value).is_absolute() => {
                Ok(Remote::Folder(value.into()))
            }
            Some(Sourced { value, origin }) => {
                Err(Error::new(Code::ConfigInvalid, format!("{MIRROR} cannot be `{value}`"))
                    .at(&origin)
                    .note("each build script runs in its own package's folder, so a relative path would mean another folder for each")
                    .help("set it to the absolute path of a folder, or to an https or http URL"))
            }
        }
    }

    /// The bytes of the file that is published as `name`. They are always those that `pin` describes.
    pub fn fetch(&self, context: &Context, name: &str, pin: &Pin) -> Result<Vec<u8>> {
        let Context { env, cargo, .. } = context;
        let folders = download_dir(env).into_iter().chain([cargo.work_dir(".downloads")]);
        let kept = Vec::from_iter(folders.map(|folder| folder.join(name)));
        let mut copies = kept.iter().filter_map(|path| files::read(path).ok());
        if let Some(bytes) = copies.find(|bytes| Pin::of(bytes) == *pin) {
            return Ok(bytes);
        }
        let (place, bytes) = match self {
            Remote::Folder(folder) => {
                let path = folder.join(name);
                // For a missing file, watch its folder. Cargo would rerun the script on every build
                // if it watched the file itself.
                env.watch(if path.exists() { &path } else { folder });
                let bytes =
                    std::fs::read(&path).map_err(|cause| format!("cannot be read ({cause})"));
                (path.display().to_string(), bytes)
            }
            Remote::Url(folder) => {
                let url = file_url(folder, name);
                let shows_progress = Settings::read(env)?.shows_progress;
                let bytes = download(context, &url, name, pin.size, shows_progress);
                (url, bytes)
            }
        };
        let checked = bytes.and_then(|bytes| match Pin::of(&bytes) {
            found if found == *pin => Ok(bytes),
            found if found.size < pin.size => {
                Err(format!("has {} bytes, and should have {}", found.size, pin.size))
            }
            _ => Err(format!("does not have the SHA-256 that the package gives, {}", pin.sha256)),
        });
        let bytes = checked.map_err(|why| unavailable(env, &place, name, &why))?;
        if let Remote::Url(_) = self
            && let Some(path) = kept.iter().find(|path| files::write(path, &bytes).is_ok())
        {
            files::remove_abandoned(&path.with_file_name(""), ABANDONED);
        }
        Ok(bytes)
    }
}

fn unavailable(env: &Env, place: &str, name: &str, why: &str) -> Error {
    let error = Error::new(Code::PrebuiltUnavailable, format!("`{place}` {why}"));
    match env.var(MIRROR) {
        Some(_) => error
            .at(&Origin::Variable(MIRROR.to_owned()))
            .help(format!("copy `{name}` from the package's `url` to the mirror, or unset {MIRROR}")),
        None => error.help(format!(
            "build again with a working network and without `--offline`, or set {MIRROR} to a folder that has `{name}`; if the server has no such file, tell the crate's author"
        )),
    }
}

/// The URL of the file `name` in `folder`. The name goes before any query or fragment.
fn file_url(folder: &str, name: &str) -> String {
    let (path, query) = folder.split_at(folder.find(['?', '#']).unwrap_or(folder.len()));
    format!("{}/{name}{query}", path.trim_end_matches('/')).replace(' ', "%20")
}

/// Downloads at most `size + 1` bytes. The error is the end of a sentence that starts with the URL.
fn download(
    Context { env, cargo, .. }: &Context,
    url: &str,
    name: &str,
    size: usize,
    shows_progress: Option<bool>,
) -> Result<Vec<u8>, String> {
    if is_offline(env) {
        return Err("cannot be downloaded, because Cargo is offline".to_owned());
    }
    let mut curl = env.command("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
    curl.args(["--proto", "=https,http", "--connect-timeout", "30"]);
    curl.args(["--speed-limit", "1", "--speed-time", "60", "--url", url]);
    let (mut bytes, received) = (Vec::new(), AtomicUsize::new(0));
    let mut attempt = || {
        bytes.clear();
        env.processes.run_reading(&mut curl, |body| {
            let mut body = body.take(size as u64 + 1);
            while body.by_ref().take(1 << 16).read_to_end(&mut bytes)? > 0 {
                received.store(bytes.len(), Ordering::Relaxed);
            }
            Ok(())
        })
    };
    // curl's own `--retry` would add the second body to the first, since it cannot rewind a pipe.
    let persist = || {
        let first = attempt()?;
        if !is_transient(&first) {
            return Ok(first);
        }
        thread::sleep(BEFORE_RETRY);
        attempt()
    };
    let status = || {
        let [done, all] = [received.load(Ordering::Relaxed), size].map(|bytes| bytes as f64 / 1e6);
        format!("downloading {name}, {done:.1} of {all:.1} MB")
    };
    let finished =
        progress::during(&cargo.package, shows_progress, FIRST_PROGRESS, &status, persist);
    match finished {
        Err(cause) => Err(format!("cannot be downloaded, because curl does not run ({cause})")),
        // curl fails if the body is too long, because the reader stops. Return the bytes then too,
        // since the hash check gives a clearer error.
        Ok(finished) if finished.status.success() || bytes.len() >= size => Ok(bytes),
        Ok(finished) => Err(format!(
            "cannot be downloaded ({})",
            finished.stderr.lines().last().unwrap_or("curl fails")
        )),
    }
}

/// Whether a retry may help: the connection was lost or stalled, or the server failed or was busy.
fn is_transient(curl: &Finished) -> bool {
    matches!(curl.status.code(), Some(18 | 28 | 52 | 56 | 92))
        || ["5", "408", "429"]
            .iter()
            .any(|status| curl.stderr.contains(&format!("returned error: {status}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_goes_after_the_folder_and_before_the_query() {
        assert_eq!(file_url("https://a.example/v1/", "k.a"), "https://a.example/v1/k.a");
        assert_eq!(
            file_url("https://a.example/v 1?t=a/b", "k.a"),
            "https://a.example/v%201/k.a?t=a/b"
        );
    }
}
