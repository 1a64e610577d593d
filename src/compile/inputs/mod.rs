//! Deciding whether the preprocessor can be skipped, because it would read the same text again.
//!
//! The files that it read must have the same contents, and each `#include` must find the same file.
//! If every included name is a literal, no file may have appeared or vanished at any path that such
//! a name could mean. If a macro computes a name, fatbin does not expand it, and instead requires
//! the search folders to hold exactly the same file names as before. In any other case the
//! preprocessor runs.

mod scan;
mod search;
mod snapshot;
mod stamp;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use scan::scan;
pub(super) use search::Search;
use snapshot::{Header, Snapshot, folder_of};
pub(super) use stamp::{Stamp, as_debuggers_see};
use tree::Tree;

use super::cached_job::CachedJob;
use super::job::Job;
use super::paths::PathMap;
use crate::error::Result;
use crate::hash::Key;
use crate::sys::{files, lock, real_path};

/// A placeholder for an input whose path is unknown. No such file can exist, so the result is not cached,
/// and Cargo runs the script on every build.
pub(super) const UNKNOWN_INPUT: &str = "Cargo.toml/file-read-by-the-assembler";

/// The files that went into a result, and a digest of their contents and of the include search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inputs {
    state: u128,
    /// The portable path of each file, one a line.
    files: String,
}

impl Inputs {
    pub fn parse(text: &str) -> Option<Self> {
        let (state, files) = text.split_once('\n')?;
        Some(Inputs { state: u128::from_str_radix(state, 16).ok()?, files: files.to_owned() })
    }
}

impl fmt::Display for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}\n{}", self.state, self.files)
    }
}

/// Values by key, each computed once however many threads ask for it.
struct Memo<V>(Mutex<BTreeMap<String, Arc<OnceLock<V>>>>);

impl<V: Clone> Memo<V> {
    /// Threads that ask for the same key wait for the first. Other keys are not held up.
    fn get(&self, key: &str, compute: &dyn Fn() -> V) -> V {
        let cell = Arc::clone(lock(&self.0).entry(key.to_owned()).or_default());
        cell.get_or_init(compute).clone()
    }
}

/// Reads each file once in a build, however many sources include it.
pub(super) struct InputChecker {
    pub package_dir: PathBuf,
    out_dir: PathBuf,
    /// The stamp of a file that was written before any input was read, which marks the start of the
    /// build. The system clock would not do, because it runs ahead of the clock that stamps files.
    start: Option<Stamp>,
    headers: Memo<Option<Arc<Header>>>,
    snapshots: Memo<Option<Arc<Snapshot>>>,
    trees: Memo<Option<Arc<Tree>>>,
    watched: Mutex<BTreeSet<PathBuf>>,
}

/// The current state of the files that a compiler read.
struct InputState {
    /// A digest of that state. `None` if it cannot prove that the compiler would read the same text
    /// again, as when a file uses `__TIME__`.
    state: Option<u128>,
    snapshots: [Arc<Snapshot>; 2],
    trees: Vec<Arc<Tree>>,
    /// What Cargo must watch besides the files that were read: `#pragma once` copies of those
    /// files, and the user's folders.
    also_watched: Vec<PathBuf>,
}

impl InputChecker {
    /// `job` can be any job of the build.
    pub fn new(package_dir: &Path, job: &Job) -> Result<Self> {
        let marker = job.output.with_extension("start");
        files::write(&marker, &[])?;
        Ok(InputChecker {
            package_dir: package_dir.to_owned(),
            out_dir: job.out_dir.clone(),
            start: Stamp::of(&marker),
            headers: Memo(Mutex::default()),
            snapshots: Memo(Mutex::default()),
            trees: Memo(Mutex::default()),
            watched: Mutex::default(),
        })
    }

    /// The digest of a file's contents. The path is absolute, or relative to the package.
    pub fn digest(&self, file: &str) -> Option<u128> {
        self.header(file).map(|header| header.digest)
    }

    /// Whether the command line, or any of the user's own `files`, mentions `.incbin` or
    /// `.include`.
    pub fn has_assembler_input(&self, files: &[String], search: &Search) -> bool {
        let mut own = files.iter().filter(|file| !search.is_system(file));
        search.command_line.has_assembler_input
            || own.any(|file| self.header(file).is_some_and(|it| it.scan.has_assembler_input))
    }

