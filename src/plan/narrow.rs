//! `prefer-native`: this machine's GPUs in place of the list.

use super::{Abilities, PackagePlan, Request, WantedGpu, named_archs};
use crate::arch::{Arch, ArchEntry, Capability, Selection, Variant};
use crate::error::{Origin, Result};
use crate::record::GpuList;

impl PackagePlan {
    /// The plan for `gpus` alone, which `origin` asks for. `None` if the toolkit can build for none
    /// of them, as when there are none.
    pub fn narrow(
        request: &Request,
        toolkit: &Abilities,
        gpus: &[WantedGpu],
        origin: &Origin,
        jetson: bool,
    ) -> Result<Option<PackagePlan>> {
        let can_serve = |gpu: &WantedGpu| toolkit.ptx_for(gpu.capability).is_some();
        if !gpus.iter().any(can_serve) {
            return Ok(None);
        }
        let (mut archs, mut listed, mut unlisted) = (Vec::new(), Vec::new(), Vec::new());
        for gpu in gpus {
            let own = own_entries(request, toolkit, gpu.capability);
            if own.is_empty() { &mut unlisted } else { &mut listed }.push(gpu.clone());
            archs.extend(own.into_iter().map(|entry| origin.of(entry)));
        }
        // The local check reports a GPU that the toolkit has dropped.
        unlisted.retain(can_serve);
        archs.push(origin.of(ArchEntry::parse("native")?));
        let mut narrowed = request.clone();
        narrowed.override_archs(archs);
        narrowed.gpus = listed;

        // A list that this toolkit cannot build does not stop a build that has no need of it.
        let whole = PackagePlan::resolve(request, toolkit, gpus, jetson);
        let replaced = GpuList {
            gpus: whole.map_or_else(|_| request.named_gpus(), |plan| plan.gpus()),
            min_driver: request.oldest_driver(),
        };
        let plan = PackagePlan::resolve(&narrowed, toolkit, &unlisted, jetson)?;
        Ok(Some(PackagePlan { replaced: Some(replaced), ..plan }))
    }
}

/// The list's entries for this capability, else the nearest `f` entry of its family. The sources may
/// need the features that such an entry brings.
fn own_entries(request: &Request, toolkit: &Abilities, gpu: Capability) -> Vec<ArchEntry> {
    let buildable =
        || named_archs(&request.archs).filter(|(arch, _)| toolkit.targets.contains(arch));
    let mut own: Vec<_> = buildable().filter(|(arch, _)| arch.capability == gpu).collect();
    if own.is_empty() {
        let is_family = |arch: Arch| arch.variant == Variant::Family && arch.sass_fits(gpu);
        own.extend(buildable().filter(|(arch, _)| is_family(*arch)).max_by_key(|(arch, _)| *arch));
    }
    let alone = |arch, entry: &ArchEntry| ArchEntry {
        selection: Selection::Archs(vec![arch]),
        ..entry.clone()
    };
    own.into_iter().map(|(arch, entry)| alone(arch, &entry.value)).collect()
}
