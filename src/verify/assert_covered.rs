//! The check after the link, as one line in a `#[test]`.

use std::fs;
use std::path::{Path, PathBuf};

use super::explain::{explain, optional_warning};
use super::records::{PackageGpus, RecordFile, Tracker};
use super::{
    Findings, Loader, Verifier, check_links, is_static_cuda_program, static_program_error,
};
use crate::arch::describe_gpu;
use crate::coverage::{Cause, Verdict};
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::hash::fingerprint;
use crate::read::Binary;
use crate::sys::{Env, Pool, files};

/// Fails a test unless linked files run on every GPU that the manifest names.
///
/// It is the check of `cargo fatbin verify`, and needs no GPU. List `fatbin` under
/// `[dev-dependencies]`, and give the paths of executables or libraries; with none, the test's own
/// executable is checked. A build that `prefer-native` narrowed is checked only for the GPUs that
/// it was built for.
///
/// ```no_run
/// #[test]
/// fn runs_on_every_gpu() {
///     fatbin::assert_covered!(env!("CARGO_BIN_EXE_app"));
/// }
/// # fn main() {}
/// ```
///
/// # Panics
///
/// If any device code in the files, whoever built it, leaves out one of those GPUs or needs a newer
/// driver than `min-driver`, if a file calls a CUDA function that nothing links or is a static
/// program, or if one of the package's units is in none of the files.
#[macro_export]
macro_rules! assert_covered {
    ($($path:expr),* $(,)?) => {
        $crate::__assert_covered(
            ::core::option_env!("FATBIN_RECORD"),
            &[$(::std::path::Path::new(&$path)),*],
        )
    };
}

/// What [`assert_covered!`] expands to.
#[track_caller]
pub fn assert_covered(record: Option<&str>, files: &[&Path]) {
    if let Err(error) = check(record.map(Path::new), files) {
        panic!("{error}");
    }
}

fn check(record: Option<&Path>, files: &[&Path]) -> Result<()> {
    let this = std::env::current_exe().map_err(|e| Error::io("find", "this test".as_ref(), &e))?;
    let files = if files.is_empty() { &[this.as_path()] } else { files };
    let mut binaries = Vec::new();
    let mut ids = Vec::new();
    for file in files {
        let binary = Binary::open(file)?;
        ids.extend(binary.containers()?.iter().map(|container| fingerprint(container.bytes)));
        binaries.push(binary);
    }

    let load = |path: &Path| {
        let mut file = RecordFile::load(path)?;
        if file.record.is_narrowed() {
            file.replace_list(&file.record.native.clone(), Some(None));
        }
        Ok::<_, Error>(file)
    };
    let mut records = Vec::from_iter(record.map(load).transpose()?);
    let root = records.first().map(RecordFile::gpus);
    // The folder also has the records of old builds and of unrelated packages.
    for other in records_near(record.unwrap_or(&this)).iter().filter_map(|at| load(at).ok()) {
        let is_known =
            |id| records.iter().flat_map(RecordFile::containers).any(|(_, it)| it.id == id);
        if other.containers().any(|(_, it)| ids.contains(&it.id) && !is_known(it.id)) {
            records.push(other);
        }
    }

    let (mut loader, mut findings) =
        (Loader::of_this_machine(&Env::current()), Findings::default());
    loader.library_path.extend(records.iter().map(RecordFile::library_folder));
    for binary in &binaries {
        check_links(binary, &loader, || true, &mut findings)?;
        if is_static_cuda_program(binary, || binary.containers().is_ok_and(|it| !it.is_empty())) {
            findings.errors.push(static_program_error(binary.path()));
        }
    }
    findings.stop_on_errors()?;
    for warning in findings.warnings {
        eprintln!("warning: {}", Printable(&warning));
    }

    let mut tracker = Tracker::new(&records);
    let mut has_code = false;
    for binary in &binaries {
        has_code |=
            check_file(&mut tracker, binary, root.as_ref()).map_err(|error| {
                match records.iter().skip(1).find(|file| file.record.is_narrowed()) {
                    Some(file) => error.help_first(format!(
                        "`{}` was built for this machine's GPUs alone: set FATBIN_NATIVE=0",
                        file.record.package
                    )),
                    None => error,
                }
            })?;
    }
    for dropped in tracker.dropped_code().iter().filter(|dropped| dropped.is_total()) {
        if dropped.is_shared_library() {
            for file in dropped.files() {
                has_code |= check_file(&mut tracker, &Binary::open(&file)?, root.as_ref())?;
            }
        } else if root.is_some() && std::ptr::eq(dropped.file, &records[0]) {
            return Err(dropped.error().help("give `assert_covered!` the executable that uses it"));
        }
    }
    if has_code {
        return Ok(());
    }
    let error = Error::new(Code::CoverageGap, "no device code that fatbin built was found")
        .help("give `assert_covered!` an executable that uses the kernels, and unset FATBIN_SKIP");
    Err(files.iter().fold(error, |error, file| error.at(&Origin::File(file.into()))))
}

