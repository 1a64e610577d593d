//! Which C++ compiler nvcc hands the host code to, and with which flags.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use super::shell::check_path;
use super::{flags, msvc};
use crate::arch::Platform;
use crate::error::{Code, Error, Origin, Result, Sourced};
use crate::sys::{Env, files};

/// The host compiler, as the arguments and the environment variables to add to every nvcc command.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostCompiler {
    pub args: Vec<OsString>,
    /// The compiler or its folder, whether `args` or the package's flags name it.
    pub path: Option<PathBuf>,
    /// The environment variables through which MSVC finds its headers.
    pub vars: Vec<(OsString, OsString)>,
}

/// A compiler as `cc` found it.
#[derive(Clone, Debug, Default)]
struct CcTool {
    path: PathBuf,
    args: Vec<OsString>,
    vars: Vec<(OsString, OsString)>,
}

/// A `cc::Build` that prints nothing and compiles nothing.
pub(crate) fn quiet_cc(platform: &Platform) -> cc::Build {
    let mut build = cc::Build::new();
    build.target(&platform.target).host(&platform.host).opt_level(0).debug(false);
    build.cargo_metadata(false).cargo_warnings(false).emit_rerun_if_env_changed(false);
    build
}

/// Watches the variables through which `cc` takes a tool such as `CXX`, and says if one is set.
pub(crate) fn watch_tool_variables(env: &Env, tool: &str, platform: &Platform) -> bool {
    tool_variables(tool, platform).iter().filter(|name| env.var(name).is_some()).count() > 0
}

/// The names under which `cc` looks for a variable such as `CXX`, in order of precedence.
pub(crate) fn tool_variables(tool: &str, platform: &Platform) -> [String; 4] {
    let target = &platform.target;
    let side = if platform.host == *target { "HOST" } else { "TARGET" };
    [
        format!("{tool}_{target}"),
        format!("{tool}_{}", target.replace(['-', '.'], "_")),
        format!("{side}_{tool}"),
        tool.to_owned(),
    ]
}

/// The host compiler that NVCC_CCBIN or CUDAHOSTCXX names. nvcc takes one program there, so a
/// launcher or a command with arguments is an error, unless `-ccbin` overrules the variable.
fn named_compiler(env: &Env, is_overruled: bool) -> Result<Option<PathBuf>> {
    let set =
        ["NVCC_CCBIN", "CUDAHOSTCXX"].into_iter().find_map(|name| Some((name, env.var(name)?)));
    let Some((name, value)) = set else { return Ok(None) };
    let (path, text) = (files::ordinary(value.into()), value.to_string_lossy());
    let is_launcher = path
        .file_stem()
        .is_some_and(|stem| ["ccache", "sccache", "distcc"].iter().any(|it| stem == *it));
    let is_command = text.trim().contains(' ') && !path.exists() && env.which(value).is_none();
    if !is_overruled && (is_launcher || is_command) {
        return Err(Error::new(
            Code::HostCompiler,
            format!("{name} is `{text}`, which is not one C++ compiler"),
        )
        .at(&Origin::Variable(name.to_owned()))
        .help(format!(
            "set {name} to the compiler alone, such as `g++`; a launcher goes in FATBIN_LAUNCHER"
        )));
    }
    Ok(Some(path))
}

impl HostCompiler {
    /// A command with the environment variables that this host compiler needs. Every nvcc call that
    /// involves the host compiler is made here, so that `doctor` and a build cannot disagree.
    pub fn command(&self, env: &Env, program: impl AsRef<OsStr>) -> Command {
        let mut command = env.command(program);
        command.envs(self.vars.iter().cloned());
        command
    }

    /// The compiler, unless the choice is left to nvcc.
    pub fn program(&self) -> Option<&OsStr> {
        self.args.iter().skip_while(|arg| *arg != "-ccbin").nth(1).map(OsString::as_os_str)
    }

    /// Chooses the host compiler and its arguments. `flags` are the package's own.
    pub fn choose(env: &Env, platform: &Platform, flags: &[Sourced<String>]) -> Result<Self> {
        Self::choose_with(env, platform, flags, || {
            let tool = quiet_cc(platform).cpp(true).try_get_compiler().map_err(|cause| {
                Error::new(
                    Code::HostCompiler,
                    format!("no C++ compiler for {} was found: {cause}", platform.target),
                )
                .help("install one, or set CXX to its path")
            })?;
            // `cc` gives no variables with a compiler that CXX names.
            let default = cc::windows_registry::find_tool(&platform.target, "cl.exe");
            let vars = default.as_ref().unwrap_or(&tool).get_envs();
            let vars = vars.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            Ok(CcTool { path: tool.path().to_owned(), args: tool.args().to_vec(), vars })
        })
    }

