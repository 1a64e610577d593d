//! A file's bytes, or those of each member of a thin archive.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Error, Origin, Result};
use crate::read::{self, Container};

pub(crate) struct Binary {
    path: PathBuf,
    /// Each with its name, if it is a member.
    files: Vec<(Option<String>, Bytes)>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let whole = load(path)?;
        let here = |error: Error| error.at(&Origin::File(path.to_owned()));
        let mut files = Vec::new();
        match read::thin_members(&whole).map_err(here)? {
            None => files.push((None, whole)),
            Some(members) => {
                for member in members {
                    let bytes = load(&path.with_file_name("").join(&member)).map_err(here)?;
                    files.push((Some(member.display().to_string()), bytes));
                }
            }
        }
        Ok(Binary { path: path.to_owned(), files })
    }

    pub fn containers(&self) -> Result<Vec<Container<'_>>> {
        let mut all = Vec::new();
        for (member, bytes) in &self.files {
            let found = read::containers_releasing(bytes, &mut |range| release(bytes, range));
            for mut container in found.map_err(|error| self.blame(error))? {
                container.member = container.member.or_else(|| member.clone());
                all.push(container);
            }
        }
        Ok(all)
    }

    /// Says that a container will not be read again soon.
    pub fn release(&self, container: &Container<'_>) {
        let start = container.bytes.as_ptr();
        for (_, bytes) in &self.files {
            if bytes.as_ptr_range().contains(&start) {
                release(bytes, container.offset..container.offset + container.bytes.len());
            }
        }
    }

    /// Names this file in an error about its contents.
    pub fn blame(&self, error: Error) -> Error {
        error.at(&Origin::File(self.path.clone()))
    }
}

fn load(path: &Path) -> Result<Bytes> {
    let attempt = || {
        // Opening a FIFO would wait for a writer, and a device may have no end.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        bytes_of(&File::open(path)?)
    };
    attempt().map_err(|cause| Error::io("read", path, &cause))
}

#[cfg(feature = "cli")]
type Bytes = memmap2::Mmap;
/// A build dependency is not worth a crate for mapping.
#[cfg(not(feature = "cli"))]
type Bytes = Vec<u8>;

#[cfg(feature = "cli")]
#[allow(unsafe_code)]
fn bytes_of(file: &File) -> io::Result<Bytes> {
    // SAFETY: the map is read-only. As for a linker, the file must not change while it is read.
    unsafe { memmap2::Mmap::map(file) }
}

#[cfg(not(feature = "cli"))]
fn bytes_of(mut file: &File) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes).map(|_| bytes)
}

/// Keeps the memory in use far below the size of the file.
#[cfg(all(unix, feature = "cli"))]
#[allow(unsafe_code)]
fn release(bytes: &Bytes, range: Range<usize>) {
    // The kernel maps the pages around each one that is touched.
    const AROUND: usize = 2 << 20;
    let end = range.end.min(bytes.len());
    let start = range.start.saturating_sub(AROUND).min(end);
    let advice = memmap2::UncheckedAdvice::DontNeed;
    // SAFETY: the range is within a shared map of a file, whose pages come back unchanged when they
    // are next touched. If the advice is refused, they just stay.
    let _ = unsafe { bytes.unchecked_advise_range(advice, start, end - start) };
}

#[cfg(not(all(unix, feature = "cli")))]
fn release(_: &Bytes, _: Range<usize>) {}
