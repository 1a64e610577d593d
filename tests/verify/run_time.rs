//! `check_gpus!` in a real program, against a stand-in for the driver library.

use crate::support::{Cuda, Outcome, Project, ROOT, command, fake_driver};

const MAIN: &str = r#"
fn main() {
    let result = match std::env::args().nth(1) {
        Some(device) => fatbin::check_gpus!(device.parse().unwrap()),
        None => fatbin::check_gpus!(),
    };
    match result {
        Ok(()) => println!("it runs"),
        Err(problem) => println!("[{}] {problem}", problem.code()),
    }
}"#;

#[test]
fn a_program_tells_its_user_why_it_cannot_run_and_what_to_do() {
    let project = Project::with_lib("archs = ['80']");
    let dependency = format!("path = '{ROOT}'\ndefault-features = false\nfeatures = ['driver']");
    project.edit(
        "Cargo.toml",
        "[workspace]",
        &format!("[dependencies.fatbin]\n{dependency}\n[workspace]"),
    );
    project.write("src/main.rs", MAIN).cargo("build").succeeds();
    let driver_dir = fake_driver(&project);
    let on = |gpus: &str, driver: u32, device: &[&str]| {
        let mut program = command(project.executable());
        program.env("LD_LIBRARY_PATH", &driver_dir).env("GPUS", gpus).args(device);
        Outcome::of(program.env("VERSION", driver.to_string())).succeeds()
    };
    let (major, minor) = Cuda::under_test().release;
    let new = major * 1000 + minor * 10;

    on("80 90", new, &[]).says("it runs");
    assert_eq!(
        on("75", new, &[]).stdout,
        "[gpu-uncovered] This program cannot run on the Card 0 (compute capability 7.5): it was \
         built for 8.0 (A100, A30). Get a build for compute capability 7.5, or build it with \
         FATBIN_ARCHS=75.\n"
    );
    on("80", new - 1000, &[]).says("[driver-too-old]").says(&format!("CUDA {major}.0 is needed"));
    on("75", new - 1000, &[]).says("[gpu-uncovered]");
    on("", new, &[]).says("[gpu-not-found]").says("CUDA_VISIBLE_DEVICES");
    on("75 80", new, &[]).says("cannot run on the Card 0").says("It does run on the Card 1");
    on("75 80", new, &["1"]).says("it runs");
    on("75 80", new, &["2"]).says("[gpu-not-found]").says("no GPU number 2");

    let mut program = command(project.executable());
    program.env("LD_LIBRARY_PATH", &driver_dir).env("GPUS", "90").env("VERSION", new.to_string());
    Outcome::of(program.env("CUDA_DISABLE_PTX_JIT", "1"))
        .says("because CUDA_DISABLE_PTX_JIT is set");

    project.write("driver/libnvidia-ptxjitcompiler.so.1", "");
    on("90", new, &[]).says("because libnvidia-ptxjitcompiler.so.1 is missing");
    on("80", new, &[]).says("it runs");

    let needed = Outcome::of(command("readelf").arg("-d").arg(project.executable())).succeeds();
    needed.never_says("libcuda");

    // Neither of these libraries has device code, but only the first is meant to work without any.
    project.write("cuda/k.cu", "int answer() { return 42; }").cargo("build").succeeds();
    on("75", new, &[]).says("it runs");
    let stubs = "libs.kernels.min-arch = '90'\nlibs.kernels.optional = true\n\
                 libs.kernels.fallback-sources = ['stubs.cpp']\narchs =";
    project.write("stubs.cpp", "int answer() { return -1; }").edit("Cargo.toml", "archs =", stubs);
    project.cargo("build").succeeds();
    on("80", new, &[]).says("[gpu-uncovered]");

    let skipped = project.var("FATBIN_SKIP", "1");
    skipped.cargo("run").succeeds().says("built without its GPU code");
}

#[test]
fn the_driver_feature_brings_only_libloading() {
    let mut tree = command(env!("CARGO"));
    tree.args("tree --no-default-features --features driver -e normal,build --depth 1".split(' '));
    let listing = Outcome::of(tree.args(["--prefix", "none"]).current_dir(ROOT)).succeeds().stdout;
    let names: Vec<&str> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, ["fatbin", "libloading"]);
}
