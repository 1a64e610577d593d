//! The ports in docs/migrate.md, on the crates as they are published. Their CUDA sources are used
//! unmodified, but all except a few are left out.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{
    Cuda, Outcome, Project, ROOT, command, cuobjdump_images, documented, lasting, pip_install,
};

const PAGE: &str = "docs/migrate.md";
const QUANT_SOURCES: [&str; 6] = [
    "rotary.cu",
    "dummy_marlin_kernel.cu",
    "marlin_repack.cu",
    "scalar_fp8.cu",
    "scalar_fp8_dummy.cu",
    "mxfp4_gemm_wmma.cu",
];

/// A copy of the published crate, with only the CUDA sources whose names are in `kept`.
fn published(name: &str, version: &str, kept: &[&str]) -> Project {
    let project = Project::new(&format!("[dependencies]\n{name} = '={version}'"));
    fs::remove_dir_all(project.dir.join("cuda")).unwrap();
    // This downloads the one crate, where `cargo fetch` would get all that it depends on.
    let mut info = command(env!("CARGO"));
    Outcome::of(
        info.args(["info", &format!("{name}@{version}")]).current_dir(project.dir.join("..")),
    )
    .succeeds();
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let mut registries = fs::read_dir(home.join("registry/src")).unwrap();
    let source = registries
        .find_map(|it| {
            Some(it.ok()?.path().join(format!("{name}-{version}"))).filter(|it| it.is_dir())
        })
        .unwrap();
    for file in walkdir::WalkDir::new(&source)
        .into_iter()
        .map(Result::unwrap)
        .filter(|it| it.file_type().is_file())
    {
        let name = file.file_name().to_str().unwrap();
        if !name.starts_with(".cargo")
            && name != "Cargo.lock"
            && (!name.ends_with(".cu") || kept.contains(&name))
        {
            let copy = project.dir.join(file.path().strip_prefix(&source).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file.path(), copy).unwrap();
        }
    }
    project.var("FATBIN_CACHE_DIR", lasting("ports-cache"))
}

/// The page's build script for a crate, which must be short.
fn script(name: &str) -> String {
    let script = documented(PAGE, &format!("// {name}: build.rs"));
    assert!(script.lines().skip(1).count() <= 15, "{script}");
    script
}

/// The crate with the page's table and script. In place of its Rust, which needs all of candle or of
/// risc0, a program prints the `cfgs` that are set, and refers to `symbols` so that they must link.
fn port(
    name: &str,
    version: &str,
    kept: &[&str],
    dependencies: &str,
    cfgs: &[&str],
    symbols: &[&str],
) -> Project {
    let project = published(name, version, kept);
    let table = documented(PAGE, &format!("# {name}: Cargo.toml"));
    let (package, optional) = (&project.name, table.contains("dep:fatbin"));
    project.write("Cargo.toml", &format!(
        "[package]\nname = '{package}'\nedition = '2021'\nautolib = false\nautotests = false\n[dependencies]\n{dependencies}
        [build-dependencies]\nfatbin = {{ path = '{ROOT}', optional = {optional} }}\n{table}\n[workspace]"
    ));
    let declared: String = symbols.iter().map(|symbol| format!("fn {symbol}();")).collect();
    let used: String = symbols
        .iter()
        .map(|symbol| format!("std::hint::black_box({symbol} as *const ());"))
        .collect();
    let printed: String = cfgs
        .iter()
        .map(|cfg| format!("if cfg!({cfg}) {{ print!(\" {{}}\", stringify!({cfg})) }}"))
        .collect();
    let crates: String = dependencies
        .lines()
        .map(|line| format!("extern crate {};", line.split(' ').next().unwrap().replace('-', "_")))
        .collect();
    project.write("src/main.rs", &format!(
        "{crates} extern \"C\" {{ {declared} }} fn main() {{ {used} print!(\"cfgs:\"); {printed} println!(\".\"); }}"
    ));
    project.write("build.rs", &script(name));
    project
}

fn images(project: &Project) -> String {
    cuobjdump_images(&project.executable()).join(" ")
}