    /// nvcc's depfile also lists the names in `#line` directives. This removes each such name that
    /// is not a real file.
    pub fn without_line_names(&self, files: Vec<String>) -> Vec<String> {
        let headers: Vec<_> = files.iter().map(|file| self.header(file)).collect();
        let is_line_name = |file: &str| {
            let mut names = headers.iter().flatten().flat_map(|header| &header.scan.line_names);
            names.any(|name| {
                Path::new(file).file_name() == Path::new(&name.replace("\\\\", "\\")).file_name()
            })
        };
        let is_kept =
            |(file, header): &(String, &Option<_>)| header.is_some() || !is_line_name(file);
        files.into_iter().zip(&headers).filter(is_kept).map(|(file, _)| file).collect()
    }

    /// Checks the inputs of a cache entry. If none has changed, records the files for Cargo to
    /// watch, and returns them.
    pub fn confirm(&self, inputs: &Inputs, cached: &CachedJob) -> Option<Vec<String>> {
        let files: Vec<String> =
            inputs.files.lines().map(|file| cached.paths.local(file)).collect();
        let now = self.input_state(&files, cached).filter(|now| now.state == Some(inputs.state))?;
        self.watch(&now);
        Some(files)
    }

    /// Records the files that a compiler has just read, for Cargo to watch. Returns `None` if the
    /// result must not be cached, as when a file changed while the compiler ran.
    pub fn record(&self, files: &[String], cached: &CachedJob) -> Option<Inputs> {
        let Some(input_state) = self.input_state(files, cached) else {
            lock(&self.watched).extend(files.iter().map(|file| self.package_dir.join(file)));
            return None;
        };
        self.watch(&input_state);
        let state =
            input_state.state.filter(|_| !files.is_empty() && self.is_settled(&input_state))?;
        let portable: Vec<String> = files.iter().map(|file| cached.paths.portable(file)).collect();
        Some(Inputs { state, files: portable.join("\n") })
    }

