//! This machine's driver: slow, hung, broken, or set up by variables.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Project, fake_driver};

#[track_caller]
fn wait_until(what: &str, is_true: impl Fn() -> bool) {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    assert!((0..1500).any(|_| is_true() || (pause(), false).1), "never {what}");
}

#[test]
fn a_hung_probe_ends_with_the_script() {
    let project = Project::with_lib("archs = ['80']").var("FATBIN_GPUS", "");
    let (driver, pid_file) = (fake_driver(&project), project.dir.join("pid"));
    let smi = project.program("bin/nvidia-smi", "echo $$ >\"$SMI_PID_FILE\"; exec sleep 600");
    let path = format!("{}:{}", smi.parent().unwrap().display(), env!("PATH"));
    for hung in ["PID_FILE", "SMI_PID_FILE"] {
        let mut script = project.script_command();
        script
            .env("LD_LIBRARY_PATH", &driver)
            .env("PATH", &path)
            .env("VERSION", "13000")
            .env("GPUS", "");
        script.env("INIT_SECONDS", if hung == "PID_FILE" { "600" } else { "0" });
        let mut script = script.env(hung, &pid_file).stdout(Stdio::null()).spawn().unwrap();
        let read = || fs::read_to_string(&pid_file).unwrap_or_default();
        wait_until("started", || read().ends_with('\n'));
        script.kill().unwrap();
        script.wait().unwrap();
        let stat = format!("/proc/{}/stat", read().trim());
        wait_until("ended", || !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")));
        fs::remove_file(&pid_file).unwrap();
    }
}

/// A package on a machine with two H100s, whose nvidia-smi works whatever the driver library does.
fn on_h100s(keys: &str) -> Project {
    let project = Project::new(&format!(
        "{keys}\ndefines = ['__CUDA_RUNTIME_H__']\nmodules.ops.sources = ['cuda/k.cu']"
    ));
    project.write("cuda/k.cu", "__attribute__((global)) void k(int *out) { *out = 1; }");
    let smi = project.program("bin/nvidia-smi", "echo '0, NVIDIA H100, 9.0, 580.1'");
    let (path, driver) =
        (format!("{}:{}", smi.parent().unwrap().display(), env!("PATH")), fake_driver(&project));
    let project = project.var("PATH", path).var("LD_LIBRARY_PATH", driver).var("FATBIN_GPUS", "");
    project.var("GPUS", "90 90").var("VERSION", "13050")
}

fn image(name: &str) -> String {
    format!("{}/tests/data/driver-truth/images/cuda13.0_{name}.fatbin", crate::support::ROOT)
}

#[test]
fn native_waits_for_gpus_that_are_slow_to_start() {
    let project = on_h100s("archs = ['native']").var("INIT_SECONDS", "5");
    project.program("bin/nvidia-smi", "exit 9");
    project.script().succeeds().never_says("warning");
}

#[test]
fn nothing_passes_for_a_machine_whose_driver_cannot_start() {
    let mut project = on_h100s("archs = ['90']").var("NVCC", "/no/toolkit");
    for (error, fix) in
        [("34", "stub"), ("802", "fabricmanager"), ("803", "cuda-compat"), ("804", "cuda-compat")]
    {
        project = project.var("INIT_ERROR", error);
        for command in ["verify", "doctor"] {
            project.cli(&format!("{command} {}", image("s90"))).exits(1).says(fix);
        }
        project.cli(&format!("verify --gpu 9.0 {}", image("s90"))).exits(0);
    }
}

#[test]
fn the_jit_variables_are_part_of_every_verdict_for_this_machine() {
    let project = on_h100s("archs = ['80']").var("CUDA_DISABLE_PTX_JIT", "1");
    project.script().fails("gpu-uncovered").says("unset CUDA_DISABLE_PTX_JIT");
    let project = project.var("NVCC", "/no/toolkit");
    project.cli(&format!("verify {}", image("p90"))).exits(1).says("223");
    project.cli(&format!("verify --gpu 9.0 {}", image("p90"))).exits(0);
    let project = project.var("CUDA_DISABLE_PTX_JIT", "0").var("CUDA_FORCE_PTX_JIT", "1");
    project.cli(&format!("doctor {}", image("s90"))).exits(1).says("CUDA_FORCE_PTX_JIT");
}

#[test]
fn ptx_does_not_run_with_a_driver_that_lacks_its_ptx_compiler() {
    let project = on_h100s("archs = ['80']");
    project.cli("doctor").never_says("ptxjitcompiler");
    project.cli(&format!("verify {}", image("p90"))).exits(0);

    project.write("driver/libnvidia-ptxjitcompiler.so.1", "");
    let missing = "libnvidia-ptxjitcompiler.so.1 is missing";
    project.script().fails("gpu-uncovered").says(missing).says("or add `90`");
    let project = project.var("NVCC", "/no/toolkit");
    project.cli("doctor").exits(0).says(missing);
    for command in ["verify", "doctor"] {
        project.cli(&format!("{command} {}", image("p90"))).exits(1).says("error: 221");
        project.cli(&format!("{command} {}", image("s90"))).exits(0);
        project.cli(&format!("{command} --gpu 9.0 {}", image("p90"))).exits(0);
    }
}

#[test]
fn a_machine_whose_only_gpu_every_required_unit_exempts_is_uncovered() {
    let project = on_h100s("archs = ['80']\nmodules.ops.min-arch = '80'").var("FATBIN_GPUS", "T4");
    project.script().fails("gpu-uncovered").says("every unit exempts it");
    project
        .edit("Cargo.toml", "modules.", "modules.ops.optional = true\nmodules.")
        .script()
        .succeeds();
}
