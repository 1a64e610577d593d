//! The `require-kernels` key, and the warning for empty kernels that it does not name.

use std::collections::BTreeSet;

use crate::arch::{Capability, Linkage, describe_gpu};
use crate::coverage::{Cause, ContainerInfo, Deployment, Fault, Program, load, source_name};
use crate::error::{Code, Error, Sourced, closest, listed, some_of};
use crate::plan::{PackagePlan, RequiredKernel, UnitPlan};

/// The error, unless every GPU from the floor up gets every kernel that the name or glob matches.
pub(super) fn missing_kernel(
    plan: &PackagePlan,
    unit: &UnitPlan,
    program: &Program,
    Sourced { value: RequiredKernel { pattern, floor }, origin }: &Sourced<RequiredKernel>,
) -> Option<Error> {
    let gpus =
        if plan.request.overridden { plan.gpus() } else { Vec::from_iter(plan.known.clone()) };
    let mut failures: Vec<(Capability, Fault)> = Vec::new();
    for gpu in gpus.into_iter().filter(|gpu| gpu >= floor) {
        let mut judgement = program.judge(Deployment::new(gpu, None));
        if judgement.runs().is_some() {
            program.require_kernel(&mut judgement, pattern);
            failures.extend(judgement.fault.map(|fault| (gpu, fault)));
        }
    }
    let ((gpu, fault), others) = failures.split_first()?;
    let (Cause::KernelMissing(kernel)
    | Cause::KernelInDoubt(kernel, _)
    | Cause::KernelEmpty(kernel)) = &fault.cause
    else {
        return None;
    };
    let exists = program.has_kernel(pattern);
    let whole_unit = format!("`{}`", unit.name);
    let source = if exists { program.source_of(fault) } else { &whole_unit };

    let what = format!("GPU {} gets no kernel `{kernel}` from {source}", describe_gpu(*gpu));
    let mut error = Error::new(Code::KernelMissing, what).at(origin);
    if matches!(fault.cause, Cause::KernelEmpty(_)) {
        error = error.note("the symbol is there, but its body is empty or only traps");
    }
    if !others.is_empty() {
        let others = listed(others.iter().map(|(gpu, _)| gpu), "and");
        error = error.note(format!("it is missing for {others} too"));
    }
    let names: BTreeSet<String> =
        program.containers.iter().flat_map(ContainerInfo::symbols).map(source_name).collect();
    if !exists && let Some(meant) = closest(&pattern.text, names.iter().map(String::as_str)) {
        error = error.help(format!("did you mean `{meant}`?"));
    }
    let has_dropped_it = |link: &ContainerInfo| {
        link.linkage == Linkage::DeviceLink
            && !link.images.is_empty()
            && link.symbols().all(|symbol| source_name(symbol) != *kernel)
    };
    if exists && program.containers.iter().any(has_dropped_it) {
        let why = "the device link dropped it, because no host code in the library refers to it";
        let fix = "launch it or take its address in a host function, or move it to a module";
        return Some(error.note(why).help(fix));
    }
    Some(advise(error, plan, unit, *gpu))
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

/// One warning for the listed GPUs that get kernels with empty bodies from a lower arch's image. Some
/// libraries do that on purpose, for GPUs on which their host code launches other kernels.
pub(crate) fn empty_kernels(
    plan: &PackagePlan,
    unit: &UnitPlan,
    program: &Program,
) -> Option<String> {
    const SHOWN: usize = 3;
    let (mut gpus, mut better, mut names) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for gpu in plan.gpus() {
        let empty = program.empty_by_fallback(&program.judge(Deployment::new(gpu, None)));
        let Some((_, image)) = empty.first() else { continue };
        gpus.push(format!("{} from {image}", describe_gpu(gpu)));
        better.insert(gpu.number());
        names.extend(empty.iter().map(|(symbol, _)| format!("`{}`", source_name(symbol))));
    }
    (!gpus.is_empty()).then(|| {
        format!(
            "an `#if` leaves {} of `{}` empty or trapping for GPU {}; add {} to {} if such a GPU is meant to get the code",
            some_of(names, SHOWN),
            unit.name,
            listed(gpus, "and"),
            listed(better.iter().map(|arch| format!("`{arch}`")), "and"),
            plan.lists_of(unit)
        )
    })
}
