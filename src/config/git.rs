//! Pinned commits, which the user's own git fetches into a per-user cache.
//!
//! A checkout gets its final name by a rename, once it is whole. Nothing else there is ever read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::cargo_config::is_offline;
use super::document::invalid;
use super::headers::Fetch;
use crate::error::{Code, Error, Result, Sourced};
use crate::sys::{Env, command_line, files};

/// These variables point git at another repository. Git sets them for its hooks, and a hook may run
/// Cargo.
const REPOSITORY_VARIABLES: [&str; 11] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_ATTR_SOURCE",
];

/// The user's git configuration decides how to reach a server, but these settings override it, so
/// that the checkout is the same for everyone and never waits for input.
const SETTINGS: [&str; 8] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.longpaths=true",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

const PROMPT_HELP: &str = "a build cannot answer prompts, so `git ls-remote` on that URL must work \
    without one: run it once to accept a new host key, unlock an ssh key with `ssh-add`, or keep a \
    password in a git credential helper";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug)]
pub(super) struct Commit {
    url: String,
    /// The commit id in lower case. It determines the contents, so the checkout is named after it
    /// alone.
    pub id: String,
}

impl Commit {
    pub fn new(url: &Sourced<&str>, rev: &Sourced<&str>) -> Result<Self> {
        // In `transport::address`, git would run a program of the manifest's choosing.
        let names_helper =
            url.value.split_once("::").is_some_and(|(start, _)| !start.contains(['/', '[']));
        if url.value.is_empty()
            || url.value.starts_with('-')
            || url.value.contains(char::is_control)
            || names_helper
        {
            let shown = hide_secrets(url.value, url.value);
            return Err(invalid(format!("`{shown}` is not a repository's URL"), &url.origin)
                .help("for example: `git = \"https://github.com/NVIDIA/cutlass\"`"));
        }
        if ![40, 64].contains(&rev.value.len()) || !rev.value.chars().all(|c| c.is_ascii_hexdigit())
        {
            return Err(invalid(format!("`{}` is not a full commit id", rev.value), &rev.origin)
                .help("give all 40 digits, as `git rev-parse` prints them: a tag or a branch can move"));
        }
        Ok(Commit { url: url.value.to_owned(), id: rev.value.to_ascii_lowercase() })
    }

    /// Returns the folder with the commit's files, and fetches them if `fetch` allows it.
    /// `variable` is the environment variable with which the user can name another folder.
    pub fn checkout(
        &self,
        env: &Env,
        package_dir: &Path,
        fetch: Fetch,
        variable: Option<&str>,
    ) -> Result<PathBuf> {
        let folder = env.user_cache_dir().map(|cache| cache.join("git").join(&self.id));
        let outcome = match &folder {
            Some(folder) if folder.is_dir() => Ok(folder.clone()),
            None => Err(self
                .refuse("there is no cache folder")
                .help("set XDG_CACHE_HOME to an absolute path")),
            Some(_) if fetch != Fetch::IfMissing => {
                Err(self.refuse("only a build fetches it").help("run `cargo check` first"))
            }
            Some(_) if is_offline(env) => {
                Err(self.refuse("Cargo is offline").help("build once with the network"))
            }
            Some(folder) => self.download(env, package_dir, folder).map(|()| folder.clone()),
        };
        outcome.map_err(|error| match (variable, folder) {
            (Some(name), _) => error.help(format!("or set {name} to a checkout of that commit")),
            (None, Some(folder)) => {
                error.help(format!("or put that commit's files in `{}`", folder.display()))
            }
            (None, None) => error,
        })
    }

    fn refuse(&self, why: &str) -> Error {
        let url = hide_secrets(&self.url, &self.url);
        Error::new(Code::IoFailed, format!("cannot get commit {} of `{url}`: {why}", self.id))
    }

    fn download(&self, env: &Env, package_dir: &Path, folder: &Path) -> Result<()> {
        files::remove_abandoned(&folder.with_file_name(""), DAY);
        let stage = folder.with_file_name(files::random_name() + files::PARTIAL);
        let tree = stage.join("tree");
        let result = files::create_dir(&tree)
            .and_then(|()| self.run_git(env, package_dir, &stage.join("git"), &tree))
            .and_then(|()| {
                backdate(&tree);
                match fs::rename(&tree, folder) {
                    // The rename also fails if another build has put the same commit there.
                    Err(cause) if !folder.is_dir() => Err(Error::io("create", folder, &cause)),
                    _ => Ok(()),
                }
            });
        let _ = files::remove(&stage);
        result
    }

