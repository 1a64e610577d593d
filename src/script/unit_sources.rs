//! A unit's source files, the names of its outputs, and which of the sources are to be built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::generate::constant_name;
use super::planner::Planner;
use crate::config::{Sources, UnitConfig, UnitKind, is_built_already};
use crate::error::{Code, Error, Result};
use crate::plan::{Targets, UnitPlan};
use crate::verify::{Findings, UnitFile, UnitFiles};

/// A unit that is switched on, with its files found.
pub(super) struct UnitSources<'a> {
    pub config: &'a UnitConfig,
    pub sources: Vec<PathBuf>,
    fallback: Vec<PathBuf>,
    /// Relative to `OUT_DIR`.
    pub outputs: Vec<String>,
}

/// The sources that a build uses for a unit: the unit's own, or its fallback.
pub(super) struct Chosen<'a> {
    pub config: &'a UnitConfig,
    pub plan: UnitPlan,
    pub sources: &'a [PathBuf],
    /// Relative to `OUT_DIR`.
    pub outputs: Vec<String>,
    pub is_fallback: bool,
}

impl<'a> UnitSources<'a> {
    pub fn find(context: &Context, unit: &'a UnitConfig, findings: &mut Findings) -> Result<Self> {
        let package_dir = &context.config.package_dir;
        let Sources { files: sources, fallback, folders, warnings } =
            Sources::find(unit, package_dir)?;
        findings.warnings.extend(warnings);
        for source in sources.iter().chain(&fallback) {
            context.env.watch(&package_dir.join(source));
        }
        for folder in &folders {
            if !context.watch_folder(folder) {
                findings.notices.push(format!(
                    "a new source for {unit} will go unnoticed until something else changes, because Cargo cannot \
                     watch a folder that holds the target folder; move the sources into a folder of their own"
                ));
            }
        }
        Ok(UnitSources { config: unit, outputs: output_names(unit, &sources)?, sources, fallback })
    }

    pub fn needs_compiler(&self) -> bool {
        !self.sources.iter().chain(&self.fallback).all(|source| is_built_already(source))
    }

    /// The unit itself if the list and the toolkit allow it, else its fallback if it has one.
    pub fn choose(&self, planner: &Planner) -> Result<Option<Chosen<'_>>> {
        let (config, plan) = (self.config, planner.unit(self.config)?);
        let is_fallback = plan.is_none();
        let sources = if is_fallback { &self.fallback } else { &self.sources };
        let mut plan = plan.unwrap_or_else(|| planner.plan.whole(config.name()));
        if sources.iter().all(|source| is_built_already(source)) {
            plan.targets = Targets::default();
        }
        let outputs = output_names(config, sources)?;
        Ok((!sources.is_empty()).then_some(Chosen { config, plan, sources, outputs, is_fallback }))
    }
}

impl Chosen<'_> {
    /// The unit as the verification takes it.
    pub fn with_files(&self, context: &Context, files: Vec<UnitFile>) -> UnitFiles {
        let config = &context.config;
        // Fallback sources need not have the unit's kernels, so `require-kernels` and `launch` do
        // not apply.
        let request = (!self.is_fallback).then_some(&self.config.request);
        UnitFiles {
            required_kernels: request.map(|it| it.required_kernels.clone()).unwrap_or_default(),
            launches: request.map(|it| it.launches.clone()).unwrap_or_default(),
            is_fallback: self.is_fallback,
            is_linked_at_run_time: config.options_of(self.config).leaves_functions_undefined(),
            ..UnitFiles::new(self.plan.clone(), files)
        }
    }
}

/// The paths of a unit's outputs, relative to `OUT_DIR`: one archive, or one fatbin for each
/// source.
fn output_names(unit: &UnitConfig, sources: &[PathBuf]) -> Result<Vec<String>> {
    let name = unit.name();
    if unit.kind == UnitKind::Lib {
        return Ok(vec![format!("lib{name}.a")]);
    }
    let mut taken: BTreeMap<String, &Path> = BTreeMap::new();
    let mut files = Vec::new();
    for source in sources {
        let stem = source.file_stem().unwrap_or_default().to_string_lossy();
        if let Some(other) = taken.insert(constant_name(&stem), source) {
            let what = format!(
                "`{}` and `{}` would have the same name in {unit}",
                other.display(),
                source.display()
            );
            return Err(Error::new(Code::ConfigInvalid, what)
                .at(&unit.request.name.origin)
                .help("rename one of them, or give it a module of its own"));
        }
        files.push(format!("{name}/{stem}.fatbin"));
    }
    Ok(files)
}
