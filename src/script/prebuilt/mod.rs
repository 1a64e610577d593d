//! Modules that ship compiled, so that their users need no toolkit.

mod index;
#[cfg(feature = "cli")]
mod make;

use std::path::{Path, PathBuf};

#[cfg(not(feature = "cli"))]
use index::{INDEX, Index};
use index::{options_hash, text_hash};
#[cfg(feature = "cli")]
pub(crate) use {
    index::INDEX,
    index::Index,
    make::{Folder, make},
};

use super::cargo::Cargo;
use super::device_code::targets_of;
use super::directives;
use super::outputs::PassedUnit;
use super::planner::Planner;
use super::unit_sources::UnitSources;
use crate::config::{Config, Settings};
use crate::error::{Code, Error, Origin, Result};
use crate::hash::fingerprint;
use crate::plan::{PackagePlan, UnitPlan};
use crate::read::Binary;
use crate::record::{self, UnitRecord};
use crate::sys::{Env, Pool, files};
use crate::toolkit::{Found, Toolkit};
use crate::verify::{self, ContainerSource, UnitVerifier};

/// What the prebuilt folders of a package give this build.
#[derive(Default)]
pub(super) struct Prebuilt {
    /// The modules that need no compiling, each with its files unless it is optional and skipped.
    pub units: Vec<(String, Option<PassedUnit>)>,
    /// The plan that they were held to, with the toolkit that made them.
    pub planner: Option<Planner>,
    /// Why the first module that must be compiled after all cannot use its folder.
    pub refusal: Option<Error>,
}

