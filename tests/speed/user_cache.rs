//! A package from a registry or git is compiled once for each user, whichever project needs it.

use std::fs;
use std::path::PathBuf;

use crate::lab::{Lab, assert_same_files, files_in, kernel};

/// A package that Cargo has marked as a download, and the folder of its user's compile cache.
fn downloaded(keys: &str) -> (Lab, PathBuf) {
    let lab = Lab::new(&format!("archs = ['80']\n{keys}"));
    let home = lab.project.dir.with_file_name("home");
    lab.write(".cargo-ok", "");
    (lab.var("XDG_CACHE_HOME", &home), home.join("fatbin/compile"))
}

/// Builds from now on in the target folder of another project, and returns its `build` folder.
fn move_to_project(lab: &mut Lab, name: &str) -> PathBuf {
    let build = lab.project.dir.with_file_name(name).join("target/debug/build");
    lab.project.out_dir = build.join(format!("app-{name}/out"));
    fs::create_dir_all(&lab.project.out_dir).unwrap();
    fs::write(build.with_file_name(".cargo-lock"), "").unwrap();
    build
}

#[test]
fn a_second_project_compiles_nothing_until_the_cache_is_cleared() {
    let (mut lab, cache) = downloaded("");
    lab.project.cli("cache").exits(0).says("0 B of at most 4.0 GiB");
    assert!(!cache.exists());
    move_to_project(&mut lab, "one");
    assert_eq!(lab.build().runs("cicc"), ["k 80"]);
    let first = lab.project.out_dir.clone();
    move_to_project(&mut lab, "two");
    lab.build().runs_nothing().outcome.never_says("changed=XDG_CACHE_HOME");
    assert_same_files(&first, &lab.project.out_dir);

    let entries = files_in(&cache);
    let size: usize = entries.values().map(Vec::len).sum();
    lab.project.cli("cache").exits(0).says(cache.to_str().unwrap());
    let counts = format!("\"entries\":{},\"size\":{size},", entries.len());
    lab.project.cli("cache --json").exits(0).says(&counts);

    fs::create_dir_all(cache.join("a")).unwrap();
    fs::write(cache.join("a/notes.txt"), "mine").unwrap();
    lab.project.cli("cache clear").exits(0).says("Removed");
    assert_eq!(Vec::from_iter(files_in(&cache).into_keys()), [PathBuf::from("a/notes.txt")]);
    assert_eq!(lab.build().runs("cicc"), ["k 80"]);
}

#[test]
fn an_own_package_and_a_user_whose_cache_cannot_be_written_keep_to_the_target_folder() {
    let (lab, cache) = downloaded("");
    fs::remove_file(lab.project.dir.join(".cargo-ok")).unwrap();
    lab.build();
    assert!(!cache.exists() && lab.cache_dir().exists());

    // Permissions would not stop root.
    let under_a_file = lab.project.dir.join("Cargo.toml/home");
    let lab = lab.var("XDG_CACHE_HOME", under_a_file);
    lab.write(".cargo-ok", "").build().runs_nothing().outcome.never_says("warning");
    lab.project.cli("cache").exits(2).says("Cargo.toml/home");
    let lab = lab.var("XDG_CACHE_HOME", "").var("HOME", "");
    lab.build().runs_nothing().outcome.never_says("warning");
    lab.project.cli("cache").exits(2).says("no folder for caches");
}

#[test]
fn the_command_and_the_build_follow_the_variable() {
    let (lab, cache) = downloaded("");
    let chosen = lab.project.dir.with_file_name("chosen");
    let config = format!("[env]\nFATBIN_CACHE_DIR = '{}'", chosen.display());
    lab.write(".cargo/config.toml", &config);
    lab.project.cli("cache").exits(0).says(chosen.to_str().unwrap());
    let lab = lab.var("FATBIN_CACHE_DIR", &chosen);
    lab.build();
    assert!(!cache.exists() && !files_in(&chosen).is_empty());
    lab.var("FATBIN_CACHE_DIR", "off").project.cli("cache clear").exits(2).says("cache is off");
}

#[test]
fn headers_that_another_build_script_made_count_by_their_contents_and_not_their_place() {
    let (lab, _) = downloaded("include = [{ env = 'DEP_HEADERS_ROOT', subdir = 'include' }]");
    lab.write("cuda/k.cu", "#include <made.h>");
    let header = |name| kernel(name) + "__attribute__((device)) char place[] = __FILE__;";
    let in_project = |mut lab: Lab, project: &str, text: String| {
        let root = move_to_project(&mut lab, project).join(format!("headers-{project}/out"));
        fs::create_dir_all(root.join("include")).unwrap();
        fs::write(root.join("include/made.h"), text).unwrap();
        (lab.var("DEP_HEADERS_ROOT", &root), root.join("include/made.h"))
    };
    let (lab, _) = in_project(lab, "one", header("first"));
    lab.build().gives("first");
    let first = lab.project.out_dir.clone();
    let (lab, made) = in_project(lab, "two", header("first"));
    assert!(lab.build().runs_nothing().watches(&made));
    let lab = lab.var("FATBIN_CACHE_DIR", "off");
    lab.build();
    assert_same_files(&first, &lab.project.out_dir);

    let (lab, _) = in_project(lab.var("FATBIN_CACHE_DIR", ""), "three", header("second"));
    lab.build().gives("second");
    // Debug information names the real folder, and so does a plain nvcc call.
    let mut lab = lab;
    for (name, value) in [("NVCC_APPEND_FLAGS", "-lineinfo"), ("FATBIN_PLAIN", "1")] {
        lab = lab.var(name, value);
        lab.build();
        (lab, _) = in_project(lab, name, header("second"));
        assert_eq!(lab.build().runs("cicc"), ["k 80"], "{name}");
        lab = lab.var(name, "");
    }
}
