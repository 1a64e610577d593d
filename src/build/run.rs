//! The steps of a build, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::generate::{self, Generated};
use super::job::{self, Job, Product};
use super::read_back::{self, Built};
use super::session::Session;
use super::{archive, compile, files, link, outputs, place};
use crate::config::{Config, Sources, UnitConfig, UnitKind};
use crate::error::{Code, Error, Result, Sourced};
use crate::host::Host;
use crate::plan::{Check, UnitPlan};
use crate::read::{self, Container};
use crate::record::{ContainerRecord, UnitRecord};
use crate::verify;

const GAP_FIX: &str = "look for what changes nvcc's output: `flags`, NVCC_PREPEND_FLAGS, NVCC_APPEND_FLAGS, or a wrapper";

/// A unit of the manifest or the build script, with its files found.
pub(super) struct Wanted<'a> {
    pub config: &'a UnitConfig,
    /// The build script has not switched it off.
    pub is_enabled: bool,
    pub sources: Sources,
    /// Its outputs, relative to `OUT_DIR`.
    pub files: Vec<String>,
}

impl<'a> Wanted<'a> {
    pub fn find(
        host: &Host,
        cargo: &Cargo,
        config: &'a Config,
        unit: &'a UnitConfig,
        is_enabled: bool,
    ) -> Result<Self> {
        if !is_enabled {
            return Ok(Wanted {
                config: unit,
                is_enabled,
                sources: Sources::default(),
                files: Vec::new(),
            });
        }
        let sources = Sources::find(unit, &config.package_dir)?;
        sources.files.iter().for_each(|file| host.watch(&config.package_dir.join(file)));
        for folder in &sources.folders {
            if !watch_folder(host, cargo, &config.package_dir.join(folder)) {
                directives::warn(&format!(
                    "a new source for {unit} will go unnoticed until something else changes, because Cargo cannot \
                     watch a folder that holds the target folder; move the sources into a folder of their own"
                ));
            }
        }
        // A new header can hide one that is further along the search path.
        for folder in config.options.include.iter().chain(&unit.options.include) {
            watch_folder(host, cargo, &config.package_dir.join(&folder.value));
        }
        Ok(Wanted { config: unit, is_enabled, files: outputs::files_of(unit, &sources)?, sources })
    }
}

/// Says whether the folder could be watched.
fn watch_folder(host: &Host, cargo: &Cargo, folder: &Path) -> bool {
    let holds_output = files::holds(folder, &cargo.out_dir);
    if !holds_output {
        host.watch(folder);
    }
    !holds_output
}

/// A unit that has been built and has passed.
struct Proven {
    built: Vec<Built>,
    /// For each file.
    containers: Vec<Vec<ContainerRecord>>,
}

