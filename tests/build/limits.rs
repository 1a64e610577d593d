//! Kernels at a GPU's limits, and the `launch` table. tests/limit-cases/results.tsv has what an H200 did.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Cuda, Outcome, Project, ROOT, command};

fn source(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join("tests/limit-cases").join(name)).unwrap()
}

/// A library of one of the cases. Its figures are those of one toolkit.
fn case(name: &str, keys: &str, release: &str) -> Project {
    let project = Project::with_lib(keys).var("NVCC", Cuda::install(release).nvcc);
    project.write("cuda/k.cu", &source(&format!("{name}.cu")));
    project
}

fn with_lines<'a>(project: &'a Project, keys: &str, lines: &str) -> &'a Project {
    let table = "[package.metadata.cuda.libs.kernels]\nsources = ['cuda/*.cu']";
    project.table(&format!("{keys}\n{table}\n[package.metadata.cuda.libs.kernels.launch]\n{lines}"))
}

fn library(project: &Project) -> String {
    project.out_dir.join("libkernels.a").display().to_string()
}

/// Prints Rust expressions about the generated code.
fn ask_generated_code(project: &Project, expressions: &str) -> String {
    let generated = project.out_dir.join("fatbin.rs");
    let main =
        format!("include!({generated:?}); fn main() {{ print!(\"{{:?}}\", [{expressions}]); }}");
    let mut rustc = command("rustc");
    rustc.current_dir(&project.write("ask.rs", &main).dir).env("OUT_DIR", &project.out_dir);
    Outcome::of(rustc.args(["--edition=2018", "-Dwarnings", "ask.rs"])).succeeds();
    Outcome::of(&mut command(project.dir.join("ask"))).succeeds().stdout
}

#[test]
fn registers_that_differ_by_arch_are_a_warning_whose_line_settles_it() {
    let archs = "archs = ['90', '120']";
    let project = case("registers", archs, "13.0");
    let warned = project.script().succeeds().says("`stir` at cuda/k.cu:17 does not fit GPU 12.0");
    let warned = warned.says("84 registers").says("at most 640").says("`__launch_bounds__(1024)`");
    let old = project.dir.join("old.a");
    fs::copy(library(&project), &old).unwrap();
    let names =
        "[((9, 0), \"stir\"), ((12, 1), \"_Z4stirPyi\"), ((10, 0), \"stir\"), ((9, 0), \"x\")]";
    let ask =
        |method| format!("{names}.map(|(gpu, name)| kernels::coverage().{method}(gpu, name))");
    assert_eq!(
        ask_generated_code(&project, &format!("{}, {}", ask("max_threads"), ask("max_shared"))),
        "[[Some(1024), Some(640), None, None], [Some(232448), Some(101376), Some(232448), None]]"
    );
    let table = project.cli("inspect --kernels old.a").succeeds().says("sm_90  sm_120  threads");
    table.says("46     84      640-1024*").says("threads: 640 on sm_120, 1024 on sm_90");
    let verify = |words| project.cli(&format!("verify old.a --kernel stir --gpu 9.0,12.0 {words}"));
    verify("--threads 640 --shared 99KiB").succeeds();
    verify("--threads 641").exits(1).says("701").says("at most 640 threads");
    verify("--shared 101377").exits(1).says("at most 101376 bytes");

    let line = warned.between("on every GPU, add `", "`");
    let refusal = with_lines(&project, archs, &line).script().fails("launch-limit");
    refusal.says("Cargo.toml:11:1").says("GPU 12.0").says("640").never_says("warning");
    with_lines(&project, archs, "stir = { threads = 640 }")
        .script()
        .succeeds()
        .never_says("warning");
    project.edit("cuda/k.cu", "void stir", "void __launch_bounds__(1024) stir");
    with_lines(&project, archs, &line).script().succeeds().never_says("warning");
    let diff = project.cli(&format!("diff --json {} old.a", library(&project))).succeeds();
    let changes = serde_json::from_str::<Value>(&diff.stdout).unwrap()["changes"].clone();
    let expected = serde_json::json!({ "file": "", "gpu": "12.0", "change": "fewer-threads",
        "kernel": "stir(unsigned long long*, int)", "from": 1024, "to": 640 });
    assert_eq!((&changes[0], &changes[1]["gpu"]), (&expected, &"12.1".into()));
}

