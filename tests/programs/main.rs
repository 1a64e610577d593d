//! Programs that are made of several crates, built by Cargo itself.
#![allow(clippy::disallowed_methods)]

mod gpus;
mod runtimes;
mod start_up;
#[path = "../support/mod.rs"]
mod support;
mod symbols;
mod variables;

use std::fs;
use std::path::PathBuf;

use support::{Outcome, Project, ROOT, command};

/// An application that reaches its CUDA crates through `middle`. All its dependencies are in git, so
/// that Cargo hides their warnings, and none has a `links` key.
struct Program {
    app: Project,
    /// Each CUDA crate's name and its line in a manifest.
    crates: Vec<(String, String)>,
    _checkouts: Checkouts,
}

/// Removes the copies that Cargo keeps of the repositories whose names start like this.
struct Checkouts(String);

/// The ways to link a program that every check must hold for, as Cargo's arguments.
const LINKS: [&str; 5] = [
    "build",
    "rustc --bins -- -Clinker-features=-lld",
    // LTO in the profile would compile fatbin and its dependencies a second time.
    "rustc --bins --target host-tuple --config build.rustflags='-Cembed-bitcode=yes' -- -Clto=fat",
    "build --example plugin",
    "rustc --example plugin -- -Clinker-features=-lld",
];

/// A source whose C function `name` returns `value`, which its kernel writes too.
fn launcher(name: &str, value: &str) -> String {
    format!(
        "static __global__ void fill(int *out) {{ *out = {value}; }}
         extern \"C\" int {name}(int *out) {{ if (out) fill<<<1, 1>>>(out); return {value}; }}"
    )
}

/// Rust whose `run` calls that function.
fn caller(name: &str) -> String {
    format!(
        "extern \"C\" {{ fn {name}(out: *mut i32) -> i32; }}
         pub fn run() -> i32 {{ unsafe {{ {name}(std::ptr::null_mut()) }} }}"
    )
}

const LIBRARY: &str = "libs.kernels.sources = ['cuda/*.cu']";

/// A build script that has nvcc make an archive and verifies it. `more` is its last statement.
fn other_tools_script(more: &str) -> String {
    const START: &str = r#"fn main() {
        let plan = fatbin::Build::new().plan().unwrap().unwrap();
        let out = std::env::var("OUT_DIR").unwrap();
        let mut nvcc = std::process::Command::new(plan.nvcc());
        nvcc.args(plan.gencode_flags()).args(["-lib", "-Xcompiler=-fPIC", "cuda/k.cu", "-o"]);
        assert!(nvcc.arg(format!("{out}/libown.a")).status().unwrap().success());
        println!("cargo::rustc-link-search={out}\ncargo::rustc-link-lib=static=own");
        plan.verify(format!("{out}/libown.a")).unwrap();"#;
    format!("{START} {more} }}")
}

impl Program {
    fn new(table: &str) -> Self {
        let app = Project::new("");
        fs::remove_dir_all(app.dir.join("cuda")).unwrap();
        app.write("src/main.rs", "fn main() { println!(\"{:?}\", middle::run()); }").write(
            "examples/plugin.rs",
            "#[no_mangle] pub extern \"C\" fn run() -> usize { middle::run().len() }",
        );
        let program = Program { _checkouts: Checkouts(app.name.clone()), app, crates: Vec::new() };
        program.table(table);
        program
    }

    /// Rewrites the application's manifest.
    fn table(&self, table: &str) -> &Project {
        let middle = self.source_of("middle", "middle");
        self.app.table(&format!(
            "{table}\n[dependencies.middle]\n{middle}\n[patch.crates-io]\nfatbin.path = '{ROOT}'
             [[example]]\nname = 'plugin'\ncrate-type = ['cdylib']"
        ))
    }

    fn var(self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Program { app: self.app.var(name, value), ..self }
    }

    /// All tests share a target folder, so each name starts with the application's.
    fn package(&self, name: &str) -> String {
        format!("{}-{name}", self.app.name)
    }

    fn repository(&self, name: &str) -> PathBuf {
        self.app.dir.with_file_name(self.package(name))
    }

    fn source_of(&self, name: &str, package: &str) -> String {
        format!(
            "git = 'file://{}'\npackage = '{}'",
            self.repository(name).display(),
            self.package(package)
        )
    }

    fn commit(&self, name: &str, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.app.write(self.repository(name).join(path).to_str().unwrap(), text);
        }
        let identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false";
        for args in ["init -q", "add -A", &format!("{identity} commit -q --allow-empty -m change")]
        {
            Outcome::of(command("git").args(args.split(' ')).current_dir(self.repository(name)))
                .succeeds();
        }
    }

    /// Adds or changes a crate that `middle` calls. It has a C function of its own name, unless `files`
    /// replace cuda/k.cu and src/lib.rs. The names `ops_1` and `ops_2` are two versions of `ops`.
    fn with(mut self, name: &str, table: &str, files: &[(&str, &str)]) -> Self {
        let (package, major) = name.split_once('_').unwrap_or((name, "1"));
        let manifest = format!(
            "[package]\nname = '{}'\nversion = '{major}.0.0'\nedition = '2021'\n[build-dependencies]\nfatbin = '0.1'
             [package.metadata.cuda]\n{table}",
            self.package(package)
        );
        let usual = [
            ("Cargo.toml", &*manifest),
            ("build.rs", "fn main() { fatbin::build() }"),
            ("cuda/k.cu", &launcher(name, "1")),
            ("src/lib.rs", &caller(name)),
        ];
        self.commit(name, &[&usual, files].concat());
        if self.crates.iter().all(|(known, _)| known != name) {
            self.crates.push((name.to_owned(), self.source_of(name, package)));
        }
        let mut manifest =
            format!("[package]\nname = '{}'\nedition = '2021'\n", self.package("middle"));
        let mut calls = String::new();
        for (name, source) in &self.crates {
            manifest += &format!("[dependencies.{name}]\n{source}\n");
            calls += &format!("{name}::run(), ");
        }
        let library = format!("pub fn run() -> Vec<i32> {{ vec![{calls}] }}");
        self.commit("middle", &[("Cargo.toml", &manifest), ("src/lib.rs", &library)]);
        // The lock file would keep the earlier commits.
        fs::copy(format!("{ROOT}/Cargo.lock"), self.app.dir.join("Cargo.lock")).unwrap();
        self
    }

    /// Every way to link the program fails, with each of `words`.
    #[track_caller]
    fn is_refused(&self, words: &[&str]) {
        for args in LINKS {
            words.iter().fold(self.app.cargo(args).exits(101), |outcome, word| outcome.says(word));
        }
    }

    #[track_caller]
    fn links(&self) {
        for args in LINKS {
            self.app.cargo(args).succeeds().never_says("warning");
        }
    }
}

impl Drop for Checkouts {
    fn drop(&mut self) {
        let home = std::env::home_dir().unwrap_or_default().join(".cargo");
        let git = std::env::var_os("CARGO_HOME").map_or(home, PathBuf::from).join("git");
        for folder in ["db", "checkouts"]
            .iter()
            .flat_map(|name| fs::read_dir(git.join(name)))
            .flatten()
            .flatten()
        {
            if folder.file_name().to_string_lossy().starts_with(&self.0) {
                let _ = fs::remove_dir_all(folder.path());
            }
        }
    }
}
