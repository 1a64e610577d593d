//! Cargo runs the script again when, and only when, something that it read has changed.

use crate::support::{Cuda, Project, cuobjdump_images};

const MAIN: &str = r#"
extern "C" { fn value() -> i32; }
mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
fn main() { println!("value {} {:?}", unsafe { value() }, cuda::kernels::coverage().kernels((8, 0))); }
"#;

const SOURCE: &str = r#"
#include "../headers/value.h"
#if __CUDA_ARCH__ == 800
#include "../headers/only 80 é.h"
#endif
extern "C" int value() { return VALUE + EXTRA; }
extern "C" __global__ void base() {}
"#;

#[test]
fn every_input_reruns_the_script_and_nothing_else_does() {
    let project = Project::with_lib("archs = ['80', '90']\ndefines = { EXTRA = 0 }");
    project.write("src/main.rs", MAIN).write("cuda/k.cu", SOURCE);
    project.write("headers/value.h", "#define VALUE 1").write("headers/only 80 é.h", "");
    project.cargo("run").succeeds().says(r#"value 1 ["base"]"#);
    project.write("notes.txt", "unrelated").cargo("run").succeeds().never_says("Compiling");

    project.write("headers/value.h", "#define VALUE 2").cargo("run").says("value 2");
    project
        .write("headers/only 80 é.h", "__device__ int unused = 1;\n#error one arch")
        .cargo("run")
        .fails("compile-failed");
    project.write("headers/only 80 é.h", "");
    project.edit("Cargo.toml", "EXTRA = 0", "EXTRA = 10").cargo("run").says("value 12");

    project
        .write("cuda/new.cu", "extern \"C\" __global__ void added() {}")
        .cargo("run")
        .says(r#"["added", "base"]"#);
    std::fs::remove_file(project.dir.join("cuda/new.cu")).unwrap();
    project.cargo("run").says(r#"value 12 ["base"]"#);

    let project = project.var("FATBIN_ARCHS", "80");
    project.cargo("build").succeeds();
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_80", "sm_80"]);
}

#[test]
fn a_glob_beside_the_target_folder_does_not_rerun_for_ever() {
    let project =
        Project::new("archs = ['80']\ninclude = ['.']\nlibs.kernels.sources = ['**/*.cu']");
    let built = project.script().succeeds().says("will go unnoticed");
    let watched: Vec<_> = built
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("cargo::rerun-if-changed="))
        .collect();
    assert!(watched.iter().any(|path| path.ends_with("cuda/k.cu")));
    for path in watched.into_iter().map(std::path::Path::new) {
        assert!(path.exists() && !project.out_dir.starts_with(path), "{}", path.display());
    }
}

#[test]
#[allow(clippy::disallowed_methods)]
fn an_nvcc_that_appears_earlier_on_path_reruns_the_script() {
    let project = Project::with_lib("archs = ['80']").var("NVCC", "");
    let nvcc = &Cuda::under_test().nvcc;
    let wrapper =
        format!("touch '{}/used'; exec '{}' \"$@\"", project.dir.display(), nvcc.display());
    // The wrapper is older than the build, like a file from a package manager.
    let wrapper = project.program("staged/nvcc", &wrapper);
    let (early, rest) = (project.dir.join("early"), std::env::var("PATH").unwrap());
    let path = format!("{}:{}:{rest}", early.display(), nvcc.parent().unwrap().display());
    let project = project.var("PATH", path);
    project.cargo("check").succeeds();
    project.cargo("check").succeeds().never_says("Compiling");

    std::fs::rename(wrapper.parent().unwrap(), early).unwrap();
    project.cargo("check").succeeds();
    assert!(project.dir.join("used").exists());
}
