//! Where the time went, for FATBIN_TIMINGS.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::job::Job;
use crate::host::lock;

/// What one tool did. The time is `None` for a cache hit.
type Use = (&'static str, Option<Duration>);

/// A unit's source, and the arch if the work was for one alone.
type Row = (String, Option<String>);

#[derive(Default)]
pub(super) struct Timings(Mutex<BTreeMap<Row, Vec<Use>>>);

impl Timings {
    pub fn add(
        &self,
        job: &Job,
        out_dir: &Path,
        arch: Option<String>,
        tool: &'static str,
        time: Option<Duration>,
    ) {
        let source = format!("{} in {}", job.name(out_dir), job.unit);
        lock(&self.0).entry((source, arch)).or_default().push((tool, time));
    }

    /// A line for each source and arch that took any time, then the totals.
    pub fn report(&self, sources: usize, unchanged: usize, elapsed: Duration) -> String {
        let (mut lines, mut totals) = (Vec::new(), BTreeMap::new());
        for ((source, arch), uses) in &*lock(&self.0) {
            let mut parts = Vec::new();
            for (tool, time) in uses {
                let (runs, hits, total) = totals.entry(*tool).or_insert((0, 0, Duration::ZERO));
                *if time.is_some() { runs } else { hits } += 1;
                *total += time.unwrap_or_default();
                parts.push(format!("{tool} {}", time.map_or("cached".to_owned(), seconds)));
            }
            let arch = arch.as_ref().map(|arch| format!(" [{arch}]")).unwrap_or_default();
            lines.push(format!("{source}{arch}: {}", parts.join(", ")));
        }
        for (tool, (runs, hits, total)) in totals {
            lines.push(format!("{tool}: {runs} run in {}, {hits} cached", seconds(total)));
        }
        lines.push(format!(
            "{unchanged} of {sources} sources unchanged; compiled in {}",
            seconds(elapsed)
        ));
        lines.join("\n")
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f32())
}
