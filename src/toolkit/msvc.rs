//! What nvcc needs in order to drive Microsoft's compiler.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::arch::Platform;
use crate::error::{Code, Error, Origin, Result};
use crate::sys::{Env, windows::short_path};

type Variables = Vec<(OsString, OsString)>;

/// The environment variables with which nvcc runs MSVC. `cl` is cl.exe or its folder. `found` holds
/// the default toolset's variables. It is empty in a developer prompt, where `env` already has
/// them.
pub(super) fn variables(env: &Env, found: &Variables, cl: Option<&Path>) -> Result<Variables> {
    let bin = cl.and_then(|cl| if cl.is_dir() { Some(cl) } else { cl.parent() });
    let bin = bin.filter(|bin| bin.is_absolute());
    let mut variables = found.clone();
    for name in ["PATH", "INCLUDE"] {
        let known = variables.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
        let known = known.map(|at| variables.remove(at).1);
        let Some(list) = known.as_deref().or(env.unwatched_var(name)) else { continue };
        // nvcc refuses a compiler that is not the first cl.exe on PATH.
        let first = bin.filter(|_| name == "PATH").map(Path::to_owned);
        let rest = std::env::split_paths(list).map(|folder| in_toolset_of(bin, folder));
        let joined = std::env::join_paths(first.into_iter().chain(rest));
        variables.push((name.into(), joined.unwrap_or_else(|_| list.to_owned())));
    }
    if let Some(temp) = other_temp(env)? {
        variables.extend(["TEMP", "TMP"].map(|name| (name.into(), temp.clone().into())));
    }
    Ok(variables)
}

/// If `folder` is in an MSVC toolset, returns the same folder in the toolset that holds `bin`,
/// since each compiler needs its own headers. Any other folder is unchanged.
fn in_toolset_of(bin: Option<&Path>, folder: PathBuf) -> PathBuf {
    let moved = || Some(toolset(bin?)?.join(folder.strip_prefix(toolset(&folder)?).ok()?));
    moved().unwrap_or(folder)
}

/// The folder `VC\Tools\MSVC\VERSION` above `path`.
fn toolset(path: &Path) -> Option<&Path> {
    let is_msvc = |name: &OsStr| name.eq_ignore_ascii_case("MSVC");
    path.ancestors().find(|folder| folder.parent().and_then(Path::file_name).is_some_and(is_msvc))
}

/// The version of the toolset that holds `cl`, or else of the one whose libraries rustc links.
pub(crate) fn toolset_version(
    env: &Env,
    platform: &Platform,
    cl: Option<&Path>,
) -> Option<semver::Version> {
    let of_path = |path: &Path| toolset(path)?.file_name()?.to_str()?.parse().ok();
    let of_libraries =
        || std::env::split_paths(env.var("LIB")?).find_map(|folder| of_path(&folder));
    let declared = || env.var("VCToolsVersion")?.to_str()?.trim().parse().ok();
    let installed = || of_path(cc::windows_registry::find_tool(&platform.target, "cl.exe")?.path());
    cl.and_then(of_path).or_else(of_libraries).or_else(declared).or_else(installed)
}

/// A replacement for TEMP, if TEMP has a space: nvcc 13.0 does not quote it when it probes cl.exe.
fn other_temp(env: &Env) -> Result<Option<PathBuf>> {
    let has_space = |path: &Path| path.to_string_lossy().contains(' ');
    let folder = |name| env.unwatched_var(name).map(PathBuf::from);
    let Some(temp) = folder("TEMP").filter(|temp| has_space(temp) && temp.is_dir()) else {
        return Ok(None);
    };
    let usual = folder("LOCALAPPDATA").map(|local| local.join("Temp"));
    let mut short = [&temp].into_iter().chain(&usual).filter_map(|folder| short_path(folder));
    short.find(|folder| !has_space(folder)).map(Some).ok_or_else(|| {
        let what = format!("nvcc cannot work in `{}`, because of its space", temp.display());
        Error::new(Code::IoFailed, what)
            .at(&Origin::Variable("TEMP".to_owned()))
            .help(r"set TEMP to a folder without a space in its path, such as C:\Temp")
    })
}

/// cl.exe and nvcc print the name of each file that they read. This is `output` without those lines.
pub(super) fn without_echoed_names(output: &str, command: &Command) -> String {
    let is_echo = |line: &str| {
        let is_generated = [".cudafe1.cpp", "link.stub"].iter().any(|end| line.ends_with(end));
        let names = |arg: &OsStr| Path::new(arg).file_name().is_some_and(|name| name == line);
        (is_generated && !line.contains(':')) || command.get_args().any(names)
    };
    output.split_inclusive('\n').filter(|line| !is_echo(line.trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_toolsets_folders_move_to_the_chosen_toolset() {
        let bin = Some(Path::new("/old/VC/Tools/MSVC/14.29/bin/HostX64/x64"));
        let moved = in_toolset_of(bin, "/new/VC/Tools/MSVC/14.38/include".into());
        assert_eq!(moved, Path::new("/old/VC/Tools/MSVC/14.29/include"));
        assert_eq!(in_toolset_of(bin, "/kits/ucrt".into()), Path::new("/kits/ucrt"));
    }

    #[test]
    fn a_message_that_names_a_source_is_no_echo() {
        let mut command = Env::default().command("nvcc");
        command.arg("ops/a b.cu");
        let output = "a b.cu\na b.cu(1): warning\n\ntmpxft_1-10_a b.cudafe1.cpp\n";
        assert_eq!(without_echoed_names(output, &command), "a b.cu(1): warning\n\n");
    }
}
