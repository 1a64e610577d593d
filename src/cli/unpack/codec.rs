//! Decompressing a stream. Each decoder reads concatenated streams, and compares their checksums.

use std::io::{self, BufRead, BufReader, Read};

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
            Codec::Gzip => Box::new(Gzip(Some(flate2::bufread::GzDecoder::new(data)))),
            Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(data)),
            Codec::Xz => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(data, true, LARGEST_WINDOW >> 10))
            }
            Codec::Zstd => {
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(LARGEST_WINDOW.into());
                Box::new(Zstd { data, frame, is_in_frame: false })
            }
        }
    }
}

/// Unlike flate2's own reader of several streams, it accepts the zeros with which bsdtar pads them.
struct Gzip<R>(Option<flate2::bufread::GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut stream) = self.0.take() {
            let count = stream.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.0 = Some(stream);
                return Ok(count);
            }
            let mut rest = stream.into_inner();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            self.0 = (!rest.fill_buf()?.is_empty()).then(|| flate2::bufread::GzDecoder::new(rest));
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
        while !self.data.fill_buf()?.is_empty() {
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
