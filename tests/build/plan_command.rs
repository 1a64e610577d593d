//! `cargo fatbin plan`.

use serde_json::{Value, json};

use crate::support::{Cuda, Outcome, Project, cli};

fn plan(args: &str) -> Outcome {
    let mut plan = cli();
    plan.current_dir("/").env("NVCC", Cuda::at_least((12, 9)).nvcc);
    Outcome::of(plan.arg("plan").args(args.split(' ')))
}

#[test]
fn a_list_needs_no_manifest_and_prints_in_each_tools_notation() {
    let gencode = "-gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_120,code=sm_120 \
                   -gencode=arch=compute_120,code=compute_120\n";
    assert_eq!(plan("--archs 90a,120 --format gencode").exits(0).stdout, gencode);
    assert_eq!(plan("--archs 80,90,120 --format cmake").exits(0).stdout, "80-real;90;120\n");
    assert_eq!(plan("--archs 80,90,120 --format torch").exits(0).stdout, "8.0;9.0+PTX;12.0+PTX\n");
    plan("--archs 80,120").exits(0).says("H100, H200").says("JIT  compute_80");
    plan("--archs 80,90,100,120 --target aarch64-unknown-linux-gnu").exits(0).says("Jetson Orin");
}

#[test]
fn json_has_every_unit_and_gpu() {
    let units = "libs.fast = { sources = 'k.cu', min-arch = 80 }\nlibs.later = { sources = 'k.cu', min-arch = 100, optional = true }";
    let printed =
        Project::new(&format!("archs = ['75', '90']\n{units}")).cli("plan --format json").exits(0);
    let plan: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(
        (&plan["schema"], &plan["sass"], &plan["ptx"]),
        (&json!(1), &json!(["75", "90"]), &json!(["75", "90"]))
    );
    let row = |unit: &Value, gpu| {
        unit["gpus"].as_array().unwrap().iter().find(|row| row["gpu"] == gpu).unwrap().clone()
    };
    assert_eq!(row(&plan, "8.0")["image"], "compute_75");
    assert_eq!(row(&plan["units"][0], "8.0")["image"], "compute_80");
    assert_eq!(row(&plan["units"][0], "7.5")["verdict"], "exempt");
    assert_eq!(plan["units"][1], json!({ "name": "later", "skipped": true }));
}

#[test]
fn an_uncovered_gpu_exits_1_and_bad_input_exits_2() {
    let project = Project::with_lib("archs = ['80-real']\ngpus = ['H100']");
    project.cli("plan").exits(1).fails("gpu-uncovered").says("nothing");
    assert_eq!(project.cli("plan --format gencode").exits(1).stdout, "");
    plan("--archs 100f,compute_100 --format torch").exits(2).says("remove `compute_100`");
    plan("--archs 8").exits(2).fails("arch-invalid").says("--archs");
    plan("--archs 999").exits(2).fails("arch-unsupported");
    plan("--format cmake").exits(2).fails("config-invalid").says("no Cargo.toml");
    plan("--format yaml").exits(2);
}
