//! The builder in place of the table.

use crate::support::{CALLER, Cuda, Project, cuobjdump_images, documented};

fn without_table(script: &str) -> Project {
    let project = Project::new("");
    project.edit("Cargo.toml", "[package.metadata.cuda]", "").write("build.rs", script);
    project
}

#[test]
fn the_manuals_builder_needs_no_table_and_obeys_its_own_variable() {
    let project = without_table(&documented("docs/rust-api.md", "MY_CRATE_SKIP_KERNELS"));
    let project = project.var("FATBIN_GPUS", "T4");
    project.cargo("check").succeeds().says("these GPUs use the slow path");
    let project = project.var("MY_CRATE_SKIP_KERNELS", "1");
    project.cargo("check").succeeds().says("because the variable MY_CRATE_SKIP_KERNELS was set");
}

#[test]
fn clones_build_side_by_side_and_wrong_values_come_back_as_errors() {
    let project = without_table(
        r#"fn main() -> Result<(), fatbin::Error> {
            let mut base = fatbin::Build::new();
            assert_eq!(base.plan().unwrap_err().code(), "config-invalid");
            assert_eq!(base.archs(["90"]).plan()?.unwrap().gpus(), [(9, 0)]);
            assert_eq!(base.archs(["80"]).cudart_env("MY_CUDART").plan()?.unwrap().gpus(), [(8, 0)]);
            assert_eq!(base.clone().archs(["8"]).plan().unwrap_err().code(), "arch-invalid");
            assert_eq!(base.clone().gpus(["T4"]).plan().unwrap_err().code(), "gpu-uncovered");
            assert_eq!(base.clone().include_git("a", "main", "", None).plan().unwrap_err().code(), "config-invalid");

            let (mut one, mut other) = (base.clone(), base);
            one.lib("kernels").sources(["cuda/*.cu"]);
            other.module("ops").source("cuda/k.cu").defines(["fill=renamed"]);
            let (one, other) = (one.try_build()?, other.try_build()?);
            assert!(one.files("kernels").unwrap()[0].is_file() && one.files("ops").is_none());
            assert!(other.files("ops").unwrap()[0].ends_with("ops/k.fatbin"));
            Ok(())
        }"#,
    );
    let main = CALLER.replace("\"answer {}\",", "\"{} {} {}\", cuda::kernels::coverage().runs_on((8, 0)), cuda::ops::K.coverage().has_kernel((8, 0), \"renamed\"),");
    project.write(
        "src/main.rs",
        &format!("mod cuda {{ include!(concat!(env!(\"OUT_DIR\"), \"/fatbin.rs\")); }}{main}"),
    );
    let project = project.var("MY_CUDART", "shared");
    project.cargo("run").succeeds().says("true true 42");
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_80", "sm_80"]);
    assert!(crate::link::needed(&project.executable()).contains("libcudart.so"));
    project
        .var("MY_CUDART", "both")
        .cargo("check")
        .fails("config-invalid")
        .says("the variable MY_CUDART");
}

#[test]
fn a_tool_that_builds_120a_for_120_is_explained_and_the_fix_works() {
    let project = Project::new("archs = '120'").var("NVCC", Cuda::at_least((12, 8)).nvcc);
    project.write("build.rs", r#"fn main() -> Result<(), fatbin::Error> {
        let plan = fatbin::Build::new().plan()?.unwrap();
        let flags = plan.gencode_flags().into_iter().map(|flag| flag.replace("120a", "120").replace("120", "120a"));
        let file = std::env::var("OUT_DIR").unwrap() + "/k.fatbin";
        assert!(std::process::Command::new(plan.nvcc()).args(flags).args(["-fatbin", "cuda/k.cu", "-o", &file]).status().unwrap().success());
        plan.verify(file)
    }"#);
    project
        .cargo("check")
        .fails("coverage-gap")
        .says("built `120a` in place of `120`")
        .never_says("gencode_flags");
    project.edit("Cargo.toml", "'120'", "'120a'").cargo("check").succeeds();
}

#[test]
fn separate_builds_keep_their_own_lists_and_one_that_fails_takes_nothing_away() {
    let project = without_table(
        r#"fn main() -> Result<(), fatbin::Error> {
            for (name, arch, source) in [("kernels", "80-real", "cuda/k.cu"), ("other", "90-real", "other.cu"), ("broken", "75", "src/main.rs")] {
                let mut build = fatbin::Build::new();
                build.archs([arch]).lib(name).source(source);
                assert_eq!(build.try_compile().is_err(), name == "broken");
            }
            Ok(())
        }"#,
    );
    project.write(
        "other.cu",
        &crate::support::KERNEL.replace("fill", "more").replace("answer", "other"),
    );
    let main = CALLER.replace("extern \"C\" {", "extern \"C\" { fn other(out: *mut i32) -> i32;");
    project
        .write("src/main.rs", &main.replace("unsafe { ", "unsafe { other(std::ptr::null_mut()); "));
    project.cli("verify --deny-warnings").exits(0).says("sm_80").says("sm_90");
    project.cli("verify --gpu 9.0").exits(1).says("`cuda/k.cu` of `kernels`");
}
