//! `verify`, `inspect`, `doctor`, the test check and the run-time check, as users meet them.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod archives;
mod between_crates;
mod cards;
mod diff;
mod doctor;
mod driver_functions;
mod driver_truth;
mod embedded;
mod environments;
mod exempt_units;
mod folders;
mod follow;
mod foreign;
mod images;
mod inspect;
mod limits;
mod nvidia;
mod nvrtc;
mod packages;
mod policy;
mod published;
mod reports;
mod resources;
mod routes;
mod run_time;
mod scratch;
mod separate_compilation;
mod start;
mod static_targets;
mod test_check;
mod unlinked;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;
use support::{Cuda, Outcome, Project, ROOT, cli, command};

/// A file whose fate on a real driver is known.
fn image(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/data/driver-truth/images").join(name)
}

fn fixture(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/data/read").join(name)
}

/// Runs `cargo-fatbin` with these words, and then these paths.
fn run(words: &str, paths: &[impl AsRef<OsStr>]) -> Outcome {
    Outcome::of(cli().args(words.split(' ')).args(paths))
}

#[track_caller]
fn json(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.text()))
}

/// Each row of each file, as "9.0 none 209" or "8.0 sass".
#[track_caller]
fn verdicts(outcome: &Outcome) -> Vec<String> {
    let report = json(outcome);
    let files = report["files"].as_array().unwrap().iter();
    let row = |row: &Value| {
        let text = format!("{} {} {}", row["gpu"], row["verdict"], row["error"]);
        text.replace('"', "").replace(" null", "")
    };
    files.flat_map(|file| file["gpus"].as_array().unwrap()).map(row).collect()
}

/// Runs the toolkit under test in a package's folder.
#[track_caller]
fn nvcc(project: &Project, args: &str) {
    let nvcc = &Cuda::under_test().nvcc;
    // NVIDIA's wheels have `lib` where their nvcc looks for `lib64`.
    let libraries = nvcc.with_file_name("../lib");
    let mut command = command(nvcc);
    Outcome::of(command.current_dir(&project.dir).args(args.split(' ')).arg("-L").arg(libraries))
        .succeeds();
}
