//! From a failed nvcc call to its cause and the fix.

mod archs;
mod machine;

use std::process::{Command, ExitStatus};

pub(crate) use archs::advise;
pub(crate) use machine::SHRINK;

use super::job::Job;
use crate::error::{Error, Origin};
use crate::sys::{Finished, Pool, command_line};
use crate::toolkit::Compiler;

/// Lines of a compiler's output that an error quotes. The first errors are the ones that matter.
const QUOTED_LINES: usize = 60;

/// Why a job was not done.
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
#[derive(Clone, Debug)]
pub(super) struct Failed {
    pub command: String,
    pub output: String,
    pub status: ExitStatus,
}

impl Failed {
    /// `None` if the command succeeded.
    pub fn of(command: &Command, finished: &Finished) -> Option<Self> {
        let status = finished.status;
        (!status.success()).then(|| Failed {
            command: command_line(command),
            output: finished.text(),
            status,
        })
    }

    /// It, or a program that it ran, was killed or refused memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.was_killed()
            || self.status.code() == Some(137)
            || machine::NO_MEMORY.iter().any(|text| self.output.contains(text))
    }

    /// By SIGKILL, which is what the kernel sends when memory runs out.
    fn was_killed(&self) -> bool {
        #[cfg(unix)]
        return std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGKILL);
        #[cfg(not(unix))]
        false
    }
}

pub(super) fn explain(job: &Job, failed: &Failed, compiler: &Compiler, pool: &Pool) -> Error {
    let (error, output) =
        match machine::blame(&compiler.env, compiler.toolkit.release(), &job.source, failed) {
            Some(error) => (error, failed.output.clone()),
            None => archs::blame(job, failed, compiler, pool),
        };
    error.at(&Origin::File(job.source.clone())).output(&quote(&output)).command(&failed.command)
}

/// A compiler's output, cut to a length that an error can show.
pub(crate) fn quote(output: &str) -> String {
    let lines: Vec<&str> = output.trim().lines().collect();
    match lines.len().checked_sub(QUOTED_LINES) {
        Some(more @ 1..) => {
            format!("{}\n… and {more} more lines", lines[..QUOTED_LINES].join("\n"))
        }
        _ => lines.join("\n"),
    }
}
