//! Reading one file and giving it a row for each GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{FileReport, Problem, Ptxas, Report, Row};
use crate::cli::demangle::demangle;
use crate::cli::scan::{self, Input};
use crate::error::{Code, Error, Origin, Result};
use crate::read::Container;
use crate::verify::linked::{
    Assessment, Binary, Case, Cause, Rating, Survey, Target, holds_kernel, missing_kernels,
    require_kernel,
};

/// Up to this many bytes of images, all are opened: that finds damage, and kernels that some archs
/// lack. Beyond it, only what a verdict depends on is read.
const OPENED_UNASKED: u64 = 64 << 20;

#[derive(Default)]
pub(in crate::cli) struct Examiner<'a> {
    kernels: Vec<glob::Pattern>,
    /// Those of `kernels` that some file has been held to.
    checked: BTreeSet<usize>,
    ptxas: Option<Ptxas<'a>>,
    allow_partial: bool,
}

impl<'a> Examiner<'a> {
    pub fn new(kernels: Vec<glob::Pattern>, ptxas: Option<Ptxas<'a>>, allow_partial: bool) -> Self {
        Examiner { kernels, checked: BTreeSet::new(), ptxas, allow_partial }
    }

    /// Holds files and folders to the foreign rule.
    pub fn paths(mut self, paths: &[PathBuf], targets: &[Target]) -> Report {
        let (mut files, mut problems) = (Vec::new(), Vec::new());
        for path in paths {
            let found = scan::each_file(path, |input: &Input| {
                let cases = |_: &[Container<'_>]| vec![Case::foreign(targets.to_vec())];
                let reports = match &input.obstacle {
                    Some(error) => Err(error.clone()),
                    None => self.file(&input.path, input.is_named, cases),
                };
                match reports {
                    Ok(mut reports) => reports.pop(),
                    Err(error) => Some(unread(&input.path, targets, error)),
                }
            });
            if found.is_empty() {
                let what = format!("no file in `{}` holds device code", path.display());
                let help = "check the path; wheels and other compressed files must be unpacked";
                problems.push(Problem(Error::new(Code::CoverageGap, what).help(help)));
            }
            files.extend(found);
        }
        let mut report = self.report(files);
        report.problems.extend(problems);
        report
    }

    pub fn report(self, files: Vec<FileReport>) -> Report {
        let mut report = Report::new(files, self.allow_partial);
        for (_, name) in self.kernels.iter().enumerate().filter(|it| !self.checked.contains(&it.0))
        {
            let error = Error::new(Code::KernelMissing, format!("no file has a kernel `{name}`"))
                .at(&Origin::Option("--kernel"))
                .help("`cargo fatbin inspect --kernels` lists the names");
            report.problems.push(Problem(error));
        }
        report
    }

    /// A report for each case. A file that was not named has none unless it holds code, and is only
    /// asked for the kernels that it has for some arch.
    pub fn file(
        &mut self,
        path: &Path,
        is_named: bool,
        cases: impl FnOnce(&[Container<'_>]) -> Vec<Case>,
    ) -> Result<Vec<FileReport>> {
        let binary = Binary::open(path)?;
        let found = binary.containers()?;
        let sizes = found.iter().flat_map(Container::sizes).map(|sizes| sizes.uncompressed);
        let open_all =
            !self.kernels.is_empty() || sizes.fold(0, u64::saturating_add) <= OPENED_UNASKED;
        let mut reports = Vec::new();
        for case in cases(&found) {
            let mut survey = Survey::of(&binary, &found, &case.targets, open_all)?;
            let has_code = survey.has_code();
            if !has_code && !is_named {
                break;
            }
            let due = (0..self.kernels.len())
                .filter(|&at| is_named || holds_kernel(&survey, &self.kernels[at]));
            let due: Vec<usize> = due.collect();
            self.checked.extend(&due);
            let mut gpus = Vec::new();
            for &target in &case.targets {
                let (mut assessment, complaint) = match &self.ptxas {
                    Some(ptxas) => ptxas.assess(&case, &mut survey, &found, target)?,
                    None => (case.assess(&survey, target), None),
                };
                if assessment.rating != Rating::Exempt {
                    for &at in &due {
                        require_kernel(&survey, &mut assessment, &self.kernels[at]);
                    }
                }
                let mut row = row(&case, &survey, &assessment, target);
                if let (Some(reason), Some(complaint)) = (&mut row.reason, complaint) {
                    *reason += &format!(" (ptxas: {complaint})");
                }
                row.missing_kernels = open_all.then(|| {
                    missing_kernels(&survey, &assessment).into_iter().map(demangle).collect()
                });
                gpus.push(row);
            }
            let with_code = survey.containers.iter().filter(|container| !container.is_stub);
            let images = with_code.flat_map(|it| &it.part.images).map(|image| image.kind).collect();
            let (path, package) = (path.display().to_string(), case.package);
            reports.push(FileReport { path, package, problem: None, images, gpus, has_code });
        }
        Ok(reports)
    }
}

fn row(case: &Case, survey: &Survey, assessment: &Assessment, target: Target) -> Row {
    let Assessment { rating, run, fault, served, total } = assessment;
    let run = run.as_ref().filter(|_| matches!(rating, Rating::Runs(_) | Rating::Partial));
    let cause = fault.as_ref().map(|fault| &fault.cause);
    let (image, oldest_driver) = match (run, cause) {
        (Some(run), _) => (Some(run.image), Some(run.needs)),
        // Another container may need a driver that is newer still.
        (None, Some(Cause::DriverTooOld { .. })) => {
            let unbounded = case.assess(survey, Target { driver: None, ..target });
            (None, unbounded.run.map(|run| run.needs))
        }
        _ => (None, None),
    };
    let (reason, fix) = match fault {
        Some(fault) => Some(case.explain(survey, fault, target)).unzip(),
        None if survey.has_code() => (None, None),
        None => (
            Some("the file holds no device code".to_owned()),
            Some(
                "give the library that has the kernels, or its folder; unpack a wheel first".into(),
            ),
        ),
    };
    Row {
        image,
        error: cause.and_then(Cause::error),
        oldest_driver,
        served: *served,
        containers: *total,
        reason,
        fix,
        ..Row::blank(target, *rating)
    }
}

fn unread(path: &Path, targets: &[Target], error: Error) -> FileReport {
    FileReport {
        path: path.display().to_string(),
        problem: Some(Problem(error)),
        gpus: targets.iter().map(|&target| Row::blank(target, Rating::Unknown)).collect(),
        ..FileReport::default()
    }
}

impl Row {
    fn blank(Target { gpu, driver }: Target, verdict: Rating) -> Self {
        Row {
            gpu,
            driver,
            verdict,
            image: None,
            error: None,
            oldest_driver: None,
            served: 0,
            containers: 0,
            reason: None,
            fix: None,
            missing_kernels: None,
        }
    }
}
