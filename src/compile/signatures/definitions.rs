//! The types that the names in a signature stand for.

use std::collections::{BTreeMap, BTreeSet};

use super::constants::wrapped;
use super::declarations::{Attributes, Declared, Layout, Type, is_among, text};
use super::names;
use super::records::Member;
use super::scopes::{Declaration, Kind, Name, Scopes, TAG_KEYWORDS};
use crate::compile::host::text::{Tokens, is_name, marker};
use crate::coverage::{demangle, source_name, unqualified};

/// The recursion limit for nested definitions and brackets.
const DEEPEST: usize = 64;

/// The types of one text: cicc's C, cudafe++'s C++, or the preprocessed source.
pub(super) struct Types<'a> {
    pub code: &'a [u8],
    pub scopes: Scopes<'a>,
    is_system: &'a dyn Fn(&str) -> bool,
    /// When `code` is cicc's C: the types of the preprocessed source that cicc read.
    pub source: Option<Box<Types<'a>>>,
    /// When `code` is cicc's C: the position of each enum's list of values, by the enum's path.
    pub enums: Option<BTreeMap<String, usize>>,
    /// The declaration being read is in an instance of a template.
    pub is_in_template: bool,
    /// The signature line of each struct and enum that has been read, by its name.
    pub lines: BTreeMap<String, String>,
    /// The members of each struct that has been read, by its name.
    pub members: BTreeMap<String, Vec<Member>>,
    /// The value of each constant expression that has been read, by its position.
    pub constants: BTreeMap<usize, Option<i128>>,
    /// Counts the values and member types that took more than a literal or a keyword to read, and
    /// so may have been misread. A definition is doubted if this count rises while it is read.
    pub doubts: usize,
    /// The host compiler has rejected a doubted layout, so no doubted definition gets a layout.
    pub is_refuted: bool,
    /// The doubted structs and enums by path, each with its layout and its name in C++.
    pub doubted: BTreeMap<String, (Layout, String)>,
    /// The types that have been resolved, by the position of the name in each declaration.
    known: BTreeMap<usize, Type>,
    depth: usize,
}

impl<'a> Types<'a> {
    pub fn new(code: &'a [u8], is_system: &'a dyn Fn(&str) -> bool) -> Self {
        Types {
            code,
            scopes: Scopes::new(code),
            is_system,
            source: None,
            enums: None,
            is_in_template: false,
            lines: BTreeMap::new(),
            members: BTreeMap::new(),
            constants: BTreeMap::new(),
            doubts: 0,
            is_refuted: false,
            doubted: BTreeMap::new(),
            known: BTreeMap::new(),
            depth: 0,
        }
    }

    /// Whether `at` is in a header of the toolkit or the system. Those change between releases.
    pub fn is_system(&self, at: usize) -> bool {
        (self.is_system)(&marker(self.code, at).0)
    }

