//! Bindings, on the package in tests/bindings.

use std::fs;
use std::path::Path;

use crate::support::{Cuda, Outcome, Project, ROOT};

/// A copy of that package. With `units`, it has only those, and no dependency.
fn package(units: Option<&str>) -> Project {
    let (project, from) = (Project::new(""), Path::new(ROOT).join("tests/bindings"));
    fs::remove_file(project.dir.join("cuda/k.cu")).unwrap();
    let files =
        walkdir::WalkDir::new(&from).into_iter().filter_entry(|it| it.file_name() != "target");
    for file in files.map(Result::unwrap).filter(|it| it.file_type().is_file()) {
        let path = file.path().strip_prefix(&from).unwrap().to_str().unwrap();
        project.write(path, &fs::read_to_string(file.path()).unwrap());
    }
    match units {
        Some(units) => {
            project.table(&format!("archs = ['75', '80']\n{units}")).write("src/lib.rs", "")
        }
        None => project.edit("Cargo.toml", "../..", ROOT),
    };
    project
}

const OPS: &str = "modules.ops = { sources = ['ops/*.cu'], bindings = 'src/ops.rs' }";
const ZOO: &str = "modules.zoo = { sources = ['zoo/*.cu'], bindings = 'src/zoo.rs' }";
const LIBRARY: &str = "libs.kernels = { sources = ['cuda/*.cu'], bindings = 'src/kernels.rs' }";

