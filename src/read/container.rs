//! A container that was found, and what can be asked of its images.

use std::borrow::Cow;
use std::fmt;

use super::cubin::{self, Cubin};
use super::entry::Entry;
use super::ptx;
use super::span::{Span, damaged, until_nul};
use crate::arch::{CudaVersion, Image, ImageKind, Kernel, Linkage, Storage};
use crate::error::{Error, Result};

/// Stubs take a few kilobytes, even with `-G`.
pub(crate) const LARGEST_STUB: u64 = 64 << 10;

/// The number of bytes at the start of an image that usually include its target and its toolkit.
const START: usize = 4096;

/// The images among which the driver chooses one: a fatbin, or a bare cubin or PTX file.
///
/// Every `index` is a position in [`Container::images`].
#[derive(Clone)]
pub(crate) struct Container<'a> {
    /// The archive member that holds it.
    pub member: Option<String>,
    pub section: Option<String>,
    pub linkage: Linkage,
    /// The CUDA runtime loads it. Otherwise the program does, if and when it chooses.
    pub registered: bool,
    /// From the start of the file, even within an archive.
    pub offset: usize,
    /// Exactly the container, header included.
    pub bytes: &'a [u8],
    /// For a relocatable container, its module id. For a device link, the ids of the modules it
    /// joins.
    pub(super) modules: Option<Vec<&'a [u8]>>,
    entries: Vec<Entry<'a>>,
}

/// An image that has been decompressed and read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    /// The image, with `kernels` filled in, and for SASS `toolkit` too. LTO IR, Tile IR and unknown
    /// kinds have neither.
    pub image: Image,
    /// Defines device variables or functions, beyond those that the toolchain adds to everything.
    pub has_variables: bool,
    /// The symbols of the functions and variables that a SASS image needs and does not define, apart
    /// from those that the driver supplies. Only an image that awaits a device link has any.
    pub undefined_functions: Vec<String>,
}

/// The most that an image or a container defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Definition {
    /// It is a stub, such as nvcc writes for a source without device code.
    Nothing,
    /// Device variables or functions.
    Variables,
    /// Kernels, or an image that cannot be read and is assumed to have kernels.
    Kernels,
}

impl Contents {
    pub fn definition(&self) -> Definition {
        match (self.image.kernels.as_deref(), self.has_variables) {
            (Some([]), false) => Definition::Nothing,
            (Some([]), true) => Definition::Variables,
            _ => Definition::Kernels,
        }
    }
}

/// The sizes of an image in bytes, without its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    /// The size in the file. Members of a group share the group's bytes in proportion to their
    /// sizes.
    pub stored: u64,
    pub uncompressed: u64,
}

/// What a cubin or a PTX text defines.
#[derive(Default)]
pub(super) struct Definitions {
    pub kernels: Vec<Kernel>,
    pub large_parameters: Option<String>,
    pub has_variables: bool,
    pub undefined_functions: Vec<String>,
}

impl<'a> Container<'a> {
    pub(super) fn new(whole: Span<'a>, entries: Vec<Entry<'a>>) -> Self {
        Container {
            member: None,
            section: None,
            linkage: Linkage::Whole,
            registered: false,
            offset: whole.offset,
            bytes: whole.bytes,
            modules: None,
            entries,
        }
    }

    /// The images as their headers describe them, in file order. A group is replaced by its
    /// members.
    pub fn images(&self) -> Vec<Image> {
        self.entries.iter().map(Entry::image).collect()
    }

    /// The sizes of each of [`Container::images`], as the headers state them.
    pub fn sizes(&self) -> Vec<Sizes> {
        let sizes = |entry: &Entry| Sizes { stored: entry.stored_size, uncompressed: entry.size() };
        self.entries.iter().map(sizes).collect()
    }

    /// What the driver will pass to ptxas with this PTX, if anything.
    pub fn ptxas_options(&self, index: usize) -> Option<String> {
        let options = String::from_utf8_lossy(until_nul(self.entries.get(index)?.ptxas_options?));
        Some(options.trim().to_owned()).filter(|options| !options.is_empty())
    }

