//! The names of a kernel, from its symbol, and which of them a user may write.
//!
//! Build scripts are not optimised, and CUTLASS gives them thousands of long symbols. So
//! [`source_name`] reads only the start of a symbol, and [`demangle`] is kept for when that is not enough.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use cpp_demangle::{DemangleOptions, Symbol};

use crate::arch::Callee;
use crate::sys::lock;

/// Substitutions let a short symbol stand for a name of exponential length.
const LONGEST_NAME: usize = 16 << 10;

/// How a user asks for kernels, in `require-kernels` or with `--kernel`.
#[derive(Clone, Debug)]
pub(crate) struct KernelPattern {
    pub text: String,
    /// `None` for a name with template arguments or parameters. In such a name, `*` and `[3]` are
    /// C++ and not wildcards.
    glob: Option<glob::Pattern>,
    /// A cache of the results for symbols that had to be demangled, since each symbol is matched
    /// once for every GPU.
    answers: Arc<Mutex<HashMap<String, bool>>>,
}

impl FromStr for KernelPattern {
    type Err = glob::PatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let glob = if text.contains(['<', '(']) { None } else { Some(glob::Pattern::new(text)?) };
        Ok(KernelPattern { text: text.to_owned(), glob, answers: Arc::default() })
    }
}

impl KernelPattern {
    /// Whether it matches the symbol or one of the kernel's names, with or without the namespaces.
    pub fn matches(&self, symbol: &str) -> bool {
        if let Some(glob) = &self.glob {
            let name = source_name(symbol);
            return [symbol, &name, unqualified(&name)].iter().any(|name| glob.matches(name));
        }
        *lock(&self.answers).entry(symbol.to_owned()).or_insert_with(|| {
            let wanted = comparable(&self.text);
            let function = unqualified(&wanted).split(['<', '(']).next().unwrap_or_default();
            symbol.contains(function)
                && names(symbol).iter().any(|name| *name == wanted || unqualified(name) == wanted)
        })
    }
}

/// Whether a launch in host code may launch the kernel that has this symbol.
pub(crate) fn may_call(callee: &Callee, symbol: &str) -> bool {
    match callee {
        Callee::Own(own) => own == symbol,
        Callee::Elsewhere(name) => {
            name == symbol || (symbol.contains(name) && name == unqualified(&source_name(symbol)))
        }
        Callee::Unknown => false,
    }
}

/// The kernel's names in their [`comparable`] form: `ns::gemm`, `ns::gemm<4>` and `ns::gemm<4>(float*)`.
fn names(symbol: &str) -> [String; 3] {
    let whole = comparable(&demangle(symbol));
    [source_name(symbol), without_parameters(&whole).to_owned(), whole]
}

/// The FNV-1a hashes of the kernel's [`names`]. The generated `has_kernel` hashes its argument in the
/// same way, because the names themselves would add megabytes to a program that uses CUTLASS.
pub(crate) fn signature_hashes(symbol: &str) -> [u64; 3] {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    names(symbol).map(|name| name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// A name without spaces or anonymous namespaces, which a user may write or leave out.
fn comparable(name: &str) -> String {
    name.replace(' ', "").replace("(anonymousnamespace)::", "")
}

/// `ns::gemm<ns::Tile>` gives `gemm<ns::Tile>`.
pub(crate) fn unqualified(name: &str) -> &str {
    let path = name.split(['<', '(']).next().unwrap_or_default();
    path.rfind("::").map_or(name, |at| &name[at + 2..])
}

/// `apply<(Op)1>(void(*)(int))` gives `apply<(Op)1>`.
fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    for (at, bracket) in name.rmatch_indices(['(', ')']) {
        depth += if bracket == ")" { 1 } else { -1 };
        if depth == 0 {
            return &name[..at];
        }
    }
    name
}

/// The kernel as C++, with its template arguments and without its parameters.
pub(crate) fn instance_name(symbol: &str) -> String {
    without_parameters(&demangle(symbol).replace("(anonymous namespace)::", "")).to_owned()
}

/// The kernel as C++, with its template arguments and parameters where they can be read.
pub(crate) fn demangle(symbol: &str) -> String {
    let (mangled, mut name) = (without_module(symbol), BoundedName(String::new()));
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    if mangled.starts_with("_Z")
        && let Ok(parsed) = Symbol::new(mangled)
        && parsed.structured_demangle(&mut name, &DemangleOptions::new().no_return_type()).is_ok()
    {
        return name.0;
    }
    source_name(symbol)
}

struct BoundedName(String);

impl fmt::Write for BoundedName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// With separate compilation, nvcc puts `__nv_static_` and a length-prefixed module name before a
/// static kernel's symbol.
fn without_module(symbol: &str) -> &str {
    let unprefixed = symbol.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.get(length.parse::<usize>().ok()?.checked_add(1)?..)
    });
    unprefixed.unwrap_or(symbol)
}

