//! Several crates: inheritance, packaging, vendoring, and two users of fatbin in one program.

use crate::support::{CALLER, Cuda, KERNEL, Project, ROOT, cuobjdump_images};

/// Writes a library crate with a library `kernels` whose function is `name`.
fn add_crate(project: &Project, folder: &str, name: &str, table: &str) {
    let manifest = format!(
        "[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n\
         [build-dependencies]\nfatbin = {{ path = '{ROOT}', version = '0' }}\n\
         [package.metadata.cuda]\n{table}\nlibs.kernels.sources = 'cuda/k.cu'\n"
    );
    project.write(&format!("{folder}/Cargo.toml"), &manifest);
    project.write(&format!("{folder}/build.rs"), "fn main() { fatbin::build() }");
    let source = KERNEL
        .replace("__global__", "static __global__")
        .replace("answer", &format!("{name}_answer"));
    project.write(&format!("{folder}/cuda/k.cu"), &source.replace("42", "1"));
    let library = format!(
        "extern \"C\" {{ fn {name}_answer(out: *mut i32) -> i32; }}\n\
         pub fn call() -> i32 {{ unsafe {{ {name}_answer(std::ptr::null_mut()) }} }}"
    );
    project.write(&format!("{folder}/src/lib.rs"), &library);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_members_inherit_one_list_and_their_libraries_of_one_name_share_an_executable() {
    let rest = "[dependencies]\nleft.path = 'left'\nright.path = 'right'\n[workspace.metadata.cuda]\narchs = ['80']";
    let project =
        Project::new(&format!("workspace = true\nlibs.kernels.sources = 'cuda/k.cu'\n{rest}"));
    add_crate(&project, "left", "left", "workspace = true");
    add_crate(&project, "right", "right", "workspace = true\nlibs.kernels.rdc = true");
    project.write(
        "src/main.rs",
        &CALLER.replace("unsafe {", "left::call() + right::call() + unsafe {"),
    );
    project.cargo("run").succeeds().says("answer 44");
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_80", "sm_80"]);

    project.edit("Cargo.toml", "['80']", "['86']").cargo("build").succeeds();
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_86", "sm_86"]);
}

#[test]
fn cargo_package_is_stopped_where_it_would_lose_the_workspaces_table() {
    let rest = "[dependencies]\npacked.path = 'packed'\n[workspace.metadata.cuda]\narchs = ['80']";
    let project = Project::with_lib(&format!("workspace = true\n{rest}\n[package.metadata.other]"));
    add_crate(&project, "packed", "packed", "workspace = true");
    let packaged =
        project.cargo(&format!("package -p packed --config patch.crates-io.fatbin.path='{ROOT}'"));
    packaged.fails("config-invalid").says("`cargo package` does not copy the workspace's table");
}

#[test]
fn the_end_users_list_reaches_a_vendored_dependency() {
    // Cargo hides a vendored crate's warnings, and `cargo metadata` fails inside one.
    let project = Project::new(
        "archs = ['80']\n[dependencies]\nvendored = { version = '1', registry = 'theirs' }",
    );
    add_crate(
        &project,
        "vendor/vendored",
        "vendored",
        "archs = ['75', '999']\ngpus = ['T4']\nmin-driver = '9.0'",
    );
    project
        .write("vendor/vendored/.cargo-checksum.json", r#"{"files":{}}"#)
        .write("vendor/vendored/Cargo.toml.orig", "");
    let config = format!(
        "registries.theirs.index = 'file:///theirs'\npatch.crates-io.fatbin.path = '{ROOT}'\n\
         source.theirs = {{ registry = 'file:///theirs', replace-with = 'vendor' }}\nsource.vendor.directory = 'vendor'\n"
    );
    project.edit("vendor/vendored/Cargo.toml", &format!("path = '{ROOT}', "), "");
    project.write(".cargo/config.toml", &config).write("build.rs", "fn main() {}");
    project.write("src/main.rs", "fn main() { println!(\"called {}\", vendored::call()); }");
    project
        .cargo("build")
        .fails("arch-unsupported")
        .says("if the crate is not yours, set FATBIN_ARCHS");

    project
        .write(".cargo/config.toml", &format!("{config}env.FATBIN_ARCHS = '86'\n"))
        .cargo("run")
        .succeeds()
        .says("called 1");
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_86", "sm_86"]);
}

#[test]
fn a_named_variable_of_another_tool_replaces_the_list_and_is_watched() {
    let project = Project::with_lib("archs = ['80']\narchs-env = ['TORCH_CUDA_ARCH_LIST']");
    let project =
        project.var("NVCC", &Cuda::under_test().nvcc).var("TORCH_CUDA_ARCH_LIST", "7.5 8.6+PTX");
    assert!(
        project.script().succeeds().stdout.contains("rerun-if-env-changed=TORCH_CUDA_ARCH_LIST\n")
    );
    assert_eq!(
        cuobjdump_images(&project.out_dir.join("libkernels.a")),
        ["compute_75", "compute_86", "sm_75", "sm_86"]
    );
}
