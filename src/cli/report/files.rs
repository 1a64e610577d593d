//! Verifying files, and making a row of the report for each GPU.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Assembler, FileProfile, FileReport, Problem, Report, Row};
use crate::cli::output::grouped;
use crate::coverage::{
    Cause, Deployment, Judgement, KernelPattern, Launch, Program, Verdict, demangle,
    is_cuda_library,
};
use crate::error::{Code, Error, Origin, Result};
use crate::read::{Binary, Container};
use crate::sys::{Env, Pool};
use crate::verify::{
    Assemble, Expectation, Findings, Fix, JitTime, Loader, Verified, Verifier, check_links,
    embedded_records, explain, is_static_cuda_program, optional_warning,
};

/// If a file's images have at most this many bytes, all are decompressed, which finds damage and
/// kernels that some archs lack. In a larger file, only the images that a verdict depends on are
/// read.
pub(in crate::cli) const OPENED_UNASKED: u64 = 64 << 20;

pub(in crate::cli) struct Reporter<'a> {
    kernels: Vec<KernelPattern>,
    launch: Launch,
    /// The patterns that no file has been checked for yet.
    unchecked: Vec<KernelPattern>,
    assembler: Option<Assembler<'a>>,
    pub(super) allow_partial: bool,
    pub loader: Loader,
    /// The problems in how the files are linked, and in code that decides no verdict.
    findings: Findings,
}

impl<'a> Reporter<'a> {
    pub fn new(
        env: &Env,
        kernels: Vec<KernelPattern>,
        assembler: Option<Assembler<'a>>,
        allow_partial: bool,
    ) -> Self {
        Reporter {
            unchecked: kernels.clone(),
            kernels,
            launch: Launch::default(),
            assembler,
            allow_partial,
            loader: Loader::of_this_machine(env),
            findings: Findings::default(),
        }
    }

    /// Also checks that the kernels can be launched in this way.
    pub fn for_launch(self, launch: Launch) -> Self {
        Reporter { launch, ..self }
    }

    pub fn report(self, files: Vec<FileReport>) -> Report {
        let allow_partial = self.allow_partial;
        let mut report = Report { schema: 1, files, allow_partial, ..Report::default() };
        report.problems.extend(self.findings.errors.into_iter().map(Problem));
        report.warnings = self.findings.warnings;
        for KernelPattern { text, .. } in self.unchecked {
            let error = Error::new(Code::KernelMissing, format!("no file has a kernel `{text}`"))
                .at(&Origin::Option("--kernel"))
                .help("`cargo fatbin inspect --kernels` lists the names");
            report.problems.push(Problem(error));
        }
        report
    }

