//! One whole message for every error code. FATBIN_TEST_BLESS=1 rewrites them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::{CALLER, Cuda, KERNEL, Outcome, Project, ROOT};

const CP_ASYNC: &str = "__global__ void wait() { asm volatile(\"cp.async.wait_all;\"); }";

/// A package that fails with `code`, and how it failed.
fn provoke(code: &str) -> (Project, Outcome) {
    let keys = match code {
        "arch-invalid" => "archs = ['9.0.a']",
        "arch-unsupported" => "archs = ['101']",
        "bindings-stale" => "archs = ['80']\nlibs.kernels.bindings = 'src/kernels.rs'",
        "compile-failed" => "archs = ['75', '80']",
        "config-invalid" => "arch = ['80']",
        "driver-too-old" => "archs = ['80']\nmin-driver = '12.4'",
        "gpu-not-found" => "archs = ['native']",
        "gpu-uncovered" => "archs = ['120a']\ngpus = ['DGX Spark']",
        "kernel-missing" => "archs = ['80', '90']\nlibs.kernels.require-kernels = { fp8 = '8.9' }",
        "prebuilt-stale" => {
            "archs = ['80']\nmodules.ops = { sources = ['cuda/k.cu'], prebuilt = 'absent' }"
        }
        "prebuilt-unavailable" => "archs = ['80']\nlibs.kernels.prebuilt = 'prebuilt'",
        "ptx-invalid" => "archs = ['compute_75']",
        _ => "archs = ['80']",
    };
    // No other toolkit of this machine may show up in a message.
    let project = Project::with_lib(keys)
        .var("NVCC", Cuda::install("13.0").nvcc)
        .var("FATBIN_SEARCH_ROOT", "/nowhere");
    let project = match code {
        "host-compiler" => project.var("NVCC_CCBIN", "/no/such/g++"),
        "install-failed" => project
            .var("PATH", "/nowhere")
            .var("XDG_DATA_HOME", crate::support::lasting("no-toolkits")),
        "prebuilt-stale" | "prebuilt-unavailable" | "toolkit-not-found" => {
            project.var("NVCC", "/no/such/nvcc")
        }
        _ => project,
    };
    let with_source = |source| project.write("cuda/k.cu", source).script();
    let outcome = match code {
        "binary-invalid" => {
            let whole = fs::read(
                Path::new(ROOT).join("tests/data/driver-truth/images/cuda13.0_s90.fatbin"),
            )
            .unwrap();
            fs::write(project.dir.join("cut.fatbin"), &whole[..1000]).unwrap();
            project.cli("inspect cut.fatbin")
        }
        "bindings-stale" => {
            let listing =
                "//| fatbin-bindings 1\n//| function answer(out: *mut f32) -> i32\n//| end";
            project.write("src/kernels.rs", listing).script()
        }
        "compile-failed" | "ptx-invalid" => with_source(CP_ASYNC),
        "coverage-gap" => with_source("int host_only;"),
        "launch-limit" => {
            with_source(&KERNEL.replace("void fill", "void __launch_bounds__(16) fill"))
        }
        "crate-conflict" => two_definitions(&project),
        "install-failed" => project.cli("toolkit install 12.9"),
        "io-failed" => project.cli("plan --manifest-path absent.toml"),
        "kernel-missing" => with_source(
            "#if !__CUDA_ARCH__ || __CUDA_ARCH__ >= 890\n__global__ void fp8() {}\n#endif",
        ),
        "prebuilt-unavailable" => {
            project.write("prebuilt/x86_64-pc-windows-msvc/fatbin-index.txt", "").script()
        }
        _ => project.script(),
    };
    (project, outcome)
}

/// The package and a dependency each have their own `answer`.
fn two_definitions(project: &Project) -> Outcome {
    let manifest = fs::read_to_string(project.dir.join("Cargo.toml")).unwrap();
    let copy = manifest.replace(&project.name, "other-answer").replace("[workspace]", "");
    project.write("other/Cargo.toml", &copy).write("other/src/lib.rs", "");
    project.write("other/build.rs", "fn main() { fatbin::build() }");
    project.write("other/cuda/k.cu", &KERNEL.replace("42", "43"));
    project.edit(
        "Cargo.toml",
        "[workspace]",
        "[dependencies]\nother-answer.path = 'other'\n[workspace]",
    );
    project.write("src/main.rs", &format!("use other_answer as _;{CALLER}")).cli("verify")
}

/// The message without what differs between machines and runs.
fn stable_text(project: &Project, outcome: &Outcome) -> String {
    let nvcc = Cuda::install("13.0").nvcc;
    let text = outcome
        .text()
        .replace(nvcc.to_str().unwrap(), "NVCC")
        .replace(project.dir.to_str().unwrap(), "PACKAGE")
        .replace(&project.name, "app");
    let lines = text
        .lines()
        .map(|line| line.trim_start_matches("cargo::error="))
        .skip_while(|line| !line.starts_with("error["));
    let mut stable: Vec<String> = (lines
        .take_while(|line| line.starts_with("error[") || line.starts_with("  ")))
    .filter(|line| !line.contains("this machine has nvcc"))
    .map(|line| match line {
        _ if line.starts_with("  |") => "  | OUTPUT".to_owned(),
        _ if line.contains("the command was") => "  note: the command was COMMAND".to_owned(),
        _ if line.contains("the whole output is in") => {
            "  note: the whole output is in LOG".to_owned()
        }
        _ => line.to_owned(),
    })
    .collect();
    stable.dedup();
    let build = Outcome::of(crate::support::command(nvcc).arg("--version")).between(", V", "\n");
    stable.join("\n").replace(&build, "13.0.BUILD") + "\n"
}

#[test]
fn every_code_has_a_snapshot_and_a_heading() {
    let read = |path: &str| fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_default();
    let source = read("src/error.rs");
    let arms = source
        .lines()
        .filter(|line| line.trim_start().starts_with("Code::") && line.contains("=> \""));
    let codes: BTreeSet<&str> = arms.filter_map(|line| line.split('"').nth(1)).collect();
    let page = read("docs/errors.md");
    assert_eq!(codes, page.lines().filter_map(|line| line.strip_prefix("## ")).collect());
    assert!(codes.len() >= 15, "a code that was released cannot be taken back");

    for code in codes {
        let (project, outcome) = provoke(code);
        let text = stable_text(&project, &outcome.fails(code));
        let snapshot = format!("tests/contract/errors/{code}.txt");
        if std::env::var_os("FATBIN_TEST_BLESS").is_some() {
            fs::write(Path::new(ROOT).join(&snapshot), &text).unwrap();
        }
        assert_eq!(text, read(&snapshot), "{snapshot}");
    }
}
