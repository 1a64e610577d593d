//! Cargo's own settings, which it hands neither to a build script nor to a subcommand.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::document::Node;
use crate::sys::{Env, parent, real_path};

/// The names of a configuration file in a `.cargo` folder. Cargo reads only the first that exists.
pub(super) const NAMES: [&str; 2] = ["config", "config.toml"];

/// The folder of the user's own configuration.
pub(super) fn cargo_home(env: &Env) -> Option<PathBuf> {
    let path = |name| env.unwatched_var(name).map(PathBuf::from);
    let user = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
    path("CARGO_HOME").or_else(|| Some(path(user)?.join(".cargo")))
}

/// The configuration file of a `.cargo` folder, which need not exist.
pub(super) fn file_in(folder: &Path) -> PathBuf {
    let [old, usual] = NAMES.map(|name| folder.join(name));
    if old.is_file() { old } else { usual }
}

/// The configuration of a `.cargo` folder and the files that it includes, the strongest first.
pub(super) fn files_in(folder: &Path) -> Vec<(PathBuf, Node)> {
    let (mut files, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![file_in(folder)]);
    while let Some(path) = pending.pop() {
        let text = fs::read_to_string(&path).ok().filter(|_| seen.insert(real_path(&path)));
        let Some(root) = text.and_then(|text| Node::parse(&text, &path).ok()) else { continue };
        for item in root.get("include").map(Node::items).unwrap_or_default() {
            let name = item.get("path").unwrap_or(item).text("");
            pending.extend(name.map(|name| path.with_file_name("").join(name.value)));
        }
        files.push((path, root));
    }
    files
}

/// The configuration files of a Cargo that runs in `folder`, the strongest first.
fn files(env: &Env, folder: &Path) -> Vec<(PathBuf, Node)> {
    let folders = folder.ancestors().map(|folder| folder.join(".cargo")).chain(cargo_home(env));
    folders.flat_map(|folder| files_in(&folder)).collect()
}

/// The text of an entry of `[env]`, which is a string or a table.
pub(super) fn value_of(entry: &Node) -> Option<&str> {
    Some(entry.get("value").unwrap_or(entry).text("").ok()?.value)
}

/// Whether the Cargo that runs this build script was told to use no network.
pub(crate) fn is_offline(env: &Env) -> bool {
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
    let mut seen = BTreeSet::new();
    for (path, root) in files(&env, folder) {
        for entry in root.get("env").map(Node::children).unwrap_or_default() {
            let name = &entry.key.value;
            let is_on = |key| entry.get(key).is_some_and(|flag| flag.flag().unwrap_or(false));
            let Some(text) = value_of(entry) else { continue };
            if seen.insert(name.clone()) && (is_on("force") || !env.is_set(name)) {
                let base = path.ancestors().nth(2).filter(|_| is_on("relative"));
                env = env.with_var(name, base.unwrap_or(Path::new("")).join(text));
            }
        }
    }
    env
}
