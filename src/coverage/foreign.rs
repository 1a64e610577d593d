//! Telling a gap in foreign code from code that is split by arch on purpose.
//!
//! The loadables have been judged one by one. This step says how much each result counts.

use std::collections::BTreeSet;

use super::device_link::Loadable;
use super::program::{Outcome, Weight};
use super::{ContainerInfo, Program};
use crate::arch::{Capability, Image, ImageKind, Kernel, Storage};

/// The part that a loadable plays in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has no kernel to launch, while other loadables of the file have kernels.
    Ignored,
    /// It may be meant for some GPUs only.
    Narrow,
    /// It spans the most generations, so it was built for the project's own arch list.
    ArchList,
}

/// PTX strings count as optional helpers if the file has at least this many containers for each
/// string, whichever toolkit wrote the strings.
const CONTAINERS_FOR_A_HELPER: usize = 10;

impl ContainerInfo {
    /// A cubin or PTX text with no container around it.
    pub fn is_bare(&self) -> bool {
        self.images.iter().any(|image| image.storage == Storage::Bare)
    }

    pub(super) fn oldest_sass(&self) -> Option<Capability> {
        let sass = self.images.iter().filter(|image| matches!(image.kind, ImageKind::Sass(_)));
        sass.filter_map(|image| Some(image.kind.arch()?.capability)).min()
    }

    /// The image, if it is a bare one that fatbin did not build.
    fn foreign_bare_image(&self) -> Option<&Image> {
        self.images.first().filter(|_| self.is_bare() && self.owner.is_none())
    }
}

impl Program {
    /// Decides how much each outcome counts. The file's own code has one rule, and any NVIDIA
    /// library in the file has another.
    pub(super) fn weigh(&self, outcomes: Vec<Outcome>, gpu: Capability) -> Vec<Outcome> {
        let is_nvidias = |outcome: &Outcome| self.containers[outcome.container].is_nvidia;
        let (nvidias, own): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(is_nvidias);
        let nvidias = self.weigh_nvidias(self.with_roles(nvidias, true), gpu);
        let nvidias_run = nvidias.iter().any(|outcome| outcome.result.is_ok());
        let mut all = self.weigh_own(self.with_roles(own, false), nvidias_run);
        all.extend(nvidias);
        all
    }

    fn weigh_own(&self, mut outcomes: Vec<(Role, Outcome)>, others_run: bool) -> Vec<Outcome> {
        let running = outcomes.iter().filter(|(_, outcome)| outcome.result.is_ok());
        let running: Vec<usize> = running.map(|(_, outcome)| outcome.container).collect();
        let has_stand_in = self.stand_ins(&running);
        outcomes.retain(|(_, outcome)| outcome.result.is_ok() || !has_stand_in(outcome.container));
        let helpers = self.helpers(&outcomes);
        let weigh = |(role, outcome): (Role, Outcome)| {
            // A container that only needs a newer driver has code for the GPU, so it is meant to
            // run there.
            let is_too_new =
                outcome.result.as_ref().is_err_and(|it| it.cause.newer_driver().is_some());
            let weight = if outcome.is_ours {
                Weight::Required
            } else if helpers.contains(&outcome.container) {
                Weight::Optional
            } else if running.is_empty() {
                // None of the file's own containers runs, so all count alike. Their failure is
                // fatal even if a linked NVIDIA library runs.
                if others_run { Weight::Required } else { Weight::Narrow }
            } else if role == Role::ArchList || is_too_new {
                Weight::Required
            } else {
                Weight::Narrow
            };
            Outcome { weight, ..outcome }
        };
        outcomes.into_iter().map(weigh).collect()
    }

    /// Gives each outcome its loadable's role, and drops the outcomes whose role is `Ignored`.
    /// NVIDIA's loadables are compared only with each other, and so are the file's own.
    fn with_roles(&self, outcomes: Vec<Outcome>, is_nvidia: bool) -> Vec<(Role, Outcome)> {
        let matters = |loadable: &Loadable| {
            let mut peers = self.members(loadable).filter(|it| it.is_nvidia == is_nvidia);
            peers.any(|it| !it.is_stub && (it.has_kernels || it.owner.is_some()))
        };
        let is_registered = |it: &Loadable| self.members(it).any(|it| it.runtime.is_some());
        // Containers that the CUDA runtime loads show the arch list best. A container that the
        // program loads itself may be meant for some GPUs only.
        let has_registered = self.loadables.iter().any(|it| matters(it) && is_registered(it));
        let span = |it: &Loadable| {
            if matters(it) && is_registered(it) == has_registered {
                self.generations(it).len()
            } else {
                0
            }
        };
        let spans: Vec<usize> = self.loadables.iter().map(span).collect();
        // If every container has just one generation, none of them shows an arch list.
        let widest = spans.iter().copied().max().filter(|&widest| widest > 1);
        let any_matters = self.loadables.iter().any(matters);
        let role = |at: usize| match () {
            () if any_matters && !matters(&self.loadables[at]) => Role::Ignored,
            () if Some(spans[at]) == widest => Role::ArchList,
            () => Role::Narrow,
        };
        let with_roles = outcomes.into_iter().map(|outcome| (role(outcome.loadable), outcome));
        with_roles.filter(|(role, _)| *role != Role::Ignored).collect()
    }

