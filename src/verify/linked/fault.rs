//! Why some code does not run, the error that it gives, and the fix.

use super::survey::{Examined, Target};
use crate::arch::{CudaVersion, ImageKind};
use crate::coverage::{Doubt, Failure, Verdict};

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub container: usize,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    NoImage,
    /// The device link fits the GPU, and this input has nothing that could have gone into it.
    NotLinked,
    /// No linked image fits, and this input has nothing to link again from.
    CannotRelink {
        some_fit: bool,
    },
    DriverTooOld {
        image: ImageKind,
        needs: CudaVersion,
        error: u32,
    },
    PtxInvalid(ImageKind),
    #[cfg(feature = "cli")]
    KernelMissing(String),
    Doubt(Doubt, ImageKind),
    InputsElsewhere,
}

impl Fault {
    pub(super) fn new(container: usize, cause: Cause) -> Self {
        Fault { container, cause }
    }

    /// For a verdict other than `Runs`.
    pub(super) fn of(all: &[Examined], container: usize, verdict: Verdict) -> Self {
        let part = &all[container].part;
        let Some(image) = verdict.image().map(|index| &part.images[index]) else {
            return Fault::new(container, Cause::NoImage);
        };
        let cause = match verdict {
            Verdict::Fails(failure @ Failure::DriverTooOld { needs, .. }) => {
                let error = failure.driver_error(&part.images);
                Cause::DriverTooOld { image: image.kind, needs, error }
            }
            Verdict::Unknown(doubt) => Cause::Doubt(doubt, image.kind),
            _ => Cause::PtxInvalid(image.kind),
        };
        Fault::new(container, cause)
    }
}

impl Cause {
    /// The number that the program would get. `None` where it is not known to fail.
    pub fn error(&self) -> Option<u32> {
        match self {
            Cause::NoImage => Some(209),
            Cause::CannotRelink { some_fit: true } => Some(300),
            Cause::CannotRelink { some_fit: false } | Cause::NotLinked => Some(500),
            #[cfg(feature = "cli")]
            Cause::KernelMissing(_) => Some(500),
            Cause::DriverTooOld { error, .. } => Some(*error),
            Cause::PtxInvalid(_) => Some(218),
            Cause::Doubt(..) | Cause::InputsElsewhere => None,
        }
    }

    /// What is wrong with the container that a message calls `place`.
    pub fn why(&self, place: &str) -> String {
        match self {
            Cause::NoImage => format!("{place} has no code for this GPU"),
            Cause::NotLinked => format!("{place} is missing from the device link for this GPU"),
            Cause::CannotRelink { .. } => {
                format!("the device link has no code for this GPU, and {place} has none to redo it")
            }
            Cause::DriverTooOld { image, needs, .. } => {
                format!("the {image} in {place} needs a driver for CUDA {needs}")
            }
            Cause::PtxInvalid(image) => {
                format!("the {image} in {place} does not compile for this GPU")
            }
            #[cfg(feature = "cli")]
            Cause::KernelMissing(name) => format!("this GPU gets no kernel `{name}`"),
            Cause::Doubt(Doubt::Jetson { .. }, image) => {
                format!(
                    "{place} has only {image}, and SASS is not promised to cross between a Jetson and another GPU"
                )
            }
            Cause::Doubt(Doubt::Grouped { .. }, image) => {
                format!(
                    "the {image} in {place} is in a `--concat` group, which this driver may miss"
                )
            }
            Cause::Doubt(_, image) => format!("{place} has {image}, which fatbin cannot judge"),
            Cause::InputsElsewhere => {
                format!(
                    "{place} is a device link for other GPUs, and its inputs are in other files"
                )
            }
        }
    }

    /// `package` is the one that built the code, if a build record names it.
    pub fn fix(&self, target: Target, package: Option<&str>) -> String {
        let arch = target.gpu.number();
        let rebuild = match package {
            Some(package) => format!("add \"{arch}\" to `archs` of `{package}` or to FATBIN_ARCHS"),
            None => format!("rebuild with `-gencode arch=compute_{arch},code=sm_{arch}`"),
        };
        match (self, target.driver) {
            (Cause::NoImage, _) if package.is_none() => {
                format!("get a build for GPU {}, or {rebuild}", target.gpu)
            }
            (Cause::NotLinked | Cause::CannotRelink { .. }, _) if package.is_none() => {
                format!("{rebuild}, in every file and in the device link")
            }
            (Cause::DriverTooOld { image: ImageKind::Ptx(..), error: 222, .. }, _) => {
                format!("update the NVIDIA driver, or {rebuild}")
            }
            (
                Cause::DriverTooOld { error: 209, .. } | Cause::Doubt(Doubt::Grouped { .. }, _),
                _,
            ) => "update the NVIDIA driver, or rebuild without `--concat`".to_owned(),
            (Cause::DriverTooOld { .. }, Some(driver)) => {
                format!("update the NVIDIA driver, or use a build made with CUDA {driver} or older")
            }
            (Cause::PtxInvalid(_), _) => format!("{rebuild}, so that nvcc shows what is wrong"),
            #[cfg(feature = "cli")]
            (Cause::KernelMissing(_), _) => format!(
                "check the name with `cargo fatbin inspect --kernels`; if an `#if` hides it, {rebuild}"
            ),
            (Cause::InputsElsewhere, _) => "verify the linked program or library".to_owned(),
            _ => rebuild,
        }
    }
}
