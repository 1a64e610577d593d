//! Whether a launch fits a GPU, with the image that the GPU gets. Every image must have been opened.

use std::collections::BTreeSet;

use super::misfit::{Doubt, Misfit};
use super::symbol::{KernelPattern, source_name};
use super::{Cause, Choice, Fault, Judgement, Program, Verdict};
use crate::arch::{
    BlockBound, Capability, DEEPEST_BLOCK, DEFAULT_SHARED, Image, ImageKind, Kernel, Limit,
    Linkage, MOST_STACK, MOST_THREADS, PORTABLE_CLUSTER, Resources, volume,
};

/// What a launch asks for. A size that is not stated is not checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Launch {
    pub threads: Option<u32>,
    /// The block's dimensions, if they are known and not only their product.
    pub block: Option<[u32; 3]>,
    /// The bytes of dynamic shared memory.
    pub shared: Option<u32>,
    /// The most dynamic shared memory that the host opts the kernel in to, if that is known. It is 0
    /// if the host makes no opt-in.
    pub opted_in: Option<u32>,
    /// The host is known not to opt in to clusters of more than 8 blocks.
    pub lacks_cluster_opt_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Fits,
    /// It never counts as fitting.
    Unknown(Doubt),
    Fails(Misfit),
}

/// A kernel as one GPU gets it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoadedKernel<'a> {
    pub kernel: &'a Kernel,
    pub gpu: Capability,
    pub image: ImageKind,
    /// The resources that ptxas gave the kernel for this GPU, or else for the arch of its PTX.
    resources: Option<Resources>,
    /// Whether `resources` was measured for this GPU. If not, its registers may be wrong, but its
    /// static shared memory is the same on every GPU.
    is_exact: bool,
    /// The driver links it at run time.
    is_unlinked: bool,
}

impl Launch {
    pub fn new(block: Option<[u32; 3]>, shared: Option<u32>) -> Self {
        Launch { threads: block.map(volume), block, shared, ..Launch::default() }
    }

    fn depth(&self) -> Option<u32> {
        self.block.map(|[.., depth]| depth)
    }

    /// Whether the launch exceeds a limit that applies on every GPU to a kernel without an opt-in.
    pub fn is_past_defaults(&self) -> bool {
        self.threads > Some(MOST_THREADS)
            || self.depth() > Some(DEEPEST_BLOCK)
            || self.shared > Some(DEFAULT_SHARED)
    }

    /// Checks the launch against the GPU's own limits, which apply to any kernel with this much
    /// static shared memory.
    pub fn fit(&self, gpu: Capability, static_shared: u32) -> Fit {
        if let Some(asked) = self.threads.filter(|&threads| threads > MOST_THREADS) {
            return Fit::Fails(Misfit::Block { asked });
        } else if let Some(asked) = self.depth().filter(|&depth| depth > DEEPEST_BLOCK) {
            return Fit::Fails(Misfit::Depth { asked });
        }
        let Some(limits) = gpu.limits() else { return Fit::Unknown(Doubt::Gpu) };
        let Some(asked) = self.shared else { return Fit::Fits };
        let Limit { sure, possible } = limits.shared;
        let opted_in = self.opted_in.unwrap_or(u32::MAX);
        match asked.saturating_add(static_shared) {
            total if total > possible => {
                Fit::Fails(Misfit::Shared { asked, static_shared, most: sure })
            }
            // An `a` target can have more static shared memory than the default limit. An H200 then
            // lets the kernel have all the rest, unless an opt-in sets a limit.
            _ if static_shared > DEFAULT_SHARED && opted_in == 0 && asked > 0 => {
                if gpu.number() == 90 { Fit::Fits } else { Fit::Unknown(Doubt::OptIn) }
            }
            total if total > DEFAULT_SHARED && asked > opted_in => {
                Fit::Fails(Misfit::SharedOptIn { asked, static_shared, opted_in })
            }
            total if total > sure => Fit::Unknown(Doubt::Shared { most: sure }),
            _ => Fit::Fits,
        }
    }
}

impl Fit {
    /// The worse of the two, or the first if they are equally bad.
    pub fn and(self, other: Fit) -> Fit {
        match (self, other) {
            (Fit::Fits, _) | (Fit::Unknown(_), Fit::Fails(_)) => other,
            _ => self,
        }
    }

    /// The better of the two.
    pub fn or(self, other: Fit) -> Fit {
        if self.and(other) == other { self } else { other }
    }
}

