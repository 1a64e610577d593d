//! From jobs to objects and fatbins: restoring what has not changed, and compiling the rest.
//!
//! Nothing here prints. Warnings and the files that Cargo must watch are returned.

mod admission;
mod cache;
mod cached_job;
mod depfile;
mod device_code;
mod diagnose;
mod host;
mod inputs;
mod intermediates;
mod job;
mod launcher;
mod paths;
mod plain;
mod scheduler;
mod signatures;
mod status;
mod steps;
mod timings;
mod toolchain;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

pub(crate) use cache::{Cache, CacheEntry};
use cached_job::{CachedJob, Done};
pub(crate) use device_code::{DeviceCode, cubin_arch};
pub(crate) use diagnose::{
    SHRINK, advise, is_glibc_clash, quote, quote_and_log, shared_memory_help,
};
pub(crate) use host::sets_attributes;
pub(crate) use inputs::scan;
use inputs::{InputChecker, UNKNOWN_INPUT};
pub(crate) use job::{Job, JobTemplate, OutputKind, folder_option};
pub(crate) use status::Status;
use toolchain::Toolchain;
pub(crate) use toolchain::programs::digest as program_digest;

use crate::arch::FileFacts;
use crate::config::Settings;
use crate::error::Result;
use crate::sys::Pool;
use crate::toolkit::Compiler;

#[derive(Default)]
pub(crate) struct Compiled {
    pub warnings: Vec<String>,
    /// The files and folders that the outputs depend on.
    pub inputs: BTreeSet<PathBuf>,
    /// What is known of each job, by the path of its output.
    pub jobs: BTreeMap<PathBuf, CompiledJob>,
}

#[derive(Default)]
pub(crate) struct CompiledJob {
    /// The cache keys of the output and of its steps. They are evicted if the output fails
    /// verification.
    pub keys: Vec<u128>,
    /// The source and the headers that were read, as the compiler named them, apart from the
    /// toolkit's and the system's.
    pub own_files: Vec<String>,
    pub system_headers: Vec<String>,
    pub facts: FileFacts,
}

/// Writes every job's output.
pub(crate) fn compile(
    jobs: &[Job],
    compiler: &Compiler,
    pool: &Pool,
    cache: &Cache,
    settings: &Settings,
    status: &Status,
) -> Result<Compiled> {
    let start = Instant::now();
    let Some(first) = jobs.first() else { return Ok(Compiled::default()) };
    let mut toolchains: Vec<(&Job, Toolchain)> = Vec::new();
    for job in jobs {
        if !toolchains.iter().any(|(first, _)| Toolchain::is_shared(first, job)) {
            toolchains.push((job, Toolchain::of(job, compiler, pool, cache, settings)?));
        }
    }
    let checker = InputChecker::new(&compiler.package_dir, first)?;
    let mut cached = Vec::new();
    for job in jobs {
        let shared = toolchains.iter().find(|(first, _)| Toolchain::is_shared(first, job));
        cached.extend(shared.map(|(_, toolchain)| CachedJob::new(job, toolchain, cache, &checker)));
    }

    let mut done: Vec<Option<Done>> = pool.map(&cached, CachedJob::restore)?;
    let changed: Vec<usize> = (0..jobs.len()).filter(|&index| done[index].is_none()).collect();
    let to_compile: Vec<&CachedJob> = changed.iter().map(|&index| &cached[index]).collect();
    status.start(jobs.len(), to_compile.len());
    let outcomes = scheduler::run(&to_compile, compiler, pool, status);
    cache.trim();
    for (&index, outcome) in changed.iter().zip(outcomes?) {
        done[index] = Some(outcome);
    }

    let (mut compiled, mut times) = (Compiled::default(), Vec::new());
    for (cached, done) in cached.iter().zip(done) {
        let Done { read, messages, warnings, keys, facts, timings } = done.unwrap_or_default();
        // The compilers repeat a warning for each arch, with blank lines between.
        let paragraphs =
            messages.split("\n\n").map(|text| text.trim_start_matches('\n').trim_end());
        compiled.warnings.extend(warnings.into_iter().chain(paragraphs.map(str::to_owned)));
        let (system_headers, own_files) = read
            .into_iter()
            .filter(|file| file != UNKNOWN_INPUT)
            .partition(|file| cached.toolchain.search.is_system(file));
        compiled.jobs.insert(
            cached.job.output.clone(),
            CompiledJob { keys, own_files, system_headers, facts },
        );
        times.extend(timings);
    }
    if settings.shows_timings {
        let unchanged = jobs.len() - changed.len();
        compiled.warnings.push(timings::report(times, jobs.len(), unchanged, start.elapsed()));
    }
    compiled.warnings.extend(cache.warning());
    drop(cached);
    compiled.inputs = checker.into_watched();
    Ok(compiled)
}

/// For fuzzing: runs every parser of compiler output on `text`, and returns whether `text` is a
/// valid list of nvcc's steps.
#[cfg(any(fuzzing, test))]
pub(crate) fn parse_compiler_output(text: &str) -> bool {
    depfile::from_nvcc(text);
    depfile::from_host_compiler(text);
    let dry_run = crate::toolkit::DryRun::parse(text);
    dry_run.include_dirs();
    steps::Graph::of(&dry_run).is_ok()
}
