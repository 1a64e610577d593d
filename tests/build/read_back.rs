//! The build believes the files, not the flags.

use crate::support::{Cuda, KERNEL, Project};

/// An `ar` that, once the archive is whole, cuts the `index`th image out of its last container.
fn pruning_archiver(index: usize) -> String {
    format!(
        r#"ar "$@" || exit
case $1 in s*) ;; *) exit 0 ;; esac
exec python3 - "$2" <<'END'
import struct, sys
data = bytearray(open(sys.argv[1], "rb").read())
start = data.rindex(bytes.fromhex("50ed55ba01001000"))
size, = struct.unpack_from("<Q", data, start + 8)
entry, end = start + 16, start + 16 + size
length = lambda at: sum(struct.unpack_from("<IQ", data, at + 4))
for _ in range({index}):
    entry += length(entry)
cut = length(entry)
data[entry:end] = data[entry + cut:end] + bytes(cut)
struct.pack_into("<Q", data, start + 8, size - cut)
open(sys.argv[1], "wb").write(data)
END"#
    )
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_any_image_removed_from_one_object_of_the_archive_is_a_gap() {
    let mut project = Project::with_lib("archs = ['80', '90']");
    project.write("cuda/second.cu", &KERNEL.replace("fill", "fill2").replace("answer", "answer2"));
    let mut lost = Vec::new();
    for index in 0..3 {
        let archiver = project.program("bin/pruning-ar", &pruning_archiver(index));
        project = project.var("AR", archiver);
        let refusal = project.script().fails("coverage-gap").never_says("rustc-link-lib");
        lost.push(refusal.between("`cuda/second.cu` in `kernels` lacks ", "\n"));
        assert!(!project.out_dir.join("libkernels.a").exists());
    }
    lost.sort();
    assert_eq!(lost, ["compute_90", "sm_80", "sm_90"]);
    project.var("AR", "").script().succeeds();
}

#[test]
fn an_nvcc_that_drops_an_arch_is_caught() {
    let project = Project::new("archs = ['80', '90']\nmodules.ops.sources = ['cuda/k.cu']");
    let script = format!(
        "for arg; do shift; case $arg in *code=sm_80) ;; *) set -- \"$@\" \"$arg\" ;; esac; done\nexec '{}' \"$@\"",
        Cuda::under_test().nvcc.display()
    );
    let wrapper = project.program("bin/nvcc", &script);
    project
        .var("NVCC", wrapper)
        .script()
        .fails("coverage-gap")
        .says("lacks sm_80")
        .says("would not run on 8.0");
}

#[test]
fn images_from_hidden_flags_are_reported_and_arch_flags_are_refused() {
    let project = Project::with_lib("archs = ['80']").var("NVCC_APPEND_FLAGS", "-arch=sm_86");
    project.script().succeeds().says("extra images").says("sm_86 and compute_86");
    Project::with_lib("archs = ['80']\nflags = ['-arch=sm_86']")
        .script()
        .fails("config-invalid")
        .says("Cargo.toml:8:10");
}

#[test]
fn a_unit_without_device_code_is_not_covered_but_a_host_only_file_beside_kernels_is_fine() {
    let project = Project::new("archs = ['80']\nlibs.kernels.sources = ['cuda/*']");
    project
        .write("cuda/host.cu", "int one() { return 1; }")
        .write("cuda/plain.cpp", "int two() { return 2; }");
    project.script().succeeds();
    project.write("cuda/k.cu", "// See cuda/*.cu.\ntemplate <int> __global__ void never() {} /**/");
    project.script().fails("coverage-gap").says("holds no device code");
}

#[test]
fn host_lto_is_refused_because_it_hides_the_device_code() {
    let project = Project::with_lib("archs = ['80']\nflags = ['-Xcompiler=-flto']");
    project.script().fails("coverage-gap");
}

#[test]
fn a_flag_that_needs_a_newer_driver_than_was_promised_is_caught() {
    let keys = "archs = ['80', '86']\nmin-driver = '13.0'\nflags = ['--concat']";
    let project = Project::with_lib(keys).var("NVCC", Cuda::install("13.5").nvcc);
    project.script().fails("driver-too-old").says("--concat");
}

#[test]
fn a_library_of_host_code_alone_builds() {
    let project = Project::with_lib("archs = ['80']");
    let wrapper =
        "// It has no __global__ function.\nextern \"C\" int answer(int *) { return 42; }";
    project
        .write("cuda/k.cu", wrapper)
        .script()
        .succeeds()
        .says("static=kernels")
        .never_says("warning");
    project.cli("verify").exits(1).says("its libraries hold only host code");
    project.write("cuda/k.cu", &format!("#include \"k.cuh\"\n{wrapper}"));
    project.write("cuda/k.cuh", "__global__ void in_another_library(int *);").script().succeeds();
    project.write("cuda/k.cuh", "#ifdef ABSENT\n__global__ void hidden() {}\n#endif");
    project.script().fails("coverage-gap").says("holds no device code");
}
