//! A kernel's symbol as C++.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::coverage::source_name;

/// Substitutions let a short symbol stand for a name of exponential length.
const LONGEST: usize = 16 << 10;

/// With its template arguments and parameters, where they can be read.
pub(super) fn demangle(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    let options = DemangleOptions::new().no_return_type();
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    let parsed = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    match parsed.map(|parsed| parsed.structured_demangle(&mut name, &options)) {
        Some(Ok(())) => name.0,
        _ => source_name(symbol),
    }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}