/// Builds the units that have a plan. Nothing reaches its final place, and Cargo hears of nothing,
/// until every unit has passed.
pub(super) fn build(
    session: &Session,
    config: &Config,
    units: &[(Wanted<'_>, Option<UnitPlan>)],
    checks: &[Check],
) -> Result<()> {
    let cargo = &session.cargo;
    let active: Vec<(&Wanted, &UnitPlan)> =
        units.iter().filter_map(|(unit, plan)| Some((unit, plan.as_ref()?))).collect();
    let libs: Vec<&UnitConfig> = active
        .iter()
        .map(|(unit, _)| unit.config)
        .filter(|unit| unit.kind == UnitKind::Lib)
        .collect();
    let mut link_lines = Vec::new();
    if !libs.is_empty() {
        link_lines.push(Directive::LinkSearch(cargo.out_dir.clone()));
        link_lines
            .extend(libs.iter().map(|lib| Directive::LinkLib(format!("static={}", lib.name()))));
        link_lines.extend(link::runtime(session, config.cudart, libs.iter().any(|lib| lib.rdc))?);
    }

    let jobs: Vec<Vec<Job>> = active
        .iter()
        .map(|(unit, plan)| jobs_of(session, config, unit, plan))
        .collect::<Result<_>>()?;
    let keys = compile::compile_all(session, &jobs.concat())?;
    let proven = active
        .iter()
        .zip(&jobs)
        .map(|((unit, plan), jobs)| prove(session, unit, plan, jobs, checks));
    let proven = proven.collect::<Result<Vec<_>>>().inspect_err(|error| {
        // A launcher or a wrapper that erred once must get another try.
        if matches!(error.kind(), Code::CoverageGap | Code::BinaryInvalid) {
            keys.into_iter().for_each(|key| session.cache.forget(key));
        }
    });
    let mut proven = proven?.into_iter();

    let (mut record, mut generated) = (session.record(), Vec::new());
    for (unit, plan) in units {
        let name = unit.config.name().to_owned();
        let mut found = Vec::new();
        outputs::remove_stale(cargo, &name, if plan.is_some() { &unit.files } else { &[] })?;
        if let Some((plan, Proven { built, containers })) =
            plan.as_ref().and_then(|plan| Some((plan, proven.next()?)))
        {
            built.iter().try_for_each(|file| files::write(&file.path, &file.bytes))?;
            files::remove(&cargo.work_dir(&name))?;
            record.units.push(UnitRecord {
                name: name.clone(),
                scope: plan.scope.clone(),
                files: unit.files.clone(),
                containers: containers.concat(),
            });
            link_lines.push(Directive::UnitBuilt(name.clone()));
            found = unit.files.iter().cloned().zip(containers).collect();
        }
        generated.push(Generated { name, kind: unit.config.kind, files: found });
    }
    files::write(
        &cargo.out_dir.join(outputs::GENERATED_RUST),
        generate::rust(&generated, None).as_bytes(),
    )?;
    outputs::write_record(cargo, record)?;
    directives::emit(link_lines);
    Ok(())
}

fn jobs_of(
    session: &Session,
    config: &Config,
    unit: &Wanted<'_>,
    plan: &UnitPlan,
) -> Result<Vec<Job>> {
    let cargo = &session.cargo;
    let dir = cargo.work_dir(&plan.name);
    files::fresh_dir(&dir)?;
    let mut options = config.options.clone();
    options.extend(&unit.config.options);
    let spelled = |path: &Path| place::spelling(path, &config.package_dir, &cargo.out_dir);
    for Sourced { value: folder, .. } in &mut options.include {
        // nvcc loses an include folder with an apostrophe, which the absolute path may have.
        if let Some(spelled) =
            Some(spelled(folder)).filter(|new| !new.to_string_lossy().contains('\''))
        {
            *folder = spelled;
        }
    }
    let (product, args) = (Product::of(unit.config), job::arguments(&options));
    let extension = if product == Product::Fatbin { "fatbin" } else { "o" };
    let job = |source: &PathBuf| Job {
        unit: plan.name.clone(),
        source: spelled(source),
        output: dir.join(Job::output_name(&spelled(source), &cargo.out_dir, extension)),
        product,
        targets: plan.targets.clone(),
        shares_ptx: session.settings.shares_ptx,
        args: args.clone(),
    };
    Ok(unit.sources.files.iter().map(job).collect())
}

/// Makes a unit's files from its jobs' outputs, and reads them back.
fn prove(
    session: &Session,
    unit: &Wanted<'_>,
    plan: &UnitPlan,
    jobs: &[Job],
    checks: &[Check],
) -> Result<Proven> {
    let contents = match unit.config.kind {
        UnitKind::Lib => vec![archive::make(session, &plan.name, jobs)?],
        UnitKind::Module => {
            jobs.iter().map(|job| files::read(&job.output)).collect::<Result<_>>()?
        }
    };
    let built = unit
        .files
        .iter()
        .zip(contents)
        .map(|(file, bytes)| Built { path: session.cargo.out_dir.join(file), bytes });
    let built: Vec<Built> = built.collect();

    let by_member: BTreeMap<_, _> =
        jobs.iter().filter_map(|job| Some((job.output.file_name()?, job))).collect();
    let job_of = |file: usize, container: &Container<'_>| match &container.member {
        Some(member) => by_member.get(Path::new(member).file_name()?).copied(),
        None => jobs.get(file),
    };
    let name_of = |job: &Job| job.name(&session.cargo.out_dir);
    let source_of = |file, container: &Container<'_>| {
        job_of(file, container).map_or(archive::DEVICE_LINK.to_owned(), name_of)
    };
    let containers = read_back::inspect(session, plan, &built, source_of)?;

    // Even a source without kernels gives a container, so one that gives none has lost its code.
    let mut seen = BTreeSet::new();
    for (index, file) in built.iter().enumerate() {
        seen.extend(
            read::containers(&file.bytes)?
                .iter()
                .filter_map(|container| Some(job_of(index, container)?.output.clone())),
        );
    }
    if let Some(job) = jobs.iter().find(|job| {
        (job.is_cuda_file() || job.product == Product::Fatbin) && !seen.contains(&job.output)
    }) {
        return Err(Error::new(
            Code::CoverageGap,
            format!("no device code can be found in what was made from `{}`", name_of(job)),
        )
        .note("host link-time optimisation (`-flto`) hides it, and breaks the link")
        .help(GAP_FIX));
    }

    let all = containers.concat();
    read_back::hold_to_plan(plan, &all, checks, GAP_FIX)?;
    verify::check_required_kernels(
        &session.setup.plan,
        plan,
        &all,
        &unit.config.request.required_kernels,
    )?;
    Ok(Proven { built, containers })
}
