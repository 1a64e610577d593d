//! C++ names in a form that is the same with every toolkit and on every platform.

use super::declarations::text;
use crate::compile::host::text::Tokens;
use crate::coverage::{demangle, instance_name};

/// The typedefs whose sizes are fixed, and CUDA's scalar types, as Rust names them.
const FIXED: [(&str, &str, u32); 26] = [
    ("int8_t", "i8", 1),
    ("uint8_t", "u8", 1),
    ("int16_t", "i16", 2),
    ("uint16_t", "u16", 2),
    ("int32_t", "i32", 4),
    ("uint32_t", "u32", 4),
    ("int64_t", "i64", 8),
    ("uint64_t", "u64", 8),
    ("size_t", "usize", 8),
    ("uintptr_t", "usize", 8),
    ("ssize_t", "isize", 8),
    ("ptrdiff_t", "isize", 8),
    ("intptr_t", "isize", 8),
    ("__int128_t", "i128", 16),
    ("__uint128_t", "u128", 16),
    ("bool", "bool", 1),
    ("__nv_bool", "bool", 1),
    ("_Bool", "bool", 1),
    ("char16_t", "u16", 2),
    ("char32_t", "u32", 4),
    ("float", "f32", 4),
    ("double", "f64", 8),
    ("__half", "f16", 2),
    ("__nv_bfloat16", "bf16", 2),
    ("__nv_fp8_e4m3", "f8e4m3", 1),
    ("__nv_fp8_e5m2", "f8e5m2", 1),
];

/// The keywords that make up an integer type.
pub(super) const INTEGER_WORDS: [&str; 8] =
    ["signed", "unsigned", "char", "short", "int", "long", "__int64", "__int128"];

/// The size of `long` in the code that this build makes.
pub(super) const LONG: u32 = if cfg!(windows) { 4 } else { 8 };

/// The Rust name and the size of a scalar type that has one word.
pub(super) fn fixed(name: &str) -> Option<(&'static str, u32)> {
    let name = name.strip_prefix("std::").unwrap_or(name);
    FIXED.iter().find(|(known, ..)| *known == name).map(|&(_, rust, size)| (rust, size))
}

/// The Rust name and the size of an integer type. With `by_size`, a `long` is named by its size and
/// not `c_long`. That is for template instances, where typedefs are lost and a `long` was most
/// likely written as `int64_t`.
pub(super) fn integer(words: &[&str], by_size: bool) -> (String, u32) {
    let has = |word| words.contains(&word);
    let (is_unsigned, longs) = (has("unsigned"), words.iter().filter(|it| **it == "long").count());
    let size = match longs {
        _ if has("__int128") => 16,
        _ if has("__int64") => 8,
        _ if has("char") => 1,
        _ if has("short") => 2,
        0 => 4,
        1 => LONG,
        _ => 8,
    };
    let name = match (longs, is_unsigned) {
        (1, false) if !by_size => "c_long".to_owned(),
        (1, true) if !by_size => "c_ulong".to_owned(),
        _ if words == ["char"] => "c_char".to_owned(),
        _ => format!("{}{}", if is_unsigned { 'u' } else { 'i' }, size * 8),
    };
    (name, size)
}

/// Whether this is the Rust name of an integer or a float.
pub(super) fn is_number(name: &str) -> bool {
    let has_bits = |bits| matches!(bits, "8" | "16" | "32" | "64" | "128");
    matches!(name, "c_char" | "c_long" | "c_ulong" | "f16" | "f32" | "f64")
        || name.strip_prefix(['i', 'u']).is_some_and(has_bits)
}

/// The path of the class that declares a member of `outer`, and the member's name. cicc names a
/// base class `__b_4Base`, or else flattens the base and puts that prefix on each of its members.
pub(super) fn of_member(outer: &str, name: &str) -> (String, String) {
    let Some(mangled) = name.strip_prefix("__b_") else {
        return (outer.to_owned(), name.to_owned());
    };
    let mut rest = mangled;
    while !rest.is_empty() && !rest.starts_with('_') {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let word = rest[..digits].parse().map_or(1, |len: usize| len.saturating_add(digits));
        rest = rest.get(word..).unwrap_or_default();
    }
    let base = of_tag(&format!("_Z{}", &mangled[..mangled.len() - rest.len()]));
    match rest.strip_prefix('_') {
        Some(member) => of_member(&base, member),
        None => (outer.to_owned(), "base".to_owned()),
    }
}

/// The name of a template instance that is written in C++: `Box_int` for `ns::Box< int>`.
pub(super) fn of_instance(written: &[u8]) -> String {
    let words = Vec::from_iter(Tokens { text: written, at: 0 }.map(text));
    let is_shown = |&(at, word): &(usize, &&str)| *word != "::" && words.get(at + 1) != Some(&"::");
    path(&Vec::from_iter(words.iter().enumerate().filter(is_shown).map(|it| *it.1)).join(" "))
}

