//! The CUDA shared libraries that a file needs to start.

use serde_json::json;

use crate::json;
use crate::scratch::Scratch;
use crate::support::{CALLER, Cuda, Outcome, Project, cli};

const MAIN: &str = "int main() {}";
const NEEDS: &str = "kit/libcudart.so.13 kit/libcuda.so.1";

/// A folder `kit` with the runtime and the driver, and `root/app/run`, which needs both.
fn program(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.stand_in("kit/libcudart.so.13", "", "").stand_in("kit/libcuda.so.1", "", "");
    scratch.with_kernel("root/app/run", MAIN, &format!("{NEEDS} {flags}"));
    scratch
}

/// `doctor` on a machine with an H100, whose only libraries are in `library_path`.
fn doctor(scratch: &Scratch, words: &str, library_path: &str) -> Outcome {
    let mut doctor = cli();
    doctor.env_clear().env("FATBIN_SEARCH_ROOT", scratch.at("machine")).env("HOME", scratch.at(""));
    doctor.env("FATBIN_GPUS", "H100").env("FATBIN_DRIVER", "13.5");
    doctor.env("LD_LIBRARY_PATH", scratch.at(library_path)).current_dir(scratch.at(""));
    Outcome::of(doctor.arg("doctor").args(words.split(' ')))
}

