//! The rule for NVIDIA's libraries, which choose among their containers by GPU.
//!
//! It is more lenient than the rule for other code, so every report says when it was used.

use super::fault::{Cause, Fault};
use super::foreign::Role;
use super::program::{Choice, Outcome, Run, Weight};
use super::{ContainerInfo, Program, Way};
use crate::arch::{Capability, CudaVersion, Image, ImageKind, Kernel, Linkage};

/// Before this release, a library that has kernels for single GPUs stalls or fails on a later
/// generation, although its PTX loads. Users report that of cuBLAS 10 and cuDNN 7 on Ampere.
const FALLS_BACK_TO_PTX: CudaVersion = CudaVersion::new(11, 0);

/// NVIDIA's code in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NvidiaCode {
    /// As in `libcublas.so.12`, or `cuBLAS` for a part of a file.
    pub library: String,
    /// False if the library was linked statically into someone else's file.
    pub is_whole_file: bool,
}

impl NvidiaCode {
    /// Says that the rule was used for a file.
    pub fn note(&self, file: &str) -> String {
        let relation = if self.is_whole_file { "is" } else { "holds" };
        format!("{file} {relation} NVIDIA's {}, {}", self.library, Self::RULE)
    }

    pub const RULE: &str = "in which containers for other GPUs do not count as gaps";
}

impl ContainerInfo {
    /// Puts the container under NVIDIA's rule. Those libraries carry bare images as patches and
    /// probes for single GPUs, and containers that hold only tables. Neither shows which GPUs a
    /// library supports, so both count as stubs.
    pub fn mark_as_nvidias(&mut self) {
        self.is_nvidia = true;
        self.is_stub |= self.linkage == Linkage::Whole && (self.is_bare() || !self.has_kernels);
    }

    /// Whether it is PTX for an older arch than any of the SASS.
    pub fn is_older_ptx(&self, image: &Image) -> bool {
        matches!(image.kind, ImageKind::Ptx(arch, _) if Some(arch.capability) < self.oldest_sass())
    }

    /// Whether the image is the PTX of the empty kernel with which NVIDIA's libraries detect the
    /// GPU. That kernel has SASS for the supported GPUs, and PTX for an older arch, so that it also
    /// runs on the GPUs that the library refuses.
    pub(super) fn is_detector(&self, image: &Image) -> bool {
        self.is_nvidia
            && self.is_older_ptx(image)
            && image.kernels.as_ref().is_some_and(|kernels| kernels.iter().all(Kernel::is_idle))
    }
}

impl Program {
    /// Decides which outcomes of an NVIDIA library count. The containers of its arch list decide
    /// the verdict. If it has no arch list, the containers that run best decide.
    pub(super) fn weigh_nvidias(
        &self,
        mut outcomes: Vec<(Role, Outcome)>,
        gpu: Capability,
    ) -> Vec<Outcome> {
        for (_, outcome) in &mut outcomes {
            if let Some(fault) = outcome.result.as_ref().ok().and_then(|run| self.refusal(run, gpu))
            {
                outcome.result = Err(fault);
            }
        }
        let runs =
            || outcomes.iter().filter_map(|(role, it)| Some((*role, it.result.as_ref().ok()?)));
        let rank = |role: Role, run: &Run| (role != Role::ArchList).then_some(run.way);
        let best = runs().map(|(role, run)| rank(role, run)).min();
        let has_sass = runs().any(|(_, run)| run.way == Way::Sass);
        let cannot_fall_back = !has_sass
            && runs().any(|(_, run)| match run.image {
                Some(ImageKind::Ptx(_, isa)) => isa.first_driver() < FALLS_BACK_TO_PTX,
                _ => false,
            });
        let weigh = |(role, outcome): (Role, Outcome)| {
            let counts = match &outcome.result {
                Ok(run) => Some(rank(role, run)) == best,
                Err(_) if best.is_none() || cannot_fall_back => true,
                Err(_) => role == Role::ArchList && !(has_sass && self.skips(&outcome, gpu)),
            };
            Outcome { weight: if counts { Weight::Required } else { Weight::Unused }, ..outcome }
        };
        outcomes.into_iter().map(weigh).collect()
    }

    /// Whether a loadable has code for an older and a newer generation but none for the GPU's.
    /// cuTENSOR 1.7 has the generations between in containers of their own.
    fn skips(&self, outcome: &Outcome, gpu: Capability) -> bool {
        let (own, wanted) = (self.generations(&self.loadables[outcome.loadable]), gpu.major());
        own.first() < Some(&wanted) && Some(&wanted) < own.last() && !own.contains(&wanted)
    }

    /// The fault for a container that runs on this GPU only to detect that the GPU is too old.
    fn refusal(&self, run: &Run, gpu: Capability) -> Option<Fault> {
        let &[Choice { container, image }] = &run.choices[..] else { return None };
        let info = &self.containers[container];
        (info.is_detector(&info.images[image]) && Some(gpu) < info.oldest_sass())
            .then_some(Fault::of(container, Cause::NoImage))
    }
}
