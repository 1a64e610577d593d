//! `prefer-native`: this machine's GPUs in place of the list.

use super::{Abilities, PackagePlan, Request, WantedGpu};
use crate::arch::ArchEntry;
use crate::error::{Origin, Result};
use crate::record::GpuList;

impl PackagePlan {
    /// The plan for only `gpus`, which are this machine's. `origin` is the setting that asks for
    /// that. `None` if there is no GPU that the toolkit can build for.
    pub fn narrow(
        request: &Request,
        toolkit: &Abilities,
        gpus: &[WantedGpu],
        origin: &Origin,
        jetson: bool,
    ) -> Result<Option<PackagePlan>> {
        // The local check reports a GPU that the toolkit has dropped.
        let mut served = gpus.to_vec();
        served.retain(|gpu| toolkit.ptx_for(gpu.capability).is_some());
        if served.is_empty() {
            return Ok(None);
        }
        let mut narrowed = request.clone();
        narrowed.override_archs(vec![origin.of(ArchEntry::parse("native")?)]);

        // The whole list is only recorded here, so it is no error if this toolkit cannot build it.
        let whole = PackagePlan::resolve(request, toolkit, gpus, jetson);
        let replaced = GpuList {
            gpus: whole.map_or_else(|_| request.named_gpus(), |plan| plan.gpus()),
            min_driver: request.oldest_driver(),
        };
        let plan = PackagePlan::resolve(&narrowed, toolkit, &served, jetson)?;
        Ok(Some(PackagePlan { replaced: Some(replaced), ..plan }))
    }
}
