//! The steps of all sources as one graph, and the order in which they run.
//!
//! A build ends late if a long chain starts late, so the step with the longest way to go is first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::context::{Context, Stopped};
use super::diagnose::{self, Failed};
use super::jobs::{Task, Work};
use super::source::Source;
use super::steps::{Ran, Tool, Workshop};
use super::toolchain::Route;
use super::{directives, plain};
use crate::host::lock;

/// Sources that are preprocessed before their turn, to learn their size. Each takes some tens of
/// megabytes of disk until it is done, so a further one is opened only to keep a job slot busy.
const LOOKAHEAD: usize = 16;

/// For steps that are quick, and either show what is to come or free a place for another source.
const AT_ONCE: Duration = Duration::MAX;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Open,
    Step(Reverse<usize>),
    Close,
    /// One nvcc call, with the warning to give if it succeeds.
    Plain(Option<String>),
}

struct Progress<'a> {
    workshop: Arc<Workshop<'a>>,
    /// For each step.
    ran: Vec<Option<Ran>>,
}

struct State<'a> {
    /// By the time that each took last, then by its size. One that is new may be the longest.
    unopened: BinaryHeap<(Duration, u64, Reverse<usize>)>,
    /// Sources that have been started and not finished.
    started: usize,
    open: Vec<Option<Progress<'a>>>,
    /// By the time that is likely to be left once it starts.
    ready: BinaryHeap<(Duration, Reverse<usize>, Action)>,
    /// What each finished source's tools printed, or what stopped it.
    outcomes: Vec<Option<Result<String, Stopped>>>,
    has_failed: bool,
}

struct Queue<'a> {
    context: &'a Context<'a>,
    sources: &'a [&'a Source<'a>],
    last_times: Vec<Option<Duration>>,
    state: Mutex<State<'a>>,
}

/// Compiles sources until one fails. What is running then is waited for, so the cache keeps it.
/// Returns the outcome of each that has one.
pub(super) fn compile(
    context: &Context,
    sources: &[&Source],
) -> Vec<Option<Result<String, Stopped>>> {
    let session = context.session;
    let last_times: Vec<_> = sources.iter().map(|source| source.last_time(session)).collect();
    let urgency = |(index, source): (usize, &&Source)| {
        let size = session.compiler.package_dir.join(&source.job.source).metadata();
        (
            last_times[index].unwrap_or(Duration::MAX),
            size.map_or(0, |size| size.len()),
            Reverse(index),
        )
    };

    let state = State {
        unopened: sources.iter().enumerate().map(urgency).collect(),
        started: 0,
        open: sources.iter().map(|_| None).collect(),
        ready: BinaryHeap::new(),
        outcomes: sources.iter().map(|_| None).collect(),
        has_failed: false,
    };
    let queue = Queue { context, sources, last_times, state: Mutex::new(state) };
    session.jobs.run(&queue);
    std::mem::take(&mut lock(&queue.state).outcomes)
}

impl Work for Queue<'_> {
    fn ready(&self) -> usize {
        let state = lock(&self.state);
        if state.has_failed { 0 } else { state.ready.len() + state.unopened.len() }
    }

    fn take(&self) -> Option<Task<'_>> {
        let mut state = lock(&self.state);
        if state.has_failed {
            return None;
        }
        let (index, action) = if (state.started < LOOKAHEAD || state.ready.is_empty())
            && let Some((.., Reverse(index))) = state.unopened.pop()
        {
            state.started += 1;
            (index, Action::Open)
        } else {
            state.ready.pop().map(|(_, Reverse(index), action)| (index, action))?
        };
        Some(Box::new(move || match action {
            Action::Open => self.open(index),
            Action::Step(Reverse(step)) => self.step(index, step),
            Action::Close => self.finish(index, self.close(index)),
            Action::Plain(warning) => self.plain(index, warning),
        }))
    }
}

impl<'a> Queue<'a> {
    fn finish(&self, index: usize, outcome: Result<String, Stopped>) {
        let mut state = lock(&self.state);
        state.has_failed |= outcome.is_err();
        state.started -= 1;
        state.outcomes[index] = Some(outcome);
    }

    fn open(&self, index: usize) {
        let source = self.sources[index];
        let opened = match &source.toolchain.route {
            Route::Plain => return self.plain(index, None),
            Route::Fallback(reason) => Ok(Err(reason.clone())),
            Route::Steps => Workshop::open(self.context, source),
        };
        match opened {
            Ok(Ok(workshop)) => {
                let ran = workshop.graph.steps.iter().map(|_| None).collect();
                let mut state = lock(&self.state);
                state.open[index] = Some(Progress { workshop: Arc::new(workshop), ran });
                self.release(&mut state, index, None);
            }
            Ok(Err(reason)) => self.plain(index, Some(fallback(&reason))),
            Err(error) => self.finish(index, Err(error.into())),
        }
    }

