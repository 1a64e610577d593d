//! The check in front of the compilers: would the preprocessor read the same again?
//!
//! The files that it read must have the same contents. It must also find the same files, so every
//! place where it could look for a name that they mention must be as full or as empty as it was.

pub(super) mod rule;
mod scan;
mod stamp;
mod survey;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(super) use stamp::{Stamp, as_debuggers_see};
pub(super) use survey::Search;
use survey::{Header, Survey};

use super::files;
use super::memo::Memo;
use super::place::Place;
use super::session::Session;
use crate::error::Result;
use crate::fingerprint::Key;

/// The files that went into a result, and the state that they and their surroundings were in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Inputs {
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
pub(super) struct Checker<'a> {
    session: &'a Session,
    /// Of a file written before any other was read. The system's clock runs ahead of the one that
    /// stamps files, so it would not do.
    start: Option<Stamp>,
    headers: Memo<Option<Arc<Header>>>,
    surveys: Memo<Option<Arc<Survey>>>,
}

impl<'a> Checker<'a> {
    pub fn new(session: &'a Session) -> Result<Self> {
        let marker = session.cargo.work_dir(".start");
        files::remove(&marker)?;
        files::write(&marker, &[])?;
        Ok(Checker {
            session,
            start: Stamp::of(&marker),
            headers: Memo::new(),
            surveys: Memo::new(),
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
    pub fn confirm(&self, inputs: &Inputs, search: &Search, place: &Place) -> Option<Vec<String>> {
        let files: Vec<String> = inputs.files.lines().map(|file| place.local(file)).collect();
        let surveys =
            self.survey(&files, search, place).filter(|now| state_of(now) == inputs.state)?;
        surveys.iter().for_each(|survey| survey.watch(&self.session.host));
        Some(files)
    }

    /// Has Cargo watch the files that a compiler has just read. Returns `None` if its result must not
    /// be used again on their word: they may have changed under it, or it read the clock.
    pub fn record(&self, files: &[String], search: &Search, place: &Place) -> Option<Inputs> {
        let Session { host, compiler, .. } = self.session;

        let Some(surveys) = self.survey(files, search, place) else {
            files.iter().for_each(|file| host.watch(&compiler.package_dir.join(file)));
            return None;
        };
        surveys.iter().for_each(|survey| survey.watch(host));
        let is_sound = |survey: &Arc<Survey>| {
            !survey.is_volatile && survey.witnesses.iter().all(|path| self.is_settled(path))
        };
        let portable: Vec<String> = files.iter().map(|file| place.portable(file)).collect();
        (!files.is_empty() && surveys.iter().all(is_sound))
            .then(|| Inputs { state: state_of(&surveys), files: portable.join("\n") })
    }

    /// Whether a file, and the link to it if it is one, are as they were when the build began.
    fn is_settled(&self, path: &Path) -> bool {
        let is_old = |stamp: Stamp| self.start.is_some_and(|start| stamp.precedes(&start));
        path.symlink_metadata().is_ok_and(|own| {
            is_old(Stamp::from(&own)) && (!own.is_symlink() || Stamp::of(path).is_some_and(is_old))
        })
    }

    fn header(&self, file: &str) -> Option<Arc<Header>> {
        let read = || Header::read(&self.session.compiler.package_dir.join(file)).map(Arc::new);
        self.headers.get(file, &read)
    }

    /// Most sources include the same few hundred system headers, which are therefore surveyed apart.
    fn survey(&self, files: &[String], search: &Search, place: &Place) -> Option<[Arc<Survey>; 2]> {
        let (mut system, mut own): (Vec<&str>, Vec<&str>) =
            files.iter().map(String::as_str).partition(|file| search.is_system(file));
        // A name from a macro could be any of them.
        if own.iter().any(|file| self.header(file).is_some_and(|header| header.scan.is_indirect)) {
            own.append(&mut system);
        }
        let of = |files: &[&str]| {
            let mut key = Key::new("survey");
            key.number(search.key)
                .number(place.is_renamed().into())
                .number(place.recorded.unwrap_or(0))
                .text(&files.join("\n"));
            let take = || Survey::take(self, files, search, place).map(Arc::new);
            self.surveys.get(&key.finish().to_string(), &take)
        };
        Some([of(&own)?, of(&system)?])
    }
}

fn state_of([own, system]: &[Arc<Survey>; 2]) -> u128 {
    Key::new("inputs").number(own.state).number(system.state).finish()
}
