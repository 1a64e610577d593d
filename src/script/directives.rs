//! The lines that a build script prints to Cargo. Text from elsewhere is escaped, so that it cannot
//! start a directive of its own.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::error::{Error, Printable};
use crate::link::LinkLine;

/// The cfg that is set once for each unit that was built: `#[cfg(fatbin_unit = "kernels")]`.
const UNIT_CFG: &str = "fatbin_unit";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Directive {
    Link(LinkLine),
    /// An object for the package's own programs, and not for those of its dependents.
    LinkObject(PathBuf),
    DeclareUnits(Vec<String>),
    UnitBuilt(String),
    DeclareCfg(String),
    Cfg(String),
    /// For direct dependents, from a package with `links`.
    Export(&'static str, PathBuf),
    /// Tells the crate's code, and whoever reads Cargo's messages, where the build record is.
    Record(PathBuf),
    /// Tells `cargo fatbin prebuild` that the script which answered this variable ran to its end.
    Answered(String),
    WatchVariable(String),
    /// A path that has to be escaped then names no file, so Cargo reruns the script on every build.
    WatchPath(PathBuf),
    Warning(String),
    Error(String),
}

impl Directive {
    fn lines(&self, takes_two_colons: bool) -> Vec<String> {
        // Cargo drops what follows a newline, so each line of a message is a directive of its own.
        let message = |kind: &str, text: &str| {
            text.lines().map(|line| format!("{kind}={}", line.replace('\t', "    "))).collect()
        };
        vec![match self {
            Directive::Link(LinkLine::Search(folder)) => {
                format!("rustc-link-search=native={}", folder.display())
            }
            Directive::Link(LinkLine::Library(library)) => format!("rustc-link-lib={library}"),
            Directive::LinkObject(path) => format!("rustc-link-arg={}", path.display()),
            Directive::DeclareUnits(names) => {
                let quoted: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
                format!("rustc-check-cfg=cfg({UNIT_CFG}, values({}))", quoted.join(", "))
            }
            Directive::UnitBuilt(name) => format!("rustc-cfg={UNIT_CFG}={name:?}"),
            Directive::DeclareCfg(name) => format!("rustc-check-cfg=cfg({name})"),
            Directive::Cfg(name) => format!("rustc-cfg={name}"),
            Directive::Export(key, path) if takes_two_colons => {
                format!("metadata={key}={}", path.display())
            }
            Directive::Export(key, path) => format!("{key}={}", path.display()),
            Directive::Record(path) => format!("rustc-env=FATBIN_RECORD={}", path.display()),
            Directive::Answered(variable) => format!("rustc-env={variable}=answered"),
            Directive::WatchVariable(name) => format!("rerun-if-env-changed={name}"),
            Directive::WatchPath(path) => format!("rerun-if-changed={}", path.display()),
            Directive::Warning(text) => return message("warning", text),
            Directive::Error(text) => return message("error", text),
        }]
    }
}

pub(super) fn print(takes_two_colons: bool, directives: &[Directive]) {
    let (colons, mut cargo) = (if takes_two_colons { "::" } else { ":" }, io::stdout().lock());
    for line in directives.iter().flat_map(|directive| directive.lines(takes_two_colons)) {
        // If Cargo has gone, nobody is waiting for the build.
        let _ = writeln!(cargo, "cargo{colons}{}", Printable(&line));
    }
}

/// Fails the build, and ends the script.
pub(super) fn fail(takes_two_colons: bool, error: &Error) -> ! {
    if takes_two_colons {
        print(true, &[Directive::Error(error.to_string())]);
        // With any other status, Cargo would bury the message under all the script's output.
        std::process::exit(0);
    }
    let _ = writeln!(io::stderr(), "{error}");
    std::process::exit(1)
}
