//! The compiler, the job pool and the cache, as the environment variables configure them.

use std::time::Duration;

use super::context::Context;
use super::progress;
use crate::compile::{self, Cache, Compiled, Job, Status};
use crate::config::{CachePlace, Settings};
use crate::error::Result;
use crate::link::{self, LinkLine};
use crate::record::{Cudart, Runtime};
use crate::sys::Pool;
use crate::toolkit::shell::check_path;
use crate::toolkit::{Compiler, DRIVER, Toolkit};
use crate::verify::Findings;

const FIRST_PROGRESS: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Tools {
    pub compiler: Compiler,
    pub pool: Pool,
    pub cache: Cache,
    settings: Settings,
}

impl Tools {
    pub fn new(context: &Context, toolkit: &Toolkit) -> Result<Self> {
        let Context { env, cargo, config, .. } = context;
        check_path(&cargo.out_dir)?;
        let (settings, flags) = (Settings::read(env)?, &config.options.flags);
        let cache_dir = match &settings.cache.place {
            CachePlace::Default => Some(cargo.default_cache_dir(env)),
            CachePlace::Folder(folder) => Some(folder.clone()),
            CachePlace::Off => None,
        };
        Ok(Tools {
            compiler: Compiler::new(env, toolkit, &config.package_dir, flags, &cargo.platform)?,
            pool: Pool::new(env, settings.jobs),
            cache: Cache::new(cache_dir, settings.cache.size_limit),
            settings,
        })
    }

    /// Compiles, passes the warnings on, and has Cargo watch what was read.
    pub fn compile(
        &self,
        context: &Context,
        jobs: &[Job],
        findings: &mut Findings,
    ) -> Result<Compiled> {
        let (Tools { compiler, pool, cache, settings }, status) = (self, &Status::default());
        let compiled = progress::during(
            &context.cargo.package,
            settings.shows_progress,
            FIRST_PROGRESS,
            &|| status.to_string(),
            || compile::compile(jobs, compiler, pool, cache, settings, status),
        )?;
        findings.notices.extend_from_slice(&compiled.warnings);
        for path in &compiled.inputs {
            context.env.watch(path);
        }
        Ok(compiled)
    }

    /// The link lines for the CUDA runtime and the C++ runtime. `rdc` says that a library has a
    /// device link.
    pub fn runtime(
        &self,
        context: &Context,
        rdc: bool,
        findings: &mut Findings,
    ) -> Result<(Vec<LinkLine>, Runtime)> {
        let runtime = self.place_runtime(context, rdc)?;
        let cxx = link::cxx_library(&context.env, &context.cargo.platform);
        Ok((runtime_lines(context, rdc, &cxx, findings), runtime))
    }

    /// Puts this toolkit's runtime where the linker looks, and returns the runtime that is there then.
    pub fn place_runtime(&self, context: &Context, rdc: bool) -> Result<Runtime> {
        let (Context { cargo, .. }, own) = (context, self.own_runtime(context));
        let provide = || {
            link::provide_runtime(
                &self.compiler,
                &cargo.platform,
                &cargo.runtime_dir(),
                own.cudart,
                rdc,
            )
        };
        context.place_runtime(own, rdc, provide)
    }

    /// The runtime that the package's libraries are compiled for.
    pub fn own_runtime(&self, context: &Context) -> Runtime {
        Runtime { release: self.compiler.toolkit.release(), cudart: context.config.cudart }
    }

    /// The libraries of the `link` key.
    pub fn vendor(&self, context: &Context, findings: &mut Findings) -> Result<Vec<LinkLine>> {
        let Context { cargo, config, .. } = context;
        if config.link.iter().any(|name| name.value != DRIVER) {
            check_loader_path(context, findings);
        }
        link::vendor(&self.compiler, &cargo.platform, &cargo.runtime_dir(), &config.link)
    }
}

/// The link lines for a CUDA runtime that is already in place, and for the C++ runtime `cxx`.
pub(super) fn runtime_lines(
    context: &Context,
    rdc: bool,
    cxx: &str,
    findings: &mut Findings,
) -> Vec<LinkLine> {
    let Context { cargo, config, .. } = context;
    if config.cudart == Cudart::Shared {
        check_loader_path(context, findings);
    }
    link::runtime_lines(&cargo.platform, &cargo.runtime_dir(), config.cudart, rdc, cxx)
}

fn check_loader_path(Context { env, cargo, .. }: &Context, findings: &mut Findings) {
    if cargo.has_separate_build_dir(env) {
        findings.notices.push(format!(
            "with `build.build-dir`, `cargo run` and `cargo test` will not find shared CUDA libraries; add {} to the loader's path",
            cargo.runtime_dir().display()
        ));
    }
}
