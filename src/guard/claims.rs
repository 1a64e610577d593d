//! The claims that each package gives the linker. A claim is a sentence and a side, and the link
//! fails if two objects take different sides on one sentence.
//!
//! Crates that were built with different releases of fatbin must agree on the sentences and the
//! sides, so their words must never change. A sentence has no `@`, `=` or `"`, which linkers treat
//! specially.

use std::collections::BTreeMap;
use std::fmt;

use crate::arch::{Capability, CudaVersion};
use crate::coverage::{Deployment, Judgement, Program, Verdict};
use crate::error::Result;
use crate::read::{Binary, host_objects};
use crate::record::{self, Cudart, GpuList, Record, Runtime, UnitRecord};
use crate::verify::RecordFile;

/// A linker can only compare for equality, so an object makes one claim for each GPU or CUDA
/// release that it conflicts with. These are the last GPU and the last release that get a claim.
const LAST_GPU: u32 = 199;
const LAST_RELEASE: CudaVersion = CudaVersion::new(17, 11);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    pub sentence: String,
    pub side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    /// The crate's code is as the sentence says.
    Crate,
    /// The application refuses a crate whose code is as the sentence says.
    Application,
    /// The crate links the sentence's runtime, which is of another major version than the code.
    MajorRuntime,
    /// The crate links the sentence's runtime as a shared library. The loader may choose any of the
    /// program's shared runtimes, so every such claim counts.
    SharedRuntime,
    /// The crate links the sentence's runtime statically. Only the first static runtime in the link
    /// is used, so only the first crate's claims count.
    FirstRuntime,
    /// The crate defines the sentence's symbol, in an object with this fingerprint.
    Code(u128),
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Side::Crate => f.write_str("crate"),
            Side::Application => f.write_str("application"),
            Side::MajorRuntime | Side::SharedRuntime | Side::FirstRuntime => f.write_str("runtime"),
            Side::Code(code) => write!(f, "{code:032x}"),
        }
    }
}

const EXPLAIN: &str = "`cargo fatbin verify` explains it.";

fn no_code(gpu: Capability) -> String {
    format!(
        "error[gpu-uncovered]: a crate of this program has no code for GPU {gpu}. Set FATBIN_ARCHS to the application's list, under [env] in .cargo/config.toml. {EXPLAIN}"
    )
}

fn newer_driver(gpu: Capability, needs: CudaVersion) -> String {
    format!(
        "error[driver-too-old]: a crate of this program needs a CUDA {needs} driver on GPU {gpu}, which is newer than the application's min-driver. Set NVCC to an older toolkit or, if that GPU gets only PTX, add it to FATBIN_ARCHS. {EXPLAIN}"
    )
}

/// Whether a linker has printed one of the two sentences above.
pub(crate) fn reports_gap(linker_output: &str) -> bool {
    linker_output.contains("]: a crate of this program ")
}

pub(super) fn two_definitions(symbol: &str) -> String {
    let symbol = symbol.replace(['@', '=', '"'], ".");
    format!(
        "error[crate-conflict]: two crates define `{symbol}` with different code, so one would call the other's. Depend on only one of them, or rename the symbol. {EXPLAIN}"
    )
}

/// The claim of a crate that links `runtime`, if code that was compiled with `code` cannot use it.
pub(super) fn wrong_runtime(code: CudaVersion, runtime: Runtime) -> Option<Claim> {
    let Runtime { release, cudart } = runtime;
    let (side, kind) = match cudart {
        Cudart::None => return None,
        _ if code.major != release.major => (Side::MajorRuntime, ""),
        _ if code <= release => return None,
        Cudart::Shared => (Side::SharedRuntime, "shared "),
        Cudart::Static => (Side::FirstRuntime, "static "),
    };
    let sentence = format!(
        "error[crate-conflict]: code that was compiled with CUDA {code} is linked to the {kind}runtime of CUDA {release}. Set NVCC, or each `toolkit` key, so that all crates use one toolkit. {EXPLAIN}"
    );
    Some(Claim { sentence, side })
}

fn releases() -> impl Iterator<Item = CudaVersion> {
    let minors = |major| (0..=LAST_RELEASE.minor).map(move |minor| CudaVersion::new(major, minor));
    (11..=LAST_RELEASE.major).flat_map(minors)
}

/// A crate's code, ready to be judged for many GPUs.
pub(super) struct CrateCode<'a> {
    record: &'a Record,
    all_units: Program,
}

/// What a crate asks of the driver of one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Needs {
    /// No driver runs it.
    OtherCode,
    Driver(CudaVersion),
    /// None of its code is meant for the GPU, or the answer is not known.
    Nothing,
}

impl<'a> CrateCode<'a> {
    pub fn new(record: &'a Record) -> Self {
        CrateCode { record, all_units: record::program(&record.units) }
    }

    /// The verdict for one GPU. If the script made builds for different lists, and some of those
    /// lists have the GPU, only their units are judged.
    pub fn judge(&self, gpu: Capability) -> Judgement {
        let is_for_it =
            |unit: &&UnitRecord| unit.own_list.iter().any(|list| list.gpus.contains(&gpu));
        let units = Vec::from_iter(self.record.units.iter().filter(is_for_it));
        let deployment = Deployment::new(gpu, None);
        if units.is_empty() {
            self.all_units.judge(deployment)
        } else {
            record::program(units).judge(deployment)
        }
    }

