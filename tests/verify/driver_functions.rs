//! Functions of the driver that are newer than the driver.

use std::collections::BTreeMap;
use std::fs;

use crate::json;
use crate::packages::add_library;
use crate::scratch::{Scratch, embedded_record};
use crate::support::{CALLER, Cuda, KERNEL, Outcome, Project, ROOT, command, fake_driver};

/// `cuStreamGetDevResource` came with CUDA 13.1.
const CALL: &str = r#"
#include <cuda.h>
extern "C" int ask() { return cuStreamGetDevResource(0, 0, CU_DEV_RESOURCE_TYPE_SM); }
"#;
const TABLE: &str = "archs = ['80']\nmin-driver = '13.0'";

/// The wheels have no stub of the driver, so the package links a stand-in with these functions.
fn project(table: &str, functions: &str) -> (Project, Scratch) {
    let driver = Scratch::new();
    let source: String = functions.split(' ').map(|it| format!("int {it}() {{}}\n")).collect();
    driver.stand_in("libcuda.so.1", &source, "");
    let project = Project::new(table).var("NVCC", Cuda::install("13.5").nvcc);
    (project.var("LIBRARY_PATH", driver.at("")).var("LD_LIBRARY_PATH", driver.at("")), driver)
}

fn with_lib(keys: &str, functions: &str) -> (Project, Scratch) {
    project(&format!("{keys}\nlibs.kernels.sources = ['cuda/*.cu']"), functions)
}

fn oldest_driver(outcome: &Outcome) -> String {
    json(outcome)["files"][0]["gpus"][0]["oldest_driver"].as_str().unwrap().to_owned()
}

#[test]
fn a_call_that_is_newer_than_min_driver_fails_the_build_and_counts_everywhere() {
    let keys = format!("{TABLE}\nlink = ['cuda']\nflags = ['--default-stream=per-thread']");
    let (project, _driver) = with_lib(&keys, "cuStreamGetDevResource_ptsz");
    project.write("cuda/k.cu", &format!("{KERNEL}{CALL}"));
    let main = r#"
        include!(concat!(env!("OUT_DIR"), "/fatbin.rs"));
        extern "C" { fn ask() -> i32; }
        fn main() { unsafe { ask() }; println!("{:?}", kernels::coverage().oldest_driver((8, 0))); }"#;
    let refusal = project.write("src/main.rs", main).cargo("build").fails("driver-too-old");
    let refusal = refusal.says("`cuda/k.cu`").says("`cuStreamGetDevResource_ptsz`");
    let needs = refusal.says("Cargo.toml:8").between("set `min-driver = \"", "\"");
    assert_eq!(needs, "13.1");

    project.edit("Cargo.toml", "13.0", &needs).cargo("run").succeeds().says("Some((13, 1))");
    assert_eq!(oldest_driver(&project.cli("verify --deny-warnings --json").exits(0)), "13.1");
    let too_old = project.cli("verify --driver 13.0").exits(1);
    too_old.says("`cuda/k.cu` of `kernels` calls `cuStreamGetDevResource_ptsz`");
    let path = project.executable().display().to_string();
    for command in ["verify", "doctor"] {
        project.cli(&format!("{command} {path} --gpu 8.0 --driver 13.1")).exits(0);
        let outcome = project.cli(&format!("{command} {path} --gpu 8.0 --driver 13.0 --json"));
        assert_eq!(oldest_driver(&outcome.exits(1)), "13.1");
    }
}

#[test]
fn host_only_libraries_and_this_machines_driver_are_held_to_it() {
    let (project, _driver) = with_lib(TABLE, "cuInit");
    project.write("cuda/k.cu", CALL).script().fails("driver-too-old").says("CUDA 13.1");
    project.edit("Cargo.toml", "min-driver = '13.0'", "").script().succeeds();
    let project = project.var("FATBIN_GPUS", "8.0").var("FATBIN_DRIVER", "13.0");
    project.script().fails("driver-too-old").says("the machine that builds");
}

#[test]
fn a_weak_reference_and_a_function_of_the_packages_own_need_no_driver() {
    let (project, _driver) = with_lib(TABLE, "cuInit");
    let call = "extern \"C\" int cuStreamGetDevResource() WEAK; int ask() { return cuStreamGetDevResource(); }";
    project.write("cuda/ask.cu", &call.replace("WEAK", "__attribute__((weak))"));
    project.script().succeeds();
    project.write("cuda/ask.cu", &call.replace("WEAK", "")).script().fails("driver-too-old");
    project.write("cuda/own.cu", "extern \"C\" int cuStreamGetDevResource() { return 0; }");
    project.script().succeeds();
}

#[test]
fn what_another_tool_built_is_held_to_it() {
    let (project, _driver) = project(TABLE, "cuInit");
    let script = r#"fn main() -> Result<(), fatbin::Error> {
        let plan = fatbin::Build::new().plan()?.unwrap();
        let object = std::env::var("OUT_DIR").unwrap() + "/k.o";
        let mut nvcc = std::process::Command::new(plan.nvcc());
        nvcc.args(plan.gencode_flags()).args(["-c", "cuda/k.cu", "-o", &object]).status().unwrap();
        plan.verify(object)
    }"#;
    project.write("cuda/k.cu", &format!("{KERNEL}{CALL}")).write("build.rs", script);
    project.cargo("build").fails("driver-too-old").says("`cuStreamGetDevResource`");
}

