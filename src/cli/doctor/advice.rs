//! Why a package does not run, and a fix that someone who did not build it can make.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::arch::{Arch, Capability, ImageKind};
use crate::cli::installed::Package;
use crate::cli::report::{FileReport, Row};
use crate::cli::unpack::base_name;
use crate::coverage::Verdict;
use crate::error::listed;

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
    let (reason, fix) = match (row.verdict, row.error, row.oldest_driver.zip(row.driver)) {
        (Verdict::Partial, ..) => (
            format!(
                "{subject} has code for GPU {gpu} in only {} of {} containers",
                row.served, row.containers
            ),
            "it may keep the rest for other GPUs; if it works, pass --allow-partial".to_owned(),
        ),
        (_, Some(35 | 200 | 222), Some((needs, driver))) if gpu.has_driver_for(needs) => {
            let other = match driver >= gpu.first_driver() {
                true => format!(", or install a build of {name} for CUDA {driver} or older"),
                false => String::new(),
            };
            (
                format!(
                    "{subject} needs a driver for CUDA {needs} on GPU {gpu}; this one is for {driver}"
                ),
                format!("update the NVIDIA driver{other}"),
            )
        }
        (_, Some(209 | 218 | 300 | 500), _) if row.lacks_image => (
            format!(
                "{subject} was built for {}; this GPU is {gpu}",
                built_for(&row.built_for, gpu)
            ),
            other_build(name, row),
        ),
        _ => (
            format!("{subject} on GPU {gpu}: {}", row.reason.as_deref().unwrap_or_default()),
            row.fix.clone().unwrap_or_default(),
        ),
    };
    let harmless =
        "perhaps none, since the package may not load it on this GPU; --policy can except it";
    Advice {
        reason,
        error: row.symptom(),
        fix: if is_optional { harmless.to_owned() } else { fix },
    }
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
    let build = match (arch.first_toolkit().filter(|_| is_newer), arch.last_toolkit()) {
        (Some(first), _) => format!("a release of {name} that is built with CUDA {first} or later"),
        (_, Some(last)) => {
            format!("a build of {name} that lists {gpu}, which takes CUDA {last} or older")
        }
        _ => format!("a build of {name} that lists {gpu}"),
    };
    let is_driver_old = row.driver.is_some_and(|driver| driver < gpu.first_driver());
    let driver = if is_driver_old { "update the NVIDIA driver, and " } else { "" };
    format!("{driver}install {build}, or build it from source for {gpu}")
}