    pub fn needs(&self, gpu: Capability) -> Needs {
        let (record, judgement) = (self.record, self.judge(gpu));
        // A unit whose `only` names the GPU must have code for it, even if the crate's list left it
        // out.
        let is_unbuilt = |unit: &UnitRecord| {
            !unit.scope.includes(gpu) && unit.unbuilt.iter().any(|it| it.sass_fits(gpu))
        };
        let fails = judgement.fault.is_some() && judgement.verdict != Verdict::Unknown;
        if fails || record.units.iter().any(is_unbuilt) {
            return Needs::OtherCode;
        }
        let driver = judgement.runs().map(|run| run.needs).max(record.host_code_driver());
        driver.map_or(Needs::Nothing, Needs::Driver)
    }
}

/// The claims that go wherever the crate is linked.
pub(super) fn of_crate(file: &RecordFile) -> Result<Vec<Claim>> {
    let mut claims = on_runtimes(&file.record);
    claims.extend(on_gpus(&file.record));
    // lld prints only the first errors, and a C name tells the reader more than a mangled one.
    let mut symbols = Vec::from_iter(definitions(file)?);
    symbols.sort_by_key(|(symbol, _)| symbol.starts_with(['_', '?']));
    for (symbol, definition) in symbols {
        claims
            .push(Claim { sentence: two_definitions(&symbol), side: Side::Code(definition.code) });
    }
    Ok(claims)
}

fn on_gpus(record: &Record) -> Vec<Claim> {
    let (code, mut claims) = (CrateCode::new(record), Vec::new());
    for gpu in (30..=LAST_GPU).filter_map(Capability::from_number) {
        let sentence = match code.needs(gpu) {
            Needs::OtherCode => no_code(gpu),
            Needs::Driver(driver) => newer_driver(gpu, driver),
            Needs::Nothing => continue,
        };
        claims.push(Claim { sentence, side: Side::Crate });
    }
    claims
}

fn on_runtimes(record: &Record) -> Vec<Claim> {
    let mut claims = Vec::new();
    for &own in &record.runtimes {
        for release in releases() {
            claims.extend(wrong_runtime(release, own));
            for cudart in [Cudart::Static, Cudart::Shared] {
                let other = wrong_runtime(own.release, Runtime { release, cudart });
                claims.extend(other.map(|claim| Claim { side: Side::Crate, ..claim }));
            }
        }
    }
    claims.sort();
    claims.dedup();
    claims
}

/// The claims that go only into a package's own programs. `own` is the package's record. Its build
/// script has judged that code already, so no claim is made that would refuse it.
pub(super) fn of_application(required: &GpuList, own: &Record) -> Vec<Claim> {
    let (code, mut sentences) = (CrateCode::new(own), Vec::new());
    for &gpu in &required.gpus {
        let own = code.needs(gpu);
        if own != Needs::OtherCode {
            sentences.push(no_code(gpu));
        }
        if let Some(oldest) = Deployment::promised(gpu, required.min_driver).driver {
            let newer =
                releases().filter(|&driver| driver > oldest && own != Needs::Driver(driver));
            sentences.extend(newer.map(|driver| newer_driver(gpu, driver)));
        }
    }
    sentences.into_iter().map(|sentence| Claim { sentence, side: Side::Application }).collect()
}

/// Where a crate defines a symbol.
pub(super) struct Definition<'a> {
    pub unit: &'a str,
    pub code: u128,
}

/// The symbols of a crate's libraries that no other object may define. If the crate itself defines
/// a symbol twice, its build has already warned, and the first definition counts.
pub(super) fn definitions(file: &RecordFile) -> Result<BTreeMap<String, Definition<'_>>> {
    let mut symbols = BTreeMap::new();
    for (unit, path) in file.archives() {
        for (member, object) in Binary::open(&path)?.contents().flat_map(host_objects) {
            let (Some(&code), Some(object)) = (unit.objects.get(&member), object) else {
                continue;
            };
            // A glob can take in a test's `main`, which no Rust program links.
            for symbol in object.strong_symbols().filter(|symbol| symbol != b"main") {
                let symbol = String::from_utf8_lossy(symbol).into_owned();
                symbols.entry(symbol).or_insert(Definition { unit: &unit.name, code });
            }
        }
    }
    Ok(symbols)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::fingerprint;

    #[test]
    fn the_sentences_and_the_sides_never_change() {
        let record =
            Record::parse(include_str!("../../tests/data/version-2-program.record")).unwrap();
        let fixed = Runtime { release: CudaVersion::new(13, 0), cudart: Cudart::Static };
        let (gpu, newer) = (Capability::of(75), CudaVersion::new(13, 5));
        let mut claims = vec![
            Claim { sentence: no_code(gpu), side: Side::Crate },
            Claim { sentence: newer_driver(gpu, newer), side: Side::Application },
            Claim { sentence: two_definitions("?run@@YAXXZ"), side: Side::Code(1) },
        ];
        claims.extend(wrong_runtime(newer, fixed));
        claims.extend(wrong_runtime(newer, record.runtimes[0]));
        let text: String =
            claims.iter().map(|it| format!("{} {}\n", it.side, it.sentence)).collect();
        assert!(!text.contains(['@', '=', '"']), "{text}");
        assert_eq!(fingerprint(text.as_bytes()) as u32, 2151851769, "{text}");
    }
}
