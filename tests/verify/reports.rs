//! What a report says, in each of its forms.

use std::fs;

use crate::scratch::{Scratch, container, renamed};
use crate::support::{Outcome, cli};
use crate::{image, json, run, verdicts};

#[test]
fn a_report_gives_a_row_for_each_gpu_and_then_the_cause_the_error_and_the_fix() {
    let mut verify = cli();
    verify.args("verify cuda13.5_s80+p80+s120+p120.fatbin --gpu A100,9.0 --driver 13.0".split(' '));
    let expected = "\
cuda13.5_s80+p80+s120+p120.fatbin, with a CUDA 13.0 driver
  sm_80 sm_120 compute_80 compute_120

GPU  cards       runs        oldest driver  error
8.0  A100, A30   SASS sm_80  CUDA 13.0
9.0  H100, H200  nothing     CUDA 13.5      222

9.0: the compute_80 in the file needs a driver for CUDA 13.5
  error: 222, \"the provided PTX was compiled with an unsupported toolchain\"
  fix: update the NVIDIA driver, or rebuild with `-gencode arch=compute_90,code=sm_90`
";
    assert_eq!(Outcome::of(verify.current_dir(image(""))).exits(1).stdout, expected);
}

#[test]
fn kernels_that_an_arch_lacks_are_shown_unasked() {
    let file = [image("cuda13.0_s80+p80+s90.probe-missing-from-s90.fatbin")];
    run("verify --gpu 8.0,9.0", &file).exits(0).says("9.0 lacks `probe`").never_says("8.0 lacks");
}

#[test]
fn the_local_gpus_and_driver_are_the_default_and_with_none_a_gpu_must_be_named() {
    let file = image("cuda13.5_p75.fatbin");
    run("verify", &[&file]).exits(2).fails("gpu-not-found").says("--gpu");
    let here = |options: &[&str]| {
        let mut verify = cli();
        verify.env("FATBIN_GPUS", "7.5,H100,9.0").env("FATBIN_DRIVER", "13.0");
        verdicts(&Outcome::of(verify.args(["verify", "--json"]).args(options).arg(&file)))
    };
    assert_eq!(here(&[]), ["7.5 none 222", "9.0 none 222"]);
    assert_eq!(here(&["--driver", "none"]), ["7.5 jit", "9.0 jit"]);
}

#[test]
fn bad_options_are_refused_by_name() {
    let file = [image("cuda12.4_s90.fatbin")];
    run("verify --gpu H1000", &file).exits(2).fails("arch-invalid").says("--gpu");
    run("verify --gpu 9.0 --driver 540.4", &file).exits(2).fails("config-invalid").says("--driver");
    run("verify --gpu 9.0 --release", &file).exits(2).says("cannot be used with");
}

#[test]
fn paths_and_kernel_names_stay_text_in_every_form() {
    let root = tempfile::tempdir().unwrap();
    let name = "a\u{1b}[2J\n# <b>|[x](y)\u{9b}\u{202e}`_.fatbin";
    let path = root.path().join(name);
    let mut bytes = fs::read(image("cuda12.4_s90.fatbin")).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"probe") {
            bytes[at..at + 5].copy_from_slice(b"\x1b[31m");
        }
    }
    fs::write(&path, bytes).unwrap();
    let verify = "verify --gpu 8.0,9.0 --kernel \u{1b}c";
    let forms = ["", " --json", " --markdown"].map(|form| format!("{verify}{form}"));
    for words in forms.iter().map(String::as_str).chain([
        "inspect --kernels",
        "inspect --kernels --json",
        "doctor",
    ]) {
        let outcome = run(words, &[&path]).says("[2J");
        let text = outcome.text();
        assert!(
            !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !text.contains("\n# <b>"),
            "{text}"
        );
        if words.ends_with("--json") {
            assert_eq!(json(&outcome)["files"][0]["path"], path.to_str().unwrap());
        }
    }
    run("inspect --kernels", &[&path]).says(r"\u{1b}[31m");
    let markdown = run(&forms[2], &[&path]).says(r"\# \<b\>\|\[x\](y)").says(r"\`\_.fatbin");
    markdown.says("| 8.0 | A100, A30 | nothing |  | 209 |");
}

#[test]
fn many_files_share_one_table_and_each_fix_is_given_once() {
    let root = tempfile::tempdir().unwrap();
    for (path, arch) in [("a/k", 80), ("b/k", 90), ("b/deep/new", 90), ("b/deep/old", 80)] {
        let path = root.path().join("env").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(image(&format!("cuda12.4_s{arch}.fatbin")), path).unwrap();
    }
    let expected = "\
4 files under env/

GPU  runs        oldest driver  error  file
9.0  nothing                    209    a/k
9.0  SASS sm_90  CUDA 12.0             new
9.0  nothing                    209    old
9.0  SASS sm_90  CUDA 12.0             b/k

a/k and old on 9.0: the file has no code for this GPU
  error: 209, \"no kernel image is available for execution on the device\"
  fix: get a build for GPU 9.0, or rebuild with `-gencode arch=compute_90,code=sm_90`

2 of 4 files passed
";
    let outcome = Outcome::of(cli().args(["verify", "env", "--gpu=90"]).current_dir(root.path()));
    assert_eq!(outcome.exits(1).stdout, expected);
}

#[test]
fn gpus_that_fail_alike_share_one_paragraph() {
    let scratch = Scratch::new();
    scratch.fatbin("env/a", &["s90"]);
    let paragraph = "\
7.5, 8.0: the file has no code for these GPUs
  error: 209, \"no kernel image is available for execution on the device\"
  fix: get a build for GPUs 7.5 and 8.0, or rebuild with `-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80`
";
    assert!(scratch.cli("verify env --gpu T4,A100,H100").stdout.ends_with(paragraph));
    scratch
        .cli("verify env --gpu T4,A100 --markdown")
        .says("- GPUs 7.5 and 8.0: the file has no code");
    let outcome = scratch.cli("doctor env --gpu T4,A100").says("these GPUs are 7.5 and 8.0");
    assert_eq!(outcome.stdout.matches("fix:").count(), 1);
    let report = json(&scratch.cli("verify env --gpu T4,A100 --json"));
    assert!(
        report["files"][0]["gpus"][1]["fix"]
            .as_str()
            .unwrap()
            .starts_with("get a build for GPU 8.0,")
    );
}

#[test]
fn each_failing_file_of_a_grid_has_its_reason() {
    let scratch = Scratch::new();
    for number in 0..9 {
        let narrow = renamed(container("s90"), &format!("kern{number}"));
        scratch.write(&format!("env/{number}.so"), [container("s75 s80 s90"), narrow].concat());
    }
    for (gpus, label) in [("T4,A100", "7.5, 8.0"), ("T4", "7.5")] {
        let mut outcome = scratch.cli(&format!("verify env --gpu {gpus}")).exits(1);
        for number in 0..9 {
            outcome = outcome.says(&format!(
                "{number}.so on {label}: the container of `kern{number}` has no code"
            ));
        }
        assert_eq!(outcome.stdout.matches("fix:").count(), 1);
    }
}
