//! A GPU that gets only PTX is told how long the driver will take to compile it.

use crate::support::{Outcome, Project};

#[test]
fn a_gpu_that_gets_only_ptx_is_told_the_wait_and_the_fix_ends_it() {
    // A table makes 1.5 MB of PTX, and costs the test little time.
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 p) {{ .reg .b64 a; ld.param.u64 a, [p]; st.u64 [a], a; ret; }}\n.global .u32 table[150000] = {{{}}};",
        vec!["123456789"; 150_000].join(",")
    );
    let project = Project::new("archs = ['80']\nmodules.ops.sources = ['k.ptx']");
    project.write("k.ptx", &ptx);
    let on = |variables: &[(&str, &str)]| {
        Outcome::of(project.script_command().envs(variables.iter().copied())).succeeds()
    };
    let h100 = ("FATBIN_GPUS", "H100");
    on(&[h100])
        .says("this machine's GPU 9.0")
        .says("gets only PTX from `ops`")
        .says("add `90` to `archs`");
    let verify = |options| {
        let file = project.out_dir.join("ops/k.fatbin");
        project.cli(&format!("verify {} --gpu 8.0,9.0{options}", file.display())).exits(0)
    };
    verify("").says("JIT  compute_80 in about 3 s").says("SASS sm_80  ");
    verify(" --json").says("\"jit_seconds\":3.0,").says("\"jit_seconds\":null,");

    on(&[("FATBIN_GPUS", "A100")]).never_says("warning");
    on(&[("FATBIN_GPUS", "A100"), ("CUDA_FORCE_PTX_JIT", "1")]).never_says("gets only PTX");
    std::fs::copy(project.out_dir.join("ops/k.fatbin"), project.dir.join("old.fatbin")).unwrap();
    project.edit("Cargo.toml", "'80'", "'80', '90'");
    on(&[h100]).never_says("warning");

    project.table(
        "archs = ['80']\nmodules.ops.sources = ['k.ptx']\nmodules.old.sources = ['old.fatbin']",
    );
    project.write(".cargo-ok", "");
    let built = on(&[h100]);
    assert!(built.between("from `old`,", "\n").ends_with("with SASS for sm_90"));
    assert!(built.between("from `ops`,", "\n").ends_with("FATBIN_ARCHS to a list that has `90`"));
    on(&[h100, ("FATBIN_ARCHS", "80,90")]).never_says("from `ops`");
}
