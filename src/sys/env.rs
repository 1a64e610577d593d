//! The only access to environment variables. It records each variable and file that is read, so
//! the list of things that rerun a build script cannot fall behind the code.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::lock;

use crate::error::{Code, Error, Origin, Result, Sourced};

/// Environment variables, and the variables and files that Cargo must watch. Child processes see
/// exactly these variables, so a test controls everything through its own `Env`.
#[derive(Debug, Default)]
pub(crate) struct Env {
    vars: BTreeMap<OsString, OsString>,
    watched_vars: Mutex<BTreeSet<String>>,
    watched_paths: Mutex<BTreeSet<PathBuf>>,
    absent_files: Mutex<BTreeSet<PathBuf>>,
    /// For the commands that must not outlive this process, apart from a build's compilers.
    pub processes: super::ProcessGroup,
}

/// Every program called `name` that a process in `folder` would find on `path`, in search order.
pub(crate) fn find_program(name: &OsStr, path: Option<&OsStr>, folder: &Path) -> Vec<PathBuf> {
    which::which_in_all(name, path, folder).map(Iterator::collect).unwrap_or_default()
}

/// Whether a variable's value is a word for "off".
pub(crate) fn is_off(value: &str) -> bool {
    ["0", "false", "no", "off"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Windows ignores the letter case of variable names.
fn key(name: &OsStr) -> OsString {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}

#[allow(clippy::disallowed_methods)]
impl Env {
    /// This process's environment.
    pub fn current() -> Self {
        Env {
            vars: std::env::vars_os().map(|(name, value)| (key(&name), value)).collect(),
            ..Env::default()
        }
    }

    /// A command that runs in this environment. Start it with [`Env::run`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.vars);
        command
    }
}

impl Env {
    pub fn with_var(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.vars.insert(key(name.as_ref()), value.as_ref().to_owned());
        self
    }

    /// A copy of the environment without the variables `names`. The copy watches nothing yet.
    pub fn without(&self, names: &[impl AsRef<OsStr>]) -> Self {
        let mut vars = self.vars.clone();
        for name in names {
            vars.remove(&key(name.as_ref()));
        }
        Env { vars, ..Env::default() }
    }

    /// A copy of the environment in which each variable, read as a list of paths, loses the paths
    /// that are `unwanted`.
    pub fn without_paths(&self, unwanted: impl Fn(&Path) -> bool) -> Self {
        let keep = |(name, value): (&OsString, &OsString)| {
            let (gone, kept): (Vec<_>, Vec<_>) =
                std::env::split_paths(value).partition(|it| unwanted(it));
            let value = if gone.is_empty() {
                value.clone()
            } else {
                std::env::join_paths(kept).ok().filter(|it| !it.is_empty())?
            };
            Some((name.clone(), value))
        };
        Env { vars: self.vars.iter().filter_map(keep).collect(), ..Env::default() }
    }

    /// Reads a variable, and has Cargo watch it. An empty variable counts as unset.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        lock(&self.watched_vars).insert(name.to_owned());
        self.unwatched_var(name)
    }

    /// Reads a variable without watching it. Use this only if Cargo tracks the variable itself, or
    /// if it cannot change what is built.
    pub fn unwatched_var(&self, name: &str) -> Option<&OsStr> {
        self.vars
            .get(&key(name.as_ref()))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    /// The names of all variables.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.vars.keys().filter_map(|name| name.to_str())
    }

    /// fatbin's folder in the user's cache folder. `None` for a user without a home.
    pub fn user_cache_dir(&self) -> Option<PathBuf> {
        self.user_dir("XDG_CACHE_HOME", ".cache")
    }

    /// Like [`Env::user_cache_dir`], for a use that cannot change what is built.
    pub fn unwatched_user_cache_dir(&self) -> Option<PathBuf> {
        user_dir(|name| self.unwatched_var(name), "XDG_CACHE_HOME", ".cache")
    }

    /// fatbin's folder under the XDG `variable`, or under `in_home` in the home folder if that is
    /// unset.
    pub fn user_dir(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        user_dir(|name| self.var(name), variable, in_home)
    }

    /// Whether a variable is set, even to an empty value. It is not watched.
    pub fn is_set(&self, name: &str) -> bool {
        self.vars.contains_key(&key(name.as_ref()))
    }

    /// A variable that is `1` or `0`, or a word for one of them.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        let Some(Sourced { value, origin }) = self.text(name)? else { return Ok(None) };
        match value.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(Some(true)),
            word if is_off(word) => Ok(Some(false)),
            _ => Err(Error::new(Code::ConfigInvalid, format!("{name} cannot be `{value}`"))
                .at(&origin)
                .help("set it to 1 or 0, or unset it")),
        }
    }

    /// Like [`Env::switch`], for a variable that cannot change what is built.
    pub fn unwatched_switch(&self, name: &str) -> Result<Option<bool>> {
        let value = self.switch(name)?;
        lock(&self.watched_vars).remove(name);
        Ok(value)
    }

    /// Like [`Env::var`], as trimmed text with its origin.
    pub fn text(&self, name: &str) -> Result<Option<Sourced<&str>>> {
        let Some(value) = self.var(name) else { return Ok(None) };
        let origin = Origin::Variable(name.to_owned());
        let text = value.to_str().map(str::trim).ok_or_else(|| {
            Error::new(Code::ConfigInvalid, format!("{name} is not valid Unicode"))
                .at(&origin)
                .help("set it to valid Unicode text, or unset it")
        })?;
        Ok((!text.is_empty()).then(|| origin.of(text)))
    }

    /// Finds a program on PATH. Call `var("PATH")` too if the result depends on which is found.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        let here = std::env::current_dir().unwrap_or_default();
        find_program(program.as_ref(), self.unwatched_var("PATH"), &here).into_iter().next()
    }

    /// A folder such as `usr/local`. FATBIN_SEARCH_ROOT stands in for `/`, so that a hermetic build
    /// or a test can keep out what this machine has there.
    pub fn system_folder(&self, relative: &str) -> PathBuf {
        Path::new(self.var("FATBIN_SEARCH_ROOT").unwrap_or("/".as_ref())).join(relative)
    }

    /// Records a file or folder that the result depends on. Cargo reruns on every build for a path
    /// that does not exist, so watch only what does.
    pub fn watch(&self, path: &Path) {
        lock(&self.watched_paths).insert(path.to_owned());
    }

    /// Records a file that does not exist, and that would change the result if it appeared.
    pub fn watch_absent(&self, file: &Path) {
        lock(&self.absent_files).insert(file.to_owned());
    }

    /// Makes Cargo run the script again on every build, by watching a path below a file, which cannot exist.
    pub fn rerun_always(&self, file: &Path) {
        self.watch(&file.join("retry"));
    }

    pub fn watched_vars(&self) -> BTreeSet<String> {
        lock(&self.watched_vars).clone()
    }

    pub fn watched_paths(&self) -> BTreeSet<PathBuf> {
        lock(&self.watched_paths).clone()
    }

    pub fn absent_files(&self) -> BTreeSet<PathBuf> {
        lock(&self.absent_files).clone()
    }
}

/// The XDG specification says to ignore relative paths.
fn user_dir<'a>(
    var: impl Fn(&str) -> Option<&'a OsStr>,
    variable: &str,
    in_home: &str,
) -> Option<PathBuf> {
    let absolute = |name| var(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = || match cfg!(windows) {
        true => absolute("LOCALAPPDATA"),
        false => absolute("HOME").map(|home| home.join(in_home)),
    };
    Some(absolute(variable).or_else(usual)?.join("fatbin"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_a_variable_watches_it_even_when_it_is_unset() {
        let env = Env::default().with_var("EMPTY", "").with_var("OUT_DIR", "/out");
        assert_eq!(env.var("EMPTY"), None);
        assert_eq!(env.var("UNSET"), None);
        assert!(env.unwatched_var("OUT_DIR").is_some());
        assert_eq!(Vec::from_iter(env.watched_vars()), ["EMPTY", "UNSET"]);
    }
}
