//! A library or module, as a build script adds to it.

use std::path::Path;

use crate::config::{Config, UnitConfig, UnitKind, from_code};

/// One library or module, from [`Build::lib`](super::Build::lib) or
/// [`Build::module`](super::Build::module). What is given here is added to the manifest's table of
/// the same name, if there is one.
#[derive(Debug)]
pub struct Unit {
    additions: UnitConfig,
}

impl Unit {
    pub(super) fn new(kind: UnitKind, name: &str) -> Self {
        Unit { additions: UnitConfig::new(kind, from_code(name.to_owned())) }
    }

    pub(super) fn is(&self, kind: UnitKind, name: &str) -> bool {
        self.additions.kind == kind && self.additions.name() == name
    }

    pub(super) fn add_to(&self, config: &mut Config) {
        match config.units.iter_mut().find(|unit| self.is(unit.kind, unit.name())) {
            Some(unit) => {
                unit.sources.extend_from_slice(&self.additions.sources);
                unit.options.extend(&self.additions.options);
                unit.is_enabled &= self.additions.is_enabled;
            }
            None => config.units.push(self.additions.clone()),
        }
    }

    /// Adds a source, or a glob. A relative path starts from the folder of Cargo.toml.
    pub fn source(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.additions.sources.push(from_code(path.as_ref().to_owned()));
        self
    }

    /// Adds a folder in which to look for headers.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.additions.options.add_include(folder.as_ref());
        self
    }

    /// Defines a macro, with a value or with `None`.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.additions.options.add_define(name, value.into());
        self
    }

    /// Adds one argument for nvcc.
    pub fn flag(&mut self, flag: impl AsRef<str>) -> &mut Self {
        self.additions.options.add_flag(flag.as_ref());
        self
    }

    /// With `false`, leaves the unit out and its cfg unset: for one that belongs to a Cargo feature.
    pub fn enabled(&mut self, enabled: bool) -> &mut Self {
        self.additions.is_enabled = enabled;
        self
    }
}
