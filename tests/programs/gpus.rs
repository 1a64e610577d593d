//! An application's GPUs and oldest driver hold every crate that it links, and no other.

use std::path::Path;

use crate::support::{Cuda, Outcome, Project, ROOT, lasting};
use crate::{LIBRARY, Program, caller, launcher};

pub const MODULE_USER: &str = "mod cuda { include!(concat!(env!(\"OUT_DIR\"), \"/fatbin.rs\")); }
    pub fn run() -> i32 { cuda::ops::files().iter().map(|file| file.bytes()[0] as i32).sum() }";

/// Adds the crate `baked`, whose prebuilt module has sm_80, sm_90 and compute_90 from nvcc 13.0.
pub fn with_prebuilt_module(program: Program) -> Program {
    let stored = Path::new(ROOT).join("tests/data/prebuilt-1");
    let repository = program.repository("baked");
    Outcome::of(crate::support::command("cp").arg("-r").arg(&stored).arg(repository)).succeeds();
    let table = std::fs::read_to_string(stored.join("table.toml")).unwrap();
    program.with("baked", &table, &[("src/lib.rs", MODULE_USER)])
}

fn narrowing_dependency() -> Program {
    let table = format!("archs = ['75', '80']\nprefer-native = true\n{LIBRARY}");
    Program::new("archs = ['75', '80']").with("ops", &table, &[]).var("FATBIN_GPUS", "RTX 4090")
}

#[test]
fn a_dependency_that_narrows_itself_fails_the_application_with_a_fix_that_works() {
    let program = narrowing_dependency();
    let (app, ops) = (&program.app, program.package("ops"));
    program.is_refused(&[
        "error[gpu-uncovered]",
        "GPU 7.5",
        "GPU 8.0",
        "FATBIN_ARCHS = \"75,80\"",
        &ops,
    ]);
    let explained = app.cli("verify").exits(1).fails("gpu-uncovered");
    let list = explained
        .says(&format!("the dependency `{ops}` has no code for GPU 7.5 (T4"))
        .says("FATBIN_NATIVE=0")
        .says("from the current folder upward")
        .says(&format!("`{}` requires that", app.name))
        .between("put `FATBIN_ARCHS = \"", "\"");
    // `verify` has linked the program to report on it, which must not let the next build pass.
    assert!(app.cli("verify --json").exits(1).stdout.contains("\"7.5\""));
    app.cargo("build").exits(101);

    program
        .table("archs = ['75', '80']\nallow = ['dependency-gap']")
        .cargo("run")
        .succeeds()
        .says("[1]");
    program.table("archs = ['75', '80']\nprefer-native = true").cargo("run").succeeds();
    program
        .table("archs = ['75', '80']")
        .write(".cargo/config.toml", &format!("[env]\nFATBIN_ARCHS = '{list}'"));
    program.links();
    app.cli("verify --deny-warnings").exits(0);
}

#[test]
fn a_unit_is_exempt_from_a_gpu_only_if_it_is_not_written_for_it() {
    let table = format!(
        "archs = ['80', '90']\nprefer-native = true\n{LIBRARY}\nlibs.kernels.only = ['80', '90a']"
    );
    let program =
        Program::new("archs = ['75', '80']").with("ops", &table, &[]).var("FATBIN_GPUS", "A100");
    program.app.cargo("build").succeeds();
    program.table("archs = ['80', '90']").cargo("build").exits(101).says("no code for GPU 9.0");
    program.var("FATBIN_NATIVE", "0").app.cargo("build").succeeds();
}

#[test]
fn a_dependencys_call_of_a_newer_driver_function_counts() {
    let source = "#include <cuda.h>\nextern \"C\" int ops(CUdevice *out) { return out ? cuStreamGetDevResource(0, 0, {}) : 1; }";
    let program =
        Program::new("archs = ['80']\nmin-driver = '13.0'").var("NVCC", Cuda::install("13.5").nvcc);
    let program =
        program.with("ops", &format!("archs = ['80']\n{LIBRARY}"), &[("cuda/k.cu", source)]);
    let explained = program.app.cli("verify").exits(1).says("needs a CUDA 13.1 driver on GPU 8.0");
    explained.says("`cuda/k.cu` of `kernels` calls `cuStreamGetDevResource`");
}

