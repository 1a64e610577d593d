//! What Rust can call in a source, read from the compilers' own output.
//!
//! cicc writes each source as flat C, with every macro expanded and every template instantiated. That
//! gives a module's kernels and variables. cudafe++'s C++ gives a library's `extern "C"` functions.
//! Each item becomes one line, in the notation that docs/formats.md describes.

mod constants;
mod declarations;
mod definitions;
mod functions;
mod names;
mod records;
mod restore;
mod scopes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use declarations::{Layout, Type, text};
use definitions::Types;
pub(super) use functions::of_host_code;
use memchr::memmem;

use super::host::registrations;
use super::host::text::{Tokens, ascii, stands_alone};
use crate::arch::{Arch, Signatures};
use crate::coverage::instance_name;
use crate::error::Result;
use crate::sys::files;

/// The suffix of the C file that cicc writes.
pub(super) const DEVICE_CODE: &str = ".cudafe1.gpu";

type IsSystem<'a> = &'a dyn Fn(&str) -> bool;

/// A module's kernels and variables for one arch. `path` is cicc's C file. cicc's input, stubs and
/// PTX must be in the same folder.
pub(super) fn of_device_code(path: &Path, is_system: IsSystem<'_>) -> Result<Signatures> {
    let ptx_path = path.with_extension("").with_extension("ptx");
    let (code, ptx) = (files::read(path)?, files::read(&ptx_path)?);
    let stubs = ascii(&files::read(&path.with_extension("stub.c"))?);
    let source = files::read(&ptx_path.with_extension("cpp1.ii"))?;
    let (mut types, mut signatures) = (Types::new(&code, is_system), Signatures::default());
    types.source = Some(Box::new(Types::new(&source, is_system)));
    let Some(arch) = target(&ptx) else { return Ok(signatures) };
    let host_types =
        BTreeMap::from_iter(registrations(&stubs).map(|(cast, symbol)| (symbol, cast)));
    let mut kernels = Vec::new();
    for at in memmem::find_iter(&code, "__var_used__") {
        let start = memchr::memrchr(b'\n', &code[..at]).map_or(0, |newline| newline + 1);
        let has = |word: &str| memmem::find(&code[start..at], word.as_bytes()).is_some();
        if has("__global__") {
            kernels.extend(kernel(&mut types, at, &host_types, &ptx));
        } else if has("static") && (has("__device__") || has("__constant__")) && !has("__shared__")
        {
            let line = variable(&mut types, at, &ptx);
            line.into_iter().for_each(|(symbol, line)| signatures.add(line, symbol, Some(arch)));
        }
    }
    kernels.sort();
    let mut overloads = BTreeMap::<String, BTreeSet<&str>>::new();
    for (symbol, _, list) in &kernels {
        overloads.entry(instance_name(symbol)).or_default().insert(list);
    }
    let mut counts = BTreeMap::<String, usize>::new();
    for (symbol, name, list) in &kernels {
        let mut name = name.clone();
        if overloads[&instance_name(symbol)].len() > 1 {
            let types = list.split(", ").filter_map(|it| Some(it.split_once(": ")?.1));
            name +=
                &format!("@{}", names::path(&Vec::from_iter(types).join(" ").replace("::", " ")));
        }
        // Types that differ in C++ can be one in Rust, as `long` and `long long` are.
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            name += &format!("@{count}");
        }
        signatures.add(format!("kernel {name}({list})"), *symbol, Some(arch));
    }
    Ok(with_types(signatures, &types, Some(arch)))
}

fn with_types(mut signatures: Signatures, types: &Types<'_>, arch: Option<Arch>) -> Signatures {
    let lines = types.lines_for(signatures.items().map(|(line, _)| line));
    for line in Vec::from_iter(lines.into_iter().chain([Signatures::READ]).map(str::to_owned)) {
        signatures.add(line, "-", arch);
    }
    signatures
}

fn target(ptx: &[u8]) -> Option<Arch> {
    let at = memmem::find(ptx, b".target sm_")? + ".target sm_".len();
    Arch::from_name(text(Tokens { text: ptx, at }.next()?))
}

