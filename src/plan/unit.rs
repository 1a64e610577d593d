//! The plan of one library or module, under its `min-arch` or `only`.

use super::unsupported::{explain, unsupported};
use super::{ArchLimit, PackagePlan, Targets, UnitRequest, named_archs, refuse_clash};
use crate::arch::{Arch, ArchEntry, Capability, ImageKind};
use crate::coverage::{Deployment, Scope, load};
use crate::error::{Result, Sourced};

const SKIP_IT: &str = "or set `optional = true`, so that the unit is skipped with this toolkit";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UnitPlan {
    pub name: String,
    pub targets: Targets,
    pub scope: Scope,
    /// The program can do without it.
    pub optional: bool,
}

impl PackagePlan {
    /// The plan of a unit that has neither `min-arch` nor `only`.
    pub fn whole(&self, name: &str) -> UnitPlan {
        UnitPlan {
            name: name.to_owned(),
            targets: self.targets.clone(),
            scope: Scope::Every,
            optional: false,
        }
    }

    /// Whether a listed GPU gets the unit's PTX.
    pub fn serves_by_ptx(&self, unit: &UnitPlan) -> bool {
        let images = unit.targets.images(self.toolkit.release);
        let gpus = self.gpus().into_iter().filter(|&gpu| unit.scope.includes(gpu));
        let mut chosen = gpus.filter_map(|gpu| load(&images, Deployment::new(gpu, None)).image());
        chosen.any(|index| matches!(images[index].kind, ImageKind::Ptx(..)))
    }

    /// `None` for an optional unit that the list or the toolkit rules out.
    pub fn unit(&self, unit: &UnitRequest) -> Result<Option<UnitPlan>> {
        let (name, optional) = (unit.name.value.clone(), unit.optional);
        let (targets, scope) = match &unit.limit {
            ArchLimit::None => return Ok(Some(self.whole(&name))),
            ArchLimit::MinArch(floor) => (self.above(floor, optional)?, Scope::From(floor.value)),
            ArchLimit::Only(list) => {
                let targets = self.only(list, optional)?;
                (targets.clone(), Scope::Only(targets.archs().collect()))
            }
        };
        Ok((!targets.is_empty()).then_some(UnitPlan { name, targets, scope, optional }))
    }

    fn above(&self, floor: &Sourced<Capability>, optional: bool) -> Result<Targets> {
        if optional && !self.required.iter().any(|gpu| gpu.capability >= floor.value) {
            return Ok(Targets::default());
        }
        let mut requested = self.requested.clone();
        requested.retain(|arch, _| arch.capability >= floor.value);
        let mut targets = self.apply(&self.request.ptx, &requested);

        let release = self.toolkit.release;
        let is_lost =
            |gpu: &Capability| self.targets.cover(*gpu, release) && !targets.cover(*gpu, release);
        if targets.is_empty() || self.known.range(floor.value..).any(is_lost) {
            match self.toolkit.plain_targets().find(|arch| arch.capability >= floor.value) {
                Some(arch) => targets.ptx.extend([arch]),
                None if optional => return Ok(Targets::default()),
                None => {
                    return Err(explain(Arch::plain(floor.value), &self.toolkit, &floor.origin)
                        .help(SKIP_IT));
                }
            }
        }
        Ok(targets)
    }

    fn only(&self, list: &[Sourced<ArchEntry>], optional: bool) -> Result<Targets> {
        let can_build = |arch: &Arch| self.toolkit.targets.contains(arch);
        let refuse =
            |(arch, entry)| unsupported(arch, entry, "`only`", &self.toolkit).help(SKIP_IT);
        let is_wanted =
            |arch: &Arch| self.required.iter().any(|gpu| arch.sass_fits(gpu.capability));
        let (mut chosen, lacking): (Vec<_>, Vec<_>) = named_archs(list)
            .filter(|(arch, _)| is_wanted(arch))
            .partition(|(arch, _)| can_build(arch));
        let is_needed = |(arch, entry): &(Arch, &Sourced<ArchEntry>)| {
            !(optional || entry.value.optional || self.request.can_do_without(*arch))
                && self.binding_gpus().any(|gpu| arch.sass_fits(gpu.capability))
        };
        if let Some(needed) = lacking.into_iter().find(is_needed) {
            return Err(refuse(needed));
        }
        if chosen.is_empty() && !optional {
            // The host symbols must link whatever the list, and one target is enough for that.
            match (named_archs(list).find(|(arch, _)| can_build(arch)), named_archs(list).next()) {
                (None, Some(first)) => return Err(refuse(first)),
                (buildable, _) => chosen.extend(buildable),
            }
        }
        refuse_clash(chosen.iter().map(|(arch, entry)| (*arch, &entry.origin)))?;
        Ok(Targets { sass: chosen.iter().map(|(arch, _)| *arch).collect(), ..Targets::default() })
    }
}
