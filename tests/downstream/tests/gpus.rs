const PROGRAM: &str = env!("CARGO_BIN_EXE_downstream");

#[test]
fn the_programs_own_assertions_hold() {
    assert!(std::process::Command::new(PROGRAM).status().unwrap().success());
}

#[test]
fn the_program_runs_on_every_gpu() {
    fatbin::assert_covered!(PROGRAM);
}
