//! Where the time went, for FATBIN_TIMINGS.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::job::Job;
use crate::host::lock;

/// What one tool did.
struct Use {
    /// A unit's source, and the arch if the work was for one alone.
    subject: String,
    tool: &'static str,
    /// `None` for a cache hit.
    time: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Timings(Mutex<Vec<Use>>);

impl Timings {
    pub fn add(
        &self,
        job: &Job,
        out_dir: &Path,
        arch: Option<&str>,
        tool: &'static str,
        time: Option<Duration>,
    ) {
        let arch = arch.map(|arch| format!(" [{arch}]")).unwrap_or_default();
        let subject = format!("{} in {}{arch}", job.name(out_dir), job.unit);
        lock(&self.0).push(Use { subject, tool, time });
    }

    /// A line for each source and arch that took any work, then the totals.
    pub fn report(&self, sources: usize, unchanged: usize, elapsed: Duration) -> String {
        let mut uses = lock(&self.0);
        uses.sort_by(|one, other| one.subject.cmp(&other.subject));
        let (mut text, mut tools) = (String::new(), Vec::new());
        for row in uses.chunk_by(|one, other| one.subject == other.subject) {
            let mut parts = Vec::new();
            for Use { tool, time, .. } in row {
                parts.push(format!("{tool} {}", time.map_or("cached".to_owned(), seconds)));
                if !tools.contains(tool) {
                    tools.push(tool);
                }
            }
            text += &format!("{}: {}\n", row[0].subject, parts.join(", "));
        }
        for tool in tools {
            let (mut runs, mut hits, mut total) = (0, 0, Duration::ZERO);
            for Use { time, .. } in uses.iter().filter(|other| other.tool == tool) {
                *if time.is_some() { &mut runs } else { &mut hits } += 1;
                total += time.unwrap_or_default();
            }
            text += &format!("{tool}: {runs} run in {}, {hits} cached\n", seconds(total));
        }
        format!(
            "{text}{unchanged} of {sources} sources unchanged; compiled in {}",
            seconds(elapsed)
        )
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f32())
}
