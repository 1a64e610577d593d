//! Checks that a unit's files hold the images that they should, and that those images can be loaded.

use std::collections::BTreeSet;

use super::Subject;
use crate::arch::{Arch, Image, ImageKind, Linkage, describe_gpu};
use crate::compile::SHRINK;
use crate::coverage::{ContainerInfo, Deployment, load, source_name};
use crate::error::{Code, Error, Result, listed, some_of};
use crate::plan::{Targets, UnitPlan};
use crate::verify::unit::ReadFile;
use crate::verify::{Findings, Provenance};

/// Code and data beyond 2 GiB are out of reach of the relocations that compilers use by default.
const NEAR_THE_LINK_LIMIT: usize = 1_800 << 20;

/// The advice for a file that lacks an image.
pub(super) fn fix(provenance: Provenance) -> &'static str {
    match provenance {
        Provenance::Assembled | Provenance::Given => "make that file again, with SASS for the GPU",
        Provenance::Prebuilt => "compile it from source",
        Provenance::OtherTool => {
            "give `Plan::gencode_flags` or `Plan::cmake_architectures` to every compilation, and to any device link"
        }
        Provenance::Compiled | Provenance::Placeholder => {
            "look for what changes nvcc's output: `flags`, NVCC_PREPEND_FLAGS, NVCC_APPEND_FLAGS, or a wrapper"
        }
    }
}

pub(super) fn has_device_code(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let (unit, errors_before) = (subject.read.unit, findings.errors.len());
    for ReadFile { file, containers, .. } in &subject.read.files {
        let members: BTreeSet<_> = containers.iter().map(|container| &container.member).collect();
        for source in file.sources.iter().filter(|it| it.is_cuda && !members.contains(&it.member)) {
            let what =
                format!("no device code can be found in what was made from `{}`", source.name);
            findings.errors.push(
                Error::new(Code::CoverageGap, what)
                    .note("host link-time optimisation (`-flto`) hides it, and breaks the link")
                    .help(fix(file.provenance)),
            );
        }
    }
    let record = &subject.read.record;
    let is_empty = record.containers.iter().all(|it| it.linkage == Linkage::DeviceLink);
    if is_empty
        && !unit.is_fallback
        && !record.is_host_only
        && findings.errors.len() == errors_before
    {
        findings.errors.push(
            Error::new(Code::CoverageGap, format!("`{}` holds no device code", unit.plan.name))
                .note("none of its files defines a kernel or a device variable")
                .help("check `sources`, any `#if` around the kernels, and that templates are instantiated"),
        );
    }
    Ok(())
}

/// The planned images that a container lacks. The plan does not decide what a source that is already
/// device code holds, nor what was prebuilt.
pub(super) fn missing(
    plan: &UnitPlan,
    provenance: Provenance,
    container: &ContainerInfo,
) -> Targets {
    let (mut missing, built) = (Targets::default(), targets_of(&container.images));
    if matches!(provenance, Provenance::Compiled | Provenance::OtherTool) {
        missing.sass = &plan.targets.sass - &built.sass;
        if container.linkage != Linkage::DeviceLink {
            missing.ptx = &plan.targets.ptx - &built.ptx;
        }
    }
    missing
}

