//! The files that a build leaves in `OUT_DIR`, and their names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::{dependencies, generate};
use crate::config::{UnitConfig, UnitKind};
use crate::error::{Code, Error, Result};
use crate::read::Binary;
use crate::record::{Record, UnitRecord};
use crate::sys::{files, lock};

const GENERATED_RUST: &str = "fatbin.rs";
/// Lists the files of the units, so that the next run can remove those that it no longer makes.
const WRITTEN: &str = ".written";
const RECORD: &str = "fatbin.record";

/// A unit that has been built and verified.
pub(super) struct PassedUnit {
    pub record: UnitRecord,
    /// The contents of the record's files.
    pub binary: Binary,
    /// Its sources as the record names them. For a module, they are in the order of its files.
    pub sources: Vec<String>,
    /// It was made from the unit's `fallback-sources`.
    pub is_fallback: bool,
}

/// The name of the static for a module's file in the generated Rust.
pub(super) fn constant_name(stem: &str) -> String {
    let name = stem.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("FILE_{name}") }
}

/// A unit's files, relative to `OUT_DIR`: one archive, or one fatbin for each source.
pub(super) fn names(unit: &UnitConfig, sources: &[PathBuf]) -> Result<Vec<String>> {
    let name = unit.name();
    if unit.kind == UnitKind::Lib {
        return Ok(vec![format!("lib{name}.a")]);
    }
    let mut taken: BTreeMap<String, &Path> = BTreeMap::new();
    let mut files = Vec::new();
    for source in sources {
        let stem = source.file_stem().unwrap_or_default().to_string_lossy();
        if let Some(other) = taken.insert(constant_name(&stem), source) {
            let what = format!(
                "`{}` and `{}` would have one name in {unit}",
                other.display(),
                source.display()
            );
            return Err(Error::new(Code::ConfigInvalid, what)
                .at(&unit.request.name.origin)
                .help("rename one of them, or give it a module of its own"));
        }
        files.push(format!("{name}/{stem}.fatbin"));
    }
    Ok(files)
}

/// Writes the files of those of `units` that passed and the generated Rust, and removes the files of an
/// earlier run. The units of earlier calls in this script stay. `missing` says why the files are
/// placeholders, if they are.
pub(super) fn write_units(
    cargo: &Cargo,
    units: &[UnitConfig],
    passed: &[PassedUnit],
    missing: Option<&str>,
) -> Result<()> {
    /// By each unit's name, its files and its Rust module.
    static SO_FAR: Mutex<BTreeMap<String, (Vec<String>, String)>> = Mutex::new(BTreeMap::new());
    let mut so_far = lock(&SO_FAR);
    for unit in units {
        let passed = passed.iter().find(|it| it.record.name == unit.name());
        let files = passed.map(|it| it.record.files.clone()).unwrap_or_default();
        // Stubs must not make a skipped library look as if it runs. A module's files speak for themselves.
        let described = passed.filter(|it| !it.is_fallback || unit.kind == UnitKind::Module);
        so_far.insert(unit.name().to_owned(), (files, generate::module(unit, described, missing)));
    }
    let rust = generate::rust(so_far.values().map(|(_, module)| module.as_str()));
    files::write(&cargo.out_dir.join(GENERATED_RUST), rust.as_bytes())?;

    let names: BTreeSet<&str> =
        so_far.values().flat_map(|(files, _)| files).map(String::as_str).collect();
    let list = cargo.work_dir(WRITTEN);
    for old in std::fs::read_to_string(&list)
        .unwrap_or_default()
        .lines()
        .filter(|old| !names.contains(old))
    {
        files::remove(&cargo.out_dir.join(old))?;
        // A module's folder stays if it has other files, which may be the build script's own.
        if let Some((folder, _)) = old.split_once('/') {
            let _ = std::fs::remove_dir(cargo.out_dir.join(folder));
        }
    }
    files::write(&list, Vec::from_iter(names).join("\n").as_bytes())?;
    for PassedUnit { record, binary, .. } in passed {
        for (name, bytes) in record.files.iter().zip(binary.contents()) {
            files::write(&cargo.out_dir.join(name), bytes)?;
        }
        files::remove(&cargo.work_dir(&record.name))?;
    }
    Ok(())
}

/// Writes the record, with the units of earlier calls in this script: it can compile, and also
/// verify what other tools built.
pub(super) fn write_record(cargo: &Cargo, mut record: Record) -> Result<()> {
    static SO_FAR: Mutex<Option<Record>> = Mutex::new(None);
    let mut so_far = lock(&SO_FAR);
    let path = cargo.out_dir.join(RECORD);
    record.warnings = lock(&directives::SUSPICIONS).iter().cloned().collect();
    match so_far.take() {
        Some(mut earlier) => {
            earlier.units.retain(|old| !record.units.iter().any(|new| new.files == old.files));
            record.units.splice(..0, earlier.units);
            record.allowed.extend(earlier.allowed);
            if !record.is_narrowed() {
                record.native = earlier.native;
            }
        }
        None => {
            directives::emit([Directive::Record(path.clone())]);
            dependencies::export_record(cargo, &path);
        }
    }
    files::write(&path, so_far.insert(record).to_string().as_bytes())
}