/// `doctor` on an image of `root`, below a layer that `script` makes. This machine has every library.
fn in_image(scratch: &Scratch, script: &str, config: &str) -> Outcome {
    let manifest = r#"[{"Config": "c0.json", "Layers": ["1.tar", "2.tar"]}]"#;
    scratch
        .write("i/manifest.json", manifest)
        .write("i/c0.json", format!(r#"{{"config": {{{config}}}}}"#));
    scratch.sh(&format!(
        "rm -rf top; mkdir top; cd top; put() {{ install -D ../kit/libcudart.so.13 $1; }}; {script}
         cd ..; tar cf i/1.tar -C root .; tar cf i/2.tar -C top .; tar cf x.tar -C i ."
    ));
    doctor(scratch, "x.tar", "kit")
}

#[test]
fn a_shared_runtime_is_listed_and_its_program_does_not_pass_alone_in_an_image() {
    let project = Project::with_lib("archs = ['90']\ncudart = 'shared'");
    let runtime = format!("libcudart.so.{}", Cuda::under_test().release.0);
    let report = json(&project.write("src/main.rs", CALLER).cli("verify --json").exits(0));
    assert_eq!(report["files"][0]["libraries"], json!([runtime]));
    project.cli("verify").says(&format!("needs {runtime}"));
    let path = project.executable().display().to_string();
    project.cli(&format!("verify {path} --gpu 9.0 --markdown")).says(&format!("Needs: {runtime}."));

    let scratch = program("");
    scratch.sh(&format!("cp {path} root/app/run"));
    let failure = in_image(&scratch, "", "").exits(1).fails("coverage-gap").says("0 of 1 file");
    failure.says(&format!("`x.tar!app/run` cannot start, because the loader finds no `{runtime}`"));
}

#[test]
fn the_libraries_of_many_files_and_of_a_dll_are_listed() {
    let scratch = program("");
    scratch.sh("for n in 1 2 3; do cp root/app/run root/$n; done");
    let listing = scratch.cli("verify root --gpu 9.0").exits(0);
    listing.says("needed by").says("libcudart.so.13  1, 2 and 2 more").never_says("libc.so");

    // The tests need no linker for Windows, so this is the smallest DLL with one import.
    let mut dll = vec![0; 0x400];
    let mut put = |at: usize, bytes: &[u8]| dll[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"MZ");
    put(0x3c, b"\x40\0\0\0PE\0\0\x64\x86\x01\0");
    put(0x54, b"\xf0\0\x22\x20\x0b\x02");
    for (at, value) in [(0xc4, 16_u32), (0xd0, 0x200), (0xd4, 40), (0x200, 0x240), (0x20c, 0x260)] {
        put(at, &value.to_le_bytes());
    }
    put(0x150, &[0x200_u32; 4].map(u32::to_le_bytes).concat());
    put(0x240, &0x280_u32.to_le_bytes());
    put(0x260, b"nvcuda.dll");
    put(0x282, b"cuCtxCreate_v4");
    scratch.write("a.dll", [dll, crate::scratch::container("s90")].concat());
    scratch.cli("verify a.dll --gpu 9.0").exits(0).says("needs nvcuda.dll").says("CUDA 12.5");
}

#[test]
fn an_image_is_searched_as_its_loader_would_search_it() {
    let scratch = program("-Wl,-rpath,'$ORIGIN/../own'");
    let passes = |script: &str, config: &str| {
        in_image(&scratch, script, config).exits(0).never_says("warning")
    };
    passes("put usr/lib/x86_64-linux-gnu/libcudart.so.13", "");
    passes("put own/libcudart.so.13", "");
    let elsewhere =
        "put opt/13/lib/libcudart.so.13.0; ln -s libcudart.so.13.0 opt/13/lib/libcudart.so.13
        mkdir -p usr etc/ld.so.conf.d; ln -s /opt/13 usr/cuda";
    passes(elsewhere, r#""Env": ["LD_LIBRARY_PATH=/none:/usr/cuda/lib"]"#);
    passes(&format!("{elsewhere}; echo /usr/cuda/lib > etc/ld.so.conf.d/cuda.conf"), "");
    passes(
        &format!("{elsewhere}; printf 'x\\0/usr/cuda/lib/libcudart.so.13\\0' > etc/ld.so.cache"),
        "",
    );

    for config in ["", r#""Cmd": ["/bin/bash"]"#, r#""Entrypoint": ["/app/run"]"#] {
        in_image(&scratch, elsewhere, config).exits(1).says("there is `x.tar!opt/13/lib/");
    }
    let wrapped = in_image(&scratch, elsewhere, r#""Entrypoint": ["/start.sh"]"#).exits(0);
    wrapped.says("warning: unless a script sets");
    in_image(&scratch, "mkdir lib; ln -s libcudart.so.13 lib/libcudart.so.13", "").exits(1);
    scratch.sh("install -D kit/libcudart.so.13 root/lib/libcudart.so.13");
    passes("", "");
    in_image(&scratch, "mkdir lib; touch lib/.wh.libcudart.so.13", "").exits(1);
}

#[test]
fn a_program_without_device_code_fails_an_image_only_as_its_command() {
    let scratch = program("");
    scratch.stand_in("kit/libnccl.so.2", "", "");
    scratch.stand_in("root/lib/libmiddle.so", "", "kit/libnccl.so.2");
    scratch.compile("root/bin/tool", MAIN, "root/lib/libmiddle.so -Wl,-rpath-link,kit");
    let runtime = "put lib/libcudart.so.13";
    in_image(&scratch, runtime, "").exits(0).says("warning: unless that program is never used");
    in_image(&scratch, runtime, r#""Cmd": ["tool"]"#)
        .exits(1)
        .says("no `libnccl.so.2` in the image");
}

#[test]
fn this_machine_must_have_the_libraries_but_another_machine_cannot_be_seen() {
    let scratch = program("");
    let failure = doctor(&scratch, "root/app/run --json", "none").exits(1);
    assert_eq!(json(&failure)["files"][0]["missing_libraries"], json!(["libcudart.so.13"]));
    failure.says("on this machine").says("FATBIN_CUDART=static");
    doctor(&scratch, "root", "none").exits(1);
    doctor(&scratch, "root/app/run", "kit").exits(0);
    doctor(&scratch, "root --gpu H100", "none").exits(0).says("warning: unless the machine");
    scratch.write("machine/etc/ld.so.conf", "/cuda # the toolkit\n").sh("cp -r kit machine/cuda");
    doctor(&scratch, "root/app/run", "none").exits(0);
}

#[test]
fn what_python_loads_and_what_a_policy_excepts_is_not_a_program_that_cannot_start() {
    let scratch = program("");
    let library = format!("-shared {NEEDS}");
    scratch.with_kernel("env/torch/lib/libtorch_cuda.so", "", &library);
    scratch.with_kernel("env/ops.so", "int PyInit_ops() {}", &library);
    scratch.sh("cp root/app/run env/torch/test");
    scratch.write("env/torch-2.dist-info/RECORD", "torch/lib/libtorch_cuda.so,,\ntorch/test,,");
    scratch.sh("python3 -m zipfile -c x.whl env root");
    for path in ["env", "env/ops.so", "env/torch/lib/libtorch_cuda.so", "x.whl"] {
        doctor(&scratch, path, "none").exits(0).never_says("libcudart.so.13`");
    }
    scratch.with_kernel("env/libplugin.so", "", &library);
    doctor(&scratch, "env", "none").exits(1).says("`env/libplugin.so` cannot start");
    scratch.write("policy.toml", "[[except]]\nfiles = '**/libplugin.so'\nreason = 'not used'");
    doctor(&scratch, "env --policy policy.toml", "none").exits(0);
    scratch.sh("cp kit/libcudart.so.13 env/torch");
    doctor(&scratch, "env", "none").exits(0);
}
