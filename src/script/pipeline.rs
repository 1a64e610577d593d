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
use super::planner::{Planned, Planner};
use super::tools::Tools;
use super::unit_build::{UnitBuild, UnitSources, check_host_code};
use super::{generate, outputs};
use crate::config::{Config, UnitKind};
use crate::error::{Code, Result};
use crate::link::LinkLine;

/// Nothing reaches its final place, and Cargo hears of no library, until every unit has passed.
pub(super) fn run(
    cargo: &Cargo,
    config: &Config,
    sources: &[UnitSources<'_>],
    planner: &Planner,
    planned: &Planned,
    tools: &Tools,
) -> Result<()> {
    let mut units = Vec::new();
    for (sources, plan) in sources.iter().zip(&planned.units) {
        units.extend(
            plan.as_ref()
                .map(|plan| UnitBuild::new(cargo, config, sources, plan, tools))
                .transpose()?,
        );
    }
    // This is first because a missing runtime should not cost a compilation.
    let link_lines = link_lines(cargo, config, &units, tools)?;

    let jobs: Vec<_> = units.iter().flat_map(|unit| unit.jobs.clone()).collect();
    let compiled = tools.compile(&jobs)?;

    let mut passed = Vec::new();
    for unit in &units {
        let verified = unit.link(cargo, tools).and_then(|linked| {
            unit.verify(linked, &compiled, cargo, &planner.plan, &planned.deployments, tools)
        });
        passed.push(verified.inspect_err(|error| {
            // A tool that erred once must get another try.
            if matches!(error.kind(), Code::CoverageGap | Code::BinaryInvalid) {
                let keys = unit.jobs.iter().flat_map(|job| &compiled.jobs[&job.output].keys);
                keys.for_each(|&key| tools.cache.forget(key));
            }
        })?);
    }
    check_host_code(&units, &passed, &planned.deployments, &config.allow)?;
    tools.cache.trim();

    outputs::write_units(cargo, &passed)?;
    outputs::write_rust(cargo, &generate::rust(&config.units, &passed, None))?;
    let mut record = planner.record(cargo, passed.iter().map(|unit| unit.record.clone()).collect());
    record.allowed.extend(config.allow.iter().map(|allowance| allowance.name().to_owned()));
    outputs::write_record(cargo, record)?;
    directives::emit(link_lines.into_iter().map(Directive::Link));
    directives::emit(passed.into_iter().map(|unit| Directive::UnitBuilt(unit.record.name)));
    Ok(())
}

fn link_lines(
    cargo: &Cargo,
    config: &Config,
    units: &[UnitBuild<'_>],
    tools: &Tools,
) -> Result<Vec<LinkLine>> {
    let libs =
        || units.iter().map(|unit| unit.sources.config).filter(|unit| unit.kind == UnitKind::Lib);
    if libs().next().is_none() {
        return Ok(Vec::new());
    }
    let mut lines = vec![LinkLine::Search(cargo.out_dir.clone())];
    lines.extend(libs().map(|lib| LinkLine::Library(format!("static={}", lib.name()))));
    lines.extend(tools.runtime(cargo, config.cudart, libs().any(|lib| lib.rdc))?);
    Ok(lines)
}
