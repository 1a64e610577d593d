//! What a file needs to start: its CUDA shared libraries, and a loader.

use serde_json::json;

use crate::json;
use crate::scratch::{Scratch, embedded_record};
use crate::support::{CALLER, Cuda, Outcome, Project, ROOT, cli};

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
        in_image(&scratch, elsewhere, config).exits(1).says("a copy is at `x.tar!opt/13/lib/");
    }
    let wrapped = in_image(&scratch, elsewhere, r#""Entrypoint": ["/start.sh"]"#).exits(0);
    wrapped.says("warning: unless a script sets");
    in_image(&scratch, "mkdir lib; ln -s libcudart.so.13 lib/libcudart.so.13", "").exits(1);
    scratch.sh("install -D kit/libcudart.so.13 root/lib/libcudart.so.13");
    passes("", "");
    in_image(&scratch, "mkdir lib; touch lib/.wh.libcudart.so.13", "").exits(1);
}

#[test]
fn an_images_ld_so_conf_is_read_as_ldconfig_reads_it() {
    const USUAL: &str = "include /etc/ld.so.conf.d/*.conf";
    let scratch = program("");
    scratch.sh("install -D kit/libcudart.so.13 root/cuda/libcudart.so.13");
    for (configuration, script, is_found) in [
        (USUAL, "echo ' /cuda/ # the toolkit' > ld.so.conf.d/a.conf", true),
        (USUAL, "echo /cuda=libc6 > ld.so.conf.d/a.conf", true),
        (USUAL, "echo '# /cuda' > ld.so.conf.d/a.conf", false),
        (
            USUAL,
            "cd ld.so.conf.d; echo /cuda | tee a.conf.disabled .a.conf more/a.conf ../ld.so.conf~",
            false,
        ),
        (USUAL, "echo /cuda > b.conf; ln -s ../b.conf ld.so.conf.d/a.conf", true),
        ("include /etc/ld.so.conf.d/more/*", "echo /cuda > ld.so.conf.d/more/b", true),
        ("/usr/lib", "echo /cuda > ld.so.conf.d/a.conf", false),
        (
            "include /none /etc/link/*.conf",
            "mkdir own; ln -s own link; echo /cuda > own/a.conf",
            true,
        ),
    ] {
        scratch.sh("rm -rf root/etc").write("root/etc/ld.so.conf", format!("{configuration}\n"));
        scratch.sh(&format!("cd root/etc; mkdir -p ld.so.conf.d/more; {script}"));
        let outcome = in_image(&scratch, "", "");
        assert_eq!(crate::follow::ldconfig(&scratch, "libcudart").is_some(), is_found, "{script}");
        outcome.exits(if is_found { 0 } else { 1 });
    }
    // `ldconfig -r` follows a nested or relative include only for root, so this is not compared with it.
    scratch.sh("cd root/etc; rm ld.so.cache; echo 'include own/b*' > ld.so.conf; echo 'include a*' > own/b.conf");
    in_image(&scratch, "", "").exits(0);
}

#[test]
fn the_order_of_an_images_ld_so_conf_decides_between_two_copies() {
    let scratch = program("");
    scratch.stand_in("kit/libnccl.so.2", "", "").stand_in("root/z/libcudart.so.13", "", "");
    scratch.stand_in("root/a/libcudart.so.13", "", "kit/libnccl.so.2");
    for (folders, choice, status) in [("/z\n/a", "z", 0), ("/a\n/z", "a", 1)] {
        scratch.write("root/etc/ld.so.conf", folders);
        let cached = crate::follow::ldconfig(&scratch, "libcudart").unwrap();
        assert_eq!(cached, format!("{choice}/libcudart.so.13"));
        in_image(&scratch, "", "").exits(status);
    }
}

#[test]
fn a_program_without_device_code_fails_an_image_only_as_its_command() {
    let scratch = program("");
    scratch.stand_in("kit/libnccl.so.2", "", "");
    scratch.stand_in("root/lib/libmiddle.so", "", "kit/libnccl.so.2");
    scratch.compile("root/bin/tool", MAIN, "root/lib/libmiddle.so -Wl,-rpath-link,kit");
    let runtime = "put lib/libcudart.so.13";
    in_image(&scratch, runtime, "").exits(0).says("warning: unless that program is never used");
    for config in [
        r#""Cmd": ["tool"]"#,
        r#""Entrypoint": ["tini", "--", "/bin/tool"]"#,
        r#""Entrypoint": ["/start.sh"], "Cmd": ["/bin/tool"]"#,
        r#""Cmd": ["sh", "-c", "migrate; tool"]"#,
    ] {
        in_image(&scratch, runtime, config).exits(1).says("no `libnccl.so.2` in the image");
    }
}

