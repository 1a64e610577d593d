//! `cargo fatbin verify`, for a package or for any files.

pub(super) mod cargo;
mod crates;
mod options;
mod package;

use std::path::PathBuf;

use clap::value_parser;
use options::CargoOptions;

use super::installed::InstalledPackages;
use super::policy::Policy;
use super::report::{Assembler, Problem, Question, Report, Reporter};
use super::{Outcome, output};
use crate::arch::{Capability, CudaVersion, parse_gpu};
use crate::config;
use crate::coverage::{Deployment, KernelPattern, Launch};
use crate::error::{Code, Error, Origin, Result};
use crate::gpu::{Gpu, Machine, parse_driver};
use crate::sys::Env;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Binaries, archives or folders [default: build the package, and check what is linked]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A GPU to check for, such as 9.0 or H100 [default: this machine's, or the package's]
    #[arg(long = "gpu", value_name = "CC|NAME", value_delimiter = ',')]
    gpus: Vec<String>,
    /// The CUDA version of the driver, or `none` [default: this machine's, or `min-driver`]
    #[arg(long, value_name = "X.Y")]
    driver: Option<String>,
    /// A kernel that every GPU must get: a name as `inspect --kernels` prints it, a symbol or a glob
    #[arg(long = "kernel", value_name = "NAME")]
    kernels: Vec<KernelPattern>,
    /// Require that the kernels of --kernel can launch with this many threads in a block
    #[arg(long, value_name = "N", requires = "kernels", value_parser = value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// Require that the kernels of --kernel can launch with this much dynamic shared memory, such
    /// as 65536 or 64KiB
    #[arg(long, value_name = "BYTES", requires = "kernels", value_parser = shared_bytes)]
    shared: Option<u32>,
    /// Run ptxas on the PTX that each GPU would use
    #[arg(long)]
    assemble: bool,
    /// Accept code that fatbin did not build even if only some of its containers run on a GPU
    #[arg(long)]
    allow_partial: bool,
    /// A TOML file that lists a fleet of GPUs, and the files that need not run on all of them
    #[arg(long, value_name = "FILE", requires = "paths")]
    policy: Option<PathBuf>,
    /// Also check the shared libraries that the files load
    #[arg(long, requires = "paths")]
    follow: bool,
    /// Do not fail if no program uses this library or module; check its own files instead
    #[arg(long, value_name = "UNIT", conflicts_with = "paths")]
    allow_unused: Vec<String>,
    /// Fail if there is a warning, from this command or from the build of a package
    #[arg(long)]
    deny_warnings: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for release notes and CI summaries
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    cargo: CargoOptions,
}

/// The values of `--gpu` and `--driver`, which override the machine and the manifest.
pub(super) struct Asked {
    pub gpus: Vec<Capability>,
    /// `Some(None)` for `--driver none`.
    driver: Option<Option<CudaVersion>>,
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let asked = Asked::parse(&args.gpus, args.driver.as_deref())?;
    let launch = Launch { threads: args.threads, shared: args.shared, ..Launch::default() };
    let uses_ptxas = args.assemble || launch != Launch::default();
    let assembler = uses_ptxas.then(|| Assembler::find(env, args.assemble)).transpose()?;
    let reporter =
        Reporter::new(env, args.kernels.clone(), assembler, args.allow_partial).for_launch(launch);
    let mut report = if args.paths.is_empty() {
        package::verify(env, args, &asked, reporter)?
    } else {
        paths(env, args, asked, reporter)?
    };
    if args.deny_warnings && !report.warnings.is_empty() {
        let what = format!(
            "--deny-warnings was given, and the check has {}",
            output::count(report.warnings.len(), "warning")
        );
        report
            .problems
            .push(Problem(Error::new(Code::CoverageGap, what).help("correct what they report")));
    }
    let outcome = report.conclude();
    if args.json {
        output::print_json(&report)?;
    } else if args.markdown {
        output::print(&report.markdown())?;
    } else if !report.files.is_empty() {
        output::print(&report.text(output::has_colour(env)))?;
    }
    report.tell_problems();
    Ok(outcome)
}

fn shared_bytes(text: &str) -> Result<u32, &'static str> {
    let bytes = config::size(text).and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("give a size below 4 GiB, such as 65536 or 64KiB")
}

impl Asked {
    pub fn parse(gpus: &[String], driver: Option<&str>) -> Result<Self> {
        let gpus: Result<_> = gpus.iter().map(|name| parse_gpu(name)).collect();
        let driver = driver.map(parse_driver).transpose();
        Ok(Asked {
            gpus: gpus.map_err(|error| error.at(&Origin::Option("--gpu")))?,
            driver: driver.map_err(|error| error.at(&Origin::Option("--driver")))?,
        })
    }

    /// This machine, or the machine that the options describe. With `--gpu` and no `--driver`, the
    /// driver comes from the machine that `other` returns.
    pub fn machine(&self, env: &Env, other: fn(&Env) -> Result<Machine>) -> Result<Machine> {
        let mut machine = Machine::default();
        if self.gpus.is_empty() {
            machine = Machine::detect_patiently(env)?;
        } else {
            machine.gpus.extend(self.gpus.iter().map(|&capability| Gpu { capability, name: None }));
            machine.gpus_origin = Some(Origin::Option("--gpu"));
        }
        if let Some(driver) = self.driver {
            (machine.driver, machine.driver_origin) = (driver, Some(Origin::Option("--driver")));
        } else if !self.gpus.is_empty() {
            Machine { driver: machine.driver, driver_origin: machine.driver_origin, .. } =
                other(env)?;
        }
        Ok(machine)
    }
}

fn paths(env: &Env, args: &Args, asked: Asked, reporter: Reporter<'_>) -> Result<Report> {
    let policy = Policy::load(args.policy.as_deref(), &args.paths)?;
    let check = |deployments: &[Deployment]| {
        let cards = if args.gpus.is_empty() { &policy.cards } else { &args.gpus };
        let question = Question {
            paths: &args.paths,
            deployments,
            cards,
            policy: &policy,
            follows: args.follow,
        };
        reporter.paths(&question, &mut InstalledPackages::default(), &mut |_| false)
    };
    if asked.gpus.is_empty() && !policy.fleet.is_empty() {
        let with_driver =
            |it: &Deployment| Deployment { driver: asked.driver.unwrap_or(it.driver), ..*it };
        return Ok(check(&policy.fleet.iter().map(with_driver).collect::<Vec<_>>()));
    }
    let machine = asked.machine(env, Machine::detect)?;
    let no_gpu = |what: &str| {
        let error = Error::new(Code::GpuNotFound, what);
        machine.problems.iter().fold(error, Error::note).help("name the GPUs, as in `--gpu 9.0`")
    };
    if machine.gpus.is_empty() {
        return Err(no_gpu("no GPU was found on this machine to check for"));
    }
    let mut report = check(&machine.deployments());
    if machine.gpus_unknown {
        report.problems.push(Problem(no_gpu("not every GPU of this machine could be identified")));
    }
    report.problems.extend(start_failure(&machine));
    Ok(report)
}

/// The error for a machine whose driver cannot start, on which no file passes.
pub(super) fn start_failure(machine: &Machine) -> Option<Problem> {
    let why = machine.start_failure.as_ref().filter(|_| !machine.gpus.is_empty())?;
    Some(Problem(Error::new(Code::GpuNotFound, "no program can use this machine's GPUs").help(why)))
}
