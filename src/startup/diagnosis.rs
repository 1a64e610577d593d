//! From build records and a machine to a sentence for the program's user.

use super::GpuError;
use crate::arch::{Capability, CudaVersion, describe_gpu};
use crate::coverage::{Cause, Deployment, JitSettings, Judgement};
use crate::error::{Code, listed};
use crate::gpu::Gpu;
use crate::gpu::library::DriverError;
use crate::record::{self, Record};

/// Fails if the program was built without its device code. Throughout this file, the first record
/// is the calling package's, and the others are its dependencies'.
pub(super) fn has_code(records: &[Record]) -> Result<(), GpuError> {
    let missing = match records.iter().position(|record| record.placeholders) {
        None if records.iter().any(|record| !record.units.is_empty()) => return Ok(()),
        None | Some(0) => "its GPU code".to_owned(),
        Some(at) => format!("the GPU code of its dependency `{}`", records[at].package),
    };
    let message = format!("This program was built without {missing}. Get a complete build of it.");
    Err(GpuError::new(Code::CoverageGap, message))
}

pub(super) fn no_driver() -> GpuError {
    GpuError::new(
        Code::GpuNotFound,
        "This program needs an NVIDIA GPU, but no NVIDIA driver was found. Install the driver; in \
         a container, start it with `--gpus all`.",
    )
}

pub(super) fn broken_driver(fault: DriverError) -> GpuError {
    GpuError::new(Code::GpuNotFound, format!("This program needs an NVIDIA GPU, but {fault}."))
}

/// Checks one device, or all.
pub(super) fn machine(
    records: &[Record],
    driver: CudaVersion,
    jit: JitSettings,
    gpus: &[Result<Gpu, DriverError>],
    device: Option<usize>,
) -> Result<(), GpuError> {
    let check = |gpu: &Result<Gpu, DriverError>| match gpu {
        Ok(gpu) => one_gpu(records, driver, jit, gpu),
        Err(fault) => Err(broken_driver(*fault)),
    };
    let chosen = match (device, gpus.len()) {
        (_, 0) => return Err(broken_driver(DriverError::NO_DEVICE)),
        (Some(number), count) if number >= count => {
            let message = format!(
                "There is no GPU number {number}: the last that this program can see is number {}. \
                 Choose another, or check CUDA_VISIBLE_DEVICES.",
                count - 1
            );
            return Err(GpuError::new(Code::GpuNotFound, message));
        }
        (Some(number), _) => &gpus[number..=number],
        (None, _) => gpus,
    };
    let Some(mut problem) = chosen.iter().find_map(|gpu| check(gpu).err()) else { return Ok(()) };
    if let Some(Ok(usable)) = gpus.iter().find(|gpu| check(gpu).is_ok()) {
        let name = name(usable);
        problem.message +=
            &format!(" It does run on the {name}, which CUDA_VISIBLE_DEVICES can select.");
    }
    Err(problem)
}

fn judge(record: &Record, deployment: Deployment) -> Judgement {
    record::program(&record.units).judge(deployment)
}

/// The oldest driver on which the package runs on this GPU. `None` if no driver runs it.
fn oldest_driver(record: &Record, gpu: Capability) -> Option<CudaVersion> {
    let needs = judge(record, Deployment::new(gpu, None)).runs()?.needs;
    Some(needs).max(record.host_code_driver())
}

/// Every unit that is meant for the GPU must run on it, and at least one unit must be meant for it.
fn one_gpu(
    records: &[Record],
    driver: CudaVersion,
    jit: JitSettings,
    gpu: &Gpu,
) -> Result<(), GpuError> {
    let deployment = Deployment { gpu: gpu.capability, driver: Some(driver), jit };
    let (mut failing, mut exempt, mut runs) = (Vec::new(), None, false);
    for (at, record) in records.iter().enumerate().filter(|(_, it)| !it.units.is_empty()) {
        let judgement = judge(record, deployment);
        if judgement.fault.is_some() || record.host_code_driver() > Some(driver) {
            failing.push(at);
        } else if judgement.runs().is_some() {
            runs |= !record.is_host_only();
        } else {
            exempt = exempt.or(Some(at));
        }
    }
    // Report a crate that no driver can run, if there is one. Otherwise report the crate that needs
    // the newest driver, because that driver fixes them all.
    let needs = |at: &usize| {
        let driver = oldest_driver(&records[*at], gpu.capability);
        (driver.is_none(), driver)
    };
    match failing.into_iter().rev().max_by_key(needs).or(exempt.filter(|_| !runs)) {
        Some(at) => Err(explain(&records[at], at > 0, driver, jit, gpu)),
        None => Ok(()),
    }
}

