//! Telling a gap in someone else's code from code that is split by arch on purpose.

use std::fs;

use crate::scratch::{Scratch, bare, container};
use crate::{fixture, json, verdicts};

#[test]
fn a_gpu_that_the_files_own_arch_list_leaves_out_fails_whatever_the_flags() {
    let scratch = Scratch::new();
    scratch.fatbin("a", &["s75 s80 s90", "s50", "s90a"]);
    let outcome = scratch.cli("verify a --gpu 5.0,8.0 --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["5.0 none 209", "8.0 partial 209"]);
    scratch.cli("verify a --gpu 8.0 --allow-partial").exits(0).says("1 of 1 file passed");
    scratch.cli("verify a --gpu 8.0").exits(1).says("the container of `probe` has no code");

    // Two lists of one width both count.
    scratch.fatbin("b", &["s50 s80", "s75 s80"]);
    assert_eq!(verdicts(&scratch.cli("verify b --gpu 5.0 --json")), ["5.0 none 209"]);
}

#[test]
fn the_commonest_error_is_reported() {
    let scratch = Scratch::new();
    scratch.fatbin("a", &["13.5_p75", "s80", "s80"]).fatbin("b", &["s80", "13.5_p75", "13.5_p75"]);
    let outcome = scratch.cli("verify a b --gpu 9.0 --driver 13.0 --json");
    assert_eq!(verdicts(&outcome), ["9.0 none 209", "9.0 none 222"]);
}

#[test]
fn containers_without_kernels_and_data_for_another_linker_decide_nothing() {
    let scratch = Scratch::new();
    let variables = fs::read(fixture("variable.fatbin")).unwrap();
    scratch.library("a.so", ".data", &[container("s50"), variables, container("l90")].concat(), "");
    let outcome = scratch.cli("verify a.so --gpu 5.0 --json").exits(0);
    assert_eq!(json(&outcome)["files"][0]["gpus"][0]["oldest_driver"], "12.0");
}

#[test]
fn a_driver_that_is_too_old_is_blamed_on_the_image_that_the_gpu_would_get() {
    let scratch = Scratch::new();
    scratch.library("a.so", ".nv_fatbin", &container("13.0_p75 13.0_p90"), "");
    scratch.cli("verify a.so --gpu T4 --driver 12.4").says("the compute_75 in");
    scratch.cli("verify a.so --gpu 12.0 --driver 12.4").exits(1).never_says("12.4 or older");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_for_x86_64_draws_a_warning_for_a_gpu_that_comes_with_arm() {
    let scratch = Scratch::new();
    scratch.library("a.so", ".nv_fatbin", &container("p75"), "");
    scratch.cli("verify a.so --gpu GB10").exits(0).says("warning: `a.so` is for x86-64");
    scratch.cli("verify a.so --gpu 12.0,H200,B200,T4 --deny-warnings").exits(0);
    for command in ["verify a.so", "doctor ."] {
        scratch.cli(&format!("{command} --gpu H100,gh200-480gb")).exits(0).says("GH200 is only in");
    }
    scratch.write("policy.toml", "[[fleet]]\ngpu = 'NVIDIA GB200'");
    scratch.cli("verify a.so --policy policy.toml").exits(0).says("GB200 is only in Arm");
    scratch.cli("verify a.so --policy policy.toml --gpu B200 --deny-warnings").exits(0);
    crate::run("verify --gpu GB10", &[fixture("aarch64.so")]).never_says("x86-64");
}

#[test]
fn inspect_says_so_where_the_device_code_defines_nothing() {
    let scratch = Scratch::new();
    scratch.write("a.ptx", ".version 8.0\n.target sm_75\n.address_size 64\n");
    scratch.cli("inspect a.ptx").exits(0).says("needs no GPU").never_says("no known GPU");
}

#[test]
fn code_that_is_too_new_for_the_driver_is_never_partial() {
    let scratch = Scratch::new();
    let data = ["11.8_s80 11.8_s90", "12.4_p90", "p90"].map(container).concat();
    scratch.library("a.so", ".nv_fatbin", &data, "");
    let outcome =
        scratch.cli("verify a.so --gpu H100 --driver 12.2 --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["9.0 none 222"]);
    assert_eq!(json(&outcome)["files"][0]["gpus"][0]["oldest_driver"], "12.9");
    outcome.says("needs a driver for CUDA 12.9");
    scratch.cli("verify a.so --gpu H100 --driver 12.9").exits(0);
}

/// A library with containers for the CUDA runtime, and with PTX strings.
fn with_strings(containers: &[&str], strings: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let named = strings.iter().enumerate().map(|(at, name)| bare(name, &format!("text{at}")));
    scratch.fatbin("own", containers).write("strings", named.collect::<Vec<_>>().concat());
    let sections =
        ".section .nv_fatbin,\"a\"\n.incbin \"own\"\n.section .rodata\n.incbin \"strings\"\n";
    scratch.write("a.s", sections).sh("cc -shared -nostdlib a.s -o a.so");
    scratch
}

#[test]
fn a_few_ptx_strings_beside_a_whole_arch_list_draw_a_warning_and_decide_nothing() {
    let (pasted, own) = ("cuda12.4_p80.ptx", "cuda12.9_p80.ptx");
    let verify = "verify a.so --gpu A100,H100 --driver 12.2";
    for scratch in
        [with_strings(&["s80 s90"; 2], &[pasted]), with_strings(&["s80 s90"; 10], &[own])]
    {
        let outcome = scratch.cli(&format!("{verify} --json")).exits(0);
        assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 sass"]);
        outcome
            .says("warning: `a.so` has a PTX string that does not load on GPUs 8.0 and 9.0")
            .says("`text0`");
        scratch.cli(&format!("{verify} --kernel text0")).exits(1).says("error: 222");
        scratch
            .cli("verify a.so --gpu A100 --deny-warnings")
            .exits(0)
            .says("SASS sm_80  CUDA 12.0");
    }
}

#[test]
fn ptx_strings_that_may_be_the_programs_main_kernels_must_load() {
    let (pasted, own) = ("cuda12.4_p80.ptx", "cuda12.9_p80.ptx");
    let cases: [(&[&str], &[&str]); 4] = [
        (&["s80 s90"; 2], &[pasted, own]),
        (&["s80 s90"; 9], &[own]),
        (&["s80"; 10], &[pasted]),
        (&["s75 s80"; 10], &[pasted]),
    ];
    for (containers, strings) in cases {
        let outcome = with_strings(containers, strings)
            .cli("verify a.so --gpu A100 --driver 12.2 --allow-partial --json");
        assert_eq!(
            verdicts(&outcome.exits(1).never_says("gencode")),
            ["8.0 none 222"],
            "{containers:?}"
        );
    }
}

#[test]
fn a_library_for_one_arch_passes_with_a_warning_beside_one_of_its_package_that_runs() {
    let scratch = Scratch::new();
    scratch.library("env/p/_C.so", ".nv_fatbin", &container("s75 s80 s90 p90"), "");
    scratch.library("env/p/_hopper.so", ".nv_fatbin", &container("s90a"), "");
    // A folder does not show that its files belong together.
    scratch.cli("verify env --gpu T4").exits(1);
    scratch.sh("cd env; python3 -m zipfile -c ../p.whl p");
    scratch.write("env/p-1.dist-info/RECORD", "p/_C.so,,\np/_hopper.so,,\n");
    for command in ["verify env", "verify p.whl", "doctor env"] {
        let outcome = scratch.cli(&format!("{command} --gpu T4,A100,H100")).exits(0);
        outcome.says("_hopper.so` has only sm_90a, so it does not run on GPUs 7.5 and 8.0");
        // Packages take a newer GPU for one that can run such a library.
        scratch.cli(&format!("{command} --gpu B200")).exits(1);
        scratch.cli(&format!("{command} --gpu V100")).exits(1).never_says("warning");
    }
    scratch.cli("verify env --gpu T4 --kernel probe").exits(1);
    scratch.write("policy.toml", "[[except]]\nfiles = '_hopper.so'\nreason = 'r'\ngpus = ['A100']");
    scratch.cli("verify env --gpu T4 --policy policy.toml").exits(1);

    scratch
        .write("env/p-1.dist-info/RECORD", "p/_C.so,,\n")
        .write("env/q-1.dist-info/RECORD", "p/_hopper.so,,\n");
    scratch.cli("verify env --gpu T4").exits(1);
    scratch.library("env/p/_hopper.so", ".nv_fatbin", &container("s90"), "");
    scratch.sh("cd env; python3 -m zipfile -c ../p.whl p/*").cli("verify p.whl --gpu T4").exits(1);
}

#[test]
fn a_fix_names_another_toolkit_only_where_the_files_own_cannot_compile_for_the_gpu() {
    let scratch = Scratch::new();
    for release in ["11.8", "12.4", "13.0"] {
        scratch.library(
            &format!("{release}/a.so"),
            ".nv_fatbin",
            &container(&format!("{release}_s75 {release}_s80")),
            "",
        );
    }
    scratch
        .cli("verify 13.0 --gpu V100")
        .says("get a build for GPU 7.0, which takes CUDA 12.9 or older");
    scratch.cli("doctor 13.0 --gpu V100").says("that lists 7.0, which takes CUDA 12.9 or older");
    scratch.cli("verify 12.4 --gpu V100,H100").never_says("which takes");
    scratch.cli("verify 12.4 --gpu B200").says("which takes CUDA 12.8 or later");
    scratch.cli("doctor 12.4 --gpu H100").says("its arch list ends at 8.9").never_says("11.8");
    scratch.cli("doctor 11.8 --gpu B200").says("built with CUDA 12.8 or later");

    scratch
        .fatbin("new", &["13.0_s80"])
        .cli("verify new --gpu T4 --driver 12.4")
        .says("takes CUDA 12.4 or older");
    // SASS from CUDA 13 would not load on this driver either.
    scratch.fatbin("ptx", &["13.0_p75"]);
    scratch
        .cli("verify ptx --gpu A100 --driver 12.4")
        .says("made with CUDA 12.4 or older")
        .never_says("gencode");
}
