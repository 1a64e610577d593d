//! The reasons below a report's tables. GPUs and files that fail alike share a paragraph.

use super::{FileReport, Row};
use crate::cli::output::{self, grouped};
use crate::coverage::Cause;
use crate::error::listed;

/// The most lines about missing kernels that are printed.
const LACKS_SHOWN: usize = 5;

/// A row, with the name that its file has in the report. A report on one file needs no name.
#[derive(Clone, Copy)]
pub(super) struct Finding<'a> {
    pub name: Option<&'a str>,
    pub file: &'a FileReport,
    pub row: &'a Row,
}

/// A paragraph for each error and fix, with a line for each reason.
pub(super) fn failures(findings: &[Finding<'_>]) -> Vec<String> {
    let failing = findings.iter().filter(|it| it.row.reason.is_some() && it.row.excepted.is_none());
    let mut paragraphs = Vec::new();
    for ((symptom, fix), alike) in
        grouped(failing.map(|&it| ((it.row.symptom(), &it.row.shared_fix), it)))
    {
        let mut lines =
            lines(&alike, |row, is_plural| Some(format!(": {}", row.reason_in_full(is_plural)?)));
        lines.extend(symptom.map(|symptom| format!("  error: {symptom}")));
        let gpus = alike.iter().map(|it| it.row.gpu);
        lines.extend(fix.as_ref().map(|fix| format!("  fix: {}", fix.for_gpus(gpus))));
        paragraphs.push(output::lines(&lines));
    }
    paragraphs
}

/// A paragraph about the units and kernels that only other GPUs get.
pub(super) fn lacks(findings: &[Finding<'_>]) -> Option<String> {
    let mut lines = lines(findings, |row, is_plural| Some(format!(" {}", row.lack(is_plural)?)));
    if lines.len() > LACKS_SHOWN + 1 {
        let hidden = lines.split_off(LACKS_SHOWN).len();
        lines.push(format!("and {hidden} more like these"));
    }
    (!lines.is_empty()).then(|| output::lines(&lines))
}

/// Groups the findings by the text that `say` gives them. Each line names the files and the GPUs,
/// and then has that text. The second argument of `say` is true for several GPUs.
fn lines(findings: &[Finding<'_>], say: impl Fn(&Row, bool) -> Option<String>) -> Vec<String> {
    let by_file =
        grouped(findings.iter().filter_map(|it| Some(((it.name, say(it.row, false)?), it))));
    let by_gpus = by_file.into_iter().filter_map(|((name, _), rows)| {
        let gpus = Vec::from_iter(rows.iter().map(|it| it.file.label(it.row))).join(", ");
        Some(((gpus, say(rows[0].row, rows.len() > 1)?), name))
    });
    let line = |((gpus, text), names): ((String, String), Vec<Option<&str>>)| match names[0] {
        Some(_) => format!("{} on {gpus}{text}", listed(names.into_iter().flatten(), "and")),
        None => format!("{gpus}{text}"),
    };
    grouped(by_gpus).into_iter().map(line).collect()
}

/// Words a row's reason for one GPU or for several.
pub(super) fn of_gpus(reason: &str, is_plural: bool) -> String {
    if is_plural { reason.replace("for this GPU", "for these GPUs") } else { reason.to_owned() }
}

impl Row {
    /// The row's reason, with the number of other containers that fail.
    pub(super) fn reason_in_full(&self, is_plural: bool) -> Option<String> {
        let reason = self.reason.as_ref()?;
        let reason = &of_gpus(reason, is_plural);
        let is_host_code = matches!(self.cause, Some(Cause::FunctionTooNew(_)));
        Some(match self.containers.saturating_sub(self.served + 1) {
            others @ 1.. if !is_host_code => format!("{reason} (and {others} more)"),
            _ => reason.clone(),
        })
    }
}
