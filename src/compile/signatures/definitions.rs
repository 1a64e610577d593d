//! Finding the typedefs, structs and enums that signatures name, and laying them out.

use std::collections::BTreeMap;

use memchr::memmem;

use super::declarations::{Attributes, Declared, Layout, Type, VOID, declarator, text};
use super::names;
use crate::compile::host::guess;
use crate::compile::host::text::{Tokens, is_name, marker, opener, previous_word, stands_alone};
use crate::coverage::{demangle, source_name, unqualified};

/// The members that cicc adds where C would lay a struct out differently from C++.
const PADDING: [&str; 2] = ["__nv_no_debug_dummy", "__dummy_empty"];
/// How many definitions are followed, one inside another.
const DEEPEST: usize = 64;

/// The types of one text, which is cicc's C or cudafe++'s C++.
pub(super) struct Types<'a> {
    pub code: &'a [u8],
    is_system: &'a dyn Fn(&str) -> bool,
    /// The declaration being read is in an instance of a template.
    pub is_in_template: bool,
    /// The line for each struct and enum that has been met, by its name.
    pub lines: BTreeMap<String, String>,
    /// By the name in the text, and whether it is a tag.
    known: BTreeMap<(String, bool), Type>,
    depth: usize,
}

impl<'a> Types<'a> {
    pub fn new(code: &'a [u8], is_system: &'a dyn Fn(&str) -> bool) -> Self {
        Types {
            code,
            is_system,
            is_in_template: false,
            lines: BTreeMap::new(),
            known: BTreeMap::new(),
            depth: 0,
        }
    }

    /// Whether the toolkit's or the system's headers wrote this place. They change between releases.
    pub fn is_system(&self, at: usize) -> bool {
        (self.is_system)(&marker(self.code, at).0)
    }

    /// The type that a name without a keyword stands for.
    pub fn named(&mut self, name: &str) -> Type {
        self.look_up(name, false)
    }

    /// Reads `struct Name`, `enum class Name` or the like, with any definition that follows.
    pub fn tagged(&mut self, tokens: &mut Tokens<'a>) -> Option<Type> {
        let start = tokens.at;
        tokens.next();
        _ = tokens.eat(b"class") || tokens.eat(b"struct");
        Attributes::default().read(tokens);
        let tag = (tokens.peek() != b"{").then(|| tokens.qualified_name()).flatten();
        if tokens.eat(b"{") {
            tokens.arguments()?;
            Attributes::default().read(tokens);
        }
        Some(match tag {
            Some((_, tag)) => self.look_up(text(tag), true),
            // `typedef struct { … } Name;`
            None if self.code[..start].ends_with(b"typedef") => {
                self.define(text(tokens.peek()), start)
            }
            None => Type::unknown(),
        })
    }

    fn look_up(&mut self, name: &str, is_tag: bool) -> Type {
        let plain = if name.starts_with("_ZSt") { &demangle(name) } else { name };
        if let Some((rust, size)) = names::fixed(plain) {
            return Type::scalar(rust, size);
        } else if name == "void" {
            return Type::unknown();
        } else if let Some(vector) = self.vector(name) {
            return vector;
        }
        let key = (name.to_owned(), is_tag);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        // A struct may hold a pointer to itself, and one that is never defined can be pointed to.
        let undefined = Type::new(&names::of_tag(name), None);
        self.known.insert(key.clone(), undefined.clone());
        self.depth += 1;
        let found = if self.depth < DEEPEST { self.find(name, is_tag) } else { None };
        self.depth -= 1;
        let found = found.unwrap_or(undefined);
        self.known.insert(key, found.clone());
        found
    }

    /// C++ can have one name in several scopes. The user's own definition wins, and it must be the only one.
    fn find(&mut self, name: &str, is_tag: bool) -> Option<Type> {
        let mentions = memmem::find_iter(self.code, name)
            .filter(|&at| stands_alone(self.code, at, name.as_bytes()));
        let mut found = Vec::from_iter(mentions.filter_map(|at| self.definition_at(at, name)));
        let is_users = found.iter().any(|&(start, _)| !self.is_system(start));
        found.retain(|&(start, _)| !is_users || !self.is_system(start));
        let has_typedef = !is_tag && found.iter().any(|&(_, is_typedef)| is_typedef);
        found.retain(|&(_, is_typedef)| is_typedef == has_typedef);
        if is_users && found.len() > 1 {
            return None;
        }
        let &(start, is_typedef) = found.first()?;
        if !is_typedef {
            return Some(self.define(name, start));
        }
        let mut tokens = Tokens { text: self.code, at: start };
        if tokens.next()? == b"using" {
            tokens.nth(1);
        }
        let Declared { of, attributes, .. } = self.declaration(&mut tokens)?;
        let is_plain =
            attributes.align.is_none() && !attributes.is_unknown && tokens.peek() == b";";
        is_plain.then_some(of)
    }

