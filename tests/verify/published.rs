//! Published packages, checked by the `fatbin` command of our own wheel. These tests download about
//! 9 GB, so they run only when asked for.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use crate::scratch::{Scratch, files};
use crate::support::{Outcome, ROOT, command, lasting, pip_install};
use crate::{json, verdicts};

static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = lasting("wheel-install");
    let mut pip = command("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "--target"]).arg(&folder);
    pip.arg(option_env!("FATBIN_TEST_WHEEL").unwrap_or(ROOT));
    Outcome::of(pip.env("CARGO_TARGET_DIR", lasting("wheel-build"))).succeeds();
    folder.join("bin/fatbin")
});

fn fatbin(words: &str, paths: &[&Path]) -> Outcome {
    Outcome::of(command(&*INSTALLED).args(words.split(' ')).args(paths))
}

/// The wheel for x86-64 Linux.
fn wheel(requirement: &str) -> PathBuf {
    let tags =
        ["1", "2014", "_2_24", "_2_27", "_2_28", "_2_39"].map(|it| format!("manylinux{it}_x86_64"));
    wheel_for(requirement, &tags.each_ref().map(String::as_str))
}

fn wheel_for(requirement: &str, platforms: &[&str]) -> PathBuf {
    let folder = lasting("published").join(platforms[0]).join(requirement);
    let found = || Some(fs::read_dir(&folder).ok()?.next()?.unwrap().path());
    found().unwrap_or_else(|| {
        let mut pip = command("python3");
        pip.args(
            "-m pip download --quiet --no-deps --only-binary=:all: --python-version=3.10"
                .split(' '),
        );
        pip.args(platforms.iter().map(|it| format!("--platform={it}")));
        Outcome::of(pip.arg("--dest").arg(&folder).arg(requirement)).succeeds();
        found().unwrap()
    })
}

/// An environment that has only this package of conda-forge, and the package's archive.
fn conda(spec: &str) -> (PathBuf, PathBuf) {
    let root = lasting("published").join(spec);
    let prefix = root.join("env");
    if !prefix.exists() {
        let mut create = command("micromamba");
        create.args("create -q -y --no-deps --override-channels -c conda-forge -p".split(' '));
        // The package asks for a driver, which reading it does not need.
        create.arg(&prefix).arg(spec).env("CONDA_OVERRIDE_CUDA", "13.0");
        Outcome::of(create.env("CONDA_PKGS_DIRS", root.join("pkgs"))).succeeds();
    }
    let mut find = command("find");
    let package = Outcome::of(find.arg(root.join("pkgs")).args(["-name", "*.conda"])).stdout;
    (prefix, package.trim().into())
}

/// The rows of the file whose path has this ending.
fn rows(outcome: &Outcome, ending: &str) -> Value {
    let report = json(outcome);
    let mut files = report["files"].as_array().unwrap().iter();
    files.find(|it| it["path"].as_str().unwrap().ends_with(ending)).unwrap()["gpus"].clone()
}

fn with_policy(policy: &str, words: &str, path: &Path) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("policy.toml", policy);
    fatbin(&format!("{words} --policy"), &[&scratch.at("policy.toml"), path])
}

#[test]
#[ignore = "builds for release"]
fn pip_installs_a_fatbin_command() {
    fatbin("--help", &[]).exits(0).says("Usage: fatbin");
    fatbin("verify --gpu 9.0", &[&crate::image("cuda12.4_s90.fatbin")]).exits(0);
}

#[test]
#[ignore = "downloads"]
fn a_working_pytorch_environment_passes_with_no_flag() {
    let environment = pip_install("torch-2.11", &["--no-compile", "torch==2.11.0"]);
    let outcome = fatbin("doctor --gpu H100 --driver 13.0", &[&environment]).exits(0);
    assert!(outcome.text().lines().count() <= 25);
    fatbin("doctor --gpu V100", &[&environment])
        .exits(1)
        .says("\n\ntorch 2.11.0 was built for 7.5");
}

