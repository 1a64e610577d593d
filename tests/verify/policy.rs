//! `verify --policy`.

use serde_json::Value;

use crate::json;
use crate::scratch::Scratch;
use crate::support::documented;

fn package() -> Scratch {
    let scratch = Scratch::new();
    scratch.fatbin("p/_C.so", &["s80 s90"]).fatbin("p/_flashmla_C.so", &["s90a"]);
    scratch.fatbin("p/libbitsandbytes_cuda129.so", &["s80 s90"]);
    scratch.fatbin("p/libbitsandbytes_cuda130.so", &["13.0_s80 13.0_s90"]);
    scratch.write("policy.toml", documented("docs/gate-a-release.md", "[[fleet]]"));
    scratch
}

#[test]
fn the_manuals_policy_passes_a_package_with_variants_and_shows_a_grid() {
    let scratch = package();
    scratch.cli("verify p --gpu A100,H100 --driver 12.8").exits(1).says("200   200   libbits");
    let expected = "\
4 files under p/

8.0 (CUDA 12.4)  9.0 (CUDA 12.8)  file
SASS             SASS             _C.so
excepted         SASS             _flashmla_C.so
SASS             SASS             libbitsandbytes_cuda129.so
excepted         excepted         libbitsandbytes_cuda130.so

4 of 4 files passed
";
    assert_eq!(scratch.cli("verify p --policy policy.toml").exits(0).stdout, expected);
    scratch.sh("cd p; python3 -m zipfile -c ../x.whl *");
    let report =
        json(&scratch.cli("verify x.whl --policy policy.toml --json --deny-warnings").exits(0));
    assert_eq!(report["files"][1]["gpus"][0]["excepted"], "loaded on Hopper only");
}

#[test]
fn a_policy_excuses_no_more_than_it_says() {
    let scratch = package();
    scratch.cli("verify p --policy policy.toml --gpu 8.6").exits(1).says("_flashmla_C.so on 8.6");
    scratch.sh("rm p/*129.so").cli("verify p --policy policy.toml").exits(1);
    scratch.sh("rm p/*130.so").cli("verify p --policy policy.toml").exits(1).says("no file with");

    let except = |glob| format!("[[except]]\nfiles = '{glob}'\nreason = 'unused'\n");
    let verify =
        |more: &str| scratch.cli(&format!("verify p --gpu 9.0 --policy policy.toml{more}"));
    scratch.write("policy.toml", except("typo*"));
    verify("").exits(0).says("warning: policy.toml:2:9: the exception `typo*` matches no file");
    verify(" --deny-warnings").exits(1);
    scratch.write("policy.toml", except("*"));
    verify("").exits(1).says("excepts every file");
}

#[test]
fn a_bad_policy_is_refused_at_its_place() {
    let scratch = package();
    let cases = [
        ("[[except]]\nfiles = 'a'", "missing field `reason`"),
        ("[[except]]\nfiles = 'a'\nreason = ' '", "policy.toml:3:10"),
        ("[[fleet]]\ngpu = 'H1000'", "policy.toml:2:7"),
        ("[[fleet]]\ngpu = 'H100'\ndriver = 12.4", "values are in quotes"),
        ("[[any_of]]\nfiles = 'a'", "unknown field `any_of`"),
        ("[[any-of]]\nfiles = 'a**'", "is not a glob"),
    ];
    for (text, cause) in cases {
        scratch
            .write("policy.toml", text)
            .cli("verify p --policy policy.toml")
            .exits(2)
            .says(cause);
    }
}

#[test]
fn each_archive_or_folder_needs_a_variant_of_its_own() {
    let scratch = Scratch::new();
    scratch.fatbin("a/libx_80.so", &["s80"]).fatbin("a/libx_90.so", &["s90"]);
    scratch.fatbin("b/libx_80.so", &["s80"]).fatbin("c/other.so", &["s90"]);
    scratch.sh("mkdir dist; for p in a b; do python3 -m zipfile -c dist/$p.whl $p; done");
    scratch.sh("cp -r a packed; gzip packed/*; tar cf dist.tar dist");
    scratch.write("policy.toml", "[[fleet]]\ngpu = 'H100'\n[[any-of]]\nfiles = '**/libx_*'");
    let verify = |paths| scratch.cli(&format!("verify {paths} --policy policy.toml"));
    for paths in ["a", "dist/a.whl", "packed", "a/libx_80.so a/libx_90.so"] {
        verify(paths).exits(0);
    }
    for paths in ["a b", "dist/a.whl dist/b.whl", "dist", "dist.tar"] {
        verify(paths).exits(1).says("has no code for this GPU");
    }
    verify("a c").exits(1).says("no file with device code in `c` matches");
}

#[test]
fn a_glob_sees_the_real_file_and_nothing_above_the_given_path() {
    let scratch = Scratch::new();
    scratch.fatbin("hopper/p/core.so", &["s90"]).fatbin("hopper/p/hopper/fa3.so", &["s90"]);
    scratch.fatbin("hopper/p/fine.so", &["s80"]).sh("cd hopper; python3 -m zipfile -c p.whl p");
    scratch.write("policy.toml", "[[except]]\nfiles = '**/hopper/**'\nreason = 'for H100'");
    let fails_for_core = |path: &str| {
        scratch.cli(&format!("doctor {path} --gpu A100 --policy policy.toml")).exits(1);
        let outcome = scratch.cli(&format!("verify {path} --gpu A100 --policy policy.toml --json"));
        let files = json(&outcome.exits(1))["files"].take();
        let is_failing = |row: &Value| row["verdict"] == "none" && row["excepted"].is_null();
        let failing = files.as_array().unwrap().iter().filter(|it| is_failing(&it["gpus"][0]));
        assert_eq!(failing.count(), 1, "{path}: {files}");
    };
    for path in
        ["hopper/p.whl", "hopper/p", "./hopper/p/", scratch.at("hopper/p.whl").to_str().unwrap()]
    {
        fails_for_core(path);
    }

    // The search comes to each of these links before it comes to the file.
    scratch.sh("cd hopper/p; mv core.so main.so; ln -s ../main.so hopper/link.so");
    fails_for_core("hopper/p");
    scratch
        .sh("mkdir -p hopper/env/lib; cp hopper/p/main.so hopper; cp hopper/p/fine.so hopper/env");
    scratch.sh("ln -s ../../main.so hopper/env/lib/link.so");
    fails_for_core("hopper/env");
    scratch.sh("cp -rs $PWD/hopper/p farm");
    fails_for_core("farm");
    scratch
        .sh("cd hopper/p; ln -f main.so hopper/link.so; tar cf ../../p.tar hopper main.so fine.so");
    fails_for_core("p.tar");
}
