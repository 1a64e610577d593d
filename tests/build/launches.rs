//! Code that loads and then does not work. tests/launch-cases/results.tsv has what a GPU did with each
//! case, built without these checks.

use std::fs;

use crate::support::{Outcome, Project, command};

/// Runs the build script with one nvcc call for each source.
fn plain(project: &Project) -> Outcome {
    Outcome::of(project.script_command().env("FATBIN_PLAIN", "1"))
}

fn allow(project: &Project, word: &str) -> Outcome {
    project
        .edit("Cargo.toml", "archs =", &format!("allow = ['{word}']\narchs ="))
        .script()
        .succeeds()
}

/// The symbols that the generated Rust gives the GPU `(major, 0)`.
fn generated_kernels(project: &Project, major: u32) -> String {
    let text = fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap();
    let row = text.split_once(&format!("Row {{ first: ({major}, 0)")).unwrap().1;
    let list = row.split_once("kernels: &").unwrap().1.split(' ').next().unwrap();
    text.split_once(&format!("static {list}:")).unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn an_empty_or_trapping_body_is_missing_if_required_and_otherwise_one_warning() {
    for name in ["empty-body", "trap-body"] {
        let project = Project::launch_case(name);
        let refusal = project.script().fails("kernel-missing");
        refusal.says("GPU 9.0").says("`mark`").says("empty or only traps").says("add `90`");
        plain(&project).fails("kernel-missing").says("GPU 9.0").says("empty or only traps");
        // This build is from the cache.
        project.edit("Cargo.toml", "require-kernels", "# require-kernels");
        let built =
            project.script().succeeds().says("`mark`").says("9.0 (H100, H200) from compute_80");
        assert_eq!(built.stdout.matches("cargo::warning").count(), 1, "{}", built.text());
        let has_mark = [8, 9, 10].map(|major| generated_kernels(&project, major).contains("mark"));
        assert_eq!(has_mark, [false, false, true]);
        let verify = |gpu| {
            project.cli(&format!(
                "verify {} --kernel mark --gpu {gpu}",
                project.out_dir.join("libkernels.a").display()
            ))
        };
        verify("9.0").exits(1).says("empty or only traps");
        verify("12.0").exits(0);
    }
}

#[test]
fn other_forms_of_an_empty_body_are_seen_in_sass_too() {
    let source = r#"
#include <cassert>
#include <cstdio>
__device__ int flag;
__device__ __noinline__ void set_flag() { flag = 1; }
#if __CUDA_ARCH__ >= 900
#define OR_ELSE(work, otherwise) work
#else
#define OR_ELSE(work, otherwise) otherwise
#endif
extern "C" {
__global__ void asserts(int *out) { OR_ELSE(*out = 1, assert(false)); }
__global__ void guarded(int *out, int n) { if (threadIdx.x < n) OR_ELSE(atomicAdd(out, 1), __trap()); }
__global__ void complains(int *out) { OR_ELSE(*out = 1, printf("no %p", out)); }
__global__ void no_parameters() { OR_ELSE(flag = 1, ); }
__global__ void ok_calls() { OR_ELSE(flag = 1, set_flag()); }
__global__ void never(int *out) {}
__global__ void ok_ignores(int *out) { OR_ELSE(*out = 1, flag = 1); }
__global__ void ok_checks(int *in) { assert(*in > 0); }
__global__ void ok_prints() { printf("hello"); }
__global__ void ok_idle() {}
}"#;
    for flags in ["[]", "['-G']"] {
        let project = Project::new(&format!(
            "archs = ['80-real', '90-real']\nflags = {flags}\nmodules.ops.sources = ['cuda/k.cu']"
        ));
        project.write("cuda/k.cu", source).script().succeeds().never_says("warning");
        let (old, new) = (generated_kernels(&project, 8), generated_kernels(&project, 9));
        plain(&project).succeeds().never_says("warning");
        assert_eq!([8, 9].map(|major| generated_kernels(&project, major)), [&*old, &*new]);
        for name in ["asserts", "guarded", "complains", "no_parameters"] {
            assert!(!old.contains(name) && new.contains(name), "{name} with {flags}: {old}");
        }
        assert_eq!(old.matches("ok_").count(), 5, "{flags}: {old}");
        assert!(!new.contains("never"), "{flags}: {new}");
    }
}

#[test]
fn a_body_that_only_gives_up_is_empty_with_no_other_arch_to_compare() {
    let source = r#"
#include <cassert>
#include <cstdio>
struct Params { float *out; int n; };
__device__ int table[32];
__device__ __noinline__ void unsupported() { printf("unsupported\n"); __trap(); }
__device__ __noinline__ void fill() { table[threadIdx.x] = 1; }
__device__ __noinline__ void nested() { fill(); }
__device__ void (*pointer)() = fill;
extern "C" {
__global__ void no_print(float *out, int n) { printf("needs sm_90a\n"); }
__global__ void no_print_once(float *out, int n) { if (threadIdx.x == 0) printf("%d\n", n); }
__global__ void no_assert(float *out, int n) { if (threadIdx.x >= n) return; assert(false); }
__global__ void no_reason(float *out, int n) { if (out && threadIdx.x < n) assert(0 && "why"); }
__global__ void no_count(float *out, int *n) { if (threadIdx.x < *n) assert(!"why"); }
__global__ void no_struct(Params p) { if (threadIdx.x < p.n) __trap(); }
__global__ void no_call(float *out) { *out = 0; unsupported(); }
__global__ void no_guarded_call(float *out, int n) { if (threadIdx.x < n) unsupported(); }
__global__ void no_breakpoint(float *out) { asm volatile("brkpt;"); }
__global__ void no_trap_first(float *out, int n) { __trap(); while (n--) out[n] = n; }
__global__ void no_assert_first(float *out, int n) { assert(false); while (n--) out[n] = n; }
__global__ void no_call_first(float *out, int n) { unsupported(); while (n--) out[n] = n; }
__global__ void ok_adds(int *out) { atomicAdd(out, 1); }
__global__ void ok_calls() { nested(); }
__global__ void ok_calls_pointer(int *unused) { pointer(); }
__global__ void ok_checks(int *in, int *unused) { assert(in[threadIdx.x] > 0); }
__global__ void ok_checks_by_trap(int *in, int n) { if (threadIdx.x < n && *in < 0) __trap(); }
__global__ void ok_checks_index(int n) { assert(threadIdx.x < n); }
__global__ void ok_checks_struct(Params p) { assert(p.n > 0); }
__global__ void ok_greets() { if (threadIdx.x == 0) printf("hello\n"); }
__global__ void ok_prints_data(float *in, int unused) { printf("%f\n", *in); }
__global__ void ok_prints_arguments(float *in, int n) { printf("%p %d\n", in, n); }
__global__ void ok_waits(int *unused, long time) { for (long t = clock64(); clock64() < t + time;); }
}"#;
    for flags in ["[]", "['-G']"] {
        let project = Project::new(&format!(
            "archs = ['90-real']\nflags = {flags}\nmodules.ops.sources = ['cuda/k.cu']"
        ));
        project.write("cuda/k.cu", source).script().succeeds().never_says("warning");
        let kernels = generated_kernels(&project, 9);
        let counts = ["ok_", "no_"].map(|prefix| kernels.matches(prefix).count());
        assert_eq!(counts, [source.matches("ok_").count(), 0], "{flags}: {kernels}");
    }
}

#[test]
fn a_launch_that_is_never_registered_is_a_missing_kernel() {
    for name in ["argument-by-arch", "launch-by-arch"] {
        let project = Project::launch_case(name);
        for _compiled_then_cached in 0..2 {
            project.script().fails("kernel-missing").says("`k.cu` launches an instance of `mark`");
            plain(&project).fails("kernel-missing").says("`k.cu` launches an instance of `mark`");
        }
        allow(&project, "unregistered-launch").says("cargo::warning=`k.cu` launches");
    }
}

#[test]
fn units_for_different_gpus_may_not_share_a_launcher() {
    let project = Project::launch_case("shared-launcher");
    let shares =
        |outcome: Outcome| outcome.says("`narrow` and `kernels` share the launcher `launch_mark`");
    shares(project.script().fails("coverage-gap")).says("GPU 9.0");
    shares(plain(&project).fails("coverage-gap"));
    Outcome::of(project.script_command().env("FATBIN_ARCHS", "100"))
        .succeeds()
        .never_says("warning");
    shares(allow(&project, "shared-launcher"));
    project.edit("mark.cuh", "> __global__", "> static __global__").edit(
        "mark.cuh",
        "> __attribute__",
        "> static __attribute__",
    );
    project.script().succeeds().never_says("warning");
}

#[test]
fn the_control_builds_with_no_warning() {
    let project = Project::launch_case("control");
    for build in [Project::script, plain] {
        build(&project).succeeds().never_says("warning");
        let kernels = generated_kernels(&project, 9);
        assert!(kernels.contains("idle") && kernels.contains("mark"), "{kernels}");
    }
}

#[test]
fn the_users_own_keep_gets_the_files_unmarked_and_turns_no_check_off() {
    let project = Project::launch_case("argument-by-arch");
    project.edit("Cargo.toml", "archs =", "flags = ['--keep', '--keep-dir=target/kept']\narchs =");
    project.script().fails("kernel-missing").says("instance of `mark`").never_says("warning");
    let kept = |file: &str| fs::read_to_string(project.dir.join("target/kept").join(file)).unwrap();
    assert!(kept("k.ptx").contains(".entry") && !kept("k.cudafe1.cpp").contains("unregistered"));
}

#[test]
fn a_launcher_is_shared_through_a_table_or_a_static_function_and_not_by_its_neighbours() {
    let cases = [
        (
            "-O3",
            "template <int N> static __global__ void k(int *p) { *p = N; }
            inline void launch(int *p, int n) {
                static void (*const table[])(int *) = {k<1>, k<2>, k<3>};
                cudaLaunchKernel((void *)table[n], 1, 1, (void **)&p, 0, 0);
            }",
            true,
        ),
        (
            "-O0",
            "static __global__ void k(int *p) { *p = 2; }
            static void helper(int *p) { k<<<1, 1>>>(p); }
            inline void launch(int *p, int) { helper(p); }",
            true,
        ),
        (
            "-O0",
            r#"static __global__ void k(int *p) { *p = 2; }
            static int half(int n) { return n / 2; }
            inline int blocks(int n) { return half(n) + "abc"[n]; }
            static void launch(int *p, int n) {
                switch (n) { case 0: p++; case 1: p++; case 2: p++; case 3: p++; case 4: p++; }
                k<<<blocks(n), 1>>>(p);
            }"#,
            false,
        ),
    ];
    for (flag, header, is_shared) in cases {
        let project = Project::new(&format!(
            "archs = ['80-real', '90-real']\nflags = ['{flag}']\nlibs.a = {{ sources = ['a.cu'], only = ['80'] }}\nlibs.b = {{ sources = ['b.cu'], only = ['90'] }}"
        ));
        for name in ["a", "b"] {
            let source = format!("{header}\nvoid {name}(int *p, int n) {{ launch(p, n); }}");
            project.write(&format!("{name}.cu"), &source);
        }
        if is_shared {
            project.script().fails("coverage-gap").says("share the launcher `launch`");
        } else {
            project.script().succeeds().never_says("warning");
        }
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_thrust_in_units_for_different_gpus_raises_no_alarm() {
    let project = Project::new(
        "archs = ['80-real', '90-real']\nlibs.a = { sources = ['a.cu'], only = ['80'] }\nlibs.b = { sources = ['b.cu'], only = ['90'] }",
    );
    for name in ["a", "b"] {
        let source = format!(
            "#include <thrust/execution_policy.h>\n#include <thrust/fill.h>\nvoid {name}(int *p) {{ thrust::fill(thrust::device, p, p + 9, 1); }}"
        );
        project.write(&format!("{name}.cu"), &source);
    }
    project.script().succeeds().never_says("warning");
    let again = project.var("FATBIN_TIMINGS", "1").script().succeeds();
    again.says("2 of 2 sources unchanged");
}

#[test]
fn with_a_device_link_the_linked_image_decides_which_kernels_there_are() {
    let project = Project::with_lib("archs = ['80']\nlibs.kernels.rdc = true");
    project.edit(
        "cuda/k.cu",
        "extern",
        "extern \"C\" __global__ void from_rust(int *out) { *out = 1; }\nextern",
    );
    project.script().succeeds();
    let kernels = generated_kernels(&project, 8);
    assert!(kernels.contains("fill") && !kernels.contains("from_rust"), "{kernels}");
    project.edit("Cargo.toml", "libs.", "libs.kernels.require-kernels.from_rust = '8.0'\nlibs.");
    project.script().fails("kernel-missing").says("the device link dropped it");
}

#[test]
fn two_versions_of_a_package_in_one_program_keep_their_own_kernels() {
    let mut project = Project::with_lib("archs = ['80-real']");
    for version in [1, 2] {
        let source = format!(
            "namespace {{ __global__ void plain(int *out) {{ *out = {version}; }}\n\
             template <class T> __global__ void fill(T *out) {{ *out = {version}; }} }}\n\
             void *kernel{version}() {{ plain<<<1, 1>>>(0); return (void *)fill<int>; }}"
        );
        project = project.var("CARGO_PKG_VERSION", format!("0.{version}.0"));
        project.write("cuda/k.cu", &source).script().succeeds();
        fs::copy(project.out_dir.join("libkernels.a"), project.dir.join(format!("{version}.a")))
            .unwrap();
    }
    project.write(
        "main.cpp",
        "void *kernel1(), *kernel2(); int main() { return kernel1() == kernel2(); }",
    );
    let mut link = command("g++");
    link.args(["main.cpp", "1.a", "2.a", "-lcudart_static", "-L"])
        .arg(project.out_dir.join(".fatbin/.runtime"));
    Outcome::of(link.current_dir(&project.dir)).succeeds();
    Outcome::of(&mut command(project.dir.join("a.out"))).exits(0);
}

#[test]
fn a_stub_that_exclude_misses_draws_two_warnings() {
    let project = Project::with_lib("archs = ['80-real']\nlibs.kernels.exclude = ['dummy_*.cu']");
    let built = project
        .write("cuda/dummy_k.cu", "extern \"C\" int answer(int *) { return 0; }")
        .script()
        .succeeds();
    built
        .says("write `**/dummy_*.cu`")
        .says("`cuda/dummy_k.cu` of `kernels` and `cuda/k.cu` of `kernels` both define `answer`");
    project.edit("Cargo.toml", "dummy_", "**/dummy_").script().succeeds().never_says("warning");
}
