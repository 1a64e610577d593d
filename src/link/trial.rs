//! Whether a library that was compiled elsewhere links with this machine's C and C++ runtimes.
//!
//! On Linux, the archive is linked into a shared library as a trial. glibc, libstdc++ and the
//! shared CUDA runtime give a version to every symbol, so an import without a version is a symbol
//! that nothing defined.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use object::Object;

use super::libraries::{cxx_library, runtime_files};
use crate::arch::Platform;
use crate::coverage::demangle;
use crate::error::{Code, Error, Result, some_of};
use crate::read::host_objects;
use crate::record::Cudart;
use crate::sys::{Env, command_line, files};
use crate::toolkit::{Compiler, DryRun, msvc, quiet_cc};

/// A machine without g++ has libstdc++ only under the name that programs load.
const LOADED_CXX_LIBRARY: &str = "dylib:+verbatim=libstdc++.so.6";

/// What a library's host code asks of the machine that links it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HostNeeds {
    /// The C, C++ and CUDA runtimes must define every symbol that the library uses, except for
    /// these symbols, which the rest of the program provides.
    AllSymbolsBut(BTreeSet<String>),
    /// Microsoft's libraries must be of this toolset or a later one.
    Toolset(semver::Version),
}

/// A trial link of a library with the CUDA runtime in `runtime_dir`. Its output goes in `dir`.
pub(crate) struct Trial<'a> {
    pub archive: &'a [u8],
    pub cudart: Cudart,
    pub rdc: bool,
    pub runtime_dir: PathBuf,
    pub platform: &'a Platform,
    pub dir: PathBuf,
}