    /// Where the statement starts that defines the name at `at`, and whether it is a typedef.
    fn definition_at(&self, at: usize, name: &str) -> Option<(usize, bool)> {
        let next = Tokens { text: self.code, at: at + name.len() }.peek();
        let is_tag = matches!(next, b"{" | b":" | b"final");
        if !is_tag && !matches!(next, b";" | b"=" | b"[" | b")" | b"__attribute__" | b"__attribute")
        {
            return None;
        }
        let start_before = |end: usize| {
            self.code[..end].iter().rposition(|it| b";{}".contains(it)).map_or(0, |it| it + 1)
        };
        let mut tokens = Tokens { text: self.code, at: start_before(at) };
        if !is_tag && self.code[..tokens.at].ends_with(b"}") && tokens.peek() == name.as_bytes() {
            tokens.at = start_before(opener(self.code, tokens.at - 1, *b"{}")?);
        }
        tokens.eat(b"__extension__");
        let is_typedef = tokens.peek() == b"typedef" || (tokens.peek() == b"using" && next == b"=");
        if is_tag {
            tokens.eat(b"typedef");
        }
        let word = tokens.next()?;
        let start = tokens.at - word.len();
        // The name must be what the typedef declares, and not the tag in it.
        let is_declared = is_typedef
            && !is_tag
            && !matches!(previous_word(self.code, at), b"struct" | b"union" | b"enum");
        let has_keyword = is_tag && matches!(word, b"struct" | b"class" | b"union" | b"enum");
        (is_declared || has_keyword).then_some((start, is_declared))
    }

    /// The struct, union or enum whose keyword comes next after `start`.
    fn define(&mut self, tag: &str, start: usize) -> Type {
        let (name, mut tokens) = (names::of_tag(tag), Tokens { text: self.code, at: start });
        let (keyword, mut attributes) = (tokens.next().unwrap_or_default(), Attributes::default());
        _ = tokens.eat(b"class") || tokens.eat(b"struct");
        attributes.read(&mut tokens);
        if is_name(tokens.peek()) {
            tokens.next();
        }
        tokens.eat(b"final");
        let outer = std::mem::replace(
            &mut self.is_in_template,
            tag.starts_with("_Z") && demangle(tag).contains('<'),
        );
        let defined = if keyword == b"enum" {
            self.enumeration(&name, tokens, None)
        } else if self.is_system(start) {
            None
        } else {
            self.record(&name, tokens, keyword == b"union", attributes)
        };
        self.is_in_template = outer;
        defined.unwrap_or(Type::new(&name, None))
    }

    /// cicc's C has an integer in place of an enum of another size than `int`. This gives the enum back.
    pub fn enum_of(&mut self, tag: &str, integer: &str) -> Option<Type> {
        let start = memmem::find(self.code, format!("enum {tag} {{").as_bytes())?;
        let size = integer.get(1..)?.parse::<u32>().map_or(names::LONG, |bits| bits / 8);
        let tokens = Tokens { text: self.code, at: start + "enum ".len() + tag.len() };
        self.enumeration(&names::of_tag(tag), tokens, Some(Type::scalar(integer, size)))
    }

    fn enumeration(
        &mut self,
        name: &str,
        mut tokens: Tokens<'a>,
        integer: Option<Type>,
    ) -> Option<Type> {
        let integer =
            if tokens.eat(b":") { Some(self.specifiers(&mut tokens)?.of) } else { integer };
        let (start, mut values) = (tokens.at, Vec::<(String, i64)>::new());
        for at in tokens.eat(b"{").then(|| tokens.arguments())?? {
            let mut tokens = Tokens { text: self.code, at };
            let Some(word) = tokens.next().filter(|word| is_name(word)) else { continue };
            let next = values.last().map_or(Some(0), |(_, last)| last.checked_add(1));
            let value =
                if tokens.eat(b"=") { guess::number_at(self.code, tokens.at) } else { next };
            values.push((unqualified(&source_name(text(word))).to_owned(), value?));
        }
        let mut attributes = Attributes::default();
        attributes.read(&mut tokens);
        let fit =
            |least: i64, most: i64| values.iter().all(|(_, value)| (least..=most).contains(value));
        let integer = match integer {
            Some(integer) => integer,
            None if attributes.is_packed => return None,
            None if fit(i32::MIN.into(), i32::MAX.into()) => Type::scalar("i32", 4),
            None if fit(0, u32::MAX.into()) => Type::scalar("u32", 4),
            None => Type::scalar("i64", 8),
        };
        if self.is_system(start) {
            return Some(integer);
        }
        let values = Vec::from_iter(values.iter().map(|(name, value)| format!("{name} = {value}")));
        self.lines.insert(
            name.to_owned(),
            format!("enum {name}({}) {{ {} }}", integer.rust, values.join(", ")),
        );
        Some(Type::new(name, integer.layout))
    }

