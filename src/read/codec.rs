//! Decompresses a payload, or only its start.

use std::borrow::Cow;
use std::io::Read;

use ruzstd::decoding::{DEFAULT_MAX_WINDOW_SIZE, StreamingDecoder};

use super::limits::IMAGE_BYTES;
use super::span::{Span, damaged};
use crate::arch::Storage;
use crate::error::Result;

/// The most that one byte of LZ4, and one block of zstd, can expand to.
const LZ4_RATIO: usize = 255;
const ZSTD_BLOCK: usize = 128 << 10;

/// A payload as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    pub stored: Span<'a>,
    pub storage: Storage,
    /// What the header claims that it decompresses to.
    pub size: u64,
}

impl<'a> Stream<'a> {
    pub fn uncompressed(stored: Span<'a>, storage: Storage) -> Self {
        Stream { stored, storage, size: stored.len() as u64 }
    }

    /// At least the first `wanted` bytes, or all if there are fewer.
    pub fn start(self, wanted: usize) -> Result<Cow<'a, [u8]>> {
        let (codec, decode): (_, fn(&[u8], usize, usize) -> _) = match self.storage {
            Storage::Bare | Storage::Plain => return Ok(Cow::Borrowed(self.stored.bytes)),
            Storage::Lz4 => ("LZ4", lz4),
            Storage::Zstd => ("zstd", zstd),
        };
        let size = IMAGE_BYTES.check(self.size, self.stored.offset)?;
        let wanted = wanted.min(size);
        decode(self.stored.bytes, size, wanted)
            .filter(|bytes| (wanted..=size).contains(&bytes.len()))
            .map(Cow::Owned)
            .ok_or_else(|| {
                damaged(format_args!("invalid {codec} data"), self.stored.offset)
                    .note(format!("it should decompress to {size} bytes"))
            })
    }
}

fn lz4(block: &[u8], size: usize, wanted: usize) -> Option<Vec<u8>> {
    let (block, len) = if wanted < size { cut_lz4(block, wanted)? } else { (block, size) };
    if len > size || len > block.len().saturating_mul(LZ4_RATIO) {
        return None;
    }
    let mut bytes = vec![0; len];
    let written = lz4_flex::block::decompress_into(block, &mut bytes).ok()?;
    (written == len).then_some(bytes)
}

/// The shortest prefix of an LZ4 block that yields at least `wanted` bytes, and the number that it
/// yields. A block may end after any run of literals, so that prefix is a valid block too.
fn cut_lz4(block: &[u8], wanted: usize) -> Option<(&[u8], usize)> {
    let length = |nibble: u8, at: &mut usize| {
        let (mut length, mut more) = (usize::from(nibble), nibble == 15);
        while more {
            let byte = *block.get(*at)?;
            *at += 1;
            length = length.checked_add(byte.into())?;
            more = byte == 255;
        }
        Some(length)
    };
    let (mut at, mut yielded) = (0, 0usize);
    loop {
        let token = *block.get(at)?;
        at += 1;
        let literals = length(token >> 4, &mut at)?;
        at = at.checked_add(literals)?;
        yielded = yielded.checked_add(literals)?;
        if yielded >= wanted {
            return Some((block.get(..at)?, yielded));
        }
        // A match is two bytes of distance, and is at least four bytes long.
        at = at.checked_add(2)?;
        yielded = yielded.checked_add(length(token & 15, &mut at)?)?.checked_add(4)?;
    }
}

fn zstd(frame: &[u8], size: usize, wanted: usize) -> Option<Vec<u8>> {
    let blocks = zstd_blocks(frame)?;
    if size > blocks.len().saturating_mul(ZSTD_BLOCK) {
        return None;
    }
    // The decoder withholds a window of output until it meets the last block, and in nvcc's frames
    // the window is the whole image. So to get only the start, mark an earlier block as the last.
    // The first guess assumes full blocks, as they usually are.
    let mut count = if wanted < size { wanted.div_ceil(ZSTD_BLOCK).max(1) } else { blocks.len() };
    while count < blocks.len() {
        let (last, end) = (blocks[count - 1], blocks[count]);
        let mark = [frame[last] | 1];
        // The four zeros take the place of the frame's checksum, which is not verified.
        let cut = frame[..last].chain(&mark[..]).chain(&frame[last + 1..end]).chain(&[0; 4][..]);
        let bytes = decode_zstd(cut, size)?;
        if bytes.len() >= wanted {
            return Some(bytes);
        }
        count *= 2;
    }
    decode_zstd(frame, size)
}

/// Decodes at most `size + 1` bytes, which is enough for the caller to see that `size` was wrong.
fn decode_zstd(mut frame: impl Read, size: usize) -> Option<Vec<u8>> {
    let window = DEFAULT_MAX_WINDOW_SIZE.max(size as u64);
    // One type of reader, so that the decoder is compiled once in each user's build.
    let frame: &mut dyn Read = &mut frame;
    let decoder = StreamingDecoder::new_with_max_window_size(frame, window).ok()?;
    let mut bytes = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Where each block of a frame starts (RFC 8878, section 3.1.1).
fn zstd_blocks(frame: &[u8]) -> Option<Vec<usize>> {
    let descriptor = usize::from(*frame.get(4)?);
    let single_segment = descriptor >> 5 & 1;
    let dictionary = [0, 1, 2, 4][descriptor & 3];
    let content_size = [single_segment, 2, 4, 8][descriptor >> 6];
    let mut at = 5 + (1 - single_segment) + dictionary + content_size;
    let mut blocks = Vec::new();
    loop {
        let &[low, middle, high] = frame.get(at..)?.first_chunk()?;
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        blocks.push(at);
        if header & 1 == 1 {
            return Some(blocks);
        }
        let repeats_one_byte = header >> 1 & 3 == 1;
        at = at.checked_add(3 + if repeats_one_byte { 1 } else { header >> 3 })?;
    }
}
