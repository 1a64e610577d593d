//! Savings that change the code happen only when asked for, and are judged like any other code.

use std::fs;

use crate::lab::{Lab, kernel};
use crate::support::{Cuda, Project};

#[test]
fn fast_compilation_is_scheduled_and_changes_the_output() {
    let mut lab = Lab::new("archs = ['80']").var("FATBIN_TIMINGS", "1");
    lab.write(
        "cuda/k.cu",
        &kernel("first").replace("*out = 1;", "for (int i = 0; i < 64; i++) out[i] *= i;"),
    );
    let [usual, fast] = ["", "-Ofc=max"].map(|flag| {
        lab.new_out_dir(&format!("with{flag}"));
        let mut script = lab.project.script_command();
        crate::support::Outcome::of(script.env("NVCC_APPEND_FLAGS", flag))
            .succeeds()
            .says("fatbinary: 1 run");
        fs::read(lab.project.out_dir.join("ops/k.fatbin")).unwrap()
    });
    assert!(fast != usual);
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
