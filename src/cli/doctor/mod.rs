//! `cargo fatbin doctor`: this machine, and why a binary will or will not run on it.

use std::path::PathBuf;

use serde::Serialize;

use super::output::{has_colour, print, print_json, table};
use super::report::{Problem, Report, Reporter};
use super::trial;
use super::{Outcome, verify};
use crate::arch::{Arch, describe_gpu, familiar_cards};
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::gpu::library::JIT_COMPILER;
use crate::gpu::{Gpu, Machine};
use crate::sys::Env;
use crate::toolkit::{Toolkit, Toolkits};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Binaries or folders to check against this machine's GPUs and driver
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Accept foreign code of which only some containers serve a GPU
    #[arg(long)]
    allow_partial: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    #[serde(flatten)]
    report: Report,
    gpus: Vec<GpuEntry>,
    driver: Option<String>,
    toolkits: Vec<ToolkitEntry>,
    host_compiler: Option<trial::Trial>,
    /// What is wrong with the machine, each with its fix.
    findings: Vec<String>,
}

#[derive(Serialize)]
struct GpuEntry {
    gpu: String,
    name: Option<String>,
}

#[derive(Serialize)]
struct ToolkitEntry {
    version: String,
    nvcc: String,
    in_use: bool,
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let machine = Machine::detect_patiently(env)?;
    let toolkits = Toolkit::all(env);
    let in_use = toolkits.default_choice();
    let host_compiler = in_use.map(|toolkit| trial::run(env, toolkit)).transpose()?;
    let mut findings = machine.problems.clone();
    if machine.lacks_jit_compiler {
        findings.push(format!("{JIT_COMPILER} is missing, so code that needs JIT fails with error 221; install the whole driver, or give the container all its libraries"));
    }
    findings.extend(host_compiler.as_ref().and_then(|it| it.problem.clone()));
    findings.extend(mismatches(&machine, &toolkits));

    let deployments = machine.deployments();
    let mut report =
        Reporter::new(Vec::new(), None, args.allow_partial).paths(&args.paths, &deployments);
    if !args.paths.is_empty() && (deployments.is_empty() || machine.gpus_unknown) {
        let what = if machine.gpus_unknown {
            "not every GPU of this machine could be identified"
        } else {
            "no device code runs here, because there is no GPU"
        };
        let help = "to ask about a GPU by name: `cargo fatbin verify PATH --gpu H100`";
        report.problems.push(Problem(Error::new(Code::GpuNotFound, what).help(help)));
    }
    report.problems.extend(verify::start_failure(&machine).filter(|_| !args.paths.is_empty()));
    let outcome = report.conclude();

    let gpu = |gpu: &Gpu| GpuEntry {
        gpu: gpu.capability.to_string(),
        name: gpu.name.clone().or(familiar_cards(gpu.capability).map(str::to_owned)),
    };
    let toolkit = |toolkit: &Toolkit| ToolkitEntry {
        version: toolkit.version.to_string(),
        nvcc: toolkit.nvcc.display().to_string(),
        in_use: in_use.is_some_and(|it| it.nvcc == toolkit.nvcc),
    };
    let diagnosis = Diagnosis {
        report,
        gpus: machine.gpus.iter().map(gpu).collect(),
        driver: machine.driver.map(|driver| driver.to_string()),
        toolkits: toolkits.toolkits.iter().map(toolkit).collect(),
        host_compiler,
        findings,
    };
    if args.json {
        print_json(&diagnosis)?;
    } else {
        let files = diagnosis.report.text(has_colour(env));
        print(format!("{}\n\n{files}", diagnosis.text(&machine)).trim_end())?;
    }
    diagnosis.report.tell_problems();
    Ok(outcome)
}

/// Toolkits that are broken, or whose output would not run here.
fn mismatches(machine: &Machine, toolkits: &Toolkits) -> Vec<String> {
    let mut found: Vec<String> =
        toolkits.broken.iter().map(|broken| broken.error.clone().into_warning()).collect();
    let Some(toolkit) = toolkits.default_choice() else { return found };
    let release = toolkit.release();
    if let Some(driver) = machine.driver {
        let fix = format!("update the driver, or build with CUDA {driver} or older");
        if driver.major < release.major {
            found
                .push(format!("nothing from nvcc {release} runs on a CUDA {driver} driver; {fix}"));
        } else if driver < release.ptx_isa().first_driver() {
            found.push(format!(
                "a CUDA {driver} driver runs SASS from nvcc {release}, but not its PTX; list your \
                 GPU's own arch, {fix}"
            ));
        }
    }
    let gpus = machine.deployments().into_iter().map(|deployment| deployment.gpu);
    for gpu in gpus.filter(|&gpu| !toolkit.targets.iter().any(|arch| arch.sass_fits(gpu))) {
        let fix = match Arch::plain(gpu).last_toolkit() {
            Some(last) => format!("use CUDA {last} or older"),
            None => "use a newer toolkit, or rely on PTX".to_owned(),
        };
        found.push(format!("nvcc {release} has no SASS for GPU {}; {fix}", describe_gpu(gpu)));
    }
    found
}

impl Diagnosis {
    fn text(&self, machine: &Machine) -> String {
        let mut rows = Vec::new();
        let mut section = |title: &str, mut lines: Vec<String>, absent: &str| {
            lines.extend(lines.is_empty().then(|| absent.to_owned()));
            let titles = std::iter::once(title).chain(std::iter::repeat(""));
            rows.extend(titles.zip(lines).map(|(title, line)| vec![title.to_owned(), line]));
        };
        let said =
            |origin: &Option<_>| origin.as_ref().map(|origin: &Origin| format!(", from {origin}"));
        let (of_gpus, of_driver) = (said(&machine.gpus_origin), said(&machine.driver_origin));
        let (of_gpus, of_driver) = (of_gpus.unwrap_or_default(), of_driver.unwrap_or_default());

        let gpu = |GpuEntry { gpu, name }: &GpuEntry| match name {
            Some(name) => format!("{gpu} ({name}){of_gpus}"),
            None => format!("{gpu}{of_gpus}"),
        };
        let no_gpu = if machine.gpus_unknown { "unknown" } else { "none" };
        section("GPU", self.gpus.iter().map(gpu).collect(), &format!("{no_gpu}{of_gpus}"));
        let driver = self.driver.iter().map(|driver| format!("for CUDA {driver}{of_driver}"));
        let no_driver = if self.gpus.is_empty() { no_gpu } else { "unknown" };
        section("driver", driver.collect(), &format!("{no_driver}{of_driver}"));
        let toolkit = |ToolkitEntry { version, nvcc, in_use }: &ToolkitEntry| {
            format!("{version} {nvcc}{}", if *in_use { " (in use)" } else { "" })
        };
        let no_toolkit = "none; only building needs one: `cargo fatbin toolkit install`";
        section("toolkit", self.toolkits.iter().map(toolkit).collect(), no_toolkit);
        let compiler = self.host_compiler.iter().map(trial::Trial::to_string);
        section("host compiler", compiler.collect(), "not tried without a toolkit");

        let findings = self.findings.iter().map(|it| format!("\n\nproblem: {}", Printable(it)));
        table(&rows) + &findings.collect::<String>()
    }
}
