//! Why a package does not run, and a fix that someone who did not build it can make.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::arch::{Arch, Capability, ImageKind};
use crate::cli::installed::Package;
use crate::cli::report::{FileReport, Row};
use crate::cli::unpack::base_name;
use crate::coverage::{Cause, Verdict};
use crate::error::listed;

const HARMLESS: &str = "this may be harmless, since the package may never load this file on this GPU; \
                        to accept it, add an exception with --policy";

#[derive(Serialize)]
pub(super) struct Advice {
    pub reason: String,
    /// As the program prints it.
    #[serde(skip)]
    pub error: Option<String>,
    pub fix: String,
}

/// `is_optional` says that the package may never load this file.
pub(super) fn advise(package: &Package, file: &FileReport, row: &Row, is_optional: bool) -> Advice {
    let (gpu, name) = (row.gpu, &package.name);
    let subject = match is_optional {
        true => format!("{} of {package}", base_name(&file.path)),
        false => package.to_string(),
    };
    let lacks_image = match &row.cause {
        Some(Cause::PtxInvalid(ImageKind::Ptx(arch, _))) => !arch.ptx_fits(gpu),
        cause => {
            matches!(cause, Some(Cause::NoImage | Cause::NotLinked | Cause::CannotRelink { .. }))
        }
    };
    let (reason, mut fix);
    if row.verdict == Verdict::Partial {
        let (served, all) = (row.served, row.containers);
        reason = format!("{subject} has code for GPU {gpu} in only {served} of {all} containers");
        fix = "it may keep the rest for other GPUs; if it works, pass --allow-partial".to_owned();
    } else if let Some(
        Cause::DriverTooOld { grouped: false, .. }
        | Cause::RuntimeTooNew { .. }
        | Cause::LargeParameters(_)
        | Cause::FunctionTooNew(_),
    ) = row.cause
        && let Some((needs, driver)) = row.oldest_driver.zip(row.driver)
        && gpu.has_driver_for(needs)
    {
        reason = format!(
            "{subject} needs a driver for CUDA {needs} on GPU {gpu}; this one is for {driver}"
        );
        fix = "update the NVIDIA driver".to_owned();
        if driver >= gpu.first_driver() {
            fix += &format!(", or install a build of {name} for CUDA {driver} or older");
        }
    } else if lacks_image {
        let gpus = built_for(&row.built_for, gpu);
        reason = format!("{subject} was built for {gpus}; this GPU is {gpu}");
        fix = other_build(name, row);
    } else {
        reason = format!("{subject} on GPU {gpu}: {}", row.reason.as_deref().unwrap_or_default());
        fix = row.fix.clone().unwrap_or_default();
    }
    if is_optional {
        fix = HARMLESS.to_owned();
    }
    Advice { reason, error: row.symptom(), fix }
}

/// "5.0 to 9.0 with no PTX". A range that holds the GPU is spelled out.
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

/// Names only toolkits that can compile for the GPU.
fn other_build(name: &str, row: &Row) -> String {
    let (gpu, arch) = (row.gpu, Arch::plain(row.gpu));
    let is_newer = row.built_for.iter().filter_map(|it| it.arch()).all(|it| it.capability < gpu);
    let build = match (arch.first_toolkit(), arch.last_toolkit()) {
        (Some(first), _) if is_newer => {
            format!("a release of {name} that is built with CUDA {first} or later")
        }
        (_, Some(last)) => {
            format!("a build of {name} that lists {gpu}, which takes CUDA {last} or older")
        }
        _ => format!("a build of {name} that lists {gpu}"),
    };
    let is_driver_old = row.driver.is_some_and(|driver| driver < gpu.first_driver());
    let driver = if is_driver_old { "update the NVIDIA driver, and " } else { "" };
    format!("{driver}install {build}, or build it from source for {gpu}")
}
