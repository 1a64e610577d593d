//! `cargo fatbin plan`: what would be built, and which GPU would run what.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::{print, table, tell};
use super::{Outcome, manifest};
use crate::arch::Platform;
use crate::arch::{Capability, CudaVersion, ImageKind, familiar_cards};
use crate::config::{Config, parse_archs};
use crate::coverage::{Deployment, Load, load};
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::plan::{PackagePlan, Targets, UnitPlan};
use crate::script::Planner;
use crate::sys::Env;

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
}

pub(super) fn run(args: Args, env: &Env) -> Result<Outcome> {
    let config = configuration(&args, env)?;
    let planner = Planner::new(env, &config, &Platform::from_here(args.target.as_deref()))?;
    let plan = &planner.plan;
    let units: Vec<(&str, Option<UnitPlan>)> = config
        .units
        .iter()
        .map(|unit| Ok((unit.name(), planner.unit(unit)?)))
        .collect::<Result<_>>()?;
    let whole = plan.whole("");
    let active: Vec<UnitPlan> = units.iter().filter_map(|(_, unit)| unit.clone()).collect();
    let checked =
        planner.check(env, if units.is_empty() { std::slice::from_ref(&whole) } else { &active });

    // A report shows why a plan fails. Flags would be pasted into a build, so a failed plan gives none.
    match args.format {
        None => print(&report(&planner, &units))?,
        Some(Format::Json) => print(&to_json(&planner, &units).to_string())?,
        Some(_) if checked.is_err() => {}
        Some(Format::Gencode) => print(&plan.targets.gencode_flags().join(" "))?,
        Some(Format::Cmake) => print(&plan.targets.cmake_list())?,
        Some(Format::Torch) => print(&torch_list(&plan.targets)?)?,
    }
    checked?.1.iter().for_each(|warning| tell(&format!("warning: {}", Printable(warning))));
    Ok(Outcome::Fine)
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

fn configuration(args: &Args, env: &Env) -> Result<Config> {
    let Some(list) = &args.archs else {
        return Config::load(env, &manifest::locate(args.manifest_path.as_deref())?)?.finish();
    };
    let mut config = match &args.manifest_path {
        Some(path) => Config::load(env, &manifest::locate(Some(path))?)?,
        None => Config::default(),
    };
    config.request.override_archs(parse_archs(&Origin::Option("--archs").of(list))?);
    if args.manifest_path.is_none() {
        // A list alone is a question about other machines.
        config.request.local_gpu = crate::plan::LocalGpu::Warn;
    }
    Ok(config)
}

/// What one GPU gets.
struct Served {
    verdict: &'static str,
    image: Option<ImageKind>,
    driver: Option<CudaVersion>,
}

fn served(plan: &PackagePlan, unit: &UnitPlan, gpu: Capability) -> Served {
    let images = unit.targets.images(plan.toolkit.release);
    let nothing = |verdict| Served { verdict, image: None, driver: None };
    match load(&images, Deployment::new(gpu, None)) {
        Load::Runs { image, needs } => {
            let kind = images[image].kind;
            let verdict = if matches!(kind, ImageKind::Sass(_)) { "sass" } else { "jit" };
            Served { verdict, image: Some(kind), driver: Some(needs) }
        }
        _ if !unit.scope.includes(gpu) => nothing("exempt"),
        Load::Unknown(_) => nothing("unknown"),
        Load::Fails(_) => nothing("none"),
    }
}

/// The known GPUs, without those that this toolkit could never build for.
fn gpus(plan: &PackagePlan) -> impl Iterator<Item = Capability> {
    let oldest = plan.toolkit.targets.first().map(|arch| arch.capability);
    plan.known.iter().copied().filter(move |gpu| oldest <= Some(*gpu) || is_required(plan, *gpu))
}

fn is_required(plan: &PackagePlan, gpu: Capability) -> bool {
    plan.required.iter().any(|required| required.capability == gpu)
}

fn report(planner: &Planner, units: &[(&str, Option<UnitPlan>)]) -> String {
    let plan = &planner.plan;
    let whole = plan.whole("runs");
    let mut summary = vec![vec!["toolkit".to_owned(), planner.toolkit.describe()]];
    // Units with no limit share one column, and each of the others has its own.
    let mut columns: Vec<&UnitPlan> = Vec::new();
    if units.is_empty() {
        summary.push(vec!["images".to_owned(), plan.targets.to_string()]);
        columns.push(&whole);
    }
    for (name, unit) in units {
        summary.push(vec![
            (*name).to_owned(),
            unit.as_ref().map_or("skipped".to_owned(), |unit| unit.targets.to_string()),
        ]);
        match unit {
            Some(unit) if unit.scope != whole.scope => columns.push(unit),
            Some(_) if !columns.contains(&&whole) => columns.insert(0, &whole),
            _ => {}
        }
    }

    let headings =
        ["GPU", "cards"].into_iter().chain(columns.iter().map(|unit| unit.name.as_str()));
    let mut rows = vec![headings.chain(["oldest driver"]).map(str::to_owned).collect::<Vec<_>>()];
    let cell = |Served { verdict, image, .. }: &Served| match (*verdict, image) {
        ("sass", Some(image)) => format!("SASS {image}"),
        (_, Some(image)) => format!("JIT  {image}"),
        ("none", None) => "nothing".to_owned(),
        (other, None) => other.to_owned(),
    };
    for gpu in gpus(plan) {
        let served: Vec<Served> = columns.iter().map(|unit| served(plan, unit, gpu)).collect();
        let mut row = vec![
            format!("{gpu}{}", if is_required(plan, gpu) { " *" } else { "" }),
            familiar_cards(gpu).unwrap_or_default().to_owned(),
        ];
        row.extend(served.iter().map(cell));
        row.extend(
            served
                .iter()
                .filter_map(|served| served.driver)
                .max()
                .map(|driver| format!("CUDA {driver}")),
        );
        rows.push(row);
    }
    format!(
        "{}\n\n{}\n\n* asked for: the build fails unless it is covered or exempt",
        table(&summary),
        table(&rows)
    )
}

fn to_json(planner: &Planner, units: &[(&str, Option<UnitPlan>)]) -> Value {
    let plan = &planner.plan;
    let describe = |unit: &UnitPlan| {
        let gpu = |gpu: Capability| {
            let Served { verdict, image, driver } = served(plan, unit, gpu);
            json!({
                "gpu": gpu.to_string(),
                "required": is_required(plan, gpu),
                "verdict": verdict,
                "image": image.map(|image| image.to_string()),
                "oldest_driver": driver.map(|driver| driver.to_string()),
            })
        };
        let Targets { sass, ptx } = &unit.targets;
        json!({
            "sass": sass.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "ptx": ptx.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "gencode": unit.targets.gencode_flags(),
            "cmake": unit.targets.cmake_list(),
            "torch": unit.targets.torch_list(),
            "gpus": gpus(plan).map(gpu).collect::<Vec<_>>(),
        })
    };
    let unit = |(name, unit): &(&str, Option<UnitPlan>)| {
        let mut value = unit.as_ref().map_or(json!({}), describe);
        (value["name"], value["skipped"]) = (json!(name), json!(unit.is_none()));
        value
    };
    let mut value = describe(&plan.whole(""));
    value["schema"] = json!(1);
    value["toolkit"] = json!({ "nvcc": planner.toolkit.nvcc.to_string_lossy(), "version": planner.toolkit.version.to_string() });
    value["units"] = units.iter().map(unit).collect();
    value
}