/// Each port that has a table, with the SASS that each of its units gets on a machine with no GPU.
const TABLES: [(&str, &str); 5] = [
    ("candle-kernels", "align 80 89 90 120; moe 80 89 90 120; ops 80 89 90 120"),
    ("candle-flash-attn", "flashattention 80"),
    ("mistralrs-quant", "mistralrsquant 80; mistralrsquant_ampere 80"),
    ("mistralrs-paged-attn", "mistralrspagedattention 80"),
    ("risc0-sys", "risc0_zkp_cuda 75 80 90 120"),
];

#[test]
fn each_table_is_planned_without_its_crate() {
    for (name, expected) in TABLES {
        let manifest = documented(PAGE, &format!("# {name}: Cargo.toml"));
        let table = manifest.split_once("[package.metadata.cuda]").unwrap().1;
        let project = Project::new(&format!("{table}\n[features]\ncutile = []"));
        let project = project.var("NVCC", Cuda::install("13.0").nvcc);
        fs::create_dir(project.dir.join("cxx")).unwrap();
        let plan = project.cli("plan --all-features --format json").exits(0);
        let plan: Value = serde_json::from_str(&plan.stdout).unwrap();
        let mut units = Vec::new();
        for unit in plan["units"].as_array().unwrap() {
            let sass: Vec<String> = serde_json::from_value(unit["sass"].clone()).unwrap();
            units.push(format!("{} {}", unit["name"].as_str().unwrap(), sass.join(" ")));
        }
        units.sort();
        assert_eq!(units.join("; "), expected, "{name}");
    }
}

#[test]
fn each_script_compiles_and_the_one_without_a_table_is_planned() {
    let show =
        r#"println!("cargo::warning={}.", build.plan().unwrap().unwrap().cmake_architectures());"#;
    let mut scripts = script("pasta-msm").replace("build.compile();", show);
    for (name, _) in TABLES {
        scripts +=
            &format!("#[allow(dead_code)] mod {} {{\n{}}}\n", name.replace('-', "_"), script(name));
    }
    let project = Project::new("[features]\ncuda = []\ncuda-mobile = []");
    project.write("build.rs", &format!("{scripts}fn main() {{ build_cuda(None) }}"));
    let project = project.var("NVCC", Cuda::install("13.0").nvcc).var("DEP_SPPARK_TARGET", "cuda");
    project.cargo("check -F cuda").succeeds().says(": 75-real;80;100-virtual;120-real.");
}

#[test]
#[ignore = "compiles a published crate"]
fn candle_kernels() {
    let kept = [
        "fill.cu",
        "mmvq_gguf.cu",
        "moe_gguf.cu",
        "moe_wmma.cu",
        "moe_align.cu",
        "mmq_quantize.cu",
    ];
    let project = port(
        "candle-kernels",
        "0.11.1",
        &kept,
        "",
        &["fatbin_unit = \"align\""],
        &["moe_gemm_wmma"],
    );
    // The table names these two, which take minutes.
    project.write("src/mmvq_gguf.cu", "").write("src/moe/moe_gguf.cu", "");
    let project = project.var("FATBIN_GPUS", "T4");
    project.cargo("run").succeeds().says("cfgs:.");
    assert_eq!(images(&project), "compute_75 sm_75");
    let project = project.var("FATBIN_GPUS", "none").var("CUDA_COMPUTE_CAP", "80");
    project.cargo("run -F cutile").succeeds().says("cfgs: fatbin_unit = \"align\".");
    assert_eq!(images(&project), "compute_80 sm_80");
}

#[test]
#[ignore = "compiles a published crate"]
fn candle_flash_attn() {
    let wheel = pip_install("cutlass", &["--no-deps", "nvidia-cutlass==3.8.0.0"]);
    let project = port(
        "candle-flash-attn",
        "0.11.1",
        &["flash_fwd_hdim32_fp16_causal_sm80.cu"],
        "",
        &[],
        &[],
    );
    let cache = lasting("ports-flash-cache");
    let project = project.var("FATBIN_GPUS", "A100").var("CANDLE_FLASH_ATTN_BUILD_DIR", &cache);
    let empty = project.dir.join("cache");
    let project = project.var("XDG_CACHE_HOME", empty);
    project.cargo("fetch").succeeds();
    project.cargo("build --offline").fails("io-failed").says("set CUTLASS_DIR");
    let project = project.var("CUTLASS_DIR", wheel.join("cutlass_library/source"));
    let report = project.cli("verify --gpu A100 --allow-unused flashattention --json").exits(0);
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(report["units"][0]["images"], serde_json::json!(["sm_80", "compute_80"]));
    assert!(cache.is_dir());
}

