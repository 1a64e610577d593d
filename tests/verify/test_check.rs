//! `assert_covered!` in a user's test.

use crate::packages::add_library;
use crate::scratch::{Scratch, container};
use crate::support::{CALLER, Project, ROOT};

#[test]
fn one_line_holds_an_executable_and_its_dependencies_to_the_manifest() {
    let project = Project::new("");
    let narrow = add_library(&project, "narrow", "archs = ['90']\nlibs.narrow.min-arch = '90'");
    project.table(&format!(
        "archs = ['80']\nlibs.kernels.sources = ['cuda/*.cu']\n[dependencies]\n{narrow}\n\
         [dev-dependencies]\nfatbin.path = '{ROOT}'"
    ));
    project.write("src/main.rs", &CALLER.replace("unsafe", "narrow::answer() + unsafe"));
    let scratch = Scratch::new();
    let split = ["s80 s90", "s90a"].map(container).concat();
    scratch.library("nvidias.so", ".nv_fatbin", &split, "-Wl,-soname,libcublas.so.12");
    scratch.library("libcublas.so.12", ".nv_fatbin", &split, "");
    let (name, [nvidias, renamed]) =
        (&project.name, ["nvidias.so", "libcublas.so.12"].map(|it| scratch.at(it)));
    let tests = format!(
        "#[test] fn program() {{ fatbin::assert_covered!(env!(\"CARGO_BIN_EXE_{name}\")); }}\n\
         #[test] fn nvidias() {{ fatbin::assert_covered!(env!(\"CARGO_BIN_EXE_{name}\"), {nvidias:?}); }}\n\
         #[test] fn renamed() {{ fatbin::assert_covered!(env!(\"CARGO_BIN_EXE_{name}\"), {renamed:?}); }}\n\
         #[test] fn itself() {{ fatbin::assert_covered!(); }}"
    );
    project.write("tests/gpus.rs", &tests);
    project.cargo("test --test gpus program").succeeds().says("1 passed");
    project
        .cargo("test --test gpus nvidias -- --nocapture")
        .succeeds()
        .says("is NVIDIA's libcublas.so.12");
    project.cargo("test --test gpus renamed").exits(101).says("1 of 2 containers serve it");
    // The test's own executable calls no kernel.
    project.cargo("test --test gpus itself").exits(101).says("is in no executable");

    project.edit("narrow/Cargo.toml", "libs.narrow.min-arch = '90'", "");
    project.cargo("test --test gpus program").exits(101).says("no code for GPU 8.0");
    project.edit("Cargo.toml", "archs =", "allow = ['dependency-gap']\narchs =");
    let failure = project.cargo("test --test gpus program").exits(101);
    failure.says("does not cover GPU 8.0").says("`cuda/k.cu` of `narrow`").says("tests/gpus.rs:1");
}
