//! `cargo fatbin prebuild`, and all that makes its files stale.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::prebuilt::{read, without_toolkit};
use crate::support::{Outcome, Project, ROOT, command};

const INDEX: &str = "prebuilt/fatbin-index.txt";
const KERNEL: &str = "extern \"C\" __attribute__((global)) void NAME(int *out) { *out = 1; }\n";

/// A package whose module `ops` is `head` and then a kernel that the macro NAME names.
fn package(keys: &str, head: &str) -> Project {
    let project = Project::new(&format!(
        "archs = ['80']\ndefines = ['__CUDA_RUNTIME_H__']\n\
         modules.ops = {{ sources = ['ops/*.cu'], prebuilt = 'prebuilt' }}\n{keys}"
    ));
    project.write("ops/k.cu", &format!("{head}\n{KERNEL}"));
    project
}

fn has_kernel(project: &Project, name: &str) -> bool {
    fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap().contains(&format!("\"{name}\""))
}

/// A repository in the package's parent folder whose one commit has l.h. Returns the keys of `include`.
fn commit(project: &Project, header: &str) -> String {
    let repository = project.write("../repo/l.h", header).dir.with_file_name("repo");
    let git = |args: &str| {
        Outcome::of(command("git").args(args.split(' ')).current_dir(&repository)).succeeds().stdout
    };
    for args in ["init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"] {
        git(args);
    }
    format!("git = '{}', rev = '{}'", repository.display(), git("rev-parse HEAD").trim())
}

#[test]
fn a_file_that_the_compiler_would_now_find_makes_the_files_stale_and_no_other_does() {
    let head = r#"#include <stddef.h>
        #include <cstddef>
        #include "name.h"
        #include "../common/up.h"
        #include <last.h>
        #if __has_include("optional.h") || __has_include(<deep/optional.h>) || !__has_include("present.h")
        #error
        #endif
        #if 0
        #include "unread.h"
        #endif"#;
    let project = package(
        "include = ['first', 'second']\nflags = ['-isystem', 'system', '-Iflagged', '-Xcompiler', '@host.rsp']",
        head,
    );
    for path in
        ["first/x", "flagged/x", "system/last.h", "common/up.h", "ops/present.h", "ops/unread.h"]
    {
        project.write(path, "");
    }
    project.write("second/name.h", "#define NAME old").write("host.rsp", "-DA=1");
    project.cli("prebuild").exits(0).never_says("would leave out");
    for unrelated in ["ops/README.md", "ops/other.h", "first/other.h", "ops/unread.h", "name.h"] {
        project.write(unrelated, "new");
    }
    let built = without_toolkit(&project, &[]).succeeds().never_says("warning");
    assert!(built.stdout.contains(&format!("rerun-if-changed={}/first\n", project.dir.display())));

    for new in [
        "ops/optional.h",
        "flagged/deep/optional.h",
        "ops/name.h",
        "first/name.h",
        "first/stddef.h",
        // Only libstdc++'s own configuration header tests for this one.
        "first/tbb/tbb.h",
        "flagged/last.h",
    ] {
        project.write(new, "");
        without_toolkit(&project, &[])
            .fails("prebuilt-stale")
            .says(&format!("`{new}` has appeared"));
        fs::remove_file(project.dir.join(new)).unwrap();
    }
    let elsewhere = project.write("../elsewhere/optional.h", "").dir.with_file_name("elsewhere");
    without_toolkit(&project, &[("CPATH", elsewhere.to_str().unwrap())])
        .fails("prebuilt-stale")
        .says("optional.h");
    without_toolkit(project.write("host.rsp", "-DA=2"), &[])
        .fails("prebuilt-stale")
        .says("`host.rsp` has changed");
    project
        .write("host.rsp", "-DA=1")
        .write("ops/name.h", "#define NAME fresh")
        .script()
        .succeeds()
        .says("from source");
    assert!(has_kernel(&project, "fresh"));
    fs::remove_file(project.dir.join("ops/present.h")).unwrap();
    without_toolkit(&project, &[]).fails("prebuilt-stale").says("`ops/present.h` has been removed");
}

#[test]
fn with_a_name_from_a_macro_any_new_file_in_the_searched_folders_counts() {
    let head = "#define NEW \".local/x.h\"\n#define OLD \"old.h\"\n#if __has_include(NEW) || !__has_include(OLD)\n#error\n#endif";
    let project = package("", head);
    project.write("ops/old.h", "").write("ops/notes.txt", "").cli("prebuild").exits(0);
    fs::remove_file(project.dir.join("ops/notes.txt")).unwrap();
    without_toolkit(&project, &[]).succeeds();
    fs::rename(project.dir.join("ops/old.h"), project.dir.join("old.h")).unwrap();
    without_toolkit(&project, &[]).fails("prebuilt-stale").says("`ops/old.h` has been removed");
    without_toolkit(project.write("ops/.local/x.h", ""), &[])
        .fails("prebuilt-stale")
        .says("`ops/.local/x.h`");
}

