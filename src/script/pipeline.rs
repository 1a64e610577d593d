//! A whole build, from the planned units to what Cargo is told.
//!
//! ```text
//! OUT_DIR/
//!   libNAME.a          a library
//!   NAME/STEM.fatbin   one source of a module
//!   fatbin.rs          the generated Rust
//!   fatbin.record      the build record
//!   .fatbin/NAME/      a unit's intermediate files, until it has passed
//!   .fatbin/.runtime/  the toolkit's libraries that are linked
//! ```

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::outputs::{self, PassedUnit};
use super::planner::{Planned, Planner};
use super::prebuilt::Prebuilt;
use super::tools::Tools;
use super::unit_build::{UnitBuild, check_host_code};
use super::unit_sources::UnitSources;
use crate::config::{Config, UnitKind};
use crate::error::{Code, Result};
use crate::link::LinkLine;

/// Nothing reaches its final place, and Cargo hears of no library, until every unit has passed.
/// Returns the units that were themselves built.
pub(super) fn run(
    cargo: &Cargo,
    config: &Config,
    sources: &[UnitSources<'_>],
    planner: &Planner,
    planned: &Planned,
    tools: &Tools,
    prebuilt: Prebuilt,
) -> Result<Vec<PassedUnit>> {
    // The libraries are looked for first, because a missing one should not cost a compilation.
    let vendor = tools.vendor(cargo, &config.link)?;
    let mut units = Vec::new();
    for (sources, plan) in sources.iter().zip(&planned.units) {
        if !prebuilt.has(sources.config.name())
            && let Some(chosen) = sources.choose(plan.as_ref(), &planner.plan)?
        {
            units.push(UnitBuild::new(cargo, config, chosen, tools)?);
        }
    }
    let link_lines = link_lines(cargo, config, &units, vendor, tools)?;

    let jobs: Vec<_> = units.iter().flat_map(|unit| unit.jobs.clone()).collect();
    let compiled = tools.compile(cargo, &jobs)?;

    let mut passed = Vec::new();
    for unit in &units {
        let verified = unit.finish(&compiled, cargo, &planner.plan, &planned.deployments, tools);
        passed.push(verified.inspect_err(|error| {
            // A tool that erred once must get another try.
            if matches!(error.kind(), Code::CoverageGap | Code::BinaryInvalid) {
                let keys = unit.jobs.iter().flat_map(|job| &compiled.jobs[&job.output].keys);
                keys.for_each(|&key| tools.cache.forget(key));
            }
        })?);
    }
    check_host_code(&units, &passed, &compiled, &planned.deployments, &config.allow)?;
    tools.cache.trim();

    passed.extend(prebuilt.units.into_iter().filter_map(|(_, unit)| unit));
    publish(cargo, config, planner, passed, link_lines)
}

/// Writes the files, the generated Rust and the record, and tells Cargo. Returns the units that are no
/// fallback.
pub(super) fn publish(
    cargo: &Cargo,
    config: &Config,
    planner: &Planner,
    mut passed: Vec<PassedUnit>,
    link_lines: Vec<LinkLine>,
) -> Result<Vec<PassedUnit>> {
    outputs::write_units(cargo, &config.units, &passed, None)?;
    let mut record = planner.record(cargo, passed.iter().map(|unit| unit.record.clone()).collect());
    record.allowed.extend(config.allow.iter().map(|allowance| allowance.name().to_owned()));
    outputs::write_record(cargo, record)?;
    directives::emit(link_lines.into_iter().map(Directive::Link));
    passed.retain(|unit| !unit.is_fallback);
    for unit in
        config.units.iter().filter(|unit| passed.iter().any(|it| it.record.name == unit.name()))
    {
        directives::announce(unit);
    }
    Ok(passed)
}

/// Each library comes before those that it may call.
fn link_lines(
    cargo: &Cargo,
    config: &Config,
    units: &[UnitBuild<'_>],
    vendor: Vec<LinkLine>,
    tools: &Tools,
) -> Result<Vec<LinkLine>> {
    let libs =
        || units.iter().map(|unit| unit.chosen.config).filter(|unit| unit.kind == UnitKind::Lib);
    if libs().next().is_none() {
        return Ok(vendor);
    }
    let mut lines = vec![LinkLine::Search(cargo.out_dir.clone())];
    lines.extend(libs().map(|lib| LinkLine::Library(format!("static={}", lib.name()))));
    lines.extend(vendor);
    lines.extend(tools.runtime(cargo, config.cudart, libs().any(|lib| lib.rdc))?);
    Ok(lines)
}
