//! Sources, paths and flags as users have them.

use crate::support::{Cuda, KERNEL, Project};

#[test]
fn spaces_accents_commas_and_apostrophes_in_paths_work() {
    let table = r#"archs = ['80']
        include = ["inc, é"]
        defines = { TEXT = '"a, b"', LETTER = "'x'", PAIR = '1, 2' }
        libs.kernels = { sources = ["my src, it's/*.cu", "cuda/k.cu"], rdc = true }
        modules.ops.sources = ["my src, it's/k.cu"]"#;
    let project = Project::in_folder("Zoë's app, v2 [new]", table);
    project.write("inc, é/checks.h", "constexpr int pair[] = {PAIR};\nstatic_assert(sizeof(TEXT) == 5 && LETTER == 120 && pair[1] == 2, \"\");");
    project.write("my src, it's/k.cu", "#include \"checks.h\"\n__global__ void other() {}");
    project.write("my src, it's/-é k.cu", "__global__ void third() {}");
    let built = project.script().succeeds().never_says("warning");
    assert!(built.stdout.contains("inc, é/checks.h\n"), "{}", built.stdout);
    project
        .edit("Cargo.toml", "inc, é", "my src, it's")
        .script()
        .fails("config-invalid")
        .says("apostrophe");
}

#[test]
fn what_a_shell_would_expand_is_refused_and_never_run() {
    let project =
        Project::in_folder("$(touch ran)", "archs = ['80']\nlibs.kernels.sources = ['cuda/*.cu']");
    project.script().fails("config-invalid").says("'$'");
    assert!(!project.dir.join("ran").exists());

    for name in ["`touch ran`.cu", "a\";touch ran;\".cu", "a\ncargo::rustc-cfg=x.cu", "a,b.cu"] {
        let project = Project::with_lib("archs = ['80']");
        let refusal =
            project.write(&format!("cuda/{name}"), KERNEL).script().fails("config-invalid");
        refusal.says("rename").never_says("\ncargo::rustc-cfg");
        assert!(!project.dir.join("ran").exists());
    }
}

#[test]
fn a_syntax_error_is_quoted_and_a_warning_is_shown_once() {
    let project = Project::with_lib("archs = ['75', '80']");
    project.write("cuda/bad.cu", "__global__ void bad() { nonsense; }");
    project
        .script()
        .fails("compile-failed")
        .says("`cuda/bad.cu` does not compile")
        .says("\"nonsense\" is undefined");

    project.write("cuda/bad.cu", "#ifndef __CUDA_ARCH__\n#error host only\n#endif");
    project.script().fails("compile-failed").says("the host code of `cuda/bad.cu`");

    let built =
        project.write("cuda/bad.cu", "__global__ void idle() { int spare; }").script().succeeds();
    assert_eq!(
        built.text().matches("\"spare\" was declared but never referenced").count(),
        1,
        "{}",
        built.text()
    );
}

#[test]
fn an_unknown_flag_is_blamed_on_the_flags() {
    Project::with_lib("archs = ['80']\nflags = ['--no-such']")
        .script()
        .fails("compile-failed")
        .says("correct `flags`");
}

#[test]
fn code_for_one_specific_gpu_suggests_only() {
    let project =
        Project::with_lib("archs = ['90a', '120']").var("NVCC", Cuda::at_least((12, 8)).nvcc);
    project.write(
        "cuda/k.cu",
        "__global__ void hopper() { asm volatile(\"wgmma.fence.sync.aligned;\"); }",
    );
    let fix = project
        .script()
        .fails("compile-failed")
        .says("for sm_120")
        .between("set `", "` on `kernels`");
    assert_eq!(fix, "only = [\"90a\"]");
    project.edit("Cargo.toml", "libs.", &format!("libs.kernels.{fix}\nlibs.")).script().succeeds();
}

#[test]
fn the_suggested_floor_is_the_lowest_that_works_even_if_it_is_not_listed() {
    let project = Project::with_lib("archs = ['75', '90']");
    let source = "#if __CUDA_ARCH__ && __CUDA_ARCH__ < 800\n#error needs bf16\n#endif\n__global__ void k() {}";
    project.write("cuda/k.cu", source).script().fails("compile-failed").says("`min-arch = \"80\"`");
}

#[test]
fn a_package_with_nothing_to_compile_is_told_so() {
    Project::new("archs = ['80']").script().fails("config-invalid").says("libs.kernels");
}
