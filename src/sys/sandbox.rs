//! A made-up machine for unit tests: a temporary folder that stands in for `/`.

use std::fs;
use std::path::PathBuf;

use super::{Env, real_path};

pub(crate) struct Sandbox {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Sandbox { root: real_path(folder.path()).unwrap(), _folder: folder }
    }

    /// Its PATH is the sandbox's `bin`, and its HOME the sandbox's `home`.
    pub fn env(&self) -> Env {
        Env::default()
            .with_var("FATBIN_SEARCH_ROOT", &self.root)
            .with_var("PATH", self.path("bin"))
            .with_var("HOME", self.path("home"))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn file(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.with_parent(relative);
        fs::write(&path, text).unwrap();
        path
    }

    pub fn link(&self, relative: &str, target: &str) -> PathBuf {
        let path = self.with_parent(relative);
        std::os::unix::fs::symlink(self.path(target), &path).unwrap();
        path
    }

    /// A shell script, which finds the real system's tools.
    pub fn script(&self, relative: &str, body: &str) -> PathBuf {
        let text = self.file("script.txt", &format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n"));
        let path = self.with_parent(relative);
        // `install` writes the script. If this process wrote it, a child that another test forks
        // meanwhile would hold it open, and running it would fail with "text file busy".
        succeed(Env::current().command("install").arg(text).arg(&path));
        path
    }

    pub fn shared_library(&self, relative: &str, c_source: &str) -> PathBuf {
        let (source, path) = (self.file("library.c", c_source), self.with_parent(relative));
        succeed(
            Env::current().command("cc").args(["-shared", "-fPIC", "-o"]).args([&path, &source]),
        );
        path
    }

    /// Waits for the end of the process whose id is in the file `relative`, and fails if none comes.
    pub fn expect_ended(&self, relative: &str) {
        let id = fs::read_to_string(self.path(relative)).unwrap();
        // An orphan stays a zombie in a container whose first process reaps nothing.
        let alive = || {
            fs::read_to_string(format!("/proc/{}/stat", id.trim()))
                .is_ok_and(|s| !s.contains(") Z"))
        };
        for _ in 0..600 {
            if !alive() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        panic!("process {id} is still running");
    }

    fn with_parent(&self, relative: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

fn succeed(command: &mut std::process::Command) {
    let finished = Env::default().run(command).unwrap();
    assert!(finished.status.success(), "{}", finished.text());
}

#[track_caller]
pub(crate) fn assert_says(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