impl Trial<'_> {
    /// What the archive needs of the machines that will link it. `compiler` has made it with
    /// `flags`.
    pub fn needs(&self, compiler: &Compiler, flags: &[&str]) -> Result<HostNeeds> {
        let (env, code) = (&compiler.env, Code::HostCompiler);
        if self.platform.is_msvc() {
            let version =
                msvc::toolset_version(env, self.platform, compiler.host_compiler.path.as_deref());
            return version.map(HostNeeds::Toolset).ok_or_else(|| unknown_toolset(code));
        }
        let unresolved = self.link(
            env,
            host_compiler(compiler, flags)?,
            &cxx_library(env, self.platform),
            code,
        )?;
        Ok(HostNeeds::AllSymbolsBut(unresolved))
    }

    /// Fails unless rustc's linker meets the needs. Returns the C++ runtime as rustc's `-l` takes it.
    pub fn check(&self, env: &Env, needs: &HostNeeds) -> Result<String> {
        let (code, mut cxx) = (Code::PrebuiltUnavailable, cxx_library(env, self.platform));
        let expected = match needs {
            HostNeeds::AllSymbolsBut(expected) => expected,
            HostNeeds::Toolset(needed) => {
                let own = msvc::toolset_version(env, self.platform, None)
                    .ok_or_else(|| unknown_toolset(code))?;
                if (own.major, own.minor) >= (needed.major, needed.minor) {
                    return Ok(cxx);
                }
                let what =
                    format!("it was compiled with MSVC {needed}, and this machine has {own}");
                return Err(Error::new(code, what).help("update Visual Studio or its Build Tools"));
            }
        };
        let link_with = |cxx: &str| {
            let linker = rustc_linker(env, self.platform);
            // rustc brings an lld of its own, which `-fuse-ld=lld` alone does not find.
            let mut default = env.command(linker.get_program());
            default.args(linker.get_args().filter(|arg| *arg != "-fuse-ld=lld"));
            let is_other = default.get_args().len() < linker.get_args().len();
            let result = self.link(env, linker, cxx, code);
            if result.is_err() && is_other { self.link(env, default, cxx, code) } else { result }
        };
        let mut unresolved = link_with(&cxx);
        if unresolved.is_err() && cxx == "stdc++" {
            cxx = LOADED_CXX_LIBRARY.to_owned();
            unresolved = link_with(&cxx);
        }
        let mut missing = &unresolved? - expected;
        // With `cudart = "none"`, the rest of the program brings the CUDA runtime.
        if self.cudart == Cudart::None {
            missing.retain(|symbol| !symbol.trim_start_matches('_').starts_with("cuda"));
        }
        if missing.is_empty() {
            return Ok(cxx);
        }
        let names = some_of(missing.iter().map(|symbol| format!("`{}`", demangle(symbol))), 3);
        Err(Error::new(code, format!("it needs {names}, which this machine's runtimes lack"))
            .help("build on a system with a newer glibc and libstdc++, or ask the crate's author to prebuild on an older one"))
    }

    /// Links all of the archive, and returns the symbols that nothing defines. `cxx` is as rustc's `-l` takes it.
    fn link(
        &self,
        env: &Env,
        mut linker: Command,
        cxx: &str,
        code: Code,
    ) -> Result<BTreeSet<String>> {
        let (input, output) = (self.dir.join("trial.a"), self.dir.join("trial.so"));
        files::write(&input, self.archive)?;
        let (kind, name) = cxx.split_once('=').unwrap_or(("", cxx));
        linker.args(["-shared", "-Wl,-z,muldefs", "-o"]).arg(&output);
        linker.arg("-Wl,--whole-archive").arg(&input).arg("-Wl,--no-whole-archive");
        let runtime = runtime_files(self.cudart, self.rdc, self.platform);
        linker.args(runtime.iter().map(|name| self.runtime_dir.join(name)));
        // Define each hidden import as an alias. Any target will do, since the result is never run.
        linker.args(
            hidden_imports(self.archive)
                .iter()
                .map(|name| format!("-Wl,--defsym={name}=__dso_handle")),
        );
        if !name.is_empty() {
            linker.arg(format!("-l{}{name}", if kind.contains("+verbatim") { ":" } else { "" }));
        }
        let finished = env.processes.run(linker.args(["-lm", "-lrt", "-lpthread", "-ldl"]));
        let failure = |why: &str| {
            Error::new(code, format!("a trial link fails ({why})"))
                .command(&command_line(&linker))
                .help("install gcc, binutils and libstdc++ for the target")
        };
        let finished = finished.map_err(|cause| failure(&cause.to_string()))?;
        if !finished.status.success() {
            let mut lines = finished.stderr.lines().filter(|line| !line.ends_with(':'));
            let error = failure(lines.next().unwrap_or("with no message"));
            return Err(match finished.stderr.contains("recompile with -fPIC") {
                true => error.help_first("remove any flag that overrides `-fPIC`, such as `-fPIE`"),
                false => error,
            });
        }
        let unresolved = unversioned_imports(&files::read(&output)?);
        files::remove(&input).and(files::remove(&output))?;
        unresolved.map_err(|cause| failure(&cause.to_string()))
    }
}

fn unknown_toolset(code: Code) -> Error {
    Error::new(code, "the version of this machine's MSVC toolset is not known")
        .help("install Visual Studio's Build Tools, or set VCToolsVersion, as in 14.38.33130")
}

/// A link command for the C++ compiler that nvcc really runs, which a wrapper may have chosen. It
/// gets the arguments with which nvcc selects the system libraries.
fn host_compiler(compiler: &Compiler, flags: &[&str]) -> Result<Command> {
    let mut nvcc = compiler.nvcc();
    let finished = compiler.run(nvcc.args(flags).args(["--dryrun", "-E", "fatbin-probe.cpp"]))?;
    let dry_run = DryRun::parse(&finished.text());
    let Some([program, args @ ..]) = dry_run.commands.first().map(|line| &*line.words) else {
        return Err(Error::new(Code::HostCompiler, "nvcc does not say which C++ compiler it runs")
            .output(&finished.text())
            .command(&command_line(&nvcc))
            .help("check the installation with `cargo fatbin doctor`"));
    };
    let mut linker = compiler.tool(program);
    linker.envs(dry_run.variable("PATH").map(|path| ("PATH", path)));
    linker.args(places(args.iter().map(String::as_str)));
    Ok(linker)
}