    fn choose_with(
        env: &Env,
        platform: &Platform,
        flags: &[Sourced<String>],
        ask_cc: impl Fn() -> Result<CcTool>,
    ) -> Result<Self> {
        if platform.is_windows() && !platform.is_msvc() {
            return Err(Error::new(
                Code::HostCompiler,
                format!("nvcc cannot compile for {}", platform.target),
            )
            .help("on Windows, nvcc works only with MSVC: build for x86_64-pc-windows-msvc"));
        }
        let mut chosen = HostCompiler::default();
        let words: Vec<String> = flags.iter().map(|flag| flag.value.clone()).collect();
        let flags = flags::with_variables(env, &words);
        let mut program = flags::values(&flags, &["-ccbin"]).pop().map(PathBuf::from);
        let has_own = program.is_some();
        // nvcc reads NVCC_CCBIN itself only from 12.6.
        let named = named_compiler(env, has_own)?;

        // Left alone, nvcc or a distribution's wrapper around it picks a gcc that suits it, so `cc`
        // is asked only when there is reason to think that gcc is the wrong compiler.
        let needs_cc = watch_tool_variables(env, "CXX", platform)
            || platform.is_cross()
            || env.which("gcc").is_none();
        let found = if platform.is_msvc() || (needs_cc && !has_own && named.is_none()) {
            Some(ask_cc()?)
        } else {
            None
        };
        if !has_own && let Some(path) = named.or_else(|| Some(found.as_ref()?.path.clone())) {
            check_path(&path)?;
            let path = program.insert(env.which(&path).unwrap_or(path));
            chosen.args.extend(["-ccbin".into(), path.clone().into()]);
        }

        let mut for_compiler: Vec<String> = if platform.is_msvc() {
            vec![if platform.crt_static { "/MT" } else { "/MD" }.into(), "/Zc:preprocessor".into()]
        } else {
            vec!["-fPIC".into()]
        };
        if let Some(found) = found {
            // Pass on only the flags that choose the target machine. The rest of CXXFLAGS is meant
            // for plain C++, and some flags, such as -flto, break the link of nvcc's objects.
            watch_tool_variables(env, "CXXFLAGS", platform);
            for arg in found.args.iter().filter_map(|arg| arg.to_str()) {
                if let Some(("--target" | "--sysroot" | "--gcc-toolchain", _)) = arg.split_once('=')
                {
                    for_compiler.push(arg.to_owned());
                }
            }
            if platform.is_msvc() {
                chosen.vars = msvc::variables(env, &found.vars, program.as_deref())?;
            }
        }
        chosen.args.extend(for_compiler.iter().map(|flag| format!("-Xcompiler={flag}").into()));
        // Without this, every nvcc call runs vcvars64.bat, which brings the default toolset back.
        if chosen.vars.iter().any(|(name, _)| name == "INCLUDE") {
            chosen.args.push("--use-local-env".into());
        }
        Ok(HostCompiler { path: program, ..chosen })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOWS: &str = "x86_64-pc-windows-msvc";

    fn choose(env: Env, [from, target]: [&str; 2], crt_static: bool) -> Result<(String, usize)> {
        let found = CcTool {
            path: "/found/c++".into(),
            args: vec!["-flto".into(), "--sysroot=/arm".into()],
            vars: vec![("INCLUDE".into(), "sdk".into())],
        };
        let platform = Platform { host: from.into(), target: target.into(), crt_static };
        let chosen = HostCompiler::choose_with(&env, &platform, &[], || Ok(found.clone()))?;
        Ok((chosen.args.join(" ".as_ref()).into_string().unwrap(), chosen.vars.len()))
    }

    #[test]
    #[cfg(unix)]
    fn nvcc_keeps_its_own_choice_unless_a_compiler_is_named() {
        let args = |env| choose(env, ["x86_64-unknown-linux-gnu"; 2], false).unwrap().0;
        assert_eq!(
            args(
                Env::current()
                    .with_var("CXX", "")
                    .with_var("NVCC_CCBIN", "")
                    .with_var("CUDAHOSTCXX", "")
            ),
            "-Xcompiler=-fPIC"
        );
        let cxx = || Env::default().with_var("CXX", "c++");
        assert_eq!(args(cxx()), "-ccbin /found/c++ -Xcompiler=-fPIC -Xcompiler=--sysroot=/arm");
        assert_eq!(
            args(cxx().with_var("NVCC_CCBIN", "/old/g++")),
            "-ccbin /old/g++ -Xcompiler=-fPIC"
        );
        assert_eq!(
            args(cxx().with_var("NVCC_PREPEND_FLAGS", " -ccbin=/conda/c++")),
            "-Xcompiler=-fPIC"
        );
    }

    #[test]
    fn msvc_gets_its_variables_rusts_c_runtime_and_the_conforming_preprocessor() {
        let (args, variables) = choose(Env::default(), [WINDOWS; 2], false).unwrap();
        assert!(
            args.starts_with("-ccbin /found/c++ -Xcompiler=/MD -Xcompiler=/Zc:preprocessor"),
            "{args}"
        );
        assert_eq!(variables, 1);
        assert!(choose(Env::default(), [WINDOWS; 2], true).unwrap().0.contains("=/MT "));
        assert_eq!(
            choose(Env::default(), ["x86_64-pc-windows-gnu"; 2], false).unwrap_err().code(),
            "host-compiler"
        );
    }
}
