//! Executables that use the CUDA runtime, with the results that a real driver gave for each kind.

use std::fs;

use crate::support::{Cuda, Outcome, Project, command};
use crate::{fixture, image, nvcc, run, verdicts};

const CALLER: &str = r#"
extern __device__ int twice(int);
__global__ void first(int *out) { *out = twice(21); }
int main() { first<<<1, 1>>>(nullptr); }
"#;
const CALLEE: &str = "__device__ int twice(int x) { return 2 * x; }";
const ALONE: &str =
    "__global__ void alone(int *out) { *out = 1; }\nint main() { alone<<<1, 1>>>(0); }";
const SASS_80: &str = "-gencode=arch=compute_80,code=sm_80";

/// Compiles two sources and links them, each step with its own arch flags.
fn link(first: &str, flags: [&str; 3]) -> Project {
    let project = Project::new("");
    project.write("a.cu", first).write("b.cu", CALLEE);
    nvcc(&project, &format!("-dc a.cu {}", flags[0]));
    nvcc(&project, &format!("-dc b.cu {}", flags[1]));
    nvcc(&project, format!("a.o b.o -o app {}", flags[2]).trim());
    project
}

fn on_hopper(project: &Project) -> Vec<String> {
    verdicts(&project.cli("verify app --gpu 9.0 --json"))
}

#[test]
fn with_ptx_in_every_file_the_driver_links_again() {
    let project = link(CALLER, ["-arch=sm_80"; 3]);
    let outcome = project.cli("verify app --gpu 8.0,9.0 --json").exits(0);
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 jit-link"]);
}

#[test]
fn a_device_link_without_arch_flags_is_redone_from_the_objects() {
    assert_eq!(on_hopper(&link(CALLER, ["-arch=sm_90", "-arch=sm_90", ""])), ["9.0 jit-link"]);
}

#[test]
fn with_nothing_to_link_from_the_kernel_is_not_found() {
    assert_eq!(on_hopper(&link(CALLER, [SASS_80; 3])), ["9.0 none 500"]);
}

#[test]
fn one_file_without_ptx_makes_the_image_invalid_and_is_not_partial() {
    let project = link(CALLER, ["-arch=sm_80", SASS_80, SASS_80]);
    let outcome = project.cli("verify app --gpu 9.0 --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["9.0 none 300"]);
}

#[test]
fn a_linked_image_that_left_an_input_out_does_not_cover() {
    assert_eq!(on_hopper(&link(ALONE, [SASS_80, "-arch=sm_90", "-arch=sm_90"])), ["9.0 none 500"]);
}

#[test]
fn inputs_that_were_pruned_after_the_link_are_still_in_it() {
    let project = link(CALLER, ["-arch=sm_80"; 3]);
    nvcc(&project, "-dlink -arch=sm_80 a.o b.o -o link.o");
    nvcc(&project, "-dc a.cu -gencode=arch=compute_90,code=compute_90");
    nvcc(&project, "-dc b.cu -gencode=arch=compute_90,code=compute_90");
    nvcc(&project, "-lib a.o b.o link.o -o pruned.a");
    let outcome = project.cli("verify pruned.a --gpu 8.0,9.0 --json");
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 jit-link"]);
}

#[test]
fn ptx_that_the_device_link_compiled_is_sass() {
    assert_eq!(
        on_hopper(&link(CALLER, ["-arch=sm_80", "-arch=sm_80", "-arch=sm_90"])),
        ["9.0 sass"]
    );
}

#[test]
fn a_device_link_without_its_inputs_is_unknown_where_it_does_not_fit() {
    let project = link(CALLER, ["-arch=sm_80"; 3]);
    nvcc(&project, "-dlink -arch=sm_80 a.o b.o -o link.o");
    let outcome = project.cli("verify link.o --gpu 9.0 --json").exits(1);
    assert_eq!(verdicts(&outcome), ["9.0 unknown"]);
}

#[test]
fn each_device_link_is_judged_with_its_own_inputs() {
    let outcome = run("verify --gpu 9.0", &[fixture("links.lld.so")]).exits(1);
    outcome.says("partial: 1 of 3");
}

#[test]
fn the_runtime_of_a_newer_major_toolkit_refuses_to_start_and_stubs_are_ignored() {
    let project = Project::new("");
    project.write("a.cu", ALONE).write("host.cu", "int host() { return 0; }");
    nvcc(&project, "-c -arch=sm_90 a.cu");
    nvcc(&project, &format!("-c {SASS_80} host.cu"));
    nvcc(&project, "a.o host.o -o app");
    let major = Cuda::under_test().release.0;
    let with = |driver| {
        verdicts(&project.cli(&format!("verify app --gpu 9.0 --json --driver {driver}.8")))
    };
    assert_eq!(with(major), ["9.0 sass"]);
    assert_eq!(with(major - 1), ["9.0 none 35"]);
}

#[test]
fn a_stub_from_a_newer_major_toolkit_shows_the_runtime_of_older_code() {
    let project = Project::new("");
    project.write("host.cu", "int host() { return 0; }");
    let mut newer = command(Cuda::at_least((13, 0)).nvcc);
    Outcome::of(newer.args(["-c", "host.cu"]).current_dir(&project.dir)).succeeds();
    fs::copy(image("cuda12.4_s90.fatbin"), project.dir.join("old.o")).unwrap();
    let mut ar = command("ar");
    Outcome::of(ar.args(["rc", "both.a", "old.o", "host.o"]).current_dir(&project.dir)).succeeds();

    project.cli("verify old.o --gpu 9.0 --driver 12.4").exits(0);
    let outcome = project.cli("verify both.a --gpu 9.0 --driver 12.4 --allow-partial --json");
    assert_eq!(verdicts(&outcome.exits(1)), ["9.0 none 35"]);
    project.cli("verify both.a --gpu 9.0").exits(0).says("CUDA 13.0");
}
