//! What only a build script can say.

use crate::support::{Cuda, KERNEL, Project, pip_install};

#[test]
fn a_script_adds_generated_sources_computed_folders_and_flags_that_follow_the_plan_or_a_feature() {
    let project = Project::new(
        "archs = ['80', '90']\nlibs.kernels.min-arch = 80\nlibs.extra.sources = 'absent/*.cu'\n[features]\nextra = []",
    );
    project.write(
        "build.rs",
        r##"fn main() -> Result<(), fatbin::Error> {
            let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
            std::fs::create_dir_all(out.join("include")).unwrap();
            std::fs::write(out.join("include/base.h"), "#define BASE 1000").unwrap();
            let source = "#include \"base.h\"\n__global__ void k() {}\nextern \"C\" int value() { return BASE + NEWEST + ONE; }";
            std::fs::write(out.join("generated.cu"), source).unwrap();

            let mut build = fatbin::Build::new();
            let (major, minor) = *build.plan()?.unwrap().gpus().last().unwrap();
            build.include(out.join("include")).flag("-std=c++17").define("ONE", None);
            build.lib("kernels").source(out.join("generated.cu")).define("NEWEST", &*format!("{major}{minor}"));
            build.lib("extra").enabled(cfg!(feature = "extra"));
            build.module("ops").source("cuda/*.cu");
            build.try_compile()
        }"##,
    );
    project.write(
        "src/main.rs",
        r#"#![deny(warnings)]
        mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        extern "C" { fn value() -> i32; }
        fn main() { println!("{} {} {}", unsafe { value() }, cfg!(fatbin_unit = "extra"), cuda::ops::K.name()); }"#,
    );
    project.cargo("run").succeeds().says("1091 false k");
    project.cargo("run").succeeds().never_says("Compiling");
    project
        .cargo("build --features extra")
        .fails("config-invalid")
        .says("`absent/*.cu` matches no file");
}

#[test]
fn a_script_may_go_on_without_cuda_and_tries_again_when_a_toolkit_is_named() {
    let project = Project::with_lib("archs = ['80']").var("NVCC", "/no/such/nvcc");
    project.write("build.rs", r#"fn main() {
        if let Err(error) = fatbin::Build::new().try_compile() { println!("cargo::warning=CPU only: {}", error.code()); }
    }"#);
    project.write(
        "src/main.rs",
        r#"mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() { println!("cuda {} {}", cfg!(fatbin_unit = "kernels"), cuda::kernels::coverage().runs_on((8, 0))); }"#,
    );
    project
        .cargo("run")
        .succeeds()
        .says("CPU only: toolkit-not-found")
        .says("cuda false false")
        .never_says("unexpected `cfg`");
    let project = project.var("NVCC", &Cuda::under_test().nvcc);
    project.cargo("run").succeeds().says("cuda true true");
    project.write("k.cuh", "#error broken").write("cuda/k.cu", "#include \"../k.cuh\"");
    project.cargo("run").succeeds().says("cuda false false");
    project.write("k.cuh", KERNEL).cargo("run").succeeds().says("cuda true true");
}

#[test]
fn the_toolkits_folders_link_its_other_libraries() {
    // A toolkit with one more of NVIDIA's libraries in it, as a full installation has cuBLAS.
    let wheels = pip_install("with-nvjpeg", &["cuda-toolkit[nvcc,cudart,cccl,nvjpeg]==13.0.*"]);
    let project =
        Project::with_lib("archs = ['80']").var("NVCC", wheels.join("nvidia/cu13/bin/nvcc"));
    project.write("build.rs", r#"fn main() {
        let build = fatbin::Build::new();
        build.compile();
        let plan = build.plan().unwrap().unwrap();
        assert!(plan.include_dirs().iter().any(|folder| folder.join("nvjpeg.h").exists()));
        for folder in plan.library_dirs() {
            println!("cargo::rustc-link-search=native={0}\ncargo::rustc-link-arg=-Wl,-rpath,{0}", folder.display());
        }
        println!("cargo::rustc-link-lib=dylib:+verbatim=libnvjpeg.so.{}", plan.toolkit_version().0);
    }"#);
    project.write("cuda/version.cu", "#include <nvjpeg.h>\nextern \"C\" int major_version() { int v = 0; nvjpegGetProperty(MAJOR_VERSION, &v); return v; }");
    project.write("src/main.rs", r#"extern "C" { fn major_version() -> i32; } fn main() { println!("nvjpeg {}", unsafe { major_version() }); }"#);
    project.cargo("run").succeeds().says("nvjpeg 13");
}
