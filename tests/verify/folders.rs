//! Scans of folders, and paths that are not what they should be.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use crate::support::{Outcome, command};
use crate::{fixture, image, json, run, verdicts};

const GOOD: &str = "cuda12.4_s90.fatbin";

#[test]
fn a_scan_survives_loops_and_fifos_and_reads_each_file_once() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let at = |name: &str| root.path().join(name);
    fs::create_dir(at("lib")).unwrap();
    fs::copy(image(GOOD), at("lib/a.so")).unwrap();
    fs::copy(fixture("stub.fatbin"), at("lib/stub.fatbin")).unwrap();
    fs::copy(image("cuda12.4_p80.ptx"), outside.path().join("k.ptx")).unwrap();
    fs::write(at("empty"), "").unwrap();
    for (link, target) in
        [("lib/up", ".."), ("lib64", "lib"), ("self", "self"), ("gone", "nowhere")]
    {
        symlink(target, at(link)).unwrap();
    }
    symlink("a.so", at("lib/a.so.1")).unwrap();
    symlink(outside.path(), at("store")).unwrap();
    Outcome::of(command("mkfifo").arg(at("pipe"))).succeeds();

    let outcome = run("verify --gpu 9.0 --json", &[root.path()]).exits(0);
    assert_eq!(verdicts(&outcome), ["9.0 sass", "9.0 jit"]);
    run("verify --gpu 9.0", &[at("pipe")]).exits(2).fails("io-failed").says("not a regular file");
    run("inspect", &[at("pipe")]).exits(2).fails("io-failed");
}

#[test]
fn what_cannot_be_read_fails_the_scan_and_the_rest_is_still_judged() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    let whole = fs::read(image(GOOD)).unwrap();
    fs::create_dir_all(at("scan/closed")).unwrap();
    fs::write(at("scan/cut"), &whole[..whole.len() - 8]).unwrap();
    fs::write(at("scan/good"), &whole).unwrap();
    fs::write(at("scan/secret"), &whole).unwrap();
    // Root reads anything, so it runs a copy of the command as another user.
    let mut install = command("install");
    Outcome::of(install.arg(env!("CARGO_BIN_EXE_cargo-fatbin")).arg(at("cli"))).succeeds();
    let set_mode =
        |name, mode| fs::set_permissions(at(name), fs::Permissions::from_mode(mode)).unwrap();
    set_mode("", 0o755);
    set_mode("scan/closed", 0);
    set_mode("scan/secret", 0);
    let mut verify = command(at("cli"));
    if fs::read(at("scan/secret")).is_ok() {
        verify.uid(65534);
    }
    verify.args(["verify", "--gpu", "9.0", "--json", "scan"]).current_dir(root.path());
    let outcome = Outcome::of(&mut verify).exits(2);
    set_mode("scan/closed", 0o755);

    assert_eq!(verdicts(&outcome), ["9.0 unknown", "9.0 unknown", "9.0 sass", "9.0 unknown"]);
    assert_eq!(json(&outcome)["files"][1]["problem"]["code"], "binary-invalid");
    outcome.says("cannot read `scan/closed`").says("cannot read `scan/secret`");
}

#[test]
fn nothing_without_device_code_passes() {
    let root = tempfile::tempdir().unwrap();
    let empty = root.path().join("empty");
    fs::write(&empty, "").unwrap();
    for file in [&empty, &fixture("stub.fatbin"), &fixture("make.sh")] {
        let outcome = run("verify --gpu 9.0 --allow-partial --json", &[file]).exits(1);
        assert_eq!(verdicts(&outcome), ["9.0 none"]);
    }
    run("verify --gpu 9.0", &[root.path()]).exits(1).fails("coverage-gap");
    run("verify --gpu 9.0", &[root.path().join("absent")]).exits(2).fails("io-failed");
}

#[test]
fn a_thin_archive_is_judged_member_by_member() {
    let root = tempfile::tempdir().unwrap();
    fs::copy(image(GOOD), root.path().join("new.o")).unwrap();
    fs::copy(image("cuda12.4_s80.fatbin"), root.path().join("old.o")).unwrap();
    let mut ar = command("ar");
    Outcome::of(ar.args(["rcT", "thin.a", "new.o", "old.o"]).current_dir(root.path())).succeeds();
    let outcome = run("verify --gpu 9.0", &[root.path().join("thin.a")]).exits(1);
    outcome.says("partial: 1 of 2").says("`old.o` has no code");
}

#[test]
fn in_a_folder_a_kernel_is_asked_of_the_files_that_have_it_and_one_must() {
    let root = tempfile::tempdir().unwrap();
    fs::copy(image(GOOD), root.path().join("probe")).unwrap();
    fs::copy(fixture("variable.fatbin"), root.path().join("variable")).unwrap();
    run("verify --gpu 9.0 --kernel pro*", &[root.path()]).exits(0);
    run("verify --gpu 9.0 --kernel absent", &[root.path()]).exits(1).fails("kernel-missing");
    let named = run("verify --gpu 9.0 --kernel absent --json", &[image(GOOD)]).exits(1);
    assert_eq!(verdicts(&named), ["9.0 none 500"]);
}
