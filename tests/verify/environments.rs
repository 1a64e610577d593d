//! `doctor` on an environment.

use crate::json;
use crate::scratch::{Scratch, bare, container};
use crate::support::{Cuda, Outcome, cli};

const SITE: &str = "env/lib/python3.12/site-packages";

/// Installs a package whose files each have one container.
fn install(scratch: &Scratch, package: &str, files: &[(&str, &str)]) {
    for (name, images) in files {
        let soname = format!("-Wl,-soname,{}", name.rsplit('/').next().unwrap());
        scratch.library(&format!("{SITE}/{name}"), ".nv_fatbin", &container(images), &soname);
    }
    let record: String = files.iter().map(|(name, _)| format!("{name},sha256=x,1\r\n")).collect();
    scratch.write(&format!("{SITE}/{package}.dist-info/RECORD"), record);
}

fn environment() -> Scratch {
    let scratch = Scratch::new();
    install(
        &scratch,
        "torch-2.6.0",
        &[("torch/lib/libtorch_cuda.so", "12.4_s50 12.4_s80 12.4_s90")],
    );
    install(&scratch, "nvidia_cublas_cu12-12.4", &[("nvidia/libcublas.so.12", "s50 s75 s80 s90")]);
    scratch
}

#[test]
fn the_culprit_comes_first_by_package_with_a_fix_that_can_work() {
    let scratch = environment();
    scratch.cli("doctor env --gpu H100 --driver 12.4").exits(0).says("2 of 2 files");
    let expected = "\
GPU     12.0 (RTX 5090, RTX PRO 6000), from the option --gpu
driver  for CUDA 12.8, from the option --driver

torch 2.6.0 was built for 5.0 to 9.0 with no PTX; this GPU is 12.0
  in: libtorch_cuda.so
  error: 209, \"no kernel image is available for execution on the device\"
  fix: install a release of torch that is built with CUDA 12.8 or later, or build it from source for 12.0

NVIDIA's libraries fail too, in nvidia-cublas-cu12 12.4
0 of 2 files with device code passed, in 2 packages; `verify` shows each
The rule for NVIDIA's libraries, in which containers for other GPUs do not count as gaps, was used for libcublas.so.12.
";
    assert_eq!(scratch.cli("doctor env --gpu 12.0 --driver 12.8").exits(1).stdout, expected);
    scratch.sh("tar czf env.tgz env");
    for path in ["env.tgz", &format!("{SITE}/torch/lib")] {
        scratch
            .cli(&format!("doctor {path} --gpu V100"))
            .exits(1)
            .says("torch 2.6.0 was built for");
    }
    let outcome = scratch.cli("doctor env --gpu A100 --driver 11.8").exits(1);
    outcome.says("torch 2.6.0 needs a driver for CUDA 12.0");
}

#[test]
fn a_file_that_may_never_be_loaded_ranks_below_a_real_culprit() {
    let scratch = environment();
    install(&scratch, "vllm-1", &[("vllm/_C.so", "s80 s90"), ("vllm/_flashmla_C.so", "s90 s90a")]);
    scratch.fatbin("env/lib/libz.so", &["s75"]);
    scratch.write(
        "env/conda-meta/z.json",
        r#"{"name": "z", "version": "3", "files": ["lib/libz.so"]}"#,
    );
    let diagnosis = json(&scratch.cli("doctor env --gpu A100 --json").exits(1));
    let culprits = diagnosis["culprits"].as_array().unwrap().iter();
    assert_eq!(culprits.map(|it| &it["package"]).collect::<Vec<_>>(), ["z 3", "vllm 1"]);

    scratch.write("jit/flash/k.ptx", bare("cuda12.9_p90a.ptx", "probe"));
    scratch.write("jit/flash-1.dist-info/RECORD", "flash/k.ptx,,");
    scratch.cli("doctor jit --gpu A100").exits(1).says("k.ptx of flash 1");
}

#[test]
fn many_failing_packages_fit_in_one_screen() {
    let scratch = Scratch::new();
    for number in 0..30 {
        scratch.fatbin(&format!("env/{number}.so"), &["s80"]);
        scratch.write(&format!("env/p{number}-1.dist-info/RECORD"), format!("{number}.so,,"));
    }
    let outcome = scratch.cli("doctor env --gpu T4,H100").exits(1).says("These fail too");
    assert!(outcome.text().lines().count() <= 25, "{}", outcome.text());
}

