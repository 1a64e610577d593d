//! The steps of all jobs as one graph, and the order in which they run.
//!
//! A build ends late if a long chain starts late, so the step with the most time left runs first. Only
//! each source's first run of cicc goes before it, so that a mistake in any source is found early.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::admission::Admission;
use super::cached_job::{CachedJob, Done};
use super::diagnose::{self, Stopped};
use super::plain;
use super::status::Status;
use super::steps::{JobSteps, MOST_THREADS, Progress, Tool};
use super::toolchain::Route;
use crate::error::Result;
use crate::sys::{Pool, Task, Work, lock, memory};
use crate::toolkit::Compiler;

/// How many sources are preprocessed ahead, to learn their sizes. Each takes tens of megabytes of
/// disk until it is done, so more are opened only to keep a job slot busy.
const LOOKAHEAD: usize = 16;

/// The priority of quick steps, which either show how large a source is or let another job start.
const AT_ONCE: Duration = Duration::MAX;

/// Added to the priority of each source's first run of cicc. It is longer than any step takes.
const HEAD_START: Duration = Duration::from_secs(1 << 32);

/// A peak of memory above this is stored, so that the next build plans for it.
const WORTH_REMEMBERING: u64 = 1 << 30;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    /// Ask nvcc for the job's steps.
    Open,
    /// Run a step whose inputs are ready.
    Step(Reverse<usize>),
    /// Put the output in place and in the cache.
    Close,
    /// Compile the source with one nvcc call. On success, give `warning` and evict `failed_keys` from the
    /// cache, since the steps that they name led to a failure.
    Plain { warning: Option<String>, failed_keys: Vec<u128> },
}

struct State<'a> {
    /// Jobs that have not started. The slowest in the last build comes first, and then the largest.
    /// A job with no recorded time counts as the slowest.
    unopened: BinaryHeap<(Duration, u64, Reverse<usize>)>,
    /// Sources that have been started and not finished.
    started: usize,
    /// Each job's progress, from its `Open` to its `Close`. After an error in the source, it is
    /// kept for the diagnosis.
    open: Vec<Option<Progress<'a>>>,
    /// Actions that can start. The priority is the estimated time from the action to the end of its
    /// arch.
    ready: BinaryHeap<(Duration, Reverse<usize>, Action)>,
    /// The result of each job that has succeeded.
    done: Vec<Option<Done>>,
    /// Actions that ran out of memory, with their jobs. Each is retried once, alone.
    killed: Vec<(usize, Action)>,
    admission: Admission<'a>,
    /// How many actions of each job are running.
    running: Vec<usize>,
    /// How many running actions are in [`Scheduler::to_its_end`].
    unstoppable: usize,
    /// The first job that failed, and why.
    failure: Option<(usize, Stopped)>,
}

struct Scheduler<'a> {
    compiler: &'a Compiler,
    pool: &'a Pool,
    status: &'a Status,
    jobs: &'a [&'a CachedJob<'a>],
    last_times: Vec<Option<Duration>>,
    state: Mutex<State<'a>>,
}

/// Compiles sources until one fails. Its own running steps are left to finish, because the diagnosis
/// needs them. Those of other sources are then stopped, since they could take minutes.
pub(super) fn run(
    jobs: &[&CachedJob],
    compiler: &Compiler,
    pool: &Pool,
    status: &Status,
) -> Result<Vec<Done>> {
    let last_times: Vec<_> = jobs.iter().map(|cached| cached.last_time()).collect();
    let urgency = |(index, cached): (usize, &&CachedJob)| {
        let size = compiler.package_dir.join(&cached.job.source).metadata();
        let time = last_times[index].unwrap_or(Duration::MAX);
        (time, size.map_or(0, |size| size.len()), Reverse(index))
    };
    let peak = jobs.iter().filter_map(|cached| cached.last_peak()).max().unwrap_or(0);
    let state = State {
        unopened: jobs.iter().enumerate().map(urgency).collect(),
        started: 0,
        open: jobs.iter().map(|_| None).collect(),
        ready: BinaryHeap::new(),
        done: jobs.iter().map(|_| None).collect(),
        killed: Vec::new(),
        admission: Admission::new(&compiler.env, peak),
        running: vec![0; jobs.len()],
        unstoppable: 0,
        failure: None,
    };
    let scheduler =
        Scheduler { compiler, pool, status, jobs, last_times, state: Mutex::new(state) };
    pool.run(&scheduler);
    if memory::largest_child() > WORTH_REMEMBERING {
        for cached in jobs {
            cached.remember_peak(memory::largest_child());
        }
    }
    let mut state = lock(&scheduler.state);
    let Some((index, stopped)) = state.failure.take() else {
        return Ok(state.done.drain(..).flatten().collect());
    };
    compiler.processes.restart();
    Err(match stopped {
        Stopped::Compiler(failed) => {
            diagnose::explain(jobs[index].job, &failed, state.open[index].as_ref(), compiler, pool)
        }
        Stopped::Other(error) => error,
    })
}

