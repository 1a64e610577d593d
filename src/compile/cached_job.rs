//! A job's whole output in the cache, which is used if the files that it read have not changed.

use std::path::{MAIN_SEPARATOR_STR, Path};
use std::time::Duration;

use super::cache::{Cache, CacheEntry};
use super::inputs::InputChecker;
use super::job::{Job, OutputKind};
use super::paths::PathMap;
use super::signatures;
use super::timings::Timing;
use super::toolchain::{Route, Toolchain};
use crate::arch::{FileFacts, Signatures};
use crate::error::Result;
use crate::hash::Key;
use crate::sys::files;

pub(super) struct CachedJob<'a> {
    pub job: &'a Job,
    pub toolchain: &'a Toolchain,
    pub paths: PathMap,
    pub cache: &'a Cache,
    pub checker: &'a InputChecker,
}

/// A job whose output has been written.
#[derive(Default)]
pub(super) struct Done {
    /// The source and the headers that were read.
    pub read: Vec<String>,
    /// What its tools printed, which the cache keeps.
    pub messages: String,
    /// fatbin's own warnings. They apply only to this run, so they are not cached.
    pub warnings: Vec<String>,
    /// The cache keys of the output and of its steps.
    pub keys: Vec<u128>,
    pub facts: FileFacts,
    pub timings: Vec<Timing>,
}

impl<'a> CachedJob<'a> {
    pub fn new(
        job: &'a Job,
        toolchain: &'a Toolchain,
        cache: &'a Cache,
        checker: &'a InputChecker,
    ) -> Self {
        let paths =
            PathMap::of(job, &checker.package_dir, &toolchain.search, toolchain.records_paths);
        CachedJob { job, toolchain, paths, cache, checker }
    }

    /// The job's cache key. It includes the source's text, so that undoing an edit gives a hit.
    fn key(&self) -> Option<u128> {
        let mut key = Key::new("source");
        key.number(self.toolchain.identity?.whole).number(self.paths.key());
        key.number((self.toolchain.route == Route::Steps).into()).text(&self.job.module_id);
        key.number(self.job.serves_by_ptx.into()).number(self.job.reads_signatures.into());
        if self.toolchain.route != Route::Steps && self.paths.has_build_output() {
            // A plain call renames nothing, so `__FILE__` would tell one project the paths of another.
            // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out.
            let target = self.job.out_dir.ancestors().nth(4).unwrap_or(&self.job.out_dir);
            key.bytes(target.as_os_str().as_encoded_bytes());
        }
        key.number(self.checker.digest(&self.job.source.to_string_lossy())?);
        Some(key.finish())
    }

    /// Writes the job's output from the cache. `None` if there is no entry, or an input has
    /// changed.
    pub fn restore(&self) -> Result<Option<Done>> {
        let Some(key) = self.key() else { return Ok(None) };
        let Some(CacheEntry { inputs: Some(inputs), messages, files }) = self.cache.get(key) else {
            return Ok(None);
        };
        let [output, step_keys, facts] = &files[..] else { return Ok(None) };
        let facts = FileFacts::parse(&String::from_utf8_lossy(facts));
        let (Some(facts), Some(read)) = (facts, self.checker.confirm(&inputs, self)) else {
            return Ok(None);
        };
        files::write(&self.job.output, output)?;
        let step_keys = step_keys.as_chunks().0.iter().map(|bytes| u128::from_le_bytes(*bytes));
        let (messages, keys) = (self.paths.local(&messages), step_keys.chain([key]).collect());
        Ok(Some(Done { read, messages, keys, facts, ..Done::default() }))
    }

    /// Caches the output that was just made from the files `read`.
    pub fn save(&self, read: &[String], mut done: Done) -> Result<Done> {
        let inputs = self.checker.record(read, self);
        if let Some(key) = self.key()
            && inputs.is_some()
            && self.toolchain.is_unchanged(self.cache)
        {
            let step_keys = done.keys.iter().flat_map(|key| key.to_le_bytes()).collect();
            let files = vec![
                files::read(&self.job.output)?,
                step_keys,
                done.facts.to_string().into_bytes(),
            ];
            let messages = self.paths.portable_text(&done.messages);
            self.cache.put(key, &CacheEntry { inputs, messages, files });
            done.keys.push(key);
        }
        Ok(Done { read: read.to_vec(), ..done })
    }

    /// Whether the job's host code may use `.incbin` or `.include`, which make the assembler read
    /// files. `read` lists the job's source and headers.
    pub fn has_assembler_input(&self, read: &[String]) -> bool {
        self.job.output_kind != OutputKind::Fatbin
            && self.checker.has_assembler_input(read, &self.toolchain.search)
    }

    /// Reads the signatures from cicc's C for one arch. The result is empty unless the job belongs
    /// to a module with `bindings`.
    pub fn device_signatures(&self, code: &Path) -> Result<Signatures> {
        if !self.job.reads_signatures || self.job.output_kind != OutputKind::Fatbin {
            return Ok(Signatures::default());
        }
        signatures::of_device_code(code, &|file| self.is_system(file))
    }

    /// Whether a path from a line marker names a header of the toolkit or the system.
    pub fn is_system(&self, file: &str) -> bool {
        let file = self.paths.local(file).replace('/', MAIN_SEPARATOR_STR);
        self.toolchain.search.is_system(&file) || self.toolchain.search.is_toolkits(&file)
    }

    /// How long one arch took when this source was last compiled, whatever has changed since.
    pub fn last_time(&self) -> Option<Duration> {
        let millis = self.cache.get_number(self.history_key("time"))?;
        Some(Duration::from_millis(millis.try_into().ok()?))
    }

    pub fn remember_time(&self, time: Duration) {
        self.cache.put_number(self.history_key("time"), time.as_millis());
    }

    /// The most memory that a compiler took in the last build that compiled this source.
    pub fn last_peak(&self) -> Option<u64> {
        self.cache.get_number(self.history_key("memory"))?.try_into().ok()
    }

    pub fn remember_peak(&self, bytes: u64) {
        self.cache.put_number(self.history_key("memory"), bytes.into());
    }

    fn history_key(&self, subject: &str) -> u128 {
        Key::new(subject).text(&self.job.module_id).finish()
    }
}
