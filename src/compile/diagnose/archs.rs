//! Which archs a source fails for, and the key that would leave them out.

use super::Failed;
use crate::arch::Arch;
use crate::compile::job::{Job, OutputKind};
use crate::error::{Code, Error, Result, listed};
use crate::plan::Targets;
use crate::sys::Pool;
use crate::toolkit::Compiler;

/// nvcc stops at the first failure and seldom names the arch, so each arch is tried alone. Which
/// ones work is what tells `min-arch` from `only` from a plain mistake.
pub(super) fn blame(
    job: &Job,
    failed: &Failed,
    compiler: &Compiler,
    pool: &Pool,
) -> (Error, String) {
    let source = job.source.display();
    let has_device_code = job.is_cuda_file() || job.output_kind == OutputKind::Fatbin;
    let archs: Vec<Arch> = job.targets.archs().filter(|_| has_device_code).collect();
    let outcomes = pool
        .map(&archs, |&arch| Ok::<_, Error>((arch, try_alone(compiler, job, arch)?)))
        .unwrap_or_default();
    let mut working: Vec<Arch> = outcomes
        .iter()
        .filter(|(_, complaint)| complaint.is_none())
        .map(|(arch, _)| *arch)
        .collect();
    let failing: Vec<(Arch, String)> =
        outcomes.into_iter().filter_map(|(arch, complaint)| Some((arch, complaint?))).collect();
    let Some((first, complaint)) = failing.first() else {
        let error = Error::new(
            Code::CompileFailed,
            format!("the host code of `{source}` does not compile"),
        );
        return (error.help("correct what the compiler reports"), failed.output.clone());
    };

    let name = |arch: Arch| {
        if job.targets.sass.contains(&arch) {
            format!("sm_{arch}")
        } else {
            format!("compute_{arch}")
        }
    };
    let names = listed(failing.iter().map(|(arch, _)| name(*arch)), "or");
    // From 12.9, nvcc assembles some of the PTX that it makes no SASS from.
    let error = if !job.targets.sass.contains(first)
        && complaint.lines().any(|line| line.starts_with("ptxas"))
    {
        Error::new(Code::PtxInvalid, format!("ptxas rejects the PTX of `{source}` for {names}"))
    } else {
        Error::new(Code::CompileFailed, format!("`{source}` does not compile for {names}"))
    };
    let failing_archs: Vec<Arch> = failing.iter().map(|(arch, _)| *arch).collect();
    // A floor at the lowest listed arch that works would exempt the GPUs below it that work too.
    let is_between = |arch: &Arch| {
        arch.is_plain()
            && failing_archs.iter().all(|bad| bad.capability < arch.capability)
            && working.first().is_some_and(|good| arch < good)
    };
    let mut between = compiler.toolkit.targets.iter().copied().filter(is_between);
    if let Some(lower) = between.find(|&arch| matches!(try_alone(compiler, job, arch), Ok(None))) {
        working.insert(0, lower);
    }
    (advise(error, &job.unit, &failing_archs, &working, complaint), complaint.clone())
}

/// What the compiler says against one arch, if anything.
fn try_alone(compiler: &Compiler, job: &Job, arch: Arch) -> Result<Option<String>> {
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
    Ok((!finished.status.success()).then(|| finished.text()))
}

/// The fix for code that suits some archs and not others. Both lists are in ascending order.
pub(crate) fn advise(
    error: Error,
    unit: &str,
    failing: &[Arch],
    working: &[Arch],
    complaint: &str,
) -> Error {
    if complaint.contains("Unresolved extern function") {
        return error.help("define that function in this file, or set `rdc = true` on a library that has both files");
    }
    let guard = "or guard that code with `#if __CUDA_ARCH__`";
    let needed = complaint.split("requires .target sm_").skip(1).filter_map(|rest| {
        Arch::from_name(rest.split(|c: char| !c.is_ascii_alphanumeric()).next()?)
    });
    let is_above_failures =
        |arch: &Arch| arch.is_plain() && failing.iter().all(|bad| bad.capability < arch.capability);
    let floor = needed
        .max()
        .filter(is_above_failures)
        .or(working.first().copied().filter(is_above_failures));
    let quoted = |archs: &[Arch]| {
        archs.iter().map(|arch| format!("\"{arch}\"")).collect::<Vec<_>>().join(", ")
    };
    let for_some = |key: String| {
        format!(
            "set `{key}` on `{unit}` in place of any limit that it has, or on a unit of its own for this file; other GPUs are then exempt"
        )
    };
    match floor {
        Some(floor) => error.help(for_some(format!("min-arch = \"{floor}\""))).help(guard),
        None if !working.is_empty() => error.help(for_some(format!("only = [{}]", quoted(working)))).help(guard),
        None if complaint.contains("wgmma") => error.help(for_some("only = [\"90a\"]".to_owned())).help(guard),
        None if complaint.contains("not supported on .target") => {
            error.help(for_some("only".to_owned())).help("such instructions often need an `a` or `f` target, such as `100a`")
        }
        None => error.help("correct what the compiler reports; if the code needs a newer GPU, set `min-arch` on its unit"),
    }
}
