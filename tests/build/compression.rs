//! Images are compressed unless the package says otherwise, and that never needs a newer driver.

use crate::support::{Cuda, Project};

/// Its first line is no comment, which CUDA 12's fatbinary assumes it to be.
const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry given() { ret; }";

/// How each SASS image of a file in `OUT_DIR` is stored.
fn codecs(project: &Project, file: &str) -> Vec<String> {
    let listing = project.cli(&format!("inspect --json {}", project.out_dir.join(file).display()));
    let listing: serde_json::Value = serde_json::from_str(&listing.exits(0).stdout).unwrap();
    let containers = listing["files"][0]["containers"].as_array().unwrap().iter();
    let images = containers.flat_map(|container| container["images"].as_array().unwrap());
    let sass = images.filter(|image| image["kind"] == "sass");
    sass.map(|image| image["compression"].as_str().unwrap_or("none").to_owned()).collect()
}

#[test]
fn sass_is_compressed_by_default_and_runs_on_the_first_driver_of_its_major_version() {
    let major = Cuda::under_test().release.0;
    let project = Project::with_lib(&format!(
        "archs = ['80']\nmin-driver = '{major}.0'\nmodules.ops.sources = ['cuda/k.cu', 'given.ptx']"
    ));
    project.write("given.ptx", PTX).script().succeeds();
    let all =
        || ["libkernels.a", "ops/k.fatbin", "ops/given.fatbin"].map(|it| codecs(&project, it));
    assert_eq!(all(), [[if major < 13 { "lz4" } else { "zstd" }]; 3]);
    project.edit("Cargo.toml", "archs", "compress = false\narchs").script().succeeds();
    assert_eq!(all(), [["none"]; 3]);
}

#[test]
fn flags_that_say_how_to_compress_take_the_place_of_the_default() {
    let table =
        |flags| format!("archs = ['80']\nflags = {flags}\nmodules.ops.sources = ['cuda/k.cu']");
    let project = Project::new("").var("NVCC", Cuda::at_least((13, 0)).nvcc);
    project.write("third-party/lib-compress/a.h", "");
    for (flags, codec) in [
        ("['--compress-mode', 'speed']", "none"),
        ("['-Xfatbin', '--compress-mode=speed']", "none"),
        ("['-I', 'third-party/lib-compress']", "zstd"),
    ] {
        project.table(&table(flags)).script().succeeds();
        assert_eq!(codecs(&project, "ops/k.fatbin"), [codec], "{flags}");
    }
    let project = project.var("NVCC_APPEND_FLAGS", "--compress-mode=speed");
    project.table(&table("[]")).script().succeeds();
    assert_eq!(codecs(&project, "ops/k.fatbin"), ["none"]);
}