/// `_ZN2ns4gemmILi4EEEvPf` gives `ns::gemm`. An `extern "C"` symbol is its own name, and so is one
/// that is mangled in a way that we do not know.
pub(crate) fn source_name(symbol: &str) -> String {
    let symbol = without_module(symbol);
    let Some(mangled) = symbol.strip_prefix("_Z") else { return symbol.to_owned() };
    let (mut rest, is_nested) =
        mangled.strip_prefix('N').map_or((mangled, false), |rest| (rest, true));
    let mut parts = Vec::new();
    while let Some((part, tail)) = identifier(rest.strip_prefix('L').unwrap_or(rest)) {
        if !part.starts_with("_GLOBAL__N") && !part.starts_with("_INTERNAL_") {
            parts.push(part);
        }
        rest = if is_nested { tail } else { "" };
    }
    if parts.is_empty() { symbol.to_owned() } else { parts.join("::") }
}

/// Splits `4gemmPf` into `gemm` and `Pf`.
fn identifier(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(text: &str, symbol: &str) -> bool {
        text.parse::<KernelPattern>().unwrap().matches(symbol)
    }

    #[test]
    fn a_kernel_is_found_as_it_is_printed_and_by_each_shorter_form() {
        // Each case has a symbol, the names that match it, and the names that do not.
        let cases = [
            ("_Z5scaleIfEvPT_", "scale;sc*;scale<float>", "scale<double>;scale<float*>;scale<"),
            ("_Z4rowsPPfPA3_i", "rows(float**,int(*)[3])", "rows(float*);rows(float**)"),
            (
                "_ZN1a1kINS_1TIiEELi4EEEvv",
                "a::k<a::T<int>, 4>;k<a::T<int>,4>()",
                "b::k<a::T<int>,4>",
            ),
            ("_Z1kIL2Op1EEvPFviE", "k<(Op)1>", "k<;k<(Op)2>"),
            ("_ZN12_GLOBAL__N_14fillIiEEvv", "fill<int>;(anonymous namespace)::fill", "fill<char>"),
            ("__nv_static_5__k_cu__Z6hiddenIiEvPT_", "hidden<int>(int*)", "hidden<char>"),
            ("f", "f", "float;f()"),
        ];
        for (symbol, right, wrong) in cases {
            for name in right.split(';').chain([&*demangle(symbol)]) {
                assert!(matches(name, symbol), "{name}");
            }
            for name in wrong.split(';') {
                assert!(!matches(name, symbol), "{name}");
            }
        }
    }

    #[test]
    fn names_lose_their_parameters_and_keep_their_namespaces() {
        let cases = [
            ("affine_f32", "affine_f32"),
            ("_Z5saxpyifPfS_", "saxpy"),
            ("_Z4take6Params", "take"),
            ("_ZL6hiddenPi", "hidden"),
            ("_Z4gemmILi4EEvPf", "gemm"),
            ("_ZN2ns5inner4gemmI6__halfEEvPT_", "ns::inner::gemm"),
            ("_ZN31_GLOBAL__N__1f2e3d4c_4_k_cu_abc4fillEPi", "fill"),
            ("__nv_static_20__1f2e3d4c_4_k_cu_abc__Z6hiddenPi", "hidden"),
            ("_Z99short", "_Z99short"),
        ];
        for (symbol, name) in cases {
            assert_eq!(source_name(symbol), name);
        }
    }
}
