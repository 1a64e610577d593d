//! The only place that writes to Cargo. No one's text can start a line of its own here.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::config::{Allowance, UnitConfig};
use crate::error::{Error, Printable};
use crate::link::LinkLine;
use crate::sys::{Env, lock};

/// The cfg that is set once for each unit that was built: `#[cfg(fatbin_unit = "kernels")]`.
const UNIT_CFG: &str = "fatbin_unit";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Directive {
    Link(LinkLine),
    DeclareUnits(Vec<String>),
    UnitBuilt(String),
    DeclareCfg(String),
    Cfg(String),
    /// For direct dependents, from a package with `links`.
    Export(&'static str, PathBuf),
    /// Tells the crate's code, and whoever reads Cargo's messages, where the build record is.
    Record(PathBuf),
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Directive::Link(LinkLine::Search(folder)) => {
                write!(f, "rustc-link-search=native={}", folder.display())
            }
            Directive::Link(LinkLine::Library(library)) => write!(f, "rustc-link-lib={library}"),
            Directive::DeclareUnits(names) => {
                let quoted: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
                write!(f, "rustc-check-cfg=cfg({UNIT_CFG}, values({}))", quoted.join(", "))
            }
            Directive::UnitBuilt(name) => write!(f, "rustc-cfg={UNIT_CFG}={name:?}"),
            Directive::DeclareCfg(name) => write!(f, "rustc-check-cfg=cfg({name})"),
            Directive::Cfg(name) => write!(f, "rustc-cfg={name}"),
            Directive::Export(key, path) => {
                let prefix = if takes_two_colons() { "metadata=" } else { "" };
                write!(f, "{prefix}{key}={}", path.display())
            }
            Directive::Record(path) => write!(f, "rustc-env=FATBIN_RECORD={}", path.display()),
        }
    }
}

/// Cargo refuses `cargo::` from a package whose `rust-version` is below 1.77.
#[allow(clippy::disallowed_methods, reason = "Cargo tracks this variable itself")]
fn takes_two_colons() -> bool {
    let version = std::env::var("CARGO_PKG_RUST_VERSION").unwrap_or_default();
    let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.next().is_none_or(|major| (major, numbers.next().unwrap_or(0)) >= (1, 77))
}

/// There is no Cargo to talk to.
static USES_STANDARD_ERROR: AtomicBool = AtomicBool::new(false);

/// From now on, warnings go to standard error, and nothing else is printed.
pub(super) fn use_standard_error() {
    USES_STANDARD_ERROR.store(true, Ordering::Relaxed);
}

fn say(line: &str) {
    if USES_STANDARD_ERROR.load(Ordering::Relaxed) {
        let warning = line.strip_prefix("warning=");
        return warning
            .into_iter()
            .for_each(|text| _ = writeln!(io::stderr(), "warning: {}", Printable(text)));
    }
    let colons = if takes_two_colons() { "::" } else { ":" };
    // If Cargo has gone, nobody is waiting for the build.
    let _ = writeln!(io::stdout().lock(), "cargo{colons}{}", Printable(line));
}

/// Whether this is said for the first time. `plan`, `compile` and `verify` can each come to say it.
fn is_new(key: &str) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    lock(&SAID).insert(key.to_owned())
}

pub(super) fn emit(directives: impl IntoIterator<Item = Directive>) {
    directives.into_iter().for_each(|directive| say(&directive.to_string()));
}

/// Declares every cfg that these units can set, whether or not they are built.
pub(super) fn declare(units: &[UnitConfig]) {
    emit([Directive::DeclareUnits(units.iter().map(|unit| unit.name().to_owned()).collect())]);
    emit(units.iter().flat_map(|unit| unit.cfgs.clone()).map(Directive::DeclareCfg));
}

/// Sets the cfgs of a unit that was built.
pub(super) fn announce(unit: &UnitConfig) {
    emit([Directive::UnitBuilt(unit.name().to_owned())]);
    emit(unit.cfgs.iter().cloned().map(Directive::Cfg));
}

/// Cargo drops what follows a newline, so each line is a warning of its own.
pub(super) fn warn(text: &str) {
    if is_new(text) {
        text.lines().for_each(|line| say(&format!("warning={}", line.replace('\t', "    "))));
    }
}

pub(super) fn warn_all(warnings: &[String]) {
    warnings.iter().for_each(|warning| warn(warning));
}

/// The warnings about the code itself so far, for the build record.
pub(super) static SUSPICIONS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Warns of something in the code that may go wrong. `cargo fatbin verify` repeats such warnings.
pub(super) fn suspect(warnings: impl IntoIterator<Item = String>) {
    for warning in warnings {
        warn(&warning);
        lock(&SUSPICIONS).insert(warning);
    }
}

/// Fails with `error`, unless the manifest allows it, which makes it a warning.
pub(super) fn refuse_unless_allowed(
    error: Option<Error>,
    allowance: Allowance,
    allowed: &[Allowance],
) -> Result<(), Error> {
    match error {
        Some(error) if !allowed.contains(&allowance) => Err(error.help(format!(
            "or, if that can never happen in this program, set `allow = [\"{}\"]`",
            allowance.name()
        ))),
        error => {
            suspect(error.map(Error::into_warning));
            Ok(())
        }
    }
}

/// Fails the build, and ends the script.
pub(super) fn fail(error: &Error) -> ! {
    if takes_two_colons() {
        error.to_string().lines().for_each(|line| say(&format!("error={line}")));
        // With any other status, Cargo would bury the message under all the script's output.
        std::process::exit(0);
    }
    let _ = writeln!(io::stderr(), "{error}");
    std::process::exit(1)
}

/// Asks for a rerun when anything that was read changes. What the script writes itself is left
/// out, or it would rerun for ever.
pub(super) fn watch(env: &Env, out_dir: &Path) {
    let vars = env.watched_vars().into_iter().map(|name| format!("rerun-if-env-changed={name}"));
    let paths = env.watched_paths().into_iter().filter(|path| !path.starts_with(out_dir));
    // A path that cannot be printed as it is names no file, which makes Cargo rerun every time.
    let paths = paths.map(|path| format!("rerun-if-changed={}", path.display()));
    vars.chain(paths).filter(|line| is_new(line)).for_each(|line| say(&line));
}
