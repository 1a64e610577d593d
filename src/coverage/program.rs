//! The verdict on all the containers of a file or a unit.
//!
//! Containers are judged one by one, never as a union. Every container that fatbin built must serve
//! the GPU. The modules `foreign` and `nvidia` decide how much the other containers count.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::container::load;
use super::device_link::Loadable;
use super::fault::{Cause, Fault};
use super::{Deployment, NvidiaCode, Scope};
use crate::arch::{CudaVersion, DeviceLink, DriverFunction, Image, ImageKind, Linkage};

/// What a verdict needs to know of a container.
#[derive(Clone, Debug)]
pub(crate) struct ContainerInfo {
    /// How messages name it.
    pub name: String,
    pub linkage: Linkage,
    pub images: Vec<Image>,
    /// It defines nothing, so it need not serve any GPU.
    pub is_stub: bool,
    /// False only if the container is known to define nothing but variables and functions.
    pub has_kernels: bool,
    /// If the CUDA runtime loads it: the toolkit that wrote it, and the image that shows this.
    pub runtime: Option<(CudaVersion, ImageKind)>,
    /// `None` for foreign code.
    pub owner: Option<Owner>,
    /// It is a part of one of NVIDIA's libraries.
    pub is_nvidia: bool,
    /// It has a kernel that the user asked about, so it cannot be optional.
    pub is_asked_for: bool,
}

/// The package that built a container with fatbin.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owner {
    pub package: String,
    pub unit: String,
    /// One scope for each unit that has this container. A GPU that is in none of them is exempt.
    pub scopes: Vec<Scope>,
}

/// Containers that are used together.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub containers: Vec<ContainerInfo>,
    pub(super) loadables: Vec<Loadable>,
    /// The NVIDIA library in the file, if some containers are marked as NVIDIA's.
    pub nvidia: Option<NvidiaCode>,
    /// The driver functions that the host code calls. They raise the oldest driver on every GPU,
    /// even on a GPU that the calling unit exempts.
    pub driver_functions: Vec<DriverFunction>,
    /// It is meant to have no device code, so it runs with any GPU.
    pub is_host_only: bool,
}

/// How a program runs on a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Runs(Way),
    /// Some containers run, and some foreign ones do not.
    Partial,
    Nothing,
    Unknown,
    /// fatbin built all the code, and none of it is meant for this GPU.
    Exempt,
}

/// How code gets to run, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    Sass,
    Jit,
    JitLink,
}

/// An image that the driver loads: the index of its container, and its index in that container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Choice {
    pub container: usize,
    pub image: usize,
}

/// The containers that run.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// The worst way in which any of the containers runs. `image` is the first image that runs in
    /// that way, and is `None` for a program of only host code.
    pub way: Way,
    pub image: Option<ImageKind>,
    /// The oldest driver that runs them all.
    pub needs: CudaVersion,
    pub choices: Vec<Choice>,
}

/// A verdict with its grounds.
#[derive(Clone, Debug)]
pub(crate) struct Judgement {
    pub deployment: Deployment,
    pub verdict: Verdict,
    pub run: Option<Run>,
    /// The failure to report. If containers fail in different ways, it is the commonest failure
    /// among the most severe ones.
    pub fault: Option<Fault>,
    /// A failure in code that the program may never load. It does not affect the verdict.
    pub optional_fault: Option<Fault>,
    /// How many containers serve the GPU, of the `total` that should. Stubs do not count, and a device
    /// link counts as one with its inputs.
    pub served: usize,
    pub total: usize,
}

/// What becomes of one loadable on a deployment.
pub(super) struct Outcome {
    /// The index of the loadable in the program. `container` is the index of its first container.
    pub loadable: usize,
    pub container: usize,
    /// fatbin built it, or a part of it.
    pub is_ours: bool,
    pub result: Result<Run, Fault>,
    pub weight: Weight,
}

/// How much an outcome counts toward the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Weight {
    Required,
    /// It may be meant for other GPUs, so its failure makes the verdict `partial`.
    Narrow,
    /// The program may never load it, so its failure is a warning.
    Optional,
    /// The library has other code for this GPU.
    Unused,
}

/// Orders faults by which should decide the verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Severity {
    /// It cannot be explained by a library that is split by arch on purpose.
    is_fatal: bool,
    is_certain: bool,
}

impl ContainerInfo {
    /// `defines_nothing` says that no image has a kernel, a function or a variable.
    pub fn new(name: String, linkage: Linkage, images: Vec<Image>, defines_nothing: bool) -> Self {
        // A container with no image at all has lost its code, unless it is the device link of PTX.
        let is_stub = defines_nothing && (linkage == Linkage::DeviceLink || !images.is_empty());
        ContainerInfo {
            name,
            linkage,
            images,
            is_stub,
            has_kernels: true,
            runtime: None,
            owner: None,
            is_nvidia: false,
            is_asked_for: false,
        }
    }
}

