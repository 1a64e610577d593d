//! Files that compile their kernels at run time.

use crate::scratch::Scratch;
use crate::{json, verdicts};

const PTX: &str = "void nvrtcGetPTX(); void use() { nvrtcGetPTX(); }";
const CUBIN: &str = "void nvrtcGetCUBIN(); void other() { nvrtcGetCUBIN(); }";

/// A stand-in for the NVRTC of a release, in a folder. Returns its path.
fn nvrtc(scratch: &Scratch, folder: &str, release: &str) -> String {
    let path = format!("{folder}/libnvrtc.so.{}", &release[..2]);
    let source = format!(
        "void nvrtcGetPTX() {{}} void nvrtcGetCUBIN() {{}}\n\
         const char banner[] = \"Cuda compilation tools, release {release}, V{release}.77\";"
    );
    scratch.stand_in(&path, &source, "");
    path
}

fn environment(release: &str, source: &str) -> Scratch {
    let scratch = Scratch::new();
    let library = nvrtc(&scratch, "env/nvidia", release);
    scratch.stand_in("env/md/libmd.so", source, &library);
    scratch.write("env/md-8.dist-info/RECORD", "md/libmd.so,,");
    scratch
}

#[test]
fn ptx_needs_a_driver_that_is_as_new_as_the_nvrtc_beside_the_file() {
    let scratch = environment("12.6", PTX);
    scratch.sh("tar czf env.tgz env; python3 -m zipfile -c md.whl env/md; python3 -m zipfile -c nvrtc.whl env/nvidia");
    for paths in ["env", "env.tgz", "md.whl nvrtc.whl", "env/nvidia/libnvrtc.so.12 env/md/libmd.so"]
    {
        let outcome = scratch
            .cli(&format!("verify {paths} --gpu T4 --driver 12.5 --allow-partial --json"))
            .exits(1);
        assert_eq!(verdicts(&outcome), ["7.5 none 222"], "{paths}");
        let outcome = scratch.cli(&format!("verify {paths} --gpu T4,B200 --json")).exits(0);
        assert_eq!(verdicts(&outcome), ["7.5 jit", "10.0 jit"]);
        assert_eq!(json(&outcome)["files"][0]["gpus"][0]["oldest_driver"], "12.6");
    }
    let outcome = scratch
        .cli("doctor env --gpu T4 --driver 12.5")
        .exits(1)
        .says("md 8 on GPU 7.5")
        .says("error: 222");
    outcome.says("replace `env/nvidia/libnvrtc.so.12` with NVRTC 12.5 or older");
    scratch.cli("doctor env --gpu T4 --driver 12.6").exits(0);
}

#[test]
fn cubins_need_only_the_major_version_and_an_nvrtc_that_knows_the_gpu() {
    let verify = |release, source: &str, options| {
        verdicts(&environment(release, source).cli(&format!("verify env --json {options}")))
    };
    let both = &format!("{PTX} {CUBIN}");
    assert_eq!(verify("12.6", both, "--gpu T4 --driver 12.0"), ["7.5 sass"]);
    assert_eq!(verify("12.6", both, "--gpu T4 --driver 11.8"), ["7.5 none 200"]);
    assert_eq!(verify("12.6", both, "--gpu B200"), ["10.0 jit"]);
    assert_eq!(verify("12.6", CUBIN, "--gpu B200"), ["10.0 none 209"]);
    environment("13.0", both)
        .cli("doctor env --gpu V100")
        .exits(1)
        .says("the NVRTC of CUDA 12.9 or older");
}

#[test]
fn the_copy_that_the_loader_finds_counts_and_otherwise_the_nearest() {
    let scratch = environment("12.6", PTX);
    let older = nvrtc(&scratch, "env/md/lib", "12.2");
    scratch.cli("verify env --gpu T4 --driver 12.4").exits(0);
    scratch.stand_in("env/md/libmd.so", PTX, &format!("{older} -Wl,-rpath,'$ORIGIN/../nvidia'"));
    scratch.sh("tar cf env.tar env");
    for path in ["env", "env.tar", "env/md/libmd.so"] {
        scratch.cli(&format!("verify {path} --gpu T4 --driver 12.4")).exits(1).says("NVRTC 12.6");
    }
    scratch.cli("verify env/md --gpu T4 --driver 12.4").exits(0).says("but fails with");
}

#[test]
fn without_its_nvrtc_a_file_says_what_it_needs() {
    let scratch = environment("12.6", PTX);
    let outcome = scratch.cli("verify env/md --gpu T4").exits(1).never_says("holds device code");
    outcome.says("compiles kernels at run time with libnvrtc.so.12").says("at least as new");
    scratch.fatbin("env/md/other", &["s75"]);
    scratch
        .cli("verify env/md --gpu T4")
        .exits(0)
        .says("warning: `env/md/libmd.so` was not checked");
}

#[test]
fn a_file_with_code_of_its_own_needs_both_to_run() {
    let scratch = Scratch::new();
    let library = nvrtc(&scratch, "env", "12.6");
    scratch.with_kernel("env/app.so", PTX, &format!("-shared {library}"));
    let outcome = scratch.cli("verify env --gpu H100,A100 --driver 12.4 --json");
    assert_eq!(verdicts(&outcome), ["9.0 none 222", "8.0 none 209"]);
    scratch.cli("verify env --gpu H100").exits(0).says("SASS sm_90  CUDA 12.6");
}

#[test]
fn the_major_version_of_a_missing_nvrtc_can_be_enough_to_fail() {
    let scratch = environment("13.0", CUBIN);
    scratch.fatbin("env/md/other", &["s50 s75"]);
    let outcome = scratch.cli("verify env/md/ --gpu T4 --driver 12.2 --json");
    assert_eq!(verdicts(&outcome), ["7.5 none 200", "7.5 sass"]);
    scratch.cli("verify env/md --gpu 5.0").exits(1).says("with NVRTC 13 has no code");
    scratch.cli("verify env/md --gpu T4 --deny-warnings").exits(0);
}

#[test]
fn a_kernel_that_is_asked_for_cannot_be_found_in_nvrtc() {
    let scratch = environment("12.6", PTX);
    let outcome =
        scratch.cli("verify env/md/libmd.so env/nvidia/libnvrtc.so.12 --gpu T4 --kernel k");
    outcome.exits(1).says("no file has a kernel `k`");
}

#[test]
fn diff_sees_a_newer_nvrtc() {
    let scratch = environment("12.4", PTX);
    scratch.sh("cp -r env old");
    nvrtc(&scratch, "env/nvidia", "12.9");
    scratch.cli("diff old env --gpu T4").exits(1).says("needs a CUDA 12.9 driver, was 12.4");
    scratch.cli("diff env old --gpu T4").exits(0);
    scratch.cli("diff old/md env/md").exits(1).says("compile kernels at run time");
}
