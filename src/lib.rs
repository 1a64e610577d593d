//! Build CUDA for many GPUs from `build.rs`, and prove that each one is covered.
#![allow(dead_code, unused_imports)]

mod arch;
#[cfg(feature = "cli")]
mod cli;
mod coverage;
mod error;
#[cfg(any(feature = "build", feature = "driver"))]
mod gpu;
#[cfg(feature = "build")]
mod host;
#[cfg(feature = "build")]
mod read;
#[cfg(feature = "build")]
mod toolkit;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __cli_main;
pub use error::Error;
