//! Which relocatable containers went into each device link.
//!
//! A link's wrapper points to the list, but that is only filled in at run time. What the file does
//! hold is the section `__nv_module_id`: each relocatable object adds its module's id, and each
//! device link adds `def ID` for every module that it joins. Linkers keep the order of objects
//! within every section, so the ids are in the order of the containers.

use std::collections::HashMap;

use super::container::Container;
use super::limits::MODULE_IDS;
use super::span::Span;
use crate::arch::{DeviceLink, LinkInputs, Linkage};
use crate::error::Result;

/// The device links among `containers`, which may come from several files that are linked together.
pub(crate) fn device_links(containers: &[Container<'_>]) -> Vec<DeviceLink> {
    let with_linkage =
        |linkage| containers.iter().enumerate().filter(move |(_, c)| c.linkage == linkage);
    // `None` where two containers claim one id.
    let mut owners: HashMap<&[u8], Option<usize>> = HashMap::new();
    let mut all_named = true;
    for (index, container) in with_linkage(Linkage::Relocatable) {
        all_named &= container.modules.is_some();
        for id in container.modules.iter().flatten() {
            owners.entry(id).and_modify(|owner| *owner = None).or_insert(Some(index));
        }
    }
    let inputs = |link: &Container| {
        let ids = link.modules.as_ref()?;
        let present = ids.iter().filter_map(|id| owners.get(id).copied());
        let mut present = present.collect::<Option<Vec<usize>>>()?;
        present.sort_unstable();
        if present.len() == ids.len() {
            Some(LinkInputs::All(present))
        } else {
            all_named.then_some(LinkInputs::Incomplete(present))
        }
    };
    with_linkage(Linkage::DeviceLink)
        .map(|(container, link)| DeviceLink {
            container,
            inputs: inputs(link).unwrap_or(LinkInputs::Unknown),
        })
        .collect()
}

/// Assigns module ids to the containers of one host file, if there are exactly as many ids as
/// containers.
pub(super) fn assign_modules<'a>(
    sections: impl Iterator<Item = Span<'a>>,
    found: &mut [Container<'a>],
) -> Result<()> {
    let (mut modules, mut runs) = (Vec::new(), Vec::<Vec<&[u8]>>::new());
    let (mut count, mut in_run) = (0, false);
    for section in sections {
        for id in section.bytes.split(|&byte| byte == 0).filter(|id| !id.is_empty()) {
            count += 1;
            MODULE_IDS.check(count, section.offset)?;
            let joined = id.strip_prefix(b"def ");
            match (joined, runs.last_mut()) {
                (Some(id), Some(run)) if in_run => run.push(id),
                (Some(id), _) => runs.push(vec![id]),
                (None, _) => modules.push(vec![id]),
            }
            in_run = joined.is_some();
        }
    }
    assign(found, Linkage::Relocatable, modules);
    // The ids of two device links run together if no relocatable object lies between them. The
    // counts then differ, and the inputs of both links stay unknown.
    assign(found, Linkage::DeviceLink, runs);
    Ok(())
}

fn assign<'a>(found: &mut [Container<'a>], linkage: Linkage, ids: Vec<Vec<&'a [u8]>>) {
    let owners: Vec<_> = found.iter_mut().filter(|c| c.linkage == linkage).collect();
    if owners.len() == ids.len() {
        owners.into_iter().zip(ids).for_each(|(owner, ids)| owner.modules = Some(ids));
    }
}
