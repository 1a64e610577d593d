//! The names of all the files below a folder. While those names stay the same, any `#include` finds
//! the same file there, even one whose name a macro computes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::stamp::size_and_time;
use crate::hash::Key;
use crate::sys::{files, real_path};

/// Listing more entries than this takes about as long as running the preprocessor.
const MOST_ENTRIES: usize = 100_000;

pub(super) struct Tree {
    pub digest: u128,
    /// Each folder that was listed, the root first.
    pub folders: Vec<PathBuf>,
    /// The names of hidden folders and of folders of build output. Such folders change all the
    /// time, so they are not listed, and the digest does not cover the files in them.
    pub skipped: BTreeSet<OsString>,
    by_size_and_time: OnceLock<BTreeMap<u128, Vec<PathBuf>>>,
}

impl Tree {
    /// `None` if the folder holds too many files.
    pub fn of(root: &Path) -> Option<Tree> {
        let (mut key, mut count, mut folders) = (Key::new("tree"), 0, Vec::new());
        let (mut to_list, mut linked) = (vec![root.to_owned()], BTreeSet::new());
        let mut skipped = BTreeSet::new();
        while let Some(folder) = to_list.pop() {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let mut entries: Vec<_> =
                entries.filter_map(|it| Some((it.file_name(), it.file_type().ok()?))).collect();
            count += entries.len();
            if count > MOST_ENTRIES {
                return None;
            }
            entries.sort_by(|one, other| one.0.cmp(&other.0));
            key.text("/");
            for (name, kind) in entries {
                key.bytes(name.as_encoded_bytes());
                if kind.is_file() {
                    continue;
                }
                let path = folder.join(&name);
                if name.as_encoded_bytes().starts_with(b".") || path.join("CACHEDIR.TAG").exists() {
                    skipped.insert(name);
                    continue;
                }
                if kind.is_symlink()
                    && let Ok(target) = fs::read_link(&path)
                {
                    key.bytes(target.as_os_str().as_encoded_bytes()).number(path.exists().into());
                }
                if kind.is_dir() || (path.is_dir() && linked.insert(real_path(&path))) {
                    to_list.push(path);
                }
            }
            folders.push(folder);
        }
        Some(Tree { digest: key.finish(), folders, skipped, by_size_and_time: OnceLock::new() })
    }

    /// The files that have this size and modification time. Their paths start from the root.
    pub fn files_with(&self, wanted: u128) -> &[PathBuf] {
        let index = self.by_size_and_time.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for path in self.folders.iter().flat_map(|folder| files::list(folder)) {
                if let Ok(metadata) = path.metadata()
                    && metadata.is_file()
                    && let Ok(name) = path.strip_prefix(&self.folders[0])
                {
                    index.entry(size_and_time(&metadata)).or_default().push(name.to_owned());
                }
            }
            index
        });
        index.get(&wanted).map_or(&[], Vec::as_slice)
    }
}
