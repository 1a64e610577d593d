//! An environment's verdicts by package, with the likeliest culprit first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::advice::{Advice, advise};
use super::libraries::LinkedFiles;
use super::ptxas::BundledPtxas;
use crate::cli::installed::{InstalledPackages, Package};
use crate::cli::output::{count, grouped, lines};
use crate::cli::policy::Policy;
use crate::cli::report::{FileReport, Report, Row};
use crate::cli::scan::ScannedFile;
use crate::cli::unpack::{ImageSetup, base_name};
use crate::coverage::{Deployment, Verdict};
use crate::error::some_of;
use crate::sys::Env;

/// How many culprits are explained in full. With the machine and the summary, they fit in 25 lines.
const EXPLAINED: usize = 3;
const NAMED: usize = 8;

/// What the scan of an environment finds besides device code.
#[derive(Default)]
pub(super) struct Environment {
    pub packages: InstalledPackages,
    assemblers: Vec<BundledPtxas>,
    linked: LinkedFiles,
}

#[derive(Serialize)]
pub(super) struct Culprit {
    #[serde(skip)]
    rank: Rank,
    /// The package's name and version, or the name of a file that no package owns.
    package: String,
    files: Vec<String>,
    #[serde(flatten)]
    advice: Advice,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Fails,
    /// NVIDIA's libraries are installed with the package that needs them, and are replaced with it.
    Nvidia,
    Partial,
    /// The package may never load the file: other code in the package runs, or the file is for one
    /// arch.
    Optional,
}

impl Environment {
    /// Records a scanned file, and returns whether it is a ptxas.
    pub fn observe(&mut self, found: &ScannedFile) -> bool {
        let known = self.assemblers.len();
        match found {
            ScannedFile::FileList(..) | ScannedFile::HardLink(..) | ScannedFile::Skipped(..) => {}
            ScannedFile::Binary(input) => {
                self.assemblers.extend(BundledPtxas::of(input));
                self.linked.add(input);
            }
            ScannedFile::Image(image) => self.linked.images.push(ImageSetup::clone(image)),
        }
        self.assemblers.len() > known
    }

    /// The package that owns a file. A file without an owner counts as a package of its own.
    fn owner(&mut self, path: &str) -> Package {
        let itself = || Package { name: base_name(path).to_owned(), version: String::new() };
        self.packages.holder(path).unwrap_or_else(itself)
    }

    /// Adds to the report the CUDA libraries that files need and that the loader would not find.
    pub fn check_libraries(
        &mut self,
        env: &Env,
        is_this_machine: bool,
        policy: &Policy,
        report: &mut Report,
    ) {
        let is_installed = &mut |path: &str| self.packages.owner(path).is_some();
        self.linked.check(env, is_this_machine, policy, is_installed, report);
    }

    /// Reports the faults of each bundled ptxas, and returns a culprit for each that fails the check.
    pub fn check_assemblers(
        &mut self,
        report: &mut Report,
        deployments: &[Deployment],
    ) -> Vec<Culprit> {
        let mut culprits = Vec::new();
        for ptxas in std::mem::take(&mut self.assemblers) {
            let package = self.owner(&ptxas.path).to_string();
            if let Some(advice) = ptxas.check(&package, deployments, report) {
                let files = vec![ptxas.path];
                culprits.push(Culprit { rank: Rank::Fails, package, files, advice });
            }
        }
        culprits
    }

