//! Flags and variables that reach the compilers, and toolkits and Cargos of unusual kinds.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Cuda, Outcome, Project, command};

#[test]
fn host_code_is_optimised_unless_a_level_is_given_for_the_host() {
    let source = "#ifdef __OPTIMIZE__\nconst char *level = \"is optimised\";\n#endif\n__attribute__((global)) void k() {}";
    for (flags, is_optimised) in [
        ("'-Xptxas', '-O3'", true),
        ("'-Xcompiler=-O0'", false),
        ("'-Xcompiler', '-Wall,-O0'", false),
    ] {
        let project = Project::with_lib(&format!("archs = ['80-real']\nflags = [{flags}]"));
        project.write("cuda/k.cu", source).script().succeeds();
        let archive = fs::read(project.out_dir.join("libkernels.a")).unwrap();
        assert_eq!(
            String::from_utf8_lossy(&archive).contains("is optimised"),
            is_optimised,
            "{flags}"
        );
    }
}

#[test]
fn a_forwarded_define_cannot_reach_the_shell_and_device_lto_is_refused_with_the_reason() {
    for flags in [
        "'-Xcompiler', '-DX=1;touch f;'",
        "'-Xptxas', '-DX;touch f;'",
        "'-Xcompiler', '-D', 'X;touch f'",
    ] {
        let project = Project::with_lib(&format!("archs = ['80']\nflags = [{flags}]"));
        project.script().fails("config-invalid").says("would hand to a shell");
    }
    let project = Project::with_lib("archs = ['80']\nflags = ['-dlto']\nlibs.kernels.rdc = true");
    project.script().fails("config-invalid").says("code=lto_NN");
}

#[test]
fn a_launcher_in_place_of_the_host_compiler_is_refused_by_its_variable() {
    for value in ["ccache", "ccache g++", "/no/such/g++"] {
        let project = Project::with_lib("archs = ['80']").var("CUDAHOSTCXX", value);
        project.script().fails("host-compiler").says("the variable CUDAHOSTCXX");
    }
}

#[test]
fn the_targets_own_cxxflags_are_watched_and_path_is_not_once_nvcc_is_named() {
    let built =
        Project::with_lib("archs = ['80-real']").var("CXX", "g++").script().succeeds().stdout;
    assert!(
        built.contains(&format!(
            "env-changed=CXXFLAGS_{}_unknown_linux_gnu\n",
            std::env::consts::ARCH
        ))
    );
    assert!(!built.contains("env-changed=PATH\n"));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_package_with_an_old_rust_version_builds_and_still_hears_errors() {
    let project = Project::with_lib("archs = ['80-real']");
    project
        .edit("Cargo.toml", "edition", "rust-version = '1.75'\nedition")
        .cargo("check")
        .succeeds();
    project.var("FATBIN_GPUS", "T4").cargo("check").fails("gpu-uncovered");
}

#[test]
fn a_shared_runtime_in_a_separate_build_folder_draws_a_warning() {
    let project = Project::with_lib("archs = ['80-real']\ncudart = 'shared'");
    for (target, warns) in [("target", false), ("elsewhere", true)] {
        let profile = project
            .write(&format!("{target}/debug/.cargo-lock"), "")
            .dir
            .join(target)
            .join("debug");
        let built =
            Outcome::of(project.script_command().env("LD_LIBRARY_PATH", profile)).succeeds();
        assert_eq!(built.stdout.contains("build.build-dir"), warns);
    }
}

#[test]
fn a_toolkit_whose_runtime_is_elsewhere_builds_as_with_plain_nvcc() {
    let project = Project::with_lib("archs = ['80-real']");
    let real = Cuda::install("13.0").nvcc.ancestors().nth(2).unwrap().to_owned();
    let (bare, joined) = (project.dir.join("bare"), project.dir.join("joined"));
    for root in [&bare, &joined] {
        fs::create_dir_all(root.join("bin")).unwrap();
        symlink(real.join("nvvm"), root.join("nvvm")).unwrap();
        for name in fs::read_dir(real.join("bin")).unwrap().map(|entry| entry.unwrap().file_name())
        {
            let from = if *root == bare { &real } else { &bare };
            symlink(from.join("bin").join(&name), root.join("bin").join(name)).unwrap();
        }
    }
    Outcome::of(
        command("cp").arg("--remove-destination").arg(real.join("bin/nvcc")).arg(bare.join("bin")),
    )
    .succeeds();
    let (include, lib) = (real.join("include"), real.join("lib"));
    symlink(&include, joined.join("include")).unwrap();
    symlink(&lib, joined.join("lib")).unwrap();

    let project = project.var("NVCC", "").var("CUDA_HOME", &bare);
    project.script().fails("toolkit-not-found");
    let flags = format!("-I{} -L {}", include.display(), lib.display());
    for variables in [
        &[("NVCC_PREPEND_FLAGS", flags.as_ref())][..],
        &[("CPATH", include.as_os_str()), ("LIBRARY_PATH", lib.as_os_str())],
        &[("CUDA_HOME", joined.as_os_str())],
    ] {
        let built =
            Outcome::of(project.script_command().envs(variables.iter().copied())).succeeds();
        built.says("static=cudart_static").never_says("warning");
    }
}

#[test]
fn a_renamed_unit_leaves_no_file_behind() {
    let project = Project::with_lib("archs = ['80-real']\nmodules.ops.sources = ['cuda/k.cu']");
    project.script().succeeds();
    project.edit("Cargo.toml", "modules.ops", "modules.renamed").edit(
        "Cargo.toml",
        "libs.kernels",
        "# libs.kernels",
    );
    project.script().succeeds();
    let exist =
        ["ops", "libkernels.a", "renamed/k.fatbin"].map(|name| project.out_dir.join(name).exists());
    assert_eq!(exist, [false, false, true]);
}

#[test]
fn a_list_that_pytorch_may_reject_draws_a_warning_and_its_tegra_names_are_read() {
    let project = Project::new("").var("NVCC", Cuda::install("13.0").nvcc);
    project
        .cli("plan --format torch --archs 88,120f")
        .exits(0)
        .says("reject `8.8`")
        .says("reject `12.0f`");
    let tegra =
        project.cli("plan --format torch --archs Ampere+Tegra").exits(0).never_says("warning");
    assert_eq!(tegra.stdout, "8.7+PTX\n");
}

#[test]
fn a_jetson_is_sent_to_jetpack_for_cuda_12() {
    let project = Project::new("");
    let root = project.write("root/etc/nv_tegra_release", "# R36").dir.join("root");
    let project = project.var("FATBIN_SEARCH_ROOT", &root).var("XDG_DATA_HOME", &root);
    project.cli("toolkit install 12.9").fails("install-failed").says("JetPack");
}
