//! NVIDIA's libraries, which choose among their containers by GPU.

use std::fs;

use crate::scratch::{Scratch, bare, container};
use crate::support::Project;
use crate::{json, nvcc, verdicts};

#[test]
fn nvidias_libraries_pass_where_their_own_list_does() {
    let scratch = Scratch::new();
    let data = ["s80 s90", "s90a", "s100", "s75"].map(container).concat();
    scratch.library("nvidia.so", ".nv_fatbin", &data, "-Wl,-soname,libcublasLt.so.12");
    scratch.library("libcublasLt.so.12", ".nv_fatbin", &data, "-Wl,-soname,libmine.so");
    let verify = |file| verdicts(&scratch.cli(&format!("verify {file} --gpu 9.0,7.5 --json")));
    assert_eq!(verify("nvidia.so"), ["9.0 sass", "7.5 none 209"]);
    assert_eq!(verify("libcublasLt.so.12"), ["9.0 partial 209", "7.5 none 209"]);

    let data = ["s80", "s90"].map(container).concat();
    scratch.library("fft.so", ".rodata", &data, "-Wl,-soname,libcufft.so.12");
    assert_eq!(verify("fft.so"), ["9.0 sass", "7.5 none 209"]);

    // The list skips a generation, which only SASS of its own makes up for.
    for (other, verdict) in [("s75", "7.5 sass"), ("p75", "7.5 none 209")] {
        let data = ["s50 s90", other].map(container).concat();
        scratch.library("tensor.so", ".nv_fatbin", &data, "-Wl,-soname,libcutensor.so.1");
        assert_eq!(verify("tensor.so"), ["9.0 sass", verdict]);
    }
}

#[test]
fn nvidias_kernel_that_detects_the_gpu_does_not_cover_an_older_one() {
    let project = Project::new("");
    project.write("k.cu", "__global__ void detect() {}");
    nvcc(&project, "-fatbin k.cu -arch=compute_75 -code=compute_75,sm_80,sm_90");
    let data =
        [fs::read(project.dir.join("k.fatbin")).unwrap(), container("s80"), container("s90")]
            .concat();
    let scratch = Scratch::new();
    scratch.library("a.so", ".nv_fatbin", &data, "-Wl,-soname,libcutensor.so.2");
    let outcome = scratch.cli("verify a.so --gpu 7.5,8.0,9.0 --json");
    assert_eq!(verdicts(&outcome), ["7.5 none 209", "8.0 sass", "9.0 sass"]);
    scratch.cli("inspect a.so").exits(0).never_says("\n7.5");
}

#[test]
fn a_name_alone_does_not_make_a_library_nvidias() {
    let scratch = Scratch::new();
    scratch.fatbin("code", &["s80 s90", "s90a"]);
    let verdict =
        |file: &str| verdicts(&scratch.cli(&format!("verify {file} --gpu 8.0 --json"))).concat();
    for name in ["libcheckpoint.a", "libcublas_static.a", "libcudnn_mine.a"] {
        scratch.sh(&format!("ar rc {name} code"));
        assert_eq!(verdict(name), "8.0 partial 209", "{name}");
    }
    let code = fs::read(scratch.at("code")).unwrap();
    for name in [
        "libcheckpoint.so",
        "libcudnn_mine.so.1",
        "libnvinfer_mine.so.1",
        "libnvidia-mine.so.1",
        "libcublas.so",
    ] {
        scratch.library(name, ".nv_fatbin", &code, &format!("-Wl,-soname,{name}"));
        assert_eq!(verdict(name), "8.0 partial 209", "{name}");
    }
    let tool = [&code[..], b"cuptiCheckpointSave"].concat();
    scratch.library("tool.so", ".rodata", &tool, "-Wl,-soname,libcheckpoint.so");
    assert_eq!(verdict("tool.so"), "8.0 sass");
    scratch.compile("api.o", "int cublasCreate_v2() { return 0; }", "-c");
    scratch.sh("ar r libcublas_static.a api.o; cp libcublas_static.a libmine.a");
    assert_eq!(["libcublas_static.a", "libmine.a"].map(verdict), ["8.0 sass", "8.0 partial 209"]);
}

#[test]
fn every_form_of_a_report_says_when_the_rule_was_used() {
    let scratch = Scratch::new();
    let data = ["s80 s90", "s90a"].map(container).concat();
    scratch.library("env/blas.so", ".nv_fatbin", &data, "-Wl,-soname,libcublas.so.12");
    scratch.fatbin("env/own", &["s80"]);
    let report = json(&scratch.cli("verify env --gpu A100 --json").exits(0));
    assert_eq!(report["files"][0]["nvidia_library"], "libcublas.so.12");
    assert!(report["files"][1]["nvidia_library"].is_null());
    for form in ["", " --markdown"] {
        scratch.cli(&format!("verify env --gpu A100{form}")).says("it is NVIDIA's libcublas.so.12");
    }
    scratch.cli("verify env/own --gpu A100").never_says("NVIDIA");
    scratch.cli("inspect env").says("it is NVIDIA's libcublas.so.12");
    scratch.cli("diff env env").says("rule for NVIDIA's libraries  blas.so");
    scratch.fatbin("env/b", &["s80"]).fatbin("env/c", &["s80"]);
    for command in ["verify", "doctor"] {
        scratch.cli(&format!("{command} env --gpu A100")).exits(0).says("was used for blas.so.");
    }
    // Nobody but NVIDIA can rebuild it.
    scratch.cli("verify env/blas.so --gpu T4").exits(1).never_says("gencode");
    scratch
        .sh("rm env/own env/b env/c")
        .cli("doctor env --gpu T4")
        .exits(1)
        .never_says("from source");
}

