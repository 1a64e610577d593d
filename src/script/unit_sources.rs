//! A unit's source files, and which of them are to be built.

use std::path::{Path, PathBuf};

use super::cargo::Cargo;
use super::{directives, outputs};
use crate::config::{Config, Sources, UnitConfig};
use crate::error::Result;
use crate::plan::{PackagePlan, UnitPlan};
use crate::sys::{Env, files};

/// A unit with its files found. One that is switched off has none.
pub(super) struct UnitSources<'a> {
    pub config: &'a UnitConfig,
    pub sources: Vec<PathBuf>,
    fallback: Vec<PathBuf>,
    /// Relative to `OUT_DIR`.
    pub outputs: Vec<String>,
}

/// What is to be built under a unit's name.
pub(super) struct Chosen<'a> {
    pub config: &'a UnitConfig,
    pub plan: UnitPlan,
    pub sources: &'a [PathBuf],
    /// Relative to `OUT_DIR`.
    pub outputs: Vec<String>,
    pub is_fallback: bool,
}

impl<'a> UnitSources<'a> {
    pub fn find(env: &Env, cargo: &Cargo, config: &Config, unit: &'a UnitConfig) -> Result<Self> {
        if !unit.is_enabled {
            return Ok(UnitSources {
                config: unit,
                sources: Vec::new(),
                fallback: Vec::new(),
                outputs: Vec::new(),
            });
        }
        let Sources { files: sources, fallback, folders, warnings } =
            Sources::find(unit, &config.package_dir)?;
        directives::suspect(warnings);
        for source in sources.iter().chain(&fallback) {
            env.watch(&config.package_dir.join(source));
        }
        for folder in &folders {
            if !watch_folder(env, cargo, &config.package_dir.join(folder)) {
                directives::warn(&format!(
                    "a new source for {unit} will go unnoticed until something else changes, because Cargo cannot \
                     watch a folder that holds the target folder; move the sources into a folder of their own"
                ));
            }
        }
        Ok(UnitSources {
            config: unit,
            outputs: outputs::names(unit, &sources)?,
            sources,
            fallback,
        })
    }

    /// The sources as messages and the build record name them.
    pub fn names(&self, cargo: &Cargo) -> Vec<String> {
        self.sources
            .iter()
            .map(|source| {
                source.strip_prefix(&cargo.out_dir).unwrap_or(source).display().to_string()
            })
            .collect()
    }

    /// The unit itself if it has a plan, else its fallback if it has one.
    pub fn choose(
        &self,
        plan: Option<&UnitPlan>,
        package: &PackagePlan,
    ) -> Result<Option<Chosen<'_>>> {
        let (config, is_fallback) = (self.config, plan.is_none());
        let sources = if is_fallback { &self.fallback } else { &self.sources };
        let plan = plan.cloned().unwrap_or_else(|| package.whole(config.name()));
        let outputs = outputs::names(config, sources)?;
        Ok((!sources.is_empty()).then_some(Chosen { config, plan, sources, outputs, is_fallback }))
    }
}

/// Says whether the folder could be watched.
pub(super) fn watch_folder(env: &Env, cargo: &Cargo, folder: &Path) -> bool {
    let holds_output = files::holds(folder, &cargo.out_dir);
    if !holds_output {
        env.watch(folder);
    }
    !holds_output
}
