//! A library or module, as a build script adds to it.

use std::path::{Path, PathBuf};

use crate::config::{Config, Given, UnitConfig, UnitKind, from_code};
use crate::error::{Result, Sourced};

/// One library or module, from [`Build::lib`](super::Build::lib) or
/// [`Build::module`](super::Build::module). What is given here is added to the manifest's table of
/// the same name, if there is one.
#[derive(Clone, Debug)]
pub struct Unit {
    pub(super) additions: UnitConfig,
    given: Given,
}

fn paths(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
) -> impl Iterator<Item = Sourced<PathBuf>> {
    paths.into_iter().map(|path| from_code(path.as_ref().to_owned()))
}

impl Unit {
    pub(super) fn new(kind: UnitKind, name: &str) -> Self {
        Unit {
            additions: UnitConfig::new(kind, from_code(name.to_owned())),
            given: Given::default(),
        }
    }

    pub(super) fn is(&self, kind: UnitKind, name: &str) -> bool {
        self.additions.kind == kind && self.additions.name() == name
    }

    pub(super) fn add_to(&self, config: &mut Config) -> Result<()> {
        let Unit { additions, given } = self;
        let index = config.units.iter().position(|unit| self.is(unit.kind, unit.name()));
        let index = index.unwrap_or_else(|| {
            config.units.push(UnitConfig::new(additions.kind, additions.request.name.clone()));
            config.units.len() - 1
        });
        config.units[index].add(additions, given)
    }

    /// Adds a source, or a glob. A relative path starts from the folder of Cargo.toml.
    pub fn source(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.sources([path])
    }

    /// Adds sources, or globs.
    pub fn sources(&mut self, list: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.additions.sources.extend(paths(list));
        self
    }

    /// Leaves these paths or globs out of the sources.
    pub fn exclude(&mut self, list: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.additions.exclude.extend(paths(list));
        self
    }

    /// Adds sources that are compiled in place of the unit when it is optional and skipped.
    pub fn fallback_sources(
        &mut self,
        list: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> &mut Self {
        self.additions.fallback_sources.extend(paths(list));
        self
    }

    /// Exempts the GPUs below this one, such as `"80"`.
    pub fn min_arch(&mut self, floor: &str) -> &mut Self {
        self.given.text("min-arch", floor);
        self
    }

    /// The targets that the unit is written for, such as `["90a"]`. Other GPUs are exempt.
    pub fn only(&mut self, archs: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.given.list("only", archs);
        self
    }

    /// A requirement that the chosen nvcc must meet, such as `">=12.8"`.
    pub fn toolkit(&mut self, requirement: &str) -> &mut Self {
        self.given.text("toolkit", requirement);
        self
    }

    /// With `true`, the unit is skipped when the list or the toolkit rules it out.
    pub fn optional(&mut self, optional: bool) -> &mut Self {
        self.given.flag("optional", optional);
        self
    }

    /// Adds a cfg that is always declared, and set when the unit itself is built.
    pub fn cfg(&mut self, name: &str) -> &mut Self {
        self.given.text("cfg", name);
        self
    }

    /// Adds Cargo features without which the unit is not built.
    pub fn required_features(
        &mut self,
        features: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> &mut Self {
        self.given.list("required-features", features);
        self
    }

    /// Requires that every GPU from `floor` up gets each kernel that matches a name or a glob.
    pub fn require_kernels(&mut self, pattern: &str, floor: &str) -> &mut Self {
        self.given.table("require-kernels", &[(pattern, floor)]);
        self
    }

    /// With `true`, a library gets separate compilation and a device link.
    pub fn rdc(&mut self, rdc: bool) -> &mut Self {
        self.given.flag("rdc", rdc);
        self
    }

    /// With `false`, leaves the unit out and its cfgs unset.
    pub fn enabled(&mut self, enabled: bool) -> &mut Self {
        self.additions.is_enabled = enabled;
        self
    }
}
