//! Cargo's own settings, which it hands neither to a build script nor to a subcommand.

use std::fs;
use std::path::{Path, PathBuf};

use super::document::Node;
use crate::sys::{Env, parent};

/// The configuration files of a Cargo that runs in `folder`, the strongest first.
fn files(env: &Env, folder: &Path) -> Vec<(PathBuf, Node)> {
    let home = env.unwatched_var("CARGO_HOME").map(PathBuf::from);
    let folders = folder.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    let read = |path: PathBuf| {
        let root = Node::parse(&fs::read_to_string(&path).ok()?, &path).ok()?;
        Some((path, root))
    };
    folders
        .filter_map(|at| read(at.join("config")).or_else(|| read(at.join("config.toml"))))
        .collect()
}

/// Whether the Cargo that runs this build script was told to use no network.
pub(super) fn is_offline(env: &Env) -> bool {
    let says_offline = |arg: &String| {
        let setting = arg.trim_start_matches("--config=").replace(' ', "");
        ["--offline", "--frozen", "net.offline=true"].contains(&setting.as_str())
    };
    if parent::arguments().iter().any(says_offline) {
        return true;
    }
    if let Some(value) = env.unwatched_var("CARGO_NET_OFFLINE") {
        return value == "true";
    }
    let folder = parent::folder().or_else(|| env.unwatched_var("PWD").map(PathBuf::from));
    let files = files(env, &folder.unwrap_or_default());
    files.iter().find_map(|(_, root)| root.get("net.offline")?.flag().ok()).unwrap_or(false)
}

/// `env` as a build script would see it: with the `[env]` of a Cargo that runs in `folder`.
pub(crate) fn with_cargo_variables(mut env: Env, folder: &Path) -> Env {
    let mut seen = std::collections::BTreeSet::new();
    for (path, root) in files(&env, folder) {
        for entry in root.get("env").map(Node::children).unwrap_or_default() {
            let name = &entry.key.value;
            let is_on = |key| entry.get(key).is_some_and(|flag| flag.flag().unwrap_or(false));
            let Ok(text) = entry.get("value").unwrap_or(entry).text("") else { continue };
            if seen.insert(name.clone()) && (is_on("force") || !env.is_set(name)) {
                let base = path.ancestors().nth(2).filter(|_| is_on("relative"));
                env = env.with_var(name, base.unwrap_or(Path::new("")).join(text.value));
            }
        }
    }
    env
}
