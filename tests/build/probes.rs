//! Asking the driver and nvidia-smi, when they are slow or hang.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Project, fake_driver};

#[track_caller]
fn wait_until(what: &str, is_true: impl Fn() -> bool) {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    assert!((0..1500).any(|_| is_true() || (pause(), false).1), "never {what}");
}

#[test]
fn a_hung_probe_ends_with_the_script() {
    let project = Project::with_lib("archs = ['80']").var("FATBIN_GPUS", "");
    let (driver, pid_file) = (fake_driver(&project), project.dir.join("pid"));
    let smi = project.program("bin/nvidia-smi", "echo $$ >\"$SMI_PID_FILE\"; exec sleep 600");
    let path = format!("{}:{}", smi.parent().unwrap().display(), env!("PATH"));
    for hung in ["PID_FILE", "SMI_PID_FILE"] {
        let mut script = project.script_command();
        script
            .env("LD_LIBRARY_PATH", &driver)
            .env("PATH", &path)
            .env("VERSION", "13000")
            .env("GPUS", "");
        script.env("INIT_SECONDS", if hung == "PID_FILE" { "600" } else { "0" });
        let mut script = script.env(hung, &pid_file).stdout(Stdio::null()).spawn().unwrap();
        let read = || fs::read_to_string(&pid_file).unwrap_or_default();
        wait_until("started", || read().ends_with('\n'));
        script.kill().unwrap();
        script.wait().unwrap();
        let stat = format!("/proc/{}/stat", read().trim());
        wait_until("ended", || !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")));
        fs::remove_file(&pid_file).unwrap();
    }
}
