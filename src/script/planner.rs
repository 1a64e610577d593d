//! Gathering the toolkit and the machine, and planning for them. `cargo fatbin plan` does the same.

use std::sync::OnceLock;

use super::cargo::Cargo;
use super::dependencies;
use crate::arch::{Platform, Selection};
use crate::config::{Config, UnitConfig, is_dev_build};
use crate::coverage::Deployment;
use crate::error::{Code, Error, Origin, Result, listed};
use crate::gpu::Machine;
use crate::plan::{Abilities, Local, PackagePlan, UnitPlan};
use crate::plan::{LocalGpu, WantedGpu};
use crate::record::{Record, UnitRecord};
use crate::sys::Env;
use crate::toolkit::{INSTALLABLE, Toolkit};

#[derive(Debug)]
pub(crate) struct Planner {
    pub toolkit: Toolkit,
    pub plan: PackagePlan,
    is_cross: bool,
    /// Probed late and once: a broken driver can take seconds, and a bad list should not wait for it.
    machine: OnceLock<Machine>,
}

/// What a build is to make.
pub(super) struct Planned {
    /// For each unit of the configuration; `None` where it is skipped.
    pub units: Vec<Option<UnitPlan>>,
    /// What their code must serve.
    pub deployments: Vec<Deployment>,
    pub warnings: Vec<String>,
}

impl Planner {
    pub fn new(env: &Env, config: &Config, platform: &Platform) -> Result<Self> {
        Planner::with_toolkit(env, config, platform, None)
    }

    /// With `None`, the toolkit is looked for.
    pub(super) fn with_toolkit(
        env: &Env,
        config: &Config,
        platform: &Platform,
        toolkit: Option<Toolkit>,
    ) -> Result<Self> {
        let from_variables = Machine::from_variables(env)?;
        let toolkit = toolkit.map_or_else(|| Toolkit::find(env, config.toolkit.as_ref()), Ok)?;
        let machine = OnceLock::new();
        let (mut native, mut preferred) = (Vec::new(), Vec::new());
        let entry =
            config.request.archs.iter().find(|entry| entry.value.selection == Selection::Native);
        let prefers_native = config.request.prefer_native.as_ref().filter(|_| !platform.is_cross());
        if entry.is_some() || prefers_native.is_some() {
            env.var("CUDA_VISIBLE_DEVICES");
            let found =
                if platform.is_cross() { from_variables } else { Machine::detect_patiently(env)? };
            native = local(&found).gpus;
            if let Some(entry) = entry.filter(|_| native.is_empty()) {
                return Err(no_native_gpu(&found, platform, &entry.origin));
            }
            // To build for the known ones alone would leave the others out.
            if !found.gpus_unknown {
                preferred.clone_from(&native);
            }
            machine.get_or_init(|| found);
        }
        let resolve = |toolkit: &Toolkit| {
            let (request, toolkit, jetson) =
                (&config.request, &abilities(toolkit), platform.has_jetsons());
            let narrow = |origin| {
                PackagePlan::narrow(request, toolkit, &preferred, origin, jetson).transpose()
            };
            prefers_native
                .and_then(narrow)
                .unwrap_or_else(|| PackagePlan::resolve(request, toolkit, &native, jetson))
        };
        let plan = resolve(&toolkit).map_err(|error| {
            if error.kind() != Code::ArchUnsupported {
                return error;
            }
            let is_allowed = |other: &Toolkit| {
                config.toolkit.iter().all(|wanted| wanted.value.matches(&other.version))
            };
            match Toolkit::all(env)
                .toolkits
                .into_iter()
                .find(|other| is_allowed(other) && resolve(other).is_ok())
            {
                Some(other) => error.help(format!(
                    "this machine has nvcc {}, which can: set NVCC={}",
                    other.release(),
                    other.nvcc.display()
                )),
                None => error,
            }
        })?;
        Ok(Planner { toolkit, plan, is_cross: platform.is_cross(), machine })
    }

    /// Plans every unit, and refuses a plan that leaves a GPU out.
    pub(super) fn plan_units(&self, env: &Env, cargo: &Cargo, config: &Config) -> Result<Planned> {
        let units: Vec<Option<UnitPlan>> =
            config.units.iter().map(|unit| self.unit(unit)).collect::<Result<_>>()?;
        let mut active: Vec<UnitPlan> = units.iter().flatten().cloned().collect();
        if config.units.is_empty() {
            active.push(self.plan.whole(&cargo.package));
        }
        let (deployments, warnings) = self.check(env, &active)?;
        let (gpus, min_driver) = (self.plan.gpus(), self.plan.request.min_driver.as_ref());
        dependencies::check(env, config, &gpus, min_driver.map(|driver| driver.value))?;
        dependencies::warn_of_other_toolkits(env, &self.toolkit.nvcc);
        dependencies::export_nvcc(cargo, &self.toolkit.nvcc);
        Ok(Planned { units, deployments, warnings })
    }

