//! What is known about this machine, from the user's variables and from detection.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::smi::{self, Smi};
use super::{Gpu, isolated, library};
use crate::arch::{CudaVersion, parse_gpu_list};
use crate::coverage::{Deployment, JitSettings};
use crate::error::{Code, Error, Origin, Result};
use crate::sys::Env;

/// The GPUs and the driver, as one source of information or all of them together report them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub gpus: Vec<Gpu>,
    /// There may be GPUs that could not be identified, so `gpus` must not be taken for complete.
    pub gpus_unknown: bool,
    pub driver: Option<CudaVersion>,
    /// The problems that detection met, as sentences in lower case, each with its fix. They may
    /// quote another program.
    pub problems: Vec<String>,
    /// Why the driver library cannot start, with the fix. nvidia-smi may list GPUs all the same, but no
    /// program can use them.
    pub start_failure: Option<String>,
    pub jit: JitSettings,
    /// Set when FATBIN_GPUS replaced detection.
    pub gpus_origin: Option<Origin>,
    /// Set when FATBIN_DRIVER replaced detection.
    pub driver_origin: Option<Origin>,
}

impl Machine {
    /// Detects the GPUs and the driver. Only an invalid environment variable is an error: a build
    /// can go on however detection fails.
    pub fn detect(env: &Env) -> Result<Machine> {
        Machine::detect_with(env, Probe::default())
    }

    /// Like [`Machine::detect`], with a longer timeout, for a build that cannot do without the
    /// GPUs. Outside persistence mode, a driver takes up to three seconds to start each GPU.
    pub fn detect_patiently(env: &Env) -> Result<Machine> {
        Machine::detect_with(env, Probe { patience: Duration::from_secs(100), ..Probe::default() })
    }

    /// Each of its GPUs once, with its driver and its JIT settings.
    pub fn deployments(&self) -> Vec<Deployment> {
        let mut all = Vec::new();
        for gpu in &self.gpus {
            let deployment = Deployment { gpu: gpu.capability, driver: self.driver, jit: self.jit };
            if !all.contains(&deployment) {
                all.push(deployment);
            }
        }
        all
    }

    pub(super) fn detect_with(env: &Env, probe: Probe) -> Result<Machine> {
        let jit = JitSettings::read(|name| env.var(name).map(Into::into));
        let given = Machine { jit, ..Machine::from_variables(env)? };
        let (needs_gpus, needs_driver) =
            (given.gpus_origin.is_none(), given.driver_origin.is_none());
        if !needs_gpus && !needs_driver {
            return Ok(given);
        }
        let found = probe.run(env, needs_gpus, needs_driver);
        let driver = if needs_driver { found.driver } else { given.driver };
        Ok(if needs_gpus {
            let jit = JitSettings { lacks_compiler: found.jit.lacks_compiler, ..jit };
            Machine { driver, driver_origin: given.driver_origin, jit, ..found }
        } else {
            Machine { driver, problems: found.problems, ..given }
        })
    }

    /// Adds a problem that may hide GPUs.
    pub(super) fn unsure(mut self, problem: String) -> Self {
        self.gpus_unknown = true;
        self.problems.push(problem);
        self
    }

    /// Why the driver cannot run all that a toolkit builds, with the fix.
    pub fn driver_warning(&self, release: CudaVersion) -> Option<String> {
        let driver = self.driver?;
        let (limit, other_fix) = if driver.major < release.major {
            ("nothing built with", "")
        } else if driver.ptx_isa() < release.ptx_isa() {
            ("only the SASS, not the PTX, of", "list your GPU's own arch, ")
        } else {
            return None;
        };
        Some(format!(
            "this machine's driver supports CUDA {driver}, so it runs {limit} {release}; \
             {other_fix}update the driver, or build with CUDA {driver} or older"
        ))
    }

    /// Only what FATBIN_GPUS and FATBIN_DRIVER say, for a build that will run somewhere else.
    pub fn from_variables(env: &Env) -> Result<Machine> {
        let mut machine = Machine::default();
        if let Some(text) = env.text("FATBIN_GPUS")? {
            if !is_none(text.value) {
                machine.gpus = parse_gpus(text.value).map_err(|error| error.at(&text.origin))?;
            }
            machine.gpus_origin = Some(text.origin);
        }
        if let Some(text) = env.text("FATBIN_DRIVER")? {
            machine.driver = parse_driver(text.value).map_err(|error| error.at(&text.origin))?;
            machine.driver_origin = Some(text.origin);
        }
        Ok(machine)
    }
}

