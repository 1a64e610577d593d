//! The cache outlives `OUT_DIR`, and nothing that befalls it can harm a build.

use std::fs;
use std::process::Stdio;

use crate::lab::{Lab, NOTHING, assert_same_files, files_in, kernel};
use crate::support::{KERNEL, Project};

#[test]
fn a_new_out_dir_runs_no_compiler_and_shows_the_same_warnings() {
    let table = "archs = ['80', 'compute_86']\nlibs.kernels.sources = ['cuda/k.cu']";
    let mut lab = Lab::with_table(table);
    lab = lab.var("CARGO_PKG_VERSION", "2.0.0");
    let warning = "\"spare\" was declared but never referenced";
    let build =
        lab.write("cuda/k.cu", &format!("{KERNEL}__global__ void idle() {{ int spare; }}")).build();
    assert_eq!(build.runs("ptxas").len(), 2, "one is the check of compute_86");
    build.outcome.says(warning);
    let first = lab.project.out_dir.clone();

    lab.new_out_dir("release");
    let lab = lab.var("CARGO_PKG_VERSION", "2.1.0").var("FATBIN_TIMINGS", "1");
    let build = lab.build().runs_nothing();
    assert!(build.watches(&lab.project.dir.join("cuda/k.cu")));
    build.outcome.says(warning).says("1 of 1 sources unchanged");
    // Only the guards name the version.
    for out_dir in [&first, &lab.project.out_dir] {
        std::fs::remove_dir_all(out_dir.join(".fatbin/.guards")).unwrap();
    }
    assert_same_files(&first, &lab.project.out_dir);

    lab.project.edit("cuda/k.cu", "spare; }", "spare; } // a comment");
    let build = lab.build();
    assert_eq!(["cicc", "ptxas", "cudafe++", "g++"].map(|tool| build.runs(tool)), [NOTHING; 4]);
    let shown = build.outcome.says(warning).says("cicc: 0 run in 0.00 s, 2 cached");
    assert!(
        shown
            .between("cuda/k.cu in kernels [80]: preprocessor ", "\n")
            .ends_with("cicc cached, ptxas cached")
    );
}

/// Runs the first of Cargo's commands, which compiles, and then the others, which must not.
fn assert_compiled_once(commands: &[&str]) {
    let project = Project::new(&format!(
        "archs = ['80']\n{}\nmodules.ops.sources = ['cuda/k.cu']",
        crate::lab::LIGHT
    ));
    // The target folder lasts between runs of the tests, so the source must be new.
    project.write("cuda/k.cu", &format!("// {}\n{}", project.dir.display(), kernel("first")));
    project.edit("Cargo.toml", "[workspace]", "[features]\nmore = []\n[workspace]");
    let project = project.var("FATBIN_TIMINGS", "1");
    project.cargo(commands[0]).succeeds().says("0 of 1 sources unchanged");
    for command in &commands[1..] {
        project.cargo(command).succeeds().says("1 of 1 sources unchanged");
    }
    assert!(crate::support::lasting("projects").join("fatbin-cache").is_dir());
}

#[test]
fn cargo_shares_the_cache_between_check_build_and_profiles() {
    assert_compiled_once(&["check", "build --features more", "build --release"]);
}

#[test]
#[ignore = "needs Clippy; .ci/run has it"]
fn slow_clippy_runs_no_compiler_after_a_build() {
    assert_compiled_once(&["build", "clippy"]);
}

#[test]
fn a_hit_is_still_held_to_the_manifest() {
    let lab = Lab::new("archs = ['80']");
    lab.build();
    lab.project.edit(
        "Cargo.toml",
        "modules.",
        "modules.ops.require-kernels = { absent = '8.0' }\nmodules.",
    );
    lab.project.script().fails("kernel-missing");
    assert_eq!(lab.take_log(), NOTHING);

    let lab = Lab::new("archs = ['compute_75']");
    lab.write("cuda/k.cu", "__attribute__((global)) void k() { asm(\"cp.async.wait_all;\"); }");
    for _ in 0..2 {
        lab.project.script().fails("ptx-invalid");
    }
}

#[test]
fn a_damaged_entry_or_one_of_another_version_is_rebuilt() {
    let mut lab = Lab::new("archs = ['80']");
    lab.build();
    let first = lab.project.out_dir.clone();
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.clear(),
        |bytes| bytes["fatbin-cache ".len()] += 1,
    ];
    for (round, damage) in damages.into_iter().enumerate() {
        for (path, mut bytes) in files_in(&lab.cache_dir()) {
            damage(&mut bytes);
            fs::write(lab.cache_dir().join(path), bytes).unwrap();
        }
        lab.new_out_dir(&format!("round{round}"));
        let build = lab.build();
        assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 80"]; 2]);
        assert_same_files(&first, &lab.project.out_dir);
        lab.build().runs_nothing();
    }
}

#[test]
fn entries_of_an_older_format_are_never_served_and_stay_until_room_is_needed() {
    let lab = Lab::new("archs = ['80']");
    lab.build();
    let mut old_names = Vec::new();
    for (path, mut bytes) in files_in(&lab.cache_dir()) {
        bytes["fatbin-cache ".len()] = b'2';
        let path = lab.cache_dir().join(path);
        let old_name = path.with_extension("").with_extension("fatbin-entry");
        fs::write(&old_name, &bytes).unwrap();
        fs::write(&path, &bytes).unwrap();
        old_names.push(old_name);
    }
    let build = lab.build();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 80"]; 2]);
    assert!(old_names.len() > 2 && old_names.iter().all(|path| path.exists()));
    lab.build().runs_nothing();
    lab.var("FATBIN_CACHE_SIZE", "1").write("cuda/k.cu", &kernel("second")).build();
    assert!(old_names.iter().all(|path| !path.exists()));
}

