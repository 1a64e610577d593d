//! Compiling a source with one nvcc call.

use std::ffi::OsString;
use std::time::Instant;

use super::compiler::run;
use super::context::{Context, Stopped};
use super::diagnose::{self, Failed};
use super::inputs::rule;
use super::source::Source;
use super::{directives, files};

/// Runs up to `share` processes at once, and returns what nvcc printed.
pub(super) fn compile(context: &Context, source: &Source, share: usize) -> Result<String, Stopped> {
    let session = context.session;
    let spare = session.jobs.spare(share.min(source.job.targets.archs().count()).saturating_sub(1));
    let call = |launcher| call(context, source, launcher, spare.count() + 1);
    let launcher = &*session.settings.launcher;
    match (call(launcher), launcher) {
        // Whether the fault is the source's or the launcher's shows only without the launcher.
        (Err(Stopped::Compiler(failed)), [program, ..]) => call(&[]).inspect(|_| {
            directives::warn(&format!(
                "`{}` was compiled without FATBIN_LAUNCHER, because `{}` fails where nvcc alone does not:\n{}",
                source.job.name(&session.cargo.out_dir),
                program.display(),
                diagnose::quote(&failed.output)
            ))
        }),
        (result, _) => result,
    }
}

fn call(
    context: &Context,
    source: &Source,
    launcher: &[OsString],
    threads: usize,
) -> Result<String, Stopped> {
    let (session, job) = (context.session, source.job);
    let rule_file = job.output.with_extension("d");
    let mut command = session.compiler.launched_nvcc(&session.host, launcher);
    if threads > 1 {
        command.arg("--threads").arg(threads.to_string());
    }
    command.args(job.nvcc_args()).args(["-MD", "-MT", "output", "-MF"]).arg(&rule_file);
    command.arg("-o").arg(&job.output).arg(job.source_arg());
    let start = Instant::now();
    let finished = run(&session.host, &mut command)?;
    if let Some(failed) = Failed::of(&command, &finished) {
        return Err(Stopped::Compiler(failed));
    }
    context.timings.add(job, &session.cargo.out_dir, None, "nvcc", Some(start.elapsed()));
    source.remember_time(session, start.elapsed() / job.targets.archs().count().max(1) as u32);
    let read = rule::from_nvcc(&String::from_utf8_lossy(&files::read(&rule_file)?));
    source.save(context, &read, &finished.text())?;
    Ok(finished.text())
}