impl Prebuilt {
    pub fn load(
        env: &Env,
        cargo: &Cargo,
        config: &Config,
        units: &[UnitSources<'_>],
    ) -> Result<Self> {
        let mut prebuilt = Prebuilt::default();
        let with_folder = units.iter().filter(|unit| unit.config.is_enabled);
        let with_folder: Vec<_> =
            with_folder.filter_map(|unit| Some((unit, unit.config.prebuilt.as_ref()?))).collect();
        if with_folder.is_empty() || env.switch("FATBIN_FROM_SOURCE")? == Some(true) {
            return Ok(prebuilt);
        }
        let pool = Pool::new(env, Settings::read(env, cargo.default_cache_dir())?.jobs);
        for (unit, folder) in with_folder {
            match load_unit(env, cargo, config, unit, &folder.value, &pool) {
                Ok((passed, planner)) => {
                    prebuilt.units.push((unit.config.name().to_owned(), passed));
                    prebuilt.planner = Some(planner);
                }
                Err(error) => _ = prebuilt.refusal.get_or_insert(error.at(&folder.origin)),
            }
        }
        Ok(prebuilt)
    }

    pub fn has(&self, unit: &str) -> bool {
        self.units.iter().any(|(name, _)| name == unit)
    }

    /// If there is no toolkit, the error to give is why one is needed.
    pub fn explain(&self, error: Error) -> Error {
        match self.refusal.clone().filter(|_| error.kind() == Code::ToolkitNotFound) {
            Some(refusal) => refusal
                .note(format!(
                    "the prebuilt files cannot be used, and the sources cannot be compiled: {}",
                    error.what()
                ))
                .help("to compile from source, get a toolkit: `cargo fatbin toolkit install`"),
            None => error,
        }
    }
}

fn stale(what: String) -> Error {
    Error::new(Code::PrebuiltStale, what)
        .help("if the crate is yours, run `cargo fatbin prebuild`; if not, tell its author")
}

fn load_unit(
    env: &Env,
    cargo: &Cargo,
    config: &Config,
    unit: &UnitSources<'_>,
    folder: &Path,
    pool: &Pool,
) -> Result<(Option<PassedUnit>, Planner)> {
    let dir = config.package_dir.join(folder);
    // For a folder that is not there yet, this makes Cargo look again on every build.
    env.watch(&dir);
    let index = Index::read(&dir.join(INDEX))
        .map_err(|why| stale(format!("`{}` {why}", folder.join(INDEX).display())))?;
    check_inputs(env, config, unit, &index)?;

    // The files hold the whole list, so there is nothing to gain from narrowing it.
    let mut config = config.clone();
    config.request.prefer_native = None;
    let toolkit = Toolkit {
        nvcc: folder.join(INDEX),
        version: index.toolkit.clone(),
        found: Found::Prebuilt,
        targets: index.supported.clone(),
    };
    let planner = Planner::with_toolkit(env, &config, &cargo.platform, Some(toolkit))?;
    let Some(plan) = planner.unit(unit.config)? else {
        return if unit.config.fallback_sources.is_empty() {
            Ok((None, planner))
        } else {
            Err(stale(format!(
                "{} needs its `fallback-sources`, which are not prebuilt",
                unit.config
            )))
        };
    };
    if !config.request.overridden {
        // On aarch64 the list gives more PTX, for Jetsons, than the files were made with.
        let listed = PackagePlan::resolve(&config.request, &planner.plan.toolkit, &[], false)?
            .unit(&unit.config.request)?;
        if listed.is_none_or(|listed| listed.targets != index.targets) {
            let what = format!(
                "{} was prebuilt as {}, and Cargo.toml now asks for {}",
                unit.config, index.targets, plan.targets
            );
            return Err(stale(what));
        }
    }
    // The GPUs are held to what the files have, not to what this list would have made of them.
    let plan = UnitPlan { targets: index.targets.clone(), ..plan };
    let (deployments, warnings) = planner.check(env, std::slice::from_ref(&plan))?;

    let mut binaries = Vec::new();
    for (output, name) in unit.outputs.iter().zip(unit.names(cargo)) {
        let file = output.rsplit('/').next().unwrap_or(output);
        let path = folder.join(file);
        let bytes = files::read(&dir.join(file)).ok();
        let listed = index.files.iter().find(|it| {
            it.name == file && bytes.as_ref().is_some_and(|bytes| fingerprint(bytes) == it.hash)
        });
        let (Some(listed), Some(bytes)) = (listed, bytes) else {
            return Err(stale(format!("`{}` is missing or damaged", path.display())));
        };
        binaries.push((
            Binary::in_memory(path, vec![(None, bytes)]),
            ContainerSource { name, facts: listed.facts.clone() },
        ));
    }
    let verifier = UnitVerifier {
        ptxas: None,
        pool,
        deployments: &deployments,
        fix: "compile it from source",
    };
    let verified = pool.map(&binaries, |(binary, source)| {
        let containers = binary.containers()?;
        let images = Vec::from_iter(containers.iter().flat_map(|container| container.images()));
        let own = UnitPlan { targets: targets_of(&images), ..plan.clone() };
        match containers.iter().all(|container| container.is_stub()) {
            true => Ok(Vec::new()),
            false => verifier
                .verify(&own, binary, &containers, std::slice::from_ref(source))
                .map(|it| it.containers),
        }
    });
    let containers = verified.map_err(|error| error.at(&Origin::File(folder.to_owned())))?.concat();
    let program = record::program([(&*containers, &plan.scope)]);
    verify::check_required_kernels(
        &planner.plan,
        &plan,
        &program,
        &unit.config.request.required_kernels,
    )?;
    directives::warn_all(&warnings);
    directives::suspect(verify::empty_kernels(&planner.plan, &plan, &program));

    let contents = binaries
        .iter()
        .flat_map(|(binary, _)| binary.contents())
        .map(|bytes| (None, bytes.to_vec()));
    let passed = PassedUnit {
        binary: Binary::in_memory(dir, contents.collect()),
        record: UnitRecord {
            name: plan.name,
            scope: plan.scope,
            files: unit.outputs.clone(),
            containers,
        },
        sources: unit.names(cargo),
        is_fallback: false,
    };
    Ok((Some(passed), planner))
}

/// Fails, naming the first difference, unless the index was made from these sources, headers and flags.
fn check_inputs(env: &Env, config: &Config, unit: &UnitSources<'_>, index: &Index) -> Result<()> {
    let changed = |path: &Path, how: &str| {
        Err(stale(format!("`{}` {how} since {} was prebuilt", path.display(), unit.config)))
    };
    for (_, path) in index.sources.iter().chain(&index.headers) {
        env.watch(&config.package_dir.join(path));
    }
    let listed = |source: &PathBuf| index.sources.iter().any(|(_, path)| Path::new(path) == source);
    if let Some(source) = unit.sources.iter().find(|source| !listed(source)) {
        return changed(source, "has been added");
    }
    for (hash, path) in index.sources.iter().chain(&index.headers) {
        match files::read(&config.package_dir.join(path)) {
            Ok(bytes) if text_hash(&bytes) == *hash => {}
            Ok(_) => return changed(path.as_ref(), "has changed"),
            Err(_) => return changed(path.as_ref(), "has been removed"),
        }
    }
    if options_hash(env, &config.options_of(unit.config)) != index.options {
        return changed(
            "Cargo.toml".as_ref(),
            "or the build script has other `flags`, `include` or `defines`",
        );
    }
    Ok(())
}