impl<'a> LoadedKernel<'a> {
    /// `kernel` is in the image at `index` of a container's `images`.
    pub fn new(images: &'a [Image], index: usize, kernel: &'a Kernel, gpu: Capability) -> Self {
        let image = images[index].kind;
        let exact = kernel.resources.or(kernel.assembled.get(&gpu).copied());
        // SASS is taken to be made from the PTX of the same arch.
        let of_own_arch = || {
            let arch = image.arch()?;
            let sass = images.iter().find(|other| other.kind == ImageKind::Sass(arch));
            let of_sass = sass.and_then(|sass| sass.kernel(&kernel.symbol)?.resources);
            of_sass.or(kernel.assembled.values().next().copied())
        };
        let resources = exact.or_else(of_own_arch);
        let is_unlinked = resources.is_some_and(|resources| resources.is_relocatable);
        LoadedKernel { kernel, gpu, image, resources, is_exact: exact.is_some(), is_unlinked }
    }

    fn unmeasured(&self) -> Fit {
        Fit::Unknown(if self.is_unlinked { Doubt::Unlinked } else { Doubt::Unmeasured(self.image) })
    }

    fn linked(&self) -> Option<Resources> {
        self.resources.filter(|resources| !resources.is_relocatable)
    }

    pub fn registers(&self) -> Option<u32> {
        Some(self.linked().filter(|_| self.is_exact)?.registers)
    }

    pub fn static_shared(&self) -> Option<u32> {
        Some(self.linked()?.shared)
    }

    /// The bytes of stack that each thread needs at least.
    pub fn stack(&self) -> Option<u32> {
        Some(self.resources?.stack)
    }

    /// The most threads in a block, or `None` if that is unknown. ptxas uses few enough registers
    /// for a declared bound, unless something such as `.maxnreg` overrides it. So a declared bound
    /// counts only if the registers known for this or another arch allow it.
    pub fn max_threads(&self) -> Option<u32> {
        let limits = self.gpu.limits()?;
        let by_registers = self.registers().map(|registers| limits.threads_with(registers));
        let bound = self.kernel.block.map(BlockBound::threads).filter(|&it| it <= MOST_THREADS);
        let is_kept = |&bound: &u32| {
            self.linked().is_none_or(|it| limits.threads_with(it.registers) >= bound)
        };
        by_registers.into_iter().chain(bound.filter(is_kept)).min()
    }

    /// Whether the kernel can be launched at all, given its stack and its cluster size.
    pub fn can_launch(&self, launch: &Launch) -> Fit {
        if let Some(bytes) = self.stack().filter(|&bytes| bytes > MOST_STACK) {
            return Fit::Fails(Misfit::Stack { bytes });
        }
        let Some(blocks) = self.kernel.cluster else { return Fit::Fits };
        match self.gpu.limits().map(|limits| limits.cluster) {
            Some(Limit { possible, .. }) if blocks > possible => {
                Fit::Fails(Misfit::Cluster { blocks, most: possible })
            }
            _ if blocks > PORTABLE_CLUSTER && launch.lacks_cluster_opt_in => {
                Fit::Fails(Misfit::ClusterOptIn { blocks })
            }
            Some(Limit { sure, .. }) if blocks > sure => Fit::Unknown(Doubt::Cluster { blocks }),
            Some(_) => Fit::Fits,
            None => Fit::Unknown(Doubt::Gpu),
        }
    }

    /// Checks a launch against every limit.
    pub fn fit(&self, launch: &Launch) -> Fit {
        let stack = if self.linked().is_some() { Fit::Fits } else { self.unmeasured() };
        self.can_launch(launch).and(self.takes(launch)).and(stack)
    }

    /// Whether the block and the shared size fit. [`LoadedKernel::can_launch`] has the other limits.
    pub fn takes(&self, launch: &Launch) -> Fit {
        let unmeasured = self.unmeasured();
        let mut fit = launch.fit(self.gpu, self.static_shared().unwrap_or(0));
        if launch.shared.is_some_and(|bytes| bytes > 0) && self.static_shared().is_none() {
            fit = fit.and(unmeasured);
        }
        let (Some(asked), Some(limits)) = (launch.threads, self.gpu.limits()) else { return fit };
        fit.and(match (self.kernel.block, self.max_threads(), self.registers()) {
            // The runtime takes a block of 1 to mean the size that the kernel declares.
            (Some(BlockBound::Exactly(exact)), ..)
                if asked != 1
                    && (asked != volume(exact) || launch.block.is_some_and(|it| it != exact)) =>
            {
                Fit::Fails(Misfit::ExactBlock { asked, exact })
            }
            (Some(BlockBound::AtMost(most)), ..) if asked > most => {
                Fit::Fails(Misfit::Bounds { asked, most })
            }
            (_, Some(most), Some(registers)) if asked > most => {
                Fit::Fails(Misfit::Registers { asked, most, registers })
            }
            (_, None, _) if asked > limits.threads_with_any_registers() => unmeasured,
            _ => Fit::Fits,
        })
    }
}