#[test]
#[ignore = "downloads"]
fn cublas_passes_on_hopper_and_fails_on_thor() {
    let wheel = wheel("nvidia-cublas-cu12==12.8.4.1");
    let outcome = fatbin("verify --gpu 9.0,11.0 --allow-partial --json", &[&wheel]).exits(1);
    let rows = rows(&outcome, "libcublasLt.so.12");
    assert_eq!([&rows[0]["verdict"], &rows[1]["verdict"]], ["sass", "none"]);
}

#[test]
#[ignore = "downloads"]
fn old_torch_fails_outside_its_arch_list_with_the_commonest_error() {
    let wheel = wheel("torch==1.12.1");
    let outcome = fatbin("verify --gpu K40,A100 --driver 11.4 --allow-partial --json", &[&wheel]);
    for row in rows(&outcome.exits(1), "libtorch_cuda.so").as_array().unwrap() {
        assert_eq!((&row["verdict"], &row["error"]), (&"none".into(), &209.into()));
    }
    fatbin("verify --gpu T4 --driver 11.4 --allow-partial", &[&wheel]).exits(0);
}

#[test]
#[ignore = "downloads"]
fn torch_is_named_for_a_gpu_that_is_newer_than_it() {
    let outcome = fatbin("doctor --gpu 12.0 --driver 12.8", &[&wheel("torch==2.6.0")]).exits(1);
    outcome.says("torch 2.6.0 was built for 5.0 to 9.0 with no PTX; this GPU is 12.0");
}

#[test]
#[ignore = "downloads"]
fn vllm_fails_below_its_list_and_passes_on_an_a100_with_a_policy() {
    let wheel = wheel("vllm==0.10.2");
    let outcome = fatbin("doctor --gpu 6.1,A100 --json", &[&wheel]).exits(1);
    let rows = rows(&outcome, "/_C.abi3.so");
    assert_eq!([&rows[0]["verdict"], &rows[1]["verdict"]], ["none", "partial"]);
    assert_eq!(rows[1]["oldest_driver"], "12.0");
    let last = json(&outcome)["culprits"].as_array().unwrap().last().unwrap()["reason"].to_string();
    assert!(last.starts_with("\"_flashmla_C.abi3.so of vllm 0.10.2"), "{last}");
    let policy = "[[except]]\nfiles = '**/_flashmla_C*'\nreason = 'loaded on Hopper only'";
    with_policy(policy, "verify --gpu A100 --allow-partial", &wheel).exits(0);
}

#[test]
#[ignore = "downloads"]
fn one_variant_of_bitsandbytes_is_enough() {
    let policy = "[[any-of]]\nfiles = '**/libbitsandbytes_cuda*'";
    with_policy(policy, "verify --gpu H100 --driver 12.8", &wheel("bitsandbytes==0.48.1")).exits(0);
    let grid = fatbin("verify --gpu P100,V100,T4,A100,L4,H100", &[&wheel("bitsandbytes==0.41.1")]);
    assert!(grid.text().lines().count() <= 40, "{}", grid.text());
}

#[test]
#[ignore = "downloads"]
fn warps_data_for_its_own_linker_decides_nothing() {
    let outcome = fatbin("verify --gpu H100 --json", &[&wheel("warp-lang==1.8.1")]).exits(0);
    assert_eq!(verdicts(&outcome), ["9.0 sass"]);
}

#[test]
#[ignore = "downloads"]
fn tritons_ptxas_is_named() {
    let outcome = fatbin("doctor --gpu A100 --driver 11.4", &[&wheel("triton==2.1.0")]).exits(1);
    outcome.says("triton 2.1.0 brings ptxas 12.1").says("TRITON_PTXAS_PATH");
}

