//! Explaining a failed compilation: its cause, and the fix.

mod archs;
mod machine;
mod output;

use std::process::{Command, ExitStatus};

pub(crate) use archs::{advise, shared_memory_help};
pub(crate) use machine::{SHRINK, is_glibc_clash};
pub(crate) use output::{quote, quote_and_log};

use super::job::Job;
use super::steps::Progress;
use crate::arch::Arch;
use crate::error::{Error, Origin};
use crate::sys::{Finished, Pool, command_line};
use crate::toolkit::Compiler;

/// Why a job failed.
pub(super) enum Stopped {
    Compiler(Failed),
    Other(Error),
}

impl From<Error> for Stopped {
    fn from(error: Error) -> Self {
        Stopped::Other(error)
    }
}

/// A tool's run that did not succeed.
#[derive(Clone, Debug, Default)]
pub(super) struct Failed {
    pub command: String,
    pub output: String,
    pub status: ExitStatus,
    /// The archs whose SASS a plain nvcc call had made before it failed.
    pub assembled: Vec<Arch>,
}

impl Failed {
    /// `None` if the command succeeded.
    pub fn of(command: &Command, finished: &Finished) -> Option<Self> {
        let status = finished.status;
        (!status.success()).then(|| Failed {
            command: command_line(command),
            output: finished.text(),
            status,
            assembled: Vec::new(),
        })
    }

    /// Whether the tool reports an error in the user's code, which a plain nvcc call would only
    /// repeat. An error in an intermediate file, or in opening one, does not count: fatbin may have
    /// caused it.
    pub fn blames_source(&self) -> bool {
        !self.ran_out_of_memory()
            && output::errors(&self.output).any(|(place, text)| {
                let has_line = place.trim_end_matches(')').ends_with(|c: char| c.is_ascii_digit());
                let is_intermediate =
                    ["cudafe1.", ".fatbin.c"].iter().any(|name| place.contains(name))
                        || text.starts_with("catastrophic");
                (has_line && !is_intermediate)
                    || place == "ptxas error"
                    || text.starts_with(archs::UNRESOLVED)
            })
    }

    /// Whether the tool, or a program that it ran, was killed or refused memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.was_killed()
            || self.status.code() == Some(137)
            || machine::NO_MEMORY.iter().any(|text| self.output.contains(text))
    }

    /// The kernel sends SIGKILL when memory runs out.
    fn was_killed(&self) -> bool {
        #[cfg(unix)]
        return std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGKILL);
        #[cfg(not(unix))]
        false
    }
}

/// The error to report for a failed job. `progress` has the steps that ran, and is `None` if the
/// source was compiled by a plain nvcc call.
pub(super) fn explain(
    job: &Job,
    failed: &Failed,
    progress: Option<&Progress>,
    compiler: &Compiler,
    pool: &Pool,
) -> Error {
    let (error, failures) =
        match machine::blame(&compiler.env, compiler.toolkit.release(), &job.source, failed) {
            Some(error) => (error, Vec::new()),
            None => archs::blame(job, failed, progress, compiler, pool),
        };
    let failures = if failures.is_empty() { std::slice::from_ref(failed) } else { &failures };
    let log: String =
        failures.iter().map(|run| format!("$ {}\n{}\n", run.command, run.output)).collect();
    let error = error.at(&Origin::File(job.source.clone())).output(&quote(&failures[0].output));
    // After a plain nvcc call, show that call's command. The runs for single archs were only for
    // diagnosis, and had other options and no launcher.
    let command = if progress.is_some() { &failures[0].command } else { &failed.command };
    output::with_log(error, &log, &job.output.with_extension("log")).command(command)
}
