//! `cargo fatbin plan`: what would be built, and which GPU would run what.

mod compile_commands;
mod show;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use show::{report, served, to_json};

use super::output::{print, print_json, warn};
use super::packages::{Packages, suggest_feature};
use super::{Outcome, manifest};
use crate::arch::Platform;
use crate::config::{Config, Outline, UnitConfig, parse_archs, with_cargo_variables};
use crate::coverage::Verdict;
use crate::error::{Code, Error, Origin, Printable, Result, listed};
use crate::plan::{LocalGpu, Targets, UnitPlan};
use crate::script::Planner;
use crate::sys::Env;
use crate::toolkit::{Toolkit, check_target};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Plan for these architectures; no manifest is read unless --manifest-path names one
    #[arg(long, value_name = "LIST")]
    archs: Option<String>,
    /// Print the plan for another tool
    #[arg(long, value_enum)]
    format: Option<PlanFormat>,
    /// The package's Cargo.toml [default: the nearest one]
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Plan a cross build, such as for aarch64-unknown-linux-gnu
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Plan with these Cargo features on
    #[arg(long, short = 'F', value_name = "LIST")]
    features: Vec<String>,
    /// Plan with every feature on
    #[arg(long)]
    all_features: bool,
    /// Plan with the default features off
    #[arg(long)]
    no_default_features: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum PlanFormat {
    /// nvcc's arguments
    Gencode,
    /// The value of CMAKE_CUDA_ARCHITECTURES
    Cmake,
    /// The value of TORCH_CUDA_ARCH_LIST
    Torch,
    /// Everything, as JSON
    Json,
    /// compile_commands.json, for clangd
    CompileCommands,
}

/// One package's plan.
struct Planned {
    config: Config,
    planner: Planner,
    toolkit: Toolkit,
    /// The plan of each configured unit, or `None` for a unit that is skipped or switched off.
    units: Vec<Option<UnitPlan>>,
    /// The warnings, or why a build would be refused.
    checked: Result<Vec<String>>,
}

impl Planned {
    fn new(env: &Env, config: Config, platform: &Platform) -> Result<Self> {
        let has_cuda = config.units.iter().any(|unit| unit.is_enabled)
            || (config.units.is_empty() && !config.link.is_empty());
        if has_cuda {
            check_target(env, platform)?;
        }
        let (planner, toolkit) = Planner::find(env, &config, platform)?;
        let units: Vec<_> =
            config.units.iter().map(|unit| planner.unit(unit)).collect::<Result<_>>()?;
        let mut active: Vec<UnitPlan> = units.iter().flatten().cloned().collect();
        if config.units.iter().all(|unit| !unit.is_enabled) {
            active.push(planner.plan.whole(""));
        }
        let checked = planner.check(env, &active).map(|(_, warnings)| warnings);
        Ok(Planned { config, planner, toolkit, units, checked })
    }

    fn named_units(&self) -> impl Iterator<Item = (&UnitConfig, &Option<UnitPlan>)> {
        self.config.units.iter().zip(&self.units)
    }
}

/// A dependency's name, version and plan.
type Dependency = (String, String, Planned);

pub(super) fn run(args: Args, env: Env) -> Result<Outcome> {
    let env = &Arc::new(with_cargo_variables(env, &std::env::current_dir().unwrap_or_default()));
    let platform = &Platform::from_here(args.target.as_deref());
    match args.format {
        None | Some(PlanFormat::Json) => show_all(&args, env, platform)?,
        Some(PlanFormat::CompileCommands) => {
            print_json(&compile_commands::of(env, &configuration(&args, env)?, platform)?)?
        }
        Some(format) => {
            let mut config = configuration(&args, env)?;
            // These formats do not depend on the units, so there is no need to ask Cargo which
            // features are on.
            config.keep_to_features(|_| false);
            let own = Planned::new(env, config, platform)?;
            // The user would paste these flags into a build, so a plan that fails prints none.
            let (warnings, targets) = (own.checked?, &own.planner.plan.targets);
            print(&match format {
                PlanFormat::Cmake => targets.cmake_list(),
                PlanFormat::Torch => torch_list(targets)?,
                _ => targets.gencode_flags().join(" "),
            })?;
            for warning in warnings {
                warn(&warning);
            }
        }
    }
    Ok(Outcome::Fine)
}

/// Prints the plans of the package and its dependencies. A failed plan is printed too, since it
/// shows the cause.
fn show_all(args: &Args, env: &Env, platform: &Platform) -> Result<()> {
    let (own, dependencies) = plan_all(args, env, platform)?;
    if args.format.is_some() {
        let mut value = own.as_ref().map_or(json!({}), to_json);
        let dependency = |(name, version, planned): &Dependency| {
            let mut value = to_json(planned);
            (value["package"], value["version"]) = (json!(name), json!(version));
            value
        };
        value["schema"] = json!(1);
        value["dependencies"] = dependencies.iter().map(dependency).collect();
        print_json(&value)?;
    } else {
        let mut blocks = Vec::from_iter(own.iter().map(report));
        for (name, version, planned) in &dependencies {
            blocks.push(format!("dependency {} {version}\n{}", Printable(name), report(planned)));
        }
        blocks.push("* asked for: the build fails unless it is covered or exempt".to_owned());
        print(&blocks.join("\n\n"))?;
    }

    let gpus = own.as_ref().map(|own| own.planner.plan.gpus()).unwrap_or_default();
    for warning in own.map_or(Ok(Vec::new()), |own| own.checked)? {
        warn(&warning);
    }
    for (name, _, Planned { planner, units, checked, .. }) in dependencies {
        let lacks = |unit, gpu| served(&planner.plan, unit, gpu).verdict == Verdict::Nothing;
        let left_out =
            gpus.iter().filter(|&&gpu| units.iter().flatten().any(|unit| lacks(unit, gpu)));
        let left_out = listed(left_out, "or");
        if !left_out.is_empty() {
            warn(&format!(
                "`{name}` has no code for {left_out}, so linking it fails unless `dependency-gap` is allowed; FATBIN_ARCHS gives every package one list"
            ));
        }
        for warning in
            checked.map_err(|error| error.note(format!("this is the plan of `{name}`")))?
        {
            warn(&format!("`{name}`: {warning}"));
        }
    }
    Ok(())
}

