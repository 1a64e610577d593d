//! Temporary copies of members, and reading a part of a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::unreadable;
use crate::error::{Error, Result};

/// A file with no name, which the system removes however the process ends.
pub(super) fn new() -> Result<File> {
    tempfile::tempfile().map_err(|cause| cannot_write(&cause))
}

/// Like [`new`], but it starts with `len` zeros, which take no room on most file systems.
pub(super) fn with_hole(len: u64) -> Result<File> {
    let file = new()?;
    file.set_len(len).map_err(|cause| cannot_write(&cause))?;
    Ok(file)
}

pub(super) fn whole<'a>(path: &str, file: &'a File) -> Result<Window<'a>> {
    Window::whole(file).map_err(|cause| unreadable(path, &cause))
}

pub(super) fn copy(path: &str, data: &mut dyn Read) -> Result<File> {
    let file = new()?;
    append(&file, path, data)?;
    Ok(file)
}

/// Calls `read` with `window`, or else with a temporary copy of `data`, which has the same bytes.
pub(super) fn seekable<T>(
    path: &str,
    data: &mut dyn Read,
    window: Option<Window<'_>>,
    read: impl FnOnce(Window<'_>) -> Result<T>,
) -> Result<T> {
    match window {
        Some(window) => read(window),
        None => read(whole(path, &copy(path, data)?)?),
    }
}

/// Appends `data` to `file`. It avoids `io::copy`, whose error does not say whether the archive or
/// the disk is at fault.
pub(super) fn append<'a>(
    mut file: &'a File,
    path: &str,
    data: &mut dyn Read,
) -> Result<Window<'a>> {
    let start = file.seek(SeekFrom::End(0)).map_err(|cause| cannot_write(&cause))?;
    let (mut buffer, mut len) = (vec![0; 256 << 10], 0);
    loop {
        let count = data.read(&mut buffer).map_err(|cause| unreadable(path, &cause))?;
        if count == 0 {
            return Ok(Window { file, start, len, position: 0 });
        }
        file.write_all(&buffer[..count]).map_err(|cause| cannot_write(&cause))?;
        len += count as u64;
    }
}

fn cannot_write(cause: &io::Error) -> Error {
    Error::io("unpack into", &std::env::temp_dir(), cause).help("or set TMPDIR to another folder")
}

/// A range of a file, with a position of its own.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    file: &'a File,
    start: u64,
    len: u64,
    position: u64,
}

impl<'a> Window<'a> {
    pub fn whole(file: &'a File) -> io::Result<Self> {
        Ok(Window { file, start: 0, len: file.metadata()?.len(), position: 0 })
    }

    pub fn len(self) -> u64 {
        self.len
    }

    /// The first bytes, with zeros for those past the end.
    pub fn bytes_at_start<const N: usize>(self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.part(0, u64::MAX).chain(io::repeat(0)).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// As much of that range as there is.
    pub fn part(self, start: u64, len: u64) -> Self {
        let start = start.min(self.len);
        Window { start: self.start + start, len: len.min(self.len - start), position: 0, ..self }
    }
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.position.min(self.len);
        self.file.seek(SeekFrom::Start(self.start + position))?;
        let count = self.file.take(self.len - position).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