/// The symbol, the name and the parameters of the kernel that is defined at `at`, if it is the user's.
fn kernel<'a>(
    types: &mut Types<'a>,
    at: usize,
    host_types: &BTreeMap<&str, &str>,
    ptx: &[u8],
) -> Option<(&'a str, String, String)> {
    let mut tokens = Tokens { text: types.code, at };
    // Attributes come before the name, and the result may be an alias of `void`.
    let (symbol, starts) = loop {
        let word = tokens.next().filter(|word| !matches!(*word, b";" | b"{"))?;
        if tokens.eat(b"(") {
            let starts = tokens.arguments()?;
            if tokens.peek() == b"{" {
                break (text(word), starts);
            }
        }
    };
    if types.is_system(at) {
        return None;
    }
    let name = names::of_symbol(symbol);
    types.is_in_template = name.contains('<');
    let in_stub = host_types.get(symbol).and_then(|cast| stub_parameters(cast)).unwrap_or_default();
    let mut parameters = Vec::new();
    for (index, declared) in types.parameters(&starts).into_iter().enumerate() {
        let (name, of) = declared.map_or((None, Type::unknown()), |it| (it.name, it.of));
        let mut of = types.restored_parameter(in_stub.get(index).copied().unwrap_or_default(), of);
        if !of.rust.starts_with('*') && (of.layout.is_none() || types.lines.contains_key(&of.rust))
        {
            of = confirmed(types, of, layout_in(ptx, &format!("{symbol}_param_{index}")))?;
        }
        parameters.push(parameter(name, index, &of));
    }
    Some((symbol, name, parameters.join(", ")))
}

fn parameter(name: Option<String>, index: usize, of: &Type) -> String {
    // cicc invents names for unnamed parameters and for parameter packs, and those names differ
    // between archs.
    let is_made_up = |name: &str| {
        name.strip_prefix("__")
            .is_some_and(|it| it.trim_start_matches('T').starts_with(|c: char| c.is_ascii_digit()))
    };
    let name = name.filter(|name| !is_made_up(name)).unwrap_or(format!("arg{index}"));
    format!("{}: {}", names::path(&name), of.rust)
}

/// The text of each parameter in `((void (*)(int *, enum Mode))k)`.
fn stub_parameters(cast: &str) -> Option<Vec<&str>> {
    let mut tokens = Tokens { text: cast.as_bytes(), at: cast.find("*)(")? + "*)(".len() };
    let starts = tokens.arguments()?;
    let ends = starts[1..].iter().chain([&tokens.at]);
    Some(starts.iter().zip(ends).map(|(&start, &end)| &cast[start..end - 1]).collect())
}

/// Checks a type against the PTX. If the sizes differ, the type becomes opaque bytes with the PTX's
/// layout.
fn confirmed(types: &mut Types<'_>, of: Type, in_ptx: Option<Layout>) -> Option<Type> {
    match (of.layout, in_ptx) {
        (Some(own), Some(real)) if own.size == real.size => Some(of),
        (_, Some(real)) => Some(types.opaque(&of.rust, Some(real))),
        (own, None) => own.map(|_| of),
    }
}

/// The layout in a declaration such as `.param .align 8 .b8 NAME[24]` or `.param .f64 NAME`.
fn layout_in(ptx: &[u8], name: &str) -> Option<Layout> {
    let at = memmem::find_iter(ptx, name).find(|&at| stands_alone(ptx, at, name.as_bytes()))?;
    let line = text(ptx[..at].rsplit(|&byte| byte == b'\n').next()?);
    let words = Vec::from_iter(line.split_whitespace());
    let element = words.last()?.get(2..)?.parse::<u32>().ok()? / 8;
    let mut rest = Tokens { text: ptx, at: at + name.len() };
    let count = if rest.eat(b"[") { text(rest.next()?).parse().ok()? } else { 1 };
    let align = words.iter().skip_while(|word| **word != ".align").nth(1);
    Some(Layout {
        size: element.checked_mul(count)?,
        align: align.map_or(Some(element), |it| it.parse().ok())?,
    })
}

/// The symbol and the signature line of the variable that is declared at `at`, if the user defined
/// it and it is not `const`.
fn variable<'a>(types: &mut Types<'a>, at: usize, ptx: &[u8]) -> Option<(String, String)> {
    let mut tokens = Tokens { text: types.code, at };
    // cicc has variables of its own, and one for each `static` in a function.
    let mut rest = tokens.clone().take_while(|word| !matches!(*word, b";" | b"="));
    if rest.any(|word| word == b"{" || word.starts_with(b"_ZZ") || word.starts_with(b"__T"))
        || types.is_system(at)
    {
        return None;
    }
    types.is_in_template = false;
    let mut base = types.specifiers(&mut tokens)?;
    let symbol = types.declarator(&mut tokens.clone(), &base)?.name?;
    let name = names::of_symbol(&symbol);
    if let Some(unnamed) = types.unnamed(at, &names::path(&format!("{name}_type"))) {
        base.of = Type { is_const: base.of.is_const, ..unnamed };
    }
    let of = types.declarator(&mut tokens, &base)?.of;
    (matches!(tokens.peek(), b";" | b"=") && !of.is_const).then_some(())?;
    let of = types.restored(&name, of);
    let line = format!("variable {name}({})", confirmed(types, of, layout_in(ptx, &symbol))?.rust);
    Some((symbol, line))
}
