//! The verdicts on files, as `verify` and `doctor` give them. The fields are the JSON output.

mod assemble;
mod cells;
mod compiled;
mod exceptions;
mod files;
mod findings;
mod markdown;
mod paths;
mod text;

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

pub(super) use assemble::Assembler;
pub(super) use cells::how_it_runs;
pub(super) use files::{OPENED_UNASKED, Reporter};
pub(super) use markdown::escape;
pub(super) use paths::Question;

use super::nvrtc::NvrtcUse;
use super::{Outcome, output};
use crate::arch::{Capability, CudaVersion, ImageKind};
use crate::coverage::{Cause, NvidiaCode, Verdict};
use crate::error::Error;
use crate::record::Record;
use crate::verify::{Fix, JitTime, static_program_error};

#[derive(Default, Serialize)]
pub(super) struct Report {
    schema: u32,
    /// The exit status is 0.
    passed: bool,
    pub files: Vec<FileReport>,
    /// The units of every package in the build. It is empty unless a package was built.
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
    /// The package whose GPUs the file was checked against.
    package: Option<String>,
    /// Why the file could not be read.
    problem: Option<Problem>,
    #[serde(serialize_with = "each_as_text")]
    images: BTreeSet<ImageKind>,
    /// The CUDA shared libraries that the file names as its dependencies.
    libraries: Vec<String>,
    /// The libraries that `doctor` fails the file for: it loads them, directly or not, and they are
    /// missing.
    pub missing_libraries: Vec<String>,
    pub gpus: Vec<Row>,
    /// The library for which NVIDIA's rule was used.
    #[serde(rename = "nvidia_library")]
    pub nvidia: Option<NvidiaCode>,
    /// The verdicts include the kernels that the file compiles with NVRTC.
    pub compiles_at_run_time: bool,
    /// The paths of the hard links to the file in the same archive.
    #[serde(skip)]
    hard_links: Vec<String>,
    /// How the file uses NVRTC. This is kept until the scan has found every copy of NVRTC.
    #[serde(skip)]
    nvrtc_use: Option<NvrtcUse>,
    #[serde(skip)]
    pub has_code: bool,
    /// The file is a static program that uses CUDA, which fails whatever its images are.
    #[serde(skip)]
    is_static: bool,
    #[serde(skip)]
    pub profile: FileProfile,
}

/// The facts that distinguish a package's main library from its other files.
#[derive(Default)]
pub(super) struct FileProfile {
    /// The stored size of the device code.
    pub size: usize,
    pub is_nvidia: bool,
    pub uses_runtime: bool,
    /// The file is a cubin or PTX text, which has one arch and is loaded only where its package
    /// chooses.
    pub is_bare: bool,
    pub toolkit: Option<CudaVersion>,
    /// The file has a kernel that `--kernel` names.
    pub has_required_kernel: bool,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub gpu: Capability,
    pub driver: Option<CudaVersion>,
    pub verdict: Verdict,
    image: Option<ImageKind>,
    #[serde(rename = "jit_seconds", serialize_with = "as_seconds")]
    jit_time: Option<JitTime>,
    pub error: Option<u32>,
    pub oldest_driver: Option<CudaVersion>,
    pub served: usize,
    pub containers: usize,
    pub reason: Option<String>,
    pub fix: Option<String>,
    /// The same fix, for a paragraph about several GPUs.
    #[serde(skip)]
    pub shared_fix: Option<Fix>,
    /// The kernels that only other archs have. `None` if the file is too large to decompress by
    /// default.
    missing_kernels: Option<Vec<String>>,
    /// The units in the file whose `min-arch` or `only` leaves this GPU out.
    exempt_units: BTreeSet<String>,
    /// Why the file need not run on this GPU.
    excepted: Option<String>,
    #[serde(skip)]
    pub cause: Option<Cause>,
    /// The images of the code that fails.
    #[serde(skip)]
    pub built_for: BTreeSet<ImageKind>,
    /// The code that fails is NVIDIA's.
    #[serde(skip)]
    pub is_nvidias: bool,
}

/// A unit of any package in the build.
#[derive(Serialize)]
pub(super) struct BuiltUnit {
    package: String,
    name: String,
    images: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Problem(pub Error);

impl Report {
    pub fn accepts(&self, row: &Row) -> bool {
        row.excepted.is_some() || row.passes(self.allow_partial)
    }

    pub fn passes(&self, file: &FileReport) -> bool {
        !file.gpus.is_empty()
            && file.missing_libraries.is_empty()
            && !file.fails_as_static()
            && file.gpus.iter().all(|row| self.accepts(row))
    }

    /// Completes `problems` and sets `passed`. The policy must have been applied.
    pub fn conclude(&mut self) -> Outcome {
        let failing = self.files.iter().filter(|file| file.fails_as_static());
        for path in BTreeSet::from_iter(failing.map(|file| &file.path)) {
            self.problems.push(Problem(static_program_error(path.as_ref())));
        }
        self.passed = self.problems.is_empty() && self.files.iter().all(|file| self.passes(file));
        if self.unread().next().is_some() {
            Outcome::BadInput
        } else if self.passed {
            Outcome::Fine
        } else {
            Outcome::NotCovered
        }
    }

    /// Prints errors and warnings on standard error, whatever the report's format is.
    pub fn tell_problems(&self) {
        for warning in &self.warnings {
            output::warn(warning);
        }
        for error in self.errors() {
            output::tell(&error.to_string());
        }
    }

    fn errors(&self) -> impl Iterator<Item = &Error> {
        self.unread().chain(&self.problems).map(|problem| &problem.0)
    }

    fn unread(&self) -> impl Iterator<Item = &Problem> {
        self.files
            .iter()
            .filter(|file| !file.is_excepted())
            .filter_map(|file| file.problem.as_ref())
    }
}

impl FileReport {
    fn is_excepted(&self) -> bool {
        !self.gpus.is_empty() && self.gpus.iter().all(|row| row.excepted.is_some())
    }

    fn fails_as_static(&self) -> bool {
        self.is_static && !self.is_excepted()
    }

    /// The number of GPU generations that the file has images for.
    pub fn generations(&self) -> usize {
        let archs = self.images.iter().filter_map(|image| image.arch());
        archs.map(|arch| arch.capability.major()).collect::<BTreeSet<_>>().len()
    }
}

impl BuiltUnit {
    pub fn all(record: &Record) -> impl Iterator<Item = BuiltUnit> {
        record.units.iter().map(|unit| {
            let images = unit.containers.iter().flat_map(|container| &container.images);
            let images = image_names(&images.map(|image| image.kind).collect());
            BuiltUnit { package: record.package.clone(), name: unit.name.clone(), images }
        })
    }
}

impl Row {
    fn passes(&self, allow_partial: bool) -> bool {
        self.verdict.is_covered() || (allow_partial && self.verdict == Verdict::Partial)
    }
}

impl Serialize for NvidiaCode {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.library)
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map([("code", self.0.code()), ("message", self.0.what())])
    }
}

/// The names of the images, without duplicates: two PTX versions of one target have the same name.
fn image_names(images: &BTreeSet<ImageKind>) -> Vec<String> {
    let mut names: Vec<String> = images.iter().map(ToString::to_string).collect();
    names.dedup();
    names
}

fn each_as_text<S: Serializer>(images: &BTreeSet<ImageKind>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(image_names(images))
}

fn as_seconds<S: Serializer>(time: &Option<JitTime>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| (time.0.as_secs_f64() * 10.0).round() / 10.0).serialize(to)
}
