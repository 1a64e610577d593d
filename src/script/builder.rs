//! The builder, which adds settings from code to those of the manifest.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use super::cargo::{Cargo, has_feature, takes_two_colons};
use super::context::Context;
use super::output::Output;
use super::planner::Planner;
use super::request::Request;
use super::session::Session;
use super::tools::Tools;
use super::{Plan, Unit, dependencies, directives, pipeline, prebuilt};
use crate::config::{CUDART_VARIABLE, Config, Given, Invocation, UnitKind, skip_requested};
use crate::error::{Code, Error, Result};
use crate::record::Record;
use crate::sys::{Env, lock};
use crate::toolkit::Toolkit;

/// A build that starts from `[package.metadata.cuda]` and takes more in code.
///
/// Every key of the manifest except `workspace` has a method, which takes the same values. Paths,
/// flags, defines, `link`, `cfg`, `required-features`, `require-kernels` and `launch` are added to the
/// manifest's. Every other method replaces the manifest's value. With [`archs`](Self::archs), the
/// manifest needs no table. A wrong value is reported by the method that plans or compiles.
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
    session: Arc<Mutex<Session>>,
    pub(super) given: Given,
    skip_variables: Vec<String>,
    cudart_variable: Option<String>,
    units: Vec<Unit>,
    local: Arc<OnceLock<(Arc<Planner>, Toolkit)>>,
}

/// What [`Build::try_build`] made.
#[derive(Debug)]
pub struct Built {
    /// Each unit that was built from its own sources and not from its fallback, with its files.
    units: Vec<(String, Vec<PathBuf>)>,
    plan: Option<Plan>,
}

impl Built {
    /// The files of a unit: a library's archive, or a module's fatbins. `None` for one that was
    /// switched off or skipped, even if its `fallback-sources` took its place.
    pub fn files(&self, unit: &str) -> Option<&[PathBuf]> {
        self.units.iter().find(|(name, _)| name == unit).map(|(_, files)| files.as_slice())
    }

    /// The toolkit that the build used, and the GPUs that it was for.
    ///
    /// It is `None` if nothing was compiled: skipping was asked for, or every unit is switched off,
    /// is prebuilt, or has only `.cubin` and `.fatbin` sources. In the last two cases,
    /// [`Build::plan`] still gives a plan.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }
}

impl Default for Build {
    fn default() -> Self {
        Self::new()
    }
}

impl Build {
    /// Starts from the manifest of the package whose build script is running.
    pub fn new() -> Self {
        Build::in_session(Env::current(), Session::of_this_script())
    }

    pub(super) fn in_session(env: Env, session: Arc<Mutex<Session>>) -> Self {
        Build {
            env: Arc::new(env),
            session,
            given: Given::default(),
            skip_variables: Vec::new(),
            cudart_variable: None,
            units: Vec::new(),
            local: Arc::default(),
        }
    }

    /// The package's keys, for a method that sets a key which may change the plan. Any plan that
    /// was made earlier is discarded.
    pub(super) fn plan_keys(&mut self) -> &mut Given {
        self.local = Arc::default();
        &mut self.given
    }

    /// Names an environment variable of your own that skips compiling, as `FATBIN_SKIP` does.
    pub fn skip_env(&mut self, variable: &str) -> &mut Self {
        self.skip_variables.push(variable.to_owned());
        self
    }

    /// Names an environment variable of your own whose value, if it is set, replaces that of
    /// [`cudart`](Self::cudart). `FATBIN_CUDART` overrides that variable.
    pub fn cudart_env(&mut self, variable: &str) -> &mut Self {
        self.cudart_variable = Some(variable.to_owned());
        self
    }

    /// The library with this name. It is created if the manifest has none.
    pub fn lib(&mut self, name: &str) -> &mut Unit {
        self.unit(UnitKind::Lib, name)
    }

    /// The module with this name. It is created if the manifest has none.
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
    /// This prints `rerun-if` directives, so Cargo stops rerunning the script for every change in
    /// the package. If another tool compiles your sources, print `cargo::rerun-if-changed` for
    /// them.
    ///
    /// # Errors
    ///
    /// If the manifest is wrong, no toolkit fits, or a GPU that was asked for would not be covered.
    pub fn plan(&self) -> Result<Option<Plan>, Error> {
        let (cargo, mut output) = (Cargo::read(&self.env)?, Output::default());
        let result = self.context(&cargo, false).and_then(|context| {
            if skip_requested(&context.env, &self.skip_variables)?.is_some() {
                output.set_record(&context, Record { placeholders: true, ..Record::default() });
                return Ok(None);
            }
            let (planner, toolkit) = context.local()?;
            let mut plans = Vec::new();
            for unit in &context.config.units {
                plans.extend(planner.unit(unit)?);
            }
            context.check_plans(planner, plans, &mut output.findings)?;
            let tools = Tools::new(&context, toolkit)?;
            context.check_dependencies(planner, Some(&tools), &mut output)?;
            Ok(Some(Plan::new(&context, Arc::clone(planner), tools)))
        });
        self.publish(&cargo, output, result)
    }