    /// The build record of these units.
    pub(super) fn record(&self, cargo: &Cargo, units: Vec<UnitRecord>) -> Record {
        let (gpus, min_driver) = self.plan.listed();
        Record {
            package: cargo.package.clone(),
            gpus,
            min_driver,
            native: self.plan.replaced.as_ref().map(|_| self.plan.gpus()).unwrap_or_default(),
            units,
            ..Record::default()
        }
    }

    /// `None` for a unit that is switched off, or is optional and skipped.
    pub fn unit(&self, unit: &UnitConfig) -> Result<Option<UnitPlan>> {
        match unit.toolkit.as_ref().filter(|wanted| !wanted.value.matches(&self.toolkit.version)) {
            _ if !unit.is_enabled => Ok(None),
None => self.plan.unit(&unit.request),
            Some(_) if unit.request.optional => Ok(None),
            Some(wanted) => Err(Error::new(Code::ToolkitNotFound, format!("{unit} needs a toolkit `{}`", wanted.value))
                .at(&wanted.origin)
                .note(format!("this is {}", self.toolkit.describe()))
                .help("set NVCC to such a toolkit; `cargo fatbin toolkit list` shows those on this machine")
                .help("or set `optional = true`, so that the unit is skipped with this one")),
        }
    }

    /// Checks the units against the required GPUs, then against this machine. Returns what the built
    /// code must be held to, and warnings.
    pub fn check(&self, env: &Env, units: &[UnitPlan]) -> Result<(Vec<Deployment>, Vec<String>)> {
        let mut deployments = self.plan.check_required(units)?;
        let mut warnings = self.plan.warnings.clone();
        warnings.extend(self.plan.exemptions(units));
        if self.plan.replaced.is_some() && !is_dev_build(env) {
            warnings.push(format!(
                "this build is for this machine's GPUs alone ({}); set FATBIN_NATIVE=0 for one to ship",
                listed(self.plan.gpus(), "and")
            ));
        }
        let policy = self.plan.request.local_gpu;
        if !self.is_cross && policy != LocalGpu::Ignore {
            let machine = match self.machine.get() {
                Some(machine) => machine,
                None => Machine::detect(env).map(|found| self.machine.get_or_init(|| found))?,
            };
            let (served, more) = self.plan.check_local(units, &local(machine))?;
            // Under "warn", not even the built code may fail for this machine's sake.
            deployments.extend(served.into_iter().filter(|_| policy != LocalGpu::Warn));
            warnings.extend(more);
            warnings.extend(
                machine
                    .start_failure
                    .iter()
                    .filter(|_| !machine.gpus.is_empty())
                    .map(|why| format!("nothing will run on this machine: {why}")),
            );
            if machine.gpus_unknown {
                warnings.push(
                    [
                        &["not every GPU of this machine could be checked".to_owned()],
                        &machine.problems[..],
                    ]
                    .concat()
                    .join("; "),
                );
            }
        }
        Ok((deployments, warnings))
    }
}

fn abilities(toolkit: &Toolkit) -> Abilities {
    Abilities {
        release: toolkit.release(),
        targets: toolkit.targets.clone(),
        identity: toolkit.describe(),
        installable: INSTALLABLE,
    }
}

fn local(machine: &Machine) -> Local {
    let wanted = |gpu: &crate::gpu::Gpu| WantedGpu {
        capability: gpu.capability,
        name: gpu.name.clone(),
        origin: machine.gpus_origin.clone(),
    };
    Local {
        gpus: machine.gpus.iter().map(wanted).collect(),
        driver: machine.driver,
        jit: machine.jit,
        driver_origin: machine.driver_origin.clone(),
        has_required_gpus: machine.driver_origin.is_some()
            && machine.gpus_origin.is_none()
            && machine.gpus.is_empty(),
    }
}

fn no_native_gpu(machine: &Machine, platform: &Platform, origin: &Origin) -> Error {
    let why = if platform.is_cross() {
        format!("this build is for {}", platform.target)
    } else if machine.gpus_unknown {
        "they could not be identified".to_owned()
    } else {
        "none was found".to_owned()
    };
    let error = Error::new(
        Code::GpuNotFound,
        format!("`native` stands for this machine's GPUs, but {why}"),
    )
    .at(origin);
    let error = machine.gpus_origin.iter().fold(error, Error::at);
    machine.problems.iter().fold(error, Error::note).help(
        "name the architectures, as in FATBIN_ARCHS=80,90, or the GPUs, as in FATBIN_GPUS=H100",
    )
}
