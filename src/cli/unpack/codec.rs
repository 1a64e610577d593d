//! Decompressing a stream. Each decoder reads concatenated streams, and compares their checksums.

use std::io::{self, BufRead, BufReader, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The most memory that a stream may ask for. `zstd --ultra -22` takes half of it.
pub(super) const LARGEST_WINDOW: u32 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cli) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Codec {
    pub(super) fn decoder<'a>(self, data: &'a mut dyn Read) -> Box<dyn Read + 'a> {
        let data = BufReader::with_capacity(64 << 10, data);
        match self {
            Codec::Gzip => Streams::boxed(data, GzDecoder::new, GzDecoder::into_inner),
            Codec::Bzip2 => Streams::boxed(data, BzDecoder::new, BzDecoder::into_inner),
            Codec::Xz => {
                let open = |data| XzReader::new_mem_limit(data, false, LARGEST_WINDOW >> 10);
                Streams::boxed(data, open, XzReader::into_inner)
            }
            Codec::Zstd => {
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(LARGEST_WINDOW.into());
                Box::new(Zstd { data, frame, is_in_frame: false })
            }
        }
    }
}

/// Skips the zeros with which bsdtar pads an archive, and text that ends the data, such as an
/// installer's signature. Returns whether other data follows.
pub(super) fn has_more(data: &mut dyn BufRead) -> io::Result<bool> {
    loop {
        let buffer = data.fill_buf()?;
        match buffer.first() {
            None => return Ok(false),
            Some(0) => {
                let zeros = buffer.iter().take_while(|&&byte| byte == 0).count();
                data.consume(zeros);
            }
            Some(b'\n' | b'\r' | b'#' | b'-') => break,
            Some(_) => return Ok(true),
        }
    }
    for byte in data.bytes() {
        if byte? == 0 {
            return Err(io::Error::other("binary data follows the end of the archive"));
        }
    }
    Ok(false)
}

/// Reads concatenated streams with a decoder for one. The crates' own readers of several streams
/// refuse what [`has_more`] skips.
struct Streams<R, D> {
    current: Option<D>,
    open: fn(R) -> D,
    close: fn(D) -> R,
}

impl<'a, R: BufRead + 'a, D: Read + 'a> Streams<R, D> {
    fn boxed(data: R, open: fn(R) -> D, close: fn(D) -> R) -> Box<dyn Read + 'a> {
        Box::new(Streams { current: Some(open(data)), open, close })
    }
}

impl<R: BufRead, D: Read> Read for Streams<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut stream) = self.current.take() {
            let count = stream.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.current = Some(stream);
                return Ok(count);
            }
            let mut rest = (self.close)(stream);
            self.current = has_more(&mut rest)?.then(|| (self.open)(rest));
        }
        Ok(0)
    }
}

/// ruzstd's own reader stops after one frame, and leaves the checksum to its caller.
struct Zstd<R> {
    data: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> Zstd<R> {
    /// `false` at the end of the data.
    fn begin_frame(&mut self) -> io::Result<bool> {
        while has_more(&mut self.data)? {
            let length = match self.frame.reset(&mut self.data) {
                Ok(()) => return Ok(true),
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => length.into(),
                Err(cause) => return Err(io::Error::other(cause)),
            };
            if io::copy(&mut self.data.by_ref().take(length), &mut io::sink())? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(false)
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.is_in_frame || self.begin_frame()? {
            // After a fault the decoder must not be used again.
            self.is_in_frame = false;
            while self.frame.can_collect() == 0 && !self.frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.data, one).map_err(io::Error::other)?;
            }
            if self.frame.can_collect() > 0 {
                self.is_in_frame = true;
                return self.frame.read(buffer);
            }
            let stated = self.frame.get_checksum_from_data();
            if stated.is_some() && stated != self.frame.get_calculated_checksum() {
                return Err(io::Error::other("the zstd checksum does not match"));
            }
        }
        Ok(0)
    }
}