/// A container of SASS for each list of archs, with a kernel of this name.
fn compiled(kernel: &str, lists: &[&str]) -> Vec<u8> {
    let project = &Project::new("");
    project.write(
        "k.cu",
        &format!("extern \"C\" __attribute__((global)) void {kernel}(int *out) {{ *out = 1; }}"),
    );
    let compile = |list: &&str| {
        let gencode =
            list.split(' ').map(|arch| format!(" -gencode=arch=compute_{arch},code=sm_{arch}"));
        nvcc(project, &format!("-fatbin k.cu -D__CUDA_RUNTIME_H__{}", gencode.collect::<String>()));
        fs::read(project.dir.join("k.fatbin")).unwrap()
    };
    lists.iter().flat_map(compile).collect()
}

#[test]
fn a_library_that_is_linked_in_gets_the_rule_and_the_files_own_code_does_not() {
    const MARKER: &str = "CUBLAS_LOGINFO_DBG";
    let (scratch, cublas) =
        (Scratch::new(), compiled("volta_sgemm_128x64_nn", &["75 80 90", "75", "80 90", "90"]));
    let verify = |own: Vec<u8>, text: &str| {
        let sections = ".section .nv_fatbin,\"a\"\n.incbin \"data\"\n.section .rodata";
        scratch
            .write("data", [own, cublas.clone()].concat())
            .write("a.s", format!("{sections}\n.string {text:?}\n"));
        scratch.sh("cc -shared -nostdlib a.s -o a.so").cli("verify a.so --gpu 7.5,8.0 --json")
    };
    let outcome = verify(container("s75 s80"), MARKER);
    assert_eq!(verdicts(&outcome), ["7.5 sass", "8.0 sass"]);
    assert_eq!(json(&outcome)["files"][0]["nvidia_library"], "cuBLAS");
    assert_eq!(
        verdicts(&verify(container("s75 s80"), "cuBLAS")),
        ["7.5 partial 209", "8.0 partial 209"]
    );
    let with_narrow = [container("s75 s80"), container("s80")].concat();
    assert_eq!(verdicts(&verify(with_narrow, MARKER)), ["7.5 partial 209", "8.0 sass"]);
    // Neither an arch list that the library has too, nor a word of its kernels' names, makes code NVIDIA's.
    for own in [container("s80"), compiled("mine", &["80 90"]), compiled("texturing_pass", &["80"])]
    {
        assert_eq!(verdicts(&verify(own, MARKER)), ["7.5 none 209", "8.0 sass"]);
    }
}

#[test]
fn a_library_from_before_cuda_11_does_not_fall_back_to_its_ptx() {
    // A container that holds one PTX text, with the version in its header and its text replaced.
    let ptx = |[major, minor]: [u8; 2]| {
        let text = String::from_utf8(bare("cuda12.4_p80.ptx", "probe")).unwrap();
        let text = text
            .replace(".version 8.4", &format!(".version {major}.{minor}"))
            .replace("sm_80", "sm_75");
        let size = text.len().next_multiple_of(8) + 8;
        let mut entry = container("12.4_s75")[16..80].to_vec();
        entry[0] = 1;
        entry[4..8].copy_from_slice(&64_u32.to_le_bytes());
        entry[8..16].copy_from_slice(&(size as u64).to_le_bytes());
        entry[20..28].copy_from_slice(&[0, 0, 0, 0, minor, 0, major, 0]);
        entry[32..40].fill(0);
        entry.extend(text.bytes());
        entry.resize(64 + size, 0);
        let entries = [&container("11.8_s50 11.8_s75")[16..], &entry].concat();
        [&container("s80")[..8], &(entries.len() as u64).to_le_bytes(), &entries].concat()
    };
    let scratch = Scratch::new();
    for (isa, verdict) in [([6, 3], "8.0 none 209"), ([7, 0], "8.0 jit")] {
        let data = [ptx(isa), container("11.8_s75")].concat();
        scratch.library("a.so", ".nv_fatbin", &data, "-Wl,-soname,libcublas.so.10");
        let outcome = scratch.cli("verify a.so --gpu T4,A100 --allow-partial --json");
        assert_eq!(verdicts(&outcome), ["7.5 sass", verdict]);
    }
}
