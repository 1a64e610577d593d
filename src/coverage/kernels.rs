//! Which of a program's kernels a GPU gets. Every image must have been opened.

use std::collections::{BTreeMap, BTreeSet};

use super::container::crosses_to_jetson;
use super::symbol::{is_called, source_name};
use super::{Cause, Choice, ContainerInfo, Fault, Judgement, Program, Verdict};
use crate::arch::{Capability, Image, ImageKind};

fn symbols(image: &Image) -> impl Iterator<Item = &str> {
    image.kernels.iter().flatten().map(String::as_str)
}

fn has(image: &Image, symbol: &str) -> bool {
    image.kernels.as_ref().is_some_and(|all| all.binary_search_by(|it| (**it).cmp(symbol)).is_ok())
}

impl ContainerInfo {
    /// The symbols of the kernels in any of its images.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.images.iter().flat_map(symbols)
    }
}

impl Judgement {
    pub fn choices(&self) -> &[Choice] {
        self.run.as_ref().map_or(&[], |run| &run.choices)
    }
}

impl Program {
    /// Whether any image has a kernel of this name.
    pub fn has_kernel(&self, name: &glob::Pattern) -> bool {
        self.containers.iter().flat_map(ContainerInfo::symbols).any(|it| is_called(it, name))
    }

    /// The symbols of the kernels that the GPU is sure to get.
    pub fn kernels(&self, judgement: &Judgement) -> BTreeSet<&str> {
        let gpu = judgement.deployment.gpu;
        judgement.choices().iter().flat_map(|&choice| self.kernels_of(choice, gpu)).collect()
    }

    /// The images that the driver might take in place of the chosen one: SASS that fits by its number
    /// but crosses between a Jetson and another GPU.
    pub fn rivals(&self, choice: Choice, gpu: Capability) -> impl Iterator<Item = &Image> {
        let chosen = self.image(choice).kind;
        self.containers[choice.container].images.iter().filter(move |image| {
            crosses_to_jetson(image, gpu)
                && (image.kind > chosen || !matches!(chosen, ImageKind::Sass(_)))
        })
    }

    fn kernels_of(&self, choice: Choice, gpu: Capability) -> impl Iterator<Item = &str> {
        let rivals: Vec<&Image> = self.rivals(choice, gpu).collect();
        symbols(self.image(choice)).filter(move |it| rivals.iter().all(|rival| has(rival, it)))
    }

    /// The symbols that an `#if` has left out of the chosen images, and that other archs have.
    #[cfg(feature = "cli")]
    pub fn kernels_of_other_archs(&self, judgement: &Judgement) -> BTreeSet<&str> {
        let absent = |&choice: &Choice| {
            let all = self.containers[choice.container].symbols();
            all.filter(move |symbol| !has(self.image(choice), symbol))
        };
        judgement.choices().iter().flat_map(absent).collect()
    }

    /// Lowers the verdict unless there is a kernel of this name, and the GPU gets every such kernel.
    pub fn require_kernel(&self, judgement: &mut Judgement, name: &glob::Pattern) {
        if !matches!(judgement.verdict, Verdict::Runs(_) | Verdict::Partial) {
            return;
        }
        let no_such_kernel =
            || Fault { container: 0, cause: Cause::KernelMissing(name.to_string()) };
        let fault = if self.has_kernel(name) {
            self.absent(judgement, name)
        } else {
            Some(no_such_kernel())
        };
        if let Some(fault) = fault {
            let is_certain = fault.cause.error().is_some();
            judgement.verdict = if is_certain { Verdict::Nothing } else { Verdict::Unknown };
            judgement.fault = Some(fault);
        }
    }

    /// Each container that runs must give its own kernels, since two files of a module can each have
    /// one of the same name. Where a device link runs, the linked image decides for all its inputs.
    /// The kernels of a container that does not run may come from any other.
    fn absent(&self, judgement: &Judgement, name: &glob::Pattern) -> Option<Fault> {
        let gpu = judgement.deployment.gpu;
        let chosen: BTreeMap<usize, Choice> =
            judgement.choices().iter().map(|&choice| (choice.container, choice)).collect();
        let from_any = self.kernels(judgement);
        for loadable in &self.loadables {
            let choices: Vec<Choice> =
                loadable.members().filter_map(|member| chosen.get(&member).copied()).collect();
            let own: BTreeSet<&str> =
                choices.iter().flat_map(|&it| self.kernels_of(it, gpu)).collect();
            let given = if choices.is_empty() { &from_any } else { &own };
            for &container in loadable.inputs.iter().chain(&loadable.links) {
                let mut symbols = self.containers[container].symbols();
                let Some(symbol) = symbols.find(|it| !given.contains(it) && is_called(it, name))
                else {
                    continue;
                };
                let in_chosen = choices.iter().find(|&&choice| has(self.image(choice), symbol));
                let cause = match in_chosen.and_then(|&it| self.rivals(it, gpu).next()) {
                    Some(rival) => Cause::KernelInDoubt(source_name(symbol), rival.kind),
                    None => Cause::KernelMissing(source_name(symbol)),
                };
                return Some(Fault { container, cause });
            }
        }
        None
    }
}
