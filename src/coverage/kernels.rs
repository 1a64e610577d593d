//! Which of a program's kernels a GPU gets. Every image must have been opened.

use std::collections::{BTreeMap, BTreeSet};

use super::container::{crosses_to_jetson, load};
use super::device_link::Loadable;
use super::symbol::{KernelPattern, source_name};
use super::{Cause, Choice, ContainerInfo, Deployment, Fault, Judgement, Program, Verdict};
use crate::arch::{Body, Capability, Image, ImageKind};

impl ContainerInfo {
    /// The symbols of the kernels in any of its images.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.images.iter().flat_map(Image::symbols)
    }

    /// Whether some image is known to have a body for this kernel that does work.
    fn works_somewhere(&self, symbol: &str) -> bool {
        let mut kernels = self.images.iter().filter_map(|image| image.kernel(symbol));
        kernels.any(|kernel| kernel.body == Body::Works)
    }

    /// The kernels whose bodies are empty or only trap on this deployment, each with the image that
    /// the GPU gets. For an input of a device link, nvlink takes the image that the driver would
    /// take.
    fn empty_kernels(&self, deployment: Deployment) -> impl Iterator<Item = (&str, ImageKind)> {
        let image = load(&self.images, deployment).image().map(|index| &self.images[index]);
        let empty = image.into_iter().flat_map(Image::kernels).filter(|kernel| match kernel.body {
            Body::Empty => true,
            Body::WritesNothing => self.works_somewhere(&kernel.symbol),
            Body::Works | Body::Unknown => false,
        });
        empty.filter_map(move |kernel| Some((kernel.symbol.as_str(), image?.kind)))
    }
}

fn has(image: &Image, symbol: &str) -> bool {
    image.kernel(symbol).is_some()
}

impl Judgement {
    pub fn choices(&self) -> &[Choice] {
        self.run.as_ref().map_or(&[], |run| &run.choices)
    }
}

impl Program {
    /// Whether any image has a kernel of this name.
    pub fn has_kernel(&self, name: &KernelPattern) -> bool {
        self.containers.iter().flat_map(ContainerInfo::symbols).any(|it| name.matches(it))
    }

    /// The symbols of the kernels that the GPU is sure to get.
    pub fn kernels(&self, judgement: &Judgement) -> BTreeSet<&str> {
        self.by_loadable(judgement)
            .flat_map(|(loadable, choices)| self.given(loadable, &choices, judgement))
            .collect()
    }

    /// The kernels that are empty in the lower arch's image that the GPU gets, although they work
    /// for some other arch. Each comes with that image. Compiling for the GPU's own arch might give
    /// them a body.
    pub fn empty_by_fallback(&self, judgement: &Judgement) -> Vec<(&str, ImageKind)> {
        let mut found = Vec::new();
        for (loadable, _) in self.by_loadable(judgement).filter(|(_, choices)| !choices.is_empty())
        {
            for container in loadable.inputs.iter().map(|&at| &self.containers[at]) {
                found.extend(container.empty_kernels(judgement.deployment).filter(
                    |(symbol, image)| {
                        image.arch().is_some_and(|arch| arch.capability < judgement.deployment.gpu)
                            && container.works_somewhere(symbol)
                    },
                ));
            }
        }
        found
    }

