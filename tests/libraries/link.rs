//! The `link` key, and `toolkit install --with`.

use std::path::Path;

use crate::support::{Cuda, Outcome, Project, cli, command, lasting};

/// The shared libraries that a program names.
pub fn needed(program: &Path) -> String {
    Outcome::of(command("readelf").arg("-d").arg(program)).succeeds().stdout
}

/// Builds `path` as a shared library that calls itself `soname`.
fn shared_library(project: &Project, path: &str, soname: &str, code: &str, more: &[&str]) {
    project.write("library.c", code).write(path, "");
    let mut cc = command("cc");
    cc.args([
        "-shared",
        "-fPIC",
        "library.c",
        "-o",
        path,
        &format!("-Wl,-soname,{soname},-rpath,$ORIGIN"),
    ]);
    Outcome::of(cc.args(more).current_dir(&project.dir)).succeeds();
}

#[test]
fn cargo_run_finds_a_library_that_has_only_a_versioned_name_and_never_the_drivers_stub() {
    let project = Project::new("archs = '80'\nlink = ['cudnn', 'cuda']");
    shared_library(
        &project,
        "dnn/libcudnn_ops.so.9",
        "libcudnn_ops.so.9",
        "int ops(void) { return 9; }",
        &[],
    );
    shared_library(
        &project,
        "dnn/libcudnn.so.9",
        "libcudnn.so.9",
        "int ops(void); int dnn(void) { return ops(); }",
        &["dnn/libcudnn_ops.so.9"],
    );
    shared_library(
        &project,
        "stubs/libcuda.so",
        "libcuda.so.1",
        "int cuInit(void) { return 34; }",
        &[],
    );
    shared_library(
        &project,
        "driver/libcuda.so.1",
        "libcuda.so.1",
        "int cuInit(void) { return 0; }",
        &[],
    );
    project.write(
        "src/main.rs",
        r#"extern "C" { fn dnn() -> i32; fn cuInit() -> i32; }
        fn main() { unsafe { println!("dnn {} driver {}", dnn(), cuInit()) } }"#,
    );
    let folders =
        std::env::join_paths(["dnn", "stubs"].map(|name| project.dir.join(name))).unwrap();
    let driver = project.dir.join("driver");
    let project = project.var("LIBRARY_PATH", folders).var("LD_LIBRARY_PATH", driver);
    project.cargo("run").succeeds().says("dnn 9 driver 0");
    project.script().succeeds();
    assert!(!project.out_dir.join(".fatbin/.runtime/libcuda.so").exists());
}

#[test]
fn a_missing_library_fails_before_compiling_and_says_how_to_get_it() {
    let project = Project::with_lib("archs = '80'\nlink = ['cublasLt']")
        .var("NVCC", Cuda::install("13.0").nvcc);
    project.write("cuda/k.cu", "#error never compiled");
    let root = project.dir.clone();
    let project =
        project.var("FATBIN_SEARCH_ROOT", root).var("LIBRARY_PATH", "").var("LD_LIBRARY_PATH", "");
    project
        .script()
        .fails("toolkit-not-found")
        .says("cargo fatbin toolkit install --with cublas 13.0");
    project
        .edit("Cargo.toml", "cublasLt", "libcurand")
        .script()
        .fails("toolkit-not-found")
        .says("did you mean `curand`?");
    project
        .edit("Cargo.toml", "libcurand", "cuda")
        .script()
        .fails("toolkit-not-found")
        .says("NVIDIA's driver");
    project
        .edit("Cargo.toml", "'cuda'", "'-lcublas'")
        .script()
        .fails("config-invalid")
        .says("the name alone");
    project
        .edit("Cargo.toml", "-lcublas", "cudart")
        .script()
        .fails("config-invalid")
        .says("the `cudart` key");
    let project = project.var("XDG_DATA_HOME", lasting("never-installed"));
    project
        .cli("toolkit install 13.0 --with blas")
        .fails("config-invalid")
        .says("cublas, cuda, cudnn");
    project.cli("toolkit install 13.0 --with cuda").fails("install-failed").says("12.9");
}