#[test]
#[ignore = "downloads"]
fn onnxruntime_lost_blackwell_and_holds_bare_cubins() {
    let [old, new] = ["1.22.0", "1.23.0"].map(|it| wheel(&format!("onnxruntime-gpu=={it}")));
    let lost = &json(&fatbin("diff --json", &[&old, &new]).exits(1))["lost"];
    assert_eq!(*lost, serde_json::json!(["10.0", "10.3", "10.7", "12.0"]));
    fatbin("inspect", &[&old]).exits(0).says("184 bare cubins");
    fatbin("verify --gpu T4,A100,H100", &[&old]).exits(0);
}

#[test]
#[ignore = "downloads"]
fn cupy_for_x86_64_draws_a_warning_for_dgx_spark() {
    fatbin("verify --gpu GB10", &[&wheel("cupy-cuda12x==13.6.0")])
        .exits(0)
        .says("only in Arm machines");
}

#[test]
#[ignore = "builds for release"]
fn ptx_in_a_rust_program_is_judged() {
    let scratch = Scratch::new();
    let [fatbin_75, ptx_90] = ["cuda12.9_s75.fatbin", "cuda12.9_p90a.ptx"].map(crate::image);
    let data = format!("(&include_bytes!({fatbin_75:?})[..], include_str!({ptx_90:?}))");
    scratch.write("main.rs", format!("fn main() {{ std::hint::black_box({data}); }}"));
    scratch.sh("rustc -O main.rs");
    let outcome = fatbin("verify --gpu T4 --allow-partial --json", &[&scratch.at("main")]).exits(1);
    assert_eq!(verdicts(&outcome), ["7.5 none 218"]);
}

#[test]
#[ignore = "downloads, with micromamba"]
fn llama_server_is_followed_to_its_cuda_library_and_its_conda_package_is_read() {
    let (prefix, package) = conda("llama.cpp=7700=cuda129_heccb243_0");
    for path in [prefix.join("bin/llama-server"), package] {
        let found = files(&fatbin("verify --follow --gpu H100 --json", &[&path]).exits(0));
        assert!(found.iter().any(|file| file.contains("lib/libggml-cuda.so")), "{found:?}");
    }
}

#[test]
#[ignore = "downloads"]
fn cutensors_detection_kernel_does_not_cover_volta() {
    let wheel = wheel("cutensor-cu12==2.9.0");
    let outcome = fatbin("verify --gpu V100 --json", &[&wheel]).exits(1);
    assert_eq!(rows(&outcome, "libcutensor.so.2")[0]["verdict"], "none");
    fatbin("verify --gpu T4,A100,L4,H100,B200,12.0", &[&wheel]).exits(0);
}

#[test]
#[ignore = "downloads"]
fn tensorflows_pruned_link_inputs_raise_no_alarm() {
    fatbin("verify --gpu T4,A100", &[&wheel("tensorflow==2.19.0")]).exits(0);
}

#[test]
#[ignore = "downloads, with npm"]
fn an_npm_package_is_read_and_each_library_of_a_plain_tar_is_judged_alone() {
    let folder = lasting("published/npm");
    fs::create_dir_all(&folder).unwrap();
    let mut pack = command("npm");
    pack.args(["pack", "--silent", "@node-llama-cpp/linux-x64-cuda@3.14.2"]).current_dir(&folder);
    let package = folder.join(Outcome::of(&mut pack).succeeds().stdout.trim());
    let found = files(&fatbin("verify --gpu H100 --json", &[&package]).exits(0));
    assert!(found.iter().any(|file| file.contains("libggml-cuda.so")), "{found:?}");

    let scratch = Scratch::new();
    let names = ["libbitsandbytes_cuda118.so", "libbitsandbytes_cuda128.so"];
    let (wheel, members) = (wheel("bitsandbytes==0.48.1"), names.join(" "));
    scratch.sh(&format!(
        "python3 -m zipfile -e {wheel:?} . && tar cf two.tar -C bitsandbytes {members}"
    ));
    let outcome =
        fatbin("verify --gpu H100 --driver 11.8 --json", &[&scratch.at("two.tar")]).exits(1);
    assert_eq!(names.map(|name| rows(&outcome, name)[0]["verdict"].clone()), ["sass", "none"]);
}

