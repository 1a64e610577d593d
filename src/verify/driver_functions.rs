//! Finding the driver's functions that host code calls, each with the oldest driver that has it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::records::embedded_records;
use super::{Expectation, UnitFile, nvidia};
use crate::arch::DriverFunction;
use crate::coverage::is_driver_library;
use crate::error::Result;
use crate::read::{Binary, Binding, HostObject, host_objects};
use crate::toolkit::DriverTypedefs;

/// The symbols of a file that are named like driver functions, as undefined and defined ones.
#[derive(Default)]
struct Symbols {
    /// Each undefined symbol, with the first archive member that uses it if the file is an archive.
    undefined: BTreeMap<String, Option<String>>,
    defined: BTreeSet<String>,
}

impl Symbols {
    /// Reads an archive or an object.
    fn of_objects(binary: &Binary) -> Self {
        let mut symbols = Symbols::default();
        let named = |symbol: &[u8]| {
            // MSVC calls a function of a DLL through a pointer with this prefix.
            let symbol = str::from_utf8(symbol).ok()?.trim_start_matches("__imp_");
            DriverFunction::is_named(symbol).then(|| symbol.to_owned())
        };
        for bytes in binary.contents() {
            let members = host_objects(bytes).map(|(member, object)| (Some(member), object));
            for (member, object) in members.chain([(None, HostObject::parse(bytes))]) {
                for (symbol, is_defined) in object.iter().flat_map(HostObject::linked_symbols) {
                    match named(symbol) {
                        Some(symbol) if is_defined => _ = symbols.defined.insert(symbol),
                        Some(symbol) => {
                            _ = symbols.undefined.entry(symbol).or_insert(member.clone())
                        }
                        None => {}
                    }
                }
            }
        }
        symbols
    }
}

/// The calls of each of a build's files. A function that one of the files defines is not the driver's.
pub(super) fn of_build(
    files: &[&UnitFile],
    read_typedefs: impl FnOnce() -> DriverTypedefs,
) -> Result<Vec<Vec<DriverFunction>>> {
    let (mut all, typedefs) = (Vec::new(), LazyCell::new(read_typedefs));
    for UnitFile { binary, .. } in files {
        all.push(match binary.host()?.is_linked {
            false => Symbols::of_objects(binary),
            true => {
                let imports = binary.imports(DriverFunction::is_named)?.into_keys();
                Symbols { undefined: imports.map(|it| (it, None)).collect(), ..Symbols::default() }
            }
        });
    }
    let calls = |(file, symbols): (&&UnitFile, &Symbols)| {
        let mut calls = Vec::new();
        for (symbol, member) in &symbols.undefined {
            let needs =
                typedefs.first_driver(symbol).or(DriverFunction::first_known_driver(symbol));
            if let Some(needs) = needs
                && !all.iter().any(|other| other.defined.contains(symbol))
            {
                let source = file.sources.iter().find(|source| source.member == *member);
                let caller = source.map(|it| &it.name).or(member.as_ref()).unwrap_or(&file.path);
                calls.push(DriverFunction {
                    needs,
                    symbol: symbol.clone(),
                    caller: caller.clone(),
                });
            }
        }
        calls
    };
    Ok(files.iter().zip(&all).map(calls).collect())
}

/// The calls of driver functions that are left in a linked file.
///
/// A call counts if a build record names it, or if the file does not load without the function.
/// Lazily bound calls in other code do not count, because that code may check the driver's version
/// first.
pub(super) fn of_file(
    binary: &Binary,
    expected: &Expectation,
    has_containers: bool,
) -> Vec<DriverFunction> {
    // Packed programs and separate debug files have tables that cannot be read, and are not damaged.
    let host = binary.host().unwrap_or_default();
    let recorded = LazyCell::new(|| match &expected.package {
        Some(_) => expected.driver_functions.clone(),
        None => in_embedded_records(binary),
    });
    let mut imports = binary.imports(DriverFunction::is_named).unwrap_or_default();
    if host.is_windows && imports.is_empty() && (has_containers || expected.package.is_some()) {
        // The cuda.lib of CUDA 13 looks its functions up as the program runs, and so leaves no import.
        return in_embedded_records(binary);
    } else if !host.is_linked && !expected.driver_functions.is_empty() {
        let Symbols { mut undefined, defined } = Symbols::of_objects(binary);
        undefined.retain(|symbol, _| !defined.contains(symbol));
        imports.extend(undefined.into_keys().map(|symbol| (symbol, Binding::AtFirstCall)));
    }
    let links_driver = host.needed.iter().any(|name| is_driver_library(name));
    let call = |(symbol, binding): (String, Binding)| {
        if let Some(call) = recorded.iter().find(|call| call.symbol == symbol) {
            return Some(call.clone());
        }
        let needs = DriverFunction::first_known_driver(&symbol)?;
        let call = DriverFunction { needs, symbol, caller: "the file".to_owned() };
        (links_driver && binding == Binding::AtLoad).then_some(call)
    };
    imports.into_iter().filter_map(call).collect()
}

fn in_embedded_records(binary: &Binary) -> Vec<DriverFunction> {
    // NVIDIA's libraries have no records, and searching such large files would waste time.
    if nvidia::whole_library(binary).is_some() {
        return Vec::new();
    }
    embedded_records(binary).iter().flat_map(|record| record.named_driver_functions()).collect()
}
