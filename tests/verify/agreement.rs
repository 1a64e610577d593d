//! The build, the generated Rust, the CLI and the start-up check give one answer for the same code.

use std::collections::BTreeSet;
use std::fs;

use crate::json;
use crate::support::{Cuda, Outcome, Project, ROOT, cli, command, fake_driver, picker};

const CASES: usize = 9;
const GPUS: [u32; 10] = [75, 80, 86, 87, 89, 90, 100, 103, 120, 121];
const DRIVERS: [(u32, u32); 3] = [(12, 9), (13, 0), (13, 5)];

/// Prints "CASE GPU START-UP RUNS JIT OLDEST-DRIVER HAS-KERNEL" for each case and GPU.
const REPORTER: &str = r#"
macro_rules! report {
    ($case:literal, $record:literal, $generated:literal) => {{
        mod cuda { include!($generated); }
        for (device, number) in std::env::var("GPUS").unwrap().split(' ').enumerate() {
            let number: i32 = number.parse().unwrap();
            let (gpu, unit) = ((number / 10, number % 10), cuda::k::coverage());
            let starts = fatbin::__check_gpus(include_str!($record), Some(device)).is_ok();
            let (major, minor) = unit.oldest_driver(gpu).unwrap_or((0, 0));
            let (runs, jit, has) = (unit.runs_on(gpu), unit.uses_jit(gpu), unit.has_kernel(gpu, "newer"));
            println!("{} {number} {starts} {runs} {jit} {major}.{minor} {has}", $case);
        }
    }};
}"#;

