//! `inspect`.

use std::collections::BTreeSet;

use crate::support::cuobjdump_images;
use crate::{fixture, image, json, run};

#[test]
fn the_images_are_those_that_cuobjdump_lists() {
    let files = [
        fixture("aarch64.so"),
        image("cuda12.9_s80+p80+s120+p120.fatbin"),
        image("cuda13.5_s80+s90+s100+p100.concat.fatbin"),
        image("cuda13.0_s90+s90a.fatbin"),
    ];
    let listing = json(&run("inspect --json", &files).exits(0));
    assert_eq!(listing["schema"], 1);
    for (index, file) in files.iter().enumerate() {
        let containers = listing["files"][index]["containers"].as_array().unwrap();
        let images = containers.iter().flat_map(|it| it["images"].as_array().unwrap());
        let names: BTreeSet<String> = images
            .map(|it| {
                let prefix = if it["kind"] == "sass" { "sm" } else { "compute" };
                format!("{prefix}_{}", it["arch"].as_str().unwrap())
            })
            .collect();
        assert_eq!(Vec::from_iter(names), cuobjdump_images(file), "{file:?}");
    }
    assert_eq!(listing["files"][0]["containers"][0]["section"], ".nv_fatbin");
}

#[test]
fn sizes_are_by_arch_and_kernels_by_the_archs_that_have_them() {
    let file = image("cuda13.0_s80+p80+s90.probe-missing-from-s90.fatbin");
    let outcome = run("inspect --kernels", &[file]).exits(0);
    outcome.says("compute_80 (PTX 9.0)").says("1 kernel only in sm_80 compute_80:\n  sm_80  threads  shared  stack  size   kernel\n  8      1024     0       0      256 B  probe");
    let cubin = image("cuda12.4_s90.cubin");
    let listing = json(&run("inspect --json", &[&cubin]));
    let size = std::fs::metadata(cubin).unwrap().len();
    assert_eq!(listing["files"][0]["containers"][0]["images"][0]["size"], size);
}

#[test]
fn relocatable_code_lto_and_unknown_entries_are_named_as_such() {
    run("inspect", &[fixture("links.a")]).says("4 relocatable containers").says("2 device-link");
    let root = tempfile::tempdir().unwrap();
    let mut bytes = std::fs::read(image("cuda12.4_s90.fatbin")).unwrap();
    bytes[16] = 0x40;
    let strange = root.path().join("strange");
    std::fs::write(&strange, bytes).unwrap();
    let listing = json(&run("inspect --json", &[&image("cuda13.0_l90.fatbin"), &strange]));
    let kind = |file: usize| &listing["files"][file]["containers"][0]["images"][0]["kind"];
    assert_eq!([kind(0), kind(1)], ["lto", "unknown"]);
    run("verify --gpu 9.0", &[strange]).exits(1).says("unknown");
}

#[test]
fn the_gpus_that_a_file_runs_on_are_shown_and_the_bytes_that_some_never_use() {
    let file = [image("cuda12.9_s80+p80+s120+p120.fatbin")];
    let outcome = run("inspect", &file).exits(0);
    outcome.says("8.0 to 8.6, 8.9   SASS  CUDA 12.0").says("8.7, 9.0 to 10.0  JIT   CUDA 12.9");
    let listing = &json(&run("inspect --json --gpu A100,H100", &file))["files"][0];
    let images = listing["containers"][0]["images"].as_array().unwrap().iter();
    let spare = images.filter(|it| it["arch"] == "120").map(|it| it["size"].as_u64().unwrap());
    assert_eq!(listing["unused_bytes"], spare.sum::<u64>());
    let first = serde_json::json!({"gpu": "8.0", "verdict": "sass", "oldest_driver": "12.0"});
    assert_eq!(listing["runs_on"][0], first);
}
