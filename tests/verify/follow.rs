//! `verify --follow`.

use std::path::{Path, PathBuf};

use crate::scratch::{Scratch, container, files};
use crate::support::{Outcome, cli, command};

const MAIN: &str = "int main() {}";

/// `bin/server` loads `lib/libmid.so`, which loads `lib/libgpu.so` and has no search path of its own.
fn chain(tags: &str) -> Scratch {
    let scratch = Scratch::new();
    let link = |name| format!("-Wl,--no-as-needed -Llib -l{name}");
    scratch.library("lib/libgpu.so", ".nv_fatbin", &container("s90"), "");
    scratch.library("lib/libmid.so", ".rodata", b"", &link("gpu"));
    let flags = format!("{} -Wl,--{tags}-new-dtags,-rpath,'$ORIGIN/../lib'", link("mid"));
    scratch.compile("bin/server", MAIN, &format!("{flags} -Wl,-rpath-link,lib"));
    scratch
}

#[test]
fn libraries_are_found_through_other_libraries_and_judged_once() {
    let scratch = chain("disable");
    scratch.cli("verify bin/server --gpu 9.0").exits(1).says("add --follow");
    scratch.sh("ln -s bin/server link");
    let outcome = scratch.cli("verify link bin/server --follow --gpu 9.0 --json").exits(0);
    let library = scratch.at("lib/libgpu.so").canonicalize().unwrap();
    assert_eq!(files(&outcome), [format!("{} sass", library.display())]);
    scratch.cli("verify bin/server --follow --gpu 8.0").exits(1).says("209");
}

#[test]
fn runpath_is_not_inherited_and_a_library_that_is_not_found_is_named() {
    let scratch = chain("enable");
    scratch
        .cli("verify bin/server --follow --gpu 9.0")
        .exits(1)
        .says("warning: `libgpu.so`, which");
    let mut verify = cli();
    verify.args(["verify", "--follow", "--gpu=9.0"]).arg(scratch.at("bin/server"));
    Outcome::of(verify.env("LD_LIBRARY_PATH", scratch.at("lib"))).exits(0).says("SASS sm_90");
}

fn gpu_library(scratch: &Scratch, folder: &str) {
    scratch.with_kernel(&format!("{folder}/libgpu.so"), "", "-shared -Wl,-soname,libgpu.so");
}

/// The copies of `libgpu.so` that are judged for a file, and the one that the real loader takes.
fn judged_and_loaded(
    scratch: &Scratch,
    file: &str,
    library_path: &str,
) -> (Vec<PathBuf>, Option<PathBuf>) {
    let run = |mut command: std::process::Command| {
        command.env("LD_LIBRARY_PATH", library_path).current_dir(scratch.at(""));
        Outcome::of(command.arg(file))
    };
    let mut verify = cli();
    verify.args(["verify", "--follow", "--gpu=9.0", "--json"]);
    let judged = files(&run(verify)).into_iter().map(|it| it.trim_end_matches(" sass").into());
    let loaded = run(command("ldd")).between("libgpu.so => ", "\n");
    let loaded = loaded.split_once(" (").map(|(path, _)| scratch.at(path).canonicalize().unwrap());
    (judged.collect(), loaded)
}

#[track_caller]
fn assert_as_the_loader(scratch: &Scratch, file: &str, library_path: &str, is_found: bool) {
    let (judged, loaded) = judged_and_loaded(scratch, file, library_path);
    assert_eq!(loaded.is_some(), is_found);
    assert_eq!(judged, Vec::from_iter(loaded));
}

#[test]
fn a_librarys_origin_is_the_folder_of_the_path_that_it_is_loaded_by() {
    let scratch = Scratch::new();
    gpu_library(&scratch, "store/sub");
    gpu_library(&scratch, "env/sub");
    scratch.stand_in("store/libmid.so", "", "store/sub/libgpu.so -Wl,-rpath,'$ORIGIN/sub'");
    scratch.compile("env/app", MAIN, "store/libmid.so -Wl,-rpath,'$ORIGIN'");
    scratch.sh("ln -s ../store/libmid.so env/libmid.so");
    for file in ["env/libmid.so", "store/libmid.so", "env/app"] {
        assert_as_the_loader(&scratch, file, "", true);
    }
    scratch.sh("rm -r env/sub");
    assert_as_the_loader(&scratch, "env/libmid.so", "", false);
}

#[test]
fn tokens_and_subfolders_are_searched_as_the_loader_searches_them() {
    let scratch = Scratch::new();
    let program = |runpath: &str| {
        scratch.compile("app", MAIN, &format!("lib/libgpu.so -Wl,-rpath,'{runpath}'"));
    };
    for folder in ["lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"] {
        gpu_library(&scratch, folder);
    }
    for runpath in ["$ORIGIN/$LIB", "${ORIGIN}/${LIB}"] {
        program(runpath);
        assert_as_the_loader(&scratch, "./app", "", true);
    }
    program("$ORIGIN/$LIB64");
    assert_as_the_loader(&scratch, "./app", "", false);
    assert_as_the_loader(&scratch, "./app", "/absent;$ORIGIN/$LIB", true);

    // The processor decides among these, so each that the loader could take is judged.
    scratch.sh("for it in x86_64 haswell aarch64 lib64/glibc-hwcaps/x86-64-v2; do install -D lib/libgpu.so $it/libgpu.so; done");
    for runpath in ["$ORIGIN/$PLATFORM", "$ORIGIN/lib64"] {
        program(runpath);
        let (judged, loaded) = judged_and_loaded(&scratch, "./app", "");
        assert!(judged.contains(&loaded.unwrap()), "{judged:?}");
    }
}

