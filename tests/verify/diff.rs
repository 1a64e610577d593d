//! `diff`.

use serde_json::json;

use crate::json;
use crate::scratch::{Scratch, bare, container, renamed};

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

/// A container as [`container`] takes it, whose kernel has another name of five letters.
fn named(kernel: &str, images: &str) -> Vec<u8> {
    renamed(container(images), kernel)
}

#[test]
fn files_with_hashed_names_are_paired() {
    let names = [
        ["libA-3fa1c2de.so.1", "libA-c85d10bf.so.1"],
        ["libA.02b6d7ca.so.12", "libA.8dd2b5e6.so.12"],
        ["A-0123456789abcdef0123456789abcdef.dll", "A-fedcba9876543210ffffffffffffffff.dll"],
        ["libA.so", "libA-c85d10bf.so"],
    ];
    for [old, new] in names {
        let scratch = Scratch::new();
        let name = |side, name: &str, stem| format!("{side}/p.libs/{}", name.replace('A', stem));
        scratch
            .fatbin(&name("old", old, "attn"), &["s75 s80"])
            .fatbin(&name("old", old, "norm"), &["s75 s80"]);
        scratch
            .fatbin(&name("new", new, "attn"), &["s80"])
            .fatbin(&name("new", new, "norm"), &["s75 s80"]);
        scratch.cli("diff old new").exits(1).says(&format!("7.5 in {}", new.replace('A', "attn")));
    }
}

#[test]
fn a_file_that_is_gone_is_compared_with_the_files_that_have_its_kernels() {
    let scratch = Scratch::new();
    scratch.write("old/both", [named("first", "s75 s80"), named("other", "s75 s80")].concat());
    scratch.write("new/one", named("first", "s75 s80")).write("new/two", named("other", "s75 s80"));
    scratch.cli("diff old new").exits(0);
    scratch
        .write("new/two", named("other", "s80"))
        .cli("diff old new")
        .exits(1)
        .says("7.5 in both");
}

