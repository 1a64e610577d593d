//! `cargo fatbin doctor`: this machine, and why a binary will or will not run on it.

mod advice;
mod environment;
mod libraries;
mod ptxas;

use std::path::{Path, PathBuf};

use environment::{Culprit, Environment};
use serde::Serialize;
use serde_json::{Value, json};

use super::installed::InstalledPackages;
use super::output::{has_colour, print, print_json, table};
use super::policy::Policy;
use super::report::{Problem, Question, Report, Reporter};
use super::{Outcome, scan, trial, verify};
use crate::arch::{Arch, CudaVersion, describe_gpu, familiar_cards};
use crate::coverage::JitSettings;
use crate::error::{Code, Error, Printable, Result};
use crate::gpu::{Gpu, Machine};
use crate::sys::{Env, real_path};
use crate::toolkit::{Toolkit, Toolkits};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Environments, binaries or archives to check against this machine's GPUs and driver
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check for this GPU instead of this machine's, such as 9.0 or H100
    #[arg(long = "gpu", value_name = "CC|NAME", value_delimiter = ',')]
    gpus: Vec<String>,
    /// The CUDA version of the driver to check for, or `none`
    #[arg(long, value_name = "X.Y")]
    driver: Option<String>,
    /// A policy file, of which only `except` and `any-of` apply
    #[arg(long, value_name = "FILE", requires = "paths")]
    policy: Option<PathBuf>,
    /// Accept code that fatbin did not build even if only some of its containers run on a GPU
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
    gpus: Vec<Value>,
    driver: Option<CudaVersion>,
    toolkits: Vec<Value>,
    host_compiler: Option<trial::Trial>,
    /// What is wrong with the machine, each with its fix.
    findings: Vec<String>,
    /// The packages that do not pass, with the likeliest cause of a failure first.
    culprits: Vec<Culprit>,
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    // With `--gpu`, the other machine is not assumed to have this machine's driver.
    let asked = verify::Asked::parse(&args.gpus, args.driver.as_deref())?;
    let machine = asked.machine(env, Machine::from_variables)?;
    let policy = Policy::load(args.policy.as_deref(), &args.paths)?;
    let is_environment = args.paths.iter().any(|path| scan::is_collection(path));
    let (toolkits, host_compiler) = if args.json || !is_environment {
        build_tools(&args.paths, env)?
    } else {
        Default::default()
    };
    let mut findings = machine.problems.clone();
    if machine.jit.lacks_compiler {
        let (compiler, fix) = (JitSettings::COMPILER, JitSettings::INSTALL_COMPILER);
        findings.push(format!(
            "{compiler} is missing, so code that needs JIT fails with error 221; {fix}"
        ));
    }
    findings.extend(host_compiler.as_ref().and_then(|it| it.problem.clone()));
    findings.extend(mismatches(&machine, &toolkits));

    let deployments = machine.deployments();
    let (mut environment, mut packages) = (Environment::default(), InstalledPackages::default());
    let question = Question {
        paths: &args.paths,
        deployments: &deployments,
        cards: &args.gpus,
        policy: &policy,
        follows: false,
    };
    let reporter = Reporter::new(env, Vec::new(), None, args.allow_partial);
    let mut report =
        reporter.paths(&question, &mut packages, &mut |found| environment.observe(found));
    environment.packages = packages;
    environment.check_libraries(env, args.gpus.is_empty(), &policy, &mut report);
    let assemblers = environment.check_assemblers(&mut report, &deployments);
    let (culprits, packages) = environment.culprits(&report, assemblers);
    if !args.paths.is_empty() {
        report
            .problems
            .extend(missing_gpu(&machine).into_iter().chain(verify::start_failure(&machine)));
    }
    let outcome = report.conclude();

    let gpu = |gpu: &Gpu| json!({ "gpu": gpu.capability, "name": card_name(gpu) });
    let toolkit = |toolkit: &Toolkit| {
        let (version, nvcc) = (toolkit.version.to_string(), toolkit.nvcc.to_string_lossy());
        json!({ "version": version, "nvcc": nvcc, "in_use": toolkits.is_default(toolkit) })
    };
    let diagnosis = Diagnosis {
        report,
        gpus: machine.gpus.iter().map(gpu).collect(),
        driver: machine.driver,
        toolkits: toolkits.toolkits.iter().map(toolkit).collect(),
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
        let setup = diagnosis.text(&machine, (!is_environment).then_some(&toolkits));
        print(format!("{setup}\n\n{files}").trim_end())?;
    }
    diagnosis.report.tell_problems();
    Ok(outcome)
}

