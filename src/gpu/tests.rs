use std::time::Duration;

use super::Machine;
use super::machine::Probe;
use crate::arch::CudaVersion;
use crate::error::Origin;
use crate::sys::Env;
use crate::sys::sandbox::{Sandbox, assert_says};

const TWO_ROWS: &str = "0, NVIDIA GeForce GTX 1080, 6.1, 550.54\n1, NVIDIA L4, 8.9, 550.54\n";
const LIBRARY: &str = "lib/libcuda.so.1";

fn smi_at(sandbox: &Sandbox, path: &str, rows: &str, status: u8) {
    let rows = sandbox.file("rows", rows);
    let body = format!(
        "case $1 in --query-gpu=*) cat '{}'; exit {status} ;; *) echo 'CUDA Version  : 12.4' ;; esac",
        rows.display()
    );
    sandbox.script(path, &body);
}

/// A driver for CUDA 13.0 with an H200 and a T4, whose `cuInit` is `init`.
fn library(sandbox: &Sandbox, init: &str) {
    let source = format!(
        r#"#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static int lost = -1;
int cuDriverGetVersion(int *version) {{ *version = 13000; return 0; }}
int cuInit(unsigned flags) {{
    FILE *file = fopen("{}", "w"); fprintf(file, "%d", getpid()); fclose(file);
    {init}
}}
int cuDeviceGetCount(int *count) {{ *count = 2; return 0; }}
int cuDeviceGet(int *device, int ordinal) {{ *device = ordinal; return ordinal == lost ? 999 : 0; }}
int cuDeviceGetAttribute(int *value, int which, int device) {{
    *value = which == 75 ? (device ? 7 : 9) : (device ? 5 : 0);
    return which != 75 && which != 76;
}}
int cuDeviceGetName(char *name, int size, int device) {{
    snprintf(name, size, device ? "Tesla\nT4" : "NVIDIA H200");
    return 0;
}}"#,
        sandbox.path("pid").display()
    );
    sandbox.shared_library(LIBRARY, &source);
}

/// Only the sandbox's library is tried, so a real driver cannot change the result.
fn detect_within(sandbox: &Sandbox, env: &Env, seconds: u64) -> Machine {
    let libraries = vec![sandbox.path(LIBRARY).into()];
    Machine::detect_with(env, Probe { libraries, patience: Duration::from_secs(seconds) }).unwrap()
}

fn detect(sandbox: &Sandbox) -> Machine {
    detect_within(sandbox, &sandbox.env(), 60)
}

fn with_smi(rows: &str, status: u8) -> Machine {
    let sandbox = Sandbox::new();
    smi_at(&sandbox, "bin/nvidia-smi", rows, status);
    detect(&sandbox)
}