    fn run_git(&self, env: &Env, package_dir: &Path, repository: &Path, tree: &Path) -> Result<()> {
        let git = |args: &[&str]| {
            let mut command = env.command("git");
            for name in REPOSITORY_VARIABLES {
                command.env_remove(name);
            }
            // Askpass programs stay on, because CI jobs pass their tokens through them.
            command.current_dir(package_dir).env("GIT_TERMINAL_PROMPT", "0");
            // `--object-format` would do the same, but git before 2.28 refuses it.
            command.env("GIT_DEFAULT_HASH", if self.id.len() == 64 { "sha256" } else { "sha1" });
            command.arg("--git-dir").arg(repository).arg("--work-tree").arg(tree);
            command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
            // Otherwise a symlink may become a text file. Windows lets only some users create one.
            if cfg!(unix) {
                command.args(["-c", "core.symlinks=true"]);
            }
            let finished = env.processes.run(command.args(args)).map_err(|cause| {
                self.refuse(&format!("git could not be started ({cause})"))
                    .help("install git, and put it on PATH")
            })?;
            if finished.status.success() {
                return Ok(());
            }
            // The URL is hidden before it is quoted for a shell, which could split a secret.
            let mut shown = env.command("git");
            shown.args(command.get_args().map(|arg| match arg == &*self.url {
                true => hide_secrets(&self.url, &self.url).into(),
                false => arg.to_owned(),
            }));
            Err(self
                .refuse("git failed")
                .output(&hide_secrets(&finished.stderr, &self.url))
                .command(&command_line(&shown))
                .help("check the network, and that the repository has that commit"))
        };
        git(&["init", "--quiet", "--template="])?;
        // A filter, such as that of Git LFS, may need a remote, a key or a program that is not here.
        files::write(&repository.join("info/attributes"), b"* -filter\n")?;
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        git(&[&fetch[..], &["--depth=1", "--", &self.url, &self.id]].concat()).or_else(
            |error| {
                // Some servers give a commit only with a branch or a tag that leads to it.
                let refs = [
                    "--",
                    &self.url,
                    "+refs/heads/*:refs/remotes/all/*",
                    "+refs/tags/*:refs/tags/*",
                ];
                git(&[&fetch[..], &refs].concat()).map_err(|_| error.help(PROMPT_HELP))
            },
        )?;
        git(&["read-tree", "--reset", "-u", &format!("{}^{{commit}}", self.id)])
    }
}

/// Whether a path leads into one of the checkouts in the per-user cache.
pub(crate) fn is_git_checkout(path: &Path) -> bool {
    path.ancestors().any(|folder| folder.ends_with("fatbin/git"))
}

/// Takes the credentials and the query of `url` out of `text`. An [`Error`] hides them in any URL that it
/// recognises, but `url` may be malformed, and git or the server may repeat a part alone, or decoded.
fn hide_secrets(text: &str, url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    if rest.starts_with(['/', '.']) {
        return text.to_owned();
    }
    let credentials = rest.rsplit_once('@').map_or("", |(credentials, _)| credentials);
    let query = rest.split_once(['?', '#']).map_or("", |(_, query)| query);
    let mut secrets = vec![credentials, query];
    // A password with a `?` or a `#` in it overlaps what looks like the query, which may be replaced first.
    secrets.extend(credentials.split(['?', '#']));
    secrets.extend(credentials.split([':', '/', '@', '?', '#']).chain(query.split(['&', '='])));
    // Shorter parts are names such as `git`, and to replace them would garble the message.
    secrets.retain(|secret| secret.len() > 3);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let hide = |text: String, secret| text.replace(secret, "***").replace(&decoded(secret), "***");
    secrets.into_iter().fold(text.to_owned(), hide)
}

/// Undoes percent-encoding.
fn decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part.bytes().skip(2))),
            None => bytes.extend(format!("%{part}").bytes()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Gives the files an old modification time, because Cargo reruns a script if a watched file is
/// newer than the start of its last run.
fn backdate(path: &Path) {
    if path.is_symlink() {
        return;
    }
    for inner in files::list(path) {
        backdate(&inner);
    }
    let file = File::options().read(true).write(cfg!(windows)).open(path);
    let _ = file.and_then(|file| file.set_modified(UNIX_EPOCH + 365 * 30 * DAY));
}