#[test]
fn shared_memory_is_held_to_each_gpu_and_to_the_opt_in() {
    let archs = "archs = ['75', '80']\ngpus = ['8.6', '9.0']";
    let project = case("dynamic-shared", archs, "13.0");
    let warned = project.script().succeeds().says("cuda/k.cu:12 does not fit GPU 7.5 or 8.6");
    let warned = warned.says("on 8.6, the kernel can have at most 101376 bytes").says("131072");
    warned.says("cuda/k.cu:18 needs the opt-in").says("`reverse = { shared = \"128KiB\" }`");
    let line = |line| with_lines(&project, archs, line).script();
    line("'rev*' = { shared = '128 KiB' }").fails("launch-limit").says("GPU 7.5 or 8.6");
    line("reverse = { shared = 0x20000, min-arch = '90' }").succeeds().never_says("warning");
    line("reverse = { shared = '80KB' }").fails("launch-limit").says("`min-arch = \"80\"`");
    line("revers = { threads = 1 }").fails("kernel-missing").says("did you mean `reverse`?");
    for (wrong, complaint) in [
        ("threads = 256", "a kernel name is expected here"),
        ("reverse = 256", "takes a table"),
        ("reverse = {}", "is empty"),
        ("reverse = { threads = 0 }", "number of threads"),
        ("reverse = { shared = '1 page' }", "a size in bytes"),
        ("reverse = { thread = 1 }", "did you mean `threads`?"),
    ] {
        line(wrong).fails("config-invalid").says(complaint);
    }

    // This machine's GPU is held to the table although it is not listed.
    with_lines(&project, archs, "reverse = { shared = '128KiB', min-arch = '90' }");
    let on = |gpus| Outcome::of(project.script_command().env("FATBIN_GPUS", gpus));
    on("12.0").fails("launch-limit").says("the machine that builds");
    // A build for this machine alone is not stopped by a launch that fits another listed GPU.
    with_lines(&project, &format!("{archs}\nprefer-native = true"), "");
    on("7.5").succeeds().says("cuda/k.cu:12 does not fit GPU 7.5");
    project.table("archs = ['75']\nlibs.kernels.sources = ['cuda/*.cu']");
    project.script().fails("launch-limit").says("cuda/k.cu:12 fits no listed GPU");
}

#[test]
fn a_cluster_past_a_gpus_limit_can_never_be_launched() {
    let project = case("cluster-size", "archs = ['90']\ngpus = ['11.0', '12.0']", "13.0");
    let refusal = project.script().fails("launch-limit").says("GPU 11.0 (Jetson Thor)");
    refusal
        .says("at most 8 (error 912)")
        .says("unknown whether a launch of `mark`")
        .says("GPU 12.0");
    project.edit("cuda/k.cu", "(16, 1, 1)", "(4, 4, 4)");
    project.script().fails("launch-limit").says("GPU 9.0, 11.0 or 12.0").says("64 blocks");
    // The table holds a kernel's cluster on this machine too, and `allow` does not excuse it.
    project.edit("cuda/k.cu", "(4, 4, 4)", "(16, 1, 1)");
    with_lines(&project, "archs = ['90']\nallow = ['launch-limit']", "mark = { threads = 32 }");
    let on = |gpus| Outcome::of(project.script_command().env("FATBIN_GPUS", gpus));
    on("11.0").fails("launch-limit").says("at most 8");
    on("13.0").succeeds().says("does not know that GPU's limits");
}

#[test]
fn a_large_stack_is_a_warning_and_one_past_the_limit_is_an_error() {
    let build = |words: u32, archs: &str| {
        let keys = format!(
            "archs = [{archs}]\ndefines = ['WORDS={words}']\nmodules.ops.sources = ['cuda/k.cu']"
        );
        let project = Project::new(&keys).var("NVCC", Cuda::at_least((12, 9)).nvcc);
        project.write("cuda/k.cu", &source("stack-frame.cu"));
        (project.script(), project)
    };
    let (warned, large) = build(65536, "'120'");
    warned.succeeds().says("`count`").says("256 KiB").says("about 64 GiB on the RTX 5090");
    build(262_144, "'80-virtual'").0.fails("launch-limit").says("1048576 bytes").says("512 KiB");
    let (quiet, small) = build(512, "'120'");
    quiet.succeeds().never_says("warning");
    let [old, new] =
        [&small, &large].map(|it| it.out_dir.join("ops/k.fatbin").display().to_string());
    let diff = large.cli(&format!("diff {old} {new}")).succeeds();
    diff.says("more stack: 262144 bytes, was 2048  12.0, 12.1 in count");
}

