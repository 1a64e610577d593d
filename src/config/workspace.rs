//! The workspace that a package is a member of, and the variables that its own `[env]` sets.
//!
//! Cargo does not say where a variable came from. So a value counts as the workspace's when one of
//! its files has that same value, even if the shell has it too.

use std::path::{Path, PathBuf};

use super::cargo_config::{NAMES, cargo_home, file_in, files_in, value_of};
use super::{Invocation, manifest};
use crate::error::Result;
use crate::sys::{Env, real_path};

pub(crate) struct Workspace {
    root: PathBuf,
    /// The `.cargo` folders that are the workspace's own. They need not exist.
    folders: Vec<PathBuf>,
}

impl Workspace {
    /// The workspace of the package with this manifest. `cargo` adds the folder that it runs in.
    pub fn of(env: &Env, manifest: &Path, cargo: Option<&Invocation>) -> Result<Self> {
        let root = manifest::workspace_root(env, manifest)?;
        let package = real_path(&manifest.with_file_name(""));
        // Include the folder that Cargo runs in, because `cargo package` can unpack a member far
        // from the configuration that it reads.
        let current = cargo.filter(|it| it.manifest.is_none() || it.folder.starts_with(&root));
        let starts = current.map(|cargo| &cargo.folder).into_iter().chain(&package).chain([&root]);
        // CI jobs often make the workspace's own `.cargo` their CARGO_HOME, in order to cache it.
        let home = cargo_home(env).and_then(|home| real_path(&home));
        let is_users = |folder: &Path| {
            home.is_some() && real_path(folder) == home && !folder.starts_with(&root)
        };
        let mut folders = Vec::new();
        for folder in starts.flat_map(|start| start.ancestors()).map(|at| at.join(".cargo")) {
            if !folders.contains(&folder) && !is_users(&folder) {
                folders.push(folder);
            }
        }
        Ok(Workspace { root, folders })
    }

    /// Whether Cargo is building this workspace, and not another one that depends on it by path. If
    /// that is unknown, the answer is yes, so that no check is lost.
    pub(super) fn is_built_by(&self, env: &Env, cargo: Option<&Invocation>) -> bool {
        let built = cargo.and_then(|cargo| cargo.manifest.as_ref());
        built.and_then(|it| manifest::workspace_root(env, it).ok()).is_none_or(|it| it == self.root)
    }

    /// Each configuration file that sets the variable `name`, with its value, the nearest first.
    /// Cargo is told to watch every file that is read.
    pub fn settings(&self, env: &Env, name: &str) -> Vec<(PathBuf, String)> {
        let mut settings = Vec::new();
        for (path, root) in self.folders.iter().flat_map(|folder| files_in(folder)) {
            env.watch(&path);
            let value = root.get("env").and_then(|table| value_of(table.get(name)?));
            settings.extend(value.map(|value| (path, value.trim().to_owned())));
        }
        settings
    }

    /// Has Cargo rerun the script if a configuration file appears, since it could set a variable.
    pub(super) fn watch_absent_files(&self, env: &Env) {
        for file in self.folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name))) {
            if !file.exists() {
                env.watch_absent(&file);
            }
        }
    }

    /// The file in which to set a variable for all members. It need not exist.
    pub fn config_file(&self) -> PathBuf {
        file_in(&self.root.join(".cargo"))
    }
}
