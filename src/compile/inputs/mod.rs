//! The check in front of the compilers: would the preprocessor read the same again?
//!
//! The files that it read must have the same contents. It must also find the same files, so every
//! place where it could look for a name that they mention must be as full or as empty as it was.

mod memo;
mod scan;
mod snapshot;
mod stamp;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(super) use snapshot::Search;
use snapshot::{Header, Snapshot};
pub(super) use stamp::{Stamp, as_debuggers_see};

use self::memo::Memo;
use super::job::Job;
use super::paths::PathMap;
use crate::error::Result;
use crate::hash::Key;
use crate::sys::{files, lock};

/// The files that went into a result, and the state that they and their surroundings were in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inputs {
    state: u128,
    /// One a line, in their portable spelling.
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

/// Reads each file once in a build, however many sources include it.
pub(super) struct InputChecker {
    pub package_dir: PathBuf,
    out_dir: PathBuf,
    watched: Mutex<BTreeSet<PathBuf>>,
    /// Of a file written before any other was read. The system's clock runs ahead of the one that
    /// stamps files, so it would not do.
    start: Option<Stamp>,
    headers: Memo<Option<Arc<Header>>>,
    snapshots: Memo<Option<Arc<Snapshot>>>,
}

impl InputChecker {
    pub fn new(package_dir: &Path, job: &Job) -> Result<Self> {
        let marker = job.output.with_extension("start");
        files::remove(&marker)?;
        files::write(&marker, &[])?;
        Ok(InputChecker {
            package_dir: package_dir.to_owned(),
            out_dir: job.out_dir.clone(),
            watched: Mutex::default(),
            start: Stamp::of(&marker),
            headers: Memo::new(),
            snapshots: Memo::new(),
        })
    }

    /// Of a file's contents, by its absolute path or its path from the package.
    pub fn digest(&self, file: &str) -> Option<u128> {
        self.header(file).map(|header| header.digest)
    }

    /// Whether a file can change what is compiled from it without changing itself.
    pub fn is_volatile(&self, file: &str) -> bool {
        self.header(file).is_none_or(|header| header.scan.is_volatile)
    }

    /// If nothing has changed, has Cargo watch the files and returns them.
    pub fn confirm(
        &self,
        inputs: &Inputs,
        search: &Search,
        paths: &PathMap,
    ) -> Option<Vec<String>> {
        let files: Vec<String> = inputs.files.lines().map(|file| paths.local(file)).collect();
        let snapshots =
            self.snapshot(&files, search, paths).filter(|now| state_of(now) == inputs.state)?;
        snapshots.iter().for_each(|snapshot| snapshot.watch(&self.watched));
        Some(files)
    }

    /// Has Cargo watch the files that a compiler has just read. Returns `None` if its result must not
    /// be used again on their word: they may have changed under it, or it read the clock.
    pub fn record(&self, files: &[String], search: &Search, paths: &PathMap) -> Option<Inputs> {
        let Some(snapshots) = self.snapshot(files, search, paths) else {
            lock(&self.watched).extend(files.iter().map(|file| self.package_dir.join(file)));
            return None;
        };
        snapshots.iter().for_each(|snapshot| snapshot.watch(&self.watched));
        let is_sound = |snapshot: &Arc<Snapshot>| {
            !snapshot.is_volatile && snapshot.witnesses.iter().all(|path| self.is_settled(path))
        };
        let portable: Vec<String> = files.iter().map(|file| paths.portable(file)).collect();
        (!files.is_empty() && snapshots.iter().all(is_sound))
            .then(|| Inputs { state: state_of(&snapshots), files: portable.join("\n") })
    }

    /// Whether a file, and the link to it if it is one, are as they were when the build began.
    fn is_settled(&self, path: &Path) -> bool {
        let is_old = |stamp: Stamp| self.start.is_some_and(|start| stamp.precedes(&start));
        path.symlink_metadata().is_ok_and(|own| {
            is_old(Stamp::from(&own)) && (!own.is_symlink() || Stamp::of(path).is_some_and(is_old))
        })
    }

    pub fn into_watched(self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut lock(&self.watched))
    }

    fn header(&self, file: &str) -> Option<Arc<Header>> {
        let read = || Header::read(&self.package_dir.join(file)).map(Arc::new);
        self.headers.get(file, &read)
    }

    /// Most sources include the same few hundred system headers, which are therefore surveyed apart.
    fn snapshot(
        &self,
        files: &[String],
        search: &Search,
        paths: &PathMap,
    ) -> Option<[Arc<Snapshot>; 2]> {
        let (mut system, mut own): (Vec<&str>, Vec<&str>) =
            files.iter().map(String::as_str).partition(|file| search.is_system(file));
        // A name from a macro could be any of them.
        if own.iter().any(|file| self.header(file).is_some_and(|header| header.scan.is_indirect)) {
            own.append(&mut system);
        }
        let of = |files: &[&str]| {
            let mut key = Key::new("snapshot");
            key.number(search.key)
                .number(paths.is_renamed().into())
                .number(paths.recorded.unwrap_or(0))
                .text(&files.join("\n"));
            let take = || Snapshot::take(self, files, search, paths).map(Arc::new);
            self.snapshots.get(&key.finish().to_string(), &take)
        };
        Some([of(&own)?, of(&system)?])
    }
}

fn state_of([own, system]: &[Arc<Snapshot>; 2]) -> u128 {
    Key::new("inputs").number(own.state).number(system.state).finish()
}
