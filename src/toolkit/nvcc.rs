//! One nvcc: its real path, the paths that Cargo must watch for it, and its version and targets.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Found, Toolkit, parse};
use crate::error::{Code, Error, Origin, Result};
use crate::sys::{Env, Finished, command_line, real_path};

/// nvcc answers in 10 ms, but its 30 MB may first have to come from a cold network disk.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
/// More links in a row than this are a loop.
const LONGEST_CHAIN: usize = 16;

/// The path by which to run an nvcc. Symlinks are followed, with two exceptions. A link to a
/// program such as ccache is kept, because that program acts as nvcc only under that name. A link
/// in a toolkit that is made of symlinks is kept, because nvcc finds its headers from the link's
/// folder.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let is_nvcc = |real: &PathBuf| {
        real.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains("nvcc"))
    };
    let in_real_folder = || Some(real_path(path.parent()?)?.join(path.file_name()?));
    let is_in_toolkit =
        path.with_file_name("nvcc.profile").is_file() && path.with_file_name("../include").is_dir();
    real_path(path)
        .filter(|real| is_nvcc(real) && !is_in_toolkit)
        .or_else(in_real_folder)
        .unwrap_or_else(|| path.to_owned())
}

/// Watches the nvcc at `path`, and the links to its toolkit that lead there.
///
/// Cargo compares modification times. For a file it follows symlinks, so it misses a link that is
/// repointed to an older toolkit. For a folder it also counts the link's own time, but it then
/// walks the whole folder on every build. So a linked folder is watched only if it holds nothing
/// but a toolkit, as /usr/local/cuda does. A linked /home or conda environment is not watched.
pub(super) fn watch(env: &Env, path: &Path) {
    let Some(real) = real_path(path) else { return };
    env.watch(path);
    env.watch(&real);
    let Some(root) = real.ancestors().nth(2) else { return };
    if root.join("nvvm").is_dir() && !root.join("conda-meta").exists() {
        links_to(env, root, path, LONGEST_CHAIN);
    }
}

/// Watches each symlink on the way to `path` that leads into the toolkit at `root`. Every link of a
/// chain counts, because `update-alternatives` repoints one in the middle.
fn links_to(env: &Env, root: &Path, path: &Path, hops_left: usize) {
    let Some(hops_left) = hops_left.checked_sub(1) else { return };
    for link in path.ancestors() {
        let (Ok(target), Some(parent)) = (fs::read_link(link), link.parent()) else { continue };
        if real_path(link).is_some_and(|real| real.starts_with(root)) {
            env.watch(link);
            links_to(env, root, &parent.join(target), hops_left);
        }
    }
}

impl Toolkit {
    /// The toolkit whose nvcc is at `path`.
    pub fn at(env: &Env, path: &Path, found: Found) -> Result<Toolkit> {
        NvccProbe { env, nvcc: resolve(path), found, patience: PATIENCE }.toolkit()
    }
}

pub(super) struct NvccProbe<'a> {
    pub env: &'a Env,
    pub nvcc: PathBuf,
    pub found: Found,
    pub patience: Duration,
}

impl NvccProbe<'_> {
    pub fn toolkit(self) -> Result<Toolkit> {
        let answer = self.ask("--version")?.text();
        let version = parse::version(&answer)
            .ok_or_else(|| self.refuse("its `--version` names no CUDA release", &answer))?;

        // Only the help has the `a` and `f` targets, but it is prose and may be reworded one day.
        let mut targets = parse::targets_in_help(&self.ask("--help")?.stdout);
        if targets.is_empty() {
            let answer = self.ask("--list-gpu-code")?.stdout;
            targets = parse::targets_in_list(&answer);
            if targets.is_empty() {
                return Err(self.refuse("it lists no GPU that it compiles for", &answer));
            }
        }
        Ok(Toolkit { nvcc: self.nvcc, version, found: self.found, targets })
    }

    fn ask(&self, option: &str) -> Result<Finished> {
        let mut command = self.env.command(&self.nvcc);
        // A mistake in these variables would make a working toolkit look broken. The dry run
        // reports such a mistake later.
        command.arg(option).env_remove("NVCC_PREPEND_FLAGS").env_remove("NVCC_APPEND_FLAGS");
        let (why, output) = match self.env.run_within(&mut command, self.patience) {
            Ok(finished) if finished.status.success() => return Ok(finished),
            Ok(finished) => (finished.status.to_string(), finished.text()),
            Err(cause) => (cause.to_string(), String::new()),
        };
        Err(self.refuse(&why, &output).command(&command_line(&command)))
    }

    fn refuse(&self, why: &str, output: &str) -> Error {
        let what = format!("`{}` is not a working nvcc: {why}", self.nvcc.display());
        let first_lines: Vec<&str> = output.lines().take(10).collect();
        let error = Error::new(Code::ToolkitNotFound, what).output(&first_lines.join("\n"));
        match self.found {
            Found::Variable(name) => error
                .at(&Origin::Variable(name.to_owned()))
                .help(format!("point {name} at a working CUDA toolkit, or unset it")),
            Found::Installed => {
                error.help("run `cargo fatbin toolkit install` for its version again")
            }
            _ => error.help("repair or remove that toolkit"),
        }
    }
}
