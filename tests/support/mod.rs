//! What the end-to-end tests share: real toolkits, throwaway packages, and assertions on output.
#![allow(dead_code, unused_imports, clippy::disallowed_methods)]

mod driver;
mod outcome;
mod project;
mod server;
mod toolkits;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use driver::fake_driver;
pub use outcome::Outcome;
pub use project::{CALLER, KERNEL, Project};
pub use server::{Manner, Server};
pub use toolkits::{Cuda, cuobjdump_for, cuobjdump_images};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder that lasts from one run to the next, inside the target folder.
pub fn lasting(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// A command that sees none of this machine's CUDA settings, and no GPU.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    let prefixes = [
        "FATBIN_",
        "CUDA",
        "NVCC",
        "CARGO_PKG_",
        "CARGO_MANIFEST_",
        "CARGO_MAKEFLAGS",
        "CXX",
        "DOCS_RS",
    ];
    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
        .env("XDG_CACHE_HOME", lasting("user-cache"))
        .env("FATBIN_GPUS", "none")
        .env("FATBIN_DRIVER", "none")
        // What the tests build with Cargo is neither edited nor debugged.
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_TERM_COLOR", "never");
    command
}

/// `cargo-fatbin`, as built for this test run.
pub fn cli() -> Command {
    command(env!("CARGO_BIN_EXE_cargo-fatbin"))
}

/// A folder with Python packages in it, which pip fills on first use. `args` name them.
pub fn pip_install(name: &str, args: &[&str]) -> PathBuf {
    let dir = lasting("pip").join(name);
    if !dir.exists() {
        std::fs::create_dir_all(lasting("pip")).unwrap();
        let partial = tempfile::tempdir_in(lasting("pip")).unwrap();
        let mut pip = command("python3");
        Outcome::of(
            pip.args(["-m", "pip", "install", "--quiet", "--target"])
                .arg(partial.path())
                .args(args),
        )
        .succeeds();
        // Another test may have been quicker.
        assert!(std::fs::rename(partial.path(), &dir).is_ok() || dir.exists());
    }
    dir
}

/// The folder of NVIDIA's runtime for aarch64, of a CUDA 13 release.
pub fn arm_libraries(release: &str) -> PathBuf {
    let wheel = format!("nvidia-cuda-runtime=={release}.*");
    let args = ["--platform=manylinux2014_aarch64", "--only-binary=:all:", &wheel];
    pip_install(&format!("arm-runtime-{release}"), &args).join("nvidia/cu13/lib")
}

/// The one code block of a page that contains `marker`, so that what the docs show is what is tested.
#[track_caller]
pub fn documented(page: &str, marker: &str) -> String {
    let text = std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2).filter(|block| block.contains(marker));
    let [block] = blocks.collect::<Vec<_>>()[..] else {
        panic!("no one block of {page} has {marker}")
    };
    block.split_once('\n').unwrap().1.to_owned()
}

/// Waits for an event. The limit of some minutes only keeps a failing test from hanging.
#[track_caller]
pub fn wait_for<T>(mut found: impl FnMut() -> Option<T>) -> T {
    for _ in 0..10_000 {
        if let Some(value) = found() {
            return value;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("it never happened");
}

/// Picks numbers below a bound, the same ones for the same seed.
pub fn picker(mut seed: u64) -> impl FnMut(usize) -> usize {
    move |count| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % count
    }
}
