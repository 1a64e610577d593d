//! The files that a container sees. Layers are read from the top down, so that a file which a later
//! layer replaces or removes is never judged.

use std::collections::HashSet;
use std::io::{BufReader, Read};

use super::budget::Budget;
use super::hard_links::{HardLinks, LinkNames, Position};
use super::image::ContainerImage;
use super::spool::{self, Window};
use super::tars::{TarEntry, TarKind, each_entry};
use super::{Format, ImageSetup, Unpacker, read_up_to, unreadable};
use crate::cli::scan::ScannedFile;
use crate::error::Result;
use crate::hash::fingerprint;
use crate::read::SNIFF_LEN;

/// The names that some layers hide in the layers below them. They are kept as fingerprints, which
/// bounds memory.
#[derive(Default)]
struct Mask {
    files: HashSet<u128>,
    /// Folders whose contents are hidden.
    folders: HashSet<u128>,
}

fn key(name: &str) -> u128 {
    fingerprint(name.as_bytes())
}

impl Mask {
    fn add(&mut self, entry: &TarEntry<'_>) {
        let (folder, base) = entry.name.rsplit_once('/').unwrap_or(("", &entry.name));
        if base == ".wh..wh..opq" {
            self.folders.insert(key(folder));
            return;
        }
        let hidden = match base.strip_prefix(".wh.") {
            Some(removed) => key(format!("{folder}/{removed}").trim_start_matches('/')),
            None => key(&entry.name),
        };
        self.files.insert(hidden);
        if !matches!(entry.kind, TarKind::Folder) && !entry.name.is_empty() {
            self.folders.insert(hidden);
        }
    }

    fn hides(&self, name: &str) -> bool {
        // No system has a longer path, and this keeps the work linear.
        let ends = name.match_indices('/').map(|(end, _)| end).take_while(|&end| end < 4096);
        let mut folders = ends.chain([0]).map(|end| key(&name[..end]));
        self.files.contains(&key(name)) || folders.any(|folder| self.folders.contains(&folder))
    }
}

impl Unpacker<'_> {
    pub(super) fn layers(
        &mut self,
        path: &str,
        image: &ContainerImage<Window<'_>>,
        depth: u32,
    ) -> Result<()> {
        let mut above = Mask::default();
        let mut setup = ImageSetup::new(path, image.config.clone());
        let mut links = HardLinks::default();
        for (index, &layer) in image.layers.iter().enumerate().rev() {
            let mut own = Mask::default();
            each_in_layer(self.budget, path, (index, layer), &mut |position, entry| {
                own.add(&entry);
                let is_visible = !above.hides(&entry.name);
                links.add(position, &entry, is_visible);
                if is_visible { self.visible(&mut setup, entry, depth) } else { Ok(()) }
            })?;
            above.files.extend(own.files);
            above.folders.extend(own.folders);
        }
        let (names, dangling) = links.resolve();
        self.linked_files(&mut setup, image, names, depth)?;
        for (name, target) in dangling {
            let link = format!("{path}!{name}");
            let what = format!("no layer has `{target}`, to which this is a hard link");
            self.found(&link, Err(unreadable(&link, &what)));
        }
        (self.visit)(ScannedFile::Image(Box::new(setup)));
        Ok(())
    }

    /// Reads the file at each of these positions under each of the names that hard links give it.
    fn linked_files(
        &mut self,
        setup: &mut ImageSetup,
        image: &ContainerImage<Window<'_>>,
        mut names: LinkNames,
        depth: u32,
    ) -> Result<()> {
        let (path, budget) = (&setup.path.clone(), self.budget);
        while let Some((&(index, _), _)) = names.last_key_value() {
            let mut wanted = names.split_off(&(index, 0));
            each_in_layer(budget, path, (index, image.layers[index]), &mut |position, entry| {
                let (Some(names), TarKind::File(data, _)) = (wanted.remove(&position), entry.kind)
                else {
                    return Ok(());
                };
                let file = spool::copy(path, data)?;
                for name in names {
                    let data = &mut budget.metered(BufReader::new(spool::whole(path, &file)?));
                    self.visible(setup, TarEntry { name, kind: TarKind::File(data, None) }, depth)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Reads an entry that the container sees.
    fn visible(
        &mut self,
        setup: &mut ImageSetup,
        mut entry: TarEntry<'_>,
        depth: u32,
    ) -> Result<()> {
        let start = setup.note(&mut entry)?;
        let path = format!("{}!{}", setup.path, entry.name);
        if let TarKind::HardLink(target) = &entry.kind {
            (self.visit)(ScannedFile::HardLink(path.clone(), format!("{}!{target}", setup.path)));
        }
        let TarKind::File(data, _) = entry.kind else { return Ok(()) };
        let unpacker = &mut Unpacker { budget: self.budget, visit: self.visit, is_in_image: true };
        unpacker.member(&path, &mut start.as_slice().chain(data), None, depth)
    }
}

/// Visits the entries of the layer with that index.
fn each_in_layer(
    budget: &Budget,
    path: &str,
    (index, layer): (usize, Window<'_>),
    visit: &mut dyn FnMut(Position, TarEntry<'_>) -> Result<()>,
) -> Result<()> {
    let start = read_up_to(path, &mut { layer }, SNIFF_LEN as u64)?;
    let mut stored = BufReader::new(layer);
    let plain: Box<dyn Read> = match Format::of("", &start) {
        Format::Compressed(codec) => codec.decoder(&mut stored),
        // An empty layer is an end marker alone.
        Format::Other if start.iter().all(|&byte| byte == 0) => Box::new(stored),
        Format::Tar => Box::new(stored),
        _ => return Err(unreadable(path, &"a layer is not a tar")),
    };
    let mut count = 0;
    // Some tools write layers with no end marker, so a missing one is not taken for damage.
    each_entry(budget, path, &mut budget.metered(plain), &mut |entry| {
        count += 1;
        visit((index, count), entry)
    })
    .map(drop)
}