    /// Returns a report for each expectation. A file that the user did not name is reported only if
    /// it has device code, and `--kernel` applies to it only if it has that kernel for some arch.
    pub fn file(
        &mut self,
        path: &Path,
        is_named: bool,
        expectations: impl FnOnce(&[Container<'_>]) -> Vec<Expectation>,
    ) -> Result<Vec<FileReport>> {
        self.binary(&Binary::open(path)?, is_named, expectations)
    }

    pub(super) fn binary(
        &mut self,
        binary: &Binary,
        is_named: bool,
        expectations: impl FnOnce(&[Container<'_>]) -> Vec<Expectation>,
    ) -> Result<Vec<FileReport>> {
        let found = binary.containers()?;
        let sizes = found.iter().flat_map(Container::sizes).map(|sizes| sizes.uncompressed);
        let open_all =
            !self.kernels.is_empty() || sizes.fold(0, u64::saturating_add) <= OPENED_UNASKED;
        let assemble = self.assembler.as_ref().map(|assembler| assembler as &dyn Assemble);
        let verifier =
            Verifier { pool: &Pool::for_reading(), opens_every_image: open_all, assemble };
        let mut reports = Vec::new();
        let expectations = expectations(&found);
        let is_of_package = expectations.iter().any(|expected| expected.package.is_some());
        let is_ours = || is_of_package || !embedded_records(binary).is_empty();
        check_links(binary, &self.loader, is_ours, &mut self.findings)?;
        let is_static = is_static_cuda_program(binary, || !found.is_empty() && is_ours());
        for expected in expectations {
            let expected = Expectation {
                kernels: self.kernels.clone(),
                launch: self.launch,
                must_have_kernels: is_named,
                ..expected
            };
            let verified = verifier.verify(binary, &found, &expected)?;
            let (program, has_code) = (&verified.program, verified.program.has_code());
            // Someone else's file without device code may be a tool that is never used.
            let fails = verified.results.iter().any(|(judgement, _)| judgement.fault.is_some());
            if !(has_code || is_named || is_static || (fails && is_ours())) {
                break;
            }
            self.unchecked.retain(|name| !is_named && !program.has_kernel(name));
            self.findings.warnings.extend(optional_warnings(binary, &verified));
            let mut gpus = Vec::new();
            for (judgement, complaint) in &verified.results {
                let mut row = row(program, judgement);
                row.jit_time = JitTime::of(&found, program, judgement);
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
            let profile = FileProfile {
                size: found.iter().map(|container| container.bytes.len()).sum(),
                is_nvidia: program.nvidia.as_ref().is_some_and(|code| code.is_whole_file),
                toolkit: program.toolkit(),
                has_required_kernel: self.kernels.iter().any(|name| program.has_kernel(name)),
                uses_runtime: found.iter().any(|container| container.registered),
                is_bare: found.iter().all(|it| it.is_bare() && it.offset == 0),
            };
            let (path, package) = (binary.path().display().to_string(), expected.package);
            let mut libraries = binary.host().map(|host| host.needed).unwrap_or_default();
            libraries.retain(|name| is_cuda_library(name));
            reports.push(FileReport {
                libraries,
                path,
                package,
                nvidia: program.nvidia.clone(),
                images,
                gpus,
                has_code,
                is_static,
                profile,
                ..FileReport::default()
            });
        }
        Ok(reports)
    }
}

/// A warning for each fault that decides no verdict, with the GPUs that have it.
fn optional_warnings(binary: &Binary, verified: &Verified) -> Vec<String> {
    let judgements = verified.results.iter().map(|(judgement, _)| judgement);
    let faults = judgements
        .filter(|it| it.run.is_some())
        .filter_map(|it| Some((it.optional_fault.as_ref()?, it.deployment.gpu)));
    let warn = |(fault, gpus): (_, Vec<_>)| {
        optional_warning(&verified.program, fault, binary, &gpus.into_iter().collect())
    };
    grouped(faults).into_iter().map(warn).collect()
}

fn row(program: &Program, judgement: &Judgement) -> Row {
    let Judgement { deployment, verdict, run, fault, served, total, .. } = judgement;
    let run = run.as_ref().filter(|_| matches!(verdict, Verdict::Runs(_) | Verdict::Partial));
    let cause = fault.as_ref().map(|fault| &fault.cause);
    let oldest_driver = match run {
        // Another container may need a driver that is newer still.
        None if cause.is_some_and(|cause| cause.newer_driver().is_some()) => {
            program.judge(Deployment { driver: None, ..*deployment }).run.map(|run| run.needs)
        }
        _ => run.map(|run| run.needs),
    };
    let owners = program.containers.iter().filter_map(|container| container.owner.as_ref());
    let failing = program.containers.iter().enumerate().filter(|(at, container)| {
        !container.is_stub
            && fault.as_ref().is_some_and(|it| *served == 0 || it.container == Some(*at))
    });
    let row = Row {
        built_for: failing.flat_map(|(_, it)| &it.images).map(|image| image.kind).collect(),
        is_nvidias: fault
            .as_ref()
            .and_then(|it| program.container_of(it))
            .is_some_and(|it| it.is_nvidia),
        image: run.and_then(|run| run.image),
        oldest_driver,
        served: *served,
        exempt_units: owners
            .filter(|owner| !owner.scopes.is_empty() && !owner.includes(*deployment))
            .map(|owner| owner.unit.clone())
            .collect(),
        containers: *total,
        ..Row::blank(*deployment, *verdict)
    };
    let (reason, fix) = match fault {
        Some(fault) => explain(program, fault, *deployment),
        None if program.has_code() => return row,
        None => (
            "the file holds no device code".to_owned(),
            Fix("check the library that has the kernels, or its folder; or add --follow to `verify`"
                .into()),
        ),
    };
    row.failing(cause.cloned(), reason, fix)
}

impl Row {
    pub(super) fn failing(self, cause: Option<Cause>, reason: String, fix: Fix) -> Self {
        Row {
            error: cause.as_ref().and_then(Cause::error),
            cause,
            reason: Some(reason),
            fix: Some(fix.for_gpus([self.gpu])),
            shared_fix: Some(fix),
            ..self
        }
    }

    pub(super) fn blank(Deployment { gpu, driver, .. }: Deployment, verdict: Verdict) -> Self {
        Row {
            gpu,
            driver,
            verdict,
            image: None,
            jit_time: None,
            error: None,
            oldest_driver: None,
            served: 0,
            containers: 0,
            reason: None,
            fix: None,
            shared_fix: None,
            missing_kernels: None,
            exempt_units: BTreeSet::new(),
            excepted: None,
            cause: None,
            built_for: BTreeSet::new(),
            is_nvidias: false,
        }
    }
}
