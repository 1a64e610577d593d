//! The members of structs and unions, and their layout.

use memchr::memmem;

use super::declarations::{Attributes, Declared, Layout, Type, VOID, is_among, text};
use super::definitions::Types;
use super::names::{self, INTEGER_WORDS};
use crate::compile::host::text::{Tokens, is_name};

/// The member that cicc adds where C would lay a struct out differently from C++.
const PADDING: &str = "__nv_no_debug_dummy";
/// The member that cicc gives to an empty struct.
const EMPTY: &str = "__dummy_empty";

#[derive(Clone)]
pub(super) struct Member {
    name: String,
    of: Type,
    attributes: Attributes,
    /// The width, if the member is a bit-field.
    bits: Option<i128>,
}

/// What a statement in a struct declares.
enum Statement {
    Data,
    /// A declaration that does not affect the layout: a method, a static member or a typedef.
    Other,
    /// A destructor or a copy constructor, which changes how the struct is passed by value.
    Special,
    Virtual,
}

impl<'a> Types<'a> {
    /// Reads the definition of a struct or a union. `tokens` start after its tag.
    pub fn record(
        &mut self,
        name: &str,
        mut tokens: Tokens<'a>,
        is_union: bool,
        mut attributes: Attributes,
    ) -> Option<Type> {
        let (pack, mut members, mut is_special) = (self.pack_at(tokens.at)?, Vec::new(), false);
        self.doubts += usize::from(pack != u32::MAX);
        // Base classes. Each compiler lays them out in its own way, so the layout is unknown.
        while tokens.eat(b":") || tokens.eat(b",") {
            while is_among("public private protected virtual", tokens.peek()) {
                tokens.next();
            }
            let of = self.specifiers(&mut tokens)?.of;
            members.push(Member { name: "base".to_owned(), of, attributes, bits: None });
            attributes.is_unknown = true;
        }
        tokens.eat(b"{").then_some(())?;
        while !tokens.eat(b"}") {
            if is_among("public private protected : ; __extension__", tokens.peek()) {
                tokens.next();
                continue;
            } else if tokens.eat(b"__pad__") {
                // cudafe++ writes out the padding around a vector type, for compilers that would not add it.
                tokens.next().and_then(|_| tokens.arguments())?;
                continue;
            }
            match statement(tokens.clone(), crate::coverage::unqualified(name))? {
                Statement::Data => {
                    self.data_members(name, &mut tokens, &mut members)?;
                    continue;
                }
                Statement::Other => {}
                Statement::Special => is_special = true,
                Statement::Virtual => attributes.is_unknown = true,
            }
            skip_statement(&mut tokens)?;
        }
        self.attributes(&mut attributes, &mut tokens);
        let placed = lay_out(&members, is_union, attributes, pack);
        members.retain(|it| !it.name.starts_with(PADDING) && !it.name.starts_with(EMPTY));
        let holds_opaque = is_special || members.iter().any(|it| it.of.is_opaque);
        self.members.insert(name.to_owned(), members);
        let Some((layout @ Layout { size, align }, Some(fields))) = placed else {
            return Some(self.opaque(name, placed.map(|(layout, _)| layout)));
        };
        let line = format!("struct {name}({size}, {align}) {{ {} }}", fields.join(", "));
        self.lines.insert(name.to_owned(), line);
        Some(Type { is_opaque: holds_opaque, ..Type::new(name, Some(layout)) })
    }

    /// Reads one statement, which may declare several members or only a type.
    fn data_members(
        &mut self,
        outer: &str,
        tokens: &mut Tokens<'a>,
        members: &mut Vec<Member>,
    ) -> Option<()> {
        let (start, mut base) = (tokens.at, self.specifiers(tokens)?);
        let anonymous = format!("anonymous{}", members.len());
        let first = tokens.clone().take_while(|word| *word != b";").find(|word| is_name(word));
        let unnamed = self.unnamed(start, &format!("{outer}_{}", first.map_or(&*anonymous, text)));
        let is_record =
            unnamed.is_some() && (Tokens { text: self.code, at: start }).peek() != b"enum";
        base.of = unnamed.unwrap_or(base.of);
        if tokens.peek() == b";" && !is_record {
            return Some(());
        }
        loop {
            let Declared { name, of, attributes } = self.declarator(tokens, &base)?;
            let bits = if tokens.eat(b":") { Some(self.constant(tokens.at)?) } else { None };
            let name = name.or((is_record || bits.is_some()).then(|| anonymous.clone()))?;
            let (class, name) = names::of_member(outer, &name);
            let of = self.restored(&format!("{class}::{name}"), of);
            members.push(Member { name, of, attributes, bits });
            // A default value does not change the layout.
            if bits.is_some() || matches!(tokens.peek(), b"=" | b"{") {
                skip_value(tokens)?;
            }
            if !tokens.eat(b",") {
                return tokens.eat(b";").then_some(());
            }
        }
    }

    /// Defines a struct that Rust sees as opaque bytes. Its signature line still lists the members,
    /// so that a change to one makes the bindings stale.
    pub fn opaque(&mut self, name: &str, layout: Option<Layout>) -> Type {
        let sizes = layout.map_or("?".to_owned(), |it| format!("{}, {}", it.size, it.align));
        let is_named = name != VOID && !name.starts_with(['[', '*']) && !names::is_number(name);
        let name =
            if is_named { name.to_owned() } else { format!("Bytes{}", sizes.replace(", ", "_")) };
        let members = self.members.get(&name).into_iter().flatten().map(|it| {
            let bits = it.bits.map(|bits| format!(" : {bits}")).unwrap_or_default();
            format!("{}: {}{bits}", it.name, it.of.rust)
        });
        let hidden = match Vec::from_iter(members).join(", ") {
            list if list.is_empty() => list,
            list => format!(" hides {{ {list} }}"),
        };
        self.lines.insert(name.clone(), format!("struct {name}({sizes}){hidden}"));
        Type { is_opaque: true, ..Type::new(&name, layout) }
    }

