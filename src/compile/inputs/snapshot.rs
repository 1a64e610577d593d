//! The state of a set of files, and of every path at which their `#include` lines could find a
//! file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::scan::{Scan, scan};
use super::search::{Search, inside};
use super::stamp::size_and_time;
use super::{InputChecker, as_debuggers_see};
use crate::compile::paths::PathMap;
use crate::hash::{Key, digest};
use crate::sys::real_path;

pub(super) fn folder_of(file: &str) -> &str {
    file.rsplit_once(['/', '\\']).map_or(".", |(folder, _)| folder)
}

/// A source or a header.
pub(super) struct Header {
    pub digest: u128,
    pub scan: Scan,
}

impl Header {
    pub fn read(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        Some(Header { digest: digest(&bytes), scan: scan(&bytes) })
    }
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub state: u128,
    /// One of the files, or the command line, may ask for a file by a computed name.
    pub is_computed: bool,
    pub reads_clock: bool,
    /// The files that were read and may have `#pragma once`, each with its size and modification
    /// time.
    pub read_once: Vec<(u128, String)>,
    /// Every file that was read or that a literal name could mean, by its size and modification
    /// time.
    pub by_size_and_time: BTreeMap<u128, BTreeSet<String>>,
    /// Files and folders that must not have changed while the compiler ran.
    pub checked_paths: BTreeSet<PathBuf>,
    route: OnceLock<BTreeSet<PathBuf>>,
    /// The files for Cargo to watch.
    pub files: Vec<PathBuf>,
    pub is_watched: AtomicBool,
}

impl Snapshot {
    /// `None` if one of the files cannot be read.
    pub fn take(
        checker: &InputChecker,
        files: &[&str],
        search: &Search,
        paths: &PathMap,
    ) -> Option<Self> {
        let package = &checker.package_dir;
        let headers: Vec<_> =
            files.iter().map(|file| checker.header(file)).collect::<Option<_>>()?;
        let (mut snapshot, mut state) = (Snapshot::default(), Key::new("snapshot"));
        for (file, header) in files.iter().zip(&headers) {
            state.number(header.digest);
            let size_and_time = as_debuggers_see(&package.join(file));
            if paths.recorded.is_some() {
                state.number(size_and_time);
            }
            if header.scan.skips_copies {
                snapshot.read_once.push((size_and_time, file.to_string()));
            }
            snapshot.by_size_and_time.entry(size_and_time).or_default().insert(file.to_string());
            snapshot.files.push(package.join(file));
        }
        let scans = || headers.iter().map(|header| &header.scan).chain([&search.command_line]);
        snapshot.is_computed = scans().any(|scan| scan.is_computed);
        snapshot.reads_clock = scans().any(|scan| scan.reads_clock);

        let read: BTreeSet<&str> = files.iter().copied().collect();
        for candidate in candidates(files, &headers, search) {
            let path = package.join(&candidate);
            let Some(found) = fs::metadata(&path).ok().filter(|found| found.is_file()) else {
                // The file may have been deleted after the compiler looked, so its folder must not
                // have changed during the build.
                let is_users =
                    !search.is_system(&candidate) && !checker.out_dir.starts_with(path.parent()?);
                snapshot.checked_paths.extend(
                    path.parent().filter(|folder| is_users && folder.is_dir()).map(Path::to_owned),
                );
                continue;
            };
            state.text(&paths.portable(&candidate));
            if !read.contains(candidate.as_str()) {
                // gcc may list a header by its real path, which still exists after a symlink to it
                // is repointed. So the symlink's target is part of the state.
                state.text(&paths.portable(&real_name(&candidate, package)));
                snapshot
                    .by_size_and_time
                    .entry(size_and_time(&found))
                    .or_default()
                    .insert(candidate);
            }
            snapshot.checked_paths.insert(path);
        }
        snapshot.checked_paths.extend(snapshot.files.iter().cloned());

        snapshot.state = state.finish();
        Some(snapshot)
    }

    /// The folders and symlinks on the way to `checked_paths`, which must not have been replaced.
    pub fn route(&self) -> &BTreeSet<PathBuf> {
        self.route.get_or_init(|| {
            let mut route = BTreeSet::new();
            for path in &self.checked_paths {
                add_route(path, &mut route);
            }
            route
        })
    }
}

/// Every path at which a literal name could be looked for. The order does not depend on where the
/// package or `OUT_DIR` is.
fn candidates(files: &[&str], headers: &[Arc<Header>], search: &Search) -> Vec<String> {
    let join = |folder: &str, name: &str| {
        let path =
            if Path::new(name).has_root() { name.to_owned() } else { format!("{folder}/{name}") };
        if cfg!(windows) { path.replace('/', "\\") } else { path }
    };
    let folders = || search.own.iter().chain(&search.system);
    let scans =
        files.iter().map(|file| folder_of(file)).zip(headers.iter().map(|header| &header.scan));
    let (mut candidates, mut names) = (Vec::new(), BTreeSet::new());
    for (folder, scan) in scans.chain([(".", &search.command_line)]) {
        for name in &scan.names {
            names.insert(name.text.as_str());
            candidates.extend(name.is_local.then(|| join(folder, &name.text)));
        }
    }
    // The assembler's files are found on the search path too, and no scan has their names.
    names.extend(files.iter().flat_map(|file| folders().filter_map(|folder| inside(file, folder))));
    candidates.extend(folders().flat_map(|folder| names.iter().map(|name| join(folder, name))));
    candidates
}

/// A file's path with symlinks resolved. A path that is relative to the package stays relative.
fn real_name(file: &str, package: &Path) -> String {
    let real = real_path(&package.join(file)).unwrap_or_default();
    let from_package =
        real_path(package).filter(|_| Path::new(file).is_relative()).and_then(|package| {
            let mut ancestors = package.ancestors().enumerate();
            ancestors.find_map(|(up, folder)| {
                Some(format!("{}{}", "../".repeat(up), real.strip_prefix(folder).ok()?.display()))
            })
        });
    from_package.unwrap_or_else(|| real.display().to_string())
}

/// Adds every folder and symlink through which `path` is reached.
fn add_route(path: &Path, route: &mut BTreeSet<PathBuf>) {
    for step in path.ancestors() {
        if !route.insert(step.to_owned()) {
            return;
        }
        // A symlink loop ends this recursion too: the path grows until `read_link` fails.
        if let (Ok(target), Some(parent)) = (fs::read_link(step), step.parent()) {
            add_route(&parent.join(target), route);
        }
    }
}
