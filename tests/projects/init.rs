//! `cargo fatbin init`.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use crate::support::{Cuda, Outcome, Project, ROOT, command, lasting};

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
    project.cli("bindings --check").succeeds();
    project
        .cargo("run --example saxpy")
        .succeeds()
        .says("Compiled for sm_86, sm_90, compute_90.")
        .never_says("warning");
}

#[test]
fn with_no_flag_the_package_depends_on_the_source_of_the_cli() {
    let project = plain_package("");
    project.cli("init").exits(0);
    let manifest = read(&project, "Cargo.toml");
    assert!(manifest.contains(&format!("fatbin = {{ path = \"{ROOT}\" }}")), "{manifest}");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_the_module_template_builds_and_runs_with_cudarc() {
    let project = plain_package("").var("CUDA_VISIBLE_DEVICES", "-1");
    project.cli(&format!("init --template module --archs 80 --path {ROOT}")).exits(0);
    project.cli("bindings --check").succeeds();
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
fn min_driver_is_the_oldest_with_which_the_table_builds_and_verifies() {
    let cases = [
        ("13.0", "75,80", "13.0"),
        ("13.5", "all-major", "13.0"),
        ("13.5", "80,compute_90", "13.5"),
    ];
    for (release, archs, driver) in cases {
        let project = plain_package("").var("NVCC", Cuda::install(release).nvcc);
        project
            .cli(&format!("init --archs {archs}"))
            .exits(0)
            .says(&format!("with CUDA {release}"));
        let manifest = read(&project, "Cargo.toml");
        assert!(
            manifest.contains(&format!("`min-driver`.\nmin-driver = \"{driver}\"\n")),
            "{manifest}"
        );
        project.cli("verify --examples --deny-warnings").exits(0);
        let older = if driver == "13.0" { "12.9" } else { "13.4" };
        project.edit("Cargo.toml", &format!("\"{driver}\""), &format!("\"{older}\""));
        project.script().fails("driver-too-old");
    }
}

fn without_toolkit(project: Project) -> Project {
    let names = ["PATH", "HOME", "FATBIN_SEARCH_ROOT", "XDG_DATA_HOME", "CONDA_PREFIX"];
    names.into_iter().fold(project.var("NVCC", ""), |project, name| project.var(name, "/nowhere"))
}

#[test]
fn with_no_toolkit_min_driver_is_that_of_the_one_that_would_be_installed() {
    let cases = [
        ("none", "all-major", "no CUDA 12 driver", "13.0"),
        ("none", "native", "no CUDA 12 driver", "13.0"),
        ("12.4", "all-major", "no CUDA 11 driver", "12.0"),
        ("12.4", "compute_80", "no driver before CUDA 12.4", "12.4"),
    ];
    for (driver, archs, comment, expected) in cases {
        let project = without_toolkit(plain_package("")).var("FATBIN_DRIVER", driver);
        // The shell's list is not the one that the table is for.
        let project = project.var("FATBIN_ARCHS", "compute_90");
        project.cli(&format!("init --archs {archs}")).exits(0).says(comment);
        let manifest = read(&project, "Cargo.toml");
        let key = format!("min-driver = \"{expected}\"");
        assert!(manifest.contains(&key) && manifest.contains(comment), "{manifest}");
    }
}

#[test]
fn the_app_template_writes_a_table_with_no_source_and_the_workspaces_list() {
    let project = without_toolkit(plain_package(""));
    project.cli("init --template app --archs 75,80").exits(0).says("check_gpus!");
    let manifest = read(&project, "Cargo.toml");
    for part in
        ["archs = [\"75\", \"80\"]", "min-driver = \"13.0\"", "[build-dependencies]\nfatbin"]
    {
        assert!(manifest.contains(part), "{manifest}");
    }
    assert!(!manifest.contains("sources") && !project.dir.join("examples").exists());
    assert!(read(&project, "build.rs").contains("fatbin::build()"));
    let config = read(&project, ".cargo/config.toml");
    assert!(config.starts_with("[env]\n") && config.ends_with("\nFATBIN_ARCHS = \"75,80\"\n"));
    let again = project.cli("init --template app").exits(0).says("kept     .cargo/config.toml");
    again.never_says("edited").never_says("created").never_says("warning");
}

#[test]
fn the_app_template_adds_to_the_workspaces_configuration_and_keeps_a_list_that_is_there() {
    let project = plain_package("[workspace]\nmembers = ['a', 'b', 'c']");
    project.write("a/Cargo.toml", "[package]\nname = 'a'\nmetadata.cuda.archs = '80 90'");
    project
        .write("b/Cargo.toml", "[package]\nname = 'b'")
        .write("c/Cargo.toml", "[package]\nname = 'c'");
    let before = "\u{feff}[build]\r\njobs=2 # Ours.\r\n";
    project.write(".cargo/config", before);
    project.cli("init --template app --manifest-path a").exits(0).says("edited");
    let after = read(&project, ".cargo/config");
    assert!(
        after.starts_with(before) && after.ends_with("\nFATBIN_ARCHS = \"80,90\"\r\n"),
        "{after}"
    );
    assert!(
        !project.dir.join(".cargo/config.toml").exists() && !project.dir.join("a/.cargo").exists()
    );

    project.cli("init --template app --manifest-path b").exits(0).never_says("warning");
    assert!(read(&project, "b/Cargo.toml").contains("archs = [\"80\", \"90\"]"));
    project
        .cli("init --template app --manifest-path c --archs 75")
        .exits(0)
        .says("\"80,90\", which is kept");
    assert_eq!(read(&project, ".cargo/config"), after);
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

/// Held by each test that calls [`shell`], since they share a target folder.
static INSTALLS: Mutex<()> = Mutex::new(());

/// Runs a shell script in `dir` as a user would. What `cargo install` installs is on PATH.
fn shell(dir: &Path, script: &str) -> Outcome {
    let root = dir.join("installed");
    let mut shell = command("sh");
    shell.args(["-exc", script]).current_dir(dir).env("ROOT", ROOT);
    shell.env("PATH", format!("{}:{}", root.join("bin").display(), env!("PATH")));
    shell.env("NVCC", &Cuda::under_test().nvcc).env("CARGO_INSTALL_ROOT", root);
    Outcome::of(shell.env("CARGO_TARGET_DIR", lasting("installs"))).succeeds()
}

/// Installs the CLI with `cargo install FROM`, then sets a new package up, builds it and verifies it.
/// Returns the package's manifest.
fn start_from(dir: &Path, from: &str) -> String {
    // Cargo would take another test's build of fatbin for this one's, though it is from another folder.
    shell(dir, r#"cargo clean --package fatbin --manifest-path "$ROOT/Cargo.toml""#);
    shell(dir, &format!("cargo install {from} --features cli --debug --locked"));
    let start = "cargo new fresh; cd fresh; cargo fatbin init; cargo build --examples";
    shell(dir, start).never_says("warning");
    shell(dir, "cd fresh; cargo fatbin verify --all-targets").says("saxpy");
    fs::read_to_string(dir.join("fresh/Cargo.toml")).unwrap()
}

#[test]
#[ignore = "compiles the CLI again, from the last commit; .ci/run runs it"]
fn everything_works_from_a_fresh_clone() {
    let _lock = INSTALLS.lock();
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    shell(dir, r#"git clone "$ROOT" clone"#);
    let manifest = start_from(dir, "--path clone");
    assert!(manifest.contains("/clone\" }"), "{manifest}");

    // Without the clone, only a package that still needs the dependency is refused.
    shell(dir, "rm -rf clone; cd fresh; cargo fatbin init").says("kept     Cargo.toml");
    shell(dir, "cargo new late; cd late; ! cargo fatbin init").says("no longer holds fatbin");
    assert!(!dir.join("late/build.rs").exists());
}

#[test]
#[ignore = "compiles the CLI again; .ci/run runs it"]
fn everything_works_from_the_packaged_crate() {
    let _lock = INSTALLS.lock();
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let name = concat!("fatbin-", env!("CARGO_PKG_VERSION"));
    let package = r#"cargo package --no-verify --allow-dirty --manifest-path "$ROOT/Cargo.toml""#;
    shell(dir, &format!("{package} --target-dir .; tar xf package/{name}.crate"));
    let manifest = start_from(dir, &format!("--path {name}"));
    assert!(manifest.contains(&format!("/{name}\" }}")), "{manifest}");
    shell(dir, &format!("cd {name}; cargo test --locked --lib"));
}

#[test]
#[ignore = "compiles the CLI again, and needs a git checkout with its history"]
fn everything_works_from_a_git_url() {
    let _lock = INSTALLS.lock();
    let dir = tempfile::tempdir().unwrap();
    let manifest = start_from(dir.path(), r#"--git "file://$ROOT" fatbin"#);
    let commit = shell(dir.path(), r#"git -C "$ROOT" rev-parse HEAD"#).stdout;
    let dependency = format!("{{ git = \"file://{ROOT}\", rev = \"{}\" }}", commit.trim());
    assert!(manifest.contains(&dependency), "{manifest}");
}
