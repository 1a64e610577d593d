//! One nvcc: where it really is, what Cargo must watch to notice a change, and asking it what it is.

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

/// Follows symlinks, except to a program such as ccache, which needs to be called `nvcc` to act as
/// nvcc, and except in a toolkit that is made of symlinks, where nvcc finds its headers from the link.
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
/// Cargo compares times of modification, and for a file it looks through links, so it misses a
/// switch to an older toolkit. Only for a folder does it count the link's own time, and it then
/// walks the whole folder on every build. So a link is watched only if it stands for a toolkit and
/// nothing else, as /usr/local/cuda does and a linked /home or conda environment does not.
pub(super) fn watch(env: &Env, path: &Path) {
    let Some(real) = real_path(path) else { return };
    env.watch(path);
    env.watch(&real);
    let Some(root) = real.ancestors().nth(2) else { return };
    if root.join("nvvm").is_dir() && !root.join("conda-meta").exists() {
        links_to(env, root, path, LONGEST_CHAIN);
    }
}

/// `update-alternatives` repoints a link in the middle of a chain, so each one counts.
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
        // A slip in these would make a sound toolkit look broken. The dry run reports it.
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
