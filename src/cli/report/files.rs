//! Verifying files, and making a row of the report for each GPU.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::{Assembler, FileProfile, FileReport, Problem, Report, Row};
use crate::arch::{arm_card, describe_gpu};
use crate::cli::scan::{self, Input, ScannedFile, Source};
use crate::coverage::{
    Deployment, Judgement, KernelPattern, Launch, Program, Verdict, demangle, is_cuda_library,
};
use crate::error::{Code, Error, Origin, Result};
use crate::read::{Binary, Container};
use crate::sys::{Env, Pool, real_path};
use crate::verify::{
    Assemble, Expectation, Findings, JitTime, Loader, Verifier, check_links, embedded_records,
    explain, is_static_cuda_program,
};

/// Up to this many bytes of images, all are opened: that finds damage, and kernels that some archs
/// lack. Beyond it, only what a verdict depends on is read.
pub(in crate::cli) const OPENED_UNASKED: u64 = 64 << 20;

pub(in crate::cli) struct Reporter<'a> {
    kernels: Vec<KernelPattern>,
    launch: Launch,
    /// The patterns that no file has been checked for yet.
    unchecked: Vec<KernelPattern>,
    assembler: Option<Assembler<'a>>,
    allow_partial: bool,
    /// The first file with device code whose host code is for x86-64.
    for_x86_64: Option<String>,
    arm_cards: BTreeSet<&'static str>,
    pub loader: Loader,
    /// What is wrong with the files' links.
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
            for_x86_64: None,
            arm_cards: BTreeSet::new(),
            loader: Loader::of_this_machine(env),
            findings: Findings::default(),
        }
    }

    /// Holds the kernels to a launch.
    pub fn for_launch(self, launch: Launch) -> Self {
        Reporter { launch, ..self }
    }

    /// Takes the GPUs as the user wrote them: a card's name can say more than its capability.
    pub fn for_cards(self, names: &[String]) -> Self {
        Reporter { arm_cards: names.iter().filter_map(|name| arm_card(name)).collect(), ..self }
    }

    /// Holds files, archives and folders to the foreign rule. `observe` sees all that is found,
    /// and says whether it has a check of its own for it.
    pub fn paths(
        mut self,
        paths: &[PathBuf],
        deployments: &[Deployment],
        follows: bool,
        observe: &mut dyn FnMut(&ScannedFile) -> bool,
    ) -> Report {
        let (mut files, mut problems, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut warnings, mut missing) = (Vec::new(), BTreeSet::new());
        for path in paths {
            let (mut found, mut loaded, mut is_observed) = (Vec::new(), Vec::new(), false);
            scan::each_file(path, &mut |item| {
                is_observed |= observe(&item);
                let ScannedFile::Binary(mut input) = item else { return };
                if let (Err(error), true) = (&input.binary, input.is_test_data(path)) {
                    let (path, what) = (&input.path, error.what());
                    return warnings.push(format!("test data in `{path}` was not checked: {what}"));
                }
                if let (true, Ok(binary)) = (follows, &input.binary)
                    && input.source != Source::Archive
                {
                    seen.extend(real_path(binary.path()));
                    match binary.host() {
                        Ok(host) => {
                            let libraries = self.loader.libraries(binary.path(), host);
                            loaded.extend(libraries.found.into_iter().map(|(path, _)| path));
                            missing
                                .extend(libraries.missing.into_iter().map(|it| (it.name, it.user)));
                        }
                        Err(error) => input.binary = Err(error),
                    }
                    // The program and its libraries are judged as a folder of them would be.
                    input.source = Source::Folder;
                }
                found.extend(self.input(input, deployments));
            });
            for library in loaded.iter().filter(|&it| seen.insert(it.clone())) {
                let (path, binary) = (library.display().to_string(), Binary::open(library));
                found.extend(
                    self.input(Input { path, source: Source::Folder, binary }, deployments),
                );
            }
            let is_loaded = |file: &FileReport| loaded.iter().any(|it| Path::new(&file.path) == it);
            if found.is_empty() && !is_observed && !files.iter().any(is_loaded) {
                let what = format!("no file in `{}` holds device code", path.display());
                let help =
                    "check the path; a library that is opened with `dlopen` must be named too";
                problems.push(Problem(Error::new(Code::CoverageGap, what).help(help)));
            }
            files.extend(found);
        }
        if let Some(file) = &self.for_x86_64 {
            let on_arm = deployments.iter().map(|it| it.gpu).filter(|it| it.comes_with_arm());
            let cards = self.arm_cards.iter().map(|&card| card.to_owned());
            let gpus: BTreeSet<_> = on_arm.map(describe_gpu).chain(cards).collect();
            let warn =
                |gpu| format!("`{file}` is for x86-64, and GPU {gpu} is only in Arm machines");
            warnings.extend(gpus.into_iter().map(warn));
        }
        for (library, user) in missing {
            let user = user.display();
            warnings.push(format!("`{library}`, which `{user}` loads, was not found or checked"));
        }
        let mut report = self.report(files);
        report.problems.extend(problems);
        report.warnings.extend(warnings);
        report
    }

    fn input(&mut self, input: Input, deployments: &[Deployment]) -> Option<FileReport> {
        let expected = Expectation { deployments: deployments.to_vec(), ..Expectation::default() };
        let report = input.binary.and_then(|binary| {
            let report =
                self.binary(&binary, input.source == Source::Named, |_| vec![expected])?.pop();
            if report.is_some() && binary.host().is_ok_and(|host| host.is_x86_64()) {
                self.for_x86_64.get_or_insert_with(|| input.path.clone());
            }
            Ok(report)
        });
        report.unwrap_or_else(|error| {
            let gpus = deployments.iter().map(|&it| Row::blank(it, Verdict::Unknown)).collect();
            let (path, problem) = (input.path, Some(Problem(error)));
            Some(FileReport { path, problem, gpus, ..FileReport::default() })
        })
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

    /// A report for each expectation. A file that was not named has none unless it holds code, and is only
    /// asked for the kernels that it has for some arch.
    pub fn file(
        &mut self,
        path: &Path,
        is_named: bool,
        expectations: impl FnOnce(&[Container<'_>]) -> Vec<Expectation>,
    ) -> Result<Vec<FileReport>> {
        self.binary(&Binary::open(path)?, is_named, expectations)
    }

    fn binary(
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
                is_nvidia: program.is_nvidia,
                uses_runtime: found.iter().any(|container| container.registered),
                is_bare: found.iter().all(|it| it.is_bare() && it.offset == 0),
            };
            let (path, package) = (binary.path().display().to_string(), expected.package);
            let mut libraries = binary.host().map(|host| host.needed).unwrap_or_default();
            libraries.retain(|name| is_cuda_library(name));
            reports.push(FileReport {
                libraries,
                missing_libraries: Vec::new(),
                path,
                package,
                problem: None,
                images,
                gpus,
                has_code,
                is_static,
                profile,
            });
        }
        Ok(reports)
    }
}

