//! The GPUs and the driver of this machine.
//!
//! `library` is all that the `driver` feature has, and needs none of the build-time dependencies.

#[cfg(feature = "build")]
mod isolated;
pub(crate) mod library;
#[cfg(feature = "build")]
mod machine;
#[cfg(feature = "build")]
pub(crate) mod smi;
#[cfg(all(test, unix, feature = "build"))]
mod tests;

#[cfg(feature = "build")]
pub(crate) use machine::{Machine, parse_driver};

use crate::arch::Capability;

/// One card. A machine with two identical cards has two of these values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    pub capability: Capability,
    pub name: Option<String>,
}
