//! The packages that the README, the tutorial and the how-to pages show, built from those pages.

use crate::support::{Cuda, Project, ROOT, documented};

const TUTORIAL: &str = "docs/tutorial.md";
const LIBRARY: &str = "docs/publish-a-library.md";

/// A package with the manifest of a page, and the build script that every page shows.
fn package(page: &str, name: &str) -> Project {
    let project = Project::in_folder(name, "").var("NVCC", Cuda::install("13.0").nvcc);
    let manifest = documented(page, &format!("name = \"{name}\"")).replace("../fatbin", ROOT);
    project.write("Cargo.toml", &(manifest + "\n[workspace]\n"));
    project.write("build.rs", &documented(page, "fn main() {\n    fatbin::build()"));
    project
}

/// Asserts that a command has printed each line of a page's block.
#[track_caller]
fn prints(output: &str, page: &str, marker: &str) {
    for line in documented(page, marker).lines() {
        assert!(output.contains(line), "no {line:?} in:\n{output}");
    }
}

#[test]
fn the_tutorial_goes_from_a_kernel_to_a_refusal_its_fix_and_verify() {
    let project = package(TUTORIAL, "scale").var("CUDA_VISIBLE_DEVICES", "-1");
    project.write("ops/scale.cu", &documented(TUTORIAL, "__global__")).cli("bindings").exits(0);
    project.write("src/main.rs", &documented(TUTORIAL, "mod ops;"));
    project.cargo("run").succeeds().says("There is no GPU here.").never_says("warning");

    let archs = "archs = [\"80\", \"90\"]\n";
    project.edit("Cargo.toml", archs, &format!("{archs}{}", documented(TUTORIAL, "gpus = ")));
    let refusal = project.cargo("build").exits(101).text();
    prints(&refusal, TUTORIAL, "error[gpu-uncovered]");
    prints(&refusal, "README.md", "error[gpu-uncovered]");

    project.edit("Cargo.toml", archs, &documented(TUTORIAL, "\"75\", "));
    prints(&project.cli("verify").exits(0).stdout, TUTORIAL, "oldest driver");
    project.cli("verify --gpu RTX5090 --driver 12.8").exits(1).says("needs a driver for CUDA 13.0");
    project
        .edit("ops/scale.cu", "unsigned n", "int n")
        .cargo("build")
        .says("error[bindings-stale]");
}

#[test]
fn the_readmes_first_screen_is_the_tutorials_package() {
    assert_eq!(documented("README.md", "__global__"), documented(TUTORIAL, "__global__"));
    let main = documented(TUTORIAL, "mod ops;");
    let call = documented("README.md", "kernels.scale");
    assert!(
        main.contains("ops::Scale::load(&context)?") && main.contains(call.lines().last().unwrap())
    );

    let table = documented("README.md", "[package.metadata.cuda]");
    let project = Project::new(table.split_once('\n').unwrap().1);
    project.write("ops/scale.cu", &documented("README.md", "__global__"));
    prints(&project.script().fails("gpu-uncovered").text(), "README.md", "error[gpu-uncovered]");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_library_with_a_hopper_kernel_builds_alone_and_for_applications_with_and_without_hopper() {
    let library = package(LIBRARY, "addone");
    for file in ["cuda/general.cu", "cuda/hopper.cu", "src/lib.rs"] {
        library.write(file, &documented(LIBRARY, &format!("// {file}")));
    }
    library.cli("bindings").exits(0);
    let rehearsal =
        documented(LIBRARY, "cargo package").replace("$PWD/../fatbin", ROOT).replace('"', "");
    library
        .cargo(rehearsal.trim().strip_prefix("cargo ").unwrap())
        .succeeds()
        .says("Verifying addone");

    let page = "docs/ship-an-application.md";
    let table = documented(page, "min-driver").split_once("cuda]\n").unwrap().1.to_owned();
    let dependency = format!("[dependencies]\naddone.path = {:?}", library.dir);
    let application =
        Project::new(&format!("{table}{dependency}")).var("NVCC", Cuda::install("13.0").nvcc);
    application.write(".cargo/config.toml", &documented(page, "[env]\n"));
    let main = "fn main() {
        std::hint::black_box(addone::add_one as unsafe fn(_, _, _) -> _);
        println!(\"T4 {}, H100 {}\", addone::uses_hopper((7, 5)), addone::uses_hopper((9, 0)));
    }";
    application.write("src/main.rs", main);
    // The page starts by installing CUDA 12, because its driver runs no code from CUDA 13.
    application.cargo("build").exits(101).says("error[driver-too-old]");
    application.cli("verify").exits(1).says("the dependency `addone`");
    assert!(!application.executable().exists());
    application.edit("Cargo.toml", "12.4", "13.0");
    application.cargo("run").succeeds().says("T4 false, H100 true").never_says("warning");
    application.cli("verify").exits(0).says("hopper   sm_90a");

    let program = application.executable();
    for command in ["verify", "doctor"] {
        application.cli(&format!("{command} {} --gpu T4,H100", program.display())).exits(0);
        application.cli(&format!("{command} {} --gpu T4,V100", program.display())).exits(1);
    }

    application.edit("Cargo.toml", ", \"90\"", "").edit(".cargo/config.toml", ",90", "");
    application.cargo("run").succeeds().says("T4 false, H100 false").never_says("warning");

    let manifest = documented(TUTORIAL, "name = \"scale\"");
    let cudarc = manifest.split("\n\n").find(|it| it.starts_with("[dependencies.cudarc]")).unwrap();
    application.edit("Cargo.toml", "[dependencies]", &format!("{cudarc}\n[dependencies]"));
    application.write("src/main.rs", &documented(LIBRARY, "DevicePtrMut"));
    application.cargo("build").succeeds().never_says("warning");
}