fn row(program: &Program, judgement: &Judgement) -> Row {
    let Judgement { deployment, verdict, run, fault, served, total } = judgement;
    let run = run.as_ref().filter(|_| matches!(verdict, Verdict::Runs(_) | Verdict::Partial));
    let cause = fault.as_ref().map(|fault| &fault.cause);
    let oldest_driver = match run {
        // Another container may need a driver that is newer still.
        None if cause.is_some_and(|cause| cause.newer_driver().is_some()) => {
            program.judge(Deployment { driver: None, ..*deployment }).run.map(|run| run.needs)
        }
        _ => run.map(|run| run.needs),
    };
    let (reason, fix) = match fault {
        Some(fault) => Some(explain(program, fault, *deployment)).unzip(),
        None if program.has_code() => (None, None),
        None => (
            Some("the file holds no device code".to_owned()),
            Some("give the library that has the kernels or its folder, or add --follow".into()),
        ),
    };
    let owners = program.containers.iter().filter_map(|container| container.owner.as_ref());
    let failing = program.containers.iter().enumerate().filter(|(at, container)| {
        !container.is_stub
            && fault.as_ref().is_some_and(|it| *served == 0 || it.container == Some(*at))
    });
    Row {
        cause: cause.cloned(),
        built_for: failing.flat_map(|(_, it)| &it.images).map(|image| image.kind).collect(),
        image: run.and_then(|run| run.image),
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

impl Row {
    fn blank(Deployment { gpu, driver, .. }: Deployment, verdict: Verdict) -> Self {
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
            missing_kernels: None,
            exempt_units: BTreeSet::new(),
            excepted: None,
            cause: None,
            built_for: BTreeSet::new(),
        }
    }
}
