//! Making units' files from their sources: compiling, assembling PTX, or taking device code as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::code::SourceTexts;
use super::context::Context;
use super::tools::Tools;
use super::unit_sources::{Chosen, UnitSources};
use crate::arch::Image;
use crate::compile::{
    Cache, Compiled, CompiledJob, DeviceCode, Job, JobTemplate, OutputKind, cubin_arch,
};
use crate::config::{Fetch, Options, UnitKind, is_device_code};
use crate::error::{Code, Error, Origin, Result};
use crate::link;
use crate::plan::{PackagePlan, PtxPolicy};
use crate::read::Binary;
use crate::sys::files;
use crate::verify::{Findings, Provenance, Source, UnitFile, UnitFiles};

pub(super) struct Made {
    pub units: Vec<UnitFiles>,
    /// For each unit's name, the files that its compilations read, and their cache keys.
    pub jobs: BTreeMap<String, Vec<CompiledJob>>,
}

impl Made {
    /// Evicts the results of faulty units from the cache, so that the next build compiles them
    /// again.
    pub fn forget_faulty(&self, cache: &Cache, findings: &Findings) {
        for job in findings.faulty_units.iter().filter_map(|name| self.jobs.get(name)).flatten() {
            for &key in &job.keys {
                cache.forget(key);
            }
        }
    }
}