    /// Each loadable with the images that the driver chooses from it. The list is empty for a
    /// loadable that does not run.
    fn by_loadable(
        &self,
        judgement: &Judgement,
    ) -> impl Iterator<Item = (&Loadable, Vec<Choice>)> + use<'_> {
        let chosen: BTreeMap<usize, Choice> =
            judgement.choices().iter().map(|&it| (it.container, it)).collect();
        self.loadables.iter().map(move |loadable| {
            (loadable, loadable.members().filter_map(|at| chosen.get(&at).copied()).collect())
        })
    }

    fn given(
        &self,
        loadable: &Loadable,
        choices: &[Choice],
        judgement: &Judgement,
    ) -> BTreeSet<&str> {
        let deployment = judgement.deployment;
        let mut given: BTreeSet<&str> =
            choices.iter().flat_map(|&it| self.kernels_of(it, deployment.gpu)).collect();
        for (symbol, _) in
            loadable.inputs.iter().flat_map(|&at| self.containers[at].empty_kernels(deployment))
        {
            given.remove(symbol);
        }
        given
    }

    /// The images that the driver might take in place of the chosen one: SASS that fits by its number
    /// but crosses between a Jetson and another GPU.
    pub fn rivals(&self, choice: Choice, gpu: Capability) -> impl Iterator<Item = Choice> {
        let chosen = self.image(choice).kind;
        let images = self.containers[choice.container].images.iter().enumerate();
        let rivals = images.filter(move |(_, image)| {
            crosses_to_jetson(image, gpu)
                && (image.kind > chosen || !matches!(chosen, ImageKind::Sass(_)))
        });
        rivals.map(move |(image, _)| Choice { image, ..choice })
    }

    fn kernels_of(&self, choice: Choice, gpu: Capability) -> impl Iterator<Item = &str> {
        let rivals: Vec<&Image> = self.rivals(choice, gpu).map(|it| self.image(it)).collect();
        self.image(choice).symbols().filter(move |it| rivals.iter().all(|rival| has(rival, it)))
    }

    /// The symbols that an `#if` has left out of the chosen images, and that other archs have.
    pub fn kernels_of_other_archs(&self, judgement: &Judgement) -> BTreeSet<&str> {
        let absent = |&choice: &Choice| {
            let all = self.containers[choice.container].symbols();
            all.filter(move |symbol| !has(self.image(choice), symbol))
        };
        judgement.choices().iter().flat_map(absent).collect()
    }

    /// Lowers the verdict unless there is a kernel of this name, and the GPU gets every such kernel.
    pub fn require_kernel(&self, judgement: &mut Judgement, name: &KernelPattern) {
        if !matches!(judgement.verdict, Verdict::Runs(_) | Verdict::Partial) {
            return;
        }
        let no_such_kernel = || Fault::of(0, Cause::KernelMissing(name.text.clone()));
        let fault = if self.has_kernel(name) {
            self.absent(judgement, name)
        } else {
            Some(no_such_kernel())
        };
        if let Some(fault) = fault {
            let is_certain = !matches!(fault.cause, Cause::KernelInDoubt(..));
            judgement.verdict = if is_certain { Verdict::Nothing } else { Verdict::Unknown };
            judgement.fault = Some(fault);
        }
    }

    /// The fault for a kernel of this name that the GPU does not get.
    ///
    /// A container that runs must provide its own kernels, because two files of a module can each
    /// have a kernel of one name. Where a device link runs, the linked image decides for all its
    /// inputs. The kernels of a container that does not run may come from any other container.
    fn absent(&self, judgement: &Judgement, name: &KernelPattern) -> Option<Fault> {
        let gpu = judgement.deployment.gpu;
        let from_any = self.kernels(judgement);
        for (loadable, choices) in self.by_loadable(judgement) {
            let own = self.given(loadable, &choices, judgement);
            let given = if choices.is_empty() { &from_any } else { &own };
            for &container in loadable.inputs.iter().chain(&loadable.links) {
                let mut symbols = self.containers[container].symbols();
                let Some(symbol) = symbols.find(|it| !given.contains(it) && name.matches(it))
                else {
                    continue;
                };
                let in_chosen = choices.iter().find(|&&choice| has(self.image(choice), symbol));
                let rival = in_chosen.and_then(|&it| {
                    self.rivals(it, gpu).map(|it| self.image(it)).find(|rival| !has(rival, symbol))
                });
                let cause = match (in_chosen, rival) {
                    (_, Some(rival)) => Cause::KernelInDoubt(source_name(symbol), rival.kind),
                    (Some(_), None) => Cause::KernelEmpty(source_name(symbol)),
                    (None, None) => Cause::KernelMissing(source_name(symbol)),
                };
                return Some(Fault::of(container, cause));
            }
        }
        None
    }
}