/// A link command for the program that rustc links with. It gets the arguments with which the
/// user's rustflags select the linker and the system libraries.
fn rustc_linker(env: &Env, platform: &Platform) -> Command {
    let flags = env.unwatched_var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().to_string_lossy();
    let (mut program, mut args) =
        (env.unwatched_var("RUSTC_LINKER").map(PathBuf::from), Vec::new());
    let mut flags = flags.split('\x1f');
    while let Some(flag) = flags.next() {
        if let Some(attached) = flag.strip_prefix("-L") {
            let folder = if attached.is_empty() { flags.next().unwrap_or(".") } else { attached };
            args.extend(["-L", folder.trim_start_matches("native=")]);
        }
        match flag.trim_start_matches("-C").trim_start_matches("--codegen=").split_once('=') {
            Some(("linker", path)) => program = Some(path.into()),
            Some(("link-arg", arg)) => args.push(arg),
            Some(("link-args", list)) => args.extend(list.split_whitespace()),
            _ => {}
        }
    }
    // `cargo check` for another processor works with no linker set.
    let cross = || Some(quiet_cc(platform).try_get_compiler().ok()?.path().to_owned());
    let program = program.or_else(|| if platform.is_cross() { cross() } else { None });
    let mut linker = env.command(program.unwrap_or("cc".into()));
    linker.args(places(args.into_iter()));
    linker
}

/// Keeps the gcc or clang arguments that select the linker and the system libraries. Other
/// arguments, such as `-pie`, could make the trial fail where the real link would pass.
fn places<'a>(mut args: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    const OPTIONS: [&str; 9] = [
        "--sysroot",
        "--target",
        "-target",
        "--gcc-",
        "-fuse-ld=",
        "-B",
        "-L",
        "-Wl,--sysroot",
        "-Wl,-L",
    ];
    let mut kept = Vec::new();
    while let Some(arg) = args.next() {
        if OPTIONS.contains(&arg) {
            kept.extend([arg].into_iter().chain(args.next()));
        } else if OPTIONS.iter().any(|option| arg.starts_with(option)) {
            kept.push(arg);
        }
    }
    kept
}

/// The hidden symbols that the archive uses and does not define, such as another library's kernels
/// from CUDA 13 on. A shared library cannot import those, so the trial must define them. The
/// compiler's own hidden symbols are left out.
fn hidden_imports(archive: &[u8]) -> Vec<String> {
    let (mut hidden, mut defined) = (BTreeSet::new(), BTreeSet::new());
    for object in host_objects(archive).filter_map(|(_, object)| object) {
        hidden.extend(object.hidden_undefined_symbols());
        defined.extend(
            object.linked_symbols().filter(|(_, is_defined)| *is_defined).map(|(name, _)| name),
        );
    }
    let names = hidden.difference(&defined).map(|name| String::from_utf8_lossy(name).into_owned());
    names.filter(|name| !name.starts_with("__") && !name.starts_with("_GLOBAL_")).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_link_has_rustcs_linker_and_folders_however_they_are_spelled() {
        let flags = "-C|linker=clang|-Clink-args=--sysroot /a -pie -target arm|-L|native=/b|-L/c|--codegen=link-arg=-B|-Clink-arg=/d";
        let env = Env::default().with_var("CARGO_ENCODED_RUSTFLAGS", flags.replace('|', "\x1f"));
        let linker = rustc_linker(&env, &Platform::from_here(None));
        assert_eq!(command_line(&linker), "clang --sysroot /a -target arm -L /b -L /c -B /d");
    }
}
