//! Tells what kind of file some bytes are, and lists its containers accordingly.

use std::ops::Range;

use super::container::Container;
use super::cubin::{self, Cubin};
use super::entry::{self, Entry};
use super::host_coff::{self, Flavour};
use super::host_elf::HostElf;
use super::listing::Listing;
use super::span::Span;
use super::{archive, elf, host, ptx};
use crate::arch::ImageKind;
use crate::error::Result;

/// How much of a file [`looks_like_binary`] needs. PTX can start with a long licence.
pub(crate) const SNIFF_LEN: usize = 4096;

#[derive(Clone, Copy)]
enum Format {
    Fatbin,
    Cubin,
    Ptx,
    Archive,
    Elf,
    Windows(Flavour),
}

fn format(bytes: &[u8]) -> Option<Format> {
    Some(match bytes {
        // Match the magic number without the version, so that an unknown version is refused. It
        // would otherwise be searched as plain data.
        _ if bytes.starts_with(&entry::MAGIC[..4]) => Format::Fatbin,
        _ if cubin::is_cubin(bytes) => Format::Cubin,
        _ if bytes.starts_with(elf::MAGIC) => Format::Elf,
        _ if archive::is_archive(bytes) => Format::Archive,
        _ if ptx::is_ptx(bytes) => Format::Ptx,
        _ => Format::Windows(host_coff::flavour(bytes)?),
    })
}

/// Whether a file whose first [`SNIFF_LEN`] bytes are `prefix` is of a kind that holds device code.
pub(crate) fn looks_like_binary(prefix: &[u8]) -> bool {
    format(prefix).is_some()
}

/// Every container in a file of any kind, in file order. Nothing is decompressed.
///
/// A thin archive is refused: ask [`archive::thin_members`] first.
#[cfg(any(fuzzing, test))]
pub(crate) fn containers(bytes: &[u8]) -> Result<Vec<Container<'_>>> {
    containers_releasing(bytes, true, &mut |_| {})
}

/// Every container in a file, which may be mapped. Every few megabytes, `release` is given the range of `bytes`
/// just passed, so that it can drop those pages. They must stay readable.
pub(crate) fn containers_releasing<'a>(
    bytes: &'a [u8],
    uses_threads: bool,
    release: &mut dyn FnMut(Range<usize>),
) -> Result<Vec<Container<'a>>> {
    let mut listing = Listing::new(release, uses_threads);
    list(Span::new(bytes), 0, &mut listing)?;
    Ok(listing.found)
}

/// `depth` is the number of archives around `file`.
pub(super) fn list<'a>(file: Span<'a>, depth: u64, listing: &mut Listing<'a, '_>) -> Result<()> {
    let kind = match format(file.bytes) {
        None => return listing.scan(file),
        Some(Format::Fatbin) => return listing.sequence(file),
        Some(Format::Archive) => return archive::list(file, depth + 1, listing),
        Some(Format::Elf) => return host::list(file, &HostElf::parse(file)?, listing),
        Some(Format::Windows(flavour)) => {
            return host::list(file, &*host_coff::parse(file, flavour)?, listing);
        }
        Some(Format::Cubin) => {
            Cubin::parse(file)?.arch().map_or(ImageKind::Unknown(entry::CUBIN), ImageKind::Sass)
        }
        Some(Format::Ptx) => ptx::parse(file).map(|ptx| ImageKind::Ptx(ptx.arch, ptx.isa))?,
    };
    listing.push(file, vec![Entry::bare(kind, file)])
}