#[test]
fn a_bundled_ptxas_that_is_newer_than_the_driver_is_named_and_nothing_is_run() {
    let scratch = Scratch::new();
    install(&scratch, "torch-1", &[("torch/lib/a.so", "11.8_s80")]);
    let banner = b"Cuda compilation tools, release 12.1, V12.1.105";
    scratch.library(&format!("{SITE}/triton/bin/ptxas"), ".rodata", banner, "");
    scratch.write(&format!("{SITE}/triton-2.1.0.dist-info/RECORD"), "triton/bin/ptxas,,\n");
    let outcome = scratch.cli("doctor env --gpu A100 --driver 11.4").exits(1);
    outcome.says("triton 2.1.0 brings ptxas 12.1").says("TRITON_PTXAS_PATH");
    scratch.cli("doctor env --gpu A100 --driver 12.0").exits(0).says("warning: triton 2.1.0");

    let mark = scratch.at("ran");
    scratch.write("env/bin/nvcc", format!("#!/bin/sh\n: > {}\n", mark.display()));
    scratch.sh("chmod +x env/bin/nvcc");
    let mut doctor = cli();
    doctor.args(["doctor", "--gpu=A100", "--driver=12.1"]).arg(scratch.at("env"));
    Outcome::of(doctor.env("PATH", scratch.at("env/bin"))).exits(0).never_says("ptxas");
    assert!(!mark.exists());
}

#[test]
fn a_package_that_only_brings_a_ptxas_passes_with_a_driver_that_fits() {
    let scratch = Scratch::new();
    let banner = b"Cuda compilation tools, release 12.1, V12.1.105";
    scratch.library("env/triton/bin/ptxas", ".rodata", banner, "");
    scratch.cli("doctor env --gpu A100 --driver 12.4").exits(0);
    scratch.cli("doctor env --gpu A100 --driver 11.4").exits(1).never_says("holds device code");
}

#[test]
fn json_lists_the_toolkits_outside_an_environment_and_runs_nothing_in_it() {
    let scratch = environment();
    let mark = scratch.at("ran");
    for program in ["nvcc", "python3", "c++", "gcc"] {
        scratch
            .write(&format!("env/bin/{program}"), format!("#!/bin/sh\n: > {}\n", mark.display()));
    }
    scratch.sh("chmod +x env/bin/* && mkdir links && ln -s ../env/bin/nvcc links");
    let diagnose = |folder: &str| {
        let mut doctor = cli();
        doctor.args(["doctor", "--gpu=A100", "--json"]).arg(scratch.at("env"));
        doctor.env("NVCC", &Cuda::under_test().nvcc).env("CUDA_HOME", scratch.at("env"));
        let path = format!("{}:/usr/bin:/bin", scratch.at(folder).display());
        json(&Outcome::of(doctor.env("PATH", path)).exits(0))
    };
    let (inactive, active) = (diagnose("links"), diagnose("env/bin"));
    assert_eq!(inactive["toolkits"][0]["in_use"], true);
    assert_eq!(inactive["toolkits"], active["toolkits"]);
    assert!(inactive["host_compiler"].is_object() && active["host_compiler"].is_null());
    assert!(!mark.exists());
}

#[test]
fn a_test_suites_damaged_archive_is_a_warning() {
    let scratch = environment();
    scratch.write("env/lib/python3.12/test/cut.zip", b"PK\x03\x04 and no more");
    scratch.cli("doctor env --gpu H100").exits(0).says("warning: test data").says("cut.zip");
    scratch.cli("verify env --gpu H100 --deny-warnings").exits(1);
    scratch.cli("verify env/lib/python3.12/test --gpu H100").exits(2);
}

#[test]
fn a_conda_package_in_either_format_is_one_package() {
    let scratch = Scratch::new();
    scratch.fatbin("lib/a.fatbin", &["s90"]).fatbin("lib/b.fatbin", &["s90"]);
    scratch.sh("python3 -m tarfile -c x-1-0.tar.bz2 lib");
    let outcome = scratch.cli("doctor x-1-0.tar.bz2 --gpu A100").exits(1);
    outcome.says("x-1-0.tar.bz2 was built for 9.0").says("in 1 package");
}
