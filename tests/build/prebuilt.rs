//! Modules that ship compiled. tests/data/prebuilt-N is a package with an index of version N.

use std::fs;
use std::path::Path;

use crate::support::{Cuda, Outcome, Project, ROOT, command, lasting};

const INDEX: &str = "prebuilt/fatbin-index.txt";

fn stored() -> Project {
    stored_as(1)
}

fn stored_as(version: u32) -> Project {
    let stored = Path::new(ROOT).join(format!("tests/data/prebuilt-{version}"));
    let project = Project::new(&fs::read_to_string(stored.join("table.toml")).unwrap());
    Outcome::of(command("cp").arg("-r").arg(stored.join(".")).arg(&project.dir)).succeeds();
    project.var("NVCC", Cuda::install("13.0").nvcc)
}

/// The script on a machine with no toolkit, no C++ compiler and no other program.
pub fn without_toolkit(project: &Project, variables: &[(&str, &str)]) -> Outcome {
    let mut script = project.script_command();
    script
        .env("NVCC", "")
        .env("PATH", "/nowhere")
        .env("HOME", "/nowhere")
        .env("FATBIN_SEARCH_ROOT", "/nowhere");
    Outcome::of(
        script.env("CONDA_PREFIX", "").env("XDG_DATA_HOME", "").envs(variables.iter().copied()),
    )
}

pub fn read(project: &Project, path: &str) -> Vec<u8> {
    fs::read(project.dir.join(path)).unwrap()
}