fn for_archs(project: &Project, archs: &str) -> Outcome {
    Outcome::of(project.script_command().env("FATBIN_ARCHS", archs))
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_the_committed_files_are_what_the_command_writes_and_a_wrong_call_does_not_compile() {
    let project = package(None);
    let committed = fs::read_to_string(project.dir.join("src/zoo.rs")).unwrap();
    project.write("src/zoo.rs", &committed.replace("pub struct Inner", "struct Inner"));
    let checked = project.cli("bindings --check").exits(1).says("src/ops.rs is up to date");
    checked
        .says("src/kernels.rs is up to date")
        .says("`src/zoo.rs` does not match")
        .says("`forms_union` is not declared");
    fs::remove_file(project.dir.join("src/zoo.rs")).unwrap();
    project.cli("bindings").succeeds().says("wrote src/zoo.rs: 28 kernels").never_says("error");
    assert!(fs::read_to_string(project.dir.join("src/zoo.rs")).unwrap() == committed);
    // The repository's own settings are not those of users.
    let mut rustfmt = std::process::Command::new("rustfmt");
    rustfmt.args(["--check", "--edition=2024", "--config=use_small_heuristics=Default"]);
    Outcome::of(rustfmt.arg(project.dir.join("src/zoo.rs"))).succeeds();
    project.cargo("run --bin zoo").succeeds().says("all is well").never_says("warning");

    let calls = [
        ("sim.stepp(s, c, v, v, todo!())", "no method named `stepp`"),
        (
            "sim.scale::<f64>(s, c, std::ptr::null_mut(), 2.0, 1)",
            "there is no kernel `scale` for `f64`",
        ),
        ("sim.scale::<f32>(s, c, &mut *v, 2.0_f64, 1)", "expected `f32`, found `f64`"),
        ("sim.scale::<f32>(s, c, &mut *v, 2.0)", "takes 5 arguments but 4"),
        ("sim.scale::<f32>(s, c, &*v, 2.0, 1)", "Writable` is not satisfied"),
        ("sim.energy(s, c, &*v, std::ptr::null_mut(), 1)", "Element == float4"),
    ];
    let signature =
        "sim: &nbody::ops::Sim, s: &CudaStream, c: LaunchConfig, v: &mut CudaSlice<f32>";
    let functions = calls
        .iter()
        .zip(0..)
        .map(|((call, _), at)| format!("fn f{at}({signature}) {{ unsafe {{ {call} }}; }}\n"));
    project.write(
        "src/main.rs",
        &format!("use cudarc::driver::*;\n{}fn main() {{}}", String::from_iter(functions)),
    );
    calls
        .iter()
        .fold(project.cargo("build --bin nbody").exits(101), |built, (_, error)| built.says(error));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_any_change_to_a_signature_is_stale_and_an_edit_to_a_body_is_not() {
    let project = package(Some(&format!("{OPS}\n{LIBRARY}")));
    fs::remove_file(project.dir.join("cuda/misread.cu")).unwrap();
    project.edit("cuda/forms.cu", "(*Callback)(int)", "(*Callback)(float)");
    project
        .edit("ops/sim.cu", "smooth(const float *in", "smooth(const int *in")
        .edit("ops/sim.cu", "float4 *pos, float4 *vel", "float4 *vel, float4 *pos")
        .edit("ops/sim.cu", "float *sum, unsigned n", "float *sum, unsigned n, int more")
        .edit(
            "ops/sim.cu",
            "template __global__ void scale<float>(float *, float, unsigned);",
            "__global__ void extra() {}",
        )
        .edit("ops/sim.cu", "float TAPS[9];", "float WEIGHTS[9];\n#define TAPS WEIGHTS")
        .edit("ops/params.h", "unsigned n", "int n")
        .edit("cuda/hist.cu", "float lo, hi", "float hi, lo")
        .edit(
            "cuda/hist.cu",
            "launch_clamp(float *x, uint32_t n",
            "launch_clamp(float *x, size_t n",
        );
    let notes = [
        "was in sim: kernel smooth(in: *const f32,",
        "now in sim: kernel smooth(in: *const i32,",
        "now in sim: kernel step(vel: *mut float4, pos:",
        "n: u32, more: i32)",
        "gone in sim: kernel scale<f32>",
        "new in sim: kernel extra()",
        "gone in sim: variable TAPS",
        "softening: f32 @4, n: i32 @8",
        "now: struct Range(12, 4) { hi: f32 @0, lo: f32 @4",
        "now: function launch_clamp(x: *mut f32, n: usize,",
        "more: Pair, arg3: *const fn_f32_to_i32,",
        "gone: function misread_pointer",
    ];
    notes
        .iter()
        .fold(for_archs(&project, "80").fails("bindings-stale"), |built, note| built.says(note));

    let project = package(Some(ZOO));
    project
        .edit("zoo/types.cu", "(node ? node->value : 10)", "1")
        .edit("zoo/types.cu", "derived.get()", "derived.first")
        .edit(
            "zoo/families.cu",
            "(const Inner *) {}",
            "(const Inner *arg0) { if (arg0->weights[7]) __trap(); }",
        );
    project.script().succeeds().never_says("warning");
    project.edit("zoo/types.cu", "a : 3, b : 5", "a : 5, b : 3").edit(
        "zoo/types.cu",
        "union { int i; float f; }; }",
        "union { int i; unsigned f; }; }",
    );
    for_archs(&project, "80")
        .fails("bindings-stale")
        .says("{ a: i32 : 5, b: i32 : 3 }")
        .says("{ i: i32, f: u32 }");
    project.edit(
        "zoo/families.cu",
        "struct Result { float value; };",
        "struct Result { float value, more[__CUDA_ARCH__ / 100]; };",
    );
    project
        .script()
        .fails("bindings-stale")
        .says("struct Result of `zoo/families.cu` differs between archs");
}

#[test]
fn a_librarys_type_that_can_no_longer_be_read_is_stale_wherever_the_toolkits_headers_are_named() {
    let project = package(Some(LIBRARY));
    let headers = Cuda::under_test().nvcc.with_file_name("../include");
    let project = project.var("NVCC_PREPEND_FLAGS", format!("-I{}", headers.display()));
    project.edit("cuda/forms.cu", "{ Status last; }", "{ decltype(1) first; Status last; }");
    let refusal = for_archs(&project, "75").fails("bindings-stale");
    refusal.says("gone: struct device_info(4, 4)").never_says("cudaError");
}

#[test]
fn a_fallback_must_have_the_types_of_the_real_sources() {
    let optional = ", min-arch = '80', optional = true, fallback-sources = 'stubs.cu' }";
    let project = package(Some(&LIBRARY.replace(" }", optional)));
    project.write("stubs.cu", "extern \"C\" int declared_first(int) { return 0; }\nextern \"C\" int run_f32(double) { return 0; }");
    let refusal = for_archs(&project, "75").fails("bindings-stale").says("the fallback sources");
    refusal
        .says("now: function run_f32(arg0: f64)")
        .never_says("declared_first")
        .never_says("gone");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_one_file_serves_other_toolkits_and_lists_and_plain_nvcc_calls() {
    let units = format!("{ZOO}\n{LIBRARY}");
    let on = |release| package(Some(&units)).var("NVCC", Cuda::install(release).nvcc);
    for_archs(&on("12.4").var("FATBIN_PLAIN", "1"), "75").succeeds().never_says("warning");
    for_archs(&on("13.5"), "120").succeeds().never_says("warning");
}

#[test]
fn prebuilt_files_are_checked_without_a_toolkit_and_other_files_are_never_overwritten() {
    let keys = ", prebuilt = 'prebuilt', launch.scale = { min-arch = '80' } }";
    let project = package(Some(&OPS.replace(" }", keys)));
    project.write("src/main.rs", "fn main() {}");
    fs::remove_dir_all(project.dir.join("src/bin")).unwrap();
    project.cli("prebuild").succeeds();
    project.edit("Cargo.toml", "src/ops.rs", "src/main.rs");
    project.cli("bindings").fails("config-invalid").says("`src/main.rs` was not written by");
    // Without cudarc, the file needs no dependency.
    project.edit("Cargo.toml", "src/main.rs", "src/ops.rs").cli("bindings").succeeds();
    let project = project.var("NVCC", "/no/such/nvcc");
    project.write(
        "src/main.rs",
        "mod ops;
        mod cuda { include!(concat!(env!(\"OUT_DIR\"), \"/fatbin.rs\")); }
        use ops::Kernel;
        const FITS: bool = cuda::ops::coverage().has_kernel((8, 0), \"scale<float>\") && !cuda::ops::SIM.bytes().is_empty();
        fn main() {
            let mut scale = ops::sim::ScaleF32 { x: std::ptr::null_mut(), k: 2.0, n: 7 };
            let n = unsafe { *scale.pointers()[2].cast::<u32>() };
            println!(\"{FITS} {} {n}\", ops::sim::ScaleF32::ID.symbol());
            let kernels = [ops::sim::ScaleF32::ID, ops::sim::Step::ID];
            println!(\"{:?}\", kernels.map(|it| cuda::ops::listed_gpus(it.symbol())));
        }",
    );
    let ran = project.cargo("run").succeeds().says("true _Z5scaleIfEvPT_fj 7");
    ran.says("[[(8, 0)], [(7, 5), (8, 0)]]").never_says("warning");
    project.edit("src/ops.rs", "kernel smooth(in: *const f32", "kernel smooth(in: *const u32");
    project.script().fails("bindings-stale").says("smooth");
}
