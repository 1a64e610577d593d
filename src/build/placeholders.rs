//! What stands in for a build under `FATBIN_SKIP` or `DOCS_RS`: enough for `cargo check` and
//! rustdoc, and nothing that could pass for a kernel.

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::generate::{self, Generated};
use super::run::Wanted;
use super::{files, outputs};
use crate::config::{UnitConfig, UnitKind};
use crate::error::{Origin, Result};
use crate::record::Record;

/// An archive with no member, so that a call into the library fails to link.
const EMPTY_ARCHIVE: &str = "!<arch>\n";

pub(super) fn write(cargo: &Cargo, units: &[Wanted<'_>], asked_by: &Origin) -> Result<()> {
    let reason = format!("CUDA code was not compiled, because {asked_by} was set");
    directives::warn(&reason);
    let mut generated = Vec::new();
    for Wanted { config, files: names, is_enabled, .. } in units {
        outputs::remove_stale(cargo, config.name(), names)?;
        let contents = if config.kind == UnitKind::Lib { EMPTY_ARCHIVE } else { &reason };
        names
            .iter()
            .try_for_each(|name| files::write(&cargo.out_dir.join(name), contents.as_bytes()))?;
        directives::emit(is_enabled.then(|| Directive::UnitBuilt(config.name().to_owned())));
        let files = names.iter().map(|name| (name.clone(), Vec::new())).collect();
        generated.push(Generated { name: config.name().to_owned(), kind: config.kind, files });
    }
    files::write(
        &cargo.out_dir.join(outputs::GENERATED_RUST),
        generate::rust(&generated, Some(&reason)).as_bytes(),
    )?;
    write_record(cargo)
}

/// After a failure that the script may survive: code that says that nothing runs anywhere, in
/// place of whatever an earlier build claimed.
pub(super) fn write_nothing(cargo: &Cargo, units: &[UnitConfig]) -> Result<()> {
    let absent = |unit: &UnitConfig| Generated {
        name: unit.name().to_owned(),
        kind: unit.kind,
        files: Vec::new(),
    };
    let generated: Vec<Generated> = units.iter().map(absent).collect();
    files::write(
        &cargo.out_dir.join(outputs::GENERATED_RUST),
        generate::rust(&generated, None).as_bytes(),
    )?;
    units.iter().try_for_each(|unit| outputs::remove_stale(cargo, unit.name(), &[]))?;
    write_record(cargo)
}

pub(super) fn write_record(cargo: &Cargo) -> Result<()> {
    outputs::write_record(
        cargo,
        Record { package: cargo.package.clone(), placeholders: true, ..Record::default() },
    )
}
