//! Targets whose programs are linked statically.

use crate::support::{Outcome, Project};

const MUSL: &str = "x86_64-unknown-linux-musl";

/// Cargo gives a build script no `crt-static` for musl unless a flag asks for it.
fn for_musl(project: &Project) -> Outcome {
    Outcome::of(project.script_command().env("TARGET", MUSL))
}

#[test]
fn static_musl_is_refused_before_a_toolkit_is_looked_for() {
    let project = Project::with_lib("archs = ['80']").var("NVCC", "/no/nvcc");
    for outcome in [for_musl(&project), project.cli(&format!("plan --target {MUSL}")).exits(2)] {
        let refusal = outcome.fails("config-invalid").says("cannot load the driver");
        refusal.says("--target x86_64-unknown-linux-gnu");
    }
    let module = crate::image("cuda12.9_s80.fatbin");
    project.table(&format!("archs = ['80']\nmodules.given.sources = [{module:?}]"));
    for_musl(&project).fails("config-invalid").says("cannot load the driver");
    for_musl(&project.var("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=-crt-static")).succeeds();
}

#[test]
fn a_package_that_builds_no_cuda_code_builds_for_musl() {
    let keys = "archs = ['80']\nlink = ['cuda']\nlibs.kernels.required-features = ['cuda']";
    let project = Project::with_lib(keys);
    project.edit("Cargo.toml", "[workspace]", "[features]\ncuda = []\n[workspace]");
    for_musl(&project).succeeds();
    project.cli(&format!("plan --target {MUSL}")).exits(0);

    let skipped = Project::in_folder("skipped", "archs = ['80']\nlibs.k.sources = ['cuda/k.cu']");
    let skipped = skipped.var("FATBIN_SKIP", "1");
    for_musl(&skipped).succeeds();

    let application = Project::in_folder("table", "archs = ['80']");
    for_musl(&application.var("DEP_K_FATBIN_RECORD", project.out_dir.join("fatbin.record")))
        .succeeds();
}

#[test]
fn static_glibc_is_refused_too() {
    let project = Project::with_lib("archs = ['80']");
    project.script().succeeds().never_says("crt-static");
    let project = project.var("CARGO_CFG_TARGET_FEATURE", "crt-static,sse2");
    project.script().fails("config-invalid").says("remove `-C target-feature=+crt-static`");
}
