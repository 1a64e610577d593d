//! Whether one more compiler may start, by the memory that is left.
//!
//! A compiler starts small and grows, so the memory that is free now does not show what the running
//! compilers will need. Each compiler is therefore counted at its expected peak.

use crate::sys::{Env, memory};

/// The lowest estimate of a compiler's peak memory. cicc takes about this much for a small source.
const SMALLEST_PEAK: u64 = 256 << 20;

pub(super) struct Admission<'a> {
    env: &'a Env,
    /// The memory that was available when no compiler ran. `None` where the system does not say.
    budget: Option<u64>,
    /// The peak memory of the largest compiler in an earlier build.
    remembered_peak: u64,
    running: usize,
    /// The most compilers that may run at once. It is lowered each time that one is killed.
    most: usize,
    /// The running compiler must run alone, because it has already been killed once.
    is_exclusive: bool,
}

impl<'a> Admission<'a> {
    pub fn new(env: &'a Env, remembered_peak: u64) -> Self {
        let budget = memory::available(env);
        Admission {
            env,
            budget,
            remembered_peak,
            running: 0,
            most: usize::MAX,
            is_exclusive: false,
        }
    }

    /// How many more compilers may start now. It is never 0 while none is running.
    pub fn room(&self, alone: bool) -> usize {
        if self.running == 0 && alone {
            return 1;
        }
        if self.is_exclusive || alone {
            return 0;
        }
        let peak = memory::largest_child().max(self.remembered_peak).max(SMALLEST_PEAK);
        let fitting = |bytes: Option<u64>| {
            bytes.map_or(usize::MAX, |bytes| usize::try_from(bytes / peak).unwrap_or(usize::MAX))
        };
        let planned = fitting(self.budget).min(self.most).saturating_sub(self.running);
        // Other programs, such as rustc, may have taken memory since the budget was measured.
        planned.min(fitting(memory::available(self.env))).max(usize::from(self.running == 0))
    }

    pub fn start(&mut self, alone: bool) {
        (self.running, self.is_exclusive) = (self.running + 1, alone);
    }

    pub fn end(&mut self) {
        (self.running, self.is_exclusive) = (self.running - 1, false);
    }

    /// Halves the number of compilers that may run at once, after one ran out of memory.
    pub fn halve(&mut self) {
        self.most = self.most.min(self.running.div_ceil(2));
    }

    pub fn running(&self) -> usize {
        self.running
    }
}
