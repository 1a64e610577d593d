//! The `require-kernels` key.

use std::collections::BTreeSet;

use crate::arch::{Capability, describe_gpu};
use crate::coverage::{Cause, ContainerInfo, Deployment, Fault, Program, load, source_name};
use crate::error::{Code, Error, Result, Sourced, closest, listed};
use crate::plan::{PackagePlan, RequiredKernel, UnitPlan};

/// Fails unless every GPU from each floor up gets every kernel that the name or glob matches.
pub(crate) fn check_required_kernels(
    plan: &PackagePlan,
    unit: &UnitPlan,
    program: &Program,
    required: &[Sourced<RequiredKernel>],
) -> Result<()> {
    let gpus: Vec<Capability> = if plan.request.overridden {
        plan.required.iter().map(|gpu| gpu.capability).collect()
    } else {
        plan.known.iter().copied().collect()
    };
    for Sourced { value: RequiredKernel { pattern, floor }, origin } in required {
        let mut failures: Vec<(Capability, Fault)> = Vec::new();
        for &gpu in gpus.iter().filter(|gpu| *gpu >= floor) {
            let mut judgement = program.judge(Deployment::new(gpu, None));
            if judgement.runs().is_some() {
                program.require_kernel(&mut judgement, pattern);
                failures.extend(judgement.fault.map(|fault| (gpu, fault)));
            }
        }
        let Some((gpu, fault)) = failures.first() else { continue };
        let (Cause::KernelMissing(kernel) | Cause::KernelInDoubt(kernel, _)) = &fault.cause else {
            continue;
        };
        let exists = program.has_kernel(pattern);
        let source = if exists {
            program.containers[fault.container].name.clone()
        } else {
            format!("`{}`", unit.name)
        };

        let what = format!("GPU {} gets no kernel `{kernel}` from {source}", describe_gpu(*gpu));
        let mut error = Error::new(Code::KernelMissing, what).at(origin);
        if failures.len() > 1 {
            error = error.note(format!(
                "it is missing for {} too",
                listed(failures[1..].iter().map(|(gpu, _)| gpu), "and")
            ));
        }
        let names: BTreeSet<String> =
            program.containers.iter().flat_map(ContainerInfo::symbols).map(source_name).collect();
        if let Some(meant) =
            closest(pattern.as_str(), names.iter().map(String::as_str)).filter(|_| !exists)
        {
            error = error.help(format!("did you mean `{meant}`?"));
        }
        return Err(advise(error, plan, unit, *gpu));
    }
    Ok(())
}

fn advise(error: Error, plan: &PackagePlan, unit: &UnitPlan, gpu: Capability) -> Error {
    let planned = unit.targets.images(plan.toolkit.release);
    let Some(chosen) =
        load(&planned, Deployment::new(gpu, None)).image().map(|index| planned[index].kind)
    else {
        return error.help("raise the floor in `require-kernels`");
    };
    let error = error.note(format!("that GPU runs {chosen}, which was compiled without it"));
    match plan.sass_for(gpu).filter(|better| chosen.arch().is_some_and(|arch| arch.capability < better.capability)) {
        Some(better) => error.help(format!("add `{better}` to {}", plan.lists_of(unit))),
        None => error.help("check the name and any `#if` around the kernel, or raise its floor in `require-kernels`"),
    }
}
