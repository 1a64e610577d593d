//! What ends up in the final executable.

use crate::support::{CALLER, Cuda, Outcome, Project, ROOT, command, cuobjdump_images, lasting};

#[test]
fn the_executable_holds_sass_for_each_arch_and_the_ptx_that_closes_holes() {
    let project =
        Project::with_lib("archs = ['80', '120']").var("NVCC", Cuda::at_least((12, 8)).nvcc);
    project
        .write("src/main.rs", CALLER)
        .cargo("run")
        .succeeds()
        .says("answer 42")
        .never_says("warning");
    assert_eq!(
        cuobjdump_images(&project.executable()),
        ["compute_120", "compute_80", "sm_120", "sm_80"]
    );
}

#[test]
fn the_example_builds_and_runs_with_or_without_a_gpu() {
    let mut run = command(env!("CARGO"));
    run.args(["run", "--manifest-path", &format!("{ROOT}/example-project/Cargo.toml")]);
    run.env("NVCC", &Cuda::under_test().nvcc).env("CARGO_TARGET_DIR", lasting("projects"));
    let ran = Outcome::of(run.env("CUDA_VISIBLE_DEVICES", "-1")).succeeds();
    ran.says("holds sm_75, sm_80, sm_90").says("no GPU").says(" 8.9  SASS").says("10.0  JIT");
}

#[test]
fn cargo_shows_a_refusal_and_nothing_else() {
    let refused = Project::with_lib("archs = ['80', '8']").cargo("build").fails("arch-invalid");
    refused
        .says("--> Cargo.toml:7:16")
        .says("did you mean `80`?")
        .never_says("--- stdout")
        .exits(101);
}

#[test]
fn each_spelling_gives_its_images() {
    let project = Project::with_lib("archs = '7.5-real; SM_90A; 120f; compute_86; 999?'");
    let project = project.var("NVCC", Cuda::at_least((12, 9)).nvcc);
    project.script().succeeds().says("`999?`: nvcc");
    // cuobjdump lists SASS for `120f` without its suffix; the build's own read-back demands it.
    let images = cuobjdump_images(&project.out_dir.join("libkernels.a"));
    assert_eq!(images, ["compute_86", "sm_120", "sm_75", "sm_90a"]);
}

#[test]
fn the_end_users_list_replaces_the_authors() {
    let project = Project::with_lib("archs = ['75', '999']\ngpus = ['T4']\nmin-driver = '9.0'");
    project.script().fails("arch-unsupported").says("FATBIN_ARCHS");
    let project = project.var("FATBIN_ARCHS", "86");
    project.script().succeeds();
    assert_eq!(cuobjdump_images(&project.out_dir.join("libkernels.a")), ["compute_86", "sm_86"]);
}

#[test]
fn the_runtime_is_linked_as_cudart_says() {
    let project = Project::with_lib("archs = ['80']\ncudart = 'shared'");
    let needs_cudart = || {
        Outcome::of(command("readelf").arg("-d").arg(project.executable()))
            .stdout
            .contains("libcudart.so")
    };
    project.write("src/main.rs", CALLER).cargo("run").succeeds().says("answer 42");
    assert!(needs_cudart());
    project.edit("Cargo.toml", "'shared'", "'static'").cargo("run").succeeds().says("answer 42");
    assert!(!needs_cudart());
    project
        .edit("Cargo.toml", "'static'", "'none'")
        .script()
        .succeeds()
        .says("static=kernels")
        .never_says("cudart");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_dev_build_with_flto_in_cxxflags_links_under_one_job_and_has_no_device_debugging() {
    let project = Project::with_lib("archs = ['80']").var("CXXFLAGS", "-flto").var("CXX", "g++");
    let project = project.var("CARGO_PROFILE_DEV_DEBUG", "true");
    // 11.8 takes no gcc as new as the default one, and its wrapper names another.
    let project = if Cuda::under_test().release.0 < 12 { project.var("CXX", "") } else { project };
    project.write("cuda/debug.cu", "#ifdef __CUDACC_DEBUG__\n#error -G was passed\n#endif\n");
    project.write("src/main.rs", CALLER).cargo("run -j1").succeeds().says("answer 42");
}