/// The capabilities, and `?` if there may be more.
fn summary(machine: &Machine) -> String {
    let known = machine.gpus.iter().map(|gpu| gpu.capability.to_string());
    known.chain(machine.gpus_unknown.then(|| "?".to_owned())).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect(machine: &Machine, gpus: &str, problems: &[&str]) {
    assert_eq!(summary(machine), gpus, "{machine:?}");
    assert_eq!(machine.problems.is_empty(), problems.is_empty(), "{machine:?}");
    assert_says(machine.problems.join("\n"), problems);
}

#[test]
fn no_tool_no_output_and_no_devices_all_mean_no_gpu() {
    let bare = detect(&Sandbox::new());
    expect(&bare, "", &["no NVIDIA driver"]);
    assert_eq!(bare.driver, None);
    expect(&with_smi("", 0), "", &["lists no GPU"]);
    expect(&with_smi("No devices were found\n", 6), "", &["No devices were found"]);
}

#[test]
fn every_row_counts() {
    let machine = with_smi(TWO_ROWS, 0);
    expect(&machine, "6.1 8.9", &[]);
    assert_eq!(machine.gpus[1].name.as_deref(), Some("NVIDIA L4"));
    assert_eq!(machine.driver, Some(CudaVersion::new(12, 4)));
}

#[test]
fn a_complaint_makes_the_gpus_unknown_and_is_never_read_as_one() {
    let mismatch =
        "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 535.1\n";
    for (text, status, fix) in [
        ("Field \"compute_cap\" is not a valid field to query.\n", 2, "FATBIN_GPUS"),
        (mismatch, 18, "finish the driver's update"),
        ("Failed to initialize NVML: Insufficient Permissions\n", 4, "/dev/nvidia*"),
        ("Sorry, something new, 8.6, went wrong\n", 0, "something new"),
        ("", 9, "exit status: 9"),
    ] {
        let machine = with_smi(text, status);
        expect(&machine, "?", &[fix]);
        assert_eq!(machine.problems.len(), 1);
    }
}

#[test]
fn a_good_row_is_kept_beside_a_lost_gpu_or_a_warning() {
    let row = "0, NVIDIA A10, 8.6, 550.54\n";
    let lost = "Unable to determine the device handle for GPU1: 0000:0A:00.0: Unknown Error\n";
    expect(&with_smi(&format!("{row}{lost}"), 0), "8.6 ?", &["GPU1"]);
    expect(&with_smi(&format!("{lost}{row}"), 255), "8.6 ?", &["GPU1"]);
    let warning = "WARNING: infoROM is corrupted at gpu 0000:03:00.0\n";
    expect(&with_smi(&format!("{row}{warning}"), 14), "8.6", &["infoROM"]);
}

#[test]
fn a_missing_cell_costs_only_its_own_value() {
    let rows = "0, [Insufficient Permissions], 8.0, [N/A]\r\n1, Tesla K80, [N/A], 470.1\r\n\
                2, Odd, with commas, 15.2, 900.1\r\n";
    let machine = with_smi(rows, 0);
    expect(&machine, "8.0 15.2 ?", &["Tesla K80"]);
    let names = machine.gpus.into_iter().map(|gpu| gpu.name).collect::<Vec<_>>();
    assert_eq!(names, [None, Some("Odd, with commas".to_owned())]);
}

#[test]
fn an_nvidia_smi_that_never_returns_is_ended_with_its_children() {
    let sandbox = Sandbox::new();
    let body = format!("sleep 600 & echo $! > '{}'; wait", sandbox.path("pid").display());
    sandbox.script("bin/nvidia-smi", &body);
    expect(&detect_within(&sandbox, &sandbox.env(), 3), "?", &["no answer"]);
    sandbox.expect_ended("pid");
}

#[test]
fn the_drivers_cuda_version_is_read_in_every_form_and_never_guessed_from_its_number() {
    let renamed = r#"printf 'CUDA version : Deprecated, see "CUDA UMD version" instead\r\nCUDA UMD version : 13.4\r\n'"#;
    let table_only = "[ $# = 0 ] || exit 2; echo '| Driver Version: 470.57   CUDA Version: 11.4|'";
    let unstated = "echo '| Driver Version: 540.4   CUDA Version: N/A  |'";
    for (body, version) in [(renamed, Some("13.4")), (table_only, Some("11.4")), (unstated, None)] {
        let sandbox = Sandbox::new();
        sandbox.script("bin/nvidia-smi", body);
        assert_eq!(detect(&sandbox).driver.map(|driver| driver.to_string()).as_deref(), version);
    }
}

#[test]
fn wsls_nvidia_smi_is_found_off_path() {
    let sandbox = Sandbox::new();
    smi_at(&sandbox, "usr/lib/wsl/lib/nvidia-smi", TWO_ROWS, 0);
    expect(&detect(&sandbox), "6.1 8.9", &[]);
}

#[test]
fn the_library_is_enough_and_comes_before_nvidia_smi() {
    let sandbox = Sandbox::new();
    library(&sandbox, "return 0;");
    let alone = detect(&sandbox);
    expect(&alone, "9.0 7.5", &[]);
    assert_eq!(alone.driver, Some(CudaVersion::new(13, 0)));
    assert_eq!(alone.gpus[1].name.as_deref(), Some("Tesla T4"));
    smi_at(&sandbox, "bin/nvidia-smi", TWO_ROWS, 0);
    expect(&detect(&sandbox), "9.0 7.5", &[]);
}

#[test]
fn a_library_that_hangs_is_ended_and_nvidia_smi_still_gets_its_turn() {
    let sandbox = Sandbox::new();
    library(&sandbox, "signal(SIGALRM, SIG_IGN); for (;;) pause();");
    smi_at(&sandbox, "bin/nvidia-smi", TWO_ROWS, 0);
    let machine = detect_within(&sandbox, &sandbox.env(), 6);
    expect(&machine, "6.1 8.9", &["no answer"]);
    assert_eq!(machine.driver, Some(CudaVersion::new(13, 0)));
    sandbox.expect_ended("pid");
}

#[test]
fn a_library_that_fails_or_crashes_leaves_the_gpus_unknown() {
    for (init, gpus, problem) in [
        ("return *(volatile int *)0;", "?", "crashed"),
        ("_exit(0);", "?", "crashed"),
        ("return 803;", "?", "does not match the kernel module"),
        ("lost = 0; return 0;", "7.5 ?", "error 999"),
        ("return 100;", "", "sees no GPU"),
    ] {
        let sandbox = Sandbox::new();
        library(&sandbox, init);
        let machine = detect(&sandbox);
        expect(&machine, gpus, &[problem]);
        assert_eq!(machine.driver, Some(CudaVersion::new(13, 0)));
    }
}

#[test]
fn a_stub_or_a_file_that_is_no_driver_library_is_no_driver() {
    let sandbox = Sandbox::new();
    sandbox.shared_library(LIBRARY, "int unrelated;");
    expect(&detect(&sandbox), "", &["no NVIDIA driver"]);
    library(&sandbox, "return 34;");
    let driver_only = sandbox.env().with_var("FATBIN_GPUS", "none");
    for machine in [detect(&sandbox), detect_within(&sandbox, &driver_only, 60)] {
        expect(&machine, "", &["stub"]);
        assert_eq!(machine.driver, None);
    }
}

#[test]
fn cuda_visible_devices_hides_no_gpu_and_is_not_watched() {
    let sandbox = Sandbox::new();
    library(&sandbox, "return 0;");
    let env = sandbox.env().with_var("CUDA_VISIBLE_DEVICES", "1,0");
    expect(&detect_within(&sandbox, &env, 60), "9.0 7.5 ?", &["CUDA_VISIBLE_DEVICES"]);
    smi_at(&sandbox, "bin/nvidia-smi", "0, T4, 7.5, 580\n1, L4, 8.9, 580\n2, H200, 9.0, 580\n", 0);
    expect(&detect_within(&sandbox, &env, 60), "7.5 8.9 9.0", &[]);
    assert!(!env.watched_vars().contains("CUDA_VISIBLE_DEVICES"));
}

#[test]
fn each_variable_replaces_its_half_and_with_both_nothing_is_probed() {
    let sandbox = Sandbox::new();
    library(&sandbox, "return 0;");
    let gpus = || sandbox.env().with_var("FATBIN_GPUS", "RTX 4090; 7.5 sm_80,H100");
    let both = detect_within(&sandbox, &gpus().with_var("FATBIN_DRIVER", "None"), 60);
    expect(&both, "8.9 7.5 8.0 9.0", &[]);
    assert_eq!(both.driver_origin, Some(Origin::Variable("FATBIN_DRIVER".into())));
    assert_eq!((both.driver, sandbox.path("pid").exists()), (None, false));

    assert_eq!(detect_within(&sandbox, &gpus(), 60).driver, Some(CudaVersion::new(13, 0)));
    let driver = detect_within(&sandbox, &sandbox.env().with_var("FATBIN_DRIVER", "12.2"), 60);
    expect(&driver, "9.0 7.5", &[]);
    assert_eq!((driver.driver, driver.gpus_origin), (Some(CudaVersion::new(12, 2)), None));
}

#[test]
fn a_bad_variable_is_refused_by_name() {
    for (name, value, cause) in [
        ("FATBIN_GPUS", "7.5,H1OO", "`H1OO`"),
        ("FATBIN_GPUS", "90a", "write `9.0`"),
        ("FATBIN_GPUS", "none,7.5", "`none` alone"),
        ("FATBIN_GPUS", ",", "names no GPU"),
        ("FATBIN_DRIVER", "540.4", "the driver's own number"),
    ] {
        let error = Machine::from_variables(&Env::default().with_var(name, value)).unwrap_err();
        assert_says(error, &[name, cause]);
    }
}
