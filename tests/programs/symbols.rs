//! Two crates that define one symbol.

use crate::support::{ROOT, arm_libraries};
use crate::{LIBRARY, Program, caller, launcher, other_tools_script};

/// Adds a crate whose function is `tensor_fill`.
fn with_copy(program: Program, name: &str, keys: &str, source: &str, header: &str) -> Program {
    let source = format!("#include \"value.h\"\n{source}");
    let files =
        [("cuda/k.cu", &*source), ("cuda/value.h", header), ("src/lib.rs", &caller("tensor_fill"))];
    program.with(name, &format!("{LIBRARY}\n{keys}"), &files)
}

/// It has no build script, and so requires nothing of its own.
fn plain_application() -> Program {
    let program = Program::new("archs = ['80']");
    program.app.write("build.rs", "fn main() {}");
    program
}

#[test]
fn two_crates_that_would_call_each_others_function_are_refused() {
    let add = |program, name, value| {
        with_copy(program, name, "archs = ['80']", &launcher("tensor_fill", value), "")
    };
    let program = add(add(plain_application(), "speech", "1"), "text", "2");
    let [speech, text] = ["speech", "text"].map(|name| program.package(name));
    program.is_refused(&["error[crate-conflict]", "`tensor_fill`", &speech, &text]);
    let explanation = format!("`{speech}` and `{text}` both define `tensor_fill`");
    program.app.cli("verify").exits(1).fails("crate-conflict").says(&explanation);

    // A linker that accepts two definitions still keeps the records, even GNU ld.
    let lenient = "-Clinker-features=-lld -Clink-arg=-Wl,--allow-multiple-definition";
    program.app.cargo(&format!("rustc --bins -- {lenient}")).succeeds();
    let bytes = std::fs::read(program.app.executable()).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains(&format!("\npackage {speech}\n")));

    // A static library meets no linker of ours.
    program
        .app
        .edit("Cargo.toml", "cdylib", "staticlib")
        .cargo("build --example plugin")
        .succeeds();
    program.app.cli("verify --example plugin --allow-unused kernels").exits(1).says(&explanation);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_two_versions_of_a_crate_link_until_their_code_differs() {
    let source = launcher("tensor_fill", "VALUE");
    let header = "#ifndef VALUE\n#define VALUE 1\n#endif\n";
    let mut program =
        with_copy(Program::new("archs = ['80']"), "ops_1", "archs = ['80']", &source, header);
    let keys =
        "archs = ['80', '90']\ndefines = ['UNUSED=2']\nflags = ['-lineinfo', '-Xcompiler=-Wall']";
    let reworded =
        format!("// Release 2.\r\n\r\n{}\r\n", source.replace('\n', " /* Launches. */\r\n"));
    program = with_copy(program, "ops_2", keys, &reworded, header);
    program.links();
    program.app.cargo("run").succeeds().says("[1, 1]");
    program.app.cli("verify --deny-warnings").exits(0);

    for (keys, source, header) in [
        ("", &*source.replace("*out = ", "*out = -"), header),
        ("", &source, "#define VALUE 2"),
        ("defines = ['VALUE=2']", &source, header),
        ("flags = ['--use_fast_math']", &source, header),
        ("flags = ['-Xcompiler=-Wall,-funsigned-char']", &source, header),
        ("libs.kernels.min-arch = '80'", &source, header),
    ] {
        program = with_copy(program, "ops_2", &format!("archs = ['80']\n{keys}"), source, header);
        program.app.cargo("build").exits(101).says("two crates define `tensor_fill`");
    }
    let ops = program.package("ops");
    program
        .app
        .cli("verify")
        .exits(1)
        .says(&format!("`{ops}` 1.0.0 and `{ops}` 2.0.0 both define"));

    // A macro's name can be pasted together.
    let pasting = "#define OPTION(name) OPS_##name\n#define VALUE OPTION(TILE)";
    for (name, tile) in [("ops_1", 1), ("ops_2", 2)] {
        let keys = format!("archs = ['80']\ndefines = ['OPS_TILE={tile}']");
        program = with_copy(program, name, &keys, &source, pasting);
    }
    program.app.cargo("build").exits(101).says("two crates define `tensor_fill`");
}

