//! The binaries inside wheels, zips, tars, conda and npm packages, and saved container images.
//!
//! Members are streamed. Only a binary, or an archive that needs seeking, is copied, into a temporary
//! file with no name. A member's own name is only ever shown, so it cannot direct a write.

mod budget;
mod codec;
mod format;
mod hard_links;
mod image;
mod layers;
mod ldconfig;
mod setup;
mod spool;
mod tars;
mod zips;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use budget::Budget;
pub(super) use format::Format;
pub(super) use image::image_files;
pub(super) use setup::ImageSetup;
use spool::Window;

use super::installed::is_file_list;
use super::scan::{Input, ScannedFile, Source};
use crate::error::{Code, Error, Origin, Result};
use crate::read::{Binary, SNIFF_LEN};

/// The most that is read of a manifest, or of a package's list of files.
const LARGEST_LIST: u64 = 64 << 20;

/// Visits the members of an archive, each with a path such as `x.whl!lib/a.so`.
pub(super) fn each_member(path: &str, file: &File, visit: &mut dyn FnMut(ScannedFile)) {
    unpack(path, visit, |unpacker| {
        let window = spool::whole(path, file)?;
        unpacker.open(path, &mut BufReader::new(window), Some(window), 0)
    });
}

/// Visits the files of an image that is saved as a folder, as those of its tar would be visited.
pub(super) fn each_in_image(path: &str, folder: &Path, visit: &mut dyn FnMut(ScannedFile)) {
    unpack(path, visit, |unpacker| {
        let (mut files, mut parts) = (Vec::new(), image::Parts::new());
        for (name, file) in image_files(folder) {
            files.push((name, File::open(&file).map_err(|it| Error::io("read", &file, &it))?));
        }
        for (name, file) in &files {
            parts.insert(name.clone(), spool::whole(path, file)?);
        }
        unpacker.parts(path, parts, &BTreeMap::new(), 1)
    });
}

fn unpack(
    path: &str,
    visit: &mut dyn FnMut(ScannedFile),
    read: impl FnOnce(&mut Unpacker<'_>) -> Result<()>,
) {
    let budget = Budget::default();
    let mut unpacker = Unpacker { budget: &budget, visit };
    let result = read(&mut unpacker);
    if let Some(error) = budget.refusal().map(|error| at(error, path)).or(result.err()) {
        unpacker.found(path, Err(error));
    }
}

struct Unpacker<'a> {
    budget: &'a Budget,
    visit: &'a mut dyn FnMut(ScannedFile),
}

impl Unpacker<'_> {
    /// Reads a member to its end, where its checksum is. A fault is reported, and the other members
    /// are still read, unless a limit was passed.
    fn member(
        &mut self,
        path: &str,
        data: &mut dyn Read,
        window: Option<Window<'_>>,
        depth: u32,
    ) -> Result<()> {
        let result = self.whole(path, data, window, depth);
        self.report(path, result)
    }

    /// Like [`Unpacker::member`], but a fault is returned.
    fn whole(
        &mut self,
        path: &str,
        data: &mut dyn Read,
        window: Option<Window<'_>>,
        depth: u32,
    ) -> Result<()> {
        self.open(path, data, window, depth)?;
        drain(path, data)
    }

    /// Passes on a binary, or why a member or an archive could not be read.
    fn found(&mut self, path: &str, binary: Result<Binary>) {
        (self.visit)(ScannedFile::Binary(Input {
            path: path.into(),
            source: Source::Archive,
            binary,
        }));
    }

    fn report(&mut self, path: &str, result: Result<()>) -> Result<()> {
        self.budget.check()?;
        result.unwrap_or_else(|error| self.found(path, Err(error)));
        Ok(())
    }

    /// `window` has the same bytes as `data`, if they are in a file already. `depth` is the number of
    /// archives around them.
    fn open(
        &mut self,
        path: &str,
        data: &mut dyn Read,
        window: Option<Window<'_>>,
        depth: u32,
    ) -> Result<()> {
        let start = format::read_start(data).map_err(|cause| unreadable(path, &cause))?;
        let data = &mut start.as_slice().chain(data);
        match Format::of(path, &start) {
            Format::Other if is_file_list(path) => {
                let list = read_up_to(path, data, LARGEST_LIST)?;
                (self.visit)(ScannedFile::FileList(path.to_owned(), list));
            }
            Format::Other => match window {
                Some(window) => self.appended_zip(path, window, depth)?,
                None => self.appended_zip_in_stream(path, data, depth)?,
            },
            Format::Binary => {
                let file = spool::copy(path, &mut self.budget.one_binary(data))?;
                self.found(path, Binary::of_file(path.into(), &file));
                self.appended_zip(path, spool::whole(path, &file)?, depth)?;
            }
            Format::Tar => self.tar(path, data, window, self.budget.deeper(depth)?)?,
            Format::Zip { start } => match window {
                Some(window) => self.zip(path, window, start, self.budget.deeper(depth)?)?,
                None => {
                    let file = spool::copy(path, data)?;
                    self.zip(path, spool::whole(path, &file)?, start, self.budget.deeper(depth)?)?;
                }
            },
            Format::Installer { start } => {
                drain(path, &mut data.take(start))?;
                let payload = window.map(|window| window.part(start, u64::MAX));
                self.open(path, data, payload, self.budget.deeper(depth)?)?;
            }
            Format::Compressed(codec) => {
                let mut plain = self.budget.metered(codec.decoder(data));
                let start = format::read_start(&mut plain).map_err(|it| unreadable(path, &it))?;
                let plain = &mut start.as_slice().chain(plain);
                let depth = self.budget.deeper(depth)?;
                let stem = Path::new(base_name(path)).file_stem().unwrap_or_default();
                let inner = format!("{path}!{}", stem.display());
                match Format::of(&inner, &start) {
                    Format::Tar => self.tar(path, plain, None, depth)?,
                    // Only the checksum can show that damage has hidden a tar.
                    _ if format::promises_tar(path) => self.member(&inner, plain, None, depth)?,
                    // A compressed data set is not worth unpacking to its end.
                    Format::Other if !start.starts_with(b"#!") => {}
                    _ => self.open(&inner, plain, None, depth)?,
                }
            }
            Format::Unsupported(what) => {
                let error = Error::new(Code::BinaryInvalid, format!("cannot read {what}"));
                return Err(
                    at(error, path).help("unpack it with its own tool, and give the folder")
                );
            }
        }
        Ok(())
    }
}

/// The last part of a path that may lead into an archive.
pub(super) fn base_name(path: &str) -> &str {
    path.rsplit(['/', '!', std::path::MAIN_SEPARATOR]).next().unwrap_or(path)
}

fn read_up_to(path: &str, data: &mut dyn Read, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(SNIFF_LEN);
    data.take(most).read_to_end(&mut bytes).map_err(|cause| unreadable(path, &cause))?;
    Ok(bytes)
}

fn drain(path: &str, data: &mut dyn Read) -> Result<()> {
    io::copy(data, &mut io::sink()).map(drop).map_err(|cause| unreadable(path, &cause))
}

fn unreadable(path: &str, cause: &dyn std::fmt::Display) -> Error {
    at(Error::new(Code::BinaryInvalid, format!("cannot unpack the archive: {cause}")), path).help(
        "if it is truncated or damaged, download it again; if not, unpack it and give the folder",
    )
}

fn at(error: Error, path: &str) -> Error {
    error.at(&Origin::File(path.into()))
}
