//! From a library's objects to its archive, through a device link if it needs one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::compiler::run;
use super::host_compiler::{is_named, quiet_cc};
use super::job::{Job, Product, folder_option};
use super::session::Session;
use super::{diagnose, directives, files};
use crate::error::{Code, Error, Result};
use crate::host::command_line;

/// The name of the archive member that the device link makes.
pub(super) const DEVICE_LINK: &str = "device-link.o";

/// The bytes of the archive of `jobs`' outputs, which are all of one unit.
pub(super) fn make(session: &Session, unit: &str, jobs: &[Job]) -> Result<Vec<u8>> {
    let dir = session.cargo.work_dir(unit);
    let mut objects: Vec<PathBuf> = jobs.iter().map(|job| job.output.clone()).collect();
    if let Some(job) = jobs.first().filter(|job| job.product == Product::Relocatable) {
        objects.push(device_link(session, job, &objects, &dir)?);
    }
    let platform = &session.cargo.platform;
    is_named(&session.host, "AR", platform);
    quiet_cc(platform).objects(&objects).out_dir(&dir).try_compile("unit").map_err(|cause| {
        Error::new(Code::HostCompiler, format!("cannot archive the objects of `{unit}`: {cause}"))
            .help(format!("install binutils for {}, or set AR to an archiver", platform.target))
    })?;
    files::read(&dir.join("libunit.a"))
}

/// `job` is any of the unit's jobs: they share their targets and flags.
fn device_link(session: &Session, job: &Job, objects: &[PathBuf], dir: &Path) -> Result<PathBuf> {
    let Session { host, compiler, .. } = session;
    let mut command = compiler.nvcc(host);
    command.arg("-dlink").args(job.targets.gencode_flags()).args(without_language(&job.args));
    // The wheels of CUDA 13.0 point nvcc at a folder that does not exist.
    command.args(compiler.layout.library_dirs.iter().map(|folder| folder_option("-L", folder)));
    let finished = run(host, command.arg("-o").arg(dir.join(DEVICE_LINK)).args(objects))?;
    let (unit, output) = (&job.unit, finished.text());
    let error = if !finished.status.success() {
        Error::new(Code::CompileFailed, format!("the device link of `{unit}` fails"))
            .help("every device function that the library calls must be defined in one of its own sources")
    } else if output.lines().any(|line| line.contains("SM Arch") && line.contains("not found")) {
        Error::new(
            Code::CoverageGap,
            format!("an input to the device link of `{unit}` lacks an architecture"),
        )
        .note("nvlink only warns of this, and leaves that input's kernels out")
        .help("build that input for every target in the plan, or remove it from `flags`")
    } else {
        directives::warn(output.trim());
        return Ok(dir.join(DEVICE_LINK));
    };
    Err(error
        .output(&diagnose::quote(&output))
        .note(format!("the command was {}", command_line(&command))))
}

/// With `-x cu`, nvcc would compile the objects as if they were sources.
fn without_language(args: &[OsString]) -> impl Iterator<Item = &OsString> {
    let is_option = |arg: &OsString| arg == "-x" || arg == "--x";
    args.iter().enumerate().filter_map(move |(index, arg)| {
        let is_value = index > 0 && is_option(&args[index - 1]);
        let is_joined =
            ["-x=", "--x="].iter().any(|start| arg.to_string_lossy().starts_with(start));
        (!is_option(arg) && !is_value && !is_joined).then_some(arg)
    })
}