#[test]
#[ignore = "compiles a published crate"]
fn mistralrs_quant() {
    let cfgs = ["has_mxfp4_kernels", "has_marlin_kernels", "feature = \"cuda-13000\""];
    let project = port(
        "mistralrs-quant",
        "0.8.1",
        &QUANT_SOURCES,
        "",
        &cfgs,
        &["rotary_embedding", "gptq_marlin_repack"],
    );
    let project = project.var("NVCC", Cuda::install("13.0").nvcc);
    project.cargo("check").succeeds().never_says("`has_marlin_kernels`");
    project.cargo("run -F cuda").succeeds().says(&format!("cfgs: {}.", cfgs.join(" ")));
    assert_eq!(images(&project), "compute_80 sm_80");
    let project = project.var("FATBIN_GPUS", "T4").var("CUDA_NVCC_FLAGS", "-fPIE");
    project.cargo("run -F cuda").succeeds().says(&format!("cfgs: {} {}.", cfgs[0], cfgs[2]));
    assert_eq!(images(&project), "compute_75 sm_75");
}

#[test]
#[ignore = "compiles a published crate"]
fn mistralrs_paged_attn() {
    let project = port(
        "mistralrs-paged-attn",
        "0.8.1",
        &["reshape_and_cache_kernel.cu"],
        "",
        &["has_fp8"],
        &["reshape_and_cache"],
    );
    project.cargo("run -F cuda").succeeds().says("cfgs: has_fp8.");
    let project = project.var("FATBIN_GPUS", "T4");
    project.cargo("run -F cuda").succeeds().says("cfgs:.");
    assert_eq!(images(&project), "compute_75 sm_75");
}

#[test]
#[ignore = "compiles a published crate"]
fn an_application_of_two_ports() {
    let library = |name: &str, kept: &[&str], symbol: &str| {
        let project = port(name, "0.8.1", kept, "", &[], &[symbol]);
        project.edit("Cargo.toml", &project.name, name).edit("Cargo.toml", "autolib = false", "");
        fs::rename(project.dir.join("src/main.rs"), project.dir.join("src/lib.rs")).unwrap();
        project.edit("src/lib.rs", "fn main", "pub fn run");
        let line =
            format!("{name} = {{ path = '{}', features = ['cuda'] }}", project.dir.display());
        (project, line)
    };
    let (_quant, quant) = library("mistralrs-quant", &QUANT_SOURCES, "rotary_embedding");
    let (_paged, paged) =
        library("mistralrs-paged-attn", &["reshape_and_cache_kernel.cu"], "reshape_and_cache");
    let app = Project::new(&format!("archs = ['75', '80']\n[dependencies]\n{quant}\n{paged}"));
    let app = app.var("FATBIN_CACHE_DIR", lasting("ports-cache")).var("FATBIN_GPUS", "RTX 4090");
    app.write("src/main.rs", "fn main() { mistralrs_quant::run(); mistralrs_paged_attn::run(); }");
    app.cargo("build").exits(101).says("no code for GPU 7.5");
    app.write(".cargo/config.toml", "[env]\nFATBIN_ARCHS = '75,80'").cargo("run").succeeds();
    app.cli("verify --allow-unused mistralrsquant_ampere").exits(0);
    assert_eq!(images(&app), "compute_80 sm_75 sm_80");
}

/// sppark links through the `cc` crate, which looks for the runtime on the linker's own path.
fn with_runtime_on_path(project: Project) -> Project {
    let root = Cuda::under_test().nvcc.ancestors().nth(2).map(Path::to_owned).unwrap();
    project.var("LIBRARY_PATH", root.join("lib"))
}

