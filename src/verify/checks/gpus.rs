//! Checks that what a unit's files really hold runs on the listed GPUs and on this machine's.
//!
//! The planned images can all be there and still fail: an unplanned one can win the driver's choice,
//! and a flag can store them in a way that needs a newer driver.

use super::images::{fix, missing, names, targets_of};
use super::{Subject, launch_table};
use crate::arch::{CudaVersion, DriverFunction, describe_gpu};
use crate::coverage::{Cause, ContainerInfo, Deployment, Program};
use crate::error::{Code, Error, Origin, Result, listed, some_of};
use crate::plan::{LocalGpu, UnitPlan};
use crate::verify::explain::{LOOK_IT_UP, PASS_A_POINTER, reason};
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

pub(super) fn calls_no_newer_driver(subject: &Subject<'_>, findings: &mut Findings) -> Result<()> {
    let mut required = subject.verifier.deployments.required.iter();
    let Some((error, needs)) = required.find_map(|&it| newer_call(subject.read, it)) else {
        return Ok(());
    };
    findings.errors.push(match &subject.verifier.package.request.min_driver {
        Some(driver) if driver.value < needs => {
            error.at(&driver.origin).help_first(format!("set `min-driver = \"{needs}\"`"))
        }
        _ => error.help_first("take that GPU out of `archs`, because it has no newer driver"),
    });
    Ok(())
}

/// The error for a unit that calls a function which the deployment's driver lacks, and the driver that has it.
fn newer_call(unit: &ReadUnit<'_>, deployment: Deployment) -> Option<(Error, CudaVersion)> {
    let mut calls = Program::new(Vec::new(), Vec::new());
    calls.driver_functions.clone_from(&unit.record.driver_functions);
    let Cause::FunctionTooNew(DriverFunction { needs, symbol, caller }) =
        calls.judge(deployment).fault?.cause
    else {
        return None;
    };
    let (driver, name, gpu) =
        (deployment.newest_driver()?, unit.name(), describe_gpu(deployment.gpu));
    let what = format!("a CUDA {driver} driver cannot run `{caller}` in `{name}` on GPU {gpu}");
    let mut error = Error::new(Code::DriverTooOld, what)
        .note(format!("it calls `{symbol}`, which needs a CUDA {needs} driver"));
    let others =
        calls.driver_functions.iter().filter(|it| it.needs > driver && it.symbol != symbol);
    let others = some_of(others.map(|call| format!("`{}`", call.symbol)), 5);
    if !others.is_empty() {
        error = error.note(format!("that driver also lacks {others}"));
    }
    Some((error.help(format!("or {LOOK_IT_UP}")), needs))
}

/// Checks the units against this machine's GPUs. `local-gpu` says how many of those must be served.
pub(super) fn serve_this_machine(
    verifier: &UnitVerifier<'_>,
    units: &[Subject<'_>],
    findings: &mut Findings,
) {
    // A fault that has been found already would only be reported again.
    if !findings.errors.is_empty() {
        return;
    }
    let local = &verifier.deployments.local;
    let first_failure = |&deployment: &Deployment| {
        let in_unit = |subject @ Subject { read: unit, .. }: &Subject<'_>| {
            let update = |(error, _): (Error, _)| error.help_first("update the NVIDIA driver");
            let of_files =
                unit.files.iter().find_map(|file| failure(&unit.unit.plan, file, deployment));
            let of_calls = || newer_call(unit, deployment).map(update);
            of_files.or_else(of_calls).or_else(|| launch_table::failure_on(subject, deployment.gpu))
        };
        units.iter().find_map(in_unit)
    };
    let failures: Vec<Error> = local.iter().filter_map(first_failure).collect();
    for (unit, deployment) in units.iter().flat_map(|unit| local.iter().map(move |it| (unit, it))) {
        findings.notices.extend(launch_table::doubts_on(unit, deployment.gpu));
    }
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
    let ContainerInfo { name: source, images, .. } = file.program.container_of(&fault)?;
    let (unit, gpu) = (&plan.name, describe_gpu(deployment.gpu));
    let is_planned = matches!(provenance, Provenance::Compiled | Provenance::OtherTool);
    if let (Some((image, needs)), Some(driver)) = (fault.cause.newer_driver(), deployment.driver) {
        let what = format!("a CUDA {driver} driver cannot run {source} in `{unit}` on GPU {gpu}");
        let error = Error::new(Code::DriverTooOld, what)
            .note(format!("as it was built, its {image} needs a CUDA {needs} driver"));
        if let Cause::LargeParameters(_) = fault.cause {
            let fix = format!("require a CUDA {needs} driver, as with `min-driver = \"{needs}\"`");
            return Some(error.help(fix).help(format!("or {PASS_A_POINTER}")));
        }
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
        .note(format!("it provides {built}"));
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
