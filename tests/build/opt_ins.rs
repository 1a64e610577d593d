//! Whether a library's host code opts its kernels in to the shared memory that their launches need.

use std::fs;

use crate::support::{Cuda, Outcome, Project};

#[test]
fn an_opt_in_through_a_variable_or_in_another_library_counts() {
    let project = Project::with_lib("archs = ['80']\nlibs.helpers.sources = ['helpers/*.cu']");
    project.write(
        "cuda/k.cu",
        "__global__ void big(int *p) { *p = 1; }\nvoid go(int *p) { big<<<1, 1, 65536>>>(p); }",
    );
    project.write(
        "helpers/h.cu",
        "__global__ void kernel(int *p) { *p = 2; }
        void opt_in(const void *const &kernel) {
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
        }",
    );
    project.script().succeeds().never_says("warning");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_an_opt_in_must_be_for_the_launched_instance_and_large_enough() {
    let project = Project::with_lib("archs = ['80']");
    let write = |functions: &str| {
        let head = "#define SET(kernel, size) \\
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, size)
            namespace { template <class T> __global__ void hidden(T *p) { *p = 1; } }
            template <class T> __global__ void fill(T *p) { *p = 2; }
            __global__ void small(int *p) { *p = 3; }
            __global__ void twice(int *p) { *p = 4; }
            __global__ void asked(int *p) { *p = 5; }
            __global__ void wrapped(int *p) { *p = 6; }\n";
        project.write("cuda/k.cu", &format!("{head}{functions}"))
    };
    write(
        "void a(int *p) {
            constexpr int KIB = 1024;
            SET(small, 64 * KIB);
            small<<<1, 1, 96 * KIB>>>(p);
        }
        void b(float *p) { ::SET(hidden<int>, 65536); hidden<<<1, 1, 65536>>>(p); }
        void c(float *p) { SET(fill<int>, 65536); fill<<<1, 1, 65536>>>(p); }
        void d(int *p) { auto kernel = &twice; SET(kernel, 50000); twice<<<1, 1, 50001>>>(p); }",
    );
    for is_plain in ["0", "1"] {
        let refusal = Outcome::of(project.script_command().env("FATBIN_PLAIN", is_plain));
        let refusal = refusal.fails("launch-limit").says("gives the kernel 65536 bytes");
        let refusal = refusal.says("asks for 98304").says("gives the kernel 50000 bytes");
        refusal.says("hidden<float>` at").says("`fill<float>` at").says("another instance");
    }

    write(
        "template <class T> int prepare() { if (SET(fill<T>, 65536)) return 1; return 0; }
        void a(int *p) { SET(small, 1024); SET(small, 65536); small<<<1, 1, 65536>>>(p); }
        void b(float *p) { prepare<int>(); prepare<float>(); fill<<<1, 1, 65536>>>(p); }
        void c(int *p, int most) { SET(asked, most); asked<<<1, 1, 65536>>>(p); }
        void d(int *p) { SET((const void *)twice, 50000); twice<<<1, 1, 65536>>>(p); }
        namespace own { void cudaFuncSetAttribute(void (*)(int *), int kibibytes); }
        void e(int *p) { own::cudaFuncSetAttribute(wrapped, 64); wrapped<<<1, 1, 65536>>>(p); }",
    );
    project.write(
        "cuda/other.cu",
        "__global__ void twice(int *);
        void raise() { cudaFuncSetAttribute(twice, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536); }",
    );
    project.script().succeeds().never_says("warning");
    // Without the wrapper, whose calls cannot be followed, every opt-in is put to the host compiler.
    project.edit("cuda/k.cu", "namespace own", "// ").edit("cuda/k.cu", "void e(", "// ");
    project.script().succeeds().never_says("warning");
    fs::remove_file(project.dir.join("cuda/other.cu")).unwrap();
    project.script().fails("launch-limit").says("`twice`").never_says("`small`");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_an_opt_in_is_understood_however_it_is_written() {
    let project = Project::with_lib("archs = ['80']");
    let code = "#include <cstdio>
        #define SET(kernel) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536)
        template <class T> __global__ void kernel(T *p) { *p = 1; }
        template <class T> __global__ void shared(T *p) { *p = 2; }
        template <class T> void allow(void entry(T *)) { SET(entry); }
        void a(int *p) { if (SET(kernel<int>)) puts(\"cudaFuncSetAttribute failed\"); kernel<<<1, 1, 65536>>>(p); }
        void b(float *p) { allow(kernel<float>); kernel<<<1, 1, 65536>>>(p); }
        void c(int *p) { constexpr auto f = shared<int>; [] { SET(f); }(); shared<<<1, 1, 65536>>>(p); }";
    project.write("cuda/k.cu", code).script().succeeds().never_says("warning");
    project.write("cuda/k.cu", &code.replace("1, 65536>>>", "1, 65537>>>"));
    let refusal = project.script().fails("launch-limit");
    refusal.says("k.cu:6 fits no").says("k.cu:7 fits no").says("k.cu:8 fits no");

    // An overload cannot be followed, and the launch's block is still checked.
    let overloaded = "inline cudaError_t cudaFuncSetAttribute(void (*f)(char *)) { return SET(f); }
        void d(char *p) { cudaFuncSetAttribute(kernel<char>); kernel<<<1, 2048, 65536>>>(p); }";
    project.write("cuda/k.cu", &format!("{code}\n{overloaded}"));
    project.script().fails("launch-limit").says("the launch has 2048").never_says("opt-in");
}

/// The results for `90a` are an H200's.
#[test]
fn a_kernel_with_more_than_48_kib_of_static_shared_memory_needs_no_opt_in() {
    let project = Project::with_lib("").var("NVCC", Cuda::install("13.0").nvcc);
    project.table("archs = ['90a']\nlibs.kernels.sources = ['cuda/*.cu']");
    let launch = |fixed: u32, dynamic: u32| {
        let source = format!(
            "__global__ void big(int *at) {{ __shared__ char all[{fixed}]; all[*at] = 1; __syncthreads(); *at = all[at[1]]; }}
            void run(int *at) {{ big<<<1, 32, {dynamic}>>>(at); }}"
        );
        project.write("cuda/k.cu", &source).script()
    };
    launch(49152, 1).fails("launch-limit").says("without the opt-in");
    launch(49168, 183_280).succeeds().never_says("warning");
    launch(49168, 183_281).fails("launch-limit").says("at most 183280 bytes");

    launch(49168, 2000).succeeds();
    project.edit("Cargo.toml", "90a", "120a").script().succeeds().says("may need the opt-in");
    let opt_in = "cudaFuncSetAttribute(big, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024);";
    project.edit("Cargo.toml", "120a", "90a").edit(
        "cuda/k.cu",
        "big<<<",
        &format!("{opt_in} big<<<"),
    );
    project.script().fails("launch-limit").says("1024 bytes");
    project.edit("cuda/k.cu", "1024", "2000").script().succeeds().never_says("warning");
}
