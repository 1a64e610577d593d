//! A whole build, from the configuration to its [`Output`]: plan, obtain the files, verify them.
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

use std::sync::Arc;

use super::context::Context;
use super::directives::Directive;
use super::output::Output;
use super::planner::Planner;
use super::prebuilt::{self, Loaded};
use super::tools::Tools;
use super::unit_sources::{Chosen, UnitSources};
use super::{Plan, dependencies, obtain};
use crate::config::{UnitKind, skip_requested};
use crate::error::{Code, Error, Origin, Result};
use crate::link::LinkLine;
use crate::plan::{Targets, UnitPlan};
use crate::record::{GpuList, Record};
use crate::toolkit::Toolkit;
use crate::verify::Findings;

/// Returns the plan if anything was compiled for it.
pub(super) fn run(context: &Context, output: &mut Output) -> Result<Option<Plan>> {
    let Context { env, config, .. } = context;
    let mut units = Vec::new();
    for unit in config.units.iter().filter(|unit| unit.is_enabled) {
        units.push(UnitSources::find(context, unit, &mut output.findings)?);
    }
    if let Some(request) = &context.prebuild {
        prebuilt::make(context, &units, request, output)?;
        output.add_placeholders(context, &units, "`cargo fatbin prebuild` ran this build");
    } else if units.is_empty() && !config.units.is_empty() {
        without_sources(context, output)?;
    } else if let Some(variable) = skip_requested(env, &context.skip_variables)? {
        let reason = format!("CUDA code was not compiled, because {variable} was set");
        output.add_placeholders(context, &units, &reason);
        output.findings.notices.push(reason);
    } else if units.is_empty() && config.link.is_empty() {
        without_sources(context, output)?;
    } else {
        return build(context, &units, output);
    }
    Ok(None)
}

/// An application with only a table, or a package whose units are all switched off, needs no toolkit.
/// It still holds its dependencies to its list.
fn without_sources(context: &Context, output: &mut Output) -> Result<()> {
    let Context { env, cargo, config, .. } = context;
    let records = dependencies::records(env)?;
    if records.is_empty() && config.units.is_empty() {
        return Err(Error::new(Code::ConfigInvalid, "there is no CUDA source to compile")
            .at(&Origin::File("Cargo.toml".into()))
            .help("add `[package.metadata.cuda.libs.kernels]` with `sources = [\"cuda/*.cu\"]`"));
    }
    if config.units.is_empty()
        && let Ok(toolkit) = Toolkit::find(env, config.toolkit.as_ref())
    {
        dependencies::share_nvcc(context, &toolkit.nvcc, output);
    }
    let min_driver = config.request.oldest_driver();
    let list = GpuList { gpus: config.request.named_gpus(), min_driver };
    let mut record = Record { list, ..Record::default() };
    if !records.is_empty() {
        let images = records.iter().flat_map(Record::images);
        match Planner::for_built_code(env, config, &cargo.platform, images) {
            Ok(planner) => record = planner.record(Vec::new()),
            // `native` asks for nothing in a build without CUDA on a machine without a GPU.
            Err(error) if error.kind() == Code::GpuNotFound && !config.units.is_empty() => {}
            Err(error) => return Err(error),
        }
        dependencies::check(&records, &record, &config.allow, &mut output.findings)?;
    }
    output.add_units(context, Vec::new(), record, None);
    Ok(())
}

fn build(
    context: &Context,
    units: &[UnitSources<'_>],
    output: &mut Output,
) -> Result<Option<Plan>> {
    let Context { env, cargo, config, .. } = context;
    let Loaded { mut files, mut records, others, planner, refusals } =
        prebuilt::load(context, units, &mut output.findings)?;
    let compiles = !config.link.is_empty() || others.iter().any(|unit| unit.needs_compiler());
    let (planner, tools) = match planner {
        _ if compiles => {
            let (planner, toolkit) =
                context.local().map_err(|error| prebuilt::explain(error, &refusals))?;
            (Arc::clone(planner), Some(Tools::new(context, toolkit)?))
        }
        Some(planner) if others.is_empty() => (Arc::new(planner), None),
        // `.cubin` and `.fatbin` sources are planned for by the toolkit that made them.
        _ => {
            let images = obtain::given_images(context, &others);
            let planner = Planner::for_built_code(env, config, &cargo.platform, &images)?;
            let toolkit = Toolkit::find(env, config.toolkit.as_ref());
            (Arc::new(planner), toolkit.and_then(|toolkit| Tools::new(context, &toolkit)).ok())
        }
    };
    for refusal in refusals.into_iter().filter(|error| error.kind() == Code::PrebuiltStale) {
        let warning = format!("compiling from source, because {}", refusal.into_warning());
        output.findings.warnings.push(warning);
    }
    context.check_dependencies(&planner, tools.as_ref().filter(|_| compiles), output)?;

    let (mut chosen, mut plans, findings) = (Vec::new(), Vec::new(), &mut output.findings);
    for unit in others {
        chosen.extend(unit.choose(&planner)?);
    }
    plans.extend(chosen.iter().filter(|unit| !unit.is_fallback).map(|unit| unit.plan.clone()));
    plans.extend(
        files.iter().map(|unit| UnitPlan { targets: Targets::default(), ..unit.plan.clone() }),
    );
    let deployments = context.check_plans(&planner, plans, findings)?;
    // The libraries are looked for first, because a missing one should not cost a compilation.
    if let Some(tools) = &tools {
        let lines = link_lines(context, &chosen, tools, findings)?;
        output.directives.extend(lines.into_iter().map(Directive::Link));
    }
    let made = obtain::from_sources(context, &chosen, tools.as_ref(), &planner.plan, findings)?;
    let verified = context.verify(&planner, &deployments, tools.as_ref(), &made.units, findings);
    if let Some(tools) = &tools {
        made.forget_faulty(&tools.cache, findings);
        tools.cache.trim();
    }
    records.extend(verified?);
    files.extend(made.units);
    output.add_units(context, files, planner.record(records), None);
    Ok(tools.filter(|_| compiles).map(|tools| Plan::new(context, planner, tools)))
}

/// Each library comes before those that it may call.
fn link_lines(
    context: &Context,
    units: &[Chosen<'_>],
    tools: &Tools,
    findings: &mut Findings,
) -> Result<Vec<LinkLine>> {
    let vendor = tools.vendor(context, findings)?;
    let libs = Vec::from_iter(
        units.iter().map(|unit| unit.config).filter(|unit| unit.kind == UnitKind::Lib),
    );
    if libs.is_empty() {
        return Ok(vendor);
    }
    let mut lines = vec![LinkLine::Search(context.cargo.out_dir.clone())];
    lines.extend(libs.iter().map(|lib| LinkLine::Library(format!("static={}", lib.name()))));
    lines.extend(vendor);
    lines.extend(tools.runtime(context, libs.iter().any(|lib| lib.rdc), findings)?);
    Ok(lines)
}
