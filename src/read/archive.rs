//! `ar` archives: static libraries, rlibs and Windows `.lib` files.

use std::collections::HashSet;
use std::path::PathBuf;

use object::archive::{MAGIC, THIN_MAGIC};
use object::read::archive::{ArchiveFile, ArchiveMember};

use super::container::in_member;
use super::file;
use super::limits::{ARCHIVE_DEPTH, MEMBER_NAME_BYTES, MEMBERS, TableBudget};
use super::listing::Listing;
use super::span::{Span, damaged, label};
use crate::error::{Code, Error, Result};

/// rustc's description of a crate, which repeats the bytes of its constants.
const RUST_METADATA: &str = "lib.rmeta";
const MEMBER_HEADER: u64 = 60;

pub(super) fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC) || bytes.starts_with(&THIN_MAGIC)
}

/// The files that a thin archive stands for, or `None` for any other file. Relative paths count
/// from the archive's folder.
pub(crate) fn thin_members(bytes: &[u8]) -> Result<Option<Vec<PathBuf>>> {
    if !bytes.starts_with(&THIN_MAGIC) {
        return Ok(None);
    }
    let mut paths = Vec::new();
    each_member(Span::new(bytes), |member| {
        paths.push(path(member.name()));
        Ok(())
    })?;
    Ok(Some(paths))
}

#[cfg(unix)]
fn path(name: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into()
}

#[cfg(not(unix))]
fn path(name: &[u8]) -> PathBuf {
    String::from_utf8_lossy(name).into_owned().into()
}

pub(super) fn list<'a>(archive: Span<'a>, depth: u64, listing: &mut Listing<'a, '_>) -> Result<()> {
    ARCHIVE_DEPTH.check(depth, archive.offset)?;
    if archive.bytes.starts_with(&THIN_MAGIC) {
        let what = format!("thin archive at offset {:#x} only names its members", archive.offset);
        return Err(Error::new(Code::BinaryInvalid, what)
            .help("give the object files themselves, or make the archive without `ar --thin`"));
    }
    let first = listing.found.len();
    each_member(archive, |member| {
        let (start, size) = member.file_range();
        let name = label(member.name());
        let before = listing.found.len();
        archive
            .slice(start, size, "archive member")
            .and_then(|data| file::list(data, depth, listing))
            .map_err(|error| in_member(error, &name))?;
        for container in &mut listing.found[before..] {
            container.member = Some(match &container.member {
                Some(inner) => label(format!("{name}({inner})").as_bytes()),
                None => name.clone(),
            });
        }
        Ok(())
    })?;
    drop_metadata_copies(listing, first);
    Ok(())
}

/// Drops the containers in an rlib's metadata that repeat other containers. The rest stay, because
/// a `const` that the crate does not use itself is only in the metadata.
fn drop_metadata_copies(listing: &mut Listing<'_, '_>, first: usize) {
    let in_metadata = |member: &Option<String>| member.as_deref() == Some(RUST_METADATA);
    if listing.found[first..].iter().any(|container| in_metadata(&container.member)) {
        let mut own = listing.found.split_off(first);
        let compiled = own.iter().filter(|container| !in_metadata(&container.member));
        let mut seen: HashSet<&[u8]> = compiled.map(|container| container.bytes).collect();
        own.retain(|container| !in_metadata(&container.member) || seen.insert(container.bytes));
        listing.found.append(&mut own);
    }
}

fn each_member<'a>(
    file: Span<'a>,
    mut visit: impl FnMut(ArchiveMember<'a>) -> Result<()>,
) -> Result<()> {
    let fault = |position, cause: object::Error| {
        damaged("incomplete or invalid archive header", file.locate(position))
            .note(cause.to_string())
    };
    let mut position = MAGIC.len() as u64;
    let archive = ArchiveFile::parse(file.bytes).map_err(|cause| fault(position, cause))?;
    for (count, member) in archive.members().enumerate() {
        let member = member.map_err(|cause| fault(position, cause))?;
        MEMBERS.check(count as u64 + 1, file.locate(position))?;
        MEMBER_NAME_BYTES.check(member.name().len() as u64, file.locate(position))?;
        let (start, size) = member.file_range();
        position = if member.is_thin() {
            position + MEMBER_HEADER
        } else {
            start.saturating_add(size).saturating_add(size % 2)
        };
        visit(member)?;
    }
    // An archive has no end marker. If it was cut between members, only its index shows that.
    let bad_index = |cause| fault(MAGIC.len() as u64, cause);
    let mut budget = TableBudget::new(file.len());
    for symbol in archive.symbols().map_err(bad_index)?.into_iter().flatten() {
        let symbol = symbol.map_err(bad_index)?;
        budget.spend(symbol.name().len(), file.locate(MAGIC.len() as u64))?;
        file.slice(symbol.offset().0, MEMBER_HEADER, "archive member")?;
    }
    Ok(())
}
