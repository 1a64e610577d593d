//! The one error type: what went wrong, where the value came from, and what to do next.

use std::fmt;
use std::io;
use std::path::Path;
use std::path::PathBuf;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// This many failures of one build are explained in full, and the others get one line each.
const MOST_SHOWN: usize = 10;

/// Why a build or a check was refused.
///
/// It prints as `error[CODE]: what`, then where the value came from, then the fix. `Debug` prints
/// the same text as `Display`, so `?` and `unwrap` in a build script stay readable. Where a build
/// has several faults, it prints them all, and has the code of the first.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    code: Code,
    what: String,
    origins: Vec<Origin>,
    output: String,
    notes: Vec<String>,
    help: Vec<String>,
    /// Further failures of the same build.
    others: Vec<Error>,
}

/// The stable name of a kind of failure. Each has a heading in docs/errors.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ArchInvalid,
    ArchUnsupported,
    BinaryInvalid,
    BindingsStale,
    CompileFailed,
    ConfigInvalid,
    CoverageGap,
    CrateConflict,
    DriverTooOld,
    GpuNotFound,
    GpuUncovered,
    HostCompiler,
    InstallFailed,
    IoFailed,
    KernelMissing,
    LaunchLimit,
    PrebuiltStale,
    PrebuiltUnavailable,
    PtxInvalid,
    ToolkitNotFound,
}

impl Code {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Code::ArchInvalid => "arch-invalid",
            Code::ArchUnsupported => "arch-unsupported",
            Code::BinaryInvalid => "binary-invalid",
            Code::BindingsStale => "bindings-stale",
            Code::CompileFailed => "compile-failed",
            Code::ConfigInvalid => "config-invalid",
            Code::CoverageGap => "coverage-gap",
            Code::CrateConflict => "crate-conflict",
            Code::DriverTooOld => "driver-too-old",
            Code::GpuNotFound => "gpu-not-found",
            Code::GpuUncovered => "gpu-uncovered",
            Code::HostCompiler => "host-compiler",
            Code::InstallFailed => "install-failed",
            Code::IoFailed => "io-failed",
            Code::KernelMissing => "kernel-missing",
            Code::LaunchLimit => "launch-limit",
            Code::PrebuiltStale => "prebuilt-stale",
            Code::PrebuiltUnavailable => "prebuilt-unavailable",
            Code::PtxInvalid => "ptx-invalid",
            Code::ToolkitNotFound => "toolkit-not-found",
        }
    }
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A place in a manifest. Lines and columns count from 1.
    Manifest {
        path: PathBuf,
        line: usize,
        column: usize,
    },
    Variable(String),
    /// A command-line option, with its dashes.
    Option(&'static str),
    BuildScript,
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Manifest { path, line, column } => {
                write!(f, "{}:{line}:{column}", path.display())
            }
            Origin::Variable(name) => write!(f, "the variable {name}"),
            Origin::Option(name) => write!(f, "the option {name}"),
            Origin::BuildScript => f.write_str("the build script"),
            Origin::File(path) => write!(f, "{}", path.display()),
        }
    }
}

/// A value together with where the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl Origin {
    pub(crate) fn of<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, origin: self.clone() }
    }
}

