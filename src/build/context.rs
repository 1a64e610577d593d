//! What every part of one compilation shares, and the ways in which a part can end it.

use super::diagnose::Failed;
use super::inputs::Checker;
use super::session::Session;
use super::timings::Timings;
use crate::error::Error;

pub(super) struct Context<'a> {
    pub session: &'a Session,
    pub checker: Checker<'a>,
    pub timings: Timings,
}

/// Why a source was not compiled.
pub(super) enum Stopped {
    Compiler(Failed),
    Other(Error),
}

impl From<Error> for Stopped {
    fn from(error: Error) -> Self {
        Stopped::Other(error)
    }
}
