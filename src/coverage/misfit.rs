//! The ways in which a launch can ask for too much, in numbers and in words.

use crate::arch::{
    DEEPEST_BLOCK, DEFAULT_SHARED, ImageKind, MOST_STACK, MOST_THREADS, PORTABLE_CLUSTER, volume,
};

/// Why a launch fails. `asked` is the launch's own number, and `most` is the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    /// No GPU has blocks of this many threads.
    Block {
        asked: u32,
    },
    /// No GPU has blocks with this third dimension.
    Depth {
        asked: u32,
    },
    Registers {
        asked: u32,
        most: u32,
        registers: u32,
    },
    Bounds {
        asked: u32,
        most: u32,
    },
    ExactBlock {
        asked: u32,
        exact: [u32; 3],
    },
    /// `most` is for the static and the dynamic shared memory together.
    Shared {
        asked: u32,
        static_shared: u32,
        most: u32,
    },
    /// `opted_in` is the size of the host's opt-in, or 0 if it makes none.
    SharedOptIn {
        asked: u32,
        static_shared: u32,
        opted_in: u32,
    },
    Stack {
        bytes: u32,
    },
    Cluster {
        blocks: u32,
        most: u32,
    },
    ClusterOptIn {
        blocks: u32,
    },
}

/// Why it is not known whether a launch fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// The GPU is newer than this release's table of limits.
    Gpu,
    /// The GPU gets this image, and ptxas has not been run on it for that GPU.
    Unmeasured(ImageKind),
    /// The driver links the kernel at run time.
    Unlinked,
    /// The kernel's static shared memory alone is past the default limit, and it has no opt-in.
    OptIn,
    Shared {
        most: u32,
    },
    Cluster {
        blocks: u32,
    },
}

impl Misfit {
    /// The CUDA error that the launch gets.
    pub fn error(self) -> u32 {
        match self {
            Misfit::Registers { .. } => 701,
            Misfit::Cluster { .. } | Misfit::ClusterOptIn { .. } => 912,
            _ => 1,
        }
    }

    /// The largest amount that would fit, of the resource that the launch exceeds.
    pub fn most(self) -> u32 {
        match self {
            Misfit::Block { .. } => MOST_THREADS,
            Misfit::Depth { .. } => DEEPEST_BLOCK,
            Misfit::Registers { most, .. }
            | Misfit::Bounds { most, .. }
            | Misfit::Cluster { most, .. } => most,
            Misfit::Shared { static_shared, most, .. } => most.saturating_sub(static_shared),
            Misfit::SharedOptIn { static_shared, opted_in, .. } => {
                DEFAULT_SHARED.saturating_sub(static_shared).max(opted_in)
            }
            Misfit::ExactBlock { exact, .. } => volume(exact),
            Misfit::Stack { .. } => MOST_STACK,
            Misfit::ClusterOptIn { .. } => PORTABLE_CLUSTER,
        }
    }

    /// A sentence that gives the limit and the amount asked for. `kernel` is a name in backticks,
    /// or the words "the kernel".
    pub fn reason(self, kernel: &str) -> String {
        let beside = |static_shared| match static_shared {
            0 => String::new(),
            bytes => format!(" in addition to its {bytes} bytes of static shared memory"),
        };
        match self {
            Misfit::Block { asked } => {
                format!("a block has at most {MOST_THREADS} threads, and the launch has {asked}")
            }
            Misfit::Depth { asked } => format!(
                "a block's third dimension is at most {DEEPEST_BLOCK}, and the launch has {asked}"
            ),
            Misfit::Registers { asked, most, registers } => format!(
                "{kernel} uses {registers} registers, so it takes at most {most} threads a block, and the launch has {asked}"
            ),
            Misfit::Bounds { asked, most } => format!(
                "{kernel} has launch bounds of {most} threads a block, and the launch has {asked}"
            ),
            Misfit::ExactBlock { asked, exact: [x, y, z] } => {
                format!(
                    "{kernel} requires blocks of exactly {x} by {y} by {z} threads, and the launch has a different block, of {asked} threads"
                )
            }
            Misfit::Shared { asked, static_shared, .. } => format!(
                "{kernel} can have at most {} bytes of dynamic shared memory{}, and the launch asks for {asked}",
                self.most(),
                beside(static_shared)
            ),
            Misfit::SharedOptIn { asked, opted_in: opted_in @ 1.., .. } => format!(
                "the opt-in gives {kernel} {opted_in} bytes of dynamic shared memory, and the launch asks for {asked}"
            ),
            Misfit::SharedOptIn { asked, static_shared, .. } => format!(
                "without the opt-in, {kernel} can have at most {} bytes of dynamic shared memory{}, and the launch asks for {asked}",
                self.most(),
                beside(static_shared)
            ),
            Misfit::Stack { bytes } => format!(
                "{kernel} needs {bytes} bytes of stack for each thread, and the limit is {MOST_STACK}, just under 512 KiB"
            ),
            Misfit::Cluster { blocks, most } => {
                format!(
                    "{kernel} has clusters of {blocks} blocks, and the GPU takes at most {most}"
                )
            }
            Misfit::ClusterOptIn { blocks } => format!(
                "{kernel} has clusters of {blocks} blocks, and without the opt-in the limit is {PORTABLE_CLUSTER}"
            ),
        }
    }

