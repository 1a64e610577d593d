//! Between packages: what one with `links` tells its dependents, and what a dependency's user is told.

use std::path::Path;

use super::cargo::Cargo;
use super::context::Context;
use super::directives::Directive;
use super::output::Output;
use crate::arch::{Capability, describe_gpu};
use crate::config::Allowance;
use crate::coverage::{Deployment, Scope, Verdict};
use crate::error::{Code, Error, Result, listed};
use crate::record::{self, Record};
use crate::sys::Env;
use crate::verify::{Findings, RecordFile};

/// Cargo gives each to direct dependents as `DEP_<LINKS>_<KEY>`.
const RECORD_KEY: &str = "FATBIN_RECORD";
const NVCC_KEY: &str = "FATBIN_NVCC";

pub(super) fn export_record(cargo: &Cargo, record: &Path) -> Option<Directive> {
    cargo.has_links.then(|| Directive::Export(RECORD_KEY, record.to_owned()))
}

/// What direct dependencies export under `key`. Cargo runs the script again when one of them is rebuilt.
fn imports<'a>(env: &'a Env, key: &'a str) -> impl Iterator<Item = &'a Path> {
    let is_import = move |name: &&str| name.starts_with("DEP_") && name.ends_with(key);
    env.names().filter(is_import).filter_map(|name| env.unwatched_var(name)).map(Path::new)
}

/// The records of the direct dependencies that have `links`.
pub(super) fn records(env: &Env) -> Result<Vec<Record>> {
    imports(env, RECORD_KEY).map(|path| Ok(RecordFile::read(path)?.record)).collect()
}

/// Tells dependents which nvcc this package uses, and warns if a dependency used another.
pub(super) fn share_nvcc(context: &Context, nvcc: &Path, output: &mut Output) {
    if context.cargo.has_links {
        output.directives.push(Directive::Export(NVCC_KEY, nvcc.to_owned()));
    }
    for other in imports(&context.env, NVCC_KEY).filter(|other| *other != nvcc) {
        output.findings.notices.push(format!(
            "a dependency was built with `{}` and this package with `{}`, and a program links one CUDA runtime; set NVCC, so that both use the same",
            other.display(),
            nvcc.display()
        ));
    }
}

/// Fails if a dependency surely has no code for one of the GPUs that this package is built for.
pub(super) fn check(
    dependencies: &[Record],
    own: &Record,
    allowed: &[Allowance],
    findings: &mut Findings,
) -> Result<()> {
    let (gpus, min_driver) =
        (own.own_gpus(), if own.is_narrowed() { None } else { own.list.min_driver });
    for record in dependencies {
        let program = record::program(record.units.iter().map(|it| (&*it.containers, &it.scope)));
        if program.containers.is_empty() {
            continue;
        }
        let package = &record.package;
        for deployment in gpus.iter().map(|&gpu| Deployment::promised(gpu, min_driver)) {
            let (judgement, gpu) = (program.judge(deployment), describe_gpu(deployment.gpu));
            let Some(fault) = &judgement.fault else {
                if judgement.verdict == Verdict::Exempt {
                    findings.warnings.push(format!(
                        "the dependency `{package}` has no kernel for GPU {gpu}: every unit exempts it"
                    ));
                }
                continue;
            };
            let source = &program.containers[fault.container].name;
            let error = match (fault.cause.newer_driver(), deployment.driver) {
                (Some((image, needs)), Some(driver)) => Error::new(
                    Code::DriverTooOld,
                    format!(
                        "a CUDA {driver} driver cannot run the dependency `{package}` on GPU {gpu}"
                    ),
                )
                .note(format!("the {image} of its `{source}` needs a CUDA {needs} driver")),
                _ => Error::new(
                    Code::GpuUncovered,
                    format!("the dependency `{package}` has no code for GPU {gpu}"),
                )
                .note(format!("its `{source}` is built for {}", listed(record.own_gpus(), "and"))),
            };
            let error = advise(error, record, gpus);
            if judgement.verdict == Verdict::Unknown {
                findings.warnings.push(error.into_warning());
            } else {
                findings.refuse_unless_allowed(error, Allowance::DependencyGap, allowed);
            }
        }
    }
    findings.stop_on_errors()
}

fn advise(mut error: Error, dependency: &Record, gpus: &[Capability]) -> Error {
    if dependency.is_narrowed() {
        error = error.help(
            "it was narrowed to this machine's GPUs: set FATBIN_NATIVE=0 to build its whole list, or \
             FATBIN_NATIVE=1 to narrow this package too",
        );
    }
    // The variable replaces the dependency's list, whose `a` and `f` targets its sources may need.
    let containers = || {
        dependency
            .units
            .iter()
            .filter(|unit| unit.scope == Scope::Every)
            .flat_map(|unit| &unit.containers)
    };
    let entry = |gpu: Capability| {
        let built = containers().flat_map(|it| &it.images).filter_map(|image| image.kind.arch());
        let own = built.filter(|arch| arch.capability == gpu).max();
        own.map_or(gpu.number().to_string(), |arch| arch.to_string())
    };
    let list: Vec<String> = gpus.iter().copied().map(entry).collect();
    error.help(format!(
        "give every package one list: put `FATBIN_ARCHS = \"{}\"` under `[env]` in .cargo/config.toml",
        list.join(",")
    ))
}

/// The user of a dependency cannot edit its manifest, so for a dependency the first advice is FATBIN_ARCHS.
pub(super) fn advise_dependents(error: Error, cargo: &Cargo) -> Error {
    let is_about_list = matches!(
        error.kind(),
        Code::GpuUncovered | Code::DriverTooOld | Code::ArchUnsupported | Code::KernelMissing
    );
    if !is_about_list || !error.advises(&["`archs`", "`min-driver"]) || !cargo.is_dependency() {
        return error;
    }
    error.help_first(format!(
        "to choose the GPUs of `{}` without editing it, set FATBIN_ARCHS to `native` or to a list such as \
         `80,90`, in the shell or under `[env]` in .cargo/config.toml",
        cargo.package
    ))
}
