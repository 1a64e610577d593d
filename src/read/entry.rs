//! The headers of a container, of its entries, and of the members of a group.

use std::ops::Range;

use super::codec::Stream;
use super::limits::{CONTAINER_IMAGES, GROUP_IMAGES, IMAGE_BYTES, OPTION_BYTES};
use super::span::{Span, damaged};
use crate::arch::{Arch, Capability, Image, ImageKind, PtxIsa, Storage, Variant};
use crate::error::Result;

/// The magic number, version 1 and a header size of 16.
pub(super) const MAGIC: [u8; 8] = [0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0];
const CONTAINER_HEADER: usize = 16;
const ENTRY_HEADER: u32 = 64;
const ENTRY_VERSION: u16 = 0x0101;

const PTX: u16 = 0x01;
pub(super) const CUBIN: u16 = 0x02;
const LTO: u16 = 0x08;
const TILE: u16 = 0x80;
const GROUP: u16 = 0x100;

const IS_64_BIT: u64 = 0x1;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SCRAMBLED: u64 = 0x1_0000;
const SPECIFIC: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;

/// One image as the headers describe it.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub kind: ImageKind,
    /// The offset of the entry's header in the file.
    pub offset: usize,
    /// For a cubin, the ELF ABI version that the header states.
    pub abi: Option<u16>,
    pub stream: Stream<'a>,
    /// For a member of a group, its part of the decompressed stream.
    pub part: Option<Range<usize>>,
    /// What the image adds to the file. Members share their group's bytes in proportion to size.
    pub stored_size: u64,
    pub ptxas_options: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// A whole `.cubin` or `.ptx` file.
    pub fn bare(kind: ImageKind, file: Span<'a>) -> Self {
        Entry {
            kind,
            offset: file.offset,
            abi: None,
            stream: Stream::uncompressed(file, Storage::Bare),
            part: None,
            stored_size: file.len() as u64,
            ptxas_options: None,
        }
    }

    pub fn image(&self) -> Image {
        Image {
            storage: self.stream.storage,
            grouped: self.part.is_some(),
            ..Image::new(self.kind)
        }
    }

    /// The size once decompressed.
    pub fn size(&self) -> u64 {
        self.part.as_ref().map_or(self.stream.size, |part| part.len() as u64)
    }
}

/// The fields that entries and members of groups share.
struct Header {
    kind: u16,
    /// The header's own size; in a member, its position in the group's decompressed payload.
    start: u32,
    size: u64,
    compressed_size: u32,
    descriptor: u32,
    minor: u16,
    major: u16,
    arch: u32,
    identifier: u32,
    identifier_len: u32,
    flags: u64,
    uncompressed_size: u64,
}

impl Header {
    fn parse(from: Span<'_>) -> Result<Self> {
        let fields = from.slice(0, ENTRY_HEADER.into(), "entry header")?;
        Ok(Header {
            kind: fields.u16(0)?,
            start: fields.u32(4)?,
            size: fields.u64(8)?,
            compressed_size: fields.u32(16)?,
            descriptor: fields.u32(20)?,
            minor: fields.u16(24)?,
            major: fields.u16(26)?,
            arch: fields.u32(28)?,
            identifier: fields.u32(32)?,
            identifier_len: fields.u32(36)?,
            flags: fields.u64(40)?,
            uncompressed_size: fields.u64(56)?,
        })
    }

    fn arch(&self) -> Option<Arch> {
        let variant = match self.flags & (SPECIFIC | FAMILY) {
            0 => Variant::Plain,
            SPECIFIC => Variant::Specific,
            FAMILY => Variant::Family,
            _ => return None,
        };
        Some(Arch { capability: Capability::from_number(self.arch)?, variant })
    }

    /// `None` for an encoding that we cannot undo.
    fn storage(&self) -> Option<Storage> {
        match self.flags & (LZ4 | ZSTD | SCRAMBLED) {
            0 if self.compressed_size == 0 && self.uncompressed_size == 0 => Some(Storage::Plain),
            LZ4 => Some(Storage::Lz4),
            ZSTD => Some(Storage::Zstd),
            _ => None,
        }
    }

    fn image_kind(&self) -> ImageKind {
        // Code that cannot be decoded, or that a 64-bit driver ignores, must not cover a GPU.
        let usable = self.storage().is_some() && self.flags & IS_64_BIT != 0;
        match (self.kind, self.arch()) {
            (CUBIN, Some(arch)) if usable => ImageKind::Sass(arch),
            (PTX, Some(arch)) if usable => {
                ImageKind::Ptx(arch, PtxIsa { major: self.major.into(), minor: self.minor.into() })
            }
            (LTO, Some(arch)) => ImageKind::Lto(arch),
            (TILE, arch) => ImageKind::Tile(arch),
            (kind, _) => ImageKind::Unknown(kind),
        }
    }

