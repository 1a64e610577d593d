//! A kernel's name as it stands in the source, from its symbol.
//!
//! A whole demangler would cost every build script seconds, and the name is all that is needed.

/// `_ZN2ns4gemmILi4EEEvPf` gives `ns::gemm`. An `extern "C"` symbol is its own name, and so is one
/// that is mangled in a way that we do not know.
pub(crate) fn source_name(symbol: &str) -> String {
    // With separate compilation, nvcc puts this and a length-prefixed module name before a static kernel's symbol.
    let unprefixed = symbol.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.get(length.parse::<usize>().ok()?.checked_add(1)?..)
    });
    let symbol = unprefixed.unwrap_or(symbol);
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

/// Whether `name` matches the symbol, its name in the source, or that name without namespaces.
pub(super) fn is_called(symbol: &str, name: &glob::Pattern) -> bool {
    let full = source_name(symbol);
    [symbol, &full, full.rsplit("::").next().unwrap_or_default()].iter().any(|it| name.matches(it))
}

/// Splits `4gemmPf` into `gemm` and `Pf`.
fn identifier(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

#[cfg(test)]
mod tests {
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
            assert_eq!(super::source_name(symbol), name);
        }
    }
}
