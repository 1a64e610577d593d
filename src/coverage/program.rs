//! The verdict on all the containers of a file or a unit.
//!
//! Containers are judged one by one, never as a union. Every container that fatbin built must serve
//! the GPU, and so must those with the file's own arch list. Other foreign code may be `partial`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::container::load;
use super::device_link::Loadable;
use super::fault::{Cause, Fault};
use super::foreign::Role;
use super::{Deployment, Scope};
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
    /// It is not known to define only variables and functions.
    pub has_kernels: bool,
    /// If the CUDA runtime loads it: the toolkit that wrote it, and the image that shows this.
    pub runtime: Option<(CudaVersion, ImageKind)>,
    /// `None` for foreign code.
    pub owner: Option<Owner>,
}

/// The package that built a container with fatbin.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owner {
    pub package: String,
    pub unit: String,
    /// One for each unit that has this container. A GPU that none includes is exempt.
    pub scopes: Vec<Scope>,
}

/// Containers that are used together.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub containers: Vec<ContainerInfo>,
    pub(super) loadables: Vec<Loadable>,
    /// It is one of NVIDIA's libraries, which choose among their containers by GPU.
    pub is_nvidia: bool,
    /// What its host code calls. These hold for every GPU, also one that exempts the caller's unit.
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

/// An image that the driver loads, as an index into the containers and one into its images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Choice {
    pub container: usize,
    pub image: usize,
}

/// The containers that run.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// The worst way in which any runs, and the first image that runs in that way. Host code has none.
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
    /// The failure to report. Where containers fail in different ways, it is the commonest of the
    /// most severe.
    pub fault: Option<Fault>,
    /// How many containers serve the GPU, of the `total` that should. Stubs do not count, and a device
    /// link counts as one with its inputs.
    pub served: usize,
    pub total: usize,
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
            is_nvidia: false,
            driver_functions: Vec::new(),
            is_host_only: false,
        }
    }

    /// NVIDIA's libraries hold bare images as patches and probes for single GPUs, and containers of
    /// tables. Neither shows which GPUs a library supports.
    pub fn made_by_nvidia(mut self) -> Self {
        for container in self.containers.iter_mut().filter(|it| it.linkage == Linkage::Whole) {
            container.is_stub |= container.is_bare() || !container.has_kernels;
        }
        Program { is_nvidia: true, ..self }
    }

    pub fn has_code(&self) -> bool {
        self.containers.iter().any(|container| !container.is_stub)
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
        // Of two reasons for a newer driver, the one that asks for more is reported.
        let asks_for_more =
            |fault: &Fault| fault.cause.newer_driver().is_some_and(|it| it.1 > call.needs);
        let own = Fault { container: None, cause: Cause::FunctionTooNew(call.clone()) };
        let fault = Some(judgement.fault.filter(asks_for_more).unwrap_or(own));
        Judgement { verdict: Verdict::Nothing, run: None, fault, served: 0, ..judgement }
    }

    fn judge_device_code(&self, deployment: Deployment) -> Judgement {
        let (mut runs, mut failures, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for (loadable, role) in self.loadables.iter().zip(self.roles()) {
            let loadable = self.without_exempt(loadable, deployment);
            let is_ours = loadable.members().any(|at| self.containers[at].owner.is_some());
            match loadable.run(&self.containers, deployment).filter(|_| role != Role::Ignored) {
                Some(Ok(run)) => match self.refusal(&run, deployment.gpu) {
                    Some(fault) => failures.push((role, is_ours, fault)),
                    None => runs.push((role, run)),
                },
                Some(Err(fault))
                    if role == Role::ArchList && self.skips(&loadable, deployment.gpu) =>
                {
                    skipped.push((is_ours, fault))
                }
                Some(Err(fault)) => failures.push((role, is_ours, fault)),
                None => {}
            }
        }
        let has_sass = runs.iter().any(|(_, run)| run.way == Way::Sass);
        let role = if has_sass { Role::Narrow } else { Role::ArchList };
        failures.extend(skipped.into_iter().map(|(is_ours, fault)| (role, is_ours, fault)));
        let running = runs.iter().flat_map(|(_, run)| &run.choices).map(|it| it.container);
        let has_stand_in = self.stand_ins(&running.collect::<Vec<_>>());
        failures.retain(|(.., fault)| !fault.container.is_some_and(&has_stand_in));
        let (mut served, total) = (runs.len(), runs.len() + failures.len());
        let mut faults = Vec::new();
        for (role, is_ours, fault) in failures {
            // Where nothing runs, no container says more than another.
            let is_left_out = role == Role::ArchList && served > 0;
            let severity = Severity::of(&fault.cause, is_ours || is_left_out);
            if severity.is_fatal || served == 0 || !self.is_nvidia {
                faults.push((severity, fault));
            }
        }
        let (mut run, mut worst) = (self.together(runs), commonest(faults));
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
        Judgement { deployment, verdict, run, fault: worst.map(|(_, fault)| fault), served, total }
    }

    /// The device links whose inputs may have been pruned, with those inputs. Their kernel lists must
    /// be read to tell whether the links are complete.
    pub fn links_in_doubt(&self) -> Vec<usize> {
        self.loadables.iter().flat_map(|it| it.members_in_doubt(&self.containers)).collect()
    }

    /// One of NVIDIA's libraries runs as its arch list does, or else as its best containers do.
    fn together(&self, mut runs: Vec<(Role, Run)>) -> Option<Run> {
        let rank = |(role, run): &(Role, Run)| (*role != Role::ArchList).then_some(run.way);
        let best = runs.iter().map(rank).min()?;
        let others: Vec<_> = runs.extract_if(.., |it| self.is_nvidia && rank(it) != best).collect();
        let mut whole = runs.into_iter().map(|(_, run)| run).reduce(Run::and)?;
        whole.choices.extend(others.into_iter().flat_map(|(_, run)| run.choices));
        Some(whole)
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

/// The oldest driver that starts a file's CUDA runtime, with the container and the image that show it.
struct Runtime {
    needs: CudaVersion,
    container: usize,
    image: ImageKind,
}

/// The fault to report: among the most severe, the first that has the commonest error. In a tie,
/// a container that has code for the GPU comes first, since its fix is more specific.
fn commonest(faults: Vec<(Severity, Fault)>) -> Option<(Severity, Fault)> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (severity, fault) in &faults {
        *counts.entry((*severity, fault.cause.error())).or_default() += 1;
    }
    faults.into_iter().min_by_key(|(severity, Fault { cause, .. })| {
        Reverse((*severity, counts[&(*severity, cause.error())], *cause != Cause::NoImage))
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
                        | Cause::JitDisabled
                        | Cause::JitForced
                ),
            is_certain: cause.is_certain(),
        }
    }
}
