//! The strict rule for code that we built: every container must serve the GPU.

use super::{Failure, Query, Verdict, judge};
use crate::arch::{Arch, Capability, CudaVersion, Image};

/// The GPUs that a library or module is meant for. The others are exempt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Every,
    From(Capability),
    /// Those that one of these targets runs on.
    Only(Vec<Arch>),
}

impl Scope {
    pub fn includes(&self, gpu: Capability) -> bool {
        match self {
            Scope::Every => true,
            Scope::From(floor) => gpu >= *floor,
            Scope::Only(targets) => targets.iter().any(|target| target.sass_fits(gpu)),
        }
    }
}

/// A container that holds code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// The output of a device link. It has no PTX: where none of its SASS fits, the driver links
    /// again from the relocatable containers, which are parts too.
    pub is_device_link: bool,
    pub images: Vec<Image>,
}

/// The verdict on several containers that must all work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Joint {
    /// The index of the container that decides: the first that does not run, else the one that
    /// needs the newest driver.
    pub part: usize,
    pub verdict: Verdict,
    /// The driver has to repeat a device link.
    pub relinks: bool,
}

/// Judges containers one by one, never their union. There is no verdict on none.
pub(crate) fn judge_all<'a>(
    parts: impl IntoIterator<Item = &'a Part>,
    gpu: Capability,
    driver: Option<CudaVersion>,
) -> Option<Joint> {
    let mut relink = None;
    let mut newest: Option<(CudaVersion, usize, Verdict)> = None;
    for (index, part) in parts.into_iter().enumerate() {
        match judge(&part.images, Query::new(gpu, driver)) {
            verdict @ Verdict::Runs { needs, .. } => {
                newest = newest
                    .filter(|(so_far, ..)| *so_far >= needs)
                    .or(Some((needs, index, verdict)));
            }
            verdict @ (Verdict::Fails(Failure::NoImage)
            | Verdict::Unknown(super::Doubt::Jetson { .. }))
                if part.is_device_link =>
            {
                relink = Some(Joint { part: index, verdict, relinks: true });
            }
            verdict => return Some(Joint { part: index, verdict, relinks: false }),
        }
    }
    newest.map(|(_, part, verdict)| Joint { part, verdict, relinks: relink.is_some() }).or(relink)
}
