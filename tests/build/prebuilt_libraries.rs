//! Libraries that ship compiled.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{CALLER, Cuda, KERNEL, Outcome, Project, command, lasting};

/// The programs of a machine that has gcc and curl, and neither g++ nor its libstdc++.so.
pub struct UserPath(PathBuf);

pub static USER_PATH: LazyLock<UserPath> = LazyLock::new(|| {
    let (scratch, folder) = (Project::new(""), lasting("user-path"));
    let find = |name| Outcome::of(command("sh").args(["-c", &format!("command -v {name}")])).stdout;
    fs::create_dir_all(&folder).unwrap();
    let refusal =
        "case \" $* \" in *' -lstdc++ '*) echo 'ld: cannot find -lstdc++' >&2; exit 1;; esac";
    for name in ["cc", "ld", "curl", "sh"] {
        let first = if name == "cc" { refusal } else { "" };
        let script = scratch.program(name, &format!("{first}\nexec {} \"$@\"", find(name).trim()));
        Outcome::of(command("install").arg(script).arg(&folder)).succeeds();
    }
    UserPath(folder)
});

impl UserPath {
    pub fn with_rust(&self) -> String {
        let root = Outcome::of(command("rustc").arg("--print=sysroot")).succeeds().stdout;
        format!("{}:{}/bin", self.0.display(), root.trim())
    }
}

/// The script on such a machine.
pub fn user_script(project: &Project) -> Command {
    let mut script = project.script_command();
    script.env("NVCC", "/no/nvcc").env("PATH", &USER_PATH.0).env("CARGO_NET_OFFLINE", "false");
    script
}

pub fn as_user(project: &Project, variables: &[(&str, &str)]) -> Outcome {
    Outcome::of(user_script(project).envs(variables.iter().copied()))
}

/// A package whose library `kernels` is cuda/*.cu, and is to be prebuilt.
fn package(keys: &str) -> Project {
    Project::with_lib(&format!("libs.kernels.prebuilt = 'prebuilt'\n{keys}"))
        .var("NVCC", Cuda::install("13.0").nvcc)
}

fn own_folder(project: &Project) -> PathBuf {
    project.dir.join(format!("prebuilt/{}-unknown-linux-gnu", std::env::consts::ARCH))
}

fn record(project: &Project) -> String {
    fs::read_to_string(project.out_dir.join("fatbin.record")).unwrap()
}

