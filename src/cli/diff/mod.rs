//! `cargo fatbin diff`: what a new build changes for the GPUs that ran the old one.

mod build;
mod compare;
mod pair;
mod render;

use std::collections::BTreeSet;
use std::path::PathBuf;

use build::Build;
use compare::Difference;

use super::output::{print, print_json, warn};
use super::policy::{Policy, excepts_everything};
use super::verify::Asked;
use super::{Outcome, reach};
use crate::arch::Capability;
use crate::error::{Code, Error, Result};
use crate::sys::Env;
use crate::verify::{Loader, name_gpus};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The earlier binary, archive or folder
    old: PathBuf,
    /// The later binary, archive or folder
    new: PathBuf,
    /// A GPU to compare on, such as 9.0 or H100 [default: the policy's fleet, or every known GPU]
    #[arg(long = "gpu", value_name = "CC|NAME", value_delimiter = ',')]
    gpus: Vec<String>,
    /// A TOML file that lists a fleet of GPUs, and the files that need not run on all of them
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for release notes and CI summaries
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let mut policy = Policy::load(args.policy.as_deref(), &[])?;
    let mut named = BTreeSet::from_iter(Asked::parse(&args.gpus, None)?.gpus);
    if named.is_empty() {
        named.extend(policy.fleet.iter().map(|deployment| deployment.gpu));
    } else {
        policy.fleet.clear();
    }
    let gpus: BTreeSet<Capability> =
        if named.is_empty() { reach::gpus().collect() } else { named.clone() };
    let loader = Loader::of_this_machine(env);
    let read = |root| Build::read(root, &gpus, &policy, &loader);
    let (old, new) = (read(&args.old)?, read(&args.new)?);
    if old.files.is_empty() && new.files.is_empty() {
        let what = format!("neither `{}` nor `{}` holds device code", old.path, new.path);
        return Err(Error::new(Code::CoverageGap, what).help(
            match old.lacks_nvrtc || new.lacks_nvrtc {
                true => {
                    "the files compile kernels at run time, so compare environments that include NVRTC"
                }
                false => "check the paths",
            },
        ));
    } else if let Some(at) = new.unmatched {
        return Err(policy.any_of[at].unmatched(&format!(" in `{}`", new.path)));
    } else if !old.files.is_empty() && old.files.iter().all(|file| file.excepted == gpus) {
        return Err(excepts_everything(""));
    }
    named.retain(|gpu| gpu.comes_with_arm() && old.is_x86_64 && new.is_x86_64);
    if !named.is_empty() {
        let what =
            format!("both builds are for x86-64, and only Arm machines have {}", name_gpus(&named));
        if named == gpus {
            return Err(Error::new(Code::CoverageGap, what).help("compare the builds for Arm"));
        }
        warn(&what);
    }
    let difference = Difference::of(&old, &new, &policy.fleet);
    if args.json {
        print_json(&difference)?;
    } else {
        print(&if args.markdown { difference.markdown() } else { difference.text() })?;
    }
    Ok(if difference.passed { Outcome::Fine } else { Outcome::NotCovered })
}