/// Fails on the first GPU that a file does not cover. Returns whether the file had any code to
/// judge.
fn check_file(
    tracker: &mut Tracker<'_>,
    binary: &Binary,
    root: Option<&PackageGpus>,
) -> Result<bool> {
    let found = binary.containers()?;
    let verifier =
        Verifier { pool: &Pool::for_reading(), opens_every_image: false, assemble: None };
    let mut was_judged = false;
    for expected in tracker.expectations(&found, root) {
        let verified = verifier.verify(binary, &found, &expected)?;
        if let Some(code) = &verified.program.nvidia {
            eprintln!("note: {}", Printable(&code.note(&binary.path().to_string_lossy())));
        }
        for (judgement, _) in &verified.results {
            if let Some(fault) = &judgement.optional_fault {
                let warning = optional_warning(
                    &verified.program,
                    fault,
                    binary,
                    &[judgement.deployment.gpu].into(),
                );
                eprintln!("warning: {}", Printable(&warning));
            }
            was_judged |= judgement.verdict.is_covered();
            let Some(fault) = &judgement.fault else { continue };
            let (why, fix) = explain(&verified.program, fault, judgement.deployment);
            let package = expected.package.as_deref().unwrap_or_default();
            let what = format!(
                "`{package}` does not cover GPU {}",
                describe_gpu(judgement.deployment.gpu)
            );
            let is_call = matches!(fault.cause, Cause::FunctionTooNew(_));
            let code = if is_call { Code::DriverTooOld } else { Code::CoverageGap };
            let mut error =
                Error::new(code, what).note(why).help(fix.for_gpus([judgement.deployment.gpu]));
            if judgement.verdict == Verdict::Partial {
                let (served, total) = (judgement.served, judgement.total);
                error = error.note(format!("{served} of {total} containers serve it")).help(
                    "for a library that is split by arch, use `cargo fatbin verify --allow-partial`",
                );
            }
            return Err(binary.locate(error));
        }
    }
    Ok(was_judged)
}

/// The records in the `build` folder that holds `start` or lies beside it, newest first.
fn records_near(start: &Path) -> Vec<PathBuf> {
    let build = start.ancestors().skip(2).map(|at| at.join("build")).find(|at| at.is_dir());
    let mut records = Vec::new();
    for package in build.as_deref().map(files::list).unwrap_or_default() {
        // Cargo's layouts are `NAME-HASH/out` and `NAME/HASH/out`.
        for folder in files::list(&package).into_iter().chain([package]) {
            let path = folder.join("out").join("fatbin.record");
            if let Ok(written) = fs::metadata(&path).and_then(|file| file.modified()) {
                records.push((written, path));
            }
        }
    }
    records.sort();
    records.into_iter().rev().map(|(_, path)| path).collect()
}
