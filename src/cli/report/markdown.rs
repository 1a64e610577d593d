//! A report for release notes and CI summaries.

use super::Report;
use super::cells::{HEADINGS, PARTIAL};
use super::findings::of_gpus;
use crate::cli::output::grouped;
use crate::error::Printable;
use crate::verify::name_gpus;

impl Report {
    pub fn markdown(&self) -> String {
        let line = |cells: [String; 5]| format!("| {} |\n", cells.join(" | "));
        let mut text = String::new();
        for file in &self.files {
            text += &format!("### {}\n\n", escape(&file.path));
            text += &format!("Contents: {}.\n\n", escape(&(file.contents() + &file.premise())));
            if !file.libraries.is_empty() {
                text += &format!("Needs: {}.\n\n", escape(&file.libraries.join(" ")));
            }
            if let Some(note) = file.nvidia_note() {
                text += &format!("Note: {}.\n\n", escape(&note));
            }
            text += &line(HEADINGS.map(str::to_owned));
            text += &line(HEADINGS.map(|_| "---".to_owned()));
            let mut by_note = Vec::new();
            for row in &file.gpus {
                text += &line(row.cells(file));
                let fault = row.reason.clone().map(|reason| (reason, row.shared_fix.as_ref()));
                let exception =
                    row.excepted.as_ref().map(|reason| (format!("excepted: {reason}"), None));
                let lack = row.lack(false).map(|lack| (lack, None));
                by_note.extend(
                    exception.or(fault).into_iter().chain(lack).map(|note| (note, row.gpu)),
                );
            }
            let mut notes = String::new();
            for ((note, fix), gpus) in grouped(by_note) {
                let note = of_gpus(&note, gpus.len() > 1);
                let fix =
                    fix.map_or(String::new(), |fix| format!("; {}", fix.for_gpus(gpus.clone())));
                notes += &format!(
                    "- {}: {}\n",
                    name_gpus(&gpus.into_iter().collect()),
                    escape(&(note + &fix))
                );
            }
            text += &format!("\n{notes}{}", if notes.is_empty() { "" } else { "\n" });
        }
        if self.files.iter().flat_map(|file| &file.gpus).any(|row| row.is_partial()) {
            text += &format!("{}\n\n", PARTIAL.join("\n"));
        }
        for error in self.errors() {
            text += &format!("**Error:** {}\n\n", escape(error.what()));
        }
        for warning in &self.warnings {
            text += &format!("**Warning:** {}\n\n", escape(warning));
        }
        text.trim_end().to_owned()
    }
}

/// Escapes text so that, within a line, it cannot start markup, HTML, a link or a table cell.
pub(in crate::cli) fn escape(text: &str) -> String {
    let text = Printable(text).to_string();
    let mut escaped = String::new();
    let mut last = ' ';
    for (at, c) in text.char_indices() {
        let next = text[at + c.len_utf8()..].chars().next().unwrap_or(' ');
        let is_markup = match c {
            '_' => !(last.is_alphanumeric() && next.is_alphanumeric()),
            '.' => text[..at].ends_with("www"),
            ':' => next != ' ',
            _ => "\\`*[]<>|~&#!$@".contains(c),
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([c]));
        last = c;
    }
    escaped
}
