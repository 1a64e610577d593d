//! Writing to the terminal, or to whatever stands in for it.

use std::io::{self, Write};
use std::path::Path;

use crate::error::{Error, Printable, Result};

/// Prints a command's result and a newline. A reader that has gone, as `head` does, is no error.
pub(super) fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", Path::new("standard output"), &cause))
        }
        _ => Ok(()),
    }
}

/// Prints progress, a warning or an error on standard error.
pub(super) fn tell(text: &str) {
    // There is nowhere left to report this failing.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Lays rows out in aligned columns. Cells may hold anyone's text.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| Printable(cell).to_string()).collect())
        .collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
