//! `cargo fatbin plan`: what would be built, and which GPU would run what.

mod compile_commands;
mod show;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use show::{report, served, to_json};

use super::output::{print, print_json, tell, warn};
use super::packages::{Packages, suggest_feature};
use super::{Outcome, manifest};
use crate::arch::{Capability, Platform};
use crate::config::{Config, UnitConfig, parse_archs, with_cargo_variables};
use crate::error::{Code, Error, Origin, Printable, Result, listed};
use crate::plan::{Targets, UnitPlan};
use crate::script::Planner;
use crate::sys::Env;
use crate::toolkit::Toolkit;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Plan for this list; no manifest is read unless --manifest-path names one
    #[arg(long, value_name = "LIST")]
    archs: Option<String>,
    /// Print the plan for another tool
    #[arg(long, value_enum)]
    format: Option<Format>,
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
enum Format {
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
    /// For each unit of the configuration; `None` where it is skipped or switched off.
    units: Vec<Option<UnitPlan>>,
    /// The warnings, or why a build would be refused.
    checked: Result<Vec<String>>,
}

impl Planned {
    fn new(env: &Env, config: Config, platform: &Platform) -> Result<Self> {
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

    /// Those of `gpus` that a unit is meant for and has no code for.
    fn left_out(&self, mut gpus: Vec<Capability>) -> Vec<Capability> {
        let plan = &self.planner.plan;
        gpus.retain(|&gpu| {
            self.units.iter().flatten().any(|unit| served(plan, unit, gpu).verdict == "none")
        });
        gpus
    }
}

pub(super) fn run(args: Args, env: Env) -> Result<Outcome> {
    let env = &Arc::new(with_cargo_variables(env, &std::env::current_dir().unwrap_or_default()));
    let platform = &Platform::from_here(args.target.as_deref());
    let own = match (args.format, configuration(&args, env)) {
        (None | Some(Format::Json), config) => return show_all(&args, env, config, platform),
        (Some(Format::CompileCommands), config) => {
            let config = config?;
            let (planner, toolkit) = Planner::find(env, &config, platform)?;
            return print_json(&compile_commands::of(env, &config, &planner, &toolkit, platform)?)
                .map(|()| Outcome::Fine);
        }
        (Some(_), config) => {
            let mut config = config?;
            // No unit changes the flags, and Cargo need not be asked which are on.
            config.keep_to_features(|_| false);
            Planned::new(env, config, platform)?
        }
    };
    // Flags would be pasted into a build, so a failed plan gives none.
    let (warnings, targets) = (own.checked?, &own.planner.plan.targets);
    print(&match args.format {
        Some(Format::Cmake) => targets.cmake_list(),
        Some(Format::Torch) => torch_list(targets)?,
        _ => targets.gencode_flags().join(" "),
    })?;
    warnings.iter().for_each(|warning| warn(warning));
    Ok(Outcome::Fine)
}

/// Reports on the package and on its dependencies, even where a plan fails, since that shows why.
fn show_all(
    args: &Args,
    env: &Env,
    config: Result<Config>,
    platform: &Platform,
) -> Result<Outcome> {
    let (mut own, mut dependencies) = (config.map(Some), Vec::new());
    if args.archs.is_none() || args.manifest_path.is_some() {
        let path = manifest::locate(args.manifest_path.as_deref())?;
        let location: [OsString; 2] = ["--manifest-path".into(), path.clone().into()];
        let packages =
            packages(args, env, &path, &location, own.as_ref().ok().and_then(Option::as_ref))?;
        if let Some(packages) = &packages {
            for package in packages.dependencies_with_tables() {
                let path = package.manifest_path.as_std_path();
                let in_it = |error: Error| error.at(&Origin::File(path.to_owned()));
                let mut config = Config::load(env, path).and_then(Config::finish).map_err(in_it)?;
                args.override_archs(&mut config)?;
                config.keep_to_features(|feature| packages.is_on(package, feature));
                if config.units.is_empty() || config.units.iter().any(|unit| unit.is_enabled) {
                    let planned = Planned::new(env, config, platform).map_err(in_it)?;
                    dependencies.push((
                        package.name.to_string(),
                        package.version.to_string(),
                        planned,
                    ));
                }
            }
            if let (Ok(Some(config)), [root]) = (&mut own, &packages.roots()[..]) {
                config.keep_to_features(|feature| packages.is_on(root, feature));
            }
        }
        own = match own {
            Err(_)
                if !has_key(&path, &["package", "metadata", "cuda"])
                    && !dependencies.is_empty() =>
            {
                Ok(None)
            }
            Err(error) if packages.is_some() => {
                Err(suggest_feature(env, &location).into_iter().fold(error, Error::help_first))
            }
            other => other,
        };
    }
    let own = own?.map(|config| Planned::new(env, config, platform)).transpose()?;

    if args.format.is_some() {
        let mut value = own.as_ref().map_or(json!({}), to_json);
        let dependency = |(name, version, planned): &(String, String, Planned)| {
            let mut value = to_json(planned);
            (value["package"], value["version"]) = (json!(name), json!(version));
            value
        };
        (value["schema"], value["dependencies"]) =
            (json!(1), dependencies.iter().map(dependency).collect());
        print_json(&value)?;
    } else {
        let dependency = |(name, version, planned): &(String, String, Planned)| {
            format!("dependency {} {version}\n{}", Printable(name), report(planned))
        };
        let reports =
            Vec::from_iter(own.iter().map(report).chain(dependencies.iter().map(dependency)));
        print(&format!(
            "{}\n\n* asked for: the build fails unless it is covered or exempt",
            reports.join("\n\n")
        ))?;
    }

    let gpus = own.as_ref().map(|own| own.planner.plan.gpus()).unwrap_or_default();
    own.map(|own| own.checked).transpose()?.iter().flatten().for_each(|warning| warn(warning));
    for (name, _, planned) in dependencies {
        let left_out = planned.left_out(gpus.clone());
        if !left_out.is_empty() {
            warn(&format!(
                "`{name}` has no code for {}; FATBIN_ARCHS gives every package one list",
                listed(left_out, "or")
            ));
        }
        let warnings =
            planned.checked.map_err(|error| error.note(format!("this is the plan of `{name}`")))?;
        warnings.iter().for_each(|warning| warn(&format!("`{name}`: {warning}")));
    }
    Ok(Outcome::Fine)
}

fn has_key(manifest: &Path, keys: &[&str]) -> bool {
    let text = std::fs::read_to_string(manifest).unwrap_or_default();
    let document = text.parse::<toml_edit::DocumentMut>().unwrap_or_default();
    keys.iter().try_fold(document.as_item(), |item, key| item.get(key)).is_some()
}

/// Asks Cargo, if the package has dependencies or units that depend on features. A package that can be
/// planned without the answer does not wait for a download.
fn packages(
    args: &Args,
    env: &Env,
    path: &Path,
    location: &[OsString],
    own: Option<&Config>,
) -> Result<Option<Packages>> {
    let needs_features =
        own.is_some_and(|own| own.units.iter().any(|unit| !unit.required_features.is_empty()));
    let is_broken = own.is_none() && has_key(path, &["package", "metadata", "cuda"]);
    if is_broken
        || !(needs_features || has_key(path, &["dependencies"]) || has_key(path, &["target"]))
    {
        return Ok(None);
    }
    let mut words = location.to_vec();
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
        tell(&format!("warning: PyTorch may reject `{}` as an unknown CUDA arch", arch.dotted()));
    }
    let Some(arch) = targets.torch_clash() else { return Ok(targets.torch_list()) };
    Err(Error::new(Code::ArchInvalid, format!("PyTorch's notation cannot hold {targets}"))
        .note("it has no way to ask for PTX alone, and nvcc refuses plain and `f` SASS for one capability")
        .help(format!("remove `compute_{arch}` from the list")))
}

impl Args {
    fn override_archs(&self, config: &mut Config) -> Result<()> {
        if let Some(list) = &self.archs {
            config.request.override_archs(parse_archs(&Origin::Option("--archs").of(list))?);
        }
        Ok(())
    }
}

fn configuration(args: &Args, env: &Env) -> Result<Config> {
    let mut config = Config::default();
    if args.archs.is_none() || args.manifest_path.is_some() {
        config = Config::load(env, &manifest::locate(args.manifest_path.as_deref())?)?.finish()?;
    } else {
        // A list alone is a question about other machines.
        config.request.local_gpu = crate::plan::LocalGpu::Warn;
    }
    args.override_archs(&mut config).map(|()| config)
}
