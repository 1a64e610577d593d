//! One source as the cache knows it: its whole output, behind the check of its headers.

use std::path::Path;
use std::time::Duration;

use super::cache::Entry;
use super::context::Context;
use super::files;
use super::job::{Job, Product};
use super::place::Place;
use super::session::Session;
use super::toolchain::{Route, Toolchain};
use crate::error::Result;
use crate::fingerprint::{Key, fingerprint};

pub(super) struct Source<'a> {
    pub job: &'a Job,
    pub toolchain: &'a Toolchain,
    pub place: Place,
    /// Sets its anonymous and static symbols apart from those of every other source in a program.
    pub module_id: String,
}

impl<'a> Source<'a> {
    pub fn new(session: &Session, job: &'a Job, toolchain: &'a Toolchain) -> Self {
        let out_dir = &session.cargo.out_dir;
        let is_generated = job.source.starts_with(out_dir)
            || toolchain.search.own().iter().any(|folder| Path::new(folder).starts_with(out_dir))
            || job.args.iter().any(|arg| Path::new(arg).starts_with(out_dir));
        let place = if toolchain.records_paths {
            Place::recording(&session.compiler.package_dir, is_generated.then_some(out_dir))
        } else if is_generated {
            Place::renaming(out_dir)
        } else {
            Place::default()
        };
        Source { job, toolchain, place, module_id: module_id(session, job) }
    }

    /// The source's own text is in the key, so that going back to an earlier one is a hit.
    pub fn key(&self, context: &Context) -> Option<u128> {
        let mut key = Key::new("source");
        key.number(self.toolchain.identity?.whole).number(self.place.recorded.unwrap_or(0));
        key.number((self.toolchain.route == Route::Steps).into()).text(&self.module_id);
        key.number(context.checker.digest(&self.job.source.to_string_lossy())?);
        Some(key.finish())
    }

    /// Writes the output if nothing has changed, and returns the warnings that came with it.
    pub fn restore(&self, context: &Context) -> Result<Option<String>> {
        let entry = self.key(context).and_then(|key| context.session.cache.get(key));
        let Some(Entry { inputs: Some(inputs), messages, files }) = entry else { return Ok(None) };
        let is_unchanged =
            || context.checker.confirm(&inputs, &self.toolchain.search, &self.place).is_some();
        let Some(output) = files.first().filter(|_| is_unchanged()) else { return Ok(None) };
        files::write(&self.job.output, output)?;
        Ok(Some(self.place.local(&messages)))
    }

    /// Keeps the output that was just made from the files `read`, and has Cargo watch them.
    pub fn save(&self, context: &Context, read: &[String], messages: &str) -> Result<()> {
        let inputs = context.checker.record(read, &self.toolchain.search, &self.place);
        if let Some(key) =
            self.key(context).filter(|_| inputs.is_some() && self.toolchain.is_unchanged())
        {
            let (messages, files) =
                (self.place.portable_text(messages), vec![files::read(&self.job.output)?]);
            context.session.cache.put(key, &Entry { inputs, messages, files });
        }
        Ok(())
    }

    /// How long one arch took when this source was last compiled, whatever has changed since.
    pub fn last_time(&self, session: &Session) -> Option<Duration> {
        let millis = session.cache.get_number(self.history_key())?;
        Some(Duration::from_millis(millis.try_into().ok()?))
    }

    pub fn remember_time(&self, session: &Session, time: Duration) {
        session.cache.put_number(self.history_key(), time.as_millis());
    }

    fn history_key(&self) -> u128 {
        Key::new("time").text(&self.module_id).finish()
    }
}

/// In the shape of nvcc's own, which is made from the absolute path.
fn module_id(session: &Session, job: &Job) -> String {
    let Session { host, cargo, .. } = session;
    // A device link finds its inputs by their ids, and a program can hold two incompatible releases
    // of one package.
    let version = host.unwatched_var("CARGO_PKG_VERSION").unwrap_or_default().to_string_lossy();
    let series = version.split('.').enumerate().find(|(_, number)| *number != "0");
    let series = series.filter(|_| job.product == Product::Relocatable);
    let series =
        series.map(|(position, number)| format!("{position}.{number}")).unwrap_or_default();
    let path = Place::renaming(&cargo.out_dir).portable(&job.source.to_string_lossy());
    let hash = fingerprint([&*cargo.package, &series, &job.unit, &path].join("\n").as_bytes());
    let name = job.source.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("_{:08x}_{}_{name}_{:08x}", hash as u32, name.len(), (hash >> 32) as u32)
}
