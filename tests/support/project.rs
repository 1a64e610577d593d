//! A package in a temporary folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Cuda, Outcome, ROOT, cli, command, lasting};

/// A kernel, and a host function that refers to it so that the linker keeps it.
pub const KERNEL: &str = r#"
__global__ void fill(int *out) { out[threadIdx.x] = 7; }
extern "C" int answer(int *out) { if (out) fill<<<1, 32>>>(out); return 42; }
"#;

/// A main.rs that calls into [`KERNEL`] without needing a GPU, and prints "answer 42".
pub const CALLER: &str = r#"
extern "C" { fn answer(out: *mut i32) -> i32; }
fn main() { println!("answer {}", unsafe { answer(std::ptr::null_mut()) }); }
"#;

pub struct Project {
    _root: tempfile::TempDir,
    pub dir: PathBuf,
    /// Unique to the test, since all tests share one target folder.
    pub name: String,
    /// Where [`Project::script`] builds.
    pub out_dir: PathBuf,
    vars: BTreeMap<String, OsString>,
}

impl Project {
    /// A package with `table` as its `[package.metadata.cuda]`, a one-line build script, and
    /// [`KERNEL`] as cuda/k.cu.
    pub fn new(table: &str) -> Self {
        Self::in_folder("app", table)
    }

    pub fn in_folder(folder: &str, table: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join(folder);
        let mut test = DefaultHasher::new();
        (env!("CARGO_CRATE_NAME"), std::thread::current().name(), folder).hash(&mut test);
        let name = format!("app{:08x}", test.finish() as u32);
        let out_dir = dir.join("target/debug/build/app/out");
        let project = Project { _root: root, dir, name, out_dir, vars: BTreeMap::new() };
        project.table(table);
        project.write("build.rs", "fn main() { fatbin::build() }");
        project.write("src/main.rs", "fn main() {}");
        project.write("cuda/k.cu", KERNEL);
        project.write("target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55");
        project
            .write("Cargo.lock", &fs::read_to_string(Path::new(ROOT).join("Cargo.lock")).unwrap());
        fs::create_dir_all(&project.out_dir).unwrap();
        project.var("NVCC", &Cuda::under_test().nvcc)
    }

    /// A package whose library `kernels` is cuda/*.cu, with these keys beside it.
    pub fn with_lib(keys: &str) -> Self {
        Self::new(&format!("{keys}\nlibs.kernels.sources = ['cuda/*.cu']"))
    }

    /// One of the packages in tests/launch-cases.
    pub fn launch_case(name: &str) -> Self {
        let folder = Path::new(ROOT).join("tests/launch-cases").join(name);
        let table = fs::read_to_string(folder.join("table.toml")).unwrap();
        let project = Self::in_folder(name, &table);
        for file in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), project.dir.join(file.file_name())).unwrap();
        }
        let names_blackwell = table.contains("\"100\"") || table.contains("\"120\"");
        if names_blackwell { project.var("NVCC", Cuda::at_least((12, 9)).nvcc) } else { project }
    }

    /// Rewrites the manifest. `table` may go on with other tables, such as `[dependencies]`, and it
    /// starts on line 7.
    pub fn table(&self, table: &str) -> &Self {
        let name = &self.name;
        let head = format!(
            "[package]\nname = '{name}'\nedition = '2021'\n[build-dependencies.fatbin]\npath = '{ROOT}'"
        );
        self.write(
            "Cargo.toml",
            &format!("{head}\n[package.metadata.cuda]\n{table}\n[workspace]\n"),
        )
    }

    /// Replaces text in a file, as a user who follows a suggestion would.
    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) -> &Self {
        let text = fs::read_to_string(self.dir.join(path)).unwrap();
        assert!(text.contains(from), "no {from:?} in {text}");
        self.write(path, &text.replacen(from, to, 1))
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    /// Writes a shell script, and returns its path.
    pub fn program(&self, path: &str, script: &str) -> PathBuf {
        // Written by another process, so that no fork of this one holds it open when it is run.
        let text =
            self.write("program.txt", &format!("#!/bin/sh\n{script}\n")).dir.join("program.txt");
        Outcome::of(command("install").arg("-D").arg(text).arg(self.dir.join(path))).succeeds();
        self.dir.join(path)
    }

    /// Sets a variable for every later command. An empty one is unset.
    pub fn var(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.vars.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    fn prepare(&self, mut command: Command) -> Command {
        command.current_dir(&self.dir).envs(&self.vars);
        command
    }

    /// Runs `fn main() { fatbin::build() }` as Cargo would, which is much quicker than Cargo.
    pub fn script(&self) -> Outcome {
        Outcome::of(&mut self.script_command())
    }

    pub fn script_command(&self) -> Command {
        let (executable, triple) = plain_script();
        let mut script = command(executable);
        script
            .env("OUT_DIR", &self.out_dir)
            .env("CARGO_MANIFEST_DIR", &self.dir)
            .env("CARGO_PKG_NAME", &self.name);
        script.env("HOST", triple).env("TARGET", triple).env("NUM_JOBS", "2");
        // Many tests compile the same source, and a result is cached for its package's name. The tests in
        // tests/speed are about the cache and the compilers, so each of them starts from nothing.
        if env!("CARGO_CRATE_NAME") != "speed" {
            script.env("CARGO_PKG_NAME", "app").env("FATBIN_CACHE_DIR", shared_cache());
        }
        self.prepare(script)
    }

    /// Runs Cargo itself. All tests share a target folder, so this crate is compiled once.
    pub fn cargo(&self, args: &str) -> Outcome {
        Outcome::of(self.in_shared_target(command(env!("CARGO"))).args(args.split(' ')))
    }

    /// Runs `cargo fatbin` in the package.
    pub fn cli(&self, args: &str) -> Outcome {
        Outcome::of(self.in_shared_target(cli()).arg("fatbin").args(args.split(' ')))
    }

    fn in_shared_target(&self, mut command: Command) -> Command {
        command.env("CARGO_TARGET_DIR", lasting("projects"));
        self.prepare(command)
    }

    /// The executable that `cargo build` made.
    pub fn executable(&self) -> PathBuf {
        lasting("projects").join("debug").join(&self.name)
    }
}

/// A compile cache for all the tests of one `tests/run` or `cargo test`. Those of earlier runs are removed.
fn shared_cache() -> &'static Path {
    static CACHE: OnceLock<PathBuf> = OnceLock::new();
    CACHE.get_or_init(|| {
        let cargo = std::os::unix::process::parent_id().to_string();
        let own = lasting("caches").join(std::env::var("FATBIN_TEST_RUN").unwrap_or(cargo));
        for cache in fs::read_dir(lasting("caches")).into_iter().flatten().flatten() {
            if cache.path() != own {
                let _ = fs::remove_dir_all(cache.path());
            }
        }
        own
    })
}

/// The one-line build script as an executable, and the name of this platform.
fn plain_script() -> &'static (PathBuf, String) {
    static SCRIPT: OnceLock<(PathBuf, String)> = OnceLock::new();
    SCRIPT.get_or_init(|| {
        let manifest = Path::new(ROOT).join("tests/script/Cargo.toml");
        let mut build = command(env!("CARGO"));
        build.args(["build", "--message-format=json", "--manifest-path"]).arg(manifest);
        let messages = Outcome::of(build.env("CARGO_TARGET_DIR", lasting("projects"))).succeeds();
        let triple = Outcome::of(command(env!("CARGO")).arg("-vV")).between("host: ", "\n");
        (messages.between("\"executable\":\"", "\"").into(), triple)
    })
}
