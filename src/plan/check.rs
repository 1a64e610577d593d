//! Whether the planned images serve the GPUs and drivers that they must, and the fix if not.

use super::unsupported::install_hint;
use super::{Plan, UnitPlan};
use crate::arch::{Arch, Capability, CudaVersion, ImageKind, Variant};
use crate::coverage::{Failure, Query, Scope, Verdict, judge};
use crate::error::{Code, Error, Origin, Result};
use crate::request::{LocalGpu, PtxPolicy, WantedGpu};

/// A GPU and driver that the plan serves, and that the built code must therefore serve too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Check {
    pub gpu: Capability,
    pub driver: Option<CudaVersion>,
}

impl Check {
    /// The oldest driver that `min-driver` asks this GPU to work on. Nobody has a driver that is
    /// older than their GPU, so a list with 120 in it can still promise 12.4 for the rest.
    pub fn promised(gpu: Capability, min_driver: Option<CudaVersion>) -> Self {
        Check { gpu, driver: min_driver.map(|driver| driver.max(gpu.first_driver())) }
    }
}

/// The machine that builds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Local {
    pub gpus: Vec<WantedGpu>,
    pub driver: Option<CudaVersion>,
    /// Set if a variable gave the driver.
    pub driver_origin: Option<Origin>,
}

