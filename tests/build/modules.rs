//! Device-only modules, and the Rust that is generated for every unit.

use crate::support::{Project, cuobjdump_images};

const OPS: &str = r#"
extern "C" __global__ void everywhere(int *out) { *out = 1; }
namespace math { template <int N> __global__ void scale(int *out) { *out *= N; } }
template __global__ void math::scale<2>(int *);
#if __CUDA_ARCH__ >= 890
extern "C" __global__ void fp8_only(int *out) { *out = 8; }
#endif
"#;

#[test]
fn generated_rust_holds_the_bytes_and_says_which_gpu_gets_which_kernel() {
    let project = Project::new("archs = ['80', '90']\nmodules.type.sources = ['ops/*.cu']");
    project.write("ops/my-ops.cu", OPS).write("ops/2d.cu", OPS).write("ops/files.cu", OPS).write(
        "src/main.rs",
        r#"#![deny(warnings, missing_docs, unreachable_pub, missing_debug_implementations)]
        //! Asks.
        mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() {
            let file = &cuda::r#type::MY_OPS;
            assert_eq!(file.bytes(), std::fs::read(concat!(env!("OUT_DIR"), "/type/my-ops.fatbin")).unwrap());
            assert_eq!(file.bytes().as_ptr() as usize % 8, 0);
            assert_eq!(cuda::r#type::files().iter().map(|file| file.name()).collect::<Vec<_>>(), ["2d", "files", "my-ops"]);

            let code = file.coverage();
            assert_eq!(code.images(), ["sm_80", "sm_90", "compute_90"]);
            assert!(!code.runs_on((7, 5)) && !code.runs_on((8, 7)) && code.runs_on((8, 9)) && code.runs_on((31, 4)));
            assert!(!code.uses_jit((9, 0)) && code.uses_jit((12, 0)));
            assert!(code.gpus().starts_with(&[(8, 0), (8, 6), (8, 9), (9, 0)]));
            assert!(code.oldest_driver((7, 5)).is_none() && code.oldest_driver((8, 0)) <= code.oldest_driver((12, 0)));
            assert_eq!(code.kernels((8, 0)), ["_ZN4math5scaleILi2EEEvPi", "everywhere"]);
            assert!(code.has_kernel((8, 0), "math::scale") && !code.has_kernel((7, 5), "everywhere"));
            assert!(!code.has_kernel((8, 9), "fp8_only") && code.has_kernel((12, 1), "fp8_only"));
            assert!(cuda::r#type::coverage().has_kernel((9, 0), "fp8_only"));
            println!("all hold");
        }"#,
    );
    project.cargo("run").succeeds().says("all hold").never_says("warning");
}

#[test]
fn a_module_is_one_fatbin_a_source_and_links_no_library() {
    let project = Project::new("archs = ['80']\nmodules.ops.sources = ['ops/*.cu']");
    project
        .write("ops/a.cu", OPS)
        .write("ops/b.cu", OPS)
        .script()
        .succeeds()
        .never_says("rustc-link-lib=static=")
        .never_says("cudart");
    assert_eq!(cuobjdump_images(&project.out_dir.join("ops/b.fatbin")), ["compute_80", "sm_80"]);

    std::fs::remove_file(project.dir.join("ops/b.cu")).unwrap();
    project.script().succeeds();
    assert!(
        project.out_dir.join("ops/a.fatbin").exists()
            && !project.out_dir.join("ops/b.fatbin").exists()
    );
}

#[test]
fn a_required_kernel_must_be_in_each_file_that_has_it_for_any_gpu() {
    let project = Project::new(
        "archs = ['80', '90']\nmodules.ops = { sources = 'ops/*.cu', require-kernels.run = 80 }",
    );
    let run = "extern \"C\" __global__ void run() {}";
    project
        .write("ops/a.cu", run)
        .write("ops/b.cu", &format!("#if __CUDA_ARCH__ >= 900\n{run}\n#endif"));
    project.script().fails("kernel-missing").says("`run` from `ops/b.cu`");
}

#[test]
fn two_files_of_one_name_are_refused_in_a_module() {
    let project = Project::new("archs = ['80']\nmodules.ops.sources = ['ops/**/*.cu']");
    project
        .write("ops/k.cu", OPS)
        .write("ops/old/k.cu", OPS)
        .script()
        .fails("config-invalid")
        .says("ops/old/k.cu");
}

#[test]
fn a_kernel_is_found_by_the_name_that_inspect_prints() {
    let source = r#"
        template <class T> __global__ void scale(T *x) { *x *= 2; }
        template __global__ void scale<float>(float *);
        namespace ns {
        template <class T, int N> struct Tile { T at[N]; };
        template <class T, unsigned N, bool B> __global__ void gemm(T **x, int (*y)[3]) { x[N][B].at[0] = **y; }
        template __global__ void gemm<Tile<float, 4>, 2, true>(Tile<float, 4> **, int (*)[3]);
        }
        namespace { template <int N> __global__ void fill(int *x) { *x = N; } }
        void launch(int *x) { fill<-1><<<1, 1>>>(x); }"#;
    let project = Project::new("archs = '80'\nmodules.ops.sources = 'k.cu'");
    let main = r#"mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() {
            std::fs::write("k.fatbin", cuda::ops::K.bytes()).unwrap();
            for name in std::fs::read_to_string("names").unwrap().lines() {
                println!("[{name}] {}", cuda::ops::coverage().has_kernel((8, 0), name));
            }
        }"#;
    project.write("k.cu", source).write("src/main.rs", main).write("names", "");
    project.cargo("run").succeeds();
    let printed = [
        "scale<float>(float*)",
        "ns::gemm<ns::Tile<float, 4>, (unsigned int)2, true>(ns::Tile<float, 4>**, int (*) [3])",
        "(anonymous namespace)::fill<-1>(int*)",
    ];
    let mut listing = project.cli("inspect --kernels k.fatbin").succeeds();
    for name in printed {
        listing = listing.says(name);
    }
    let shorter =
        ["scale", "scale<float>", "fill<-1>", "ns::gemm<ns::Tile<float,4>,(unsigned int)2,true>"];
    let (right, wrong) = ([&printed[..], &shorter].concat(), ["scale<double>", "scale<float*>"]);

    let required: String = right.iter().map(|name| format!("'{name}' = 80, ")).collect();
    let key = format!("modules.ops.require-kernels = {{ {required}'sc*' = 80 }}\nmodules.");
    project.write("names", &[&right[..], &wrong].concat().join("\n"));
    let mut answers = project.edit("Cargo.toml", "modules.", &key).cargo("run").succeeds();
    let verify = |name: &str| {
        project.cli(&format!("verify k.fatbin --gpu 8.0 --kernel {}", name.replace(' ', "")))
    };
    for name in right {
        answers = answers.says(&format!("[{name}] true"));
        verify(name).succeeds();
    }
    for name in wrong {
        answers = answers.says(&format!("[{name}] false"));
        verify(name).exits(1).says("gets no kernel");
    }
    project.edit("Cargo.toml", "'sc*'", "'scale<double>'").script().fails("kernel-missing");
}

#[test]
fn a_required_kernel_that_a_gpu_would_lack_suggests_its_arch() {
    let unit = "[package.metadata.cuda.modules.ops]\nsources = 'ops.cu'\nrequire-kernels = { 'fp8*' = '8.9', scale = 80 }";
    let project = Project::new(&format!("archs = ['80', '90']\n{unit}"));
    let refusal = project.write("ops.cu", OPS).script().fails("kernel-missing");
    let arch = refusal
        .says("GPU 8.9")
        .says("`fp8_only`")
        .says("runs sm_80")
        .between("add `", "` to `archs`");
    assert_eq!(arch, "89");

    // The author's promise does not block someone who builds for other GPUs.
    let project = project.var("FATBIN_ARCHS", "80");
    project.script().succeeds();

    let project = project.var("FATBIN_ARCHS", "");
    project.edit("Cargo.toml", "'80', ", &format!("'80', '{arch}', ")).script().succeeds();
    project
        .edit("Cargo.toml", "scale", "everywere")
        .script()
        .fails("kernel-missing")
        .says("did you mean `everywhere`?");
}
