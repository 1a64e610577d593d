//! Builds on a machine that is short of disk, memory or processes.

use crate::lab::{Lab, kernel};
use crate::support::{Outcome, command};

/// The script, started by another program.
fn under(lab: &Lab, wrapper: &[&str]) -> Outcome {
    let script = lab.project.script_command();
    let mut wrapped = command(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(script.get_program()).current_dir(&lab.project.dir);
    Outcome::of(wrapped.envs(script.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

#[test]
fn an_output_that_a_tool_cut_short_is_never_cached() {
    for (tool, cut) in [("ptxas", "-s -40"), ("cicc", "-s -8")] {
        let lab = Lab::new("archs = ['80-real']");
        let once = format!(
            r#"if [ $tool = {tool} ] && [ ! -e cut ]; then
            "$real" "$@"; touch cut; for last; do :; done; truncate {cut} "$last"; exit
        fi"#
        );
        lab.hook(&once).build().gives("first").outcome.says("its output is damaged");
        lab.write("cuda/k.cu", &(kernel("first") + "// The steps have the same input."));
        assert_eq!(lab.build().gives("first").runs(tool), ["k 80"]);
    }
}

#[test]
fn a_full_disk_is_named_and_the_next_build_works() {
    let lab = Lab::new("archs = ['80-real']");
    let fill = r#"if [ $tool = ptxas ]; then
        "$real" "$@"; for last; do :; done; truncate -s -40 "$last"
        for step in 0 1 2 3; do ln -s /dev/full "${last%/*}/$step.room"; done; exit
    fi"#;
    lab.hook(fill).project.script().fails("io-failed").says("free some space");
    lab.hook("").build().gives("first");
}

#[test]
fn a_long_macro_table_takes_little_memory() {
    let lab = Lab::new("archs = ['80-real']");
    let rows: String = (0..30_000).map(|row| format!("  X(entry_{row}, 1 << 3) \\\n")).collect();
    lab.write(
        "cuda/k.cu",
        &format!("#define TABLE(X) \\\n{rows}  X(last, p->flags)\n{}", kernel("k")),
    );
    under(&lab, &["prlimit", "--data=1000000000"]).succeeds();
}

#[test]
fn a_system_that_refuses_threads_gets_fewer_or_a_clear_error() {
    let lab = Lab::new("archs = ['80-real']");
    // Refuses each thread after the first THREADS, as a limit on processes does for all but root.
    let source = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <stdlib.h>
        #include <unistd.h>
        __attribute__((constructor)) static void only_here(void) { unsetenv("LD_PRELOAD"); }
        int pthread_create(void *thread, void *attributes, void *start, void *argument) {
            static int count;
            int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
            if (__sync_fetch_and_add(&count, 1) < atoi(getenv("THREADS")))
                return real(thread, attributes, start, argument);
            write(2, "refused a thread\n", 17);
            return EAGAIN;
        }"#;
    let mut cc = command("cc");
    Outcome::of(
        cc.args(["-shared", "-fPIC", "limit.c", "-o", "limit.so"])
            .current_dir(&lab.write("limit.c", source).project.dir),
    )
    .succeeds();
    let with =
        |threads| under(&lab, &["env", "LD_PRELOAD=./limit.so", &format!("THREADS={threads}")]);
    with(0).fails("toolkit-not-found").says("too few processes");
    let enough = (1..50).map(with).find(|outcome| !outcome.text().contains("too few processes"));
    enough.unwrap().succeeds().says("refused a thread");
}

/// Logs `start` and `end` around each run of cicc. With KILL, one of the first two runs is killed while
/// the other is running. The pause gives a run that starts too early the chance to show itself.
const LOG_CICC: &str = r#"if [ $tool = cicc ]; then
    echo start >>"$lab/order"
    if [ -n "$KILL" ]; then
        wait_for '[ $(grep -c start "$lab/order") -gt 1 ]'
        if mkdir "$lab/killed" 2>/dev/null; then echo killed >>"$lab/order"; kill -9 $$; fi
        wait_for 'grep -q killed "$lab/order"'
    fi
    sleep 0.3; "$real" "$@"; echo end >>"$lab/order"; exit
fi"#;

fn order(lab: &Lab) -> String {
    std::fs::read_to_string(lab.toolkit.join("order")).unwrap().replace('\n', " ")
}

#[test]
fn steps_are_held_back_when_memory_is_short() {
    let lab = Lab::new("archs = ['75', '80', '90']");
    let root = lab.write("root/proc/meminfo", "MemAvailable: 400000 kB").project.dir.join("root");
    let lab = lab.var("FATBIN_SEARCH_ROOT", root);
    lab.hook(LOG_CICC).build().gives("first");
    assert_eq!(order(&lab), "start end ".repeat(3));
}

#[test]
fn a_step_that_was_killed_runs_again_alone() {
    for is_plain in ["0", "1"] {
        let lab = Lab::new("archs = ['80']").var("KILL", "1").var("FATBIN_PLAIN", is_plain);
        lab.write("cuda/other.cu", &kernel("other"))
            .hook(LOG_CICC)
            .build()
            .gives("first")
            .gives("other");
        assert_eq!(order(&lab), "start start killed end start end ");
    }
}

#[test]
#[ignore = "needs root, to make a cgroup"]
fn a_build_whose_compilers_do_not_all_fit_in_a_containers_limit_succeeds() {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let line =
        |start: &str| own.lines().find_map(|line| Some(line.split_once(start)?.1.to_owned()));
    let (parent, limit) = match line(":memory:") {
        Some(group) => (format!("/sys/fs/cgroup/memory{group}"), "memory.limit_in_bytes"),
        None => (format!("/sys/fs/cgroup{}", line("0::").unwrap()), "memory.max"),
    };
    let group = format!("{parent}/fatbin-test-{}", std::process::id());
    std::fs::create_dir(&group).unwrap();
    std::fs::write(format!("{group}/{limit}"), "1100M").unwrap();
    let lab = Lab::new("archs = ['75', '80', '87', '90']").var("NUM_JOBS", "16");
    // Each cicc is made to take 700 MB, so that no two fit.
    lab.hook(r#"[ $tool != cicc ] || python3 -c "import time; held = b'x' * 700_000_000; time.sleep(1)" || exit"#);
    let outcome =
        under(&lab, &["sh", "-c", &format!("echo $$ >{group}/cgroup.procs && exec \"$0\"")]);
    std::fs::remove_dir(&group).unwrap();
    outcome.succeeds();
    assert!(
        lab.take_log().iter().filter(|line| line.starts_with("cicc")).count() > 4,
        "none was killed"
    );
}
