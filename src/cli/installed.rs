//! Which package installed a file, from pip's RECORD files and from conda-meta.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;

use super::unpack::base_name;
use crate::sys::files;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Package {
    pub name: String,
    pub version: String,
}

#[derive(Default)]
pub(super) struct InstalledPackages {
    owners: HashMap<PathBuf, Rc<Package>>,
    searched: HashSet<PathBuf>,
}

#[derive(Deserialize)]
struct CondaRecord {
    name: String,
    version: String,
    files: Vec<String>,
}

/// Whether a path, which may lead into an archive, is that of a package's list of files.
pub(super) fn is_file_list(path: &str) -> bool {
    let folder = path.rsplit(['/', '!']).nth(1);
    path.ends_with(".dist-info/RECORD") || (folder == Some("conda-meta") && path.ends_with(".json"))
}

impl InstalledPackages {
    /// Adds a package's list of files. An invalid list is ignored, and its files are then reported
    /// under their own names.
    pub fn add_list(&mut self, path: &str, bytes: &[u8]) {
        let path = key(path);
        let Some((folder, root)) = path.parent().and_then(|it| Some((it, it.parent()?))) else {
            return;
        };
        let text = String::from_utf8_lossy(bytes);
        let folder = folder.file_name().unwrap_or_default().to_string_lossy();
        let wheel = folder.strip_suffix(".dist-info").and_then(|stem| stem.split_once('-'));
        let (package, files) = if let Some((name, version)) = wheel {
            // Each line is `path,hash,size`, and only the path can hold a comma.
            let file = |line: &str| Some(line.rsplitn(3, ',').nth(2)?.trim_matches('"').to_owned());
            let package = Package { name: name.replace('_', "-"), version: version.to_owned() };
            (package, text.lines().filter_map(file).collect())
        } else if let Ok(CondaRecord { name, version, files }) = serde_json::from_str(&text) {
            (Package { name, version }, files)
        } else {
            return;
        };
        let package = Rc::new(package);
        for file in files {
            let file = key(&root.join(file).to_string_lossy());
            // A conda package can have a RECORD too, but conda stays the owner, since the user
            // updates it with conda.
            if wheel.is_none() || !self.owners.contains_key(&file) {
                self.owners.insert(file, Rc::clone(&package));
            }
        }
    }

    /// The package that installed a file, or else the package archive that contains the file.
    pub fn holder(&mut self, path: &str) -> Option<Package> {
        const PACKAGES: [&str; 4] = [".whl", ".conda", ".tar.bz2", ".tgz"];
        self.owner(path).or_else(|| {
            let mut archives = path.rmatch_indices('!').map(|(at, _)| &path[..at]);
            let archive = archives.find(|it| PACKAGES.iter().any(|ending| it.ends_with(ending)))?;
            Some(Package { name: base_name(archive).to_owned(), version: String::new() })
        })
    }

    /// Looks for file lists in every folder above the file, so that checking a part of an
    /// environment works.
    pub fn owner(&mut self, path: &str) -> Option<Package> {
        let real = Path::new(path).canonicalize().ok();
        let on_disk = [std::path::absolute(path).ok().filter(|_| real.is_some()), real];
        for folder in on_disk.iter().flatten().flat_map(|file| file.ancestors().skip(1)) {
            if !self.searched.insert(folder.to_owned()) {
                continue;
            }
            let mut wheels = files::list(folder);
            wheels.retain(|it| it.extension().is_some_and(|ending| ending == "dist-info"));
            let records = wheels.iter().map(|wheel| wheel.join("RECORD"));
            let mut lists: Vec<_> =
                records.chain(files::list(&folder.join("conda-meta"))).collect();
            lists.sort();
            for list in lists.iter().filter(|list| list.is_file()) {
                self.add_list(&list.to_string_lossy(), &files::read(list).unwrap_or_default());
            }
        }
        let spellings = on_disk.iter().flatten().map(|it| key(&it.to_string_lossy()));
        let owner = spellings.chain([key(path)]).find_map(|file| self.owners.get(&file));
        owner.map(|package| Package::clone(package))
    }
}

/// Normalises a path: archives become folders, and `..` is resolved.
pub(super) fn key(path: &str) -> PathBuf {
    let mut key = PathBuf::new();
    for part in Path::new(&path.replace('!', "/")).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = key.pop(),
            _ => key.push(part),
        }
    }
    key
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.name, self.version).trim_end())
    }
}
