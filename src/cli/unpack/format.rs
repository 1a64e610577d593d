//! What kind of file something is, from its first bytes.

use super::codec::Codec;
use crate::read::looks_like_binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cli) enum Format {
    Binary,
    Zip,
    Tar,
    Compressed(Codec),
    /// An archive that could hold device code, in words.
    Unsupported(&'static str),
    Other,
}

const MAGICS: [(&[u8], Format); 13] = [
    (b"PK\x03\x04", Format::Zip),
    (b"PK\x05\x06", Format::Zip),
    (b"\x1f\x8b\x08", Format::Compressed(Codec::Gzip)),
    (b"\x28\xb5\x2f\xfd", Format::Compressed(Codec::Zstd)),
    // pzstd starts with a skippable frame.
    (b"\x50\x2a\x4d\x18", Format::Compressed(Codec::Zstd)),
    (b"\xfd7zXZ\0", Format::Compressed(Codec::Xz)),
    (b"7z\xbc\xaf\x27\x1c", Format::Unsupported("a 7z archive")),
    (b"Rar!\x1a\x07", Format::Unsupported("a RAR archive")),
    (b"\xed\xab\xee\xdb", Format::Unsupported("an RPM package")),
    (b"!<arch>\ndebian-binary", Format::Unsupported("a Debian package")),
    (b"hsqs", Format::Unsupported("a SquashFS image")),
    (b"#!/usr/bin/env run-singularity\n", Format::Unsupported("a SIF image")),
    (b"MSCF\0\0\0\0", Format::Unsupported("a cabinet file")),
];

/// A file with such a name is an archive, even if it does not start like one.
const ZIP_NAMES: [&str; 3] = [".whl", ".conda", ".zip"];
const TAR_NAMES: [&str; 10] = [
    ".tgz",
    ".tar.gz",
    ".tar.zst",
    ".tar.bz2",
    ".tar.xz",
    ".tar.lz4",
    ".tar.lz",
    ".tar.lzma",
    ".tar.br",
    ".tar.Z",
];

impl Format {
    pub fn of(path: &str, start: &[u8]) -> Format {
        let is_named = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
        // A tar starts with the name of a member, which can look like any magic number.
        if has_tar_checksum(start) {
            Format::Tar
        } else if let Some((_, format)) = MAGICS.iter().find(|(magic, _)| start.starts_with(magic))
        {
            *format
        } else if start.starts_with(b"BZh") && start.get(4..10) == Some(b"1AY&SY") {
            Format::Compressed(Codec::Bzip2)
        } else if looks_like_binary(start) {
            Format::Binary
        } else if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) {
            Format::Tar
        } else if is_named(&ZIP_NAMES) {
            Format::Zip
        } else if is_named(&TAR_NAMES) {
            Format::Unsupported("a tar whose compression is unknown or damaged")
        } else {
            Format::Other
        }
    }

    pub fn is_archive(self) -> bool {
        !matches!(self, Format::Binary | Format::Other)
    }
}

/// Whether a compressed file should hold a tar.
pub(super) fn promises_tar(path: &str) -> bool {
    TAR_NAMES.iter().chain(&[".conda"]).any(|ending| path.ends_with(ending))
}

fn has_tar_checksum(start: &[u8]) -> bool {
    let Some(block) = start.get(..size_of::<tar::Header>()) else { return false };
    let mut header = tar::Header::from_byte_slice(block).clone();
    header.cksum().is_ok_and(|stated| {
        header.set_cksum();
        header.cksum().is_ok_and(|actual| actual == stated)
    })
}
