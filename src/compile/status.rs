//! How far a compilation has come, for another thread to report.

use std::fmt;
use std::sync::Mutex;

use crate::error::some_of;
use crate::sys::lock;

/// More than this many running sources are counted, not named.
const NAMED: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct Status(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    total: usize,
    left: usize,
    /// The source of each running step, the oldest first.
    running: Vec<String>,
}

impl Status {
    /// Starts the count. Of `total` sources, `left` are not in the cache and must be compiled.
    pub(super) fn start(&self, total: usize, left: usize) {
        *lock(&self.0) = Counts { total, left, running: Vec::new() };
    }

    pub(super) fn running(&self, source: String, step: impl FnOnce()) {
        lock(&self.0).running.push(source.clone());
        step();
        let running = &mut lock(&self.0).running;
        if let Some(at) = running.iter().rposition(|other| *other == source) {
            running.remove(at);
        }
    }

    pub(super) fn finish_one(&self) {
        lock(&self.0).left -= 1;
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { total, left, running } = &*lock(&self.0);
        write!(f, "{} of {total} sources done", total - left)?;
        let mut sources: Vec<&str> = Vec::new();
        for source in running {
            if !sources.contains(&source.as_str()) {
                sources.push(source);
            }
        }
        if !sources.is_empty() {
            write!(f, "; compiling {}", some_of(sources, NAMED))?;
        }
        Ok(())
    }
}
