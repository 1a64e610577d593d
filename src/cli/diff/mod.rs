//! `cargo fatbin diff`: what a new build changes for the GPUs that ran the old one.

mod compare;
mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use compare::{Difference, File, Needs, Summary, Support};

use super::output::{print, print_json};
use super::scan::{self, Input, ScannedFile};
use super::{Outcome, reach};
use crate::arch::Capability;
use crate::coverage::{ContainerInfo, Verdict, demangle, source_name};
use crate::error::{Code, Error, Result};
use crate::verify::Verified;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The earlier binary, archive or folder
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for release notes and CI summaries
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let gpus = reach::gpus().collect();
    let (old, new) = (read(&args.old, &gpus)?, read(&args.new, &gpus)?);
    if old.files.is_empty() && new.files.is_empty() {
        let what = format!("neither `{}` nor `{}` holds device code", old.path, new.path);
        return Err(Error::new(Code::CoverageGap, what).help("check the paths"));
    }
    let difference = Difference::of(&old, &new);
    if args.json {
        print_json(&difference)?;
    } else {
        print(&if args.markdown { difference.markdown() } else { difference.text() })?;
    }
    Ok(if difference.passed { Outcome::Fine } else { Outcome::NotCovered })
}

/// Fails if any file cannot be read, since a comparison without it could hide a loss.
fn read(path: &Path, gpus: &BTreeSet<Capability>) -> Result<Summary> {
    let mut build = Summary { path: path.display().to_string(), ..Summary::default() };
    let mut result = Ok(());
    scan::each_file(path, &mut |found| {
        if let (ScannedFile::Binary(input), Ok(())) = (found, &result) {
            result = add(&mut build, input, gpus);
        }
    });
    result.map(|()| build)
}

fn add(build: &mut Summary, input: Input, gpus: &BTreeSet<Capability>) -> Result<()> {
    let binary = input.binary?;
    let containers = binary.containers()?;
    let verified = reach::verify(&binary, &containers, gpus, true)?;
    if !verified.program.has_code() {
        return Ok(());
    }
    let mut runs = BTreeMap::new();
    for (judgement, _) in &verified.results {
        let way = match judgement.verdict {
            Verdict::Runs(way) => Some(way),
            Verdict::Partial => None,
            _ => continue,
        };
        let support = judgement.run.as_ref().map(|run| Support { way, needs: run.needs });
        runs.extend(support.map(|support| (judgement.deployment.gpu, support)));
    }
    let symbols = verified.program.containers.iter().flat_map(ContainerInfo::symbols);
    // Symbols hold hashes and arch lists that change with every build.
    build.kernels.extend(symbols.map(source_name));
    build.size += containers.iter().map(|container| container.bytes.len() as u64).sum::<u64>();
    let name = input.path.strip_prefix(&build.path).unwrap_or(&input.path);
    let name = name.trim_start_matches(['!', '/', std::path::MAIN_SEPARATOR]).to_owned();
    build.files.push(File { name, runs, kernels: needs(&verified) });
    Ok(())
}

/// Of two kernels with one symbol, the needs are those that hold for both.
fn needs(verified: &Verified) -> BTreeMap<String, BTreeMap<Capability, Needs>> {
    let mut by_symbol = BTreeMap::<&str, BTreeMap<Capability, Needs>>::new();
    for (judgement, _) in &verified.results {
        for (_, loaded) in verified.program.loaded_kernels(judgement) {
            let own = Needs { max_threads: loaded.max_threads(), stack: loaded.stack() };
            let both = by_symbol
                .entry(&loaded.kernel.symbol)
                .or_default()
                .entry(loaded.gpu)
                .or_insert(own);
            *both = Needs {
                max_threads: both.max_threads.min(own.max_threads),
                stack: both.stack.max(own.stack),
            };
        }
    }
    let key = |symbol: &str| {
        let has_hash = ["_GLOBAL__N", "__nv_static_"].iter().any(|mark| symbol.contains(mark));
        if has_hash { demangle(symbol) } else { symbol.to_owned() }
    };
    by_symbol.into_iter().map(|(symbol, gpus)| (key(symbol), gpus)).collect()
}
