//! Explaining why a toolkit lacks a target. nvcc gives the same error whether the target is too
//! new, dropped, renamed or mistyped.

use super::Abilities;
use crate::arch::{Arch, ArchEntry, Capability, CudaVersion, Selection};
use crate::error::{Code, Error, Origin, Sourced, listed};

/// The error for an `entry` whose `arch` the toolkit lacks. `list` is the name by which the advice
/// refers to the entry's list.
pub(super) fn unsupported(
    arch: Arch,
    entry: &Sourced<ArchEntry>,
    list: &str,
    toolkit: &Abilities,
) -> Error {
    let text = &entry.value.text;
    let error = explain(arch, toolkit, &entry.origin);
    if entry.value.selection == Selection::Native {
        return error.note("`native` asks for it, as this machine's GPU");
    }
    let error = error.help(format!(
        "or remove `{text}` from {list}, or write `{text}?` to build it only where nvcc can"
    ));
    match entry.origin {
        Origin::Manifest { .. } if list == "`archs`" => error
            .help("if the crate is not yours, set FATBIN_ARCHS to your own list, such as `native`"),
        _ => error,
    }
}

/// An error that says why the toolkit lacks `arch`, and which toolkit has it.
pub(super) fn explain(arch: Arch, toolkit: &Abilities, origin: &Origin) -> Error {
    let release = toolkit.release;
    let error =
        Error::new(Code::ArchUnsupported, format!("nvcc {release} cannot compile for `sm_{arch}`"))
            .at(origin)
            .note(format!("this is {}", toolkit.identity));
    let renamed = toolkit
        .targets
        .iter()
        .find(|t| t.capability.is_renamed(arch.capability) && t.variant == arch.variant);
    if let Some(other) = renamed {
        return error
            .note("Jetson Thor is 101 in CUDA 12.8 and 12.9, and was renamed 110 in CUDA 13.0")
            .help(format!(
                "write `{other}`, or list both `{arch}?` and `{other}?` to suit either toolkit"
            ));
    }
    match (arch.first_toolkit(), arch.last_toolkit()) {
        (Some(first), _) if first > release => error.help(format!(
            "use CUDA {first} or later{}",
            install_hint(first.max(CudaVersion::new(12, 0)))
        )),
        (_, Some(last)) if last < release => error
            .note(format!("it was dropped in CUDA {}", last.major + 1))
            .help(format!("use CUDA {last}{}", install_hint(last))),
        _ => {
            let error = error.note(format!("it compiles for {}", listed(&toolkit.targets, "and")));
            match Capability::known().find(|gpu| gpu.number() * 10 == arch.capability.number()) {
                Some(meant) => error.help(format!("did you mean `{}`?", meant.number())),
                None => error.help("check the number; if it is right, use a newer CUDA toolkit"),
            }
        }
    }
}

/// The command that installs `release`, to end a help line. Empty if fatbin cannot install it.
pub(super) fn install_hint(release: CudaVersion) -> String {
    if release.major < 12 {
        return String::new();
    }
    format!(
        ": `cargo fatbin toolkit install {release}` installs it, and prints the path to put in NVCC"
    )
}
