//! The check in front of the compilers is right where times of modification and lists of headers
//! are not, whether we run nvcc's steps or nvcc does.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use crate::lab::{Lab, kernel};

/// cuda/k.cu is `head`, then a kernel called NAME. far/name.h makes that `first`.
fn on_both_routes(head: &str, test: impl Fn(Lab)) {
    for is_plain in ["0", "1"] {
        let lab =
            Lab::new("archs = ['80']\ninclude = ['near', 'far']").var("FATBIN_PLAIN", is_plain);
        lab.write("cuda/k.cu", &format!("{head}\n{}", kernel("NAME")));
        lab.write("far/name.h", "#define NAME first").write("near/keep", "");
        test(lab);
    }
}

#[test]
fn an_edit_that_keeps_the_size_and_an_old_time_is_seen() {
    on_both_routes("#include \"name.h\"", |lab| {
        for name in ["first", "again"] {
            lab.write("far/name.h", &format!("#define NAME {name}"));
            let header = File::open(lab.project.dir.join("far/name.h")).unwrap();
            header.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000)).unwrap();
            lab.build().gives(name);
            lab.build().runs_nothing().gives(name);
        }
    });
}

#[test]
fn an_edit_during_the_build_is_not_taken_for_what_was_compiled() {
    on_both_routes("#include \"name.h\"", |lab| {
        let edit = "echo '#define NAME second' >far/name.h; touch -d 2001-01-01 far/name.h";
        lab.hook(&format!("if [ $tool = cicc ]; then {edit}; fi")).build().gives("first");
        lab.hook("").build().gives("second");

        // Here the check has read one text, the preprocessor reads another, and the first comes back.
        lab.write("far/name.h", "#define NAME third");
        lab.hook(&format!("case $* in *k.cu*) {edit} ;; esac")).build().gives("second");
        lab.hook("").write("far/name.h", "#define NAME third").build().gives("third");
    });
}

#[test]
fn a_new_header_that_hides_another_is_seen_and_watched_for() {
    on_both_routes("#include \"sub/name.h\"", |lab| {
        lab.project.edit("Cargo.toml", "cuda/*.cu", "cuda/k.cu");
        let mut build = lab.write("far/sub/name.h", "#define NAME far").build().gives("far");
        for folder in ["near", "cuda"] {
            let path = format!("{folder}/sub/name.h");
            assert!(build.watches(&lab.project.dir.join(&path)), "{path}");
            build = lab.write(&path, &format!("#define NAME {folder}")).build().gives(folder);
        }
        fs::remove_file(lab.project.dir.join("cuda/sub/name.h")).unwrap();
        lab.build().gives("near");
    });
}

#[test]
fn a_new_header_can_hide_one_of_the_system_or_one_that_macros_name() {
    let head = "#include <cstddef>\n#define TEXT(x) #x\n#include TEXT(name.h)";
    on_both_routes(head, |lab| {
        lab.build().gives("first");
        lab.write("cuda/name.h", "#define NAME beside").build().gives("beside");
        let hiding = format!(
            "#include_next <stddef.h>\n#ifndef SEEN\n#define SEEN\n{}#endif",
            kernel("hiding")
        );
        lab.write("near/stddef.h", &hiding).build().gives("hiding");
    });
}

#[test]
fn a_file_that_is_only_tested_for_counts() {
    let head = "#define HAVE(x) __has_include(x)\n#if __has_include(\"one.h\")\n#define NAME one\n\
                #elif HAVE(<sub/two.h>)\n#define NAME two\n#else\n#define NAME none\n#endif";
    on_both_routes(head, |lab| {
        lab.build().gives("none");
        lab.build().runs_nothing();
        lab.write("far/sub/two.h", "").build().gives("two");
        lab.write("cuda/one.h", "").build().gives("one");
        fs::remove_file(lab.project.dir.join("cuda/one.h")).unwrap();
        lab.build().gives("two");
    });
}

#[test]
fn a_copy_that_pragma_once_skipped_counts() {
    edit_a_skipped_copy("#include \"b.h\"");
}

#[test]
fn a_skipped_copy_that_only_a_macro_names_counts() {
    edit_a_skipped_copy("#define COPY \"b.h\"\n#include COPY");
}

