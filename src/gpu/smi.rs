//! Asking nvidia-smi. It prints errors to standard output, and often exits with 0 after them. So
//! only a line that has the form of an answer is taken for an answer.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::{Gpu, Machine};
use crate::arch::{Capability, CudaVersion};
use crate::sys::Env;

const QUERY: [&str; 2] =
    ["--query-gpu=index,name,compute_cap,driver_version", "--format=csv,noheader"];

pub(super) fn locate(env: &Env) -> Option<PathBuf> {
    let off_path = || {
        if cfg!(windows) {
            let programs = Path::new(env.unwatched_var("ProgramFiles")?);
            Some(programs.join(r"NVIDIA Corporation\NVSMI\nvidia-smi.exe"))
        } else {
            Some(env.system_folder("usr/lib/wsl/lib").join("nvidia-smi"))
        }
    };
    env.which("nvidia-smi").or_else(|| off_path().filter(|path| path.is_file()))
}

pub(super) struct Smi<'a> {
    pub env: &'a Env,
    pub program: PathBuf,
    pub deadline: Instant,
}

impl Smi<'_> {
    pub fn gpus(&self) -> Machine {
        let problem = match self.run(&QUERY) {
            Ok(answer) if answer.status.success() || !answer.text().trim().is_empty() => {
                return parse_gpus(&answer.text());
            }
            Ok(answer) => format!("nvidia-smi failed ({}); {REPAIR}", answer.status),
            Err(cause) => format!("nvidia-smi failed: {cause}; {REPAIR}, or {SKIP}"),
        };
        Machine::default().unsure(problem)
    }

    /// The driver's CUDA version. An older nvidia-smi has no `--version`, and prints the number
    /// only above its table.
    pub fn driver(&self) -> Option<CudaVersion> {
        [&["--version"][..], &[]]
            .into_iter()
            .find_map(|args| parse_driver(&self.run(args).ok()?.stdout))
    }

    fn run(&self, args: &[&str]) -> std::io::Result<crate::sys::Finished> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(std::io::ErrorKind::TimedOut.into());
        }
        self.env.run_within(self.env.command(&self.program).args(args), left)
    }
}

pub(super) const REPAIR: &str = "restart the machine or reinstall the driver";
pub(super) const SKIP: &str = "set FATBIN_GPUS and FATBIN_DRIVER to skip detection";
/// A broken nvidia-smi can print any number of errors, and the first few are enough.
const MOST_PROBLEMS: usize = 8;

/// Reads the answer to [`QUERY`].
pub(crate) fn parse_gpus(text: &str) -> Machine {
    let mut machine = Machine::default();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let Some((name, cell)) = row(line) else {
            add_complaint(&mut machine, line);
            continue;
        };
        if let Some(capability) = Capability::from_dotted(cell) {
            machine.gpus.push(Gpu { capability, name });
        } else {
            machine = machine.unsure(format!(
                "nvidia-smi gives `{cell}` as the compute capability of {}; name this machine's \
                 GPUs in FATBIN_GPUS",
                name.as_deref().unwrap_or("a GPU")
            ));
        }
    }
    machine.problems.truncate(MOST_PROBLEMS);
    machine
}

/// The name and the capability's cell. Cells are counted from both ends: a name may hold commas.
fn row(line: &str) -> Option<(Option<String>, &str)> {
    // Such as `[N/A]` or `[Insufficient Permissions]`.
    let missing = |cell: &str| cell.starts_with('[') || cell == "N/A" || cell.is_empty();
    let (index, rest) = line.split_once(',')?;
    let mut cells = rest.rsplitn(3, ',').map(str::trim).skip(1);
    let (capability, name) = (cells.next()?, cells.next()?);
    let name = (!missing(name)).then(|| name.to_owned());
    (index.parse::<u32>().is_ok() || missing(index)).then_some((name, capability))
}

fn add_complaint(machine: &mut Machine, line: &str) {
    let says = |words: &str| line.to_ascii_lowercase().contains(words);
    let (hides_gpus, fix) = if says("no devices were found") {
        (
            false,
            "if there is a GPU, check that the driver supports it and that a container is given it",
        )
    } else if says("nvml library version") {
        // The second line of a version mismatch.
        return;
    } else if line.starts_with("WARNING") {
        (false, "this does not affect builds")
    } else if says("not a valid field") {
        (true, "this driver is too old to say; update it, or name the GPUs in FATBIN_GPUS")
    } else if says("version mismatch") {
        (true, "restart the machine to finish the driver's update")
    } else if says("permission") {
        (true, "give this user access to /dev/nvidia*, or name the GPUs in FATBIN_GPUS")
    } else {
        (true, REPAIR)
    };
    machine.gpus_unknown |= hides_gpus;
    machine.problems.push(format!("nvidia-smi says `{line}`; {fix}"));
}

/// Reads the driver's CUDA version from `--version` or from the table's heading. The driver's own
/// number is no guide to it: Jetson's 540 is 12.6, while 550 on a desktop is 12.4.
pub(crate) fn parse_driver(text: &str) -> Option<CudaVersion> {
    let text = text.to_ascii_lowercase();
    ["cuda umd version", "cuda version"].into_iter().find_map(|label| {
        text.lines().find_map(|line| {
            let value = line.split_once(label)?.1.trim_start().strip_prefix(':')?;
            CudaVersion::parse(value.split([' ', '\t', '|']).find(|word| !word.is_empty())?).ok()
        })
    })
}
