//! How many processes run, in which order, and when nvcc is left to run them.

use std::fs;

use crate::lab::{Lab, kernel};
use crate::support::{Outcome, Project};

/// Each run of cicc notes how many are running. If two are EXPECTED, it waits until two have met, except
/// for plain nvcc's first run, which makes the module id and is always alone. The pause gives a run too
/// many the chance to show itself, and no correct build depends on its length.
const COUNT_CICC: &str = r#"if [ $tool = cicc ]; then
    touch "$lab/running.$$"
    case "$EXPECTED $*" in
        *--gen_module_id_file*) ;;
        1*) sleep 0.2 ;;
        *) wait_for '[ $(ls "$lab" | grep -c running) -gt 1 ] || grep -qsvx 1 "$lab/counts"' ;;
    esac
    ls "$lab" | grep -c running >>"$lab/counts"
    "$real" "$@"
    rm "$lab/running.$$"
    exit
fi"#;

#[test]
fn one_sources_archs_run_at_once_within_cargos_limit_and_the_cap() {
    // Cargo's limit, its jobserver's tokens, FATBIN_JOBS, and how many may then run.
    let cases =
        [("2", None, "", 2), ("8", None, "1", 1), ("8", Some(0), "", 1), ("8", Some(1), "9", 2)];
    for is_plain in ["0", "1"] {
        let lab = Lab::new("archs = ['75', '80', '87', '90']").var("FATBIN_PLAIN", is_plain);
        for (limit, tokens, cap, expected) in cases {
            let mut script = lab.hook(COUNT_CICC).project.script_command();
            script.env("NUM_JOBS", limit).env("FATBIN_JOBS", cap).env("FATBIN_CACHE_DIR", "off");
            script.env("EXPECTED", expected.to_string());
            let server = tokens.map(|count| jobserver::Client::new(count).unwrap());
            server.iter().for_each(|server| server.configure(&mut script));
            Outcome::of(&mut script).succeeds();
            let counts = fs::read_to_string(lab.toolkit.join("counts")).unwrap();
            let most = counts.lines().map(|count| count.parse::<usize>().unwrap()).max();
            assert_eq!(most, Some(expected), "{is_plain} {limit} {tokens:?} {cap}");
            assert_eq!(server.map(|server| server.available().unwrap()), tokens);
            fs::remove_file(lab.toolkit.join("counts")).unwrap();
        }
    }
}

#[test]
fn the_source_that_looks_longest_starts_first_and_then_the_one_that_was() {
    let lab = Lab::new("archs = ['80']").var("FATBIN_JOBS", "1");
    for name in ["a", "k", "z"] {
        lab.write(
            &format!("cuda/{name}.cu"),
            &format!("#include \"{name}.h\"\n#include \"all.h\""),
        );
        lab.write(&format!("cuda/{name}.h"), &kernel(name));
    }
    lab.write("cuda/k.h", &String::from_iter((0..20).map(|n| kernel(&format!("k{n}")))));
    // The last run of ptxas takes as long as the whole build before it, so `z` is the longest source.
    lab.write("cuda/all.h", "").hook(
        r#"read -r now _ </proc/uptime
        [ -e "$lab/start" ] || echo $now >"$lab/start"
        case "$tool $*" in ptxas*/z.*) sleep $(awk "{ print $now - \$1 + 0.1 }" "$lab/start") ;; esac"#,
    );
    let first = lab.build();
    assert_eq!(first.runs_in_order("cicc")[0], "k 80");
    assert_eq!(first.runs_in_order("ptxas")[2], "z 80");
    lab.write("cuda/all.h", &kernel("more")).hook("");
    assert_eq!(lab.build().runs_in_order("cicc")[0], "z 80");
}

#[test]
fn an_unknown_step_goes_to_plain_nvcc_with_a_warning_and_is_still_cached() {
    // nvcc pastes this into its commands, where a shell expands it.
    let lab = Lab::new("archs = ['80', '90']").var("NVCC_APPEND_FLAGS", "-Xcompiler=-Dfirst=$NAME");
    let lab = lab.var("NAME", "second").var("FATBIN_TIMINGS", "1");
    let outcome = lab.build().gives("second").outcome;
    outcome.says("compiling with plain nvcc calls").says("nvcc: 1 run");
    lab.build().runs_nothing();
    let lab = lab.var("FATBIN_PLAIN", "1").var("FATBIN_CACHE_DIR", "off");
    lab.build().outcome.never_says("compiling with plain").says("nvcc: 1 run");
}

