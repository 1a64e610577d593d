//! Listing what changed between two builds. The fields of `Difference` are the JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::build::{Build, File, Support, best_of};
use super::pair::Pairing;
use crate::arch::{Capability, CudaVersion};
use crate::coverage::{Deployment, Way, demangle};

#[derive(Serialize)]
pub(super) struct Difference {
    schema: u32,
    /// The exit status is 0.
    pub passed: bool,
    pub old: Side,
    pub new: Side,
    lost: BTreeSet<Capability>,
    gained: BTreeSet<Capability>,
    pub changes: Vec<Change>,
    pub lost_kernels: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Side {
    pub path: String,
    pub size: u64,
    /// The files for which NVIDIA's rule was used.
    pub nvidia_files: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Change {
    pub file: String,
    pub gpu: Capability,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(flatten)]
    pub kind: ChangeKind,
}

/// The variants are ordered from the worst change to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub(super) enum ChangeKind {
    Lost,
    NowPartial,
    NewerDriver { from: CudaVersion, to: CudaVersion },
    NowJit,
    FewerThreads { from: u32, to: u32 },
    MoreStack { from: u32, to: u32 },
    NowSass,
    Gained,
}

impl Difference {
    /// If `fleet` names drivers, they decide whether the need for a newer driver counts as a change.
    pub fn of(old: &Build, new: &Build, fleet: &[Deployment]) -> Self {
        let pairing = Pairing::of(&old.files, &new.files);
        let mut changes = Vec::new();
        for (old, new) in &pairing.pairs {
            let mut found = compare(&new.name, old, &[new]);
            found.extend(compare_kernels(old, new));
            for change in lost_by_moving(&pairing, old, new) {
                if !found.contains(&change) {
                    found.push(change);
                }
            }
            changes.extend(found.into_iter().filter(|change| !new.excepted.contains(&change.gpu)));
        }
        for file in &pairing.removed {
            let found =
                pairing.heirs(file).into_iter().flat_map(|heirs| compare(&file.name, file, &heirs));
            let is_loss = |change: &Change| {
                change.kind < ChangeKind::NowSass && !file.excepted.contains(&change.gpu)
            };
            changes.extend(BTreeSet::from_iter(found.filter(is_loss)));
        }
        changes.retain(|change| change.affects(fleet));
        let gpus = |changes: &[Change], kinds: &[ChangeKind]| -> BTreeSet<Capability> {
            changes
                .iter()
                .filter(|change| kinds.contains(&change.kind))
                .map(|change| change.gpu)
                .collect()
        };
        let mut known = gpus(&changes, &[ChangeKind::Gained]);
        known.extend(old.files.iter().flat_map(|file| file.runs.keys()));
        for file in &new.files {
            let first = file.runs.keys().filter(|gpu| !known.contains(gpu));
            changes.extend(first.map(|&gpu| Change::of(&file.name, gpu, ChangeKind::Gained)));
        }
        let lost = gpus(&changes, &[ChangeKind::Lost, ChangeKind::NowPartial]);
        let side = |build: &Build| Side {
            path: build.path.clone(),
            size: build.size,
            nvidia_files: build.nvidia_files.clone(),
        };
        Difference {
            schema: 1,
            passed: changes.iter().all(|change| change.kind >= ChangeKind::NowJit),
            old: side(old),
            new: side(new),
            gained: &gpus(&changes, &[ChangeKind::Gained]) - &lost,
            lost,
            changes,
            lost_kernels: old.kernels().difference(&new.kernels()).copied().cloned().collect(),
        }
    }
}

impl Change {
    fn of(file: &str, gpu: Capability, kind: ChangeKind) -> Self {
        Change { file: file.to_owned(), gpu, kernel: None, kind }
    }

    /// Whether the change matters to the fleet. Needing a newer driver does not, if the machines
    /// have it.
    fn affects(&self, fleet: &[Deployment]) -> bool {
        let ChangeKind::NewerDriver { to, .. } = self.kind else { return true };
        let mut machines = fleet.iter().filter(|it| it.gpu == self.gpu);
        fleet.is_empty() || machines.any(|it| it.driver.is_none_or(|driver| driver < to))
    }
}

