//! Guards: objects without code, through which the linker compares the crates of a program.
//!
//! A build script cannot see the crates that it will be linked with, but the linker sees exactly
//! those. So each package with CUDA code links an archive of claims, such as "I have no code for GPU
//! 7.5", and each application gives its own programs an object that denies what it cannot accept.
//! A claim is a sentence, which the linker prints when two objects disagree on it.

mod claims;
mod explain;
mod object;

pub(crate) use claims::reports_gap;
pub(crate) use explain::{Linked, conflicts, doubts, gaps, linker_sentences};
use object::{Format, Object};

use crate::arch::{Capability, Platform};
use crate::error::{Result, listed};
use crate::record::{GpuList, Record};
use crate::sys::Env;
use crate::verify::RecordFile;

/// An ELF object has at most 65,279 sections, and a claim takes two.
const CLAIMS_IN_AN_OBJECT: usize = 20_000;

/// Writes the guards of one package.
pub(crate) struct Guards<'a> {
    format: Format,
    package: &'a str,
    version: &'a str,
}

impl<'a> Guards<'a> {
    /// `None` for a target that CUDA does not support.
    pub fn new(env: &Env, platform: &Platform, package: &'a str, version: &'a str) -> Option<Self> {
        Some(Guards { format: Format::of(env, platform)?, package, version })
    }

    /// The archive that goes wherever the crate is linked. It also holds the record for `check_gpus!`.
    pub fn of_crate(&self, file: &RecordFile) -> Result<Vec<u8>> {
        let (Guards { format, package, version }, record) = (self, &file.record);
        let gpus = listed(record.own_gpus(), "and");
        let author = match record.is_narrowed() {
            true => format!(
                "`{package}` {version} is built for this machine alone ({gpus}), unless FATBIN_NATIVE=0"
            ),
            false => format!("`{package}` {version} is built for {gpus}"),
        };
        let (claims, embedded) = (claims::of_crate(file)?, record.embedded());
        let first = Object { claims: &[], author: &author, record: embedded.as_bytes() };
        let others = claims.chunks(CLAIMS_IN_AN_OBJECT).map(|claims| Object {
            claims,
            record: &[],
            ..first
        });
        let objects = others.map(|object| format.write(&object));
        Ok(object::archive(
            &format!("{package}-{version}.o"),
            objects.chain([format.write(&first)]),
        ))
    }

    /// The object for the package's own programs. It makes their link fail if another crate does
    /// not meet `required`.
    pub fn of_application(&self, required: &GpuList, own: &Record) -> Vec<u8> {
        let driver = required.min_driver.map(|driver| format!(", with min-driver {driver}"));
        let author = format!(
            "`{}` requires FATBIN_ARCHS = \"{}\"{}, unless allow = [\"dependency-gap\"]",
            self.package,
            archs_value(required),
            driver.unwrap_or_default()
        );
        let claims = claims::of_application(required, own);
        self.format.write(&Object { claims: &claims, author: &author, record: &[] })
    }
}

/// The value of FATBIN_ARCHS that builds for these GPUs. Archs from 100 on are marked optional,
/// unless they come first: a toolkit that lacks one then skips it, and the PTX of a lower arch
/// serves that GPU.
fn archs_value(list: &GpuList) -> String {
    let entry = |(at, gpu): (usize, &Capability)| {
        format!("{}{}", gpu.number(), if at > 0 && gpu.major() >= 10 { "?" } else { "" })
    };
    Vec::from_iter(list.gpus.iter().enumerate().map(entry)).join(",")
}
