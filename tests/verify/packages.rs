//! `verify` with no path: build the package, and judge what was linked.

use crate::support::{CALLER, KERNEL, Project, ROOT};
use crate::{json, nvcc, verdicts};

const SPARE: &str = "__global__ void spare(float *out) { *out = 1; }";

/// Adds a package in the folder `name`, whose `answer` calls its kernel. Returns its manifest line.
pub fn add_library(project: &Project, name: &str, table: &str) -> String {
    let package = format!("{}-{name}", project.name);
    let manifest = format!(
        "[package]\nname = '{package}'\nedition = '2021'\n[build-dependencies.fatbin]\npath = '{ROOT}'\n\
         [package.metadata.cuda]\nlibs.{name}.sources = ['cuda/*.cu']\n{table}"
    );
    project
        .write(&format!("{name}/Cargo.toml"), &manifest)
        .write(&format!("{name}/build.rs"), "fn main() { fatbin::build() }")
        .write(
            &format!("{name}/cuda/k.cu"),
            &KERNEL.replace("answer", name).replace("fill", &format!("{name}_fill")),
        )
        .write(
            &format!("{name}/src/lib.rs"),
            &format!(
                "extern \"C\" {{ fn {name}(out: *mut i32) -> i32; }}\n\
                 pub fn answer() -> i32 {{ unsafe {{ {name}(std::ptr::null_mut()) }} }}"
            ),
        );
    format!("{name} = {{ path = '{name}', package = '{package}' }}")
}

#[test]
fn what_the_linker_drops_is_noticed_and_a_whole_unit_fails() {
    let project = Project::with_lib("archs = ['80']\ngpus = ['H100']");
    project.write("cuda/spare.cu", SPARE).write("examples/call.rs", CALLER);
    project.cli("verify").exits(1).fails("coverage-gap").says("`fill(int*)`").says("--all-targets");

    // The binary and its test link no kernel, and the example links one of two.
    let outcome = project.cli("verify --all-targets --json").exits(0);
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 jit"]);
    outcome.says("nothing uses `cuda/spare.cu`").says("`spare(float*)`");

    let own_file = project.cli("verify --allow-unused kernels").exits(0);
    own_file.says("libkernels.a");
    let other_gpu = project.cli("verify --example call --gpu T4 --allow-partial").exits(1);
    other_gpu.says("`cuda/k.cu` of `kernels` has no code").says("add \"75\" to `archs`");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_an_embedded_module_is_found_in_a_stripped_release_build() {
    let profile = "[profile.release]\nstrip = true\nlto = true\nopt-level = 'z'";
    let project =
        Project::new(&format!("archs = ['80']\nmodules.ops.sources = ['ops/*.cu']\n{profile}"));
    project.write("ops/spare.cu", SPARE).write(
        "src/main.rs",
        r#"static OPS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ops/spare.fatbin"));
        fn main() { std::io::Write::write_all(&mut std::io::stdout(), OPS).unwrap() }"#,
    );
    let triple = project.cargo("-vV").between("host: ", "\n");
    let outcome = project.cli(&format!("verify --release --target {triple} --json")).exits(0);
    assert_eq!(verdicts(&outcome), ["8.0 sass"]);
    let path = json(&outcome)["files"][0]["path"].as_str().unwrap().to_owned();
    assert!(path.ends_with(&format!("{triple}/release/{}", project.name)), "{path}");
    project.cli(&format!("inspect {path} --kernels")).says("in .rodata").says("spare(float*)");
}

#[test]
fn a_foreign_object_that_lacks_an_arch_is_partial() {
    let project = Project::with_lib("archs = ['80', '90']");
    project.write("vendor.cu", SPARE).write("src/main.rs", CALLER).write(
        "build.rs",
        r#"fn main() {
            println!("cargo::rustc-link-arg={}/vendor.o", env!("CARGO_MANIFEST_DIR"));
            fatbin::build()
        }"#,
    );
    nvcc(&project, "-c -Xcompiler=-fPIC -gencode=arch=compute_80,code=sm_80 vendor.cu");
    assert_eq!(verdicts(&project.cli("verify --json").exits(1)), ["8.0 sass", "9.0 partial 209"]);
    project.cli("verify --allow-partial").exits(0).says("partial: 1 of 2");
}

