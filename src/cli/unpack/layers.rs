//! The files that a container sees. Layers are read from the top down, so that a file which a later
//! layer replaces or removes is never judged.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Read};

use super::image::ContainerImage;
use super::spool::Window;
use super::tars::{TarEntry, TarKind, each_entry};
use super::{Format, ImageSetup, Unpacker, read_up_to, unreadable};
use crate::cli::scan::ScannedFile;
use crate::error::Result;
use crate::hash::fingerprint;
use crate::read::SNIFF_LEN;

/// What some layers hide of those below them. Names are kept as fingerprints, which bounds memory.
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
        for &layer in image.layers.iter().rev() {
            let mut own = Mask::default();
            // Hidden files that a hard link keeps alive, with the link's name.
            let mut linked = HashMap::new();
            self.layer(&mut setup, layer, depth, &mut |entry| {
                own.add(entry);
                if above.hides(&entry.name) {
                    return None;
                }
                if let TarKind::HardLink(target) = &entry.kind
                    && above.hides(target)
                {
                    linked.entry(key(target)).or_insert_with(|| entry.name.clone());
                }
                Some(entry.name.clone())
            })?;
            if !linked.is_empty() {
                self.layer(&mut setup, layer, depth, &mut |entry| {
                    linked.remove(&key(&entry.name))
                })?;
            }
            above.files.extend(own.files);
            above.folders.extend(own.folders);
        }
        (self.visit)(ScannedFile::Image(Box::new(setup)));
        Ok(())
    }

    /// Reads each file for which `visible_name` gives a name.
    fn layer(
        &mut self,
        setup: &mut ImageSetup,
        layer: Window<'_>,
        depth: u32,
        visible_name: &mut dyn FnMut(&TarEntry<'_>) -> Option<String>,
    ) -> Result<()> {
        let path = &setup.path.clone();
        let start = read_up_to(path, &mut { layer }, SNIFF_LEN as u64)?;
        let mut stored = BufReader::new(layer);
        let plain: Box<dyn Read> = match Format::of("", &start) {
            Format::Compressed(codec) => codec.decoder(&mut stored),
            // An empty layer is an end marker alone.
            Format::Other if start.iter().all(|&byte| byte == 0) => Box::new(stored),
            Format::Tar => Box::new(stored),
            _ => return Err(unreadable(path, &"a layer is not a tar")),
        };
        let budget = self.budget;
        // Some tools write layers with no end marker. The tar around a layer shows if it was cut.
        let mut visit = |mut entry: TarEntry<'_>| {
            let Some(name) = visible_name(&entry) else { return Ok(()) };
            match (setup.note(&name, &mut entry)?, entry.kind) {
                (false, TarKind::File(data, _)) => {
                    self.member(&format!("{path}!{name}"), data, None, depth)
                }
                _ => Ok(()),
            }
        };
        each_entry(budget, path, &mut budget.metered(plain), &mut visit).map(drop)
    }
}
