//! A source that does not compile: its error is shown first, and soon.

use std::fs;

use crate::lab::{Build, Lab, NOTHING, kernel};

const LIB: &str = "libs.kernels.sources = ['cuda/k.cu']";

/// One job at a time, so that which steps ran before the failure is certain.
fn lab_with(table: &str, source: &str) -> Lab {
    let lab = Lab::with_table(table).var("FATBIN_JOBS", "1");
    lab.write("cuda/k.cu", source);
    lab
}

fn module(archs: &str, source: &str) -> Lab {
    let lab = Lab::new(&format!("archs = [{archs}]"));
    lab.write("cuda/k.cu", source);
    lab
}

#[track_caller]
fn assert_nothing_ran_twice(build: &Build) {
    for tool in ["cpp", "cudafe++", "cicc", "ptxas", "g++"] {
        assert!(build.runs(tool).windows(2).all(|pair| pair[0] != pair[1]), "{:#?}", build.log);
    }
}

#[test]
fn the_error_comes_before_any_number_of_warnings_and_the_log_has_them_all() {
    let unused: String = (0..40).map(|n| format!("int spare{n};\n")).collect();
    let source =
        kernel("a").replace("*out = 1;", &unused) + &kernel("b").replace("1;", "nonsense;");
    for is_plain in ["0", "1"] {
        let refusal = module("'80'", &source).var("FATBIN_PLAIN", is_plain);
        let outcome = refusal.refuse().outcome;
        assert!(outcome.between("  | ", "\n").ends_with("\"nonsense\" is undefined"));
        let log = fs::read_to_string(outcome.between("the whole output is in ", "\n")).unwrap();
        assert!(log.contains("nonsense") && log.matches("never referenced").count() == 40, "{log}");
    }
}

#[test]
fn coloured_warnings_do_not_hide_the_error() {
    let table = format!("archs = ['80']\nflags = ['-Xcompiler=-fdiagnostics-color=always']\n{LIB}");
    let source = "#warning first\n".repeat(40) + "#error last\n";
    let outcome = lab_with(&table, &source).refuse().outcome;
    assert_eq!(outcome.between("  | ", "\n"), "cuda/k.cu:41:2: error: #error last");
}

#[test]
fn a_mistake_costs_no_step_twice() {
    let source = kernel("k").replace("1;", "nonsense;");
    let build = module("'80', '90'", &source).refuse();
    assert_eq!(build.runs("cicc"), ["k 80", "k 90"]);
    assert_nothing_ran_twice(&build);
    build.outcome.says("does not compile for sm_80 or sm_90");

    let build = lab_with(&format!("archs = ['75', '80', '90']\n{LIB}"), &source).refuse();
    assert!(build.runs("cicc").len() <= 1, "cudafe++ shows that no arch would work");
    assert_nothing_ran_twice(&build);
    build.outcome.says(": `cuda/k.cu` does not compile\n").never_says("min-arch");
}

#[test]
fn the_archs_that_work_are_compiled_once_and_cached_for_the_corrected_build() {
    let source = kernel("k").replace("*out = 1;", "asm volatile(\"cp.async.wait_all;\");");
    let lab = module("'75', '80', '90'", &source);
    let build = lab.refuse();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [["k 75", "k 80", "k 90"]; 2]);
    build.outcome.says("does not compile for sm_75\n").says("`min-arch = \"80\"`");

    let again = lab.refuse();
    assert_eq!([again.runs("cicc"), again.runs("ptxas")], [&[][..], &["k 75"]]);
    lab.project.edit("Cargo.toml", "'75', ", "");
    let build = lab.build();
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [NOTHING; 2]);
}

#[test]
fn a_plain_call_is_not_repeated_for_the_archs_that_it_compiled() {
    let body = "\n#if __CUDA_ARCH__ == 900\nasm volatile(\"nonsense;\");\n#endif\n";
    let lab = module("'75', '80', '90'", &kernel("k").replace("*out = 1;", body));
    let build = lab.var("FATBIN_JOBS", "1").var("FATBIN_PLAIN", "1").refuse();
    assert_eq!(build.runs("cicc").len(), 3, "{:#?}", build.log);
    build.outcome.says("does not compile for sm_90\n").says(r#"only = ["75", "80"]"#);
}

#[test]
fn an_error_in_host_code_compiles_nothing_again() {
    let table = format!("archs = ['80', '90']\n{LIB}");
    let source = kernel("k") + "void host() { asm(\"\" : : \"no such constraint\"(1)); }";
    let build = lab_with(&table, &source).refuse();
    assert_eq!((build.runs("cicc").len(), build.runs("g++").len()), (2, 1));
    assert_nothing_ran_twice(&build);
    build.outcome.says("the host code of `cuda/k.cu` does not compile");

    let build = lab_with(&table, &source).var("FATBIN_PLAIN", "1").refuse();
    assert_eq!((build.runs("cicc").len(), build.runs("g++").len()), (2, 1));

    let build = lab_with(&table, "#ifndef __CUDA_ARCH__\n#error host only\n#endif").refuse();
    assert_eq!(build.runs("cicc"), NOTHING);
    assert_nothing_ran_twice(&build);
}

#[test]
fn too_much_static_shared_memory_suggests_dynamic_shared_memory() {
    let body =
        "__attribute__((shared)) volatile int tile[20000]; tile[out[0]] = 1; *out = tile[out[1]];";
    for archs in ["'80', '90'", "'80', '90a'", "'compute_80'"] {
        let refusal = module(archs, &kernel("k").replace("*out = 1;", body)).project.script();
        refusal.says("dynamic shared memory").never_says("min-arch").never_says("only =");
    }
}

#[test]
fn the_device_link_and_ptxas_keep_their_whole_output_too() {
    let tile = "__shared__ volatile int tile[20000]; tile[out[0]] = 1; *out = tile[out[1]];";
    let wait = "asm volatile(\"cp.async.wait_all;\");";
    let ptx = ".version 7.0\n.target sm_80\n.address_size 64\n.entry k() { nonsense; }";
    let cases = [
        (
            "'80'",
            "libs.a = { sources = ['cuda/k.cu'], rdc = true }",
            tile,
            "dynamic shared memory",
            "too much shared",
        ),
        ("'compute_75'", LIB, wait, "min-arch", "cp.async"),
        ("'80'", "modules.a.sources = ['k.ptx']", "", "correct the PTX", "nonsense"),
    ];
    for (archs, unit, body, help, logged) in cases {
        let lab = lab_with(
            &format!("archs = [{archs}]\n{unit}"),
            &kernel("k").replace("*out = 1;", body),
        );
        let log = lab
            .write("k.ptx", ptx)
            .project
            .script()
            .says(help)
            .between("the whole output is in ", "\n");
        assert!(fs::read_to_string(log).unwrap().contains(logged), "{unit}");
    }
}

#[test]
fn a_mistake_in_a_short_source_is_found_before_the_other_archs_of_a_long_one() {
    let lab = module("'75', '80', '90'", &(kernel("k") + &"extern int spare;\n".repeat(500)));
    lab.write("cuda/short.cu", "nonsense");
    let build = lab.var("FATBIN_JOBS", "1").refuse();
    assert_eq!(build.runs("cicc")[1..], ["short 75", "short 80", "short 90"]);
}
