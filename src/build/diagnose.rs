//! From a failed nvcc call to its cause and the fix.

use std::process::{Command, ExitStatus};

use super::compiler::run;
use super::job::{Job, Product};
use super::session::Session;
use crate::arch::Arch;
use crate::error::{Code, Error, Origin, Result, listed};
use crate::host::{Finished, Host, command_line};
use crate::plan::Targets;
use crate::toolkit::Toolkit;

/// Lines of a compiler's output that an error quotes. The first errors are the ones that matter.
const QUOTED_LINES: usize = 60;

#[derive(Clone, Debug)]
pub(super) struct Failed {
    pub command: String,
    pub output: String,
    pub status: ExitStatus,
}

impl Failed {
    /// `None` if the command succeeded.
    pub fn of(command: &Command, finished: &Finished) -> Option<Self> {
        let status = finished.status;
        (!status.success()).then(|| Failed {
            command: command_line(command),
            output: finished.text(),
            status,
        })
    }

    /// By SIGKILL, which is what the kernel sends when memory runs out.
    pub fn was_killed(&self) -> bool {
        #[cfg(unix)]
        return std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGKILL);
        #[cfg(not(unix))]
        false
    }
}

pub(super) fn explain(session: &Session, job: &Job, failed: &Failed) -> Error {
    let (error, output) =
        match not_the_sources_fault(&session.host, &session.compiler.toolkit, job, failed) {
            Some(error) => (error, failed.output.clone()),
            None => blame_archs(session, job, failed),
        };
    error
        .at(&Origin::File(job.source.clone()))
        .output(&quote(&output))
        .note(format!("the command was {}", failed.command))
}

pub(super) fn quote(output: &str) -> String {
    let lines: Vec<&str> = output.trim().lines().collect();
    match lines.len().checked_sub(QUOTED_LINES) {
        Some(more @ 1..) => {
            format!("{}\n… and {more} more lines", lines[..QUOTED_LINES].join("\n"))
        }
        _ => lines.join("\n"),
    }
}

fn not_the_sources_fault(
    host: &Host,
    toolkit: &Toolkit,
    job: &Job,
    failed: &Failed,
) -> Option<Error> {
    let says = |words: &[&str]| words.iter().any(|text| failed.output.contains(text));
    let (release, source) = (toolkit.release(), job.source.display());
    let newer_toolkit = "a newer toolkit: `cargo fatbin toolkit install` gets one";
    Some(
        if says(&[
            "unsupported GNU version",
            "unsupported clang version",
            "unsupported Microsoft Visual Studio version",
        ]) {
            let error = Error::new(
                Code::HostCompiler,
                format!("nvcc {release} does not support this version of the host compiler"),
            );
            let advice = match newest_gcc(&failed.output) {
                Some(newest) => match (6..=newest)
                    .rev()
                    .find_map(|version| host.which(format!("g++-{version}")))
                {
                    Some(fitting) => format!("set NVCC_CCBIN={}", fitting.display()),
                    None => format!(
                        "install g++ {newest} or older, and set NVCC_CCBIN to it, as in NVCC_CCBIN=g++-{newest}"
                    ),
                },
                None => {
                    "set NVCC_CCBIN to a compiler of a version that the message names".to_owned()
                }
            };
            error.help(advice).help(format!("or use {newer_toolkit}"))
        } else if says(&["exception specification is incompatible"])
            && says(&["mathcalls.h", "math_functions.h"])
        {
            Error::new(Code::HostCompiler, format!("the headers of nvcc {release} clash with this system's glibc"))
            .note("glibc 2.41 and later declare functions, such as cospi and rsqrt, that CUDA declares too; another gcc will not help")
            .help(format!("use {newer_toolkit}; or build in a container with an older glibc"))
        } else if says(&[
            "cannot execute 'cc1plus'",
            "cannot execute ‘cc1plus’",
            "error trying to exec 'cc1plus'",
        ]) {
            Error::new(Code::HostCompiler, "the host compiler cannot compile C++")
                .help("install g++ (gcc-c++ on Red Hat), or set NVCC_CCBIN to a C++ compiler")
        } else if failed.status.code().is_none_or(|code| code == 137)
            || says(&[
                "--error 0x89",
                "died due to signal 9",
                "Killed signal terminated",
                "out of memory",
                "Memory allocation failure",
            ])
        {
            Error::new(
                Code::CompileFailed,
                format!("the compiler was killed on `{source}`, most likely for lack of memory"),
            )
            .help("run fewer jobs at once, as with FATBIN_JOBS=2 or `cargo build -j2`, or split the file")
        } else if says(&["No space left on device"]) {
            Error::new(Code::IoFailed, format!("a disk filled up while `{source}` was compiled"))
                .help("free some space in the target folder and in the temporary folder")
        } else if says(&[
            "relocation truncated to fit",
            "larger than 2GB",
            "size of array",
            "File too big",
        ]) && says(&["fatbin"])
        {
            Error::new(Code::CompileFailed, format!("the device code of `{source}` is too large"))
                .help(super::read_back::SHRINK)
        } else if failed.output.trim_start().starts_with("nvcc fatal") {
            Error::new(
                Code::CompileFailed,
                format!("nvcc {release} refuses the arguments for `{source}`"),
            )
            .help("correct `flags`, or NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS if they are set")
        } else {
            return None;
        },
    )
}

/// From "gcc versions later than 13 are not supported!".
fn newest_gcc(output: &str) -> Option<u32> {
    let (_, rest) = output.split_once("gcc versions later than ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|version| *version < 100)
}

/// nvcc stops at the first failure and seldom names the arch, so each arch is tried alone. Which
/// ones work is what tells `min-arch` from `only` from a plain mistake.
fn blame_archs(session: &Session, job: &Job, failed: &Failed) -> (Error, String) {
    let source = job.source.display();
    let has_device_code = job.is_cuda_file() || job.product == Product::Fatbin;
    let archs: Vec<Arch> = job.targets.archs().filter(|_| has_device_code).collect();
    let outcomes = session
        .jobs
        .map(&archs, |&arch| Ok::<_, Error>((arch, try_alone(session, job, arch)?)))
        .unwrap_or_default();
    let working: Vec<Arch> = outcomes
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
    (advise(error, &job.unit, &failing_archs, &working, complaint), complaint.clone())
}

/// What the compiler says against one arch, if anything.
fn try_alone(session: &Session, job: &Job, arch: Arch) -> Result<Option<String>> {
    let alone = Job {
        product: Product::Fatbin,
        targets: Targets { sass: [arch].into(), ..Targets::default() },
        ..job.clone()
    };
    let mut command = session.compiler.nvcc(&session.host);
    command
        .args(alone.nvcc_args())
        .args((job.product == Product::Relocatable).then_some("-rdc=true"));
    command
        .arg("-o")
        .arg(job.output.with_extension(format!("{arch}.fatbin")))
        .arg(job.source_arg());
    let finished = run(&session.host, &mut command)?;
    Ok((!finished.status.success()).then(|| finished.text()))
}

/// The fix for code that suits some archs and not others. Both lists are in ascending order.
pub(super) fn advise(
    error: Error,
    unit: &str,
    failing: &[Arch],
    working: &[Arch],
    complaint: &str,
) -> Error {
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
            "set `{key}` on `{unit}`, or on a unit of its own for this file; other GPUs are then exempt"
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