    /// What the kernel's author can change.
    pub fn fix(self) -> String {
        match self {
            Misfit::Block { .. } => format!("launch more blocks, of at most {MOST_THREADS} threads"),
            Misfit::Depth { .. } => "move those threads to the first or second dimension".to_owned(),
            Misfit::Registers { asked, most, .. } => format!(
                "declare the kernel with `__launch_bounds__({asked})`, so that ptxas takes fewer registers, or use a smaller block, of at most {most} threads"
            ),
            Misfit::Bounds { asked, most } => format!(
                "raise the bound to `__launch_bounds__({asked})`, or use a smaller block, of at most {most} threads"
            ),
            Misfit::ExactBlock { exact: [x, y, z], .. } => format!("launch blocks of `dim3({x}, {y}, {z})`"),
            Misfit::Shared { .. } => format!(
                "use at most {} bytes of dynamic shared memory, as with a smaller block or tile",
                self.most()
            ),
            Misfit::SharedOptIn { asked, .. } => format!(
                "before the launch, call `cudaFuncSetAttribute` on the kernel with `cudaFuncAttributeMaxDynamicSharedMemorySize` and {asked}"
            ),
            Misfit::Stack { .. } => {
                "move the kernel's large local arrays to global memory".to_owned()
            }
            Misfit::Cluster { most, .. } => format!("give `__cluster_dims__` at most {most} blocks"),
            Misfit::ClusterOptIn { .. } => "before the launch, call `cudaFuncSetAttribute` on the kernel with `cudaFuncAttributeNonPortableClusterSizeAllowed` and 1".to_owned(),
        }
    }
}

impl Doubt {
    /// A sentence that says what is unknown. `kernel` is a name in backticks, or the words "the
    /// kernel".
    pub fn reason(self, kernel: &str) -> String {
        match self {
            Doubt::Gpu => "this release of fatbin does not know that GPU's limits".to_owned(),
            Doubt::Unmeasured(image) => format!(
                "the driver compiles {kernel} from {image}, and ptxas has not been run to measure its resources on that GPU"
            ),
            Doubt::Unlinked => {
                format!(
                    "the driver links {kernel} at run time, so its registers are not known in advance"
                )
            }
            Doubt::OptIn => format!(
                "{kernel} has more than {} KiB of static shared memory, and that GPU may need the opt-in for any dynamic shared memory in addition",
                DEFAULT_SHARED >> 10
            ),
            Doubt::Shared { most } => {
                format!(
                    "that GPU has more than {most} bytes of shared memory only in its oversized mode"
                )
            }
            Doubt::Cluster { blocks } => format!(
                "{kernel} has clusters of {blocks} blocks, and NVIDIA promises only {PORTABLE_CLUSTER} for that GPU"
            ),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Doubt::Gpu => "update fatbin",
            Doubt::Unmeasured(_) => {
                "use a toolkit that has that GPU's arch, with FATBIN_FROM_SOURCE=1 for a prebuilt unit, or declare the kernel with `__launch_bounds__`"
            }
            Doubt::Unlinked => {
                "add that GPU's arch to the list, so that the build links the kernel"
            }
            Doubt::OptIn => {
                "before the launch, call `cudaFuncSetAttribute` on the kernel with `cudaFuncAttributeMaxDynamicSharedMemorySize`"
            }
            Doubt::Shared { .. } | Doubt::Cluster { .. } => "try the launch on such a GPU",
        }
    }
}
