//! The device link of a library with separate compilation.

use std::path::{Path, PathBuf};

use crate::compile::{Job, folder_option, quote_and_log, shared_memory_help};
use crate::error::{Code, Error, Result};
use crate::plan::Targets;
use crate::sys::command_line;
use crate::toolkit::{Compiler, flags};

/// Device-links `objects` into `output`, and returns the warnings. `job` can be any of the unit's
/// jobs, because they share their targets and flags.
pub(super) fn run(
    compiler: &Compiler,
    job: &Job,
    objects: &[PathBuf],
    output: &Path,
) -> Result<String> {
    watch_named_inputs(compiler, job);
    // nvlink does nothing for a target that has only PTX, so an undefined function would go
    // unnoticed until the driver loads the code. A trial link for the same arch as SASS finds it
    // now.
    let trials = job.targets.ptx.difference(&job.targets.sass);
    let mut links: Vec<Targets> =
        trials.map(|&arch| Targets { sass: [arch].into(), ..Targets::default() }).collect();
    links.push(job.targets.clone());
    let link_all = |more: &[&str]| -> Result<String> {
        links.iter().try_fold(String::new(), |_, targets| {
            link(compiler, job, targets, more, objects, output)
        })
    };

    // By default, nvlink links the device runtime wherever there is PTX, and a program cannot
    // contain two device links that have it. So try without it first, and add it only if that link
    // fails.
    let has_own_choice = job.args.iter().any(|arg| arg.to_string_lossy().contains("-cudadevrt"));
    let without_runtime = if has_own_choice { None } else { link_all(&["--cudadevrt=none"]).ok() };
    without_runtime.map_or_else(|| link_all(&[]), Ok)
}

/// Libraries and objects that `flags` adds are linked in too, so a change to one must rerun the script.
fn watch_named_inputs(compiler: &Compiler, job: &Job) {
    let args: Vec<_> = job.args.iter().map(|arg| arg.to_string_lossy()).collect();
    let words: Vec<&str> = args.iter().flat_map(|arg| arg.split(['=', ','])).collect();
    // What is forwarded to nvlink counts as well.
    let flags = flags::parse(words.iter().filter(|word| !flags::forwards(word)));
    let libraries = flags::values(&flags, &["-L"]).into_iter().flat_map(|folder| {
        let names = flags::values(&flags, &["-l"]).into_iter();
        names.map(move |name| Path::new(folder).join(format!("lib{name}.a")))
    });
    for input in words.iter().map(PathBuf::from).chain(libraries) {
        let path = compiler.package_dir.join(input);
        if path.is_file() {
            compiler.env.watch(&path);
        }
    }
}

/// Returns what nvcc printed.
fn link(
    compiler: &Compiler,
    job: &Job,
    targets: &Targets,
    more: &[&str],
    objects: &[PathBuf],
    output: &Path,
) -> Result<String> {
    let mut command = compiler.nvcc();
    command.arg("-dlink").args(targets.gencode_flags());
    // With `-x cu`, nvcc would compile the objects as if they were sources.
    for flag in flags::parse(&job.args).into_iter().filter(|flag| flag.option != "-x") {
        command.args(&job.args[flag.words]);
    }
    command.args(more);
    // The wheels of CUDA 13.0 point nvcc at a folder that does not exist.
    command.args(compiler.layout.library_dirs.iter().map(|folder| folder_option("-L", folder)));
    command.arg("-o").arg(output).args(objects);
    let finished = compiler.run(&mut command)?;
    let (unit, printed) = (&job.unit, finished.text());
    let error = if !finished.status.success() {
        Error::new(Code::CompileFailed, format!("the device link of `{unit}` fails")).help(shared_memory_help(&printed).unwrap_or(
            "every device function that the library calls must be defined in one of its own sources",
        ))
    } else if printed.lines().any(|line| line.contains("SM Arch") && line.contains("not found")) {
        Error::new(
            Code::CoverageGap,
            format!("an input to the device link of `{unit}` lacks an architecture"),
        )
        .note("nvlink only warns of this, and leaves that input's kernels out")
        .help("build that input for every target in the plan, or remove it from `flags`")
    } else {
        return Ok(printed);
    };
    Err(quote_and_log(error, &printed, &output.with_extension("log"))
        .command(&command_line(&command)))
}