#[test]
fn with_a_toolkit_the_end_user_gets_the_archs_and_the_flags_that_they_ask_for() {
    let head = "#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || __CUDA_ARCH__ == 890 || defined(MORE)\n#define NAME special\n#endif";
    let project = package("", head);
    project.cli("prebuild").exits(0);
    for (name, value, is_compiled) in [
        ("FATBIN_ARCHS", "90a", true),
        ("FATBIN_ARCHS", "89", true),
        ("NVCC_APPEND_FLAGS", "-DMORE", true),
        ("FATBIN_ARCHS", "80", false),
    ] {
        Outcome::of(project.script_command().env(name, value)).succeeds();
        assert_eq!(has_kernel(&project, "special"), is_compiled, "{name}={value}");
    }
}

#[test]
fn a_module_that_the_builder_adds_to_is_prebuilt_even_behind_a_feature() {
    let project = package(
        "libs.other.sources = ['cuda/*.cu']\nlibs.other.required-features = ['host']\n[features]\ncuda = []\nhost = []",
        "#include <name.h>",
    );
    project.write("src/main.rs", "this crate does not compile yet").write("build.rs", r##"fn main() {
        if !cfg!(feature = "cuda") { return }
        let out = std::env::var("OUT_DIR").unwrap();
        std::fs::write(format!("{out}/name.h"), include_str!("name.txt")).unwrap();
        std::fs::write(format!("{out}/made.cu"), "#include <assert.h>\n__attribute__((global)) void made(int *out) { *out = VALUE; }").unwrap();
        let mut build = fatbin::Build::new();
        build.include(&out).module("ops").source(format!("{out}/made.cu")).define("VALUE", "3");
        if std::env::var("PROFILE").unwrap() == "debug" { build.flag("-G"); }
        build.compile();
    }"##);
    project.write("name.txt", "#define NAME old").cli("prebuild").exits(0).says("2 files");
    let index = String::from_utf8(read(&project, INDEX)).unwrap();
    assert!(index.contains(" $OUT_DIR/made.cu\n") && !index.contains(" /"), "{index}");
    // Other features give another OUT_DIR.
    project
        .write("src/main.rs", "fn main() {}")
        .cli("prebuild --check --features cuda,host")
        .exits(0);
    let project = project.var("NVCC", "/no/such/nvcc");
    project.cargo("check --release --features cuda").succeeds();
    project
        .write("name.txt", "#define NAME new")
        .cargo("check --release --features cuda")
        .fails("prebuilt-stale")
        .says("$OUT_DIR/name.h");
    project.cli("prebuild").exits(2).says("toolkit-not-found");
}

#[test]
fn a_module_that_the_script_leaves_out_or_puts_in_anothers_folder_is_reported() {
    let project = package("", "");
    project.edit("Cargo.toml", ", prebuilt = 'prebuilt'", "");
    project.write(
        "build.rs",
        r#"fn main() {
        let mut build = fatbin::Build::new();
        build.module("ops").prebuilt("prebuilt");
        build.module("more").source("ops/k.cu").prebuilt("more").enabled(false);
        if std::env::var("PROFILE").unwrap() == "debug" { build.flag("-G"); }
        build.compile();
        // SECOND
    }"#,
    );
    project.cli("prebuild").exits(0).says("switched off `more`");
    let second = r#"let mut build = fatbin::Build::new();
        build.module("other").source("ops/k.cu").prebuilt("prebuilt");
        build.compile();"#;
    project.edit("build.rs", "// SECOND", second);
    project.cli("prebuild").exits(2).says("two units are prebuilt into `prebuilt`");
}

#[test]
fn a_checkout_that_a_variable_names_serves_if_it_has_the_commits_headers() {
    let project = package("include = [{ COMMIT, env = 'L_DIR' }]", "#include <l.h>");
    let header = "#define NAME old\n__attribute__((device)) const char *file = __FILE__;\n";
    project.edit("Cargo.toml", "COMMIT", &commit(&project, header));
    let [checkout, author, other_user] =
        ["repo", "author", "other user"].map(|name| project.dir.with_file_name(name));
    let project = project.var("XDG_CACHE_HOME", author);
    project.cli("prebuild").exits(0);
    let project = project.var("XDG_CACHE_HOME", other_user);
    without_toolkit(&project, &[]).succeeds();
    project.cli("prebuild --check").exits(0);
    let named = [("L_DIR", checkout.to_str().unwrap())];
    without_toolkit(&project, &named).succeeds();
    without_toolkit(project.write("../repo/l.h", ""), &named)
        .fails("prebuilt-stale")
        .says("`$L_DIR/l.h` has changed");
}

