//! The binaries inside wheels, zips, tars, conda and npm packages, and saved container images.
//!
//! Members are streamed. Only a binary, or an archive that needs seeking, is copied, into a temporary
//! file with no name. A member's own name is only ever shown, so it cannot direct a write.

mod appended;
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
use codec::Codec;
pub(super) use format::Format;
pub(super) use image::image_files;
pub(super) use setup::ImageSetup;
use spool::Window;

use super::installed::is_file_list;
use super::scan::{Input, ScannedFile, Source};
use crate::error::{Code, Error, Origin, Result};
use crate::read::{Binary, SNIFF_LEN};

/// The most bytes that are read of a manifest, or of a package's list of files.
const LARGEST_LIST: u64 = 64 << 20;

/// Visits the members of an archive, each with a path such as `x.whl!lib/a.so`.
pub(super) fn each_member(path: &str, file: &File, visit: &mut dyn FnMut(ScannedFile)) {
    unpack(path, visit, |unpacker| {
        let window = spool::whole(path, file)?;
        unpacker.open(path, &mut BufReader::new(window), Some(window), 0)
    });
}

/// Visits the members of the archive that is appended to a file. With `visits_prefix`, the bytes before
/// the archive are visited too, as a binary.
pub(super) fn each_appended(
    path: &str,
    file: &File,
    visits_prefix: bool,
    visit: &mut dyn FnMut(ScannedFile),
) {
    unpack(path, visit, |unpacker| {
        let window = spool::whole(path, file)?;
        let prefix_len = unpacker.appended(path, window, 0)?;
        if visits_prefix {
            unpacker.binary(path, &mut window.part(0, prefix_len))?;
        }
        Ok(())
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
    let mut unpacker = Unpacker { budget: &budget, visit, is_in_image: false };
    let result = read(&mut unpacker);
    if let Some(error) = budget.refusal().map(|error| at(error, path)).or(result.err()) {
        unpacker.found(path, Err(error));
    }
}

struct Unpacker<'a> {
    budget: &'a Budget,
    visit: &'a mut dyn FnMut(ScannedFile),
    is_in_image: bool,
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

    /// Visits a binary, or the error of a member or an archive that could not be read.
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

    /// Reads a file according to its format. `window` has the same bytes as `data`, if they are on
    /// disk already. `depth` is the number of archives around the file.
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
                Some(window) => _ = self.appended(path, window, depth)?,
                None => {
                    if let Some(file) = appended::copy_from_first_member(path, data)? {
                        self.appended(path, spool::whole(path, &file)?, depth)?;
                    }
                }
            },
            Format::Binary => {
                let file = self.binary(path, data)?;
                self.appended(path, spool::whole(path, &file)?, depth)?;
            }
            Format::Script => {
                spool::seekable(path, data, window, |file| self.appended(path, file, depth))?;
            }
            Format::Zip => {
                let depth = self.budget.deeper(depth)?;
                spool::seekable(path, data, window, |file| self.zip(path, file, 0, depth))?;
            }
            Format::Tar => self.tar(path, data, window, self.budget.deeper(depth)?)?,
            Format::Compressed(codec) => {
                let depth = self.budget.deeper(depth)?;
                self.compressed(path, codec, data, format::promises_tar(path), depth)?;
            }
            Format::Package(what) => self.not_installed(path, what)?,
            Format::Unsupported(what) => return Err(unsupported(path, what)),
        }
        Ok(())
    }

    /// Visits a binary, and returns the temporary file that it was copied to.
    fn binary(&mut self, path: &str, data: &mut dyn Read) -> Result<File> {
        let file = spool::copy(path, &mut self.budget.one_binary(data))?;
        self.found(path, Binary::of_file(path.into(), &file));
        Ok(file)
    }

    /// `expects_archive` says that the file's name, or a script before the data, suggests an archive.
    fn compressed(
        &mut self,
        path: &str,
        codec: Codec,
        data: &mut dyn Read,
        expects_archive: bool,
        depth: u32,
    ) -> Result<()> {
        let mut plain = self.budget.metered(codec.decoder(data));
        let start = format::read_start(&mut plain).map_err(|cause| unreadable(path, &cause))?;
        let plain = &mut start.as_slice().chain(plain);
        let stem = Path::new(base_name(path)).file_stem().unwrap_or_default();
        let inner = format!("{path}!{}", stem.display());
        match Format::of(&inner, &start) {
            Format::Tar => self.tar(path, plain, None, depth),
            // Only the checksum can show that damage has hidden a tar.
            _ if expects_archive => self.member(&inner, plain, None, depth),
            // A compressed data set is not worth unpacking to its end.
            Format::Other if zips::find_member(&start).is_none() => Ok(()),
            _ => self.open(&inner, plain, None, depth),
        }
    }

    /// Refuses an installer or a system package that cannot be read. In a container image it is only
    /// skipped: images often keep them, and the files that they installed are judged.
    fn not_installed(&mut self, path: &str, what: &str) -> Result<()> {
        if !self.is_in_image {
            return Err(unsupported(path, what));
        }
        let warning = format!(
            "`{path}` is {what}, so its contents were not checked; delete it from the image if it is a leftover"
        );
        (self.visit)(ScannedFile::Skipped(path.to_owned(), warning));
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
        "if it is truncated or damaged, download it again; if not, unpack it and check the folder",
    )
}

fn unsupported(path: &str, what: &str) -> Error {
    at(Error::new(Code::BinaryInvalid, format!("cannot read {what}")), path)
        .help("unpack it with its own tool, and check the unpacked files instead")
        .help("if it is in a folder or an archive, remove it, or name it in an `[[except]]` of --policy")
}

fn at(error: Error, path: &str) -> Error {
    error.at(&Origin::File(path.into()))
}