#[test]
fn a_wrapper_is_called_unless_it_only_hands_on_its_arguments() {
    let mut lab = Lab::new("archs = ['80']").var("FATBIN_TIMINGS", "1");
    lab.write(
        "cuda/k.cu",
        &format!("#if __has_include(<name.h>)\n#include <name.h>\n#endif\n{}", kernel("NAME")),
    );
    lab.write("hidden/name.h", "#define NAME wrapped");
    let exec = format!("exec '{}/bin/nvcc' \"$@\"", lab.toolkit.display());
    let wrapper = lab.project.program("bin/nvcc", &exec);
    lab = lab.var("NVCC", wrapper);
    lab.build().gives("NAME").outcome.says("cicc: 1 run").never_says("plain nvcc");
    lab.project.program("bin/nvcc", &format!("export CPATH=hidden\n{exec}"));
    lab.build().gives("wrapped").outcome.says("is a wrapper");
}

#[test]
fn a_step_that_fails_only_when_we_run_it_is_left_to_nvcc() {
    for start in ["", "cudafe1.stub.c:1:2: error: ", "cuda/k.cu(1): catastrophic error: "] {
        let lab = Lab::new("archs = ['80']");
        lab.hook(&format!(
            "case \"$tool $*\" in *--gen_module_id_file*) ;; cicc*) echo '{start}a new rule'; exit 1 ;; esac"
        ));
        lab.build()
            .gives("first")
            .outcome
            .says("cicc fails when fatbin runs it")
            .says("a new rule");
    }
}

#[test]
fn threads_among_the_users_flags_do_not_stop_the_scheduler() {
    let lab = Lab::new("archs = ['80', '90']\nflags = ['--threads=0']").var("FATBIN_TIMINGS", "1");
    lab.build().outcome.says("cicc: 2 run");
}

#[test]
#[ignore = "takes minutes of CPU; the next test passes the same limits with longer paths"]
fn two_thousand_sources_build_and_link() {
    build_and_link_with_few_open_files(2000, "");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_more_sources_than_can_be_open_or_fit_a_shells_command_build_and_link() {
    build_and_link_with_few_open_files(200, &"a_deep_folder/".repeat(50));
}

/// With `below` added to OUT_DIR, the objects' paths must come to more than Linux's 128 KiB for an argument.
fn build_and_link_with_few_open_files(sources: usize, below: &str) {
    let mut project = Project::in_folder(
        "Zoë's app, v2",
        "archs = ['80']\nlibs.kernels = { sources = ['cuda/*'], rdc = true }",
    );
    project.out_dir.extend(below.split_terminator('/'));
    std::fs::create_dir_all(&project.out_dir).unwrap();
    for number in 1..sources {
        let name = format!("a_long_name_as_code_generators_like_to_write_them_{number}");
        project.write(&format!("cuda/{name}.c"), &format!("int {name};"));
    }
    let script = project.script_command();
    let mut limited = crate::support::command("sh");
    limited
        .args(["-c", "ulimit -n 128 && exec \"$0\""])
        .arg(script.get_program())
        .current_dir(&project.dir);
    limited.envs(script.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Outcome::of(&mut limited).succeeds().never_says("warning");
    let archive = project.out_dir.join("libkernels.a");
    let members = Outcome::of(crate::support::command("ar").arg("t").arg(archive)).succeeds();
    assert_eq!(members.stdout.lines().count(), sources + 1);
}

#[test]
fn cicc_runs_for_every_arch_even_where_the_text_is_the_same() {
    let lab = Lab::new("archs = ['80', '86', '89']").var("NUM_JOBS", "8");
    assert_eq!(lab.build().runs("cicc"), ["k 80", "k 86", "k 89"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_ptxas_gets_the_idle_cores_and_its_output_does_not_depend_on_their_number() {
    let lab = Lab::new("archs = ['80']").var("FATBIN_CACHE_DIR", "off");
    let body = "for (int i = 0; i < 60; i++) out[i] = out[i] * out[i + 61] + i;";
    let kernels = (0..48).map(|n| {
        kernel(&format!("k{n}")).replace("*out = 1;", &format!("_Pragma(\"unroll\") {body}"))
    });
    lab.write("cuda/k.cu", &kernels.collect::<String>());
    let outputs =
        [("1", None, 1), ("16", None, 8), ("16", Some(2), 3)].map(|(jobs, tokens, threads)| {
            let mut script = lab.project.script_command();
            let server = tokens.map(|count| jobserver::Client::new(count).unwrap());
            server.iter().for_each(|server| server.configure(&mut script));
            Outcome::of(script.env("NUM_JOBS", jobs)).succeeds();
            let ptxas = lab.take_log().into_iter().find(|line| line.starts_with("ptxas")).unwrap();
            assert!(ptxas.ends_with(&format!("--split-compile={threads}")), "{ptxas}");
            fs::read(lab.project.out_dir.join("ops/k.fatbin")).unwrap()
        });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}
