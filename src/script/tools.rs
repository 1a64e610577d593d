//! The compiler, the job pool and the cache, as a build script's variables set them up.

use std::path::Path;
use std::sync::Arc;

use super::cargo::Cargo;
use super::{directives, progress};
use crate::compile::{self, Cache, Compiled, Job, Status};
use crate::config::{Config, Cudart, Settings};
use crate::coverage::Deployment;
use crate::error::{Result, Sourced};
use crate::link::{self, LinkLine};
use crate::sys::{Env, Pool};
use crate::toolkit::shell::check_path;
use crate::toolkit::{Compiler, DRIVER, Toolkit};
use crate::verify::UnitVerifier;

#[derive(Debug)]
pub(super) struct Tools {
    pub compiler: Compiler,
    pub pool: Pool,
    pub cache: Cache,
    pub settings: Settings,
}

impl Tools {
    pub fn new(env: &Arc<Env>, cargo: &Cargo, config: &Config, toolkit: &Toolkit) -> Result<Self> {
        check_path(&cargo.out_dir)?;
        let settings = Settings::read(env, cargo.default_cache_dir())?;
        Ok(Tools {
            compiler: Compiler::new(
                env,
                toolkit,
                &config.package_dir,
                &config.options.flags,
                &cargo.platform,
            )?,
            pool: Pool::new(env, settings.jobs),
            cache: Cache::new(settings.cache_dir.clone(), settings.cache_size),
            settings,
        })
    }

    /// Compiles, passes the warnings on, and has Cargo watch what was read.
    pub fn compile(&self, cargo: &Cargo, jobs: &[Job]) -> Result<Compiled> {
        let (Tools { compiler, pool, cache, settings }, status) = (self, &Status::default());
        let compiled = progress::during(&cargo.package, settings.shows_progress, status, || {
            compile::compile(jobs, compiler, pool, cache, settings, status)
        })?;
        directives::warn_all(&compiled.warnings);
        for path in &compiled.inputs {
            self.compiler.env.watch(path);
        }
        Ok(compiled)
    }

    pub fn runtime(&self, cargo: &Cargo, cudart: Cudart, rdc: bool) -> Result<Vec<LinkLine>> {
        if cudart == Cudart::Shared {
            self.check_loader_path(cargo);
        }
        link::runtime(&self.compiler, &cargo.platform, &cargo.work_dir(".runtime"), cudart, rdc)
    }

    /// The libraries of the `link` key.
    pub fn vendor(&self, cargo: &Cargo, names: &[Sourced<String>]) -> Result<Vec<LinkLine>> {
        if names.iter().any(|name| name.value != DRIVER) {
            self.check_loader_path(cargo);
        }
        link::vendor(&self.compiler, &cargo.platform, &cargo.work_dir(".runtime"), names)
    }

    fn check_loader_path(&self, cargo: &Cargo) {
        if cargo.has_separate_build_dir(&self.compiler.env) {
            directives::warn(&format!(
                "with `build.build-dir`, `cargo run` and `cargo test` will not find shared CUDA libraries; add {} to the loader's path",
                cargo.work_dir(".runtime").display()
            ));
        }
    }

    pub fn verifier<'a>(
        &'a self,
        scratch: &'a Path,
        deployments: &'a [Deployment],
        fix: &'a str,
    ) -> UnitVerifier<'a> {
        let Tools { compiler, pool, cache, .. } = self;
        UnitVerifier { ptxas: Some((compiler, cache, scratch)), pool, deployments, fix }
    }
}
