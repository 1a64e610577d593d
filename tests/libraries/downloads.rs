//! Packages from a registry or git, whose users cannot edit them.

use crate::support::{Cuda, Outcome, Project, command};
use crate::{MODULE, record};

#[test]
fn the_authors_gpus_and_min_driver_stop_no_download_and_are_recorded_only_where_they_hold() {
    let table = |keys| format!("archs = '80'\n{keys}\n{MODULE}");
    let project = Project::new(&table("gpus = ['T4', 'H100']\nmin-driver = '12.0'"));
    let project = project.var("NVCC", Cuda::install("13.0").nvcc);
    project.script().fails("gpu-uncovered");
    project.write(".cargo-ok", "").script().succeeds().says("marks as downloaded");
    assert!(record(&project).contains("\ngpu 8.0\ngpu 9.0\nunit"), "{}", record(&project));
    assert!(!record(&project).contains("gpu 7.5"));

    project.table(&table("gpus = ['H100']\nmin-driver = '13.0'"));
    project.script().succeeds().never_says("warning");
    assert!(record(&project).contains("\ngpu 8.0\ngpu 9.0\nmin-driver 13.0\n"));
    let project = project.var("FATBIN_ARCHS", "80").var("FATBIN_GPUS", "H100");
    project.script().succeeds();
    assert!(!record(&project).contains("+dropped"));
    project.var("FATBIN_DRIVER", "12.4").script().fails("driver-too-old");
}

#[test]
fn cargo_install_leaves_out_an_arch_that_neither_the_toolkit_nor_the_machine_has() {
    let tool =
        Project::in_folder("tool", &format!("archs = '70 80'\nmin-driver = '12.0'\n{MODULE}"));
    let tool = tool.var("NVCC", Cuda::install("13.0").nvcc).var("FATBIN_GPUS", "8.9");
    // A path in a git package would be looked for in its repository.
    let root = crate::support::ROOT;
    tool.edit("Cargo.toml", &format!("path = '{root}'"), "version = '0'").write("src/lib.rs", "");
    for args in ["init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"] {
        Outcome::of(command("git").args(args.split(' ')).current_dir(&tool.dir)).succeeds();
    }
    let (dir, patch) =
        (tool.dir.display(), format!("--config patch.crates-io.fatbin.path='{root}'"));
    let install =
        format!("install --debug --force --root {dir}/installed --git file://{dir} {patch}");
    tool.cargo(&install).succeeds();

    let user =
        Project::new(&format!("archs = '80'\n[dependencies]\n{}.git = 'file://{dir}'", tool.name));
    let user = user.var("NVCC", Cuda::install("13.0").nvcc).var("FATBIN_GPUS", "8.9");
    user.write("build.rs", "fn main() {}")
        .cargo(&format!("build {patch}"))
        .fails("arch-unsupported");
    tool.var("FATBIN_GPUS", "7.0").cargo(&install).fails("arch-unsupported");
}
