//! What an application can change in a dependency that it cannot edit.

use crate::support::{Outcome, cli, cuobjdump_images};
use crate::{LIBRARY, LINKS, Program};

#[test]
fn the_workspaces_list_keeps_a_librarys_own_entry_and_the_applications_keys() {
    let table = "archs = ['80', '90']";
    let program = Program::new(table).with("ops", &format!("archs = ['90a']\n{LIBRARY}"), &[]);
    program.app.write(".cargo/config.toml", "[env]\nFATBIN_ARCHS = '80,90'");
    program.app.cargo("build").succeeds();
    assert_eq!(cuobjdump_images(&program.app.executable()), ["compute_80", "sm_80", "sm_90a"]);
    program.table(&format!("{table}\ngpus = ['T4']\nmin-driver = '11.8'"));
    program.is_refused(&["no code for GPU 7.5", "error[driver-too-old]"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_dependencys_shared_runtime_is_missed_by_doctor_until_the_application_overrides_it() {
    let table = format!("archs = ['80']\ncudart = 'shared'\n{LIBRARY}");
    let mut program = Program::new("archs = ['80']").with("ops", &table, &[]);
    for (cudart, status) in [("", 1), ("static", 0)] {
        program = program.var("FATBIN_CUDART", cudart);
        let report = program.app.cli("verify").exits(0);
        assert_eq!(report.text().contains("needs libcudart.so"), status == 1, "{}", report.text());
        for args in &LINKS[..2] {
            program.app.cargo(args).succeeds();
            let mut doctor = cli();
            doctor.arg("doctor").arg(program.app.executable()).env_remove("LD_LIBRARY_PATH");
            doctor.env("FATBIN_SEARCH_ROOT", &program.app.dir);
            Outcome::of(doctor.env("FATBIN_GPUS", "A100").env("FATBIN_DRIVER", "13.5"))
                .exits(status);
        }
    }
}

/// The build script refuses before Cargo needs Rust's library for that target.
#[test]
fn a_dependency_refuses_a_static_musl_program() {
    let program =
        Program::new("archs = ['80']").with("ops", &format!("archs = ['80']\n{LIBRARY}"), &[]);
    let refusal = program.app.cargo("build --keep-going --target x86_64-unknown-linux-musl");
    refusal.fails("config-invalid").says("--target x86_64-unknown-linux-gnu");
}
