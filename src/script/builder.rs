//! The builder: the manifest, and what only code can say.

use std::sync::{Arc, OnceLock};

use super::cargo::{Cargo, has_feature};
use super::planner::{Planned, Planner};
use super::prebuilt::Prebuilt;
use super::tools::Tools;
use super::unit_sources::UnitSources;
use super::{Built, Plan, Unit, dependencies, directives, outputs, pipeline, placeholders};
use crate::config::{Config, Given, Options, UnitKind, skip_requested};
use crate::error::{Code, Error, Origin, Result};
use crate::record::Record;
use crate::sys::Env;

/// A build that starts from `[package.metadata.cuda]` and takes more in code.
///
/// Each key of the manifest has a method, which takes the same words. Paths, flags, defines and
/// [`link`](Self::link) add to the table's, and the others replace them. With [`archs`](Self::archs),
/// the manifest needs no table. A wrong value is reported by the method that plans or compiles.
///
/// ```no_run
/// # fn main() -> Result<(), fatbin::Error> {
/// # let generated = "";
/// let mut build = fatbin::Build::new();
/// build.lib("kernels").source(generated).define("TILE", "16");
/// if build.plan()?.is_some_and(|plan| plan.toolkit_version() >= (12, 8)) {
///     build.define("HAS_FP4", None);
/// }
/// build.try_compile()
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Build {
    env: Arc<Env>,
    pub(super) options: Options,
    given: Given,
    skip_variables: Vec<String>,
    cudart_variable: Option<String>,
    units: Vec<Unit>,
    /// The toolkit and the GPUs are looked for once, however often they are asked about.
    planner: OnceLock<Arc<Planner>>,
}

impl Default for Build {
    fn default() -> Self {
        Self::new()
    }
}

impl Build {
    /// Starts from the manifest of the package whose build script is running.
    pub fn new() -> Self {
        Build {
            env: Arc::new(Env::current()),
            options: Options::default(),
            given: Given::default(),
            skip_variables: Vec::new(),
            cudart_variable: None,
            units: Vec::new(),
            planner: OnceLock::new(),
        }
    }

    /// The package's keys, to add one. It may change the plan, so that is made anew.
    pub(super) fn given(&mut self) -> &mut Given {
        self.planner.take();
        &mut self.given
    }

    /// Names a variable of your own that skips compiling, as `FATBIN_SKIP` does.
    pub fn skip_env(&mut self, variable: &str) -> &mut Self {
        self.skip_variables.push(variable.to_owned());
        self
    }

    /// Names a variable of your own that, when it is set, replaces [`cudart`](Self::cudart).
    pub fn cudart_env(&mut self, variable: &str) -> &mut Self {
        self.cudart_variable = Some(variable.to_owned());
        self
    }

    /// The library of this name, which is made if the manifest has none.
    pub fn lib(&mut self, name: &str) -> &mut Unit {
        self.unit(UnitKind::Lib, name)
    }

    /// The module of this name, which is made if the manifest has none.
    pub fn module(&mut self, name: &str) -> &mut Unit {
        self.unit(UnitKind::Module, name)
    }

    fn unit(&mut self, kind: UnitKind, name: &str) -> &mut Unit {
        let index = self.units.iter().position(|unit| unit.is(kind, name)).unwrap_or_else(|| {
            self.units.push(Unit::new(kind, name));
            self.units.len() - 1
        });
        &mut self.units[index]
    }

    /// Finds the toolkit and decides what to build, without compiling anything.
    ///
    /// Returns `None` when `FATBIN_SKIP` or `DOCS_RS` asks that nothing be compiled: there may be no
    /// toolkit then.
    ///
    /// This tells Cargo what to watch, which ends its habit of rerunning the script for any change in
    /// the package. If another tool compiles your sources, print `cargo::rerun-if-changed` for them.
    ///
    /// # Errors
    ///
    /// If the manifest is wrong, no toolkit fits, or a GPU that was asked for would not be covered.
    pub fn plan(&self) -> Result<Option<Plan>, Error> {
        self.watching(|cargo, config| {
            if skip_requested(&self.env, &self.skip_variables)?.is_some() {
                return placeholders::write_record(cargo).map(|()| None);
            }
            let (planner, _) = self.plan_units(cargo, config)?;
            let tools = Tools::new(&self.env, cargo, config, &planner.toolkit)?;
            Ok(Some(Plan::new(cargo.clone(), Arc::clone(planner), tools, config)))
        })
    }

    /// Like [`try_compile`](Self::try_compile), but an error is handed to Cargo, which prints it and
    /// fails the build, and the script ends here.
    pub fn compile(&self) {
        if let Err(error) = self.try_compile() {
            directives::fail(&error);
        }
    }

    /// Compiles every unit, reads the result back, and tells Cargo what to link.
    ///
    /// One script may compile several builds, such as clones, if their units have different names.
    ///
    /// # Errors
    ///
    /// As for [`plan`](Self::plan), and if a source does not compile or the result has a gap. Nothing
    /// is linked then, and the generated code says that no unit runs anywhere, so a script may go
    /// on without CUDA.
    pub fn try_compile(&self) -> Result<(), Error> {
        self.try_build().map(drop)
    }

