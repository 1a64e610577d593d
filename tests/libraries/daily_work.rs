//! Progress, and compile_commands.json.

use std::fs;

use serde_json::Value;

use crate::MODULE;
use crate::support::{Outcome, Project, command, wait_for};

#[test]
fn a_long_build_reports_to_whoever_is_watching() {
    const REPORT: &str = "0 of 1 sources done; compiling cuda/k.cu (";
    // The first report comes after half a minute, so the builds run side by side. Each compiler waits
    // until a report has appeared. `$SCRIPT` is a child of the shell, which stands for Cargo, and like
    // Cargo keeps the script's own output in a file.
    let start = |(shell, wanted, expected): (&str, &str, [bool; 2])| {
        let project = Project::new(&format!("archs = '80'\n{MODULE}"));
        let wait = format!(
            "for _ in $(seq 1000); do grep -qsF '{REPORT}' seen err go && break; sleep 0.2; done"
        );
        let launcher = project.program("slow", &format!(": >started; {wait}; exec \"$@\""));
        let project = project.var("FATBIN_LAUNCHER", launcher).var("FATBIN_PROGRESS", wanted);
        project.program("cargo", "\"$SCRIPT\" >out 2>err &\nwait");
        let script = project.script_command();
        let mut cargo = command("sh");
        cargo
            .args(["-c", &format!("{shell} </dev/null 2>&1 | cat >seen")])
            .current_dir(&project.dir);
        cargo.envs(script.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let cargo = cargo.env("SCRIPT", script.get_program()).spawn().unwrap();
        wait_for(|| project.dir.join("started").exists().then_some(()));
        (project, cargo, expected)
    };
    let terminal = "python3 -c 'import pty; pty.spawn(\"./cargo\")'";
    let cases = [
        (terminal, "0", [false, false]),
        (terminal, "", [true, false]),
        ("./cargo", "1", [true, false]),
        ("./cargo", "", [false, true]),
    ];
    // The silent build starts first and ends last, so it has run for longer than those that reported.
    for (project, mut cargo, expected) in cases.map(start).into_iter().rev() {
        if expected == [false, false] {
            project.write("go", REPORT);
        }
        cargo.wait().unwrap();
        let texts = ["seen", "err"].map(|name| fs::read_to_string(project.dir.join(name)).unwrap());
        assert!(project.out_dir.join("ops/k.fatbin").exists(), "{texts:?}");
        let is_reported =
            |text: &String| text.split_once(REPORT).is_some_and(|(_, time)| time >= "0:30");
        assert_eq!(texts.each_ref().map(is_reported), expected, "{texts:?}");
    }
}

fn for_an_editor() -> (Project, String) {
    let project = Project::new(
        "archs = '80 90'\ninclude = 'headers'\nflags = ['--std', 'c++20', '--use_fast_math', '-DFLAG']
        libs.k = { sources = 'cuda/*', defines = { TILE = 16 }, only = '90', optional = true }",
    );
    project.write("headers/tile.h", "static_assert(TILE * FLAG == 16 && __cplusplus >= 202002L);");
    project.write(
        "cuda/host.cpp",
        "#include <cuda_runtime.h>\n#include <tile.h>\nint reset() { return cudaDeviceReset(); }",
    );
    project.write("cuda/k.cu", "#include <cuda_fp16.h>\n#include <cub/block/block_reduce.cuh>\n#include <tile.h>
        __global__ void k(__half *out) { out[threadIdx.x] = __float2half(__shfl_sync(~0u, sqrtf(TILE), 0)); }
        void launch() { k<<<1, TILE>>>(nullptr); }");
    let commands = project.cli("plan --format compile-commands").succeeds().stdout;
    (project, commands)
}

#[test]
fn compile_commands_have_each_sources_folders_and_defines_and_none_of_nvccs_own_flags() {
    let (project, commands) = for_an_editor();
    let commands: Vec<Value> = serde_json::from_str(&commands).unwrap();
    let [host, kernel] = &commands[..] else { panic!("{commands:?}") };
    let has =
        |entry: &Value, word: &str| entry["arguments"].as_array().unwrap().contains(&word.into());
    let folder = format!("-I{}", project.dir.join("headers").display());
    for word in [&folder, "-DTILE=16", "-DFLAG", "-std=c++20"] {
        assert!(has(host, word) && has(kernel, word), "{word} in {commands:?}");
    }
    assert!(
        has(kernel, "--cuda-gpu-arch=sm_90")
            && !has(host, "-xcuda")
            && !has(kernel, "--use_fast_math")
    );
}

#[test]
#[ignore = "needs a recent clangd on PATH"]
fn clangd_finds_no_error_but_a_real_one() {
    let (project, commands) = for_an_editor();
    project.write("compile_commands.json", &commands);
    let check = |file: &str| {
        let mut clangd = command("clangd");
        Outcome::of(
            clangd
                .arg(format!("--check={file}"))
                .arg("--check-locations=false")
                .current_dir(&project.dir),
        )
    };
    check("cuda/k.cu").succeeds().says("0 errors");
    check("cuda/host.cpp").succeeds().says("0 errors");
    project.edit("cuda/k.cu", "threadIdx.x", "threadIdx.w");
    check("cuda/k.cu").says("no member named 'w'");
}