/// Compares an old file with the best of the files that replace it. `name` labels the changes.
fn compare(name: &str, old: &File, new: &[&File]) -> Vec<Change> {
    let runs: BTreeMap<Capability, Support> = best_of(new);
    // A file that already ran only in part can still lose kernels.
    let loses_kernel = |gpu: &Capability| {
        old.kernels.iter().filter(|(_, gpus)| gpus.contains(gpu)).any(|(kernel, _)| {
            let mut holders = new.iter().filter_map(|file| file.kernels.get(kernel)).peekable();
            holders.peek().is_some() && !holders.any(|gpus| gpus.contains(gpu))
        })
    };
    // A unit that has become exempt is no gap to `verify`, but the GPU has lost its kernels.
    let loses_unit = |gpu: &Capability| match new {
        [new] if new.exempt.contains(gpu) => {
            loses_kernel(gpu) || new.served.get(gpu) < old.served.get(gpu)
        }
        _ => false,
    };
    let mut changes = Vec::new();
    let mut add = |gpu, kind| changes.push(Change::of(name, gpu, kind));
    for (&gpu, before) in &old.runs {
        let Some(after) = runs.get(&gpu) else {
            add(gpu, ChangeKind::Lost);
            continue;
        };
        if after.needs > before.needs {
            add(gpu, ChangeKind::NewerDriver { from: before.needs, to: after.needs });
        }
        match (before.way, after.way) {
            (Some(_), None) => add(gpu, ChangeKind::NowPartial),
            _ if loses_unit(&gpu) => add(gpu, ChangeKind::NowPartial),
            (None, None) if loses_kernel(&gpu) => add(gpu, ChangeKind::NowPartial),
            (Some(Way::Sass), Some(Way::Jit | Way::JitLink)) => add(gpu, ChangeKind::NowJit),
            (Some(Way::Jit | Way::JitLink), Some(Way::Sass)) => add(gpu, ChangeKind::NowSass),
            _ => {}
        }
    }
    for &gpu in runs.keys().filter(|gpu| !old.runs.contains_key(gpu)) {
        add(gpu, ChangeKind::Gained);
    }
    changes
}

fn compare_kernels(old: &File, new: &File) -> Vec<Change> {
    let mut changes = Vec::new();
    for (symbol, gpus) in &old.needs {
        for (&gpu, before) in gpus.iter().filter(|(gpu, _)| old.runs.contains_key(gpu)) {
            let Some(after) = new.needs.get(symbol).and_then(|gpus| gpus.get(&gpu)) else {
                continue;
            };
            let threads = before.max_threads.zip(after.max_threads).filter(|(from, to)| to < from);
            let stack = before.stack.zip(after.stack).filter(|(from, to)| to > from);
            let kinds = [
                threads.map(|(from, to)| ChangeKind::FewerThreads { from, to }),
                stack.map(|(from, to)| ChangeKind::MoreStack { from, to }),
            ];
            for kind in kinds.into_iter().flatten() {
                let kernel =
                    if symbol.starts_with("_Z") { demangle(symbol) } else { symbol.clone() };
                changes.push(Change { file: new.name.clone(), gpu, kernel: Some(kernel), kind });
            }
        }
    }
    changes
}

/// A kernel that has moved to another file is lost on the GPUs that do not get it there.
fn lost_by_moving(pairing: &Pairing<'_>, old: &File, new: &File) -> Vec<Change> {
    let mut lost = Vec::new();
    for (kernel, gpus) in old.kernels.iter().filter(|(it, _)| !new.kernels.contains_key(*it)) {
        let homes = pairing.new_homes(kernel);
        if homes.is_empty() {
            continue;
        }
        let is_served = |gpu| {
            homes.iter().any(|it| it.kernels[kernel].contains(gpu) || it.excepted.contains(gpu))
        };
        let unserved = gpus.iter().filter(|gpu| new.runs.contains_key(gpu) && !is_served(gpu));
        lost.extend(unserved.map(|&gpu| Change::of(&new.name, gpu, ChangeKind::NowPartial)));
    }
    lost
}
