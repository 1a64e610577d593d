//! Compiling each source with one nvcc call.

use std::path::PathBuf;

use super::compiler::run;
use super::diagnose::{self, Failed};
use super::job::Job;
use super::session::Session;
use super::{directives, files};
use crate::error::Error;
use crate::host::command_line;

enum Stopped<'a> {
    Compiler(&'a Job, Failed),
    Other(Error),
}

/// Makes every job's output, and watches every file that went into one.
pub(super) fn compile_all(session: &Session, jobs: &[Job]) -> Result<(), Error> {
    let indices: Vec<usize> = (0..jobs.len()).collect();
    match session.jobs.map(&indices, |&index| compile(session, &jobs[index])) {
        Ok(messages) => {
            // nvcc repeats a warning for each arch, with blank lines between.
            let paragraphs = messages.iter().flat_map(|text| text.split("\n\n")).map(str::trim_end);
            paragraphs.filter(|text| !text.is_empty()).for_each(directives::warn);
            Ok(())
        }
        Err(Stopped::Compiler(job, failed)) => Err(diagnose::explain(session, job, &failed)),
        Err(Stopped::Other(error)) => Err(error),
    }
}

/// Returns what nvcc printed.
fn compile<'a>(session: &Session, job: &'a Job) -> Result<String, Stopped<'a>> {
    let Session { host, compiler, .. } = session;
    let dependencies = job.output.with_extension("d");
    let mut command = compiler.nvcc(host);
    command.args(job.nvcc_args()).args(["-MD", "-MT", "output", "-MF"]).arg(&dependencies);
    command.arg("-o").arg(&job.output).arg(job.source_arg());
    let finished = run(host, &mut command).map_err(Stopped::Other)?;
    if !finished.status.success() {
        let failed = Failed {
            command: command_line(&command),
            output: finished.text(),
            status: finished.status,
        };
        return Err(Stopped::Compiler(job, failed));
    }
    let listed = files::read(&dependencies).map_err(Stopped::Other)?;
    for path in parse_dependencies(&String::from_utf8_lossy(&listed)) {
        host.watch(&compiler.package_dir.join(path));
    }
    Ok(finished.text())
}

/// Reads nvcc's make rule, which has one path a line and escapes nothing but spaces.
fn parse_dependencies(rule: &str) -> Vec<PathBuf> {
    let (_, paths) = rule.split_once(':').unwrap_or_default();
    let lines = paths.lines().map(|line| line.trim().trim_end_matches('\\').trim_end());
    lines.filter(|line| !line.is_empty()).map(|line| line.replace("\\ ", " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_keep_their_spaces_and_drive_letters() {
        let rule =
            "output : é\\ x/k.cu \\\r\n    C:/Program\\ Files/a.h \\\r\n    /usr/include/b.h\r\n";
        assert_eq!(
            parse_dependencies(rule),
            ["é x/k.cu", "C:/Program Files/a.h", "/usr/include/b.h"].map(PathBuf::from)
        );
    }
}