    /// The files that were read, and the user's folders in which a new header would matter.
    pub fn into_watched(self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut lock(&self.watched))
    }

    fn watch(&self, input_state: &InputState) {
        let is_new = |snapshot: &&Arc<Snapshot>| !snapshot.is_watched.swap(true, Ordering::Relaxed);
        let files =
            input_state.snapshots.iter().filter(is_new).flat_map(|snapshot| &snapshot.files);
        lock(&self.watched).extend(files.chain(&input_state.also_watched).cloned());
    }

    /// Whether every file and folder that was looked at is as it was when the build began.
    fn is_settled(&self, input_state: &InputState) -> bool {
        let is_old = |stamp: Option<Stamp>| {
            stamp.zip(self.start).is_some_and(|(it, start)| it.precedes(&start))
        };
        let is_old_entry =
            |path: &Path| is_old(path.symlink_metadata().ok().map(|own| Stamp::from(&own)));
        // Renaming a folder or repointing a symlink changes both it and the folder that holds it. The
        // folders above OUT_DIR change all the time, and cannot be replaced during a build.
        let stays = |step: &PathBuf| {
            self.out_dir.starts_with(step)
                || is_old_entry(step)
                || step.parent().is_some_and(|it| is_old(Stamp::of(it)))
        };
        let snapshots = || input_state.snapshots.iter();
        let folders = input_state
            .trees
            .iter()
            .flat_map(|tree| &tree.folders)
            .filter(|it| !self.out_dir.starts_with(it));
        snapshots()
            .flat_map(|it| &it.checked_paths)
            .chain(folders)
            .all(|path| is_old(Stamp::of(path)))
            && snapshots().flat_map(|it| it.route()).all(stays)
    }

    fn header(&self, file: &str) -> Option<Arc<Header>> {
        self.headers.get(file, &|| Header::read(&self.package_dir.join(file)).map(Arc::new))
    }

    /// `None` if one of the files cannot be read.
    fn input_state(&self, files: &[String], cached: &CachedJob) -> Option<InputState> {
        let (job, search, paths) = (cached.job, &cached.toolchain.search, &cached.paths);
        // Most sources include the same few hundred system headers, which therefore share a snapshot.
        let (system, own): (Vec<&str>, Vec<&str>) =
            files.iter().map(String::as_str).partition(|file| search.is_system(file));
        let snapshots =
            [self.snapshot(&own, search, paths)?, self.snapshot(&system, search, paths)?];
        let mut state = Key::new("inputs");
        state.number(snapshots[0].state).number(snapshots[1].state);
        let mut can_vouch = !snapshots.iter().any(|snapshot| snapshot.reads_clock);

        let mut own_folders: Vec<&str> = own.iter().map(|file| folder_of(file)).collect();
        own_folders.dedup();
        let (mut trees, mut own_trees) = (Vec::new(), BTreeMap::new());
        if snapshots.iter().any(|snapshot| snapshot.is_computed) {
            let headers: Vec<_> = own.iter().filter_map(|file| self.header(file)).collect();
            let scans = || headers.iter().map(|header| &header.scan).chain([&search.command_line]);
            can_vouch &= !scans().any(|scan| scan.has_outside_path);
            let searched = search.own.iter().chain(&search.system).map(String::as_str);
            for folder in searched.chain(own_folders.iter().copied()) {
                let tree = self
                    .trees
                    .get(folder, &|| Tree::of(&self.package_dir.join(folder)).map(Arc::new));
                can_vouch &= tree.is_some();
                state.number(tree.as_ref().map_or(0, |tree| tree.digest));
                if !search.system.iter().any(|system| system == folder) {
                    own_trees.extend(tree.clone().map(|tree| (folder, tree)));
                }
                trees.extend(tree);
            }
            let skipped: BTreeSet<_> = trees.iter().flat_map(|tree| &tree.skipped).collect();
            can_vouch &= !skipped
                .iter()
                .any(|name| scans().any(|scan| scan.mentions(name.as_encoded_bytes())));
        }

        let mut also_watched = Vec::new();
        let mut copies = BTreeSet::new();
        for (file, copy) in self.copies(&snapshots, &own_trees) {
            copies.insert(format!("{}\n{}", paths.portable(file), paths.portable(&copy)));
            also_watched.push(self.package_dir.join(copy));
        }
        state.text(&Vec::from_iter(copies).join("\n"));

        // Watch a header's folder only if it is inside the package. Any other could be large, or
        // change for unrelated reasons.
        let package = real_path(&self.package_dir).unwrap_or_default();
        let in_package =
            |folder: &PathBuf| real_path(folder).is_some_and(|real| real.starts_with(&package));
        let mut folders: Vec<PathBuf> =
            own_folders.iter().map(|it| self.package_dir.join(it)).filter(in_package).collect();
        folders.extend(self.package_dir.join(&job.source).parent().map(Path::to_owned));
        folders.extend(search.own.iter().map(|folder| self.package_dir.join(folder)));
        folders.retain(|folder| folder.is_dir() && !files::holds(folder, &self.out_dir));
        also_watched.extend(folders);
        Some(InputState {
            state: can_vouch.then(|| state.finish()),
            snapshots,
            trees,
            also_watched,
        })
    }

    /// Pairs each `#pragma once` header that was read with each copy of it.
    ///
    /// gcc skips a file that has the size, modification time and contents of such a header, and leaves
    /// that file out of the depfile. So the result depends on which files are copies. The snapshots list
    /// the files that a literal `#include` can name. A macro can name any file in `own_trees`.
    fn copies<'a>(
        &self,
        snapshots: &'a [Arc<Snapshot>],
        own_trees: &BTreeMap<&str, Arc<Tree>>,
    ) -> Vec<(&'a str, String)> {
        let mut copies = Vec::new();
        for (size_and_time, file) in snapshots.iter().flat_map(|snapshot| &snapshot.read_once) {
            let mut alike = BTreeSet::new();
            for snapshot in snapshots {
                alike.extend(
                    snapshot.by_size_and_time.get(size_and_time).cloned().unwrap_or_default(),
                );
            }
            for (folder, tree) in own_trees {
                for name in tree.files_with(*size_and_time) {
                    alike.insert(Path::new(folder).join(name).display().to_string());
                }
            }
            for other in alike {
                if other != *file && self.digest(&other) == self.digest(file) {
                    copies.push((file.as_str(), other));
                }
            }
        }
        copies
    }

    fn snapshot(&self, files: &[&str], search: &Search, paths: &PathMap) -> Option<Arc<Snapshot>> {
        let mut key = Key::new("snapshot");
        key.number(search.key).number(paths.is_renamed().into()).number(paths.key());
        let take = || Snapshot::take(self, files, search, paths).map(Arc::new);
        self.snapshots.get(&key.text(&files.join("\n")).finish().to_string(), &take)
    }
}
