//! Depending on a CUDA crate.

use serde_json::Value;

use crate::support::{Cuda, Project, ROOT};
use crate::{MODULE, record};

/// Runs a `links` package's script, and gives a package with `table` what Cargo would pass on.
fn dependent(dependency: &Project, table: &str) -> Project {
    let built = dependency.script().succeeds();
    ["FATBIN_RECORD", "FATBIN_NVCC"].into_iter().fold(Project::new(table), |project, key| {
        project
            .var(&format!("DEP_OPS_{key}"), built.between(&format!("cargo::metadata={key}="), "\n"))
    })
}

#[test]
fn a_links_dependency_that_leaves_out_a_gpu_is_explained_by_the_script_with_a_fix_that_works() {
    let library =
        Project::new(&format!("archs = '80'\n{MODULE}")).var("CARGO_MANIFEST_LINKS", "ops");
    let library = library.var("CARGO_PKG_NAME", "ops");
    let app = dependent(&library, "archs = '75 90'");
    let refusal =
        app.script().succeeds().says("warning=the dependency `ops` has no code for GPU 7.5");
    let list = refusal.says("`[env]` in .cargo/config.toml").between("FATBIN_ARCHS = \"", "\"");
    app.table("archs = '75 90'\nallow = ['dependency-gap']")
        .script()
        .succeeds()
        .says("cargo::warning=the dependency");
    assert!(record(&app).contains("+warning the dependency"));
    // The application's own toolkit suits that driver, and the dependency's PTX does not.
    let newer = library.var("NVCC", Cuda::install("13.5").nvcc);
    let app = dependent(&newer, "archs = '90'\nmin-driver = '13.0'");
    let app = app.var("NVCC", Cuda::install("13.0").nvcc);
    app.script().succeeds().says("a CUDA 13.0 driver cannot run the dependency");
    app.table("archs = '90'").script().succeeds().says("set NVCC, so that both");
    let library = newer.var("NVCC", &Cuda::under_test().nvcc);

    let library = library.var("FATBIN_ARCHS", list);
    let app = dependent(&library, "archs = '75 90'");
    app.script().succeeds().never_says("warning");

    let library =
        library.var("FATBIN_ARCHS", "").var("FATBIN_NATIVE", "1").var("FATBIN_GPUS", "9.0");
    dependent(&library, "archs = '80'").script().succeeds().says("FATBIN_NATIVE=0");
    // Placeholders say nothing about any GPU.
    let app = dependent(&library, "archs = '75'");
    let library = library.var("FATBIN_SKIP", "1");
    library.script().succeeds();
    app.script().succeeds().never_says("warning");
}

#[test]
fn an_error_in_someone_elses_crate_leads_with_what_its_user_can_do() {
    let project = Project::new(&format!("archs = '80'\n{MODULE}")).var("FATBIN_GPUS", "T4");
    let first_help = || project.script().fails("gpu-uncovered").between("help: ", "\n");
    assert_eq!(first_help(), "add `75` to `archs`");
    project.write(".cargo-ok", "");
    assert!(
        first_help().contains("FATBIN_ARCHS") && first_help().contains("`[env]`"),
        "{}",
        first_help()
    );
}

#[test]
fn plan_and_verify_show_a_dependencys_units_and_name_the_feature_that_turns_them_on() {
    let app = Project::new("");
    let (name, library) = (&app.name, format!("{}_ops", app.name));
    let manifest = format!(
        "[package]\nname = '{name}'\nedition = '2021'\n[dependencies]\nops = {{ path = 'ops', package = '{library}' }}
        [features]\nfast = ['ops/kernels']\nlogging = []\n[build-dependencies]\nfatbin.path = '{ROOT}'\n[workspace]"
    );
    app.write("Cargo.toml", &manifest).write("build.rs", "fn main() {}");
    app.write("src/main.rs", "fn main() { std::hint::black_box(ops::cuda::scale::files()); }");
    app.write("ops/Cargo.toml", &format!(
        "[package]\nname = '{library}'\nversion = '1.2.3'\nedition = '2021'\nlinks = 'ops'\n[features]\nkernels = []
        [build-dependencies]\nfatbin.path = '{ROOT}'\n[package.metadata.cuda]\narchs = '80'
        modules.scale = {{ sources = 'k.cu', required-features = ['kernels'] }}"
    ));
    app.write("ops/build.rs", "fn main() { fatbin::build() }")
        .write("ops/k.cu", "__global__ void k(int *a) { *a = 1; }");
    app.write(
        "ops/src/lib.rs",
        "pub mod cuda { include!(concat!(env!(\"OUT_DIR\"), \"/fatbin.rs\")); }",
    );

    app.cli("plan").exits(2).says("add `--features fast`");
    app.cli("verify").exits(1).says("add `--features fast`");
    app.cli("plan --features fast")
        .exits(0)
        .says(&format!("dependency {library} 1.2.3"))
        .says("sm_80 compute_80");
    app.write(".cargo/config.toml", "[env]\nFATBIN_ARCHS = '90'");
    let json = |args| serde_json::from_str::<Value>(&app.cli(args).exits(0).stdout).unwrap();
    assert_eq!(json("plan -F fast --format json")["dependencies"][0]["units"][0]["cmake"], "90");
    let unit = serde_json::json!({ "package": library, "name": "scale", "images": ["sm_90", "compute_90"] });
    assert_eq!(json("verify -F fast --json")["units"][0], unit);

    // With a table and a script of its own, the application hears of a gap from Cargo.
    app.write(".cargo/config.toml", "").write("build.rs", "fn main() { fatbin::build() }");
    app.edit("Cargo.toml", "[workspace]", "[package.metadata.cuda]\narchs = '75'\n[workspace]");
    app.cli("plan -F fast").says("has no code for 7.5, so linking it fails");
    app.cargo("build -F fast").exits(101).says("error[gpu-uncovered]").says("the dependency");
}
