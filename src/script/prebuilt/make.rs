//! Compiling the modules that have `prebuilt`, for `cargo fatbin prebuild`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::{Index, IndexedFile, options_hash, text_hash};
use crate::arch::{Platform, Selection};
use crate::config::Config;
use crate::error::{Code, Error, Origin, Result};
use crate::hash::fingerprint;
use crate::plan::LocalGpu;
use crate::script::cargo::Cargo;
use crate::script::directives;
use crate::script::planner::Planner;
use crate::script::tools::Tools;
use crate::script::unit_build::UnitBuild;
use crate::script::unit_sources::UnitSources;
use crate::sys::{Env, files};

/// These would change the code, and no index would show it.
const IGNORED_VARIABLES: [&str; 6] = [
    "FATBIN_ARCHS",
    "FATBIN_NATIVE",
    "FATBIN_PLAIN",
    "FATBIN_LAUNCHER",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
];

/// What one module's folder should hold.
pub(crate) struct Folder {
    /// From the package.
    pub path: PathBuf,
    pub index: Index,
    /// Those of `index.files`.
    pub contents: Vec<Vec<u8>>,
}

/// Compiles in `scratch`, and writes nothing anywhere else but the cache of FATBIN_CACHE_DIR.
pub(crate) fn make(env: Env, manifest: &Path, scratch: &Path) -> Result<Vec<Folder>> {
    directives::use_standard_error();
    let env = env.without(&IGNORED_VARIABLES);
    let overrides = Config::load(&env, manifest)?.archs_env;
    let env = Arc::new(env.without(&overrides));
    let mut config = Config::load(&env, manifest)?.finish()?;
    (config.request.prefer_native, config.request.local_gpu) = (None, LocalGpu::Ignore);
    if let Some(entry) =
        config.request.archs.iter().find(|entry| entry.value.selection == Selection::Native)
    {
        return Err(Error::new(Code::ConfigInvalid, "`native` cannot be prebuilt")
            .at(&entry.origin)
            .help("list the archs, and set `prefer-native = true`"));
    }
    let units: Vec<_> =
        config.units.iter().filter_map(|unit| Some((unit, unit.prebuilt.as_ref()?))).collect();
    if units.is_empty() {
        return Err(Error::new(Code::ConfigInvalid, "no module has `prebuilt`")
            .at(&Origin::File(manifest.to_owned()))
            .help(
                "add `prebuilt = \"prebuilt/NAME\"` under `[package.metadata.cuda.modules.NAME]`",
            ));
    }
    // The package's name and version would reach the names of private kernels, and the processor the
    // list of PTX. The files are to be the same for every version, on every machine.
    let platform = Platform::from_here(None);
    let for_plan = Platform::from_here(Some("x86_64-unknown-linux-gnu"));
    let cargo = Cargo {
        package: String::new(),
        version: String::new(),
        manifest: manifest.to_owned(),
        out_dir: scratch.to_owned(),
        platform,
        has_links: false,
    };
    let planner = Planner::new(&env, &config, &for_plan)?;
    let tools = Tools::new(&env, &cargo, &config, &planner.toolkit)?;
    let mut compressed = config.clone();
    compressed.options.add_flag("-Xfatbin=-compress-all");

    let mut folders = Vec::new();
    for (unit, folder) in units {
        let sources = UnitSources::find(&env, &cargo, &config, unit)?;
        let plan = planner.unit(unit)?;
        let Some(chosen) =
            sources.choose(plan.as_ref(), &planner.plan)?.filter(|chosen| !chosen.is_fallback)
        else {
            return Err(Error::new(
                Code::ConfigInvalid,
                format!("{unit} cannot be prebuilt, because this list or toolkit skips it"),
            )
            .at(&folder.origin)
            .help("use a toolkit that builds it, or remove its `prebuilt`"));
        };
        let (deployments, warnings) = planner.check(&env, std::slice::from_ref(&chosen.plan))?;
        directives::warn_all(&warnings);
        let targets = chosen.plan.targets.clone();
        let build = UnitBuild::new(&cargo, &compressed, chosen, &tools)?;
        let compiled = tools.compile(&cargo, &build.jobs)?;
        let passed = build.finish(&compiled, &cargo, &planner.plan, &deployments, &tools)?;

        let mut files = Vec::new();
        for ((output, source), bytes) in
            sources.outputs.iter().zip(&passed.sources).zip(passed.binary.contents())
        {
            let job = build.jobs.iter().find(|job| job.name() == *source);
            let facts = job.map(|job| compiled.jobs[&job.output].facts.clone()).unwrap_or_default();
            files.push(IndexedFile {
                name: output.rsplit('/').next().unwrap_or(output).to_owned(),
                hash: fingerprint(bytes),
                facts,
            });
        }
        // The commit of a git include is among the options.
        let is_fetched =
            |path: &Path| env.user_cache_dir().is_some_and(|cache| path.starts_with(cache));
        // On Windows, nvcc lists a source by its full path too.
        let full = |path: &Path| config.package_dir.join(path);
        let is_source = |path: &Path| sources.sources.iter().any(|it| full(it) == full(path));
        let headers = compiled
            .jobs
            .values()
            .flat_map(|job| &job.own_files)
            .map(Path::new)
            .filter(|path| !is_source(path) && !is_fetched(path));
        let index = Index {
            toolkit: planner.toolkit.version.clone(),
            supported: planner.toolkit.targets.clone(),
            targets,
            options: options_hash(&env, &config.options_of(unit)),
            sources: sources
                .sources
                .iter()
                .map(|path| hashed(&config.package_dir, path))
                .collect::<Result<_>>()?,
            headers: headers
                .map(|path| hashed(&config.package_dir, path))
                .collect::<Result<_>>()?,
            files,
        };
        folders.push(Folder {
            path: folder.value.clone(),
            index,
            contents: passed.binary.contents().map(<[u8]>::to_vec).collect(),
        });
    }
    Ok(folders)
}

fn hashed(package_dir: &Path, path: &Path) -> Result<(u128, String)> {
    let path = path.strip_prefix(package_dir).unwrap_or(path);
    if path.is_absolute() {
        return Err(Error::new(
            Code::ConfigInvalid,
            format!(
                "`{}` is not in the package, so no other machine could check it",
                path.display()
            ),
        )
        .help("copy it into the package, or take it from a git commit in `include`"));
    }
    let parts: Vec<_> = path
        .components()
        .map(|part| part.as_os_str().to_string_lossy())
        .filter(|part| part != ".")
        .collect();
    Ok((text_hash(&files::read(&package_dir.join(path))?), parts.join("/")))
}
