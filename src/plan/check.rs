//! Whether the planned images serve the GPUs and drivers that they must.

use super::{PackagePlan, UnitPlan};
use crate::arch::CudaVersion;
use crate::coverage::{Cause, Deployment, JitSettings, Load, load};
use crate::error::{Code, Error, Origin, Result};
use crate::plan::{LocalGpu, WantedGpu};

/// The machine that builds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Local {
    pub gpus: Vec<WantedGpu>,
    pub driver: Option<CudaVersion>,
    pub jit: JitSettings,
    /// Set if a variable gave the driver.
    pub driver_origin: Option<Origin>,
    /// The user named a driver but no GPU, as on a login node: it is taken to drive those of the list.
    pub has_required_gpus: bool,
}

/// The GPUs and drivers that the plan serves, and that the built code must therefore serve too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deployments {
    /// From `archs`, `gpus` and `min-driver`.
    pub required: Vec<Deployment>,
    /// This machine's, which count as `local-gpu` says.
    pub local: Vec<Deployment>,
}

impl LocalGpu {
    /// Says that an error is about this machine's GPU, and how to build for another machine.
    pub fn explain(error: Error) -> Error {
        error.note("this is the check of the machine that builds").help(
            "if the program will run elsewhere, set FATBIN_GPUS=none, or `local-gpu = \"warn\"` in the manifest",
        )
    }
}

impl PackagePlan {
    /// Checks the GPUs of `archs` and `gpus`, with `min-driver`.
    pub fn check_required(&self, units: &[UnitPlan]) -> Result<Vec<Deployment>> {
        let min_driver = self.request.min_driver.as_ref();
        let check = |gpu: &WantedGpu| {
            let check = Deployment::promised(gpu.capability, min_driver.map(|driver| driver.value));
            self.serve(units, gpu, check).map(|()| check).map_err(|(error, needs)| {
                match (min_driver, needs) {
                    (Some(driver), Some(needs)) => {
                        error.at(&driver.origin).help(format!("or set `min-driver = \"{needs}\"`"))
                    }
                    _ => error,
                }
            })
        };
        self.required.iter().map(check).collect()
    }

    /// A warning for each required GPU that needs no code only because no unit is meant for it.
    pub fn exemptions(&self, units: &[UnitPlan]) -> impl Iterator<Item = String> {
        self.required.iter().filter(|gpu| is_exempt(units, gpu)).map(exemption)
    }

    /// Checks this machine as `local-gpu` says. Returns what holds, and warnings about the rest.
    pub fn check_local(
        &self,
        units: &[UnitPlan],
        local: &Local,
    ) -> Result<(Vec<Deployment>, Vec<String>)> {
        let policy = self.request.local_gpu;
        if policy == LocalGpu::Ignore {
            return Ok(Default::default());
        }
        let gpus = if local.has_required_gpus { &self.required } else { &local.gpus };
        let (mut served, mut refused, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut exempt = Vec::new();
        for gpu in gpus {
            let deployment =
                Deployment { gpu: gpu.capability, driver: local.driver, jit: local.jit };
            if is_exempt(units, gpu) {
                match units.iter().find(|unit| !unit.optional && !local.has_required_gpus) {
                    Some(unit) => {
                        exempt.push(gpu.origin.iter().fold(all_exempt(gpu, unit), Error::at))
                    }
                    None => warnings.push(exemption(gpu)),
                }
                continue;
            }
            match self.serve(units, gpu, deployment) {
                Ok(()) => served.push(deployment),
                Err((error, None)) => refused.push(error),
                Err((error, Some(needs))) => {
                    let error = error.help(format!(
                        "or update the NVIDIA driver to one for CUDA {needs} or later"
                    ));
                    refused.push(local.driver_origin.iter().fold(error, Error::at));
                }
            }
        }
        // These go last, since the others have a fix that keeps the GPU.
        refused.append(&mut exempt);
        let is_fatal = policy == LocalGpu::All || (policy == LocalGpu::Any && served.is_empty());
        if is_fatal && !refused.is_empty() {
            return Err(LocalGpu::explain(refused.swap_remove(0)));
        }
        warnings.extend(refused.into_iter().map(Error::into_warning));
        let release = self.toolkit.release;
        if let Some(driver) =
            local.driver.filter(|driver| gpus.is_empty() && driver.major < release.major)
        {
            warnings.push(format!("this machine's driver is for CUDA {driver}, and cannot run code from nvcc {release}"));
        }
        warnings.dedup();
        Ok((served, warnings))
    }

    /// The error comes with the driver that would do, if the driver is what is wrong.
    fn serve(
        &self,
        units: &[UnitPlan],
        gpu: &WantedGpu,
        deployment: Deployment,
    ) -> Result<(), (Error, Option<CudaVersion>)> {
        for unit in units.iter().filter(|unit| unit.scope.includes(gpu.capability)) {
            // Code that is already built has no planned images, and is judged by those that it holds.
            if unit.targets.is_empty() {
                continue;
            }
            let images = unit.targets.images(self.toolkit.release);
            let (error, needs) = match (load(&images, deployment), deployment.newest_driver()) {
                (Load::Runs { .. }, _) => continue,
                (Load::Fails(Cause::DriverTooOld { image, needs, .. }, _), Some(driver)) => (
                    self.driver_too_old(units, unit, gpu, image, driver, needs),
                    Some(needs).filter(|&needs| gpu.capability.has_driver_for(needs)),
                ),
                (Load::Fails(Cause::GpuUnsupported, _), Some(driver)) => {
                    (unsupported_by(gpu, driver), None)
                }
                (Load::Fails(Cause::JitDisabled | Cause::JitForced, Some(image)), _) => {
                    (self.jit_setting(unit, gpu, images[image].kind), None)
                }
                (other, _) => (self.uncovered(unit, gpu, matches!(other, Load::Unknown(..))), None),
            };
            return Err((gpu.origin.iter().fold(error, Error::at), needs));
        }
        Ok(())
    }
}

fn is_exempt(units: &[UnitPlan], gpu: &WantedGpu) -> bool {
    !units.iter().any(|unit| unit.scope.includes(gpu.capability))
}

fn exemption(gpu: &WantedGpu) -> String {
    format!("no kernel is built for {gpu}: every unit exempts it")
}

fn all_exempt(gpu: &WantedGpu, unit: &UnitPlan) -> Error {
    Error::new(Code::GpuUncovered, exemption(gpu))
        .note(format!("`{}` is built as {}", unit.name, unit.targets))
        .help("use a GPU that the kernels are written for; if the program works without them, set `optional = true` on each unit")
}

fn unsupported_by(gpu: &WantedGpu, driver: CudaVersion) -> Error {
    let what = format!("a CUDA {driver} driver does not operate {gpu}");
    match gpu.capability.last_driver().filter(|last| *last < driver) {
        Some(last) => Error::new(Code::GpuUncovered, what)
            .help(format!("use its last driver, which is for CUDA {last}")),
        None => Error::new(Code::DriverTooOld, what)
            .help(format!("use a driver for CUDA {} or later", gpu.capability.first_driver())),
    }
}
