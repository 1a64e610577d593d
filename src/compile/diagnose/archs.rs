//! Finding the archs for which a source fails, and suggesting the manifest key that leaves them
//! out.

use super::{Failed, output};
use crate::arch::Arch;
use crate::compile::job::{Job, OutputKind};
use crate::compile::steps::{Progress, Tool};
use crate::error::{Code, Error, Result, listed};
use crate::plan::Targets;
use crate::sys::Pool;
use crate::toolkit::Compiler;

pub(super) const UNRESOLVED: &str = "Unresolved extern function";

/// The fix, if ptxas or nvlink says that a kernel has too much static shared memory. Every plain
/// arch has the same limit, so `min-arch` would not help.
pub(crate) fn shared_memory_help(complaint: &str) -> Option<&'static str> {
    complaint.contains("uses too much shared data").then_some(
        "static shared memory is limited to 48 KiB: use dynamic shared memory (`extern __shared__`), give its \
         size at the launch, and first raise the kernel's `cudaFuncAttributeMaxDynamicSharedMemorySize`",
    )
}

/// The error for a source that does not compile, and the failed runs that show why.
///
/// The right advice depends on which archs do compile: `min-arch`, `only`, or correcting the
/// source. So the remaining steps of each arch are run. No step is run twice.
pub(super) fn blame(
    job: &Job,
    failed: &Failed,
    progress: Option<&Progress>,
    compiler: &Compiler,
    pool: &Pool,
) -> (Error, Vec<Failed>) {
    let source = job.source.display();
    let whatever_the_arch = |is_host_only: bool, failed: &Failed| {
        let part = if is_host_only { "the host code of " } else { "" };
        let error = Error::new(Code::CompileFailed, format!("{part}`{source}` does not compile"));
        (error.help("correct what the compiler reports"), vec![failed.clone()])
    };
    if !job.is_cuda_file() && job.output_kind != OutputKind::Fatbin {
        return whatever_the_arch(true, failed);
    }
    match progress.map(Progress::host_failure) {
        Some(Some((failed, is_host_only))) => return whatever_the_arch(is_host_only, &failed),
        None if is_from_host_compiler(&failed.output) => return whatever_the_arch(false, failed),
        _ => {}
    }

    // If ptxas found the error, an arch passes only once ptxas has run for it. An arch that gets
    // only PTX could have the same error, although none of its steps would report it.
    let last_tool = if is_from_ptxas(&failed.output) { Tool::Ptxas } else { Tool::Cicc };
    let is_last = |arch| job.targets.archs().all(|it| it == arch || failed.assembled.contains(&it));
    let outcome_of = |&arch: &Arch| match progress.and_then(|steps| steps.outcome(arch, last_tool))
    {
        Some(outcome) => Ok((arch, outcome)),
        None if failed.assembled.contains(&arch) => Ok((arch, Ok(()))),
        None if last_tool == Tool::Ptxas && is_last(arch) => Ok((arch, Err(failed.clone()))),
        None => try_alone(compiler, job, arch).map(|outcome| (arch, outcome)),
    };
    let (mut working, mut failing, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (arch, outcome) in
        pool.map(&Vec::from_iter(job.targets.archs()), outcome_of).unwrap_or_default()
    {
        if outcome.is_ok() { &mut working } else { &mut failing }.push(arch);
        failures.extend(outcome.err());
    }
    let Some(Failed { output: complaint, .. }) = failures.first() else {
        return whatever_the_arch(job.output_kind != OutputKind::Fatbin, failed);
    };

    let name = |arch: Arch| {
        if job.targets.sass.contains(&arch) {
            format!("sm_{arch}")
        } else {
            format!("compute_{arch}")
        }
    };
    let names = listed(failing.iter().copied().map(name), "or");
    // From 12.9, nvcc assembles some of the PTX that it makes no SASS from.
    let error = if !job.targets.sass.contains(&failing[0]) && is_from_ptxas(complaint) {
        Error::new(Code::PtxInvalid, format!("ptxas rejects the PTX of `{source}` for {names}"))
    } else {
        Error::new(Code::CompileFailed, format!("`{source}` does not compile for {names}"))
    };
    // Look for a lower `min-arch` among the archs that are not listed. Suggesting the lowest listed
    // arch that compiles could needlessly exempt GPUs below it.
    if required_arch(complaint).is_none() && shared_memory_help(complaint).is_none() {
        let is_between = |arch: &Arch| {
            is_above(arch, &failing) && working.first().is_some_and(|good| arch < good)
        };
        let mut between = compiler.toolkit.targets.iter().copied().filter(is_between);
        if let Some(lower) =
            between.find(|&arch| matches!(try_alone(compiler, job, arch), Ok(Ok(()))))
        {
            working.insert(0, lower);
        }
    }
    (advise(error, &job.unit, &failing, &working, complaint), failures)
}

fn is_from_ptxas(output: &str) -> bool {
    output::errors(output).any(|(place, _)| place.starts_with("ptxas"))
}

/// Whether the first error comes from gcc, clang or MSVC, going by its format, and so is the same
/// for every arch. `#error` does not count, because it often depends on the arch.
fn is_from_host_compiler(output: &str) -> bool {
    output::errors(output).next().is_some_and(|(place, text)| {
        let has_column =
            place.rsplit_once(':').is_some_and(|(_, last)| last.parse::<u32>().is_ok());
        (has_column || text.contains("error C")) && !output.contains("#error")
    })
}

/// The highest arch that ptxas says an instruction requires.
fn required_arch(complaint: &str) -> Option<Arch> {
    let name =
        |rest: &str| Arch::from_name(rest.split(|c: char| !c.is_ascii_alphanumeric()).next()?);
    complaint.split("requires .target sm_").skip(1).filter_map(name).max()
}

/// Whether `min-arch` could be `arch`, and so leave out all of `failing`.
fn is_above(arch: &Arch, failing: &[Arch]) -> bool {
    arch.is_plain() && failing.iter().all(|bad| bad.capability < arch.capability)
}

/// Compiles the device code for one arch with a plain nvcc call.
fn try_alone(compiler: &Compiler, job: &Job, arch: Arch) -> Result<Result<(), Failed>> {
    let alone = Job {
        output_kind: OutputKind::Fatbin,
        targets: Targets { sass: [arch].into(), ..Targets::default() },
        ..job.clone()
    };
    let mut command = compiler.nvcc();
    command
        .args(alone.nvcc_args())
        .args((job.output_kind == OutputKind::Relocatable).then_some("-rdc=true"));
    command
        .arg("-o")
        .arg(job.output.with_extension(format!("{arch}.fatbin")))
        .arg(job.source_arg());
    let finished = compiler.run(&mut command)?;
    Ok(Failed::of(&command, &finished).map_or(Ok(()), Err))
}

/// Adds the fix for code that compiles for some archs and not others. `failing` and `working` are
/// in ascending order.
pub(crate) fn advise(
    error: Error,
    unit: &str,
    failing: &[Arch],
    working: &[Arch],
    complaint: &str,
) -> Error {
    if complaint.contains(UNRESOLVED) {
        return error.help("define that function in this file, or set `rdc = true` on a library that has both files");
    }
    if let Some(help) = shared_memory_help(complaint) {
        return error.help(help);
    }
    let floors = [required_arch(complaint), working.first().copied()];
    let key = match floors.into_iter().flatten().find(|arch| is_above(arch, failing)) {
        Some(floor) => format!("min-arch = \"{floor}\""),
        None if !working.is_empty() => {
            format!("only = {:?}", Vec::from_iter(working.iter().map(Arch::to_string)))
        }
        None if complaint.contains("wgmma") => "only = [\"90a\"]".to_owned(),
        None if complaint.contains("not supported on .target") => {
            return error.help(format!(
                "set `only` on `{unit}`: such instructions often need an `a` or `f` target, such as `100a`"
            ));
        }
        None => {
            return error.help("correct what the compiler reports; if the code needs a newer GPU, set `min-arch` on its unit");
        }
    };
    error
        .help(format!("set `{key}` on `{unit}`, replacing any `min-arch` or `only`; it then need not run on other GPUs"))
        .help("or move this file to a unit of its own, and set that key there")
        .help("or guard that code with `#if __CUDA_ARCH__`")
}