    /// Returns a culprit for each package, rank and kind of failure, and the number of packages
    /// that have device code.
    pub fn culprits(
        &mut self,
        report: &Report,
        mut culprits: Vec<Culprit>,
    ) -> (Vec<Culprit>, usize) {
        let mut by_package = BTreeMap::<Package, Vec<&FileReport>>::new();
        let has_fault = |file: &FileReport| file.gpus.iter().any(|row| row.cause.is_some());
        for file in report.files.iter().filter(|file| file.has_kernels() || has_fault(file)) {
            by_package.entry(self.owner(&file.path)).or_default().push(file);
        }
        let mut found = Vec::new();
        for (package, files) in &by_package {
            let mut failures = Vec::new();
            for at in 0..files[0].gpus.len() {
                let failing = files.iter().filter(|file| !report.accepts(&file.gpus[at]));
                let mut failing: Vec<_> = failing.map(|&it| (rank(it, at, files), it)).collect();
                failing.sort_by_key(|(rank, file)| (*rank, Reverse(file.profile.size)));
                for alike in failing.chunk_by(|one, other| one.0 == other.0) {
                    let ((rank, main), row) = (alike[0], &alike[0].1.gpus[at]);
                    let paths: Vec<String> =
                        alike.iter().map(|(_, file)| file.path.clone()).collect();
                    let advice = advise(package, main, row, rank == Rank::Optional);
                    failures.push(((rank, paths, main.profile.size, advice), row.gpu));
                }
            }
            for ((rank, files, size, advice), gpus) in grouped(failures) {
                let (package, advice) = (package.to_string(), advice.for_gpus(&gpus));
                found.push((Reverse(size), Culprit { rank, package, files, advice }));
            }
        }
        found.sort_by_key(|(size, _)| *size);
        culprits.splice(..0, found.into_iter().map(|(_, culprit)| culprit));
        culprits.sort_by_key(|culprit| culprit.rank);
        (culprits, by_package.len())
    }
}

/// How likely a failing file is to be the user's problem. `at` is the index of the GPU's row.
fn rank(file: &FileReport, at: usize, package: &[&FileReport]) -> Rank {
    let stem = |file: &FileReport| base_name(&file.path).replace(char::is_numeric, "");
    let runs = |row: &Row| matches!(row.verdict, Verdict::Runs(_) | Verdict::Partial);
    // Another file can replace this one if it is the same library for another CUDA version, or the
    // package's main library with code for more GPUs.
    let stands_in = |other: &&FileReport| {
        let is_main = other.profile.uses_runtime && other.generations() > file.generations();
        runs(&other.gpus[at]) && !other.profile.is_nvidia && (is_main || stem(other) == stem(file))
    };
    if file.profile.is_nvidia {
        Rank::Nvidia
    } else if runs(&file.gpus[at]) {
        Rank::Partial
    } else if file.profile.is_bare || package.iter().any(stands_in) {
        Rank::Optional
    } else {
        Rank::Fails
    }
}

pub(super) fn text(report: &Report, culprits: &[Culprit], packages: usize) -> String {
    let has_own = culprits.iter().any(|culprit| culprit.rank == Rank::Fails);
    let (mut blocks, mut others) = (Vec::new(), BTreeMap::<Rank, Vec<&str>>::new());
    for culprit in culprits {
        if blocks.len() < EXPLAINED && !(has_own && culprit.rank == Rank::Nvidia) {
            blocks.push(culprit.lines());
        } else if !others.values().flatten().any(|it| *it == culprit.package) {
            others.entry(culprit.rank).or_default().push(&culprit.package);
        }
    }
    let line = |(rank, names): (Rank, Vec<&str>)| match rank {
        Rank::Fails => format!("These fail too: {}", some_of(&names, NAMED)),
        Rank::Nvidia => format!("NVIDIA's libraries fail too, in {}", some_of(&names, 2)),
        Rank::Partial => format!("These run only in part: {}", some_of(&names, NAMED)),
        Rank::Optional => format!("Some files fail in {}", some_of(&names, NAMED)),
    };
    let mut summary: Vec<String> = others.into_iter().map(line).collect();
    let files = report.files.iter().filter(|file| file.has_kernels());
    let passing = files.clone().filter(|file| report.passes(file)).count();
    let failing: BTreeSet<&str> = culprits.iter().map(|it| it.package.as_str()).collect();
    if packages > 0 {
        let (files, packages) = (count(files.count(), "file"), count(packages, "package"));
        let detail = if failing.is_empty() { "" } else { "; `verify` shows each" };
        summary
            .push(format!("{passing} of {files} with device code passed, in {packages}{detail}"));
    }
    summary.extend(report.nvidia_note());
    blocks.push(summary);
    Vec::from_iter(blocks.iter().map(|block| lines(block))).join("\n\n")
}

impl Culprit {
    fn lines(&self) -> Vec<String> {
        let Advice { reason, error, fix } = &self.advice;
        let files: Vec<&str> = self.files.iter().map(|path| base_name(path)).collect();
        let place = format!("  in: {}", some_of(&files, 2));
        let error = error.as_ref().map(|error| format!("  error: {error}"));
        [reason.clone(), place].into_iter().chain(error).chain([format!("  fix: {fix}")]).collect()
    }
}
