//! Modules that ship compiled, so that their users need no toolkit. Their files are used only where
//! they are what compiling would give.

mod index;
mod inputs;
mod make;
mod search;

use std::path::Path;
use std::sync::Arc;

pub(crate) use index::{INDEX, Index};
use inputs::Module;
pub(super) use make::make;

use super::context::Context;
use super::planner::Planner;
use super::request::Request;
use super::unit_sources::UnitSources;
use crate::arch::{Arch, Form, Platform, Selection};
use crate::config::{Config, is_device_code};
use crate::error::{Code, Error, Origin, Result, Sourced, listed};
use crate::hash::fingerprint;
use crate::plan::{LocalGpu, PackagePlan, Targets, UnitPlan, named_archs};
use crate::record::UnitRecord;
use crate::sys::{Env, files};
use crate::toolkit::COMPILER_VARIABLES;
use crate::verify::{Findings, Provenance, Source, UnitFile, UnitFiles};

/// nvcc or MSVC takes further flags from these, which no index shows.
fn flag_variables() -> impl Iterator<Item = &'static str> {
    let msvc: &[&str] = if cfg!(windows) { &["CL", "_CL_"] } else { &[] };
    let has_flags = |name: &&str| name.ends_with("FLAGS") || name.ends_with("INCLUDES");
    COMPILER_VARIABLES.into_iter().filter(has_flags).chain(msvc.iter().copied())
}

/// What the prebuilt folders of a package give this build.
#[derive(Default)]
pub(super) struct Loaded<'a> {
    /// The modules whose prebuilt files have passed.
    pub files: Vec<UnitFiles>,
    pub records: Vec<UnitRecord>,
    /// The units that must be made from their sources.
    pub others: Vec<&'a UnitSources<'a>>,
    /// The plan that the files were held to, for the toolkit that made them.
    pub planner: Option<Planner>,
    /// Why modules cannot use their folders.
    pub refusals: Vec<Error>,
}

/// A folder that is up to date.
struct Folder {
    index: Index,
    files: Vec<UnitFile>,
    planner: Planner,
}

pub(super) fn load<'a>(
    context: &Context,
    units: &'a [UnitSources<'a>],
    findings: &mut Findings,
) -> Result<Loaded<'a>> {
    let mut loaded = Loaded::default();
    for unit in units {
        let folder = unit.config.prebuilt.as_ref();
        if folder.is_none() || context.env.switch("FATBIN_FROM_SOURCE")? == Some(true) {
            loaded.others.push(unit);
        } else if let Err(error) = load_module(context, unit, &mut loaded, findings) {
            loaded.refusals.extend(folder.map(|folder| error.at(&folder.origin)));
            loaded.others.push(unit);
        }
    }
    Ok(loaded)
}

fn load_module(
    context: &Context,
    unit: &UnitSources<'_>,
    loaded: &mut Loaded<'_>,
    findings: &mut Findings,
) -> Result<()> {
    refuse_flag_variables(&context.env, unit)?;
    let Folder { index, files, planner } = open(context, unit)?;
    let Some(mut chosen) = unit.choose(&planner)? else {
        loaded.planner = Some(planner);
        return Ok(());
    };
    if chosen.is_fallback {
        let what = format!("{} needs its `fallback-sources`, which are not prebuilt", unit.config);
        return Err(Error::new(Code::PrebuiltStale, what));
    }
    let mut own = Findings::default();
    let wanted = std::mem::replace(&mut chosen.plan.targets, index.targets.clone());
    // The other units count where the question is whether any unit is meant for a GPU.
    let mut plans = vec![chosen.plan.clone()];
    for other in &context.config.units {
        let plan = planner.unit(other).ok().flatten();
        plans.extend(plan.map(|plan| UnitPlan { targets: Targets::default(), ..plan }));
    }
    if !unit.needs_compiler() {
        plans.remove(0);
    }
    let deployments = context.check_plans(&planner, plans, &mut own)?;
    if context.config.request.overridden {
        own.warnings.extend(substitution(context, unit, &wanted, &index.targets, &planner.plan)?);
    }
    let files = [chosen.with_files(context, files)];
    loaded.records.extend(context.verify(&planner, &deployments, None, &files, &mut own)?);
    loaded.files.extend(files);
    loaded.planner = Some(planner);
    findings.warnings.append(&mut own.warnings);
    findings.notices.append(&mut own.notices);
    Ok(())
}

