//! A build that fails or is killed leaves no process, and nothing that a later build trusts.

use std::fs;
use std::process::{Child, Stdio};

use crate::lab::{Lab, assert_same_files, kernel};
use crate::support::{Outcome, command, wait_for};

/// ptxas writes half of its output, starts a child of its own, and waits. It also slows down the guard,
/// which leads its process group, so that the script may start another compiler before the guard has gone.
const STALL: &str = r#"if [ $tool = ptxas ]; then
    chrt --idle --pid 0 "$(cut -d ' ' -f 5 /proc/$$/stat)"
    for output; do :; done
    echo half >"$output"
    sleep 600 &
    echo $$ $! >"$lab/ids.partial" && mv "$lab/ids.partial" "$lab/ids"
    wait
fi"#;

/// An orphan stays a zombie in a container whose first process reaps nothing.
fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

#[track_caller]
fn wait_until_ended(ids: &str) {
    wait_for(|| (!ids.split_whitespace().any(is_running)).then_some(()));
}

fn interrupt(is_plain: &str, how: impl Fn(&mut Child)) {
    let mut lab = Lab::new("archs = ['80']").var("FATBIN_PLAIN", is_plain);
    let mut script = lab.hook(STALL).project.script_command();
    let mut script = script.env("TMPDIR", &lab.toolkit).stdout(Stdio::piped()).spawn().unwrap();
    let ids = wait_for(|| fs::read_to_string(lab.toolkit.join("ids")).ok());
    how(&mut script);
    wait_for(|| script.try_wait().unwrap());
    wait_until_ended(&ids);
    assert!(!lab.project.out_dir.join("ops").exists());

    lab.take_log();
    let build = lab.hook("").build().gives("first");
    assert_eq!(build.runs("ptxas").len(), 1);
    assert_eq!(build.runs("cicc").is_empty(), is_plain == "0", "finished steps are kept");
    let resumed = lab.project.out_dir.clone();
    lab.new_out_dir("clean");
    let lab = lab.var("FATBIN_CACHE_DIR", "off");
    lab.build();
    assert_same_files(&resumed, &lab.project.out_dir);
}

#[test]
fn any_signal_to_the_script_ends_its_compilers_and_their_children() {
    for (is_plain, signal) in [("0", "KILL"), ("0", "TERM"), ("1", "KILL")] {
        interrupt(is_plain, |script| {
            Outcome::of(command("sh").arg("-c").arg(format!("kill -s {signal} {}", script.id())))
                .succeeds();
        });
    }
}

#[test]
fn the_build_ends_when_cargo_has_gone() {
    interrupt("0", |script| drop(script.stdout.take()));
}

/// The other source's ptxas answers the signal with half a file and success, which must not be cached.
#[test]
fn a_mistake_is_reported_without_waiting_for_other_sources() {
    let lab = Lab::new("archs = ['80']").var("NUM_JOBS", "2");
    let temporary = lab.toolkit.join("tmp");
    fs::create_dir(&temporary).unwrap();
    let lab = lab.var("TMPDIR", &temporary);
    lab.write("cuda/typo.cu", "nonsense").hook(
        r#"case "$tool $*" in
            cicc*typo*) wait_for '[ -e "$lab/ids" ]' ;;
            ptxas*) for output; do :; done
                trap 'echo half >"$output"; touch "$lab/tidied"; exit 0' TERM
                sleep 200 & echo $$ $! >"$lab/ids"; wait ;;
        esac"#,
    );
    lab.refuse().outcome.says("`cuda/typo.cu` does not compile for sm_80");
    assert!(lab.toolkit.join("tidied").exists());
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
    let ids = fs::read_to_string(lab.toolkit.join("ids")).unwrap();
    wait_until_ended(&ids);

    lab.write("cuda/typo.cu", &kernel("mended")).hook("");
    let build = lab.build().gives("first").gives("mended");
    assert_eq!([build.runs("cicc"), build.runs("ptxas")], [&["typo 80"][..], &["k 80", "typo 80"]]);
    build.outcome.never_says("warning");
}

#[test]
fn a_mistake_waits_for_the_plain_call_of_another_source() {
    let lab = Lab::new("archs = ['80']").var("NUM_JOBS", "2");
    // k.cu's ptxas fails once, so nvcc is called for it. That call outlasts the other source's cicc.
    lab.write("cuda/typo.cu", "nonsense").hook(
        r#"case "$tool $*" in
            cicc*typo*) wait_for '[ -e "$lab/called" ]'; "$real" "$@"; touch "$lab/typo"; exit 1 ;;
            ptxas*) mkdir "$lab/failed" 2>/dev/null && exit 1
                touch "$lab/called"; wait_for '[ -e "$lab/typo" ]'; sleep 1; touch "$lab/ended" ;;
        esac"#,
    );
    lab.refuse().outcome.says("`cuda/typo.cu` does not compile");
    assert!(lab.toolkit.join("ended").exists());
}

#[test]
fn a_failure_leaves_no_process_and_no_output_but_keeps_what_was_finished() {
    let lab = Lab::new("archs = ['80']").var("FATBIN_JOBS", "1");
    lab.write("cuda/other.cu", &kernel("other")).build();

    lab.write("cuda/k.cu", &(kernel("second") + &kernel("and_longer")));
    lab.write("cuda/other.cu", "__attribute__((global)) void k() { asm(\"nonsense;\"); }")
        .hook("if [ $tool = cicc ]; then sleep 600 >/dev/null 2>&1 & echo $! >>\"$lab/ids\"; fi");
    lab.project.script().fails("compile-failed");
    let ids = fs::read_to_string(lab.toolkit.join("ids")).unwrap();
    wait_until_ended(&ids);
    assert!(!lab.project.out_dir.join("ops/k.fatbin").exists());

    lab.take_log();
    lab.write("cuda/other.cu", &kernel("other")).hook("");
    let build = lab.build().gives("second");
    assert_eq!(build.runs("cicc"), crate::lab::NOTHING);
}
