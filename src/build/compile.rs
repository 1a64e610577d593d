//! Compiling the sources that have changed, and restoring the rest.

use std::time::Instant;

use super::context::{Context, Stopped};
use super::inputs::Checker;
use super::job::Job;
use super::session::Session;
use super::source::Source;
use super::timings::Timings;
use super::toolchain::Toolchain;
use super::{diagnose, directives, queue};
use crate::error::Result;

/// Makes every job's output, and watches every file that went into one. Returns the keys under which
/// the cache may hold the outputs.
pub(super) fn compile_all(session: &Session, jobs: &[Job]) -> Result<Vec<u128>> {
    let start = Instant::now();
    let toolchains = toolchains(session, jobs)?;
    let context = Context { session, checker: Checker::new(session)?, timings: Timings::default() };
    let mut sources = Vec::new();
    for job in jobs {
        let shared = toolchains.iter().find(|(first, _)| Toolchain::is_shared(first, job));
        sources.extend(shared.map(|(_, toolchain)| Source::new(session, job, toolchain)));
    }

    let mut messages = session.jobs.map(&sources, |source| source.restore(&context))?;
    let changed: Vec<usize> = (0..jobs.len()).filter(|index| messages[*index].is_none()).collect();
    let outcomes =
        queue::compile(&context, &Vec::from_iter(changed.iter().map(|index| &sources[*index])));
    session.cache.trim();
    for (&index, outcome) in changed.iter().zip(outcomes) {
        messages[index] = outcome.transpose().map_err(|stopped| match stopped {
            Stopped::Compiler(failed) => diagnose::explain(session, &jobs[index], &failed),
            Stopped::Other(error) => error,
        })?;
    }

    // The compilers repeat a warning for each arch, with blank lines between.
    let paragraphs = messages.iter().flatten().flat_map(|text| text.split("\n\n"));
    let paragraphs = paragraphs.map(|text| text.trim_start_matches('\n').trim_end());
    paragraphs.filter(|text| !text.is_empty()).for_each(directives::warn);
    if session.settings.shows_timings {
        let unchanged = jobs.len() - changed.len();
        directives::warn(&context.timings.report(jobs.len(), unchanged, start.elapsed()));
    }
    Ok(sources.iter().filter_map(|source| source.key(&context)).collect())
}

/// Each with the first job that uses it.
fn toolchains<'a>(session: &Session, jobs: &'a [Job]) -> Result<Vec<(&'a Job, Toolchain)>> {
    let mut toolchains: Vec<(&Job, Toolchain)> = Vec::new();
    for job in jobs {
        if !toolchains.iter().any(|(first, _)| Toolchain::is_shared(first, job)) {
            toolchains.push((job, Toolchain::of(session, job)?));
        }
    }
    Ok(toolchains)
}