impl Work for Scheduler<'_> {
    fn ready(&self) -> usize {
        let state = lock(&self.state);
        let waiting = state.killed.len() + state.ready.len() + state.unopened.len();
        let room = state.admission.room(!state.killed.is_empty());
        if state.failure.is_some() { 0 } else { waiting.min(room) }
    }

    fn take(&self) -> Option<Task<'_>> {
        let mut state = lock(&self.state);
        let alone = !state.killed.is_empty();
        if state.failure.is_some() || state.admission.room(alone) == 0 {
            return None;
        }
        let (index, action) = if alone {
            state.killed.remove(0)
        } else if (state.started < LOOKAHEAD || state.ready.is_empty())
            && let Some((.., Reverse(index))) = state.unopened.pop()
        {
            state.started += 1;
            (index, Action::Open)
        } else {
            state.ready.pop().map(|(_, Reverse(index), action)| (index, action))?
        };
        state.admission.start(alone);
        state.running[index] += 1;
        Some(Box::new(move || {
            self.status.running(self.jobs[index].job.name(), || match action {
                Action::Open => self.open(index),
                Action::Step(Reverse(step)) => self.step(index, step, alone),
                Action::Close => self.finish(index, self.close(index)),
                Action::Plain { warning, failed_keys } => {
                    self.plain(index, warning, failed_keys, alone)
                }
            });
            self.end_action(index);
        }))
    }
}

impl<'a> Scheduler<'a> {
    fn finish(&self, index: usize, outcome: Result<Done, Stopped>) {
        let mut state = lock(&self.state);
        match outcome {
            Ok(done) => {
                state.started -= 1;
                self.status.finish_one();
                state.done[index] = Some(done);
            }
            Err(stopped) => _ = state.failure.get_or_insert((index, stopped)),
        }
    }

    fn end_action(&self, index: usize) {
        let mut state = lock(&self.state);
        state.admission.end();
        state.running[index] -= 1;
        let is_diagnosable =
            state.failure.as_ref().is_some_and(|(failed, _)| state.running[*failed] == 0);
        if is_diagnosable && state.unstoppable == 0 {
            self.compiler.processes.stop();
        }
    }

    /// Does work that another source's failure must wait for. A launcher, or a wrapper of nvcc or of
    /// the host compiler, may hand its work to a server, which would go on and write into the next
    /// build's folders.
    fn to_its_end<T>(&self, work: impl FnOnce() -> T) -> T {
        lock(&self.state).unstoppable += 1;
        let result = work();
        lock(&self.state).unstoppable -= 1;
        result
    }

    fn open(&self, index: usize) {
        let cached = self.jobs[index];
        let opened = match &cached.toolchain.route {
            Route::Plain => return self.plain(index, None, Vec::new(), false),
            Route::Fallback(reason) => Ok(Err(reason.clone())),
            Route::Steps => JobSteps::open(cached, self.compiler),
        };
        match opened {
            Ok(Ok(steps)) => {
                let mut state = lock(&self.state);
                state.open[index] = Some(Progress::new(steps));
                self.release(&mut state, index);
            }
            Ok(Err(reason)) => self.plain(index, Some(fallback(&reason)), Vec::new(), false),
            Err(error) => self.finish(index, Err(error.into())),
        }
    }

    /// Queues the steps of a job that have become ready.
    fn release(&self, state: &mut State<'a>, index: usize) {
        let Some(Progress { steps, ran, released, .. }) = &mut state.open[index] else { return };
        for (number, step) in steps.graph.steps.iter().enumerate() {
            if !released.contains(&number) && step.needs.iter().all(|need| ran[*need].is_some()) {
                let is_cicc = |at: &usize| steps.graph.steps[*at].tool == Tool::Cicc;
                let mut left =
                    time_left(step.tool, steps.input_size(number), self.last_times[index]);
                if is_cicc(&number) && !released.iter().any(is_cicc) {
                    left = left.saturating_add(HEAD_START);
                }
                released.insert(number);
                state.ready.push((left, Reverse(index), Action::Step(Reverse(number))));
            }
        }
        if ran.iter().all(Option::is_some) {
            state.ready.push((AT_ONCE, Reverse(index), Action::Close));
        }
    }