impl Error {
    /// The stable name of this kind of failure, such as `"gpu-uncovered"`.
    pub fn code(&self) -> &'static str {
        self.0.code.name()
    }

    pub(crate) fn new(code: Code, what: impl Into<String>) -> Self {
        Error(Box::new(Details {
            code,
            what: without_secrets(&what.into()),
            origins: Vec::new(),
            output: String::new(),
            notes: Vec::new(),
            help: Vec::new(),
            others: Vec::new(),
        }))
    }

    /// One error that reports all of `errors`, and has the code of the first.
    pub(crate) fn all(mut errors: Vec<Error>) -> Option<Self> {
        let mut first = (!errors.is_empty()).then(|| errors.remove(0))?;
        first.0.others.append(&mut errors);
        Some(first)
    }

    /// A failed file operation; `action` is a verb, such as "read".
    pub(crate) fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        let help = match cause.kind() {
            io::ErrorKind::NotFound => "check the path",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "free some space on that disk"
            }
            _ => "check the path and its permissions",
        };
        Error::new(Code::IoFailed, format!("cannot {action} `{}`: {cause}", path.display()))
            .help(help)
    }

    pub(crate) fn kind(&self) -> Code {
        self.0.code
    }

    /// The first line, without the code.
    pub(crate) fn what(&self) -> &str {
        &self.0.what
    }

    pub(crate) fn at(mut self, origin: &Origin) -> Self {
        if !self.0.origins.contains(origin) {
            self.0.origins.push(origin.clone());
        }
        self
    }

    /// Puts `subject` and a colon before the first line.
    pub(crate) fn prefixed(mut self, subject: &str) -> Self {
        self.0.what = format!("{subject}: {}", self.0.what);
        self
    }

    /// Quotes what another program printed.
    pub(crate) fn output(mut self, text: &str) -> Self {
        self.0.output = without_secrets(text.trim_end());
        self
    }

    pub(crate) fn note(mut self, text: impl Into<String>) -> Self {
        self.0.notes.push(without_secrets(&text.into()));
        self
    }

    /// Shows the command that failed, as `sys::command_line` writes it.
    pub(crate) fn command(self, line: &str) -> Self {
        self.note(format!("the command was {line}"))
    }

    pub(crate) fn help(mut self, text: impl Into<String>) -> Self {
        self.0.help.push(without_secrets(&text.into()));
        self
    }

    pub(crate) fn help_first(mut self, text: impl Into<String>) -> Self {
        self.0.help.insert(0, without_secrets(&text.into()));
        self
    }

    /// Whether any help line contains one of `words`. Callers depend on the wording of those lines.
    pub(crate) fn advises(&self, words: &[&str]) -> bool {
        self.0.help.iter().any(|help| words.iter().any(|word| help.contains(word)))
    }

    /// The same text as one line without its code, for a failure that is only a warning.
    pub(crate) fn into_warning(self) -> String {
        let Details { what, notes, help, .. } = *self.0;
        [vec![what], notes, help].concat().join("; ")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &self.0;
        write!(f, "error[{}]: {}", self.code(), Printable(&details.what))?;
        for origin in &details.origins {
            write!(f, "\n  --> {}", Printable(&origin.to_string()))?;
        }
        for line in details.output.lines() {
            write!(f, "\n  | {}", Printable(&line.replace('\t', "    ")))?;
        }
        for note in &details.notes {
            write!(f, "\n  note: {}", Printable(note))?;
        }
        for help in &details.help {
            write!(f, "\n  help: {}", Printable(help))?;
        }
        for other in details.others.iter().take(MOST_SHOWN - 1) {
            write!(f, "\n{other}")?;
        }
        for other in details.others.iter().skip(MOST_SHOWN - 1) {
            write!(f, "\nerror[{}]: {}", other.code(), Printable(other.what()))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Hides the user, the password and the query of every URL in `text`, since any of them can be a token.
pub(crate) fn without_secrets(text: &str) -> String {
    let mut parts = text.split("://");
    let mut shown = parts.next().unwrap_or_default().to_owned();
    for mut rest in parts {
        let is_file = shown.ends_with("file");
        shown += "://";
        // A password that was not percent-encoded may hold a slash, or else a space.
        let ends = [rest.find(char::is_whitespace), rest.find(['/', '\n'])];
        let [word, authority] = ends.map(|end| end.unwrap_or(rest.len()));
        if !is_file && let Some(at) = rest[..word.max(authority)].rfind('@') {
            if rest[..at].contains('?') {
                // The `@` may be in the query, so no part of the URL is safe to show.
                let end = rest[at..].find(char::is_whitespace).map_or(rest.len(), |len| at + len);
                rest = &rest[end..];
            } else {
                rest = &rest[at..];
            }
            shown += "***";
        }
        let (url, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        match url.split_once('?') {
            // In quoted source code, a `?` after the end of the string is an operator.
            Some((start, query)) if !start.contains('"') => {
                let closing =
                    &query[query.trim_end_matches(['`', '\'', '"', ':', ',', ')']).len()..];
                shown.extend([start, "?***", closing, after]);
            }
            _ => shown += rest,
        }
    }
    shown
}

/// Untrusted text, displayed with control characters and bidirectional overrides escaped. It cannot
/// then start a new line, control the terminal or be shown out of order.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                write!(f, "{c}")
            }
        })
    }
}

