//! Reading a C declaration as a Rust type. What is not understood has no layout, and is never guessed at.

use super::definitions::Types;
use super::names::{self, INTEGER_WORDS};
use super::scopes::{Name, TAG_KEYWORDS};
use crate::compile::host::text::{Tokens, is_name};

/// Words that say nothing about a type.
const IGNORED: &str = "volatile __restrict__ __restrict restrict extern static inline __inline__ register typename \
    mutable typedef constexpr __extension__ __cdecl __stdcall __global__ __device__ __constant__ __managed__ __var_used__ \"C\"";
const ATTRIBUTES: &str = "__attribute__ __attribute __declspec __align__ alignas";
const UNKNOWN_LAYOUTS: &str = "vector_size __vector_size__ mode __mode__ no_unique_address";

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
    /// The type is, or contains, a struct that Rust sees only as opaque bytes.
    pub is_opaque: bool,
    /// The element type, if this is an array.
    pub element: Option<String>,
}

/// What the attributes of a declaration say about its layout.
#[derive(Clone, Copy, Default)]
pub(super) struct Attributes {
    pub align: Option<u32>,
    pub is_packed: bool,
    /// Something changes the layout in a way that is not known.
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

    /// The innermost type name: `f32` for `*const [f32; 4]`.
    pub fn base(&self) -> &str {
        self.rust.split(';').next().and_then(|it| it.rsplit([' ', '[']).next()).unwrap_or_default()
    }