#[test]
#[ignore = "compiles a published crate"]
fn risc0_sys() {
    let dependencies = "blst = { version = '~0.3.11', optional = true }\nrisc0-sppark = { version = '5.0.0', optional = true }";
    let project =
        port("risc0-sys", "5.0.0-rc.1", &["ntt.cu"], dependencies, &[], &["sppark_batch_NTT"]);
    let project = with_runtime_on_path(project)
        .var("FATBIN_GPUS", "8.6")
        .var("RISC0_SKIP_BUILD_KERNELS", "1");
    project.cargo("check -F cuda").succeeds().says("RISC0_SKIP_BUILD_KERNELS was set");
    let project = project.var("RISC0_SKIP_BUILD_KERNELS", "").var("RISC0_CUDART_LINKAGE", "shared");
    project.cargo("build -F cuda -vv").succeeds().says("rustc-link-lib=dylib=cudart");
    assert!(images(&project).contains("sm_86"), "{}", images(&project));
}

#[test]
#[ignore = "compiles a published crate"]
fn pasta_msm() {
    // This one keeps its own manifest and Rust, and the C++ half of its script.
    let project = with_runtime_on_path(published("pasta-msm", "0.1.5", &["pallas.cu", "vesta.cu"]));
    let read = |name| fs::read_to_string(project.dir.join(name)).unwrap();
    let (manifest, old) = (read("Cargo.toml"), read("build.rs"));
    let manifest = manifest.split_once("[dev-dependencies").unwrap().0;
    project.write(
        "Cargo.toml",
        &format!("{manifest}[[bin]]\nname = 'pasta-msm'\npath = 'src/main.rs'\n[build-dependencies]\ncc = '1'\nfatbin.path = '{ROOT}'\n[workspace]"),
    );
    let cxx = old.split_once("    // Detect if there is CUDA").unwrap().0;
    project.write("build.rs", &format!("{cxx}build_cuda(cc_def) }}\n{}", script("pasta-msm")));
    project.write("src/main.rs", "fn main() { std::hint::black_box([pasta_msm::pallas as *const (), pasta_msm::vesta as _]); }");
    let project = project.var("FATBIN_ARCHS", "80");
    project.cli("verify --bin pasta-msm").exits(0).says("pallas_msm_cuda").says("vesta_msm_cuda");
    project.var("NVCC", "off").cargo("build -vv").succeeds().never_says("msm_cuda");
}

#[test]
#[ignore = "compiles a published crate"]
fn bindings_agree_with_the_declarations_that_mistralrs_quant_keeps_by_hand() {
    let project =
        published("mistralrs-quant", "0.8.1", &["rotary.cu", "scalar_fp8.cu", "vector_fp8.cu"]);
    let by_hand = ["rotary", "scalar_fp8", "vector_fp8"]
        .map(|it| project.dir.join(format!("src/{it}/ffi.rs")));
    let by_hand = String::from_iter(by_hand.map(|file| fs::read_to_string(file).unwrap()));
    project.table(
        "archs = ['89-real']\nlibs.quant = { sources = ['kernels/*/*.cu'], bindings = 'quant.rs' }",
    );
    project.write("build.rs", "fn main() { fatbin::build() }").write("src/lib.rs", "");
    project.cli("bindings").succeeds();
    // The parameters' types by each function's name. The crate calls some pointers `const` that are not.
    let types = |text: &str| {
        let spellings =
            [("c_int", "i32"), ("c_long", "i64"), ("F8E4M3", "f8e4m3"), ("*const", "*mut")];
        let text =
            spellings.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        let text =
            text.replace("candle_core::cuda::cudarc::driver::sys::CUstream", "*mut CUstream_st");
        let function = |declaration: &str| {
            let (name, rest) = declaration.split_once('(').unwrap();
            let parameters = rest.split_once(')').unwrap().0.split(',');
            let types = parameters.filter_map(|it| Some(it.split_once(": ")?.1.trim().to_owned()));
            (name.to_owned(), Vec::from_iter(types))
        };
        std::collections::BTreeMap::from_iter(text.split(" fn ").skip(1).map(function))
    };
    let generated = types(&fs::read_to_string(project.dir.join("quant.rs")).unwrap());
    assert!(
        generated.len() > 10 && generated == types(&by_hand),
        "{generated:?}\n{:?}",
        types(&by_hand)
    );
}