    /// The maximum alignment that `#pragma pack` allows at the position `end`.
    fn pack_at(&self, end: usize) -> Option<u32> {
        let mut stack = vec![u32::MAX];
        for at in memmem::find_iter(&self.code[..end], "#pragma pack") {
            let line = self.code[at..].split(|&byte| byte == b'\n').next()?;
            let words = Vec::from_iter(Tokens { text: line, at: 1 }.map(text));
            let number = words.iter().find_map(|word| word.parse().ok().filter(|&it| it > 0));
            if words.contains(&"pop") && stack.len() > 1 {
                stack.pop();
            } else if words.contains(&"push") {
                stack.push(number.or(stack.last().copied())?);
            } else {
                *stack.last_mut()? = number.unwrap_or(u32::MAX);
            }
        }
        stack.pop()
    }
}

/// The layout, and the fields if `#[repr(C)]` places them in the same way.
fn lay_out(
    members: &[Member],
    is_union: bool,
    attributes: Attributes,
    pack: u32,
) -> Option<(Layout, Option<Vec<String>>)> {
    let (mut fields, mut end, mut natural_end) = (Vec::new(), 0_u32, 0_u32);
    let (mut align, mut is_natural) = (attributes.align.unwrap_or(1), !is_union);
    for Member { name, of, attributes: own, bits } in members {
        let is_known = bits.is_none() && !own.is_unknown && !name.starts_with(EMPTY);
        let layout = of.layout.filter(|_| is_known)?;
        let packed = if attributes.is_packed || own.is_packed { 1 } else { layout.align };
        let placed = packed.max(own.align.unwrap_or(1)).min(pack);
        let offset = if is_union { 0 } else { end.checked_next_multiple_of(placed)? };
        (end, align) = (end.max(offset.checked_add(layout.size)?), align.max(placed));
        if !name.starts_with(PADDING) {
            // Rust places each field at the next multiple of its alignment.
            is_natural &= placed >= layout.align
                && natural_end.checked_next_multiple_of(layout.align)? == offset;
            natural_end = end;
            fields.push(format!("{name}: {} @{offset}", of.rust));
        }
    }
    let size = end.max(1).checked_next_multiple_of(align)?;
    is_natural &= natural_end.checked_next_multiple_of(align)? == size;
    (!attributes.is_unknown).then_some((Layout { size, align }, is_natural.then_some(fields)))
}

/// Classifies the next statement in the struct named `class`. `None` if it is not understood.
fn statement(mut tokens: Tokens<'_>, class: &str) -> Option<Statement> {
    let mut words = Vec::new();
    loop {
        Attributes::default().read(&mut tokens);
        match text(tokens.next()?) {
            "virtual" => return Some(Statement::Virtual),
            "static" | "typedef" | "using" | "friend" | "template" | "static_assert"
            | "operator" => {
                return Some(Statement::Other);
            }
            "<" => _ = tokens.template_arguments()?,
            "(" if matches!(tokens.peek(), b"*" | b"&") => return Some(Statement::Data),
            "=" | ";" | "{" | ":" | "[" | "," => return Some(Statement::Data),
            "(" => break,
            word => words.push(word),
        }
    }
    let (start, &name) = (tokens.at, words.last()?);
    tokens.arguments()?;
    let mut parameters = Tokens { text: &tokens.text[..tokens.at], at: start };
    let is_special = words.contains(&"~") || parameters.any(|word| word == class.as_bytes());
    let is_default = tokens.take(3).take_while(|word| *word != b"{").any(|word| word == b"default");
    if name == class {
        return Some(if is_special && !is_default { Statement::Special } else { Statement::Other });
    }
    // In `decltype(x) y;` and in `int (C::*p);`, the brackets hold no parameters.
    let is_type =
        name.contains("decltype") || name.contains("typeof") || INTEGER_WORDS.contains(&name);
    let has_result = words.iter().rev().skip(1).any(|it| is_name(it.as_bytes()) && *it != "const");
    (has_result && !is_type).then_some(Statement::Other)
}

/// Moves past a `;`, or past a function's body.
fn skip_statement(tokens: &mut Tokens<'_>) -> Option<()> {
    let is_typedef = tokens.peek() == b"typedef";
    loop {
        match tokens.next()? {
            b";" => return Some(()),
            b"(" | b"[" => _ = tokens.arguments()?,
            // A constructor has braces before its body, and cudafe++ gives a `__device__` method two bodies.
            b"{" if tokens.arguments().is_some()
                && !is_typedef
                && !is_among(", { :", tokens.peek()) =>
            {
                return Some(());
            }
            _ => {}
        }
    }
}

/// Moves to the `,` or the `;` that ends a value.
fn skip_value(tokens: &mut Tokens<'_>) -> Option<()> {
    while !matches!(tokens.peek(), b"," | b";") {
        if matches!(tokens.next()?, b"(" | b"[" | b"{") {
            tokens.arguments()?;
        }
    }
    Some(())
}