    /// Queues what was waiting for nothing but the step `done`.
    fn release(&self, state: &mut State<'a>, index: usize, done: Option<usize>) {
        let Some(Progress { workshop, ran }) = &state.open[index] else { return };
        for (number, step) in workshop.graph.steps.iter().enumerate() {
            let was_waiting = done.map_or(step.needs.is_empty(), |done| step.needs.contains(&done));
            if was_waiting && step.needs.iter().all(|need| ran[*need].is_some()) {
                let left =
                    time_left(step.tool, workshop.input_size(number), self.last_times[index]);
                state.ready.push((left, Reverse(index), Action::Step(Reverse(number))));
            }
        }
        if ran.iter().all(Option::is_some) {
            state.ready.push((AT_ONCE, Reverse(index), Action::Close));
        }
    }

    fn step(&self, index: usize, number: usize) {
        let state = lock(&self.state);
        // Another step of this source may have failed since this one was queued.
        let Some(Progress { workshop, ran }) = &state.open[index] else { return };
        let (workshop, tool) = (Arc::clone(workshop), workshop.graph.steps[number].tool);
        let earlier = ran.iter().flatten().filter(|_| tool == Tool::HostCompiler);
        let read: Vec<String> = earlier.flat_map(|ran| ran.read.clone()).collect();
        drop(state);
        let is_volatile = read.iter().any(|file| self.context.checker.is_volatile(file));
        let result = workshop.perform(number, is_volatile);

        let mut state = lock(&self.state);
        let Some(progress) = &mut state.open[index] else { return };
        match result {
            Ok(ran) => {
                progress.ran[number] = Some(ran);
                self.release(&mut state, index, Some(number));
            }
            Err(Stopped::Compiler(failed)) if could_be_our_fault(tool, &failed) => {
                state.open[index] = None;
                let reason =
                    format!("{} fails when fatbin runs it, and not under nvcc", tool.name());
                let warning = format!("{}\n{}", fallback(&reason), diagnose::quote(&failed.output));
                state.ready.push((AT_ONCE, Reverse(index), Action::Plain(Some(warning))));
            }
            Err(stopped) => {
                state.open[index] = None;
                drop(state);
                self.finish(index, Err(stopped));
            }
        }
    }

    fn close(&self, index: usize) -> Result<String, Stopped> {
        let (source, session) = (self.sources[index], self.context.session);
        let progress = lock(&self.state).open[index].take();
        let Progress { workshop, ran } =
            progress.expect("a source is closed once, after its last step");
        let (mut messages, mut read) = (workshop.close()?.to_owned(), BTreeSet::new());
        let mut has_compiled = false;
        // For each step, the time from the start of its longest chain to its end.
        let mut ends: Vec<Duration> = Vec::new();
        for (step, ran) in workshop.graph.steps.iter().zip(ran.into_iter().flatten()) {
            let start = step.needs.iter().map(|need| ends[*need]).max().unwrap_or_default();
            ends.push(start + ran.time.unwrap_or_default());
            let (arch, tool) = (step.arch.as_deref(), step.tool.name());
            self.context.timings.add(source.job, &session.cargo.out_dir, arch, tool, ran.time);
            if !ran.messages.is_empty() {
                messages.extend(["\n\n", &ran.messages]);
            }
            has_compiled |= step.tool == Tool::Cicc && ran.time.is_some();
            read.extend(ran.read);
        }
        if let Some(time) = ends.into_iter().max().filter(|_| has_compiled) {
            source.remember_time(session, time);
        }
        source.save(self.context, &Vec::from_iter(read), &messages)?;
        Ok(messages)
    }

    fn plain(&self, index: usize, warning: Option<String>) {
        let state = lock(&self.state);
        let unfinished = state.started + state.unopened.len();
        drop(state);
        let share = self.context.session.jobs.limit().div_ceil(unfinished);
        let outcome = plain::compile(self.context, self.sources[index], share);
        warning.filter(|_| outcome.is_ok()).iter().for_each(|warning| directives::warn(warning));
        self.finish(index, outcome);
    }
}

fn fallback(reason: &str) -> String {
    format!(
        "compiling with plain nvcc calls, which is slower, because {reason}; FATBIN_PLAIN=1 does so without this warning"
    )
}

/// If so, nvcc gets its own try, so that an unknown toolkit cannot make us fail a sound source. That
/// would only double the wait for a compiler that ran out of memory, or for PTX that ptxas refuses.
fn could_be_our_fault(tool: Tool, failed: &Failed) -> bool {
    !failed.was_killed() && (tool != Tool::Ptxas || !failed.output.contains(", line "))
}

/// From the start of a step to the end of its arch. Only the order of the answers matters.
fn time_left(tool: Tool, input_size: u64, last_time: Option<Duration>) -> Duration {
    // Rough rates for nvcc 12 and 13.
    let at = |bytes_a_second: u32| Duration::from_secs(input_size) / bytes_a_second;
    match tool {
        Tool::Preprocessor | Tool::Fatbinary => AT_ONCE,
        Tool::Cicc => last_time.unwrap_or(at(500_000)),
        Tool::Ptxas => at(400_000),
        Tool::Cudafe | Tool::HostCompiler => at(2_000_000),
    }
}
