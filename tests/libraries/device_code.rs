//! `.ptx`, `.cubin` and `.fatbin` sources.

use std::fs;
use std::path::Path;

use crate::support::{Cuda, Outcome, Project, ROOT, command, cuobjdump_images};

/// A package whose module `ops` has the kernel `scale` as ops/scale.ptx, in the way of rustc.
fn with_ptx(keys: &str, version: &str, target: &str) -> Project {
    let project = Project::new(&format!("{keys}\nmodules.ops.sources = 'ops/*'"));
    let ptx = fs::read_to_string(Path::new(ROOT).join("tests/libraries/on-gpu/scale.ptx")).unwrap();
    project.write("ops/scale.ptx", &ptx.replace("7.1", version).replace("sm_52", target));
    project
}

fn images(project: &Project) -> Vec<String> {
    cuobjdump_images(&project.out_dir.join("ops/scale.fatbin"))
}

#[test]
fn ptx_gets_sass_for_each_arch_that_its_target_allows() {
    let project = with_ptx("archs = '80 90a'", "7.1", "sm_80");
    project.script().succeeds().never_says("warning");
    assert_eq!(images(&project), ["compute_80", "sm_80", "sm_90a"]);
    project.edit("Cargo.toml", "90a'", "90'\nptx = 'none'").script().succeeds();
    assert_eq!(images(&project), ["sm_80", "sm_90"]);

    let project = with_ptx("archs = '80 90'", "8.0", "sm_90a");
    project.script().fails("gpu-uncovered").says("`ops/scale.ptx` has no code for GPU 8.0");
    project.edit("Cargo.toml", "'80 90'", "'90'").script().succeeds();
    assert_eq!(images(&project), ["compute_90a", "sm_90a"]);

    let project = with_ptx("archs = '75 80'", "7.1", "sm_80");
    let fix = project.script().fails("gpu-uncovered").between("exempt that GPU with `", "`");
    project
        .edit("Cargo.toml", "modules", &format!("modules.ops.{fix}\nmodules"))
        .script()
        .succeeds();
}

#[test]
fn bad_or_too_new_ptx_is_refused_with_its_line() {
    let refused = |project: &Project| project.script().fails("ptx-invalid");
    refused(&with_ptx("archs = '80'", "99.0", "sm_80"))
        .says("too new")
        .says("--> ops/scale.ptx:2:");
    refused(&with_ptx("archs = '80'", "7.1", "sm_990")).says("--> ops/scale.ptx:3:");
    // Even where the list asks for no SASS.
    let project = with_ptx("archs = 'compute_80'", "7.1", "sm_80");
    refused(project.edit("ops/scale.ptx", "shl.b32", "shift.b32")).says("--> ops/scale.ptx:14:");
    refused(project.write("ops/scale.ptx", "")).says("has no `.target");
    project
        .edit("Cargo.toml", "modules", "libs")
        .script()
        .fails("config-invalid")
        .says("under `modules`");
}

#[test]
fn a_module_mixes_every_kind_of_source_and_the_program_verifies() {
    let project =
        with_ptx("archs = '80'\nmodules.ops.require-kernels.scale = '80'", "7.1", "sm_52");
    project.write("ops/middle.cu", "extern \"C\" __global__ void middle(int *a) { *a = 1; }");
    for (kind, name) in [("cubin", "first"), ("fatbin", "third")] {
        project.write(
            "other.ptx",
            &fs::read_to_string(project.dir.join("ops/scale.ptx")).unwrap().replace("scale", name),
        );
        let args =
            format!("-{kind} -gencode=arch=compute_80,code=sm_80 other.ptx -o ops/{name}.{kind}");
        Outcome::of(
            command(&Cuda::under_test().nvcc).args(args.split(' ')).current_dir(&project.dir),
        )
        .succeeds();
    }
    project.write("src/main.rs", r#"mod cuda { include!(concat!(env!("OUT_DIR"), "/fatbin.rs")); }
        fn main() {
            for file in std::hint::black_box(cuda::ops::files()) {
                print!("{} {:?} {}; ", file.name(), file.coverage().kernels((8, 0)), file.coverage().runs_on((9, 0)));
            }
        }"#);
    project.cargo("run").succeeds().says(r#"first ["first"] false; middle ["middle"] true; scale ["scale"] true; third ["third"] false;"#);
    project.cli("verify --deny-warnings").exits(0);

    project.edit("Cargo.toml", "archs = '80'", "archs = '90'");
    project.script().fails("gpu-uncovered").says("`ops/first.cubin` has no code for GPU 9.0");
    project
        .write("ops/first.cubin", "not a cubin")
        .script()
        .fails("binary-invalid")
        .says("ops/first.cubin");
}

#[test]
fn a_cubin_or_fatbin_that_still_needs_a_device_link_is_refused() {
    let project = Project::new("archs = '80'\nmodules.ops.sources = 'ops/*'");
    project.write(
        "k.cu",
        "extern __device__ int other(int);\n__global__ void k(int *out) { *out = other(1); }",
    );
    for kind in ["cubin", "fatbin"] {
        let _ = fs::remove_dir_all(project.dir.join("ops"));
        fs::create_dir(project.dir.join("ops")).unwrap();
        let args = format!("-{kind} -rdc=true -arch=sm_80 k.cu -o ops/k.{kind}");
        Outcome::of(
            command(&Cuda::under_test().nvcc).args(args.split(' ')).current_dir(&project.dir),
        )
        .succeeds();
        project.script().fails("coverage-gap").says("uses `other`, which it does not define");
    }
    project.edit("Cargo.toml", "modules", "flags = ['-ewp']\nmodules").script().succeeds();
}

#[test]
fn a_fatbin_is_judged_by_its_own_toolkit_even_beside_compiled_code() {
    let project = Project::with_lib("archs = '80'\nmodules.ops.sources = 'k.fatbin'")
        .var("NVCC", Cuda::install("13.0").nvcc);
    let args =
        ["-fatbin", "-gencode=arch=compute_80,code=compute_80", "cuda/k.cu", "-o", "k.fatbin"];
    Outcome::of(command(Cuda::install("13.5").nvcc).args(args).current_dir(&project.dir))
        .succeeds();
    project.script().succeeds().says("was not checked with ptxas");
    project
        .edit("Cargo.toml", "modules", "min-driver = '13.0'\nmodules")
        .script()
        .fails("driver-too-old")
        .says("`k.fatbin`");
}

#[test]
fn an_empty_body_in_a_ptx_source_is_seen_although_its_sass_is_for_other_archs() {
    let project = with_ptx(
        "archs = '90'\nptx = 'none'\nmodules.ops.require-kernels.idle = '90'",
        "7.1",
        "sm_80",
    );
    project.write("ops/idle.ptx", ".version 7.1\n.target sm_80\n.address_size 64\n.visible .entry idle(.param .u64 out) { ret; }");
    project.script().fails("kernel-missing").says("empty or only traps");
}

#[test]
fn ptx_gives_the_same_bytes_with_a_byte_order_mark_and_crlf() {
    let project = with_ptx("archs = '80'", "7.1", "sm_80");
    let text = fs::read_to_string(project.dir.join("ops/scale.ptx")).unwrap();
    let [clean, saved] =
        [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))].map(|text| {
            project.write("ops/scale.ptx", &text).script().succeeds();
            fs::read(project.out_dir.join("ops/scale.fatbin")).unwrap()
        });
    assert!(clean == saved);
}
