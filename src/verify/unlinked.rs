//! Links that a linker accepts, and that leave a file unable to use CUDA.
//!
//! A shared library may call CUDA functions that none of its libraries has, and then fails to load.
//! A static program cannot load the driver.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Findings, Loader};
use crate::coverage::library_of;
use crate::error::{Code, Error, Result, some_of};
use crate::read::Binary;

const RUNTIME: &str = "cudart";
/// NPP's image functions share this prefix, and are spread over libraries whose names start with it.
const NPP_IMAGES: &str = "nppi";

/// Libraries that are known to provide no other library's functions, so it does not matter if one
/// cannot be found.
const SELF_CONTAINED: &str = "c c++ c++abi cudart dl gcc_s gomp m pthread rt stdc++ util";

/// Whether a file is `libNAME.so.12`, or `libNAME-1a2b3c4d.so.12` from auditwheel.
fn is_library(file: &str, name: &str) -> bool {
    let rest = file.rsplit('/').next().and_then(|it| it.strip_prefix("lib")?.strip_prefix(name));
    rest.is_some_and(|rest| rest.starts_with(['.', '-']))
}

/// Checks that a file's libraries provide the CUDA functions that it calls. A missing function is
/// an error, or a warning if a library that might provide it was not found.
///
/// Only files for which `is_ours` is true are reported, because other people's libraries may rely
/// on the program that loads them. `is_ours` is called only if some function is not linked
/// directly.
pub(crate) fn check_links(
    binary: &Binary,
    loader: &Loader,
    is_ours: impl FnOnce() -> bool,
    findings: &mut Findings,
) -> Result<()> {
    let Some(host) = binary.host().ok().filter(|host| !host.is_windows) else { return Ok(()) };
    let imports = binary.imports(|symbol| library_of(symbol).is_some()).unwrap_or_default();
    let mut calls = Vec::from_iter(imports.keys().filter_map(|it| Some((it, library_of(it)?))));
    calls.retain(|(_, library)| !host.needed.iter().any(|file| is_library(file, library)));
    if calls.is_empty() || !is_ours() {
        return Ok(());
    }
    let loaded = loader.libraries(binary.path(), host);
    let needed = Vec::from_iter(loaded.found.iter().flat_map(|(_, host)| &host.needed));
    calls.retain(|(_, library)| !needed.iter().any(|file| is_library(file, library)));
    if loaded.missing.iter().any(|library| library.name.starts_with("libnppi")) {
        calls.retain(|(_, library)| *library != NPP_IMAGES);
    }
    for (path, _) in &loaded.found {
        if calls.is_empty() {
            break;
        }
        let other = Binary::open(path)?;
        let imported = other.imports(|symbol| library_of(symbol).is_some())?;
        calls.retain(|(symbol, _)| {
            imported.contains_key(*symbol) || !other.has_dynamic_name(&format!("{symbol}\0"))
        });
    }
    if calls.is_empty() {
        return Ok(());
    }

    let symbols = some_of(calls.iter().map(|(symbol, _)| format!("`{symbol}`")), 3);
    let what = format!("`{}` calls {symbols}, which nothing links", binary.path().display());
    let mut error =
        Error::new(Code::CoverageGap, what).note("loading it fails with \"undefined symbol\"");
    let mut libraries = BTreeSet::from_iter(calls.iter().map(|(_, library)| *library));
    if libraries.remove(RUNTIME) {
        error = error.help("set `cudart = \"static\"` or `\"shared\"`: that key links the CUDA runtime, and `link` the other libraries");
    }
    if libraries.remove(NPP_IMAGES) {
        error = error.help("the name of an `nppi` function does not tell its library: run `nm -D` on nppial, nppicc, nppidei, nppif, nppig, nppim, nppist, nppisu and nppitc, and add the library that defines it to `link`");
    }
    if !libraries.is_empty() {
        error = error.help(format!(
            "add `link = {:?}` to `[package.metadata.cuda]`",
            Vec::from_iter(libraries)
        ));
    }
    let is_known = |file: &str| {
        file.starts_with("ld-") || SELF_CONTAINED.split(' ').any(|name| is_library(file, name))
    };
    match loaded.missing.iter().find(|library| !is_known(&library.name)) {
        None => findings.errors.push(error),
        Some(unseen) => findings.warnings.push(format!(
            "`{}` was not found, so it could not be checked; unless it provides the functions, {}",
            unseen.name,
            error.into_warning()
        )),
    }
    Ok(())
}

/// Whether a file is a static program that holds the CUDA runtime, or device code that fatbin built.
pub(crate) fn is_static_cuda_program(binary: &Binary, has_our_code: impl FnOnce() -> bool) -> bool {
    // The runtime contains the names of its errors as C strings, even when it is stripped. The NULs
    // are added at run time, so that a static build of this crate does not match itself.
    let holds_runtime = |bytes| {
        let name = ["", "cudaErrorInsufficientDriver", ""].join("\0");
        memchr::memmem::find(bytes, name.as_bytes()).is_some()
    };
    binary.host().is_ok_and(|host| host.is_static)
        && (binary.contents().any(holds_runtime) || has_our_code())
}

pub(crate) fn static_program_error(path: &Path) -> Error {
    Error::new(Code::CoverageGap, format!("`{}` is a static program, so it cannot use a GPU", path.display()))
        .note("the driver is a shared library for glibc, and a static program crashes or gets an error when it loads the driver")
        .help("link it dynamically: build for a `-linux-gnu` target, without `-C target-feature=+crt-static` or `-static`")
}