#[test]
fn a_library_off_the_path_fails_the_command_unless_a_script_runs_first() {
    let scratch = program("");
    let layer = "put opt/libcudart.so.13; mkdir -p usr/bin; ln -s /app/run usr/bin/server";
    for config in [
        r#""Cmd": ["/bin/sh", "-c", "/app/run"]"#,
        r#""Cmd": ["/bin/sh", "-c", "cd /app && LOG=1 exec ./run --port $PORT"]"#,
        r#""Cmd": ["server"]"#,
        r#""Cmd": ["run"], "Env": ["PATH=/bin:/app"]"#,
        r#""Cmd": ["./run"], "WorkingDir": "/app""#,
        r#""Entrypoint": ["/usr/bin/tini", "-g", "--"], "Cmd": ["/app/run"]"#,
    ] {
        in_image(&scratch, layer, config).exits(1).says("a copy is at `x.tar!opt/libcudart.so.13`");
    }
    for config in [
        r#""Entrypoint": ["/start.sh"], "Cmd": ["/app/run"]"#,
        r#""Cmd": ["/opt/wrappers/run"]"#,
        r#""Cmd": ["sh", "-c", "LD_LIBRARY_PATH=/opt /app/run"]"#,
        r#""Cmd": ["sh", "-c", ". /env.sh; /app/run"]"#,
        r#""Cmd": ["bash", "-lc", "/app/run"]"#,
        r#""Cmd": ["bash", "-c", "/app/run"], "Env": ["BASH_ENV=/env.sh"]"#,
    ] {
        in_image(&scratch, layer, config).exits(0).says("warning: unless a script sets");
    }
}

#[test]
fn a_layer_can_put_a_library_below_a_symlink_of_a_lower_layer() {
    let scratch = program("");
    scratch.sh("mkdir -p root/usr/lib; ln -s usr/lib root/lib");
    let linked = "put lib/libcudart.so.13.0; ln -s libcudart.so.13.0 lib/libcudart.so.13";
    for layer in ["put lib/libcudart.so.13", linked] {
        in_image(&scratch, layer, "").exits(0);
        // This layer has no entry for the folder, which would replace the symlink.
        scratch.sh("cd top; tar cf ../i/2.tar lib/*; tar cf ../x.tar -C ../i .");
        doctor(&scratch, "x.tar", "none").exits(0).never_says("warning");
    }
}

#[test]
fn an_image_that_is_saved_as_a_folder_must_have_its_libraries_too() {
    let scratch = program("");
    in_image(&scratch, "", "").exits(1);
    doctor(&scratch, "i", "kit").exits(1).says("`i!app/run` cannot start");
    in_image(&scratch, "put lib/libcudart.so.13", "").exits(0);
    doctor(&scratch, "i", "none").exits(0).never_says("warning");
}

#[test]
fn a_static_program_with_the_runtime_fails_with_the_fix() {
    let project = Project::with_lib("archs = ['90']");
    project.write("src/main.rs", CALLER);
    let dependency = format!("[dev-dependencies]\nfatbin.path = '{ROOT}'\n[workspace]");
    project.edit("Cargo.toml", "[workspace]", &dependency);
    project.cargo("rustc -- -C target-feature=+crt-static -C strip=symbols").succeeds();
    let scratch = Scratch::new();
    scratch.sh(&format!("cp {} run", project.executable().display()));
    let test = format!("#[test] fn t() {{ fatbin::assert_covered!({:?}); }}", scratch.at("run"));
    for failure in [
        scratch.cli("verify run --gpu 9.0").exits(1),
        doctor(&scratch, "run", "none").exits(1),
        project.write("tests/gpus.rs", &test).cargo("test --test gpus").exits(101),
    ] {
        failure.says("run` is a static program").says("without `-C target-feature=+crt-static`");
    }
}

#[test]
fn only_a_static_program_that_uses_cuda_fails_as_one() {
    let scratch = Scratch::new();
    let runtime = format!(r#"char name[] = "\0cudaErrorInsufficientDriver"; {MAIN}"#);
    let verify = |source: &str, flags: &str| {
        scratch.with_kernel("d/a", source, flags).cli("verify d --gpu 9.0")
    };
    for flags in ["", "-no-pie", "-shared -nostdlib", "-c"] {
        verify(&runtime, flags).exits(0);
    }
    verify(MAIN, "-static").exits(0);
    verify(&(embedded_record("") + MAIN), "-static").exits(1).says("is a static program");
    for flags in ["-static", "-static-pie"] {
        verify(&runtime, flags).exits(1).fails("coverage-gap").says("is a static program");
    }
    scratch.compile("d/a", &runtime, "-static").with_kernel("d/b", MAIN, "");
    doctor(&scratch, "d", "none").exits(1).says("`d/a` is a static program");
    scratch.write("policy.toml", "[[except]]\nfiles = '**/a'\nreason = 'not used'");
    doctor(&scratch, "d --policy policy.toml", "none").exits(0);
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
    scratch.write("machine/etc/ld.so.cache", "x\0/cuda/libcuda.so.1\0");
    doctor(&scratch, "root/app/run", "none").exits(1).says("run `ldconfig`");
    scratch.write("machine/etc/ld.so.cache", "x\0/cuda/libcudart.so.13\0");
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

#[test]
fn a_library_that_only_some_processors_find_draws_a_warning() {
    let scratch = program("-Wl,-rpath,'$ORIGIN/$PLATFORM:$ORIGIN'");
    scratch.sh("install -D kit/libcudart.so.13 root/app/glibc-hwcaps/x86-64-v4/libcudart.so.13");
    doctor(&scratch, "root/app/run", "absent").exits(0).says("unless the processor matches");
    scratch.sh("cp kit/libcudart.so.13 root/app");
    doctor(&scratch, "root/app/run", "absent").exits(0).never_says("unless the processor");
}

#[test]
fn a_named_program_needs_its_libraries_even_with_a_zip_after_it() {
    let scratch = program("");
    scratch.compile("app", MAIN, NEEDS).sh("python3 -m zipfile -c zip root; cat zip >> app");
    doctor(&scratch, "app", "absent").exits(1).says("`app` cannot start");
}
