//! `doctor`, on made-up machines.

use crate::support::{Cuda, Outcome, Project, cli};
use crate::{image, json, verdicts};

#[test]
fn a_file_is_judged_for_this_machine_with_no_toolkit_installed() {
    let nowhere = tempfile::tempdir().unwrap();
    let doctor = |gpus: &str, options: &[&str]| {
        let mut doctor = cli();
        doctor.env_clear().env("FATBIN_SEARCH_ROOT", nowhere.path()).env("HOME", nowhere.path());
        doctor.env("FATBIN_GPUS", gpus).env("FATBIN_DRIVER", "12.4").current_dir(nowhere.path());
        Outcome::of(doctor.arg("doctor").args(options).arg(image("cuda12.4_s80.fatbin")))
    };
    doctor("A100", &[]).exits(0).says("toolkit        none").says("SASS sm_80");
    doctor("H100", &[]).exits(1).says("no kernel image is available").says("fix: ");
    doctor("none", &[]).exits(1).fails("gpu-not-found").says("sm_80");
    let outcome = doctor("8.0,9.0", &["--json"]).exits(1);
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 none 209"]);
    assert_eq!(json(&outcome)["driver"], "12.4");
}

#[test]
fn a_toolkit_that_is_too_new_or_refuses_the_host_compiler_is_explained() {
    let cuda = Cuda::at_least((13, 0));
    let project = Project::new("").var("NVCC", &cuda.nvcc).var("FATBIN_GPUS", "6.1");
    let project = project.var("FATBIN_DRIVER", "12.4");
    let outcome = project.cli("doctor").exits(0).says("(in use)").says("works with that nvcc");
    outcome
        .says("supports CUDA 12.4, so it runs nothing built with 13.0; update")
        .says("GPU 6.1")
        .says("CUDA 12.9 or older");

    let compiler = project.program("bin/g++", "exec g++ -U__GNUC__ -D__GNUC__=99 \"$@\"");
    let outcome = project.var("NVCC_CCBIN", compiler).cli("doctor").exits(0);
    outcome.says("fails with that nvcc").says("unsupported GNU version").says("set NVCC_CCBIN");
}

#[test]
fn a_broken_driver_is_explained() {
    let project = Project::new("").var("FATBIN_GPUS", "").var("FATBIN_DRIVER", "");
    let smi = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18";
    let folder = project.program("bin/nvidia-smi", smi).with_file_name("");
    // A library that fails comes before any real one on this machine.
    let functions = "cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute cuDeviceGetName";
    let source: String =
        functions.split(' ').map(|name| format!("int {name}() {{ return 803; }}\n")).collect();
    project.write("driver.c", &source);
    let mut cc = crate::support::command("cc");
    cc.args(["-shared", "-fPIC", "driver.c", "-o", "bin/libcuda.so.1"]).current_dir(&project.dir);
    Outcome::of(&mut cc).succeeds();
    let project = project.var("PATH", &folder).var("LD_LIBRARY_PATH", &folder);
    project.cli("doctor").says("GPU            unknown").says("version mismatch").says("restart");
}
