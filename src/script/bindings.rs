//! The build script's part in bindings: the list of signatures at the top of a bindings file, which
//! `cargo fatbin bindings` gets from the script and which every build compares with its sources.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::obtain;
use super::output::Output;
use super::request::Request;
use super::tools::Tools;
use super::unit_sources::UnitSources;
use crate::arch::{Arch, Signatures, head};
use crate::config::{UnitConfig, UnitKind};
use crate::error::{Code, Error, Result, Sourced, listed};
use crate::plan::{PackagePlan, named_archs};
use crate::verify::{Findings, UnitFiles};

const HEADER: &str = "//| fatbin-bindings ";
const VERSION: &str = "1";
const PREFIX: &str = "//| ";
const REGENERATE: &str =
    "run `cargo fatbin bindings`, and correct the Rust code that no longer compiles";
/// How many changes an error shows.
const SHOWN: usize = 8;

/// The items of one unit. A module's items are grouped by the stem of their source, and a library's
/// are all under "".
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing(pub BTreeMap<String, BTreeMap<String, Item>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub line: String,
    /// The archs that have the item. The set is empty if every arch of the list has it.
    pub archs: BTreeSet<Arch>,
}

impl Listing {
    /// Reads the signatures at the top of a bindings file. The error is the end of a sentence that
    /// starts with the file's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        match lines.find_map(|line| line.strip_prefix(HEADER)) {
            Some(VERSION) => {}
            Some(_) => return Err("is from a newer release of fatbin".to_owned()),
            None => return Err("was not written by `cargo fatbin bindings`".to_owned()),
        }
        let (mut listing, mut source) = (Listing::default(), "");
        for line in lines {
            let damaged = || format!("has a damaged line: `{line}`");
            let line = line.strip_prefix(PREFIX).ok_or_else(damaged)?;
            if line == "end" {
                return Ok(listing);
            } else if let Some(stem) = line.strip_prefix("source ") {
                source = stem;
                listing.0.entry(source.to_owned()).or_default();
                continue;
            }
            let (line, archs) = line.split_once(" for ").unwrap_or((line, ""));
            let archs = archs.split_whitespace().map(Arch::from_name).collect::<Option<_>>();
            let item = Item { line: line.to_owned(), archs: archs.ok_or_else(damaged)? };
            listing.0.entry(source.to_owned()).or_default().insert(head(line).to_owned(), item);
        }
        Err("is cut short".to_owned())
    }

    /// Fails if one name has two signatures. A library's sources must agree with each other too.
    fn of(config: &UnitConfig, unit: &UnitFiles) -> Result<Self> {
        let mut listing = Listing::default();
        for (stem, source, signatures) in read_sources(config, unit) {
            let items = listing.0.entry(stem.to_owned()).or_default();
            for (line, definition) in signatures.items() {
                let is_everywhere = signatures.archs() == Some(&definition.archs) || is_type(line);
                let archs = if is_everywhere { BTreeSet::new() } else { definition.archs.clone() };
                let Some(other) =
                    items.insert(head(line).to_owned(), Item { line: line.to_owned(), archs })
                else {
                    continue;
                };
                if other.line != line {
                    return Err(ambiguity(source, signatures, [&other.line, line]));
                }
            }
        }
        Ok(listing)
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}{VERSION}")?;
        for (stem, items) in &self.0 {
            if !stem.is_empty() {
                writeln!(f, "{PREFIX}source {stem}")?;
            }
            for Item { line, archs } in items.values() {
                let archs = String::from_iter(archs.iter().map(|arch| format!(" {arch}")));
                writeln!(f, "{PREFIX}{line}{}{archs}", if archs.is_empty() { "" } else { " for" })?;
            }
        }
        writeln!(f, "{PREFIX}end")
    }
}

fn is_type(line: &str) -> bool {
    line.starts_with("struct ") || line.starts_with("enum ")
}

/// The stem, the name and the signatures of each source whose signatures were read.
fn read_sources<'a>(
    config: &UnitConfig,
    unit: &'a UnitFiles,
) -> Vec<(&'a str, &'a str, &'a Signatures)> {
    let mut sources = Vec::new();
    for file in &unit.files {
        let stem = if config.kind == UnitKind::Lib { "" } else { file.stem() };
        let all = file.sources.iter().map(|source| (stem, &*source.name, &source.facts.signatures));
        sources.extend(all.filter(|(.., signatures)| signatures.archs().is_some()));
    }
    sources
}

