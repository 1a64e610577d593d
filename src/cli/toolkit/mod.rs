//! `cargo fatbin toolkit`.

use super::Outcome;
use crate::error::Result;
use crate::host::Host;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(command: Command, _: &Host) -> Result<Outcome> {
    match command {}
}
