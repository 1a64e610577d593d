//! Where a package and its `OUT_DIR` are does not show in what is built.

use std::fs;

use crate::lab::{LIGHT, Lab, assert_same_files, kernel};
use crate::support::Project;

/// Has all that could carry a path: an anonymous namespace, a static kernel, and `assert`.
const TELLING: &str = r#"
#include <cassert>
#include "made.h"
namespace { __global__ void hidden(int *out) { assert(out); *out = made(out); } }
static __global__ void internal() {}
namespace { struct Start { Start() { hidden<<<1, 1>>>(nullptr); internal<<<1, 1>>>(); } } start; }
"#;

/// Points the manifest at `OUT_DIR`, as a build script that generates code would.
fn generate(project: &Project, table: &str, source: &str, header: &str) {
    project.table(&table.replace("OUT", project.out_dir.to_str().unwrap()));
    fs::create_dir_all(project.out_dir.join("inc")).unwrap();
    fs::write(project.out_dir.join("made.cu"), source).unwrap();
    fs::write(project.out_dir.join("inc/made.h"), header).unwrap();
}

#[test]
fn two_checkouts_give_the_same_bytes() {
    let table = "archs = ['80']\ninclude = ['OUT/inc']\nmodules.ops.sources = ['cuda/k.cu']\n\
                 libs.linked = { sources = ['cuda/k.cu', 'OUT/made.cu'], rdc = true }";
    let header = "static __device__ int made(int *out) { assert(*out); return 1; }";
    let checkouts = ["one", "some/other checkout é"].map(|folder| {
        let project = Project::in_folder(folder, "").var("CARGO_PKG_NAME", "app");
        generate(project.write("cuda/k.cu", TELLING), table, TELLING, header);
        project.script().succeeds().never_says("warning");
        project
    });
    assert_same_files(&checkouts[0].out_dir, &checkouts[1].out_dir);
}

#[test]
fn generated_sources_and_headers_hit_across_out_dirs_until_they_differ() {
    let table = format!(
        "archs = ['80']\n{}\ninclude = ['OUT/inc']\nmodules.ops.sources = ['OUT/made.cu']",
        LIGHT
    );
    let source = format!("#include <made.h>\n{}", kernel("NAME"));
    for is_plain in ["0", "1"] {
        let mut lab = Lab::new("").var("FATBIN_PLAIN", is_plain);
        let mut build_in = |profile, header| {
            lab.new_out_dir(profile);
            generate(&lab.project, &table, &source, header);
            lab.build()
        };
        build_in("debug", "#define NAME first").gives("first");
        build_in("release", "#define NAME first").runs_nothing().gives("first");
        let commented = build_in("comment", "#define NAME first // a comment");
        assert_eq!(commented.runs("cicc").is_empty(), is_plain == "0");
        build_in("feature", "#define NAME second").gives("second");
    }
}

#[test]
fn a_path_that_is_data_or_debug_information_is_never_another_builds() {
    let source = format!("__attribute__((device)) char data[] = DATA;\n{}", kernel("k"));
    let uses = [
        ("defines = { DATA = '\"OUT/a.bin\"' }", "a.bin"),
        ("defines = { DATA = '\"\"' }\nmodules.ops.flags = ['-lineinfo']", ""),
    ];
    for (keys, name) in uses {
        let table = format!(
            "archs = ['80']\ncompress = false\nflags = ['-D__CUDA_RUNTIME_H__']\n{keys}\nmodules.ops.sources = ['OUT/made.cu']"
        );
        let mut lab = Lab::new("");
        for profile in ["debug", "release"] {
            lab.new_out_dir(profile);
            generate(&lab.project, &table, &source, "");
            lab.build();
            let fatbin = fs::read(lab.project.out_dir.join("ops/made.fatbin")).unwrap();
            let path = lab.project.out_dir.join(name);
            assert!(
                String::from_utf8_lossy(&fatbin)
                    .contains(path.to_str().unwrap().trim_end_matches('/')),
                "{keys}"
            );
        }
    }
}

#[test]
fn a_moved_package_hits_unless_it_has_debug_information() {
    for (flags, is_shared) in [("[]", true), ("['-lineinfo']", false)] {
        let lab = Lab::new(&format!("archs = ['80']\nflags = {flags}"));
        lab.build();
        let moved = lab.project.dir.join("app-0.2.0");
        lab.write("app-0.2.0/cuda/k.cu", &kernel("first"));
        fs::copy(lab.project.dir.join("Cargo.toml"), moved.join("Cargo.toml")).unwrap();
        let mut script = lab.project.script_command();
        crate::support::Outcome::of(script.current_dir(&moved).env("CARGO_MANIFEST_DIR", &moved))
            .succeeds();
        assert_eq!(lab.take_log().is_empty(), is_shared, "{flags}");
    }
}

#[test]
fn the_users_git_cache_is_named_in_errors_and_not_in_the_output() {
    let rev = "a".repeat(40);
    let header = format!("cache/fatbin/git/{rev}/name.h");
    let users = ["one", "other"].map(|user| {
        let table = format!("archs = ['80']\ninclude = [{{ git = 'absent', rev = '{rev}' }}]");
        let project = Project::in_folder(
            user,
            &format!("{table}\n{LIGHT}\nmodules.ops.sources = ['cuda/k.cu']"),
        );
        let cache = project.dir.join("cache");
        let project = project.var("XDG_CACHE_HOME", cache).var("CARGO_PKG_NAME", "app");
        project.write("cuda/k.cu", &format!("#include <name.h>\n{}", kernel("k")));
        project
            .write(&header, "nonsense")
            .script()
            .fails("compile-failed")
            .says(&format!("{header}("));
        project
            .write(&header, "__attribute__((device)) char file[] = __FILE__;")
            .script()
            .succeeds();
        project
    });
    assert_same_files(&users[0].out_dir, &users[1].out_dir);
}
