//! A script's decisions on a machine without a toolkit. The code comes from stored files.

use std::fs;
use std::path::Path;

use super::Build;
use super::cargo::Cargo;
use super::directives::Directive;
use super::output::Output;
use super::session::Session;
use crate::error::Result;
use crate::record::Record;
use crate::sys::sandbox::Sandbox;
use crate::sys::{Env, files};

const PREBUILT: &str = include_str!("../../tests/data/prebuilt-1/table.toml");
/// prebuilt/fill.fatbin has sm_80, sm_90 and compute_90 from nvcc 13.0.
const GIVEN: &str = "modules.given.sources = ['prebuilt/fill.fatbin']";

struct Package {
    sandbox: Sandbox,
    folder: &'static str,
    variables: Vec<(&'static str, String)>,
}

impl Package {
    /// With the files of tests/data/prebuilt-1.
    fn new(table: &str) -> Self {
        Package::in_folder("app", table)
    }

    fn in_folder(folder: &'static str, table: &str) -> Self {
        let package = Package { sandbox: Sandbox::new(), folder, variables: Vec::new() };
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/prebuilt-1");
        for path in ["ops", "prebuilt"].iter().flat_map(|name| files::list(&stored.join(name))) {
            let copy = package.sandbox.path(folder).join(path.strip_prefix(&stored).unwrap());
            files::write(&copy, &fs::read(path).unwrap()).unwrap();
        }
        package.file(
            "Cargo.toml",
            &format!("[package]\nname = 'app'\n[package.metadata.cuda]\n{table}"),
        )
    }

    fn file(self, path: &str, text: &str) -> Self {
        self.sandbox.file(&format!("{}/{path}", self.folder), text);
        self
    }

