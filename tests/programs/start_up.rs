//! `check_gpus!` in an application whose kernels are its dependencies'.

use crate::gpus::with_prebuilt_module;
use crate::support::{Cuda, Outcome, ROOT, command, fake_driver, lasting};
use crate::{LIBRARY, LINKS, Program};

const CHECK: &str = r#"#[no_mangle] pub extern "C" fn check() {
    middle::run();
    match fatbin::check_gpus!() {
        Ok(()) => println!("it runs"),
        Err(problem) => println!("[{}] {problem}", problem.code()),
    }
}"#;

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_every_linked_crate_is_checked_and_the_one_that_fails_is_named() {
    let program = Program::new(&format!(
        "archs = ['75']\nallow = ['dependency-gap']
         [dependencies.fatbin]\npath = '{ROOT}'\ndefault-features = false\nfeatures = ['driver']"
    ));
    let skipping = "fn main() { fatbin::Build::new().skip_env(\"SKIP_OPS\").compile() }";
    let program = program.var("NVCC", Cuda::install("13.0").nvcc);
    let program = with_prebuilt_module(program).with(
        "ops",
        &format!("archs = ['75-real', '80-real']\n{LIBRARY}"),
        &[("build.rs", skipping)],
    );
    let [baked, ops] = ["baked", "ops"].map(|name| program.package(name));
    // All tests share the folder of examples, so this one needs a name of its own.
    let name = program.app.name.clone();
    program.app.edit(
        "Cargo.toml",
        "name = 'plugin'",
        &format!("name = '{name}_plugin'\npath = 'examples/plugin.rs'"),
    );
    program
        .app
        .write("examples/plugin.rs", CHECK)
        .write("src/main.rs", &format!("{CHECK} fn main() {{ check() }}"));
    let (driver, executable) = (fake_driver(&program.app), program.app.executable());
    let plugin = lasting("projects").join(format!("debug/examples/lib{name}_plugin.so"));
    let on = |args: &str, gpus: &str, version: &str| {
        let mut run = command(&executable);
        if args.contains("plugin") {
            run = command("python3");
            run.args(["-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).check()"]).arg(&plugin);
        }
        Outcome::of(run.env("LD_LIBRARY_PATH", &driver).env("GPUS", gpus).env("VERSION", version))
            .succeeds()
    };
    for args in LINKS {
        program.app.cargo(&args.replace("plugin", &format!("{name}_plugin"))).succeeds();
        on(args, "86", "13000").says("it runs");
        on(args, "75", "13000")
            .says("[gpu-uncovered]")
            .says(&format!("its dependency `{baked}` was built for 8.0 and 9.0"));
        on(args, "90", "13000").says(&format!("its dependency `{ops}` was built for 7.5 and 8.0"));
    }
    on("", "80", "12040").says("[driver-too-old]").says("CUDA 13.0 is needed by its dependency");
    on("", "90", "12040").says("[gpu-uncovered]").says(&ops);
    let bytes = std::fs::read(&executable).unwrap();
    assert!(
        !String::from_utf8_lossy(&bytes).contains("error[gpu-uncovered]"),
        "the linker keeps no claim"
    );

    let program = program.with(
        "ops",
        "archs = ['80']\nmodules.ops.sources = ['cuda/*.cu']",
        &[("build.rs", skipping), ("src/lib.rs", "pub fn run() -> i32 { 0 }")],
    );
    let skipped = program.var("SKIP_OPS", "1");
    skipped
        .app
        .cargo("run")
        .succeeds()
        .says(&format!("without the GPU code of its dependency `{ops}`"));
}
