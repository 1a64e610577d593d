//! The report on the files, archives and folders that a command was given.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::exceptions::Exceptions;
use super::{FileReport, Problem, Report, Reporter, Row, compiled};
use crate::arch::{arm_card, describe_gpu};
use crate::cli::installed::InstalledPackages;
use crate::cli::nvrtc::{Nvrtc, NvrtcUse};
use crate::cli::policy::Policy;
use crate::cli::scan::{self, Input, ScannedFile, Source};
use crate::coverage::{Deployment, Verdict};
use crate::error::{Code, Error};
use crate::read::Binary;
use crate::sys::real_path;
use crate::verify::Expectation;

/// What the given paths are checked for.
pub(in crate::cli) struct Question<'a> {
    pub paths: &'a [PathBuf],
    pub deployments: &'a [Deployment],
    /// The GPUs as the user wrote them: a card's name can say more than its capability.
    pub cards: &'a [String],
    pub policy: &'a Policy,
    /// The shared libraries that the files load are checked too.
    pub follows: bool,
}

/// What has been seen so far, in all the paths.
struct Survey<'a> {
    reporter: Reporter<'a>,
    question: &'a Question<'a>,
    packages: &'a mut InstalledPackages,
    compilers: Vec<Nvrtc>,
    /// The real paths of the files that have been judged, so that `--follow` does not judge them again.
    seen: HashSet<PathBuf>,
    /// The libraries that were not found, each with the file that loads it.
    missing: BTreeSet<(String, PathBuf)>,
    /// The first file with device code whose host code is for x86-64.
    for_x86_64: Option<String>,
    warnings: Vec<String>,
}

impl Reporter<'_> {
    /// Judges the files in the paths as foreign code, and adds any package file lists to
    /// `packages`. `observe` is called for every scanned file, and returns whether the caller has
    /// its own check for that file.
    pub fn paths(
        self,
        question: &Question<'_>,
        packages: &mut InstalledPackages,
        observe: &mut dyn FnMut(&ScannedFile) -> bool,
    ) -> Report {
        let mut survey = Survey {
            reporter: self,
            question,
            packages,
            compilers: Vec::new(),
            seen: HashSet::new(),
            missing: BTreeSet::new(),
            for_x86_64: None,
            warnings: Vec::new(),
        };
        let (mut given, mut empty) = (Vec::<(&Path, Vec<FileReport>)>::new(), Vec::new());
        for path in question.paths {
            let (mut is_observed, compilers) = (false, survey.compilers.len());
            let (files, loaded) = survey.path(path, &mut |item| is_observed |= observe(item));
            let mut earlier = given.iter().flat_map(|(_, files)| files);
            let was_reported =
                earlier.any(|file| loaded.iter().any(|it| Path::new(&file.path) == it));
            if !files.is_empty() {
                given.push((path, files));
            } else if !is_observed && !was_reported {
                empty.push((path, survey.compilers.len() > compilers));
            }
        }
        for (_, files) in &mut given {
            survey.warnings.extend(compiled::judge(files, &survey.compilers, question.deployments));
        }
        let uses_nvrtc =
            given.iter().flat_map(|(_, files)| files).any(|file| file.compiles_at_run_time);
        empty.retain(|(_, has_nvrtc)| !(*has_nvrtc && uses_nvrtc));
        survey.warn_of_the_whole();

        let Survey { reporter, warnings, packages, .. } = survey;
        let mut exceptions = Exceptions::new(question.policy, reporter.allow_partial);
        exceptions.apply(&mut given, packages);
        let mut report = reporter.report(given.into_iter().flat_map(|(_, files)| files).collect());
        report.problems.extend(empty.into_iter().map(|(path, _)| no_device_code(path)));
        report.problems.extend(exceptions.findings.errors.into_iter().map(Problem));
        report.warnings.extend(warnings.into_iter().chain(exceptions.findings.warnings));
        report
    }
}

