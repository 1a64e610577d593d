//! What is known of a kernel.

use std::collections::BTreeMap;

use super::Capability;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kernel {
    /// The name in the image, which is mangled unless the kernel is `extern "C"`.
    pub symbol: String,
    pub body: Body,
    /// The size of each parameter in bytes. `None` if the image does not show them all.
    pub parameters: Option<Vec<u32>>,
    pub block: Option<BlockBound>,
    /// The blocks in each of its clusters, from `__cluster_dims__`.
    pub cluster: Option<u32>,
    /// What ptxas gave the kernel, if it is in SASS.
    pub resources: Option<Resources>,
    /// For a kernel in PTX: what ptxas made of it, for each GPU that it was run for.
    pub assembled: BTreeMap<Capability, Resources>,
}

/// Whether a kernel does any work. PTX shows this, and SASS does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Body {
    #[default]
    Unknown,
    Works,
    /// It writes no memory. That may be intended, as in a kernel that checks or prints its input.
    WritesNothing,
    /// It always traps, or it is a placeholder that does no work with its parameters.
    Empty,
}

/// What a kernel declares about the threads in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlockBound {
    /// From `__launch_bounds__`, which is `.maxntid` in PTX.
    AtMost(u32),
    /// From `__block_size__`, which is `.reqntid` in PTX.
    Exactly([u32; 3]),
}

/// What ptxas has given a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resources {
    /// The registers of each thread.
    pub registers: u32,
    /// The bytes of static shared memory in each block, as the driver reports them.
    pub shared: u32,
    /// The shared memory that the driver reserves, which SASS from sm_90 on places before the
    /// kernel's own. cuobjdump includes it in a kernel's figure, and the GPU's limit excludes it.
    pub reserved_shared: u32,
    /// The bytes of stack for each thread. With recursion, it is a lower bound.
    pub stack: u32,
    pub is_recursive: bool,
    /// The bytes of machine code.
    pub size: u64,
    /// The kernel still needs a device link, which will add the resources of the functions it
    /// calls.
    pub is_relocatable: bool,
}

impl Kernel {
    pub fn new(symbol: impl Into<String>, body: Body) -> Self {
        Kernel { symbol: symbol.into(), body, ..Kernel::default() }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.body, Body::WritesNothing | Body::Empty)
    }
}

impl BlockBound {
    pub fn threads(self) -> u32 {
        match self {
            BlockBound::AtMost(threads) => threads,
            BlockBound::Exactly(block) => volume(block),
        }
    }
}

/// The number of threads or blocks that have these dimensions.
pub(crate) fn volume(dimensions: impl IntoIterator<Item = u32>) -> u32 {
    dimensions.into_iter().fold(1, u32::saturating_mul)
}
