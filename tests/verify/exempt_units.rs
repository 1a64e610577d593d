//! Programs that are given by path, and whose units are meant for only some GPUs.

use crate::support::Project;

/// Builds a program with a unit for every GPU, and another that has these keys.
fn build(project: &Project, name: &str, archs: &str, keys: &str) {
    project.table(&format!(
        "archs = {archs}\nptx = 'all'\nlibs.all.sources = 'cuda/all.cu'\nlibs.some.sources = 'cuda/some.cu'\n{keys}"
    ));
    for unit in ["all", "some"] {
        let source = format!(
            "static __global__ void k(int *out) {{ *out = sizeof \"{unit}\"; }}\n\
             extern \"C\" void {unit}(int *out) {{ k<<<1, 1>>>(out); }}"
        );
        project.write(&format!("cuda/{unit}.cu"), &source);
    }
    let main = "extern \"C\" { fn all(out: *mut i32); fn some(out: *mut i32); }
        fn main() { std::hint::black_box([all as unsafe extern \"C\" fn(_), some]); }";
    project.write("src/main.rs", main).cargo("build").succeeds();
    std::fs::copy(project.executable(), project.dir.join(name)).unwrap();
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_unit_is_exempt_only_where_it_was_never_meant_to_run_and_diff_sees_it_leave() {
    let project = Project::new("");
    build(&project, "wide", "['75', '90']", "");
    build(&project, "raised", "['75', '90']", "libs.some.min-arch = '90'");
    project.cli("verify raised --gpu T4").exits(0).says("lacks all of `some`");
    project.cli("diff wide raised --gpu T4").exits(1).says("lost in part");
    project.cli("diff raised raised").exits(0);

    build(&project, "unbuilt", "['75']", "libs.some.only = ['75', '90a']");
    for path in ["unbuilt ", ""] {
        project.cli(&format!("verify {path}--gpu A100")).exits(0);
        project.cli(&format!("verify {path}--gpu H100")).exits(1).says("some.cu` of `some`");
    }
}
