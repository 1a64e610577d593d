//! One package's plan, as text and as JSON.

use serde_json::{Value, json};

use super::Planned;
use crate::arch::{Capability, CudaVersion, ImageKind, familiar_cards};
use crate::cli::output::table;
use crate::cli::report::how_it_runs;
use crate::config::UnitConfig;
use crate::coverage::{Deployment, Load, Verdict, Way, load};
use crate::error::listed;
use crate::plan::{PackagePlan, UnitPlan};

/// What one GPU gets.
pub(super) struct Served {
    pub verdict: Verdict,
    image: Option<ImageKind>,
    driver: Option<CudaVersion>,
}

pub(super) fn served(plan: &PackagePlan, unit: &UnitPlan, gpu: Capability) -> Served {
    let images = unit.targets.images(plan.toolkit.release);
    let nothing = |verdict| Served { verdict, image: None, driver: None };
    match load(&images, Deployment::new(gpu, None)) {
        Load::Runs { image, needs } => {
            let kind = images[image].kind;
            Served { verdict: Verdict::Runs(Way::of(kind)), image: Some(kind), driver: Some(needs) }
        }
        _ if !unit.scope.includes(gpu) => nothing(Verdict::Exempt),
        Load::Unknown(..) => nothing(Verdict::Unknown),
        Load::Fails(..) => nothing(Verdict::Nothing),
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

pub(super) fn report(planned: &Planned) -> String {
    let Planned { config, planner, units, .. } = planned;
    let plan = &planner.plan;
    let whole = plan.whole("runs");
    let mut summary = vec![vec!["toolkit".to_owned(), planned.toolkit.describe()]];
    // The units without `min-arch` or `only` share one column. Every other unit has its own.
    let mut columns: Vec<&UnitPlan> = Vec::new();
    if units.is_empty() {
        summary.push(vec!["images".to_owned(), plan.targets.to_string()]);
        columns.push(&whole);
    }
    if config.is_native_for_dev_only && !plan.request.overridden {
        let narrowed = "for this machine's GPUs alone, if it has any";
        summary.push(vec!["dev builds".to_owned(), narrowed.to_owned()]);
    }
    for (config, unit) in planned.named_units() {
        let features = config.required_features.iter().map(|it| format!("`{}`", it.value));
        let images = match unit {
            Some(unit) => unit.targets.to_string(),
            None if !config.is_enabled => format!("off: it requires {}", listed(features, "and")),
            None if config.fallback_sources.is_empty() => "skipped".to_owned(),
            None => "skipped, for its fallback sources".to_owned(),
        };
        summary.push(vec![config.name().to_owned(), images]);
        match unit {
            Some(unit) if unit.scope != whole.scope => columns.push(unit),
            Some(_) if !columns.contains(&&whole) => columns.insert(0, &whole),
            _ => {}
        }
    }

    let headings =
        ["GPU", "cards"].into_iter().chain(columns.iter().map(|unit| unit.name.as_str()));
    let mut rows = vec![headings.chain(["oldest driver"]).map(str::to_owned).collect::<Vec<_>>()];
    for gpu in gpus(plan) {
        let served: Vec<Served> = columns.iter().map(|unit| served(plan, unit, gpu)).collect();
        let mut row = vec![
            format!("{gpu}{}", if is_required(plan, gpu) { " *" } else { "" }),
            familiar_cards(gpu).unwrap_or_default().to_owned(),
        ];
        row.extend(served.iter().map(|served| how_it_runs(served.verdict, served.image)));
        let driver = served.iter().filter_map(|served| served.driver).max();
        row.extend(driver.map(|driver| format!("CUDA {driver}")));
        rows.push(row);
    }
    format!("{}\n\n{}", table(&summary), table(&rows))
}

pub(super) fn to_json(planned: &Planned) -> Value {
    let plan = &planned.planner.plan;
    let describe = |unit: &UnitPlan| {
        let gpu = |gpu: Capability| {
            let Served { verdict, image, driver } = served(plan, unit, gpu);
            json!({
                "gpu": gpu,
                "required": is_required(plan, gpu),
                "verdict": verdict,
                "image": image,
                "oldest_driver": driver,
            })
        };
        json!({
            "sass": unit.targets.sass,
            "ptx": unit.targets.ptx,
            "gencode": unit.targets.gencode_flags(),
            "cmake": unit.targets.cmake_list(),
            "torch": unit.targets.torch_list(),
            "gpus": gpus(plan).map(gpu).collect::<Vec<_>>(),
        })
    };
    let unit = |(config, unit): (&UnitConfig, &Option<UnitPlan>)| {
        let mut value = unit.as_ref().map_or(json!({}), describe);
        (value["name"], value["skipped"]) = (json!(config.name()), json!(unit.is_none()));
        value
    };
    let mut value = describe(&plan.whole(""));
    value["narrowed"] = json!(plan.replaced.is_some());
    value["toolkit"] = json!({ "nvcc": planned.toolkit.nvcc.to_string_lossy(), "version": planned.toolkit.version.to_string() });
    value["units"] = planned.named_units().map(unit).collect();
    value
}