/// Joins items as prose: "a", "a and b", "a, b and c".
pub(crate) fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>, last: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.pop() {
        Some(tail) if !items.is_empty() => format!("{} {last} {tail}", items.join(", ")),
        tail => tail.unwrap_or_default(),
    }
}

/// Joins the first `shown` items as prose, and counts the rest: "a, b and 3 more".
pub(crate) fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > shown {
        let hidden = items.split_off(shown).len();
        items.push(format!("{hidden} more"));
    }
    listed(items, "and")
}

/// The candidate that `typed` most likely meant, if any is close.
pub(crate) fn closest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let letters =
        |text: &str| -> Vec<char> { text.to_lowercase().replace('_', "-").chars().collect() };
    let typed = letters(typed);
    candidates
        .into_iter()
        .filter(|candidate| typed.len() <= 2 * candidate.len())
        .map(|candidate| (edit_distance(&typed, &letters(candidate)), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3))
        .min_by_key(|(distance, candidate)| {
            (*distance, letters(candidate).first() != typed.first())
        })
        .map(|(_, candidate)| candidate)
}

fn edit_distance(a: &[char], b: &[char]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, x) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, y) in b.iter().enumerate() {
            let best = (diagonal + usize::from(x != y)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_says_what_where_from_and_what_next() {
        let place = Origin::Manifest { path: "Cargo.toml".into(), line: 14, column: 21 };
        let error = Error::new(Code::ArchUnsupported, "no")
            .at(&place)
            .output("a\nb\n")
            .note("why")
            .help("fix");
        let text = "error[arch-unsupported]: no\n  --> Cargo.toml:14:21\n  | a\n  | b\n  note: why\n  help: fix";
        assert_eq!(error.to_string(), text);
        assert_eq!(format!("{error:?}"), text);
    }

    #[test]
    fn quoted_text_cannot_start_a_line_or_steer_a_terminal() {
        let error = Error::new(Code::ConfigInvalid, "a\ncargo::rustc-cfg=x\u{1b}[2J");
        assert_eq!(error.to_string(), r"error[config-invalid]: a\ncargo::rustc-cfg=x\u{1b}[2J");
    }

    #[test]
    fn no_part_of_an_error_shows_the_secrets_of_a_url() {
        for (text, shown) in [
            ("`https://me:s3cret@host/a.git`: no", "`https://***@host/a.git`: no"),
            ("https://s3cret@host and ssh://a:s3/c@ret@b", "https://***@host and ssh://***@b"),
            ("git = \"http://me:s3 cret@host/a", "git = \"http://***@host/a"),
            ("'https://host/a?token=s3cret&b=c': 403", "'https://host/a?***': 403"),
            ("https://host/a?b=c@d&key=s3cret fails", "https://*** fails"),
            ("get(\"http://host\")?a:b;", "get(\"http://host\")?a:b;"),
            ("file:///a@b, https://host/a or me@host?", "file:///a@b, https://host/a or me@host?"),
        ] {
            let error = Error::new(Code::IoFailed, text).output(text).note(text).help(text);
            assert_eq!(error.help_first(text).to_string().matches(shown).count(), 5, "{text}");
        }
    }

    #[test]
    fn only_near_misses_are_suggested() {
        let keys = ["archs", "min-driver", "gpus"];
        assert_eq!(closest("arch", keys), Some("archs"));
        assert_eq!(closest("MIN_DRIVER", keys), Some("min-driver"));
        assert_eq!(closest("banana", keys), None);
    }
}