#[test]
fn a_new_file_that_a_commits_header_would_find_makes_the_files_stale() {
    for variable in ["", ", env = 'L_DIR'"] {
        let keys = format!("include = ['first', {{ COMMIT{variable} }}]");
        let project = package(&keys, "#include <l.h>");
        project.write("first/x", "").write("../repo/inner.h", "");
        let header = "#include <inner.h>\n#if __has_include(<tuning.h>)\n#error\n#endif\n";
        project.edit("Cargo.toml", "COMMIT", &commit(&project, header));
        let cache = project.dir.with_file_name("cache");
        let project = project.var("XDG_CACHE_HOME", cache);
        project.cli("prebuild").exits(0);
        without_toolkit(&project, &[]).succeeds();
        for new in ["first/inner.h", "first/tuning.h"] {
            without_toolkit(project.write(new, ""), &[]).fails("prebuilt-stale").says(new);
            fs::remove_file(project.dir.join(new)).unwrap();
        }
    }
}

#[test]
fn a_header_folder_that_holds_the_package_may_be_elsewhere_for_its_users() {
    let project = package("include = [{ env = 'L_DIR' }]", "#include <l.h>");
    project.write("../l.h", "").write("../copy/l.h", "");
    let (above, copy) = (project.dir.with_file_name(""), project.dir.with_file_name("copy"));
    let project = project.var("L_DIR", above);
    project.cli("prebuild").exits(0);
    without_toolkit(&project, &[("L_DIR", copy.to_str().unwrap())]).succeeds();
}

#[test]
fn a_path_of_this_machine_is_never_shipped() {
    let project = package("", "__attribute__((device)) const char *data = DATA;");
    project.edit(
        "Cargo.toml",
        "defines = [",
        &format!("defines = ['DATA=\"{}/data\"', ", project.dir.display()),
    );
    project.cli("prebuild").exits(2).says("holds this machine's path");
    assert!(!project.dir.join("prebuilt").exists());
    project.write("ops/k.cu", KERNEL).edit(
        "Cargo.toml",
        "defines",
        "flags = ['-lineinfo']\ndefines",
    );
    project.cli("prebuild").exits(0);
    project.cli("prebuild --check").exits(0);
}

#[test]
fn a_users_files_are_not_touched_by_two_prebuilds_at_once_or_after_an_interrupted_one() {
    let project = package("", "#include \"a.h\"");
    project
        .write("ops/a.h", "#include \"b.h\"")
        .write("ops/b.h", "")
        .write("prebuilt/private/notes", "mine");
    fs::set_permissions(project.dir.join("prebuilt/private"), fs::Permissions::from_mode(0o700))
        .unwrap();
    let state = || {
        ["prebuilt/private", "prebuilt/private/notes"].map(|path| {
            let file = project.dir.join(path).metadata().unwrap();
            (file.ino(), file.mode(), file.ctime(), file.ctime_nsec())
        })
    };
    let before = state();
    let codes = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| project.cli("prebuild").code))
            .map(|run| run.join().unwrap())
    });
    assert!(codes.contains(&Some(0)), "{codes:?}");
    without_toolkit(&project, &[]).succeeds();

    // A kill can leave the index without its files, and a merge can damage it.
    fs::remove_file(project.dir.join("ops/b.h")).unwrap();
    project.write("ops/a.h", "").write("prebuilt/k.fatbin", "older").edit(
        INDEX,
        "options",
        "<<<<<<< ours\noptions",
    );
    project.cli("prebuild").exits(0);
    project.cli("prebuild --check").exits(0);
    // What the user has put in the place of a file that is no longer made is theirs.
    fs::rename(project.dir.join("ops/k.cu"), project.dir.join("ops/renamed.cu")).unwrap();
    project.write("prebuilt/k.fatbin", "mine").cli("prebuild").exits(0);
    assert_eq!((state(), read(&project, "prebuilt/k.fatbin")), (before, b"mine".to_vec()));
}

#[test]
fn cargo_package_fails_on_stale_files_although_the_author_has_a_toolkit() {
    let project = package("[features]\ncuda = []", "");
    project.edit("Cargo.toml", "prebuilt =", "required-features = ['cuda'], prebuilt =");
    project.cli("prebuild").exits(0);
    project.edit("Cargo.toml", "path = ", "version = '0.1'\npath = ");
    let package = format!(
        "package --allow-dirty --config patch.crates-io.fatbin.path='{}'",
        Path::new(ROOT).display()
    );
    project.cargo(&package).succeeds();
    project
        .edit("ops/k.cu", "= 1", "= 2")
        .cargo(&package)
        .fails("prebuilt-stale")
        .says("`ops/k.cu` has changed");
}