/// A kernel's or a variable's name, such as `ns::scale<f32, 4>`.
pub(super) fn of_symbol(symbol: &str) -> String {
    let name = instance_name(symbol);
    match name.split_once('<').filter(|_| name.ends_with('>')) {
        Some((template, rest)) => {
            format!("{}<{}>", path(template), arguments(&rest[..rest.len() - 1]).join(", "))
        }
        None => path(&name),
    }
}

/// A type's name from its tag in cicc's C, such as `ns::Vec_f64_3` for `ns::Vec<double, 3>`.
pub(super) fn of_tag(tag: &str) -> String {
    if tag.starts_with("_Z") { of_type(&demangle(tag)) } else { path(tag) }
}

fn of_type(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let Some(((template, _), end)) = name.split_once('<').zip(name.rfind('>')) else {
        return path(&name);
    };
    let arguments = arguments(name.get(template.len() + 1..end).unwrap_or_default()).join("_");
    path(&format!("{template}_{}{}", arguments.replace("::", "_"), &name[end + 1..]))
}

/// Splits a list of template arguments. Each becomes a number, `true`, `false` or a type's name.
fn arguments(list: &str) -> Vec<String> {
    let mut depth = 0;
    let parts = list.split(|c| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    });
    let argument = |text: &str| {
        let (cast, value) = text.rsplit_once(')').unwrap_or(("", text));
        let words = Vec::from_iter(text.split(' '));
        match (value.parse::<i128>(), fixed(text)) {
            (Ok(number), _) if cast == "(bool" => (number != 0).to_string(),
            (Ok(number), _) => number.to_string(),
            (_, Some((rust, _))) => rust.to_owned(),
            // Rust's `c_char` is only an alias of `i8` or `u8`, so it cannot name an instance of
            // its own.
            _ if text == "char" => "i8".to_owned(),
            _ if words.iter().all(|word| INTEGER_WORDS.contains(word)) => integer(&words, true).0,
            _ => match text.strip_suffix('*') {
                Some(pointee) => format!("{}_ptr", arguments(pointee).concat()),
                None => of_type(text),
            },
        }
    };
    parts.map(str::trim).filter(|text| !text.is_empty()).map(argument).collect()
}

/// Whether a namespace's name depends on the build. nvcc puts a source's private names in such a
/// namespace. Thrust, CUB and libcu++ name inline namespaces after their version and the list of
/// archs.
fn is_hidden_namespace(name: &str) -> bool {
    let mut versions =
        ["THRUST_", "CUB_", "_V_", "__"].iter().filter_map(|it| name.strip_prefix(it));
    name.starts_with("_INTERNAL_")
        || versions.any(|it| it.starts_with(|c: char| c.is_ascii_digit()))
}

/// Words joined by `::`, without the namespaces that depend on the build.
pub(super) fn path(name: &str) -> String {
    let is_shown = |part: &&str| !part.is_empty() && (name == *part || !is_hidden_namespace(part));
    let word = |part: &str| {
        let pieces = part.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        Vec::from_iter(pieces.filter(|piece| !piece.is_empty())).join("_")
    };
    Vec::from_iter(name.replace('-', "minus").split("::").filter(is_shown).map(word)).join("::")
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_hold_nothing_of_the_platform_or_the_source() {
        for (symbol, name) in [
            ("step", "step"),
            ("_ZN2ns5scaleI6__halfEEvPT_S2_m", "ns::scale<f16>"),
            ("_Z2ttILN2ns1ME0ELb1ELin3ELj7EJxPxEEvDpT3_", "tt<0, true, -3, 7, i64, i64_ptr>"),
            ("_Z1kIN2ns3VecIdLi3EEEEvv", "k<ns::Vec_f64_3>"),
            ("_ZN27_INTERNAL_de83748f_4_j_cu_e29_GLOBAL__N__de83748f_4_j_cu_e2avE", "av"),
        ] {
            assert_eq!(super::of_symbol(symbol), name);
        }
        for (tag, name) in [
            ("_ZN2ns3VecIdLi3EEE", "ns::Vec_f64_3"),
            ("_ZN6thrust27THRUST_300001_SM_750_800_NS7complexIfEE", "thrust::complex_f32"),
            ("_ZN3cub17CUB_200301_800_NS4PairIiEE", "cub::Pair_i32"),
            ("_ZN4cuda3std3__45arrayIiLm4EEE", "cuda::std::array_i32_4"),
        ] {
            assert_eq!(super::of_tag(tag), name);
        }
    }
}
