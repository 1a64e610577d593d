//! The package's own entries, for use when another list has replaced its `archs`.
//!
//! The package's sources may need the features of an `a` or `f` target. Compiled for the plain
//! arch, they would fail, or leave a kernel empty.

use super::entries::{Expanded, RequestedTarget, RequestedTargets, selected};
use super::{Abilities, Request};
use crate::arch::{Arch, Capability, Form, Variant};

/// The targets of the package's own list. It is empty unless another list has replaced that one.
pub(super) struct OwnTargets<'a> {
    targets: RequestedTargets,
    toolkit: &'a Abilities,
}

impl<'a> OwnTargets<'a> {
    pub fn new(request: &Request, toolkit: &'a Abilities) -> Self {
        let mut list = Expanded::default();
        for entry in &request.own_archs {
            for arch in selected(&entry.value, toolkit) {
                list.target(arch, entry.value.form, &entry.origin);
            }
        }
        // nvcc cannot build `120f` beside the plain SASS that `120-real` asks for.
        for entry in request.archs.iter().filter(|entry| entry.value.form == Form::SassOnly) {
            for arch in entry.value.archs().iter().filter(|arch| arch.is_plain()) {
                list.requested.remove(&Arch { variant: Variant::Family, ..*arch });
            }
        }
        OwnTargets { targets: list.requested, toolkit }
    }

    fn buildable(&self) -> impl DoubleEndedIterator<Item = (Arch, &RequestedTarget)> {
        let targets = self.targets.iter().map(|(arch, target)| (*arch, target));
        targets.filter(|(arch, _)| self.toolkit.targets.contains(arch))
    }

    /// The package's targets for the capability `gpu`, or else the nearest `f` target of its
    /// family. A plain PTX-only target does not count, since it is meant for later GPUs.
    pub fn of(&self, gpu: Capability) -> Vec<(Arch, &RequestedTarget)> {
        let mut own =
            Vec::from_iter(self.buildable().filter(|(arch, target)| {
                arch.capability == gpu && (target.sass || !arch.is_plain())
            }));
        if own.is_empty() {
            let is_family = |arch: Arch| arch.variant == Variant::Family && arch.sass_fits(gpu);
            own.extend(self.buildable().rfind(|(arch, _)| is_family(*arch)));
        }
        own
    }

    /// The plain target whose PTX the package gives to the GPUs after `gpu`, if it gives them any.
    pub fn ptx_after(&self, gpu: Capability) -> Option<(Arch, &RequestedTarget)> {
        let plain =
            || self.buildable().filter(|(arch, target)| arch.is_plain() && target.open_to_ptx);
        plain().rfind(|(arch, _)| arch.ptx_fits(gpu)).or_else(|| plain().next())
    }

    /// The warning for a GPU that gets plain code only because the toolkit lacks the package's target.
    pub fn loss(&self, gpu: Capability) -> Option<String> {
        let lacking = self.targets.keys().rfind(|arch| {
            !arch.is_plain() && arch.sass_fits(gpu) && !self.toolkit.targets.contains(arch)
        })?;
        Some(format!(
            "nvcc {} cannot compile for the package's own `{lacking}`, so GPU {gpu} gets code without its features",
            self.toolkit.release
        ))
    }
}
