//! What only `verify` can see, because it lies between the packages of a program.

use crate::json;
use crate::packages::add_library;
use crate::support::Project;

const LAUNCHER: &str = "template <class T> __global__ void mark(T *out) { *out = 1; }
template <class T> __attribute__((noinline)) void launch_mark(T *out) { mark<T><<<1, 1>>>(out); }";

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_launcher_that_two_crates_share_is_reported_and_so_is_the_unit_that_a_gpu_lacks() {
    let project = Project::new("");
    let narrow = add_library(&project, "narrow", "archs = ['90']\nlibs.narrow.min-arch = '90'");
    let table = |more| {
        format!(
            "archs = ['80', '90']\n{more}\nlibs.kernels.sources = ['cuda/*.cu']\n[dependencies]\n{narrow}"
        )
    };
    for (path, name) in [("cuda/k.cu", "answer"), ("narrow/cuda/k.cu", "narrow")] {
        project.write(path, &format!("{LAUNCHER}\nextern \"C\" int {name}(int *out) {{ if (out) launch_mark(out); return 0; }}"));
    }
    project.write(
        "src/main.rs",
        &crate::support::CALLER.replace("fn main() {", "fn main() { narrow::answer();"),
    );
    let refusal = project.table(&table("")).cli("verify").exits(1).fails("coverage-gap");
    refusal.says("share the launcher `launch_mark`").says("8.0 lacks all of `narrow`");

    // A package that has no part in it cannot allow it.
    let unrelated =
        add_library(&project, "unrelated", "archs = ['80', '90']\nallow = ['shared-launcher']");
    let with_unrelated = project.table(&format!("{}\n{unrelated}", table("")));
    with_unrelated.cli("verify --allow-unused unrelated").exits(1).says("error[coverage-gap]: `");

    project.table(&table("allow = ['shared-launcher']"));
    let report = json(&project.cli("verify --json").exits(0).says("warning: "));
    assert_eq!(report["files"][0]["gpus"][0]["exempt_units"][0], "narrow");
    project.cli("verify --deny-warnings").exits(1).says("--deny-warnings");
}

#[test]
fn a_launcher_that_two_builds_of_one_script_share_is_reported() {
    let project = Project::new("archs = ['80']");
    for name in ["answer", "narrow"] {
        project.write(&format!("cuda/{name}.cu"), &format!("{LAUNCHER}\nextern \"C\" int {name}(int *out) {{ if (out) launch_mark(out); return 0; }}"));
    }
    project.write(
        "build.rs",
        r#"fn main() {
        for (name, arch) in [("answer", "80"), ("narrow", "90")] {
            let mut build = fatbin::Build::new();
            build.archs([arch]).lib(name).source(format!("cuda/{name}.cu"));
            build.compile();
        }
    }"#,
    );
    project.write(
        "src/main.rs",
        "extern \"C\" { fn answer(out: usize); fn narrow(out: usize); }
         fn main() { unsafe { answer(0); narrow(0) } }",
    );
    project.cli("verify").exits(1).says("share the launcher `launch_mark`");
    project.table("archs = ['80']\nallow = ['shared-launcher']").cli("verify").exits(0);
}

#[test]
fn a_dependencys_own_library_is_not_judged_and_its_warnings_are_repeated() {
    let project = Project::new("");
    let table =
        "archs = ['80']\nlibs.dep.exclude = ['typo.cu']\n[lib]\ncrate-type = ['cdylib', 'rlib']";
    let dep = add_library(&project, "dep", table);
    project.edit("dep/src/lib.rs", "pub fn", "#[no_mangle] pub extern \"C\" fn");
    project
        .table(&format!("archs = ['80']\n[dependencies]\n{dep}"))
        .write("build.rs", "fn main() {}");
    let refusal = project.cli("verify").exits(1).says("is in no executable").never_says(".so");
    refusal.says(&format!("warning: `{}-dep`: `typo.cu`", project.name));
    project.cli(&format!("verify -p {}-dep", project.name)).exits(0).says(".so");
}