    /// Like [`try_compile`](Self::try_compile), and returns what was built.
    ///
    /// # Errors
    ///
    /// As for [`try_compile`](Self::try_compile).
    pub fn try_build(&self) -> Result<Built, Error> {
        let mut units = Vec::new();
        let result = self.watching(|cargo, config| {
            units.clone_from(&config.units);
            self.compile_units(cargo, config).inspect_err(|error| {
                // A compiler that failed has not said which headers it read. Watching a file that
                // is not there makes Cargo try again on every build, until it works.
                if matches!(
                    error.kind(),
                    Code::CompileFailed | Code::PtxInvalid | Code::HostCompiler | Code::IoFailed
                ) {
                    self.env.watch(&cargo.manifest.join("retry"));
                }
            })
        });
        if let (Err(_), Ok(cargo)) = (&result, Cargo::read(&self.env)) {
            // The first error is the one to report.
            let _ = placeholders::write_nothing(&cargo, &units);
        }
        result
    }

    fn compile_units(&self, cargo: &Cargo, config: &Config) -> Result<Built> {
        directives::declare(&config.units);
        let find = |unit| UnitSources::find(&self.env, cargo, config, unit);
        let sources: Vec<UnitSources> = config.units.iter().map(find).collect::<Result<_>>()?;
        if !sources.is_empty() && config.units.iter().all(|unit| !unit.is_enabled) {
            return self.without_units(cargo, config).map(|()| Built::new(cargo, Vec::new(), None));
        }
        if let Some(asked_by) = skip_requested(&self.env, &self.skip_variables)? {
            let placeholders = placeholders::write(cargo, &config.units, &sources, &asked_by)?;
            return Ok(Built::new(cargo, placeholders, None));
        }
        let mut prebuilt = Prebuilt::load(&self.env, cargo, config, &sources)?;
        let needs_toolkit = !config.link.is_empty()
            || config.units.iter().any(|unit| unit.is_enabled && !prebuilt.has(unit.name()));
        if let Some(planner) = prebuilt.planner.take().filter(|_| !needs_toolkit) {
            let min_driver = config.request.min_driver.as_ref().map(|driver| driver.value);
            dependencies::check(&self.env, config, &planner.plan.gpus(), min_driver)?;
            let passed = prebuilt.units.into_iter().filter_map(|(_, unit)| unit).collect();
            return Ok(Built::new(
                cargo,
                pipeline::publish(cargo, config, &planner, passed, Vec::new())?,
                None,
            ));
        }
        let (planner, planned) =
            self.plan_units(cargo, config).map_err(|error| prebuilt.explain(error))?;
        if let Some(refusal) =
            prebuilt.refusal.as_ref().filter(|error| error.kind() == Code::PrebuiltStale)
        {
            directives::suspect([format!(
                "compiling from source, because {}",
                refusal.clone().into_warning()
            )]);
        }
        if sources.is_empty() && config.link.is_empty() && !dependencies::exist(&self.env) {
            return Err(Error::new(Code::ConfigInvalid, "there is no CUDA source to compile")
                .at(&Origin::File("Cargo.toml".into()))
                .help(
                    "add `[package.metadata.cuda.libs.kernels]` with `sources = [\"cuda/*.cu\"]`",
                ));
        }
        let tools = Tools::new(&self.env, cargo, config, &planner.toolkit)?;
        let passed = pipeline::run(cargo, config, &sources, planner, &planned, &tools, prebuilt)?;
        Ok(Built::new(
            cargo,
            passed,
            Some(Plan::new(cargo.clone(), Arc::clone(planner), tools, config)),
        ))
    }

    /// With every unit switched off, as without a `cuda` feature, a build needs no toolkit.
    fn without_units(&self, cargo: &Cargo, config: &Config) -> Result<()> {
        let gpus = config.request.named_gpus();
        let min_driver = config.request.min_driver.as_ref().map(|driver| driver.value);
        // Which GPUs `prefer-native` would choose cannot be told without a toolkit.
        if config.request.prefer_native.is_none() {
            dependencies::check(&self.env, config, &gpus, min_driver)?;
        }
        outputs::write_units(cargo, &config.units, &[], None)?;
        let package = cargo.package.clone();
        outputs::write_record(cargo, Record { package, gpus, min_driver, ..Record::default() })
    }

    /// Runs a step on the whole configuration. What it read is watched even if it fails, since the
    /// script may go on, and should try again once the cause is gone.
    fn watching<T>(&self, step: impl FnOnce(&Cargo, &Config) -> Result<T>) -> Result<T> {
        let cargo = Cargo::read(&self.env)?;
        let result = self.config(&cargo).and_then(|config| step(&cargo, &config));
        directives::watch(&self.env, &cargo.out_dir);
        result.map_err(|error| dependencies::address_user(error, &cargo))
    }

    /// The manifest, with what was given here.
    fn config(&self, cargo: &Cargo) -> Result<Config> {
        let mut given = self.given.clone();
        if let Some(name) = &self.cudart_variable {
            self.env.text(name)?.into_iter().for_each(|value| given.variable("cudart", value));
        }
        let mut config = Config::load_with(&self.env, &cargo.manifest, &given)?;
        config.options.extend(&self.options);
        self.units.iter().try_for_each(|unit| unit.add_to(&mut config))?;
        config.keep_to_features(|feature| has_feature(&self.env, feature));
        config.finish()
    }

    fn plan_units(&self, cargo: &Cargo, config: &Config) -> Result<(&Arc<Planner>, Planned)> {
        let planner = match self.planner.get() {
            Some(planner) => planner,
            None => Planner::new(&self.env, config, &cargo.platform)
                .map(|new| self.planner.get_or_init(|| Arc::new(new)))?,
        };
        let planned = planner.plan_units(&self.env, cargo, config)?;
        directives::warn_all(&planned.warnings);
        Ok((planner, planned))
    }
}
