//! Compiling a source with one nvcc call.

use std::ffi::OsString;
use std::path::MAIN_SEPARATOR_STR;
use std::time::Instant;

use super::cached_job::{CachedJob, Done};
use super::depfile;
use super::diagnose::{self, Failed, Stopped};
use super::inputs::UNKNOWN_INPUT;
use super::intermediates::Intermediates;
use super::launcher;
use super::timings::Timing;
use crate::sys::{files, windows};
use crate::toolkit::Compiler;

/// Compiles the source, with up to `threads` processes at once. If the launcher fails and the
/// source is not to blame, nvcc is tried again without it.
pub(super) fn compile(
    cached: &CachedJob,
    compiler: &Compiler,
    threads: usize,
) -> Result<Done, Stopped> {
    let launcher = &*cached.toolchain.launcher;
    match (call(cached, compiler, launcher, threads), launcher) {
        (Err(Stopped::Compiler(failed)), [program, ..]) if !failed.blames_source() => {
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
    if !launcher.is_empty() {
        command.args(launcher::args(job));
    }
    let intermediates = Intermediates::new(cached, compiler)?;
    command.args(["-MD", "-MT", "output", "-MF"]).arg(&depfile_path);
    intermediates.add_args(&mut command, &job.output);
    let start = Instant::now();
    let finished = compiler.run(&mut command)?;
    files::check_room(&depfile_path)?;
    intermediates.give_to_user()?;
    if let Some(failed) = Failed::of(&command, &finished) {
        return Err(Stopped::Compiler(Failed {
            command: intermediates.hidden_in(&failed.command),
            assembled: intermediates.assembled_archs(),
            ..failed
        }));
    }
    if !launcher.is_empty() && launcher::has_mixed_ids(job)? {
        let output = "the names in an anonymous namespace, or of static items, differ between archs; \
                      define an `extern \"C\"` kernel for every arch before any other kernel or variable";
        return Err(Stopped::Compiler(Failed { output: output.to_owned(), ..Failed::default() }));
    }
    let timings = vec![Timing::new(job, None, "nvcc", Some(start.elapsed()))];
    cached.remember_time(start.elapsed() / job.targets.archs().count().max(1) as u32);
    let read = depfile::from_nvcc(&windows::decode(&files::read(&depfile_path)?));
    // nvcc writes `/` on Windows too, where `OUT_DIR` and the search folders have `\`.
    let read = read.iter().map(|file| file.replace('/', MAIN_SEPARATOR_STR)).collect();
    let mut read = cached.checker.without_line_names(read);
    read.extend(cached.has_assembler_input(&read).then(|| UNKNOWN_INPUT.to_owned()));
    let (facts, unchecked) = intermediates.facts()?;
    let messages = [finished.text(), unchecked.join("\n\n")].join("\n\n");
    let done = Done { messages, facts, timings, ..Done::default() };
    // Do not cache a result whose checks the launcher prevented. A build without the launcher
    // shares the cache, and would inherit the missing checks.
    if !unchecked.is_empty() && !launcher.is_empty() {
        return Ok(Done { read, ..done });
    }
    Ok(cached.save(&read, done)?)
}

#[cfg(test)]
mod tests {
    use super::Failed;

    #[test]
    fn only_an_error_in_the_users_code_clears_the_launcher() {
        for (output, is_users) in [
            ("k.cu(3): error: expected a \";\"", true),
            ("k.cu:1:10: fatal error: a.h: No such file or directory", true),
            ("C:\\a\\k.cu(3): error C2065: 'x': undeclared identifier", true),
            ("ptxas k.ptx, line 20; error   : Not a name of any known instruction", true),
            ("ptxas error   : Entry function 'k' uses too much shared data", true),
            ("sccache: error: Failed to open file for hashing", false),
            ("k.cudafe1.stub.c:1:10: fatal error: k.cudafe1.stub.c: No such file", false),
            ("k.cu(3): warning #177-D: unused\nfatbinary fatal : Could not open input file", false),
        ] {
            let failed = Failed { output: output.to_owned(), ..Failed::default() };
            assert_eq!(failed.blames_source(), is_users, "{output}");
        }
    }
}
