//! From a library's objects to its archive, and what a program must link beside it.

mod device_link;
mod dlls;
mod libraries;
mod trial;
mod vendor;

use std::path::{Path, PathBuf};

pub(crate) use libraries::{
    LinkLine, cxx_library, headers_release, provide_runtime, runtime_files, runtime_lines,
};
pub(crate) use trial::{HostNeeds, Trial};
pub(crate) use vendor::{vendor, vendor_headers};

use crate::arch::Platform;
use crate::compile::{Job, OutputKind};
use crate::error::{Code, Error, Result};
use crate::sys::files;
use crate::toolkit::{Compiler, quiet_cc, watch_tool_variables};

/// The name of the archive member that the device link makes.
pub(crate) const DEVICE_LINK: &str = "device-link.o";

/// Archives the objects of one unit's `jobs`. Returns the archive's bytes and the warnings of the
/// device link. Intermediate files go in `dir`.
pub(crate) fn archive(
    unit: &str,
    jobs: &[Job],
    dir: &Path,
    compiler: &Compiler,
    platform: &Platform,
) -> Result<(Vec<u8>, String)> {
    let mut warnings = String::new();
    let mut objects: Vec<PathBuf> = jobs.iter().map(|job| job.output.clone()).collect();
    if let Some(job) = jobs.first().filter(|job| job.output_kind == OutputKind::Relocatable) {
        warnings = device_link::run(compiler, job, &objects, &dir.join(DEVICE_LINK))?;
        objects.push(dir.join(DEVICE_LINK));
    }
    watch_tool_variables(&compiler.env, "AR", platform);
    quiet_cc(platform).objects(&objects).out_dir(dir).try_compile("unit").map_err(|cause| {
        Error::new(Code::HostCompiler, format!("cannot archive the objects of `{unit}`: {cause}"))
            .help(format!("install binutils for {}, or set AR to an archiver", platform.target))
    })?;
    let archive = files::read(&dir.join("libunit.a"))?;
    if !libraries::is_for(&archive, platform) {
        let target = &platform.target;
        return Err(Error::new(
            Code::HostCompiler,
            format!("the host code of `{unit}` was not compiled for {target}"),
        )
        .help("unset NVCC_CCBIN, CUDAHOSTCXX and CXX, or set them to a compiler for that target"));
    }
    Ok((archive, warnings))
}
