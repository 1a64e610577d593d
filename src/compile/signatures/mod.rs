//! What Rust can call in a source, read from the compilers' own output.
//!
//! cicc writes each source as flat C, with every macro expanded and every template instantiated. That
//! gives a module's kernels and variables. cudafe++'s C++ gives a library's `extern "C"` functions.
//! Each item becomes one line, in the notation that docs/bindings.md describes.

mod declarations;
mod definitions;
mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use declarations::{Declared, Layout, Type, VOID, text};
use definitions::Types;
use memchr::memmem;

use super::host::registrations;
use super::host::text::{Tokens, ascii, earlier_mentions, is_name, stands_alone};
use crate::arch::{Arch, Signatures};
use crate::error::Result;
use crate::read::HostObject;
use crate::sys::files;

/// How the name of cicc's C ends.
pub(super) const DEVICE_CODE: &str = ".cudafe1.gpu";

type IsSystem<'a> = &'a dyn Fn(&str) -> bool;

/// A module's kernels and variables for one arch. cicc's stubs and PTX are beside `path`, which is its C.
pub(super) fn of_device_code(path: &Path, is_system: IsSystem<'_>) -> Result<Signatures> {
    let ptx_path = path.with_extension("").with_extension("ptx");
    let (code, ptx) = (files::read(path)?, files::read(&ptx_path)?);
    let stubs = ascii(&files::read(&path.with_extension("stub.c"))?);
    let (mut types, mut signatures) = (Types::new(&code, is_system), Signatures::default());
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
    let mut overloads = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (_, name, list) in &kernels {
        overloads.entry(name).or_default().insert(list);
    }
    for (symbol, name, list) in &kernels {
        let types = list
            .split(", ")
            .filter_map(|it| Some(names::path(&it.split_once(": ")?.1.replace("::", " "))));
        let suffix = if overloads[&**name].len() > 1 {
            format!("@{}", Vec::from_iter(types).join("_"))
        } else {
            String::new()
        };
        signatures.add(format!("kernel {name}{suffix}({list})"), *symbol, Some(arch));
    }
    Ok(with_types(signatures, types, Some(arch)))
}

