//! `diff`.

use serde_json::json;

use crate::json;
use crate::scratch::{Scratch, bare};

#[test]
fn ptx_that_becomes_arch_specific_loses_every_later_gpu() {
    let scratch = Scratch::new();
    scratch.fatbin("old", &["s80 s90 p90"]).fatbin("new", &["s75 s80 s90a p90a"]);
    let difference = json(&scratch.cli("diff old new --json").exits(1));
    assert_eq!(difference["lost"], json!(["10.0", "10.3", "10.7", "11.0", "12.0", "12.1"]));
    assert_eq!((&difference["gained"], &difference["passed"]), (&json!(["7.5"]), &json!(false)));
    scratch.cli("diff old new").exits(1).says("lost         10.0, 10.3");
    scratch.cli("diff old new --markdown").exits(1).says("| gained | 7.5 |");
    scratch.cli("diff old old").exits(0).says("No GPU is lost");
}

#[test]
fn a_newer_driver_fails_and_jit_and_lost_kernels_are_only_shown() {
    let scratch = Scratch::new();
    scratch.fatbin("old", &["s80"]).fatbin("new", &["13.0_s80"]);
    let difference = json(&scratch.cli("diff old new --json").exits(1));
    let change =
        json!({"file": "", "gpu": "8.0", "change": "newer-driver", "from": "12.0", "to": "13.0"});
    assert_eq!((&difference["changes"][0], &difference["lost"]), (&change, &json!([])));

    scratch.fatbin("old", &["13.0_s80"]).write("new", bare("cuda12.9_p80.ptx", "other"));
    scratch
        .cli("diff old new")
        .exits(0)
        .says("SASS became JIT  8.0")
        .says("1 kernel lost    probe");
}

#[test]
fn files_are_paired_across_versions_and_one_does_not_cover_for_another() {
    let scratch = Scratch::new();
    scratch.fatbin("x-1.2/liba.so.1", &["s80 s90"]).fatbin("x-1.2/libb.so", &["s80 s90"]);
    scratch.fatbin("x-1.10/liba.so.2", &["s80"]).fatbin("x-1.10/libb.so", &["s80 s90"]);
    scratch.sh("tar czf old.tgz x-1.2; tar czf new.tgz x-1.10");
    scratch.cli("diff old.tgz new.tgz").exits(1).says("9.0 in liba.so.2");
    // Code may move into another file.
    scratch.sh("rm x-1.10/liba.so.2").cli("diff x-1.2 x-1.10").exits(0);
    scratch.sh("rm x-1.10/libb.so").cli("diff x-1.2 x-1.10").exits(1).says("lost");
}

#[test]
fn what_cannot_be_compared_never_passes() {
    let scratch = Scratch::new();
    scratch.fatbin("a", &["s80"]).write("text", "text").sh("head -c 100 a > cut");
    scratch.cli("diff cut a").exits(2).fails("binary-invalid");
    scratch.cli("diff a absent").exits(2).fails("io-failed");
    scratch.cli("diff text text").exits(1).fails("coverage-gap");
}
