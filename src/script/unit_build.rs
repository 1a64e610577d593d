//! One unit's way through the pipeline: its sources, its jobs, its files, and their verification.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::cargo::Cargo;
use super::directives;
use super::outputs::{self, PassedUnit};
use super::tools::Tools;
use crate::compile::{Compiled, Job, JobTemplate, Product};
use crate::config::{Allowance, Config, Sources, UnitConfig, UnitKind};
use crate::coverage::Deployment;
use crate::error::{Code, Error, Result};
use crate::plan::{PackagePlan, UnitPlan};
use crate::read::{Binary, Container};
use crate::record::UnitRecord;
use crate::sys::{Env, files};
use crate::verify::ContainerSource;
use crate::{link, verify};

const GAP_FIX: &str = "look for what changes nvcc's output: `flags`, NVCC_PREPEND_FLAGS, NVCC_APPEND_FLAGS, or a wrapper";

/// A unit with its files found. One that the build script has switched off has none.
pub(super) struct UnitSources<'a> {
    pub config: &'a UnitConfig,
    pub sources: Vec<PathBuf>,
    /// Relative to `OUT_DIR`.
    pub outputs: Vec<String>,
}

impl<'a> UnitSources<'a> {
    pub fn find(env: &Env, cargo: &Cargo, config: &Config, unit: &'a UnitConfig) -> Result<Self> {
        if !unit.is_enabled {
            return Ok(UnitSources { config: unit, sources: Vec::new(), outputs: Vec::new() });
        }
        let Sources { files: sources, folders, warnings } =
            Sources::find(unit, &config.package_dir)?;
        directives::suspect(warnings);
        for source in &sources {
            env.watch(&config.package_dir.join(source));
        }
        for folder in &folders {
            if !watch_folder(env, cargo, &config.package_dir.join(folder)) {
                directives::warn(&format!(
                    "a new source for {unit} will go unnoticed until something else changes, because Cargo cannot \
                     watch a folder that holds the target folder; move the sources into a folder of their own"
                ));
            }
        }
        // A new header can hide one that is further along the search path.
        for folder in config.options.include.iter().chain(&unit.options.include) {
            watch_folder(env, cargo, &config.package_dir.join(&folder.value));
        }
        Ok(UnitSources { config: unit, outputs: outputs::names(unit, &sources)?, sources })
    }
}

/// Says whether the folder could be watched.
fn watch_folder(env: &Env, cargo: &Cargo, folder: &Path) -> bool {
    let holds_output = files::holds(folder, &cargo.out_dir);
    if !holds_output {
        env.watch(folder);
    }
    !holds_output
}

/// A unit that is to be built.
pub(super) struct UnitBuild<'a> {
    pub sources: &'a UnitSources<'a>,
    plan: &'a UnitPlan,
    pub jobs: Vec<Job>,
}

impl<'a> UnitBuild<'a> {
    pub fn new(
        cargo: &Cargo,
        config: &Config,
        sources: &'a UnitSources<'a>,
        plan: &'a UnitPlan,
        tools: &Tools,
    ) -> Result<Self> {
        let work_dir = cargo.work_dir(&plan.name);
        files::fresh_dir(&work_dir)?;
        let mut options = config.options.clone();
        options.extend(&sources.config.options);
        let template = JobTemplate {
            package: &cargo.package,
            version: &cargo.version,
            package_dir: &config.package_dir,
            out_dir: &cargo.out_dir,
            work_dir: &work_dir,
            unit: &plan.name,
            product: Product::of(sources.config),
            targets: &plan.targets,
            shares_ptx: tools.settings.shares_ptx,
            options,
        };
        Ok(UnitBuild { sources, plan, jobs: template.jobs(&sources.sources) })
    }

    /// The unit's files in memory: a library's archive, or a module's fatbins, named as their jobs' outputs.
    pub fn link(&self, cargo: &Cargo, tools: &Tools) -> Result<Binary> {
        let name = &self.plan.name;
        if self.sources.config.kind == UnitKind::Module {
            let read = |job: &Job| Ok((Some(member_name(job)), files::read(&job.output)?));
            return Ok(Binary::in_memory(
                cargo.out_dir.join(name),
                self.jobs.iter().map(read).collect::<Result<_>>()?,
            ));
        }
        let (archive, warnings) = link::archive(
            name,
            &self.jobs,
            &cargo.work_dir(name),
            &tools.compiler,
            &cargo.platform,
        )?;
        directives::warn(warnings.trim());
        Ok(Binary::in_memory(cargo.out_dir.join(&self.sources.outputs[0]), vec![(None, archive)]))
    }

