//! What stands in for a build under `FATBIN_SKIP` or `DOCS_RS`: enough for `cargo check` and
//! rustdoc, and nothing that could pass for a kernel.

use super::cargo::Cargo;
use super::directives;

use super::outputs::{self, PassedUnit};
use super::unit_sources::UnitSources;
use crate::config::{UnitConfig, UnitKind};
use crate::error::{Origin, Result};
use crate::read::Binary;
use crate::record::{Record, UnitRecord};

/// An archive with no member, so that a call into the library fails to link.
const EMPTY_ARCHIVE: &str = "!<arch>\n";

pub(super) fn write(
    cargo: &Cargo,
    units: &[UnitConfig],
    sources: &[UnitSources<'_>],
    asked_by: &Origin,
) -> Result<Vec<PassedUnit>> {
    let reason = format!("CUDA code was not compiled, because {asked_by} was set");
    directives::warn(&reason);
    let mut placeholders = Vec::new();
    for UnitSources { config, outputs, .. } in sources.iter().filter(|unit| unit.config.is_enabled)
    {
        let contents = if config.kind == UnitKind::Lib { EMPTY_ARCHIVE } else { &reason };
        let binary =
            Binary::in_memory(cargo.out_dir.clone(), vec![(None, contents.into()); outputs.len()]);
        let record = UnitRecord {
            name: config.name().to_owned(),
            files: outputs.clone(),
            ..UnitRecord::default()
        };
        placeholders.push(PassedUnit {
            record,
            binary,
            sources: outputs.clone(),
            is_fallback: false,
        });
        directives::announce(config);
    }
    outputs::write_units(cargo, units, &placeholders, Some(&reason))?;
    write_record(cargo).map(|()| placeholders)
}

/// After a failure that the script may survive: code that says that nothing runs anywhere, in
/// place of whatever an earlier build claimed.
pub(super) fn write_nothing(cargo: &Cargo, units: &[UnitConfig]) -> Result<()> {
    outputs::write_units(cargo, units, &[], None)?;
    write_record(cargo)
}

pub(super) fn write_record(cargo: &Cargo) -> Result<()> {
    outputs::write_record(
        cargo,
        Record { package: cargo.package.clone(), placeholders: true, ..Record::default() },
    )
}
