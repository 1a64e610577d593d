//! The `cargo fatbin` command, with a module for each subcommand.

mod bindings;
mod cache;
mod diff;
mod doctor;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod init;
mod inspect;
mod installed;
mod manifest;
mod nvrtc;
mod output;
mod packages;
mod plan;
mod policy;
mod prebuild;
mod reach;
mod report;
mod scan;
mod script;
mod toolkit;
mod trial;
mod unpack;
mod verify;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::error::{Code, Error};
use crate::sys::Env;

/// Build CUDA for many GPUs, and find out which GPUs a binary runs on
#[derive(Debug, Parser)]
#[command(name = "cargo-fatbin", bin_name = "cargo fatbin", version)]
#[command(
    after_help = "Exit status: 0 if the check passes, 1 if it fails, 2 for bad usage, configuration or input."
)]
enum Command {
    /// Add a CUDA build, a kernel and an example to a package
    Init(init::Args),
    /// Show what would be built, and which GPU would run what
    Plan(plan::Args),
    /// Compile the libraries and modules that have `prebuilt`, so that users need no toolkit
    Prebuild(prebuild::Args),
    /// Write the Rust declarations of the libraries and modules that have `bindings`
    Bindings(bindings::Args),
    /// Check that a package, binary, archive or folder runs on the GPUs that it should
    Verify(verify::Args),
    /// Show the device code inside binaries, archives or folders
    Inspect(inspect::Args),
    /// Show which GPUs a new build loses or gains against an old one
    Diff(diff::Args),
    /// Show this machine's CUDA setup, and why a binary will or will not run here
    Doctor(doctor::Args),
    /// Show the CUDA toolkits on this machine, or install one
    #[command(subcommand)]
    Toolkit(toolkit::Command),
    /// Show or clear the compile cache that your projects share
    Cache(cache::Args),
}

/// The error codes that give exit status 1. All others give 2.
const NOT_COVERED: [Code; 7] = [
    Code::BindingsStale,
    Code::LaunchLimit,
    Code::GpuUncovered,
    Code::DriverTooOld,
    Code::CoverageGap,
    Code::KernelMissing,
    Code::CrateConflict,
];

/// The result of a command that ran to its end, which is also its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Fine = 0,
    NotCovered = 1,
    /// Some of the input could not be read, and the command has said so.
    BadInput = 2,
}

/// The entry point of the `cargo-fatbin` binary, and of the wheel's `fatbin`.
pub fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args_os().collect();
    // Cargo passes the subcommand's own name first.
    if args.get(1).is_some_and(|arg| arg == "fatbin") {
        args.remove(1);
    }
    let env = Env::current();
    let mut parser = Command::command();
    if args.first().and_then(|program| Path::new(program).file_stem()) == Some("fatbin".as_ref()) {
        parser = parser.name("fatbin").bin_name("fatbin");
    }
    let command = Command::from_arg_matches(&parser.get_matches_from(args));
    let result = match command.unwrap_or_else(|error| error.exit()) {
        Command::Init(args) => init::run(&args, &env),
        Command::Plan(args) => plan::run(args, env),
        Command::Bindings(args) => bindings::run(&args, &env),
        Command::Prebuild(args) => prebuild::run(&args, &env),
        Command::Verify(args) => verify::run(&args, &env),
        Command::Inspect(args) => inspect::run(&args),
        Command::Diff(args) => diff::run(&args, &env),
        Command::Doctor(args) => doctor::run(&args, &env),
        Command::Toolkit(command) => toolkit::run(command, &env),
        Command::Cache(args) => cache::run(&args, env),
    };
    ExitCode::from(match result {
        Ok(outcome) => outcome as u8,
        Err(error) => {
            output::tell(&error.to_string());
            if NOT_COVERED.contains(&error.kind()) { 1 } else { 2 }
        }
    })
}

/// A temporary folder, which is removed when it is dropped.
fn scratch() -> Result<tempfile::TempDir, Error> {
    tempfile::tempdir()
        .map_err(|cause| Error::io("make a folder in", &std::env::temp_dir(), &cause))
}