    /// Runs a recursive step, or returns `None` at the recursion limit.
    pub fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth < DEEPEST { step(self) } else { None };
        self.depth -= 1;
        result
    }

    /// The signature lines of all the structs and enums that `items` refer to, directly or not.
    pub fn lines_for<'b>(&'b self, items: impl Iterator<Item = &'b str>) -> BTreeSet<&'b str> {
        let (mut found, mut unread) = (BTreeSet::new(), Vec::from_iter(items));
        while let Some(line) = unread.pop() {
            let words = line.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | ':'));
            let lines = words.filter_map(|word| self.lines.get(word)).map(String::as_str);
            unread.extend(lines.filter(|line| found.insert(*line)));
        }
        found
    }

    /// Reads `struct Name`, `enum class Name` or the like, with any definition that follows.
    pub fn tagged(&mut self, tokens: &mut Tokens<'a>) -> Option<Type> {
        let start = tokens.at;
        let is_enum = tokens.next()? == b"enum";
        _ = tokens.eat(b"class") || tokens.eat(b"struct");
        Attributes::default().read(tokens);
        let tag = is_name(tokens.peek()) || tokens.peek() == b"::";
        let tag = if tag { Some(Name::read(tokens)?) } else { None };
        tokens.eat(b"final");
        // A colon introduces a base class or an enum's underlying type, unless it is a bit-field's
        // width.
        if tokens.peek() == b":" && (!is_enum || tokens.clone().nth(1).is_some_and(is_name)) {
            while !matches!(tokens.peek(), b"{" | b";") {
                tokens.next()?;
            }
        }
        if tokens.eat(b"{") {
            tokens.arguments()?;
            Attributes::default().read(tokens);
        }
        Some(match tag {
            Some(tag) => self.named(&tag, true),
            // `typedef struct { … } Name;`
            None if self.code[..start].ends_with(b"typedef") && is_name(tokens.peek()) => {
                self.define(&self.scopes.qualified(start, text(tokens.peek())), start)
            }
            None => Type::unknown(),
        })
    }

    /// Resolves a type's name. `is_tag` says that the name follows a keyword such as `struct`.
    pub fn named(&mut self, name: &Name<'_>, is_tag: bool) -> Type {
        let plain = if name.word.starts_with("_ZSt") { &demangle(name.word) } else { name.word };
        let is_standard = name.qualifiers.first().is_none_or(|it| matches!(*it, "std" | "cuda"));
        if let Some((rust, size)) = names::fixed(plain).filter(|_| is_standard) {
            return Type::scalar(rust, size);
        } else if name.word == "void" {
            return Type::unknown();
        }
        let kinds = [Kind::Alias, Kind::Definition, Kind::Forward];
        let found = self.scopes.look_up(name, &kinds[usize::from(is_tag)..]);
        let is_users =
            found.as_ref().is_some_and(|it| it.kind != Kind::Forward && !self.is_system(it.at));
        self.doubts += usize::from(is_users);
        if !is_users
            && is_standard
            && let Some(vector) = self.vector(name.word)
        {
            return vector;
        }
        let Some(found) = found else { return Type::new(&names::of_tag(name.word), None) };
        if let Some(known) = self.known.get(&found.at) {
            return known.clone();
        }
        // A struct may hold a pointer to itself, and one that is never defined can be pointed to.
        let tag = self.scopes.qualified(found.at, name.word);
        let undefined = Type::new(&names::of_tag(&tag), None);
        self.known.insert(found.at, undefined.clone());
        let of = self.deeper(|types| match found.kind {
            Kind::Alias => {
                let of = types.declared_type(&found, name.word)?;
                Some(if is_users { types.restored(&names::of_tag(&tag), of) } else { of })
            }
            Kind::Definition => Some(types.define(&tag, found.start)),
            _ => None,
        });
        let of = of.unwrap_or(undefined);
        self.known.insert(found.at, of.clone());
        of
    }

    /// The type that an alias stands for, or that a variable has.
    pub fn declared_type(&mut self, found: &Declaration<'_>, name: &str) -> Option<Type> {
        let mut tokens = Tokens { text: self.code, at: found.start };
        let is_using = tokens.eat(b"using");
        if is_using && tokens.clone().nth(1) == Some(b"=") {
            tokens.nth(1);
        }
        let base = self.specifiers(&mut tokens)?;
        loop {
            let Declared { name: own, of, attributes } = self.declarator(&mut tokens, &base)?;
            if is_using || own.as_deref() == Some(name) {
                let is_plain = attributes.align.is_none() && !attributes.is_unknown;
                return (is_plain && matches!(tokens.peek(), b";" | b"," | b"=" | b"{"))
                    .then_some(of);
            }
            tokens.eat(b",").then_some(())?;
        }
    }

    /// The struct, union or enum whose keyword comes next after `start`.
    pub fn define(&mut self, tag: &str, start: usize) -> Type {
        let (name, mut tokens) = (names::of_tag(tag), Tokens { text: self.code, at: start });
        let (keyword, mut attributes) = (tokens.next().unwrap_or_default(), Attributes::default());
        let is_scoped = tokens.eat(b"class") || tokens.eat(b"struct");
        self.attributes(&mut attributes, &mut tokens);
        // A function may have the same name as a type, and C++ then needs the keyword to mean the
        // type.
        let mut in_source = format!("::{name}");
        if is_name(tokens.peek()) {
            tokens.next();
            in_source = format!("{} {in_source}", text(keyword));
        }
        tokens.eat(b"final");
        let is_instance = tag.starts_with("_Z") && demangle(tag).contains('<');
        let (outer, doubts) =
            (std::mem::replace(&mut self.is_in_template, is_instance), self.doubts);
        let defined = if keyword == b"enum" {
            self.enumeration(&name, tokens, is_scoped.then(|| Type::scalar("i32", 4)), attributes)
        } else if self.is_system(tokens.at) {
            None
        } else {
            self.deeper(|types| types.record(&name, tokens, keyword == b"union", attributes))
        };
        self.is_in_template = outer;
        if let Some(layout) =
            defined.as_ref().and_then(|it| it.layout).filter(|_| self.doubts > doubts)
        {
            if self.is_refuted {
                self.lines.remove(&name);
                return Type::new(&name, None);
            }
            self.doubted.insert(name.clone(), (layout, in_source));
        }
        defined.unwrap_or(Type::new(&name, None))
    }

    /// If the declaration at `start` defines or uses an unnamed type, defines that type as `name`.
    pub fn unnamed(&mut self, start: usize, name: &str) -> Option<Type> {
        let mut tokens = Tokens { text: self.code, at: start };
        while !is_among(TAG_KEYWORDS, tokens.peek()) {
            tokens.next().filter(|word| is_name(word))?;
        }
        let keyword = tokens.at;
        tokens.next();
        Attributes::default().read(&mut tokens);
        if tokens.peek() == b"{" {
            // A `static_assert` cannot name this type, so only the enclosing struct is confirmed.
            let defined = self.define(name, keyword);
            self.doubted.remove(name);
            return Some(defined);
        }
        // cicc gives unnamed types numbers, which depend on the toolkit's headers and so cannot be
        // used as names.
        let tag = Name::read(&mut tokens).filter(|tag| demangle(tag.word).ends_with('}'))?;
        let found = self.scopes.look_up(&tag, &[Kind::Definition])?;
        Some(self.define(name, found.start))
    }

    /// Reads an enum. Its underlying type is the one that its text gives, else `integer`, else a
    /// type that fits its values.
    pub fn enumeration(
        &mut self,
        name: &str,
        mut tokens: Tokens<'a>,
        integer: Option<Type>,
        mut attributes: Attributes,
    ) -> Option<Type> {
        let integer =
            if tokens.eat(b":") { Some(self.specifiers(&mut tokens)?.of) } else { integer };
        let start = tokens.eat(b"{").then_some(tokens.at)?;
        let values = self.enumerators(start, usize::MAX)?;
        tokens.arguments()?;
        self.attributes(&mut attributes, &mut tokens);
        let fit = |least: i128, most: i128| {
            values.iter().all(|(_, value)| (least..=most).contains(value))
        };
        let integer = match integer {
            _ if attributes.is_packed || attributes.align.is_some() || attributes.is_unknown => {
                return None;
            }
            Some(integer) if integer.rust == "bool" => Type::scalar("u8", 1),
            Some(integer) => integer,
            None if fit(i32::MIN.into(), i32::MAX.into()) => Type::scalar("i32", 4),
            None if fit(0, u32::MAX.into()) => Type::scalar("u32", 4),
            None if fit(0, u64::MAX.into()) => Type::scalar("u64", 8),
            None => Type::scalar("i64", 8),
        };
        if self.is_system(start) {
            return Some(integer);
        }
        let values = values.iter().map(|&(name, value)| {
            Some(format!("{} = {}", unqualified(&source_name(name)), wrapped(value, &integer)?))
        });
        let values = values.collect::<Option<Vec<_>>>()?.join(", ");
        self.lines.insert(name.to_owned(), format!("enum {name}({}) {{ {values} }}", integer.rust));
        Some(Type::new(name, integer.layout))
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
        // `__half2` and `__nv_bfloat162` have copy constructors, so they are not passed as C passes a struct.
        let is_opaque = element.starts_with("__");
        Some(Type { is_opaque, ..Type::new(name, Some(Layout { size: size * count, align })) })
    }
}
