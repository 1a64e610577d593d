//! The plan of one library or module, under its `min-arch` or `only`.

use super::unsupported::{explain, unsupported};
use super::{PackagePlan, Targets, refuse_clash};
use crate::arch::{Arch, ArchEntry, Capability};
use crate::coverage::Scope;
use crate::error::{Result, Sourced};
use crate::plan::{ArchLimit, UnitRequest, named_archs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UnitPlan {
    pub name: String,
    pub targets: Targets,
    pub scope: Scope,
    /// The program can do without it.
    pub optional: bool,
}

impl PackagePlan {
    /// The plan of code with no limit of its own.
    pub fn whole(&self, name: &str) -> UnitPlan {
        UnitPlan {
            name: name.to_owned(),
            targets: self.targets.clone(),
            scope: Scope::Every,
            optional: false,
        }
    }

    /// `None` for an optional unit that the list or the toolkit rules out.
    pub fn unit(&self, unit: &UnitRequest) -> Result<Option<UnitPlan>> {
        let limited = match &unit.limit {
            ArchLimit::None => return Ok(Some(self.whole(&unit.name.value))),
            ArchLimit::MinArch(floor) => {
                self.above(floor, unit.optional)?.map(|targets| (Scope::From(floor.value), targets))
            }
            ArchLimit::Only(list) => self
                .only(list, unit.optional)?
                .map(|targets| (Scope::Only(targets.archs().collect()), targets)),
        };
        Ok(limited.map(|(scope, targets)| UnitPlan {
            name: unit.name.value.clone(),
            targets,
            scope,
            optional: unit.optional,
        }))
    }

    fn above(&self, floor: &Sourced<Capability>, optional: bool) -> Result<Option<Targets>> {
        if optional && !self.required.iter().any(|gpu| gpu.capability >= floor.value) {
            return Ok(None);
        }
        let mut requested = self.requested.clone();
        requested.retain(|arch, _| arch.capability >= floor.value);
        let mut targets = self.apply_policy(&requested);

        let release = self.toolkit.release;
        let is_lost =
            |gpu: &Capability| self.targets.cover(*gpu, release) && !targets.cover(*gpu, release);
        if targets.is_empty() || self.known.range(floor.value..).any(is_lost) {
            match self.toolkit.plain_targets().find(|arch| arch.capability >= floor.value) {
                Some(arch) => targets.ptx.extend([arch]),
                None if optional => return Ok(None),
                None => {
                    return Err(explain(Arch::plain(floor.value), &self.toolkit, &floor.origin)
                        .help("or set `optional = true`, so that the unit is skipped with this toolkit"));
                }
            }
        }
        Ok(Some(targets))
    }

    fn only(&self, list: &[Sourced<ArchEntry>], optional: bool) -> Result<Option<Targets>> {
        let can_build = |arch: &Arch| self.toolkit.targets.contains(arch);
        let refuse = |(arch, entry)| {
            unsupported(arch, entry, "`only`", &self.toolkit)
                .help("or set `optional = true`, so that the unit is skipped with this toolkit")
        };
        let is_wanted =
            |arch: &Arch| self.required.iter().any(|gpu| arch.sass_fits(gpu.capability));
        let (mut chosen, lacking): (Vec<_>, Vec<_>) = named_archs(list)
            .filter(|(arch, _)| is_wanted(arch))
            .partition(|(arch, _)| can_build(arch));
        if let Some(needed) =
            lacking.into_iter().find(|(_, entry)| !optional && !entry.value.optional)
        {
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
        let targets =
            Targets { sass: chosen.iter().map(|(arch, _)| *arch).collect(), ..Targets::default() };
        Ok((!targets.is_empty()).then_some(targets))
    }
}
