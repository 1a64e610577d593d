//! What the driver loads as one: a container, or a device link with its inputs.

use super::fault::{Cause, Fault};
use super::survey::{Examined, Target};
use crate::arch::{Arch, CudaVersion, Image, ImageKind};
use crate::coverage::{Failure, Verdict, judge_all};
use crate::read::{Container, LinkInputs, Linkage, device_links};

/// Each number is an index into the containers of a file.
#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    pub links: Vec<usize>,
    /// The inputs of the links, or the one container if there is no link.
    pub inputs: Vec<usize>,
    /// Some inputs are in other files.
    pub is_incomplete: bool,
}

/// How code gets to run, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    Sass,
    Jit,
    JitLink,
}

/// An image that the driver loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Choice {
    pub container: usize,
    pub image: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub way: Way,
    pub image: ImageKind,
    pub needs: CudaVersion,
    pub choices: Vec<Choice>,
}

impl Choice {
    pub fn image(self, all: &[Examined]) -> &Image {
        &all[self.container].part.images[self.image]
    }
}

impl Run {
    /// Both together: the worse way, and the newer driver.
    pub fn and(mut self, other: Run) -> Run {
        if other.way > self.way {
            (self.way, self.image) = (other.way, other.image);
        }
        self.needs = self.needs.max(other.needs);
        self.choices.extend(other.choices);
        self
    }
}

impl Piece {
    pub fn all(found: &[Container<'_>]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        // Links whose inputs cannot be told apart stand or fall together, with every candidate.
        let mut untold = Piece::default();
        for link in device_links(found) {
            let (links, is_incomplete) =
                (vec![link.container], matches!(link.inputs, LinkInputs::Incomplete(_)));
            match link.inputs {
                LinkInputs::All(inputs) | LinkInputs::Incomplete(inputs) => {
                    pieces.push(Piece { links, inputs, is_incomplete })
                }
                LinkInputs::Unknown => untold.links.push(link.container),
            }
        }
        if !untold.links.is_empty() {
            untold.inputs =
                (0..found.len()).filter(|&at| found[at].linkage == Linkage::Relocatable).collect();
            pieces.push(untold);
        }
        let mut is_alone = vec![true; found.len()];
        pieces.iter().flat_map(Piece::members).for_each(|member| is_alone[member] = false);
        let alone = (0..found.len()).filter(|&at| is_alone[at]);
        pieces.extend(alone.map(|at| Piece { inputs: vec![at], ..Piece::default() }));
        pieces
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.links.iter().chain(&self.inputs).copied()
    }

    /// `None` if it has no code.
    pub fn fate(&self, all: &[Examined], target: Target) -> Option<Result<Run, Fault>> {
        if self.members().all(|member| all[member].is_stub) {
            return None;
        }
        let run_of = |members: &[usize]| {
            let mut runs = members.iter().map(|&member| run_alone(all, member, target));
            runs.next()?
                .and_then(|first| runs.try_fold(first, |so_far, run| Some(so_far.and(run?))))
        };
        if let Some(linked) = run_of(&self.links) {
            let left_out = self.inputs.iter().find(|&&at| !is_in_link(all, at, &linked));
            return Some(left_out.map_or(Ok(linked), |&at| Err(Fault::new(at, Cause::NotLinked))));
        }

        let members: Vec<usize> = self.members().collect();
        let joint = judge_all(members.iter().map(|&at| &all[at].part), target.gpu, target.driver);
        let (decider, verdict) = joint.map(|joint| (members[joint.part], joint.verdict))?;
        let lacks_image = verdict == Verdict::Fails(Failure::NoImage);
        let is_link = !self.links.is_empty();
        if self.is_incomplete && (verdict.runs() || (lacks_image && self.links.contains(&decider)))
        {
            return Some(Err(Fault::new(self.links[0], Cause::InputsElsewhere)));
        }
        Some(match run_of(&self.inputs).filter(|_| verdict.runs()) {
            Some(run) if is_link => Ok(Run { way: Way::JitLink, ..run }),
            Some(run) => Ok(run),
            None if is_link && lacks_image => {
                let some_fit = self.inputs.iter().any(|&at| run_alone(all, at, target).is_some());
                Err(Fault::new(decider, Cause::CannotRelink { some_fit }))
            }
            None => Err(Fault::of(all, decider, verdict)),
        })
    }
}

fn run_alone(all: &[Examined], container: usize, target: Target) -> Option<Run> {
    let Verdict::Runs { image, needs } = all[container].judge(target.gpu, target.driver) else {
        return None;
    };
    let choice = Choice { container, image };
    let image = choice.image(all).kind;
    let way = if matches!(image, ImageKind::Sass(_)) { Way::Sass } else { Way::Jit };
    Some(Run { way, image, needs: needs.max(target.gpu.first_driver()), choices: vec![choice] })
}

/// nvlink compiles PTX and LTO IR where it has to (11.8 to 13.0). Of an input that has nothing for an
/// arch it only warns, and leaves its kernels out.
fn is_in_link(all: &[Examined], input: usize, linked: &Run) -> bool {
    let goes_in = |arch: Arch| {
        all[input].part.images.iter().any(|image| match image.kind {
            ImageKind::Sass(own) => own.sass_fits(arch.capability),
            ImageKind::Ptx(own, _) | ImageKind::Lto(own) => own.ptx_fits(arch.capability),
            ImageKind::Tile(_) | ImageKind::Unknown(_) => false,
        })
    };
    all[input].is_stub
        || linked.choices.iter().all(|choice| choice.image(all).kind.arch().is_some_and(goes_in))
}
