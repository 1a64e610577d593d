//! One unit's prebuilt folder: whether its index describes what compiling would give, and its files.

use std::path::{Path, PathBuf};

use super::download::Remote;
use super::index::{INDEX, Index, IndexedFile};
use super::inputs::Recipe;
use crate::arch::Platform;
use crate::config::{Prebuilt, UnitConfig, UnitKind, is_device_code};
use crate::error::{Code, Error, Result, Sourced, listed};
use crate::hash::fingerprint;
use crate::link;
use crate::plan::PackagePlan;
use crate::script::context::Context;
use crate::script::planner::Planner;
use crate::script::unit_sources::UnitSources;
use crate::sys::files;
use crate::verify::{Provenance, Source, UnitFile};

/// MSVC's objects record whether their C runtime is static, so those have a folder of their own.
pub(super) const CRT_STATIC: &str = "-crt-static";

pub(super) struct Folder<'a> {
    context: &'a Context,
    unit: &'a UnitSources<'a>,
    url: Option<&'a str>,
    /// The folder's path, relative to the package.
    path: PathBuf,
    pub index: Index,
}

/// The path of a unit's prebuilt folder, relative to the package. A library has one for each
/// target.
pub(super) fn path_of(unit: &UnitConfig, prebuilt: &Prebuilt, platform: &Platform) -> PathBuf {
    let suffix = if platform.is_msvc() && platform.crt_static { CRT_STATIC } else { "" };
    match unit.kind {
        UnitKind::Lib => prebuilt.dir.join(format!("{}{suffix}", platform.target)),
        UnitKind::Module => prebuilt.dir.clone(),
    }
}

/// The targets for which a library is prebuilt: the names of the subfolders of `dir` that have an
/// index.
pub(super) fn targets_in(dir: &Path) -> Vec<String> {
    let folders = files::list(dir).into_iter().filter(|folder| folder.join(INDEX).is_file());
    let mut names =
        Vec::from_iter(folders.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())));
    names.sort();
    names
}

pub(super) fn stale(what: String) -> Error {
    Error::new(Code::PrebuiltStale, what)
        .help("if the crate is yours, run `cargo fatbin prebuild`; if not, tell its author")
}

impl<'a> Folder<'a> {
    pub fn read(
        context: &'a Context,
        unit: &'a UnitSources<'a>,
        prebuilt: &'a Prebuilt,
    ) -> Result<Self> {
        let Context { env, cargo, config, .. } = context;
        // If the folder does not exist yet, watching it makes Cargo rerun the script on every
        // build.
        env.watch(&config.package_dir.join(&prebuilt.dir));
        let path = path_of(unit.config, prebuilt, &cargo.platform);
        let (file, others) =
            (path.join(INDEX), targets_in(&config.package_dir.join(&prebuilt.dir)));
        let is_absent = !config.package_dir.join(&file).exists();
        if unit.config.kind == UnitKind::Lib && is_absent && !others.is_empty() {
            let own = path.file_name().unwrap_or_default().display();
            let what = format!(
                "{} is prebuilt for {}, and not for {own}",
                unit.config,
                listed(others, "and")
            );
            return Err(Error::new(Code::PrebuiltUnavailable, what).help(format!(
                "if the crate is yours, run `cargo fatbin prebuild --target {}`; if not, ask its author",
                cargo.platform.target
            )));
        }
        let index = Index::read(&config.package_dir.join(&file))
            .map_err(|why| stale(format!("`{}` {why}", file.display())))?;
        Ok(Folder { context, unit, url: prebuilt.url.as_deref(), path, index })
    }

    fn changed(&self, change: &str) -> Error {
        stale(format!("{change} since {} was prebuilt", self.unit.config))
    }