    fn step(&self, index: usize, number: usize, alone: bool) {
        let state = lock(&self.state);
        // Another step of this source may have failed since this one was queued.
        let Some(Progress { steps, ran, .. }) = &state.open[index] else { return };
        let (steps, tool) = (Arc::clone(steps), steps.graph.steps[number].tool);
        let read_before = steps.read_before(number, ran);
        // Cores are idle only if no step waits for one. The running steps share the idle cores.
        let is_idle = state.ready.is_empty() && state.unopened.is_empty() && !alone;
        let share = (self.pool.limit() / state.admission.running()).clamp(1, MOST_THREADS);
        drop(state);
        let spare = self.pool.spare(if is_idle && steps.can_split(number) { share - 1 } else { 0 });
        let perform = || steps.perform(number, &read_before, spare.count() + 1);
        let result = if tool == Tool::HostCompiler { self.to_its_end(perform) } else { perform() };
        drop(spare);

        let mut state = lock(&self.state);
        let Some(progress) = &mut state.open[index] else { return };
        match result {
            Ok(ran) => {
                progress.ran[number] = Some(ran);
                self.release(&mut state, index);
            }
            Err(Stopped::Compiler(failed)) if failed.ran_out_of_memory() && !alone => {
                state.admission.halve();
                state.killed.push((index, Action::Step(Reverse(number))));
            }
            Err(Stopped::Compiler(failed)) if failed.blames_source() => {
                progress.failed.insert(number, failed.clone());
                drop(state);
                self.finish(index, Err(Stopped::Compiler(failed)));
            }
            // The job has already failed, with a better explanation.
            Err(_) if !progress.failed.is_empty() => {}
            // The step may have failed because fatbin misunderstands this toolkit, so retry the
            // source with a plain nvcc call.
            Err(Stopped::Compiler(failed)) if !failed.ran_out_of_memory() => {
                let failed_keys = progress.ran.iter().flatten().filter_map(|ran| ran.key).collect();
                state.open[index] = None;
                let reason =
                    format!("{} fails when fatbin runs it, and not under nvcc", tool.name());
                let warning = format!("{}\n{}", fallback(&reason), diagnose::quote(&failed.output));
                let retry = Action::Plain { warning: Some(warning), failed_keys };
                state.ready.push((AT_ONCE, Reverse(index), retry));
            }
            Err(stopped) => {
                state.open[index] = None;
                drop(state);
                self.finish(index, Err(stopped));
            }
        }
    }

    fn close(&self, index: usize) -> Result<Done, Stopped> {
        let progress = lock(&self.state).open[index].take();
        let Progress { steps, ran, .. } =
            progress.expect("a job is closed once, after its last step");
        Ok(steps.close(ran.into_iter().flatten())?)
    }

    fn plain(&self, index: usize, warning: Option<String>, failed_keys: Vec<u128>, alone: bool) {
        let state = lock(&self.state);
        let unfinished = state.started + state.unopened.len();
        let room = state.admission.room(false);
        drop(state);
        let cached = self.jobs[index];
        let threads =
            self.pool.limit().div_ceil(unfinished).min(cached.job.targets.archs().count());
        let spare = self.pool.spare(threads.saturating_sub(1).min(room));
        match self.to_its_end(|| plain::compile(cached, self.compiler, spare.count() + 1)) {
            Err(Stopped::Compiler(failed)) if failed.ran_out_of_memory() && !alone => {
                let mut state = lock(&self.state);
                state.admission.halve();
                state.killed.push((index, Action::Plain { warning, failed_keys }));
            }
            Ok(mut done) => {
                for key in failed_keys {
                    cached.cache.forget(key);
                }
                done.warnings.extend(warning);
                self.finish(index, Ok(done));
            }
            failure => self.finish(index, failure),
        }
    }
}

fn fallback(reason: &str) -> String {
    format!(
        "compiling with plain nvcc calls, which is slower, because {reason}; set FATBIN_PLAIN=1 to silence this warning"
    )
}

/// The likely time from the start of a step to the end of its arch. It is only used to order steps.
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