impl Owner {
    /// Whether the container is meant for the GPU.
    pub fn includes(&self, deployment: Deployment) -> bool {
        self.scopes.iter().any(|scope| scope.includes(deployment.gpu))
    }
}

impl Verdict {
    pub fn is_covered(self) -> bool {
        matches!(self, Verdict::Runs(_) | Verdict::Exempt)
    }
}

impl Way {
    /// How an image runs if it needs no device link.
    pub fn of(image: ImageKind) -> Way {
        if matches!(image, ImageKind::Sass(_)) { Way::Sass } else { Way::Jit }
    }
}

impl Run {
    /// Both together: the worse way, and the newer driver.
    pub(super) fn and(mut self, other: Run) -> Run {
        if other.way > self.way {
            (self.way, self.image) = (other.way, other.image);
        }
        self.needs = self.needs.max(other.needs);
        self.choices.extend(other.choices);
        self
    }
}

impl Judgement {
    /// How it runs, if all of it does.
    pub fn runs(&self) -> Option<&Run> {
        self.run.as_ref().filter(|_| matches!(self.verdict, Verdict::Runs(_)))
    }
}

impl Program {
    pub fn new(containers: Vec<ContainerInfo>, device_links: Vec<DeviceLink>) -> Self {
        Program {
            loadables: Loadable::all(&containers, device_links),
            containers,
            nvidia: None,
            driver_functions: Vec::new(),
            is_host_only: false,
        }
    }

    pub fn has_code(&self) -> bool {
        self.containers.iter().any(|container| !container.is_stub)
    }

    /// The newest toolkit that is known to have written the containers which the CUDA runtime loads, or
    /// else any of the code. The minor version is a lower bound.
    pub fn toolkit(&self) -> Option<CudaVersion> {
        let registered = self.containers.iter().filter_map(|it| Some(it.runtime?.0)).max();
        let images = self.containers.iter().flat_map(|container| &container.images);
        registered.or_else(|| images.filter_map(Image::written_by).max())
    }

    pub fn image(&self, choice: Choice) -> &Image {
        &self.containers[choice.container].images[choice.image]
    }

    /// How messages name the code that has a fault.
    pub fn source_of<'a>(&'a self, fault: &'a Fault) -> &'a str {
        match &fault.cause {
            Cause::FunctionTooNew(call) => &call.caller,
            _ => self.container_of(fault).map_or("", |container| &container.name),
        }
    }

    pub fn container_of(&self, fault: &Fault) -> Option<&ContainerInfo> {
        self.containers.get(fault.container?)
    }

    pub fn judge(&self, deployment: Deployment) -> Judgement {
        let mut judgement = self.judge_device_code(deployment);
        if self.is_host_only {
            let needs = deployment.gpu.first_driver();
            judgement.run = Some(Run { way: Way::Sass, image: None, needs, choices: Vec::new() });
            judgement.verdict = Verdict::Runs(Way::Sass);
        }
        let Some(call) = self.driver_functions.iter().max() else { return judgement };
        if deployment.newest_driver().is_none_or(|driver| driver >= call.needs) {
            if let Some(run) = &mut judgement.run {
                run.needs = run.needs.max(call.needs);
            }
            return judgement;
        }
        // If both an image and a call need a newer driver, report the one that needs the newest.
        let asks_for_more =
            |fault: &Fault| fault.cause.newer_driver().is_some_and(|it| it.1 > call.needs);
        let own = Fault { container: None, cause: Cause::FunctionTooNew(call.clone()) };
        let fault = Some(judgement.fault.filter(asks_for_more).unwrap_or(own));
        Judgement { verdict: Verdict::Nothing, run: None, fault, served: 0, ..judgement }
    }

    fn outcomes(&self, deployment: Deployment) -> Vec<Outcome> {
        let outcome = |(at, loadable): (usize, &Loadable)| {
            let due = self.without_exempt(loadable, deployment);
            Some(Outcome {
                loadable: at,
                container: due.members().next()?,
                is_ours: due.members().any(|at| self.containers[at].owner.is_some()),
                result: due.run(&self.containers, deployment)?,
                weight: Weight::Required,
            })
        };
        self.loadables.iter().enumerate().filter_map(outcome).collect()
    }

