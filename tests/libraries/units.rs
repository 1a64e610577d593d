//! `fallback-sources`, `cfg` and `required-features`.

use crate::support::{CALLER, Project, documented};

#[test]
fn stubs_link_in_place_of_a_skipped_unit_whose_cfg_is_then_unset() {
    let unit = documented("docs/publish-a-library.md", "libs.marlin").replace("marlin/", "cuda/");
    let project = Project::new(&format!("archs = '75'\n{unit}"));
    project.write("cuda/stubs.cu", "extern \"C\" int answer(int *) { return -1; }");
    let main = CALLER.replace(
        "\"answer {}\",",
        "\"{} {} {}\", cfg!(has_marlin), cuda::marlin::coverage().runs_on((8, 0)),",
    );
    project.write("src/main.rs", &format!("#![deny(warnings)]\nmod cuda {{ include!(concat!(env!(\"OUT_DIR\"), \"/fatbin.rs\")); }}{main}"));
    project.cargo("run").succeeds().says("false false -1");
    project.cli("plan").says("skipped, for its fallback sources");
    project.var("FATBIN_ARCHS", "80").cargo("run").succeeds().says("true true 42");
}

#[test]
fn without_its_feature_a_crate_needs_no_toolkit_and_declares_its_cfgs() {
    let recipe = documented("docs/publish-a-library.md", "cuda = []");
    let (features, table) = recipe.split_once("[package.metadata.cuda]").unwrap();
    let project =
        Project::new(&format!("link = 'cublas'{table}{features}")).var("NVCC", "/no/such/nvcc");
    let off = project
        .script()
        .succeeds()
        .says("rustc-check-cfg=cfg(has_kernels)")
        .says("values(\"kernels\")");
    off.never_says("rustc-cfg=").never_says("rustc-link-lib").never_says("warning");
    assert!(project.out_dir.join("fatbin.rs").exists());
    let project = project.var("CARGO_FEATURE_CUDA", "1");
    project.script().fails("toolkit-not-found");
    project.var("DOCS_RS", "1").script().succeeds().says("rustc-cfg=has_kernels");
}

#[test]
fn conditions_that_could_never_hold_are_refused() {
    let cases = [
        ("required-features = ['cdua']", "did you mean `cuda`?"),
        ("fallback-sources = 'cuda/k.cu'", "set `optional = true`"),
        ("optional = true\nfallback-sources = 'stubs/*.cu'", "matches no file"),
        ("cfg = 'has-kernels'", "cannot name a cfg"),
        ("cfg = \"a\\ncargo::rustc-cfg=b\"", "cannot name a cfg"),
        ("cfg = 'unix'", "cannot name a cfg"),
    ];
    for (keys, said) in cases {
        let table = format!(
            "archs = '80'\n[package.metadata.cuda.libs.k]\nsources = 'cuda/*.cu'\n{keys}\n[features]\ncuda = []"
        );
        Project::new(&table).script().fails("config-invalid").says(said).says("Cargo.toml:");
    }
}
