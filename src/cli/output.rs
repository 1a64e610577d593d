//! Writing to standard output and standard error.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use serde::{Serialize, Serializer};

use crate::arch::{Arch, Capability, CudaVersion, ImageKind, PtxIsa};
use crate::coverage::{Verdict, Way};
use crate::error::{Error, Printable, Result};
use crate::sys::Env;

/// Prints a command's result and a newline. A closed pipe, as after `head`, is not an error.
pub(super) fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", Path::new("standard output"), &cause))
        }
        _ => Ok(()),
    }
}

/// Prints one line of JSON, with every character that could control a terminal escaped.
pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(value).expect("strings, numbers and lists are valid JSON");
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        // serde_json escapes only what JSON forbids.
        if c > '~' && Printable(c.encode_utf8(&mut [0; 4])).to_string().starts_with('\\') {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    print(&safe)
}

/// Serializes each of these types as the string that it displays.
macro_rules! serialize_as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    )*};
}
serialize_as_text!(Arch, Capability, CudaVersion, ImageKind, PtxIsa);

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(match self {
            Verdict::Runs(Way::Sass) => "sass",
            Verdict::Runs(Way::Jit) => "jit",
            Verdict::Runs(Way::JitLink) => "jit-link",
            Verdict::Partial => "partial",
            Verdict::Nothing => "none",
            Verdict::Unknown => "unknown",
            Verdict::Exempt => "exempt",
        })
    }
}

pub(super) fn has_colour(env: &Env) -> bool {
    io::stdout().is_terminal()
        && env.var("NO_COLOR").is_none()
        && env.var("TERM").is_some_and(|term| term != "dumb")
}

/// "1 container", "2 containers".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Prints a warning. Control characters are escaped, since the text may come from an untrusted file.
pub(super) fn warn(text: &str) {
    tell(&format!("warning: {}", Printable(text)));
}

/// Prints progress, a warning or an error on standard error.
pub(super) fn tell(text: &str) {
    // If standard error fails, there is nowhere to report that.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Joins lines, and escapes their control characters.
pub(super) fn lines(lines: &[String]) -> String {
    Vec::from_iter(lines.iter().map(|line| Printable(line).to_string())).join("\n")
}

/// Lays rows out in aligned columns, and escapes the control characters in the cells.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| Printable(cell).to_string()).collect())
        .collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = cell.chars().count().max(widths[column]);
    }
    // The last column needs no padding, and a kernel's name there can be thousands of bytes long.
    widths.last_mut().map(std::mem::take);
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(super) fn bytes(size: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| size >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", size as f64 / (1_u64 << shift) as f64),
        None => format!("{size} B"),
    }
}

/// Groups values by key, with the keys in order of first appearance.
pub(super) fn grouped<K: PartialEq, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}
