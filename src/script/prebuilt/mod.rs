//! Units that ship compiled, so that their users need no toolkit. A build uses their files only if
//! compiling would give the same result.

mod download;
mod folder;
mod index;
mod inputs;
mod make;
mod runtime;
mod search;
mod shipping;

use download::Remote;
#[cfg(feature = "cli")]
pub(crate) use download::download_dir;
use folder::Folder;
#[cfg(feature = "cli")]
pub(crate) use index::{INDEX, Index, IndexedFile};
pub(super) use make::make;
pub(super) use runtime::Runtimes;
pub(super) use shipping::{as_shipped, check_for_packaging};

use super::context::Context;
use super::planner::Planner;
use super::unit_sources::UnitSources;
use crate::arch::{Arch, Form};
use crate::config::{Prebuilt, UnitKind};
use crate::error::{Code, Error, Origin, Result, listed};
use crate::plan::{PackagePlan, Targets, UnitPlan, named_archs};
use crate::record::UnitRecord;
use crate::sys::Env;
use crate::toolkit::{COMPILER_VARIABLES, DRIVER};
use crate::verify::{Findings, UnitFiles};

/// The environment variables from which nvcc or MSVC takes extra flags. An index does not record
/// them.
fn flag_variables() -> impl Iterator<Item = &'static str> {
    let msvc: &[&str] = if cfg!(windows) { &["CL", "_CL_"] } else { &[] };
    let has_flags = |name: &&str| name.ends_with("FLAGS") || name.ends_with("INCLUDES");
    COMPILER_VARIABLES.into_iter().filter(has_flags).chain(msvc.iter().copied())
}

/// What the prebuilt folders of a package give this build.
#[derive(Default)]
pub(super) struct Loaded<'a> {
    /// The units whose prebuilt files have passed.
    pub files: Vec<UnitFiles>,
    pub records: Vec<UnitRecord>,
    /// The runtimes to link, if one of those units is a library.
    pub runtimes: Option<Runtimes>,
    /// The units that must be made from their sources.
    pub others: Vec<&'a UnitSources<'a>>,
    /// The plan that the files were checked against, which is for the toolkit that made them.
    pub planner: Option<Planner>,
    /// For each unit that cannot use its prebuilt folder, the reason.
    pub refusals: Vec<Error>,
}

/// A unit whose folder serves this build.
struct Taken {
    planner: Planner,
    /// `None` for an optional unit that the plan skips.
    files: Option<UnitFiles>,
    records: Vec<UnitRecord>,
    runtimes: Option<Runtimes>,
    findings: Findings,
}

pub(super) fn load<'a>(
    context: &Context,
    units: &'a [UnitSources<'a>],
    findings: &mut Findings,
) -> Result<Loaded<'a>> {
    let mut results = Vec::new();
    for unit in units {
        results.push(match &unit.config.prebuilt {
            Some(prebuilt) if context.env.switch("FATBIN_FROM_SOURCE")? != Some(true) => {
                // Fail at once on an invalid FATBIN_PREBUILT_MIRROR. Falling back to the sources
                // could take hours.
                prebuilt.value.url.as_ref().map(|url| Remote::choose(context, url)).transpose()?;
                Some(take(context, unit, &prebuilt.value))
            }
            _ => None,
        });
    }
    refuse_other_toolkits(context, units, &mut results);

    let mut loaded = Loaded::default();
    for (unit, result) in units.iter().zip(results) {
        match result.zip(unit.config.prebuilt.as_ref()) {
            Some((Ok(mut taken), _)) => {
                loaded.files.extend(taken.files);
                loaded.records.append(&mut taken.records);
                loaded.runtimes = taken.runtimes.or(loaded.runtimes);
                loaded.planner = Some(taken.planner);
                findings.warnings.append(&mut taken.findings.warnings);
                findings.notices.append(&mut taken.findings.notices);
            }
            refused => {
                loaded
                    .refusals
                    .extend(refused.and_then(|(result, key)| Some(result.err()?.at(&key.origin))));
                loaded.others.push(unit);
            }
        }
    }
    Ok(loaded)
}

