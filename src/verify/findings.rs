//! What the checks of a build find. They all run before the build stops, so that it reports every failure.

use crate::config::Allowance;
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub errors: Vec<Error>,
    /// What may go wrong in the code. The build record keeps these, because Cargo hides a dependency's
    /// warnings and `cargo fatbin verify` repeats them.
    pub warnings: Vec<String>,
    /// Warnings about this build or this machine, such as that a check could not be made. The record
    /// leaves them out.
    pub notices: Vec<String>,
    /// The units whose files are damaged or lack code that was planned.
    pub faulty_units: Vec<String>,
}

impl Findings {
    /// Adds an error, or only a warning if the manifest allows it.
    pub fn refuse_unless_allowed(
        &mut self,
        error: Error,
        allowance: Allowance,
        allowed: &[Allowance],
    ) {
        if allowed.contains(&allowance) {
            self.warnings.push(error.into_warning());
        } else {
            self.errors.push(error.help(format!(
                "or, if that can never happen in this program, set `allow = [\"{}\"]`",
                allowance.name()
            )));
        }
    }

    /// Fails with all the errors so far, if there are any.
    pub fn stop_on_errors(&mut self) -> Result<()> {
        Error::all(std::mem::take(&mut self.errors)).map_or(Ok(()), Err)
    }
}