#[test]
fn a_dependency_is_held_strictly_to_the_roots_gpus_but_keeps_its_exemptions() {
    let project = Project::new("");
    let narrow = add_library(&project, "narrow", "archs = ['90']");
    let table = |archs| {
        format!("archs = {archs}\nlibs.kernels.sources = ['cuda/*.cu']\n[dependencies]\n{narrow}")
    };
    project.table(&table("['80', '90']"));
    project.write("src/main.rs", &CALLER.replace("unsafe", "narrow::answer() + unsafe"));
    let outcome = project.cli("verify --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["8.0 none 209", "9.0 sass"]);
    outcome.says("`cuda/k.cu` of `narrow` has no code");

    project.edit("narrow/Cargo.toml", "archs", "libs.narrow.min-arch = '90'\narchs");
    assert_eq!(verdicts(&project.cli("verify --json").exits(0)), ["8.0 sass", "9.0 sass"]);
}

#[test]
fn a_root_without_kernels_states_its_gpus_or_leaves_that_to_each_dependency() {
    let project = Project::new("");
    let used = add_library(&project, "used", "archs = ['80-real']");
    add_library(&project, "apart", "archs = ['90']");
    std::fs::remove_file(project.dir.join("build.rs")).unwrap();
    let manifest = format!(
        "[package]\nname = '{}'\nedition = '2021'\n[dependencies]\n{used}\n[workspace]\nmembers = ['apart']\n",
        project.name
    );
    project.write("Cargo.toml", &manifest).write("src/main.rs", "fn main() { used::answer(); }");
    assert_eq!(verdicts(&project.cli("verify --json").exits(0)), ["8.0 sass"]);

    // Nothing links the other member, so its own archive is judged.
    let all = project.cli("verify --workspace --json").exits(0);
    assert_eq!(verdicts(&all), ["8.0 sass", "9.0 sass"]);
    all.says("libapart.a");
    let one = project.cli(&format!("verify -p {}-apart --json", project.name)).exits(0);
    assert_eq!(verdicts(&one), ["9.0 sass"]);

    project.write("Cargo.toml", &format!("{manifest}[package.metadata.cuda]\narchs = ['90']"));
    assert_eq!(verdicts(&project.cli("verify --json").exits(1)), ["9.0 none 209"]);
}

#[test]
fn a_cdylib_is_judged_with_its_device_link_and_placeholders_never_pass() {
    let project = Project::with_lib("archs = ['80']\ngpus = ['9.0']\nlibs.kernels.rdc = true");
    project.edit("Cargo.toml", "[workspace]", "[lib]\ncrate-type = ['cdylib']\n[workspace]");
    let exported = CALLER.replace("fn main", "#[no_mangle] pub extern \"C\" fn entry");
    project.write("src/lib.rs", &exported);
    let outcome = project.cli("verify --lib --json").exits(0);
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 jit-link"]);
    outcome.says(&format!("lib{}.so", project.name));
    let old_driver = project.cli("verify --lib --gpu 8.0 --driver 10.2 --json").exits(1);
    assert_eq!(verdicts(&old_driver), ["8.0 none 35"]);

    let skipped = project.var("FATBIN_SKIP", "1");
    skipped.write("src/lib.rs", "").cli("verify --lib").exits(1).says("unset FATBIN_SKIP");
}

#[test]
fn a_package_that_does_not_build_or_has_no_cuda_is_bad_input() {
    let project = Project::new("");
    std::fs::remove_file(project.dir.join("build.rs")).unwrap();
    project.write("Cargo.toml", &format!("[package]\nname = '{}'\n[workspace]", project.name));
    project.cli("verify").exits(2).fails("config-invalid").says("cargo fatbin init");
    project.write("src/main.rs", "oops").cli("verify").exits(2).fails("compile-failed");
}

#[test]
fn a_build_that_is_refused_for_a_gpu_ends_as_not_covered() {
    let project = Project::with_lib("archs = ['80-real']\ngpus = ['H100']");
    project.cli("verify").exits(1).fails("gpu-uncovered").says("add `90`");
}

#[test]
fn a_cargo_call_that_fails_is_an_error_and_never_a_pass() {
    let mut project = Project::with_lib("archs = ['80']");
    let unused = add_library(&project, "unused", "archs = ['80']");
    let more = format!("[lib]\ncrate-type = ['cdylib']\n[dependencies]\n{unused}\n[workspace]");
    project.edit("Cargo.toml", "[workspace]", &more).write("src/lib.rs", "");
    let arguments = "verify --allow-unused kernels --allow-unused unused";
    project.cli(arguments).exits(0);
    for (call, action, message) in [
        ("tree", "echo broken >&2; exit 101", "broken"),
        ("tree", "exit 0", "`cargo tree` did not list"),
        ("metadata", "echo broken >&2; exit 101", "broken"),
        ("build", r#"echo '{"reason":"compiler-artifact"}'"#, "cannot read Cargo's list"),
    ] {
        let script =
            format!("if [ $1 = {call} ]; then {action}; fi\nexec '{}' \"$@\"", env!("CARGO"));
        let cargo = project.program("failing-cargo", &script);
        project = project.var("CARGO", cargo);
        project.cli(arguments).exits(2).says(message);
    }
}
