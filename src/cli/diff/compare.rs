//! Pairing the files of two builds, and listing what changed. The fields of `Difference` are the JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::arch::{Capability, CudaVersion};
use crate::coverage::{Way, demangle};

/// What is compared of one build.
#[derive(Default)]
pub(super) struct Summary {
    pub path: String,
    /// Those with device code.
    pub files: Vec<File>,
    pub kernels: BTreeSet<String>,
    /// Of the device code, as it is stored.
    pub size: u64,
}

pub(super) struct File {
    /// Within the folder or the archive. Empty for a file that was named.
    pub name: String,
    pub runs: BTreeMap<Capability, Support>,
    /// By each kernel's symbol, or by its name where the symbol changes with every build.
    pub kernels: BTreeMap<String, BTreeMap<Capability, Needs>>,
}

/// What a kernel takes on one GPU. Each is `None` if it is unknown.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub max_threads: Option<u32>,
    pub stack: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Support {
    /// `None` if only a part of the file runs.
    pub way: Option<Way>,
    pub needs: CudaVersion,
}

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
}

#[derive(Serialize)]
pub(super) struct Change {
    pub file: String,
    pub gpu: Capability,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(flatten)]
    pub kind: ChangeKind,
}

/// From the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub(super) enum ChangeKind {
    Lost,
    NewerDriver { from: CudaVersion, to: CudaVersion },
    NowPartial,
    NowJit,
    FewerThreads { from: u32, to: u32 },
    MoreStack { from: u32, to: u32 },
    Gained,
}

impl Difference {
    pub fn of(old: &Summary, new: &Summary) -> Self {
        let mut changes = Vec::new();
        let (mut removed, mut added) = (Vec::from_iter(&old.files), Vec::from_iter(&new.files));
        // Names hold versions, as in `libfoo.so.1.2` and `foo-1.2/`.
        let without_versions =
            |name: &str| name.replace(|c: char| c.is_ascii_digit() || c == '.', "");
        let folderless = |name: &str| without_versions(crate::cli::unpack::base_name(name));
        for key in [&str::to_owned as &dyn Fn(&str) -> String, &without_versions, &folderless] {
            for (old, new) in take_pairs(&mut removed, &mut added, key) {
                changes.extend(compare(&new.name, &old.runs, &new.runs));
                changes.extend(compare_kernels(old, new));
            }
        }
        // The code of a file that is gone may be in a new one, or else in any other.
        let heirs = best_of(if added.is_empty() { Vec::from_iter(&new.files) } else { added });
        for file in removed {
            let mut found = compare(&file.name, &file.runs, &heirs);
            found.retain(|change| change.kind != ChangeKind::Gained);
            changes.extend(found);
        }
        let gpus = |changes: &[Change], kind| -> BTreeSet<Capability> {
            changes.iter().filter(|change| change.kind == kind).map(|change| change.gpu).collect()
        };
        let known = [
            gpus(&changes, ChangeKind::Gained),
            best_of(Vec::from_iter(&old.files)).into_keys().collect(),
        ];
        for file in &new.files {
            let first = file.runs.keys().filter(|gpu| !known.iter().any(|it| it.contains(gpu)));
            changes.extend(first.map(|&gpu| Change {
                file: file.name.clone(),
                gpu,
                kernel: None,
                kind: ChangeKind::Gained,
            }));
        }
        let (lost, gained) = (gpus(&changes, ChangeKind::Lost), gpus(&changes, ChangeKind::Gained));
        let side = |build: &Summary| Side { path: build.path.clone(), size: build.size };
        Difference {
            schema: 1,
            passed: !changes
                .iter()
                .any(|it| matches!(it.kind, ChangeKind::Lost | ChangeKind::NewerDriver { .. })),
            old: side(old),
            new: side(new),
            gained: &gained - &lost,
            lost,
            changes,
            lost_kernels: old.kernels.difference(&new.kernels).cloned().collect(),
        }
    }
}

/// Removes and returns the files whose key is that of just one file on each side.
fn take_pairs<'a>(
    old: &mut Vec<&'a File>,
    new: &mut Vec<&'a File>,
    key: &dyn Fn(&str) -> String,
) -> Vec<(&'a File, &'a File)> {
    let mut by_key = BTreeMap::<String, [Vec<&File>; 2]>::new();
    for (side, files) in [&mut *old, &mut *new].into_iter().enumerate() {
        for file in files.drain(..) {
            by_key.entry(key(&file.name)).or_default()[side].push(file);
        }
    }
    let mut pairs = Vec::new();
    for [before, after] in by_key.into_values() {
        if let ([before], [after]) = (&before[..], &after[..]) {
            pairs.push((*before, *after));
        } else {
            old.extend(before);
            new.extend(after);
        }
    }
    pairs
}

/// For each GPU, the best way and the oldest driver that any of the files has.
fn best_of(files: Vec<&File>) -> BTreeMap<Capability, Support> {
    let mut best = BTreeMap::new();
    for (&gpu, &support) in files.iter().flat_map(|file| &file.runs) {
        let so_far = best.entry(gpu).or_insert(support);
        so_far.way = so_far.way.into_iter().chain(support.way).min();
        so_far.needs = so_far.needs.min(support.needs);
    }
    best
}

fn compare(
    file: &str,
    old: &BTreeMap<Capability, Support>,
    new: &BTreeMap<Capability, Support>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add =
        |gpu, kind| changes.push(Change { file: file.to_owned(), gpu, kernel: None, kind });
    for (&gpu, before) in old {
        let Some(after) = new.get(&gpu) else {
            add(gpu, ChangeKind::Lost);
            continue;
        };
        if after.needs > before.needs {
            add(gpu, ChangeKind::NewerDriver { from: before.needs, to: after.needs });
        }
        match (before.way, after.way) {
            (Some(_), None) => add(gpu, ChangeKind::NowPartial),
            (Some(Way::Sass), Some(Way::Jit | Way::JitLink)) => add(gpu, ChangeKind::NowJit),
            _ => {}
        }
    }
    for &gpu in new.keys().filter(|gpu| !old.contains_key(gpu)) {
        add(gpu, ChangeKind::Gained);
    }
    changes
}

fn compare_kernels(old: &File, new: &File) -> Vec<Change> {
    let mut changes = Vec::new();
    for (symbol, gpus) in &old.kernels {
        for (&gpu, before) in gpus {
            let Some(after) = new.kernels.get(symbol).and_then(|gpus| gpus.get(&gpu)) else {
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
