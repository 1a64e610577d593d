//! Why code does not run, and the error number that the program gets.

use super::container::TAKES_LARGE_PARAMETERS;
use super::{Doubt, Misfit};
use crate::arch::{CudaVersion, DriverFunction, ImageKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    /// An index into the program's containers. `None` for a fault of the host code.
    pub container: Option<usize>,
    pub cause: Cause,
}

impl Fault {
    pub(super) fn of(container: usize, cause: Cause) -> Self {
        Fault { container: Some(container), cause }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    NoImage,
    /// The device link fits the GPU, but this input has no image that could have gone into it.
    NotLinked,
    /// No linked image fits, and this input has no image that the driver could link again.
    CannotRelink {
        others_fit: bool,
    },
    /// The driver cannot load the chosen image, or cannot see it because it is `grouped`.
    DriverTooOld {
        image: ImageKind,
        grouped: bool,
        needs: CudaVersion,
    },
    /// The CUDA runtime refuses to start on a driver of an older major version than its own.
    RuntimeTooNew {
        image: ImageKind,
        needs: CudaVersion,
    },
    /// The kernel of this name has more than 4 KiB of parameters, and the driver is too old for that.
    LargeParameters(String),
    /// Host code calls a function that the driver lacks.
    FunctionTooNew(DriverFunction),
    /// ptxas refuses the PTX, or its text is for another GPU.
    PtxInvalid(ImageKind),
    /// The driver is older than the GPU, or has dropped it.
    GpuUnsupported,
    /// The GPU would get PTX, and CUDA_DISABLE_PTX_JIT is set.
    JitDisabled,
    /// The GPU would get PTX, and the driver lacks the library that compiles it.
    JitCompilerMissing,
    /// The GPU has only SASS, and CUDA_FORCE_PTX_JIT is set.
    JitForced,
    /// The kernel of this name loads, but an `#if` has left its body empty, or with only a trap.
    KernelEmpty(String),
    /// The GPU gets no kernel of this name.
    KernelMissing(String),
    /// The chosen image has the kernel, but the driver might take this other image, which lacks it.
    KernelInDoubt(String, ImageKind),
    /// The kernel of this name loads, but the launch that was asked about fails.
    LaunchLimit(String, Misfit),
    /// It is unknown whether the launch that was asked about fits the kernel of this name.
    LaunchInDoubt(String, Doubt),
    /// Only this SASS could serve the GPU, and one of the two is a Jetson's while the other is not.
    CrossesToJetson(ImageKind),
    /// The answer depends on this image, whose format is unknown or whose toolkit has not been read.
    Unread(ImageKind),
    /// No linked image fits, and the inputs of the device link are in other files.
    InputsElsewhere,
}

impl Cause {
    /// The CUDA error that the program would get. `None` where it is not known to get one.
    pub fn error(&self) -> Option<u32> {
        Some(match self {
            Cause::RuntimeTooNew { .. } => 35,
            Cause::GpuUnsupported => 100,
            Cause::JitCompilerMissing => 221,
            Cause::JitDisabled => 223,
            Cause::NoImage | Cause::JitForced | Cause::DriverTooOld { grouped: true, .. } => 209,
            Cause::DriverTooOld { image: ImageKind::Ptx(..), .. } => 222,
            Cause::DriverTooOld { .. } => 200,
            Cause::PtxInvalid(_) => 218,
            Cause::CannotRelink { others_fit: true } => 300,
            Cause::CannotRelink { others_fit: false } | Cause::NotLinked => 500,
            Cause::KernelMissing(_) => 500,
            Cause::LaunchLimit(_, misfit) => misfit.error(),
            Cause::FunctionTooNew(_) | Cause::LargeParameters(_) => return None,
            Cause::LaunchInDoubt(..) => return None,
            Cause::KernelInDoubt(..) | Cause::KernelEmpty(_) => return None,
            Cause::CrossesToJetson(_) | Cause::Unread(_) | Cause::InputsElsewhere => return None,
        })
    }

    /// Whether the program is known to fail.
    pub fn is_certain(&self) -> bool {
        self.error().is_some()
            || matches!(self, Cause::FunctionTooNew(_) | Cause::LargeParameters(_))
    }

    /// If the cause is an old driver: what needs a newer one, and the driver that it needs. The
    /// text names an image, a call or a kernel, in words that can follow "the".
    pub fn newer_driver(&self) -> Option<(String, CudaVersion)> {
        match self {
            Cause::DriverTooOld { image, needs, .. } | Cause::RuntimeTooNew { image, needs } => {
                Some((image.to_string(), *needs))
            }
            Cause::FunctionTooNew(call) => Some((format!("call of `{}`", call.symbol), call.needs)),
            Cause::LargeParameters(kernel) => Some((
                format!("kernel `{kernel}`, which has more than 4 KiB of parameters,"),
                TAKES_LARGE_PARAMETERS,
            )),
            _ => None,
        }
    }
}
