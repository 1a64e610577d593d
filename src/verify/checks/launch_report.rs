//! The result of one launch on each GPU, and the messages that the checks of launches share.

use std::collections::{BTreeMap, HashSet};

use super::Subject;
use crate::arch::{Capability, describe_gpu};
use crate::config::Allowance;
use crate::coverage::{Fit, Misfit};
use crate::error::{Error, listed};
use crate::verify::Findings;

#[derive(Default)]
pub(super) struct Outcomes(BTreeMap<Capability, Fit>);

impl Outcomes {
    /// Records a result for a GPU. If the GPU has one already, the worse of the two is kept.
    pub fn push(&mut self, gpu: Capability, fit: Fit) {
        let so_far = self.0.entry(gpu).or_insert(fit);
        *so_far = so_far.and(fit);
    }

    pub fn fails(&self) -> impl Iterator<Item = (Capability, Misfit)> {
        self.0.iter().filter_map(|(&gpu, fit)| match fit {
            Fit::Fails(misfit) => Some((gpu, *misfit)),
            _ => None,
        })
    }

    /// The lowest GPU on which it may fit.
    pub fn first_possible(&self) -> Option<Capability> {
        self.0.iter().find(|(_, fit)| !matches!(fit, Fit::Fails(_))).map(|(&gpu, _)| gpu)
    }

    /// The GPUs on which the launch fails, as text. A single GPU comes with the names of its cards.
    pub fn failing_gpus(&self) -> Option<String> {
        match Vec::from_iter(self.fails().map(|(gpu, _)| gpu))[..] {
            [] => None,
            [gpu] => Some(describe_gpu(gpu)),
            ref gpus => Some(listed(gpus, "or")),
        }
    }

    /// For each kind of failure, the one that needs the largest change. Its fix serves the other GPUs too.
    pub fn tightest(&self) -> Vec<Misfit> {
        let mut misfits = Vec::from_iter(self.fails().map(|(_, misfit)| misfit));
        misfits.sort_by_key(|misfit| misfit.most());
        let mut kinds = HashSet::new();
        misfits.retain(|misfit| kinds.insert(std::mem::discriminant(misfit)));
        misfits
    }

    /// The `min-arch` that exempts the GPUs that fail and no others, if there is one.
    pub fn floor(&self) -> Option<Capability> {
        self.first_possible().filter(|&lowest| self.fails().all(|(gpu, _)| gpu < lowest))
    }

    /// Adds a note with the limit and the amount for each GPU that fails, and help on changing the
    /// code.
    pub fn explain(&self, mut error: Error) -> Error {
        let mut groups: Vec<(Misfit, Vec<Capability>)> = Vec::new();
        for (gpu, misfit) in self.fails() {
            match groups.iter_mut().find(|(other, _)| *other == misfit) {
                Some((_, gpus)) => gpus.push(gpu),
                None => groups.push((misfit, vec![gpu])),
            }
        }
        for (misfit, gpus) in groups {
            let (gpus, reason) = (listed(gpus, "and"), misfit.reason("the kernel"));
            error = error.note(format!("on {gpus}, {reason} (error {})", misfit.error()));
        }
        self.tightest().iter().fold(error, |error, misfit| error.help(misfit.fix()))
    }

    /// The warning for the GPUs on which it is unknown whether the launch fits. `launch` names the
    /// launch.
    pub fn doubt(&self, launch: &str) -> Option<String> {
        let doubt = self.0.values().find_map(|fit| match fit {
            Fit::Unknown(doubt) => Some(doubt),
            _ => None,
        })?;
        let unknown = self.0.iter().filter(|(_, fit)| matches!(fit, Fit::Unknown(_)));
        let gpus = listed(unknown.map(|(gpu, _)| gpu), "or");
        let (reason, fix) = (doubt.reason("the kernel"), doubt.fix());
        Some(format!("it is unknown whether {launch} fits GPU {gpus}: {reason}; {fix}"))
    }
}

/// Adds an error from a check that the user did not ask for, so `allow` can make it a warning.
pub(super) fn refuse(subject: &Subject<'_>, error: Error, findings: &mut Findings) {
    findings.refuse_unless_allowed(error, Allowance::LaunchLimit, subject.verifier.allowed);
}