fn missing_gpu(machine: &Machine) -> Option<Problem> {
    let what = match machine.gpus[..] {
        _ if machine.gpus_unknown => "not every GPU of this machine could be identified",
        [] => "no device code runs here, because there is no GPU",
        _ => return None,
    };
    let help = "to ask about a GPU by name: `cargo fatbin doctor PATH --gpu H100`";
    Some(Problem(Error::new(Code::GpuNotFound, what).help(help)))
}

/// Finds the toolkits and tries the host compiler. That runs them, so any within `folders` are left
/// out.
fn build_tools(folders: &[PathBuf], env: &Env) -> Result<(Toolkits, Option<trial::Trial>)> {
    let folders: Vec<PathBuf> = folders.iter().filter_map(|it| real_path(it)).collect();
    let is_inside = |path: &Path| {
        let mut real = path.ancestors().filter_map(real_path);
        path.is_absolute() && real.any(|it| folders.iter().any(|folder| it.starts_with(folder)))
    };
    let outside = env.without_paths(is_inside);
    let toolkits = Toolkit::all_where(&outside, |nvcc| !is_inside(nvcc));
    // The `cc` crate chooses and runs a compiler according to this process's own environment variables.
    let mut choosers = env.names().filter(|name| *name == "PATH" || name.contains("CXX"));
    let may_try = choosers.all(|name| env.var(name) == outside.var(name));
    let host_compiler = match toolkits.default_choice() {
        Some(toolkit) if may_try => Some(trial::run(&outside, toolkit)?),
        _ => None,
    };
    Ok((toolkits, host_compiler))
}

/// Describes each toolkit that is broken, or whose output would not run on this machine.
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

fn card_name(gpu: &Gpu) -> Option<&str> {
    gpu.name.as_deref().or(familiar_cards(gpu.capability))
}

impl Diagnosis {
    fn text(&self, machine: &Machine, toolkits: Option<&Toolkits>) -> String {
        let mut rows = Vec::new();
        let mut section = |title: &str, mut lines: Vec<String>, absent: &str| {
            if lines.is_empty() {
                lines.push(absent.to_owned());
            }
            let titles = std::iter::once(title).chain(std::iter::repeat(""));
            rows.extend(titles.zip(lines).map(|(title, line)| vec![title.to_owned(), line]));
        };
        let [of_gpus, of_driver] = [&machine.gpus_origin, &machine.driver_origin].map(|origin| {
            origin.as_ref().map_or(String::new(), |origin| format!(", from {origin}"))
        });

        let line = |alike: &[Gpu]| {
            let name = card_name(&alike[0]).map_or(String::new(), |name| format!(" ({name})"));
            let times =
                if alike.len() > 1 { format!(", {} times", alike.len()) } else { String::new() };
            format!("{}{name}{of_gpus}{times}", alike[0].capability)
        };
        let no_gpu = if machine.gpus_unknown { "unknown" } else { "none" };
        section(
            "GPU",
            machine.gpus.chunk_by(Gpu::eq).map(line).collect(),
            &format!("{no_gpu}{of_gpus}"),
        );
        let driver = self.driver.iter().map(|driver| format!("for CUDA {driver}{of_driver}"));
        let no_driver = if self.gpus.is_empty() { no_gpu } else { "unknown" };
        section("driver", driver.collect(), &format!("{no_driver}{of_driver}"));
        if let Some(survey) = toolkits {
            let line = |toolkit: &Toolkit| {
                let mark = if survey.is_default(toolkit) { " (in use)" } else { "" };
                format!("{} {}{mark}", toolkit.version, toolkit.nvcc.display())
            };
            let no_toolkit =
                "none; only building needs a toolkit, and `cargo fatbin toolkit install` gets one";
            section("toolkit", survey.toolkits.iter().map(line).collect(), no_toolkit);
            let compiler = self.host_compiler.iter().map(trial::Trial::to_string);
            section("host compiler", compiler.collect(), "not tried without a toolkit");
        }

        let findings = self.findings.iter().map(|it| format!("\n\nproblem: {}", Printable(it)));
        table(&rows) + &findings.collect::<String>()
    }
}
