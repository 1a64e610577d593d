//! A change rebuilds what it affects, and nothing else.

use std::fs;
use std::os::unix::fs::symlink;

use crate::lab::{Lab, NOTHING, assert_same_files, kernel};
use crate::support::{Cuda, KERNEL, cuobjdump_images, picker};

/// `k` includes a header for every arch and another for 90 alone. `other` includes nothing.
fn two_sources() -> Lab {
    let lab = Lab::new("archs = ['80', '90']\ninclude = ['inc']");
    let includes =
        "#include \"every.h\"\n#if __CUDA_ARCH__ == 900\n#include \"hopper.h\"\n#endif\n";
    lab.write("cuda/k.cu", &format!("{includes}{}", kernel("NAME")));
    lab.write("inc/every.h", "#define NAME first\n").write("inc/hopper.h", "");
    lab.write("cuda/other.cu", &kernel("other"));
    assert_eq!(lab.build().runs("cicc"), ["k 80", "k 90", "other 80", "other 90"]);
    lab.build().runs_nothing();
    lab
}

#[test]
fn a_header_rebuilds_the_sources_and_archs_that_include_it() {
    let lab = two_sources();
    let build = lab.write("inc/every.h", "#define NAME second\n").build().gives("second");
    for tool in ["cpp", "cicc", "ptxas"] {
        assert_eq!(build.runs(tool), ["k 80", "k 90"]);
    }
    let build = lab.write("inc/hopper.h", &kernel("hopper")).build().gives("hopper");
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 90"]; 2]);

    let build = lab.write("inc/every.h", "#define NAME second // a comment\n").build();
    assert_eq!(build.runs("cicc"), NOTHING);
    lab.write("inc/unused.h", "").build().runs_nothing();
}

#[test]
fn a_new_arch_is_compiled_alone_and_a_shorter_list_needs_no_compiler() {
    let lab = two_sources();
    lab.project.edit("Cargo.toml", "'80', ", "'80', '89', ");
    let build = lab.build();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 89", "other 89"]; 2]);
    let images = |lab: &Lab| cuobjdump_images(&lab.project.out_dir.join("ops/k.fatbin"));
    assert_eq!(images(&lab), ["compute_90", "sm_80", "sm_89", "sm_90"]);

    let lab = lab.var("FATBIN_ARCHS", "75,80,90");
    let build = lab.build();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 75", "other 75"]; 2]);

    let lab = lab.var("FATBIN_ARCHS", "89");
    let build = lab.build();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [NOTHING; 2]);
    assert_eq!(images(&lab), ["compute_89", "sm_89"]);
}

#[test]
fn a_flag_rebuilds_from_the_step_that_takes_it() {
    let lab = two_sources();
    lab.project.edit("Cargo.toml", "include =", "flags = ['-Xptxas=-O1']\ninclude =");
    let build = lab.build();
    assert_eq!((build.runs("cicc").len(), build.runs("ptxas").len()), (0, 4));
    lab.project.edit("Cargo.toml", "flags = [", "flags = ['-Dother=renamed', ");
    assert_eq!(lab.build().gives("renamed").runs("cicc"), ["other 80", "other 90"]);
    lab.project.edit("Cargo.toml", "flags = [", "flags = ['--use_fast_math', ");
    assert_eq!(lab.build().runs("cicc").len(), 4);
}

#[test]
fn adding_or_deleting_a_source_leaves_the_others_alone() {
    let lab = two_sources();
    let build = lab.write("cuda/third.cu", &kernel("third")).build().gives("third");
    assert_eq!(build.runs("cpp"), ["third 80", "third 90"]);
    fs::remove_file(lab.project.dir.join("cuda/other.cu")).unwrap();
    assert!(!lab.build().runs_nothing().has_kernel("other"));
    assert!(!lab.project.out_dir.join("ops/other.fatbin").exists());
}

#[test]
fn another_toolkit_gives_its_own_code() {
    let mut lab = Lab::new("archs = ['80']");
    let mut built = Vec::new();
    for release in ["13.0", "13.5", "13.0"] {
        lab = lab.var("NVCC", Cuda::install(release).nvcc);
        let is_compiled = !lab.build().log.is_empty();
        built.push((is_compiled, fs::read(lab.project.out_dir.join("ops/k.fatbin")).unwrap()));
    }
    assert!(built[1].0 && built[1].1 != built[0].1);
    assert!(!built[2].0 && built[2].1 == built[0].1);
}

#[test]
fn a_program_replaced_in_place_runs_again_and_one_installed_again_does_not() {
    let lab = Lab::with_table("archs = ['80']\nlibs.kernels.sources = ['cuda/k.cu']");
    lab.build();
    let reinstall = |path: &str, more: &str| {
        let path = format!("toolkit/{path}");
        let file = lab.project.dir.join(&path);
        let (text, time) =
            (fs::read_to_string(&file).unwrap(), file.metadata().unwrap().modified().unwrap());
        lab.project.program(
            &path,
            &format!("{}{more}", text.trim_start_matches("#!/bin/sh\n").trim_end()),
        );
        fs::File::open(&file).unwrap().set_modified(time).unwrap();
        let build = lab.build();
        assert!(
            build.outcome.stdout.contains(&format!("/{}\n", file.file_name().unwrap().display()))
        );
        ["cicc", "ptxas", "cudafe++", "g++"].map(|tool| build.runs(tool).len())
    };
    assert_eq!(reinstall("nvvm/bin/cicc", ""), [0, 0, 0, 0]);
    assert_eq!(reinstall("nvvm/bin/cicc", " # 2"), [1, 0, 0, 0]);
    assert_eq!(reinstall("bin/ptxas", " # 2"), [0, 1, 0, 0]);
    assert_eq!(reinstall("host/g++", " # 2"), [0, 0, 0, 1]);
}

