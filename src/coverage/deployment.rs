//! Where code is to run, and which GPUs a unit is meant for.

use std::ffi::OsString;

use crate::arch::{Arch, Capability, CudaVersion};

/// A GPU, and perhaps a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deployment {
    pub gpu: Capability,
    /// With `None`, a verdict assumes a driver that is new enough, and names the oldest such
    /// driver.
    pub driver: Option<CudaVersion>,
    pub jit: JitSettings,
}

/// The variables and the files of a machine that change what the driver does with PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JitSettings {
    /// No PTX is compiled.
    pub is_disabled: bool,
    /// The driver ignores the SASS in containers.
    pub is_forced: bool,
    /// The driver cannot load [`JitSettings::COMPILER`].
    pub lacks_compiler: bool,
}

impl JitSettings {
    pub const DISABLE: &str = "CUDA_DISABLE_PTX_JIT";
    pub const FORCE: &str = "CUDA_FORCE_PTX_JIT";
    pub const COMPILER: &str = "libnvidia-ptxjitcompiler.so.1";
    /// The fix where the compiler is missing.
    pub const INSTALL_COMPILER: &str =
        "install the whole NVIDIA driver, or give the container all of the driver's libraries";

    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let number = |name| variable(name)?.to_str()?.trim().parse::<u32>().ok();
        let is_set = |name| number(name).is_some_and(|number| number != 0);
        let (is_disabled, is_forced) = (is_set(Self::DISABLE), is_set(Self::FORCE));
        JitSettings { is_disabled, is_forced, lacks_compiler: false }
    }
}

impl Deployment {
    pub fn new(gpu: Capability, driver: Option<CudaVersion>) -> Self {
        Deployment { gpu, driver, jit: JitSettings::default() }
    }

    /// The newest driver that the deployment can have: the stated one, or else the GPU's last.
    pub fn newest_driver(self) -> Option<CudaVersion> {
        self.driver.or(self.gpu.last_driver())
    }

    /// The GPU with the oldest driver on which `min-driver` requires it to work. That driver is
    /// moved into the range that supports the GPU, so a list with 120 in it can still have
    /// `min-driver = "12.4"` for its other GPUs.
    pub fn promised(gpu: Capability, min_driver: Option<CudaVersion>) -> Self {
        let usable = |driver: CudaVersion| {
            let driver = driver.max(gpu.first_driver());
            gpu.last_driver().map_or(driver, |last| driver.min(last))
        };
        Deployment::new(gpu, min_driver.map(usable))
    }
}

/// The GPUs that a library or module is meant for. The others are exempt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Every,
    From(Capability),
    /// The GPUs that one of these targets runs on.
    Only(Vec<Arch>),
}

impl Scope {
    pub fn includes(&self, gpu: Capability) -> bool {
        match self {
            Scope::Every => true,
            Scope::From(floor) => gpu >= *floor,
            Scope::Only(targets) => targets.iter().any(|target| target.sass_fits(gpu)),
        }
    }
}
