//! Telling a gap in someone else's code from code that is split by arch on purpose.

use std::fs;

use crate::scratch::{Scratch, container};
use crate::support::Project;
use crate::{fixture, json, nvcc, verdicts};

#[test]
fn a_gpu_that_the_files_own_arch_list_leaves_out_fails_whatever_the_flags() {
    let scratch = Scratch::new();
    scratch.fatbin("a", &["s75 s80 s90", "s50", "s90a"]);
    let outcome = scratch.cli("verify a --gpu 5.0,8.0 --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["5.0 none 209", "8.0 partial 209"]);
    scratch.cli("verify a --gpu 8.0 --allow-partial").exits(0);
    scratch.cli("verify a --gpu 8.0").exits(1).says("the container of `probe` has no code");

    // Two lists of one width both count.
    scratch.fatbin("b", &["s50 s80", "s75 s80"]);
    assert_eq!(verdicts(&scratch.cli("verify b --gpu 5.0 --json")), ["5.0 none 209"]);
}

#[test]
fn nvidias_libraries_pass_where_their_own_list_does() {
    let scratch = Scratch::new();
    let data = ["s80 s90", "s90a", "s100", "s75"].map(container).concat();
    scratch.library("nvidia.so", ".nv_fatbin", &data, "-Wl,-soname,libcublasLt.so.12");
    scratch.library("libcublasLt.so.12", ".nv_fatbin", &data, "-Wl,-soname,libmine.so");
    let verify = |file| verdicts(&scratch.cli(&format!("verify {file} --gpu 9.0,7.5 --json")));
    assert_eq!(verify("nvidia.so"), ["9.0 sass", "7.5 none 209"]);
    assert_eq!(verify("libcublasLt.so.12"), ["9.0 partial 209", "7.5 none 209"]);

    let data = ["s80", "s90"].map(container).concat();
    scratch.library("fft.so", ".rodata", &data, "-Wl,-soname,libcufft.so.12");
    assert_eq!(verify("fft.so"), ["9.0 sass", "7.5 none 209"]);

    // The list skips a generation, which only SASS of its own makes up for.
    for (other, verdict) in [("s75", "7.5 sass"), ("p75", "7.5 none 209")] {
        let data = ["s50 s90", other].map(container).concat();
        scratch.library("tensor.so", ".nv_fatbin", &data, "-Wl,-soname,libcutensor.so.1");
        assert_eq!(verify("tensor.so"), ["9.0 sass", verdict]);
    }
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
fn nvidias_kernel_that_detects_the_gpu_does_not_cover_an_older_one() {
    let project = Project::new("");
    project.write("k.cu", "__global__ void detect() {}");
    nvcc(&project, "-fatbin k.cu -arch=compute_75 -code=compute_75,sm_80,sm_90");
    let data =
        [fs::read(project.dir.join("k.fatbin")).unwrap(), container("s80"), container("s90")]
            .concat();
    let scratch = Scratch::new();
    scratch.library("a.so", ".nv_fatbin", &data, "-Wl,-soname,libcutensor.so.2");
    let outcome = scratch.cli("verify a.so --gpu 7.5,8.0,9.0 --json");
    assert_eq!(verdicts(&outcome), ["7.5 none 209", "8.0 sass", "9.0 sass"]);
    scratch.cli("inspect a.so").exits(0).never_says("\n7.5");
}

#[test]
fn inspect_says_so_where_the_device_code_defines_nothing() {
    let scratch = Scratch::new();
    scratch.write("a.ptx", ".version 8.0\n.target sm_75\n.address_size 64\n");
    scratch.cli("inspect a.ptx").exits(0).says("needs no GPU").never_says("no known GPU");
}

#[test]
fn nvidias_static_libraries_are_known_by_their_file_name() {
    let scratch = Scratch::new();
    scratch
        .fatbin("a", &["s80 s90", "s90a"])
        .sh("ar r libcublas_static.a a; ar r libmine_static.a a");
    let outcome = scratch.cli("verify libcublas_static.a libmine_static.a --gpu 8.0 --json");
    assert_eq!(verdicts(&outcome), ["8.0 sass", "8.0 partial 209"]);
}
