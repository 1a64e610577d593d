//! The files that the hard links of a container image stand for.
//!
//! A hard link is to the file that had its target's name when the link was unpacked. That file may be
//! in a lower layer, and whatever later happens to the name leaves the link as it is.

use std::collections::BTreeMap;

use super::layers::key;
use super::setup::{LONGEST_PATH, MOST_LINKS};
use super::tars::{TarEntry, TarKind};

/// The index of a layer and the number of an entry in it, which sort in the order of unpacking.
pub(super) type Position = (usize, usize);

/// The names that hard links give to the file at each position.
pub(super) type LinkNames = BTreeMap<Position, Vec<String>>;

#[derive(Default)]
pub(super) struct HardLinks {
    /// Every entry of every layer, by the fingerprint of its name.
    entries: BTreeMap<(u128, Position), Node>,
    /// The position, the name and the target of each hard link that the container sees.
    visible: Vec<(Position, String, String)>,
}

enum Node {
    File { is_visible: bool },
    HardLink(String),
    Symlink(String),
    Other,
}

impl HardLinks {
    pub fn add(&mut self, position: Position, entry: &TarEntry<'_>, is_visible: bool) {
        // No system takes a longer path, so cutting it only bounds memory.
        let cut = |name: &str| name.chars().take(LONGEST_PATH).collect::<String>();
        let node = match &entry.kind {
            TarKind::File(..) => Node::File { is_visible },
            TarKind::HardLink(target) => Node::HardLink(cut(target)),
            TarKind::Symlink(target) => Node::Symlink(cut(target)),
            TarKind::Folder | TarKind::Other => Node::Other,
        };
        if is_visible && let Node::HardLink(target) = &node {
            self.visible.push((position, cut(&entry.name), target.clone()));
        }
        self.entries.insert((key(&entry.name), position), node);
    }

    /// The names under which each file has yet to be read, and each link that leads nowhere with its
    /// target. Like any tar's, a layer's links to a file that it shows add nothing.
    pub fn resolve(&self) -> (LinkNames, Vec<(&str, &str)>) {
        let (mut names, mut dangling) = (LinkNames::new(), Vec::new());
        for (link, name, target) in &self.visible {
            match self.follow(target.clone(), *link) {
                Some((file, Node::File { is_visible })) if !is_visible || file.0 != link.0 => {
                    names.entry(file).or_default().push(name.clone());
                }
                Some(_) => {}
                None => dangling.push((name.as_str(), target.as_str())),
            }
        }
        (names, dangling)
    }

    fn follow(&self, mut name: String, mut before: Position) -> Option<(Position, &Node)> {
        for _ in 0..MOST_LINKS {
            name = match self.latest(&name, before) {
                Some((position, Node::HardLink(target))) => {
                    before = position;
                    target.clone()
                }
                Some(found) => return Some(found),
                // One of the folders may be a symlink, as `lib` is to `usr/lib`.
                None => name.match_indices('/').find_map(|(end, _)| {
                    let (_, Node::Symlink(folder)) = self.latest(&name[..end], before)? else {
                        return None;
                    };
                    let name = format!("{folder}{}", &name[end..]);
                    (name.len() < LONGEST_PATH).then(|| name.trim_start_matches('/').to_owned())
                })?,
            };
        }
        None
    }

    fn latest(&self, name: &str, before: Position) -> Option<(Position, &Node)> {
        let name = key(name);
        let ((_, position), node) =
            self.entries.range((name, (0, 0))..(name, before)).next_back()?;
        Some((*position, node))
    }
}
