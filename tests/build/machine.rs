//! The machine that builds: its GPUs, its toolkits and its host compiler.

use crate::support::{Cuda, Project, cuobjdump_images};

/// A package on a machine whose nvidia-smi is `script`.
fn with_smi(keys: &str, script: &str) -> Project {
    let project = Project::with_lib(keys);
    let folder = project.program("bin/nvidia-smi", script).with_file_name("");
    // Hides the driver library of a machine that has one.
    project.write("bin/libcuda.so.1", "");
    let path = format!("{}:{}", folder.display(), env!("PATH"));
    project.var("PATH", path).var("LD_LIBRARY_PATH", folder).var("FATBIN_GPUS", "")
}

#[test]
fn a_spare_card_warns_and_only_uncovered_cards_fail() {
    let project = Project::with_lib("archs = ['89']").var("FATBIN_GPUS", "6.1,8.9");
    project.script().succeeds().says("cargo::warning=this build has no code for GPU 6.1");
    let project = project.var("FATBIN_GPUS", "7.5");
    project.script().fails("gpu-uncovered").says("the variable FATBIN_GPUS");
    project
        .edit("Cargo.toml", "libs.", "local-gpu = 'ignore'\nlibs.")
        .script()
        .succeeds()
        .never_says("warning");
}

#[test]
fn native_builds_for_the_gpus_that_are_found() {
    let project = Project::with_lib("archs = ['native']");
    project.script().fails("gpu-not-found").says("FATBIN_GPUS=");
    let project = project.var("FATBIN_GPUS", "T4, RTX 3090");
    project.script().succeeds();
    let images = cuobjdump_images(&project.out_dir.join("libkernels.a"));
    assert_eq!(images, ["compute_75", "compute_86", "sm_75", "sm_86"]);
    project.var("FATBIN_GPUS", "19.0").script().succeeds().says("PTX, through JIT");
}

#[test]
fn a_broken_probe_does_not_fail_an_explicit_list() {
    let broken = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18";
    let project = with_smi("archs = ['80']", broken);
    project.script().succeeds().says("version mismatch");
    project.var("FATBIN_ARCHS", "native").script().fails("gpu-not-found").says("version mismatch");
}

#[test]
fn a_list_that_the_plan_refuses_starts_neither_a_probe_nor_a_compiler() {
    let project = with_smi("archs = ['80-real']\ngpus = ['H100']", "touch probed");
    project.write("cuda/k.cu", "#error compiled").script().fails("gpu-uncovered");
    assert!(!project.dir.join("probed").exists());
}

#[test]
fn a_toolkit_requirement_is_held_against_the_named_toolkit() {
    Project::with_lib("archs = ['80']\ntoolkit = '>=99'")
        .script()
        .fails("toolkit-not-found")
        .says("Cargo.toml:8:");
    let (major, minor) = Cuda::under_test().release;
    Project::with_lib(&format!("archs = ['80']\ntoolkit = '{major}.{minor}'")).script().succeeds();
    Project::with_lib("archs = ['80']")
        .var("NVCC", "/no/such/nvcc")
        .script()
        .fails("toolkit-not-found");
}

#[test]
fn an_unsupported_arch_points_to_another_toolkit_of_this_machine() {
    let newer = Cuda::install("13.5").nvcc;
    let project = Project::with_lib("archs = ['107']").var("NVCC", Cuda::install("13.0").nvcc);
    let project = project.var("CUDACXX", &newer);
    let nvcc = project
        .script()
        .fails("arch-unsupported")
        .says("CUDA 13.4 or later")
        .between("set NVCC=", "\n");
    project.var("NVCC", nvcc).script().succeeds();
}

#[test]
fn a_host_compiler_that_is_too_new_is_named_with_one_that_fits() {
    let project = Project::with_lib("archs = ['80']");
    let future = project.program("bin/g++-99", "exec g++ -U__GNUC__ -D__GNUC__=99 \"$@\"");
    let refusal = project.var("NVCC_CCBIN", future).script().fails("host-compiler");
    refusal.says("unsupported GNU version").says("NVCC_CCBIN=");
}

#[test]
fn a_glibc_that_is_too_new_is_not_blamed_on_gcc() {
    let project = Project::with_lib(
        "archs = ['80']\nflags = ['-include', 'bits/mathcalls.h.new/mathcalls.h']",
    );
    project.write(
        "bits/mathcalls.h.new/mathcalls.h",
        "extern \"C\" double j0(double) noexcept(false);",
    );
    project.script().fails("host-compiler").says("another gcc will not help");
}

#[test]
fn a_compiler_that_is_killed_is_explained_as_lack_of_memory() {
    let project = Project::with_lib("archs = ['80']");
    let script = "case \"$*\" in *k.cu*) kill -9 $$ ;; esac; exec g++ \"$@\"";
    let killed = project.program("bin/g++", script);
    project.var("NVCC_CCBIN", killed).script().fails("compile-failed").says("lack of memory");
}

#[test]
fn ptx_for_a_listed_gpu_draws_a_warning_only_where_that_gpu_is() {
    let project =
        with_smi("archs = ['80']\ngpus = ['H100']", "echo 'No devices were found'; exit 6");
    let login_node = project.var("FATBIN_DRIVER", "13.5");
    login_node.script().succeeds().never_says("gets only PTX");
    login_node.var("FATBIN_GPUS", "H100").script().succeeds().says("compiles in under 1 s");
}

#[test]
fn only_a_driver_that_operates_the_gpu_counts() {
    let project = Project::new("");
    let verify = |isa, gpu| {
        let ptx = format!(
            ".version {isa}\n.target sm_70\n.address_size 64\n.visible .entry k() {{ ret; }}"
        );
        project.write("k.ptx", &ptx).cli(&format!("verify k.ptx --gpu {gpu}"))
    };
    verify("8.2", "Jetson-AGX-Xavier").succeeds().says("CUDA 12.2");
    verify("8.3", "Jetson-AGX-Xavier").exits(1).says("last driver is for CUDA 12.2");
    for (gpu, first) in [("8.7", "11.4"), ("B300", "13.0"), ("10.7", "13.4"), ("GB10", "13.0")] {
        verify("7.0", gpu).succeeds().says(&format!("CUDA {first}"));
    }
}
