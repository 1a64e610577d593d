//! `cargo fatbin doctor`: this machine, and why a binary will or will not run on it.

mod advice;
mod environment;
mod ptxas;

use std::path::{Path, PathBuf};

use environment::{Culprit, Environment};
use serde::Serialize;

use super::output::{has_colour, print, print_json, table};
use super::policy::Policy;
use super::report::{Problem, Report, Reporter};
use super::{Outcome, scan, trial, verify};
use crate::arch::{Arch, describe_gpu, familiar_cards};
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::gpu::library::JIT_COMPILER;
use crate::gpu::{Gpu, Machine};
use crate::sys::{Env, real_path};
use crate::toolkit::{Toolkit, Toolkits};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Environments, binaries or archives to check against this machine's GPUs and driver
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Another machine's GPU, such as 9.0 or H100
    #[arg(long = "gpu", value_name = "CC|NAME", value_delimiter = ',')]
    gpus: Vec<String>,
    /// The CUDA version of that machine's driver, or `none`
    #[arg(long, value_name = "X.Y")]
    driver: Option<String>,
    /// A policy, of which the exceptions apply
    #[arg(long, value_name = "FILE", requires = "paths")]
    policy: Option<PathBuf>,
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
    /// The packages that do not pass, with the likeliest cause of a failure first.
    culprits: Vec<Culprit>,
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
    // The driver of another machine's GPU is not taken to be this machine's.
    let asked = verify::Asked::parse(&args.gpus, args.driver.as_deref())?;
    let machine = asked.machine(env, Machine::from_variables)?;
    let policy = args.policy.as_deref().map(Policy::load).transpose()?.unwrap_or_default();
    let is_environment = args.paths.iter().any(|path| scan::is_collection(path));
    let tools = (args.json || !is_environment).then(|| build_tools(&args.paths, env));
    let (toolkits, host_compiler) = tools.transpose()?.unzip();
    let host_compiler = host_compiler.flatten();
    let in_use = toolkits.as_ref().and_then(Toolkits::default_choice);
    let mut findings = machine.problems.clone();
    if machine.lacks_jit_compiler {
        findings.push(format!("{JIT_COMPILER} is missing, so code that needs JIT fails with error 221; install the whole driver, or give the container all its libraries"));
    }
    findings.extend(host_compiler.as_ref().and_then(|it| it.problem.clone()));
    findings.extend(toolkits.iter().flat_map(|toolkits| mismatches(&machine, toolkits)));

    let deployments = machine.deployments();
    let mut environment = Environment::default();
    let reporter = Reporter::new(Vec::new(), None, args.allow_partial).for_cards(&args.gpus);
    let mut report =
        reporter.paths(&args.paths, &deployments, None, &mut |found| environment.observe(found));
    report.apply(&policy);
    let assemblers = environment.check_assemblers(&mut report, &deployments);
    let (culprits, packages) = environment.culprits(&report, assemblers);
    if !args.paths.is_empty() && (deployments.is_empty() || machine.gpus_unknown) {
        let what = if machine.gpus_unknown {
            "not every GPU of this machine could be identified"
        } else {
            "no device code runs here, because there is no GPU"
        };
        let help = "to ask about a GPU by name: `cargo fatbin doctor PATH --gpu H100`";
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
        toolkits: toolkits.iter().flat_map(|it| &it.toolkits).map(toolkit).collect(),
        host_compiler,
        findings,
        culprits,
    };
    if args.json {
        print_json(&diagnosis)?;
    } else {
        let files = match is_environment {
            true => environment::text(&diagnosis.report, &diagnosis.culprits, packages),
            false => diagnosis.report.text(has_colour(env)),
        };
        print(format!("{}\n\n{files}", diagnosis.text(&machine, !is_environment)).trim_end())?;
    }
    diagnosis.report.tell_problems();
    Ok(outcome)
}

/// The toolkits and the host compiler. Finding them runs them, so those in `folders` are left out.
fn build_tools(folders: &[PathBuf], env: &Env) -> Result<(Toolkits, Option<trial::Trial>)> {
    let folders: Vec<PathBuf> = folders.iter().filter_map(|it| real_path(it)).collect();
    let is_inside = |path: &Path| {
        let mut real = path.ancestors().filter_map(real_path);
        path.is_absolute() && real.any(|it| folders.iter().any(|folder| it.starts_with(folder)))
    };
    let outside = env.without_paths(is_inside);
    let toolkits = Toolkit::all_where(&outside, |nvcc| !is_inside(nvcc));
    // `cc` chooses and runs a compiler by this process's own variables.
    let mut choosers = env.names().filter(|name| *name == "PATH" || name.contains("CXX"));
    let may_try = choosers.all(|name| env.var(name) == outside.var(name));
    let in_use = toolkits.default_choice().filter(|_| may_try);
    let host_compiler = in_use.map(|toolkit| trial::run(&outside, toolkit)).transpose()?;
    Ok((toolkits, host_compiler))
}

/// Toolkits that are broken, or whose output would not run here.
fn mismatches(machine: &Machine, toolkits: &Toolkits) -> Vec<String> {
    let mut found: Vec<String> =
        toolkits.broken.iter().map(|broken| broken.error.clone().into_warning()).collect();
    let Some(toolkit) = toolkits.default_choice() else { return found };
    let release = toolkit.release();
    found.extend(machine.driver_warning(release));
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
    fn text(&self, machine: &Machine, with_toolkits: bool) -> String {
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
        let alike =
            self.gpus.chunk_by(|one, other| (&one.gpu, &one.name) == (&other.gpu, &other.name));
        let line = |alike: &[GpuEntry]| match alike.len() {
            1 => gpu(&alike[0]),
            count => format!("{}, {count} times", gpu(&alike[0])),
        };
        section("GPU", alike.map(line).collect(), &format!("{no_gpu}{of_gpus}"));
        let driver = self.driver.iter().map(|driver| format!("for CUDA {driver}{of_driver}"));
        let no_driver = if self.gpus.is_empty() { no_gpu } else { "unknown" };
        section("driver", driver.collect(), &format!("{no_driver}{of_driver}"));
        let toolkit = |ToolkitEntry { version, nvcc, in_use }: &ToolkitEntry| {
            format!("{version} {nvcc}{}", if *in_use { " (in use)" } else { "" })
        };
        let no_toolkit = "none; only building needs one: `cargo fatbin toolkit install`";
        if with_toolkits {
            section("toolkit", self.toolkits.iter().map(toolkit).collect(), no_toolkit);
            let compiler = self.host_compiler.iter().map(trial::Trial::to_string);
            section("host compiler", compiler.collect(), "not tried without a toolkit");
        }

        let findings = self.findings.iter().map(|it| format!("\n\nproblem: {}", Printable(it)));
        table(&rows) + &findings.collect::<String>()
    }
}
