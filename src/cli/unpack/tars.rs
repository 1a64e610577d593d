//! The entries of a tar.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use super::budget::{Budget, Counted};
use super::spool::{self, Window};
use super::{Unpacker, codec, drain, image, unreadable};
use crate::cli::scan::ScannedFile;
use crate::error::{Code, Error, Result};

/// The tar crate holds an entry's long name and attributes in memory.
const LARGEST_HEADER: u64 = 1 << 20;

pub(super) struct TarEntry<'a> {
    /// The entry's name, with no leading `./` or `/` and no trailing `/`.
    pub name: String,
    pub kind: TarKind<'a>,
}

pub(super) enum TarKind<'a> {
    /// The file's data and, unless the file is sparse, its position and length in the tar.
    File(&'a mut dyn Read, Option<(u64, u64)>),
    Folder,
    /// Holds the name of the link's target.
    HardLink(String),
    Symlink(String),
    Other,
}

impl Unpacker<'_> {
    /// Reads a tar. The manifest of a saved image can come last, so members that may be layers are
    /// read at the end.
    pub(super) fn tar(
        &mut self,
        path: &str,
        data: &mut dyn Read,
        window: Option<Window<'_>>,
        depth: u32,
    ) -> Result<()> {
        let spooled = OnceCell::new();
        let (mut parts, mut links) = (BTreeMap::new(), BTreeMap::new());
        let has_end = each_entry(self.budget, path, data, &mut |TarEntry { name, kind }| {
            let inner = format!("{path}!{name}");
            match kind {
                TarKind::File(data, range) => {
                    let in_place = window.zip(range).map(|(it, (start, len))| it.part(start, len));
                    if !image::may_be_part(&name) || parts.contains_key(&name) {
                        return self.member(&inner, data, in_place, depth);
                    }
                    let part = match (in_place, spooled.get()) {
                        (Some(part), _) => part,
                        (None, Some(file)) => spool::append(file, &inner, data)?,
                        (None, None) => {
                            let file = spool::new()?;
                            spool::append(spooled.get_or_init(|| file), &inner, data)?
                        }
                    };
                    parts.insert(name, part);
                }
                TarKind::HardLink(target) | TarKind::Symlink(target)
                    if image::may_be_part(&name) =>
                {
                    links.insert(name, target);
                }
                TarKind::HardLink(target) => {
                    (self.visit)(ScannedFile::HardLink(inner, format!("{path}!{target}")))
                }
                _ => {}
            }
            Ok(())
        })?;
        // Nothing else shows that a tar was cut between two members.
        if !has_end {
            return Err(unreadable(path, &"the tar has no end marker"));
        }
        self.parts(path, parts, &links, depth)
    }

    /// Reads the images that `parts` make up, and then each part that is not a layer of one.
    pub(super) fn parts(
        &mut self,
        path: &str,
        mut parts: image::Parts<'_>,
        links: &BTreeMap<String, String>,
        depth: u32,
    ) -> Result<()> {
        let images = image::images(path, &mut parts, links)?;
        for image in &images {
            let tag = if images.len() > 1 { format!("!{}", image.name) } else { String::new() };
            self.layers(&format!("{path}{tag}"), image, depth)?;
        }
        for (name, part) in parts {
            self.member(&format!("{path}!{name}"), &mut BufReader::new(part), Some(part), depth)?;
        }
        Ok(())
    }
}

/// Reads `data` to its end. Says whether the tar had its end marker.
pub(super) fn each_entry(
    budget: &Budget,
    path: &str,
    data: &mut dyn Read,
    visit: &mut dyn FnMut(TarEntry<'_>) -> Result<()>,
) -> Result<bool> {
    let fault = |cause: std::io::Error| unreadable(path, &cause);
    let (allowance, is_at_end) = (Cell::new(LARGEST_HEADER), Cell::new(false));
    let mut tar = tar::Archive::new(Counted(&mut *data, |count| {
        is_at_end.set(count == 0);
        let left = allowance.get().checked_sub(count);
        let too_long = || Error::new(Code::BinaryInvalid, "a tar header is larger than 1 MiB");
        left.map(|left| allowance.set(left)).ok_or_else(too_long)
    }));
    for entry in tar.entries().map_err(fault)? {
        let mut entry = entry.map_err(fault)?;
        budget.add_members(1)?;
        budget.expect(entry.size())?;
        allowance.set(u64::MAX);
        let name = normal(&String::from_utf8_lossy(&entry.path_bytes()));
        let target =
            String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
        let (kind, range) =
            (entry.header().entry_type(), (entry.raw_file_position(), entry.size()));
        if name.contains("GNUSparseFile.") {
            return Err(unreadable(path, &format_args!("`{name}` is a sparse file in pax format")));
        }
        if kind.is_gnu_sparse() {
            let data = &mut budget.metered(&mut entry);
            visit(TarEntry { name, kind: TarKind::File(data, None) })?;
            drain(path, data)?;
        } else {
            let kind = match kind {
                tar::EntryType::Directory => TarKind::Folder,
                tar::EntryType::Link => TarKind::HardLink(normal(&target)),
                tar::EntryType::Symlink if target.starts_with('/') => {
                    TarKind::Symlink(normal(&target))
                }
                tar::EntryType::Symlink => TarKind::Symlink(normal(&format!("{name}/../{target}"))),
                _ if range.1 > 0 => TarKind::File(&mut entry, Some(range)),
                _ => TarKind::Other,
            };
            visit(TarEntry { name, kind })?;
            drain(path, &mut entry)?;
        }
        allowance.set(LARGEST_HEADER);
    }
    let has_end = !is_at_end.get();
    // A blanked header looks like the end marker, and would hide every member after it.
    if codec::has_more(&mut BufReader::new(data)).map_err(fault)? {
        return Err(unreadable(path, &"the tar goes on after its end marker"));
    }
    Ok(has_end)
}

/// A name without `.`, `..` and empty parts.
pub(super) fn normal(name: &str) -> String {
    let mut parts = Vec::new();
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}
