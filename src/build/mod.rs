//! What runs in a build script: plan, compile, read back, and tell Cargo.

mod api;
mod archive;
mod assemble;
mod cache;
mod cargo;
mod compile;
mod compiler;
mod context;
mod device_link;
mod diagnose;
mod directives;
mod files;
mod generate;
mod host_compiler;
mod inputs;
mod job;
mod jobs;
mod link;
mod memo;
mod outputs;
mod place;
mod placeholders;
mod plain;
mod queue;
mod read_back;
mod run;
mod session;
mod settings;
mod setup;
mod source;
mod steps;
mod timings;
mod toolchain;

pub use api::{Build, Plan, Unit, build};
#[cfg(all(feature = "cli", any(fuzzing, test)))]
pub(crate) use steps::parse_compiler_output;
#[cfg(feature = "cli")]
pub(crate) use {cargo::Platform, host_compiler::HostCompiler, setup::Setup};