fn edit_a_skipped_copy(include_copy: &str) {
    on_both_routes(&format!("#include \"name.h\"\n#include \"a.h\"\n{include_copy}"), |lab| {
        for path in ["far/a.h", "far/b.h"] {
            lab.write(path, "#pragma once\n");
            File::open(lab.project.dir.join(path)).unwrap().set_modified(UNIX_EPOCH).unwrap();
        }
        lab.build();
        lab.build().runs_nothing();
        lab.write("far/b.h", &kernel("no_longer_a_copy")).build().gives("no_longer_a_copy");
    });
}

#[test]
fn twin_headers_count_as_one_only_while_their_times_are_equal() {
    let head = "#include \"../near/twin.h\"\n#include \"../far/twin.h\"";
    on_both_routes(head, |lab| {
        lab.write("near/name.h", "#define NAME one")
            .write("far/name.h", "#undef NAME\n#define NAME both");
        let set_time = |path: &str, seconds| {
            let header = File::open(lab.project.dir.join(path)).unwrap();
            header.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        };
        for path in ["near/twin.h", "far/twin.h"] {
            lab.write(path, "#pragma once\n#include \"name.h\"\n");
            set_time(path, 1000);
        }
        for (seconds, name) in [(1000, "one"), (2000, "both"), (1000, "one")] {
            set_time("far/twin.h", seconds);
            lab.build().gives(name);
            lab.build().runs_nothing();
        }
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_test_is_seen_behind_a_long_comment_and_in_a_folder_that_is_not_listed() {
    let cases = [
        ("#define HAS(x) /* a\n */ __has_include(<x>)\n#if HAS(opt.h)", "far/opt.h"),
        ("#define FILE \".local/opt.h\"\n#if __has_include(FILE)", "cuda/.local/opt.h"),
        ("#define DIR made\n#define FILE <DIR/opt.h>\n#if __has_include(FILE)", "far/made/opt.h"),
    ];
    for (test, path) in cases {
        let head = format!("{test}\n#define NAME with\n#else\n#define NAME without\n#endif");
        on_both_routes(&head, |lab| {
            lab.write("cuda/.local/keep", "")
                .write("far/made/CACHEDIR.TAG", "")
                .write("far/.git/keep", "");
            lab.build().gives("without");
            lab.write(path, "").build().gives("with");
        });
    }
    on_both_routes("#define FILE <name.h>\n#include FILE", |lab| {
        lab.write("far/.git/one", "").build();
        lab.write("far/.git/two", "").build().runs_nothing();
    });
}

#[test]
fn code_that_reads_the_clock_gets_the_time_of_this_build() {
    on_both_routes("#include \"name.h\"", |mut lab| {
        lab.project.edit("Cargo.toml", "archs", "compress = false\narchs");
        lab.write(
            "far/name.h",
            "#define NAME k\n__attribute__((device)) char built[] = __DATE__ \" \" __TIME__;",
        );
        for (seconds, text) in [("60", "Jan  1 1970 00:01:00"), ("86400", "Jan  2 1970 00:00:00")] {
            lab = lab.var("SOURCE_DATE_EPOCH", seconds);
            lab.build();
            let fatbin = fs::read(lab.project.out_dir.join("ops/k.fatbin")).unwrap();
            assert!(String::from_utf8_lossy(&fatbin).contains(text), "{text}");
        }
    });
}

#[test]
fn variables_and_options_files_that_reach_the_compilers_count() {
    on_both_routes("#include <found.h>", |mut lab| {
        for name in ["CPLUS_INCLUDE_PATH", "CPATH"] {
            let folder = lab.project.dir.join(name);
            lab.write(&format!("{name}/found.h"), &format!("#define NAME by_{name}"));
            lab = lab.var(name, &folder);
            let build = lab.build().gives(&format!("by_{name}"));
            assert!(build.watches(&folder.join("new.h")));
            assert!(build.outcome.stdout.contains(&format!("rerun-if-env-changed={name}\n")));
        }
        lab.write("CPATH/found.h", "");
        for (name, other) in [
            ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
            ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"),
        ] {
            lab = lab.var(name, format!("-DNAME=by_{name}")).var(other, "");
            lab.build().gives(&format!("by_{name}"));
        }
        let lab = lab.var("NVCC_APPEND_FLAGS", "--options-file options");
        for name in ["one", "two"] {
            let build = lab.write("options", &format!("-DNAME={name}")).build().gives(name);
            assert!(build.watches(&lab.project.dir.join("options")));
        }
    });
}

#[test]
fn a_repointed_symlink_to_system_headers_is_seen() {
    on_both_routes("#include <lib/lib.h>", |mut lab| {
        let current = lab.project.dir.join("sdk/current");
        for (variable, value) in [
            ("NVCC_APPEND_FLAGS", format!("-isystem {}", current.display())),
            ("CPLUS_INCLUDE_PATH", current.display().to_string()),
        ] {
            lab = lab.var("NVCC_APPEND_FLAGS", "").var(variable, value);
            for version in ["v1", "v2"] {
                if !lab.project.dir.join("sdk").join(version).exists() {
                    lab.write(&format!("sdk/{version}/lib/lib.h"), "#include \"inner.h\"");
                    lab.write(
                        &format!("sdk/{version}/lib/inner.h"),
                        &format!("#define NAME from_{version}"),
                    );
                }
                let _ = fs::remove_file(&current);
                symlink(version, &current).unwrap();
                lab.build().gives(&format!("from_{version}"));
            }
            lab.build().runs_nothing();
        }
    });
}

#[test]
fn a_folder_that_is_swapped_during_the_build_is_not_taken_for_what_was_compiled() {
    for swap in ["mv far/dep far/old; mv far/v2 far/dep", "ln -sfn v2 far/dep"] {
        on_both_routes("#include <dep/include/h.h>", |lab| {
            lab.write("far/v1/include/h.h", "#define NAME one")
                .write("far/v2/include/h.h", "#define NAME two");
            let dep = lab.project.dir.join("far/dep");
            if swap.starts_with("mv") {
                fs::rename(lab.project.dir.join("far/v1"), dep)
            } else {
                symlink("v1", dep)
            }
            .unwrap();
            lab.hook(&format!("if [ $tool = cicc ]; then {swap}; fi")).build().gives("one");
            lab.hook("").build().gives("two");
        });
    }
}

#[test]
fn a_test_for_a_computed_name_sees_the_file_appear() {
    for (operand, path) in [("STR(opt.h)", "cuda/opt.h"), ("\"../opt.h\"", "opt.h")] {
        let head = format!(
            "#define STR(x) #x\n#define HAS(x) __has_include(x)\n#if HAS({operand})\n#define NAME with\n#else\n#define NAME without\n#endif"
        );
        on_both_routes(&head, |lab| {
            lab.build().gives("without");
            lab.write(path, "").build().gives("with");
        });
    }
}

#[test]
fn cargo_watches_only_files_that_exist_and_the_users_own_folders() {
    let head = "#include <cstdio>\n#define H \"name.h\"\n#include H\n// #include guards\n#line 1 \"kernel.cu.jinja\"";
    on_both_routes(head, |lab| {
        let built = lab.build().outcome.stdout;
        for path in built.lines().filter_map(|line| line.strip_prefix("cargo::rerun-if-changed=")) {
            let path = std::path::Path::new(path);
            assert!(
                path.is_file() || (path.is_dir() && path.starts_with(&lab.project.dir)),
                "{path:?}"
            );
        }
        lab.build().runs_nothing();
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_files_that_the_assembler_reads_count_and_are_watched() {
    for (directive, is_plain) in [("include", "0"), ("incbin", "0"), ("incbin", "1")] {
        let lab = Lab::with_table("archs = ['80-real']\nlibs.kernels.sources = ['cuda/k.cu']")
            .var("FATBIN_PLAIN", is_plain);
        let embed =
            format!(r#"asm(".pushsection .rodata\n.{directive} \"data/t.s\"\n.popsection");"#);
        lab.write("cuda/k.cu", &(kernel("k") + &embed));
        for text in ["VERSION_ONE", "VERSION_TWO"] {
            let build = lab.write("data/t.s", &format!(".ascii \"{text}\"\n")).build();
            let archive = fs::read(lab.project.out_dir.join("libkernels.a")).unwrap();
            assert!(String::from_utf8_lossy(&archive).contains(text), "{directive}");
            // nvcc does not say which file it was, so Cargo is given one that makes it always rerun.
            let watched =
                if is_plain == "1" { "Cargo.toml/file-read-by-the-assembler" } else { "data/t.s" };
            assert!(build.watches(&lab.project.dir.join(watched)), "{directive}");
        }
    }
}
