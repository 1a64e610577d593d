//! The error for a GPU that the plan leaves out, with fixes that are known to work.

use super::unsupported::install_hint;
use super::{PackagePlan, PtxPolicy, UnitPlan, WantedGpu, named_archs};
use crate::arch::{Arch, Capability, CudaVersion, ImageKind, Variant};
use crate::coverage::{Cause, Deployment, JitSettings, Scope, load};
use crate::error::{Code, Error, Origin};
use crate::toolkit::INSTALLABLE;

impl PackagePlan {
    /// Names the lists to which the user must add a target for `unit` to be built for it.
    pub fn lists_of(&self, unit: &UnitPlan) -> String {
        match unit.scope {
            Scope::Only(_) => {
                format!("the `only` of `{}`, as well as {}", unit.name, self.list_name())
            }
            Scope::Every | Scope::From(_) => self.list_name(),
        }
    }

    /// The newest release that has every planned target, and whose output `driver` loads on `gpu` and
    /// on each required GPU.
    fn toolkit_for(
        &self,
        units: &[UnitPlan],
        gpu: Capability,
        driver: CudaVersion,
    ) -> Option<CudaVersion> {
        let promised = self.binding_driver();
        let required =
            self.binding_gpus().map(|gpu| Deployment::promised(gpu.capability, promised));
        let deployments: Vec<Deployment> =
            required.chain([Deployment::new(gpu, Some(driver))]).collect();
        let would_do = |release: CudaVersion| {
            let has = |arch: Arch| {
                arch.first_toolkit() <= Some(release)
                    && arch.last_toolkit().is_none_or(|last| release <= last)
            };
            let serves = |unit: &UnitPlan, deployment: &Deployment| {
                !unit.scope.includes(deployment.gpu)
                    || load(&unit.targets.images(release), *deployment).runs()
            };
            units.iter().all(|unit| {
                unit.targets.archs().all(has)
                    && deployments.iter().all(|deployment| serves(unit, deployment))
            })
        };
        INSTALLABLE.iter().copied().rfind(|&release| would_do(release))
    }

    pub(super) fn driver_too_old(
        &self,
        units: &[UnitPlan],
        unit: &UnitPlan,
        gpu: &WantedGpu,
        image: ImageKind,
        driver: CudaVersion,
        needs: CudaVersion,
    ) -> Error {
        let release = self.toolkit.release;
        let is_ptx = matches!(image, ImageKind::Ptx(..));
        let code = if is_ptx { "only PTX" } else { "SASS" };
        let what = format!("a CUDA {driver} driver cannot run this build on {gpu}");
        let why = format!(
            "that GPU gets {code} ({image}), which from nvcc {release} needs a CUDA {needs} driver"
        );
        let mut error = Error::new(Code::DriverTooOld, what)
            .note(why)
            .note(format!("this is {}", self.toolkit.identity));
        let first = gpu.capability.first_driver();
        if driver < first {
            return error.help(format!(
                "check the versions: no driver before CUDA {first} operates that GPU"
            ));
        }
        if let Some(last) = gpu.capability.last_driver().filter(|last| *last < needs) {
            error = error.note(format!("that GPU's last driver is for CUDA {last}"));
        }
        let older = match self.toolkit_for(units, gpu.capability, driver) {
            Some(release) => format!("build with CUDA {release}{}", install_hint(release)),
            None => format!("build with CUDA {driver} or older, without the archs that it lacks"),
        };
        if is_ptx
            && driver.major >= release.major
            && let Some(arch) = self.sass_for(gpu.capability)
        {
            let (list, major) = (self.lists_of(unit), release.major);
            let add = format!("add `{arch}` to {list}: SASS runs on any CUDA {major} driver");
            return error.help(add).help(format!("or {older}"));
        }
        error.help(older)
    }