#[test]
fn a_library_links_with_no_toolkit_and_only_where_its_runtimes_can() {
    let project = package("archs = ['80']");
    let callback = "#include <string>\nextern \"C\" int from_rust(const char *);\n\
        extern \"C\" int tell(int n) { return from_rust(std::string(n, 'a').c_str()); }";
    project.write(
        "cuda/other.cu",
        "__global__ void elsewhere();\nvoid launch() { elsewhere<<<1, 1>>>(); }",
    );
    project.write("cuda/host.cpp", callback).edit("Cargo.toml", "'cuda/*.cu'", "'cuda/*'");
    project.cli("prebuild").exits(0).says("libcudart_static.a").never_says("warning");
    let linked = as_user(&project, &[]).succeeds().never_says("warning").says("static=kernels");
    linked.says("static=cudart_static").says("dylib:+verbatim=libstdc++.so.6");
    let runtime = |name: &str| project.out_dir.join(".fatbin/.runtime").join(name);
    assert!(
        !runtime("libcudart_static.a").is_symlink() && record(&project).contains("13.0 static")
    );
    as_user(&project, &[("FATBIN_CUDART", "shared")]).succeeds().says("dylib=cudart");
    assert!(runtime("libcudart.so").is_file() && runtime("libcudart.so.13").is_file());

    as_user(&project, &[("CXXSTDLIB", "static:-bundle=stdc++"), ("RUSTC_LINKER", "/usr/bin/cc")])
        .succeeds();

    as_user(&project, &[("CARGO_ENCODED_RUSTFLAGS", "-Clink-arg=-fuse-ld=lld")]).succeeds();

    // A C++ runtime from before the functions that the library calls.
    let old = project.write("../old/empty.c", "").dir.with_file_name("old");
    Outcome::of(command("cc").args(["-shared", "empty.c", "-olibstdc++.so"]).current_dir(&old))
        .succeeds();
    let flags = format!("-C\x1flinker=/usr/bin/cc\x1f-Clink-arg=-L{}", old.display());
    let refused =
        as_user(&project, &[("CARGO_ENCODED_RUSTFLAGS", &flags)]).fails("prebuilt-unavailable");
    refused.says("runtimes lack").says("std::").never_says("from_rust").never_says("link-lib");
    let compiled = Outcome::of(project.script_command().env("CARGO_ENCODED_RUSTFLAGS", &flags));
    compiled.succeeds().says("compiling from source, because").says("runtimes lack");
    as_user(&project, &[("RUSTC_LINKER", "/no/cc")])
        .fails("prebuilt-unavailable")
        .says("trial link");
    as_user(&project, &[("TARGET", "powerpc64le-unknown-linux-gnu")])
        .fails("prebuilt-unavailable")
        .says("prebuild --target powerpc64le-unknown-linux-gnu");

    // The crates that a newer toolkit compiles here need its runtime, so the library takes that too.
    let with_newer = |project: &Project| {
        Outcome::of(project.script_command().env("NVCC", Cuda::install("13.5").nvcc)).succeeds()
    };
    with_newer(&project).never_says("warning").says("link-lib=stdc++");
    assert!(runtime("libcudart_static.a").is_symlink() && record(&project).contains("13.5 static"));
    let shipped = fs::read(own_folder(&project).join("libkernels.a")).unwrap();
    assert!(fs::read(project.out_dir.join("libkernels.a")).unwrap() == shipped);

    fs::write(own_folder(&project).join("libcudart_static.a"), "").unwrap();
    as_user(&project, &[])
        .fails("prebuilt-stale")
        .says("libcudart_static.a` is missing or damaged");
    project.edit("Cargo.toml", "archs", "libs.kernels.rdc = true\narchs");
    as_user(&project, &[]).fails("prebuilt-stale").says("`rdc`");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_a_library_with_a_device_link_is_the_same_from_any_folder_and_runs_with_no_toolkit() {
    let project = package("archs = ['80']\nlibs.kernels.rdc = true");
    let source = "__device__ int twice(int);\n__global__ void child(int *out) { *out = twice(3); }\n\
        __global__ void parent(int *out) { child<<<1, 1>>>(out); }\n\
        extern \"C\" int answer(int *out) { if (out) parent<<<1, 1>>>(out); return 42; }";
    project
        .write("cuda/k.cu", source)
        .write("cuda/twice.cu", "__device__ int twice(int x) { return 2 * x; }");
    project.write("src/main.rs", CALLER).cli("prebuild").exits(0).says("libcudadevrt.a");
    let moved = project.dir.with_file_name("elsewhere");
    Outcome::of(command("cp").arg("-r").arg(&project.dir).arg(&moved)).succeeds();
    project
        .cli(&format!("prebuild --check --manifest-path {}/Cargo.toml", moved.display()))
        .exits(0);

    // The device runtime must be that of the device link, whichever toolkit is here.
    let project = project.var("NVCC", Cuda::install("13.5").nvcc);
    project.script().succeeds().never_says("warning");
    assert!(record(&project).contains("13.0 static"));
    let more = "libs.more.sources = 'more.cu'\n";
    project.write("more.cu", "__global__ void more(int *out) { *out = 1; }");
    project.edit("Cargo.toml", "archs", &format!("{more}archs"));
    project
        .script()
        .succeeds()
        .says("the rest of the package is linked with the libraries of nvcc 13.5");
    project.edit("Cargo.toml", more, "");
    project
        .var("NVCC", "/no/nvcc")
        .var("PATH", USER_PATH.with_rust())
        .cargo("run")
        .succeeds()
        .says("answer 42");
}

#[test]
fn prebuilt_libraries_get_the_checks_that_compiled_ones_get() {
    let project = Project::launch_case("shared-launcher");
    project.edit("Cargo.toml", "libs.narrow]", "libs.narrow]\nprebuilt = 'narrow'");
    project.edit("Cargo.toml", "libs.kernels]", "libs.kernels]\nprebuilt = 'kernels'");
    let allow = "allow = ['shared-launcher']\n";
    project.edit("Cargo.toml", "archs =", &format!("{allow}archs ="));
    project.cli("prebuild").exits(0);
    as_user(&project, &[]).succeeds();
    project.edit("Cargo.toml", allow, "");
    as_user(&project, &[]).fails("coverage-gap").says("share the launcher");
    project.edit("Cargo.toml", "prebuilt = 'narrow'", "");
    project.script().fails("coverage-gap").says("share the launcher").never_says("from source");

    let project = package("archs = ['80']\nallow = ['launch-limit']");
    project.write("cuda/k.cu", &KERNEL.replace("void fill", "void __launch_bounds__(16) fill"));
    project.cli("prebuild").exits(0);
    project.edit("Cargo.toml", "allow = ['launch-limit']", "");
    as_user(&project, &[]).fails("launch-limit").says("cuda/k.cu:3");
    project.edit("Cargo.toml", "archs", "libs.kernels.bindings = 'src/k.rs'\narchs");
    as_user(&project, &[]).fails("prebuilt-stale").says("before it had `bindings`");
}

#[test]
fn host_code_that_is_only_for_this_machine_is_never_shipped() {
    let project = package("archs = ['80']\nflags = ['-Xcompiler=-march=native']");
    project.cli("prebuild").exits(2).says("could crash on another processor");
    let define = format!("defines = ['DATA=\"{}/data\"']", project.dir.display());
    project.edit("Cargo.toml", "flags = ['-Xcompiler=-march=native']", &define);
    project.write("cuda/k.cu", &format!("const char *data = DATA;{KERNEL}"));
    project.cli("prebuild").exits(2).says("holds this machine's path");
    assert!(!project.dir.join("prebuilt").exists());
}

#[test]
fn what_a_library_needs_is_learnt_from_the_compiler_that_nvcc_really_runs() {
    // The gcc that a wrapper of nvcc chooses has a C library with one more function.
    let project = package("archs = ['80']");
    let newer = project
        .write("../newer/m.c", "int from_a_newer_libm(void) { return 1; }")
        .dir
        .with_file_name("newer");
    project.write("../newer/versions", "NEW { global: *; };");
    let args = ["-shared", "m.c", "-olibm.so", "-Wl,--version-script=versions"];
    Outcome::of(command("cc").args(args).current_dir(&newer)).succeeds();
    project.program("../newer/gcc", &format!("exec /usr/bin/gcc -L{} \"$@\"", newer.display()));
    let nvcc = Cuda::install("13.0").nvcc;
    let wrapper = project.program(
        "../wrapper/nvcc",
        &format!("PATH={}:$PATH exec {} \"$@\"", newer.display(), nvcc.display()),
    );
    let call = "extern \"C\" int from_a_newer_libm();\nint call() { return from_a_newer_libm(); }";
    project.write("cuda/k.cu", &format!("{call}{KERNEL}"));
    let project = project.var("NVCC", wrapper);
    project.cli("prebuild").exits(0);
    as_user(&project, &[])
        .fails("prebuilt-unavailable")
        .says("it needs `from_a_newer_libm`, which");
}

#[test]
fn a_library_is_never_linked_to_a_runtime_that_is_older_than_its_own() {
    let [old, new] = ["13.0", "13.5"].map(|release| Cuda::install(release).nvcc);
    let project = package("archs = ['80']").var("NVCC", &new);
    project.cli("prebuild").exits(0);
    // The newer nvcc, with the headers and the libraries of the older runtime.
    let mixed = project.dir.with_file_name("mixed");
    fs::create_dir(&mixed).unwrap();
    Outcome::of(command("cp").arg("-r").arg(new.with_file_name("")).arg(&mixed)).succeeds();
    for (nvcc, folder) in [(&new, "nvvm"), (&old, "include"), (&old, "lib")] {
        std::os::unix::fs::symlink(nvcc.with_file_name("..").join(folder), mixed.join(folder))
            .unwrap();
    }
    Outcome::of(project.script_command().env("NVCC", mixed.join("bin/nvcc")))
        .succeeds()
        .never_says("warning");
    assert!(!project.out_dir.join(".fatbin/.runtime/libcudart_static.a").is_symlink());

    // A second build of the same script leaves the newer runtime in place, unless it needs its own.
    let second = "fatbin::build(); let mut more = fatbin::Build::new(); more.lib(\"kernels\").enabled(false); \
        more.lib(\"more\").source(\"more.cu\").rdc(false); more.compile();";
    project
        .write("build.rs", &format!("fn main() {{ {second} }}"))
        .write("more.cu", "__global__ void more() {}");
    let ask = "extern \"C\" { fn cudaRuntimeGetVersion(_: *mut i32); }\n\
        fn main() { let mut version = 0; unsafe { cudaRuntimeGetVersion(&mut version) }; println!(\"{version}\") }";
    let project = project.var("NVCC", old);
    project.write("src/main.rs", ask).cargo("run").succeeds().says("13050");
    let refused =
        project.edit("build.rs", "rdc(false)", "rdc(true)").cargo("run").fails("crate-conflict");
    refused.says("is for CUDA 13.5").says("FATBIN_FROM_SOURCE");
}

#[test]
fn cargo_package_checks_the_runtime_and_every_target() {
    let project = package("archs = ['80']\ncudart = 'none'");
    project.cli("prebuild").exits(0).never_says("EULA");
    let other = project.dir.join("prebuilt/powerpc64le-unknown-linux-gnu");
    Outcome::of(command("cp").arg("-r").arg(own_folder(&project)).arg(&other)).succeeds();
    // The script knows `cargo package` by the folder that it runs in.
    let package = |project: &Project| {
        let unpacked = project.write("Cargo.toml.orig", "").dir.with_file_name("package/app-1.0.0");
        fs::create_dir_all(&unpacked).unwrap();
        Outcome::of(command("cp").arg("-r").arg(project.dir.join(".")).arg(&unpacked)).succeeds();
        Outcome::of(
            project
                .script_command()
                .env("CARGO_MANIFEST_DIR", unpacked)
                .env("CARGO_PKG_VERSION", "1.0.0"),
        )
    };
    package(&project).succeeds().never_says("warning");
    project.edit("Cargo.toml", "'none'", "'static'");
    package(&project).fails("prebuilt-stale").says("without `libcudart_static.a`");
    project.edit("Cargo.toml", "'static'", "'none'");
    let index = "prebuilt/powerpc64le-unknown-linux-gnu/fatbin-index.txt";
    package(project.edit(index, "sass 80", "sass 86")).succeeds().says("warning=for powerpc64le");
    fs::write(other.join("libkernels.a"), "").unwrap();
    package(&project).fails("prebuilt-stale").says("for powerpc64le").says("missing or damaged");
}
