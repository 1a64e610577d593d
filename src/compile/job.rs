//! A job: one source to compile, and the arguments that say how.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::paths::{self, PathMap};
use crate::config::{Options, UnitConfig, UnitKind};
use crate::hash::fingerprint;
use crate::plan::Targets;
use crate::sys::{doubled_before_quotes, files};

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub unit: String,
    /// Absolute, or relative to the package, where nvcc runs.
    pub source: PathBuf,
    /// The object or fatbin, in the unit's work folder.
    pub output: PathBuf,
    /// The build script's `OUT_DIR`, where generated sources and headers are.
    pub out_dir: PathBuf,
    /// The id that keeps this source's anonymous and static symbols apart from those of every other
    /// source in a program.
    pub module_id: String,
    pub output_kind: OutputKind,
    pub targets: Targets,
    /// A listed GPU gets PTX, so launches must be checked against the PTX as well as the SASS.
    pub serves_by_ptx: bool,
    /// The unit has `bindings`.
    pub reads_signatures: bool,
    /// The output is shipped prebuilt, so it must name no folder of this machine.
    pub is_shipped: bool,
    /// The package's and the unit's flags, include folders and defines.
    pub args: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutputKind {
    Object,
    /// An object whose device code still needs a device link.
    Relocatable,
    Fatbin,
}

impl OutputKind {
    pub fn of(unit: &UnitConfig) -> Self {
        match (unit.kind, unit.rdc) {
            (UnitKind::Module, _) => OutputKind::Fatbin,
            (UnitKind::Lib, true) => OutputKind::Relocatable,
            (UnitKind::Lib, false) => OutputKind::Object,
        }
    }
}

/// What the jobs of one unit share.
pub(crate) struct JobTemplate<'a> {
    pub package: &'a str,
    pub version: &'a str,
    pub package_dir: &'a Path,
    pub out_dir: &'a Path,
    pub work_dir: &'a Path,
    pub unit: &'a str,
    pub output_kind: OutputKind,
    pub targets: &'a Targets,
    pub serves_by_ptx: bool,
    pub reads_signatures: bool,
    /// The output is shipped prebuilt, so it must name no folder of this machine.
    pub is_shipped: bool,
    /// The package's options and the unit's.
    pub options: Options,
}

impl JobTemplate<'_> {
    pub fn jobs(mut self, sources: &[PathBuf]) -> Vec<Job> {
        let spelled = |path: &Path| {
            paths::spelling(&files::ordinary(path.to_owned()), self.package_dir, self.out_dir)
        };
        for folder in &mut self.options.include {
            // nvcc loses an include folder with an apostrophe, which the absolute path may have.
            if !spelled(&folder.value).to_string_lossy().contains('\'') {
                folder.value = spelled(&folder.value);
            }
        }
        let args = arguments(&self.options);
        let job = |source: PathBuf| Job {
            unit: self.unit.to_owned(),
            output: self.work_dir.join(self.output_name(&source)),
            out_dir: self.out_dir.to_owned(),
            module_id: self.module_id(&source),
            source,
            output_kind: self.output_kind,
            targets: self.targets.clone(),
            serves_by_ptx: self.serves_by_ptx,
            reads_signatures: self.reads_signatures,
            is_shipped: self.is_shipped,
            args: args.clone(),
        };
        sources.iter().map(|source| job(spelled(source))).collect()
    }

    fn portable(&self, source: &Path) -> String {
        PathMap::renaming(self.out_dir).portable(&source.to_string_lossy())
    }

    /// The output's file name. It has a hash of the source's path, because two sources may share a
    /// stem and the members of an archive have no folders.
    fn output_name(&self, source: &Path) -> String {
        let stem: String =
            source.file_stem().unwrap_or_default().to_string_lossy().chars().take(100).collect();
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let extension = if self.output_kind == OutputKind::Fatbin { "fatbin" } else { "o" };
        format!("{stem}-{:012x}.{extension}", fingerprint(self.portable(source).as_bytes()) >> 80)
    }

    /// A module id in the format of nvcc's own. nvcc hashes the absolute path, but this id is the
    /// same in every checkout.
    fn module_id(&self, source: &Path) -> String {
        // A program can hold two incompatible releases of one package.
        let series = self.version.split('.').enumerate().find(|(_, number)| *number != "0");
        let series =
            series.map(|(position, number)| format!("{position}.{number}")).unwrap_or_default();
        let hash = fingerprint(
            [self.package, &series, self.unit, &self.portable(source)].join("\n").as_bytes(),
        );
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("_{:08x}_{}_{name}_{:08x}", hash as u32, name.len(), (hash >> 32) as u32)
    }
}

impl Job {
    /// The arguments that make this kind of output, without the paths of the output and the source.
    pub fn nvcc_args(&self) -> Vec<OsString> {
        let phase: &[&str] = match self.output_kind {
            OutputKind::Object => &["-c"],
            OutputKind::Relocatable => &["-dc"],
            OutputKind::Fatbin if self.is_cuda_file() => &["-fatbin"],
            OutputKind::Fatbin => &["-fatbin", "-x", "cu"],
        };
        let targets = self.targets.gencode_flags().into_iter().map(OsString::from);
        phase.iter().map(OsString::from).chain(targets).chain(self.args.iter().cloned()).collect()
    }

    /// The source as an argument, which must not look like an option.
    pub fn source_arg(&self) -> PathBuf {
        if self.source.to_string_lossy().starts_with('-') {
            Path::new(".").join(&self.source)
        } else {
            self.source.clone()
        }
    }

    pub fn is_cuda_file(&self) -> bool {
        self.source.extension().is_some_and(|extension| extension == "cu")
    }

    /// The source as messages name it.
    pub fn name(&self) -> String {
        self.source.strip_prefix(&self.out_dir).unwrap_or(&self.source).display().to_string()
    }
}

/// nvcc's arguments for a unit's options.
fn arguments(options: &Options) -> Vec<OsString> {
    let mut args = vec!["-Wno-deprecated-gpu-targets".to_owned()];
    // Device code is always optimised. The host code is too, in every profile, so that a dev build
    // and a release build are the same work and can share it.
    if !options.sets_host_optimisation() {
        args.push("-O3".to_owned());
    }
    args.extend(options.include.iter().map(|folder| folder_option("-I", &folder.value)));
    args.extend(options.defines.iter().map(|define| format!("-D{}", escaped(&define.value))));
    args.extend(options.flags.iter().map(|flag| flag.value.clone()));
    args.into_iter().map(OsString::from).collect()
}

/// `-I` or `-L` with its folder. nvcc would split it at a comma, and takes no escape here.
pub(crate) fn folder_option(option: &str, folder: &Path) -> String {
    match &*folder.to_string_lossy() {
        "" => format!("{option}."),
        text if text.contains(',') => format!("{option}\"{text}\""),
        text => format!("{option}{text}"),
    }
}

/// nvcc reads a define as a list, split at commas and grouped by quotes, with `\` as its escape.
fn escaped(value: &str) -> String {
    // nvcc quotes it for cl.exe, and escapes the quotes in it but not the backslashes.
    let value = if cfg!(windows) { doubled_before_quotes(value) } else { value.to_owned() };
    value
        .chars()
        .flat_map(|c| matches!(c, ',' | '\'' | '"' | '\\').then_some('\\').into_iter().chain([c]))
        .collect()
}