#[test]
#[ignore = "needs micromamba, for CUDA 12; .ci/run has it"]
fn slow_parameters_over_4_kib_raise_the_oldest_driver() {
    let project = case("parameter-size", "archs = ['80-real']\nmin-driver = '12.0'", "12.4");
    project.script().fails("driver-too-old").says("`look_up`").says("CUDA 12.1 driver");
    project.edit("Cargo.toml", "12.0", "12.1").script().succeeds().never_says("warning");
    let record = fs::read_to_string(project.out_dir.join("fatbin.record")).unwrap();
    assert!(record.contains("\n+large-parameters look_up\n"), "{record}");
    let verify =
        |driver| project.cli(&format!("verify {} --gpu 8.0 --driver {driver}", library(&project)));
    verify("12.0").exits(1).says("`look_up`").says("more than 4 KiB of parameters");
    project.cli(&format!("inspect {}", library(&project))).succeeds().says("CUDA 12.1");
    verify("12.1").succeeds().says("CUDA 12.1");
}

#[test]
#[ignore = "needs micromamba, for CUDA 12; .ci/run has it"]
fn slow_parameters_over_4_kib_raise_the_oldest_driver_of_a_file_too_large_to_open_whole() {
    let keys = "archs = ['80-real']\nmodules.ops.sources = ['cuda/k.cu']";
    let project = Project::new(keys).var("NVCC", Cuda::install("12.4").nvcc);
    let ballast = "__device__ char ballast[1 << 18] = {1};";
    project.write("cuda/k.cu", &format!("{ballast}\n{}", source("parameter-size.cu")));
    project.script().succeeds();
    let container = fs::read(project.out_dir.join("ops/k.fatbin")).unwrap();
    fs::write(project.dir.join("large.fatbin"), container.repeat(257)).unwrap();
    project.cli("verify large.fatbin --gpu 8.0").succeeds().says("CUDA 12.1");
}

#[test]
fn a_parameter_must_have_one_size_in_host_and_device_code() {
    let project = case("struct-layout", "archs = ['80']", "13.0");
    for is_plain in ["0", "1"] {
        let refusal = Outcome::of(project.script_command().env("FATBIN_PLAIN", is_plain));
        let refusal = refusal.fails("launch-limit").says("parameter 1 of `store`");
        refusal.says("`Job` has 16 bytes on the host, and 24 bytes").says("[[no_unique_address]]");
    }
    project.edit("Cargo.toml", "['80']", "['75', '80']").write(
        "cuda/k.cu",
        "struct Tile { float at[
        #if __CUDA_ARCH__ == 750
            2
        #else
            4
        #endif
        ]; };
        extern \"C\" __global__ void sum(float *out, Tile tile) { *out = tile.at[1]; }",
    );
    project.script().fails("launch-limit").says("parameter 2 of `sum`").says("8 bytes in sm_75");
}

#[test]
#[ignore = "needs micromamba, for CUDA 12; .ci/run has it"]
fn slow_cuda_12_gives_that_parameter_one_size() {
    case("struct-layout", "archs = ['80']", "12.4").script().succeeds().never_says("warning");
}