    pub fn verify(
        &self,
        binary: Binary,
        compiled: &Compiled,
        cargo: &Cargo,
        package: &PackagePlan,
        deployments: &[Deployment],
        tools: &Tools,
    ) -> Result<PassedUnit> {
        let containers = binary.containers()?;
        let sources = self.sources_of(&containers, compiled)?;
        let scratch = cargo.work_dir(".ptx");
        let verified = tools.verifier(&scratch, deployments, GAP_FIX).verify(
            self.plan,
            &binary,
            &containers,
            &sources,
        )?;
        directives::suspect(verified.warnings);
        let required = &self.sources.config.request.required_kernels;
        verify::check_required_kernels(package, self.plan, &verified.program, required)?;
        directives::suspect(verify::empty_kernels(package, self.plan, &verified.program));
        drop(containers);
        let record = UnitRecord {
            name: self.plan.name.clone(),
            scope: self.plan.scope.clone(),
            files: self.sources.outputs.clone(),
            containers: verified.containers,
        };
        Ok(PassedUnit { record, binary, sources: self.jobs.iter().map(Job::name).collect() })
    }

    /// The source that each container came from.
    fn sources_of(
        &self,
        containers: &[Container<'_>],
        compiled: &Compiled,
    ) -> Result<Vec<ContainerSource>> {
        let by_member: BTreeMap<String, &Job> =
            self.jobs.iter().map(|job| (member_name(job), job)).collect();
        let source_of = |container: &Container<'_>| {
            let member =
                container.member.as_deref().and_then(|path| path.rsplit(['/', '\\']).next());
            let job = member.and_then(|member| by_member.get(member));
            match job {
                Some(job) => ContainerSource {
                    name: job.name(),
                    idle_kernels: compiled.jobs[&job.output].idle_kernels.clone(),
                },
                None => ContainerSource {
                    name: link::DEVICE_LINK.to_owned(),
                    ..ContainerSource::default()
                },
            }
        };
        let sources: Vec<ContainerSource> = containers.iter().map(source_of).collect();
        // Even a source without kernels gives a container, so one that gives none has lost its code.
        let found: BTreeSet<&String> = sources.iter().map(|source| &source.name).collect();
        let has_device_code = |job: &&Job| job.is_cuda_file() || job.product == Product::Fatbin;
        match self
            .jobs
            .iter()
            .filter(has_device_code)
            .map(Job::name)
            .find(|name| !found.contains(name))
        {
            Some(name) => Err(Error::new(
                Code::CoverageGap,
                format!("no device code can be found in what was made from `{name}`"),
            )
            .note("host link-time optimisation (`-flto`) hides it, and breaks the link")
            .help(GAP_FIX)),
            None => Ok(sources),
        }
    }
}

/// The checks on the host code of the libraries. `passed` has one for each of `units`.
pub(super) fn check_host_code(
    units: &[UnitBuild<'_>],
    passed: &[PassedUnit],
    deployments: &[Deployment],
    allowed: &[Allowance],
) -> Result<()> {
    let (mut libraries, mut sources) = (Vec::new(), BTreeMap::new());
    for (unit, PassedUnit { record, binary, .. }) in units.iter().zip(passed) {
        if unit.sources.config.kind == UnitKind::Lib {
            for job in &unit.jobs {
                let error = verify::unregistered_launches(&job.name(), &files::read(&job.output)?);
                directives::refuse_unless_allowed(error, Allowance::UnregisteredLaunch, allowed)?;
                sources.insert((job.unit.clone(), member_name(job)), job.name());
            }
            libraries.push(verify::Library { name: format!("`{}`", record.name), record, binary });
        }
    }
    let gpus: Vec<_> = deployments.iter().map(|deployment| deployment.gpu).collect();
    for (index, one) in libraries.iter().enumerate() {
        for other in &libraries[index + 1..] {
            directives::refuse_unless_allowed(
                verify::shared_launcher(one, other, &gpus)?,
                Allowance::SharedLauncher,
                allowed,
            )?;
        }
    }
    directives::suspect(verify::duplicate_symbols(&libraries, |unit, member| {
        sources.get(&(unit.to_owned(), member.to_owned())).cloned()
    }));
    Ok(())
}

fn member_name(job: &Job) -> String {
    job.output.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