fn take(context: &Context, unit: &UnitSources<'_>, prebuilt: &Prebuilt) -> Result<Taken> {
    refuse_flag_variables(&context.env, unit)?;
    let folder = Folder::read(context, unit, prebuilt)?;
    let (planner, index) = (folder.compare()?, &folder.index);
    let mut findings = Findings::default();
    let Some(mut chosen) = unit.choose(&planner)? else {
        return Ok(Taken { planner, files: None, records: Vec::new(), runtimes: None, findings });
    };
    if chosen.is_fallback {
        let what = format!("{} needs its `fallback-sources`, which are not prebuilt", unit.config);
        return Err(Error::new(Code::PrebuiltStale, what));
    }
    let wanted = std::mem::replace(&mut chosen.plan.targets, index.targets.clone());
    let own = Vec::from_iter(unit.needs_compiler().then(|| chosen.plan.clone()));
    let deployments =
        context.check_plans(&planner, with_other_units(context, &planner, own), &mut findings)?;
    if context.config.request.overridden {
        findings.warnings.extend(substitution(
            context,
            unit,
            &wanted,
            &index.targets,
            &planner.plan,
        )?);
    }
    // The cheap checks have passed, so the files can now be read or downloaded.
    let files = chosen.with_files(context, folder.unit_files()?);
    let files = UnitFiles { defines_no_kernel: index.defines_no_kernel, ..files };
    let runtimes = match unit.config.kind {
        UnitKind::Lib => {
            Some(runtime::provide(context, unit.config, &folder, files.files[0].bytes())?)
        }
        UnitKind::Module => None,
    };
    let records = context.verify(&planner, &deployments, None, &[&files], &mut findings)?;
    Ok(Taken { planner, files: Some(files), records, runtimes, findings })
}

/// Adds the plans of all the package's units, without their targets. The check that some unit is
/// meant for each GPU must see them all.
fn with_other_units(
    context: &Context,
    planner: &Planner,
    mut plans: Vec<UnitPlan>,
) -> Vec<UnitPlan> {
    for other in &context.config.units {
        let plan = planner.unit(other).ok().flatten();
        plans.extend(plan.map(|plan| UnitPlan { targets: Targets::default(), ..plan }));
    }
    plans
}