#[test]
fn verify_warns_when_the_shell_has_dropped_the_applications_keys() {
    let program = Program::new("archs = ['80']\ngpus = ['T4']").with(
        "ops",
        &format!("archs = ['90']\n{LIBRARY}"),
        &[],
    );
    let program = program.var("FATBIN_ARCHS", "80");
    for script in ["fn main() { fatbin::build() }", "fn main() {}"] {
        let app = program.app.write("build.rs", script);
        app.cli("verify --deny-warnings").exits(1).says("was not checked against its `gpus`");
        app.write(".cargo/config.toml", "[env]\nFATBIN_ARCHS = '80'")
            .cli("verify")
            .exits(1)
            .says("7.5")
            .never_says("was not checked against");
        app.write(".cargo/config.toml", "");
    }
}

#[test]
fn the_app_template_builds_alone_and_holds_a_dependency_that_is_added() {
    let app = Project::new("");
    std::fs::remove_dir_all(app.dir.join("cuda")).unwrap();
    std::fs::remove_file(app.dir.join("build.rs")).unwrap();
    app.write(
        "Cargo.toml",
        &format!(
            "[package]\nname = '{}'\nedition = '2021'\n[workspace]\n[dependencies]\n",
            app.name
        ),
    );
    app.cli(&format!("init --template app --archs 75,80 --path {ROOT}")).exits(0);
    app.cargo("build").succeeds().never_says("warning");
    let hopper = add_local(&app, "hopper", "archs = ['90']", "");
    app.edit("Cargo.toml", "[dependencies]", &format!("[dependencies]\n{hopper}"));
    app.write("src/main.rs", "fn main() { hopper::run(); }")
        .cli("verify --deny-warnings")
        .exits(0)
        .says("sm_75");
    // The table still says what must be covered, whatever the workspace's list is.
    let refusal = app.edit(".cargo/config.toml", "75,", "").cargo("build").exits(101);
    refusal.says("no code for GPU 7.5");
    app.edit("Cargo.toml", "\"80\"", "\"80\", \"120\"")
        .cli("verify")
        .exits(1)
        .says("\"75,80,120?\"");
}

#[test]
fn an_optional_arch_is_required_only_where_the_toolkit_builds_it() {
    let table = format!("archs = ['80', '107?']\nptx = 'none'\n{LIBRARY}");
    let program = Program::new("archs = ['80', '107?']")
        .with("ops", &table, &[])
        .var("NVCC", Cuda::install("13.0").nvcc);
    program.app.cargo("build").succeeds();
    let off = format!(
        "archs = ['80', '107?']\n{LIBRARY}\nlibs.kernels.required-features = ['own']\n[features]\nown = []"
    );
    program.table(&off).cargo("build").succeeds();
    program.table("archs = ['80', '120?']").cargo("build").exits(101).says("no code for GPU 12.0");
}

#[test]
#[ignore = "needs Debian's mold; .ci/run has it"]
fn mold_refuses_a_gap_too() {
    let program =
        Program::new("archs = ['75']").with("ops", &format!("archs = ['80']\n{LIBRARY}"), &[]);
    let mut mold = crate::support::command("mold");
    mold.args(["-run", env!("CARGO"), "rustc", "--bins", "--", "-Clinker-features=-lld"])
        .current_dir(&program.app.dir);
    mold.env("CARGO_TARGET_DIR", lasting("projects")).env("NVCC", &Cuda::under_test().nvcc);
    Outcome::of(&mut mold).exits(101).says("mold: error").says("no code for GPU 7.5");
}

