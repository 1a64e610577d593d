//! Checks that what a unit's files really hold runs on the listed GPUs and on this machine's.
//!
//! The planned images can all be there and still fail: an unplanned one can win the driver's choice,
//! and a flag can store them in a way that needs a newer driver.

use super::Subject;
use super::images::{fix, missing, names, targets_of};
use crate::arch::describe_gpu;
use crate::coverage::{Cause, ContainerInfo, Deployment};
use crate::error::{Code, Error, Origin, Result, listed};
use crate::plan::{LocalGpu, UnitPlan};
use crate::verify::explain::reason;
use crate::verify::unit::{ReadFile, ReadUnit};
use crate::verify::{Findings, Provenance, UnitVerifier};

pub(super) fn serves_required_gpus(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    for file in &subject.read.files {
        let mut failures = subject.verifier.deployments.required.iter().filter_map(|&deployment| {
            Some((deployment.gpu, failure(&subject.read.unit.plan, file, deployment)?))
        });
        let Some((_, mut error)) = failures.next() else { continue };
        let others = listed(failures.map(|(gpu, _)| gpu), "and");
        if !others.is_empty() {
            error = error.note(format!("it fails on {others} too"));
        }
        findings.errors.push(error);
    }
    Ok(())
}

/// `local-gpu` says how many of this machine's GPUs all the units together must serve.
pub(super) fn serve_this_machine(
    verifier: &UnitVerifier<'_>,
    units: &[ReadUnit<'_>],
    findings: &mut Findings,
) {
    // A fault that has been found already would only be reported again.
    if !findings.errors.is_empty() {
        return;
    }
    let local = &verifier.deployments.local;
    let first_failure = |&deployment: &Deployment| {
        let in_unit = |unit: &ReadUnit<'_>| {
            unit.files.iter().find_map(|file| failure(&unit.unit.plan, file, deployment))
        };
        units.iter().find_map(in_unit)
    };
    let failures: Vec<Error> = local.iter().filter_map(first_failure).collect();
    let policy = verifier.package.request.local_gpu;
    if policy == LocalGpu::All || (policy == LocalGpu::Any && failures.len() == local.len()) {
        findings.errors.extend(failures.into_iter().take(1).map(LocalGpu::explain));
    } else {
        findings.notices.extend(failures.into_iter().map(Error::into_warning));
    }
}

fn failure(plan: &UnitPlan, file: &ReadFile<'_>, deployment: Deployment) -> Option<Error> {
    let fault = file.program.judge(deployment).fault?;
    let provenance = file.file.provenance;
    // A missing image has an error of its own.
    if file.with_code().any(|(_, container)| !missing(plan, provenance, container).is_empty()) {
        return None;
    }
    let ContainerInfo { name: source, images, .. } = &file.program.containers[fault.container];
    let (unit, gpu) = (&plan.name, describe_gpu(deployment.gpu));
    let is_planned = matches!(provenance, Provenance::Compiled | Provenance::OtherTool);
    if let (Some((image, needs)), Some(driver)) = (fault.cause.newer_driver(), deployment.driver) {
        let what = format!("a CUDA {driver} driver cannot run {source} in `{unit}` on GPU {gpu}");
        let error = Error::new(Code::DriverTooOld, what)
            .note(format!("as it was built, its {image} needs a CUDA {needs} driver"));
        return Some(match provenance {
            Provenance::Given | Provenance::Prebuilt => error.help(format!("make that file with CUDA {driver} or older, or use a driver for CUDA {needs}")),
            _ => error
                .help("remove any flag that compresses or groups images, such as `--compress-mode` or `--concat`")
                .help(fix(provenance)),
        });
    }
    if is_planned || fault.cause != Cause::NoImage {
        let what = format!("{source} in `{unit}` is not known to run on GPU {gpu}");
        let is_certain = fault.cause.error().is_some();
        let code = if is_certain && !is_planned { Code::GpuUncovered } else { Code::CoverageGap };
        let error = Error::new(code, what).note(reason(&fault.cause, "it"));
        return Some(error.note(format!("it holds {}", names(images))).help(fix(provenance)));
    }
    let built = targets_of(images);
    let error = Error::new(Code::GpuUncovered, format!("{source} has no code for GPU {gpu}"))
        .at(&Origin::File(file.file.binary.path().to_owned()))
        .note(format!("it gives {built}"));
    if provenance == Provenance::Prebuilt {
        return Some(error.help(fix(provenance)));
    }
    let limit = match built.ptx.iter().find(|arch| arch.is_plain()) {
        Some(floor) => format!("`min-arch = \"{floor}\"`"),
        None => "`only`".to_owned(),
    };
    let arch = deployment.gpu.number();
    Some(
        error
            .help(format!(
                "generate it for sm_{arch} too; PTX needs a `.target` no higher than that"
            ))
            .help(format!(
                "or exempt that GPU with {limit} on `{unit}`, or take it out of `archs`"
            )),
    )
}
