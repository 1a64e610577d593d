//! The errors for a missing or unsuitable toolkit, with advice on how to get one.

use std::path::Path;

use super::search::VARIABLES;
use super::{DEFAULT_RELEASE, INSTALLABLE, Requirement, Store, Toolkit, Toolkits};
use crate::error::{Code, Error, Origin, Sourced, listed};
use crate::sys::{Env, command_line};

/// The error for a toolkit that the variable `name` chose, and that the requirement rules out.
pub(super) fn variable_unfit(
    env: &Env,
    name: &str,
    toolkit: &Toolkit,
    requirement: &Sourced<Requirement>,
) -> Error {
    let wanted = &requirement.value;
    let what = format!("{} does not meet the requirement `{wanted}`", toolkit.describe());
    let error = Error::new(Code::ToolkitNotFound, what)
        .at(&Origin::Variable(name.to_owned()))
        .at(&requirement.origin);
    match Toolkit::all(env).toolkits.iter().find(|other| wanted.matches(&other.version)) {
        Some(Toolkit { nvcc, version, .. }) => {
            error.help(format!("set NVCC to `{}`, which is {version}", nvcc.display()))
        }
        None => how_to_meet(env, error, wanted)
            .help(format!("then unset {name}, or point it at that toolkit")),
    }
}

/// The error for a search that found no suitable toolkit. `passed` holds those that it rejected.
pub(super) fn nothing_fits(
    env: &Env,
    passed: &Toolkits,
    requirement: Option<&Sourced<Requirement>>,
) -> Error {
    let mut error = match requirement {
        Some(Sourced { value, origin }) => {
            let what = format!("no CUDA toolkit meets the requirement `{value}`");
            Error::new(Code::ToolkitNotFound, what).at(origin)
        }
        None if passed.broken.is_empty() => {
            Error::new(Code::ToolkitNotFound, "no CUDA toolkit was found")
        }
        None => Error::new(Code::ToolkitNotFound, "no working CUDA toolkit was found"),
    };
    for toolkit in &passed.toolkits {
        error = error.note(format!("found {}", toolkit.describe()));
    }
    for broken in &passed.broken {
        error = error.note(format!("{}, {}", broken.found, broken.error.what()));
    }
    if passed.toolkits.is_empty() {
        error = error.note(where_we_looked(env));
    }
    match requirement {
        Some(requirement) => how_to_meet(env, error, &requirement.value),
        None => error.help(advise_install(env, "")),
    }
    .help("or set CUDA_HOME to the folder of a toolkit that is somewhere else")
}

/// The advice to run `cargo fatbin toolkit install` with `arguments`. Someone whose dependency uses
/// fatbin has never heard of that command, so the advice also says how to install it.
fn advise_install(env: &Env, arguments: &str) -> String {
    let advice = format!("run `cargo fatbin toolkit install{arguments}`, which needs no root");
    // The source of this library is also the source of the command, wherever Cargo got it from.
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    // A vendored copy lacks the command's dependencies.
    if !source.is_dir() || source.join(".cargo-checksum.json").exists() {
        return format!("{advice} (the README of fatbin says how to install that command)");
    }
    let mut cargo = env.command("cargo");
    cargo.args(["install", "--path"]).arg(source).args(["--features", "cli", "--locked"]);
    format!("{advice} (the command comes from `{}`)", command_line(&cargo))
}

fn how_to_meet(env: &Env, mut error: Error, requirement: &Requirement) -> Error {
    if requirement.pins_a_build() {
        error = error.note(
            "a third number is compared with nvcc's build number, as in 12.4.131, not with \
             NVIDIA's update number: two numbers are usually meant",
        );
    }
    // Suggest the matching release that is nearest to the default. A newer one needs a newer
    // driver, and an older one has fewer targets.
    let admitted = || INSTALLABLE.iter().filter(|release| requirement.admits(**release));
    match admitted().find(|release| **release >= DEFAULT_RELEASE).or(admitted().next_back()) {
        Some(release) => error.help(advise_install(env, &format!(" {release}"))),
        None => error.help(
            "get such a toolkit from https://developer.nvidia.com/cuda-toolkit-archive, or change \
             the requirement",
        ),
    }
}

fn where_we_looked(env: &Env) -> String {
    let usual = if cfg!(windows) { "Program Files" } else { "/usr/local/cuda*, /opt/cuda*" };
    let mut places = ["PATH", "the active conda environment", "Python's packages", usual]
        .map(str::to_owned)
        .to_vec();
    places.extend(Store::locate(env).map(|store| store.folder.display().to_string()));
    format!("{} are unset; looked for nvcc in {}", listed(VARIABLES, "and"), listed(places, "and"))
}
