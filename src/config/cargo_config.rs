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

/// The configuration file of a `.cargo` folder and the files that it includes, in order of
/// precedence.
pub(super) fn files_in(folder: &Path) -> Vec<(PathBuf, Node)> {
    with_includes(file_in(folder))
}

fn with_includes(file: PathBuf) -> Vec<(PathBuf, Node)> {
    let (mut files, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![file]);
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

/// The configuration files that Cargo reads when it runs in `folder`, in order of precedence.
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
    let folder = parent::folder().or_else(|| env.unwatched_var("PWD").map(PathBuf::from));
    says_offline(env, &parent::arguments(), &folder.unwrap_or_default())
}

/// Follows Cargo's precedence: `--offline` and `--frozen`, each `--config` from last to first,
/// `CARGO_NET_OFFLINE`, then the configuration files.
fn says_offline(env: &Env, args: &[String], folder: &Path) -> bool {
    let setting = |root: &Node| root.get("net.offline")?.flag().ok();
    let first = |files: Vec<(PathBuf, Node)>| files.iter().find_map(|(_, root)| setting(root));
    let given = |(before, arg): (&String, &String)| {
        let value = if before == "--config" { arg } else { arg.strip_prefix("--config=")? };
        match Node::parse(value, folder) {
            Ok(root) => setting(&root),
            Err(_) => first(with_includes(folder.join(value))),
        }
    };
    if args.iter().any(|arg| arg == "--offline" || arg == "--frozen") {
        return true;
    }
    (args.iter().zip(args.iter().skip(1)).rev().find_map(given))
        .or_else(|| env.unwatched_var("CARGO_NET_OFFLINE").map(|value| value == "true"))
        .or_else(|| first(files(env, folder)))
        .unwrap_or(false)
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

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::sys::sandbox::Sandbox;

    #[test]
    fn the_default_home_and_included_files_count() {
        let sandbox = Sandbox::new();
        sandbox.file("home/.cargo/config.toml", "include = ['a.toml', 'b.toml']\nenv.A = 'own'");
        sandbox.file("home/.cargo/a.toml", "env = { A = 'a', B = 'a' }\nnet.offline = true");
        sandbox.file("home/.cargo/b.toml", "env.B = 'b'");
        let env = with_cargo_variables(sandbox.env(), &sandbox.path("app"));
        assert_eq!(["A", "B"].map(|name| env.var(name).unwrap()), ["own", "b"]);
        assert!(says_offline(&env, &[], &sandbox.path("app")));
    }

    #[test]
    fn the_last_config_argument_overrules_the_variable() {
        let sandbox = Sandbox::new();
        sandbox.file("app/offline.toml", "net.offline = true");
        for (args, variable, expected) in [
            ("cargo build --config offline.toml", "false", true),
            ("cargo --config=net.offline=true build --config build.jobs=1", "false", true),
            ("cargo --config offline.toml --config net.offline=false build", "true", false),
            ("cargo build --frozen --config net.offline=false", "false", true),
        ] {
            let env = sandbox.env().with_var("CARGO_NET_OFFLINE", variable);
            let words = Vec::from_iter(args.split(' ').map(str::to_owned));
            assert_eq!(says_offline(&env, &words, &sandbox.path("app")), expected, "{args}");
        }
    }
}
