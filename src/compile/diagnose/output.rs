//! Reading what a compiler printed: which lines are errors, and which lines go with them.

use std::path::Path;

use crate::error::Error;
use crate::sys::files;

/// How many lines of a compiler's output an error quotes.
const QUOTED_LINES: usize = 60;
/// How many lines to keep before a diagnostic, where gcc lists every `#include` and template
/// instantiation that led to it.
const LEAD_IN_LINES: usize = 12;

/// The kinds of diagnostic, in the order in which they are quoted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Error,
    Unknown,
    Warning,
}

/// Splits the first line of a diagnostic into its place, such as `k.cu(3)`, and the rest.
fn place_and_text(line: &str) -> Option<(&str, &str)> {
    let at = [": ", "; "].iter().filter_map(|separator| line.find(separator)).min()?;
    (!line.starts_with(char::is_whitespace)).then(|| (line[..at].trim_end(), &line[at + 2..]))
}

/// The severity follows the place, as in `k.cu(3): error`, or the tool's name, as in `ptxas fatal :`.
fn severity(line: &str) -> Option<Severity> {
    let (place, text) = place_and_text(line)?;
    let text = text.trim_start_matches("Command line ");
    let words = [place.rsplit(' ').next()?, text.split([' ', ':']).next()?];
    words.iter().find_map(|word| match &*word.to_ascii_lowercase() {
        "error" | "fatal" | "catastrophic" | "internal" => Some(Severity::Error),
        "warning" | "remark" | "info" => Some(Severity::Warning),
        _ => None,
    })
}

/// Whether gcc or clang prints this line before the diagnostic that it belongs to.
fn is_lead_in(line: &str) -> bool {
    let starts = ["In ", "At ", "required ", "recursively "];
    let text = place_and_text(line).map_or(line, |(_, text)| text.trim_start());
    starts.iter().any(|start| line.starts_with(start) || text.starts_with(start))
}

/// The place and the text of each error.
pub(super) fn errors(output: &str) -> impl Iterator<Item = (&str, &str)> {
    output.lines().filter(|line| severity(line) == Some(Severity::Error)).filter_map(place_and_text)
}

/// A compiler's output with its errors first, cut to a length that an error can show.
pub(crate) fn quote(output: &str) -> String {
    let mut diagnostics: Vec<(Severity, Vec<&str>)> = Vec::new();
    let (mut lead_in, mut previous) = (Vec::new(), "");
    for line in output.trim().lines() {
        let is_indented = line.starts_with(char::is_whitespace);
        let starts_paragraph = previous.is_empty() && !line.is_empty() && !is_indented;
        match (severity(line), diagnostics.last_mut()) {
            (None, _) if is_lead_in(line) || (is_indented && !lead_in.is_empty()) => {
                lead_in.push(line)
            }
            (None, Some((_, lines))) if !starts_paragraph => {
                lines.extend(lead_in.drain(..).chain([line]))
            }
            (severity, _) => {
                let skipped = lead_in.len().saturating_sub(LEAD_IN_LINES);
                let lines = lead_in.drain(..).skip(skipped).chain([line]).collect();
                diagnostics.push((severity.unwrap_or(Severity::Unknown), lines));
            }
        }
        previous = line;
    }
    diagnostics.sort_by_key(|(severity, _)| *severity);
    let lines = diagnostics.into_iter().flat_map(|(_, lines)| lines).chain(lead_in);
    let shown: Vec<&str> = lines.take(QUOTED_LINES).collect();
    match output.trim().lines().count() - shown.len() {
        0 => shown.join("\n"),
        more => format!("{}\n… and {more} more lines", shown.join("\n")),
    }
}

/// Quotes a compiler's output in `error`, and saves the whole output as `log`.
pub(crate) fn quote_and_log(error: Error, output: &str, log: &Path) -> Error {
    with_log(error.output(&quote(output)), output, log)
}

/// Saves `output` as `log`, and names the log in `error`. A failure to write the log is ignored,
/// because the compiler's error matters more.
pub(super) fn with_log(error: Error, output: &str, log: &Path) -> Error {
    match files::write(log, output.as_bytes()) {
        Ok(()) => error.note(format!("the whole output is in {}", log.display())),
        Err(_) => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_come_first_with_their_context_in_every_compilers_form() {
        let cases = [
            (
                "k.cu(1): warning #177-D: variable \"error\" is unused\n  int error; // a: error: b\n      ^\n\n",
                "k.cu(2): error: no class\n  t.x();\n  ^\n          detected during instantiation of \"f\"\n",
            ),
            ("k.cu(1): warning: unused\n\n", "k.cu(2): catastrophic error: cannot open\n"),
            (
                "k.cu: In function 'f':\nk.cu:1:5: warning: unused [-Wunused]\n    1 | int a;\nk.cu:1:1: note: error here\n",
                "In file included from b.h:1,\n                 from k.cu:2:\na.h: In instantiation of 'g':\n\
                 k.cu:9:2:   required from here\na.h:3:1: error: no match\n    3 | g();\n\
                 In file included from k.cu:1:\nc.h:1:1: note: candidate\n",
            ),
            (
                "error.cu:1:5: warning: unused\nint a;\n    ^\n",
                "k.cu:2:1: fatal error: 'a.h' not found\n#include <a.h>\n^\n",
            ),
            (
                "C:\\my error\\k.cu(1): warning C4101: 'a': unreferenced\n",
                "C:\\k.cu(2,3): error C2065: 'b': undeclared\nC:\\k.cu(1): note: see declaration\n",
            ),
            (
                "cl : Command line warning D9002 : ignoring\n",
                "cl : Command line error D8021 : invalid\n",
            ),
            (
                "ptxas info    : Used 8 registers\n",
                "ptxas k.ptx, line 3; error   : Feature\nptxas fatal   : aborted\n",
            ),
            ("nvlink warning : Stack size\n", "nvlink error   : Undefined reference to 'g'\n"),
        ];
        for (warning, error) in cases {
            let warnings = warning.repeat(100);
            let quoted = quote(&format!("{warnings}{error}{warnings}"));
            assert!(quoted.starts_with(&format!("{error}{warning}")), "{quoted}");
            assert!(quoted.lines().count() == QUOTED_LINES + 1 && quoted.ends_with(" more lines"));
        }
    }

    #[test]
    fn a_long_chain_of_includes_does_not_push_out_its_error() {
        let chain = "In file included from a.h:1:\n".repeat(100);
        assert!(
            quote(&format!("{chain}b.h:1:1: error: no")).contains("error: no\n… and 88 more lines")
        );
        assert_eq!(quote("\nin no known form\nIn the end\n"), "in no known form\nIn the end");
    }
}