#[test]
fn an_arch_gets_the_same_bytes_whatever_was_built_before() {
    // cicc writes other PTX for this text on 80 than on 86.
    let mut lab = Lab::with_table("archs = ['80', '86']\nmodules.ops.sources = ['cuda/k.cu']");
    lab.write("cuda/k.cu", "__global__ void k(float *x) { x[0] = sinpif(x[1]); }").build();
    lab.project.edit("Cargo.toml", "'80', ", "");
    assert_eq!(lab.build().runs("cicc"), NOTHING);
    let from_cache = lab.project.out_dir.clone();
    lab.new_out_dir("clean");
    let lab = lab.var("FATBIN_CACHE_DIR", "off");
    assert_eq!(lab.build().runs("cicc"), ["k 86"]);
    assert_same_files(&from_cache, &lab.project.out_dir);
}

#[test]
fn past_its_size_the_cache_drops_what_was_used_longest_ago_and_only_its_own_files() {
    let lab = Lab::new("archs = ['80']");
    let size = |lab: &Lab| files_in(&lab.cache_dir()).values().map(Vec::len).sum::<usize>();
    lab.write("target/fatbin-cache/a/notes.txt", "").build();
    let limit = size(&lab) * 5 / 2;
    let lab = lab.var("FATBIN_CACHE_SIZE", limit.to_string());
    for name in ["edit1", "edit2", "edit3", "edit4", "edit5"] {
        lab.write("cuda/k.cu", &kernel(name)).build();
        assert!(size(&lab) <= limit);
        lab.write("cuda/k.cu", &kernel("first")).build().runs_nothing();
    }
    assert_eq!(lab.write("cuda/k.cu", &kernel("edit1")).build().runs("cicc"), ["k 80"]);
    assert!(lab.cache_dir().join("a/notes.txt").exists());
}

#[test]
fn a_cache_that_cannot_be_written_to_or_is_off_only_costs_time() {
    let mut lab = Lab::new("archs = ['80']");
    // Permissions would not stop root.
    let under_a_file = lab.project.dir.join("Cargo.toml/cache");
    for (value, complaints) in [(under_a_file.as_os_str(), 1), ("off".as_ref(), 0)] {
        lab = lab.var("FATBIN_CACHE_DIR", value);
        for _ in 0..2 {
            let build = lab.build().gives("first");
            assert_eq!(build.runs("cicc"), ["k 80"]);
            assert!(build.watches(&lab.project.dir.join("cuda/k.cu")));
            assert_eq!(
                build.outcome.text().matches("cannot write to the cache").count(),
                complaints
            );
        }
    }
    assert!(!lab.cache_dir().exists());
}

#[test]
fn builds_that_share_a_cache_and_evict_from_it_at_once_agree() {
    let mut lab = Lab::new("archs = ['80', '90']").var("FATBIN_CACHE_SIZE", "20K");
    lab.write("cuda/other.cu", &kernel("other"));
    let mut builds = Vec::new();
    for number in 0..4 {
        lab.new_out_dir(&format!("profile{number}"));
        let child = lab.project.script_command().stdout(Stdio::piped()).spawn().unwrap();
        builds.push((child, lab.project.out_dir.clone()));
    }
    let lab = {
        lab.new_out_dir("alone");
        lab.var("FATBIN_CACHE_DIR", "off")
    };
    lab.build();
    for (child, out_dir) in builds {
        let said = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(!said.contains("cargo::error") && !said.contains("cargo::warning"), "{said}");
        assert_same_files(&out_dir, &lab.project.out_dir);
    }
}

#[test]
fn a_wrong_setting_is_refused_with_its_name() {
    let wrong = [
        ("FATBIN_JOBS", "0"),
        ("FATBIN_PLAIN", "maybe"),
        ("FATBIN_CACHE_SIZE", "large"),
        ("FATBIN_CACHE_DIR", "cache"),
        ("FATBIN_LAUNCHER", "no-such-launcher"),
    ];
    for (name, value) in wrong {
        let refusal =
            Project::with_lib("archs = ['80']").var(name, value).script().fails("config-invalid");
        refusal.says(&format!("{name} cannot be `{value}`"));
    }
}

#[test]
fn a_hard_link_to_a_compiler_during_the_build_costs_no_result_and_an_edit_of_it_does() {
    let lab = Lab::new("archs = ['80']");
    lab.hook("[ $tool != cicc ] || ln $lab/bin/ptxas $lab/link").build();
    lab.hook("").build().runs_nothing();

    // The same inode, size and time of modification, with one other byte.
    let edit = "printf '\\t' | dd of=$lab/link bs=1 seek=$(($(wc -c <$lab/link) - 1)) conv=notrunc 2>/dev/null";
    let keeping_time =
        format!("touch -r $lab/link $lab/time; {edit}; touch -r $lab/time $lab/link");
    lab.write("cuda/k.cu", &kernel("second"));
    lab.hook(&format!("[ $tool != cicc ] || {{ {keeping_time}; }}")).build();
    assert_eq!(lab.hook("").build().runs("cicc"), ["k 80"]);
}
