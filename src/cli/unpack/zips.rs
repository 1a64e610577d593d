//! The members of a zip, which may follow a script or a program in the same file.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use memchr::memmem;
use zip::CompressionMethod;
use zip::read::{ArchiveOffset, Config};

use super::codec::{Codec, LARGEST_WINDOW};
use super::setup::LONGEST_PATH;
use super::spool::Window;
use super::{Unpacker, read_up_to, unreadable};
use crate::error::Result;

const MEMBER_HEADER: &[u8] = b"PK\x03\x04";
/// How much of a member's header [`find_member`] needs.
pub(super) const HEADER_START: usize = 10;
/// The longest data descriptor, which may follow a member's data.
const DESCRIPTOR: usize = 24;
const END_RECORD: usize = 22;
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";

type Zip<'a> = zip::ZipArchive<BufReader<Window<'a>>>;

/// A member's checksum, compressed size and size, as both its header and the directory encode them.
type Totals = [u8; 12];

/// The record that ends a zip.
pub(super) struct ZipEnd {
    /// The position after the record and its comment.
    end: u64,
    /// The position from which the zip's offsets count.
    origin: ArchiveOffset,
}

impl ZipEnd {
    /// Finds the last zip in a file. Like unzip and Python, it allows 64 KiB of other data after the zip.
    pub fn find(file: Window<'_>) -> io::Result<Option<ZipEnd>> {
        let start = file.len().saturating_sub(END_RECORD as u64 + u64::from(u16::MAX));
        let mut tail = Vec::with_capacity((file.len() - start) as usize);
        file.part(start, u64::MAX).read_to_end(&mut tail)?;
        for at in memmem::rfind_iter(&tail, b"PK\x05\x06") {
            let Some(record) = tail[at..].get(..END_RECORD) else { continue };
            let position = start + at as u64;
            let is_preceded_by = |magic: &[u8], distance| match position.checked_sub(distance) {
                Some(at) => file.part(at, 4).bytes_at_start::<4>().map(|bytes| bytes == magic),
                None => Ok(false),
            };
            let (directory_len, directory_offset) =
                (number(&record[12..16]), number(&record[16..20]));
            // The directory comes just before the record, unless zip64's locator does.
            let origin = if is_preceded_by(b"PK\x06\x07", 20)? {
                ArchiveOffset::Detect
            } else if is_preceded_by(DIRECTORY_ENTRY, directory_len)?
                && let Some(origin) = position.checked_sub(directory_len + directory_offset)
            {
                ArchiveOffset::Known(origin)
            } else {
                continue;
            };
            let end = position + END_RECORD as u64 + number(&record[20..]);
            return Ok(Some(ZipEnd { end, origin }));
        }
        Ok(None)
    }
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Where the header of a member starts. Its version and its method tell it from chance bytes.
pub(super) fn find_member(bytes: &[u8]) -> Option<usize> {
    memmem::find_iter(bytes, MEMBER_HEADER).find(|at| {
        matches!(bytes[at + 4..], [..=63, _, _, _, 0 | 8 | 9 | 12 | 14 | 93..=99, 0, ..])
    })
}

impl Unpacker<'_> {
    /// Reads the zip that `file` ends in, and the zips that come just before that one. `start` is where
    /// the first member should be. Returns the length of what precedes the zips.
    pub(super) fn zip(
        &mut self,
        path: &str,
        file: Window<'_>,
        start: u64,
        depth: u32,
    ) -> Result<u64> {
        let io_fault = |cause: io::Error| unreadable(path, &cause);
        let fault = |cause: zip::result::ZipError| unreadable(path, &cause);
        let ZipEnd { end, origin } = ZipEnd::find(file)
            .map_err(io_fault)?
            .unwrap_or(ZipEnd { end: file.len(), origin: ArchiveOffset::Detect });
        let config = Config { archive_offset: origin };
        let mut zip = Zip::with_config(config, BufReader::new(file.part(0, end))).map_err(fault)?;
        self.budget.add_members(zip.len())?;
        let (mut names, mut extents, mut size) = (Vec::new(), Vec::new(), 0_u64);
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(fault)?;
            names.push(String::from_utf8_lossy(member.name_raw()).into_owned());
            let end = member.data_start().unwrap_or(0).saturating_add(member.compressed_size());
            extents.push((member.header_start(), end));
            size = size.saturating_add(member.size());
        }
        self.budget.expect(size)?;
        for (index, name) in names.iter().enumerate() {
            // The files of a conda package are one level down, which its users never see.
            let is_payload = path.ends_with(".conda") && name.starts_with("pkg-");
            let inner = if is_payload { path.to_owned() } else { format!("{path}!{name}") };
            let result = self.zip_member(&inner, &mut zip, index, depth);
            self.report(&inner, result)?;
        }
        let mut shadowed = self.directory(path, file, &zip)?;
        for (header, _) in &extents {
            shadowed.remove(header);
        }
        for (header, totals) in shadowed {
            let len = self.shadowed_member(path, file.part(header, u64::MAX), totals, depth)?;
            extents.push((header, header.saturating_add(len)));
        }
        extents.push((zip.central_directory_start(), end));
        extents.sort_unstable();
        let (mut position, mut prefix_len) = (start, extents[0].0);
        let prefix = file.part(0, prefix_len);
        if ZipEnd::find(prefix).map_err(io_fault)?.is_some() {
            position = prefix_len;
            prefix_len = self.zip(path, prefix, start, self.budget.deeper(depth)?)?;
        }
        // A member in a gap shows damage. For example, the directory may be that of an inner zip.
        for (next, end) in extents.into_iter().chain([(file.len(), file.len())]) {
            if next > position {
                let gap = file.part(position, next - position);
                let gap =
                    gap.bytes_at_start::<{ DESCRIPTOR + HEADER_START }>().map_err(io_fault)?;
                if find_member(&gap).is_some() {
                    return Err(unreadable(path, &"a member is missing from the zip's directory"));
                }
            }
            position = position.max(end);
        }
        Ok(prefix_len)
    }

    fn zip_member(
        &mut self,
        path: &str,
        zip: &mut Zip<'_>,
        index: usize,
        depth: u32,
    ) -> Result<()> {
        let fault = |cause: zip::result::ZipError| unreadable(path, &cause);
        let mut raw = zip.by_index_raw(index).map_err(fault)?;
        let (method, checksum) = (raw.compression(), raw.crc32());
        // The zip crate's zstd needs a C compiler, and its xz has no limit on the window.
        for (number, codec) in
            [(CompressionMethod::ZSTD, Codec::Zstd), (CompressionMethod::XZ, Codec::Xz)]
        {
            if method == number {
                let mut plain =
                    flate2::CrcReader::new(self.budget.metered(codec.decoder(&mut raw)));
                self.whole(path, &mut plain, None, depth)?;
                if plain.crc().sum() != checksum {
                    return Err(unreadable(path, &"the checksum does not match"));
                }
                return Ok(());
            }
        }
        // The zip crate's LZMA has no limit on the window either. The window's size is in bytes 5 to 8.
        if method == CompressionMethod::LZMA
            && let [_, _, _, _, _, a, b, c, d] = read_up_to(path, &mut raw, 9)?[..]
            && u32::from_le_bytes([a, b, c, d]) > LARGEST_WINDOW
        {
            let what = format!("the LZMA window is larger than {} MiB", LARGEST_WINDOW >> 20);
            return Err(unreadable(path, &what));
        }
        drop(raw);
        let data = zip.by_index(index).map_err(fault)?;
        let is_symlink = data.is_symlink();
        let data = &mut self.budget.metered(data);
        let start = read_up_to(path, data, if is_symlink { LONGEST_PATH as u64 } else { 0 })?;
        // A symlink named `a.zip` holds only a path. Python unpacks anything else in it as a file.
        if is_symlink && start.len() < LONGEST_PATH && !start.iter().any(u8::is_ascii_control) {
            return Ok(());
        }
        self.whole(path, &mut start.as_slice().chain(data), None, depth)
    }

    /// The members by the position of their headers, without those that only zip64 can locate. The zip
    /// crate's own list has only the last member of each name.
    fn directory(
        &self,
        path: &str,
        file: Window<'_>,
        zip: &Zip<'_>,
    ) -> Result<BTreeMap<u64, Totals>> {
        let mut directory = BufReader::new(file.part(zip.central_directory_start(), u64::MAX));
        let (mut members, mut entry) = (BTreeMap::new(), [0; 46]);
        while directory.read_exact(&mut entry).is_ok() && entry.starts_with(DIRECTORY_ENTRY) {
            let offset = number(&entry[42..]);
            if offset != u64::from(u32::MAX) {
                let totals = std::array::from_fn(|at| entry[16 + at]);
                members.insert(zip.offset().saturating_add(offset), totals);
                self.budget.add_members((members.len() > zip.len()).into())?;
            }
            // The name, the extra field and the comment follow.
            let rest: u64 = entry[28..34].chunks(2).map(number).sum();
            directory.seek_relative(rest as i64).map_err(|cause| unreadable(path, &cause))?;
        }
        Ok(members)
    }

    /// Reads a member whose name a later member repeats, and returns its length with its header.
    fn shadowed_member(
        &mut self,
        path: &str,
        file: Window<'_>,
        totals: Totals,
        depth: u32,
    ) -> Result<u64> {
        let mut header = file.bytes_at_start::<30>().map_err(|cause| unreadable(path, &cause))?;
        // A writer that cannot seek sets this flag, and leaves the totals out of the header.
        header[6] &= !8;
        header[14..26].copy_from_slice(&totals);
        let mut data = header.as_slice().chain(BufReader::new(file.part(30, u64::MAX)));
        let member = match zip::read::read_zipfile_from_stream(&mut data) {
            Ok(Some(member)) if member.compression() != CompressionMethod::LZMA => member,
            _ => return Err(unreadable(path, &"a member with a repeated name cannot be read")),
        };
        let header_len = 30 + number(&header[26..28]) + number(&header[28..]);
        let len = member.compressed_size().saturating_add(header_len);
        let inner = format!("{path}!{}", String::from_utf8_lossy(member.name_raw()));
        self.member(&inner, &mut self.budget.metered(member), None, depth)?;
        Ok(len)
    }
}
