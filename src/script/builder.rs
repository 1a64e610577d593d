//! The builder: the manifest, and what only code can say.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::planner::{Planned, Planner};
use super::tools::Tools;
use super::unit_build::UnitSources;
use super::{Plan, Unit, pipeline, placeholders};
use crate::config::{Config, Options, UnitKind, skip_requested};
use crate::error::{Code, Error, Origin, Result};
use crate::sys::Env;

/// A build that starts from `[package.metadata.cuda]` and takes more in code.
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
#[derive(Debug)]
pub struct Build {
    env: Arc<Env>,
    options: Options,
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
            units: Vec::new(),
            planner: OnceLock::new(),
        }
    }

    /// Adds a folder in which every unit looks for headers.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.options.add_include(folder.as_ref());
        self
    }

    /// Defines a macro for every unit, with a value or with `None`.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.options.add_define(name, value.into());
        self
    }

    /// Adds one argument for nvcc, for every unit.
    pub fn flag(&mut self, flag: impl AsRef<str>) -> &mut Self {
        self.options.add_flag(flag.as_ref());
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
            if skip_requested(&self.env)?.is_some() {
                return placeholders::write_record(cargo).map(|()| None);
            }
            let (planner, _) = self.plan_units(cargo, config)?;
            let tools = Tools::new(&self.env, cargo, config, &planner.toolkit)?;
            Ok(Some(Plan::new(cargo.clone(), Arc::clone(planner), tools, config.cudart)))
        })
    }

    /// Like [`try_compile`](Self::try_compile), but an error is handed to Cargo, which prints it and
    /// fails the build, and the script ends here.
    pub fn compile(&self) {
        if let Err(error) = self.try_compile() {
            directives::fail(&error);
        }
    }

    /// Compiles every unit, reads the result back, and tells Cargo what to link. Call it once.
    ///
    /// # Errors
    ///
    /// As for [`plan`](Self::plan), and if a source does not compile or the result has a gap. Nothing
    /// is linked then, and the generated code says that no unit runs anywhere, so a script may go
    /// on without CUDA.
    pub fn try_compile(&self) -> Result<(), Error> {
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

    fn compile_units(&self, cargo: &Cargo, config: &Config) -> Result<()> {
        directives::emit([Directive::DeclareUnits(
            config.units.iter().map(|unit| unit.name().to_owned()).collect(),
        )]);
        let find = |unit| UnitSources::find(&self.env, cargo, config, unit);
        let sources: Vec<UnitSources> = config.units.iter().map(find).collect::<Result<_>>()?;
        if let Some(asked_by) = skip_requested(&self.env)? {
            return placeholders::write(cargo, &config.units, &sources, &asked_by);
        }
        let (planner, planned) = self.plan_units(cargo, config)?;
        if sources.is_empty() {
            return Err(Error::new(Code::ConfigInvalid, "there is no CUDA source to compile")
                .at(&Origin::File("Cargo.toml".into()))
                .help(
                    "add `[package.metadata.cuda.libs.kernels]` with `sources = [\"cuda/*.cu\"]`",
                ));
        }
        let tools = Tools::new(&self.env, cargo, config, &planner.toolkit)?;
        pipeline::run(cargo, config, &sources, planner, &planned, &tools)
    }

    /// Runs a step on the whole configuration. What it read is watched even if it fails, since the
    /// script may go on, and should try again once the cause is gone.
    fn watching<T>(&self, step: impl FnOnce(&Cargo, &Config) -> Result<T>) -> Result<T> {
        let cargo = Cargo::read(&self.env)?;
        let result = Config::load(&self.env, &cargo.manifest).and_then(|mut config| {
            config.options.extend(&self.options);
            self.units.iter().for_each(|unit| unit.add_to(&mut config));
            step(&cargo, &config.finish()?)
        });
        directives::watch(&self.env, &cargo.out_dir);
        result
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