#[test]
fn cargo_install_asks_only_for_the_gpus_of_its_machine() {
    let install = |program: &Program| {
        let manifest = std::fs::read_to_string(program.app.dir.join("Cargo.toml")).unwrap();
        let published = manifest.replace(&format!("\npath = '{ROOT}'"), "\nversion = '0.1'");
        let published = published.replace(&format!("fatbin.path = '{ROOT}'"), "");
        program.commit(
            "app",
            &[
                ("Cargo.toml", &published),
                ("build.rs", "fn main() { fatbin::build() }"),
                ("src/main.rs", "fn main() { middle::run(); }"),
                ("examples/plugin.rs", ""),
            ],
        );
        let (repository, root) = (program.repository("app"), program.app.dir.join("installed"));
        program.app.cargo(&format!(
            "install --debug --force --git file://{} --root {} --config patch.crates-io.fatbin.path='{ROOT}'",
            repository.display(),
            root.display()
        ))
    };
    let program = narrowing_dependency();
    program.table("archs = ['75', '80']\nmin-driver = '11.8'");
    install(&program).succeeds().says("Installed");
    let careless =
        program.with("ops", &format!("archs = ['80']\nlocal-gpu = 'ignore'\n{LIBRARY}"), &[]);
    install(&careless.var("FATBIN_GPUS", "T4")).exits(101).says("no code for GPU 7.5");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_prebuilt_module_is_held_to_the_gpus_and_the_driver_with_no_toolkit() {
    let program = with_prebuilt_module(Program::new("archs = ['75']")).var("NVCC", "/no/such/nvcc");
    program
        .app
        .cargo("build")
        .exits(101)
        .says("no code for GPU 7.5")
        .says(&program.package("baked"));
    program.table("archs = ['80', '120']\nmin-driver = '12.4'");
    program.is_refused(&[
        "error[driver-too-old]",
        "CUDA 13.0 driver on GPU 8.0",
        "toolkit",
        "min-driver 12.4",
    ]);
    let explained = program.app.cli("verify").exits(1).fails("driver-too-old");
    explained.says(&format!(
        "a CUDA 12.4 driver cannot run the dependency `{}`",
        program.package("baked")
    ));
    let program = program
        .with("wide", &format!("archs = ['75']\n{LIBRARY}"), &[])
        .var("NVCC", &Cuda::install("13.0").nvcc);
    program.table("archs = ['75']").cli("verify").exits(1).never_says("-wide` requires");
    program.table("archs = ['all-major']").cargo("build").exits(101).says("no code for GPU 7.5");
    program.table("archs = ['80', '120']\nmin-driver = '13.0'").cargo("run").succeeds();
}

#[test]
fn ptx_from_a_newer_toolkit_is_too_new_where_sass_is_not() {
    let table = "archs = ['80']\nmodules.ops.sources = ['cuda/*.cu']";
    let program =
        Program::new("archs = ['86']\nmin-driver = '13.0'").var("NVCC", Cuda::install("13.5").nvcc);
    let program = program.with("ops", table, &[("src/lib.rs", MODULE_USER)]);
    program.app.cargo("build").succeeds();
    let explained = program.table("archs = ['90']\nmin-driver = '13.0'").cli("verify").exits(1);
    let list = explained.says("CUDA 13.5 driver").between("put `FATBIN_ARCHS = \"", "\"");
    program.var("FATBIN_ARCHS", list).app.cargo("build").succeeds();
}

/// Writes a CUDA crate in a folder of the application, and returns its line in a manifest.
fn add_local(app: &Project, name: &str, table: &str, dependencies: &str) -> String {
    let package = format!("{}-{name}", app.name);
    app.write(&format!("{name}/Cargo.toml"), &format!(
        "[package]\nname = '{package}'\nedition = '2021'\nlinks = '{package}'\n[build-dependencies]\nfatbin.path = '{ROOT}'
         [dependencies]\n{dependencies}\n[package.metadata.cuda]\n{LIBRARY}\n{table}"
    ));
    app.write(&format!("{name}/build.rs"), "fn main() { fatbin::build() }")
        .write(&format!("{name}/cuda/k.cu"), &launcher(name, "1"))
        .write(&format!("{name}/src/lib.rs"), &caller(name));
    format!("{name} = {{ path = '{}', package = '{package}' }}", app.dir.join(name).display())
}

#[test]
fn a_librarys_list_binds_its_own_programs_and_never_those_of_its_dependents() {
    let app = Project::new("");
    let hopper = add_local(&app, "hopper", "archs = ['90']", "");
    let wide = add_local(&app, "wide", "archs = ['75', '90']", &hopper);
    app.edit("wide/src/lib.rs", "unsafe", "hopper::run() + unsafe");
    app.write("wide/src/main.rs", &format!("fn main() {{ {}_wide::run(); }}", app.name));
    app.write("src/main.rs", "fn main() { println!(\"sum {}\", wide::run()); }");
    app.table(&format!("archs = ['90']\n[dependencies]\n{wide}"))
        .cargo("run")
        .succeeds()
        .says("sum 2");
    app.cli("verify --deny-warnings").exits(0);
    app.cargo(&format!("build -p {}-wide", app.name)).exits(101).says("no code for GPU 7.5");
}

#[test]
fn only_a_crate_that_is_linked_counts() {
    let app = Project::new("");
    let hopper = add_local(&app, "hopper", "archs = ['90']", "");
    std::fs::remove_dir_all(app.dir.join("cuda")).unwrap();
    let table = |kind: &str| format!("archs = ['75']\n[{kind}]\n{hopper}");
    app.table(&table("dependencies")).cargo("build").succeeds();
    app.table(&table("dev-dependencies")).cargo("build").succeeds();
    app.write("tests/hopper.rs", "#[test] fn runs() { hopper::run(); }");
    app.cli("verify --tests").exits(1).says("-hopper` has no code for GPU 7.5");

    app.write("build.rs", "fn main() { hopper::run(); fatbin::build() }");
    app.table(&table("build-dependencies")).cargo("build").succeeds().never_says("warning");
}

#[test]
fn an_application_builds_with_no_source_no_toolkit_and_its_cuda_feature_off() {
    let app = Project::new("");
    let ops = add_local(&app, "ops", "archs = ['90']", "").replace(" }", ", optional = true }");
    app.write("src/main.rs", "fn main() { #[cfg(feature = \"ops\")] ops::run(); }");
    let app = app.var("NVCC", "/no/such/nvcc");
    for archs in ["'75'", "'native'", "'all-major', '300?'"] {
        let table = format!("archs = [{archs}]\n[dependencies]\n{ops}");
        app.table(&table).cargo("run").succeeds().never_says("warning");
    }
    let app = app.var("NVCC", &Cuda::under_test().nvcc);
    app.cargo("build --features ops").exits(101).says("no code for GPU 7.5");
}

#[test]
fn a_packages_libraries_link_in_any_order_even_when_they_call_each_other() {
    let app = Project::new(
        "archs = ['80']\nlibs.base.sources = ['base/*']\nlibs.top.sources = ['top/*']",
    );
    app.write(
        "base/one.cu",
        &format!("extern \"C\" int two(int *);\n{}", launcher("one", "3"))
            .replace("return 3", "return two(out)"),
    );
    app.write(
        "top/two.cpp",
        "template <class T> T three(); extern \"C\" int two(int *) { return three<int>(); }",
    );
    app.write(
        "base/three.cpp",
        "template <class T> T three() { return 3; } template int three<int>();",
    );
    app.write(
        "top/k.cu",
        &format!("extern \"C\" int one(int *);\n{}", launcher("top", "0"))
            .replace("return 0", "return one(out)"),
    );
    app.write(
        "src/main.rs",
        &format!("{}\nfn main() {{ println!(\"got {{}}\", run()); }}", caller("top")),
    );
    // Nothing uses these two, so the function that they lack is never missed.
    app.write("top/spare.cpp", "int spare(); int unused() { return spare(); }");
    app.write(
        "base/spare.cpp",
        "int absent(); int spare() { return absent(); } int once = spare();",
    );
    for linker in ["", " -- -Clinker-features=-lld"] {
        app.cargo(&format!("rustc{linker}")).succeeds();
        Outcome::of(&mut crate::support::command(lasting("projects/debug").join(&app.name)))
            .says("got 3");
    }
}