/// The end user's list may have archs that the files lack, although other images serve those GPUs. A
/// toolkit then compiles them. Without one, those images stand in for plain archs, with the warning
/// that is returned. Nothing stands in for an `a` or `f` target, which is asked for by its features.
fn substitution(
    context: &Context,
    unit: &UnitSources<'_>,
    wanted: &Targets,
    built: &Targets,
    plan: &PackagePlan,
) -> Result<Option<String>> {
    // PTX that is there only for later GPUs was not asked for.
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

/// conda's activation script names the host compiler in NVCC_PREPEND_FLAGS, and CI jobs often set the
/// number of threads there. Neither reaches device code.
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

/// Fails with the first difference between a module's folder and what the manifest now describes.
fn open(context: &Context, unit: &UnitSources<'_>) -> Result<Folder> {
    let Context { env, cargo, config, .. } = context;
    let stale = |what: String| {
        Error::new(Code::PrebuiltStale, what)
            .help("if the crate is yours, run `cargo fatbin prebuild`; if not, tell its author")
    };
    let folder = unit.config.prebuilt.as_ref().map_or(Path::new(""), |folder| &folder.value);
    let dir = config.package_dir.join(folder);
    // For a folder that is not there yet, this makes Cargo look again on every build.
    env.watch(&dir);
    let index = Index::read(&dir.join(INDEX))
        .map_err(|why| stale(format!("`{}` {why}", folder.join(INDEX).display())))?;
    Module::new(context, unit)
        .compare(&index)
        .map_err(|change| stale(format!("{change} since {} was prebuilt", unit.config)))?;
    for Sourced { value: wanted, origin } in config.toolkit.iter().chain(&unit.config.toolkit) {
        if !wanted.matches(&index.toolkit) {
            let what = format!(
                "{} was prebuilt with nvcc {}, and `toolkit` asks for `{wanted}`",
                unit.config, index.toolkit
            );
            return Err(stale(what).at(origin));
        }
    }

    // The files hold the whole list, so there is nothing to gain from narrowing it.
    let mut whole = config.clone();
    whole.request.prefer_native = None;
    let planner = Planner::for_other_toolkit(
        env,
        &whole,
        &cargo.platform,
        index.toolkit.clone(),
        index.supported.clone(),
    )?;
    if !config.request.overridden {
        // On aarch64 the list gives more PTX, for Jetsons, than the files were made with.
        let plan = PackagePlan::resolve(&whole.request, &planner.plan.toolkit, &[], false)?;
        let listed = plan.unit(&unit.config.request)?.map(|unit| unit.targets);
        if let Some(listed) = listed.filter(|listed| *listed != index.targets) {
            return Err(stale(format!(
                "{} was prebuilt as {}, and Cargo.toml now asks for {listed}",
                unit.config, index.targets
            )));
        }
    }

    let mut opened = Vec::new();
    for (output, source) in unit.outputs.iter().zip(&unit.sources) {
        let name = output.rsplit('/').next().unwrap_or(output);
        let bytes = files::read(&dir.join(name)).unwrap_or_default();
        let Some(listed) =
            index.files.iter().find(|file| file.name == name && file.hash == fingerprint(&bytes))
        else {
            return Err(stale(format!("`{}` is missing or damaged", folder.join(name).display())));
        };
        if unit.config.bindings.is_some()
            && !is_device_code(source)
            && listed.facts.signatures.archs().is_none()
        {
            return Err(stale(format!("{} was prebuilt before it had `bindings`", unit.config)));
        }
        let source = Source {
            name: cargo.source_name(source),
            facts: listed.facts.clone(),
            ..Source::default()
        };
        opened.push(UnitFile::new(output, bytes, vec![source], Provenance::Prebuilt));
    }
    Ok(Folder { index, files: opened, planner })
}

/// If there is no toolkit, the error to give is why one is needed.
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

/// A crate with stale files would build for its author, who has a toolkit, and fail for its users.
pub(super) fn check_for_packaging(shipped: &Context) -> Result<()> {
    let mut findings = Findings::default();
    for unit in
        shipped.config.units.iter().filter(|unit| unit.is_enabled && unit.prebuilt.is_some())
    {
        let sources = UnitSources::find(shipped, unit, &mut Findings::default());
        if let Err(error) = sources.and_then(|sources| open(shipped, &sources)) {
            findings.errors.push(error.note("users without a toolkit could not build the package").help(
                "if the folder is up to date, check that the package includes all that it was made from, \
                 and give `cargo package` the features that `prebuild` had",
            ));
        }
    }
    findings.stop_on_errors()
}

/// The build as its author ships it: the whole list and every prebuilt module, whatever the features,
/// with none of this machine's variables and GPUs. `load` reads the configuration.
pub(super) fn as_shipped(
    mut context: Context,
    load: impl Fn(&Env) -> Result<Config>,
) -> Result<Context> {
    let Context { config, skip_variables, request, .. } = &context;
    let mut ignored = vec![
        "FATBIN_ARCHS",
        "FATBIN_NATIVE",
        "FATBIN_PLAIN",
        "FATBIN_LAUNCHER",
        "FATBIN_SKIP",
        "DOCS_RS",
    ];
    for name in flag_variables() {
        ignored.push(name);
    }
    ignored.extend(config.archs_env.iter().chain(skip_variables).map(String::as_str));
    // Users get the pinned commit, so no other checkout may take its place.
    let options = config.units.iter().map(|unit| &unit.options).chain([&config.options]);
    let pinned = options
        .flat_map(|options| &options.headers)
        .filter(|(_, table)| table.commit_id().is_some());
    ignored.extend(pinned.filter_map(|(_, table)| table.variable.as_deref()));
    let mut env = context.env.without(&ignored);
    // A proof may not rest on a cache.
    if request.as_ref().is_some_and(Request::is_check) {
        env = env.with_var("FATBIN_CACHE_DIR", "off");
    }

    let mut config = load(&env)?;
    (config.request.prefer_native, config.request.local_gpu) = (None, LocalGpu::Ignore);
    for unit in config.units.iter_mut().filter(|unit| unit.bindings.is_some()) {
        unit.required_features.clear();
    }
    for unit in config.units.iter_mut().filter(|unit| unit.prebuilt.is_some()) {
        unit.required_features.clear();
        if let Some(entry) =
            config.request.archs.iter().find(|entry| entry.value.selection == Selection::Native)
        {
            return Err(Error::new(Code::ConfigInvalid, "`native` cannot be prebuilt")
                .at(&entry.origin)
                .help("list the archs, and set `prefer-native = true`"));
        }
    }
    context.cargo.platform = Platform::from_here(None);
    Ok(Context { env: Arc::new(env), config, local: Arc::default(), ..context })
}
