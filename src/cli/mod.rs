//! The `cargo fatbin` command: one file a subcommand.

mod demangle;
mod doctor;
mod init;
mod inspect;
mod manifest;
mod output;
mod packages;
mod plan;
mod prebuild;
mod report;
mod scan;
mod toolkit;
mod trial;
mod verify;

use std::process::ExitCode;

use clap::Parser;

use crate::error::Code;
use crate::sys::Env;

/// Build CUDA for many GPUs, and find out which GPUs a binary runs on
#[derive(Debug, Parser)]
#[command(name = "cargo-fatbin", bin_name = "cargo fatbin", version)]
#[command(
    after_help = "Exit status: 0 fine, 1 something is not covered, 2 bad usage, configuration or input."
)]
enum Command {
    /// Add a CUDA build, a kernel and an example to a package
    Init(init::Args),
    /// Show what would be built, and which GPU would run what
    Plan(plan::Args),
    /// Compile the modules that have `prebuilt` into their folders, so that users need no toolkit
    Prebuild(prebuild::Args),
    /// Check that a package, binary or folder runs on the GPUs that it should
    Verify(verify::Args),
    /// Show the device code inside binaries or folders
    Inspect(inspect::Args),
    /// Show this machine's CUDA setup, and why a binary will or will not run here
    Doctor(doctor::Args),
    /// Show the CUDA toolkits on this machine, or install one
    #[command(subcommand)]
    Toolkit(toolkit::Command),
}

/// The errors that give exit status 1. Every other gives 2.
const NOT_COVERED: [Code; 4] =
    [Code::GpuUncovered, Code::DriverTooOld, Code::CoverageGap, Code::KernelMissing];

/// How a command that ran to its end went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Fine,
    NotCovered,
    /// Some of the input could not be read, and the command has said so.
    BadInput,
}

/// The whole of the `cargo-fatbin` binary.
pub fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args_os().collect();
    // Cargo passes the subcommand's own name first.
    if args.get(1).is_some_and(|arg| arg == "fatbin") {
        args.remove(1);
    }
    let env = Env::current();
    let result = match Command::parse_from(args) {
        Command::Init(args) => init::run(&args),
        Command::Plan(args) => plan::run(args, env),
        Command::Prebuild(args) => prebuild::run(&args, &env),
        Command::Verify(args) => verify::run(&args, &env),
        Command::Inspect(args) => inspect::run(&args),
        Command::Doctor(args) => doctor::run(&args, &env),
        Command::Toolkit(command) => toolkit::run(command, &env),
    };
    ExitCode::from(match result {
        Ok(Outcome::Fine) => 0,
        Ok(Outcome::NotCovered) => 1,
        Ok(Outcome::BadInput) => 2,
        Err(error) => {
            output::tell(&error.to_string());
            if NOT_COVERED.contains(&error.kind()) { 1 } else { 2 }
        }
    })
}