#[test]
fn a_library_that_only_starts_like_one_of_the_toolkits_is_a_separate_product() {
    let project = Project::new("").var("NVCC", Cuda::install("13.0").nvcc).var("LIBRARY_PATH", "");
    let root = project.dir.clone();
    let project = project.var("FATBIN_SEARCH_ROOT", root);
    let link = |name| project.table(&format!("archs = '80'\nlink = ['{name}']")).script();
    for name in ["cusparseLt", "nvjpeg2k", "cufftMp"] {
        let wheel = format!("`nvidia-{}-cu13`", name.to_lowercase());
        link(name).fails("toolkit-not-found").says(&wheel).never_says("--with");
        let file = format!("lib{name}.so.0");
        shared_library(&project, &format!("usr/lib/{file}"), &file, "int f;", &[]);
        link(name).succeeds().says(&format!("rustc-link-lib=dylib={name}"));
    }
    link("cublasLt_static")
        .fails("toolkit-not-found")
        .says("`libcublas-static`")
        .never_says("--with");
    link("cublaslt").fails("toolkit-not-found").says("did you mean `cublasLt`?");
}

/// Calls each library for its version, which needs no GPU. NVRTC also compiles, for which it loads its builtins.
const VERSIONS: &str = r#"
#include <cstdio>
#include <cublas_v2.h>
#include <curand.h>
#include <nccl.h>
#include <nvrtc.h>
__global__ void k(int *a) { *a = 1; }
extern "C" int answer(int *) {
    int blas = 0, rand = 0, nccl = 0;
    nvrtcProgram program;
    cublasGetProperty(MAJOR_VERSION, &blas), curandGetProperty(MAJOR_VERSION, &rand), ncclGetVersion(&nccl);
    nvrtcCreateProgram(&program, "__global__ void k() {}", "k.cu", 0, nullptr, nullptr);
    return printf("cublas %d curand %d nccl %d nvrtc %d\n", blas, rand, nccl / 10000, nvrtcCompileProgram(program, 0, nullptr));
}"#;

/// Installs the libraries in two goes, and runs a program that calls them.
fn install_and_run(release: &str, said: &str) -> Project {
    let install = |with| {
        let mut install = cli();
        install
            .args(["toolkit", "install", release, "--with", with])
            .env("XDG_DATA_HOME", lasting("toolkits-with-libraries"));
        Outcome::of(&mut install).succeeds()
    };
    install("nvrtc");
    install(if release == "12.9" { "cublas,curand,nccl,cuda" } else { "cublas,curand,nccl" });
    let nvcc = install("nvrtc,cublasLt").says("already installed").stdout;
    let project = Project::with_lib("archs = '80'\nlink = ['cublas', 'curand', 'nccl', 'nvrtc']")
        .var("NVCC", nvcc.trim());
    project.write("cuda/k.cu", VERSIONS).write("src/main.rs", crate::support::CALLER);
    project.cargo("run").succeeds().says(said);
    project
}

#[test]
#[ignore = "downloads about 1 GB"]
fn nvidias_wheels_install_link_and_load() {
    install_and_run("13.0", "cublas 13 curand 10 nccl 2 nvrtc 0");
}

#[test]
#[ignore = "downloads about 1.5 GB, and needs micromamba"]
fn nvidias_conda_packages_install_link_and_load() {
    let project = install_and_run("12.9", "cublas 12 curand 10 nccl 2 nvrtc 0");
    project.edit("Cargo.toml", "'nvrtc'", "'nvrtc', 'cuda'");
    project.write(
        "src/main.rs",
        r#"extern "C" { fn cuInit(flags: u32) -> i32; } fn main() { unsafe { cuInit(0); } }"#,
    );
    project.cargo("build").succeeds();
    assert!(needed(&project.executable()).contains("libcuda.so.1"));
}
