//! Host code that links, and then launches the wrong kernel or none.

use std::collections::{BTreeMap, BTreeSet};

use crate::arch::{Capability, FileFacts, describe_gpu};
use crate::coverage::{Deployment, Scope, source_name};
use crate::error::{Code, Error, Result, listed};
use crate::read::{Binary, HostObject, Symbol, host_objects};
use crate::record::{self, UnitRecord};

/// A unit that is an archive.
pub(crate) struct Library<'a> {
    /// How messages name it.
    pub name: String,
    pub record: &'a UnitRecord,
    pub binary: &'a Binary,
}

impl Library<'_> {
    fn objects(&self) -> impl Iterator<Item = (String, Option<HostObject<'_>>)> {
        self.binary.contents().flat_map(host_objects)
    }

    fn runs_on(&self, gpu: Capability) -> bool {
        let program = record::program_of_containers([(&*self.record.containers, &Scope::Every)]);
        program.judge(Deployment::new(gpu, None)).runs().is_some()
    }

    /// The inline functions, templates and tables that lead to one of the library's own kernels,
    /// each with the length of the chain of references to the kernel.
    fn weak_launchers(&self) -> Result<BTreeMap<String, usize>> {
        let mut launchers = BTreeMap::new();
        let mut kernels = BTreeSet::new();
        for container in self.binary.containers()? {
            for image in 0..container.images().len() {
                kernels.extend(
                    container.open(image)?.image.symbols().map(|symbol| symbol.as_bytes().to_vec()),
                );
            }
        }
        for object in self.objects().filter_map(|(_, object)| object) {
            let mut callers: BTreeMap<Symbol, Vec<Symbol>> = BTreeMap::new();
            for (from, to) in object.references() {
                callers.entry(to).or_default().push(from);
            }
            // A kernel's host stub has the kernel's symbol. If the stub has been inlined, its call
            // of `__cudaPopCallConfiguration` still shows where it is.
            let is_stub = |it: &&Symbol| {
                kernels.contains(it.name) || it.name == b"__cudaPopCallConfiguration"
            };
            let mut reached: Vec<(Symbol, usize)> =
                callers.keys().filter(is_stub).map(|&it| (it, 0)).collect();
            while let Some((function, calls)) = reached.pop() {
                if function.is_weak {
                    launchers
                        .entry(String::from_utf8_lossy(function.name).into_owned())
                        .or_insert(calls);
                }
                reached.extend(
                    callers.remove(&function).into_iter().flatten().map(|it| (it, calls + 1)),
                );
            }
        }
        Ok(launchers)
    }
}

/// The error for two libraries that share a launcher, where one is meant for a GPU of `gpus` on which
/// the other does not run. The linker keeps one copy, which launches its own library's kernel.
pub(crate) fn shared_launcher(
    one: &Library<'_>,
    other: &Library<'_>,
    gpus: &[Capability],
) -> Result<Option<Error>> {
    let gap = |wide: &Library<'_>, narrow: &Library<'_>| {
        let is_gap = |gpu: &&Capability| {
            wide.record.scope.includes(**gpu) && wide.runs_on(**gpu) && !narrow.runs_on(**gpu)
        };
        gpus.iter().find(is_gap).map(|&gpu| (gpu, narrow.name.clone()))
    };
    let Some((gpu, narrow)) = gap(one, other).or_else(|| gap(other, one)) else { return Ok(None) };
    let (mut shared, others) = (one.weak_launchers()?, other.weak_launchers()?);
    shared.retain(|symbol, _| others.contains_key(symbol));
    // Name the launcher that is furthest from the kernel, which is the one that the user wrote.
    let is_users = |symbol: &String| !symbol.contains("__device_stub_");
    let Some((symbol, _)) = shared.iter().max_by_key(|(symbol, calls)| (is_users(symbol), **calls))
    else {
        return Ok(None);
    };
    let what = format!(
        "{} and {} share the launcher `{}`, but are built for different GPUs",
        one.name,
        other.name,
        host_name(symbol)
    );
    Ok(Some(Error::new(Code::CoverageGap, what)
        .note(format!("the linker keeps one copy of `{symbol}`; the copy from {narrow} gives error 209 on GPU {}", describe_gpu(gpu)))
        .help("make the launcher and its kernel `static`, or put both in an anonymous namespace")))
}

/// The error for an object that launches an instance of a kernel template which was never registered.
pub(crate) fn unregistered_launches(source: &str, facts: &FileFacts) -> Option<Error> {
    let kernels = &facts.host.unregistered_launches;
    (!kernels.is_empty()).then(|| {
        let kernels = listed(kernels.iter().map(|name| format!("`{name}`")), "and");
        Error::new(Code::KernelMissing, format!("`{source}` launches an instance of {kernels} that is never registered"))
            .note("nvcc registers only the instances that it sees while it compiles for the highest arch; any other gives error 98 on every GPU")
            .help("make the launch and its template arguments independent of `__CUDA_ARCH__`")
    })
}

/// A warning for each pair of sources that define the same symbol. For archives the linker gives no
/// error, and takes whichever definition it meets first. An object whose symbols cannot be read
/// gets a warning too. `source_of` gives the source for a library's name and an archive member.
pub(crate) fn duplicate_symbols(
    libraries: &[Library<'_>],
    source_of: impl Fn(&str, &str) -> Option<String>,
) -> Vec<String> {
    let (mut definers, mut pairs) = (BTreeMap::<&[u8], String>::new(), BTreeMap::new());
    let mut warnings = Vec::new();
    for library in libraries {
        for (member, object) in library.objects() {
            let Some(source) = source_of(&library.record.name, &member) else { continue };
            let source = format!("`{source}` of {}", library.name);
            let Some(object) = object else {
                warnings.push(format!(
                    "{source} was not checked for shared launchers or duplicate symbols, because its object is neither ELF nor COFF; turn off link-time optimisation of its host code"
                ));
                continue;
            };
            for symbol in object.strong_symbols() {
                let first = definers.entry(symbol).or_insert_with(|| source.clone());
                if *first != source {
                    pairs.entry((first.clone(), source.clone())).or_insert(symbol);
                }
            }
        }
    }
    let warning = |((first, second), symbol): ((String, String), &[u8])| {
        let name = host_name(&String::from_utf8_lossy(symbol));
        format!(
            "{first} and {second} both define `{name}`, and the linker may take either; `exclude` one, or rename it"
        )
    };
    warnings.extend(pairs.into_iter().map(warning));
    warnings
}

/// A host symbol's name in the source. MSVC writes `?name@…`, or `??$name@…` for a template.
fn host_name(symbol: &str) -> String {
    let mangled = symbol.strip_prefix("??$").or(symbol.strip_prefix('?'));
    match mangled.and_then(|rest| rest.split_once('@')) {
        Some((name, _)) if !name.starts_with('?') => name.to_owned(),
        // A static variable within a function is known by that function's name.
        _ => source_name(&symbol.replacen("_ZZ", "_Z", 1)),
    }
}
