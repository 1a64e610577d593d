//! A fault in words, and its fix.

use std::collections::BTreeSet;

use crate::arch::{Arch, Capability, CudaVersion, DriverFunction, ImageKind};
use crate::coverage::{Cause, Deployment, Fault, JitSettings, Program, TAKES_LARGE_PARAMETERS};
use crate::error::listed;
use crate::read::Binary;

/// The way to use a function of the driver only where it exists.
pub(super) const LOOK_IT_UP: &str = "look the function up at run time with `cuGetProcAddress`";

/// The way to keep a kernel's parameters within 4 KiB.
pub(super) const PASS_A_POINTER: &str = "pass the kernel a pointer to its large parameter";

/// The placeholders that a [`Fix`] has until [`Fix::for_gpus`] fills in its GPUs.
pub(crate) const GPUS: &str = "{GPUs}";
const GENCODE: &str = "{gencode}";
const ARCHS: &str = "{archs}";

/// A fix that does not name its GPUs yet, so that GPUs which fail in the same way have equal fixes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fix(pub String);

impl Fix {
    pub fn for_gpus(&self, gpus: impl IntoIterator<Item = Capability>) -> String {
        let gpus = BTreeSet::from_iter(gpus);
        let numbers = || gpus.iter().map(|gpu| gpu.number());
        let gencode = numbers().map(|it| format!("-gencode arch=compute_{it},code=sm_{it}"));
        self.0
            .replace(GPUS, &name_gpus(&gpus))
            .replace(GENCODE, &Vec::from_iter(gencode).join(" "))
            .replace(ARCHS, &listed(numbers().map(|it| format!("\"{it}\"")), "and"))
    }
}

/// "GPU 7.5", or "GPUs 7.5 and 8.0".
pub(crate) fn name_gpus(gpus: &BTreeSet<Capability>) -> String {
    format!("GPU{} {}", if gpus.len() == 1 { "" } else { "s" }, listed(gpus, "and"))
}

