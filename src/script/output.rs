//! The files that one call of the builder must write, and the directives that it must print.
//! `Session::publish` does both.

use std::path::PathBuf;

use super::context::Context;
use super::directives::Directive;
use super::unit_sources::UnitSources;
use super::{generate, guards};
use crate::config::{UnitConfig, UnitKind};
use crate::coverage::Scope;
use crate::plan::{Targets, UnitPlan};
use crate::record::{GpuList, Record};
use crate::verify::{Findings, Provenance, UnitFile, UnitFiles};

/// An archive with no member, so that a call into the library fails to link.
const EMPTY_ARCHIVE: &str = "!<arch>\n";

#[derive(Default)]
pub(super) struct Output {
    /// One for each unit of the configuration. `None` for a call that builds no units, such as `plan`.
    pub units: Option<Vec<UnitOutput>>,
    pub record: Option<Record>,
    /// What the other crates of the package's programs must serve.
    pub required: GpuList,
    pub directives: Vec<Directive>,
    pub findings: Findings,
    /// What `cargo fatbin prebuild` or `bindings` has asked for, by absolute path.
    pub answer: Vec<(PathBuf, Vec<u8>)>,
}

pub(super) struct UnitOutput {
    pub name: String,
    /// The unit's files. The list is empty if the unit was not built.
    pub files: Vec<UnitFile>,
    /// Its module in the generated Rust.
    pub rust: String,
    /// The files were made from the unit's `fallback-sources`.
    pub is_fallback: bool,
}

impl Output {
    /// Adds the units that have passed their checks, and the record that describes them. The
    /// generated code says that every other unit runs on no GPU. `missing` says why the files are
    /// placeholders, if they are.
    pub fn add_units(
        &mut self,
        context: &Context,
        mut built: Vec<UnitFiles>,
        mut record: Record,
        missing: Option<&str>,
    ) {
        self.declare(&context.config.units);
        let (mut units, listed) = (Vec::new(), record.list.gpus.clone());
        for config in &context.config.units {
            let name = config.name().to_owned();
            let Some(unit) = built.extract_if(.., |unit| unit.plan.name == name).next() else {
                units.push(UnitOutput::absent(config));
                continue;
            };
            let recorded =
                record.units.iter_mut().find(|recorded| recorded.name == name).map(|recorded| {
                    recorded.unbuilt = config.request.unbuilt(&recorded.scope);
                    &*recorded
                });
            // A skipped library must not seem to run because its fallback does. A module's fallback
            // files are loaded directly, so they report their own coverage.
            let containers = match recorded {
                Some(_) if unit.is_fallback && config.kind == UnitKind::Lib => &[][..],
                Some(recorded) => &recorded.containers,
                None => &[],
            };
            let calls = recorded.map_or(&[][..], |recorded| &recorded.driver_functions);
            let rust = generate::module(config, &unit.files, containers, calls, &listed, missing);
            if !unit.is_fallback {
                self.directives.push(Directive::UnitBuilt(name.clone()));
                self.directives.extend(config.cfgs.iter().cloned().map(Directive::Cfg));
            }
            units.push(UnitOutput { name, files: unit.files, rust, is_fallback: unit.is_fallback });
        }
        self.units = Some(units);
        record.placeholders = missing.is_some();
        self.set_record(context, record);
    }

    /// Adds placeholder files for the units. They are enough for `cargo check` and rustdoc, and
    /// cannot be mistaken for device code.
    pub fn add_placeholders(&mut self, context: &Context, units: &[UnitSources<'_>], reason: &str) {
        let placeholder = |UnitSources { config, outputs, .. }: &UnitSources<'_>| {
            let contents = if config.kind == UnitKind::Lib { EMPTY_ARCHIVE } else { reason };
            let file = |path: &String| {
                UnitFile::new(path, contents.into(), Vec::new(), Provenance::Placeholder)
            };
            let (name, targets) = (config.name().to_owned(), Targets::default());
            UnitFiles::new(
                UnitPlan { name, targets, scope: Scope::Every, optional: false },
                outputs.iter().map(file).collect(),
            )
        };
        self.add_units(
            context,
            units.iter().map(placeholder).collect(),
            Record::default(),
            Some(reason),
        );
    }

    pub fn set_record(&mut self, context: &Context, mut record: Record) {
        record.package.clone_from(&context.cargo.package);
        record.allowed = context.config.allow.iter().map(|word| word.name().to_owned()).collect();
        record.warnings.clone_from(&self.findings.warnings);
        self.required = guards::binding(context, &record, &mut self.findings);
        self.record = Some(record);
    }

    /// Discards the results after a failure, which the script may ignore. Nothing is linked, and
    /// the generated code says that no unit runs on any GPU, whatever an earlier run wrote.
    pub fn abandon(&mut self, units: &[UnitConfig]) {
        *self = Output { findings: std::mem::take(&mut self.findings), ..Output::default() };
        self.declare(units);
        self.units = Some(units.iter().map(UnitOutput::absent).collect());
    }

    /// Declares every cfg that these units can set, whether or not they are built.
    fn declare(&mut self, units: &[UnitConfig]) {
        let names = units.iter().map(|unit| unit.name().to_owned());
        self.directives.push(Directive::DeclareUnits(names.collect()));
        self.directives
            .extend(units.iter().flat_map(|unit| unit.cfgs.clone()).map(Directive::DeclareCfg));
    }
}

impl UnitOutput {
    fn absent(config: &UnitConfig) -> Self {
        let rust = generate::module(config, &[], &[], &[], &[], None);
        UnitOutput { name: config.name().to_owned(), files: Vec::new(), rust, is_fallback: false }
    }
}
