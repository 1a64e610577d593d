//! What each GPU lets a launch ask for.
//!
//! The figures are those of NVIDIA's programming guide, and of cuda_occupancy.h and CCCL's
//! arch_traits.h in CUDA 13.5.

use super::Capability;

/// The limits on a block that are the same on every GPU.
pub(crate) const MOST_THREADS: u32 = 1024;
pub(crate) const DEEPEST_BLOCK: u32 = 64;
/// A thread has 512 KiB of local memory, of which an H200's driver keeps a little for itself.
pub(crate) const MOST_STACK: u32 = 523_712;
/// Larger shared memory and larger clusters need an opt-in through `cudaFuncSetAttribute`.
pub(crate) const DEFAULT_SHARED: u32 = 48 << 10;
pub(crate) const PORTABLE_CLUSTER: u32 = 8;

const WARP: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The registers that one block can have.
    registers: u32,
    /// The bytes of static and dynamic shared memory in one block, after the opt-in.
    pub shared: Limit,
    /// The blocks in one cluster, after the opt-in.
    pub cluster: Limit,
    /// A large card of this capability, and the number of threads that it holds at once.
    pub card: Option<(&'static str, u32)>,
}

/// Amounts up to `sure` are known to work, and amounts above `possible` are known not to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub sure: u32,
    pub possible: u32,
}

impl Capability {
    /// `None` for a GPU that this release does not know.
    pub fn limits(self) -> Option<Limits> {
        let number = self.number();
        let (shared_kib, card) = match number {
            35 => (48, Some(("K40", 15 * 2048))),
            37 => (48, Some(("K80", 13 * 2048))),
            50 => (48, Some(("M10", 5 * 2048))),
            52 => (48, Some(("M40", 24 * 2048))),
            53 => (48, Some(("Jetson TX1", 2 * 2048))),
            60 => (48, Some(("P100", 56 * 2048))),
            61 => (48, Some(("P40", 30 * 2048))),
            62 => (48, Some(("Jetson TX2", 2 * 2048))),
            70 => (96, Some(("V100", 80 * 2048))),
            72 => (96, Some(("Jetson AGX Xavier", 8 * 2048))),
            75 => (64, Some(("RTX 2080 Ti", 68 * 1024))),
            80 => (163, Some(("A100", 108 * 2048))),
            86 => (99, Some(("RTX 3090", 82 * 1536))),
            87 => (163, Some(("Jetson AGX Orin", 16 * 1536))),
            88 => (99, None),
            89 => (99, Some(("RTX 4090", 128 * 1536))),
            90 => (227, Some(("H100", 132 * 2048))),
            100 => (227, Some(("B200", 148 * 2048))),
            103 => (227, Some(("B300", 148 * 2048))),
            107 => (227, None),
            101 | 110 => (227, Some(("Jetson AGX Thor", 20 * 1536))),
            120 => (99, Some(("RTX 5090", 170 * 1536))),
            121 => (99, Some(("DGX Spark", 48 * 1536))),
            _ => return None,
        };
        // 10.7 has an "oversized" mode, which takes an opt-in of another kind.
        let oversized_kib = if number == 107 { 327 } else { shared_kib };
        // NVIDIA promises clusters of 16 only for its data-centre GPUs, and Thor is known to stop at 8.
        let (sure, possible) = match number {
            ..90 => (1, 1),
            90 | 100 | 103 => (16, 16),
            101 | 110 => (8, 8),
            _ => (8, 16),
        };
        Some(Limits {
            registers: if matches!(number, 53 | 62) { 32 << 10 } else { 64 << 10 },
            shared: Limit { sure: shared_kib << 10, possible: oversized_kib << 10 },
            cluster: Limit { sure, possible },
            card,
        })
    }
}

impl Limits {
    /// The largest block in which each thread can have this many registers. A warp's registers are
    /// allocated in units of 256, and a block's warps in units of 4.
    pub fn threads_with(&self, registers: u32) -> u32 {
        let of_warp = (registers.clamp(1, 1 << 16) * WARP).next_multiple_of(256);
        (self.registers / of_warp / 4 * 4 * WARP).min(MOST_THREADS)
    }

    /// The largest block that fits however many registers ptxas takes.
    pub fn threads_with_any_registers(&self) -> u32 {
        self.threads_with(255)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_gpu_has_limits_and_a_future_one_has_none() {
        assert!(Capability::known().all(|gpu| gpu.limits().is_some()));
        assert!(Capability::of(130).limits().is_none());
    }

    #[test]
    fn registers_are_counted_by_the_warp() {
        let threads =
            |gpu, registers| Capability::of(gpu).limits().unwrap().threads_with(registers);
        let on_hopper = [0, 64, 65, 72, 73, 84, 128, 129, 168, 169, 255].map(|it| threads(90, it));
        assert_eq!(on_hopper, [1024, 1024, 896, 896, 768, 640, 512, 384, 384, 256, 256]);
        assert_eq!(threads(62, 64), 512);
    }
}
