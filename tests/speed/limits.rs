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
        __attribute__((constructor)) static void only_here(void) { unsetenv("LD_PRELOAD"); }
        int pthread_create(void *thread, void *attributes, void *start, void *argument) {
            static int count;
            int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
            return count++ < atoi(getenv("THREADS")) ? real(thread, attributes, start, argument) : EAGAIN;
        }"#;
    let mut cc = command("cc");
    Outcome::of(
        cc.args(["-shared", "-fPIC", "limit.c", "-o", "limit.so"])
            .current_dir(&lab.write("limit.c", source).project.dir),
    )
    .succeeds();
    under(&lab, &["env", "LD_PRELOAD=./limit.so", "THREADS=0"])
        .fails("toolkit-not-found")
        .says("too few processes");
    under(&lab, &["env", "LD_PRELOAD=./limit.so", "THREADS=6"]).succeeds();
}