    fn var(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    fn env(&self) -> Env {
        let env = self.sandbox.env().with_var("OUT_DIR", self.sandbox.path("out"));
        let mut env = env.with_var("CARGO_MANIFEST_DIR", self.sandbox.path(self.folder));
        let triple = "x86_64-unknown-linux-gnu";
        let usual = [
            ("HOST", triple),
            ("TARGET", triple),
            ("CARGO_PKG_NAME", "app"),
            ("CARGO_PKG_VERSION", "1.0.0"),
            ("FATBIN_GPUS", "none"),
            ("FATBIN_DRIVER", "none"),
        ];
        for (name, value) in
            usual.into_iter().chain(self.variables.iter().map(|(name, value)| (*name, &**value)))
        {
            env = env.with_var(name, value);
        }
        env
    }

    fn decide(&self, change: impl FnOnce(&mut Build)) -> (Output, Result<()>) {
        let mut build = Build::in_session(self.env(), Default::default());
        change(&mut build);
        let (output, result) = build.decide(&Cargo::read(&self.env()).unwrap());
        (output, result.map(drop))
    }

    #[track_caller]
    fn output(&self) -> Output {
        let (output, result) = self.decide(|_| {});
        result.unwrap();
        output
    }

    #[track_caller]
    fn fails(&self, code: &str, words: &str) {
        let error = self.decide(|_| {}).1.expect_err("it should fail");
        assert!(error.code() == code && error.to_string().contains(words), "{error}");
    }

    /// Returns the record as it then is on disk.
    fn publish(&self, session: &mut Session, output: Output) -> Record {
        session.write(&Cargo::read(&self.env()).unwrap(), &self.env(), output).1.unwrap();
        Record::parse(&fs::read_to_string(self.sandbox.path("out/fatbin.record")).unwrap()).unwrap()
    }
}

#[test]
fn a_fatbin_source_is_held_to_the_list_and_the_driver_by_what_it_holds() {
    let output =
        Package::new(&format!("archs = ['80', '90']\nmin-driver = '13.0'\n{GIVEN}")).output();
    assert!(output.directives.contains(&Directive::UnitBuilt("given".to_owned())));
    assert_eq!(output.findings.notices, [""; 0]);
    Package::new(&format!("archs = ['70']\n{GIVEN}"))
        .fails("gpu-uncovered", "has no code for GPU 7.0");
    Package::new(&format!("archs = ['80']\nmin-driver = '12.8'\n{GIVEN}"))
        .fails("driver-too-old", "CUDA 13.0");
}

#[test]
fn local_gpu_counts_for_a_fatbin_source_as_for_compiled_code() {
    let on = |gpus, policy| {
        Package::new(&format!("archs = ['80']\nlocal-gpu = '{policy}'\n{GIVEN}"))
            .var("FATBIN_GPUS", gpus)
    };
    for (gpus, policy) in [("T4,A100", "any"), ("T4", "warn")] {
        assert!(on(gpus, policy).output().findings.notices[0].contains("no code for GPU 7.5"));
    }
    for (gpus, policy) in [("T4", "any"), ("T4,A100", "all")] {
        on(gpus, policy).fails("gpu-uncovered", "the machine that builds");
    }
}

#[test]
fn every_failure_is_reported_and_nothing_is_linked() {
    let package = Package::new(&format!(
        "archs = ['75', '80']\n{GIVEN}\nmodules.given.require-kernels = {{ one = '80', two = '80' }}"
    ));
    for words in ["no code for GPU 7.5", "no kernel `one`", "no kernel `two`"] {
        package.fails("gpu-uncovered", words);
    }
    let (output, _) = package.decide(|_| {});
    assert_eq!(output.directives, [Directive::DeclareUnits(vec!["given".to_owned()])]);
    assert!(package.publish(&mut Session::default(), output).placeholders);
}

#[test]
fn a_check_that_sass_does_not_allow_is_named() {
    let output = Package::new(&format!("archs = ['86']\n{GIVEN}")).output();
    assert!(
        output.findings.notices[0]
            .contains("not checked for kernels with empty bodies in the sm_80")
    );
    // The index has what the compilation saw, and its warning reaches the record.
    let output = Package::new(&format!("gpus = ['8.6']\n{PREBUILT}")).output();
    assert!(
        output.findings.notices.is_empty()
            && output.record.unwrap().warnings[0].contains("`hopper`")
    );
}

#[test]
fn a_second_build_that_fails_or_has_another_list_leaves_the_first_as_it_is() {
    let (package, session) = (Package::new("archs = ['80']"), &mut Session::default());
    let build = |name, arch| {
        package
            .decide(|build| _ = build.archs([arch]).module(name).source("prebuilt/fill.fatbin"))
            .0
    };
    assert!(package.publish(session, build("early", "75")).placeholders);
    let first = package.publish(session, build("one", "80"));
    assert!(!first.placeholders);
    assert_eq!(package.publish(session, build("two", "75")), first);
    assert_eq!(package.publish(session, build("one", "75")), first);
    assert!(package.sandbox.path("out/one/fill.fatbin").is_file());
    let both = package.publish(session, build("two", "90"));
    assert_eq!(both.units[0].own_list, Some(first.list));
}

#[test]
fn an_application_with_only_a_table_holds_its_dependency_to_its_list() {
    let dependency = Package::new(PREBUILT);
    dependency.publish(&mut Session::default(), dependency.output());
    let record = dependency.sandbox.path("out/fatbin.record");
    let application =
        |table| Package::new(table).var("DEP_OPS_FATBIN_RECORD", record.to_str().unwrap());
    assert_eq!(application("archs = ['80', '120']").output().record.unwrap().list.gpus.len(), 2);
    let narrowed = application("archs = ['80']\nprefer-native = true").var("FATBIN_GPUS", "T4");
    for package in [application("archs = ['75']"), application("archs = ['all-major']"), narrowed] {
        let Output { findings, required, .. } = package.output();
        assert!(findings.notices[0].contains("no code for GPU 7.5"));
        assert_eq!(required.gpus[0].number(), 75);
        assert!(required.gpus.iter().all(|gpu| !gpu.is_jetson()));
    }
    let copy = application("archs = ['80']").file(".cargo-ok", "").output();
    assert!(copy.required.gpus.is_empty() && copy.findings.notices[0].contains("`.cargo-ok`"));
    let allowed =
        application("archs = ['75']\nallow = ['dependency-gap']").output().record.unwrap();
    assert_eq!((allowed.warnings.len(), allowed.allowed.len()), (1, 1));
}

#[test]
fn prebuilt_files_are_refused_when_compiling_would_give_other_code() {
    let with = |key: &str| Package::new(&format!("{key}\n{PREBUILT}"));
    with("toolkit = '12.4'").fails("prebuilt-stale", "nvcc 13.0.88, and `toolkit` asks for");
    with("")
        .var("FATBIN_ARCHS", "75,80")
        .fails("gpu-uncovered", "GPUs that the prebuilt files serve");
    with("").var("FATBIN_ARCHS", "90a").fails("gpu-uncovered", "asks for `90a`");
    with("").var("FATBIN_ARCHS", "120f").fails("gpu-uncovered", "asks for `120f`");
    for name in ["NVCC_APPEND_FLAGS", "PTXAS_FLAGS"] {
        with("").var(name, "-ccbin g++ -O0").fails("prebuilt-stale", &format!("unset {name}"));
    }
    let harmless = with("toolkit = '13'")
        .var("NVCC_PREPEND_FLAGS", " -ccbin=g++ --threads 4")
        .var("FATBIN_ARCHS", "80");
    assert_eq!(harmless.file("ops/notes.h", "").output().findings.warnings, [""; 0]);
    let nearest = with("").var("FATBIN_ARCHS", "120").output();
    assert!(nearest.findings.warnings[0].contains("asks for `120`"));
    let without_ptx = with("").var("FATBIN_ARCHS", "8.0+PTX").output();
    assert!(without_ptx.findings.warnings[0].contains("asks for `compute_80`"));
}

#[test]
fn a_prebuilt_module_that_the_list_skips_gets_the_warning_of_a_compiled_one() {
    let skipped = PREBUILT.replace("prebuilt =", "min-arch = '80', optional = true, prebuilt =");
    let output = Package::new(&skipped).var("FATBIN_ARCHS", "75").output();
    assert!(output.findings.notices[0].contains("no kernel is built for GPU 7.5"));
}

#[test]
fn packaging_fails_on_stale_files_whatever_the_variables_say() {
    let packaged = || {
        let package = Package::in_folder("package/app-1.0.0", PREBUILT).file("Cargo.toml.orig", "");
        package.var("FATBIN_SKIP", "1").var("FATBIN_ARCHS", "75")
    };
    packaged().output();
    packaged().file("ops/value.h", "").fails("prebuilt-stale", "could not build the package");
    packaged().file("ops/value.h", "").file(".cargo-ok", "").output();
    // Without prebuilt files, the variables count as in any other build.
    packaged().file("Cargo.toml", &format!("[package.metadata.cuda]\n{GIVEN}")).output();
}