#[test]
fn a_stored_folder_builds_with_no_toolkit_whatever_the_line_endings() {
    let project = stored();
    for path in ["ops/fill.cu", "ops/value.h", INDEX] {
        project
            .write(path, &String::from_utf8(read(&project, path)).unwrap().replace('\n', "\r\n"));
    }
    without_toolkit(&project, &[]).succeeds().says("fatbin_unit=\"ops\"").never_says("warning");
    assert_eq!(
        fs::read(project.out_dir.join("ops/fill.fatbin")).unwrap(),
        read(&project, "prebuilt/fill.fatbin")
    );
    let generated = fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap();
    assert!(
        generated.contains(r#"symbols: &["fill"]"#) && generated.contains(r#"["fill", "hopper"]"#),
        "{generated}"
    );
    for variables in [
        [("FATBIN_ARCHS", "86"), ("FATBIN_JOBS", "1")],
        [("FATBIN_GPUS", "12.0"), ("FATBIN_NATIVE", "1")],
    ] {
        without_toolkit(&project, &variables).succeeds();
    }
}

#[test]
fn stale_damaged_or_unfitting_files_are_never_used() {
    type Change = fn(&Project);
    let changes: [(Change, &str); 8] = [
        (|it| _ = it.edit("ops/value.h", "7", "8"), "`ops/value.h` has changed"),
        (|it| _ = it.edit("ops/fill.cu", "fill", "full"), "`ops/fill.cu` has changed"),
        (|it| _ = it.write("ops/new.cu", ""), "`ops/new.cu` has been added"),
        (
            |it| _ = it.edit("Cargo.toml", "defines = [", "defines = ['MORE', "),
            "the `flags`, `include`",
        ),
        (|it| _ = it.edit("Cargo.toml", "\"80\", ", "\"80\", \"89\", "), "now asks for"),
        (
            |it| {
                fs::write(
                    it.dir.join("prebuilt/fill.fatbin"),
                    &read(it, "prebuilt/fill.fatbin")[..500],
                )
                .unwrap()
            },
            "missing or damaged",
        ),
        (|it| _ = it.edit(INDEX, "\nend", ""), "is damaged"),
        (|it| fs::remove_dir_all(it.dir.join("prebuilt")).unwrap(), "cannot be read"),
    ];
    for (change, cause) in changes {
        let project = stored();
        change(&project);
        without_toolkit(&project, &[]).fails("prebuilt-stale").says(cause).says("toolkit install");
    }
    let project = stored();
    without_toolkit(&project, &[("FATBIN_ARCHS", "75")]).fails("gpu-uncovered");
    without_toolkit(&project, &[("FATBIN_GPUS", "T4")]).fails("gpu-uncovered");
    without_toolkit(&project, &[("FATBIN_GPUS", "H100"), ("FATBIN_DRIVER", "12.8")])
        .fails("driver-too-old");
    without_toolkit(&project, &[("FATBIN_FROM_SOURCE", "1")]).fails("toolkit-not-found");
    project.edit("Cargo.toml", "prebuilt =", "require-kernels.hopper = '8.0', prebuilt =");
    without_toolkit(&project, &[]).fails("kernel-missing");
}

#[test]
fn with_a_toolkit_what_the_folder_cannot_serve_is_compiled_and_the_package_is_left_alone() {
    let project = stored().var("FATBIN_TIMINGS", "1").var("FATBIN_CACHE_DIR", "");
    let shipped = [INDEX, "prebuilt/fill.fatbin"].map(|path| read(&project, path));
    project.edit("Cargo.toml", "modules.", "modules.other.sources = ['other.cu']\nmodules.");
    project.write("other.cu", "__attribute__((global)) void other(int *out) { *out = 1; }");
    project.script().succeeds().says("0 of 1 sources").says("=\"ops\"").says("=\"other\"");
    Outcome::of(project.script_command().env("FATBIN_ARCHS", "75"))
        .succeeds()
        .says("0 of 2 sources")
        .never_says("from source");
    project
        .edit("ops/value.h", "7", "8")
        .script()
        .succeeds()
        .says("compiling from source, because `ops/value.h`");
    assert_eq!([INDEX, "prebuilt/fill.fatbin"].map(|path| read(&project, path)), shipped);
}

#[test]
fn prebuild_replaces_its_own_files_and_check_proves_them() {
    let project = stored().var("FATBIN_ARCHS", "75").var("CARGO_NET_OFFLINE", "true");
    project.write("prebuilt/notes/mine.txt", "mine");
    fs::rename(project.dir.join("ops/fill.cu"), project.dir.join("ops/renamed.cu")).unwrap();
    project.cli("prebuild --check").exits(1).fails("prebuilt-stale").says("`ops/fill.cu`");
    project
        .write("prebuilt/renamed.fatbin", "mine")
        .cli("prebuild")
        .exits(2)
        .says("would be overwritten");
    fs::remove_file(project.dir.join("prebuilt/renamed.fatbin")).unwrap();
    project.edit("Cargo.toml", "edition", "exclude = ['prebuilt']\nedition");
    project
        .cli("prebuild")
        .exits(0)
        .says("sm_80 sm_90 compute_90")
        .says("would leave out `prebuilt/renamed.fatbin`");
    assert!(
        !project.dir.join("prebuilt/fill.fatbin").exists()
            && read(&project, "prebuilt/notes/mine.txt") == b"mine"
    );
    project.cli("prebuild --check").exits(0);
    without_toolkit(&project, &[("FATBIN_ARCHS", "")]).succeeds();

    let project = project.var("NVCC", Cuda::install("13.5").nvcc);
    project.cli("prebuild --check").exits(1).says("only the toolkit differs");
    let project = project.var("NVCC", Cuda::install("13.0").nvcc);
    project
        .write("prebuilt/renamed.fatbin", "other bytes")
        .cli("prebuild --check")
        .exits(1)
        .says("in `renamed.fatbin`");
    project
        .write("large.txt", &"x".repeat(11 << 20))
        .cli("prebuild")
        .exits(0)
        .says("crates.io accepts at most 10 MB");
}

#[test]
fn files_with_the_packages_own_entry_satisfy_a_plain_arch() {
    let project = stored().var("CARGO_NET_OFFLINE", "true");
    project.edit("Cargo.toml", "\"90\"", "\"90a\", \"100\"").cli("prebuild").exits(0);
    for list in ["90", "80,hopper"] {
        without_toolkit(&project, &[("FATBIN_ARCHS", list)]).succeeds().never_says("warning");
    }
    without_toolkit(&project, &[("FATBIN_ARCHS", "90-real")]).succeeds().says("asks for `90`");
}

#[test]
fn a_packaged_crate_builds_and_runs_where_there_is_no_nvcc() {
    let project = stored().var("NVCC", "/no/such/nvcc");
    let main = r#"mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() { println!("runs on 9.0: {}", cuda::ops::FILL.coverage().has_kernel((9, 0), "fill")) }"#;
    project.write("src/main.rs", main).edit("Cargo.toml", "path = ", "version = '0.1'\npath = ");
    let patch = format!("--config patch.crates-io.fatbin.path='{ROOT}'");
    project
        .cargo(&format!("package --no-verify --allow-dirty --exclude-lockfile {patch}"))
        .succeeds();
    let archive = lasting("projects").join(format!("package/{}-0.0.0.crate", project.name));
    Outcome::of(command("tar").arg("xzf").arg(archive).current_dir(project.dir.parent().unwrap()))
        .succeeds();
    let unpacked = format!("../{}-0.0.0", project.name);
    fs::copy(project.dir.join("Cargo.lock"), project.dir.join(&unpacked).join("Cargo.lock"))
        .unwrap();
    project
        .cargo(&format!("run {patch} --manifest-path {unpacked}/Cargo.toml"))
        .succeeds()
        .says("runs on 9.0: true");
}

#[test]
fn folders_of_every_version_serve_and_pass_the_check_until_a_header_is_hidden() {
    for version in [1, 2] {
        let project = stored_as(version);
        without_toolkit(&project, &[]).succeeds().never_says("warning");
        project.cli("prebuild --check").exits(0);
    }
    let project = stored_as(2);
    without_toolkit(project.write("ops/value.h", ""), &[])
        .fails("prebuilt-stale")
        .says("`ops/value.h` has appeared");
}
