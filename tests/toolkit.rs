//! `cargo fatbin toolkit`, run as a user would on a machine that has nothing of CUDA.
#![cfg(unix)]
#![allow(clippy::disallowed_methods)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

/// A user with an empty home, and nothing on PATH but what a test puts there.
struct User {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

/// What a command did.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl User {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("bin")).unwrap();
        User { root, _folder: folder }
    }

    fn store(&self) -> PathBuf {
        self.root.join("data dir/fatbin/toolkits")
    }

    fn toolkit(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-fatbin"));
        command.args(["fatbin", "toolkit"]).args(args).env_clear();
        command.env("PATH", self.root.join("bin")).env("XDG_DATA_HOME", self.root.join("data dir"));
        command.env("FATBIN_SEARCH_ROOT", &self.root);
        command.env("FATBIN_GPUS", "none").env("FATBIN_DRIVER", "none");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Puts a shell script on PATH. The script itself has the real PATH.
    fn program(&self, name: &str, body: &str) -> PathBuf {
        let (text, path) = (self.root.join("script.txt"), self.root.join("bin").join(name));
        let real_path = std::env::var("PATH").unwrap().replace('\'', r"'\''");
        fs::write(&text, format!("#!/bin/sh\nexport PATH='{real_path}'\n{body}\n")).unwrap();
        // Written by a child, so that no other test's fork holds it open when it is run.
        assert!(Command::new("install").arg(text).arg(&path).status().unwrap().success());
        path
    }

    /// An nvcc of `release` that finds fault with the host compiler if TOO_NEW is set.
    fn nvcc(&self, name: &str, release: &str) -> PathBuf {
        let body = format!(
            r#"case $1 in
--version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
--help) echo "Allowed values for this option: 'sm_90a','sm_100','sm_80'." ;;
*) [ -z "$TOO_NEW" ] || {{ echo "$TOO_NEW" >&2; exit 1; }}
esac"#
        );
        self.program(name, &body)
    }

    /// A package manager that logs its arguments, runs `first`, and delivers an nvcc of `release`.
    fn package_manager(&self, name: &str, release: &str, first: &str) {
        let nvcc = self.nvcc(&format!("{name}-payload"), release);
        let body = format!(
            r#"case "$*" in *--version) exit ;; esac
echo "$*" >> '{log}'
echo progress
{first}
until [ "$1" = --prefix ] || [ "$1" = --target ]; do shift; done
mkdir -p "$2/bin" && cp '{nvcc}' "$2/bin/nvcc""#,
            log = self.root.join("calls").display(),
            nvcc = nvcc.display(),
        );
        self.program(name, &body);
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.root.join("calls")).unwrap_or_default()
    }

    fn listing(&self) -> Value {
        serde_json::from_str(&run(&mut self.toolkit(&["list", "--json"])).ok().stdout).unwrap()
    }

    /// The folders of the store, staged ones included.
    fn folders(&self) -> Vec<String> {
        let entries = fs::read_dir(self.store()).into_iter().flatten().map(Result::unwrap);
        let folders = entries.filter(|entry| entry.path().is_dir());
        let mut names: Vec<_> =
            folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn run(command: &mut Command) -> Ran {
    finish(command.spawn().unwrap())
}

fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Reads a child's standard error up to a line that holds `words`, and not a byte further.
fn wait_for(child: &mut Child, words: &str) {
    let mut seen = String::new();
    let mut stderr = BufReader::with_capacity(1, child.stderr.as_mut().unwrap());
    while !seen.contains(words) {
        assert_ne!(stderr.read_line(&mut seen).unwrap(), 0, "it ended without `{words}`:\n{seen}");
    }
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn refused(self) -> Self {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn saying(self, parts: &[&str]) -> Self {
        let missing: Vec<_> = parts.iter().filter(|part| !self.stderr.contains(**part)).collect();
        assert!(missing.is_empty(), "{missing:?} not in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    fn printing(self, nvcc: &Path) -> Self {
        assert_eq!(self.stdout, format!("{}\n", nvcc.display()), "{}", self.stderr);
        self.ok()
    }
}

#[test]
fn a_real_install_that_was_killed_leaves_no_toolkit_and_completes_the_next_time() {
    let user = User::new();
    // The real pip, without a Python on PATH whose packages might include a toolkit.
    user.program("pip3", r#"exec python3 -m pip "$@""#);
    user.program("g++", r#"exec g++ "$@""#);
    let install = || {
        let mut command = user.toolkit(&["install"]);
        let reaches_the_index = |name: &str| {
            let name = name.to_uppercase();
            ["PIP_", "PYENV_", "SSL_", "REQUESTS_"].iter().any(|prefix| name.starts_with(prefix))
                || name.ends_with("_PROXY")
                || name == "HOME"
        };
        let inherited = std::env::vars_os();
        command.envs(inherited.filter(|(name, _)| name.to_str().is_some_and(reaches_the_index)));
        command.env("PIP_USER", "1").env("PIP_REQUIRE_VIRTUALENV", "1").env("PIP_QUIET", "0");
        command.env("CXX", "g++");
        command
    };

    let mut killed = install().process_group(0).spawn().unwrap();
    wait_for(&mut killed, "Installing collected packages");
    let kill = format!("kill -9 -{}", killed.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(finish(killed).code, None);
    assert!(user.folders()[0].starts_with(".staging"));
    assert_eq!(user.listing()["toolkits"], json!([]));

    let nvcc = user.store().join("13.0/nvidia/cu13/bin/nvcc");
    let done = run(&mut install()).printing(&nvcc).saying(&["https://docs.nvidia.com/cuda/eula/"]);
    assert!(!done.stderr.contains("cannot compile"), "{}", done.stderr);
    assert_eq!(user.folders(), ["13.0"]);
    let listed = &user.listing()["toolkits"][0];
    assert_eq!((&listed["release"], &listed["in_use"]), (&json!("13.0"), &json!(true)));
    assert!(listed["targets"].as_array().unwrap().contains(&json!("120f")), "{listed}");

    fs::remove_file(user.root.join("bin/pip3")).unwrap();
    run(&mut install()).printing(&nvcc).saying(&["already installed"]);
}

#[test]
fn cuda_12_comes_from_conda_forge_alone_and_the_driver_picks_the_default() {
    for name in ["micromamba", "mamba", "conda"] {
        let user = User::new();
        user.package_manager(name, "12.4", "");
        run(user.toolkit(&["install"]).env("FATBIN_DRIVER", "12.4"))
            .printing(&user.store().join("12.4/bin/nvcc"))
            .saying(&["progress"]);
        let calls = user.calls();
        assert!(
            calls.starts_with("create --yes --override-channels --channel conda-forge --prefix")
        );
        assert!(calls.contains(" cuda-nvcc-impl=12.4 cuda-cudart-static "), "{calls}");
    }
}

#[test]
fn uv_stands_in_for_a_python_without_pip_and_an_unknown_release_is_tried() {
    let user = User::new();
    user.program("python3", "echo No module named pip; exit 1");
    user.package_manager("uv", "14.2", "");
    run(&mut user.toolkit(&["install", "14.2"])).ok();
    let calls = user.calls();
    assert!(calls.starts_with("pip install --only-binary :all: --target"), "{calls}");
    assert!(calls.ends_with(" cuda-toolkit[nvcc,cudart,cccl,cuobjdump]==14.2.*\n"), "{calls}");
}

#[test]
fn what_cannot_be_installed_is_refused_with_what_to_do_and_nothing_is_written() {
    let user = User::new();
    for (version, fix) in [
        ("12.9", "micromamba-installation"),
        ("13.0", "python3-pip"),
        ("11.8", "nvidia-cuda-toolkit"),
        ("12.4.1", "ask for `12.4`"),
        ("550.54", "the driver's own number"),
        ("../13", "MAJOR.MINOR"),
    ] {
        run(&mut user.toolkit(&["install", version])).refused().saying(&["error[", fix]);
    }
    assert!(!user.store().exists());
}

#[test]
fn a_failed_or_wrong_delivery_installs_nothing() {
    for (delivered, first, cause) in [
        ("13.7", "exit 1", "there may be no such release"),
        ("13.7", "exit 0", "has no nvcc"),
        ("13.0", "", "has nvcc 13.0.1"),
    ] {
        let user = User::new();
        user.package_manager("pip3", delivered, first);
        run(&mut user.toolkit(&["install", "13.7"])).refused().saying(&["install-failed", cause]);
        assert_eq!(user.folders(), [""; 0]);
    }
}

#[test]
fn a_second_install_waits_for_the_first_and_one_of_another_release_leaves_it_alone() {
    let user = User::new();
    let gate = user.root.join("gate");
    let wait = format!("while [ -e '{}' ]; do sleep 0.05; done", gate.display());
    fs::write(&gate, "").unwrap();
    user.package_manager("pip3", "13.0", &wait);
    user.package_manager("conda", "12.9", "");
    let mut first = user.toolkit(&["install"]).spawn().unwrap();
    wait_for(&mut first, "progress");
    let mut second = user.toolkit(&["install"]).spawn().unwrap();
    wait_for(&mut second, "Waiting for another install");
    run(&mut user.toolkit(&["install", "12.9"])).ok();
    assert!(user.folders()[0].starts_with(".staging-13.0"));

    fs::remove_file(gate).unwrap();
    let nvcc = user.store().join("13.0/bin/nvcc");
    finish(first).printing(&nvcc);
    finish(second).printing(&nvcc).saying(&["already installed"]);
    assert_eq!(user.calls().matches("cuda-toolkit").count(), 1);
    assert_eq!(user.folders(), ["12.9", "13.0"]);
}

#[test]
fn the_release_asked_for_last_is_in_use_and_asking_again_changes_nothing() {
    let user = User::new();
    user.package_manager("pip3", "13.0", "");
    user.package_manager("conda", "12.9", "");
    for release in ["13.0", "12.9", "13.0"] {
        run(&mut user.toolkit(&["install", release])).ok();
        assert_eq!(user.listing()["toolkits"][0]["release"], release);
    }
    let modified = || fs::metadata(user.store().join("ranking")).unwrap().modified().unwrap();
    let before = modified();
    run(&mut user.toolkit(&["install", "13.0"])).ok();
    assert_eq!((modified(), user.calls().lines().count()), (before, 2));
}

#[test]
fn a_damaged_toolkit_is_installed_again() {
    let user = User::new();
    user.package_manager("pip3", "13.0", "");
    let nvcc = user.store().join("13.0/bin/nvcc");
    fs::create_dir_all(nvcc.parent().unwrap()).unwrap();
    fs::write(&nvcc, "").unwrap();
    assert_eq!(user.listing()["broken"][0]["found"], "installed");
    run(&mut user.toolkit(&["install"])).printing(&nvcc);
    assert_eq!(user.listing()["broken"], json!([]));
}

#[test]
fn an_install_that_builds_will_not_or_cannot_use_succeeds_and_says_so() {
    let user = User::new();
    user.package_manager("pip3", "13.0", "");
    user.nvcc("nvcc", "12.4");
    let complaint = "unsupported GNU version! gcc versions later than 15 are not supported!";
    run(user.toolkit(&["install", "13.0"]).env("TOO_NEW", complaint).env("FATBIN_DRIVER", "12.4"))
        .printing(&user.store().join("13.0/bin/nvcc"))
        .saying(&[
            "builds will use nvcc 12.4.1",
            "NVCC_CCBIN",
            complaint,
            "runs nothing built with 13.0",
        ]);
}

#[test]
fn a_relative_xdg_folder_is_ignored() {
    let user = User::new();
    user.package_manager("pip3", "13.0", "");
    let mut install = user.toolkit(&["install"]);
    install.env("XDG_DATA_HOME", "relative").current_dir(&user.root);
    run(&mut install).refused().saying(&["set XDG_DATA_HOME"]);
    let nvcc = user.root.join(".local/share/fatbin/toolkits/13.0/bin/nvcc");
    run(install.env("HOME", &user.root)).printing(&nvcc);
}

#[test]
fn an_empty_list_is_a_success_with_a_hint() {
    let user = User::new();
    let ran = run(&mut user.toolkit(&["list"])).ok().saying(&["cargo fatbin toolkit install"]);
    assert_eq!(ran.stdout, "");
    assert_eq!(user.listing(), json!({"schema": 1, "toolkits": [], "broken": []}));
}

#[test]
fn the_list_marks_the_toolkit_in_use_and_none_while_a_variable_is_wrong() {
    let user = User::new();
    let (on_path, named) = (user.nvcc("nvcc", "12.4"), user.nvcc("nvcc-13", "13.0"));
    let list = run(user.toolkit(&["list"]).env("NVCC", &named)).ok().stdout;
    let entry = |head: &str, nvcc: &Path, found: &str| {
        format!("{head}  {}\n          {found}\n          targets: 80 90a 100\n", nvcc.display())
    };
    let entries = entry("* 13.0.1", &named, "from NVCC") + &entry("  12.4.1", &on_path, "on PATH");
    assert!(list.starts_with(&entries), "{list}");

    let wrong = run(user.toolkit(&["list"]).env("CUDA_HOME", user.root.join("absent")));
    let list = wrong.ok().saying(&["CUDA_HOME", "does not exist", "Builds use none"]).stdout;
    assert_eq!(list, entry("  12.4.1", &on_path, "on PATH"));
}

#[test]
fn what_a_library_loads_is_held_to_the_same_release() {
    for (library, pinned) in [
        ("cudnn", "nvidia-cudnn-cu13 cuda-toolkit[nvcc,cudart,cccl,cublas,nvrtc]==13.0.*"),
        (
            "cufftw",
            "nvidia-nvjitlink==13.0.* cuda-toolkit[nvcc,cudart,cccl,cufft,nvjitlink]==13.0.*",
        ),
    ] {
        let user = User::new();
        user.package_manager("pip3", "13.0", "");
        run(&mut user.toolkit(&["install", "13.0", "--with", library])).saying(&["progress"]);
        assert!(user.calls().trim_end().ends_with(pinned), "{}", user.calls());
    }
}

#[test]
fn a_library_that_no_package_would_bring_is_refused_before_any_download() {
    let user = User::new();
    user.package_manager("pip3", "13.0", "");
    for (library, fix) in
        [("cublas_static", "`libcublas-static`"), ("cusparseLt", "the libraries are")]
    {
        run(&mut user.toolkit(&["install", "13.0", "--with", library])).refused().saying(&[fix]);
    }
    assert_eq!(user.calls(), "");
}
