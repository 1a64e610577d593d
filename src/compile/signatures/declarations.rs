//! Reading a C declaration as a Rust type. What is not understood has no layout, and is never guessed at.

use super::definitions::Types;
use super::names::{self, INTEGER_WORDS};
use crate::compile::host::guess;
use crate::compile::host::text::{Tokens, is_name};

/// Words that say nothing about a type.
const IGNORED: &str = "volatile __restrict__ __restrict restrict extern static inline __inline__ register typename \
    mutable typedef __extension__ __cdecl __stdcall __global__ __device__ __constant__ __managed__ __var_used__ \"C\"";
const ATTRIBUTES: &str = "__attribute__ __attribute __declspec alignas";

pub(super) const VOID: &str = "c_void";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub size: u32,
    pub align: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Type {
    /// As Rust writes it, except that a struct or an enum has its C++ path.
    pub rust: String,
    pub layout: Option<Layout>,
    pub is_const: bool,
    /// It is or holds a struct of which only the bytes are known.
    pub is_opaque: bool,
    /// For an array.
    pub element: Option<String>,
}

/// What the attributes of a declaration say about its layout.
#[derive(Clone, Copy, Default)]
pub(super) struct Attributes {
    pub align: Option<u32>,
    pub is_packed: bool,
    /// It has an alignment that could not be read.
    pub is_unknown: bool,
}

pub(super) struct Declared {
    pub name: Option<String>,
    pub of: Type,
    pub attributes: Attributes,
}

impl Type {
    pub fn new(rust: &str, layout: Option<Layout>) -> Self {
        Type { rust: rust.to_owned(), layout, is_const: false, is_opaque: false, element: None }
    }

    pub fn scalar(rust: &str, size: u32) -> Self {
        Type::new(rust, Some(Layout { size, align: size }))
    }

    pub fn unknown() -> Self {
        Type::new(VOID, None)
    }

    fn pointer_to(pointee: &str, is_const: bool) -> Self {
        Type::scalar(&format!("*{} {pointee}", if is_const { "const" } else { "mut" }), 8)
    }

    /// As a function's parameter, an array is a pointer to its first element.
    pub fn decayed(self) -> Self {
        self.element.as_ref().map_or(self.clone(), |it| Type::pointer_to(it, self.is_const))
    }

    fn array(self, len: Option<u32>) -> Self {
        let layout = self.layout.zip(len).and_then(|(layout, len)| {
            Some(Layout { size: layout.size.checked_mul(len)?, ..layout })
        });
        let rust = layout.and(len).map_or(VOID.to_owned(), |len| format!("[{}; {len}]", self.rust));
        Type { rust, layout, element: Some(self.rust.clone()), ..self }
    }
}

fn is_among(list: &str, word: &[u8]) -> bool {
    list.split(' ').any(|it| it.as_bytes() == word)
}

pub(super) fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl Attributes {
    /// Moves past the attributes that come next, and says whether there were any.
    pub fn read(&mut self, tokens: &mut Tokens<'_>) -> bool {
        let start = tokens.at;
        while is_among(ATTRIBUTES, tokens.peek()) {
            let mut inside = tokens.clone();
            if tokens.nth(1).and_then(|_| tokens.arguments()).is_none() {
                break;
            }
            while let Some(word) = inside.next().filter(|_| inside.at < tokens.at) {
                self.is_packed |= is_among("packed __packed__", word);
                if is_among("aligned __aligned__ align alignas vector_size __vector_size__", word) {
                    let value = inside.eat(b"(").then(|| guess::number_at(inside.text, inside.at));
                    let align = value.flatten().and_then(|it| it.try_into().ok());
                    self.is_unknown |=
                        !align.is_some_and(u32::is_power_of_two) || word.contains(&b'v');
                    self.align = self.align.max(align);
                }
            }
        }
        tokens.at != start
    }
}

impl<'a> Types<'a> {
    /// Reads a type and the name that it declares, if it has one.
    pub fn declaration(&mut self, tokens: &mut Tokens<'a>) -> Option<Declared> {
        let base = self.specifiers(tokens)?;
        declarator(tokens, &base)
    }

    /// Reads the part of a declaration that its names share.
    pub fn specifiers(&mut self, tokens: &mut Tokens<'a>) -> Option<Declared> {
        let (mut base, mut words, mut is_const) = (None, Vec::new(), false);
        let mut attributes = Attributes::default();
        loop {
            attributes.read(tokens);
            let word = tokens.peek();
            if word == b"const" || is_among(IGNORED, word) {
                is_const |= word == b"const";
                tokens.next();
            } else if INTEGER_WORDS.contains(&text(word))
                || (word == b"double" && words == ["long"])
            {
                words.extend(tokens.next().map(text));
            } else if base.is_some() || !words.is_empty() || !(is_name(word) || word == b"::") {
                break;
            } else if is_among("struct class union enum", word) {
                base = Some(self.tagged(tokens)?);
            } else {
                let start = tokens.at;
                let (_, name) = tokens.qualified_name()?;
                let is_instance = tokens.text[start..tokens.at].contains(&b'<');
                base = Some(if is_instance { Type::unknown() } else { self.named(text(name)) });
            }
        }
        let mut of = match base {
            Some(base) => base,
            None if words.is_empty() => return None,
            None if words.contains(&"double") => Type::unknown(),
            None => {
                let (rust, size) = names::integer(&words, self.is_in_template);
                Type::scalar(&rust, size)
            }
        };
        of.is_const |= is_const;
        Some(Declared { name: None, of, attributes })
    }
}

/// Reads the stars, the name and the dimensions of one declarator.
pub(super) fn declarator(tokens: &mut Tokens<'_>, base: &Declared) -> Option<Declared> {
    let mut attributes = base.attributes;
    let mut of = pointers(tokens, base.of.clone(), &mut attributes);
    // `(*name)[4]` and `(*name)(int)` apply the brackets before the stars.
    let mut inner = tokens.eat(b"(").then(|| tokens.clone());
    let mut name = None;
    if inner.is_some() {
        tokens.arguments()?;
        if tokens.eat(b"(") {
            tokens.arguments()?;
            of = Type { is_const: true, ..Type::unknown() };
        }
    } else if is_name(tokens.peek()) {
        name = tokens.next();
    }
    let mut lengths = Vec::new();
    while tokens.eat(b"[") {
        lengths.push(guess::number_at(tokens.text, tokens.at).and_then(|it| it.try_into().ok()));
        tokens.arguments()?;
    }
    of = lengths.into_iter().rfold(of, Type::array);
    if let Some(inner) = &mut inner {
        of = pointers(inner, of, &mut attributes);
        name = is_name(inner.peek()).then(|| inner.next()).flatten();
        if inner.peek() != b")" {
            of = Type::unknown();
        }
    }
    attributes.read(tokens);
    Some(Declared {
        name: name.map(|name| String::from_utf8_lossy(name).into_owned()),
        of,
        attributes,
    })
}

/// A reference is passed as a pointer.
fn pointers(tokens: &mut Tokens<'_>, mut of: Type, attributes: &mut Attributes) -> Type {
    loop {
        attributes.read(tokens);
        match tokens.peek() {
            b"*" | b"&" | b"&&" => of = Type::pointer_to(&of.rust, of.is_const),
            b"const" => of.is_const = true,
            word if is_among(IGNORED, word) => {}
            _ => return of,
        }
        tokens.next();
    }
}