impl Program {
    /// Every kernel of the images that the GPU may get, each with the image that it is in.
    pub fn loaded_kernels<'a>(
        &'a self,
        judgement: &Judgement,
    ) -> impl Iterator<Item = (Choice, LoadedKernel<'a>)> {
        let gpu = judgement.deployment.gpu;
        let with_rivals =
            move |&choice: &Choice| [choice].into_iter().chain(self.rivals(choice, gpu));
        judgement.choices().iter().flat_map(with_rivals).flat_map(move |choice| {
            let kernels = self.image(choice).kernels().iter();
            kernels.map(move |kernel| (choice, self.load_kernel(choice, kernel, gpu)))
        })
    }

    /// A kernel that the driver links at run time has no final resources. Its stack and its static
    /// shared memory are taken from the build's device link for another GPU.
    fn load_kernel<'a>(
        &'a self,
        choice: Choice,
        kernel: &'a Kernel,
        gpu: Capability,
    ) -> LoadedKernel<'a> {
        let container = &self.containers[choice.container];
        let loaded = LoadedKernel::new(&container.images, choice.image, kernel, gpu);
        if container.linkage != Linkage::Relocatable {
            return loaded;
        }
        let links = self.containers.iter().filter(|it| it.linkage == Linkage::DeviceLink);
        let linked =
            links.flat_map(|it| &it.images).find_map(|it| it.kernel(&kernel.symbol)?.resources);
        LoadedKernel {
            resources: linked.or(loaded.resources),
            is_exact: false,
            is_unlinked: true,
            ..loaded
        }
    }

    /// For each PTX image that the GPU gets, the `wanted` kernels whose resources only ptxas can tell.
    pub fn unmeasured(
        &self,
        judgement: &Judgement,
        wanted: impl Fn(&Kernel) -> bool,
    ) -> Vec<(Choice, BTreeSet<String>)> {
        let mut found: Vec<(Choice, BTreeSet<String>)> = Vec::new();
        for (choice, loaded) in self.loaded_kernels(judgement) {
            let is_known = loaded.is_exact || loaded.is_unlinked;
            if matches!(loaded.image, ImageKind::Ptx(..)) && !is_known && wanted(loaded.kernel) {
                if found.last().is_none_or(|(last, _)| *last != choice) {
                    found.push((choice, BTreeSet::new()));
                }
                found.last_mut().map(|(_, symbols)| symbols.insert(loaded.kernel.symbol.clone()));
            }
        }
        found
    }

    /// Lowers the verdict unless the launch fits every kernel of this name that the GPU gets. A launch
    /// that states no size lowers it only for a kernel that can never be launched.
    pub fn require_launch(&self, judgement: &mut Judgement, name: &KernelPattern, launch: &Launch) {
        if !matches!(judgement.verdict, Verdict::Runs(_) | Verdict::Partial) {
            return;
        }
        let mut worst = None;
        for (choice, loaded) in self.loaded_kernels(judgement) {
            if !name.matches(&loaded.kernel.symbol) {
                continue;
            }
            let (at, kernel) = (choice.container, || source_name(&loaded.kernel.symbol));
            match loaded.fit(launch) {
                Fit::Fails(misfit) => {
                    worst = Some((Verdict::Nothing, at, Cause::LaunchLimit(kernel(), misfit)));
                    break;
                }
                Fit::Unknown(doubt) if worst.is_none() && *launch != Launch::default() => {
                    worst = Some((Verdict::Unknown, at, Cause::LaunchInDoubt(kernel(), doubt)));
                }
                Fit::Unknown(_) | Fit::Fits => {}
            }
        }
        if let Some((verdict, container, cause)) = worst {
            (judgement.verdict, judgement.fault) = (verdict, Some(Fault::of(container, cause)));
        }
    }
}
