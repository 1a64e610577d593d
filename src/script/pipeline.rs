//! A whole build, from the configuration to its [`Output`]: plan, obtain the files, verify them.
//!
//! ```text
//! OUT_DIR/
//!   libNAME.a          a library
//!   NAME/STEM.fatbin   one source of a module
//!   fatbin.rs          the generated Rust
//!   fatbin.record      the build record
//!   .fatbin/NAME/      a unit's intermediate files, until it has passed
//!   .fatbin/.runtime/  NVIDIA's libraries that are linked
//!   .fatbin/.guards/   the objects through which the linker compares crates
//! ```

use std::sync::Arc;

use super::context::Context;
use super::directives::Directive;
use super::output::Output;
use super::planner::Planner;
use super::prebuilt::{self, Loaded, Runtimes};
use super::tools::{Tools, runtime_lines};
use super::unit_sources::{Chosen, UnitSources};
use super::{Plan, bindings, dependencies, obtain};
use crate::arch::ArchEntry;
use crate::config::{Outline, UnitConfig, UnitKind, skip_requested};
use crate::error::{Code, Error, Origin, Result};
use crate::link::LinkLine;
use crate::plan::{Targets, UnitPlan};
use crate::record::{GpuList, Record, Runtime};
use crate::sys::files;
use crate::toolkit::{DEFAULT_RELEASE, Toolkit};
use crate::verify::{Findings, UnitFiles};

