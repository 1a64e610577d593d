//! FATBIN_ARCHS and FATBIN_CUDART, from the shell and from the workspace.

use std::fs;

use crate::support::{CALLER, Cuda, KERNEL, Project, ROOT, cuobjdump_images};
use crate::{MODULE, record};

const CONFIG: &str = ".cargo/config.toml";

/// A program without a script that calls a library in `folder`, whose table is `table`.
fn with_dependency(folder: &str, table: &str) -> Project {
    let app = Project::new("").var("NVCC", Cuda::install("13.0").nvcc);
    let name = format!("{}_ops", app.name);
    app.table(&format!(
        "archs = '80'\n[dependencies]\nops = {{ path = '{folder}', package = '{name}' }}"
    ));
    app.write("build.rs", "fn main() {}").write("src/main.rs", &format!("use ops as _;{CALLER}"));
    let manifest = format!(
        "[package]\nname = '{name}'\nedition = '2021'\n[build-dependencies]\nfatbin.path = '{ROOT}'
        [package.metadata.cuda]\n{table}\nlibs.kernels.sources = 'k.cu'"
    );
    let files = [
        ("Cargo.toml", &*manifest),
        ("build.rs", "fn main() { fatbin::build() }"),
        ("k.cu", KERNEL),
        ("src/lib.rs", ""),
    ];
    for (path, text) in files {
        app.write(&format!("{folder}/{path}"), text);
    }
    app
}

#[test]
fn an_applications_plain_list_keeps_a_librarys_hopper_code() {
    let app = with_dependency("ops", "archs = '75 80 90a'");
    app.write(CONFIG, "[env]\nFATBIN_ARCHS = '80,90'").cargo("build").succeeds();
    assert_eq!(cuobjdump_images(&app.executable()), ["compute_80", "sm_80", "sm_90a"]);
    app.cli("plan").exits(0).says("sm_80 sm_90a compute_80");
    app.cli("plan --archs 90-real --manifest-path .").exits(0).never_says("sm_90a");
}

#[test]
fn the_workspaces_list_is_held_to_gpus_and_min_driver_and_each_fix_works() {
    let project = Project::with_lib("archs = '75'\ngpus = ['T4']\nmin-driver = '12.4'");
    let project = project.var("NVCC", Cuda::install("13.0").nvcc);
    project.write("src/main.rs", CALLER).write(CONFIG, "[env]\nFATBIN_ARCHS = '80'");
    project.cli("plan").fails("gpu-uncovered");
    let refusal = project.cargo("build").fails("gpu-uncovered").says("T4");
    let file = refusal.between("add `75` to FATBIN_ARCHS in ", "\n");
    project
        .edit(&file, "80", "75,80")
        .cargo("build")
        .fails("driver-too-old")
        .says("`min-driver = \"13.0\"`");
    project.edit("Cargo.toml", "12.4", "13.0").cli("verify --deny-warnings").exits(0);
}

#[test]
fn moving_the_list_between_the_shell_and_the_workspace_leaves_no_stale_result() {
    let project = Project::new(&format!("archs = '75'\ngpus = ['T4']\n{MODULE}"));
    let project = project.var("FATBIN_ARCHS", "80");
    project.script().succeeds();
    assert!(
        record(&project).contains("+dropped gpus\n") && !record(&project).contains("min-driver")
    );
    let builds_once = || {
        project.cargo("build").succeeds();
        project.cargo("build").succeeds().never_says("Compiling");
    };
    builds_once();
    project.write(CONFIG, "[env]\nFATBIN_ARCHS = '80'").cargo("build").fails("gpu-uncovered");
    project.write(CONFIG, "");
    builds_once();
    project.write(CONFIG, "[env]\nFATBIN_ARCHS = '80'").cargo("build").fails("gpu-uncovered");
}

#[test]
fn the_workspaces_list_drops_the_keys_of_a_path_dependency_outside_it() {
    let app = with_dependency("../ops", "archs = '75'\ngpus = ['T4']");
    app.write("../.cargo/config.toml", "[env]\nFATBIN_ARCHS = '80'").cargo("build").succeeds();
    app.cli("plan").exits(0);
    app.cli("plan --manifest-path ../ops").fails("gpu-uncovered");
}

#[test]
fn the_cudart_variable_reaches_a_dependency_and_wins_over_the_authors_variable() {
    let app = with_dependency("ops", "archs = '80'\ncudart = 'shared'");
    app.write("ops/build.rs", "fn main() { fatbin::Build::new().cudart_env(\"OURS\").compile() }");
    let needs_library = |app: &Project| {
        app.cargo("run").succeeds().says("answer 42");
        fs::read(app.executable()).unwrap().windows(13).any(|name| name == b"libcudart.so.")
    };
    assert!(needs_library(&app));
    let app = app.var("FATBIN_CUDART", "static");
    assert!(!needs_library(&app));
    for ours in ["shared", "none"] {
        app.write(CONFIG, &format!("env.OURS = '{ours}'"));
        assert!(!needs_library(&app));
    }
}
