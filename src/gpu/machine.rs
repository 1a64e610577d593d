//! What is known about this machine, from the user's variables and from detection.

use super::Gpu;
use super::probe::{Probe, Wanted};
use crate::arch::{Capability, CudaVersion, parse_gpu};
use crate::error::{Code, Error, Origin, Result};
use crate::host::Host;

#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub gpus: Vec<Gpu>,
    /// There may be GPUs that could not be identified. Unknown is not absent.
    pub gpus_unknown: bool,
    pub driver: Option<CudaVersion>,
    /// What got in detection's way: sentences in lower case, each with its fix. They may quote
    /// another program.
    pub problems: Vec<String>,
    /// Set when FATBIN_GPUS replaced detection.
    pub gpus_origin: Option<Origin>,
    /// Set when FATBIN_DRIVER replaced detection.
    pub driver_origin: Option<Origin>,
}

impl Machine {
    /// Only a bad variable is an error: whatever a probe does, a build can go on.
    pub fn detect(host: &Host) -> Result<Machine> {
        Machine::detect_with(host, Probe::default())
    }

    pub(super) fn detect_with(host: &Host, probe: Probe) -> Result<Machine> {
        let mut machine = Machine::from_variables(host)?;
        let wanted =
            Wanted { gpus: machine.gpus_origin.is_none(), driver: machine.driver_origin.is_none() };
        if wanted.gpus || wanted.driver {
            let findings = probe.run(host, wanted);
            machine.problems = findings.problems;
            if wanted.gpus {
                (machine.gpus, machine.gpus_unknown) = (findings.gpus, findings.gpus_unknown);
            }
            if wanted.driver {
                machine.driver = findings.driver;
            }
        }
        Ok(machine)
    }

    #[cfg(feature = "cli")]
    pub fn capabilities(&self) -> Vec<Capability> {
        self.gpus.iter().map(|gpu| gpu.capability).collect()
    }

    /// Only what FATBIN_GPUS and FATBIN_DRIVER say, for a build that will run somewhere else.
    pub fn from_variables(host: &Host) -> Result<Machine> {
        let mut machine = Machine::default();
        if let Some(text) = host.text("FATBIN_GPUS")? {
            if !is_none(text.value) {
                machine.gpus = parse_gpus(text.value).map_err(|error| error.at(&text.origin))?;
            }
            machine.gpus_origin = Some(text.origin);
        }
        if let Some(text) = host.text("FATBIN_DRIVER")? {
            if !is_none(text.value) {
                let version = CudaVersion::parse(text.value);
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
    let mut capabilities: Vec<Capability> = Vec::new();
    for item in list.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
        if is_none(item) {
            return Err(refuse("has `none` in a list"));
        }
        // A space may be part of a name, as in `RTX 4090`, or may separate two GPUs.
        let words: Result<Vec<_>> = item.split_whitespace().map(parse_gpu).collect();
        match (words, parse_gpu(item)) {
            (Ok(several), _) => capabilities.extend(several),
            (_, one) => capabilities.push(one?),
        }
    }
    if capabilities.is_empty() {
        return Err(refuse("names no GPU"));
    }
    Ok(capabilities.into_iter().map(|capability| Gpu { capability, name: None }).collect())
}