/// Why one package does not run.
fn explain(
    record: &Record,
    is_dependency: bool,
    driver: CudaVersion,
    jit: JitSettings,
    gpu: &Gpu,
) -> GpuError {
    let (name, capability) = (name(gpu), gpu.capability);
    let here = judge(record, Deployment { gpu: capability, driver: Some(driver), jit });
    let dependency = is_dependency.then(|| format!("its dependency `{}`", record.package));
    let unset = |variable| format!("because {variable} is set. Unset it");
    let obstacle = match here.fault.map(|fault| fault.cause) {
        Some(Cause::JitDisabled) => Some(unset(JitSettings::DISABLE)),
        Some(Cause::JitCompilerMissing) => Some(format!(
            "because {} is missing. To get it, {}",
            JitSettings::COMPILER,
            JitSettings::INSTALL_COMPILER
        )),
        Some(Cause::JitForced) => Some(unset(JitSettings::FORCE)),
        _ if jit.is_forced
            && judge(record, Deployment::new(capability, Some(driver))).runs().is_some() =>
        {
            Some(unset(JitSettings::FORCE))
        }
        _ => capability
            .last_driver()
            .filter(|last| *last < driver)
            .map(|last| format!("with this driver. Install the one for CUDA {last}")),
    };
    if let Some(obstacle) = obstacle {
        let message = format!("This program cannot run on the {name} {obstacle}.");
        return GpuError::new(Code::GpuUncovered, message);
    }
    // A newer driver is only the fix if it would make everything run.
    if let Some(needs) = oldest_driver(record, capability) {
        let message = format!(
            "The NVIDIA driver is too old to run this program on the {name}: it supports CUDA \
             {driver}, and CUDA {needs} is needed{}. Update the driver.",
            dependency.map(|it| format!(" by {it}")).unwrap_or_default()
        );
        return GpuError::new(Code::DriverTooOld, message);
    }
    let with_any_driver = judge(record, Deployment::new(capability, None));
    let fails = with_any_driver.fault.is_none_or(|fault| fault.cause.is_certain());
    let claim = if fails { "cannot run" } else { "is not known to run" };
    let message = format!(
        "This program {claim} on the {name}: {} was built for {}. Get a build for compute \
         capability {capability}, or build it with FATBIN_ARCHS={}.",
        dependency.as_deref().unwrap_or("it"),
        built_for(record),
        capability.number()
    );
    GpuError::new(Code::GpuUncovered, message)
}

fn name(gpu: &Gpu) -> String {
    format!("{} (compute capability {})", gpu.name.as_deref().unwrap_or("GPU"), gpu.capability)
}

fn built_for(record: &Record) -> String {
    let mut gpus = record.own_gpus().to_vec();
    gpus.retain(|&gpu| judge(record, Deployment::new(gpu, None)).runs().is_some());
    gpus.sort_unstable();
    gpus.dedup();
    match gpus[..] {
        [] => "other GPUs".to_owned(),
        [one] => describe_gpu(one),
        _ => listed(gpus, "and"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coverage::Scope;
    use crate::record::{Cudart, Runtime, UnitRecord};

    #[test]
    fn a_library_of_host_code_needs_a_driver_of_its_runtimes_major_version() {
        let record = Record {
            units: vec![UnitRecord {
                is_host_only: true,
                scope: Scope::Every,
                ..UnitRecord::default()
            }],
            runtimes: vec![Runtime { release: CudaVersion::new(13, 5), cudart: Cudart::Static }],
            ..Record::default()
        };
        let gpu = Gpu { name: None, capability: Capability::from_number(80).unwrap() };
        let check = |major, minor| {
            one_gpu(
                std::slice::from_ref(&record),
                CudaVersion::new(major, minor),
                JitSettings::default(),
                &gpu,
            )
        };
        assert!(check(13, 0).is_ok());
        assert!(check(12, 4).unwrap_err().message.contains("CUDA 12.4, and CUDA 13.0 is needed"));
    }
}
