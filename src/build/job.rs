//! One source to compile, and the arguments that say how.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::arch::Arch;
use crate::config::{Options, UnitConfig, UnitKind};
use crate::fingerprint::fingerprint;
use crate::plan::Targets;

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub unit: String,
    /// Absolute, or relative to the package, where nvcc runs.
    pub source: PathBuf,
    /// In the unit's work folder.
    pub output: PathBuf,
    pub product: Product,
    pub targets: Targets,
    /// Plain archs of one generation take their SASS from the PTX of the lowest.
    pub shares_ptx: bool,
    /// The package's and the unit's flags, include folders and defines.
    pub args: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Product {
    Object,
    /// An object whose device code still needs a device link.
    Relocatable,
    Fatbin,
}

impl Product {
    pub fn of(unit: &UnitConfig) -> Self {
        match (unit.kind, unit.rdc) {
            (UnitKind::Module, _) => Product::Fatbin,
            (UnitKind::Lib, true) => Product::Relocatable,
            (UnitKind::Lib, false) => Product::Object,
        }
    }
}

impl Job {
    /// The arguments that make this product, up to but without the output and the source.
    pub fn nvcc_args(&self) -> Vec<OsString> {
        let phase: &[&str] = match self.product {
            Product::Object => &["-c"],
            Product::Relocatable => &["-dc"],
            Product::Fatbin if self.is_cuda_file() => &["-fatbin"],
            Product::Fatbin => &["-fatbin", "-x", "cu"],
        };
        let targets = self.gencode_flags().into_iter().map(OsString::from);
        phase.iter().map(OsString::from).chain(targets).chain(self.args.iter().cloned()).collect()
    }

    fn gencode_flags(&self) -> Vec<String> {
        if !self.shares_ptx {
            return self.targets.gencode_flags();
        }
        let Targets { sass, ptx } = &self.targets;
        let from_lowest = |arch: &Arch| {
            let is_kin = |other: &&Arch| {
                arch.is_plain()
                    && other.is_plain()
                    && other.capability.major() == arch.capability.major()
            };
            let lowest = sass.iter().find(is_kin).unwrap_or(arch);
            format!("-gencode=arch=compute_{lowest},code=sm_{arch}")
        };
        let ptx_only = Targets { ptx: ptx.clone(), ..Targets::default() };
        sass.iter().map(from_lowest).chain(ptx_only.gencode_flags()).collect()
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
    pub fn name(&self, out_dir: &Path) -> String {
        self.source.strip_prefix(out_dir).unwrap_or(&self.source).display().to_string()
    }

    /// A name for what is made from `source`. Two sources may share a stem, and an archive's
    /// members have no folders.
    pub fn output_name(source: &Path, out_dir: &Path, extension: &str) -> String {
        let stable = source
            .strip_prefix(out_dir)
            .map_or_else(|_| source.to_owned(), |generated| Path::new("$OUT_DIR").join(generated));
        let stem: String =
            source.file_stem().unwrap_or_default().to_string_lossy().chars().take(100).collect();
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!(
            "{stem}-{:012x}.{extension}",
            fingerprint(stable.as_os_str().as_encoded_bytes()) >> 80
        )
    }
}

/// nvcc's arguments for a unit's options.
pub(super) fn arguments(options: &Options) -> Vec<OsString> {
    let mut args = vec!["-Wno-deprecated-gpu-targets".to_owned()];
    // Device code is always optimised. The host code is too, in every profile, so that a dev build
    // and a release build are the same work and can share it.
    if !options.flags.iter().any(|flag| is_optimisation_level(&flag.value)) {
        args.push("-O3".to_owned());
    }
    args.extend(options.include.iter().map(|folder| folder_option("-I", &folder.value)));
    args.extend(options.defines.iter().map(|define| format!("-D{}", escaped(&define.value))));
    args.extend(options.flags.iter().map(|flag| flag.value.clone()));
    args.into_iter().map(OsString::from).collect()
}

fn is_optimisation_level(flag: &str) -> bool {
    flag.starts_with("--optimize")
        || flag.strip_prefix("-O").is_some_and(|rest| !rest.starts_with('f'))
}

/// `-I` or `-L` with its folder. nvcc would split it at a comma, and takes no escape here.
pub(super) fn folder_option(option: &str, folder: &Path) -> String {
    match &*folder.to_string_lossy() {
        "" => format!("{option}."),
        text if text.contains(',') => format!("{option}\"{text}\""),
        text => format!("{option}{text}"),
    }
}

/// nvcc reads a define as a list, split at commas and grouped by quotes.
fn escaped(value: &str) -> String {
    value
        .chars()
        .flat_map(|c| matches!(c, ',' | '\'' | '"').then_some('\\').into_iter().chain([c]))
        .collect()
}