/// Who can change the code that fails.
#[derive(Clone, Copy)]
enum Maker<'a> {
    /// A build record names this package.
    Package(&'a str),
    /// It is this library of NVIDIA's, which nobody else can compile.
    Nvidia(&'a str),
    /// It is a cubin or PTX text, which has one arch.
    Bare,
    Other,
}

/// What is wrong, and the fix.
pub(crate) fn explain(program: &Program, fault: &Fault, deployment: Deployment) -> (String, Fix) {
    let container = program.container_of(fault);
    let nvidia = program.nvidia.as_ref().filter(|code| {
        code.is_whole_file || container.is_some_and(|container| container.is_nvidia)
    });
    let maker = match (container.and_then(|container| container.owner.as_ref()), nvidia) {
        (Some(owner), _) => Maker::Package(&owner.package),
        (None, Some(code)) => Maker::Nvidia(&code.library),
        (None, None) if container.is_some_and(|container| container.is_bare()) => Maker::Bare,
        (None, None) => Maker::Other,
    };
    let source = match nvidia {
        Some(code) if !code.is_whole_file => {
            &format!("the {} that is linked into the file", code.library)
        }
        _ => program.source_of(fault),
    };
    let fix = fix(&fault.cause, deployment, maker, program.toolkit());
    (reason(&fault.cause, source), Fix(fix))
}

/// The warning about a PTX string that does not load, and that the program may never ask for.
pub(crate) fn optional_warning(
    program: &Program,
    fault: &Fault,
    file: &Binary,
    gpus: &BTreeSet<Capability>,
) -> String {
    format!(
        "`{}` has a PTX string that does not load on {}, which matters only if the program uses it: {}",
        file.path().display(),
        name_gpus(gpus),
        reason(&fault.cause, program.source_of(fault))
    )
}

/// The releases that can compile for a GPU, as "CUDA 12.8 or later", unless `toolkit` is one of them.
pub(crate) fn other_toolkit(gpu: Capability, toolkit: Option<CudaVersion>) -> Option<String> {
    match (Arch::plain(gpu).first_toolkit(), Arch::plain(gpu).last_toolkit()) {
        (_, Some(last)) if toolkit.is_none_or(|it| it > last) => {
            Some(format!("CUDA {last} or older"))
        }
        (Some(first), _) if toolkit.is_none_or(|it| it < first) => {
            Some(format!("CUDA {first} or later"))
        }
        _ => None,
    }
}

pub(crate) fn reason(cause: &Cause, container: &str) -> String {
    match cause {
        Cause::NoImage => format!("{container} has no code for this GPU"),
        Cause::NotLinked => format!("{container} is missing from the device link for this GPU"),
        Cause::CannotRelink { .. } => {
            format!(
                "the device link has no code for this GPU, and {container} has no code from which the driver could link it again"
            )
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
        Cause::GpuUnsupported => "this driver does not support this GPU".to_owned(),
        Cause::JitDisabled => {
            format!("{container} has only PTX for this GPU, and {} is set", JitSettings::DISABLE)
        }
        Cause::JitCompilerMissing => {
            format!(
                "{container} has only PTX for this GPU, and {} is missing",
                JitSettings::COMPILER
            )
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
            "{container} has only {image}, and NVIDIA does not promise that SASS is compatible between a Jetson and another GPU"
        ),
        Cause::Unread(image) => format!("{container} has {image}, which fatbin cannot judge"),
        Cause::InputsElsewhere => {
            format!(
                "{container} is a device link for other GPUs, and its inputs are in other files"
            )
        }
    }
}

/// The fix for a cause that lies in the machine, and not in the code.
pub(crate) fn fix_of_machine(cause: &Cause, deployment: Deployment) -> String {
    match cause {
        Cause::JitDisabled => format!("unset {}", JitSettings::DISABLE),
        _ => fix(cause, deployment, Maker::Other, None),
    }
}

/// The advice for a cause. `toolkit` is the toolkit that made the code.
fn fix(
    cause: &Cause,
    deployment: Deployment,
    maker: Maker<'_>,
    toolkit: Option<CudaVersion>,
) -> String {
    let Deployment { gpu, driver, .. } = deployment;
    let first = gpu.first_driver();
    // New SASS from the same toolkit would not load on a driver of an older major version.
    let for_driver =
        driver.filter(|it| *it >= first && toolkit.is_some_and(|made| made.major > it.major));
    let other =
        for_driver.map(|driver| format!("CUDA {driver} or older")).or(other_toolkit(gpu, toolkit));
    let rebuild = match (maker, &other) {
        (Maker::Package(package), _) => {
            let build = other.as_ref().map_or(String::new(), |it| format!("build with {it}, and "));
            format!("{build}add {ARCHS} to `archs` of `{package}` or to FATBIN_ARCHS")
        }
        (Maker::Nvidia(library), Some(other)) => {
            format!("use a build that has the {library} of {other}")
        }
        (Maker::Nvidia(library), None) => {
            format!("use a release of {library} that NVIDIA supports on {GPUS}")
        }
        (_, Some(other)) => format!("rebuild with {other} and `{GENCODE}`"),
        (_, None) => format!("rebuild with `{GENCODE}`"),
    };
    let is_others = matches!(maker, Maker::Bare | Maker::Other);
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
        (Cause::JitCompilerMissing, _) => JitSettings::INSTALL_COMPILER.to_owned(),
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
        (Cause::NoImage, _) if is_others => match other {
            Some(other) => {
                format!("get a build for {GPUS}, which takes {other}, or make one with `{GENCODE}`")
            }
            None => format!("get a build for {GPUS}, or {rebuild}"),
        },
        (Cause::NotLinked | Cause::CannotRelink { .. }, _) if is_others => {
            format!("{rebuild}, in every file and in the device link")
        }
        (Cause::DriverTooOld { grouped: true, .. }, _) => {
            "update the NVIDIA driver, or rebuild without `--concat`".to_owned()
        }
        (Cause::DriverTooOld { .. } | Cause::RuntimeTooNew { .. }, Some(driver))
            if driver < first =>
        {
            format!("update the NVIDIA driver: this GPU needs CUDA {first} or later")
        }
        // SASS from the same toolkit would load, because it needs only the same major version.
        (Cause::DriverTooOld { image: ImageKind::Ptx(..), needs, .. }, Some(driver))
            if needs.major == driver.major
                && other.is_none()
                && matches!(maker, Maker::Package(_) | Maker::Other) =>
        {
            format!("update the NVIDIA driver, or {rebuild}")
        }
        (Cause::DriverTooOld { .. } | Cause::RuntimeTooNew { .. }, Some(driver)) => {
            format!("update the NVIDIA driver, or use a build made with CUDA {driver} or older")
        }
        (Cause::PtxInvalid(ImageKind::Ptx(target, _)), _) if !target.ptx_fits(gpu) => {
            format!("get a build for {GPUS}, or compile that PTX for an arch that fits")
        }
        (Cause::PtxInvalid(_), _) => format!("{rebuild}, so that nvcc shows what is wrong"),
        (Cause::KernelMissing(_), _) => format!(
            "check the name with `cargo fatbin inspect --kernels`; if an `#if` hides it, {rebuild}"
        ),
        (Cause::InputsElsewhere, _) => "verify the linked program or library".to_owned(),
        _ => rebuild,
    }
}