/// The package has no plan of its own if it has no `cuda` table and a dependency has one.
fn plan_all(
    args: &Args,
    env: &Env,
    platform: &Platform,
) -> Result<(Option<Planned>, Vec<Dependency>)> {
    let (own, mut dependencies) = (configuration(args, env), Vec::new());
    let Some(packages) = packages(args, env, own.as_ref().ok())? else {
        return Ok((Some(Planned::new(env, own?, platform)?), dependencies));
    };
    for package in packages.dependencies_with_tables() {
        let path = package.manifest_path.as_std_path();
        let in_it = |error: Error| error.at(&Origin::File(path.to_owned()));
        let mut config = Config::load_dependency(env, path, args.manifest()?)
            .and_then(Config::finish)
            .map_err(in_it)?;
        args.override_archs(&mut config)?;
        config.keep_to_features(|feature| packages.is_on(package, feature));
        if config.units.is_empty() || config.units.iter().any(|unit| unit.is_enabled) {
            let planned = Planned::new(env, config, platform).map_err(in_it)?;
            dependencies.push((package.name.to_string(), package.version.to_string(), planned));
        }
    }
    let mut config = match own {
        Ok(config) => config,
        Err(_) if !dependencies.is_empty() => return Ok((None, dependencies)),
        Err(error) => {
            let location = ["--manifest-path".into(), args.manifest()?.unwrap_or_default().into()];
            return Err(suggest_feature(env, &location).into_iter().fold(error, Error::help_first));
        }
    };
    if let [root] = packages.roots()[..] {
        config.keep_to_features(|feature| packages.is_on(root, feature));
    }
    Ok((Some(Planned::new(env, config, platform)?), dependencies))
}

/// Runs `cargo metadata` if the package has dependencies, or units that depend on features. If the
/// package can be planned without the metadata, nothing is downloaded for it.
fn packages(args: &Args, env: &Env, own: Option<&Config>) -> Result<Option<Packages>> {
    let Some(path) = args.manifest()? else { return Ok(None) };
    let Outline { has_table, has_dependencies, .. } = Outline::read(env, &path)?;
    let needs_features =
        own.is_some_and(|own| own.units.iter().any(|unit| !unit.required_features.is_empty()));
    let is_broken = own.is_none() && has_table;
    if is_broken || !(needs_features || has_dependencies) {
        return Ok(None);
    }
    let mut words: Vec<OsString> = vec!["--manifest-path".into(), path.into()];
    words.extend(args.features.iter().map(|list| format!("--features={list}").into()));
    words.extend(args.target.iter().map(|target| format!("--filter-platform={target}").into()));
    words.extend(args.all_features.then(|| "--all-features".into()));
    words.extend(args.no_default_features.then(|| "--no-default-features".into()));
    if own.is_none() || needs_features || !args.features.is_empty() {
        return Packages::ask(env, &words).map(Some);
    }
    words.push("--offline".into());
    let packages = Packages::ask(env, &words).ok();
    if packages.is_none() {
        warn("dependencies are not shown until `cargo fetch` has downloaded them");
    }
    Ok(packages)
}

fn torch_list(targets: &Targets) -> Result<String> {
    for arch in targets.unknown_to_torch() {
        warn(&format!("PyTorch may reject `{}` as an unknown CUDA arch", arch.dotted()));
    }
    let Some(arch) = targets.torch_clash() else { return Ok(targets.torch_list()) };
    Err(Error::new(Code::ArchInvalid, format!("PyTorch's notation cannot hold {targets}"))
        .note("it has no way to ask for PTX alone, and nvcc refuses plain and `f` SASS for one capability")
        .help(format!("remove `compute_{arch}` from the list")))
}

impl Args {
    /// The manifest to read, or `None` for `--archs` without `--manifest-path`.
    fn manifest(&self) -> Result<Option<PathBuf>> {
        let is_read = self.archs.is_none() || self.manifest_path.is_some();
        is_read.then(|| manifest::locate(self.manifest_path.as_deref())).transpose()
    }

    fn override_archs(&self, config: &mut Config) -> Result<()> {
        if let Some(list) = &self.archs {
            config.request.override_archs(parse_archs(&Origin::Option("--archs").of(list))?);
        }
        Ok(())
    }
}

fn configuration(args: &Args, env: &Env) -> Result<Config> {
    let mut config = Config::default();
    if let Some(path) = args.manifest()? {
        config = Config::load(env, &path)?.finish()?;
    } else {
        // `--archs` without a manifest asks about other machines, so leaving out this one's GPU is
        // only a warning.
        config.request.local_gpu = LocalGpu::Warn;
    }
    args.override_archs(&mut config).map(|()| config)
}
