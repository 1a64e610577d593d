//! The tables in `include`: header folders that a variable names, or that a git commit holds.

use std::path::{Component, Path, PathBuf};

use super::document::{Node, invalid};
use super::git::Commit;
use crate::error::{Origin, Result, Sourced};
use crate::sys::Env;

const KEYS: [&str; 4] = ["env", "git", "rev", "subdir"];

/// Header folders outside the package. At least one of `variable` and `commit` is set.
#[derive(Clone, Debug)]
pub(crate) struct Headers {
    pub variable: Option<String>,
    commit: Option<Commit>,
    pub subdir: PathBuf,
    origin: Origin,
}

/// Whether a commit that is not in the cache may be downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetch {
    IfMissing,
    Never,
}

impl Headers {
    pub(super) fn read(table: &Node) -> Result<Self> {
        let origin = &table.origin;
        if let Some(other) = table.children().iter().find(|it| !KEYS.contains(&&*it.key.value)) {
            let error = other.unknown("a table of `include`", &KEYS);
            return Err(match &*other.key.value {
                "branch" | "tag" => {
                    error.help("a branch or a tag can move, so give a full commit id as `rev`")
                }
                _ => error,
            });
        }
        let text = |key, example| table.get(key).map(|node| node.text(example)).transpose();
        let url = text("git", "\"https://github.com/NVIDIA/cutlass\"")?;
        let commit = match (url, text("rev", "\"<full commit id>\"")?) {
            (Some(url), Some(rev)) => Some(Commit::new(&url, &rev)?),
            (None, None) => None,
            _ => {
                return Err(invalid("`git` and `rev` must be given together", origin)
                    .help("give the repository's URL as `git`, and a full commit id as `rev`"));
            }
        };
        let variable = text("env", "\"CUTLASS_DIR\"")?.map(super::variable_name).transpose()?;
        if variable.is_none() && commit.is_none() {
            return Err(invalid("a table in `include` needs `env` or `git`", origin)
                .help("for example: `{ env = \"DEP_SPPARK_ROOT\" }`; a plain folder is a string"));
        }
        let subdir = PathBuf::from(text("subdir", "\"include\"")?.map_or("", |text| text.value));
        if !subdir.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(invalid(format!("`{}` is not a subfolder", subdir.display()), origin)
                .help("give `subdir` a relative path without `..`"));
        }
        Ok(Headers { variable, commit, subdir, origin: origin.clone() })
    }

    pub fn commit_id(&self) -> Option<&str> {
        self.commit.as_ref().map(|commit| commit.id.as_str())
    }

    /// The folder that holds `subdir`. The variable wins over the commit.
    pub fn root(&self, env: &Env, package_dir: &Path, fetch: Fetch) -> Result<PathBuf> {
        let name = self.variable.as_deref().unwrap_or_default();
        let named = self.variable.as_ref().and_then(|name| env.var(name));
        Ok(match (named, &self.commit) {
            (Some(folder), _) => package_dir.join(folder),
            (None, Some(commit)) => commit
                .checkout(env, package_dir, fetch, self.variable.as_deref())
                .map_err(|error| error.at(&self.origin))?,
            (None, None) => {
                let what = format!("{name} is not set, and should name a header folder");
                return Err(invalid(what, &self.origin).help(if name.starts_with("DEP_") {
                    "Cargo sets it for direct dependents of the package with that `links` key: put \
                     that package under `[dependencies]`, with the features that export it"
                        .to_owned()
                } else {
                    format!("set {name} to the folder's absolute path")
                }));
            }
        })
    }

    pub fn locate(&self, env: &Env, package_dir: &Path, fetch: Fetch) -> Result<Sourced<PathBuf>> {
        let folder: PathBuf =
            self.root(env, package_dir, fetch)?.join(&self.subdir).components().collect();
        if folder.is_dir() {
            return Ok(self.origin.of(folder));
        }
        let error =
            invalid(format!("there is no header folder `{}`", folder.display()), &self.origin);
        let Some(name) = self.variable.as_deref().filter(|name| env.var(name).is_some()) else {
            return Err(error.help("correct `subdir`: the commit has no such folder"));
        };
        let holds = match self.subdir.to_string_lossy() {
            subdir if subdir.is_empty() => "the headers".to_owned(),
            subdir => format!("`{subdir}`"),
        };
        Err(error
            .at(&Origin::Variable(name.to_owned()))
            .help(format!("set {name} to the absolute path of the folder that holds {holds}")))
    }
}
