//! The verdicts on files, as `verify` and `doctor` give them. The fields are the JSON output.

mod assemble;
mod cells;
mod files;
mod markdown;

mod text;
mod units;

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

pub(super) use assemble::Assembler;
pub(super) use files::Reporter;
pub(super) use units::BuiltUnit;

use super::{Outcome, output};
use crate::arch::{Capability, CudaVersion, ImageKind};
use crate::coverage::{Verdict, Way};
use crate::error::Error;

#[derive(Serialize)]
pub(super) struct Report {
    schema: u32,
    /// The exit status is 0.
    passed: bool,
    pub files: Vec<FileReport>,
    /// Those of every package, if a package was built.
    pub units: Vec<BuiltUnit>,
    /// Failures that belong to no one file.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    allow_partial: bool,
}

#[derive(Default, Serialize)]
pub(super) struct FileReport {
    pub path: String,
    /// The package whose GPUs the file was held to.
    package: Option<String>,
    /// Why it could not be read.
    problem: Option<Problem>,
    #[serde(serialize_with = "each_as_text")]
    images: BTreeSet<ImageKind>,
    gpus: Vec<Row>,
    #[serde(skip)]
    has_code: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(serialize_with = "as_text")]
    gpu: Capability,
    #[serde(serialize_with = "maybe_as_text")]
    driver: Option<CudaVersion>,
    #[serde(serialize_with = "as_keyword")]
    verdict: Verdict,
    #[serde(serialize_with = "maybe_as_text")]
    image: Option<ImageKind>,
    error: Option<u32>,
    #[serde(serialize_with = "maybe_as_text")]
    oldest_driver: Option<CudaVersion>,
    served: usize,
    containers: usize,
    reason: Option<String>,
    fix: Option<String>,
    /// `None` where the file is too large to compare its images unasked.
    missing_kernels: Option<Vec<String>>,
    /// The units in the file whose `min-arch` or `only` leaves this GPU out.
    exempt_units: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct Problem(pub Error);

impl Report {
    pub fn new(files: Vec<FileReport>, allow_partial: bool) -> Self {
        let (problems, warnings) = (Vec::new(), Vec::new());
        Report {
            schema: 1,
            passed: false,
            files,
            units: Vec::new(),
            problems,
            warnings,
            allow_partial,
        }
    }

    fn passes(&self, file: &FileReport) -> bool {
        let passes = |row: &Row| {
            row.verdict.is_covered() || (self.allow_partial && row.verdict == Verdict::Partial)
        };
        !file.gpus.is_empty() && file.gpus.iter().all(passes)
    }

    /// Settles `passed`.
    pub fn conclude(&mut self) -> Outcome {
        self.passed = self.problems.is_empty() && self.files.iter().all(|file| self.passes(file));
        if self.files.iter().any(|file| file.problem.is_some()) {
            Outcome::BadInput
        } else if self.passed {
            Outcome::Fine
        } else {
            Outcome::NotCovered
        }
    }

    /// Puts errors and warnings on standard error, whatever the format of the rest.
    pub fn tell_problems(&self) {
        self.warnings.iter().for_each(|warning| output::warn(warning));
        self.errors().for_each(|error| output::tell(&error.to_string()));
    }

    fn errors(&self) -> impl Iterator<Item = &Error> {
        let unread = self.files.iter().filter_map(|file| file.problem.as_ref());
        unread.chain(&self.problems).map(|problem| &problem.0)
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map([("code", self.0.code()), ("message", self.0.what())])
    }
}

fn as_keyword<S: Serializer>(verdict: &Verdict, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(match verdict {
        Verdict::Runs(Way::Sass) => "sass",
        Verdict::Runs(Way::Jit) => "jit",
        Verdict::Runs(Way::JitLink) => "jit-link",
        Verdict::Partial => "partial",
        Verdict::Nothing => "none",
        Verdict::Unknown => "unknown",
        Verdict::Exempt => "exempt",
    })
}

fn as_text<S: Serializer>(value: &impl ToString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&value.to_string())
}

fn maybe_as_text<S: Serializer>(value: &Option<impl ToString>, to: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(to)
}

/// Two PTX versions of one target have one name.
fn image_names(images: &BTreeSet<ImageKind>) -> Vec<String> {
    let mut names: Vec<String> = images.iter().map(ToString::to_string).collect();
    names.dedup();
    names
}

fn each_as_text<S: Serializer>(images: &BTreeSet<ImageKind>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(image_names(images))
}
