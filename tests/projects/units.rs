//! Libraries and modules that are for some GPUs only, and separate compilation.

use crate::support::{CALLER, Cuda, Outcome, Project, command, cuobjdump_images};

const NEEDS_80: &str = r#"
extern "C" __global__ void wait_for_copies() { asm volatile("cp.async.wait_all;"); }
"#;

const NEEDS_90A: &str = r#"
extern "C" __global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }
extern "C" int hopper_answer(int launch) { if (launch) fence<<<1, 128>>>(); return 90; }
"#;

#[test]
fn a_floor_leaves_lower_archs_out_and_keeps_the_gpus_above_it() {
    let units = "modules.all = { sources = 'cuda/*.cu', exclude = 'cuda/new*' }\n\
                 modules.new = { sources = 'cuda/new.cu', min-arch = '80' }";
    let project = Project::new(&format!("archs = ['75', '90']\ngpus = ['T4', 'A100']\n{units}"));
    project.write("cuda/new.cu", NEEDS_80).script().succeeds();
    assert_eq!(
        cuobjdump_images(&project.out_dir.join("new/new.fatbin")),
        ["compute_80", "compute_90", "sm_90"]
    );
    assert_eq!(
        cuobjdump_images(&project.out_dir.join("all/k.fatbin")),
        ["compute_75", "compute_90", "sm_75", "sm_90"]
    );
    assert!(!project.out_dir.join("all/new.fatbin").exists());
}

#[test]
fn cfgs_and_generated_code_say_which_optional_units_are_there() {
    let units = "libs.kernels.sources = 'cuda/k.cu'\n\
                 libs.hopper-only = { sources = 'cuda/hopper.cu', only = ['90a'], optional = true }\n\
                 modules.future = { sources = 'cuda/k.cu', toolkit = '>=99', optional = true }";
    let project = Project::new(&format!("archs = ['80', '90']\n{units}"))
        .var("NVCC", Cuda::at_least((12, 0)).nvcc);
    project.write("cuda/hopper.cu", NEEDS_90A).write(
        "src/main.rs",
        r#"#![deny(warnings)]
        mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        #[cfg(fatbin_unit = "hopper-only")]
        extern "C" { fn hopper_answer(launch: i32) -> i32; }
        fn main() {
            #[cfg(fatbin_unit = "hopper-only")]
            println!("linked {}", unsafe { hopper_answer(0) });
            let hopper = cuda::hopper_only::coverage();
            println!("runs on {:?}, fence {}", hopper.gpus(), hopper.has_kernel((9, 0), "fence"));
            println!("future {} {}", cfg!(fatbin_unit = "future"), cuda::future::files().len());
        }"#,
    );
    project
        .cargo("run")
        .succeeds()
        .says("linked 90")
        .says("runs on [(9, 0)], fence true")
        .says("future false 0");
    let project = project.var("FATBIN_ARCHS", "80");
    project.cargo("run").succeeds().never_says("linked").says("runs on [], fence false");
}

#[test]
fn a_unit_that_is_not_optional_is_built_whatever_the_list_but_needs_its_toolkit() {
    let project =
        Project::new("archs = ['80']\nlibs.hopper = { sources = 'hopper.cu', only = ['90a'] }");
    let project = project.var("NVCC", Cuda::at_least((12, 0)).nvcc);
    project.write("hopper.cu", NEEDS_90A).script().succeeds().says("every unit exempts it");
    assert_eq!(cuobjdump_images(&project.out_dir.join("libhopper.a")), ["sm_90a"]);
    project
        .edit("Cargo.toml", "only", "toolkit = '>=99', only")
        .script()
        .fails("toolkit-not-found")
        .says("optional = true");
}

const CALLS_TWICE: &str = r#"
extern __device__ int twice(int);
static __global__ void fill(int *out) { *out = twice(*out); }
extern "C" int answer(int *out) { if (out) fill<<<1, 1>>>(out); return 42; }
"#;

const TWICE: &str = "__device__ int twice(int value) { return 2 * value; }";

