//! Restoring the types that cicc's C loses. It writes `__int128` as `long long`, and an enum whose
//! size is not that of `int` as its underlying integer. The stubs show the real type of a
//! parameter, and the preprocessed source shows the real type of anything else.

use memchr::memmem;

use super::declarations::{Attributes, Type, text};
use super::definitions::Types;
use super::names;
use super::scopes::{Kind, Name};
use crate::compile::host::text::{Tokens, is_name};

impl Types<'_> {
    /// The real type of a kernel's parameter. `in_stub` is its type in the stub, and `of` in cicc's
    /// C.
    pub fn restored_parameter(&mut self, in_stub: &str, of: Type) -> Type {
        if !may_stand_in(&of) {
            return of;
        } else if in_stub.contains("int128") {
            let real = Type::scalar(if of.base().starts_with('u') { "u128" } else { "i128" }, 16);
            return if of.rust == of.base() { real } else { of.with_base(&real.rust) };
        }
        // For MSVC, the stubs have no keyword before a scoped enum.
        let words = Tokens { text: in_stub.as_bytes(), at: 0 }.filter(|word| is_name(word));
        words.fold(of, |of, word| self.with_enum(&names::of_tag(text(word)), of))
    }

    /// The real type of the typedef, variable or member at `path`, whose type in cicc's C is `of`.
    pub fn restored(&mut self, path: &str, of: Type) -> Type {
        let Some(source) = self.source.as_mut().filter(|_| may_stand_in(&of)) else { return of };
        let mut qualifiers = Vec::from_iter(path.split("::"));
        let word = qualifiers.pop().unwrap_or_default();
        let found = source.scopes.look_up(
            &Name { qualifiers, word, at: source.code.len() },
            &[Kind::Alias, Kind::Variable],
        );
        match found.and_then(|found| source.declared_type(&found, word)) {
            Some(real) if matches!(real.base(), "i128" | "u128") => real,
            Some(real) => self.with_enum(real.base(), of),
            // A member of a template or of a struct without a name cannot be looked up.
            None if of.base().ends_with("64") && may_be_int128(source.code, path, word) => {
                Type::unknown()
            }
            None => of,
        }
    }

    /// Replaces the integer in `of` with the enum at `path`, if there is such an enum.
    fn with_enum(&mut self, path: &str, of: Type) -> Type {
        let enums = self.enums.get_or_insert_with(|| {
            let definitions = memmem::find_iter(self.code, "enum ").filter_map(|at| {
                let mut tokens = Tokens { text: self.code, at };
                let tag = text(tokens.nth(1)?);
                (tokens.peek() == b"{").then(|| (names::of_tag(tag), tokens.at))
            });
            definitions.collect()
        });
        let Some(&at) = enums.get(path).filter(|_| may_stand_in(&of)) else { return of };
        let size = match of.base() {
            "c_char" => 1,
            base => base[1..].parse().map_or(names::LONG, |bits: u32| bits / 8),
        };
        // Name the integer by its size: cicc's C has `long` for `int64_t`, which is `long long` on
        // Windows.
        let integer = match of.base() {
            "c_long" | "c_ulong" => {
                format!("{}{}", if of.base() == "c_long" { 'i' } else { 'u' }, size * 8)
            }
            base => base.to_owned(),
        };
        let integer = Some(Type::scalar(&integer, size));
        match self.enumeration(path, Tokens { text: self.code, at }, integer, Attributes::default())
        {
            Some(real) => of.with_base(&real.rust),
            None => of,
        }
    }
}

fn may_stand_in(of: &Type) -> bool {
    names::is_number(of.base()) && !matches!(of.base(), "i32" | "f16" | "f32" | "f64")
}

/// Whether the member `name` could be an `__int128`: `path` has it as a template argument, or the
/// source declares something of that name as one.
fn may_be_int128(source: &[u8], path: &str, name: &str) -> bool {
    let declares = |at| {
        Tokens { text: source, at }.skip(1).find(|word| *word != b"*") == Some(name.as_bytes())
    };
    path.contains("i128")
        || path.contains("u128")
        || memmem::find_iter(source, "__int128").any(declares)
}
