//! The five reports that the project exists for. Each build fails with the right code, and then
//! does what the message says and builds.

use crate::support::{Cuda, Project, cuobjdump_images};

/// A toolkit whose PTX is too new for the first driver of its major version that operates an
/// A6000, and that driver.
fn toolkit_ahead_of_its_driver() -> (Cuda, String) {
    let cuda = Some(Cuda::under_test().clone())
        .filter(|cuda| cuda.release.1 > 0)
        .unwrap_or_else(|| Cuda::install("13.5"));
    let (major, minor) = (cuda.release.0, 0).max((11, 1));
    (cuda, format!("{major}.{minor}"))
}

#[test]
fn an_a6000_with_an_outdated_toolkit_is_told_which_one_it_needs() {
    // CUDA 11.0 cannot be installed any more, so this nvcc gives its answers.
    let project = Project::with_lib("archs = ['86']");
    let outdated = project.program(
        "cuda-11.0/bin/nvcc",
        r#"case $1 in
            --version) echo 'nvcc: NVIDIA (R) Cuda compiler driver'; echo 'Cuda compilation tools, release 11.0, V11.0.221' ;;
            --help) echo "Allowed values for this option:  'compute_80','sm_35','sm_70','sm_75','sm_80'." ;;
            *) exit 1 ;;
        esac"#,
    );
    let project = project.var("NVCC", outdated).var("FATBIN_GPUS", "RTX A6000");
    let refusal =
        project.script().fails("arch-unsupported").says("nvcc 11.0 cannot compile for `sm_86`");
    refusal.says("from NVCC").says("Cargo.toml:7:10").says("use CUDA 11.1 or later");
    project.var("NVCC", &Cuda::under_test().nvcc).script().succeeds();
}

#[test]
fn an_a6000_whose_driver_cannot_read_the_ptx_is_given_sass() {
    let (cuda, driver) = toolkit_ahead_of_its_driver();
    let project = Project::with_lib("archs = ['75']").var("NVCC", cuda.nvcc);
    let project = project.var("FATBIN_GPUS", "RTX A6000").var("FATBIN_DRIVER", driver);
    let arch =
        project.script().fails("driver-too-old").says("only PTX").between("add `", "` to `archs`");
    assert_eq!(arch, "86");
    project.edit("Cargo.toml", "'75'", &format!("'75', '{arch}'")).script().succeeds();
}

#[test]
fn old_sass_alone_does_not_cover_a_later_gpu_but_the_default_ptx_does() {
    // CUDA 13 starts at 75, where the same fault is one generation later.
    let (arch, gpu) = if Cuda::under_test().release.0 < 13 { ("50", "T4") } else { ("75", "A100") };
    let project = Project::with_lib(&format!("archs = ['{arch}']\nptx = 'none'\ngpus = ['{gpu}']"));
    project
        .script()
        .fails("gpu-uncovered")
        .says(gpu)
        .says("Cargo.toml:9:9")
        .says("`ptx = \"auto\"`");
    project.edit("Cargo.toml", "ptx = 'none'", "").script().succeeds();
    let images = cuobjdump_images(&project.out_dir.join("libkernels.a"));
    assert_eq!(images, [format!("compute_{arch}"), format!("sm_{arch}")]);
}

#[test]
fn a_build_for_an_a100_is_refused_for_an_h100_that_is_listed_or_local() {
    let listed = Project::with_lib("archs = ['80-real']\ngpus = ['H100']");
    let local = Project::with_lib("archs = ['80-real']").var("FATBIN_GPUS", "9.0");
    for project in [listed, local] {
        let arch =
            project.script().fails("gpu-uncovered").says("H100").between("add `", "` to `archs`");
        project
            .edit("Cargo.toml", "'80-real'", &format!("'80-real', '{arch}'"))
            .script()
            .succeeds();
    }
}

#[test]
fn an_instruction_that_one_arch_lacks_names_the_file_and_the_arch() {
    let source = r#"__global__ void narrow(unsigned short *out, float value) {
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(*out) : "f"(value));
    }"#;
    let cases = [
        ("'75', '80'", "compile-failed", "for sm_75"),
        ("'compute_75', '80'", "ptx-invalid", "for compute_75"),
    ];
    for (archs, code, arch) in cases {
        let project = Project::with_lib(&format!("archs = [{archs}]"));
        let refusal = project.write("cuda/narrow.cu", source).script().fails(code);
        let fix = refusal
            .says("`cuda/narrow.cu`")
            .says(arch)
            .says("cvt")
            .between("set `", "` on `kernels`");
        assert_eq!(fix, "min-arch = \"80\"");
        project
            .edit("Cargo.toml", "libs.", &format!("libs.kernels.{fix}\nlibs."))
            .script()
            .succeeds();
    }
}

#[test]
fn an_nvcc_newer_than_the_driver_is_refused_by_min_driver_or_the_local_driver() {
    let newer = Cuda::install("13.5");
    let promised = Project::with_lib("archs = ['80']\ngpus = ['H100']\nmin-driver = '13.0'")
        .var("NVCC", &newer.nvcc);
    let local = Project::with_lib("archs = ['80']").var("NVCC", &newer.nvcc);
    for project in [promised, local.var("FATBIN_GPUS", "H100").var("FATBIN_DRIVER", "13.0")] {
        let release =
            project.script().fails("driver-too-old").between("`cargo fatbin toolkit install ", "`");
        project.var("NVCC", Cuda::install(&release).nvcc).script().succeeds();
    }

    let major_behind =
        Project::with_lib("archs = ['90']\nmin-driver = '12.4'").var("NVCC", &newer.nvcc);
    let fix =
        major_behind.script().fails("driver-too-old").says("gets SASS").between("or set `", "`");
    major_behind.edit("Cargo.toml", "min-driver = '12.4'", &fix).script().succeeds();
}
