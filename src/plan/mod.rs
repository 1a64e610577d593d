//! From a request and a toolkit's abilities to the images to build.
//!
//! Nothing here touches the machine, so whatever can be refused is refused before a compiler starts.

mod advice;
mod check;
mod entries;
mod narrow;
mod own;
mod request;
mod targets;
#[cfg(test)]
mod tests;
mod unit;
mod unsupported;

use std::collections::BTreeSet;

pub(crate) use check::Deployments;
use entries::RequestedTargets;
pub(crate) use entries::refuse_clash;
pub(crate) use request::{
    ArchLimit, LocalGpu, PtxPolicy, Request, RequiredKernel, RequiredLaunch, UnitRequest,
    WantedGpu, named_archs,
};
pub(crate) use targets::Targets;
pub(crate) use unit::UnitPlan;

use crate::arch::{Arch, Capability, CudaVersion};
use crate::coverage::Deployment;
use crate::error::{Origin, Result};
use crate::record::{self, GpuList, UnitRecord};

/// What the plan needs to know of a toolkit.
#[derive(Clone, Debug)]
pub(crate) struct Abilities {
    pub release: CudaVersion,
    /// As nvcc itself lists them.
    pub targets: BTreeSet<Arch>,
    /// Which nvcc this is and how it was found, for messages.
    pub identity: String,
}

impl Abilities {
    fn plain_targets(&self) -> impl DoubleEndedIterator<Item = Arch> {
        self.targets.iter().copied().filter(|arch| arch.is_plain())
    }

    /// The highest plain target whose PTX runs on `gpu`. `None` if the toolkit has dropped the GPU.
    fn ptx_for(&self, gpu: Capability) -> Option<Arch> {
        self.plain_targets().rfind(|arch| arch.ptx_fits(gpu))
    }
}

/// The package's images, and the GPUs that they answer for.
#[derive(Clone, Debug)]
pub(crate) struct PackagePlan {
    pub request: Request,
    pub toolkit: Abilities,
    /// What a unit with no limit of its own gets.
    pub targets: Targets,
    /// The GPUs of `archs` and `gpus`, each once, in ascending order.
    pub required: Vec<WantedGpu>,
    /// The GPUs that could be met on the target platform, the required ones among them.
    pub known: BTreeSet<Capability>,
    /// What was done in place of what was asked.
    pub warnings: Vec<String>,
    /// What the list asks for, if `prefer-native` has narrowed the plan to this machine's GPUs.
    pub replaced: Option<GpuList>,
    requested: RequestedTargets,
    /// The required GPUs that cannot fail the build, since only a downloaded package's `gpus` has them.
    waived: BTreeSet<Capability>,
}

impl PackagePlan {
    /// `native` is this machine's GPUs, needed only if the list asks for them. `jetson` says
    /// whether the target platform has such GPUs.
    pub fn resolve(
        request: &Request,
        toolkit: &Abilities,
        native: &[WantedGpu],
        jetson: bool,
    ) -> Result<PackagePlan> {
        let entries::Expanded { requested, mut required, mut warnings } =
            entries::expand(request, toolkit, native)?;
        // nvcc 12 still compiles for Jetsons whose drivers ended with CUDA 10. Lists name them for their
        // features, or through `all`, so only `gpus` makes a promise of one.
        let is_usable =
            |gpu: Capability| gpu.has_driver_for(CudaVersion::new(toolkit.release.major, 0));
        if required.iter().any(|gpu| is_usable(gpu.capability)) {
            let is_dropped = |gpu: &mut WantedGpu| !is_usable(gpu.capability) && gpu.name.is_none();
            for gpu in required.extract_if(.., is_dropped) {
                if named_archs(&request.archs).any(|(arch, _)| arch.capability == gpu.capability) {
                    let why = format!("it has no driver for code from nvcc {}", toolkit.release);
                    warnings.push(format!("{gpu} is not covered: {why}"));
                }
            }
        }
        let mut waived = BTreeSet::new();
        if request.is_downloaded {
            waived.extend(request.gpus.iter().map(|gpu| gpu.capability));
            waived.retain(|extra| required.iter().all(|gpu| gpu.capability != *extra));
        }
        required.extend_from_slice(&request.gpus);
        required.sort_by_key(|gpu| gpu.capability);
        required.dedup_by_key(|gpu| gpu.capability);

        // Code from CUDA 13 needs a driver that calls Thor by its new number.
        let is_gone =
            |gpu: Capability| gpu == Capability::THOR_BEFORE_13 && toolkit.release.major >= 13;
        let possible = Capability::known()
            .filter(|&gpu| (jetson || !gpu.is_jetson()) && !is_gone(gpu) && is_usable(gpu));
        let known = possible.chain(required.iter().map(|gpu| gpu.capability)).collect();

        let mut plan = PackagePlan {
            request: request.clone(),
            toolkit: toolkit.clone(),
            targets: Targets::default(),
            required,
            known,
            warnings,
            replaced: None,
            requested,
            waived,
        };
        plan.targets = plan.apply(&request.ptx, &plan.requested);
        Ok(plan)
    }

    /// The capabilities of the required GPUs.
    pub fn gpus(&self) -> Vec<Capability> {
        self.required.iter().map(|gpu| gpu.capability).collect()
    }

    /// The GPUs and the oldest driver that the list asks for, even if the plan was narrowed.
    pub fn listed(&self) -> GpuList {
        let own = || GpuList { gpus: self.gpus(), min_driver: self.request.oldest_driver() };
        self.replaced.clone().unwrap_or_else(own)
    }

    /// The GPUs of the package's own list, if this machine's GPUs or a dependent's list have replaced it.
    pub fn authors_gpus(&self) -> Vec<Capability> {
        match &self.replaced {
            Some(list) => list.gpus.clone(),
            None if self.request.is_downloaded => {
                named_archs(&self.request.own_archs).map(|(arch, _)| arch.capability).collect()
            }
            None => Vec::new(),
        }
    }

    /// The required GPUs that can fail the build.
    fn binding_gpus(&self) -> impl Iterator<Item = &WantedGpu> {
        self.required.iter().filter(|gpu| !self.waived.contains(&gpu.capability))
    }

    /// The `min-driver` that can fail the build.
    fn binding_driver(&self) -> Option<CudaVersion> {
        if self.request.is_downloaded { None } else { self.request.oldest_driver() }
    }

    /// The list for the build record. Later checks hold the units to it, so it leaves out what a
    /// downloaded package's `gpus` and `min-driver` ask for and the units do not give.
    pub fn recorded(&self, units: &[UnitRecord]) -> GpuList {
        let mut list = self.listed();
        if !self.request.is_downloaded || self.replaced.is_some() {
            return list;
        }
        let program = record::program(units);
        let serves = |gpu, driver| {
            !units.is_empty() && program.judge(Deployment::promised(gpu, driver)).fault.is_none()
        };
        list.gpus.retain(|&gpu| !self.waived.contains(&gpu) || serves(gpu, None));
        list.min_driver.take_if(|driver| !list.gpus.iter().all(|&gpu| serves(gpu, Some(*driver))));
        list
    }

    /// Where the list is changed, as advice should name it.
    pub fn list_name(&self) -> String {
        list_name(&self.request)
    }
}

fn list_name(request: &Request) -> String {
    match request.archs.first().map(|entry| &entry.origin) {
        Some(Origin::Variable(name)) if name != "FATBIN_NATIVE" => match &request.list_file {
            Some(file) => format!("{name} in {}", file.display()),
            None => name.clone(),
        },
        Some(Origin::Option(name)) => format!("`{name}`"),
        _ => "`archs`".to_owned(),
    }
}