/// Returns the plan if anything was compiled for it.
pub(super) fn run(context: &Context, output: &mut Output) -> Result<Option<Plan>> {
    let Context { env, config, .. } = context;
    let mut units = Vec::new();
    for unit in config.units.iter().filter(|unit| unit.is_enabled) {
        units.push(UnitSources::find(context, unit, &mut output.findings)?);
    }
    if let Some(request) = &context.request {
        let make = if request.wants_bindings() { bindings::make } else { prebuilt::make };
        make(context, &units, request, output)?;
        output.add_placeholders(
            context,
            &units,
            "`cargo fatbin prebuild` or `bindings` ran this build",
        );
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

/// Handles a package that compiles nothing: an application with only a table, or a package whose
/// units are all switched off. It needs no toolkit, but its list still applies to the other crates
/// of its programs.
fn without_sources(context: &Context, output: &mut Output) -> Result<()> {
    let (Context { env, cargo, .. }, config) = (context, &mut context.config.clone());
    let (records, mut local) = (dependencies::records(env)?, None);
    if config.units.is_empty() {
        if records.is_empty() {
            refuse_undeclared_sources(context)?;
        }
        config.request.require_own_archs();
        local = Toolkit::find(env, config.toolkit.as_ref()).ok();
    }
    if let Some(toolkit) = &local {
        dependencies::share_nvcc(context, &toolkit.nvcc, output);
    }
    // An arch such as `120?` is required only where a toolkit is known to build it.
    let is_built = |entry: &ArchEntry| {
        local.as_ref().is_some_and(|it| entry.archs().iter().all(|arch| it.targets.contains(arch)))
    };
    config.request.archs.retain(|entry| !entry.value.optional || is_built(&entry.value));
    // With an older toolkit, `all-major` includes older GPUs, but the dependencies may have used a
    // newer one. Code from any toolkit covers the GPUs of the default release, so use that release
    // unless the `toolkit` key chooses another.
    let release =
        local.filter(|_| config.toolkit.is_some()).map_or(DEFAULT_RELEASE, |it| it.release());
    let planner = Planner::for_release(env, config, &cargo.platform, release);
    let record = match planner {
        Ok(planner) => planner.record(Vec::new()),
        // Nothing is compiled, so neither `native` without a GPU nor an optional arch stops the build.
        Err(error) if matches!(error.kind(), Code::GpuNotFound | Code::ArchUnsupported) => {
            let (gpus, min_driver) = (config.request.named_gpus(), config.request.oldest_driver());
            Record { list: GpuList { gpus, min_driver }, ..Record::default() }
        }
        Err(error) => return Err(error),
    };
    dependencies::warn_of_gaps(&records, &record, &config.allow, &mut output.findings);
    output.add_units(context, Vec::new(), record, None);
    Ok(())
}

/// Fails for a package that has `.cu` files, but no unit and no dependency. It cannot be an
/// application, so its table must be unfinished.
fn refuse_undeclared_sources(Context { env, cargo, config, .. }: &Context) -> Result<()> {
    if Outline::read(env, &cargo.manifest)?.has_dependencies {
        return Ok(());
    }
    let near =
        files::list(&config.package_dir).into_iter().flat_map(|it| [files::list(&it), vec![it]]);
    if !near.flatten().any(|path| path.extension() == Some("cu".as_ref())) {
        return Ok(());
    }
    Err(Error::new(Code::ConfigInvalid, "there is no CUDA source to compile")
        .at(&Origin::File("Cargo.toml".into()))
        .help("add `[package.metadata.cuda.libs.kernels]` with `sources = [\"cuda/*.cu\"]`"))
}

fn build(
    context: &Context,
    units: &[UnitSources<'_>],
    output: &mut Output,
) -> Result<Option<Plan>> {
    let Context { env, cargo, config, .. } = context;
    let Loaded { mut files, mut records, runtimes, others, planner, refusals } =
        prebuilt::load(context, units, &mut output.findings)?;
    let compiles = !config.link.is_empty() || others.iter().any(|unit| unit.needs_compiler());
    let (planner, tools) = match planner {
        _ if compiles => {
            let (planner, toolkit) =
                context.local().map_err(|error| prebuilt::explain(error, &refusals))?;
            (Arc::clone(planner), Some(Tools::new(context, toolkit)?))
        }
        Some(planner) if others.is_empty() => (Arc::new(planner), None),
        // Only `.cubin` and `.fatbin` sources are left, so plan for the toolkit that made them.
        _ => {
            let images = obtain::given_images(context, &others);
            let planner = Planner::for_built_code(env, config, &cargo.platform, &images)?;
            let toolkit = Toolkit::find(env, config.toolkit.as_ref());
            (Arc::new(planner), toolkit.and_then(|toolkit| Tools::new(context, &toolkit)).ok())
        }
    };
    let is_about_files = |error: &Error| {
        matches!(
            error.kind(),
            Code::PrebuiltStale | Code::PrebuiltUnavailable | Code::CrateConflict
        )
    };
    for refusal in refusals.into_iter().filter(is_about_files) {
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
    // Find the libraries to link before compiling, so that a missing one fails the build early.
    let (lines, runtime) =
        link_lines(context, &chosen, &files, runtimes, tools.as_ref(), findings)?;
    output.directives.extend(lines.into_iter().map(Directive::Link));
    let made = obtain::from_sources(context, &chosen, tools.as_ref(), &planner.plan, findings)?;
    // The checks between libraries need all of them at once, so prebuilt ones are read a second time.
    let mut together = Vec::from_iter(&made.units);
    if files.iter().chain(&made.units).filter(|unit| unit.is_library()).count() > 1 {
        together.extend(files.iter().filter(|unit| unit.is_library()));
    }
    let verified = context.verify(&planner, &deployments, tools.as_ref(), &together, findings);
    if let Some(tools) = &tools {
        made.forget_faulty(&tools.cache, findings);
        tools.cache.trim();
    }
    records.retain(|record| together.iter().all(|unit| unit.plan.name != record.name));
    records.extend(verified?);
    files.extend(made.units);
    bindings::check(context, &planner.plan, &files)?;
    let mut record = planner.record(records);
    record.runtimes.extend(runtime);
    output.add_units(context, files, record, None);
    Ok(tools.filter(|_| compiles).map(|tools| Plan::new(context, planner, tools)))
}

/// The link lines for the package's libraries, followed by those for the libraries that they call.
/// Also returns the CUDA runtime, if the package has a library.
fn link_lines(
    context: &Context,
    chosen: &[Chosen<'_>],
    prebuilt: &[UnitFiles],
    of_prebuilt: Option<Runtimes>,
    tools: Option<&Tools>,
    findings: &mut Findings,
) -> Result<(Vec<LinkLine>, Option<Runtime>)> {
    let vendor = tools.map_or(Ok(Vec::new()), |tools| tools.vendor(context, findings))?;
    let is_compiled = |lib: &UnitConfig| chosen.iter().any(|unit| unit.plan.name == lib.name());
    let is_prebuilt = |lib: &UnitConfig| prebuilt.iter().any(|unit| unit.plan.name == lib.name());
    let libs = context.config.units.iter().filter(|unit| unit.kind == UnitKind::Lib);
    let libs = Vec::from_iter(libs.filter(|lib| is_compiled(lib) || is_prebuilt(lib)));
    let rdc = libs.iter().any(|lib| lib.rdc);
    let (runtime_lines, runtime) = match (tools, of_prebuilt) {
        (Some(tools), _) if libs.iter().any(|lib| is_compiled(lib)) => {
            tools.runtime(context, rdc, findings)?
        }
        (_, Some(Runtimes { cuda, cxx, .. })) => {
            (runtime_lines(context, rdc, &cxx, findings), cuda)
        }
        _ => return Ok((vendor, None)),
    };
    let mut lines = vec![LinkLine::Search(context.cargo.out_dir.clone())];
    lines.extend(libs.iter().map(|lib| LinkLine::Library(format!("static={}", lib.name()))));
    lines.extend(vendor.into_iter().chain(runtime_lines));
    Ok((lines, Some(runtime)))
}
