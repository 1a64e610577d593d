//! Targets whose programs cannot load the driver, which is a shared library that needs glibc.

use crate::arch::Platform;
use crate::error::{Code, Error, Result};
use crate::sys::Env;

/// Refuses a static musl target. Returns a warning for a static glibc one, which works only by luck.
pub(crate) fn check_target(env: &Env, platform: &Platform) -> Result<Option<String>> {
    let target = &platform.target;
    // Rust's own musl targets are static by default, which Cargo does not show a build script.
    let is_static = crt_static_flag(env)
        .unwrap_or(platform.crt_static || target.contains("-unknown-linux-musl"));
    if !is_static || !target.contains("-linux-") {
        return Ok(None);
    }
    if !target.contains("-musl") {
        return Ok(Some(
            "with `+crt-static`, loading the NVIDIA driver brings a second glibc into the program, which can crash it; remove that flag"
                .to_owned(),
        ));
    }
    let what = format!("a program for `{target}` cannot use a GPU");
    Err(Error::new(Code::ConfigInvalid, what)
        .note("it is linked statically, and a static program cannot load the driver, which is a shared library for glibc")
        .help(format!("build with `--target {}-unknown-linux-gnu`", platform.processor()))
        .help("or, for a program without CUDA, turn off the features that bring it in"))
}

/// What the last flag for rustc that names `crt-static` says.
fn crt_static_flag(env: &Env) -> Option<bool> {
    let flags = env.unwatched_var("CARGO_ENCODED_RUSTFLAGS").or(env.unwatched_var("RUSTFLAGS"))?;
    Some(flags.to_string_lossy().rsplit_once("crt-static")?.0.ends_with('+'))
}
