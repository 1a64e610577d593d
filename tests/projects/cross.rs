//! Building on x86-64 for aarch64.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{CALLER, Cuda, Outcome, Project, arm_libraries, command, cuobjdump_images};

const TARGET: &str = "aarch64-unknown-linux-gnu";

fn cross_script(project: &Project) -> Outcome {
    Outcome::of(project.script_command().env("TARGET", TARGET))
}

fn machines(file: &Path) -> Vec<String> {
    let headers = Outcome::of(command("readelf").arg("-h").arg(file)).succeeds().stdout;
    let mut machines: Vec<_> = headers
        .lines()
        .filter_map(|line| Some(line.split_once("Machine:")?.1.trim().to_owned()))
        .collect();
    machines.dedup();
    machines
}

/// FATBIN_TEST_RUSTC may name a compiler that has the target, if the usual one does not.
#[test]
#[ignore = "needs aarch64-linux-gnu-g++, qemu-aarch64 and Rust's library for aarch64; .ci/run has them"]
fn a_cross_build_runs_on_the_target_and_ignores_this_machines_gpu() {
    let project =
        Project::with_lib("archs = ['80', '90']\nlibs.kernels.rdc = true").var("FATBIN_GPUS", "T4");
    let project = project.var("NVCC", Cuda::install("13.0").nvcc);
    cross_script(&project)
        .fails("toolkit-not-found")
        .says("is for another processor")
        .says("FATBIN_LIBRARY_DIR");

    let project = (project.var("FATBIN_LIBRARY_DIR", arm_libraries("13.0")))
        .var("RUSTC", std::env::var("FATBIN_TEST_RUSTC").unwrap_or("rustc".into()))
        .var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .var(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
        );
    project
        .write("src/main.rs", CALLER)
        .cargo(&format!("run --target {TARGET}"))
        .succeeds()
        .says("answer 42");

    let executable =
        crate::support::lasting("projects").join(TARGET).join("debug").join(&project.name);
    assert_eq!(machines(&executable), ["AArch64"]);
    // On aarch64 an Orin is a hole, which compute_80 closes.
    assert_eq!(cuobjdump_images(&executable), ["compute_80", "compute_90", "sm_80", "sm_90"]);

    project.edit("Cargo.toml", "archs", "libs.kernels.prebuilt = 'prebuilt'\narchs");
    project
        .cli(&format!("prebuild --target {TARGET}"))
        .exits(0)
        .says(&format!("prebuilt/{TARGET}"));
    let project = project.var("NVCC", "/no/nvcc").var("FATBIN_LIBRARY_DIR", "");
    project.cargo(&format!("run --target {TARGET}")).succeeds().says("answer 42");
    assert_eq!(cuobjdump_images(&executable), ["compute_80", "compute_90", "sm_80", "sm_90"]);
}

#[test]
#[ignore = "needs aarch64-linux-gnu-g++; .ci/run has it"]
fn a_toolkit_with_a_folder_for_each_target_gives_the_targets_libraries() {
    // The layout of NVIDIA's own installers, put together from its wheels.
    let project = Project::with_lib("archs = ['87']");
    let (wheel, root) =
        (Cuda::install("13.0").nvcc.with_file_name(".."), project.dir.join("cuda-13.0"));
    fs::create_dir_all(root.join("targets/x86_64-linux")).unwrap();
    Outcome::of(command("cp").arg("-r").arg(wheel.join("bin")).arg(&root)).succeeds();
    let link = |from: PathBuf, to: &str| std::os::unix::fs::symlink(from, root.join(to)).unwrap();
    link(wheel.join("nvvm"), "nvvm");
    let project = project.var("NVCC", root.join("bin/nvcc"));
    cross_script(&project).fails("toolkit-not-found").says("cuda-cross-sbsa");

    fs::create_dir(root.join("targets/sbsa-linux")).unwrap();
    link(wheel.join("include"), "targets/sbsa-linux/include");
    link(arm_libraries("13.0"), "targets/sbsa-linux/lib");
    let built = cross_script(&project).succeeds();
    assert!(
        built.stdout.contains(arm_libraries("13.0").join("libcudart_static.a").to_str().unwrap()),
        "{}",
        built.stdout
    );
    assert_eq!(machines(&project.out_dir.join("libkernels.a")), ["AArch64"]);
}

#[test]
fn a_host_compiler_for_another_processor_is_refused() {
    let project = Project::with_lib("archs = ['80']\ncudart = 'none'")
        .var("NVCC", Cuda::install("13.0").nvcc);
    cross_script(&project.var("NVCC_CCBIN", "g++").var("AR", "ar"))
        .fails("host-compiler")
        .says("not compiled for aarch64");
}

#[test]
fn native_means_nothing_in_a_cross_build() {
    let project = Project::with_lib("archs = ['native']").var("FATBIN_GPUS", "");
    cross_script(&project).fails("gpu-not-found").says("this build is for aarch64");
}