    /// The error for a GPU that could run `image`, but for a JIT environment variable or a missing
    /// PTX compiler.
    pub(super) fn jit_setting(
        &self,
        unit: &UnitPlan,
        gpu: &WantedGpu,
        image: ImageKind,
        cause: &Cause,
    ) -> Error {
        let is_sass = matches!(image, ImageKind::Sass(_));
        let refuse =
            |why| Error::new(Code::GpuUncovered, format!("{gpu} gets only {image}, {why}"));
        let error = if *cause == Cause::JitCompilerMissing {
            refuse(format!("and {} is missing", JitSettings::COMPILER))
                .help(JitSettings::INSTALL_COMPILER)
        } else {
            let variable = if is_sass { JitSettings::FORCE } else { JitSettings::DISABLE };
            refuse(format!("which {variable} rules out"))
                .at(&Origin::Variable(variable.to_owned()))
                .help(format!("unset {variable}"))
        };
        match self.sass_for(gpu.capability) {
            Some(arch) if !is_sass => {
                error.help(format!("or add `{arch}` to {}", self.lists_of(unit)))
            }
            _ => error,
        }
    }

    /// The plain target whose SASS is certain to run on `gpu`, if the toolkit has one.
    pub fn sass_for(&self, gpu: Capability) -> Option<Arch> {
        self.toolkit.plain_targets().rfind(|arch| {
            arch.capability == gpu
                || (arch.sass_fits(gpu) && !gpu.is_jetson() && !arch.capability.is_jetson())
        })
    }

    pub(super) fn uncovered(&self, unit: &UnitPlan, gpu: &WantedGpu, is_doubtful: bool) -> Error {
        let (capability, list, release) =
            (gpu.capability, self.lists_of(unit), self.toolkit.release);
        let whose = if unit.scope == Scope::Every {
            "this build".to_owned()
        } else {
            format!("`{}`", unit.name)
        };
        let verdict = if is_doubtful { "no code that is known to run on" } else { "no code for" };
        let mut error = Error::new(Code::GpuUncovered, format!("{whose} has {verdict} {gpu}"))
            .note(format!("it would hold {}", unit.targets));
        if is_doubtful {
            error = error.note("SASS is not promised to cross between a Jetson and another GPU");
        }

        // The package's list covers this GPU, so the unit's images must be prebuilt ones that lack
        // it.
        if unit.scope == Scope::Every && self.targets.cover(capability, release) {
            return error
                .help(format!("ask only for GPUs that the prebuilt files serve, in {list}"));
        }

        let mut fixes = Vec::new();
        for narrow in
            unit.targets.sass.iter().rev().filter(|arch| arch.variant == Variant::Specific)
        {
            let family = Arch { variant: Variant::Family, ..*narrow };
            // If a variable has replaced the list, this `a` target may come from the package's own
            // `archs`. The user cannot edit it there, so do not advise that.
            let is_taken = self.request.overridden
                && named_archs(&self.request.archs).all(|(arch, _)| arch != *narrow);
            if !is_taken && family.sass_fits(capability) && self.toolkit.targets.contains(&family) {
                let own = narrow.capability;
                fixes.push(format!(
                    "write `{family}` in place of `{narrow}`, which runs on {own} alone"
                ));
                break;
            }
        }
        let nearest = self.toolkit.ptx_for(capability);
        fixes.push(if let Some(arch) = self.sass_for(capability) {
            format!("add `{arch}` to {list}")
        } else if let Some(arch) = nearest {
            format!("add `compute_{arch}` to {list}: nvcc {release} has no SASS for that GPU")
        } else {
            let arch = Arch::plain(capability);
            let toolkit = match arch.last_toolkit() {
                Some(last) => format!("CUDA {last}{}", install_hint(last)),
                None => "an older CUDA".to_owned(),
            };
            format!("nvcc {release} has dropped that GPU; add `{arch}` to {list} and use {toolkit}")
        });
        if unit.scope == Scope::Every
            && self.apply(&PtxPolicy::Auto, &self.requested).cover(capability, release)
        {
            fixes.push("set `ptx = \"auto\"`, the default, which covers it through JIT".to_owned());
        }
        // Do not advise FATBIN_ARCHS if the workspace's `[env]` sets it, since that can override
        // the shell.
        if gpu.origin.as_ref().is_none_or(|origin| matches!(origin, Origin::Variable(_)))
            && nearest.is_some()
            && self.request.list_file.is_none()
        {
            fixes.push("set FATBIN_ARCHS=native to build for this machine alone".to_owned());
        }
        for (index, fix) in fixes.into_iter().enumerate() {
            error = error.help(if index == 0 { fix } else { format!("or {fix}") });
        }
        error
    }
}