/// A package with a random list, PTX policy, kind of unit and toolkit, and a kernel that only some
/// archs have. It has been built.
fn random_package(case: usize, pick: &mut impl FnMut(usize) -> usize) -> Project {
    let choices =
        [["75", "80"], ["compute_80", "86-real"], ["87", "89"], ["90", "90a"], ["100f", "120"]];
    let mut archs: Vec<&str> =
        choices.iter().filter_map(|pair| pair.get(pick(4)).copied()).collect();
    archs.extend(archs.is_empty().then_some("80"));
    let ptx = ["auto", "none", "highest"][pick(3)];
    let unit = ["modules.k", "libs.k", "libs.k"][case % 3];
    let rdc = if case % 3 == 2 { "libs.k.rdc = true" } else { "" };
    let table = format!(
        "archs = {archs:?}\nptx = '{ptx}'\nlocal-gpu = 'all'\n{unit}.sources = ['cuda/k.cu']\n{rdc}"
    );
    let project = Project::in_folder(&format!("case{case}"), &table);
    let source = format!(
        "__global__ void always(int *out) {{ *out = 1; }}\n\
         #if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= {} || __CUDA_ARCH__ == {}0\n\
         __global__ void newer(int *out) {{ *out = 2; }}\n\
         void launch(int *out) {{ always<<<1, 1>>>(out); newer<<<1, 1>>>(out); }}\n#endif",
        [800, 870, 900][pick(3)],
        archs[archs.len() - 1].trim_matches(|c: char| !c.is_ascii_digit())
    );
    project.write("cuda/k.cu", &source);
    let project = project.var("NVCC", Cuda::install(["13.0", "13.5"][pick(2)]).nvcc);
    project.script().succeeds();
    project
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_for_random_builds_every_check_gives_the_same_answer() {
    let mut pick = picker(0x9e37_79b9_7f4a_7c15);
    let cases: Vec<Project> = (0..CASES).map(|case| random_package(case, &mut pick)).collect();
    let reporter = Project::new("");
    let dependency = format!("path = '{ROOT}'\ndefault-features = false\nfeatures = ['driver']");
    reporter
        .table(&format!("[dependencies.fatbin]\n{dependency}"))
        .write("build.rs", "fn main() {}");
    let mut main = String::new();
    for (case, project) in cases.iter().enumerate() {
        let (out_dir, read) =
            (&project.out_dir, |name| fs::read_to_string(project.out_dir.join(name)).unwrap());
        let generated = read("fatbin.rs").replace("env!(\"OUT_DIR\")", &format!("{out_dir:?}"));
        reporter.write(&format!("src/{case}.rs"), &generated);
        reporter.write(&format!("src/{case}.record"), &read("fatbin.record"));
        main += &format!("report!({case}, \"{case}.record\", \"{case}.rs\");");
    }
    reporter
        .write("src/main.rs", &format!("{REPORTER}\nfn main() {{ {main} }}"))
        .cargo("build")
        .succeeds();
    let (driver_dir, gpus) = (fake_driver(&reporter), GPUS.map(|gpu| gpu.to_string()));

    let mut seen = BTreeSet::new();
    for (major, minor) in DRIVERS {
        let driver = format!("{major}.{minor}");
        let mut program = command(reporter.executable());
        program.env("LD_LIBRARY_PATH", &driver_dir).env("GPUS", gpus.join(" "));
        let report =
            Outcome::of(program.env("VERSION", (major * 1000 + minor * 10).to_string())).succeeds();
        let lines: Vec<Vec<&str>> =
            report.stdout.lines().map(|line| line.split(' ').collect()).collect();
        assert_eq!(lines.len(), CASES * GPUS.len());
        for (project, lines) in cases.iter().zip(lines.chunks(GPUS.len())) {
            let manifest = fs::read_to_string(project.dir.join("Cargo.toml")).unwrap();
            let file = project.out_dir.join(if manifest.contains("modules.") {
                "k/k.fatbin"
            } else {
                "libk.a"
            });
            let verify = |more: &[&str]| {
                let mut verify = cli();
                verify.args(["verify", "--json", "--gpu", &gpus.join(","), "--driver", &driver]);
                json(&Outcome::of(verify.args(more).arg(&file)))["files"][0]["gpus"].take()
            };
            let (plain, with_kernel) = (verify(&[]), verify(&["--kernel", "newer"]));
            let mut passing = Vec::new();
            for (index, line) in lines.iter().enumerate() {
                let [_, gpu, starts, runs, jit, oldest, has_kernel] = line[..] else {
                    panic!("{line:?}")
                };
                let (row, context) = (&plain[index], format!("{line:?} on {driver}:\n{manifest}"));
                let passes = row["image"].is_string();
                seen.insert(row["verdict"].to_string());
                assert_eq!(starts == "true", passes, "start-up, {context}");
                assert_eq!(runs == "true" && *oldest <= *driver, passes, "generated, {context}");
                if passes {
                    assert_eq!(row["oldest_driver"], oldest, "{context}");
                    assert_eq!(row["verdict"] != "sass", jit == "true", "{context}");
                    assert_eq!(
                        with_kernel[index]["image"].is_string(),
                        has_kernel == "true",
                        "{context}"
                    );
                    seen.insert(format!("has_kernel {has_kernel}"));
                    passing.push(gpu);
                } else if pick(4) == 0 {
                    let mut script = project.script_command();
                    script
                        .env("OUT_DIR", project.dir.join("target/refused"))
                        .env("FATBIN_DRIVER", &driver);
                    Outcome::of(script.env("FATBIN_GPUS", gpu)).says("cargo::error=error[");
                }
            }
            if !passing.is_empty() {
                let mut script = project.script_command();
                Outcome::of(
                    script.env("FATBIN_GPUS", passing.join(",")).env("FATBIN_DRIVER", &driver),
                )
                .succeeds();
            }
        }
        if (major, minor) == DRIVERS[DRIVERS.len() - 1] {
            for (project, lines) in cases.iter().zip(lines.chunks(GPUS.len())) {
                let unit =
                    if project.out_dir.join("libk.a").exists() { "libs.k" } else { "modules.k" };
                let key = format!("{unit}.require-kernels.newer = '7.5'\nlocal-gpu");
                // The key is about the GPUs of this platform, which has a Jetson only if it is listed.
                let manifest = fs::read_to_string(project.dir.join("Cargo.toml")).unwrap();
                let counts = |line: &&Vec<&str>| {
                    line[3] == "true" && (line[1] != "87" || manifest.contains("\"87\""))
                };
                let outcome = project.edit("Cargo.toml", "local-gpu", &key).script();
                match lines.iter().filter(counts).all(|line| line[6] == "true") {
                    true => outcome.succeeds(),
                    false => outcome.fails("kernel-missing"),
                };
            }
        }
    }
    assert_eq!(
        seen.len(),
        7,
        "the seed must reach five verdicts and both kernel answers: {seen:?}"
    );
}
