//! Between packages: what one with `links` tells its dependents, and what a dependency's user is told.

use std::path::Path;

use super::cargo::Cargo;
use super::directives::{self, Directive};
use crate::arch::{Capability, CudaVersion, describe_gpu};
use crate::config::{Allowance, Config};
use crate::coverage::{Deployment, Scope, Verdict};
use crate::error::{Code, Error, Result, listed};
use crate::record::{self, Record};
use crate::sys::Env;
use crate::verify::RecordFile;

/// Cargo gives each to direct dependents as `DEP_<LINKS>_<KEY>`.
const RECORD_KEY: &str = "FATBIN_RECORD";
const NVCC_KEY: &str = "FATBIN_NVCC";

pub(super) fn export_record(cargo: &Cargo, record: &Path) {
    export(cargo, RECORD_KEY, record);
}

pub(super) fn export_nvcc(cargo: &Cargo, nvcc: &Path) {
    export(cargo, NVCC_KEY, nvcc);
}

fn export(cargo: &Cargo, key: &'static str, path: &Path) {
    directives::emit(cargo.has_links.then(|| Directive::Export(key, path.to_owned())));
}

/// What direct dependencies export under `key`. Cargo runs the script again when one of them is rebuilt.
fn imports<'a>(env: &'a Env, key: &'a str) -> impl Iterator<Item = &'a Path> {
    let is_import = move |name: &&str| name.starts_with("DEP_") && name.ends_with(key);
    env.names().filter(is_import).filter_map(|name| env.unwatched_var(name)).map(Path::new)
}

pub(super) fn exist(env: &Env) -> bool {
    imports(env, RECORD_KEY).next().is_some()
}

pub(super) fn warn_of_other_toolkits(env: &Env, nvcc: &Path) {
    for other in imports(env, NVCC_KEY).filter(|other| *other != nvcc) {
        directives::warn(&format!(
            "a dependency was built with `{}` and this package with `{}`, and a program links one CUDA runtime; set NVCC, so that both use the same",
            other.display(),
            nvcc.display()
        ));
    }
}

/// Fails if a direct dependency with `links` surely has no code for one of `gpus`.
pub(super) fn check(
    env: &Env,
    config: &Config,
    gpus: &[Capability],
    min_driver: Option<CudaVersion>,
) -> Result<()> {
    for path in imports(env, RECORD_KEY) {
        let record = RecordFile::read(path)?.record;
        let program = record::program(record.units.iter().map(|it| (&*it.containers, &it.scope)));
        if program.containers.is_empty() {
            continue;
        }
        let package = &record.package;
        for deployment in gpus.iter().map(|&gpu| Deployment::promised(gpu, min_driver)) {
            let (judgement, gpu) = (program.judge(deployment), describe_gpu(deployment.gpu));
            let Some(fault) = &judgement.fault else {
                if judgement.verdict == Verdict::Exempt {
                    directives::suspect([format!(
                        "the dependency `{package}` has no kernel for GPU {gpu}: every unit exempts it"
                    )]);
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
            let error = advise(error, &record, gpus);
            if judgement.verdict == Verdict::Unknown {
                directives::suspect([error.into_warning()]);
            } else {
                directives::refuse_unless_allowed(
                    Some(error),
                    Allowance::DependencyGap,
                    &config.allow,
                )?;
            }
        }
    }
    Ok(())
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

/// Where the fix is in a manifest that is not the reader's, puts first what they can do themselves.
pub(super) fn address_user(error: Error, cargo: &Cargo) -> Error {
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
