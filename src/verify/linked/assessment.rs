//! One file's verdict for one GPU: the strict rule for our code, and the foreign rule for the rest.

use std::cmp::Reverse;

use super::fault::{Cause, Fault};
use super::piece::{Piece, Run, Way};
use super::survey::{Survey, Target};
use crate::coverage::Scope;

/// The CUDA runtime refuses to start on a driver of an older major version than its own.
const INSUFFICIENT_DRIVER: u32 = 35;

/// What a file is held to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Case {
    /// The package that asks for these targets.
    pub package: Option<String>,
    pub targets: Vec<Target>,
    /// By container. Those without a claim are foreign.
    pub(super) claims: Vec<Option<Claim>>,
}

/// What the build records say of a container.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub package: String,
    pub place: String,
    /// One for each unit with these very bytes. A GPU that none includes is exempt.
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rating {
    Runs(Way),
    Partial,
    Nothing,
    Unknown,
    /// All the code is ours, and none of it is meant for this GPU.
    Exempt,
}

#[derive(Clone, Debug)]
pub(crate) struct Assessment {
    pub rating: Rating,
    /// All that runs, taken together.
    #[cfg(feature = "cli")]
    pub run: Option<Run>,
    /// The most telling of those that there are.
    pub fault: Option<Fault>,
    /// Containers with code that serve the GPU, and that should. A device link counts as one with
    /// its inputs.
    pub served: usize,
    pub total: usize,
}

impl Rating {
    pub fn is_covered(self) -> bool {
        matches!(self, Rating::Runs(_) | Rating::Exempt)
    }
}

impl Case {
    /// For a file of which nothing is known.
    pub fn foreign(targets: Vec<Target>) -> Self {
        Case { targets, ..Case::default() }
    }

    fn claim(&self, container: usize) -> Option<&Claim> {
        self.claims.get(container)?.as_ref()
    }

    pub fn assess(&self, survey: &Survey, target: Target) -> Assessment {
        let is_due = |member: &usize| {
            let includes = |scope: &Scope| scope.includes(target.gpu);
            self.claim(*member).is_none_or(|claim| claim.scopes.iter().any(includes))
        };
        let due = |members: &[usize]| members.iter().copied().filter(is_due).collect::<Vec<_>>();
        let (mut run, mut served, mut total) = (None::<Run>, 0, 0);
        let mut worst: Option<(Weight, Fault)> = None;
        for piece in &survey.pieces {
            let links = due(&piece.links);
            let is_incomplete = piece.is_incomplete && !links.is_empty();
            let piece = Piece { links, inputs: due(&piece.inputs), is_incomplete };
            let Some(fate) = piece.fate(&survey.containers, target) else { continue };
            total += 1;
            match fate {
                Ok(more) => {
                    served += 1;
                    run = Some(match run {
                        Some(so_far) => so_far.and(more),
                        None => more,
                    });
                }
                Err(fault) => {
                    let is_ours = piece.members().any(|member| self.claim(member).is_some());
                    let weight = Weight::of(&fault.cause, is_ours);
                    if worst.as_ref().is_none_or(|(so_far, _)| weight > *so_far) {
                        worst = Some((weight, fault));
                    }
                }
            }
        }
        // A file has one runtime, so its newest container binds the rest, even if it is a stub.
        let runtimes = survey.containers.iter().enumerate();
        let newest = runtimes.filter_map(|(at, it)| Some((it.runtime?, Reverse(at)))).max();
        if let Some(((needs, image), Reverse(at))) = newest.filter(|_| total > 0) {
            run.iter_mut().for_each(|run| run.needs = run.needs.max(needs));
            if target.driver.is_some_and(|driver| driver < needs) {
                let cause = Cause::DriverTooOld { image, needs, error: INSUFFICIENT_DRIVER };
                worst = Some((Weight::of(&cause, true), Fault::new(at, cause)));
                (run, served) = (None, 0);
            }
        }
        let rating = match (&worst, &run) {
            (Some((Weight { is_certain: false, .. }, _)), _) => Rating::Unknown,
            (Some((Weight { is_fatal: false, .. }, _)), Some(_)) => Rating::Partial,
            (None, Some(run)) => Rating::Runs(run.way),
            (None, None) if survey.has_code() => Rating::Exempt,
            _ => Rating::Nothing,
        };
        Assessment {
            rating,
            #[cfg(feature = "cli")]
            run,
            fault: worst.map(|(_, fault)| fault),
            served,
            total,
        }
    }

    /// What is wrong, and the fix.
    pub fn explain(&self, survey: &Survey, fault: &Fault, target: Target) -> (String, String) {
        let claim = self.claim(fault.container);
        let place = match claim {
            Some(claim) => Some(&claim.place),
            None => survey.containers.get(fault.container).map(|container| &container.place),
        };
        let package = claim.map(|claim| claim.package.as_str());
        (fault.cause.why(place.map_or("", String::as_str)), fault.cause.fix(target, package))
    }
}

/// Orders faults by which should decide the verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Weight {
    /// It cannot be a library that is split by arch on purpose.
    is_fatal: bool,
    is_certain: bool,
    /// There is code for the GPU, so the fix is nearer at hand.
    has_image: bool,
}

impl Weight {
    fn of(cause: &Cause, is_ours: bool) -> Self {
        Weight {
            is_fatal: is_ours || matches!(cause, Cause::PtxInvalid(_)),
            is_certain: cause.error().is_some(),
            has_image: *cause != Cause::NoImage,
        }
    }
}
