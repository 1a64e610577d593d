//! Where code is to run, and which GPUs a unit is meant for.

use crate::arch::{Arch, Capability, CudaVersion};

/// A GPU, and perhaps a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deployment {
    pub gpu: Capability,
    /// Without one, a verdict assumes a driver that is new enough, and says which that is.
    pub driver: Option<CudaVersion>,
}

impl Deployment {
    pub fn new(gpu: Capability, driver: Option<CudaVersion>) -> Self {
        Deployment { gpu, driver }
    }

    /// The GPU with the oldest driver that `min-driver` asks it to work on. Nobody has a driver that
    /// is older than their GPU, so a list with 120 in it can still promise 12.4 for the rest.
    #[cfg(feature = "build")]
    pub fn promised(gpu: Capability, min_driver: Option<CudaVersion>) -> Self {
        Deployment::new(gpu, min_driver.map(|driver| driver.max(gpu.first_driver())))
    }
}

/// The GPUs that a library or module is meant for. The others are exempt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Every,
    From(Capability),
    /// Those that one of these targets runs on.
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
