//! Whether the planned images serve the GPUs and drivers that they must.

use std::collections::BTreeSet;

use super::{LocalGpu, PackagePlan, UnitPlan, WantedGpu};
use crate::arch::CudaVersion;
use crate::coverage::{Cause, Deployment, Load, load};
use crate::error::{Code, Error, Result};
use crate::gpu::Machine;

/// The GPUs and drivers that the plan serves, and that the built code must therefore serve too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deployments {
    /// The deployments that `archs`, `gpus` and `min-driver` require.
    pub required: Vec<Deployment>,
    /// This machine's GPUs with its driver. `local-gpu` decides whether they can fail the build.
    pub local: Vec<Deployment>,
    /// This machine has a driver and no GPU, so `local` holds the listed GPUs with that driver.
    pub is_login_node: bool,
}

impl LocalGpu {
    /// Says that an error is about this machine's GPU, and how to build for another machine.
    pub fn explain(error: Error) -> Error {
        error.note("this GPU or driver belongs to the machine that builds").help(
            "if the program will run elsewhere, set FATBIN_GPUS=none, or `local-gpu = \"warn\"` in the manifest",
        )
    }
}

impl PackagePlan {
    /// Checks the GPUs of `archs` and `gpus`, with `min-driver`.
    pub fn check_required(&self, units: &[UnitPlan]) -> Result<Vec<Deployment>> {
        let mut served = Vec::new();
        for gpu in self.binding_gpus() {
            let deployment = Deployment::promised(gpu.capability, self.binding_driver());
            match (self.serve(units, gpu, deployment), &self.request.min_driver) {
                (Ok(()), _) => served.push(deployment),
                (Err((error, Some(needs))), Some(driver)) => {
                    let fix = format!("or set `min-driver = \"{needs}\"`");
                    return Err(error.at(&driver.origin).help(fix));
                }
                (Err((error, _)), _) => return Err(error),
            }
        }
        Ok(served)
    }

    /// A warning if the package passes only because it is marked as downloaded. Cargo hides the
    /// warnings of real downloads. It shows this one for a local copy that still has the marker
    /// file, whose owner expects `gpus` and `min-driver` to be checked.
    pub fn waiver(&self, units: &[UnitPlan]) -> Option<String> {
        if !self.request.is_downloaded {
            return None;
        }
        let mut strict = PackagePlan { waived: BTreeSet::new(), ..self.clone() };
        strict.request.is_downloaded = false;
        Some(format!(
            "{}; `gpus` and `min-driver` do not stop a package that .cargo-ok or .cargo-checksum.json marks as downloaded",
            strict.check_required(units).err()?.what()
        ))
    }

    /// The oldest `min-driver` under which [`Self::check_required`] can pass.
    pub fn implied_driver(&self, units: &[UnitPlan]) -> CudaVersion {
        let release = self.toolkit.release;
        let holds = |driver: &CudaVersion| {
            self.required.iter().all(|gpu| {
                let deployment = Deployment::promised(gpu.capability, Some(*driver));
                !matches!(self.serve(units, gpu, deployment), Err((_, Some(_))))
            })
        };
        let mut drivers = (0..release.minor).map(|minor| CudaVersion::new(release.major, minor));
        drivers.find(holds).unwrap_or(release)
    }

    /// A warning for each required GPU that every unit exempts, and that therefore gets no code.
    pub fn exemptions(&self, units: &[UnitPlan]) -> impl Iterator<Item = String> {
        self.required.iter().filter(|gpu| is_exempt(units, gpu)).map(exemption)
    }

    /// Checks this machine as `local-gpu` says. Returns the deployments that are covered, and
    /// warnings about the others.
    pub fn check_local(
        &self,
        units: &[UnitPlan],
        local: &Machine,
    ) -> Result<(Vec<Deployment>, Vec<String>)> {
        let policy = self.request.local_gpu;
        if policy == LocalGpu::Ignore {
            return Ok(Default::default());
        }
        // The user named a driver but no GPU, as on a cluster's login node. Check the listed GPUs
        // with that driver.
        let is_login_node =
            local.driver_origin.is_some() && local.gpus_origin.is_none() && local.gpus.is_empty();
        let gpus = if is_login_node {
            self.binding_gpus().cloned().collect()
        } else {
            WantedGpu::all_of(local)
        };
        let (mut served, mut refused, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut exempt = Vec::new();
        for gpu in &gpus {
            let deployment =
                Deployment { gpu: gpu.capability, driver: local.driver, jit: local.jit };
            if is_exempt(units, gpu) {
                match units.iter().find(|unit| !unit.optional && !is_login_node) {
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
        // Only the first refusal becomes the error, so put exempt GPUs last: the other refusals
        // have a fix that makes the GPU work.
        refused.append(&mut exempt);
        let is_fatal = policy == LocalGpu::All || (policy == LocalGpu::Any && served.is_empty());
        if is_fatal && !refused.is_empty() {
            return Err(LocalGpu::explain(refused.swap_remove(0)));
        }
        warnings.extend(refused.into_iter().map(Error::into_warning));
        let release = self.toolkit.release;
        if gpus.is_empty() && local.driver.is_some_and(|driver| driver.major < release.major) {
            warnings.extend(local.driver_warning(release));
        }
        if !local.gpus.is_empty()
            && let Some(why) = &local.start_failure
        {
            warnings.push(format!("nothing will run on this machine: {why}"));
        }
        if local.gpus_unknown {
            let what = "not every GPU of this machine could be checked".to_owned();
            warnings.push([&[what], &local.problems[..]].concat().join("; "));
        }
        warnings.dedup();
        Ok((served, warnings))
    }

    /// Checks that every unit runs on one deployment. If the driver is too old, the error comes
    /// with the driver version that is needed.
    fn serve(
        &self,
        units: &[UnitPlan],
        gpu: &WantedGpu,
        deployment: Deployment,
    ) -> Result<(), (Error, Option<CudaVersion>)> {
        for unit in units.iter().filter(|unit| unit.scope.includes(gpu.capability)) {
            // A unit of `.cubin` and `.fatbin` files has no planned images. Its real images are
            // checked later.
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
                (
                    Load::Fails(
                        cause @ (Cause::JitDisabled | Cause::JitForced | Cause::JitCompilerMissing),
                        Some(image),
                    ),
                    _,
                ) => (self.jit_setting(unit, gpu, images[image].kind, &cause), None),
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
