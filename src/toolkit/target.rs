//! Refusing Rust targets whose programs cannot load the driver, which is a shared library that
//! needs glibc.

use crate::arch::Platform;
use crate::error::{Code, Error, Result};
use crate::sys::Env;

/// Refuses a static program for Linux. With glibc 2.39 and a CUDA 13.0 driver, the runtime crashes in
/// such a program, and without the runtime `cuInit` gives error 304.
pub(crate) fn check_target(env: &Env, platform: &Platform) -> Result<()> {
    let target = &platform.target;
    // Rust's own musl targets are static by default, which Cargo does not show a build script.
    let is_static = crt_static_flag(env)
        .unwrap_or(platform.crt_static || target.contains("-unknown-linux-musl"));
    if !is_static || !target.contains("-linux-") {
        return Ok(());
    }
    let fix = match target.contains("-musl") {
        true => format!("build with `--target {}-unknown-linux-gnu`", platform.processor()),
        false => "remove `-C target-feature=+crt-static` from the flags for rustc".to_owned(),
    };
    Err(Error::new(
        Code::ConfigInvalid,
        format!("a static program for `{target}` cannot use a GPU"),
    )
    .note("a static program cannot load the driver, which is a shared library for glibc")
    .help(fix)
    .help("or, for a program without CUDA, turn off the features that bring it in"))
}

/// Whether rustc's flags turn `crt-static` on or off. The last flag that names it decides.
fn crt_static_flag(env: &Env) -> Option<bool> {
    let flags = env.unwatched_var("CARGO_ENCODED_RUSTFLAGS").or(env.unwatched_var("RUSTFLAGS"))?;
    Some(flags.to_string_lossy().rsplit_once("crt-static")?.0.ends_with('+'))
}