    /// The cubin, or the PTX text without its padding. Other kinds are decompressed if they can be.
    pub fn payload(&self, index: usize) -> Result<Cow<'a, [u8]>> {
        let entry = self.entry(index)?;
        let bytes = self.decompress(entry, usize::MAX)?;
        if !matches!(entry.kind, ImageKind::Ptx(..)) {
            return Ok(bytes);
        }
        let len = ptx::text(Span::new(&bytes)).map_err(|cause| self.inside(entry, &cause))?.len();
        Ok(narrow(bytes, 0, len))
    }

    /// Decompresses one image, reads it, and checks it against its header.
    pub fn open(&self, index: usize) -> Result<Contents> {
        let entry = self.entry(index)?;
        let mut image = entry.image();
        let inside = |cause: Error| self.inside(entry, &cause);
        let definitions = match entry.kind {
            ImageKind::Sass(stated) => {
                let bytes = self.decompress(entry, usize::MAX)?;
                let cubin = Cubin::parse(Span::new(&bytes)).map_err(inside)?;
                if let Some(actual) = cubin.contradicts(stated) {
                    return Err(self.mislabelled(entry, ImageKind::Sass(actual)));
                }
                image.toolkit = cubin.toolkit();
                cubin.definitions().map_err(inside)?
            }
            ImageKind::Ptx(stated, isa) => {
                let bytes = self.decompress(entry, usize::MAX)?;
                let ptx = ptx::parse(Span::new(&bytes)).map_err(inside)?;
                // The driver must accept both the header's version and the text's.
                image.kind = ImageKind::Ptx(stated, ptx.isa.max(isa));
                image.text_target = Some(ptx.arch).filter(|target| *target != stated);
                ptx.definitions
            }
            _ => {
                return Ok(Contents {
                    image,
                    has_variables: false,
                    undefined_functions: Vec::new(),
                });
            }
        };
        let Definitions { mut kernels, large_parameters, has_variables, undefined_functions } =
            definitions;
        image.large_parameters = large_parameters;
        kernels.sort_unstable();
        kernels.dedup_by(|one, other| one.symbol == other.symbol);
        image.kernels = Some(kernels);
        Ok(Contents { image, has_variables, undefined_functions })
    }

    /// The most that any of the images defines. An image that is far larger than a stub is assumed
    /// to have kernels, and is not opened. A device link can define nothing although its inputs do.
    pub fn definition(&self) -> Result<Definition> {
        if self.entries.iter().any(|entry| entry.size() > LARGEST_STUB) {
            return Ok(Definition::Kernels);
        }
        let mut most = Definition::Nothing;
        for index in 0..self.entries.len() {
            most = most.max(self.open(index)?.definition());
            if most == Definition::Kernels {
                break;
            }
        }
        Ok(most)
    }

    /// Whether it is a cubin or PTX text with no container around it.
    pub fn is_bare(&self) -> bool {
        self.entries.iter().any(|entry| entry.stream.storage == Storage::Bare)
    }

    /// Whether it is data within a program that only a linker can use: LTO IR, or a relocatable cubin.
    pub fn is_linker_input(&self) -> bool {
        let is_data = self.section.is_some() || (self.offset > 0 && self.member.is_none());
        let is_lto = |entry: &Entry<'_>| matches!(entry.kind, ImageKind::Lto(_));
        let is_input = cubin::is_relocatable(self.bytes) || self.entries.iter().all(is_lto);
        is_data && !self.registered && is_input
    }

    /// Describes an image without listing its kernels. Only the image's start is decompressed,
    /// unless that start disagrees with the header.
    pub fn glance(&self, index: usize) -> Result<Image> {
        let entry = self.entry(index)?;
        let ImageKind::Ptx(stated, isa) = entry.kind else {
            return Ok(Image { toolkit: self.toolkit(index)?, ..entry.image() });
        };
        let kind = match ptx::header_in_start(&self.decompress(entry, START)?) {
            Some((arch, own)) if arch == stated => ImageKind::Ptx(arch, own.max(isa)),
            _ => return Ok(Image { kernels: None, ..self.open(index)?.image }),
        };
        Ok(Image { kind, ..entry.image() })
    }

    /// The release that wrote a SASS image, for much less work than [`Container::open`], and with
    /// none of its checks. Only the major version is exact. `None` for other kinds.
    pub fn toolkit(&self, index: usize) -> Result<Option<CudaVersion>> {
        let entry = self.entry(index)?;
        if !matches!(entry.kind, ImageKind::Sass(_)) {
            return Ok(None);
        }
        // zstd came with 12.8, and the old ABI went with 13.0.
        if entry.abi == Some(cubin::OLD_ABI.into()) && entry.stream.storage == Storage::Zstd {
            return Ok(Some(CudaVersion::new(12, 8)));
        }
        let mut wanted = START;
        while (wanted as u64) < entry.size() {
            let start = self.decompress(entry, wanted)?;
            if let Some(toolkit) = cubin::toolkit_in_start(&start) {
                return Ok(Some(toolkit));
            }
            wanted = start.len().saturating_mul(4);
        }
        Ok(self.open(index)?.image.toolkit)
    }

    fn entry(&self, index: usize) -> Result<&Entry<'a>> {
        let missing = || damaged(format_args!("no image {index} in the container"), self.offset);
        self.entries.get(index).ok_or_else(missing)
    }

    /// At least the first `wanted` bytes of an image, or all if there are fewer.
    fn decompress(&self, entry: &Entry<'a>, wanted: usize) -> Result<Cow<'a, [u8]>> {
        let part = entry.part.clone().unwrap_or(0..usize::MAX);
        let bytes = entry.stream.start(part.start.saturating_add(wanted).min(part.end));
        Ok(narrow(bytes.map_err(|error| self.place(error))?, part.start, part.end))
    }

    /// The error for a fault inside an image. The offset in `cause` counts from the start of the
    /// decompressed image.
    fn inside(&self, entry: &Entry<'_>, cause: &Error) -> Error {
        let error = damaged(format_args!("invalid `{}` image", entry.kind), entry.offset);
        self.place(error.note(format!("within the image: {}", cause.what())))
    }

    fn mislabelled(&self, entry: &Entry<'_>, actual: ImageKind) -> Error {
        let error =
            damaged(format_args!("`{actual}` code labelled `{}`", entry.kind), entry.offset);
        self.place(error.help("if it was packed with `fatbinary`, correct that image's `sm=`"))
    }

    fn place(&self, error: Error) -> Error {
        match &self.member {
            Some(member) => in_member(error, member),
            None => error,
        }
    }
}

pub(super) fn in_member(error: Error, member: &str) -> Error {
    error.note(format!("in the archive member `{member}`"))
}

/// The part of `start..end` that lies within `bytes`.
fn narrow(bytes: Cow<'_, [u8]>, start: usize, end: usize) -> Cow<'_, [u8]> {
    let end = end.min(bytes.len());
    let start = start.min(end);
    match bytes {
        Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[start..end]),
        Cow::Owned(mut bytes) => {
            bytes.truncate(end);
            bytes.drain(..start);
            Cow::Owned(bytes)
        }
    }
}

/// Leaves out the bytes, which can be hundreds of megabytes.
impl fmt::Debug for Container<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("member", &self.member)
            .field("section", &self.section)
            .field("linkage", &self.linkage)
            .field("offset", &self.offset)
            .field("images", &self.entries.iter().map(|entry| entry.kind).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
