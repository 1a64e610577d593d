//! Whether a library that was compiled elsewhere links with this machine's C and C++ runtimes.
//!
//! On Linux, only the linker knows. glibc and libstdc++ give a version to every symbol, so in a shared
//! library that is made from the archive, an import without a version is one that they did not define.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Object;

use super::libraries::cxx_library;
use crate::arch::Platform;
use crate::coverage::demangle;
use crate::error::{Code, Error, Result, some_of};
use crate::sys::{Env, command_line, files};
use crate::toolkit::{Compiler, msvc, quiet_cc};

/// A machine without g++ has libstdc++ only under the name that programs load.
const LOADED_CXX_LIBRARY: &str = "libstdc++.so.6";

/// What a library's host code asks of the machine that links it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HostNeeds {
    /// The C and C++ runtimes must define every symbol that it uses, apart from these. They are the
    /// CUDA runtime's, or come from the rest of the program.
    AllSymbolsBut(BTreeSet<String>),
    /// Microsoft's libraries must be of this toolset or a later one.
    Toolset(semver::Version),
}

impl HostNeeds {
    /// For an archive that `compiler` has made. Files go in `dir`.
    pub fn of(
        archive: &[u8],
        compiler: &Compiler,
        platform: &Platform,
        dir: &Path,
    ) -> Result<Self> {
        let Compiler { env, host_compiler, .. } = compiler;
        if platform.is_msvc() {
            let version = msvc::toolset_version(env, platform, host_compiler.path.as_deref());
            return version
                .map(HostNeeds::Toolset)
                .ok_or_else(|| unknown_toolset(Code::HostCompiler));
        }
        let mut linker = compiler.tool(host_compiler.gcc());
        linker.args(host_compiler.flags());
        let cxx = format!("-l{}", cxx_library(env));
        let unresolved = link(env, linker, archive, &[cxx.into()], dir, Code::HostCompiler)?;
        Ok(HostNeeds::AllSymbolsBut(unresolved))
    }

    /// Fails unless rustc's linker meets these needs, and those of a static CUDA runtime. Returns the
    /// C++ runtime as rustc's `-l` takes it.
    pub fn check(
        &self,
        env: &Env,
        platform: &Platform,
        archive: &[u8],
        cuda_runtime: Option<PathBuf>,
        dir: &Path,
    ) -> Result<String> {
        let unfit = |what: String| Error::new(Code::PrebuiltUnavailable, what);
        let mut cxx = cxx_library(env);
        let expected = match self {
            HostNeeds::AllSymbolsBut(expected) => expected,
            HostNeeds::Toolset(needed) => {
                let own = msvc::toolset_version(env, platform, None)
                    .ok_or_else(|| unknown_toolset(Code::PrebuiltUnavailable))?;
                if (own.major, own.minor) >= (needed.major, needed.minor) {
                    return Ok(cxx);
                }
                return Err(unfit(format!(
                    "it was compiled with MSVC {needed}, and this machine has {own}"
                ))
                .help("update Visual Studio or its Build Tools"));
            }
        };
        let link_with = |cxx: String| {
            let more = cuda_runtime.iter().map(OsString::from).chain([format!("-l{cxx}").into()]);
            let (linker, more) = (rustc_linker(env, platform), Vec::from_iter(more));
            link(env, linker, archive, &more, dir, Code::PrebuiltUnavailable)
        };
        let mut unresolved = link_with(cxx.clone());
        if unresolved.is_err() && cxx == "stdc++" {
            unresolved = link_with(format!(":{LOADED_CXX_LIBRARY}"));
            cxx = format!("dylib:+verbatim={LOADED_CXX_LIBRARY}");
        }
        let missing = &unresolved? - expected;
        if missing.is_empty() {
            return Ok(cxx);
        }
        let names = some_of(missing.iter().map(|symbol| format!("`{}`", demangle(symbol))), 3);
        Err(unfit(format!("it needs {names}, which this machine's C and C++ runtimes lack"))
            .help("build on a system with a newer glibc and libstdc++, or ask the crate's author to prebuild on an older one"))
    }
}

fn unknown_toolset(code: Code) -> Error {
    Error::new(code, "the version of this machine's MSVC toolset is not known")
        .help("install Visual Studio's Build Tools, or set VCToolsVersion, as in 14.38.33130")
}

/// The program that rustc links with, and those of its arguments that say where the system's libraries are.
fn rustc_linker(env: &Env, platform: &Platform) -> Command {
    let flags = env.unwatched_var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().to_string_lossy();
    let (mut program, mut args) =
        (env.unwatched_var("RUSTC_LINKER").map(PathBuf::from), Vec::new());
    for flag in flags.split('\x1f') {
        match flag.trim_start_matches("-C").trim_start_matches("--codegen=").split_once('=') {
            Some(("linker", path)) => program = Some(path.into()),
            Some(("link-arg", arg)) => args.push(arg),
            Some(("link-args", list)) => args.extend(list.split_whitespace()),
            _ => {}
        }
    }
    let is_place = |arg: &&str| {
        let starts = ["--sysroot=", "--target=", "--gcc-toolchain=", "-fuse-ld=", "-B/", "-L/"];
        starts.iter().any(|start| arg.starts_with(start))
    };
    // `cargo check` for another processor works with no linker set.
    let cross = || Some(quiet_cc(platform).try_get_compiler().ok()?.path().to_owned());
    let program = program.or_else(|| if platform.is_cross() { cross() } else { None });
    let mut linker = env.command(program.unwrap_or("cc".into()));
    linker.args(args.into_iter().filter(is_place));
    linker
}

/// Links all of `archive`, then `more`, then the system's libraries. Returns the symbols that none defines.
fn link(
    env: &Env,
    mut linker: Command,
    archive: &[u8],
    more: &[OsString],
    dir: &Path,
    code: Code,
) -> Result<BTreeSet<String>> {
    let (input, output) = (dir.join("trial.a"), dir.join("trial.so"));
    files::write(&input, archive)?;
    linker.args(["-shared", "-Wl,-z,muldefs", "-o"]).arg(&output);
    linker.arg("-Wl,--whole-archive").arg(&input).arg("-Wl,--no-whole-archive");
    linker.args(more).args(["-lm", "-lrt", "-lpthread", "-ldl"]);
    let finished = env.run_guarded(&mut linker);
    let failure = |why: &str| {
        Error::new(code, format!("a trial link fails ({why})"))
            .command(&command_line(&linker))
            .help("install gcc, binutils and libstdc++ for the target")
    };
    let finished = finished.map_err(|cause| failure(&cause.to_string()))?;
    if !finished.status.success() {
        return Err(failure(finished.stderr.lines().next().unwrap_or("with no message")));
    }
    let unresolved = unversioned_imports(&files::read(&output)?);
    files::remove(&input).and(files::remove(&output))?;
    unresolved.map_err(|cause| failure(&cause.to_string()))
}

fn unversioned_imports(library: &[u8]) -> object::Result<BTreeSet<String>> {
    let (file, mut names) = (object::File::parse(library)?, BTreeSet::new());
    for import in file.imports()? {
        let import = import?;
        if let object::NameOrOrdinal::Name(name) = import.name()
            && import.library().is_empty()
            && !import.is_weak()
        {
            names.insert(String::from_utf8_lossy(name).into_owned());
        }
    }
    Ok(names)
}
