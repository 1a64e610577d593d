//! Savings that change the code happen only when asked for, and are judged like any other code.

use std::fs;

use crate::lab::{Lab, kernel};
use crate::support::{Cuda, Project, cuobjdump_images};

#[test]
fn shared_ptx_runs_cicc_once_a_generation_and_a_kernel_that_it_loses_is_caught() {
    let lab = Lab::new("archs = ['80', '86', '89', '90']");
    let source = format!("{}#if __CUDA_ARCH__ >= 890\n{}#endif", kernel("first"), kernel("fp8"));
    lab.write("cuda/k.cu", &source);
    let lab = lab.var("FATBIN_SHARE_PTX", "1");
    let build = lab.build();
    assert_eq!(build.runs("cicc"), ["k 80", "k 90"]);
    assert_eq!(build.runs("ptxas"), ["k 80", "k 86", "k 89", "k 90"]);
    build.outcome.says("FATBIN_SHARE_PTX is deprecated");
    let images = cuobjdump_images(&lab.project.out_dir.join("ops/k.fatbin"));
    assert_eq!(images, ["compute_90", "sm_80", "sm_86", "sm_89", "sm_90"]);

    lab.project.edit(
        "Cargo.toml",
        "modules.",
        "modules.ops.require-kernels = { fp8 = '8.9' }\nmodules.",
    );
    lab.project.script().fails("kernel-missing");
    lab.var("FATBIN_SHARE_PTX", "").build();
}

#[test]
fn fast_compilation_and_compression_are_scheduled_and_change_the_output() {
    let mut lab = Lab::new("archs = ['80']").var("FATBIN_TIMINGS", "1");
    lab.write(
        "cuda/k.cu",
        &kernel("first").replace("*out = 1;", "for (int i = 0; i < 64; i++) out[i] *= i;"),
    );
    let [usual, fast, small] = ["", "-Ofc=max", "-Xfatbin=-compress-all"].map(|flag| {
        lab.new_out_dir(&format!("with{flag}"));
        let mut script = lab.project.script_command();
        crate::support::Outcome::of(script.env("NVCC_APPEND_FLAGS", flag))
            .succeeds()
            .says("fatbinary: 1 run");
        fs::read(lab.project.out_dir.join("ops/k.fatbin")).unwrap()
    });
    assert!(fast != usual && small.len() < usual.len());
}

#[test]
fn the_driver_that_a_saving_needs_is_judged_on_a_hit_too() {
    let project = Project::new(&format!(
        "archs = ['80', '86']\nflags = ['--concat']\n{}\nmodules.ops.sources = ['cuda/k.cu']",
        crate::lab::LIGHT
    ));
    let project = project.var("NVCC", Cuda::install("13.5").nvcc).var("FATBIN_TIMINGS", "1");
    project.write("cuda/k.cu", &kernel("first")).script().succeeds();
    project.edit("Cargo.toml", "flags", "min-driver = '13.0'\nflags");
    project.script().fails("driver-too-old").says("1 of 1 sources unchanged").says("--concat");
    project.edit("Cargo.toml", "'--concat'", "").script().succeeds();
}
