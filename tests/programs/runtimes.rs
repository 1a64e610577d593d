//! A program has one CUDA runtime.

use std::path::Path;

use crate::support::{Cuda, Project};
use crate::{LIBRARY, Program, caller, other_tools_script};

/// Its function returns the runtime's version. CUDA 12 has `cudaGetDeviceProperties` under another
/// symbol than CUDA 13, so a linker takes in both runtimes.
fn reports_runtime(name: &str) -> String {
    format!(
        "static __global__ void fill(cudaDeviceProp *out) {{ out->major = 1; }}
         extern \"C\" int {name}(cudaDeviceProp *out) {{
             int version = 0;
             if (out && !cudaGetDeviceProperties(out, 0)) fill<<<1, 1>>>(out);
             cudaRuntimeGetVersion(&version);
             return version;
         }}"
    )
}

/// An application that has a library of its own, as its dependency `ops` has. Both choose from PATH.
fn two_toolkits(own: &str, dependency: &str, more: &str) -> Program {
    let bins =
        [own, dependency].map(|it| Cuda::install(it).nvcc.parent().map(Path::to_owned).unwrap());
    let path = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(bins.into_iter().chain(std::env::split_paths(&path))).unwrap();
    let table = |release| format!("archs = ['80']\ntoolkit = '{release}'\n{more}\n{LIBRARY}");
    let program = Program::new(&table(own)).var("NVCC", "").var("PATH", path);
    let main = "fn main() { println!(\"{} {:?}\", run(), middle::run()); }";
    let plugin = "#[no_mangle] pub extern \"C\" fn go() -> i32 { run() + middle::run()[0] }";
    program.app.write("cuda/k.cu", &reports_runtime("own"));
    program
        .app
        .write("src/main.rs", &(caller("own") + main))
        .write("examples/plugin.rs", &(caller("own") + plugin));
    program.with("ops", &table(dependency), &[("cuda/k.cu", &reports_runtime("ops"))])
}

#[test]
#[ignore = "needs micromamba, for CUDA 12; .ci/run has it"]
fn two_major_versions_are_refused_by_name_and_not_by_a_flood_of_symbols() {
    let program = two_toolkits("13.0", "12.9", "");
    program.is_refused(&["error[crate-conflict]", "runtime", "CUDA 12.9", "CUDA 13.0", "NVCC"]);
    let (app, ops) = (&program.app.name, program.package("ops"));
    let explained = program.app.cli("verify").exits(1).fails("crate-conflict");
    explained.says(&format!(
        "`{app}` was compiled with CUDA 13.0, and `{ops}` links the runtime of CUDA 12.9"
    ));
    two_toolkits("12.9", "13.0", "cudart = 'shared'").is_refused(&[
        "error[crate-conflict]",
        "CUDA 12.9",
        "CUDA 13.0",
    ]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_code_is_refused_an_older_runtime() {
    let program = two_toolkits("13.0", "13.5", "");
    program.is_refused(&["compiled with CUDA 13.5 is linked to the static runtime of CUDA 13.0"]);
    let explained = program.app.cli("verify").exits(1).fails("crate-conflict");
    explained.says(&format!("`{}` was compiled with CUDA 13.5", program.package("ops")));
}

#[test]
fn another_tools_archive_is_refused_an_older_runtime_whoever_links_its_own() {
    let table = "archs = ['80']\ntoolkit = '13.5'";
    let program = two_toolkits("13.0", "13.5", "").with(
        "ops",
        table,
        &[("build.rs", &other_tools_script(""))],
    );
    program
        .app
        .cargo("build")
        .exits(101)
        .says("compiled with CUDA 13.5 is linked to the static runtime");
}

#[test]
fn a_packages_own_folder_of_libraries_may_not_hold_an_older_runtime() {
    let with = |nvcc, runtime| {
        let folder = Cuda::install(runtime).nvcc.ancestors().nth(2).unwrap().join("lib");
        let project = Project::with_lib("archs = ['80']").var("NVCC", Cuda::install(nvcc).nvcc);
        project.var("FATBIN_LIBRARY_DIR", folder).script()
    };
    with("13.5", "13.0")
        .fails("toolkit-not-found")
        .says("CUDA 13.5 cannot be linked to the runtime of CUDA 13.0");
    with("13.0", "13.5").succeeds();
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_code_runs_on_a_newer_runtime_of_its_major_version() {
    let program = two_toolkits("13.5", "13.0", "");
    program.links();
    program.app.cargo("run").succeeds().says("13050 [13050]");
    program.app.cli("verify --deny-warnings").exits(0);
}
