//! `prefer-native` and FATBIN_NATIVE.

use crate::support::{CALLER, Cuda, Project, ROOT};
use crate::{MODULE, record};

#[test]
fn this_machines_gpus_take_the_lists_own_entries_and_variables_override_the_key() {
    let cases = [
        ("true", "FATBIN_GPUS=9.0", "90a-real"),
        ("true", "FATBIN_GPUS=8.6,9.0", "86;90a-real"),
        ("true", "FATBIN_GPUS=12.1", "120f-real"),
        ("true", "FATBIN_GPUS=none", "80;90a-real;120f-real"),
        ("true", "FATBIN_GPUS=6.1", "80;90a-real;120f-real"),
        ("true", "FATBIN_GPUS=9.0 FATBIN_NATIVE=0", "80;90a-real;120f-real"),
        ("false", "FATBIN_GPUS=9.0 FATBIN_NATIVE=1", "90a-real"),
        ("true", "FATBIN_GPUS=9.0 FATBIN_NATIVE=1 FATBIN_ARCHS=89", "89"),
        ("'dev'", "FATBIN_GPUS=9.0 PROFILE=debug", "90a-real"),
        ("'dev'", "FATBIN_GPUS=9.0 PROFILE=release", "80;90a-real;120f-real"),
        ("'dev'", "FATBIN_GPUS=9.0 PROFILE=release FATBIN_NATIVE=1", "90a-real"),
    ];
    for (key, variables, expected) in cases {
        let table = format!("archs = '80 90a 120f'\nlocal-gpu = 'warn'\nprefer-native = {key}");
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let project = Project::new(&table).var("NVCC", Cuda::install("13.0").nvcc);
        let project = variables.fold(project, |project, (name, value)| project.var(name, value));
        assert_eq!(
            project.cli("plan --format cmake").succeeds().stdout.trim(),
            expected,
            "{table}"
        );
    }
}

#[test]
fn a_cross_build_keeps_the_list_and_bad_values_are_refused() {
    let project = Project::new("archs = '80'\nprefer-native = true").var("FATBIN_GPUS", "9.0");
    let cross = project.cli("plan --format cmake --target riscv64gc-unknown-linux-gnu");
    assert_eq!(cross.succeeds().stdout.trim(), "80");
    project
        .edit("Cargo.toml", "true", "'yes'")
        .script()
        .fails("config-invalid")
        .says("true, false or \"dev\"");
    project.edit("Cargo.toml", "'yes'", "true");
    project.var("FATBIN_NATIVE", "2").script().fails("config-invalid").says("FATBIN_NATIVE");
}

#[test]
fn an_entry_that_the_toolkit_lacks_does_not_stop_a_narrowed_build_whose_record_keeps_the_list() {
    let project = Project::new(&format!("archs = '80 990'\nprefer-native = true\n{MODULE}"));
    project.script().fails("arch-unsupported");
    let project = project.var("FATBIN_GPUS", "8.6").var("PROFILE", "release");
    project
        .script()
        .succeeds()
        .says("cargo::warning=this build is for this machine's GPUs alone (8.6)");
    assert!(record(&project).contains("gpu 8.0\ngpu 99.0\n+native 8.6\n"), "{}", record(&project));
}

#[test]
fn verify_never_passes_a_narrowed_build_and_the_test_macro_holds_it_to_its_own_gpus() {
    // PTX for 8.0 runs on 9.0, so only the record shows that this is not the build to ship.
    let project =
        Project::with_lib("archs = '80 90'\nprefer-native = 'dev'").var("FATBIN_GPUS", "8.0");
    project.edit(
        "Cargo.toml",
        "[workspace]",
        &format!("[dev-dependencies]\nfatbin.path = '{ROOT}'\n[workspace]"),
    );
    let test = format!(
        "#[test] fn covered() {{ fatbin::assert_covered!(env!(\"CARGO_BIN_EXE_{}\")) }}",
        project.name
    );
    project.write("src/main.rs", CALLER).write("tests/gpus.rs", &test);
    project.cli("verify").exits(1).says("alone (8.0)").says("FATBIN_NATIVE=0");
    project.cli("verify --gpu 8.0").exits(0).says("warning: ");
    let project = project.var("FATBIN_GPUS", "9.0");
    project.cargo("test --test gpus").succeeds().says("1 passed").never_says("GPUs alone");
    project.var("FATBIN_NATIVE", "0").cli("verify").exits(0).says("sm_80 sm_90");
}
