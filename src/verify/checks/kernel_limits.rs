//! Checks that each kernel can be launched at all: by its stack, its cluster and its parameters.

use std::collections::{BTreeMap, BTreeSet};

use super::Subject;
use super::launch_report::{Outcomes, refuse};
use crate::arch::{HostParameter, ImageKind, Linkage};
use crate::coverage::{Fit, Launch, instance_name};
use crate::error::{Code, Error, Result, listed, some_of};
use crate::verify::Findings;

/// A stack draws a warning if the driver reserves at least this many bytes of GPU memory for it.
const LARGE_RESERVE: u64 = 2 << 30;

pub(super) fn kernels_can_launch(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let mut troubled = BTreeMap::<_, Outcomes>::new();
    for on_gpu in &subject.listed {
        if on_gpu.gpu.limits().is_none() && !on_gpu.kernels.is_empty() {
            findings.notices.push(format!(
                "launches on GPU {} were not checked, because this release of fatbin does not know its limits",
                on_gpu.gpu
            ));
        }
        for (choice, loaded) in &on_gpu.kernels {
            let (symbol, fit) = (&*loaded.kernel.symbol, loaded.can_launch(&Launch::default()));
            // The `launch` table decides for the kernels that it names.
            if fit != Fit::Fits && subject.lines_for(symbol).next().is_none() {
                troubled.entry((choice.container, symbol)).or_default().push(loaded.gpu, fit);
            }
        }
    }
    for ((container, symbol), outcomes) in troubled {
        let (container, unit) =
            (&subject.program.containers[container], format!("`{}`", subject.read.name()));
        let source = if container.linkage == Linkage::DeviceLink { &unit } else { &container.name };
        let kernel = format!("`{}` of {source}", instance_name(symbol));
        findings.warnings.extend(outcomes.doubt(&format!("a launch of {kernel}")));
        if let Some(gpus) = outcomes.failing_gpus() {
            let what = format!("{kernel} can never be launched on GPU {gpus}");
            refuse(subject, outcomes.explain(Error::new(Code::LaunchLimit, what)), findings);
        }
    }
    Ok(())
}

/// The driver reserves a kernel's stack for every thread that the GPU can hold, whatever the launch.
pub(super) fn stacks_are_modest(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let mut large = Vec::new();
    for on_gpu in &subject.listed {
        let Some((card, threads)) = on_gpu.gpu.limits().and_then(|limits| limits.card) else {
            continue;
        };
        for (_, loaded) in &on_gpu.kernels {
            let (symbol, stack) = (&*loaded.kernel.symbol, loaded.stack().unwrap_or(0));
            let reserve = u64::from(stack) * u64::from(threads);
            if reserve >= LARGE_RESERVE
                && !matches!(loaded.can_launch(&Launch::default()), Fit::Fails(_))
                && !subject.is_exempt(symbol, loaded.gpu)
            {
                large.push((reserve, stack, symbol, card));
            }
        }
    }
    let Some(&(reserve, stack, worst, card)) = large.iter().max() else { return Ok(()) };
    let others = BTreeSet::from_iter(large.iter().map(|it| it.2).filter(|symbol| *symbol != worst));
    let others =
        some_of(others.into_iter().map(|symbol| format!("`{}`", instance_name(symbol))), 3);
    findings.warnings.push(format!(
        "`{}` of `{}` has a stack frame of {} KiB, which the driver reserves for every thread that the GPU can hold: about {} GiB on the {card}{}; move large local arrays to global or shared memory",
        instance_name(worst),
        subject.read.name(),
        (stack + 512) >> 10,
        (reserve + (1 << 29)) >> 30,
        if others.is_empty() { others } else { format!("; gigabytes are reserved for {others} too") }
    ));
    Ok(())
}

/// Checks that host and device code agree on the size of each parameter. The runtime copies as many
/// bytes as the device code expects, and reports no mismatch.
pub(super) fn parameters_agree(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    for read in &subject.read.files {
        for (container, info) in read.with_code() {
            if !container.registered || info.linkage == Linkage::DeviceLink {
                continue;
            }
            let source = read.file.sources.iter().find(|source| source.member == container.member);
            let on_host = Vec::from_iter(source.iter().flat_map(|it| &it.facts.host.parameters));
            let mut errors = Vec::new();
            for symbol in BTreeSet::from_iter(info.symbols()) {
                let lists = info.images.iter().filter_map(|image| {
                    Some((image.kind, &**image.kernel(symbol)?.parameters.as_ref()?))
                });
                let on_host =
                    Vec::from_iter(on_host.iter().copied().filter(|it| it.kernel == symbol));
                errors.extend(disagreement(symbol, &info.name, &Vec::from_iter(lists), &on_host));
            }
            for error in errors {
                refuse(subject, error, findings);
            }
        }
    }
    Ok(())
}

/// The error for a parameter whose size differs between the host and an image, or between two
/// images. `lists` has the sizes of the kernel's parameters in each image.
fn disagreement(
    symbol: &str,
    source: &str,
    lists: &[(ImageKind, &[u32])],
    on_host: &[&HostParameter],
) -> Option<Error> {
    let (_, first) = lists.first()?;
    let host = |index: usize| on_host.iter().find(|parameter| parameter.index == index);
    let index = (0..first.len()).find(|&index| {
        let expected = host(index).map_or(first[index], |parameter| parameter.size);
        lists.iter().any(|(_, sizes)| sizes.get(index) != Some(&expected))
    })?;
    let mut by_size = BTreeMap::<u32, Vec<ImageKind>>::new();
    for (image, sizes) in lists {
        by_size.entry(sizes.get(index).copied().unwrap_or(0)).or_default().push(*image);
    }
    let in_images =
        by_size.iter().map(|(size, images)| format!("{size} bytes in {}", listed(images, "and")));
    let (in_images, kernel) = (Vec::from_iter(in_images).join(", and "), instance_name(symbol));
    let sizes = match host(index) {
        Some(HostParameter { size, type_name, .. }) => {
            format!("`{type_name}` has {size} bytes on the host, and {in_images}")
        }
        None => format!("it has {in_images}, and the host code has one size"),
    };
    let what = format!(
        "the host code and the device code of {source} disagree on the size of parameter {} of `{kernel}`",
        index + 1
    );
    let error = Error::new(Code::LaunchLimit, what)
        .note(sizes)
        .note("the launch succeeds, and the kernel reads wrong values");
    if host(index).is_some_and(|parameter| parameter.type_name == "long double") {
        return Some(
            error.help("use `double`, because device code treats `long double` as `double`"),
        );
    }
    let error = error.help("make sure that no member of the type depends on `__CUDA_ARCH__`");
    Some(if by_size.len() > 1 {
        error
    } else {
        error
        .help("remove any `[[no_unique_address]]`, which nvcc 12.9 and 13.0 lay out differently for the device, or use another toolkit")
        .help("remove any flag that changes only the host's layout, such as `-Xcompiler=-fpack-struct`")
    })
}