    fn judge_device_code(&self, deployment: Deployment) -> Judgement {
        let (mut runs, mut spare_choices) = (Vec::new(), Vec::new());
        let (mut faults, mut optional_faults) = (Vec::new(), Vec::new());
        let (mut served, mut total) = (0, 0);
        for Outcome { result, weight, .. } in self.weigh(self.outcomes(deployment), deployment.gpu)
        {
            served += usize::from(result.is_ok());
            total += usize::from(result.is_ok() || weight != Weight::Unused);
            match (result, weight) {
                (Ok(run), Weight::Required | Weight::Narrow) => runs.push(run),
                (Ok(run), Weight::Optional | Weight::Unused) => spare_choices.extend(run.choices),
                (Err(fault), Weight::Required | Weight::Narrow) => {
                    faults.push((Severity::of(&fault.cause, weight == Weight::Required), fault))
                }
                (Err(fault), Weight::Optional) => {
                    optional_faults.push((Severity::of(&fault.cause, false), fault))
                }
                (Err(_), Weight::Unused) => {}
            }
        }
        let (mut run, mut worst) = (runs.into_iter().reduce(Run::and), commonest(faults));
        if let Some(run) = &mut run {
            run.choices.extend(spare_choices);
        }
        if total > 0
            && let Some(Runtime { needs, container, image }) = self.runtime()
        {
            if deployment.newest_driver().is_some_and(|driver| driver < needs) {
                let images = &self.containers[container].images;
                let chosen = load(images, deployment).image().map(|at| images[at].kind);
                let cause = Cause::RuntimeTooNew { image: chosen.unwrap_or(image), needs };
                worst = Some((Severity::of(&cause, true), Fault::of(container, cause)));
                (run, served) = (None, 0);
            } else if let Some(run) = &mut run {
                run.needs = run.needs.max(needs);
            }
        }
        let verdict = match (&worst, &run) {
            (Some((Severity { is_certain: false, .. }, _)), _) => Verdict::Unknown,
            (Some((Severity { is_fatal: false, .. }, _)), Some(_)) => Verdict::Partial,
            (None, Some(run)) => Verdict::Runs(run.way),
            (None, None) if self.has_code() => Verdict::Exempt,
            _ => Verdict::Nothing,
        };
        let [fault, optional_fault] = [worst, commonest(optional_faults)].map(|it| Some(it?.1));
        Judgement { deployment, verdict, run, fault, optional_fault, served, total }
    }

    /// The device links whose inputs may have been pruned, with those inputs. Their kernel lists must
    /// be read to tell whether the links are complete.
    pub fn links_in_doubt(&self) -> Vec<usize> {
        self.loadables.iter().flat_map(|it| it.members_in_doubt(&self.containers)).collect()
    }

    /// Leaves out the containers of units that are not meant for the GPU.
    fn without_exempt(&self, loadable: &Loadable, deployment: Deployment) -> Loadable {
        let is_due = |at: &usize| {
            self.containers[*at].owner.as_ref().is_none_or(|it| it.includes(deployment))
        };
        let due = |members: &[usize]| members.iter().copied().filter(is_due).collect::<Vec<_>>();
        let links = due(&loadable.links);
        let is_incomplete = loadable.is_incomplete && !links.is_empty();
        Loadable { links, inputs: due(&loadable.inputs), is_incomplete }
    }

    /// A file has one CUDA runtime, which is as new as its newest container, even a stub.
    fn runtime(&self) -> Option<Runtime> {
        let loaded = self.containers.iter().enumerate().filter_map(|(container, info)| {
            let (toolkit, image) = info.runtime?;
            Some(Runtime { needs: CudaVersion::new(toolkit.major, 0), container, image })
        });
        loaded.min_by_key(|runtime| Reverse((runtime.needs, runtime.image)))
    }
}

/// The oldest driver on which a file's CUDA runtime starts, with the container and the image that
/// reveal the runtime's version.
struct Runtime {
    needs: CudaVersion,
    container: usize,
    image: ImageKind,
}

/// The fault to report: among the most severe faults, the first that has the commonest error. In a
/// tie, a container that has code for the GPU wins, because its fix is more specific, and then the
/// container that needs the newest driver.
fn commonest(faults: Vec<(Severity, Fault)>) -> Option<(Severity, Fault)> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (severity, fault) in &faults {
        *counts.entry((*severity, fault.cause.error())).or_default() += 1;
    }
    faults.into_iter().min_by_key(|(severity, Fault { cause, .. })| {
        let (count, needs) =
            (counts[&(*severity, cause.error())], cause.newer_driver().map(|it| it.1));
        Reverse((*severity, count, *cause != Cause::NoImage, needs))
    })
}

impl Severity {
    fn of(cause: &Cause, must_run: bool) -> Self {
        Severity {
            is_fatal: must_run
                || matches!(
                    cause,
                    Cause::PtxInvalid(_)
                        | Cause::GpuUnsupported
                        | Cause::JitCompilerMissing
                        | Cause::JitDisabled
                        | Cause::JitForced
                ),
            is_certain: cause.is_certain(),
        }
    }
}
