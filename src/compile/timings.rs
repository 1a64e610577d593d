//! Where the time went, for FATBIN_TIMINGS.

use std::time::Duration;

use super::job::Job;

/// One run of one tool.
pub(super) struct Timing {
    /// A unit's source, and the arch if the work was for one alone.
    subject: String,
    tool: &'static str,
    /// `None` for a cache hit.
    time: Option<Duration>,
}

impl Timing {
    pub fn new(job: &Job, arch: Option<&str>, tool: &'static str, time: Option<Duration>) -> Self {
        let arch = arch.map(|arch| format!(" [{arch}]")).unwrap_or_default();
        Timing { subject: format!("{} in {}{arch}", job.name(), job.unit), tool, time }
    }
}

/// A line for each source and arch that took any work, then the totals.
pub(super) fn report(
    mut timings: Vec<Timing>,
    sources: usize,
    unchanged: usize,
    elapsed: Duration,
) -> String {
    timings.sort_by(|one, other| one.subject.cmp(&other.subject));
    let (mut text, mut tools) = (String::new(), Vec::new());
    for row in timings.chunk_by(|one, other| one.subject == other.subject) {
        let mut parts = Vec::new();
        for Timing { tool, time, .. } in row {
            parts.push(format!("{tool} {}", time.map_or("cached".to_owned(), seconds)));
            if !tools.contains(tool) {
                tools.push(tool);
            }
        }
        text += &format!("{}: {}\n", row[0].subject, parts.join(", "));
    }
    for tool in tools {
        let (mut runs, mut hits, mut total) = (0, 0, Duration::ZERO);
        for Timing { time, .. } in timings.iter().filter(|other| other.tool == tool) {
            *if time.is_some() { &mut runs } else { &mut hits } += 1;
            total += time.unwrap_or_default();
        }
        text += &format!("{tool}: {runs} run in {}, {hits} cached\n", seconds(total));
    }
    format!("{text}{unchanged} of {sources} sources unchanged; compiled in {}", seconds(elapsed))
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f32())
}
