//! A file's bytes, or those of each member of a thin archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};

use super::archive::thin_members;
use super::container::Container;
use super::file::containers_releasing;
use super::imports::{Binding, has_dynamic_name, imports};
use crate::error::{Error, Origin, Result};

pub(crate) struct Binary {
    path: PathBuf,
    /// The bytes of each file, with the file's name if it is a member of a thin archive.
    files: Vec<(Option<String>, Bytes)>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let whole = load(path)?;
        let here = |error: Error| error.at(&Origin::File(path.to_owned()));
        let mut files = Vec::new();
        match thin_members(&whole).map_err(here)? {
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

    /// A binary whose bytes have not been written to disk. Each file has a name if it is a member
    /// of an archive. Errors name `path`.
    pub fn in_memory(path: PathBuf, files: Vec<(Option<String>, Vec<u8>)>) -> Self {
        let owned = |(name, bytes)| (name, Bytes::Owned(bytes));
        Binary { path, files: files.into_iter().map(owned).collect() }
    }

    /// A member of an archive, which has been copied to `file`. Errors name `path`.
    pub fn of_file(path: PathBuf, file: &File) -> Result<Self> {
        let bytes = bytes_of(file).map_err(|cause| Error::io("read", &path, &cause))?;
        Ok(Binary { path, files: vec![(None, bytes)] })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn host(&self) -> Result<super::HostInfo> {
        match &self.files[..] {
            [(None, bytes)] => super::HostInfo::of(bytes).map_err(|error| self.locate(error)),
            _ => Ok(super::HostInfo::default()),
        }
    }

    /// The functions that the loader must find for this file, limited to the names that `is_wanted`
    /// accepts.
    pub fn imports(&self, is_wanted: fn(&str) -> bool) -> Result<BTreeMap<String, Binding>> {
        match &self.files[..] {
            [(None, bytes)] => imports(bytes, is_wanted).map_err(|error| self.locate(error)),
            _ => Ok(BTreeMap::new()),
        }
    }

    /// Whether it is an ELF file with this text in the name of a symbol that it imports or exports.
    pub fn has_dynamic_name(&self, text: &str) -> bool {
        self.contents().any(|bytes| has_dynamic_name(bytes, text))
    }

    /// Whether the file has this text outside its device code. `containers` are the file's
    /// containers.
    pub fn has_text(&self, text: &str, containers: &[Container<'_>]) -> bool {
        const STEP: usize = 4 << 20;
        let finder = memchr::memmem::Finder::new(text);
        self.files.iter().any(|(_, bytes)| {
            let own =
                containers.iter().filter(|it| bytes.as_ptr_range().contains(&it.bytes.as_ptr()));
            let skipped = own.map(|it| it.offset..it.offset + it.bytes.len());
            let mut from = 0;
            skipped.chain(std::iter::once(bytes.len()..bytes.len())).any(|skipped| {
                let mut starts =
                    (std::mem::replace(&mut from, skipped.end)..skipped.start).step_by(STEP);
                starts.any(|start| {
                    let range = start..skipped.start.min(start + STEP + text.len());
                    let is_found = finder.find(&bytes[range.clone()]).is_some();
                    release(bytes, range);
                    is_found
                })
            })
        })
    }

    /// The SONAME or the export name. A static library has only the name of its file.
    pub fn library_name(&self) -> String {
        let path = self.path().to_string_lossy();
        match path.rsplit(['/', '\\', '!']).next().filter(|name| name.ends_with(".a")) {
            Some(name) => name.to_owned(),
            None => self.host().map(|host| host.name).unwrap_or_default(),
        }
    }

    /// The bytes of each of its files.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.files.iter().map(|(_, bytes)| &**bytes)
    }

    pub fn containers(&self) -> Result<Vec<Container<'_>>> {
        let mut all = Vec::new();
        for (member, bytes) in &self.files {
            // Only a mapped file can be large enough for threads to make its search quicker.
            let is_mapped = !matches!(bytes, Bytes::Owned(_));
            let found = containers_releasing(bytes, is_mapped, &mut |range| release(bytes, range));
            for mut container in found.map_err(|error| self.locate(error))? {
                container.member = container.member.or_else(|| member.clone());
                all.push(container);
            }
        }
        Ok(all)
    }

    /// Lets the system drop a container's pages from memory, because it will not be read again
    /// soon.
    pub fn release(&self, container: &Container<'_>) {
        let start = container.bytes.as_ptr();
        for (_, bytes) in &self.files {
            if bytes.as_ptr_range().contains(&start) {
                release(bytes, container.offset..container.offset + container.bytes.len());
            }
        }
    }

    /// Names this file in an error about its contents.
    pub fn locate(&self, error: Error) -> Error {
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

/// Only the CLI maps files into memory. In a build script, that is not worth another dependency.
enum Bytes {
    Owned(Vec<u8>),
    #[cfg(feature = "cli")]
    Mapped(memmap2::Mmap),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Bytes::Owned(bytes) => bytes,
            #[cfg(feature = "cli")]
            Bytes::Mapped(bytes) => bytes,
        }
    }
}

#[cfg(feature = "cli")]
#[allow(unsafe_code)]
fn bytes_of(file: &File) -> io::Result<Bytes> {
    // SAFETY: the map is read-only. As for a linker, the file must not change while it is read.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::Mapped)
}

#[cfg(not(feature = "cli"))]
fn bytes_of(mut file: &File) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes).map(|_| Bytes::Owned(bytes))
}

/// Drops a range of a mapped file from memory, which keeps memory use far below the file's size.
#[cfg(all(unix, feature = "cli"))]
#[allow(unsafe_code)]
fn release(bytes: &Bytes, range: Range<usize>) {
    // The kernel maps the pages around each one that is touched.
    const AROUND: usize = 2 << 20;
    let Bytes::Mapped(bytes) = bytes else { return };
    let end = range.end.min(bytes.len());
    let start = range.start.saturating_sub(AROUND).min(end);
    let advice = memmap2::UncheckedAdvice::DontNeed;
    // SAFETY: the range is within a shared map of a file, whose pages come back unchanged when they
    // are next touched. If the advice is refused, they just stay.
    let _ = unsafe { bytes.unchecked_advise_range(advice, start, end - start) };
}

#[cfg(not(all(unix, feature = "cli")))]
fn release(_: &Bytes, _: Range<usize>) {}