#[test]
fn an_edit_to_host_code_reaches_the_archive() {
    let lab = Lab::with_table("archs = ['80']\nlibs.kernels.sources = ['cuda/*']");
    let source = format!("{KERNEL}#ifndef __CUDA_ARCH__\nconst char *text = \"old text\";\n#endif");
    lab.write("cuda/k.cu", &source).write("cuda/host.cpp", "#include \"host.h\"");
    lab.write("cuda/host.h", "const char *more = \"old more\";");
    lab.project.edit("Cargo.toml", "'cuda/*'", "'cuda/k.cu', 'cuda/host.cpp'");
    lab.build();
    lab.project.edit("cuda/k.cu", "old", "new").edit("cuda/host.h", "old", "new");
    assert_eq!(lab.build().runs("cicc"), NOTHING);
    let archive = fs::read(lab.project.out_dir.join("libkernels.a")).unwrap();
    let text = String::from_utf8_lossy(&archive);
    assert!(text.contains("new text") && text.contains("new more") && !text.contains("old text"));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_after_any_series_of_edits_the_result_is_a_clean_builds() {
    let mut pick = picker(0x2545_f491_4f6c_dd1d);
    let mut lab = Lab::new("archs = ['80']\ninclude = ['near', 'far']");
    let source = |name: &str, number: usize| {
        format!(
            "#include \"value.h\"\n#if __has_include(<extra.h>)\n#include <extra.h>\n#endif\n\
             #include <linked/part.h>\n#include <swapped/part.h>\n\
             #if __CUDA_ARCH__ == 900\n#include \"hopper.h\"\n#endif\n\
             #ifndef MORE\n#define MORE 0\n#endif\n\
             namespace {{ __attribute__((device)) int hidden = {number}; }}\n\
             __attribute__((global)) void {name}(int *out) {{ *out = hidden++ + VALUE * MORE + VALUE + PART; }}"
        )
    };
    lab.write("cuda/k.cu", &source("k", 0)).write("near/keep", "");
    lab.write("far/value.h", "#define VALUE 1").write("far/hopper.h", "");
    for number in 0..3 {
        lab.write(&format!("far/v{number}/part.h"), &format!("#define LINKED {number}"));
    }
    lab.write("far/swapped/part.h", "#define PART LINKED")
        .write("far/spare/part.h", "#define PART (LINKED + 7)");
    let far = lab.project.dir.join("far");
    symlink("v0", far.join("linked")).unwrap();
    let mut unit = "ops".to_owned();
    for round in 0..48 {
        let number = pick(3);
        let (value, redefined) =
            (format!("#define VALUE {number}"), format!("#undef VALUE\n#define VALUE 1{number}"));
        let toggle = |path: &str, text: &str| {
            if fs::remove_file(lab.project.dir.join(path)).is_err() {
                lab.write(path, text);
            }
        };
        let kind = if round < 14 { 13 - round } else { pick(14) };

        match kind {
            0 => _ = lab.write("far/value.h", &value),
            1 => _ = lab.write("far/hopper.h", &redefined),
            2 => _ = lab.write("cuda/k.cu", &source("k", number)),
            3 => toggle("near/value.h", &value),
            4 => toggle("cuda/value.h", &value),
            5 => toggle("far/extra.h", &redefined),
            6 => toggle("cuda/second.cu", &source("second", number)),
            7 => lab = lab.var("FATBIN_ARCHS", ["80", "90", "80,90"][number]),
            8 => lab = lab.var("NVCC_APPEND_FLAGS", ["-DMORE=2", "-lineinfo", "-G"][number]),
            9 => {
                fs::remove_file(far.join("linked")).unwrap();
                symlink(format!("v{number}"), far.join("linked")).unwrap();
            }
            10 => {
                for (from, to) in [("swapped", "aside"), ("spare", "swapped"), ("aside", "spare")] {
                    fs::rename(far.join(from), far.join(to)).unwrap();
                }
            }
            11 => {
                let old = std::mem::replace(&mut unit, format!("ops{number}"));
                lab.project.edit(
                    "Cargo.toml",
                    &format!("modules.{old}."),
                    &format!("modules.{unit}."),
                );
            }
            12 => toggle("near/linked/part.h", "#define LINKED 5"),
            _ => lab.new_out_dir(&format!("profile{number}")),
        }
        lab.build();
        let clean = lab.project.dir.join(format!("target/clean/{round}"));
        fs::create_dir_all(&clean).unwrap();
        let mut script = lab.project.script_command();
        crate::support::Outcome::of(script.env("OUT_DIR", &clean).env("FATBIN_CACHE_DIR", "off"))
            .succeeds();
        assert_same_files(&lab.project.out_dir, &clean);
    }
}
