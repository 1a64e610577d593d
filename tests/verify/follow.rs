//! `verify --follow`.

use crate::scratch::{Scratch, container, files};
use crate::support::{Outcome, cli};

/// `bin/server` loads `lib/libmid.so`, which loads `lib/libgpu.so` and has no search path of its own.
fn chain(tags: &str) -> Scratch {
    let scratch = Scratch::new();
    let link = |name| format!("-Wl,--no-as-needed -Llib -l{name}");
    scratch.library("lib/libgpu.so", ".nv_fatbin", &container("s90"), "");
    scratch.library("lib/libmid.so", ".rodata", b"", &link("gpu"));
    let flags = format!("{} -Wl,--{tags}-new-dtags,-rpath,'$ORIGIN/../lib'", link("mid"));
    scratch.library("bin/server", ".rodata", b"", &flags);
    scratch
}

#[test]
fn libraries_are_found_through_other_libraries_and_judged_once() {
    let scratch = chain("disable");
    scratch.cli("verify bin/server --gpu 9.0").exits(1).says("add --follow");
    scratch.sh("ln -s bin/server link");
    let outcome = scratch.cli("verify link bin/server --follow --gpu 9.0 --json").exits(0);
    let library = scratch.at("lib/libgpu.so").canonicalize().unwrap();
    assert_eq!(files(&outcome), [format!("{} sass", library.display())]);
    scratch.cli("verify bin/server --follow --gpu 8.0").exits(1).says("209");
}

#[test]
fn runpath_is_not_inherited_and_a_library_that_is_not_found_is_named() {
    let scratch = chain("enable");
    scratch
        .cli("verify bin/server --follow --gpu 9.0")
        .exits(1)
        .says("warning: `libgpu.so`, which");
    let mut verify = cli();
    verify.args(["verify", "--follow", "--gpu=9.0"]).arg(scratch.at("bin/server"));
    Outcome::of(verify.env("LD_LIBRARY_PATH", scratch.at("lib"))).exits(0).says("SASS sm_90");
}