    fn stream<'a>(&self, payload: Span<'a>) -> Result<Stream<'a>> {
        Ok(match self.storage() {
            Some(storage @ (Storage::Lz4 | Storage::Zstd)) => Stream {
                stored: payload.slice(0, self.compressed_size.into(), "compressed payload")?,
                storage,
                size: IMAGE_BYTES.check(self.uncompressed_size, payload.offset)? as u64,
            },
            _ => Stream::uncompressed(payload, Storage::Plain),
        })
    }

    /// The position and the length of the ptxas options, in the header at the start of `bytes`.
    fn options(&self, bytes: Span<'_>) -> Result<Option<(u64, u64)>> {
        if self.descriptor == 0 {
            return Ok(None);
        }
        let descriptor = bytes.slice(self.descriptor.into(), 8, "options descriptor")?;
        Ok(Some((descriptor.u32(0)?.into(), descriptor.u32(4)?.into())))
    }

    /// A member's header does not state its length: it ends after the last string that it holds.
    fn member_len(&self, bytes: Span<'_>) -> Result<u64> {
        let identifier = (self.identifier_len != 0)
            .then_some((self.identifier.into(), self.identifier_len.into()));
        let ends = [identifier, self.options(bytes)?].into_iter().flatten();
        let end = ends.map(|(start, len)| start + len + 1).fold(ENTRY_HEADER.into(), u64::max);
        Ok(end.next_multiple_of(8))
    }

    /// `bytes` is exactly this header.
    fn entry<'a>(&self, bytes: Span<'a>, stream: Stream<'a>) -> Result<Entry<'a>> {
        let options = if self.kind == PTX { self.options(bytes)? } else { None };
        let options = options.map(|(start, len)| {
            OPTION_BYTES.check(len, bytes.offset)?;
            bytes.slice(start, len, "ptxas options").map(|options| options.bytes)
        });
        Ok(Entry {
            kind: self.image_kind(),
            offset: bytes.offset,
            abi: (self.kind == CUBIN && self.major == 1).then_some(self.minor),
            stream,
            part: None,
            stored_size: self.size,
            ptxas_options: options.transpose()?,
        })
    }
}

/// Reads the container that starts `from`: its extent, and its images with groups flattened.
pub(super) fn parse_container(from: Span<'_>) -> Result<(Span<'_>, Vec<Entry<'_>>)> {
    let header = from.slice(0, CONTAINER_HEADER as u64, "container header")?;
    if !header.bytes.starts_with(&MAGIC) {
        return Err(damaged("expected a fatbin container", from.offset));
    }
    let whole = from.slice(0, header.u64(8)?.saturating_add(header.len() as u64), "container")?;
    let mut rest = whole.skip(header.len());
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header = Header::parse(rest)?;
        if !can_hold_header(header.start.into()) {
            return Err(damaged("entry header of an impossible size", rest.offset));
        }
        let head = rest.slice(0, header.start.into(), "entry header")?;
        let payload = rest.slice(header.start.into(), header.size, "entry payload")?;
        let stream = header.stream(payload)?;
        if header.kind == GROUP && header.storage().is_some() {
            push_members(&header, head, stream, &mut entries)?;
        } else {
            entries.push(header.entry(head, stream)?);
        }
        CONTAINER_IMAGES.check(entries.len() as u64, rest.offset)?;
        rest = rest.skip(head.len() + payload.len());
    }
    entries.shrink_to_fit();
    Ok((whole, entries))
}

/// Whether the magic number at the start of `from` is followed by an entry, even a damaged one.
/// Programs that handle fatbins contain that number as a constant, or in a header with no entries.
pub(super) fn begins_container(from: Span<'_>) -> bool {
    let first = from.skip(CONTAINER_HEADER);
    if from.u64(8).is_ok_and(|size| size == 0) {
        return false;
    }
    let signs = [
        from.u64(8).is_ok_and(|size| can_hold_header(size) && size <= from.len() as u64),
        first.u16(0).is_ok_and(|kind| [PTX, CUBIN, LTO, TILE, GROUP].contains(&kind)),
        first.u16(2).is_ok_and(|version| version == ENTRY_VERSION),
        first.u32(4).is_ok_and(|size| can_hold_header(size.into())),
    ];
    // One of the four tests may fail, as it would after a truncation or a changed byte.
    signs.into_iter().filter(|&sign| !sign).count() <= 1
}

fn can_hold_header(size: u64) -> bool {
    size >= ENTRY_HEADER.into() && size.is_multiple_of(8)
}

fn push_members<'a>(
    group: &Header,
    head: Span<'a>,
    stream: Stream<'a>,
    entries: &mut Vec<Entry<'a>>,
) -> Result<()> {
    let counts = head.slice(group.descriptor.into(), 8, "group table")?;
    let count = GROUP_IMAGES.check(counts.u32(0)?.into(), counts.offset)?;
    let table = head.slice(group.descriptor.into(), counts.u32(4)?.into(), "group table")?;
    let mut rest = table.skip(counts.len());
    for _ in 0..count {
        let member = Header::parse(rest)?;
        let bytes = rest.slice(0, member.member_len(rest)?, "group member")?;
        let end = member.size.checked_add(member.start.into()).filter(|&end| end <= stream.size);
        let end = end
            .and_then(|end| usize::try_from(end).ok())
            .ok_or_else(|| damaged("group member outside its group", rest.offset))?;
        let mut entry = member.entry(bytes, stream)?;
        if member.storage() != Some(Storage::Plain) {
            entry.kind = ImageKind::Unknown(member.kind);
        }
        let share = u128::from(group.size) * u128::from(member.size);
        entry.stored_size = share.checked_div(stream.size.into()).unwrap_or(0) as u64;
        entry.part = Some(member.start as usize..end);
        entries.push(entry);
        rest = rest.skip(bytes.len());
    }
    // The length of a member's header is inferred, so check that the members fill the table
    // exactly.
    if count == 0 || !rest.is_empty() {
        return Err(damaged("group table that its members do not fill", table.offset));
    }
    Ok(())
}
