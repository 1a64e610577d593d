//! What a package with `links` exports to its dependents, and the advice for a dependency's user.

use std::path::Path;

use super::cargo::Cargo;
use super::context::Context;
use super::directives::Directive;
use super::guards;
use super::output::Output;
use crate::config::Allowance;
use crate::error::{Code, Error, Result};
use crate::guard::{self, Linked};
use crate::record::Record;
use crate::sys::Env;
use crate::verify::{Findings, RecordFile};

/// The keys of the exported metadata. Cargo gives each to direct dependents as `DEP_<LINKS>_<KEY>`.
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
pub(super) fn records(env: &Env) -> Result<Vec<RecordFile>> {
    imports(env, RECORD_KEY).map(RecordFile::read).collect()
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

/// Warns of the gaps in direct dependencies. The error is left to the linker, because only it knows
/// whether a dependency is linked into this package's own programs.
pub(super) fn warn_of_gaps(
    dependencies: &[RecordFile],
    own: &Record,
    allowed: &[Allowance],
    findings: &mut Findings,
) {
    let required = guards::required(own);
    for file in dependencies {
        let dependency = Linked { name: format!("`{}`", file.record.package), file };
        findings.warnings.extend(guard::doubts(&dependency, &required));
        let is_allowed = allowed.contains(&Allowance::DependencyGap);
        let list = if is_allowed { &mut findings.warnings } else { &mut findings.notices };
        list.extend(guard::gaps(&dependency, &required).into_iter().map(Error::into_warning));
    }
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
