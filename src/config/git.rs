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

/// Git sets these for its hooks, and a hook may run Cargo. They would lead us to that repository.
const REPOSITORY_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
];

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug)]
pub(super) struct Commit {
    url: String,
    /// In lower case. It decides the contents, so it alone names the checkout.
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
            return Err(invalid(format!("`{}` is not a repository's URL", url.value), &url.origin)
                .help("for example: `git = \"https://github.com/NVIDIA/cutlass\"`"));
        }
        if ![40, 64].contains(&rev.value.len()) || !rev.value.chars().all(|c| c.is_ascii_hexdigit())
        {
            return Err(invalid(format!("`{}` is not a full commit id", rev.value), &rev.origin)
                .help("give all 40 digits, as `git rev-parse` prints them: a tag or a branch can move"));
        }
        Ok(Commit { url: url.value.to_owned(), id: rev.value.to_ascii_lowercase() })
    }

    /// The folder with the commit's files. `variable` is the one that could replace it.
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
        Error::new(
            Code::IoFailed,
            format!("cannot get commit {} of `{}`: {why}", self.id, self.url),
        )
    }

    fn download(&self, env: &Env, package_dir: &Path, folder: &Path) -> Result<()> {
        sweep(&folder.with_file_name(""));
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let stage =
            folder.with_file_name(format!("{}-{time:x}{}", std::process::id(), files::PARTIAL));
        let tree = stage.join("tree");
        let result = files::create_dir(&tree)
            .and_then(|()| self.run_git(env, package_dir, &stage.join("git"), &tree))
            .and_then(|()| {
                backdate(&tree);
                match fs::rename(&tree, folder) {
                    // Unless another build was quicker.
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
            REPOSITORY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
            command.current_dir(package_dir).env("GIT_TERMINAL_PROMPT", "0");
            command.arg("--git-dir").arg(repository).arg("--work-tree").arg(tree);
            command.args([
                "-c",
                "core.autocrlf=false",
                "-c",
                "core.longpaths=true",
                "-c",
                "gc.auto=0",
            ]);
            let finished = env.run_guarded(command.args(args)).map_err(|cause| {
                self.refuse(&format!("git does not run ({cause})"))
                    .help("install git, and put it on PATH")
            })?;
            if finished.status.success() {
                return Ok(());
            }
            Err(self
                .refuse("git fails")
                .output(&finished.stderr)
                .command(&command_line(&command))
                .help("check the network, and that the repository has that commit"))
        };
        let format: &[&str] = if self.id.len() == 64 { &["--object-format=sha256"] } else { &[] };
        git(&[&["init", "--quiet", "--template="], format].concat())?;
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
                git(&[&fetch[..], &refs].concat()).map_err(|_| error)
            },
        )?;
        git(&["read-tree", "--reset", "-u", &format!("{}^{{commit}}", self.id)])
    }
}

/// Removes what killed downloads left behind.
fn sweep(cache: &Path) {
    for path in files::list(cache) {
        let age = path
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if path.to_string_lossy().ends_with(files::PARTIAL) && age.is_some_and(|age| age > DAY) {
            let _ = files::remove(&path);
        }
    }
}

/// Cargo runs a script again if a watched file is newer than the start of its last run.
fn backdate(path: &Path) {
    if path.is_symlink() {
        return;
    }
    files::list(path).iter().for_each(|inner| backdate(inner));
    let file = File::options().read(true).write(cfg!(windows)).open(path);
    let _ = file.and_then(|file| file.set_modified(UNIX_EPOCH + 365 * 30 * DAY));
}