    /// Like [`try_compile`](Self::try_compile), but an error is handed to Cargo, which prints it and
    /// fails the build, and the script ends here.
    pub fn compile(&self) {
        if let Err(error) = self.try_compile() {
            directives::fail(takes_two_colons(&self.env), &error);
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
        let cargo = Cargo::read(&self.env)?;
        let (output, result) = self.decide(&cargo);
        let mut units = Vec::new();
        for unit in output.units.iter().flatten() {
            if !unit.files.is_empty() && !unit.is_fallback {
                let files = unit.files.iter().map(|file| cargo.out_dir.join(&file.path));
                units.push((unit.name.clone(), files.collect()));
            }
        }
        self.publish(&cargo, output, result).map(|plan| Built { units, plan })
    }

    /// Runs the whole build, but does not yet write its results to `OUT_DIR` or tell Cargo of them.
    pub(super) fn decide(&self, cargo: &Cargo) -> (Output, Result<Option<Plan>>) {
        let (mut output, mut units) = (Output::default(), Vec::new());
        let result = self.context(cargo, false).and_then(|context| {
            units.clone_from(&context.config.units);
            if cargo.is_being_packaged() && units.iter().any(|unit| unit.prebuilt.is_some()) {
                prebuilt::check_for_packaging(&self.context(cargo, true)?, &mut output.findings)?;
            }
            pipeline::run(&context, &mut output)
        });
        if let Err(error) = &result {
            output.abandon(&units);
            // Rerun after these failures even if nothing changes. A compiler that failed has not
            // listed the headers that it read, and a download may work later.
            if matches!(
                error.kind(),
                Code::CompileFailed
                    | Code::PtxInvalid
                    | Code::HostCompiler
                    | Code::IoFailed
                    | Code::PrebuiltUnavailable
            ) {
                self.env.rerun_always(&cargo.manifest);
            }
        }
        if let Some(request) = Request::read(&self.env, cargo) {
            request.answer(result.as_ref().err(), &mut output);
        }
        (output, result)
    }

    /// Writes the output and tells Cargo of it. The inputs are watched even after a failure,
    /// because the script may ignore the error, and should run again once the cause is fixed.
    fn publish<T>(&self, cargo: &Cargo, output: Output, result: Result<T>) -> Result<T> {
        let published = lock(&self.session).publish(cargo, &self.env, output);
        let value = result.map_err(|error| dependencies::advise_dependents(error, cargo))?;
        published.map(|()| value)
    }

    /// Loads the manifest, and adds what the builder was given. With `as_shipped`, the result is
    /// what `cargo fatbin prebuild` sees: the author's whole list, whatever the features and this
    /// machine's environment variables say.
    fn context(&self, cargo: &Cargo, as_shipped: bool) -> Result<Context> {
        let (mut given, request) = (self.given.clone(), Request::read(&self.env, cargo));
        let as_shipped = as_shipped || request.is_some();
        if let Some(name) = &self.cudart_variable
            && !as_shipped
            && let Some(value) = self.env.text(name)?
        {
            // FATBIN_CUDART does not replace a `none` that the author wrote. It must replace a
            // `none` that comes from this variable, so that value is dropped.
            if !value.value.eq_ignore_ascii_case("none")
                || self.env.text(CUDART_VARIABLE)?.is_none()
            {
                given.variable("cudart", value);
            }
        }
        let invocation = Invocation::of_this_script();
        let load = |env: &Env| {
            let mut config = Config::load_with(env, &cargo.manifest, &given, invocation.as_ref())?;
            for unit in &self.units {
                unit.add_to(&mut config)?;
            }
            config.finish()
        };
        let mut context = Context {
            config: load(&self.env)?,
            env: Arc::clone(&self.env),
            cargo: cargo.clone(),
            session: Arc::clone(&self.session),
            skip_variables: self.skip_variables.clone(),
            request,
            local: Arc::clone(&self.local),
        };
        if as_shipped {
            context = prebuilt::as_shipped(context, load)?;
        }
        context.config.keep_to_features(|feature| has_feature(&self.env, feature));
        Ok(context)
    }
}
