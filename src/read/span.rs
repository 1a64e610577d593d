//! Bytes that know where in the file they are, so that a fault can say so.

use std::fmt::Display;
use std::ops::Range;

use super::limits::LABEL_BYTES;
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub bytes: &'a [u8],
    /// The offset of the first byte, from the start of the outermost file.
    pub offset: usize,
}

/// The error for a fault at `offset`.
pub(super) fn damaged(what: impl Display, offset: usize) -> Error {
    Error::new(Code::BinaryInvalid, format!("{what} at offset {offset:#x}"))
        .help("the file is truncated or damaged: build, copy or download it again")
}

impl<'a> Span<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Span { bytes, offset: 0 }
    }

    pub fn len(self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len()
    }

    /// Converts a position within the span to an offset in the file. The position comes from a
    /// header, and may lie outside the span.
    pub fn locate(self, position: u64) -> usize {
        self.offset.saturating_add(usize::try_from(position).unwrap_or(usize::MAX))
    }

    /// The `len` bytes from `start`. If they are not all there, the error calls them `what`.
    pub fn slice(self, start: u64, len: u64, what: &str) -> Result<Self> {
        let range = || Some(start.try_into().ok()?..start.checked_add(len)?.try_into().ok()?);
        let offset = self.locate(start);
        match range().and_then(|range: Range<usize>| self.bytes.get(range)) {
            Some(bytes) => Ok(Span { bytes, offset }),
            None => Err(damaged(format_args!("incomplete {what}"), offset).note(format!(
                "it needs {len} bytes, but the enclosing data ends at offset {:#x}",
                self.range().end
            ))),
        }
    }

    /// All but the first `count` bytes; empty if there are no more.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len());
        Span { bytes: &self.bytes[count..], offset: self.offset + count }
    }

    /// The first `count` bytes, or all if there are fewer.
    pub fn take(self, count: usize) -> Self {
        Span { bytes: &self.bytes[..count.min(self.len())], offset: self.offset }
    }

    pub fn u16(self, at: usize) -> Result<u16> {
        self.field(at).map(u16::from_le_bytes)
    }

    pub fn u32(self, at: usize) -> Result<u32> {
        self.field(at).map(u32::from_le_bytes)
    }

    pub fn u64(self, at: usize) -> Result<u64> {
        self.field(at).map(u64::from_le_bytes)
    }

    fn field<const N: usize>(self, at: usize) -> Result<[u8; N]> {
        let field = self.bytes.get(at..).and_then(<[u8]>::first_chunk);
        field.copied().ok_or_else(|| damaged("incomplete header", self.offset))
    }
}

/// The bytes before the first NUL, or all of them.
pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}

/// The start of a name in a string table. Reading whole names would take quadratic time on a table
/// without terminators.
pub(super) fn short_name(table: &[u8], at: u32) -> Option<&[u8]> {
    let rest = table.get(at as usize..)?;
    let len = rest.iter().take(LABEL_BYTES).take_while(|&&byte| byte != 0).count();
    Some(&rest[..len])
}

/// A name from a file, for showing.
pub(super) fn label(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(LABEL_BYTES)]).into_owned()
}