    /// Replaces the innermost type name with `base`, which must have the same layout.
    pub fn with_base(self, base: &str) -> Self {
        let replaced = |rust: &str| rust.replace(self.base(), base);
        Type {
            rust: replaced(&self.rust),
            element: self.element.as_deref().map(replaced),
            ..self.clone()
        }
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

pub(super) fn is_among(list: &str, word: &[u8]) -> bool {
    list.split(' ').any(|it| it.as_bytes() == word)
}

pub(super) fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl Attributes {
    /// Moves past the attributes that come next. Returns where the value of each alignment starts.
    pub fn read(&mut self, tokens: &mut Tokens<'_>) -> Vec<usize> {
        let mut alignments = Vec::new();
        loop {
            let mut inside = tokens.clone();
            let is_next = match tokens.peek() {
                b"[" => tokens.clone().nth(1) == Some(b"[") && tokens.eat(b"["),
                word => is_among(ATTRIBUTES, word) && tokens.nth(1).is_some(),
            };
            if !is_next || tokens.arguments().is_none() {
                return alignments;
            }
            while let Some(word) = inside.next().filter(|_| inside.at < tokens.at) {
                self.is_packed |= is_among("packed __packed__", word);
                self.is_unknown |= is_among(UNKNOWN_LAYOUTS, word);
                if is_among("aligned __aligned__ align __align__ alignas", word) {
                    inside.eat(b"(");
                    alignments.push(inside.at);
                }
            }
        }
    }
}

impl<'a> Types<'a> {
    /// Moves past the attributes that come next, and adds their effect on the layout to
    /// `attributes`.
    pub fn attributes(&mut self, attributes: &mut Attributes, tokens: &mut Tokens<'a>) {
        for at in attributes.read(tokens) {
            let align = self.constant(at).and_then(|it| it.try_into().ok());
            attributes.is_unknown |= !align.is_some_and(u32::is_power_of_two);
            attributes.align = attributes.align.max(align);
        }
    }

    /// Reads the parameters that start at these positions. One that is not understood is `None`.
    pub fn parameters(&mut self, starts: &[usize]) -> Vec<Option<Declared>> {
        let mut parameters = Vec::new();
        for &at in starts {
            let mut tokens = Tokens { text: self.code, at };
            if tokens.peek() != b")" && !tokens.clone().take(2).eq([&b"void"[..], b")"]) {
                let declared = self.deeper(|types| types.declaration(&mut tokens));
                parameters.push(declared.filter(|_| is_among(", ) =", tokens.peek())));
            }
        }
        parameters
    }

    /// Reads a type and the name that it declares, if it has one.
    pub fn declaration(&mut self, tokens: &mut Tokens<'a>) -> Option<Declared> {
        let base = self.specifiers(tokens)?;
        self.declarator(tokens, &base)
    }

    /// Reads the specifiers of a declaration: the `const int` of `const int *a, b`.
    pub fn specifiers(&mut self, tokens: &mut Tokens<'a>) -> Option<Declared> {
        let (mut base, mut words, mut is_const) = (None, Vec::new(), false);
        let mut attributes = Attributes::default();
        loop {
            self.attributes(&mut attributes, tokens);
            let word = tokens.peek();
            if word == b"const" || is_among(IGNORED, word) {
                is_const |= word == b"const";
                tokens.next();
            } else if is_among("_Complex __complex__", word) {
                return None;
            } else if INTEGER_WORDS.contains(&text(word))
                || (word == b"double" && words == ["long"])
            {
                words.extend(tokens.next().map(text));
            } else if base.is_some() || !words.is_empty() || !(is_name(word) || word == b"::") {
                break;
            } else if is_among(TAG_KEYWORDS, word) {
                base = Some(self.tagged(tokens)?);
            } else {
                let start = tokens.at;
                let name = Name::read(tokens)?;
                let written = &tokens.text[start..tokens.at];
                base = Some(match written.contains(&b'<') {
                    true => Type::new(&names::of_instance(written), None),
                    false => self.named(&name, false),
                });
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

    /// Reads the stars, the name and the dimensions of one declarator.
    pub fn declarator(&mut self, tokens: &mut Tokens<'a>, base: &Declared) -> Option<Declared> {
        let mut attributes = base.attributes;
        let mut of = self.pointers(tokens, base.of.clone(), &mut attributes);
        // `(*name)[4]` and `(*name)(int)` apply the brackets before the stars.
        let mut inner = tokens.eat(b"(").then(|| tokens.clone());
        let mut name = None;
        if inner.is_some() {
            tokens.arguments()?;
            if tokens.eat(b"(") {
                of = self.function_type(&of, &tokens.arguments()?);
            }
        } else if is_name(tokens.peek()) {
            // cicc writes `__val_param(name)` for a parameter whose address the body needs.
            let is_wrapped = tokens.eat(b"__val_param") && tokens.eat(b"(");
            name = tokens.next();
            _ = is_wrapped && tokens.eat(b")");
        }
        self.attributes(&mut attributes, tokens);
        let mut lengths = Vec::new();
        while tokens.eat(b"[") {
            lengths.push(self.constant(tokens.at).and_then(|it| it.try_into().ok()));
            tokens.arguments()?;
        }
        of = lengths.into_iter().rfold(of, Type::array);
        if let Some(inner) = &mut inner {
            of = self.pointers(inner, of, &mut attributes);
            name = is_name(inner.peek()).then(|| inner.next()).flatten();
            if inner.peek() != b")" {
                of = Type::unknown();
            }
        }
        self.attributes(&mut attributes, tokens);
        let name = name.map(|name| String::from_utf8_lossy(name).into_owned());
        Some(Declared { name, of, attributes })
    }

    /// The type that a function pointer points to. It has no layout, and is named after the
    /// function's signature, so that a change to the signature makes the bindings stale.
    fn function_type(&mut self, result: &Type, starts: &[usize]) -> Type {
        let parameters = self.parameters(starts).into_iter();
        let parameters = String::from_iter(parameters.flatten().map(|it| it.of.rust + " "));
        let name = format!("fn {parameters}to {}", result.rust).replace("::", " ");
        Type { is_const: true, ..Type::new(&names::path(&name), None) }
    }

    /// Reads the `*`, `&` and `const` that follow a type. A reference is passed as a pointer.
    fn pointers(
        &mut self,
        tokens: &mut Tokens<'a>,
        mut of: Type,
        attributes: &mut Attributes,
    ) -> Type {
        loop {
            self.attributes(attributes, tokens);
            match tokens.peek() {
                b"*" | b"&" | b"&&" => of = Type::pointer_to(&of.rust, of.is_const),
                b"const" => of.is_const = true,
                word if is_among(IGNORED, word) => {}
                _ => return of,
            }
            tokens.next();
        }
    }
}
