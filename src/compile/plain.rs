//! Compiling a source with one nvcc call.

use std::ffi::OsString;
use std::path::MAIN_SEPARATOR_STR;
use std::time::Instant;

use super::cached_job::{CachedJob, Done};
use super::depfile;
use super::diagnose::{self, Failed, Stopped};
use super::inputs::UNKNOWN_INPUT;
use super::timings::Timing;
use crate::sys::{files, windows};
use crate::toolkit::Compiler;

/// nvcc may run `threads` processes at once.
pub(super) fn compile(
    cached: &CachedJob,
    compiler: &Compiler,
    threads: usize,
) -> Result<Done, Stopped> {
    let launcher = &*cached.toolchain.launcher;
    match (call(cached, compiler, launcher, threads), launcher) {
        // Only a run without the launcher shows whether the fault is the source's or the launcher's.
        (Err(Stopped::Compiler(failed)), [program, ..]) => {
            let mut done = call(cached, compiler, &[], threads)?;
            done.warnings.push(format!(
                "`{}` was compiled without FATBIN_LAUNCHER, because `{}` fails where nvcc alone does not:\n{}",
                cached.job.name(),
                program.display(),
                diagnose::quote(&failed.output)
            ));
            Ok(done)
        }
        (result, _) => result,
    }
}

fn call(
    cached: &CachedJob,
    compiler: &Compiler,
    launcher: &[OsString],
    threads: usize,
) -> Result<Done, Stopped> {
    let job = cached.job;
    let depfile_path = job.output.with_extension("d");
    let mut command = compiler.launched_nvcc(launcher);
    if threads > 1 {
        command.arg("--threads").arg(threads.to_string());
    }
    command.args(job.nvcc_args()).args(["-MD", "-MT", "output", "-MF"]).arg(&depfile_path);
    command.arg("-o").arg(&job.output).arg(job.source_arg());
    let start = Instant::now();
    let finished = compiler.run(&mut command)?;
    files::check_room(&depfile_path)?;
    if let Some(failed) = Failed::of(&command, &finished) {
        return Err(Stopped::Compiler(failed));
    }
    let timings = vec![Timing::new(job, None, "nvcc", Some(start.elapsed()))];
    cached.remember_time(start.elapsed() / job.targets.archs().count().max(1) as u32);
    let read = depfile::from_nvcc(&windows::decode(&files::read(&depfile_path)?));
    // nvcc writes `/` on Windows too, where `OUT_DIR` and the search folders have `\`.
    let read = read.iter().map(|file| file.replace('/', MAIN_SEPARATOR_STR)).collect();
    let mut read = cached.checker.without_line_names(read);
    read.extend(cached.has_assembler_input(&read).then(|| UNKNOWN_INPUT.to_owned()));
    Ok(cached.save(&read, Done { messages: finished.text(), timings, ..Done::default() })?)
}
