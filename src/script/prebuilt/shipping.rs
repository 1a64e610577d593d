//! The package as its author ships it, and the check that `cargo package` makes of it.

use std::sync::Arc;

use super::flag_variables;
use super::folder::{self, CRT_STATIC, Folder};
use crate::arch::{Platform, Selection};
use crate::config::{CUDART_VARIABLE, Config, Prebuilt, UnitKind};
use crate::error::{Code, Error, Result};
use crate::plan::LocalGpu;
use crate::script::cargo::Cargo;
use crate::script::context::Context;
use crate::script::request::Request;
use crate::script::unit_sources::UnitSources;
use crate::sys::Env;
use crate::verify::Findings;

/// Fails `cargo package` if the prebuilt files are stale. Such a crate would build for its author,
/// who has a toolkit, and fail for its users.
pub(in crate::script) fn check_for_packaging(
    shipped: &Context,
    findings: &mut Findings,
) -> Result<()> {
    for unit in shipped.config.units.iter().filter(|unit| unit.is_enabled) {
        let Some(prebuilt) = &unit.prebuilt else { continue };
        let sources = UnitSources::find(shipped, unit, &mut Findings::default());
        if let Err(error) =
            sources.and_then(|it| check_unit(shipped, &it, &prebuilt.value, findings))
        {
            findings.errors.push(error.note("users without a toolkit could not build the package").help(
                "if the folder is up to date, check that the package includes all that it was made from, \
                 and give `cargo package` the features that `prebuild` had",
            ));
        }
    }
    findings.stop_on_errors()
}

fn check_unit(
    shipped: &Context,
    unit: &UnitSources<'_>,
    prebuilt: &Prebuilt,
    findings: &mut Findings,
) -> Result<()> {
    let targets = folder::targets_in(&shipped.config.package_dir.join(&prebuilt.dir));
    let own = for_cargos_target(shipped)?;
    if unit.config.kind == UnitKind::Module || targets.is_empty() {
        return Folder::read(&own, unit, prebuilt)?.check();
    }
    for name in targets {
        let mut context = own.clone();
        let platform = &mut context.cargo.platform;
        platform.crt_static = name.ends_with(CRT_STATIC);
        platform.target = name.trim_end_matches(CRT_STATIC).to_owned();
        let is_own = platform.target == own.cargo.platform.target;
        let about_target = |error: Error| error.prefixed(&format!("for {name}"));
        let folder = Folder::read(&context, unit, prebuilt)?;
        folder.compare_packaged_files().map_err(about_target)?;
        match folder.compare().map_err(about_target) {
            Ok(_) => {}
            Err(error) if is_own => return Err(error),
            Err(error) => findings.warnings.push(
                error.note("this is harmless if the build script gives that target other sources, flags or archs on purpose").into_warning(),
            ),
        }
    }
    Ok(())
}

/// A context from [`as_shipped`], changed to the target that Cargo builds for. A library's host
/// code is compiled for that target.
pub(super) fn for_cargos_target(shipped: &Context) -> Result<Context> {
    Ok(Context { cargo: Cargo::read(&shipped.env)?, local: Arc::default(), ..shipped.clone() })
}

/// The build as its author ships it: the whole list and every prebuilt unit, whatever the features,
/// with none of this machine's variables and GPUs. `load` reads the configuration.
pub(in crate::script) fn as_shipped(
    mut context: Context,
    load: impl Fn(&Env) -> Result<Config>,
) -> Result<Context> {
    let Context { config, skip_variables, request, .. } = &context;
    let mut ignored = vec![
        "FATBIN_ARCHS",
        CUDART_VARIABLE,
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
    // `--check` must prove the files by compiling them, so it may not use a cache.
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
