//! The toolkit and the host compiler, ready to run.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::shell::check_path;
use super::{HostCompiler, Layout, Toolkit, flags, msvc};
use crate::arch::Platform;
use crate::error::{Code, Error, Result, Sourced};
use crate::sys::{Env, Finished, ProcessGroup, command_line};

/// Variables that nvcc or the host compiler read on their own.
pub(crate) const COMPILER_VARIABLES: [&str; 12] = [
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CUDAFE_FLAGS",
    "OPENCC_FLAGS",
    "PTXAS_FLAGS",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
];

#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    pub env: Arc<Env>,
    pub toolkit: Toolkit,
    pub layout: Layout,
    pub host_compiler: HostCompiler,
    /// Tools run here, so that the paths that they are given can stay relative.
    pub package_dir: PathBuf,
    /// The running tools. Each build has its own group, so that it can stop them and no others.
    pub processes: Arc<ProcessGroup>,
}

impl Compiler {
    /// Chooses the host compiler and finds the toolkit's folders. `flags` are the package's.
    pub fn new(
        env: &Arc<Env>,
        toolkit: &Toolkit,
        package_dir: &Path,
        flags: &[Sourced<String>],
        platform: &Platform,
    ) -> Result<Self> {
        // nvcc puts both of these into shell commands, whatever arguments it is given.
        check_path(package_dir)?;
        check_path(&toolkit.nvcc)?;
        for name in COMPILER_VARIABLES {
            env.var(name);
        }
        let host_compiler = HostCompiler::choose(env, platform, flags)?;
        let layout = toolkit.layout(env, &host_compiler, &deciding_folders(flags))?;
        Ok(Compiler {
            env: Arc::clone(env),
            toolkit: toolkit.clone(),
            layout,
            host_compiler,
            package_dir: package_dir.to_owned(),
            processes: Arc::default(),
        })
    }

    /// A command that runs one of the toolkit's programs in the package's folder.
    pub fn tool(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.host_compiler.command(&self.env, program);
        command.current_dir(&self.package_dir);
        command
    }

    pub fn nvcc(&self) -> Command {
        self.launched_nvcc(&[])
    }

    /// A command that runs nvcc through `launcher`, which is a program such as sccache with its
    /// arguments. If `launcher` is empty, nvcc runs directly.
    pub fn launched_nvcc(&self, launcher: &[OsString]) -> Command {
        let nvcc = &self.toolkit.nvcc;
        let mut command = self.tool(launcher.first().map_or(nvcc.as_os_str(), |name| name));
        if let [_, args @ ..] = launcher {
            command.args(args).arg(nvcc);
        }
        command.args(&self.host_compiler.args);
        command
    }

    /// Runs a tool to its end. It is an error here only if the tool cannot start, or is stopped.
    pub fn run(&self, command: &mut Command) -> Result<Finished> {
        let mut finished = self.processes.run(command).map_err(|cause| {
            Error::new(
                Code::CompileFailed,
                format!("cannot run `{}`: {cause}", command.get_program().display()),
            )
            .command(&command_line(command))
            .help("check the installation with `cargo fatbin doctor`")
        })?;
        for output in [&mut finished.stdout, &mut finished.stderr] {
            *output = without_colours(output);
            if cfg!(windows) {
                *output = msvc::without_echoed_names(output, command);
            }
        }
        Ok(finished)
    }
}

/// Removes the escape sequences of `-fdiagnostics-color`, which would hide which lines are errors.
fn without_colours(output: &str) -> String {
    let mut parts = output.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts
        .fold(first, |text, part| text + part.split_once(['m', 'K']).map_or(part, |(_, rest)| rest))
}

/// The words of the flags that change which of the toolkit's folders are used.
fn deciding_folders(words: &[Sourced<String>]) -> Vec<String> {
    let mut kept = Vec::new();
    for flag in flags::parse(words.iter().map(|word| &word.value)) {
        if ["-I", "-isystem", "-L", "-ccbin", "-target-dir"].contains(&&*flag.option) {
            kept.extend(words[flag.words].iter().map(|word| word.value.clone()));
        }
    }
    kept
}
