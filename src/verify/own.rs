//! Holding built code to its plan, container by container.

use std::collections::BTreeSet;

use crate::arch::{Image, ImageKind, describe_gpu};
use crate::coverage::{Failure, Part, Verdict, judge_all};
use crate::error::{Code, Error, Result, listed};
use crate::fingerprint::fingerprint;
use crate::plan::{Check, Targets, UnitPlan};
use crate::read::{Container, Linkage};
use crate::record::ContainerRecord;

/// Opens every image of a container. `None` for a stub, which needs to serve no GPU.
pub(crate) fn describe(container: &Container<'_>, source: &str) -> Result<Option<ContainerRecord>> {
    let contents: Vec<_> =
        (0..container.images().len()).map(|index| container.open(index)).collect::<Result<_>>()?;
    // A container with no image at all is no stub: something has taken its code away.
    if !contents.is_empty() && contents.iter().all(|image| image.is_empty()) {
        return Ok(None);
    }
    let images = contents.into_iter().map(|contents| contents.image).collect();
    let part = Part { is_device_link: container.linkage == Linkage::DeviceLink, images };
    Ok(Some(ContainerRecord { id: fingerprint(container.bytes), source: source.to_owned(), part }))
}

/// Fails unless every container has every planned image and passes every check. `fix` is the advice
/// for a gap. Returns a warning if there are images that the plan does not have.
pub(crate) fn check_images(
    unit: &UnitPlan,
    found: &[ContainerRecord],
    checks: &[Check],
    fix: &str,
) -> Result<Option<String>> {
    let name = &unit.name;
    if found.iter().all(|container| container.part.is_device_link) {
        return Err(Error::new(Code::CoverageGap, format!("`{name}` holds no device code"))
            .note("none of its files defines a kernel or a device variable")
            .help("check `sources`, any `#if` around the kernels, and that templates are instantiated"));
    }
    let mut extra = BTreeSet::new();
    for container in found {
        let Part { is_device_link, images } = &container.part;
        let missing = missing_from(images, &unit.targets, *is_device_link);
        if !missing.is_empty() {
            let lost = checks.iter().filter(|check| unit.scope.includes(check.gpu));
            let lost = lost.filter(|check| {
                !judge_all([&container.part], check.gpu, None).is_some_and(|j| j.verdict.runs())
            });
            let lost: BTreeSet<_> = lost.map(|check| check.gpu).collect();
            let mut error = Error::new(
                Code::CoverageGap,
                format!("`{}` in `{name}` lacks {missing}", container.source),
            )
            .note(format!(
                "it holds {}, and the plan is {}",
                names(images),
                unit.targets
            ));
            if !lost.is_empty() {
                error = error.note(format!(
                    "its kernels would not run on {}",
                    listed(lost.into_iter().map(describe_gpu), "or")
                ));
            }
            return Err(error.help(fix));
        }
        extra.extend(
            images.iter().map(|image| image.kind).filter(|kind| !is_planned(*kind, &unit.targets)),
        );
    }
    for check in checks.iter().filter(|check| unit.scope.includes(check.gpu)) {
        check_gpu(name, found, *check).map_err(|error| error.help(fix))?;
    }
    Ok((!extra.is_empty()).then(|| {
        let extra = listed(extra, "and");
        format!("`{name}` holds extra images that the plan does not have: {extra}; look in NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS")
    }))
}

/// The planned images can all be there and still fail: an unplanned one can win the driver's choice,
/// and a flag can store them in a way that needs a newer driver.
fn check_gpu(unit: &str, found: &[ContainerRecord], Check { gpu, driver }: Check) -> Result<()> {
    let joint = judge_all(found.iter().map(|container| &container.part), gpu, driver);
    let Some(joint) = joint.filter(|joint| !joint.verdict.runs()) else { return Ok(()) };
    let ContainerRecord { source, part, .. } = &found[joint.part];
    let gpu = describe_gpu(gpu);
    Err(match (joint.verdict, driver) {
        (Verdict::Fails(Failure::DriverTooOld { image, needs }), Some(driver)) => {
            Error::new(Code::DriverTooOld, format!("a CUDA {driver} driver cannot run `{source}` in `{unit}` on GPU {gpu}"))
                .note(format!("as it was built, its {} needs a CUDA {needs} driver", part.images[image].kind))
                .help("remove any flag that compresses or groups images, such as `--compress-mode` or `--concat`")
        }
        _ => Error::new(Code::CoverageGap, format!("`{source}` in `{unit}` is not known to run on GPU {gpu}"))
            .note(format!("it holds {}", names(&part.images))),
    })
}

fn missing_from(images: &[Image], planned: &Targets, is_device_link: bool) -> Targets {
    let mut missing = planned.clone();
    if is_device_link {
        missing.ptx.clear();
    }
    for image in images {
        match image.kind {
            ImageKind::Sass(arch) => missing.sass.remove(&arch),
            ImageKind::Ptx(arch, _) => missing.ptx.remove(&arch),
            _ => false,
        };
    }
    missing
}

fn is_planned(kind: ImageKind, planned: &Targets) -> bool {
    match kind {
        ImageKind::Sass(arch) => planned.sass.contains(&arch),
        ImageKind::Ptx(arch, _) => planned.ptx.contains(&arch),
        _ => false,
    }
}

fn names(images: &[Image]) -> String {
    let kinds: BTreeSet<_> = images.iter().map(|image| image.kind).collect();
    if kinds.is_empty() {
        return "no image".to_owned();
    }
    kinds.iter().map(ImageKind::to_string).collect::<Vec<_>>().join(" ")
}
