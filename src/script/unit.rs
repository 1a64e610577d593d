//! A library or module, as a build script adds to it.

use std::path::Path;

use crate::config::{Config, Given, UnitConfig, UnitKind};
use crate::error::{Origin, Result};

/// One library or module, from [`Build::lib`](super::Build::lib) or
/// [`Build::module`](super::Build::module). What is given here is added to the manifest's table of
/// the same name, if there is one.
#[derive(Clone, Debug)]
pub struct Unit {
    kind: UnitKind,
    name: String,
    pub(super) given: Given,
    is_enabled: bool,
}

impl Unit {
    pub(super) fn new(kind: UnitKind, name: &str) -> Self {
        Unit { kind, name: name.to_owned(), given: Given::default(), is_enabled: true }
    }

    pub(super) fn is(&self, kind: UnitKind, name: &str) -> bool {
        self.kind == kind && self.name == name
    }

    pub(super) fn add_to(&self, config: &mut Config) -> Result<()> {
        let index = config.units.iter().position(|unit| self.is(unit.kind, unit.name()));
        let index = index.unwrap_or_else(|| {
            config
                .units
                .push(UnitConfig::new(self.kind, Origin::BuildScript.of(self.name.clone())));
            config.units.len() - 1
        });
        config.units[index].is_enabled = self.is_enabled;
        config.units[index].add(&self.given)
    }

    /// Adds a source, or a glob. A relative path starts from the folder of Cargo.toml.
    pub fn source(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.sources([path])
    }

    /// Adds sources, or globs.
    pub fn sources(&mut self, list: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.given.paths("sources", list);
        self
    }

    /// Leaves these paths or globs out of the sources.
    pub fn exclude(&mut self, list: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.given.paths("exclude", list);
        self
    }

    /// Adds sources that are compiled in place of the unit when it is optional and skipped.
    pub fn fallback_sources(
        &mut self,
        list: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> &mut Self {
        self.given.paths("fallback-sources", list);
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

    /// Adds a cfg that is set when the unit is built from its own sources. It is always declared.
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

    /// Requires that every listed GPU from `min_arch` up can launch each kernel that matches a name or a
    /// glob, with this many `threads` in a block and `shared` bytes of dynamic shared memory. Each of
    /// the three may be `None`.
    pub fn launch<'a>(
        &mut self,
        pattern: &str,
        threads: impl Into<Option<u32>>,
        shared: impl Into<Option<u32>>,
        min_arch: impl Into<Option<&'a str>>,
    ) -> &mut Self {
        let sizes = [threads.into(), shared.into()].map(|size| size.map(|it| it.to_string()));
        let values = [sizes[0].as_deref(), sizes[1].as_deref(), min_arch.into()];
        let entries = ["threads", "shared", "min-arch"].into_iter().zip(values);
        let entries = Vec::from_iter(entries.filter_map(|(key, value)| Some((key, value?))));
        self.given.named_table("launch", pattern, &entries);
        self
    }

    /// With `true`, a library gets separate compilation and a device link.
    pub fn rdc(&mut self, rdc: bool) -> &mut Self {
        self.given.flag("rdc", rdc);
        self
    }

    /// The folder of the package in which the unit ships compiled. `cargo fatbin prebuild` fills it.
    pub fn prebuilt(&mut self, folder: &str) -> &mut Self {
        self.given.text("prebuilt", folder);
        self
    }

    /// Like [`prebuilt`](Self::prebuilt), but the folder holds only an index, and builds download
    /// the files from `url`. In the URL, `{version}` stands for the package's version.
    pub fn prebuilt_at(&mut self, folder: &str, url: &str) -> &mut Self {
        self.given.table("prebuilt", &[("dir", folder), ("url", url)]);
        self
    }

    /// The Rust file of the package that declares the unit's kernels or functions. `cargo fatbin bindings`
    /// writes it, and the build fails when it no longer matches.
    pub fn bindings(&mut self, file: &str) -> &mut Self {
        self.given.text("bindings", file);
        self
    }

    /// With `false`, leaves the unit out and its cfgs unset.
    pub fn enabled(&mut self, enabled: bool) -> &mut Self {
        self.is_enabled = enabled;
        self
    }
}