    fn record(
        &mut self,
        name: &str,
        mut tokens: Tokens<'a>,
        is_union: bool,
        mut attributes: Attributes,
    ) -> Option<Type> {
        let (pack, mut members) = (self.pack_at(tokens.at)?, Vec::new());
        tokens.eat(b"{").then_some(())?;
        while !tokens.eat(b"}") {
            if tokens.eat(b"public") || tokens.eat(b"private") || tokens.eat(b"protected") {
                tokens.next();
                continue;
            } else if matches!(tokens.peek(), b"static" | b"typedef" | b"using") {
                tokens.find(|word| *word == b";")?;
                continue;
            }
            // A method, a bit-field or a nested definition ends this with no layout.
            let base = self.specifiers(&mut tokens)?;
            loop {
                members.push(declarator(&mut tokens, &base).filter(|it| it.name.is_some())?);
                // A default value does not change the layout.
                if matches!(tokens.peek(), b"=" | b"{") {
                    skip_value(&mut tokens)?;
                }
                match tokens.next()? {
                    b"," => {}
                    b";" => break,
                    _ => return None,
                }
            }
        }
        attributes.read(&mut tokens);
        let (mut fields, mut end, mut natural_end) = (Vec::new(), 0_u32, 0_u32);
        let (mut align, mut is_opaque) = (attributes.align.unwrap_or(1), is_union);
        let mut holds_opaque = false;
        for Declared { name, of, attributes: own } in members {
            let (name, layout) =
                (name?, of.layout.filter(|_| !own.is_unknown && !attributes.is_unknown)?);
            let packed = if attributes.is_packed || own.is_packed { 1 } else { layout.align };
            let placed = packed.max(own.align.unwrap_or(1)).min(pack);
            let offset = if is_union { 0 } else { end.checked_next_multiple_of(placed)? };
            (end, align) = (end.max(offset.checked_add(layout.size)?), align.max(placed));
            if name.starts_with(PADDING[1]) {
                return None;
            } else if !PADDING.iter().any(|padding| name.starts_with(padding)) {
                // Rust places each field at the next multiple of its alignment.
                is_opaque |= placed < layout.align
                    || natural_end.checked_next_multiple_of(layout.align)? != offset;
                holds_opaque |= of.is_opaque;
                natural_end = end;
                fields.push(format!("{name}: {} @{offset}", of.rust));
            }
        }
        let size = end.max(1).checked_next_multiple_of(align)?;
        is_opaque |= natural_end.checked_next_multiple_of(align)? != size;
        let defined = self.opaque(name, Layout { size, align });
        if is_opaque {
            return Some(defined);
        }
        *self.lines.get_mut(name)? += &format!(" {{ {} }}", fields.join(", "));
        Some(Type { is_opaque: holds_opaque, ..defined })
    }

    /// Defines a struct of which only the size and the alignment are known.
    pub fn opaque(&mut self, name: &str, layout @ Layout { size, align }: Layout) -> Type {
        let is_named = name != VOID && !name.starts_with(['[', '*']) && !self.is_scalar(name);
        let name = if is_named { name.to_owned() } else { format!("Bytes{size}_{align}") };
        self.lines.insert(name.clone(), format!("struct {name}({size}, {align})"));
        Type { is_opaque: true, ..Type::new(&name, Some(layout)) }
    }

    fn is_scalar(&self, name: &str) -> bool {
        name.starts_with("c_")
            || (name.starts_with(['i', 'u', 'f']) && name[1..].parse::<u8>().is_ok())
    }

    /// The most that `#pragma pack` lets a member be aligned to.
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

    /// CUDA's vector types, which cicc's C does not define.
    fn vector(&mut self, name: &str) -> Option<Type> {
        let (stem, align) = match name.rsplit_once('_') {
            Some((stem, "16a")) => (stem, Some(16)),
            Some((stem, "32a")) => (stem, Some(32)),
            _ => (name, None),
        };
        let (element, count) = stem.split_at_checked(stem.len().checked_sub(1)?)?;
        let count = count.parse::<u32>().ok().filter(|count| (1..=4).contains(count))?;
        let integer = |words: &[&str]| {
            names::integer(
                &[words, &[if element.starts_with('u') { "unsigned" } else { "signed" }]].concat(),
                false,
            )
        };
        let (rust, size) = match element.strip_prefix('u').unwrap_or(element) {
            "dim" if count == 3 => ("u32".to_owned(), 4),
            "longlong" => integer(&["long", "long"]),
            word @ ("char" | "short" | "int" | "long") => integer(&[word]),
            "float" | "double" | "__half" | "__nv_bfloat16" => {
                names::fixed(element).map(|(rust, size)| (rust.to_owned(), size))?
            }
            _ => return None,
        };
        let align = align.unwrap_or(if count == 3 { size } else { (size * count).min(16) });
        let fields = ["x", "y", "z", "w"]
            .iter()
            .zip(0..count)
            .map(|(field, at)| format!("{field}: {rust} @{}", at * size));
        let line = format!(
            "struct {name}({}, {align}) {{ {} }}",
            size * count,
            Vec::from_iter(fields).join(", ")
        );
        self.lines.insert(name.to_owned(), line);
        Some(Type::new(name, Some(Layout { size: size * count, align })))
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
