//! `cargo fatbin init`.

use std::fs;

use crate::support::{Outcome, Project, ROOT, command, lasting};

/// A package as `cargo new` leaves it, with `more` at the end of its manifest.
fn plain_package(more: &str) -> Project {
    let project = Project::new("");
    fs::remove_file(project.dir.join("build.rs")).unwrap();
    fs::remove_dir_all(project.dir.join("cuda")).unwrap();
    let name = &project.name;
    project.write(
        "Cargo.toml",
        &format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[dependencies]\n{more}"),
    );
    project
}

fn read(project: &Project, path: &str) -> String {
    fs::read_to_string(project.dir.join(path)).unwrap()
}

#[test]
fn the_library_template_builds_and_runs_in_a_binary_or_a_library_crate() {
    let project = plain_package("").var("CUDA_VISIBLE_DEVICES", "-1");
    project.cli(&format!("init --path {ROOT}")).exits(0).says("Next: cargo run --example saxpy");
    assert!(read(&project, "Cargo.toml").contains("archs = [\"all-major\"]"));
    project
        .cargo("run --example saxpy")
        .succeeds()
        .says("sm_80, sm_90")
        .says("no GPU")
        .never_says("warning");

    let project = plain_package("").var("CUDA_VISIBLE_DEVICES", "-1");
    project.write("src/lib.rs", "").cli(&format!("init --archs 8.6,sm_90 --path {ROOT}")).exits(0);
    project
        .cargo("run --example saxpy")
        .succeeds()
        .says("Compiled for sm_86, sm_90, compute_90.")
        .never_says("warning");
}

#[test]
fn the_module_template_builds_and_runs_with_cudarc() {
    let project = plain_package("").var("CUDA_VISIBLE_DEVICES", "-1");
    project.cli(&format!("init --template module --archs 80 --path {ROOT}")).exits(0);
    project
        .cargo("run --example scale")
        .succeeds()
        .says("sm_80, compute_80")
        .says("no GPU")
        .never_says("warning");
}

#[test]
fn the_manifest_keeps_its_form_and_a_second_run_changes_nothing() {
    let project = plain_package(
        "log   = '0.4'  # keep me\n\n# Tuned by hand.\n[profile.release]\nlto=true\n",
    );
    let before = format!("\u{feff}{}", read(&project, "Cargo.toml").replace('\n', "\r\n"));
    project
        .write("Cargo.toml", &before)
        .cli("init --git https://example.com/fatbin")
        .exits(0)
        .says("edited");
    let after = read(&project, "Cargo.toml");
    let mut lines = after.split_inclusive('\n');
    assert!(before.split_inclusive('\n').all(|old| lines.any(|new| new == old)), "{after}");
    assert!(after.contains("fatbin = { git = \"https://example.com/fatbin\" }\r\n"), "{after}");
    project.cli("plan --format cmake").exits(0).says("80-real;90");

    fs::remove_file(project.dir.join("examples/saxpy.rs")).unwrap();
    project
        .cli("init --archs 75")
        .exits(0)
        .never_says("created")
        .never_says("edited")
        .says("--archs was not used");
    assert_eq!(read(&project, "Cargo.toml"), after);
}

#[test]
fn nothing_is_overwritten() {
    let project = plain_package("");
    project.edit("Cargo.toml", "edition", "metadata = { docs = 1 }\nedition");
    project.write("build.rs", "fn main() { /* mine */ }").write("cuda/saxpy.cu", "// mine");
    project.cli("init").exits(0).says("kept     cuda/saxpy.cu").says("add `fatbin::build();`");
    assert_eq!(
        (read(&project, "build.rs").as_str(), read(&project, "cuda/saxpy.cu").as_str()),
        ("fn main() { /* mine */ }", "// mine")
    );
    project.cli("plan").exits(0).says("kernels");
}

#[test]
fn a_library_for_other_languages_gets_no_example_that_could_not_link() {
    let project = plain_package("[lib]\ncrate-type = ['cdylib']\n");
    project
        .write("src/lib.rs", "")
        .cli("init")
        .exits(0)
        .says("no example was written")
        .never_says("Next:");
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    let project = plain_package("");
    let before = read(&project, "Cargo.toml");
    project.cli("init --archs 8").exits(2).fails("arch-invalid");
    project.cli("init --archs 100,100f").exits(2).says("together");
    project
        .cli("init --path .")
        .exits(2)
        .fails("config-invalid")
        .says("does not hold the fatbin crate");
    assert_eq!(read(&project, "Cargo.toml"), before);
    project
        .write("Cargo.toml", "[workspace]")
        .cli("init")
        .exits(2)
        .fails("config-invalid")
        .says("member");
    assert!(!project.dir.join("build.rs").exists());
}

/// Installs the CLI with `cargo install FROM`, then sets a new crate up with `init FROM` and verifies it.
fn works_from(project: &Project, from: [&str; 2]) {
    let root = project.dir.with_file_name("installed");
    let cargo = |args: &[&str], folder: &str| {
        let mut cargo = command(env!("CARGO"));
        cargo.args(args).current_dir(project.dir.with_file_name(folder));
        cargo.env("PATH", format!("{}:{}", root.join("bin").display(), env!("PATH")));
        cargo
            .env("NVCC", &crate::support::Cuda::under_test().nvcc)
            .env("CARGO_INSTALL_ROOT", &root);
        Outcome::of(cargo.env("CARGO_TARGET_DIR", lasting("installs"))).succeeds()
    };
    cargo(&["install", from[0], from[1], "fatbin", "--features", "cli", "--debug", "--locked"], "");
    cargo(&["new", "--vcs=none", "fresh"], "");
    cargo(&["fatbin", "init", from[0], from[1]], "fresh");
    cargo(&["build"], "fresh");
    cargo(&["fatbin", "verify", "--all-targets"], "fresh").says("saxpy");
}

#[test]
#[ignore = "compiles the CLI again; .ci/run runs it"]
fn everything_works_from_the_packaged_crate() {
    let project = Project::new("");
    let mut package = command(env!("CARGO"));
    package.args(["package", "--no-verify", "--allow-dirty", "--target-dir"]).arg(&project.dir);
    Outcome::of(package.current_dir(ROOT)).succeeds();
    let name = concat!("fatbin-", env!("CARGO_PKG_VERSION"));
    let mut unpack = command("tar");
    unpack
        .arg("xf")
        .arg(project.dir.join(format!("package/{name}.crate")))
        .current_dir(project.dir.with_file_name(""));
    Outcome::of(&mut unpack).succeeds();
    works_from(&project, ["--path", project.dir.with_file_name(name).to_str().unwrap()]);
}

#[test]
#[ignore = "compiles the CLI again, and needs a git checkout"]
fn everything_works_from_a_git_url() {
    works_from(&Project::new(""), ["--git", &format!("file://{ROOT}")]);
}
