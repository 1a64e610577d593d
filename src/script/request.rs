//! How `cargo fatbin prebuild` and `cargo fatbin bindings` talk to a build script. The command names a
//! temporary folder in a variable, and the script leaves its answer there:
//!
//! ```text
//! check              from the command, for `prebuild --check`
//! uploads            from the command, if it has a use for the files of a unit with a `url`
//! bindings           from the command, if it wants bindings and not prebuilt files
//! failure            the error of a build, since the script may go on after one
//! units/NAME/        for `prebuild`: the index and its files, unless the script has switched the unit off
//!   folder           where they belong, from the package
//!   staleness        why the files that are there now cannot be used, if they cannot
//! units/NAME/        for `bindings`
//!   path, kind       where the bindings belong, and whether the unit is a library or a module
//!   listing          its signatures
//!   unread           the sources whose signatures cannot be read
//! ```

use std::path::{Path, PathBuf};

use super::cargo::Cargo;
use super::directives::Directive;
use super::output::Output;
use crate::config::UnitConfig;
use crate::error::Error;
use crate::hash::fingerprint;
use crate::sys::{Env, real_path};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// Each package has a variable of its own, so that Cargo runs no other script again.
    pub variable: String,
    pub dir: PathBuf,
}

impl Request {
    pub const CHECK: &str = "check";
    pub const FAILURE: &str = "failure";
    pub const UPLOADS: &str = "uploads";
    pub const FOLDER: &str = "folder";
    pub const STALENESS: &str = "staleness";
    pub const BINDINGS: &str = "bindings";
    pub const UNITS: &str = "units";
    pub const PATH: &str = "path";
    pub const KIND: &str = "kind";
    pub const LISTING: &str = "listing";
    pub const UNREAD: &str = "unread";

    pub fn variable_for(manifest: &Path) -> String {
        let package = real_path(&manifest.with_file_name("")).unwrap_or_default();
        format!(
            "FATBIN_PREBUILD_{:016X}",
            fingerprint(package.as_os_str().as_encoded_bytes()) as u64
        )
    }

    pub(super) fn read(env: &Env, cargo: &Cargo) -> Option<Self> {
        let variable = Request::variable_for(&cargo.manifest);
        Some(Request { dir: env.var(&variable)?.into(), variable })
    }

    pub(super) fn wants_bindings(&self) -> bool {
        self.dir.join(Request::BINDINGS).exists()
    }

    pub(super) fn is_check(&self) -> bool {
        self.dir.join(Request::CHECK).exists()
    }

    pub(super) fn takes_uploads(&self) -> bool {
        self.dir.join(Request::UPLOADS).exists()
    }

    pub(super) fn unit_dir(&self, unit: &UnitConfig) -> PathBuf {
        self.dir.join(Request::UNITS).join(unit.name())
    }

    pub(super) fn answer(self, failure: Option<&Error>, output: &mut Output) {
        if let Some(error) = failure {
            output.answer.push((self.dir.join(Request::FAILURE), error.to_string().into_bytes()));
        }
        output.directives.push(Directive::Answered(self.variable));
    }
}
