//! Bare PTX and cubins that a program holds as data.

use crate::scratch::{Scratch, bare, container};
use crate::{json, verdicts};

const PTX_80: &str = "cuda12.9_p80.ptx";
const PTX_100: &str = "cuda12.9_p100.ptx";
const CUBIN_80: &str = "cuda12.9_s80.cubin";
const CUBIN_90: &str = "cuda13.0_s90.cubin";

fn library(parts: &[&[u8]]) -> Scratch {
    let scratch = Scratch::new();
    scratch.library("a.so", ".rodata", &parts.concat(), "");
    scratch
}

/// As "ptx 80".
fn listed(scratch: &Scratch) -> Vec<String> {
    let listing = json(&scratch.cli("inspect --kernels --json a.so").exits(0));
    let containers = listing["files"][0]["containers"].as_array().unwrap().iter();
    let images = containers.flat_map(|it| it["images"].as_array().unwrap());
    images.map(|it| format!("{} {}", it["kind"], it["arch"]).replace('"', "")).collect()
}

#[test]
fn images_are_found_back_to_back_with_no_terminator_and_at_any_offset() {
    let (ptx, cubin) = (bare(PTX_80, "first"), bare(CUBIN_90, "third"));
    for padding in [1, (32 << 10) - 4100, (32 << 10) - 4] {
        let scratch = library(&[
            &vec![b'x'; padding],
            &ptx,
            &bare(PTX_100, "other"),
            b"called `unwrap()` { on. a /* value",
            &cubin,
            &container("s75"),
            &ptx,
        ]);
        assert_eq!(listed(&scratch), ["ptx 80", "ptx 100", "sass 90", "sass 75", "ptx 80"]);
    }
}

#[test]
fn ptx_for_a_newer_gpu_fails_a_program_whose_fatbin_fits() {
    let scratch = library(&[&container("s75"), &bare(PTX_80, "other")]);
    let outcome = scratch.cli("verify a.so --gpu T4 --allow-partial --json").exits(1);
    assert_eq!(verdicts(&outcome), ["7.5 none 218"]);
    outcome.says("`other`");
    scratch.cli("inspect a.so").says("1 bare PTX module in .rodata");
}

#[test]
fn one_version_of_a_kernel_is_enough_but_another_kernel_is_not() {
    let versions = library(&[&bare(CUBIN_80, "first"), &bare(CUBIN_90, "first")]);
    let outcome = versions.cli("verify a.so --gpu 8.0,9.0,7.5 --json");
    assert_eq!(verdicts(&outcome), ["8.0 sass", "9.0 sass", "7.5 none 209"]);
    let named = library(&[&bare(CUBIN_80, "_sm80"), &bare(CUBIN_90, "_sm90")]);
    assert_eq!(
        verdicts(&named.cli("verify a.so --gpu 8.0,7.5 --json")),
        ["8.0 sass", "7.5 none 209"]
    );
    let different = library(&[&bare(CUBIN_80, "first"), &bare(CUBIN_90, "other")]);
    assert_eq!(verdicts(&different.cli("verify a.so --gpu 8.0 --json")), ["8.0 partial 209"]);
}

#[test]
fn fragments_and_templates_are_not_modules() {
    let header = ".version 8.0\n.target sm_90\n.address_size 64\n";
    let fragments = [
        ".version %d.%d\n.target sm_%d\n.entry k() { ret; }".to_owned(),
        header.to_owned(),
        format!("{header}.visible .entry %s() {{ ret; }}"),
        format!("{header}.visible .entry {{name}}() {{ ret; }}"),
        format!("{header}.visible .entry ${{name}}() {{ ret; }}"),
        format!("{header}.visible .entry k() {{ ret;"),
        format!("{header}.visible .func f() {{ ret; }}"),
    ];
    let cubin_header = &bare(CUBIN_90, "probe")[..64];
    let scratch =
        library(&[&container("s75"), fragments.join("\0").as_bytes(), &[0], cubin_header]);
    assert_eq!(listed(&scratch), ["sass 75"]);
}
