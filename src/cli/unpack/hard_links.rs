//! The files that the hard links of a container image stand for.
//!
//! A hard link is to the file that had its target's name when the link was unpacked. That file may be
//! in a lower layer, and whatever later happens to the name leaves the link as it is.

use std::collections::{BTreeMap, HashMap};

use super::setup::{LONGEST_PATH, MOST_LINKS};
use super::tars::{TarEntry, TarKind};

/// The index of a layer and the number of an entry in it, which sort in the order of unpacking.
pub(super) type Position = (usize, usize);

/// The names that hard links give to the file at each position.
pub(super) type LinkNames = BTreeMap<Position, Vec<String>>;

/// Every entry of every layer.
#[derive(Default)]
pub(super) struct HardLinks(BTreeMap<Position, Entry>);

struct Entry {
    name: String,
    kind: Kind,
    /// No later layer replaces or removes the entry.
    is_visible: bool,
}

enum Kind {
    File,
    HardLink(String),
    Symlink(String),
    Other,
}

/// The entries that have been unpacked so far, by their paths without symlinks.
type Tree<'a> = HashMap<String, (Position, &'a Entry)>;

impl HardLinks {
    pub fn add(&mut self, position: Position, entry: &TarEntry<'_>, is_visible: bool) {
        // No system takes a longer path, so cutting it only bounds memory.
        let cut = |name: &str| name.chars().take(LONGEST_PATH).collect::<String>();
        let kind = match &entry.kind {
            TarKind::File(..) => Kind::File,
            TarKind::HardLink(target) => Kind::HardLink(cut(target)),
            TarKind::Symlink(target) => Kind::Symlink(cut(target)),
            TarKind::Folder | TarKind::Other => Kind::Other,
        };
        self.0.insert(position, Entry { name: cut(&entry.name), kind, is_visible });
    }

    /// Replays the unpacking. Returns the names under which each file has yet to be read, and the name
    /// and target of each dangling link. A link to a visible file of its own layer is not read again.
    pub fn resolve(&self) -> (LinkNames, Vec<(&str, &str)>) {
        let (mut names, mut dangling, mut tree) = (LinkNames::new(), Vec::new(), Tree::new());
        for (&position, entry) in &self.0 {
            let mut unpacked = (position, entry);
            if let Kind::HardLink(target) = &entry.kind {
                let Some(&(source, file)) = tree.get(&real_name(&tree, target)) else {
                    if entry.is_visible {
                        dangling.push((entry.name.as_str(), target.as_str()));
                    }
                    continue;
                };
                let is_read = file.is_visible && source.0 == position.0;
                if entry.is_visible && matches!(file.kind, Kind::File) && !is_read {
                    names.entry(source).or_default().push(entry.name.clone());
                }
                unpacked = (source, file);
            }
            tree.insert(real_name(&tree, &entry.name), unpacked);
        }
        (names, dangling)
    }
}

/// Resolves the symlinks among the folders of `name`, such as `lib` where it leads to `usr/lib`.
fn real_name(tree: &Tree<'_>, name: &str) -> String {
    let mut name = name.to_owned();
    for _ in 0..MOST_LINKS {
        let resolved = name.match_indices('/').find_map(|(end, _)| {
            let Kind::Symlink(folder) = &tree.get(&name[..end])?.1.kind else { return None };
            Some(format!("{folder}{}", &name[end..]))
        });
        match resolved {
            Some(path) if path.len() < LONGEST_PATH => name = path.trim_start_matches('/').into(),
            _ => break,
        }
    }
    name
}
