//! Asking nvcc what it would run.

use std::path::Path;

use super::shell;
use crate::build::compiler::run;
use crate::build::job::Job;
use crate::build::session::Session;
use crate::error::Result;

/// Stands for the folder of a source's intermediate files, so that the answer is the same in any
/// build. A dry run never opens it.
pub(super) const WORK: &str = "/.fatbin-work/";
/// The product, in that folder.
pub(super) const OUTPUT: &str = "fatbin.output";

#[derive(Debug, Default)]
pub(in crate::build) struct DryRun {
    /// What nvcc sets for its tools, in order.
    pub variables: Vec<(String, String)>,
    pub commands: Vec<Line>,
    /// nvcc's own warnings.
    pub messages: String,
}

#[derive(Debug)]
pub(in crate::build) struct Line {
    pub text: String,
    /// Empty if only a shell could run it.
    pub words: Vec<String>,
}

impl DryRun {
    /// For `source` with the arguments of `job`. `None` if nvcc refuses them.
    pub fn of(session: &Session, job: &Job, source: &Path) -> Result<Option<Self>> {
        let mut command = session.compiler.nvcc(&session.host);
        command.args(job.nvcc_args()).args(["--dryrun", "--keep", "--keep-dir"]);
        command
            .arg(WORK.trim_end_matches('/'))
            .arg("-o")
            .arg(format!("{WORK}{OUTPUT}"))
            .arg(source);
        let finished = run(&session.host, &mut command)?;
        Ok(finished.status.success().then(|| DryRun::parse(&finished.text())))
    }

    pub fn parse(text: &str) -> Self {
        let mut dry_run = DryRun::default();
        for line in text.lines() {
            let Some(line) = line.strip_prefix("#$ ") else {
                dry_run.messages.extend([line, "\n"]);
                continue;
            };
            let is_name = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
            if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
                dry_run.variables.push((name.to_owned(), value.to_owned()));
                continue;
            }
            let text = without_capture(line).to_owned();
            let words = shell::words(&text, &dry_run.variables).unwrap_or_default();
            dry_run.commands.push(Line { text, words });
        }
        dry_run
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

/// With `--threads` among the user's flags, nvcc collects what each step prints in temporary files.
fn without_capture(line: &str) -> &str {
    let capture = line.trim_end().ends_with("_stderr").then(|| line.rsplit_once(" > ")).flatten();
    capture.filter(|(_, files)| files.contains("tmpxft_")).map_or(line, |(command, _)| command)
}
