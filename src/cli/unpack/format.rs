//! What kind of file something is, from its first bytes.

use std::fs::File;
use std::io::{self, Read};

use super::appended;
use super::codec::Codec;
use super::spool::Window;
use crate::read::{SNIFF_LEN, looks_like_binary};

/// How much is read of a file that starts with a script or a comment, to find what follows.
const LONGEST_PREAMBLE: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cli) enum Format {
    Binary,
    Zip,
    Tar,
    Compressed(Codec),
    /// A script that is not known to be all text, so an archive may be appended to it.
    Script,
    /// The description of a system package, which cannot be read.
    Package(&'static str),
    /// The description of another archive that cannot be read, and that could hold device code.
    Unsupported(&'static str),
    Other,
}

/// The magic numbers of lz4, legacy lz4, lzma, lzip, lzop, compress, bzip3 and `openssl enc`, which
/// installers use for their payloads.
const UNSUPPORTED_CODECS: [&[u8]; 8] = [
    b"\x04\x22\x4d\x18",
    b"\x02\x21\x4c\x18",
    b"\x5d\0\0",
    b"LZIP\x01",
    b"\x89LZO\0",
    b"\x1f\x9d",
    b"BZ3v1",
    b"Salted__",
];

/// The offset and the magic number of each format.
const MAGICS: [(usize, &[u8], Format); 15] = [
    // AppleDouble: macOS keeps the attributes of `x.zip` in `._x.zip`, whose name must not count.
    (0, b"\0\x05\x16\x07", Format::Other),
    (0, b"PK\x03\x04", Format::Zip),
    (0, b"PK\x05\x06", Format::Zip),
    (0, b"\x1f\x8b\x08", Format::Compressed(Codec::Gzip)),
    (0, b"\x28\xb5\x2f\xfd", Format::Compressed(Codec::Zstd)),
    (0, b"\xfd7zXZ\0", Format::Compressed(Codec::Xz)),
    (0, b"7z\xbc\xaf\x27\x1c", Format::Unsupported("a 7z archive")),
    (0, b"Rar!\x1a\x07", Format::Unsupported("a RAR archive")),
    (0, b"\xed\xab\xee\xdb", Format::Package("an RPM package")),
    (0, b"!<arch>\ndebian-binary", Format::Package("a Debian package")),
    (0, b"hsqs", Format::Unsupported("a SquashFS image")),
    (0, b"#!/usr/bin/env run-singularity\n", Format::Unsupported("a SIF image")),
    (0, b"MSCF\0\0\0\0", Format::Unsupported("a cabinet file")),
    (0, b"xar!\0", Format::Unsupported("a xar archive")),
    (7, b"\0AI\x02\0\0\0\0\0", Format::Unsupported("an AppImage")),
];

/// A file with one of these extensions is read as that format, even if it does not start like one.
const ZIP_NAMES: &str = "whl conda zip";
const BINARY_NAMES: &str = "so cubin fatbin ptx";
const TAR_NAMES: &str = "tgz tbz tbz2 txz tzst";
const COMPRESSED_NAMES: &str = "gz zst bz2 xz lz4 lz lzma lzo br z";

impl Format {
    /// The format of a file, and whether an archive is appended to it.
    pub fn of_file(path: &str, file: &File) -> io::Result<(Format, bool)> {
        // The kernel's own files claim to be empty, and reading some of them never ends.
        let window = Window::whole(file)?;
        let format = Format::of(path, &read_start(&mut { window })?);
        Ok((format, !format.is_archive() && appended::find(window)?.is_some()))
    }

    /// `start` is from [`read_start`].
    pub(super) fn of(path: &str, start: &[u8]) -> Format {
        let may_have_payload = || start.len() as u64 == LONGEST_PREAMBLE || start.contains(&0);
        Format::of_contents(start).unwrap_or_else(|| match Format::of_name(path, start) {
            format @ (Format::Zip | Format::Binary) => format,
            _ if start.starts_with(b"#!") && may_have_payload() => Format::Script,
            format => format,
        })
    }

    fn of_contents(start: &[u8]) -> Option<Format> {
        let has = |at: usize, magic| start.get(at..).is_some_and(|rest| rest.starts_with(magic));
        // A tar starts with the name of a member, which can look like any magic number.
        Some(if has_tar_checksum(start) {
            Format::Tar
        } else if let Some((.., format)) = MAGICS.iter().find(|(at, magic, _)| has(*at, magic)) {
            *format
        } else if has(0, b"BZh") && has(4, b"1AY&SY") {
            Format::Compressed(Codec::Bzip2)
        } else if matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) {
            // pzstd starts with a skippable frame.
            Format::Compressed(Codec::Zstd)
        } else if is_cpio(start) {
            Format::Unsupported("a cpio archive")
        } else if looks_like_binary(start) {
            Format::Binary
        } else if has(257, b"ustar\0") || has(257, b"ustar ") {
            Format::Tar
        } else {
            return None;
        })
    }

    /// The format of the payload that starts at this line of a script, if one does.
    pub(super) fn of_payload(rest: &[u8]) -> Option<Format> {
        let start = &rest[..rest.len().min(size_of::<tar::Header>())];
        if UNSUPPORTED_CODECS.iter().any(|magic| start.starts_with(magic)) {
            return Some(Format::Unsupported("data in an unsupported compression"));
        }
        match Format::of_contents(start)? {
            // The script's own lines can quote PTX, or stand where a tar's first name would.
            Format::Binary if !start.starts_with(b"\x7fELF") => None,
            Format::Tar if !has_tar_checksum(start) => None,
            format => Some(format),
        }
    }

    fn of_name(path: &str, start: &[u8]) -> Format {
        let stem = path.rsplit_once('.').map_or("", |(stem, _)| stem);
        let hides_code = [BINARY_NAMES, ZIP_NAMES, "a dll exe"].iter().any(|it| is_named(stem, it));
        // Blazor publishes a Brotli copy of each .NET assembly, for web servers to send to browsers.
        let is_web_asset = path.ends_with(".dll.br");
        if is_named(path, ZIP_NAMES) {
            Format::Zip
        } else if is_named(path, BINARY_NAMES) {
            Format::Binary
        } else if is_named(path, "tar") && start.starts_with(&[0; size_of::<tar::Header>()]) {
            // A `.tar` that starts in another way need not be damaged: PyTorch's checkpoints are
            // often named `.pth.tar`.
            Format::Tar
        } else if promises_tar(path) {
            Format::Unsupported("a tar whose compression is unknown or damaged")
        } else if hides_code && !is_web_asset && is_named(path, COMPRESSED_NAMES) {
            Format::Unsupported("a file whose compression is unknown or damaged")
        } else {
            Format::Other
        }
    }

    pub fn is_archive(self) -> bool {
        !matches!(self, Format::Binary | Format::Script | Format::Other)
    }
}

/// As much of a file as [`Format::of`] needs.
pub(super) fn read_start(data: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SNIFF_LEN);
    data.take(SNIFF_LEN as u64).read_to_end(&mut start)?;
    if matches!(start.trim_ascii_start(), [b'#', b'!', ..] | [b'/', b'/' | b'*', ..]) {
        data.take(LONGEST_PREAMBLE - SNIFF_LEN as u64).read_to_end(&mut start)?;
    }
    Ok(start)
}

