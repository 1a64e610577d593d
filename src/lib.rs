//! Build CUDA for many GPUs from `build.rs`, and prove that each one is covered.

mod arch;
#[cfg(feature = "build")]
mod build;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "build")]
mod config;
mod coverage;
mod error;
#[cfg(feature = "build")]
mod fingerprint;
#[cfg(any(feature = "build", feature = "driver"))]
mod gpu;
#[cfg(feature = "build")]
mod host;
#[cfg(feature = "build")]
mod plan;
#[cfg(feature = "build")]
mod read;
mod record;
#[cfg(feature = "build")]
mod request;
#[cfg(feature = "build")]
mod toolkit;
#[cfg(feature = "build")]
mod verify;

#[cfg(feature = "build")]
pub use build::{Build, Plan, Unit, build};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __cli_main;
pub use error::Error;
