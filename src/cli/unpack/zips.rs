//! The members of a zip, which may follow a script or a program in the same file.

use std::io::{self, BufRead, BufReader, Read, Seek};

use memchr::memmem;
use zip::CompressionMethod;

use super::codec::{Codec, LARGEST_WINDOW};
use super::setup::LONGEST_PATH;
use super::spool::{self, Window};
use super::{Unpacker, read_up_to, unreadable};
use crate::error::Result;

const MEMBER_HEADER: &[u8] = b"PK\x03\x04";
/// How much of a member's header [`find_member`] needs.
const HEADER_START: usize = 10;
/// The longest data descriptor, which may follow a member's data.
const DESCRIPTOR: usize = 24;
const END_RECORD: usize = 22;

type Zip<'a> = zip::ZipArchive<BufReader<Window<'a>>>;

/// Whether a file ends as a zip does, whatever it starts with.
pub(super) fn ends_in_zip(file: Window<'_>) -> io::Result<bool> {
    let start = file.len().saturating_sub(END_RECORD as u64 + u64::from(u16::MAX));
    let mut tail = Vec::with_capacity((file.len() - start) as usize);
    file.part(start, u64::MAX).read_to_end(&mut tail)?;
    for at in memmem::rfind_iter(&tail, b"PK\x05\x06") {
        let Some((record, comment)) = tail[at..].split_at_checked(END_RECORD) else { continue };
        if usize::from(u16::from_le_bytes([record[20], record[21]])) != comment.len() {
            continue;
        }
        // The list of members comes just before the record, or else zip64's locator does.
        let list_len = u32::from_le_bytes([record[12], record[13], record[14], record[15]]);
        for (distance, magic) in [(list_len.into(), b"PK\x01\x02"), (20, b"PK\x06\x07")] {
            if let Some(position) = (start + at as u64).checked_sub(distance)
                && file.part(position, 4).bytes_at_start::<4>()? == *magic
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Where the header of a member starts. Its version and its method tell it from chance bytes.
fn find_member(bytes: &[u8]) -> Option<usize> {
    memmem::find_iter(bytes, MEMBER_HEADER).find(|at| {
        matches!(bytes[at + 4..], [..=63, _, _, _, 0 | 8 | 9 | 12 | 14 | 93..=99, 0, ..])
    })
}

impl Unpacker<'_> {
    /// Reads the zip that a file of another kind ends in, if there is one.
    pub(super) fn appended_zip(&mut self, path: &str, file: Window<'_>, depth: u32) -> Result<()> {
        if ends_in_zip(file).map_err(|cause| unreadable(path, &cause))? {
            self.zip(path, file, 0, self.budget.deeper(depth)?)?;
        }
        Ok(())
    }

    /// Like [`Unpacker::appended_zip`] for a stream, of which nothing is copied before a zip's member.
    pub(super) fn appended_zip_in_stream(
        &mut self,
        path: &str,
        data: &mut dyn Read,
        depth: u32,
    ) -> Result<()> {
        let (mut data, mut recent, mut skipped) = (BufReader::new(data), Vec::new(), 0);
        while find_member(&recent).is_none() {
            skipped += recent.drain(..recent.len().saturating_sub(HEADER_START)).len() as u64;
            let more = data.fill_buf().map_err(|cause| unreadable(path, &cause))?;
            let count = more.len();
            if count == 0 {
                return Ok(());
            }
            recent.extend_from_slice(more);
            data.consume(count);
        }
        // The zip's offsets may count from the start of the file.
        let file = spool::with_hole(skipped)?;
        spool::append(&file, path, &mut recent.as_slice().chain(data))?;
        self.appended_zip(path, spool::whole(path, &file)?, depth)
    }

    /// `start` is where the first member should be.
    pub(super) fn zip(
        &mut self,
        path: &str,
        file: Window<'_>,
        start: u64,
        depth: u32,
    ) -> Result<()> {
        let fault = |cause: zip::result::ZipError| unreadable(path, &cause);
        let mut zip = Zip::new(BufReader::new(file)).map_err(fault)?;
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
        extents.sort_unstable();
        extents.push((zip.central_directory_start(), u64::MAX));
        let mut position = start;
        for (next, end) in extents {
            if next > position {
                self.between_members(path, &zip, file.part(position, next - position), depth)?;
            }
            position = position.max(end);
        }
        Ok(())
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
        // Its LZMA has no limit either. The size of the window follows five bytes of the data.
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

    /// The zip crate lists only the last member of each name, so the others are read here if they can
    /// be streamed. Any other member that is not listed shows damage, or that the list is that of
    /// another zip in the file.
    fn between_members(
        &mut self,
        path: &str,
        zip: &Zip<'_>,
        mut gap: Window<'_>,
        depth: u32,
    ) -> Result<()> {
        let fault = |cause: io::Error| unreadable(path, &cause);
        let unlisted = || {
            unreadable(
                path,
                &"a member is missing from the zip's directory, or has the name of another",
            )
        };
        while let Some(at) =
            find_member(&gap.bytes_at_start::<{ DESCRIPTOR + HEADER_START }>().map_err(fault)?)
        {
            self.budget.add_members(1)?;
            let mut rest = BufReader::new(gap.part(at as u64, u64::MAX));
            let member = zip::read::read_zipfile_from_stream(&mut rest).ok().flatten();
            let member = member.ok_or_else(unlisted)?;
            if zip.index_for_name_raw(member.name_raw()).is_none()
                || member.compression() == CompressionMethod::LZMA
            {
                return Err(unlisted());
            }
            let inner = format!("{path}!{}", String::from_utf8_lossy(member.name_raw()));
            self.member(&inner, &mut self.budget.metered(member), None, depth)?;
            gap = gap.part(at as u64 + rest.stream_position().map_err(fault)?, u64::MAX);
        }
        Ok(())
    }
}