    /// Fails with the first difference between the index and what the manifest now describes. Returns
    /// the plan for the toolkit that made the files.
    pub fn compare(&self) -> Result<Planner> {
        let (Context { env, cargo, config, .. }, unit, index) =
            (self.context, self.unit, &self.index);
        Recipe::new(self.context, unit).compare(index).map_err(|change| self.changed(&change))?;
        for Sourced { value: wanted, origin } in config.toolkit.iter().chain(&unit.config.toolkit) {
            if !wanted.matches(&index.toolkit) {
                let what = format!(
                    "{} was prebuilt with nvcc {}, and `toolkit` asks for `{wanted}`",
                    unit.config, index.toolkit
                );
                return Err(stale(what).at(origin));
            }
        }

        // The files hold the whole list, so there is nothing to gain from narrowing it.
        let mut whole = config.clone();
        whole.request.prefer_native = None;
        let (version, supported) = (index.toolkit.clone(), index.supported.clone());
        let planner = Planner::for_other_toolkit(env, &whole, &cargo.platform, version, supported)?;
        if !config.request.overridden {
            // On aarch64, a list gives extra PTX for the Jetsons. A module is prebuilt without that
            // PTX, because it must be the same for every target.
            let jetson = unit.config.kind == UnitKind::Lib && cargo.platform.has_jetsons();
            let plan = PackagePlan::resolve(&whole.request, &planner.plan.toolkit, &[], jetson)?;
            let listed = plan.unit(&unit.config.request)?.map(|unit| unit.targets);
            if let Some(listed) = listed.filter(|listed| *listed != index.targets) {
                return Err(stale(format!(
                    "{} was prebuilt as {}, and Cargo.toml now asks for {listed}",
                    unit.config, index.targets
                )));
            }
        }
        for (output, source) in unit.outputs.iter().zip(&unit.sources) {
            let file = self.entry(output)?;
            let has_signatures = match unit.config.kind {
                UnitKind::Lib => !file.objects.iter().any(Source::lacks_signatures),
                UnitKind::Module => {
                    is_device_code(source) || file.facts.signatures.archs().is_some()
                }
            };
            if unit.config.bindings.is_some() && !has_signatures {
                return Err(stale(format!(
                    "{} was prebuilt before it had `bindings`",
                    unit.config
                )));
            }
        }
        Ok(planner)
    }

    /// Fails if the package has other sources or headers than the index lists, or lacks one of its files.
    /// Unlike [`Folder::compare`], this does not depend on what the build script does for a target.
    pub fn compare_packaged_files(&self) -> Result<()> {
        let is_in_package = |name: &str| !name.starts_with('$');
        let recipe = Recipe::new(self.context, self.unit);
        recipe.compare_texts(&self.index, is_in_package).map_err(|change| self.changed(&change))?;
        let (Context { cargo, config, .. }, unit) = (self.context, self.unit.config);
        if unit.kind == UnitKind::Lib {
            for name in link::runtime_files(config.cudart, unit.rdc, &cargo.platform) {
                self.runtime_file(&name)?;
            }
        }
        for file in &self.index.files {
            if self.url.is_none() || file.pin.is_none() {
                self.bytes(file)?;
            }
        }
        Ok(())
    }

    /// Fails unless a user with no toolkit could use the folder as the package has it.
    pub fn check(&self) -> Result<()> {
        self.compare()?;
        self.compare_packaged_files()
    }

    /// The file that is to become `output` in `OUT_DIR`.
    fn entry(&self, output: &str) -> Result<&IndexedFile> {
        let name = output.rsplit('/').next().unwrap_or(output);
        self.index.files.iter().find(|file| file.name == name).ok_or_else(|| self.damaged(name))
    }

    /// The file of the CUDA runtime that the linker knows as `name`. A shared library comes under the
    /// name that programs load, which ends in its version.
    pub fn runtime_file(&self, name: &str) -> Result<&IndexedFile> {
        self.index.files.iter().find(|file| file.name.starts_with(name)).ok_or_else(|| {
            stale(format!("{} was prebuilt without `{name}`", self.unit.config))
                .help("or unset FATBIN_CUDART, if it asks for that runtime")
        })
    }

    fn damaged(&self, name: &str) -> Error {
        stale(format!("`{}` is missing or damaged", self.path.join(name).display()))
    }

    /// Reads or downloads one of the index's files, and checks its hash.
    pub fn bytes(&self, file: &IndexedFile) -> Result<Vec<u8>> {
        match (self.url, &file.pin) {
            (Some(url), Some(pin)) => Remote::choose(self.context, url)?.fetch(
                self.context,
                &pin.published_name(&file.name),
                pin,
            ),
            (Some(_), None) => {
                Err(stale(format!("{} was prebuilt before it had a `url`", self.unit.config)))
            }
            (None, _) => {
                let path = self.context.config.package_dir.join(&self.path).join(&file.name);
                let bytes = files::read(&path).ok().filter(|bytes| fingerprint(bytes) == file.hash);
                bytes.ok_or_else(|| self.damaged(&file.name))
            }
        }
    }

    /// The unit's own files, as the verification takes them.
    pub fn unit_files(&self) -> Result<Vec<UnitFile>> {
        let mut all = Vec::new();
        for (output, source) in self.unit.outputs.iter().zip(&self.unit.sources) {
            let file = self.entry(output)?;
            let sources = match self.unit.config.kind {
                UnitKind::Lib => file.objects.clone(),
                UnitKind::Module => {
                    let name = self.context.cargo.source_name(source);
                    vec![Source { name, facts: file.facts.clone(), ..Source::default() }]
                }
            };
            all.push(UnitFile::new(output, self.bytes(file)?, sources, Provenance::Prebuilt));
        }
        Ok(all)
    }
}
