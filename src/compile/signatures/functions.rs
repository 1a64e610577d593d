//! The `extern "C"` functions of a library's source, from cudafe++'s C++.
//!
//! That text is not simplified as cicc's is, so the host compiler is asked to confirm each struct and
//! enum that took more than keywords and literals to read.

use std::collections::BTreeMap;
use std::path::Path;

use super::declarations::{Declared, Type, VOID, text};
use super::definitions::Types;
use super::{IsSystem, parameter, with_types};
use crate::arch::Signatures;
use crate::compile::host::Recompile;
use crate::compile::host::text::{Tokens, earlier_mentions, is_name};
use crate::error::Result;
use crate::read::HostObject;
use crate::sys::files;

const CONFIRM_FLAGS: &[&str] =
    if cfg!(windows) { &[] } else { &["-fsyntax-only", "-fno-access-control", "-w"] };

/// The functions that `object` defines. `path` is the code that it was compiled from.
pub(in crate::compile) fn of_host_code(
    path: &Path,
    object: &[u8],
    is_system: IsSystem<'_>,
    recompile: &Recompile<'_>,
) -> Result<Signatures> {
    let code = files::read(path)?;
    let read = |is_refuted| {
        let (mut types, mut signatures) = (Types::new(&code, is_system), Signatures::default());
        types.is_refuted = is_refuted;
        for symbol in HostObject::parse(object).iter().flat_map(HostObject::strong_symbols) {
            if is_name(symbol) && !symbol.starts_with(b"_Z") && !symbol.starts_with(b"__") {
                let line = function(&mut types, symbol);
                line.into_iter().for_each(|line| signatures.add(line, text(symbol), None));
            }
        }
        (with_types(signatures, &types, None), types)
    };
    let (signatures, types) = read(false);
    let claims = String::from_iter(signatures.items().filter_map(|(line, _)| claims(line, &types)));
    if claims.is_empty() {
        return Ok(signatures);
    }
    files::write(path, &[&code, claims.as_bytes()].concat())?;
    let is_confirmed = recompile(CONFIRM_FLAGS)?.is_ok();
    files::write(path, &code)?;
    Ok(if is_confirmed { signatures } else { read(true).0 })
}

/// The `static_assert`s that check the signature line of a doubted struct or enum.
fn claims(line: &str, types: &Types<'_>) -> Option<String> {
    let (name, rest) =
        line.split_once(' ').filter(|(kind, _)| *kind != "function")?.1.split_once('(')?;
    let ((layout, in_source), members) = (types.doubted.get(name)?, rest.split_once(')')?.1);
    let members =
        members.strip_prefix(" { ").unwrap_or_default().trim_end_matches(" }").split(", ");
    let mut claims = vec![format!(
        "sizeof({in_source}) == {} && alignof({in_source}) == {}",
        layout.size, layout.align
    )];
    for member in members {
        if let Some((value, number)) = member.split_once(" = ") {
            let (number, unused) =
                (number.parse::<i128>().ok()? as u64, 64_u32.saturating_sub(layout.size * 8));
            claims.push(format!(
                "((unsigned long long)::{name}::{value} ^ {number}ULL) << {unused} == 0"
            ));
        } else if let Some(((field, _), (_, offset))) =
            member.split_once(": ").zip(member.split_once(" @"))
        {
            // MSVC has no `-fno-access-control`, so `offsetof` would fail there on a private
            // member.
            if !cfg!(windows) && !field.starts_with("anonymous") {
                claims.push(format!("__builtin_offsetof({in_source}, {field}) == {offset}"));
            }
        }
    }
    Some(claims.iter().map(|claim| format!("\nstatic_assert({claim}, \"\");\n")).collect())
}

/// The signature line for a symbol, if the user defined it as a function. Kernels have no
/// definition in this text, so they get none.
fn function(types: &mut Types<'_>, name: &[u8]) -> Option<String> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for at in earlier_mentions(types.code, name, types.code.len()) {
        // C++ overloads may share the name, so prefer a definition that says `extern "C"`. A
        // definition need not say so if an earlier declaration did.
        if let Some(is_c) = definition(types, at, name) {
            found.entry(is_c).or_default().push(at);
        }
    }
    let signature = match found.pop_last()?.1[..] {
        [at] => signature(types, at, name),
        _ => None,
    };
    Some(format!("function {}{}", text(name), signature.unwrap_or("(?)".to_owned())))
}

/// Whether the function that is defined at `at` is `extern "C"`. `None` if `at` is not the
/// definition of one of the user's exported host functions.
fn definition(types: &Types<'_>, at: usize, name: &[u8]) -> Option<bool> {
    let mut tokens = Tokens { text: types.code, at: at + name.len() };
    tokens.eat(b"(").then(|| tokens.arguments())??;
    let has_body = tokens.find(|word| matches!(*word, b"{" | b";" | b"="))? == b"{";
    // Skip the placeholder body that cudafe++ gives a `__device__` function in host code.
    let is_for_device = tokens.take(3).eq([&b"int"[..], b"volatile", b"___"]);
    if !has_body || is_for_device || types.is_system(at) {
        return None;
    }
    let head = Tokens { text: &types.code[..at], ..types.scopes.statement(at) };
    let is_private = head.clone().any(|word| matches!(word, b"static" | b"template"));
    let is_in_block = types.scopes.is_in_c_block(at).filter(|_| !is_private)?;
    Some(is_in_block || head.clone().any(|word| word == b"\"C\""))
}

/// The parameters and the result of the function whose name is at `at`.
fn signature(types: &mut Types<'_>, at: usize, name: &[u8]) -> Option<String> {
    // The C calling convention depends on a struct's members, so opaque bytes cannot stand in for one.
    let is_passable = |of: &Type| of.layout.is_some() && !of.is_opaque;
    let mut tokens = Tokens { text: types.code, at: at + name.len() };
    let (starts, mut parameters) = (tokens.next().and_then(|_| tokens.arguments())?, Vec::new());
    for (index, declared) in types.parameters(&starts).into_iter().enumerate() {
        let Declared { name, of, .. } = declared?;
        parameters.push(parameter(name, index, &Some(of.decayed()).filter(is_passable)?));
    }
    if tokens.find(|word| matches!(*word, b"{" | b"->"))? == b"{" {
        tokens = types.scopes.statement(at);
    }
    let mut words = tokens.clone().take_while(|word| *word != name && *word != b"{");
    let result = match types.declaration(&mut tokens)?.of {
        of if of.rust == VOID
            && words.any(|word| word == b"void")
            && !words.any(|word| word == b"*") =>
        {
            String::new()
        }
        of => format!(" -> {}", Some(of).filter(is_passable)?.rust),
    };
    Some(format!("({}){result}", parameters.join(", ")))
}
