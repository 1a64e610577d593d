//! Gathering the toolkit and the machine, and planning for them. `cargo fatbin plan` does the same.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::arch::{Arch, Capability, CudaVersion, Image, ImageKind, Platform, Selection, Variant};
use crate::config::{Config, UnitConfig, is_dev_build};
use crate::error::{Code, Error, Origin, Result, listed};
use crate::gpu::Machine;
use crate::plan::{
    Abilities, Deployments, LocalGpu, PackagePlan, UnitPlan, WantedGpu, named_archs,
};
use crate::record::{Record, UnitRecord};
use crate::sys::Env;
use crate::toolkit::{DEFAULT_RELEASE, Toolkit, release_of};

#[derive(Debug)]
pub(crate) struct Planner {
    pub plan: PackagePlan,
    /// The version of the nvcc that the plan is for.
    version: semver::Version,
    is_cross: bool,
    /// This machine, detected at most once and as late as possible. A broken driver can take
    /// seconds, and an error in the list should not wait for that.
    machine: OnceLock<Machine>,
}

impl Planner {
    /// Plans for this machine's toolkit.
    pub fn find(env: &Env, config: &Config, platform: &Platform) -> Result<(Self, Toolkit)> {
        Machine::from_variables(env)?;
        let toolkit = Toolkit::find(env, config.toolkit.as_ref())?;
        let machine = native_machine(env, config, platform)?;
        let plan_for = |toolkit: &Toolkit| {
            let (release, targets) = (toolkit.release(), toolkit.targets.clone());
            let abilities = Abilities { release, targets, identity: toolkit.describe() };
            Planner::on_machine(config, platform, machine.clone(), &toolkit.version, &abilities)
        };
        // `cargo install` skips the archs that this toolkit lacks. Rerun every time, so that a
        // later build in the same target folder does not reuse that smaller result.
        if config.is_being_installed
            && named_archs(&config.request.archs).any(|(arch, _)| !toolkit.targets.contains(&arch))
        {
            env.rerun_always(&config.package_dir.join("Cargo.toml"));
        }
        match plan_for(&toolkit) {
            Ok(planner) => Ok((planner, toolkit)),
            Err(error) if error.kind() == Code::ArchUnsupported => {
                let is_allowed = |other: &Toolkit| {
                    config.toolkit.iter().all(|wanted| wanted.value.matches(&other.version))
                };
                let mut others = Toolkit::all(env).toolkits.into_iter();
                Err(match others.find(|other| is_allowed(other) && plan_for(other).is_ok()) {
                    Some(other) => error.help(format!(
                        "this machine has nvcc {}, which can build this list: set NVCC={}",
                        other.release(),
                        other.nvcc.display()
                    )),
                    None => error,
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Plans for the nvcc that made some files, which need not be on this machine.
    pub(super) fn for_other_toolkit(
        env: &Env,
        config: &Config,
        platform: &Platform,
        version: semver::Version,
        targets: BTreeSet<Arch>,
    ) -> Result<Self> {
        let identity = format!("nvcc {version}, which made the files");
        let abilities = Abilities { release: release_of(&version), targets, identity };
        let machine = native_machine(env, config, platform)?;
        Planner::on_machine(config, platform, machine, &version, &abilities)
    }

    /// Plans for code that is already compiled. Keywords such as `all-major` mean what they do for
    /// the newest toolkit that made these images, and every arch that the list names is accepted.
    pub fn for_built_code<'a>(
        env: &Env,
        config: &Config,
        platform: &Platform,
        images: impl IntoIterator<Item = &'a Image>,
    ) -> Result<Self> {
        let made_by = |image: &Image| match image.kind {
            ImageKind::Ptx(_, isa) => Some(isa.first_driver()),
            _ => image.toolkit,
        };
        let release = images.into_iter().filter_map(made_by).max().unwrap_or(DEFAULT_RELEASE);
        Planner::for_release(env, config, platform, release)
    }

    /// Plans for what a release is known to compile, and for every arch that the list spells out.
    pub fn for_release(
        env: &Env,
        config: &Config,
        platform: &Platform,
        release: CudaVersion,
    ) -> Result<Self> {
        let mut targets = BTreeSet::new();
        for capability in Capability::known() {
            for (variant, from) in
                [(Variant::Plain, 0), (Variant::Specific, 9), (Variant::Family, 10)]
            {
                let arch = Arch { capability, variant };
                let is_dropped = arch.last_toolkit().is_some_and(|last| last < release);
                if capability.major() >= from
                    && arch.first_toolkit() <= Some(release)
                    && !is_dropped
                {
                    targets.insert(arch);
                }
            }
        }
        let named = named_archs(&config.request.archs).filter(|(_, entry)| !entry.value.optional);
        targets.extend(named.map(|(arch, _)| arch));
        let version = semver::Version::new(release.major.into(), release.minor.into(), 0);
        Planner::for_other_toolkit(env, config, platform, version, targets)
    }

    /// `machine` is from [`native_machine`].
    fn on_machine(
        config: &Config,
        platform: &Platform,
        machine: Option<Machine>,
        version: &semver::Version,
        toolkit: &Abilities,
    ) -> Result<Self> {
        let (request, jetson, is_cross) =
            (&mut config.request.clone(), platform.has_jetsons(), platform.is_cross());
        let gpus = machine.as_ref().map(WantedGpu::all_of).unwrap_or_default();
        // If some GPUs could not be identified, narrowing to the known ones would leave them out.
        let can_narrow = !is_cross && machine.as_ref().is_some_and(|machine| !machine.gpus_unknown);
        if can_narrow && config.is_being_installed {
            request.installed_for = Some(gpus.iter().map(|gpu| gpu.capability).collect());
        }
        let narrowed = match &request.prefer_native {
            Some(origin) if can_narrow => {
                PackagePlan::narrow(request, toolkit, &gpus, origin, jetson)?
            }
            _ => None,
        };
        let plan =
            narrowed.map_or_else(|| PackagePlan::resolve(request, toolkit, &gpus, jetson), Ok)?;
        let machine = machine.map(OnceLock::from).unwrap_or_default();
        Ok(Planner { plan, version: version.clone(), is_cross, machine })
    }

    /// The build record of these units.
    pub(super) fn record(&self, units: Vec<UnitRecord>) -> Record {
        let native = if self.plan.replaced.is_some() { self.plan.gpus() } else { Vec::new() };
        let dropped_keys = self.plan.request.dropped_keys.clone();
        Record {
            list: self.plan.recorded(&units),
            native,
            units,
            dropped_keys,
            ..Record::default()
        }
    }

    /// `None` for a unit that is switched off, or is optional and skipped.
    pub fn unit(&self, unit: &UnitConfig) -> Result<Option<UnitPlan>> {
        match unit.toolkit.as_ref().filter(|wanted| !wanted.value.matches(&self.version)) {
            _ if !unit.is_enabled => Ok(None),
            None => self.plan.unit(&unit.request),
            Some(_) if unit.request.optional => Ok(None),
            Some(wanted) => Err(Error::new(Code::ToolkitNotFound, format!("{unit} needs a toolkit `{}`", wanted.value))
                .at(&wanted.origin)
                .note(format!("this is {}", self.plan.toolkit.identity))
                .help("set NVCC to such a toolkit; `cargo fatbin toolkit list` shows those on this machine")
                .help("or set `optional = true`, so that the unit is skipped with this one")),
        }
    }

    /// Checks the units' plans against the required GPUs, and then against this machine. Returns
    /// the deployments on which the built code must run, and the warnings.
    pub fn check(&self, env: &Env, units: &[UnitPlan]) -> Result<(Deployments, Vec<String>)> {
        let mut deployments =
            Deployments { required: self.plan.check_required(units)?, ..Deployments::default() };
        let mut warnings = self.plan.warnings.clone();
        warnings.extend(self.plan.waiver(units));
        warnings.extend(self.plan.exemptions(units));
        if self.plan.replaced.is_some() && !is_dev_build(env) {
            warnings.push(format!(
                "this build is for this machine's GPUs alone ({}); set FATBIN_NATIVE=0 for a build that you will ship",
                listed(self.plan.gpus(), "and")
            ));
        }
        if !self.is_cross && self.plan.request.local_gpu != LocalGpu::Ignore {
            let machine = match self.machine.get() {
                Some(machine) => machine,
                None => Machine::detect(env).map(|found| self.machine.get_or_init(|| found))?,
            };
            let (served, more) = self.plan.check_local(units, machine)?;
            deployments.local = served;
            deployments.is_login_node = machine.gpus.is_empty();
            warnings.extend(more);
        }
        Ok((deployments, warnings))
    }
}

/// This machine, if `native`, `prefer-native` or `cargo install` makes the plan depend on its GPUs.
fn native_machine(env: &Env, config: &Config, platform: &Platform) -> Result<Option<Machine>> {
    let from_variables = Machine::from_variables(env)?;
    let entry =
        config.request.archs.iter().find(|entry| entry.value.selection == Selection::Native);
    if entry.is_none() && (config.request.prefer_native.is_none() || platform.is_cross()) {
        let is_needed = config.is_being_installed && !platform.is_cross();
        return is_needed.then(|| Machine::detect(env)).transpose();
    }
    env.var("CUDA_VISIBLE_DEVICES");
    let machine =
        if platform.is_cross() { from_variables } else { Machine::detect_patiently(env)? };
    match entry {
        Some(entry) if machine.gpus.is_empty() => {
            Err(no_native_gpu(&machine, platform, &entry.origin))
        }
        _ => Ok(Some(machine)),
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
    let what = format!("`native` stands for this machine's GPUs, but {why}");
    let error = Error::new(Code::GpuNotFound, what).at(origin);
    let error = machine.gpus_origin.iter().fold(error, Error::at);
    machine.problems.iter().fold(error, Error::note).help(
        "name the architectures, as in FATBIN_ARCHS=80,90, or the GPUs, as in FATBIN_GPUS=H100",
    )
}