impl Plan {
    /// Checks the GPUs of `archs` and `gpus`, with `min-driver`.
    pub fn check_required(&self, units: &[UnitPlan]) -> Result<Vec<Check>> {
        let min_driver = self.request.min_driver.as_ref();
        let check = |gpu: &WantedGpu| {
            let check = Check::promised(gpu.capability, min_driver.map(|driver| driver.value));
            self.serve(units, gpu, check.driver).map(|()| check).map_err(|(error, needs)| {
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

    /// Checks this machine as `local-gpu` says. Returns what holds, and warnings about the rest.
    pub fn check_local(
        &self,
        units: &[UnitPlan],
        local: &Local,
    ) -> Result<(Vec<Check>, Vec<String>)> {
        let policy = self.request.local_gpu;
        if policy == LocalGpu::Ignore {
            return Ok(Default::default());
        }
        let (mut served, mut refused) = (Vec::new(), Vec::new());
        for gpu in &local.gpus {
            match self.serve(units, gpu, local.driver) {
                Ok(()) => served.push(Check { gpu: gpu.capability, driver: local.driver }),
                Err((error, None)) => refused.push(error),
                Err((error, Some(needs))) => {
                    let error = error.help(format!(
                        "or update the NVIDIA driver to one for CUDA {needs} or later"
                    ));
                    refused.push(local.driver_origin.iter().fold(error, Error::at));
                }
            }
        }
        let is_fatal = policy == LocalGpu::All || (policy == LocalGpu::Any && served.is_empty());
        if is_fatal && !refused.is_empty() {
            return Err(refused.swap_remove(0).note("that GPU is in this machine").help(
                "if the program will run elsewhere, set FATBIN_GPUS=none, or `local-gpu = \"warn\"` in the manifest",
            ));
        }
        let mut warnings: Vec<String> = refused.into_iter().map(Error::into_warning).collect();
        let release = self.toolkit.release;
        if let Some(driver) =
            local.driver.filter(|driver| local.gpus.is_empty() && driver.major < release.major)
        {
            warnings.push(format!("this machine's driver is for CUDA {driver}, and cannot run code from nvcc {release}"));
        }
        let is_exempt =
            |gpu: &&WantedGpu| !units.iter().any(|unit| unit.scope.includes(gpu.capability));
        let exempt = local.gpus.iter().filter(is_exempt);
        warnings.extend(exempt.map(|gpu| {
            format!("no kernel is built for this machine's {gpu}: every unit exempts it")
        }));
        warnings.dedup();
        Ok((served, warnings))
    }

    /// The error comes with the driver that would do, if the driver is what is wrong.
    fn serve(
        &self,
        units: &[UnitPlan],
        gpu: &WantedGpu,
        driver: Option<CudaVersion>,
    ) -> Result<(), (Error, Option<CudaVersion>)> {
        for unit in units.iter().filter(|unit| unit.scope.includes(gpu.capability)) {
            let images = unit.targets.images(self.toolkit.release);
            let (error, needs) = match (judge(&images, Query::new(gpu.capability, driver)), driver)
            {
                (Verdict::Runs { .. }, _) => continue,
                (Verdict::Fails(Failure::DriverTooOld { image, needs }), Some(driver)) => {
                    (self.driver_too_old(gpu, images[image].kind, driver, needs), Some(needs))
                }
                (verdict, _) => {
                    (self.uncovered(unit, gpu, matches!(verdict, Verdict::Unknown(_))), None)
                }
            };
            return Err((gpu.origin.iter().fold(error, Error::at), needs));
        }
        Ok(())
    }

    fn driver_too_old(
        &self,
        gpu: &WantedGpu,
        image: ImageKind,
        driver: CudaVersion,
        needs: CudaVersion,
    ) -> Error {
        let release = self.toolkit.release;
        let is_ptx = matches!(image, ImageKind::Ptx(..));
        let code = if is_ptx { "only PTX" } else { "SASS" };
        let error = Error::new(
            Code::DriverTooOld,
            format!("a CUDA {driver} driver cannot run this build on {gpu}"),
        )
        .note(format!(
            "that GPU gets {code} ({image}), which from nvcc {release} needs a CUDA {needs} driver"
        ))
        .note(format!("this is {}", self.toolkit.identity));
        if driver < gpu.capability.first_driver() {
            return error.help(format!(
                "check the versions: no driver before CUDA {} operates it",
                gpu.capability.first_driver()
            ));
        }
        let older = format!("build with CUDA {driver} or older{}", install_hint(driver));
        match self.sass_for(gpu.capability).filter(|_| is_ptx && driver.major >= release.major) {
            Some(arch) => error
                .help(format!(
                    "add `{arch}` to {}: SASS runs on any CUDA {} driver",
                    self.list_name(),
                    release.major
                ))
                .help(format!("or {older}")),
            None => error.help(older),
        }
    }

    /// The plain target whose SASS is certain to run on `gpu`, if the toolkit has one.
    pub fn sass_for(&self, gpu: Capability) -> Option<Arch> {
        self.toolkit
            .plain_targets()
            .rfind(|arch| arch.capability == gpu || (arch.sass_fits(gpu) && !gpu.is_jetson()))
    }

    fn uncovered(&self, unit: &UnitPlan, gpu: &WantedGpu, is_doubtful: bool) -> Error {
        let (capability, list, release) = (gpu.capability, self.list_name(), self.toolkit.release);
        let whose = if unit.scope == Scope::Every {
            "this build".to_owned()
        } else {
            format!("`{}`", unit.name)
        };
        let verdict = if is_doubtful { "no code that is known to run on" } else { "no code for" };
        let mut error = Error::new(Code::GpuUncovered, format!("{whose} has {verdict} {gpu}"))
            .note(format!("it would hold {}", unit.targets));
        if is_doubtful {
            error = error.note("a Jetson is only sure to run its own SASS, or PTX");
        }

        let mut fixes = Vec::new();
        let as_family = |arch: &Arch| Arch { variant: Variant::Family, ..*arch };
        let narrow =
            unit.targets.sass.iter().filter(|arch| arch.variant == Variant::Specific).rfind(
                |arch| {
                    as_family(arch).sass_fits(capability)
                        && self.toolkit.targets.contains(&as_family(arch))
                },
            );
        if let Some(narrow) = narrow {
            let family = as_family(narrow);
            fixes.push(format!(
                "write `{family}` in place of `{narrow}`, which runs on {} alone",
                narrow.capability
            ));
        }
        let nearest = self.toolkit.plain_targets().rfind(|arch| arch.ptx_fits(capability));
        fixes.push(
            match (self.sass_for(capability), nearest, Arch::plain(capability).last_toolkit()) {
                (Some(arch), ..) => format!("add `{arch}` to {list}"),
                (None, Some(arch), _) => format!(
                    "add `compute_{arch}` to {list}: nvcc {release} has no SASS for that GPU"
                ),
                (None, None, last) => {
                    let toolkit = last.map_or("an older CUDA".to_owned(), |last| {
                        format!("CUDA {last}{}", install_hint(last))
                    });
                    format!(
                        "nvcc {release} has dropped that GPU; add `{}` to {list} and use {toolkit}",
                        capability.number()
                    )
                }
            },
        );
        if unit.scope == Scope::Every
            && self.apply(&PtxPolicy::Auto, &self.wishes).cover(capability, release)
        {
            fixes.push("set `ptx = \"auto\"`, the default, which covers it through JIT".to_owned());
        }
        if gpu.origin.as_ref().is_none_or(|origin| matches!(origin, Origin::Variable(_)))
            && nearest.is_some()
        {
            fixes.push("set FATBIN_ARCHS=native to build for this machine alone".to_owned());
        }
        let choices = fixes.into_iter().enumerate();
        choices.fold(error, |error, (index, fix)| {
            error.help(if index == 0 { fix } else { format!("or {fix}") })
        })
    }
}
