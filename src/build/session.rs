//! Everything that one run of a build script has gathered.

use std::sync::Arc;

use super::cache::Cache;
use super::cargo::Cargo;
use super::compiler::Compiler;
use super::directives;
use super::jobs::Jobs;
use super::settings::Settings;
use super::setup::Setup;
use crate::config::{Config, check_path};
use crate::error::Result;
use crate::host::Host;
use crate::plan::{Check, UnitPlan};
use crate::record::Record;

#[derive(Debug)]
pub(super) struct Session {
    pub host: Arc<Host>,
    pub cargo: Cargo,
    pub setup: Arc<Setup>,
    pub compiler: Compiler,
    pub jobs: Jobs,
    pub settings: Settings,
    pub cache: Cache,
}

impl Session {
    pub fn new(
        host: &Arc<Host>,
        cargo: &Cargo,
        setup: &Arc<Setup>,
        config: &Config,
    ) -> Result<Self> {
        check_path(&cargo.out_dir)?;
        let settings = Settings::read(host, cargo)?;
        Ok(Session {
            compiler: Compiler::new(host, &setup.toolkit, config, &cargo.platform)?,
            jobs: Jobs::new(host, settings.jobs),
            cache: Cache::new(settings.cache_dir.clone(), settings.cache_size),
            settings,
            host: Arc::clone(host),
            cargo: cargo.clone(),
            setup: Arc::clone(setup),
        })
    }

    /// A record of the package's promises, with no unit yet.
    pub fn record(&self) -> Record {
        let plan = &self.setup.plan;
        Record {
            package: self.cargo.package.clone(),
            gpus: plan.required.iter().map(|gpu| gpu.capability).collect(),
            min_driver: plan.request.min_driver.as_ref().map(|driver| driver.value),
            ..Record::default()
        }
    }
}

/// Refuses units that leave a GPU out, and returns what their code must be held to.
pub(super) fn check(host: &Host, setup: &Setup, units: &[UnitPlan]) -> Result<Vec<Check>> {
    let (checks, warnings) = setup.check(host, units)?;
    warnings.iter().for_each(|warning| directives::warn(warning));
    Ok(checks)
}
