//! The same code gets one answer, however it reaches the check.

use std::collections::BTreeSet;
use std::fs;

use crate::support::{Cuda, Outcome, Project, ROOT, cli, command, picker};

const GPUS: [&str; 8] = ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0"];
const DRIVERS: [&str; 3] = ["12.9", "13.0", "13.5"];

/// `Plan::verify` on a file, or with a record too, what `assert_covered!` expands to.
const CHECKER: &str = r#"fn main() -> Result<(), fatbin::Error> {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [file, record] => Ok(fatbin::__assert_covered(Some(record), &[file.as_ref()])),
        files => fatbin::Build::new().plan()?.unwrap().verify(&files[0]),
    }
}"#;

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_compiled_given_prebuilt_and_foreign_code_get_one_answer_from_every_check() {
    let checker = Project::in_folder("checker", &format!("[dependencies]\nfatbin.path = '{ROOT}'"));
    checker
        .write("build.rs", "fn main() {}")
        .write("src/main.rs", CHECKER)
        .cargo("build")
        .succeeds();
    let (mut pick, mut seen) = (picker(0x5eed_0fa7_b175), BTreeSet::new());
    for case in 0..4 {
        let choices = [["75", "80"], ["compute_80", "86-real"], ["90", "90a"], ["100f", "120"]];
        let mut archs: Vec<&str> =
            choices.iter().filter_map(|pair| pair.get(pick(3)).copied()).collect();
        archs.extend(archs.is_empty().then_some("80"));
        let (ptx, releases) =
            (["none", "highest"][pick(2)], [["13.0", "13.5"], ["13.5", "13.0"]][case % 2]);
        let keys = format!("archs = {archs:?}\nptx = '{ptx}'\ndefines = ['__CUDA_RUNTIME_H__']");
        let source = format!(
            "extern \"C\" __attribute__((global)) void always(int *out) {{ *out = 1; }}\n\
             #if __CUDA_ARCH__ >= {}\n\
             extern \"C\" __attribute__((global)) void newer(int *out) {{ *out = 2; }}\n#endif",
            [800, 900][pick(2)]
        );
        let package = |route: &str, unit: &str, release| {
            let project = Project::in_folder(
                &format!("{route}{case}"),
                &format!("{keys}\nmodules.k = {{ {unit} }}"),
            );
            project.write("cuda/k.cu", &source);
            project.var("NVCC", Cuda::install(release).nvcc)
        };
        let compiled = package("compiled", "sources = ['cuda/k.cu']", releases[0]);
        compiled.script().succeeds();
        // This machine has the other toolkit, which must not matter.
        let given = package("given", "sources = ['k.fatbin']", releases[1]);
        let file = given.dir.join("k.fatbin");
        fs::copy(compiled.out_dir.join("k/k.fatbin"), &file).unwrap();
        let prebuilt =
            package("prebuilt", "sources = ['cuda/k.cu'], prebuilt = 'shipped'", releases[0]);
        prebuilt.cli("prebuild").exits(0);
        let prebuilt = prebuilt.var("NVCC", "/no/such/nvcc");

        let [generated, from_given, from_prebuilt] =
            [&compiled, &given, &prebuilt].map(|project| {
                project.script().succeeds();
                fs::read_to_string(project.out_dir.join("fatbin.rs")).unwrap()
            });
        assert!(generated == from_given && generated == from_prebuilt, "{keys}");
        let record = fs::read_to_string(compiled.out_dir.join("fatbin.record")).unwrap();
        let units = &record[record.find("\nunit ").unwrap()..];

        for _ in 0..8 {
            let (gpu, driver) = (GPUS[pick(GPUS.len())], DRIVERS[pick(DRIVERS.len())]);
            let mut plan_verify = command(checker.executable());
            let script = compiled.script_command();
            plan_verify
                .arg(&file)
                .envs(script.get_envs().filter_map(|(name, value)| Some((name, value?))));
            let answers = [script, given.script_command(), prebuilt.script_command(), plan_verify]
                .map(|mut check| {
                    let text =
                        Outcome::of(check.env("FATBIN_GPUS", gpu).env("FATBIN_DRIVER", driver))
                            .never_says("panicked")
                            .text();
                    text.split_once("error[")
                        .map(|(_, rest)| rest.split(']').next().unwrap().to_owned())
                });
            let context = format!("{gpu} on {driver}, nvcc {}:\n{keys}", releases[0]);
            assert!(
                answers.iter().all(|answer| *answer == answers[0]),
                "{answers:?} for {context}"
            );

            given.write(
                "asked.record",
                &format!("fatbin-record 2\npackage app\ngpu {gpu}\nmin-driver {driver}{units}"),
            );
            let in_a_test = Outcome::of(
                command(checker.executable()).arg(&file).arg(given.dir.join("asked.record")),
            );
            let by_command =
                Outcome::of(cli().args(["verify", "--gpu", gpu, "--driver", driver]).arg(&file));
            let expected =
                if answers[0].is_some() { (Some(101), Some(1)) } else { (Some(0), Some(0)) };
            assert_eq!((in_a_test.code, by_command.code), expected, "{context}");
            seen.insert(answers[0].clone());
        }
    }
    assert_eq!(seen.len(), 3, "the seed must reach a pass, a gap and an old driver: {seen:?}");
}
