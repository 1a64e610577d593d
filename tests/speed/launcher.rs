//! FATBIN_LAUNCHER runs nvcc through another program, whose output is trusted no more than nvcc's.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::lab::{LIGHT, Lab, files_in, kernel};
use crate::support::{Outcome, Project, command, cuobjdump_images};

fn launched(script: &str) -> Lab {
    let lab = Lab::new("archs = ['80', '90']");
    let launcher = lab.project.program("bin/launcher", script);
    lab.var("FATBIN_LAUNCHER", format!("{} --quiet", launcher.display()))
}

#[test]
fn the_launcher_gets_its_arguments_then_nvcc_and_only_changed_sources() {
    let lab = launched("echo \"$1 $2\" >>launched; shift; exec \"$@\"");
    // A file that appears in the package during a build could be a header.
    lab.write("launched", "");
    lab.build().gives("first").outcome.never_says("warning");
    lab.build().runs_nothing();
    let calls = fs::read_to_string(lab.project.dir.join("launched")).unwrap();
    assert_eq!(calls, format!("--quiet {}/bin/nvcc\n", lab.toolkit.display()));
}

#[test]
fn a_launcher_that_loses_an_arch_is_caught_and_its_output_is_not_kept() {
    let lab = launched(
        "shift; for arg; do shift; case $arg in *code=sm_80) ;; *) set -- \"$@\" \"$arg\" ;; esac; done; exec \"$@\"",
    );
    lab.project.script().fails("coverage-gap").says("lacks sm_80");
    lab.var("FATBIN_LAUNCHER", "").var("FATBIN_PLAIN", "1").build();
}

#[test]
fn a_launcher_that_fails_is_named_and_passed_over() {
    let lab = launched("echo 'no server'; exit 2");
    lab.build().gives("first").outcome.says("compiled without FATBIN_LAUNCHER").says("no server");
    lab.write("cuda/k.cu", "nonsense")
        .project
        .script()
        .fails("compile-failed")
        .never_says("no server");
}

#[test]
fn an_error_in_the_source_is_not_compiled_again_without_the_launcher() {
    let lab = launched("shift; exec \"$@\"");
    let failed = lab.write("cuda/k.cu", "nonsense").project.script().fails("compile-failed");
    // The command that is shown is the last one that ran.
    failed.says("bin/launcher --quiet").never_says("--keep");
}

#[test]
fn a_launcher_that_keeps_no_files_draws_a_warning_for_each_check() {
    let project = Project::with_lib("archs = ['80-real']");
    let script = "for arg; do shift; [ \"$arg\" = --keep ] || set -- \"$@\" \"$arg\"; done; \"$@\"";
    let launcher = project.program("bin/launcher", script);
    let built = Outcome::of(project.script_command().env("FATBIN_LAUNCHER", launcher)).succeeds();
    built
        .says("`cuda/k.cu` was not checked for empty kernel bodies")
        .says("`cuda/k.cu` was not checked for unregistered launches");
    project.var("FATBIN_PLAIN", "1").script().succeeds().never_says("warning");
}

#[test]
fn a_module_whose_private_names_would_differ_by_arch_is_compiled_without_the_launcher() {
    let lab = launched("shift; exec \"$@\"");
    let private = "namespace { __attribute__((global)) void hidden(int *out) { *out = 2; } }\n";
    lab.write("cuda/k.cu", &(kernel("first") + private)).build().outcome.never_says("LAUNCHER");
    // With no external definition, the module id holds cicc's process id.
    let built = lab.write("cuda/k.cu", private).build().outcome;
    built.says("compiled without FATBIN_LAUNCHER").says("differ between archs");
}

/// A Redis server of this test's own, on loopback, which writes nothing to disk.
struct Redis {
    process: Child,
    port: u16,
}

impl Redis {
    fn start() -> Self {
        // Another process can take the port before Redis does.
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut server = command("redis-server");
            server.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
            let process = server.stdout(Stdio::piped()).spawn().expect("redis-server is on PATH");
            let mut redis = Redis { process, port };
            let mut log = BufReader::new(redis.process.stdout.as_mut().unwrap()).lines();
            if log.any(|line| line.unwrap().contains("Ready to accept connections")) {
                return redis;
            }
        }
        panic!("redis-server does not start");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// An sccache server of this test's own. Its store is Redis, or else a folder that no other server has.
struct Sccache<'a> {
    folder: TempDir,
    redis: Option<&'a Redis>,
}

impl<'a> Sccache<'a> {
    fn start(redis: Option<&'a Redis>) -> Self {
        let sccache = Sccache { folder: tempfile::tempdir().unwrap(), redis };
        fs::write(sccache.folder.path().join("config"), "").unwrap();
        sccache.ask("--start-server").succeeds();
        sccache
    }

