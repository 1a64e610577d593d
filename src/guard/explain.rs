//! Full errors, with the names of packages, for the faults that the linker reports in one fixed
//! sentence.

use std::collections::{BTreeMap, BTreeSet};

use super::archs_value;
use super::claims::{self, CrateCode, Needs, Side};
use crate::arch::{Capability, CudaVersion, describe_gpu};
use crate::coverage::{Deployment, Verdict, Way, demangle};
use crate::error::{Code, Error, Result, listed, some_of};
use crate::record::GpuList;
use crate::verify::RecordFile;

/// A package that a program links.
#[derive(Clone)]
pub(crate) struct Linked<'a> {
    /// As messages name it, in backticks.
    pub name: String,
    pub file: &'a RecordFile,
}

fn described(gpus: &[Capability]) -> String {
    listed(gpus.iter().map(|&gpu| describe_gpu(gpu)), "or")
}

/// How a dependency falls short of what an application requires.
pub(crate) fn gaps(dependency: &Linked<'_>, required: &GpuList) -> Vec<Error> {
    let (name, record) = (&dependency.name, &dependency.file.record);
    let code = CrateCode::new(record);
    let (mut lacking, mut by_driver) =
        (Vec::new(), BTreeMap::<CudaVersion, Vec<Capability>>::new());
    for &gpu in &required.gpus {
        let oldest = Deployment::promised(gpu, required.min_driver).driver;
        match code.needs(gpu) {
            Needs::OtherCode => lacking.push(gpu),
            Needs::Driver(needs) if oldest.is_some_and(|oldest| oldest < needs) => {
                by_driver.entry(needs).or_default().push(gpu);
            }
            _ => {}
        }
    }
    let one_list = format!(
        "give every package one list: put `FATBIN_ARCHS = \"{}\"` under `[env]` in .cargo/config.toml, which Cargo looks for from the current folder upward",
        archs_value(required)
    );
    let mut errors = Vec::new();
    if !lacking.is_empty() {
        let what = format!("the dependency {name} has no code for GPU {}", described(&lacking));
        let mut error = Error::new(Code::GpuUncovered, what)
            .note(format!("it is built for {}", listed(record.own_gpus(), "and")))
            .help(&one_list);
        if record.is_narrowed() {
            error = error.help_first(
                "it was narrowed to this machine's GPUs: set FATBIN_NATIVE=0 to build its whole list, or \
                 FATBIN_NATIVE=1 to narrow this package too",
            );
        }
        errors.push(error);
    }
    for (needs, gpus) in by_driver {
        let Some(driver) = required.min_driver else { continue };
        let what = format!(
            "a CUDA {driver} driver cannot run the dependency {name} on GPU {}",
            described(&gpus)
        );
        let mut error = Error::new(Code::DriverTooOld, what)
            .note(format!("it needs a CUDA {needs} driver there"));
        if let Some(call) = record.named_driver_functions().find(|call| call.needs == needs) {
            error = error
                .note(format!("{} calls `{}`, which older drivers lack", call.caller, call.symbol))
                .note("every source of the crate counts, even one that this program never calls")
                .help("use a release of that crate which does not call the function");
        } else if driver.major == needs.major && gpus.iter().any(|&gpu| uses_ptx(&code, gpu)) {
            error = error
                .note("PTX needs a driver as new as its toolkit, and SASS does not")
                .help(&one_list);
        } else {
            let toolkit = match driver.major == needs.major {
                true => format!("{driver} or older"),
                false => driver.major.to_string(),
            };
            error = error.help(format!(
                "build every crate with CUDA {toolkit}: set NVCC to such a toolkit, and FATBIN_FROM_SOURCE=1 if the dependency is prebuilt"
            ));
        }
        errors.push(error.help(format!("or set `min-driver = \"{needs}\"` in the application")));
    }
    errors
}

fn uses_ptx(code: &CrateCode<'_>, gpu: Capability) -> bool {
    code.judge(gpu).runs().is_some_and(|run| run.way != Way::Sass)
}

/// Warnings for the required GPUs on which a dependency neither surely runs nor surely fails.
pub(crate) fn doubts(dependency: &Linked<'_>, required: &GpuList) -> Vec<String> {
    let code = CrateCode::new(&dependency.file.record);
    let doubt = |&gpu: &Capability| {
        let what = match code.judge(gpu).verdict {
            Verdict::Exempt => {
                format!("has no kernel for GPU {}: every unit exempts it", describe_gpu(gpu))
            }
            Verdict::Unknown => {
                format!("has no code that is known to run on GPU {}", describe_gpu(gpu))
            }
            _ => return None,
        };
        Some(format!("the dependency {} {what}", dependency.name))
    };
    required.gpus.iter().filter_map(doubt).collect()
}

