//! Build CUDA for many GPUs from `build.rs`, and prove that each one is covered.
//!
//! The [tutorial](manual::tutorial) goes from `cargo new` to a running kernel. In short, you list the GPU
//! architectures and the sources in Cargo.toml:
//!
//! ```toml
//! [build-dependencies]
//! fatbin = { path = "../fatbin" }
//!
//! [package.metadata.cuda]
//! archs = ["75", "80", "90", "120"]
//!
//! [package.metadata.cuda.libs.kernels]
//! sources = ["cuda/*.cu"]
//! ```
//!
//! and call [`build()`] from `main` in build.rs:
//!
//! ```no_run
//! # #[cfg(feature = "build")]
//! fatbin::build();
//! ```
//!
//! That compiles machine code for each architecture, and portable code for the GPUs between and after
//! them. It reads the result back, and links it. If a GPU that was asked for would have no code, the
//! build fails with the cause and the fix. [Concepts](manual::concepts) explains those kinds of code,
//! and [Manifest keys](manual::keys) lists all that the table can say.
//!
//! | To | Use |
//! |---|---|
//! | Add generated sources or computed flags, or do without the table | [`Build`] |
//! | Keep a `cc` or CMake build, and have it verified | [`Plan`] |
//! | Check the linked program in a test | [`assert_covered!`] |
//! | Check the user's GPUs when the program starts | `check_gpus!`, with the `driver` feature |
//!
//! # Features
//!
//! - `build` (default): all that runs in a build script.
//! - `driver`: the check at start-up. It needs none of `build`'s dependencies.
//! - `cli`: the `cargo fatbin` command.

// A feature gates a module, a re-export or an optional dependency, and never a single item. So the
// library alone leaves some items unused. Clippy with all features still finds what nothing uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod arch;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "build")]
mod compile;
#[cfg(feature = "build")]
mod config;
mod coverage;
mod error;
#[cfg(all(feature = "cli", any(fuzzing, test)))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(any(feature = "build", feature = "driver"))]
mod gpu;
#[cfg(feature = "build")]
mod guard;
#[cfg(feature = "build")]
mod hash;
#[cfg(feature = "build")]
mod link;
// tests/contract builds the examples of these pages, which are whole packages and no doctests.
#[cfg(all(doc, not(doctest)))]
pub mod manual;
#[cfg(feature = "build")]
mod plan;
#[cfg(feature = "build")]
mod read;
mod record;
#[cfg(feature = "build")]
mod script;
#[cfg(feature = "driver")]
mod startup;
#[cfg(feature = "build")]
mod sys;
#[cfg(feature = "build")]
mod toolkit;
#[cfg(feature = "build")]
mod verify;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __cli_main;
#[cfg(feature = "build")]
pub use error::Error;
#[cfg(feature = "build")]
pub use script::{Build, Built, Plan, Unit, build};
#[cfg(feature = "driver")]
pub use startup::GpuError;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub use startup::check_gpus as __check_gpus;
#[cfg(feature = "build")]
#[doc(hidden)]
pub use verify::assert_covered as __assert_covered;
