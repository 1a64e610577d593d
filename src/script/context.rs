//! The inputs of one call of the builder, and the steps that every kind of build shares.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use super::cargo::Cargo;
use super::dependencies;
use super::output::Output;
use super::planner::Planner;
use super::request::Request;
use super::session::Session;
use super::tools::Tools;
use crate::config::{Config, Settings};
use crate::error::{Code, Error, Result};
use crate::plan::{Deployments, UnitPlan};
use crate::record::{Cudart, Runtime, UnitRecord};
use crate::sys::{Env, Pool, files, lock};
use crate::toolkit::{Toolkit, check_target};
use crate::verify::{Findings, UnitFiles, UnitVerifier};

#[derive(Clone, Debug)]
pub(super) struct Context {
    pub env: Arc<Env>,
    pub cargo: Cargo,
    pub config: Config,
    pub session: Arc<Mutex<Session>>,
    /// The author's own variables that act as `FATBIN_SKIP`.
    pub skip_variables: Vec<String>,
    /// What `cargo fatbin prebuild` or `bindings` wants, if one of them is running this script.
    pub request: Option<Request>,
    /// The toolkit and the plan, cached so that the toolkit and the GPUs are detected only once.
    pub local: Arc<OnceLock<(Arc<Planner>, Toolkit)>>,
}

impl Context {
    /// This machine's toolkit, and the plan for it.
    pub fn local(&self) -> Result<&(Arc<Planner>, Toolkit)> {
        if let Some(known) = self.local.get() {
            return Ok(known);
        }
        // Refuse an impossible target first, so that nobody installs a toolkit or a compiler for
        // it.
        check_target(&self.env, &self.cargo.platform)?;
        let (planner, toolkit) = Planner::find(&self.env, &self.config, &self.cargo.platform)?;
        Ok(self.local.get_or_init(|| (Arc::new(planner), toolkit)))
    }

    /// Refuses plans that leave a GPU out. A package without units is checked as a whole.
    pub fn check_plans(
        &self,
        planner: &Planner,
        mut plans: Vec<UnitPlan>,
        findings: &mut Findings,
    ) -> Result<Deployments> {
        check_target(&self.env, &self.cargo.platform)?;
        if self.config.units.is_empty() {
            plans.push(planner.plan.whole(&self.cargo.package));
        }
        let (deployments, warnings) = planner.check(&self.env, &plans)?;
        findings.notices.extend(warnings);
        Ok(deployments)
    }

    /// Compares the direct dependencies with the plan, and tells dependents which nvcc this package uses.
    pub fn check_dependencies(
        &self,
        planner: &Planner,
        tools: Option<&Tools>,
        output: &mut Output,
    ) -> Result<()> {
        if let Some(tools) = tools {
            dependencies::share_nvcc(self, &tools.compiler.toolkit.nvcc, output);
        }
        let (records, own) = (dependencies::records(&self.env)?, planner.record(Vec::new()));
        dependencies::warn_of_gaps(&records, &own, &self.config.allow, &mut output.findings);
        Ok(())
    }

    /// Reads the units' files back and checks them, whether they were compiled, prebuilt or given.
    pub fn verify(
        &self,
        planner: &Planner,
        deployments: &Deployments,
        tools: Option<&Tools>,
        units: &[&UnitFiles],
        findings: &mut Findings,
    ) -> Result<Vec<UnitRecord>> {
        let (scratch, own_pool) = (self.cargo.work_dir(".ptx"), &mut None);
        let pool = match tools {
            Some(tools) => &tools.pool,
            None => own_pool.insert(Pool::new(&self.env, Settings::read(&self.env)?.jobs)),
        };
        let ptxas = tools.map(|tools| (&tools.compiler, &tools.cache, scratch.as_path()));
        let (package, allowed) = (&planner.plan, &*self.config.allow);
        UnitVerifier { package, deployments, allowed, pool, ptxas }.verify(units, findings)
    }

    /// Calls `provide` to put the runtime `own` where the linker looks, unless a suitable runtime
    /// is there already. Returns the runtime that is in place.
    ///
    /// All the builds of a script share that folder. An earlier build's runtime stays if it serves
    /// this build, and is replaced only by a runtime that serves the earlier builds too. A device
    /// link needs the device runtime of its own toolkit.
    pub fn place_runtime(
        &self,
        own: Runtime,
        rdc: bool,
        provide: impl FnOnce() -> Result<()>,
    ) -> Result<Runtime> {
        let (earlier, has_device_link) = lock(&self.session).runtimes();
        let serves =
            |it: &&Runtime| !rdc && it.cudart == own.cudart && it.release.serves(own.release);
        if let Some(in_place) = earlier.iter().rfind(serves) {
            return Ok(*in_place);
        }
        let conflicts = |earlier: &&Runtime| match (own.cudart, earlier.cudart) {
            _ if rdc && has_device_link => earlier.release != own.release,
            (Cudart::None, Cudart::None) => false,
            (Cudart::None, _) => !earlier.release.serves(own.release),
            _ => !own.release.serves(earlier.release),
        };
        let Some(other) = earlier.iter().find(conflicts) else { return provide().map(|()| own) };
        let what = format!(
            "this build is for CUDA {}, and an earlier build of the same script is for CUDA {}",
            own.release, other.release
        );
        Err(Error::new(Code::CrateConflict, what)
            .note("a program has one CUDA runtime, which must be of its code's major version and no older, and with `rdc` of the same release")
            .help("use one toolkit for all the builds; if one of them is prebuilt with another, set FATBIN_FROM_SOURCE=1"))
    }

    /// Whether `cargo fatbin prebuild` is running this script.
    pub fn is_prebuilding(&self) -> bool {
        self.request.as_ref().is_some_and(|request| !request.wants_bindings())
    }

    /// Makes Cargo watch a folder. Returns false, and watches nothing, if the folder contains
    /// `OUT_DIR`.
    pub fn watch_folder(&self, folder: &Path) -> bool {
        let folder = self.config.package_dir.join(folder);
        let holds_output = files::holds(&folder, &self.cargo.out_dir);
        if !holds_output {
            self.env.watch(&folder);
        }
        !holds_output
    }
}
