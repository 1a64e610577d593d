//! The files that a build leaves in `OUT_DIR`, and their names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::files;
use crate::config::{Sources, UnitConfig, UnitKind};
use crate::error::{Code, Error, Result};
use crate::host::lock;
use crate::record::Record;

pub(super) const GENERATED_RUST: &str = "fatbin.rs";
const RECORD: &str = "fatbin.record";

/// A unit's files, relative to `OUT_DIR`: one archive, or one fatbin for each source.
pub(super) fn files_of(unit: &UnitConfig, sources: &Sources) -> Result<Vec<String>> {
    let name = unit.name();
    if unit.kind == UnitKind::Lib {
        return Ok(vec![format!("lib{name}.a")]);
    }
    let mut taken: BTreeMap<String, &Path> = BTreeMap::new();
    let mut files = Vec::new();
    for source in &sources.files {
        let stem = source.file_stem().unwrap_or_default().to_string_lossy();
        if let Some(other) = taken.insert(super::generate::constant_name(&stem), source) {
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

/// Removes what an earlier run made for this unit, apart from `keep`. Its folder may also hold the
/// build script's own files.
pub(super) fn remove_stale(cargo: &Cargo, unit: &str, keep: &[String]) -> Result<()> {
    let mut kept = BTreeSet::new();
    kept.extend(keep.iter().map(|file| cargo.out_dir.join(file)));
    let listed = fs::read_dir(cargo.out_dir.join(unit))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let fatbins =
        listed.filter(|path| path.extension().is_some_and(|extension| extension == "fatbin"));
    let archive = cargo.out_dir.join(format!("lib{unit}.a"));
    fatbins
        .chain([archive])
        .filter(|path| !kept.contains(path))
        .try_for_each(|path| files::remove(&path))
}

/// Writes the record, with the units of earlier calls in this script: it can compile, and also
/// verify what other tools built.
pub(super) fn write_record(cargo: &Cargo, mut record: Record) -> Result<()> {
    static SO_FAR: Mutex<Option<Record>> = Mutex::new(None);
    let mut so_far = lock(&SO_FAR);
    let path = cargo.out_dir.join(RECORD);
    match so_far.take() {
        Some(mut earlier) => {
            earlier.units.retain(|old| !record.units.iter().any(|new| new.files == old.files));
            record.units.splice(..0, earlier.units);
        }
        None => directives::emit([Directive::Record(path.clone())]),
    }
    files::write(&path, so_far.insert(record).to_string().as_bytes())
}
