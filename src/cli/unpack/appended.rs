//! Archives that are appended to a file of another kind: a zip after anything, as in a pex or a
//! self-extracting program, and any archive after a script, as in a makeself installer.

use std::io::{self, BufRead, BufReader, Read};

use super::spool::{self, Window};
use super::zips::{HEADER_START, ZipEnd, find_member};
use super::{Format, Unpacker, unreadable};
use crate::error::Result;

/// The most bytes of a script's payload that can come before the payload's first NUL.
const LONGEST_WITHOUT_NUL: u64 = 64 << 10;

/// The format of the data that is appended to a file, and the offset at which it starts. Only its
/// directory tells where a zip starts, so the offset is 0 for a zip that follows no script.
pub(super) fn find(file: Window<'_>) -> io::Result<Option<(Format, u64)>> {
    if file.bytes_at_start()? == *b"#!"
        && let Some(payload) = script_payload(file)?
    {
        return Ok(Some(payload));
    }
    Ok(ZipEnd::find(file)?.map(|_| (Format::Zip, 0)))
}

/// A payload starts on a line of its own, and the script before it has no NUL.
fn script_payload(file: Window<'_>) -> io::Result<Option<(Format, u64)>> {
    let text_len = BufReader::new(file).skip_until(0)? as u64;
    let from = text_len.saturating_sub(LONGEST_WITHOUT_NUL);
    let mut bytes = Vec::new();
    file.part(from, LONGEST_WITHOUT_NUL + size_of::<tar::Header>() as u64)
        .read_to_end(&mut bytes)?;
    let Some(first_nul) = memchr::memchr(0, &bytes) else { return Ok(None) };
    for line_end in memchr::memchr_iter(b'\n', &bytes[..first_nul]) {
        if let Some(format) = Format::of_payload(&bytes[line_end + 1..]) {
            return Ok(Some((format, from + line_end as u64 + 1)));
        }
    }
    Ok(None)
}

/// Copies a stream to a temporary file from its first zip member on, if it has one. The bytes before
/// the member become a hole, because the zip's offsets may count from the start of the stream.
pub(super) fn copy_from_first_member(
    path: &str,
    data: &mut dyn Read,
) -> Result<Option<std::fs::File>> {
    let (mut data, mut recent, mut skipped) = (BufReader::new(data), Vec::new(), 0);
    while find_member(&recent).is_none() {
        skipped += recent.drain(..recent.len().saturating_sub(HEADER_START)).len() as u64;
        let more = data.fill_buf().map_err(|cause| unreadable(path, &cause))?;
        let count = more.len();
        if count == 0 {
            return Ok(None);
        }
        recent.extend_from_slice(more);
        data.consume(count);
    }
    let file = spool::with_hole(skipped)?;
    spool::append(&file, path, &mut recent.as_slice().chain(data))?;
    Ok(Some(file))
}

impl Unpacker<'_> {
    /// Reads the archive that is appended to `file`, if any. Returns the length of what precedes it.
    pub(super) fn appended(&mut self, path: &str, file: Window<'_>, depth: u32) -> Result<u64> {
        let Some((format, start)) = find(file).map_err(|cause| unreadable(path, &cause))? else {
            return Ok(file.len());
        };
        let payload = file.part(start, u64::MAX);
        let (data, depth) = (&mut BufReader::new(payload), self.budget.deeper(depth)?);
        match format {
            Format::Zip => return self.zip(path, file, start, depth),
            Format::Compressed(codec) => self.compressed(path, codec, data, true, depth)?,
            // In conda's installers, the packages follow the program at offsets that only the script knows.
            Format::Binary => {
                self.binary(path, data)?;
                self.not_installed(path, "an installer that is a script with a program after it")?;
            }
            Format::Package(what) | Format::Unsupported(what) => {
                self.not_installed(path, &format!("a script with {what} after it"))?;
            }
            _ => self.open(path, data, Some(payload), depth)?,
        }
        Ok(start)
    }
}