#[test]
fn rdc_links_device_code_across_files() {
    let unit = "[package.metadata.cuda.libs.kernels]\nsources = 'cuda/*.cu'\nrequire-kernels = { fill = 75 }\nrdc = false";
    let project = Project::new(&format!("archs = ['compute_75', '80']\n{unit}"));
    project
        .write("cuda/k.cu", CALLS_TWICE)
        .write("cuda/twice.cu", TWICE)
        .write("src/main.rs", CALLER);
    project.script().fails("ptx-invalid").says("twice").says("`rdc = true`");
    project
        .edit("Cargo.toml", "rdc = false", "rdc = true")
        .cargo("run")
        .succeeds()
        .says("answer 42");
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_75", "compute_80", "sm_80"]);
    project
        .write("cuda/twice.cu", "")
        .script()
        .fails("compile-failed")
        .says("device link")
        .says("twice");
    // With PTX alone, nvlink itself would not notice.
    project.var("FATBIN_ARCHS", "compute_80").script().fails("compile-failed").says("device link");
}

#[test]
fn several_device_links_share_a_program_and_one_may_launch_from_the_device() {
    let units = "libs.kernels = { sources = 'cuda/*.cu', rdc = true }\nlibs.nested = { sources = 'nested.cu', rdc = true }";
    let project = Project::new(&format!("archs = ['compute_75', '80']\n{units}"));
    let nested = "__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }\n\
                  extern \"C\" int nested(int *launch) { if (launch) parent<<<1, 1>>>(); return 1; }";
    project
        .write("cuda/k.cu", CALLS_TWICE)
        .write("cuda/twice.cu", TWICE)
        .write("nested.cu", nested);
    let both = CALLER.replace("{ fn answer", "{ fn nested(launch: *mut i32) -> i32; fn answer");
    project.write(
        "src/main.rs",
        &both.replace("{ answer(", "{ nested(std::ptr::null_mut()) + answer("),
    );
    project.cargo("run").succeeds().says("answer 43");
}

#[test]
fn an_input_of_the_device_link_that_lacks_an_arch_is_an_error() {
    let project = Project::with_lib(
        "archs = ['80', '90']\nlibs.kernels.rdc = true\nlibs.kernels.flags = ['-Xnvlink=old.o']",
    );
    project.write("old.cu", "__global__ void old() {}");
    let mut nvcc = command(&Cuda::under_test().nvcc);
    nvcc.args(["-dc", "-gencode=arch=compute_80,code=sm_80", "old.cu"]);
    Outcome::of(nvcc.current_dir(&project.dir)).succeeds();
    let refusal = project.script().fails("coverage-gap").says("not found").says("sm_90");
    assert!(
        refusal
            .stdout
            .lines()
            .any(|line| line.starts_with("cargo::rerun-if-changed") && line.ends_with("/old.o"))
    );
}

#[test]
fn skipping_needs_no_toolkit_and_its_placeholders_fail_loudly() {
    let table =
        "archs = ['80']\nlibs.kernels.sources = 'cuda/k.cu'\nmodules.ops.sources = 'cuda/k.cu'";
    let project = Project::new(table).var("NVCC", "/no/such/nvcc").var("DOCS_RS", "1");
    let loader = r#"mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() { assert!(cfg!(fatbin_unit = "ops") && !cuda::ops::K.coverage().runs_on((8, 0))); cuda::ops::K.bytes(); }"#;
    project.write("src/main.rs", loader).cargo("doc").succeeds().says("DOCS_RS was set");

    let project = project.var("DOCS_RS", "").var("FATBIN_SKIP", "1");
    project
        .cargo("run")
        .exits(101)
        .says("panicked")
        .says("not compiled, because the variable FATBIN_SKIP was set");
    project.write("src/main.rs", CALLER).cargo("build").exits(101).says("answer");
    project.edit("Cargo.toml", "'80'", "'8'").script().fails("arch-invalid");
    project.edit("Cargo.toml", "'8'", "'80'");
    project.var("FATBIN_SKIP", "0").script().fails("toolkit-not-found");
}