/// Makes the units' files, compiling all their sources in one batch. `tools` may be `None` if every
/// source is a `.fatbin`.
pub(super) fn from_sources(
    context: &Context,
    units: &[Chosen<'_>],
    tools: Option<&Tools>,
    package: &PackagePlan,
    findings: &mut Findings,
) -> Result<Made> {
    let (mut jobs, mut compiled) = (vec![Vec::new(); units.len()], Compiled::default());
    if let Some(tools) = tools {
        jobs = units
            .iter()
            .map(|unit| jobs_of(context, unit, tools, package))
            .collect::<Result<_>>()?;
        compiled = tools.compile(context, &jobs.concat(), findings)?;
    }
    let mut made = Made { units: Vec::new(), jobs: BTreeMap::new() };
    for (unit, jobs) in units.iter().zip(jobs) {
        let results =
            Vec::from_iter(jobs.iter().filter_map(|job| compiled.jobs.remove(&job.output)));
        let is_library = unit.config.kind == UnitKind::Lib;
        let mut texts = SourceTexts::new(&context.config.package_dir, &jobs, &unit.plan.scope);
        let sources = jobs.iter().zip(&results).map(|(job, result)| Source {
            name: job.name(),
            member: job.output.file_name().map(|name| name.to_string_lossy().into_owned()),
            is_cuda: job.is_cuda_file() || job.output_kind == OutputKind::Fatbin,
            facts: result.facts.clone(),
            code: is_library.then(|| {
                let read = result.own_files.iter().map(Path::new);
                texts.fingerprint(&Vec::from_iter(read.chain([&*job.source])))
            }),
        });
        let files = match (unit.config.kind, tools) {
            (UnitKind::Lib, Some(Tools { compiler, .. })) => {
                let (name, cargo) = (&unit.plan.name, &context.cargo);
                let (archive, warnings) =
                    link::archive(name, &jobs, &cargo.work_dir(name), compiler, &cargo.platform)?;
                findings.notices.push(warnings.trim().to_owned());
                vec![UnitFile::new(
                    &unit.outputs[0],
                    archive,
                    sources.collect(),
                    Provenance::Compiled,
                )]
            }
            _ => module_files(context, unit, jobs.iter().zip(sources), tools, package)?,
        };
        // Only the package's own files count. An outside header, such as CUTLASS's, defines kernels
        // that a library of host code need not use.
        let read = results.iter().flat_map(|result| &result.own_files).map(Path::new);
        let mut own =
            read.filter(|path| path.is_relative()).chain(unit.sources.iter().map(PathBuf::as_path));
        let defines_no_kernel = is_library && !own.any(|path| texts.defines_kernel(path));
        made.units.push(UnitFiles { defines_no_kernel, ..unit.with_files(context, files) });
        made.jobs.insert(unit.plan.name.clone(), results);
    }
    Ok(made)
}

/// The options of the package and the unit, with the flag that `compress` stands for.
fn options_of(context: &Context, unit: &Chosen<'_>) -> Options {
    let mut options = context.config.options_of(unit.config);
    let is_wanted = !context.config.is_uncompressed && !options.sets_compression(&context.env);
    if is_wanted || context.is_prebuilding() {
        // This is LZ4 up to CUDA 12.9 and zstd from 13.0, so any driver that runs the code can read it.
        let origin = Origin::File(context.cargo.manifest.clone());
        options.flags.push(origin.of("-Xfatbin=-compress-all".to_owned()));
    }
    options
}

/// A compile job for each of the unit's sources that is not device code already.
fn jobs_of(
    context: &Context,
    unit: &Chosen<'_>,
    tools: &Tools,
    package: &PackagePlan,
) -> Result<Vec<Job>> {
    let Context { env, cargo, config, .. } = context;
    let work_dir = cargo.work_dir(&unit.plan.name);
    files::fresh_dir(&work_dir)?;
    let mut options = options_of(context, unit);
    options.include.extend(link::vendor_headers(&tools.compiler, &cargo.platform, &config.link));
    options.locate_headers(env, &config.package_dir, Fetch::IfMissing, Err)?;
    // A new header can hide one that is further along the search path.
    for folder in &options.include {
        context.watch_folder(&folder.value);
    }
    // The package's name and version become part of the symbols of private kernels. A prebuilt
    // module omits them, so that it is the same for every version. A library keeps them, because
    // its symbols must differ from those of other crates.
    let (is_shipped, is_library) = (context.is_prebuilding(), unit.config.kind == UnitKind::Lib);
    let is_nameless = is_shipped && !is_library;
    let template = JobTemplate {
        package: if is_nameless { "" } else { &cargo.package },
        version: if is_nameless { "" } else { &cargo.version },
        package_dir: &config.package_dir,
        out_dir: &cargo.out_dir,
        work_dir: &work_dir,
        unit: &unit.plan.name,
        output_kind: OutputKind::of(unit.config),
        targets: &unit.plan.targets,
        // The users of a prebuilt library may ask for any GPU, including one that gets its PTX.
        serves_by_ptx: is_library && (is_shipped || package.serves_by_ptx(&unit.plan)),
        reads_signatures: unit.config.bindings.is_some(),
        is_shipped,
        options,
    };
    let to_compile = unit.sources.iter().filter(|source| !is_device_code(source));
    Ok(template.jobs(&to_compile.cloned().collect::<Vec<_>>()))
}

/// One fatbin for each source. `compiled` has the sources that are not device code, in their order.
fn module_files<'a>(
    context: &Context,
    unit: &Chosen<'_>,
    mut compiled: impl Iterator<Item = (&'a Job, Source)>,
    tools: Option<&Tools>,
    package: &PackagePlan,
) -> Result<Vec<UnitFile>> {
    let mut todo = Vec::new();
    for (path, output) in unit.sources.iter().zip(&unit.outputs) {
        todo.push((path, output, if is_device_code(path) { None } else { compiled.next() }));
    }
    let flags = Vec::from_iter(options_of(context, unit).flags.into_iter().map(|flag| flag.value));
    let file = |(path, output, compiled): &(&PathBuf, &String, Option<(&Job, Source)>)| {
        if let Some((job, source)) = compiled {
            let sources = vec![Source { member: None, ..source.clone() }];
            return Ok(UnitFile::new(
                output,
                files::read(&job.output)?,
                sources,
                Provenance::Compiled,
            ));
        }
        let bytes = files::read(&context.config.package_dir.join(path))?;
        let code = || {
            let Tools { compiler, cache, .. } = tools.ok_or_else(|| needs_fatbinary(path))?;
            Ok::<_, Error>(DeviceCode {
                compiler,
                cache,
                source: path,
                scratch: context.cargo.work_dir(&unit.plan.name).join(files::random_name()),
                targets: &unit.plan.targets,
                flags: &flags,
                keeps_ptx: package.request.ptx != PtxPolicy::None
                    || !unit.plan.targets.ptx.is_empty(),
            })
        };
        let mut source = Source { name: context.cargo.source_name(path), ..Source::default() };
        let (fatbin, provenance) = if path.extension() == Some("ptx".as_ref()) {
            let (fatbin, facts) = code()?.assemble(&bytes)?;
            source.facts = facts;
            (fatbin, Provenance::Assembled)
        } else if let Some(arch) = cubin_arch(path, &bytes)? {
            (code()?.wrap(&bytes, arch)?, Provenance::Given)
        } else {
            (bytes, Provenance::Given)
        };
        Ok(UnitFile::new(output, fatbin, vec![source], provenance))
    };
    match tools {
        Some(tools) => tools.pool.map(&todo, file),
        None => todo.iter().map(file).collect(),
    }
}

fn needs_fatbinary(cubin: &Path) -> Error {
    let what =
        format!("`{}` must be put in a fatbin, and no toolkit here can do that", cubin.display());
    Error::new(Code::ToolkitNotFound, what)
        .help("give a `.fatbin`, which needs no toolkit, or run `cargo fatbin doctor` to see what is missing")
}

/// The first image of each container in the units' `.cubin` and `.fatbin` sources, with the toolkit
/// that made it. A damaged file is skipped here, and reported when the unit is verified.
pub(super) fn given_images(context: &Context, units: &[&UnitSources<'_>]) -> Vec<Image> {
    let mut images = Vec::new();
    for source in units.iter().flat_map(|unit| &unit.sources) {
        let Ok(binary) = Binary::open(&context.config.package_dir.join(source)) else { continue };
        for container in binary.containers().unwrap_or_default() {
            images.extend(container.glance(0));
        }
    }
    images
}
