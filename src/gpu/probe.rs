//! Detection: the driver library first, and nvidia-smi for what that cannot tell.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::smi::{self, Smi};
use super::{Gpu, isolated, library};
use crate::arch::CudaVersion;
use crate::sys::Env;

/// What one source, or all together, could tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub gpus: Vec<Gpu>,
    pub gpus_unknown: bool,
    pub driver: Option<CudaVersion>,
    pub problems: Vec<String>,
    pub start_failure: Option<String>,
    pub lacks_jit_compiler: bool,
}

impl Findings {
    /// Adds a problem that may hide GPUs.
    pub(super) fn unsure(mut self, problem: String) -> Self {
        self.gpus_unknown = true;
        self.problems.push(problem);
        self
    }
}

/// What must be detected, because no variable gives it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Questions {
    pub gpus: bool,
    pub driver: bool,
}

pub(super) struct Probe {
    pub libraries: Vec<OsString>,
    /// For everything together. The library gets half, so that its hanging leaves nvidia-smi a turn.
    pub patience: Duration,
}

impl Default for Probe {
    fn default() -> Self {
        // With the time to end what hangs, this stays under 10 s.
        let patience = Duration::from_secs(8);
        Probe { libraries: library::NAMES.iter().map(OsString::from).collect(), patience }
    }
}

impl Probe {
    /// The library comes first, as it is what programs will use and Jetson has nothing else.
    ///
    /// The result is every GPU of the machine, whatever CUDA_VISIBLE_DEVICES says: that changes from
    /// one run to the next, and must neither narrow a build nor cause a new one.
    pub fn run(self, env: &Env, asked: Questions) -> Findings {
        let deadline = Instant::now() + self.patience;
        let from_library = isolated::ask(self.libraries, self.patience / 2);
        let has_library = from_library.is_some();
        let mut findings = from_library.unwrap_or_default();

        let masked = asked.gpus && env.is_set("CUDA_VISIBLE_DEVICES") && findings.driver.is_some();
        let lacks_gpus =
            asked.gpus && (findings.gpus.is_empty() || findings.gpus_unknown || masked);
        let lacks_driver = asked.driver && findings.driver.is_none();
        findings.gpus_unknown |= masked;
        match smi::locate(env).map(|program| Smi { env, program, deadline }) {
            Some(smi) => {
                if lacks_gpus {
                    findings = with_second_opinion(findings, smi.gpus());
                }
                if lacks_driver {
                    findings.driver = smi.driver();
                }
            }
            None if masked => findings.problems.push(
                "CUDA_VISIBLE_DEVICES may hide GPUs, and there is no nvidia-smi to list them; unset \
                 it, or name them all in FATBIN_GPUS"
                    .to_owned(),
            ),
            None if has_library => {}
            None => findings.problems.push(format!(
                "there is no NVIDIA driver: neither {} nor nvidia-smi was found; install the \
                 driver, or start the container with `--gpus all`",
                library::NAMES[0]
            )),
        }
        if asked.gpus && findings.gpus.is_empty() && findings.problems.is_empty() {
            findings
                .problems
                .push(format!("the NVIDIA driver lists no GPU; if there is one, {}", smi::REPAIR));
        }
        findings.problems.dedup();
        findings
    }
}

/// The two sources number GPUs differently, so their lists cannot be merged: the longer is taken.
fn with_second_opinion(mut first: Findings, second: Findings) -> Findings {
    if !second.gpus.is_empty() && second.gpus.len() >= first.gpus.len() {
        (first.gpus, first.gpus_unknown) = (second.gpus, second.gpus_unknown);
    } else {
        first.gpus_unknown |= second.gpus_unknown;
    }
    first.problems.extend(second.problems);
    first
}