impl Survey<'_> {
    /// The reports on one given path, and the libraries that its files load if those are followed.
    fn path(
        &mut self,
        path: &Path,
        observe: &mut dyn FnMut(&ScannedFile),
    ) -> (Vec<FileReport>, Vec<PathBuf>) {
        let (mut files, mut loaded) = (Vec::new(), Vec::new());
        let mut links = HashMap::<String, Vec<String>>::new();
        scan::each_file(path, &mut |item| {
            observe(&item);
            let mut input = match item {
                ScannedFile::Binary(input) => input,
                ScannedFile::FileList(path, bytes) => return self.packages.add_list(&path, &bytes),
                ScannedFile::HardLink(link, target) => {
                    return links.entry(target).or_default().push(link);
                }
                ScannedFile::Skipped(_, warning) => return self.warnings.push(warning),
                ScannedFile::Image(_) => return,
            };
            if let Some(warning) = input.test_data_warning(path) {
                return self.warnings.push(warning);
            }
            if self.question.follows && input.source != Source::Archive {
                loaded.extend(self.follow(&mut input));
            }
            files.extend(self.input(input));
        });
        for file in &mut files {
            file.hard_links = links.remove(&file.path).unwrap_or_default();
        }
        for library in &loaded {
            if self.seen.insert(library.clone()) {
                let (path, binary) = (library.display().to_string(), Binary::open(library));
                files.extend(self.input(Input { path, source: Source::Folder, binary }));
            }
        }
        (files, loaded)
    }

    /// The libraries that a file loads.
    fn follow(&mut self, input: &mut Input) -> Vec<PathBuf> {
        let Ok(binary) = &input.binary else { return Vec::new() };
        // The program and its libraries are judged as a folder of them would be.
        input.source = Source::Folder;
        self.seen.extend(real_path(binary.path()));
        match binary.host() {
            Ok(host) => {
                let libraries = self.reporter.loader.libraries(binary.path(), host);
                self.missing.extend(libraries.missing.into_iter().map(|it| (it.name, it.user)));
                libraries.found.into_iter().map(|(path, _)| path).collect()
            }
            Err(error) => {
                input.binary = Err(error);
                Vec::new()
            }
        }
    }

    fn input(&mut self, input: Input) -> Option<FileReport> {
        let deployments = self.question.deployments;
        let blank = |path: &str| FileReport {
            path: path.to_owned(),
            gpus: deployments.iter().map(|&it| Row::blank(it, Verdict::Unknown)).collect(),
            ..FileReport::default()
        };
        let nvrtc_use = NvrtcUse::of(&input, &self.reporter.loader);
        let report = input.binary.and_then(|binary| {
            let compiler = Nvrtc::of(&input.path, &binary);
            // A file that only compiles kernels need have no device code, and `--kernel` does not
            // apply to it.
            let only_compiles =
                (compiler.is_some() || nvrtc_use.is_some()) && binary.containers()?.is_empty();
            let is_named = input.source == Source::Named && !only_compiles;
            self.compilers.extend(compiler);
            let expected =
                Expectation { deployments: deployments.to_vec(), ..Expectation::default() };
            let report = self.reporter.binary(&binary, is_named, |_| vec![expected])?.pop();
            if report.is_some() && binary.host().is_ok_and(|host| host.is_x86_64()) {
                self.for_x86_64.get_or_insert_with(|| input.path.clone());
            }
            Ok(report)
        });
        match report {
            Err(error) => Some(FileReport { problem: Some(Problem(error)), ..blank(&input.path) }),
            // NVIDIA's libraries use NVRTC for some paths only, and ask for the driver's version first.
            Ok(report)
                if nvrtc_use.is_none()
                    || report.as_ref().is_some_and(|it| it.profile.is_nvidia) =>
            {
                report
            }
            Ok(report) => {
                Some(FileReport { nvrtc_use, ..report.unwrap_or_else(|| blank(&input.path)) })
            }
        }
    }

    fn warn_of_the_whole(&mut self) {
        if let Some(file) = &self.for_x86_64 {
            let Question { deployments, cards, .. } = self.question;
            let on_arm = deployments.iter().map(|it| it.gpu).filter(|it| it.comes_with_arm());
            let cards = cards.iter().filter_map(|name| arm_card(name)).map(str::to_owned);
            for gpu in BTreeSet::from_iter(on_arm.map(describe_gpu).chain(cards)) {
                self.warnings
                    .push(format!("`{file}` is for x86-64, and GPU {gpu} is only in Arm machines"));
            }
        }
        for (library, user) in &self.missing {
            let user = user.display();
            self.warnings.push(format!(
                "`{library}`, which `{user}` loads, was not found, so it was not checked"
            ));
        }
    }
}

fn no_device_code(path: &Path) -> Problem {
    let what = format!("no file in `{}` holds device code", path.display());
    let help = "check the path; a library that is opened with `dlopen` must be named too";
    Problem(Error::new(Code::CoverageGap, what).help(help))
}
