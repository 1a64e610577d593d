//! CUDA functions that a shared library calls and that nothing links.

use crate::scratch::{Scratch, embedded_record};
use crate::support::{KERNEL, Project, ROOT};

fn cdylib(keys: &str, source: &str) -> Project {
    let project = Project::with_lib(&format!("archs = ['90']\n{keys}"));
    let more = format!(
        "[lib]\ncrate-type = ['cdylib']\n[dev-dependencies]\nfatbin.path = '{ROOT}'\n[workspace]"
    );
    let library = "extern \"C\" { fn answer(out: *mut i32) -> i32; }\n\
        #[no_mangle] pub unsafe extern \"C\" fn entry(out: *mut i32) -> i32 { answer(out) }";
    project
        .edit("Cargo.toml", "[workspace]", &more)
        .write("src/lib.rs", library)
        .write("cuda/k.cu", source);
    std::fs::remove_file(project.dir.join("src/main.rs")).unwrap();
    project
}

#[test]
fn a_driver_function_that_nothing_links_fails_with_the_key_that_fixes_it() {
    let call = KERNEL.replace("return 42", "return cuMemGetAddressRange(0, 0, 0)");
    let driver = Scratch::new();
    driver.stand_in("libcuda.so.1", "int cuMemGetAddressRange_v2() {}", "");
    let project =
        cdylib("", &format!("#include <cuda.h>\n{call}")).var("LIBRARY_PATH", driver.at(""));
    let key = project.cli("verify").exits(1).fails("coverage-gap").between("help: add `", "`");
    assert_eq!(key, "link = [\"cuda\"]");
    let library = project.executable().with_file_name(format!("lib{}.so", project.name));
    project.write(
        "tests/gpus.rs",
        &format!("#[test] fn t() {{ fatbin::assert_covered!({library:?}); }}"),
    );
    let failure = project.cargo("test --test gpus").exits(101);
    failure.says("`cuMemGetAddressRange_v2`, which nothing links").says(&key);

    project.edit("Cargo.toml", "archs", &format!("{key}\narchs"));
    project.cli("verify --deny-warnings").exits(0).says("needs libcuda.so.1");
    project.cargo("test --test gpus").succeeds().says("1 passed");
}

#[test]
fn so_does_the_runtime_where_the_manifest_links_none() {
    let project = cdylib("cudart = 'none'", KERNEL);
    let key = project.cli("verify").exits(1).never_says("link = ").between("help: set `", "`");
    project.edit("Cargo.toml", "cudart = 'none'", &key);
    project.cli("verify --deny-warnings").exits(0).never_says("needs");
}

#[test]
fn only_our_own_files_fail_and_only_where_no_library_can_have_the_function() {
    let scratch = Scratch::new();
    scratch.stand_in("libcublas.so.13", "int cublasCreate_v2() {}", "");
    scratch.stand_in("libwrapper.so", "", "libcublas.so.13");
    scratch.stand_in("libshim.so", "int cublasCreate_v2() {} int ncclGetVersion() {}", "");
    let call = "int f() { return cublasCreate_v2() + ncclGetVersion(); }";
    let ours = embedded_record("") + call;
    let verify = |source: &str, libraries: &str| {
        scratch.with_kernel("a.so", source, &format!("-shared -Wl,-rpath,'$ORIGIN' {libraries}"));
        scratch.cli("verify a.so --gpu 9.0 --deny-warnings")
    };
    verify(call, "").exits(0);
    verify(&ours, "-lm").exits(1).says("link = [\"cublas\", \"nccl\"]").never_says("warning");
    scratch.cli("doctor a.so --gpu 9.0").exits(1).says("which nothing links");
    verify(&ours, "libwrapper.so").exits(1).says("link = [\"nccl\"]");
    verify(&format!("int ncclGetVersion() __attribute__((weak));{ours}"), "libwrapper.so").exits(0);
    verify(&ours, "libshim.so").exits(0);
    scratch.sh("rm libshim.so");
    scratch.cli("verify a.so --gpu 9.0").exits(0).says("warning: `libshim.so` was not found");
}

#[test]
fn each_of_nvidias_libraries_is_named_or_said_to_be_one_of_npps() {
    let scratch = Scratch::new();
    let verify = |call: &str, libraries: &str| {
        let source = format!("{} int f() {{ return {call}(); }}", embedded_record(""));
        scratch.with_kernel("a.so", &source, &format!("-shared -Wl,-rpath,'$ORIGIN' {libraries}"));
        scratch.cli("verify a.so --gpu 9.0 --deny-warnings")
    };
    for (call, library) in
        [("nppGetLibVersion", "nppc"), ("cudssCreate", "cudss"), ("custatevecCreate", "custatevec")]
    {
        verify(call, "").exits(1).says(&format!("link = [{library:?}]"));
    }
    let resize = "nppiResize_8u_C1R_Ctx";
    scratch.stand_in("libnppig.so.13", &format!("int {resize}() {{}}"), "");
    scratch.stand_in("libnppif.so.13", "", "");
    for libraries in ["", "libnppif.so.13"] {
        verify(resize, libraries).exits(1).says("does not tell its library").never_says("link = ");
    }
    verify(resize, "libnppig.so.13").exits(0);
    scratch.sh("rm libnppig.so.13").cli("verify a.so --gpu 9.0 --deny-warnings").exits(0);
}
