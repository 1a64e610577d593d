//! Verifying files, and making a row of the report for each GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Assembler, FileReport, Problem, Report, Row};
use crate::arch::Capability;
use crate::cli::demangle::demangle;
use crate::cli::scan::{self, Input};
use crate::coverage::{Deployment, Judgement, Program, Verdict};
use crate::error::{Code, Error, Origin, Result};
use crate::read::{Binary, Container};
use crate::sys::Pool;
use crate::verify::{Assemble, Expectation, Verifier, explain};

/// Up to this many bytes of images, all are opened: that finds damage, and kernels that some archs
/// lack. Beyond it, only what a verdict depends on is read.
const OPENED_UNASKED: u64 = 64 << 20;

#[derive(Default)]
pub(in crate::cli) struct Reporter<'a> {
    kernels: Vec<glob::Pattern>,
    /// Those of `kernels` that some file has been held to.
    checked: BTreeSet<usize>,
    assembler: Option<Assembler<'a>>,
    allow_partial: bool,
}

impl<'a> Reporter<'a> {
    pub fn new(
        kernels: Vec<glob::Pattern>,
        assembler: Option<Assembler<'a>>,
        allow_partial: bool,
    ) -> Self {
        Reporter { kernels, checked: BTreeSet::new(), assembler, allow_partial }
    }

    /// Holds files and folders to the foreign rule.
    pub fn paths(mut self, paths: &[PathBuf], deployments: &[Deployment]) -> Report {
        let (mut files, mut problems) = (Vec::new(), Vec::new());
        for path in paths {
            let found = scan::each_file(path, |input: &Input| {
                let expectations = |_: &[Container<'_>]| {
                    vec![Expectation {
                        deployments: deployments.to_vec(),
                        ..Expectation::default()
                    }]
                };
                let reports = match &input.obstacle {
                    Some(error) => Err(error.clone()),
                    None => self.file(&input.path, input.is_named, expectations),
                };
                match reports {
                    Ok(mut reports) => reports.pop(),
                    Err(error) => Some(unread(&input.path, deployments, error)),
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

    /// A report for each expectation. A file that was not named has none unless it holds code, and is only
    /// asked for the kernels that it has for some arch.
    pub fn file(
        &mut self,
        path: &Path,
        is_named: bool,
        expectations: impl FnOnce(&[Container<'_>]) -> Vec<Expectation>,
    ) -> Result<Vec<FileReport>> {
        let binary = Binary::open(path)?;
        let found = binary.containers()?;
        let sizes = found.iter().flat_map(Container::sizes).map(|sizes| sizes.uncompressed);
        let open_all =
            !self.kernels.is_empty() || sizes.fold(0, u64::saturating_add) <= OPENED_UNASKED;
        let assemble = self.assembler.as_ref().map(|assembler| {
            |container: &Container<'_>, image: usize, gpu: Capability| {
                assembler.complaint(container, image, gpu)
            }
        });
        let assemble = assemble.as_ref().map(|assemble| assemble as &Assemble<'_>);
        let verifier =
            Verifier { pool: &Pool::for_reading(), opens_every_image: open_all, assemble };
        let mut reports = Vec::new();
        for expected in expectations(&found) {
            let expected = Expectation {
                kernels: self.kernels.clone(),
                must_have_kernels: is_named,
                ..expected
            };
            let verified = verifier.verify(&binary, &found, &expected)?;
            let (program, has_code) = (&verified.program, verified.program.has_code());
            if !has_code && !is_named {
                break;
            }
            let is_checked = |at: &usize| is_named || program.has_kernel(&self.kernels[*at]);
            self.checked.extend((0..self.kernels.len()).filter(is_checked));
            let mut gpus = Vec::new();
            for (judgement, complaint) in &verified.results {
                let mut row = row(program, judgement);
                if let (Some(reason), Some(complaint)) = (&mut row.reason, complaint) {
                    *reason += &format!(" (ptxas: {complaint})");
                }
                row.missing_kernels = open_all.then(|| {
                    program.kernels_of_other_archs(judgement).into_iter().map(demangle).collect()
                });
                gpus.push(row);
            }
            let with_code = program.containers.iter().filter(|container| !container.is_stub);
            let images = with_code.flat_map(|it| &it.images).map(|image| image.kind).collect();
            let (path, package) = (path.display().to_string(), expected.package);
            reports.push(FileReport { path, package, problem: None, images, gpus, has_code });
        }
        Ok(reports)
    }
}

fn row(program: &Program, judgement: &Judgement) -> Row {
    let Judgement { deployment, verdict, run, fault, served, total } = judgement;
    let run = run.as_ref().filter(|_| matches!(verdict, Verdict::Runs(_) | Verdict::Partial));
    let cause = fault.as_ref().map(|fault| &fault.cause);
    let (image, oldest_driver) = match (run, cause.and_then(|cause| cause.newer_driver())) {
        (Some(run), _) => (Some(run.image), Some(run.needs)),
        // Another container may need a driver that is newer still.
        (None, Some(_)) => {
            let unbounded = program.judge(Deployment { driver: None, ..*deployment });
            (None, unbounded.run.map(|run| run.needs))
        }
        _ => (None, None),
    };
    let (reason, fix) = match fault {
        Some(fault) => Some(explain(program, fault, *deployment)).unzip(),
        None if program.has_code() => (None, None),
        None => (
            Some("the file holds no device code".to_owned()),
            Some(
                "give the library that has the kernels, or its folder; unpack a wheel first".into(),
            ),
        ),
    };
    let owners = program.containers.iter().filter_map(|container| container.owner.as_ref());
    Row {
        image,
        error: cause.and_then(|cause| cause.error()),
        oldest_driver,
        served: *served,
        exempt_units: owners
            .filter(|owner| !owner.scopes.is_empty() && !owner.includes(*deployment))
            .map(|owner| owner.unit.clone())
            .collect(),
        containers: *total,
        reason,
        fix,
        ..Row::blank(*deployment, *verdict)
    }
}

fn unread(path: &Path, deployments: &[Deployment], error: Error) -> FileReport {
    FileReport {
        path: path.display().to_string(),
        problem: Some(Problem(error)),
        gpus: deployments
            .iter()
            .map(|&deployment| Row::blank(deployment, Verdict::Unknown))
            .collect(),
        ..FileReport::default()
    }
}

impl Row {
    fn blank(Deployment { gpu, driver, .. }: Deployment, verdict: Verdict) -> Self {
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
            exempt_units: BTreeSet::new(),
        }
    }
}
