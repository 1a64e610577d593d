//! Code that loads and then does not work. tests/launch-cases/results.tsv has what a GPU did with each
//! case, built without these checks.

use std::fs;
use std::path::Path;

use crate::support::{Outcome, Project, ROOT, command};

fn case(name: &str) -> Project {
    let folder = Path::new(ROOT).join("tests/launch-cases").join(name);
    let project = Project::in_folder(name, &fs::read_to_string(folder.join("table.toml")).unwrap());
    for file in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), project.dir.join(file.file_name())).unwrap();
    }
    // The cases name Blackwell targets.
    project.var("NVCC", crate::support::Cuda::at_least((12, 9)).nvcc)
}

fn allow(project: &Project, word: &str) -> Outcome {
    project
        .edit("Cargo.toml", "archs =", &format!("allow = ['{word}']\narchs ="))
        .script()
        .succeeds()
}

/// The symbols that the generated Rust gives the GPU `(major, 0)`.
fn generated_kernels(project: &Project, major: u32) -> String {
    let text = fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap();
    let row = text.split_once(&format!("Row {{ first: ({major}, 0)")).unwrap().1;
    let list = row.split_once("kernels: &").unwrap().1.split(' ').next().unwrap();
    text.split_once(&format!("static {list}:")).unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn an_empty_or_trapping_body_is_missing_if_required_and_otherwise_one_warning() {
    for name in ["empty-body", "trap-body"] {
        let project = case(name);
        let refusal = project.script().fails("kernel-missing");
        refusal.says("GPU 9.0").says("`mark`").says("empty or only traps").says("add `90`");
        // This build is from the cache.
        project.edit("Cargo.toml", "require-kernels", "# require-kernels");
        let built =
            project.script().succeeds().says("`mark`").says("9.0 (H100, H200) from compute_80");
        assert_eq!(built.stdout.matches("cargo::warning").count(), 1, "{}", built.text());
        let has_mark = [8, 9, 10].map(|major| generated_kernels(&project, major).contains("mark"));
        assert_eq!(has_mark, [false, false, true]);
        let verify = |gpu| {
            project.cli(&format!(
                "verify {} --kernel mark --gpu {gpu}",
                project.out_dir.join("libkernels.a").display()
            ))
        };
        verify("9.0").exits(1).says("empty or only traps");
        verify("12.0").exits(0);
    }
}

#[test]
fn other_forms_of_an_empty_body_are_seen_in_sass_too() {
    let source = r#"
#include <cassert>
#include <cstdio>
__device__ int flag;
#if __CUDA_ARCH__ >= 900
#define OR_ELSE(work, otherwise) work
#else
#define OR_ELSE(work, otherwise) otherwise
#endif
extern "C" {
__global__ void asserts(int *out) { OR_ELSE(*out = 1, assert(false)); }
__global__ void guarded(int *out, int n) { if (threadIdx.x < n) OR_ELSE(atomicAdd(out, 1), __trap()); }
__global__ void complains(int *out) { OR_ELSE(*out = 1, printf("no %p", out)); }
__global__ void no_parameters() { OR_ELSE(flag = 1, ); }
__global__ void never(int *out) {}
__global__ void ok_ignores(int *out) { OR_ELSE(*out = 1, flag = 1); }
__global__ void ok_checks(int *in) { assert(*in > 0); }
__global__ void ok_prints() { printf("hello"); }
__global__ void ok_idle() {}
}"#;
    for flags in ["[]", "['-G']"] {
        let project = Project::new(&format!(
            "archs = ['80-real', '90-real']\nflags = {flags}\nmodules.ops.sources = ['cuda/k.cu']"
        ));
        project.write("cuda/k.cu", source).script().succeeds().never_says("warning");
        let (old, new) = (generated_kernels(&project, 8), generated_kernels(&project, 9));
        for name in ["asserts", "guarded", "complains", "no_parameters"] {
            assert!(!old.contains(name) && new.contains(name), "{name} with {flags}: {old}");
        }
        assert_eq!(old.matches("ok_").count(), 4, "{flags}: {old}");
        assert!(flags != "[]" || !new.contains("never"), "{new}");
    }
}

#[test]
fn a_launch_that_is_never_registered_is_a_missing_kernel() {
    for name in ["argument-by-arch", "launch-by-arch"] {
        let project = case(name);
        for _compiled_then_cached in 0..2 {
            project.script().fails("kernel-missing").says("`k.cu` launches an instance of `mark`");
        }
        allow(&project, "unregistered-launch").says("cargo::warning=`k.cu` launches");
    }
}

#[test]
fn units_for_different_gpus_may_not_share_a_launcher() {
    let project = case("shared-launcher");
    let shares =
        |outcome: Outcome| outcome.says("`narrow` and `kernels` share the launcher `launch_mark`");
    shares(project.script().fails("coverage-gap")).says("GPU 9.0");
    shares(Outcome::of(project.script_command().env("FATBIN_PLAIN", "1")).fails("coverage-gap"));
    Outcome::of(project.script_command().env("FATBIN_ARCHS", "100"))
        .succeeds()
        .never_says("warning");
    shares(allow(&project, "shared-launcher"));
    project.edit("mark.cuh", "> __global__", "> static __global__").edit(
        "mark.cuh",
        "> __attribute__",
        "> static __attribute__",
    );
    project.script().succeeds().never_says("warning");
}

#[test]
fn the_control_builds_with_no_warning() {
    let project = case("control");
    project.script().succeeds().never_says("warning");
    assert!(generated_kernels(&project, 9).contains(r#"["idle", "mark"]"#));
}

#[test]
fn thrust_in_units_for_different_gpus_raises_no_alarm() {
    let project = Project::new(
        "archs = ['80-real', '90-real']\nlibs.a = { sources = ['a.cu'], only = ['80'] }\nlibs.b = { sources = ['b.cu'], only = ['90'] }",
    );
    for name in ["a", "b"] {
        let source = format!(
            "#include <thrust/execution_policy.h>\n#include <thrust/fill.h>\nvoid {name}(int *p) {{ thrust::fill(thrust::device, p, p + 9, 1); }}"
        );
        project.write(&format!("{name}.cu"), &source);
    }
    project.script().succeeds().never_says("warning");
    let again = project.var("FATBIN_TIMINGS", "1").script().succeeds();
    again.says("2 of 2 sources unchanged");
}

#[test]
fn with_a_device_link_the_linked_image_decides_which_kernels_there_are() {
    let project = Project::with_lib("archs = ['80']\nlibs.kernels.rdc = true");
    project.edit(
        "cuda/k.cu",
        "extern",
        "extern \"C\" __global__ void from_rust(int *out) { *out = 1; }\nextern",
    );
    project.script().succeeds();
    let kernels = generated_kernels(&project, 8);
    assert!(kernels.contains("fill") && !kernels.contains("from_rust"), "{kernels}");
    project.edit("Cargo.toml", "libs.", "libs.kernels.require-kernels.from_rust = '8.0'\nlibs.");
    project.script().fails("kernel-missing").says("the device link dropped it");
}

#[test]
fn two_versions_of_a_package_in_one_program_keep_their_own_kernels() {
    let mut project = Project::with_lib("archs = ['80-real']");
    for version in [1, 2] {
        let source = format!(
            "namespace {{ __global__ void plain(int *out) {{ *out = {version}; }}\n\
             template <class T> __global__ void fill(T *out) {{ *out = {version}; }} }}\n\
             void *kernel{version}() {{ plain<<<1, 1>>>(0); return (void *)fill<int>; }}"
        );
        project = project.var("CARGO_PKG_VERSION", format!("0.{version}.0"));
        project.write("cuda/k.cu", &source).script().succeeds();
        fs::copy(project.out_dir.join("libkernels.a"), project.dir.join(format!("{version}.a")))
            .unwrap();
    }
    project.write(
        "main.cpp",
        "void *kernel1(), *kernel2(); int main() { return kernel1() == kernel2(); }",
    );
    let mut link = command("g++");
    link.args(["main.cpp", "1.a", "2.a", "-lcudart_static", "-L"])
        .arg(project.out_dir.join(".fatbin/.runtime"));
    Outcome::of(link.current_dir(&project.dir)).succeeds();
    Outcome::of(&mut command(project.dir.join("a.out"))).exits(0);
}

#[test]
fn a_stub_that_exclude_misses_draws_two_warnings() {
    let project = Project::with_lib("archs = ['80-real']\nlibs.kernels.exclude = ['dummy_*.cu']");
    let built = project
        .write("cuda/dummy_k.cu", "extern \"C\" int answer(int *) { return 0; }")
        .script()
        .succeeds();
    built
        .says("write `**/dummy_*.cu`")
        .says("`cuda/dummy_k.cu` of `kernels` and `cuda/k.cu` of `kernels` both define `answer`");
    project.edit("Cargo.toml", "dummy_", "**/dummy_").script().succeeds().never_says("warning");
}
