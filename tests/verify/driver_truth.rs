//! The command's verdicts against what a real driver did.

use std::fs;

use crate::support::{Cuda, Outcome, cli};
use crate::{image, json, run, verdicts};

#[test]
fn every_file_gets_the_result_that_was_measured() {
    let table = fs::read_to_string(image("../results.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), fs::read_dir(image("")).unwrap().count());
    let nvcc = Cuda::at_least((13, 0)).nvcc;

    for options in [&[][..], &["--kernel", "probe", "--assemble"]] {
        let mut verify = cli();
        verify.args(["verify", "--gpu", "9.0", "--driver", "13.0", "--json"]).args(options);
        verify.args(rows.iter().map(|row| image(row[0]))).env("NVCC", &nvcc);
        let report = json(&Outcome::of(&mut verify).exits(1));
        let files = report["files"].as_array().unwrap();
        assert_eq!(files.len(), rows.len());
        for (row, file) in rows.iter().zip(files) {
            let &[name, code, _, ran] = &row[..] else { panic!("{row:?}") };
            assert!(file["path"].as_str().unwrap().ends_with(name));
            let got = &file["gpus"][0];
            let needs_options = name.contains("probe-missing") || name.contains("bad-instruction");
            if needs_options && options.is_empty() {
                assert!(got["error"].is_null(), "{name}: {got}");
            } else if code != "0" {
                assert_eq!(got["verdict"], "none", "{name}");
                // Only 11.8's LTO IR gives 200, and its header does not show it.
                let code = if name == "cuda11.8_l90.fatbin" { "209" } else { code };
                assert_eq!(got["error"].to_string(), code, "{name}");
            } else {
                let (kind, arch) = got["image"].as_str().expect(name).split_once('_').unwrap();
                assert_eq!(got["verdict"], if kind == "sm" { "sass" } else { "jit" }, "{name}");
                assert!(got["error"].is_null(), "{name}");
                // The probe reports the virtual arch that it was compiled from.
                let source = if name.contains("from80") { "80" } else { arch };
                assert_eq!(format!("{source}0").replace("a0", "1"), ran, "{name}");
            }
        }
    }
}

#[test]
fn without_a_driver_a_verdict_states_the_oldest_that_it_needs() {
    let file = [image("cuda13.5_p80+s90.fatbin")];
    let report = json(&run("verify --gpu A100,H100 --json", &file).exits(0));
    let gpus = &report["files"][0]["gpus"];
    assert_eq!([&gpus[0]["oldest_driver"], &gpus[1]["oldest_driver"]], ["13.5", "13.0"]);
}

#[test]
fn a_jetson_with_only_a_relatives_sass_is_unknown_and_never_passes() {
    let file = [image("cuda12.9_s80.fatbin")];
    assert_eq!(
        verdicts(&run("verify --gpu 8.7 --allow-partial --json", &file).exits(1)),
        ["8.7 unknown"]
    );
}

#[test]
fn a_ptxas_that_is_too_old_for_the_ptx_is_not_taken_for_a_refusal() {
    let hidden = tempfile::tempdir().unwrap();
    let ptx = hidden.path().join("future.ptx");
    let text = fs::read_to_string(image("cuda13.0_p80.ptx")).unwrap();
    fs::write(&ptx, text.replace(".version 9.0", ".version 19.0")).unwrap();
    let mut verify = cli();
    verify.args(["verify", "--gpu", "9.0", "--assemble"]).arg(ptx);
    Outcome::of(verify.env("NVCC", &Cuda::under_test().nvcc)).exits(2).fails("toolkit-not-found");
}

#[test]
fn a_driver_that_does_not_operate_the_gpu_never_passes_and_none_is_advised_that_does_not_exist() {
    let file = [image("cuda12.4_p50.fatbin")];
    for (options, fix) in [
        ("--gpu V100 --driver 13.2", "last driver is for CUDA 13.0"),
        ("--gpu 5090 --driver 550.54", "use a driver for CUDA 12.8"),
        ("--gpu 5.3", "last driver is for CUDA 10.2"),
    ] {
        run(&format!("verify --allow-partial {options}"), &file)
            .exits(1)
            .says(fix)
            .never_says("update the");
    }
}
