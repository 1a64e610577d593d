//! From a build record and a machine to a sentence for the program's user.

use super::GpuError;
use crate::arch::{CudaVersion, describe_gpu};
use crate::coverage::{Cause, Deployment, JitSettings, Judgement};
use crate::error::{Code, listed};
use crate::gpu::Gpu;
use crate::gpu::library::DriverError;
use crate::record::{self, Record};

pub(super) fn has_code(record: &Record) -> Result<(), GpuError> {
    if record.placeholders || record.units.is_empty() {
        let message = "This program was built without its GPU code. Get a complete build of it.";
        return Err(GpuError::new(Code::CoverageGap, message));
    }
    Ok(())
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
    record: &Record,
    driver: CudaVersion,
    jit: JitSettings,
    gpus: &[Result<Gpu, DriverError>],
    device: Option<usize>,
) -> Result<(), GpuError> {
    let check = |gpu: &Result<Gpu, DriverError>| match gpu {
        Ok(gpu) => one_gpu(record, driver, jit, gpu),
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
    let units = record.units.iter().map(|unit| (&*unit.containers, &unit.scope));
    record::program(units).judge(deployment)
}

fn one_gpu(
    record: &Record,
    driver: CudaVersion,
    jit: JitSettings,
    gpu: &Gpu,
) -> Result<(), GpuError> {
    let (name, capability) = (name(gpu), gpu.capability);
    let here = judge(record, Deployment { gpu: capability, driver: Some(driver), jit });
    if here.runs().is_some() || record.is_host_only() {
        return Ok(());
    }
    let unset = |variable| format!("because {variable} is set. Unset it");
    let obstacle = match here.fault.map(|fault| fault.cause) {
        Some(Cause::JitDisabled) => Some(unset(JitSettings::DISABLE)),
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
        return Err(GpuError::new(Code::GpuUncovered, message));
    }
    // A newer driver is only the fix if it would make everything run.
    let with_any_driver = judge(record, Deployment::new(capability, None));
    if let Some(needs) = with_any_driver.runs().map(|run| run.needs) {
        let message = format!(
            "The NVIDIA driver is too old to run this program on the {name}: it supports CUDA \
             {driver}, and CUDA {needs} is needed. Update the driver."
        );
        return Err(GpuError::new(Code::DriverTooOld, message));
    }
    let fails = with_any_driver.fault.is_none_or(|fault| fault.cause.error().is_some());
    let claim = if fails { "cannot run" } else { "is not known to run" };
    let message = format!(
        "This program {claim} on the {name}: it was built for {}. Get a build for compute \
         capability {capability}, or build it with FATBIN_ARCHS={}.",
        built_for(record),
        capability.number()
    );
    Err(GpuError::new(Code::GpuUncovered, message))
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
