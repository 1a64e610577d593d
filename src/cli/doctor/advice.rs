//! Why a package does not run, with a fix for a user who did not build the package.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::arch::{Arch, Capability, ImageKind};
use crate::cli::installed::Package;
use crate::cli::report::{FileReport, Row};
use crate::cli::unpack::base_name;
use crate::coverage::{Cause, Verdict};
use crate::error::listed;
use crate::verify::{Fix, GPUS, other_toolkit};

const HARMLESS: &str = "this may be harmless, since the package may never load this file on this GPU; \
                        to accept it, add an exception with --policy";

#[derive(PartialEq, Serialize)]
pub(super) struct Advice {
    pub reason: String,
    /// The CUDA error, as the program prints it.
    #[serde(skip)]
    pub error: Option<String>,
    pub fix: String,
}

/// Placeholders that [`advise`] writes for the GPUs, so that GPUs which fail alike get equal advice.
const NUMBERS: &str = "{numbers}";
const THESE_ARE: &str = "{these are}";

impl Advice {
    pub fn for_gpus(self, gpus: &[Capability]) -> Self {
        let these_are = if gpus.len() == 1 { "this GPU is" } else { "these GPUs are" };
        let fill = |text: String| {
            let text = Fix(text).for_gpus(gpus.iter().copied());
            text.replace(NUMBERS, &listed(gpus, "and")).replace(THESE_ARE, these_are)
        };
        Advice { reason: fill(self.reason), fix: fill(self.fix), ..self }
    }
}

/// `is_optional` says that the package may never load this file. [`Advice::for_gpus`] completes the result.
pub(super) fn advise(package: &Package, file: &FileReport, row: &Row, is_optional: bool) -> Advice {
    let (gpu, name) = (row.gpu, &package.name);
    let subject = match is_optional {
        true => format!("{} of {package}", base_name(&file.path)),
        false => package.to_string(),
    };
    // A row about NVRTC lists no images, and the fixes below do not apply to it.
    let is_own_code =
        !row.built_for.is_empty() || matches!(row.cause, Some(Cause::FunctionTooNew(_)));
    let is_linked_library =
        file.nvidia.as_ref().is_some_and(|code| !code.is_whole_file) && row.is_nvidias;
    let lacks_image = match &row.cause {
        Some(Cause::PtxInvalid(ImageKind::Ptx(arch, _))) => !arch.ptx_fits(gpu),
        cause => {
            matches!(cause, Some(Cause::NoImage | Cause::NotLinked | Cause::CannotRelink { .. }))
        }
    };
    let (reason, mut fix);
    if row.verdict == Verdict::Partial {
        let (served, all) = (row.served, row.containers);
        reason = format!("{subject} has code for {GPUS} in only {served} of {all} containers");
        fix = "the other containers may be meant for other GPUs; if the package works, pass --allow-partial".to_owned();
    } else if let Some(
        Cause::DriverTooOld { grouped: false, .. }
        | Cause::RuntimeTooNew { .. }
        | Cause::LargeParameters(_)
        | Cause::FunctionTooNew(_),
    ) = row.cause
        && is_own_code
        && let Some((needs, driver)) = row.oldest_driver.zip(row.driver)
        && gpu.has_driver_for(needs)
    {
        reason = format!(
            "{subject} needs a driver for CUDA {needs} on {GPUS}; this one is for {driver}"
        );
        fix = "update the NVIDIA driver".to_owned();
        if driver >= gpu.first_driver() {
            fix += &format!(", or install a build of {name} for CUDA {driver} or older");
        }
    } else if lacks_image && is_own_code && !is_linked_library {
        let gpus = built_for(&row.built_for, gpu);
        reason = format!("{subject} was built for {gpus}; {THESE_ARE} {NUMBERS}");
        fix = other_build(name, file, row);
    } else {
        reason = format!("{subject} on {GPUS}: {}", row.reason.as_deref().unwrap_or_default());
        fix = row.shared_fix.clone().map(|fix| fix.0).unwrap_or_default();
    }
    if is_optional {
        fix = HARMLESS.to_owned();
    }
    Advice { reason, error: row.symptom(), fix }
}

/// Describes the images, as in "5.0 to 9.0 with no PTX". If the range would include `gpu`, each
/// capability is listed instead.
fn built_for(images: &BTreeSet<ImageKind>, gpu: Capability) -> String {
    let archs: BTreeSet<Arch> = images.iter().filter_map(|image| image.arch()).collect();
    let gpus: BTreeSet<Capability> = archs.iter().map(|arch| arch.capability).collect();
    let list = match (gpus.first(), gpus.last()) {
        (Some(first), Some(last)) if gpus.len() > 2 && !(first..=last).contains(&&gpu) => {
            format!("{first} to {last}")
        }
        (Some(_), _) => listed(archs.iter().map(|arch| arch.dotted()), "and"),
        _ => "no GPU".to_owned(),
    };
    let ptx =
        images.iter().filter(|it| matches!(it, ImageKind::Ptx(..))).filter_map(|it| it.arch());
    match ptx.min_by_key(|arch| (!arch.is_plain(), *arch)) {
        _ if gpus.first().is_none_or(|first| gpu < *first) => list,
        None => format!("{list} with no PTX"),
        Some(arch) if arch.is_plain() => format!("{list} with PTX from {} on", arch.capability),
        Some(arch) => format!("{list} with PTX for {} alone", arch.dotted()),
    }
}

/// Advises another build of the package. It names a toolkit only if the toolkit that built the file
/// cannot compile for the GPU.
fn other_build(name: &str, file: &FileReport, row: &Row) -> String {
    let archs = || row.built_for.iter().filter_map(|image| image.arch());
    let is_newer = archs().all(|arch| arch.capability < row.gpu);
    let last = Capability::known().filter(|&gpu| archs().any(|arch| arch.sass_fits(gpu))).last();
    let is_driver_old = row.driver.is_some_and(|driver| driver < row.gpu.first_driver());
    let driver = if is_driver_old { "update the NVIDIA driver, and " } else { "" };
    let build = format!("{driver}install a build of {name} that lists {NUMBERS}");
    let (install, toolkit) = match (other_toolkit(row.gpu, file.profile.toolkit), last) {
        (Some(other), _) if is_newer && Arch::plain(row.gpu).last_toolkit().is_none() => (
            format!("{driver}install a release of {name} that is built with {other}"),
            String::new(),
        ),
        (Some(other), _) => (build, format!(", which takes {other}")),
        (None, Some(last)) if is_newer => {
            (format!("its arch list ends at {last}, so {build}"), String::new())
        }
        (None, _) => (build, String::new()),
    };
    match file.profile.is_nvidia {
        true => install + &toolkit,
        false => format!("{install}{toolkit}, or build it from source for {NUMBERS}"),
    }
}
