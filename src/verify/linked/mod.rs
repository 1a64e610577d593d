//! Judging finished files: executables, libraries, and whatever else holds containers.
//!
//! A [`Binary`] is read into a [`Survey`], which is assessed for one [`Target`] at a time. A
//! [`Ledger`] of build records says which containers are ours.

mod assessment;
mod binary;
mod fault;
#[cfg(feature = "cli")]
mod kernels;
mod ledger;
mod piece;
mod survey;
mod test_check;

pub use test_check::assert_covered;
#[cfg(feature = "cli")]
pub(crate) use {
    assessment::{Assessment, Case, Rating},
    binary::Binary,
    fault::Cause,
    kernels::{holds_kernel, missing_kernels, require_kernel},
    ledger::{Built, Ledger, Loss, Promise},
    piece::{Choice, Way},
    survey::{Survey, Target, in_parallel},
};
