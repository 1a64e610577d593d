//! What runs in a build script: plan, compile, read back, and tell Cargo.

mod api;
mod archive;
mod assemble;
mod cargo;
mod compile;
mod compiler;
mod device_link;
mod diagnose;
mod directives;
mod files;
mod generate;
mod host_compiler;
mod job;
mod jobs;
mod link;
mod outputs;
mod placeholders;
mod read_back;
mod run;
mod session;
mod setup;

pub use api::{Build, Plan, Unit, build};
#[cfg(feature = "cli")]
pub(crate) use {cargo::Platform, host_compiler::HostCompiler, setup::Setup};
