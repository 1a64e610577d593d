//! A package whose compilers keep a log, so that tests see what ran without asking the code under test.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{Cuda, Outcome, Project};

/// Keeps out the runtime's header, which is nine tenths of the time that a small module takes.
pub const LIGHT: &str = "defines = ['__CUDA_RUNTIME_H__']";

pub const NOTHING: [&str; 0] = [];

/// A kernel that needs no header. `name` may be a macro.
pub fn kernel(name: &str) -> String {
    format!("extern \"C\" __attribute__((global)) void {name}(int *out) {{ *out = 1; }}\n")
}

pub struct Lab {
    pub project: Project,
    pub toolkit: PathBuf,
}

impl Lab {
    /// The module `ops` is cuda/*.cu, and cuda/k.cu has the kernel `first`.
    pub fn new(keys: &str) -> Self {
        let lab = Lab::with_table(&format!("{keys}\n{LIGHT}\nmodules.ops.sources = ['cuda/*.cu']"));
        lab.write("cuda/k.cu", &kernel("first"));
        lab
    }

    pub fn with_table(table: &str) -> Self {
        let project = Project::new(table);
        // From 13.0 every way of packaging can have this layout, and pip's does.
        let nvcc = Cuda::at_least((13, 0)).nvcc;
        let (real, toolkit) = (nvcc.ancestors().nth(2).unwrap(), project.dir.join("toolkit"));
        for folder in ["", "bin", "nvvm"] {
            fs::create_dir_all(toolkit.join(folder)).unwrap();
            for entry in fs::read_dir(real.join(folder)).unwrap().map(Result::unwrap) {
                let name = entry.file_name();
                if !["bin", "nvvm", "nvcc", "ptxas", "cudafe++"].iter().any(|own| name == *own) {
                    symlink(entry.path(), toolkit.join(folder).join(name)).unwrap();
                }
            }
        }
        // nvcc finds its tools from where it really is.
        Outcome::of(crate::support::command("cp").arg(&nvcc).arg(toolkit.join("bin"))).succeeds();
        let lab = Lab { project, toolkit };
        for tool in ["nvvm/bin/cicc", "bin/ptxas", "bin/cudafe++"] {
            lab.spy(tool, &real.join(tool));
        }
        let (nvcc, compiler) = (lab.toolkit.join("bin/nvcc"), lab.spy("host/g++", "g++".as_ref()));
        lab.hook("");
        lab.var("NVCC", nvcc).var("NVCC_CCBIN", compiler)
    }

    fn spy(&self, path: &str, real: &Path) -> PathBuf {
        let script = format!(
            r#"tool=${{0##*/}} lab='{}' real='{}'
case "$tool $*" in
    g++*' -v '* | g++*-print-prog* | 'g++ -E '*tmpxft*) exec "$real" "$@" ;;
    g++*' -E '*) tool=cpp ;;
esac
echo "$tool $*" >>"$lab/log"
wait_for() {{ for _ in $(seq 10000); do eval "$1" && return; sleep 0.02; done; }}
. "$lab/hook"
exec "$real" "$@""#,
            self.toolkit.display(),
            real.display()
        );
        self.project.program(&format!("toolkit/{path}"), &script)
    }

    /// Shell text that each tool runs first, with `$tool`, `$real`, `$lab` and its own arguments.
    /// `wait_for COMMAND` returns once the command succeeds. A hook does not count as a change of the tool.
    pub fn hook(&self, script: &str) -> &Self {
        self.write("toolkit/hook", script)
    }

    pub fn var(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Lab { project: self.project.var(name, value), ..self }
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        self.project.write(path, text);
        self
    }

    /// As another profile or another set of features would have.
    pub fn new_out_dir(&mut self, profile: &str) {
        self.project.out_dir = self.project.dir.join(format!("target/{profile}/build/app/out"));
        fs::create_dir_all(&self.project.out_dir).unwrap();
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.project.dir.join("target/fatbin-cache")
    }

    #[track_caller]
    pub fn build(&self) -> Build {
        let outcome = self.project.script().succeeds();
        let generated = fs::read_to_string(self.project.out_dir.join("fatbin.rs")).unwrap();
        Build { outcome, generated, log: self.take_log() }
    }

    /// A build that must fail with `compile-failed`.
    #[track_caller]
    pub fn refuse(&self) -> Build {
        let outcome = self.project.script().fails("compile-failed");
        Build { outcome, generated: String::new(), log: self.take_log() }
    }

    pub fn take_log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.toolkit.join("log")).unwrap_or_default();
        self.write("toolkit/log", "");
        log.lines().map(str::to_owned).collect()
    }
}

pub struct Build {
    pub outcome: Outcome,
    generated: String,
    /// Each tool with its arguments, in the order in which they started.
    pub log: Vec<String>,
}

impl Build {
    /// The runs of `cpp`, `cicc`, `ptxas`, `cudafe++` or `g++`, sorted, as in "k 80".
    pub fn runs(&self, tool: &str) -> Vec<String> {
        let mut runs = self.runs_in_order(tool);
        runs.sort();
        runs
    }

    pub fn runs_in_order(&self, tool: &str) -> Vec<String> {
        let describe = |args: &str| {
            let file = args.rsplit_once(" -o ").map_or(args, |(before, _)| before);
            let file = file.split(' ').rfind(|word| word.contains('/')).unwrap_or_default();
            let name = file.rsplit(['/', '_']).find(|part| part.starts_with(char::is_alphabetic));
            let name = file.rsplit('/').next().filter(|name| !name.starts_with("tmpxft")).or(name);
            let stem = name.unwrap_or_default().split('.').next().unwrap_or_default();
            let arch = ["-arch compute_", "-arch=sm_", "-D__CUDA_ARCH__="]
                .iter()
                .find_map(|start| args.split_once(start)?.1.get(..2));
            format!("{stem} {}", arch.unwrap_or("host"))
        };
        self.log
            .iter()
            .filter_map(|line| line.strip_prefix(tool)?.strip_prefix(' '))
            .map(describe)
            .collect()
    }

    /// As read back from the output.
    pub fn has_kernel(&self, name: &str) -> bool {
        self.generated.contains(&format!("\"{name}\""))
    }

    #[track_caller]
    pub fn gives(self, name: &str) -> Self {
        assert!(self.has_kernel(name), "no kernel {name} after {:#?}", self.log);
        self
    }

    #[track_caller]
    pub fn runs_nothing(self) -> Self {
        assert_eq!(self.log, NOTHING);
        self
    }

    /// Whether Cargo would run the script again if this file changed or appeared.
    pub fn watches(&self, path: &Path) -> bool {
        let mut lines = self.outcome.stdout.lines();
        lines.any(|line| {
            line.strip_prefix("cargo::rerun-if-changed=")
                .is_some_and(|watched| path.starts_with(watched))
        })
    }
}

/// Every file below a folder, by its path from there.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (name, kind) = (PathBuf::from(entry.file_name()), entry.file_type().unwrap());
        if kind.is_dir() {
            files.extend(
                files_in(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)),
            );
        } else if kind.is_file() {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

#[track_caller]
pub fn assert_same_files(one: &Path, other: &Path) {
    let (one, other) = (files_in(one), files_in(other));
    let differing: Vec<_> =
        one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).collect();
    assert!(differing.is_empty() && one.len() > 2, "{differing:?} differ among {:?}", one.keys());
}