/// The sentences that a linker would print for these crates, in this order. This checks a static
/// library, which has not been through a linker yet.
pub(crate) fn linker_sentences(crates: &[Linked<'_>]) -> Result<String> {
    let (mut sides, mut sentences, mut has_runtime) = (BTreeMap::new(), String::new(), false);
    for Linked { file, .. } in crates {
        let mut claims = claims::of_crate(file)?;
        claims.retain(|claim| !has_runtime || claim.side != Side::FirstRuntime);
        has_runtime |= claims.iter().any(|claim| claim.side == Side::FirstRuntime);
        for claim in claims {
            if *sides.entry(claim.sentence.clone()).or_insert(claim.side) != claim.side {
                sentences += &claim.sentence;
            }
        }
    }
    Ok(sentences)
}

/// The conflicts between two of `crates` that the linker's output reports.
pub(crate) fn conflicts(crates: &[Linked<'_>], linker_output: &str) -> Result<Vec<Error>> {
    let mut crates = crates.to_vec();
    crates.sort_by(|one, other| one.name.cmp(&other.name));
    let symbols: Vec<_> =
        crates.iter().map(|it| claims::definitions(it.file)).collect::<Result<_>>()?;
    // lld stops after twenty errors, and the duplicate symbols of two runtimes can use them all.
    let has_two_runtimes = linker_output.contains("libcudart_static_");
    let mut errors = Vec::new();
    for (at, one) in crates.iter().enumerate() {
        for (other_at, other) in crates.iter().enumerate().skip(at + 1) {
            let mut mismatches =
                [(other, one), (one, other)].into_iter().filter_map(|(code, runtime)| {
                    wrong_runtime(code, runtime, |sentence| {
                        has_two_runtimes || linker_output.contains(sentence)
                    })
                });
            errors.extend(mismatches.next());

            let (mut names, mut units, mut is_reported) = (Vec::new(), BTreeSet::new(), false);
            for (symbol, own) in &symbols[at] {
                if let Some(others) = symbols[other_at].get(symbol).filter(|it| it.code != own.code)
                {
                    is_reported =
                        is_reported || linker_output.contains(&claims::two_definitions(symbol));
                    units.insert(format!(
                        "`{}` of {} and `{}` of {}",
                        own.unit, one.name, others.unit, other.name
                    ));
                    names.push(symbol);
                }
            }
            if is_reported {
                names.retain(|symbol| !symbol.contains("__device_stub_"));
                names.sort_by_key(|symbol| symbol.starts_with(['_', '?']));
                let names =
                    some_of(names.iter().map(|symbol| format!("`{}`", demangle(symbol))), 5);
                let what = format!(
                    "{} and {} both define {names}, with different code",
                    one.name, other.name
                );
                errors.push(Error::new(Code::CrateConflict, what)
                    .note(format!("the libraries are {}", listed(units, "and")))
                    .note("the linker keeps one definition, so one crate would call the other's")
                    .help("depend on only one of them; for two versions of one crate, `cargo tree --invert` shows what needs each")
                    .help("or rename the symbol in one of them, or make it `static` if only its own source uses it"));
            }
        }
    }
    Ok(errors)
}

fn wrong_runtime(
    code: &Linked<'_>,
    runtime: &Linked<'_>,
    is_reported: impl Fn(&str) -> bool,
) -> Option<Error> {
    for compiled in code.file.record.runtimes.iter().map(|it| it.release) {
        for &linked in &runtime.file.record.runtimes {
            if claims::wrong_runtime(compiled, linked)
                .is_some_and(|claim| is_reported(&claim.sentence))
            {
                let what = format!(
                    "{} was compiled with CUDA {compiled}, and {} links the runtime of CUDA {}",
                    code.name, runtime.name, linked.release
                );
                return Some(Error::new(Code::CrateConflict, what)
                    .note("a program has one CUDA runtime, which must be of its code's major version, and no older")
                    .help("set NVCC to one toolkit for all crates, and make their `toolkit` keys accept it; `cargo fatbin toolkit list` shows those on this machine")
                    .help("if one of the two is prebuilt with a toolkit that you cannot use, set FATBIN_FROM_SOURCE=1 too"));
            }
        }
    }
    None
}
