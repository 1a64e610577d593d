//! Builds that stay with the `cc` or `cmake` crate, and take the plan and the verification. The
//! scripts are the ones that docs/migrate.md shows.

use crate::support::{CALLER, KERNEL, Project, cuobjdump_images, documented, pip_install};

fn project(dependency: &str, marker: &str) -> Project {
    let project = Project::new(&format!(
        "archs = ['compute_75', '80', '90']\n[build-dependencies.{dependency}"
    ));
    project.write("build.rs", &documented("docs/migrate.md", marker)).write("src/main.rs", CALLER);
    project
        .write("cuda/other.cu", &KERNEL.replace("fill", "other").replace("answer", "other_answer"));
    project
}

const PLANNED: [&str; 4] = ["compute_75", "compute_90", "sm_80", "sm_90"];

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_cc_compiles_the_plan_and_a_flag_that_it_was_not_given_is_a_gap() {
    let project = project("cc]\nversion = '1'", "cc::Build");
    project.cargo("run").succeeds().says("answer 42");
    assert_eq!(cuobjdump_images(&project.executable()), PLANNED);
    project.edit("Cargo.toml", "archs", "allow = ['shared-launcher']\narchs");
    let record = project
        .cargo("check --message-format=json")
        .succeeds()
        .between("[\"FATBIN_RECORD\",\"", "\"");
    assert!(std::fs::read_to_string(record).unwrap().contains("+allow shared-launcher"));
    project.edit("build.rs", "plan.gencode_flags()", "&plan.gencode_flags()[1..]");
    project.cargo("build").fails("coverage-gap").says("lacks sm_80").says("libkernels.a");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_cmake_compiles_the_plan_and_a_target_with_its_own_list_is_a_gap() {
    let tools = pip_install("cmake", &["cmake", "ninja"]);
    let path = format!(
        "{}:{}:{}",
        tools.join("cmake/data/bin").display(),
        tools.join("bin").display(),
        env!("PATH")
    );
    let project = project("cmake]\nversion = '0.1'", "cmake::Config")
        .var("PATH", path)
        .var("CMAKE_GENERATOR", "Ninja");
    let lists = "cmake_minimum_required(VERSION 3.24)\nproject(kernels CUDA)\n\
                 add_library(kernels STATIC k.cu other.cu)\ninstall(TARGETS kernels DESTINATION lib)\n";
    project.write("cuda/CMakeLists.txt", lists).cargo("run").succeeds().says("answer 42");
    assert_eq!(cuobjdump_images(&project.executable()), PLANNED);
    project.write(
        "cuda/CMakeLists.txt",
        &format!("{lists}set_property(TARGET kernels PROPERTY CUDA_ARCHITECTURES 80)\n"),
    );
    project.cargo("build").fails("coverage-gap").says("lacks sm_90 compute_75 compute_90");
}