fn is_none(text: &str) -> bool {
    text.eq_ignore_ascii_case("none")
}

/// Reads a driver's version as a user gives it, or `none`.
pub(crate) fn parse_driver(text: &str) -> Result<Option<CudaVersion>> {
    if is_none(text) { Ok(None) } else { CudaVersion::parse_driver(text).map(Some) }
}

fn parse_gpus(list: &str) -> Result<Vec<Gpu>> {
    let refuse = |fault: &str| {
        Error::new(Code::ConfigInvalid, format!("`{list}` {fault}"))
            .help("give GPUs as in `7.5,9.0` or `T4,H100`, or `none` alone")
    };
    if list.split([',', ';', '\n']).any(|item| is_none(item.trim())) {
        return Err(refuse("has `none` in a list"));
    }
    let gpus = parse_gpu_list(list)?;
    if gpus.is_empty() {
        return Err(refuse("names no GPU"));
    }
    Ok(gpus.into_iter().map(|(_, capability)| Gpu { capability, name: None }).collect())
}

/// Detection: the driver library first, and nvidia-smi for what that cannot tell.
pub(super) struct Probe {
    pub libraries: Vec<OsString>,
    /// The timeout for all of detection. The library gets half, so that nvidia-smi still has time
    /// if the library hangs.
    pub patience: Duration,
}

impl Default for Probe {
    fn default() -> Self {
        // This stays under 10 s even with the time that it takes to kill a process that hangs.
        let patience = Duration::from_secs(8);
        Probe { libraries: library::NAMES.iter().map(OsString::from).collect(), patience }
    }
}

impl Probe {
    /// Asks the driver library first, because programs will use it, and a Jetson has no nvidia-smi.
    ///
    /// The result has every GPU of the machine, whatever CUDA_VISIBLE_DEVICES says. That variable
    /// changes from one run to the next, and must neither narrow a build nor cause a rebuild.
    pub fn run(self, env: &Env, needs_gpus: bool, needs_driver: bool) -> Machine {
        let deadline = Instant::now() + self.patience;
        let from_library = isolated::ask(self.libraries, self.patience / 2);
        let has_library = from_library.is_some();
        let mut found = from_library.unwrap_or_default();

        let masked = needs_gpus && env.is_set("CUDA_VISIBLE_DEVICES") && found.driver.is_some();
        let lacks_gpus = needs_gpus && (found.gpus.is_empty() || found.gpus_unknown || masked);
        let lacks_driver = needs_driver && found.driver.is_none();
        found.gpus_unknown |= masked;
        match smi::locate(env).map(|program| Smi { env, program, deadline }) {
            Some(smi) => {
                if lacks_gpus {
                    found = with_second_opinion(found, smi.gpus());
                }
                if lacks_driver {
                    found.driver = smi.driver();
                }
            }
            None if masked => found.problems.push(
                "CUDA_VISIBLE_DEVICES may hide GPUs, and there is no nvidia-smi to list them; unset \
                 it, or name them all in FATBIN_GPUS"
                    .to_owned(),
            ),
            None if has_library => {}
            None => found.problems.push(format!(
                "there is no NVIDIA driver: neither {} nor nvidia-smi was found; install the \
                 driver, or start the container with `--gpus all`",
                library::NAMES[0]
            )),
        }
        if needs_gpus && found.gpus.is_empty() && found.problems.is_empty() {
            found
                .problems
                .push(format!("the NVIDIA driver lists no GPU; if there is one, {}", smi::REPAIR));
        }
        found.problems.dedup();
        found
    }
}

/// Adds nvidia-smi's answer to the library's. The two number GPUs differently, so their lists
/// cannot be merged, and the longer list is kept.
fn with_second_opinion(mut first: Machine, second: Machine) -> Machine {
    if !second.gpus.is_empty() && second.gpus.len() >= first.gpus.len() {
        (first.gpus, first.gpus_unknown) = (second.gpus, second.gpus_unknown);
    } else {
        first.gpus_unknown |= second.gpus_unknown;
    }
    first.problems.extend(second.problems);
    first
}
