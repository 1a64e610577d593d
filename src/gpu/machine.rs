//! What is known about this machine, from the user's variables and from detection.

use std::time::Duration;

use super::Gpu;
use super::probe::{Probe, Questions};
use crate::arch::{CudaVersion, parse_gpu_list};
use crate::coverage::JitSettings;
use crate::error::{Code, Error, Origin, Result};
use crate::sys::Env;

#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub gpus: Vec<Gpu>,
    /// There may be GPUs that could not be identified. Unknown is not absent.
    pub gpus_unknown: bool,
    pub driver: Option<CudaVersion>,
    /// What got in detection's way: sentences in lower case, each with its fix. They may quote
    /// another program.
    pub problems: Vec<String>,
    /// Why the driver library cannot start, with the fix. nvidia-smi may list GPUs all the same, but no
    /// program can use them.
    pub start_failure: Option<String>,
    pub lacks_jit_compiler: bool,
    pub jit: JitSettings,
    /// Set when FATBIN_GPUS replaced detection.
    pub gpus_origin: Option<Origin>,
    /// Set when FATBIN_DRIVER replaced detection.
    pub driver_origin: Option<Origin>,
}

impl Machine {
    /// Only a bad variable is an error: whatever a probe does, a build can go on.
    pub fn detect(env: &Env) -> Result<Machine> {
        Machine::detect_with(env, Probe::default())
    }

    /// For a result that cannot do without the GPUs. Outside persistence mode, a driver takes up to
    /// three seconds to start each.
    pub fn detect_patiently(env: &Env) -> Result<Machine> {
        Machine::detect_with(env, Probe { patience: Duration::from_secs(100), ..Probe::default() })
    }

    /// Each of its GPUs once, with its driver and its JIT variables.
    pub fn deployments(&self) -> Vec<crate::coverage::Deployment> {
        let mut all = Vec::new();
        for gpu in &self.gpus {
            let deployment = crate::coverage::Deployment {
                gpu: gpu.capability,
                driver: self.driver,
                jit: self.jit,
            };
            all.extend(Some(deployment).filter(|it| !all.contains(it)));
        }
        all
    }

    pub(super) fn detect_with(env: &Env, probe: Probe) -> Result<Machine> {
        let mut machine = Machine::from_variables(env)?;
        machine.jit = JitSettings::read(|name| env.var(name).map(Into::into));
        let asked = Questions {
            gpus: machine.gpus_origin.is_none(),
            driver: machine.driver_origin.is_none(),
        };
        if asked.gpus || asked.driver {
            let findings = probe.run(env, asked);
            machine.problems = findings.problems;
            if asked.gpus {
                (machine.start_failure, machine.lacks_jit_compiler) =
                    (findings.start_failure, findings.lacks_jit_compiler);
                (machine.gpus, machine.gpus_unknown) = (findings.gpus, findings.gpus_unknown);
            }
            if asked.driver {
                machine.driver = findings.driver;
            }
        }
        Ok(machine)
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
            if !is_none(text.value) {
                let version = CudaVersion::parse_driver(text.value);
                machine.driver = Some(version.map_err(|error| error.at(&text.origin))?);
            }
            machine.driver_origin = Some(text.origin);
        }
        Ok(machine)
    }
}

fn is_none(text: &str) -> bool {
    text.eq_ignore_ascii_case("none")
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
