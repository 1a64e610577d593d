//! Build CUDA for many GPUs from `build.rs`, and prove that each one is covered.

#[cfg(any(feature = "build", feature = "driver"))]
mod arch;
#[cfg(feature = "build")]
mod build;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "build")]
mod config;
#[cfg(any(feature = "build", feature = "driver"))]
mod coverage;
#[cfg(feature = "driver")]
mod driver;
#[cfg(any(feature = "build", feature = "driver"))]
mod error;
#[cfg(feature = "build")]
mod fingerprint;
#[cfg(all(feature = "cli", any(fuzzing, test)))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(any(feature = "build", feature = "driver"))]
mod gpu;
#[cfg(feature = "build")]
mod host;
#[cfg(feature = "build")]
mod plan;
#[cfg(feature = "build")]
mod read;
#[cfg(any(feature = "build", feature = "driver"))]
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
#[cfg(feature = "driver")]
pub use driver::GpuError;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub use driver::check_gpus as __check_gpus;
#[cfg(feature = "build")]
pub use error::Error;
#[cfg(feature = "build")]
#[doc(hidden)]
pub use verify::linked::assert_covered as __assert_covered;