/// A library makes the launches that have no opt-in, and `verify` is asked about the others.
#[test]
fn every_launch_that_a_real_gpu_made_is_predicted() {
    let (kernels, results) = (source("kernels.cu"), source("results.tsv"));
    let rows = Vec::from_iter(results.lines().skip(1).map(|row| Vec::from_iter(row.split('\t'))));
    for (image, list) in
        [("sm_90", "['90-real']"), ("compute_75", "['75-virtual']\ngpus = ['9.0']")]
    {
        let rows = Vec::from_iter(rows.iter().filter(|row| row[0] == image));
        // The host must see the kernels that only sm_90 has.
        let mut text = kernels.replace("__CUDA_ARCH__ >= 900", &(image == "sm_90").to_string());
        for (row, line) in rows.iter().zip(1000..) {
            let sizes = row[6].replace("threads=", "").replace("shared=", "32, ");
            if sizes.starts_with(|c: char| c.is_ascii_digit()) {
                text += &format!(
                    "#line {line}\nvoid row{line}() {{ {}<<<16, {sizes}>>>(0); }}\n",
                    row[1]
                );
            }
        }
        let keys = format!("archs = {list}\nallow = ['launch-limit']");
        let project = Project::with_lib(&keys).var("NVCC", Cuda::install("13.0").nvcc);
        let built = project.write("cuda/k.cu", &text).script().succeeds();
        let inspected = project.cli(&format!("inspect --kernels --json {}", library(&project)));
        let inspected: Value = serde_json::from_str(&inspected.stdout).unwrap();
        let listed =
            inspected["files"][0]["containers"][0]["images"][0]["kernels"].as_array().unwrap();
        for (row, line) in rows.iter().zip(1000..) {
            let [_, kernel, registers, shared, stack, threads, launch, code] = row[..] else {
                panic!()
            };
            let predicted = if launch.starts_with("opt-in") || launch == "non-portable" {
                let bytes = launch.split_once('=').map_or("0", |it| it.1);
                let words = format!("--json --gpu 9.0 --kernel {kernel} --shared {bytes}");
                let report = project.cli(&format!("verify {} {words}", library(&project)));
                report.between("\"error\":", ",").replace("null", "0")
            } else {
                let marks =
                    [format!("k.cu:{line} "), format!("`{kernel}` of `cuda/k.cu` can never")];
                let warning =
                    built.stdout.lines().find(|it| marks.iter().any(|mark| it.contains(mark)));
                warning
                    .map_or("0", |it| {
                        it.split("(error ").nth(1).unwrap().split(')').next().unwrap()
                    })
                    .into()
            };
            assert_eq!(predicted, code, "{row:?}\n{}", built.text());
            if image == "sm_90" {
                let read = listed.iter().find(|it| it["symbol"] == kernel).unwrap();
                let figures =
                    ["registers", "shared", "stack", "max_threads"].map(|it| read[it].to_string());
                assert_eq!(figures, [registers, shared, stack, threads], "{kernel}");
            }
        }
    }
}

