//! `verify --policy`.

use crate::json;
use crate::scratch::Scratch;
use crate::support::documented;

fn package() -> Scratch {
    let scratch = Scratch::new();
    scratch.fatbin("p/_C.so", &["s80 s90"]).fatbin("p/_flashmla_C.so", &["s90a"]);
    scratch.fatbin("p/libbitsandbytes_cuda129.so", &["s80 s90"]);
    scratch.fatbin("p/libbitsandbytes_cuda130.so", &["13.0_s80 13.0_s90"]);
    scratch.write("policy.toml", documented("docs/cli.md", "[[fleet]]"));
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