#[test]
fn the_first_copy_in_ld_so_cache_is_judged() {
    let scratch = Scratch::new();
    for folder in ["a", "m", "z"] {
        gpu_library(&scratch, &format!("root/{folder}"));
    }
    scratch.compile("app", MAIN, "root/a/libgpu.so");
    for folders in ["/a\n/m\n/z", "/m\n/z\n/a", "/z\n/a\n/m"] {
        scratch.write("root/etc/ld.so.conf", folders);
        let cached = scratch
            .at("root")
            .canonicalize()
            .unwrap()
            .join(ldconfig(&scratch, "libgpu.so").unwrap());
        let mut verify = cli();
        verify.args(["verify", "--follow", "--gpu=9.0", "--json"]).arg(scratch.at("app"));
        let outcome = Outcome::of(verify.env("FATBIN_SEARCH_ROOT", scratch.at("root"))).exits(0);
        assert_eq!(files(&outcome), [format!("{} sass", cached.display())]);
    }
}

/// Runs the real `ldconfig` on the folder `root`. Gives the loader's choice, without the first `/`.
pub fn ldconfig(scratch: &Scratch, library: &str) -> Option<String> {
    let run = |args: &[&str]| {
        Outcome::of(command("/sbin/ldconfig").args(args).current_dir(scratch.at(""))).succeeds()
    };
    run(&["-r", "root"]);
    let listing = run(&["-p", "-C", "root/etc/ld.so.cache"]).stdout;
    let line = listing.lines().find(|line| line.trim_start().starts_with(library))?;
    Some(line.split_once("=> /")?.1.to_owned())
}

/// The smallest DLL with these imports, and with SASS for `arch`.
fn dll(imports: &[&str], arch: &str) -> Vec<u8> {
    let mut dll = vec![0; 0x800];
    let mut put = |at: usize, bytes: &[u8]| dll[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"MZ");
    put(0x3c, b"\x40\0\0\0PE\0\0\x64\x86\x01\0");
    put(0x54, b"\xf0\0\x22\x20\x0b\x02");
    put(0xc4, &[16_u32, 0, 0, 0x200, 0x200].map(u32::to_le_bytes).concat());
    put(0x150, &[0x600_u32, 0x200, 0x600, 0x200].map(u32::to_le_bytes).concat());
    for (index, name) in imports.iter().enumerate() {
        let at = 0x400 + 32 * index;
        put(0x200 + 20 * index, &[0x3f0, 0, 0, at as u32, 0x3f0].map(u32::to_le_bytes).concat());
        put(at, name.as_bytes());
    }
    [dll, container(arch)].concat()
}

#[test]
fn a_dlls_imports_are_sought_beside_the_program_and_windows_has_its_own() {
    let scratch = Scratch::new();
    let own = "USERENV.dll crypt32.dll OLEAUT32.dll combase.dll VERSION.dll nvcuvid.dll nvEncodeAPI64.dll mid.dll";
    scratch.write("app/app.exe", dll(&Vec::from_iter(own.split(' ')), "s90"));
    scratch.write("path/mid.dll", dll(&["GPU.DLL"], "s90")).write("path/gpu.dll", dll(&[], "s90"));
    scratch.write("app/gpu.dll", dll(&[], "s80"));
    let verify = || {
        let mut verify = cli();
        verify.args([
            "verify",
            "--follow",
            "--deny-warnings",
            "--gpu=9.0",
            "--json",
            "app/app.exe",
        ]);
        Outcome::of(verify.env("PATH", scratch.at("path")).current_dir(scratch.at("")))
    };
    let last = files(&verify().exits(1)).pop().unwrap();
    assert!(Path::new(&last).ends_with("app/gpu.dll none"), "{last}");
    scratch.sh("rm app/gpu.dll");
    verify().exits(0);
    scratch.sh("rm path/gpu.dll");
    verify().exits(1).says("`GPU.DLL`, which");
}

#[test]
fn the_drivers_video_library_belongs_to_the_machine() {
    let scratch = Scratch::new();
    scratch.stand_in("kit/libnvcuvid.so.1", "", "").with_kernel("app", MAIN, "kit/libnvcuvid.so.1");
    scratch.cli("verify app --follow --deny-warnings --gpu 9.0").exits(0);
}

#[test]
fn in_a_folder_a_symlink_does_not_replace_a_librarys_origin() {
    let scratch = Scratch::new();
    scratch.library("deps/libgpu.so", ".nv_fatbin", &container("s80"), "");
    let flags = "-shared -Ldeps -lgpu -Wl,-rpath,'$ORIGIN/../../deps'";
    scratch.with_kernel("d/real/liba.so", "", flags);
    for link in ["ln -s real/liba.so d/a.so", "rm d/a.so; mkdir d/a; ln -s ../real d/a/b"] {
        let outcome = scratch.sh(link).cli("verify d --follow --gpu 9.0 --json").exits(1);
        assert_eq!(files(&outcome)[0], "d/real/liba.so sass");
    }
}