#[test]
fn the_table_holds_for_ptx_sources_and_for_prebuilt_files_without_a_toolkit() {
    let table = |line: &str| {
        format!(
            "archs = ['75']\ngpus = ['9.0']\n[package.metadata.cuda.modules.ops]\nsources = ['k.ptx']\n{line}"
        )
    };
    let nvcc = Cuda::install("13.0").nvcc;
    let project = Project::new(&table("launch.live_124 = { threads = 897 }")).var("NVCC", &nvcc);
    let text = source("kernels.cu");
    project.write("k.cu", &text[..text.find("template <int BYTES>").unwrap()]);
    Outcome::of(command(nvcc).args(["-ptx", "-arch=sm_75", "k.cu"]).current_dir(&project.dir))
        .succeeds();
    project.script().fails("launch-limit").says("9.0").says("72 registers").says("at most 896");
    project.table(&table("prebuilt = 'prebuilt'\nlaunch.live_124 = { threads = 512 }"));
    project.cli("prebuild").succeeds();

    let project = project
        .var("NVCC", "/no/such/nvcc")
        .var("FATBIN_SEARCH_ROOT", "/nowhere")
        .var("XDG_DATA_HOME", "/nowhere");
    project.script().succeeds().never_says("warning");
    let limits = ["live_124", "live_160", "bounded_256"]
        .map(|it| format!("ops::K.coverage().max_threads((9, 0), {it:?})"));
    assert_eq!(ask_generated_code(&project, &limits.join(",")), "[Some(896), None, Some(256)]");
    project
        .edit("Cargo.toml", "live_124", "live_160")
        .script()
        .succeeds()
        .says("it is unknown whether");
    project.edit("Cargo.toml", "live_160 = { threads = 512", "live_124 = { threads = 897");
    project.script().fails("launch-limit").says("at most 896");
    let verify = project.cli("verify prebuilt/k.fatbin --gpu 9.0 --kernel live_124 --threads 512");
    verify.exits(1).says("unknown").says("ptxas has not been run");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_constant_launch_is_seen_in_every_form_and_dead_code_is_not() {
    let flags = "['--extended-lambda', '-std=c++17', '-Xcompiler=-Wall,-Werror']";
    let project =
        Project::with_lib(&format!("archs = ['80']\nflags = {flags}\nallow = ['launch-limit']"));
    // One source launches another's template. Without this flag, nvcc 12.8 warns and 13.0 refuses.
    if Cuda::under_test().release >= (12, 8) {
        project.edit("Cargo.toml", "flags = [", "flags = ['-static-global-template-stub=false', ");
    }
    let text = source("launches.cu");
    project.write("cuda/k.cu", &text).write(
        "cuda/other.cu",
        "__global__ void __launch_bounds__(128) elsewhere(int *p) { *p = 1; }
        static __global__ void __launch_bounds__(32) twin(int *p) { *p = 1; }
        template <int B> __global__ void __launch_bounds__(B) instance(int *p) { *p = 1; }
        void instances(int *p, int n) { instance<64><<<1, n>>>(p); instance<1024><<<1, n>>>(p); }
        __global__ void opted_in_elsewhere(int *p);
        void opt_in(int *p) {
            cudaFuncSetAttribute((const void *)&opted_in_elsewhere, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
            twin<<<1, 32>>>(p);
        }",
    );
    let marked =
        text.lines().zip(1..).filter_map(|(it, line)| Some((it.split_once("// BAD ")?.1, line)));
    let expected = Vec::from_iter(marked);
    for (is_plain, rdc) in [("0", false), ("1", false), ("0", true)] {
        if rdc {
            project.edit(
                "Cargo.toml",
                "libs.",
                "libs.kernels = { rdc = true, flags = ['-G'], sources = ['cuda/*.cu'] }\n#",
            );
        }
        let built = Outcome::of(project.script_command().env("FATBIN_PLAIN", is_plain)).succeeds();
        let warnings =
            Vec::from_iter(built.stdout.lines().filter(|it| it.starts_with("cargo::warning")));
        assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
        for (warning, (mark, line)) in warnings.iter().zip(&expected) {
            let (kernel, size) = mark.split_once(": ").unwrap();
            let start = format!("of `{kernel}` at cuda/k.cu:{line} fits no listed GPU");
            assert!(
                warning.contains(&start) && warning.contains(&format!(" {size} (error 1)")),
                "{warning}"
            );
        }
    }
}

#[test]
fn what_ptx_or_an_unlinked_kernel_hides_does_not_pass_for_fitting() {
    let keys = "archs = ['80']\ngpus = ['9.0']\nlibs.kernels.rdc = true";
    let line = |line: &str| {
        format!("{keys}\nlibs.kernels.sources = ['cuda/*.cu']\nlibs.kernels.launch.{line}")
    };
    let project = Project::new(&line("deep = { threads = 32, min-arch = '90' }"));
    project.write(
        "cuda/f.cu",
        "__device__ int f(int i) { volatile char a[600000]; a[i] = 1; return a[i + 1]; }",
    );
    project.write(
        "cuda/k.cu",
        "__device__ int f(int);
        __global__ void deep(int *p) { *p = f(*p); }
        __global__ void flat(int *p) { *p = 1; }
        void go(int *p) { deep<<<1, 1>>>(p); flat<<<1, 512>>>(p); }",
    );
    let refusal =
        project.script().fails("launch-limit").says("does not fit GPU 9.0").says("bytes of stack");
    refusal.says("whether the launch of `flat`").says("links the kernel at run time");

    // `.maxnreg` overrides what the bound needs, and recursion hides a frame from CUDA 13.0's ptxas.
    let loads =
        String::from_iter((0..120).map(|at| format!("ld.volatile.global.f32 %f{at}, [%p];")));
    let stores =
        String::from_iter((0..120).map(|at| format!("st.volatile.global.f32 [%p], %f{at};")));
    let ptx = format!(
        ".version 7.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) .maxntid 1024 .maxnreg 128
        {{ .reg .f32 %f<120>; .reg .u64 %p; ld.param.u64 %p, [p]; {loads} {stores} ret; }}"
    );
    let table = "archs = ['80']\ngpus = ['9.0']\n[package.metadata.cuda.modules.ops]\nsources = ['k.ptx', 'r.cu']";
    let project =
        Project::new(&format!("{table}\nlaunch.k = {{ threads = 1024, min-arch = '90' }}"));
    project.write("k.ptx", &ptx).write(
        "r.cu",
        "__device__ int f(int i) { volatile char a[600000]; a[i] = 1; return i ? f(i - 1) * a[i + 1] + f(i - 2) : 0; }
        __global__ void r(int *p) { *p = f(*p); }",
    );
    let refusal = project.var("NVCC", Cuda::install("13.0").nvcc).script().fails("launch-limit");
    refusal.says("at most 512 threads").says("`r` of `r.cu` can never be launched");
}
