//! What the driver loads as one: a container alone, or a device link with its inputs.

use super::Deployment;
use super::container::{Load, load};
use super::fault::{Cause, Fault};
use super::program::{Choice, ContainerInfo, Run, Way};
use crate::arch::{Arch, DeviceLink, Image, ImageKind, LinkInputs, Linkage};

/// Containers that the driver loads together. Each number is an index into the program's
/// containers.
#[derive(Clone, Debug, Default)]
pub(super) struct Loadable {
    pub links: Vec<usize>,
    /// The inputs of the links, or the one container if there is no link.
    pub inputs: Vec<usize>,
    /// Some inputs are in other files.
    pub is_incomplete: bool,
}

impl Loadable {
    pub fn all(containers: &[ContainerInfo], device_links: Vec<DeviceLink>) -> Vec<Loadable> {
        let mut all = Vec::new();
        // Links whose inputs are unknown are judged together, with every relocatable container.
        let mut unknown = Loadable::default();
        for link in device_links {
            let is_incomplete = matches!(link.inputs, LinkInputs::Incomplete(_));
            match link.inputs {
                LinkInputs::All(inputs) | LinkInputs::Incomplete(inputs) => {
                    all.push(Loadable { links: vec![link.container], inputs, is_incomplete })
                }
                LinkInputs::Unknown => unknown.links.push(link.container),
            }
        }
        if !unknown.links.is_empty() {
            let is_relocatable = |at: &usize| containers[*at].linkage == Linkage::Relocatable;
            unknown.inputs = (0..containers.len()).filter(is_relocatable).collect();
            all.push(unknown);
        }
        let mut is_alone = vec![true; containers.len()];
        for member in all.iter().flat_map(Loadable::members) {
            is_alone[member] = false;
        }
        let alone = (0..containers.len()).filter(|&at| is_alone[at]);
        all.extend(alone.map(|at| Loadable { inputs: vec![at], ..Loadable::default() }));
        all
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.links.iter().chain(&self.inputs).copied()
    }

    /// The foreign inputs that lack an image for one of the linked archs, and so may have been
    /// pruned. If there are any, the links are in the list too.
    pub fn members_in_doubt(&self, all: &[ContainerInfo]) -> Vec<usize> {
        let linked = || self.links.iter().flat_map(|&at| &all[at].images);
        let is_in_doubt = |at: &usize| {
            let input = &all[*at];
            !input.is_stub && input.owner.is_none() && !linked().all(|it| can_give(input, it))
        };
        let mut members: Vec<usize> = self.inputs.iter().copied().filter(is_in_doubt).collect();
        if !members.is_empty() {
            members.extend(&self.links);
        }
        members
    }

    /// How the containers run on the deployment, or why they fail. `None` if they are all stubs.
    pub fn run(&self, all: &[ContainerInfo], deployment: Deployment) -> Option<Result<Run, Fault>> {
        if self.members().all(|member| all[member].is_stub) {
            return None;
        }
        let fault = |container, cause| Some(Err(Fault::of(container, cause)));
        let link_fault = match run_all(all, &self.links, deployment) {
            None => return run_all(all, &self.inputs, deployment),
            Some(Ok(linked)) => {
                return match self.inputs.iter().find(|&&at| !is_in_link(all, at, &linked)) {
                    Some(&left_out) => fault(left_out, Cause::NotLinked),
                    None => Some(Ok(linked)),
                };
            }
            Some(Err(link_fault)) => link_fault,
        };
        // The driver links the inputs again only where it finds no linked image for the GPU.
        if !matches!(
            link_fault.cause,
            Cause::NoImage | Cause::JitForced | Cause::CrossesToJetson(_)
        ) {
            return Some(Err(link_fault));
        }
        match run_all(all, &self.inputs, deployment) {
            Some(Ok(_)) | None if self.is_incomplete => {
                fault(self.links[0], Cause::InputsElsewhere)
            }
            Some(Ok(run)) => Some(Ok(Run { way: Way::JitLink, ..run })),
            Some(Err(Fault { container: Some(container), cause: Cause::NoImage })) => {
                let others_fit = self.inputs.iter().any(|&at| run_one(all, at, deployment).is_ok());
                fault(container, Cause::CannotRelink { others_fit })
            }
            None if link_fault.cause == Cause::NoImage => {
                Some(Err(Fault { cause: Cause::CannotRelink { others_fit: false }, ..link_fault }))
            }
            other => other.or(Some(Err(link_fault))),
        }
    }
}

/// How the containers `members` run together, or the first fault. `None` if `members` is empty.
fn run_all(
    all: &[ContainerInfo],
    members: &[usize],
    deployment: Deployment,
) -> Option<Result<Run, Fault>> {
    let runs = members.iter().map(|&member| run_one(all, member, deployment));
    runs.reduce(|so_far, run| Ok(so_far?.and(run?)))
}

fn run_one(all: &[ContainerInfo], container: usize, deployment: Deployment) -> Result<Run, Fault> {
    let images = &all[container].images;
    match load(images, deployment) {
        Load::Runs { image, needs } => {
            let kind = images[image].kind;
            Ok(Run {
                way: Way::of(kind),
                image: Some(kind),
                needs,
                choices: vec![Choice { container, image }],
            })
        }
        Load::Fails(cause, _) | Load::Unknown(cause, _) => Err(Fault::of(container, cause)),
    }
}

/// Whether an input's kernels are in the linked images. If an input has no image for an arch,
/// nvlink only warns, and leaves its kernels out. But a foreign input may have been pruned after
/// the link, as TensorFlow's are, and the linked image then still has its kernels.
fn is_in_link(all: &[ContainerInfo], input: usize, linked: &Run) -> bool {
    let input = &all[input];
    let images = || linked.choices.iter().map(|it| &all[it.container].images[it.image]);
    let is_linked = |symbol: &str| images().any(|image| image.kernel(symbol).is_some());
    let was_pruned = || {
        let is_kept = |image: &Image| image.kernels.is_some() && image.symbols().all(is_linked);
        input.owner.is_none() && !input.images.is_empty() && input.images.iter().all(is_kept)
    };
    input.is_stub || images().all(|linked| can_give(input, linked)) || was_pruned()
}

/// Whether `input` has an image from which nvlink could have made `linked`. nvlink compiles PTX and
/// LTO IR where it has to (seen with 11.8 to 13.0).
fn can_give(input: &ContainerInfo, linked: &Image) -> bool {
    let Some(Arch { capability, .. }) = linked.kind.arch() else { return false };
    input.images.iter().any(|image| match image.kind {
        ImageKind::Sass(own) => own.sass_fits(capability),
        ImageKind::Ptx(own, _) | ImageKind::Lto(own) => own.ptx_fits(capability),
        ImageKind::Tile(_) | ImageKind::Unknown(_) => false,
    })
}
