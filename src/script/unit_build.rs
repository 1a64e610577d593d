//! One unit's way through the pipeline: its jobs, its files, and their verification.

use std::collections::{BTreeMap, BTreeSet};

use super::cargo::Cargo;
use super::outputs::PassedUnit;
use super::tools::Tools;
use super::unit_sources::{Chosen, watch_folder};
use super::{device_code, directives};
use crate::compile::{Compiled, Job, JobTemplate, OutputKind};
use crate::config::{Allowance, Config, Fetch, UnitKind, is_device_code};
use crate::coverage::Deployment;
use crate::error::{Code, Error, Result};
use crate::plan::PackagePlan;
use crate::read::{Binary, Container};
use crate::record::{self, UnitRecord};
use crate::sys::files;
use crate::verify::ContainerSource;
use crate::{link, verify};

const GAP_FIX: &str = "look for what changes nvcc's output: `flags`, NVCC_PREPEND_FLAGS, NVCC_APPEND_FLAGS, or a wrapper";

/// A unit that is to be built.
pub(super) struct UnitBuild<'a> {
    pub chosen: Chosen<'a>,
    /// One for each source that is not device code already.
    pub jobs: Vec<Job>,
    flags: Vec<String>,
}

impl<'a> UnitBuild<'a> {
    pub fn new(cargo: &Cargo, config: &Config, chosen: Chosen<'a>, tools: &Tools) -> Result<Self> {
        let (env, plan) = (&tools.compiler.env, &chosen.plan);
        let work_dir = cargo.work_dir(&plan.name);
        files::fresh_dir(&work_dir)?;
        let mut options = config.options_of(chosen.config);
        options.include.extend(link::vendor_headers(
            &tools.compiler,
            &cargo.platform,
            &config.link,
        ));
        options.locate_headers(env, &config.package_dir, Fetch::IfMissing, Err)?;
        // A new header can hide one that is further along the search path.
        for folder in &options.include {
            watch_folder(env, cargo, &config.package_dir.join(&folder.value));
        }
        let flags = options.flags.iter().map(|flag| flag.value.clone()).collect();
        let template = JobTemplate {
            package: &cargo.package,
            version: &cargo.version,
            package_dir: &config.package_dir,
            out_dir: &cargo.out_dir,
            work_dir: &work_dir,
            unit: &plan.name,
            output_kind: OutputKind::of(chosen.config),
            targets: &plan.targets,
            is_shipped: false,
            options,
        };
        let to_compile = chosen.sources.iter().filter(|source| !is_device_code(source));
        let jobs = template.jobs(&to_compile.cloned().collect::<Vec<_>>());
        Ok(UnitBuild { chosen, jobs, flags })
    }

    /// Makes the unit's files from its jobs' outputs, and verifies them.
    pub fn finish(
        &self,
        compiled: &Compiled,
        cargo: &Cargo,
        package: &PackagePlan,
        deployments: &[Deployment],
        tools: &Tools,
    ) -> Result<PassedUnit> {
        let Chosen { config, plan, outputs, is_fallback, .. } = &self.chosen;
        let binary = self.link(cargo, tools)?;
        let containers = binary.containers()?;
        let sources = self.sources_of(&containers, compiled)?;
        let has_device_code_files = self.jobs.len() < self.chosen.sources.len();
        let is_rightly_empty = (*is_fallback || has_device_code_files)
            && containers.iter().all(|container| container.is_stub());
        let mut record = UnitRecord {
            name: plan.name.clone(),
            scope: plan.scope.clone(),
            files: outputs.clone(),
            containers: Vec::new(),
        };
        let mut program = None;
        if !is_rightly_empty {
            let scratch = cargo.work_dir(".ptx");
            let verifier = tools.verifier(&scratch, deployments, GAP_FIX);
            let verified = verifier.verify(plan, &binary, &containers, &sources)?;
            directives::suspect(verified.warnings);
            directives::suspect(verify::empty_kernels(package, plan, &verified.program));
            (record.containers, program) = (verified.containers, Some(verified.program));
        }
        drop(containers);
        let sources = self.jobs.iter().map(Job::name).collect();
        let mut passed = PassedUnit { record, binary, sources, is_fallback: *is_fallback };
        if has_device_code_files {
            device_code::add(
                &mut passed,
                &self.chosen,
                &self.flags,
                cargo,
                package,
                deployments,
                tools,
            )?;
            program = Some(record::program([(&*passed.record.containers, &plan.scope)]));
        }
        if let Some(program) = program.filter(|_| !is_fallback) {
            verify::check_required_kernels(
                package,
                plan,
                &program,
                &config.request.required_kernels,
            )?;
        }
        Ok(passed)
    }

    /// The unit's files in memory: a library's archive, or a module's fatbins, named as their jobs' outputs.
    fn link(&self, cargo: &Cargo, tools: &Tools) -> Result<Binary> {
        let name = &self.chosen.plan.name;
        if self.chosen.config.kind == UnitKind::Module {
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
        Ok(Binary::in_memory(cargo.out_dir.join(&self.chosen.outputs[0]), vec![(None, archive)]))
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
                    facts: compiled.jobs[&job.output].facts.clone(),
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
        let has_device_code =
            |job: &&Job| job.is_cuda_file() || job.output_kind == OutputKind::Fatbin;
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
    compiled: &Compiled,
    deployments: &[Deployment],
    allowed: &[Allowance],
) -> Result<()> {
    let (mut libraries, mut sources) = (Vec::new(), BTreeMap::new());
    for (unit, PassedUnit { record, binary, .. }) in units.iter().zip(passed) {
        if unit.chosen.config.kind == UnitKind::Lib {
            for job in &unit.jobs {
                let error =
                    verify::unregistered_launches(&job.name(), &compiled.jobs[&job.output].facts);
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
