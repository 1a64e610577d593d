//! Running ptxas on PTX that nvcc embedded without assembling it.
//!
//! nvcc exits 0 for such PTX however wrong it is, and the driver then fails with error 218.

use std::path::Path;

use super::cache::Entry;
use super::compiler::run;
use super::session::Session;
use super::{diagnose, files};
use crate::arch::{Arch, ImageKind};
use crate::error::{Code, Error, Result};
use crate::fingerprint::{Key, digest};
use crate::host::command_line;
use crate::read::{Container, Linkage};

/// One PTX image that no SASS vouches for.
pub(super) struct Unproven<'a> {
    container: &'a Container<'a>,
    index: usize,
    arch: Arch,
    source: &'a str,
}

pub(super) fn unproven<'a>(container: &'a Container<'a>, source: &'a str) -> Vec<Unproven<'a>> {
    let kinds: Vec<ImageKind> = container.images().iter().map(|image| image.kind).collect();
    let lone = |(index, kind): (usize, &ImageKind)| match *kind {
        ImageKind::Ptx(arch, _) if !kinds.contains(&ImageKind::Sass(arch)) => {
            Some(Unproven { container, index, arch, source })
        }
        _ => None,
    };
    kinds.iter().enumerate().filter_map(lone).collect()
}

impl Unproven<'_> {
    /// `scratch` is a path without an extension that nothing else uses. With the digest of `ptxas`,
    /// a pass is remembered.
    pub fn assemble(
        &self,
        session: &Session,
        ptxas: Option<u128>,
        unit: &str,
        scratch: &Path,
    ) -> Result<()> {
        let Unproven { container, index, arch, source } = *self;
        let Session { host, compiler, cache, .. } = session;
        let mut command = compiler.tool(host, &compiler.layout.ptxas);
        let options = container.ptxas_options(index).unwrap_or_default();
        command.arg(format!("-arch=sm_{arch}")).args(options.split_whitespace());
        if container.linkage == Linkage::Relocatable && !options.contains("--compile-only") {
            command.arg("--compile-only");
        }
        let text = container.payload(index)?;
        let key = ptxas.map(|ptxas| {
            let mut key = Key::new("assembled");
            for arg in command.get_args() {
                key.bytes(arg.as_encoded_bytes());
            }
            key.number(ptxas).number(digest(&text)).finish()
        });
        if key.is_some_and(|key| cache.get(key).is_some()) {
            return Ok(());
        }
        let ptx = scratch.with_extension("ptx");
        files::write(&ptx, &text)?;
        let finished = run(host, command.arg(&ptx).arg("-o").arg(scratch.with_extension("cubin")))?;
        if finished.status.success() {
            key.into_iter().for_each(|key| cache.put(key, &Entry::default()));
            return Ok(());
        }
        let error = Error::new(
            Code::PtxInvalid,
            format!("ptxas rejects the PTX of `{source}` for compute_{arch}"),
        )
        .output(&diagnose::quote(&finished.text()))
        .note("nvcc embeds such PTX without a word, and the driver then refuses it with error 218")
        .note(format!("the command was {}", command_line(&command)));
        Err(diagnose::advise(error, unit, &[arch], &[], &finished.text()))
    }
}