#[test]
fn two_versions_with_names_of_their_own_may_differ_and_each_is_held_to_the_list() {
    let table = |arch| format!("archs = ['{arch}']\n{LIBRARY}");
    let with = |program: Program, one, two| {
        program.with("ops_1", &table(one), &[]).with("ops_2", &table(two), &[])
    };
    let mut program = with(Program::new("archs = ['80']"), 80, 80);
    program.app.cargo("run").succeeds().says("[1, 1]");
    for (one, two) in [(80, 90), (90, 80)] {
        program = with(program, one, two);
        program.app.cargo("build").exits(101).says("no code for GPU 8.0");
    }
}

#[test]
fn libraries_that_another_tool_built_are_compared_too() {
    let script = other_tools_script("plan.link_runtime().unwrap();");
    let add = |program: Program, name, value| {
        let (source, rust) = (launcher("tensor_fill", value), caller("tensor_fill"));
        program.with(
            name,
            "archs = ['80']",
            &[("build.rs", &script), ("cuda/k.cu", &source), ("src/lib.rs", &rust)],
        )
    };
    let program = add(add(Program::new("archs = ['80']"), "speech", "1"), "text", "1");
    program.app.cargo("run").succeeds().says("[1, 1]");
    program.table("archs = ['75']").cargo("build").exits(101).says("no code for GPU 7.5");
    let program = add(program, "text", "2");
    program
        .table("archs = ['80']")
        .cargo("build")
        .exits(101)
        .says("two crates define `tensor_fill`");
}

/// FATBIN_TEST_RUSTC may name a compiler that has the target, if the usual one does not.
#[test]
#[ignore = "needs aarch64-linux-gnu-g++, qemu-aarch64 and Rust's library for aarch64; .ci/run has them"]
fn a_cross_build_is_held_to_the_same() {
    const RUN: &str = "run --target aarch64-unknown-linux-gnu";
    let check = "fn main() { println!(\"{:?} {:?}\", middle::run(), fatbin::check_gpus!().map_err(|it| it.code())); }";
    let driver = format!(
        "[dependencies.fatbin]\npath = '{ROOT}'\ndefault-features = false\nfeatures = ['driver']"
    );
    let program = Program::new(&format!("archs = ['87']\n{driver}"))
        .var("NVCC", crate::support::Cuda::install("13.0").nvcc)
        .var("FATBIN_LIBRARY_DIR", arm_libraries("13.0"))
        .var("RUSTC", std::env::var("FATBIN_TEST_RUSTC").unwrap_or("rustc".into()))
        .var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .var(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
        );
    let add = |program, name, keys, value| {
        with_copy(program, name, keys, &launcher("tensor_fill", value), "")
    };
    let program = add(add(program, "speech", "archs = ['87']", "1"), "text", "archs = ['87']", "1");
    // With no dependency's record, the code would be `coverage-gap`.
    program
        .app
        .write("src/main.rs", check)
        .cargo(RUN)
        .succeeds()
        .says("[1, 1] Err(\"gpu-not-found\")");

    // The linker meets `text` first, so its runtime is the program's.
    let script = format!(
        "fn main() {{ std::env::set_var(\"FATBIN_LIBRARY_DIR\", {:?}); fatbin::build() }}",
        arm_libraries("13.5")
    );
    let (source, rust) = (launcher("tensor_fill", "2"), caller("tensor_fill"));
    let files = [("build.rs", &*script), ("cuda/k.cu", &source), ("src/lib.rs", &rust)];
    let program =
        program.with("speech", &format!("archs = ['90']\ntoolkit = '13.5'\n{LIBRARY}"), &files);
    let bins = ["13.0", "13.5"].map(|it| crate::support::Cuda::install(it).nvcc.with_file_name(""));
    let path =
        format!("{}:{}:{}", bins[0].display(), bins[1].display(), std::env::var("PATH").unwrap());
    let refusal = program.var("NVCC", "").var("PATH", path).app.cargo(RUN).exits(101);
    refusal.says("no code for GPU 8.7").says("`tensor_fill`").says("static runtime of CUDA 13.0");
}
