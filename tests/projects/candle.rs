//! candle-kernels, as published on crates.io. Its sources are fetched, and used unmodified.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use crate::support::{Project, cuobjdump_images, lasting};

const FLAGS: &str = "flags = ['--expt-relaxed-constexpr', '-std=c++17', '-O3']";

/// A package whose `candle` folder is that crate's `src`.
fn with_candle(table: &str) -> Project {
    static SOURCES: OnceLock<PathBuf> = OnceLock::new();
    let sources = SOURCES.get_or_init(|| {
        let fetcher = Project::new("[dependencies]\ncandle-kernels = '=0.11.1'");
        let metadata: Value =
            serde_json::from_str(&fetcher.cargo("metadata --format-version=1").succeeds().stdout)
                .unwrap();
        let candle = metadata["packages"]
            .as_array()
            .unwrap()
            .iter()
            .find(|package| package["name"] == "candle-kernels");
        Path::new(candle.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("src")
    });
    let project = Project::new(table);
    std::os::unix::fs::symlink(sources, project.dir.join("candle")).unwrap();
    project
}

#[test]
fn the_fp8_kernel_is_missing_on_ada_until_89_is_listed() {
    let unit = "modules.ops = { sources = 'candle/affine.cu', require-kernels = { affine_f8_e4m3 = '8.9' } }";
    let project = with_candle(&format!("archs = ['80', '90']\n{FLAGS}\n{unit}"));
    project.script().fails("kernel-missing").says("`affine_f8_e4m3`").says("add `89` to `archs`");
    project.edit("Cargo.toml", "'80', ", "'80', '89', ").script().succeeds();
}

#[test]
#[ignore = "takes about half an hour of CPU"]
fn the_whole_crate_builds_from_a_table_and_verifies() {
    let project = with_candle(&format!(
        "archs = ['75', '80', '90']\n{FLAGS}
        modules.ops = {{ sources = 'candle/*.cu', exclude = 'candle/mmvq_gguf.cu' }}
        libs.quantized.sources = ['candle/mmvq_gguf.cu', 'candle/mmq_gguf/*.cu', 'candle/moe/moe_gguf.cu']
        libs.wmma = {{ sources = 'candle/moe/moe_wmma*.cu', min-arch = '80' }}"
    ));
    let project = project.var("FATBIN_CACHE_DIR", lasting("candle-cache"));

    // A program that refers to every file, so that the linker keeps them all.
    let ffi = std::fs::read_to_string(project.dir.join("candle/ffi.rs")).unwrap();
    let functions = ffi.split("pub fn ").skip(1).filter_map(|rest| rest.split('(').next());
    let uses: String = functions
        .filter(|name| !name.contains("moe_align"))
        .map(|name| format!("ffi::{name} as *const (),"))
        .collect();
    let main = format!(
        r#"#![allow(dead_code)]
        #[path = "../candle/ffi.rs"] mod ffi;
        mod cuda {{ include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }}
        fn main() {{
            std::hint::black_box(([{uses}], cuda::ops::files()));
            let on_t4 = [cuda::ops::coverage(), cuda::quantized::coverage(), cuda::wmma::coverage()].map(|unit| unit.runs_on((7, 5)));
            println!("{{}} files, T4 {{on_t4:?}}", cuda::ops::files().len());
        }}"#
    );
    project
        .write("src/main.rs", &main)
        .cargo("run")
        .succeeds()
        .says("11 files, T4 [true, true, false]");
    assert_eq!(cuobjdump_images(&project.executable()), ["compute_90", "sm_75", "sm_80", "sm_90"]);
    let report: Value =
        serde_json::from_str(&project.cli("verify --json").exits(0).stdout).unwrap();
    assert_eq!(report["files"].as_array().unwrap().len(), 1);
    let inspected =
        project.cli(&format!("inspect --json {}", project.executable().display())).exits(0);
    let inspected: Value = serde_json::from_str(&inspected.stdout).unwrap();
    assert_eq!(inspected["files"][0]["containers"].as_array().unwrap().len(), 11 + 15);
}

/// On a machine with a GPU, the program also compares every kernel's parameters with the driver's.
#[test]
#[ignore = "takes about two minutes of CPU"]
fn every_module_gets_bindings_in_which_the_missing_names_do_not_compile() {
    let project = with_candle(&format!(
        "archs = ['90-real']\n{FLAGS}
        modules.ops = {{ sources = 'candle/*.cu', exclude = 'candle/mmvq_gguf.cu', bindings = 'src/ops.rs' }}
        [dependencies]
        half = '2'
        cudarc = {{ version = '0.19', default-features = false, features = ['std', 'driver', 'nvrtc', 'dynamic-loading', 'cuda-12040'] }}"
    ));
    let project = project.var("FATBIN_CACHE_DIR", lasting("candle-cache"));
    project.cli("bindings").succeeds().says("wrote src/ops.rs: 755 kernels");
    let missing =
        "const_set_i16 const_set_i32 copy2d_i16 copy2d_i32 ucopy_i16 ucopy_i32 ucopy_f8e4m3";
    let uses = missing.split(' ').chain(["copy2d_i64", "ucopy_f32"]).map(|name| {
        format!(
            "let _ = ops::{}::{name}(todo!());",
            if name.starts_with('u') { "Unary" } else { "Fill" }
        )
    });
    project.write("src/main.rs", &format!("mod ops; fn main() {{ {} }}", String::from_iter(uses)));
    let refusal = project
        .cargo("check")
        .exits(101)
        .never_says("named `copy2d_i64`")
        .never_says("named `ucopy_f32`");
    missing.split(' ').fold(refusal, |refusal, name| refusal.says(&format!("named `{name}`")));

    let sources =
        "Affine Binary Cast Conv Fill Indexing Quantized Reduce Sort Ternary Unary".split(' ');
    let checks = sources.map(|it| format!("check!({it}, {});", it.to_lowercase()));
    project.write("src/main.rs", &format!(
        "mod ops;
        use cudarc::driver::{{CudaContext, sys}};
        macro_rules! check {{ ($loader:ident, $module:ident) => {{
            let loaded = ops::$loader::load(&CudaContext::new(0).unwrap()).unwrap();
            for &kernel in ops::$module::KERNELS {{
                let function = loaded.function(kernel).unwrap().cu_function();
                let actual = (0..).map_while(|index| {{
                    let (mut offset, mut size) = (0, 0);
                    let status = unsafe {{ sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size) }};
                    status.result().ok().map(|()| (offset, size))
                }});
                assert_eq!(Vec::from_iter(actual), kernel.parameters(), \"{{}}\", kernel.name());
            }}
            println!(\"{{}} kernels agree\", ops::$module::KERNELS.len());
        }} }}
        fn main() {{
            println!(\"{{}}\", ops::affine::affine(ops::DType::F8E4M3).unwrap().symbol());
            if unsafe {{ sys::is_culib_present() }} {{ {} }}
        }}",
        String::from_iter(checks)
    ));
    project.cargo("run").succeeds().says("affine_f8_e4m3");
}
