//! What the guards of a program's crates found, by package.

use std::collections::BTreeSet;

use cargo_metadata::PackageId;

use super::cargo::Products;
use crate::error::{Error, Result};
use crate::guard::{self, Linked};
use crate::read::Binary;
use crate::script::{APPLICATION_GUARD, guard_switch, required};
use crate::verify::{RecordFile, embedded_records};

/// Pairs the build records with their packages' names, in the order of `products`. A name gets its
/// version if it is ambiguous.
fn with_names<'a>(products: &Products, records: &'a [RecordFile]) -> Vec<Linked<'a>> {
    let named = |((id, _), file): (&(PackageId, _), &'a RecordFile)| {
        let package = &file.record.package;
        let mut others = products.records.iter().zip(records);
        let is_shared = others.any(|((other, _), it)| other != id && it.record.package == *package);
        let version = id.repr.rsplit(['#', '@']).next().filter(|_| is_shared);
        let version = version.map(|version| format!(" {version}")).unwrap_or_default();
        Linked { name: format!("`{package}`{version}"), file }
    };
    products.records.iter().zip(records).map(named).collect()
}

fn read(products: &Products) -> Result<Vec<RecordFile>> {
    products.records.iter().map(|(_, path)| RecordFile::read(path)).collect()
}

/// Why the guards have failed a link.
#[derive(Default)]
pub(super) struct Refusal {
    pub conflicts: Vec<Error>,
    pub gaps: Vec<Error>,
    /// The environment variables that turn off the guards which found those gaps.
    pub switches: BTreeSet<String>,
}

/// `output` is what Cargo printed.
pub(super) fn refusal(products: &Products, output: &str) -> Result<Refusal> {
    let records = read(products)?;
    let crates = with_names(products, &records);
    let mut refusal =
        Refusal { conflicts: guard::conflicts(&crates, output)?, ..Refusal::default() };
    // The linker command in rustc's error names the program's own guard, and the folder of every
    // other guard. rustc doubles the backslashes in those paths.
    let commands = output.replace("\\\\", "/").replace('\\', "/");
    let guard_of = |file: &RecordFile| {
        file.path.with_file_name(APPLICATION_GUARD).to_string_lossy().replace('\\', "/")
    };
    for own in records.iter().filter(|_| guard::reports_gap(output)) {
        let commands =
            Vec::from_iter(commands.lines().filter(|line| line.contains(&guard_of(own))));
        for dependency in crates.iter().filter(|it| it.file.path != own.path) {
            let guard = guard_of(dependency.file);
            let folder = guard.rsplit_once('/').map_or("", |(folder, _)| folder);
            if commands.iter().any(|command| command.contains(folder)) {
                let note =
                    format!("`{}` requires that of every crate that it links", own.record.package);
                let help = "or, if the program never uses that code on those GPUs, set `allow = [\"dependency-gap\"]`";
                let gaps = guard::gaps(dependency, &required(&own.record)).into_iter();
                refusal.gaps.extend(gaps.map(|error| error.note(&note).help(help)));
                refusal.switches.insert(guard_switch(&own.path));
            }
        }
    }
    // The same error can come from several programs, and from a script that also ran for the host.
    let mut seen = BTreeSet::new();
    for errors in [&mut refusal.conflicts, &mut refusal.gaps] {
        errors.retain(|error| seen.insert(error.to_string()));
    }
    Ok(refusal)
}

/// The conflicts that did not fail the build: a static library is never linked, and a linker can be
/// told to accept duplicate symbols.
pub(super) fn conflicts(products: &Products) -> Result<Vec<Error>> {
    let (records, mut errors) = (read(products)?, Vec::<Error>::new());
    let crates = with_names(products, &records);
    for file in products.linked.iter().filter(|_| crates.len() > 1) {
        let mut inside = Vec::new();
        for embedded in embedded_records(&Binary::open(&file.path)?) {
            let text = embedded.embedded();
            inside.extend(crates.iter().find(|it| it.file.record.embedded() == text).cloned());
        }
        for error in guard::conflicts(&inside, &guard::linker_sentences(&inside)?)? {
            if errors.iter().all(|known| known.what() != error.what()) {
                errors.push(error);
            }
        }
    }
    Ok(errors)
}