#[test]
fn a_gpu_that_runs_less_of_a_file_is_lost() {
    let scratch = Scratch::new();
    for (name, [other, third]) in
        [("all", ["s75 s80"; 2]), ("most", ["s75 s80", "s80"]), ("less", ["s80"; 2])]
    {
        scratch.write(
            name,
            [named("first", "s75 s80"), named("other", other), named("third", third)].concat(),
        );
    }
    for pair in ["all most", "most less"] {
        assert_eq!(
            json(&scratch.cli(&format!("diff {pair} --json")).exits(1))["lost"],
            json!(["7.5"])
        );
        scratch.cli(&format!("diff {pair}")).says("lost in part  7.5").never_says("No GPU is lost");
    }
    scratch.cli("diff most most").exits(0);
    scratch.cli("diff less most").exits(0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn gpus_that_come_with_arm_are_left_out_for_x86_64_and_new_sass_is_shown() {
    let scratch = Scratch::new();
    for (side, images) in [("old", "12.4_s80+p80 12.4_s90"), ("new", "s80+p80 s90 s100")] {
        scratch.library(&format!("{side}/a.so"), ".nv_fatbin", &container(images), "");
        scratch.fatbin(&format!("{side}/b.fatbin"), &[images]);
    }
    let gpus = "--gpu A100,Orin,B200";
    scratch.cli(&format!("diff old/b.fatbin new/b.fatbin {gpus}")).exits(1).says("8.7");
    let outcome =
        scratch.cli(&format!("diff old new {gpus}")).says("only Arm machines have GPU 8.7");
    assert!(!outcome.says("JIT became SASS").stdout.contains("8.7"));
    scratch.cli("diff old new").never_says("8.7").never_says("11.0").never_says("12.1");
    scratch.cli("diff old new --gpu Orin").exits(1).says("compare the builds for Arm");
}

#[test]
fn only_the_gpus_that_are_asked_for_count_and_a_policy_applies() {
    let scratch = Scratch::new();
    scratch.fatbin("old/core", &["11.8_s75 11.8_s80"]).fatbin("new/core", &["s80"]);
    scratch.fatbin("old/same", &["s75"]).fatbin("new/same", &["s75"]);
    scratch.cli("diff old new --gpu T4").exits(1).never_says("8.0");
    scratch.cli("diff old new --gpu H100").exits(0);
    scratch.cli("diff old new --gpu H1000").exits(2).fails("arch-invalid");
    let diff = |policy: &str| {
        scratch.write("policy.toml", policy).cli("diff old new --policy policy.toml")
    };
    let fleet = |driver| format!("[[fleet]]\ngpu = 'A100'\ndriver = '{driver}'\n");
    diff(&fleet("12.2")).exits(0);
    diff(&fleet("11.8")).exits(1).says("needs a CUDA 12.0 driver");
    let except = |gpu| {
        format!("[[fleet]]\ngpu = 'T4'\n[[except]]\nfiles = 'core'\nreason = 'r'\ngpus = ['{gpu}']")
    };
    diff(&except("T4")).exits(0);
    diff(&except("V100")).exits(1);

    scratch.sh("rm */core").fatbin("old/x_a", &["s75 s80"]).fatbin("old/x_b", &["s75 s80"]);
    scratch.fatbin("new/x_a", &["s75"]).fatbin("new/x_b", &["s80"]).cli("diff old new").exits(1);
    diff("[[any-of]]\nfiles = 'x_*'").exits(0);
    scratch.fatbin("new/x_a", &["s80"]);
    diff("[[any-of]]\nfiles = 'x_*'").exits(1).says("7.5 in x_*");
}

#[test]
fn a_kernel_that_moves_out_of_a_file_must_run_in_its_new_one() {
    let scratch = Scratch::new();
    scratch.write("old/a", [named("first", "s75 s80"), named("other", "s75 s80")].concat());
    scratch.write("new/a", named("first", "s75 s80")).write("new/b", named("other", "s75 s80"));
    scratch.cli("diff old new").exits(0);
    scratch.write("new/b", named("other", "s80")).cli("diff old new").exits(1).says("7.5 in a");
}

#[test]
fn an_arch_in_a_name_is_no_version() {
    let scratch = Scratch::new();
    scratch.fatbin("old/k_sm75", &["s75"]).fatbin("new/k_sm90", &["s90"]).fatbin("new/k", &["s75"]);
    scratch.cli("diff old new").exits(0);
}

#[test]
fn a_policy_excuses_no_more_than_it_does_for_verify() {
    let scratch = Scratch::new();
    scratch.fatbin("old/extra/k", &["s75 s80"]).fatbin("new/extra/k", &["s80"]);
    scratch.fatbin("old/other", &["s75"]).fatbin("new/other", &["s75"]);
    let diff = |paths: &str, policy: &str| {
        scratch.write("p.toml", policy).cli(&format!("diff {paths} --policy p.toml"))
    };
    let except = |glob| format!("[[except]]\nfiles = '{glob}'\nreason = 'r'");
    diff("old new", &except("extra/*")).exits(0);
    diff("old new", &except("*")).exits(1).says("excepts every file");
    diff("old new", "[[any-of]]\nfiles = 'typo*'").exits(1).says("in `new` matches `typo*`");
    scratch.sh(
        "for s in old new; do ln $s/extra/k $s/main; tar cf $s.tar -C $s extra main other; done",
    );
    diff("old.tar new.tar", &except("extra/*")).exits(1).says("lost");
}

#[test]
fn test_data_that_cannot_be_read_is_named_in_a_warning() {
    let scratch = Scratch::new();
    scratch.fatbin("d/a.so", &["s80"]).write("d/tests/cut.zip", "damaged");
    scratch.cli("diff d d").exits(0).says("test data in `d/tests/cut.zip` was not checked");
}