#[test]
fn a_call_from_rust_fails_verify_and_the_test_check() {
    let (project, _driver) =
        with_lib(&format!("{TABLE}\nlink = ['cuda']"), "cuStreamGetDevResource");
    let main = CALLER.replace("{ fn answer", "{ fn cuStreamGetDevResource() -> i32; fn answer");
    project.write("src/main.rs", &main.replace("unsafe {", "unsafe { cuStreamGetDevResource() +"));
    project.cli("verify").exits(1).says("calls `cuStreamGetDevResource`").says("CUDA 13.1");

    let dependency = format!("[dev-dependencies]\nfatbin.path = '{ROOT}'\n[workspace]");
    let name = &project.name;
    let test =
        format!("#[test] fn t() {{ fatbin::assert_covered!(env!(\"CARGO_BIN_EXE_{name}\")); }}");
    project.edit("Cargo.toml", "[workspace]", &dependency).write("tests/gpus.rs", &test);
    project.cargo("test --test gpus").exits(101).says("error[driver-too-old]");
    project.edit("Cargo.toml", "13.0", "13.1").cargo("test --test gpus").succeeds();
}

#[test]
fn a_record_without_containers_counts_between_crates_and_at_start_up() {
    let (project, _driver) = project("", "cuInit");
    let helper = add_library(&project, "helper", "archs = ['80']");
    project.table(&format!("{TABLE}\n[dependencies]\n{helper}"));
    project.edit("helper/Cargo.toml", "[package]", "[package]\nlinks = 'helper'");
    project.write("helper/cuda/k.cu", CALL).write("helper/src/lib.rs", "");
    project.write("src/main.rs", "use helper as _; fn main() {}");
    project
        .cargo("build")
        .exits(101)
        .says("error[driver-too-old]")
        .says("`cuStreamGetDevResource`");

    let dependency = format!("path = '{ROOT}'\ndefault-features = false\nfeatures = ['driver']");
    project.table(&format!(
        "archs = ['80']\nlibs.host.sources = ['cuda/k.cu']\n[dependencies.fatbin]\n{dependency}"
    ));
    let main =
        r#"fn main() { println!("{:?}", fatbin::check_gpus!().map_err(|it| it.to_string())) }"#;
    project.write("cuda/k.cu", CALL).write("src/main.rs", main).cargo("build").succeeds();
    let folder = fake_driver(&project);
    let with = |version: &str| {
        let mut program = command(project.executable());
        Outcome::of(
            program.env("LD_LIBRARY_PATH", &folder).env("GPUS", "75").env("VERSION", version),
        )
    };
    with("13000").says("CUDA 13.1 is needed");
    with("13010").says("Ok(())");
}

#[test]
fn a_file_is_held_to_the_calls_that_it_cannot_load_without_and_to_those_of_its_record() {
    let scratch = Scratch::new();
    scratch.stand_in("libcuda.so.1", "int cuCtxCreate_v4() {} int cuFuture() {}", "");
    let needs = |source: &str, flags: &str| {
        scratch.with_kernel("a.so", source, &format!("-shared {flags}"));
        oldest_driver(&scratch.cli("verify a.so --gpu 9.0 --json").exits(0))
    };
    let call = "int f() { return cuCtxCreate_v4() + cuFuture(); }";
    assert_eq!(needs(call, "libcuda.so.1 -Wl,-z,now"), "12.5");
    scratch.sh("mkdir env; cp a.so env");
    let in_folder = scratch.cli("doctor env --gpu 9.0 --driver 12.2").exits(1);
    in_folder.says("needs a driver for CUDA 12.5").says("undefined symbol: cuCtxCreate_v4");

    assert_eq!(needs(call, "libcuda.so.1 -Wl,-z,lazy"), "12.0");
    assert_eq!(needs(call, "-Wl,-z,now"), "12.0");
    let weak = format!("int cuCtxCreate_v4() __attribute__((weak)); {call}");
    assert_eq!(needs(&weak, "libcuda.so.1 -Wl,-z,now"), "12.0");
    let record = embedded_record(
        "+driver-function 14.1 cuFuture k.cu\n+driver-function 15.0 cuDropped k.cu\n",
    );
    assert_eq!(needs(&(record + call), "libcuda.so.1 -Wl,-z,lazy"), "14.1");
}

#[test]
fn the_built_in_versions_are_those_of_the_toolkits_headers() {
    let table = fs::read_to_string(format!("{ROOT}/src/arch/driver-functions.txt")).unwrap();
    let lines = table.lines().map(|line| line.split_once(' ').unwrap());
    let mut known: BTreeMap<&str, &str> =
        lines.flat_map(|(release, all)| all.split(' ').map(move |it| (it, release))).collect();
    // Only the headers have these, and an unsuffixed symbol keeps its first signature.
    known.extend([
        ("cuMemAlloc_v2", "3.2"),
        ("cuCtxCreate", "2.0"),
        ("cuMemcpyHtoD_v2_ptds", "3.2"),
    ]);
    let call =
        |symbol: &&str| format!("int {symbol}(); int call_{symbol}() {{ return {symbol}(); }}\n");
    let (project, _driver) = with_lib("archs = ['80']", "cuInit");
    let source = format!("extern \"C\" {{ {} }}", known.keys().map(call).collect::<String>());
    project.write("cuda/calls.cu", &source).script().succeeds();
    let record = fs::read_to_string(project.out_dir.join("fatbin.record")).unwrap();
    let recorded = record.lines().filter_map(|line| line.strip_prefix("+driver-function "));
    let words = recorded.map(|line| line.split(' ').collect::<Vec<_>>());
    assert_eq!(words.map(|words| (words[1], words[0])).collect::<BTreeMap<_, _>>(), known);
}
