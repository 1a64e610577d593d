//! From a library's objects to its archive, through a device link if it needs one.

use std::path::PathBuf;

use super::host_compiler::{is_named, quiet_cc};
use super::job::{Job, Product};
use super::session::Session;
use super::{device_link, files, link};
use crate::error::{Code, Error, Result};

/// The name of the archive member that the device link makes.
pub(super) const DEVICE_LINK: &str = "device-link.o";

/// The bytes of the archive of `jobs`' outputs, which are all of one unit.
pub(super) fn make(session: &Session, unit: &str, jobs: &[Job]) -> Result<Vec<u8>> {
    let dir = session.cargo.work_dir(unit);
    let mut objects: Vec<PathBuf> = jobs.iter().map(|job| job.output.clone()).collect();
    if let Some(job) = jobs.first().filter(|job| job.product == Product::Relocatable) {
        device_link::run(session, job, &objects, &dir.join(DEVICE_LINK))?;
        objects.push(dir.join(DEVICE_LINK));
    }
    let platform = &session.cargo.platform;
    is_named(&session.host, "AR", platform);
    quiet_cc(platform).objects(&objects).out_dir(&dir).try_compile("unit").map_err(|cause| {
        Error::new(Code::HostCompiler, format!("cannot archive the objects of `{unit}`: {cause}"))
            .help(format!("install binutils for {}, or set AR to an archiver", platform.target))
    })?;
    let archive = files::read(&dir.join("libunit.a"))?;
    if !link::is_for(&archive, platform) {
        let target = &platform.target;
        return Err(Error::new(
            Code::HostCompiler,
            format!("the host code of `{unit}` was not compiled for {target}"),
        )
        .help("unset NVCC_CCBIN, CUDAHOSTCXX and CXX, or set them to a compiler for that target"));
    }
    Ok(archive)
}
