//! The state of some files, and of every place where the preprocessor could look on their behalf.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};

use super::scan::{Scan, scan};
use super::{InputChecker, as_debuggers_see};
use crate::compile::paths::PathMap;
use crate::hash::{Key, digest};
use crate::sys::files;
use crate::sys::{lock, real_path};

/// Where a compiler looks for headers, and what its command line makes it look for.
#[derive(Debug, Default)]
pub(crate) struct Search {
    /// From flags and variables.
    own: Vec<String>,
    /// The toolkit's and the host compiler's.
    system: Vec<String>,
    /// Of `-D` and `-include`.
    command_line: Scan,
    /// Tells the searches of one build apart.
    pub(super) key: u128,
}

impl Search {
    /// `directives` says in source text what the command line says.
    pub fn new(own: Vec<String>, mut system: Vec<String>, directives: &str) -> Self {
        // gcc lists a system header by its real path if that is shorter.
        for index in 0..system.len() {
            let real = real_path(system[index].as_ref()).map(|path| path.display().to_string());
            system.extend(real.filter(|real| !system.contains(real)));
        }
        let key = Key::new(directives).text(&own.join("\n")).text(&system.join("\n")).finish();
        Search { own, system, command_line: scan(directives.as_bytes()), key }
    }

    pub fn own(&self) -> &[String] {
        &self.own
    }

    pub(super) fn is_system(&self, file: &str) -> bool {
        let is_under =
            |folders: &[String]| folders.iter().any(|folder| inside(file, folder).is_some());
        is_under(&self.system) && !is_under(&self.own)
    }
}

fn inside<'a>(file: &'a str, folder: &str) -> Option<&'a str> {
    file.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/')
}

fn folder_of(file: &str) -> &str {
    file.rsplit_once(['/', '\\']).map_or(".", |(folder, _)| folder)
}

/// A source or a header.
pub(super) struct Header {
    pub digest: u128,
    len: u64,
    pub scan: Scan,
}

impl Header {
    pub fn read(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        Some(Header { digest: digest(&bytes), len: bytes.len() as u64, scan: scan(&bytes) })
    }
}

pub(super) struct Snapshot {
    pub state: u128,
    pub is_volatile: bool,
    /// Files and folders that must not have changed while the compiler ran.
    pub witnesses: Vec<PathBuf>,
    watched: Vec<PathBuf>,
    is_watched: Once,
}

impl Snapshot {
    /// `None` if one of the files cannot be read.
    pub fn take(
        checker: &InputChecker,
        files: &[&str],
        search: &Search,
        paths: &PathMap,
    ) -> Option<Self> {
        let (package, out_dir) = (&checker.package_dir, &checker.out_dir);
        let headers: Vec<_> =
            files.iter().map(|file| checker.header(file)).collect::<Option<_>>()?;
        let mut state = Key::new("survey");
        let mut watched = Vec::new();
        let mut lookups = Lookups::default();
        lookups.add(".", &search.command_line, false);
        for (file, header) in files.iter().zip(&headers) {
            state.number(header.digest);
            if paths.recorded.is_some() {
                state.number(as_debuggers_see(&package.join(file)));
            }
            watched.push(package.join(file));
            lookups.add(folder_of(file), &header.scan, !search.is_system(file));
            // The name by which it was found may have been put together by macros.
            let folders = search.own.iter().chain(&search.system);
            lookups.names.extend(folders.filter_map(|folder| inside(file, folder)));
        }

        let mut witnesses = watched.clone();
        let mut folders: Vec<PathBuf> = search.own.iter().map(|own| package.join(own)).collect();
        let read: BTreeSet<&str> = files.iter().copied().collect();
        for (file, is_own) in lookups.places(search) {
            let path = package.join(&file);
            let Some(found) = fs::metadata(&path).ok().filter(|found| found.is_file()) else {
                let nearest = || path.ancestors().find(|folder| folder.is_dir());
                folders.extend(is_own.then(nearest).flatten().map(Path::to_owned));
                continue;
            };
            state.text(&paths.portable(&file));
            if read.contains(file.as_str()) {
                continue;
            }
            // `#pragma once` skips a copy of a file that it has seen, and gcc then does not list it.
            let is_twin = |header: &Arc<Header>| {
                header.len == found.len() && checker.digest(&file) == Some(header.digest)
            };
            if headers.iter().any(is_twin) {
                state.text("twin");
                watched.push(path.clone());
            }
            witnesses.push(path);
        }

        folders.dedup();
        for folder in folders.into_iter().filter(|folder| folder.is_dir()) {
            if !files::holds(&folder, out_dir) {
                witnesses.push(folder.clone());
                watched.push(folder);
            }
        }
        let is_volatile =
            search.command_line.is_volatile || headers.iter().any(|header| header.scan.is_volatile);
        Some(Snapshot {
            state: state.finish(),
            is_volatile,
            witnesses,
            watched,
            is_watched: Once::new(),
        })
    }

    pub fn watch(&self, all: &Mutex<BTreeSet<PathBuf>>) {
        self.is_watched.call_once(|| lock(all).extend(self.watched.iter().cloned()));
    }
}

/// What the preprocessor could look for, and where.
#[derive(Default)]
struct Lookups<'a> {
    /// On the search path.
    names: BTreeSet<&'a str>,
    /// Beside the file that names them, and whether that file is the user's.
    local: Vec<(&'a str, &'a str, bool)>,
    /// Folders of the user's in which any of the names could be looked for.
    open: BTreeSet<&'a str>,
}

impl<'a> Lookups<'a> {
    fn add(&mut self, folder: &'a str, scan: &'a Scan, is_own: bool) {
        for name in &scan.names {
            self.names.insert(&name.text);
            if name.is_local {
                self.local.push((folder, &name.text, is_own));
            }
        }
        if is_own && scan.is_indirect {
            self.open.insert(folder);
        }
    }

    /// Each path, and whether it is beside a file of the user's. The order does not depend on where
    /// the package or `OUT_DIR` is.
    fn places(&self, search: &Search) -> Vec<(String, bool)> {
        let join = |folder: &str, name: &str| {
            if name.starts_with('/') { name.to_owned() } else { format!("{folder}/{name}") }
        };
        let mut places: Vec<_> =
            self.local.iter().map(|&(folder, name, is_own)| (join(folder, name), is_own)).collect();
        let mut everywhere = |folder: &str, is_own| {
            places.extend(self.names.iter().map(|name| (join(folder, name), is_own)));
        };
        self.open.iter().for_each(|folder| everywhere(folder, true));
        search.own.iter().chain(&search.system).for_each(|folder| everywhere(folder, false));
        places
    }
}
