//! CUDA functions that a file calls and that none of its libraries has.
//!
//! A linker refuses such a program, but it accepts such a shared library, which then fails to load.

use std::collections::BTreeSet;

use super::{Findings, Loader};
use crate::error::{Code, Error, Result, some_of};
use crate::read::Binary;

/// How the names of a library's functions start, and the library as `link` names it. The first that fits counts.
const LIBRARIES: [(&str, &str); 21] = [
    ("cublasLt", "cublasLt"),
    ("cublas", "cublas"),
    ("cudnn", "cudnn"),
    ("cufft", "cufft"),
    ("cuFile", "cufile"),
    ("cupti", "cupti"),
    ("curand", "curand"),
    ("cusolverMg", "cusolverMg"),
    ("cusolver", "cusolver"),
    ("cusparseLt", "cusparseLt"),
    ("cusparse", "cusparse"),
    ("cutensor", "cutensor"),
    ("cuda", RUNTIME),
    ("cu", "cuda"),
    ("nccl", "nccl"),
    ("npps", "npps"),
    ("nvFatbin", "nvfatbin"),
    ("nvJitLink", "nvJitLink"),
    ("nvjpeg", "nvjpeg"),
    ("nvml", "nvidia-ml"),
    ("nvrtc", "nvrtc"),
];
const RUNTIME: &str = "cudart";

/// These provide no other library's functions, which is known even where they cannot be found.
const SELF_CONTAINED: &str = "c c++ c++abi cudart dl gcc_s gomp m pthread rt stdc++ util";

fn library_of(symbol: &str) -> Option<&'static str> {
    // A device link defines these, and no library does.
    if symbol.starts_with("__cudaRegisterLinkedBinary") {
        return None;
    }
    let fits = |(start, _): &(&str, &str)| {
        let rest = symbol.trim_start_matches('_').strip_prefix(start);
        rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
    };
    LIBRARIES.into_iter().find(fits).map(|(_, library)| library)
}

/// Whether a file is `libNAME.so.12`, or `libNAME-1a2b3c4d.so.12` from auditwheel.
fn is_library(file: &str, name: &str) -> bool {
    let rest = file.rsplit('/').next().and_then(|it| it.strip_prefix("lib")?.strip_prefix(name));
    rest.is_some_and(|rest| rest.starts_with(['.', '-']))
}

/// Adds an error if nothing has a function, and a warning if only a library that was not found could.
///
/// `is_ours` is asked only where a function is not linked directly. Other people's libraries may
/// count on the program that loads them.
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
            "unless `{}` provides the functions, which was not found to check, {}",
            unseen.name,
            error.into_warning()
        )),
    }
    Ok(())
}