fn ambiguity(source: &str, signatures: &Signatures, lines: [&str; 2]) -> Error {
    let archs = lines
        .map(|line| signatures.0.get(line).map(|it| listed(&it.archs, "and")).unwrap_or_default());
    let (name, is_by_arch) = (head(lines[0]), archs.iter().all(|archs| !archs.is_empty()));
    let (how, help) = match is_by_arch {
        true => (
            "differs between archs",
            "take `__CUDA_ARCH__` out of the signature and its types, because Rust has one declaration for all GPUs",
        ),
        false => (
            "has a different definition elsewhere in the library",
            "give the two types different names",
        ),
    };
    let mut error = Error::new(Code::BindingsStale, format!("the {name} of `{source}` {how}"));
    for (line, archs) in lines.iter().zip(archs) {
        error = error.note(if is_by_arch {
            format!("for {archs}: {line}")
        } else {
            (*line).to_owned()
        });
    }
    error.help(help)
}

/// Compiles the units that have `bindings` for the whole list, and leaves their listings for the command.
pub(super) fn make(
    context: &Context,
    units: &[UnitSources<'_>],
    request: &Request,
    output: &mut Output,
) -> Result<()> {
    let units = Vec::from_iter(units.iter().filter(|unit| unit.config.bindings.is_some()));
    if units.is_empty() {
        return Ok(());
    }
    let (planner, toolkit) = context.local()?;
    let (tools, mut chosen) = (Tools::new(context, toolkit)?, Vec::new());
    for unit in units {
        let Some(own) = unit.choose(planner)?.filter(|own| !own.is_fallback) else {
            let what = format!(
                "{} has no bindings to write, because this list or toolkit skips it",
                unit.config
            );
            return Err(Error::new(Code::ConfigInvalid, what).help("use a toolkit that builds it"));
        };
        chosen.push(own);
    }
    let made =
        obtain::from_sources(context, &chosen, Some(&tools), &planner.plan, &mut output.findings)?;
    for (config, unit) in chosen.iter().map(|own| own.config).zip(&made.units) {
        refuse_unread(unit)?;
        let dir = request.unit_dir(config);
        let path = config.bindings.iter().map(|path| path.value.display().to_string()).collect();
        let unread = unit.files.iter().flat_map(|file| &file.sources).filter(|it| !it.is_cuda);
        let unread = listed(unread.map(|source| format!("`{}`", source.name)), "and");
        let (kind, listing) = (config.kind.to_string(), Listing::of(config, unit)?.to_string());
        let parts = [
            (Request::PATH, path),
            (Request::KIND, kind),
            (Request::LISTING, listing),
            (Request::UNREAD, unread),
        ];
        output
            .answer
            .extend(parts.map(|(name, text): (_, String)| (dir.join(name), text.into_bytes())));
    }
    Ok(())
}

/// The symbols of the generated Rust come from the signatures, so a build cannot do without them.
fn refuse_unread(unit: &UnitFiles) -> Result<()> {
    let mut sources = unit.files.iter().flat_map(|file| &file.sources);
    let Some(source) = sources.find(|it| it.lacks_signatures()) else {
        return Ok(());
    };
    Err(Error::new(
        Code::BindingsStale,
        format!("the signatures of `{}` could not be read", source.name),
    )
    .help("unset FATBIN_LAUNCHER, or use a launcher that honours nvcc's `--keep`"))
}

/// Compares each unit that was built with its bindings file.
pub(super) fn check(context: &Context, package: &PackagePlan, units: &[UnitFiles]) -> Result<()> {
    let mut findings = Findings::default();
    for config in &context.config.units {
        let built = units.iter().find(|unit| unit.plan.name == config.name());
        if let Some((path, unit)) = config.bindings.as_ref().zip(built) {
            findings.errors.extend(compare(context, package, config, path, unit).err());
        }
    }
    findings.stop_on_errors()
}

fn compare(
    context: &Context,
    package: &PackagePlan,
    config: &UnitConfig,
    Sourced { value: path, origin }: &Sourced<PathBuf>,
    unit: &UnitFiles,
) -> Result<()> {
    let stale = |why: &str| {
        Error::new(Code::BindingsStale, format!("`{}` {why}", path.display())).at(origin)
    };
    refuse_unread(unit)?;
    let (now, file) = (Listing::of(config, unit)?, context.config.package_dir.join(path));
    context.env.watch(&file);
    let written = read(&file).map_err(|why| stale(&why).help("run `cargo fatbin bindings`"))?;
    let built = BTreeSet::from_iter(
        read_sources(config, unit).into_iter().flat_map(|it| it.2.archs()).flatten().copied(),
    );
    let changes = changes(&written, &now, &built, &Leeway::of(package, config.kind, unit, &built));
    if changes.is_empty() {
        return Ok(());
    }
    let sources = if unit.is_fallback { "fallback sources" } else { "sources" };
    let mut error = stale(&format!("no longer matches the {sources} of {config}"));
    for note in changes.iter().take(SHOWN).flatten() {
        error = error.note(note);
    }
    if changes.len() > SHOWN {
        error = error.note(format!("and {} more items have changed", changes.len() - SHOWN));
    }
    Err(error.help(if package.request.is_downloaded {
        "tell the crate's author, and say which toolkit and flags you use"
    } else if unit.is_fallback {
        "give the fallback the same types as the real sources, because Rust has one declaration for both"
    } else {
        REGENERATE
    }))
}

fn read(file: &Path) -> Result<Listing, String> {
    let bytes = std::fs::read(file).map_err(|cause| format!("cannot be read ({cause})"))?;
    Listing::parse(&String::from_utf8_lossy(&bytes))
}

/// The differences from the bindings file that a build accepts. The file was written for the
/// author's whole list, and this build may be for other archs.
struct Leeway {
    may_lack: bool,
    may_add: bool,
    /// Stubs often leave their parameters unnamed.
    may_rename: bool,
    /// A module may lack a type, because cicc omits a struct behind a pointer until a body uses it.
    /// So may fallback sources, which often only declare the struct. A library may not: a type that
    /// is gone can no longer be read, so it may have changed.
    may_lack_types: bool,
}

impl Leeway {
    fn of(package: &PackagePlan, kind: UnitKind, unit: &UnitFiles, built: &BTreeSet<Arch>) -> Self {
        let request = &package.request;
        let own = BTreeSet::from_iter(named_archs(&request.own_archs).map(|(arch, _)| arch));
        let is_below_list = own.first().is_none_or(|lowest| built.iter().all(|arch| arch < lowest));
        let is_other_list = request.overridden && !built.is_empty();
        Leeway {
            may_lack: unit.is_fallback || (is_other_list && is_below_list),
            may_rename: unit.is_fallback,
            may_lack_types: unit.is_fallback || kind == UnitKind::Module,
            // The author's toolkit may have skipped an optional arch.
            may_add: unit.is_fallback
                || request.is_downloaded
                || (is_other_list && !built.is_subset(&own)),
        }
    }

    fn is_same(&self, old: &str, new: &str) -> bool {
        let types = |line| str::split(line, ['(', ' ']).filter(|word| !word.ends_with(':'));
        // CUDA 13 doubles the alignment of a tensor map. That is harmless, because the driver
        // copies each argument to its own offset.
        let is_tensor_map = |line: &str| line.starts_with("struct CUtensorMap_st(128, ");
        old == new
            || (is_tensor_map(old) && is_tensor_map(new))
            || (self.may_rename && !is_type(old) && types(old).eq(types(new)))
    }
}

/// The notes for each item that differs. cicc leaves out a variable or a type until a body uses it, and
/// an edit to a body must not count.
fn changes(
    written: &Listing,
    now: &Listing,
    built: &BTreeSet<Arch>,
    leeway: &Leeway,
) -> Vec<Vec<String>> {
    let (mut changes, none) = (Vec::new(), BTreeMap::new());
    for stem in BTreeSet::from_iter(written.0.keys().chain(now.0.keys())) {
        let (old, new) = (written.0.get(stem).unwrap_or(&none), now.0.get(stem).unwrap_or(&none));
        let place = if stem.is_empty() { String::new() } else { format!(" in {stem}") };
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            changes.push(match (old.get(name), new.get(name)) {
                (Some(old), Some(new)) if !leeway.is_same(&old.line, &new.line) => {
                    vec![format!("was{place}: {}", old.line), format!("now{place}: {}", new.line)]
                }
                (Some(Item { line, archs }), None)
                    if !(if is_type(line) { leeway.may_lack_types } else { leeway.may_lack })
                        && (archs.is_empty() || !archs.is_disjoint(built)) =>
                {
                    vec![format!("gone{place}: {line}")]
                }
                (None, Some(Item { line, .. }))
                    if !is_type(line) && !line.starts_with("variable ") && !leeway.may_add =>
                {
                    vec![format!("new{place}: {line}")]
                }
                _ => continue,
            });
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by a released version, so it must stay readable. Never edit it; add another.
    const VERSION_1: &str = include_str!("../../tests/data/bindings-1.rs");

    #[test]
    fn only_a_tensor_map_may_change_its_alignment() {
        let strict =
            Leeway { may_lack: false, may_add: false, may_rename: false, may_lack_types: false };
        assert!(
            strict.is_same("struct CUtensorMap_st(128, 128)", "struct CUtensorMap_st(128, 64)")
        );
        assert!(!strict.is_same("struct Own(128, 128)", "struct Own(128, 64)"));
    }

    #[test]
    fn a_version_1_file_opens_whole_and_a_cut_or_newer_one_is_refused() {
        let listing = Listing::parse(VERSION_1).unwrap();
        assert!(VERSION_1.contains(&listing.to_string()) && listing.0.len() > 1);
        assert_eq!(
            Listing::parse(&format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))),
            Ok(listing)
        );
        assert!(Listing::parse(&VERSION_1[..VERSION_1.find("//| end").unwrap()]).is_err());
        assert!(
            Listing::parse(&VERSION_1.replace("bindings 1", "bindings 2"))
                .unwrap_err()
                .contains("newer")
        );
    }
}
