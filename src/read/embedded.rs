//! Bare cubins and PTX text that a program holds as data, as from `include_bytes!` or `include_str!`.
//!
//! Nothing states their length, so it is worked out. Compilers and loaders hold ELF headers and PTX
//! templates of their own, which are not images.

use super::cubin::{self, Cubin};
use super::elf::{self, Elf};
use super::entry::{self, Entry};
use super::ptx;
use super::span::Span;
use crate::arch::ImageKind;

/// The first bytes of a cubin and of PTX. Neither is longer than a container's magic number.
pub(super) const STARTS: [&[u8]; 2] = [elf::MAGIC, ptx::FIRST_DIRECTIVE];

/// The bare image at the start of `from`, if there is one.
pub(super) fn image(from: Span<'_>) -> Option<(Span<'_>, Entry<'_>)> {
    let (len, kind) = if cubin::is_cubin(from.bytes) {
        cubin(from)?
    } else {
        ptx::module_at(from.bytes).map(|(len, arch, isa)| (len, ImageKind::Ptx(arch, isa)))?
    };
    Some((from.take(len), Entry::bare(kind, from.take(len))))
}

/// The length and the kind of an embedded cubin. Bytes count as a cubin if their header leads to a
/// section table. If the rest is damaged, the kind is unknown, so that the image is not overlooked.
fn cubin(from: Span<'_>) -> Option<(usize, ImageKind)> {
    let elf = Elf::parse(from).ok().filter(Elf::has_section_names)?;
    let len = elf.extent();
    let sound = Cubin::parse(from.take(len)).ok().filter(|cubin| cubin.definitions().is_ok());
    let arch = sound.and_then(|cubin| cubin.arch());
    Some((len, arch.map_or(ImageKind::Unknown(entry::CUBIN), ImageKind::Sass)))
}
