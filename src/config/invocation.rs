//! What Cargo was asked to do. Cargo does not tell a build script, so fatbin reads Cargo's command
//! line.

use std::path::{Path, PathBuf};

use crate::sys::parent;

/// Cargo's commands that build the workspace of the current folder or of `--manifest-path`. Any
/// other command may be an alias, which could build another workspace.
const BUILDING: [&str; 14] = [
    "b", "bench", "build", "c", "check", "d", "doc", "fix", "r", "run", "rustc", "rustdoc", "t",
    "test",
];

#[derive(Clone, Debug)]
pub(crate) struct Invocation {
    /// Where Cargo runs, and so where it starts to look for its configuration.
    pub(super) folder: PathBuf,
    /// A manifest of the workspace that it builds, where that is certain.
    pub(super) manifest: Option<PathBuf>,
    /// The command is `cargo install`, for a package from a registry or git.
    pub(super) installs_a_download: bool,
}

impl Invocation {
    /// `None` if the parent process is not Cargo, or if its command line cannot be read, as outside
    /// Linux.
    pub fn of_this_script() -> Option<Self> {
        Invocation::parse(&parent::arguments(), &parent::folder()?)
    }

    pub(super) fn parse(words: &[String], folder: &Path) -> Option<Self> {
        if Path::new(words.first()?).file_stem()? != "cargo" {
            return None;
        }
        let takes_value = |word: &str| ["--color", "--config", "-C", "-Z"].contains(&word);
        let is_command =
            |pair: &&[String]| !pair[1].starts_with(['-', '+']) && !takes_value(&pair[0]);
        let command = words.windows(2).find(is_command)?[1].as_str();
        let path_of = |option: &str| {
            let value = words.windows(2).find_map(|pair| match pair[1].split_once('=') {
                Some((name, value)) if name == option => Some(value),
                _ => (pair[0] == option).then_some(&*pair[1]),
            });
            value.map(|value| folder.join(value))
        };
        let nearest = || folder.ancestors().map(|at| at.join("Cargo.toml")).find(|it| it.is_file());
        let manifest = match command {
            "install" => path_of("--path").map(|package| package.join("Cargo.toml")),
            _ if BUILDING.contains(&command) => path_of("--manifest-path").or_else(nearest),
            _ => None,
        };
        let installs_a_download = command == "install" && manifest.is_none();
        Some(Invocation { folder: folder.to_owned(), manifest, installs_a_download })
    }
}