    /// Builds as a new machine would, which has the same checkout and no target folder.
    fn build(&self, project: &Project) -> Outcome {
        fs::remove_dir_all(project.dir.join("target")).unwrap();
        fs::create_dir_all(&project.out_dir).unwrap();
        Outcome::of(self.confine(project.script_command()).env("FATBIN_LAUNCHER", "sccache"))
    }

    #[allow(clippy::disallowed_methods)]
    fn confine(&self, mut command: Command) -> Command {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SCCACHE_"))
        {
            command.env_remove(name);
        }
        let folder = self.folder.path();
        match self.redis {
            Some(Redis { port, .. }) => {
                command.env("SCCACHE_REDIS_ENDPOINT", format!("redis://127.0.0.1:{port}"))
            }
            None => command.env("SCCACHE_DIR", folder.join("cache")),
        };
        command.env("SCCACHE_CONF", folder.join("config"));
        command.env("SCCACHE_SERVER_UDS", folder.join("socket")).env("SCCACHE_IDLE_TIMEOUT", "120");
        command
    }

    fn ask(&self, option: &str) -> Outcome {
        Outcome::of(self.confine(command("sccache")).arg(option))
    }

    fn count(&self, label: &str) -> usize {
        self.ask("--show-stats").between(&format!("{label}  "), "\n").trim().parse().unwrap()
    }
}

impl Drop for Sccache<'_> {
    fn drop(&mut self) {
        self.ask("--stop-server");
    }
}

#[test]
#[ignore = "needs redis-server and sccache on PATH, and for sccache 0.11 a toolkit up to 13.0"]
fn a_real_sccache_serves_a_second_machine() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| Sccache::start(Some(&redis)));
    let module = format!("modules.ops = {{ sources = ['ops.cu'], {LIGHT} }}");
    let project = Project::with_lib(&format!("archs = ['80', '90']\n{module}"));
    project.write("ops.cu", &kernel("first"));
    let build = |machine: &Sccache, images: &[&str]| {
        let built = machine.build(&project).succeeds().never_says("warning");
        assert!(built.stdout.contains("/cuda_runtime.h\n"), "headers are watched");
        let archive = project.out_dir.join("libkernels.a");
        assert_eq!(cuobjdump_images(&archive), images);
        let mut outputs = files_in(&project.out_dir);
        outputs.retain(|path, _| path.extension().is_some_and(|it| it == "a" || it == "fatbin"));
        assert!(outputs.len() > 1, "{:?}", outputs.keys());
        outputs
    };
    let first = build(&one, &["compute_90", "sm_80", "sm_90"]);
    assert!(build(&other, &["compute_90", "sm_80", "sm_90"]) == first);
    assert!(one.count("Cache misses") > 0 && one.count("Cache hits") == 0);
    assert_eq!(other.count("Cache hits"), one.count("Cache misses"));
    assert_eq!(other.count("Cache misses"), 0);
    // The library's host code is the same text as before, but now includes a stub file of another name.
    project.edit("Cargo.toml", "'80', '90'", "'80'").write("ops.cu", &kernel("second"));
    build(&other, &["compute_80", "sm_80"]);
    assert!(fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap().contains("\"second\""));
}

#[test]
#[ignore = "needs sccache on PATH, and CUDA 12.9 or 13.0"]
fn the_launch_cases_are_judged_alike_on_a_miss_and_on_a_hit_of_a_real_sccache() {
    let sccache = Sccache::start(None);
    for (name, refusal) in [
        ("empty-body", Some(("kernel-missing", "empty or only traps"))),
        ("trap-body", Some(("kernel-missing", "empty or only traps"))),
        ("argument-by-arch", Some(("kernel-missing", "launches an instance of `mark`"))),
        ("launch-by-arch", Some(("kernel-missing", "launches an instance of `mark`"))),
        ("shared-launcher", Some(("coverage-gap", "share the launcher `launch_mark`"))),
        ("control", None),
    ] {
        let project = Project::launch_case(name);
        // Embedded PTX would show the bodies without any help from sccache.
        if name.ends_with("-body") {
            project.edit("Cargo.toml", r#""80""#, r#""80-real", "90-real""#);
            project.edit("k.cu", ">= 900", ">= 1000");
        }
        let [first, second] = [(); 2].map(|()| {
            let outcome = sccache.build(&project).never_says("warning");
            match refusal {
                Some((code, text)) => outcome.fails(code).says(text),
                None => outcome.succeeds(),
            };
            sccache.count("Cache misses")
        });
        assert!(first > 0 && second == first, "{name}: {first} misses, then {second}");
    }
}