/// A package's libraries share one CUDA runtime. This refuses the prebuilt libraries that cannot
/// share it with each other, or with what this machine's toolkit adds to the package.
fn refuse_other_toolkits(
    context: &Context,
    units: &[UnitSources<'_>],
    results: &mut [Option<Result<Taken>>],
) {
    let made_by = |result: &Option<Result<Taken>>| {
        Some(result.as_ref()?.as_ref().ok()?.runtimes.as_ref()?.made_by.clone())
    };
    let Some(first) = results.iter().find_map(made_by) else { return };
    let refuse = |results: &mut [_], is_refused: &dyn Fn(&semver::Version) -> bool, why: &str| {
        for (unit, result) in units.iter().zip(results) {
            if let Some(version) = made_by(result).filter(is_refused) {
                let what = format!("{} was prebuilt with nvcc {version}, and {why}", unit.config);
                let help = format!("use nvcc {version} for all of the package");
                *result = Some(Err(Error::new(Code::PrebuiltUnavailable, what).help(help)));
            }
        }
    };
    refuse(results, &|version| *version != first, &format!("another library with {first}"));
    let Ok((planner, local)) = context.local() else { return };
    let compiles_a_library = units.iter().zip(&*results).any(|(unit, result)| {
        !matches!(result, Some(Ok(_)))
            && unit.config.kind == UnitKind::Lib
            && !matches!(unit.choose(planner), Ok(None))
    });
    if compiles_a_library || context.config.link.iter().any(|name| name.value != DRIVER) {
        let why = format!(
            "the rest of the package is linked with the libraries of nvcc {}",
            local.version
        );
        refuse(results, &|version| runtime::local_tools(context, version).is_none(), &why);
    }
}

/// Handles an end user's list that has archs which the prebuilt files lack, although other images
/// serve those GPUs. With a toolkit, this fails, so that the unit is compiled. Without one, the
/// other images replace plain archs, and a warning is returned. Nothing replaces an `a` or `f`
/// target, because users ask for one to get its features.
fn substitution(
    context: &Context,
    unit: &UnitSources<'_>,
    wanted: &Targets,
    built: &Targets,
    plan: &PackagePlan,
) -> Result<Option<String>> {
    // PTX that the plan added only for future GPUs is not something that the user asked for.
    let lacks_sass = |gpu| !wanted.sass.iter().any(|arch| arch.sass_fits(gpu));
    let is_asked_for = |ptx: &Arch| {
        let mut entries = named_archs(&plan.request.archs).filter(|(arch, _)| arch == ptx);
        plan.gpus().into_iter().any(|gpu| ptx.ptx_fits(gpu) && lacks_sass(gpu))
            || entries.any(|(_, it)| matches!(it.value.form, Form::PtxOnly | Form::SassAndPtx))
    };
    let mut lacking = Targets { sass: &wanted.sass - &built.sass, ptx: &wanted.ptx - &built.ptx };
    lacking.ptx.retain(is_asked_for);
    if lacking.is_empty() {
        return Ok(None);
    }
    let sass = lacking.sass.iter().map(|arch| format!("`{arch}`"));
    let names = sass.chain(lacking.ptx.iter().map(|arch| format!("`compute_{arch}`")));
    let what = format!(
        "{} asks for {}, and {} was prebuilt as {built}",
        plan.list_name(),
        listed(names, "and"),
        unit.config
    );
    if lacking.archs().all(|arch| arch.is_plain()) && context.local().is_err() {
        return Ok(Some(format!(
            "{what}; there is no toolkit to compile that, so the prebuilt files are used"
        )));
    }
    Err(Error::new(Code::GpuUncovered, what)
        .help(format!("ask only for prebuilt archs, or unset {}", plan.list_name())))
}

fn refuse_flag_variables(env: &Env, unit: &UnitSources<'_>) -> Result<()> {
    for name in flag_variables() {
        if env.var(name).is_some_and(|flags| changes_code(&flags.to_string_lossy())) {
            return Err(Error::new(
                Code::PrebuiltStale,
                format!("{name} changes the code of {}", unit.config),
            )
            .at(&Origin::Variable(name.to_owned()))
            .help(format!("unset {name} to use the prebuilt files")));
        }
    }
    Ok(())
}

/// Whether these nvcc flags can change device code. The host compiler and the number of threads
/// cannot. conda's activation script sets the first in NVCC_PREPEND_FLAGS, and CI jobs often set
/// the second.
fn changes_code(flags: &str) -> bool {
    let mut words = flags.split_whitespace();
    while let Some(word) = words.next() {
        let (option, value) =
            word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
        match option.trim_start_matches('-') {
            "ccbin" | "compiler-bindir" | "t" | "threads" => _ = value.or_else(|| words.next()),
            "allow-unsupported-compiler" | "Wno-deprecated-gpu-targets" => {}
            _ => return true,
        }
    }
    false
}

/// Replaces a "no toolkit" error with the reasons why the prebuilt files could not be used, since
/// those are why a toolkit is needed.
pub(super) fn explain(error: Error, refusals: &[Error]) -> Error {
    let why = format!(
        "the prebuilt files cannot be used, and the sources cannot be compiled: {}",
        error.what()
    );
    let with_cause = |refusal: &Error| {
        refusal
            .clone()
            .note(&why)
            .help("to compile from source, get a toolkit: `cargo fatbin toolkit install`")
    };
    match Error::all(refusals.iter().map(with_cause).collect()) {
        Some(refusal) if error.kind() == Code::ToolkitNotFound => refusal,
        _ => error,
    }
}
