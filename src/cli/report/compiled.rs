//! The verdicts on kernels that a file compiles as it runs.

use super::{FileReport, Row};
use crate::arch::{CudaVersion, ImageKind};
use crate::cli::nvrtc::{Nvrtc, NvrtcUse};
use crate::coverage::{Cause, Deployment, NvrtcOutput, Verdict, Way};
use crate::verify::{Fix, fix_of_machine, other_toolkit, reason};

/// The highest minor version that any major version of CUDA has reached.
const LAST_MINOR: u32 = 9;

/// Adds run-time compilation to the verdicts on the files of one given path. Returns warnings.
pub(super) fn judge(
    files: &mut Vec<FileReport>,
    given: &[Nvrtc],
    deployments: &[Deployment],
) -> Vec<String> {
    let has_device_code = files.iter().any(|file| file.has_code);
    let mut warnings = Vec::new();
    let mut unused = Vec::new();
    for file in files.iter_mut() {
        let Some(usage) = file.nvrtc_use.take() else { continue };
        let rows = match usage.nvrtc(&file.path, given) {
            Some(nvrtc) => {
                let rows = |nvrtc: &Nvrtc| {
                    Vec::from_iter(
                        deployments
                            .iter()
                            .map(|&it| row(usage.output, nvrtc.release, Some(&nvrtc.path), it)),
                    )
                };
                let passes = |rows: &[Row]| rows.iter().all(|row| row.verdict.is_covered());
                if let Some(loaded) =
                    usage.loaded.as_ref().filter(|it| passes(&rows(nvrtc)) && !passes(&rows(it)))
                {
                    warnings.push(format!(
                        "`{}` passes with `{}`, but fails with `{}`, which this machine's loader finds for it",
                        file.path, nvrtc.path, loaded.path
                    ));
                }
                rows(nvrtc)
            }
            None => deployments.iter().map(|&it| row_without_nvrtc(&usage, it)).collect(),
        };
        // A package with device code of its own usually gets its NVRTC from another package.
        let is_open = |row: &Row| row.verdict == Verdict::Unknown;
        if has_device_code && !rows.is_empty() && rows.iter().all(is_open) {
            // Cubins load on any driver of their major version, as the other code's SASS does.
            if let (false, Some(reason), Some(fix)) =
                (usage.output.cubin, &rows[0].reason, &rows[0].fix)
            {
                warnings.push(format!("`{}` was not checked in full: {reason}; {fix}", file.path));
            }
            unused.extend((!file.has_code).then(|| file.path.clone()));
            continue;
        }
        file.compiles_at_run_time = true;
        for (own, compiled) in file.gpus.iter_mut().zip(rows) {
            let runs = matches!(own.verdict, Verdict::Runs(_) | Verdict::Partial);
            let oldest_driver = own.oldest_driver.max(compiled.oldest_driver);
            if (!file.has_code && own.cause.is_none())
                || (runs && compiled.verdict == Verdict::Nothing)
            {
                *own = compiled;
            }
            own.oldest_driver = own.oldest_driver.and(oldest_driver);
        }
    }
    files.retain(|file| !unused.contains(&file.path));
    warnings
}

/// The row for a file whose NVRTC was not found. The library's name still gives its major version,
/// so the row fails if every release of that version would fail. Otherwise the verdict is unknown.
fn row_without_nvrtc(usage: &NvrtcUse, deployment: Deployment) -> Row {
    if let Some(major) = usage.major() {
        let [first, last] = [0, LAST_MINOR]
            .map(|minor| row(usage.output, CudaVersion::new(major, minor), None, deployment));
        if first.verdict == Verdict::Nothing && last.verdict == Verdict::Nothing {
            return first;
        }
    }
    let library = usage.needed.as_deref().unwrap_or("NVRTC");
    let needs = match usage.output.cubin {
        true => "a driver of that library's major version",
        false => "a driver that is at least as new as that library",
    };
    let reason = format!(
        "the file compiles kernels at run time with {library}, which was not found, and they need {needs}"
    );
    let fix =
        Fix("check the whole environment, or add the package that has NVRTC to the paths"
            .to_owned());
    Row::blank(deployment, Verdict::Unknown).failing(None, reason, fix)
}

/// `path` is the path of the NVRTC library. If it is `None`, only the major version of `release` is
/// known.
fn row(
    output: NvrtcOutput,
    release: CudaVersion,
    path: Option<&str>,
    deployment: Deployment,
) -> Row {
    let cause = match output.judge(release, deployment) {
        Ok((image, needs)) => {
            let row = Row::blank(deployment, Verdict::Runs(Way::of(image)));
            return Row { image: Some(image), oldest_driver: Some(needs), ..row };
        }
        Err(cause) => cause,
    };
    let version = if path.is_some() { release.to_string() } else { release.major.to_string() };
    let subject = format!("what the file compiles at run time with NVRTC {version}");
    let gpu = deployment.gpu;
    let driver = deployment.driver.into_iter().chain(gpu.last_driver()).min();
    let (reason, fix, needs) = match (&cause, driver) {
        (&Cause::DriverTooOld { image, needs, .. }, Some(driver)) => {
            let kind = if matches!(image, ImageKind::Ptx(..)) { "PTX" } else { "a cubin" };
            let mut fixes = Vec::new();
            if gpu.has_driver_for(needs) {
                fixes.push("update the NVIDIA driver".to_owned());
            }
            if driver >= gpu.first_driver() {
                fixes.push(match path.filter(|_| driver.major == release.major) {
                    Some(path) => format!("replace `{path}` with NVRTC {driver} or older"),
                    None => format!("use a build for CUDA {driver} or older"),
                });
            }
            let reason = format!("{subject} is {kind} that needs a driver for CUDA {needs}");
            (reason, fixes.join(", or "), Some(needs))
        }
        (Cause::NoImage, _) => {
            let other =
                other_toolkit(gpu, Some(release)).unwrap_or("a later CUDA release".to_owned());
            (reason(&cause, &subject), format!("use a build that has the NVRTC of {other}"), None)
        }
        _ => (reason(&cause, &subject), fix_of_machine(&cause, deployment), None),
    };
    let row = Row { oldest_driver: needs, ..Row::blank(deployment, Verdict::Nothing) };
    row.failing(Some(cause), reason, Fix(fix))
}