/// Whether a path has one of these extensions, before any version such as that of `a.so.1.2`.
fn is_named(path: &str, extensions: &str) -> bool {
    let unversioned = path.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    let path = if unversioned.ends_with(".so") { unversioned } else { path };
    let Some((_, own)) = path.rsplit_once('.') else { return false };
    extensions.split(' ').any(|extension| own.eq_ignore_ascii_case(extension))
}

/// A cpio header is hexadecimal or octal digits, followed by a name that ends in a NUL.
fn is_cpio(start: &[u8]) -> bool {
    start.starts_with(b"07070")
        && start.get(..76).is_some_and(|header| header.iter().all(u8::is_ascii_hexdigit))
        && start.contains(&0)
}

/// Whether a compressed file should hold a tar.
pub(super) fn promises_tar(path: &str) -> bool {
    let stem = path.rsplit_once('.').map_or("", |(stem, _)| stem);
    is_named(path, TAR_NAMES)
        || is_named(path, "conda")
        || (is_named(stem, "tar") && is_named(path, COMPRESSED_NAMES))
}

fn has_tar_checksum(start: &[u8]) -> bool {
    let Some(block) = start.get(..size_of::<tar::Header>()) else { return false };
    let mut header = tar::Header::from_byte_slice(block).clone();
    header.cksum().is_ok_and(|stated| {
        header.set_cksum();
        header.cksum().is_ok_and(|actual| actual == stated)
    })
}
