//! Which kernels a GPU gets, and `require-kernels`.

use std::collections::BTreeSet;

use super::symbol::{is_called, source_name};
use crate::arch::{Capability, describe_gpu};
use crate::coverage::{Query, crosses_to_jetson, judge, judge_all};
use crate::error::{Code, Error, Result, Sourced, closest, listed};
use crate::plan::{Plan, UnitPlan};
use crate::record::ContainerRecord;
use crate::request::RequiredKernel;

/// The symbols of the kernels that `gpu` can launch from one container.
pub(crate) fn kernels_on(
    container: &ContainerRecord,
    gpu: Capability,
) -> impl Iterator<Item = &str> {
    let images = &container.part.images;
    let verdict = judge(images, Query::new(gpu, None));
    let chosen =
        verdict.image().filter(|_| verdict.runs()).and_then(|index| images[index].kernels.as_ref());
    let in_doubt = has_jetson_doubt(container, gpu);
    let is_sure = move |name: &&str| {
        !in_doubt || judge(images, Query { kernel: Some(name), ..Query::new(gpu, None) }).runs()
    };
    chosen.into_iter().flatten().map(String::as_str).filter(is_sure)
}

/// Whether `gpu` may get fewer kernels than the chosen image has, since another might be chosen.
pub(crate) fn has_jetson_doubt(container: &ContainerRecord, gpu: Capability) -> bool {
    container.part.images.iter().any(|image| crosses_to_jetson(image, gpu))
}

/// The symbols of the kernels that any of a container's images has.
fn kernels_in(container: &ContainerRecord) -> impl Iterator<Item = &str> {
    container
        .part
        .images
        .iter()
        .flat_map(|image| image.kernels.iter().flatten())
        .map(String::as_str)
}

/// Fails unless every GPU from each floor up gets every kernel that the name or glob matches.
pub(crate) fn check_required_kernels(
    plan: &Plan,
    unit: &UnitPlan,
    found: &[ContainerRecord],
    required: &[Sourced<RequiredKernel>],
) -> Result<()> {
    let gpus: Vec<Capability> = if plan.request.overridden {
        plan.required.iter().map(|gpu| gpu.capability).collect()
    } else {
        plan.known.iter().copied().collect()
    };
    let is_covered = |gpu| {
        judge_all(found.iter().map(|c| &c.part), gpu, None)
            .is_some_and(|joint| joint.verdict.runs())
    };
    let symbols: BTreeSet<&str> = found.iter().flat_map(kernels_in).collect();

    for Sourced { value: RequiredKernel { pattern, floor }, origin } in required {
        let wanted: BTreeSet<&str> =
            symbols.iter().copied().filter(|symbol| is_called(symbol, pattern)).collect();
        // File by file, since two files of a module can each have a kernel of one name.
        let lacks_in = |container: &ContainerRecord, gpu: Capability| {
            let there: BTreeSet<&str> = kernels_on(container, gpu).collect();
            let absent = kernels_in(container)
                .find(|symbol| wanted.contains(symbol) && !there.contains(symbol))?;
            Some(format!("`{}` from `{}`", source_name(absent), container.source))
        };
        let lacks = |gpu: Capability| {
            let mut sources = found.iter().filter(|container| !container.part.is_device_link);
            let absent = sources.find_map(|container| lacks_in(container, gpu));
            absent
                .or_else(|| wanted.is_empty().then(|| format!("`{pattern}` from `{}`", unit.name)))
        };
        let due = gpus
            .iter()
            .copied()
            .filter(|&gpu| gpu >= *floor && unit.scope.includes(gpu) && is_covered(gpu));
        let failures: Vec<(Capability, String)> =
            due.filter_map(|gpu| Some((gpu, lacks(gpu)?))).collect();
        let Some((gpu, kernel)) = failures.first() else { continue };

        let what = format!("GPU {} gets no kernel {kernel}", describe_gpu(*gpu));
        let mut error = Error::new(Code::KernelMissing, what).at(origin);
        if failures.len() > 1 {
            error = error.note(format!(
                "it is missing for {} too",
                listed(failures[1..].iter().map(|(gpu, _)| gpu), "and")
            ));
        }
        let names: BTreeSet<String> = symbols.iter().map(|symbol| source_name(symbol)).collect();
        if let Some(meant) = closest(pattern.as_str(), names.iter().map(String::as_str))
            .filter(|_| wanted.is_empty())
        {
            error = error.help(format!("did you mean `{meant}`?"));
        }
        return Err(advise(error, plan, unit, *gpu));
    }
    Ok(())
}

fn advise(error: Error, plan: &Plan, unit: &UnitPlan, gpu: Capability) -> Error {
    let planned = unit.targets.images(plan.toolkit.release);
    let Some(chosen) =
        judge(&planned, Query::new(gpu, None)).image().map(|index| planned[index].kind)
    else {
        return error.help("raise the floor in `require-kernels`");
    };
    let error = error.note(format!("that GPU runs {chosen}, which was compiled without it"));
    match plan.sass_for(gpu).filter(|better| chosen.arch().is_some_and(|arch| arch.capability < better.capability)) {
        Some(better) => error.help(format!("add `{better}` to {}", plan.lists_of(unit))),
        None => error.help("check the name and any `#if` around the kernel, or raise its floor in `require-kernels`"),
    }
}
