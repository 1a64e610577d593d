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

/// The images to build for a package, and the GPUs that they must cover.
#[derive(Clone, Debug)]
pub(crate) struct PackagePlan {
    pub request: Request,
    pub toolkit: Abilities,
    /// The targets of a unit that has neither `min-arch` nor `only`.
    pub targets: Targets,
    /// The GPUs of `archs` and `gpus`, each once, in ascending order.
    pub required: Vec<WantedGpu>,
    /// The GPUs that exist on the target platform, including the required ones.
    pub known: BTreeSet<Capability>,
    /// Warnings about entries that were left out or replaced.
    pub warnings: Vec<String>,
    /// What the list asks for, if `prefer-native` has narrowed the plan to this machine's GPUs.
    pub replaced: Option<GpuList>,
    requested: RequestedTargets,
    /// The required GPUs that cannot fail the build, because only a downloaded package's `gpus`
    /// names them.
    waived: BTreeSet<Capability>,
}

impl PackagePlan {
    /// `native` holds this machine's GPUs, and is needed only if the list asks for them. `jetson`
    /// says whether the target platform can be a Jetson.
    pub fn resolve(
        request: &Request,
        toolkit: &Abilities,
        native: &[WantedGpu],
        jetson: bool,
    ) -> Result<PackagePlan> {
        let entries::Expanded { requested, mut required, mut warnings } =
            entries::expand(request, toolkit, native)?;
        // nvcc 12 still compiles for Jetsons whose last driver was for CUDA 10, and which cannot
        // run its code. A list may name such an arch for its features, or through `all`. So the GPU
        // is required only if `gpus` names it.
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

    /// The list to store in the build record. Later checks require the units to cover that list. So
    /// for a downloaded package, it leaves out any part of `gpus` and `min-driver` that the units
    /// do not meet.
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

    /// The name by which advice refers to the list: `archs`, or the variable or option that
    /// replaced it.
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