    fn members(&self, loadable: &Loadable) -> impl Iterator<Item = &ContainerInfo> {
        loadable.members().map(|at| &self.containers[at])
    }

    /// The GPU generations that the loadable has SASS or PTX for.
    pub(super) fn generations(&self, loadable: &Loadable) -> BTreeSet<u32> {
        let images = self
            .members(loadable)
            .filter(|it| !it.is_stub)
            .flat_map(|it| it.images.iter().filter(|image| !it.is_detector(image)));
        let generations = images.filter_map(|image| match image.kind {
            ImageKind::Sass(arch) | ImageKind::Ptx(arch, _) => Some(arch.capability.major()),
            _ => None,
        });
        generations.collect()
    }

    /// Finds the PTX strings that a program keeps for single features, as XLA does for conditions
    /// in graphs.
    ///
    /// Such strings are few, compared with the containers that the CUDA runtime loads, and target
    /// the oldest GPU of the arch list. A program whose main kernels are PTX strings, as candle's
    /// are, has no helpers.
    fn helpers(&self, outcomes: &[(Role, Outcome)]) -> BTreeSet<usize> {
        let containers = || {
            outcomes.iter().map(|(role, it)| (*role, it.container, &self.containers[it.container]))
        };
        let registered = containers().filter(|(.., it)| it.runtime.is_some());
        let list = registered.clone().filter(|(role, ..)| *role == Role::ArchList);
        let Some(oldest) = list.filter_map(|(.., it)| it.oldest_sass()).min() else {
            return BTreeSet::new();
        };
        let strings = containers().filter_map(|(_, at, it)| match it.foreign_bare_image()?.kind {
            ImageKind::Ptx(arch, isa) => Some((at, arch, isa)),
            _ => None,
        });
        let (string_count, container_count) = (strings.clone().count(), registered.count());
        let toolkit = self.toolkit();
        let helpers = strings.filter(|(at, arch, isa)| {
            // PTX from an older toolkit was pasted into the source, and is not the build's own output.
            let is_pasted = toolkit.is_some_and(|toolkit| *isa < toolkit.ptx_isa());
            let are_few = container_count >= string_count * CONTAINERS_FOR_A_HELPER
                || (is_pasted && container_count > string_count);
            arch.capability <= oldest && are_few && !self.containers[*at].is_asked_for
        });
        helpers.map(|(at, ..)| at).collect()
    }

    /// Returns a test of whether a bare image need not run, because the bare images that are
    /// `running` replace it. A bare image has one arch, so a program ships one for each arch and
    /// chooses among them itself. An image is replaced if each of its kernels is in a running
    /// image, or is named after an arch.
    fn stand_ins<'a>(&'a self, running: &[usize]) -> impl Fn(usize) -> bool + use<'a> {
        let kernels_of =
            |at: usize| self.containers[at].foreign_bare_image().map_or(&[][..], Image::kernels);
        let kernels: BTreeSet<&String> =
            running.iter().flat_map(|&at| kernels_of(at)).map(|kernel| &kernel.symbol).collect();
        move |at| {
            let own = kernels_of(at);
            let is_replaced =
                |Kernel { symbol, .. }: &Kernel| kernels.contains(symbol) || names_an_arch(symbol);
            !kernels.is_empty() && !own.is_empty() && own.iter().all(is_replaced)
        }
    }
}

/// Whether a kernel's name has an arch in it, as `fmha_fp16_sm80_kernel` has.
fn names_an_arch(kernel: &str) -> bool {
    let number =
        |rest: &str| rest.trim_start_matches('_').bytes().take_while(u8::is_ascii_digit).count();
    kernel.split("_sm").skip(1).any(|rest| (2..=3).contains(&number(rest)))
}
