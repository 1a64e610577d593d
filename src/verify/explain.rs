//! A fault in words, and its fix.

use crate::arch::{DriverFunction, ImageKind};
use crate::coverage::{Cause, Deployment, Fault, JitSettings, Program, TAKES_LARGE_PARAMETERS};

/// The way to use a function of the driver only where it exists.
pub(super) const LOOK_IT_UP: &str = "look the function up at run time with `cuGetProcAddress`";

/// The way to keep a kernel's parameters within 4 KiB.
pub(super) const PASS_A_POINTER: &str = "pass the kernel a pointer to its large parameter";

/// What is wrong, and the fix.
pub(crate) fn explain(
    program: &Program,
    fault: &Fault,
    deployment: Deployment,
) -> (String, String) {
    let container = program.container_of(fault);
    let package = container.and_then(|container| Some(&*container.owner.as_ref()?.package));
    (reason(&fault.cause, program.source_of(fault)), fix(&fault.cause, deployment, package))
}

pub(super) fn reason(cause: &Cause, container: &str) -> String {
    match cause {
        Cause::NoImage => format!("{container} has no code for this GPU"),
        Cause::NotLinked => format!("{container} is missing from the device link for this GPU"),
        Cause::CannotRelink { .. } => {
            format!("the device link has no code for this GPU, and {container} has none to redo it")
        }
        Cause::DriverTooOld { image, needs, .. } | Cause::RuntimeTooNew { image, needs } => {
            format!("the {image} in {container} needs a driver for CUDA {needs}")
        }
        Cause::FunctionTooNew(DriverFunction { symbol, needs, .. }) => {
            format!("{container} calls `{symbol}`, which needs a driver for CUDA {needs}")
        }
        Cause::LargeParameters(kernel) => format!(
            "the kernel `{kernel}` in {container} has more than 4 KiB of parameters, which needs a driver for CUDA {TAKES_LARGE_PARAMETERS}"
        ),
        Cause::LaunchLimit(kernel, misfit) => misfit.reason(&format!("`{kernel}`")),
        Cause::LaunchInDoubt(kernel, doubt) => doubt.reason(&format!("`{kernel}`")),
        Cause::PtxInvalid(image) => {
            format!("the {image} in {container} does not compile for this GPU")
        }
        Cause::GpuUnsupported => "this driver does not operate this GPU".to_owned(),
        Cause::JitDisabled => {
            format!("{container} has only PTX for this GPU, and {} is set", JitSettings::DISABLE)
        }
        Cause::JitForced => {
            format!("{container} has no PTX for this GPU, and {} is set", JitSettings::FORCE)
        }
        Cause::KernelEmpty(name) => {
            format!("this GPU gets the kernel `{name}` with a body that is empty or only traps")
        }
        Cause::KernelMissing(name) => format!("this GPU gets no kernel `{name}`"),
        Cause::KernelInDoubt(name, image) => {
            format!("this GPU may get the {image} in {container}, which has no kernel `{name}`")
        }
        Cause::CrossesToJetson(image) => format!(
            "{container} has only {image}, and SASS is not promised to cross between a Jetson and another GPU"
        ),
        Cause::Unread(image) => format!("{container} has {image}, which fatbin cannot judge"),
        Cause::InputsElsewhere => {
            format!(
                "{container} is a device link for other GPUs, and its inputs are in other files"
            )
        }
    }
}

/// `package` is the one that built the code, if a build record names it.
fn fix(cause: &Cause, deployment: Deployment, package: Option<&str>) -> String {
    let Deployment { gpu, driver, .. } = deployment;
    let (arch, first) = (gpu.number(), gpu.first_driver());
    let rebuild = match package {
        Some(package) => format!("add \"{arch}\" to `archs` of `{package}` or to FATBIN_ARCHS"),
        None => format!("rebuild with `-gencode arch=compute_{arch},code=sm_{arch}`"),
    };
    if let Some(last) = gpu.last_driver() {
        let ended = format!("this GPU's last driver is for CUDA {last}");
        if cause.newer_driver().is_some_and(|(_, needs)| needs > last) {
            return format!("{ended}; use a build made with CUDA {last} or older");
        } else if *cause == Cause::GpuUnsupported && driver > Some(last) {
            return format!("{ended}; use that driver");
        }
    }
    match (cause, driver) {
        (Cause::GpuUnsupported, _) => format!("use a driver for CUDA {first} or later"),
        (Cause::JitDisabled, _) => format!("unset {}, or {rebuild}", JitSettings::DISABLE),
        (Cause::FunctionTooNew(DriverFunction { needs, .. }), _) => format!(
            "update the NVIDIA driver; a package can say so with `min-driver = \"{needs}\"`, or {LOOK_IT_UP}"
        ),
        (Cause::LargeParameters(_), _) => format!("update the NVIDIA driver, or {PASS_A_POINTER}"),
        (Cause::LaunchLimit(_, misfit), _) => misfit.fix(),
        (Cause::LaunchInDoubt(_, doubt), _) => doubt.fix().to_owned(),
        (Cause::JitForced, _) => format!("unset {}", JitSettings::FORCE),
        (Cause::KernelEmpty(_), _) => format!(
            "look for `#if __CUDA_ARCH__` in it; if this GPU's own arch has the code, {rebuild}"
        ),
        (Cause::NoImage, _) if package.is_none() => {
            format!("get a build for GPU {gpu}, or {rebuild}")
        }
        (Cause::NotLinked | Cause::CannotRelink { .. }, _) if package.is_none() => {
            format!("{rebuild}, in every file and in the device link")
        }
        (Cause::DriverTooOld { grouped: true, .. }, _) => {
            "update the NVIDIA driver, or rebuild without `--concat`".to_owned()
        }
        (Cause::DriverTooOld { image: ImageKind::Ptx(..), .. }, _) => {
            format!("update the NVIDIA driver, or {rebuild}")
        }
        (Cause::DriverTooOld { .. } | Cause::RuntimeTooNew { .. }, Some(driver)) => {
            if driver < first {
                format!("update the NVIDIA driver: this GPU needs CUDA {first} or later")
            } else {
                format!("update the NVIDIA driver, or use a build made with CUDA {driver} or older")
            }
        }
        (Cause::PtxInvalid(ImageKind::Ptx(target, _)), _) if !target.ptx_fits(gpu) => {
            format!("get a build for GPU {gpu}, or compile that PTX with `-arch=compute_{arch}`")
        }
        (Cause::PtxInvalid(_), _) => format!("{rebuild}, so that nvcc shows what is wrong"),
        (Cause::KernelMissing(_), _) => format!(
            "check the name with `cargo fatbin inspect --kernels`; if an `#if` hides it, {rebuild}"
        ),
        (Cause::InputsElsewhere, _) => "verify the linked program or library".to_owned(),
        _ => rebuild,
    }
}