pub(super) fn has_planned_images(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let (plan, package) = (&subject.read.unit.plan, subject.verifier.package);
    let (name, mut extra) = (&plan.name, BTreeSet::new());
    for read in &subject.read.files {
        let provenance = read.file.provenance;
        if !matches!(provenance, Provenance::Compiled | Provenance::OtherTool) {
            continue;
        }
        for (_, container @ ContainerInfo { name: source, images, .. }) in read.with_code() {
            extra.extend(images.iter().map(|image| image.kind).filter(|kind| match kind {
                ImageKind::Sass(arch) => !plan.targets.sass.contains(arch),
                ImageKind::Ptx(arch, _) => !plan.targets.ptx.contains(arch),
                _ => true,
            }));
            let missing = missing(plan, provenance, container);
            if missing.is_empty() {
                continue;
            }
            let mut error =
                Error::new(Code::CoverageGap, format!("{source} in `{name}` lacks {missing}"))
                    .note(format!("it holds {}, and the plan is {}", names(images), plan.targets));
            let mut lost = package.gpus();
            lost.retain(|&gpu| {
                plan.scope.includes(gpu) && !load(images, Deployment::new(gpu, None)).runs()
            });
            if !lost.is_empty() {
                let lost = listed(lost.into_iter().map(describe_gpu), "or");
                error = error.note(format!("its kernels would not run on {lost}"));
            }
            findings.errors.push(match substitutions(&missing, images) {
                swapped if swapped.is_empty() || provenance != Provenance::OtherTool => error.help(fix(provenance)),
                swapped => error.help(format!(
                    "the other tool built {swapped}, as ggml's CMake does: write the same in {}, so that \
                     the plan counts only on the GPUs that such code runs on",
                    package.list_name()
                )),
            });
        }
    }
    if !extra.is_empty() {
        findings.warnings.push(format!(
            "`{name}` holds extra images that the plan does not have: {}; look in NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS",
            listed(extra, "and")
        ));
    }
    Ok(())
}

/// Names each `120a` or `120f` that was built where the plan has `120`.
fn substitutions(missing: &Targets, images: &[Image]) -> String {
    let built: Vec<Arch> = targets_of(images).archs().collect();
    let lacking = missing.archs().filter(|arch| arch.is_plain() && !built.contains(arch));
    let swapped = lacking.filter_map(|plain| {
        let other = built.iter().find(|other| other.capability == plain.capability)?;
        Some(format!("`{other}` in place of `{plain}`"))
    });
    listed(swapped, "and")
}

/// Finds cubins from `-rdc=true` that call into another file. Such a cubin has every planned image,
/// and does not load. Only given files and other tools' files are checked, because ptxas refuses
/// such code in the files that this build assembles.
pub(super) fn defines_what_it_calls(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    for read in &subject.read.files {
        let provenance = read.file.provenance;
        if !matches!(provenance, Provenance::Given | Provenance::OtherTool)
            || subject.read.unit.is_linked_at_run_time
        {
            continue;
        }
        for (container, info) in read.with_code().filter(|(container, _)| !container.registered) {
            let mut undefined = BTreeSet::new();
            for index in 0..info.images.len() {
                undefined.extend(container.open(index)?.undefined_functions);
            }
            if undefined.is_empty() {
                continue;
            }
            let names =
                some_of(undefined.iter().map(|symbol| format!("`{}`", source_name(symbol))), 3);
            findings.errors.push(
                Error::new(
                    Code::CoverageGap,
                    format!("{} uses {names}, which it does not define", info.name),
                )
                .note("the driver does not load code that still needs a device link")
                .help("make that file without `-rdc=true`, or link it first with `nvcc -dlink`")
                .help("or, if the program links it at run time, add `-ewp` to `flags`"),
            );
        }
    }
    Ok(())
}

pub(super) fn fits_in_a_binary(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let containers = subject.read.files.iter().flat_map(|file| &file.containers);
    if containers.map(|container| container.bytes.len()).sum::<usize>() > NEAR_THE_LINK_LIMIT {
        let name = subject.read.name();
        findings.warnings.push(format!("the device code of `{name}` is very large, and {SHRINK}"));
    }
    Ok(())
}

pub(super) fn targets_of(images: &[Image]) -> Targets {
    let mut targets = Targets::default();
    for image in images {
        match image.kind {
            ImageKind::Sass(arch) => targets.sass.extend([arch]),
            ImageKind::Ptx(arch, _) => targets.ptx.extend([arch]),
            _ => {}
        }
    }
    targets
}

pub(super) fn names(images: &[Image]) -> String {
    let kinds: BTreeSet<_> = images.iter().map(|image| image.kind).collect();
    if kinds.is_empty() {
        return "no image".to_owned();
    }
    kinds.iter().map(ImageKind::to_string).collect::<Vec<_>>().join(" ")
}
