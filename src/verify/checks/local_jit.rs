//! The warning for a GPU of this machine that gets PTX in place of SASS.

use std::collections::{BTreeMap, BTreeSet};

use crate::arch::{Capability, describe_gpu};
use crate::coverage::Deployment;
use crate::error::listed;
use crate::plan::{PackagePlan, UnitPlan};
use crate::verify::unit::{ReadFile, ReadUnit};
use crate::verify::{Findings, JitTime, Provenance, UnitVerifier};

/// Units that have the same fix share a warning.
pub(super) fn warn(verifier: &UnitVerifier<'_>, units: &[ReadUnit<'_>], findings: &mut Findings) {
    if verifier.deployments.is_login_node || !findings.errors.is_empty() {
        return;
    }
    for &Deployment { gpu, driver, .. } in &verifier.deployments.local {
        // Whoever has set CUDA_FORCE_PTX_JIT wants the PTX, and more SASS would not change that.
        let unforced = Deployment::new(gpu, driver);
        let mut by_fix = BTreeMap::<String, (BTreeSet<String>, JitTime)>::new();
        for unit in units {
            for ReadFile { file, containers, program, .. } in &unit.files {
                let Some(time) = JitTime::of(containers, program, &program.judge(unforced)) else {
                    continue;
                };
                let fix = fix(verifier.package, &unit.unit.plan, file.provenance, gpu);
                let (names, total) = by_fix.entry(fix).or_default();
                names.insert(format!("`{}`", unit.name()));
                total.0 = total.0.saturating_add(time.0);
            }
        }
        for (fix, (names, time)) in by_fix {
            let warning = format!(
                "this machine's GPU {} gets only PTX from {}, which the driver compiles in {time} when the program first runs; to avoid that, {fix}",
                describe_gpu(gpu),
                listed(names, "and")
            );
            if !findings.notices.contains(&warning) {
                findings.notices.push(warning);
            }
        }
    }
}

fn fix(package: &PackagePlan, unit: &UnitPlan, provenance: Provenance, gpu: Capability) -> String {
    let number = gpu.number();
    let is_editable = !package.request.is_downloaded || package.request.overridden;
    match (provenance, package.sass_for(gpu)) {
        (Provenance::Given, _) => format!("make the given files again, with SASS for sm_{number}"),
        (Provenance::Prebuilt, _)
            if package.request.is_downloaded || package.request.overridden =>
        {
            format!("compile it from source, with a toolkit and with `{number}` in FATBIN_ARCHS")
        }
        (Provenance::Prebuilt, _) => {
            format!("add `{number}` to `archs`, and run `cargo fatbin prebuild`")
        }
        (_, Some(arch)) if is_editable => format!("add `{arch}` to {}", package.lists_of(unit)),
        (_, Some(arch)) => format!("set FATBIN_ARCHS to a list that has `{arch}`"),
        (_, None) => format!("compile for `{number}`, with a toolkit that has that arch"),
    }
}