fn with_types(mut signatures: Signatures, types: Types<'_>, arch: Option<Arch>) -> Signatures {
    for line in types.lines.into_values().chain([Signatures::READ.to_owned()]) {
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
    let symbol = text(
        tokens
            .by_ref()
            .take_while(|word| *word != b";")
            .skip_while(|word| *word != b"void")
            .nth(1)?,
    );
    let starts = tokens.eat(b"(").then(|| tokens.arguments())??;
    if tokens.peek() != b"{" || types.is_system(at) {
        return None;
    }
    let name = names::of_symbol(symbol);
    types.is_in_template = name.contains('<');
    let in_stub = host_types.get(symbol).and_then(|cast| stub_parameters(cast)).unwrap_or_default();
    let mut parameters = Vec::new();
    for (index, at) in starts.into_iter().enumerate() {
        let mut tokens = Tokens { text: types.code, at };
        if tokens.peek() == b")" || tokens.clone().take(2).eq([&b"void"[..], b")"]) {
            break;
        }
        let declared = types.declaration(&mut tokens);
        let (name, mut of) = declared.map_or((None, Type::unknown()), |it| (it.name, it.of));
        restore(types, &mut of, in_stub.get(index).copied().unwrap_or_default());
        if !of.rust.starts_with('*') && (of.layout.is_none() || types.lines.contains_key(&of.rust))
        {
            of = confirmed(types, of, layout_in(ptx, &format!("{symbol}_param_{index}")))?;
        }
        parameters.push(parameter(name, index, &of));
    }
    Some((symbol, name, parameters.join(", ")))
}

fn parameter(name: Option<String>, index: usize, of: &Type) -> String {
    // For a parameter without a name, or of a pack, cicc makes up one that differs between archs.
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

/// cicc's C writes some enums as integers, and `__int128` as `long long`. The stub has the real type.
fn restore(types: &mut Types<'_>, of: &mut Type, in_stub: &str) {
    let base = of.rust.rsplit(' ').next().unwrap_or_default().to_owned();
    let words = Vec::from_iter(Tokens { text: in_stub.as_bytes(), at: 0 }.map(text));
    let is_integer =
        base.starts_with(['i', 'u']) && base[1..].parse::<u8>().is_ok() || base.starts_with("c_");
    let tag = words
        .iter()
        .enumerate()
        .find(|&(at, word)| word.starts_with("_Z") || (at > 0 && words[at - 1] == "enum"));
    let real = match tag {
        _ if words.iter().any(|word| word.contains("int128")) => {
            Some(Type::scalar(if base.starts_with('u') { "u128" } else { "i128" }, 16))
        }
        Some((_, tag)) if is_integer => types.enum_of(tag, &base),
        _ => None,
    };
    match real {
        Some(real) if of.rust == base => *of = real,
        Some(real) => of.rust = of.rust[..of.rust.len() - base.len()].to_owned() + &real.rust,
        None => {}
    }
}

/// A type as it is if the PTX gives it the same size, and otherwise opaque bytes of the PTX's layout.
fn confirmed(types: &mut Types<'_>, of: Type, in_ptx: Option<Layout>) -> Option<Type> {
    match (of.layout, in_ptx) {
        (Some(own), Some(real)) if own.size == real.size => Some(of),
        (_, Some(real)) => Some(types.opaque(&of.rust, real)),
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

/// The symbol and the line of the variable that is declared at `at`, if it is the user's and can be written.
fn variable<'a>(types: &mut Types<'a>, at: usize, ptx: &[u8]) -> Option<(String, String)> {
    let mut tokens = Tokens { text: types.code, at };
    if tokens.clone().nth(1) == Some(b"const") || types.is_system(at) {
        return None;
    }
    // The types of a declaration that turns out to be something else must not be listed.
    let mut rest = tokens.clone().take_while(|word| !matches!(*word, b";" | b"="));
    if rest.any(|word| word == b"{" || word.starts_with(b"_ZZ") || word.starts_with(b"__T")) {
        return None;
    }
    types.is_in_template = false;
    let Declared { name: Some(symbol), of, .. } = types.declaration(&mut tokens)? else {
        return None;
    };
    matches!(tokens.peek(), b";" | b"=").then_some(())?;
    let of = confirmed(types, of, layout_in(ptx, &symbol))?;
    let line = format!("variable {}({})", names::of_symbol(&symbol), of.rust);
    Some((symbol, line))
}

/// The `extern "C"` functions that a library's object defines. `code` is cudafe++'s output.
pub(super) fn of_host_code(code: &[u8], object: &[u8], is_system: IsSystem<'_>) -> Signatures {
    let (mut types, mut signatures) = (Types::new(code, is_system), Signatures::default());
    for symbol in HostObject::parse(object).iter().flat_map(HostObject::strong_symbols) {
        if is_name(symbol) && !symbol.starts_with(b"_Z") && !symbol.starts_with(b"__") {
            let line = earlier_mentions(code, symbol, code.len())
                .find_map(|at| function(&mut types, at, symbol));
            line.into_iter().for_each(|line| signatures.add(line, text(symbol), None));
        }
    }
    with_types(signatures, types, None)
}

/// The line for the function whose name is at `at`, if that is its definition. A kernel has none there.
fn function(types: &mut Types<'_>, at: usize, name: &[u8]) -> Option<String> {
    let code = types.code;
    let mut tokens = Tokens { text: code, at: at + name.len() };
    let starts = tokens.eat(b"(").then(|| tokens.arguments())??;
    let is_definition =
        tokens.find(|word| !matches!(*word, b"noexcept" | b"throw" | b"(" | b")"))? == b"{";
    // The host's copy of a `__device__` function only exits.
    let is_for_device = tokens.take(3).eq([&b"int"[..], b"volatile", b"___"]);
    if !is_definition || is_for_device || types.is_system(at) {
        return None;
    }
    // The C calling convention depends on a struct's members, so opaque bytes cannot stand in for one.
    let is_passable = |of: &Type| of.layout.is_some() && !of.is_opaque;
    let mut signature = || {
        let mut parameters = Vec::new();
        for (index, &at) in starts.iter().enumerate() {
            let mut tokens = Tokens { text: code, at };
            if tokens.peek() == b")" || tokens.clone().take(2).eq([&b"void"[..], b")"]) {
                break;
            }
            let Declared { name, of, .. } = types.declaration(&mut tokens)?;
            parameters.push(parameter(name, index, &Some(of.decayed()).filter(is_passable)?));
        }
        let start =
            code[..at].iter().rposition(|byte| b";{}".contains(byte)).map_or(0, |it| it + 1);
        let mut head = Tokens { text: code, at: start };
        let is_void = head.clone().take_while(|word| *word != name).last() == Some(b"void");
        let result = match types.declaration(&mut head)?.of {
            of if is_void && of.rust == VOID => String::new(),
            of => format!(" -> {}", Some(of).filter(is_passable)?.rust),
        };
        Some(format!("({}){result}", parameters.join(", ")))
    };
    Some(format!("function {}{}", text(name), signature().unwrap_or("(?)".to_owned())))
}