#[test]
#[ignore = "downloads"]
fn a_dll_is_followed_to_the_dlls_that_it_imports() {
    let (scratch, wheel) =
        (Scratch::new(), wheel_for("nvidia-cublas-cu12==12.8.4.1", &["win_amd64"]));
    scratch.sh(&format!("python3 -m zipfile -e {wheel:?} ."));
    let dll = scratch.at("nvidia/cublas/bin/cublas64_12.dll");
    fatbin("verify --follow --deny-warnings --gpu H100", &[&dll])
        .exits(0)
        .says("cublasLt64_12.dll");
}

#[test]
#[ignore = "downloads"]
fn openmm_is_held_to_the_nvrtc_beside_it() {
    let requirements = ["openmm-cuda-12==8.3.1", "nvidia-cuda-nvrtc-cu12==12.6.77"];
    let environment = pip_install("openmm-8.3", &[&["--no-deps"][..], &requirements].concat());
    fatbin("doctor --gpu T4 --driver 12.5", &[&environment]).exits(1).says("error: 222");
    fatbin("doctor --gpu T4 --driver 12.6", &[&environment]).exits(0);
    fatbin("verify --gpu T4", &[&wheel(requirements[0])])
        .exits(1)
        .says("compiles kernels at run time");
}

#[test]
#[ignore = "downloads"]
fn the_ptx_of_mistralrs_must_load_and_that_of_jax_need_not() {
    let options = "verify --gpu L4 --driver 12.2 --allow-partial --json";
    let outcome = fatbin(options, &[&wheel("mistralrs-cuda==0.6.0")]).exits(1);
    assert_eq!(verdicts(&outcome), ["8.9 none 222"]);
    assert_eq!(rows(&outcome, ".so")[0]["oldest_driver"], "12.8");
    let outcome =
        fatbin("verify --gpu A100 --driver 12.2 --json", &[&wheel("jax-cuda12-pjrt==0.12.0.1")]);
    assert_eq!(verdicts(&outcome.exits(0).says("has a PTX string")), ["8.0 sass"]);
}

#[test]
#[ignore = "downloads"]
fn the_cublas_10_in_faiss_runs_up_to_turing() {
    let outcome =
        fatbin("verify --gpu V100,T4,A100 --allow-partial --json", &[&wheel("faiss-gpu==1.7.2")]);
    assert_eq!(verdicts(&outcome.exits(1)), ["7.0 sass", "7.5 sass", "8.0 none 209"]);
}

#[test]
#[ignore = "downloads"]
fn the_hopper_library_of_xformers_draws_a_warning() {
    let outcome = fatbin("verify --gpu T4,A100", &[&wheel("xformers==0.0.29.post3")]).exits(0);
    outcome.says("_C_flashattention3.so` has only sm_90a");
}

#[test]
#[ignore = "downloads"]
fn torchvision_loses_no_gpu_of_x86_64_and_gains_sass_for_blackwell() {
    let [old, new] = ["0.21.0", "0.23.0"].map(|it| wheel(&format!("torchvision=={it}")));
    fatbin("diff", &[&old, &new]).exits(0).says("JIT became SASS");
}

#[test]
#[ignore = "downloads, with micromamba"]
fn the_fixes_for_lightgbm_and_faiss_fit_their_toolkits() {
    let (_, package) = conda("liblightgbm=4.6.0=cuda130_h36a7f18_7");
    fatbin("verify --gpu V100", &[&package]).exits(1).says("with CUDA 12.9 or older");
    let outcome = fatbin("doctor --gpu H100", &[&wheel("faiss-gpu-cu12==1.13.2")]).exits(1);
    outcome.says("its arch list ends at 8.9").never_says("11.8");
}
