//! The lines of a listing as values, and the Rust names that its items get.

use std::collections::{BTreeMap, BTreeSet};

use crate::script::bindings::Listing;

const KEYWORDS: &str = "as async await break const continue dyn else enum extern false fn for gen if impl in let loop match \
    mod move mut pub ref return static struct trait true try type unsafe use where while abstract become box do final \
    macro override priv typeof unsized virtual yield";
/// The keywords that cannot be written as raw identifiers.
const UNSPEAKABLE: [&str; 5] = ["self", "Self", "super", "crate", "_"];

/// Rust's own types, and those of `core::ffi`.
pub(super) const PRIMITIVES: &str =
    "i8 u8 i16 u16 i32 u32 i64 u64 i128 u128 isize usize f32 f64 bool c_char c_long c_ulong c_void";
/// The float types that Rust lacks, each with the integer type that holds its bits.
pub(super) const SMALL_FLOATS: [(&str, &str); 4] =
    [("f16", "u16"), ("bf16", "u16"), ("f8e4m3", "u8"), ("f8e5m2", "u8")];

/// A name with its type, which is in the listing's notation.
#[derive(Clone, Debug)]
pub(super) struct Field<'a> {
    pub name: &'a str,
    pub of: &'a str,
}

/// One line: `KIND NAME(INSIDE)REST`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item<'a> {
    pub line: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub inside: &'a str,
    pub rest: &'a str,
}

impl<'a> Item<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (kind, rest) = line.split_once(' ')?;
        let (name, rest) = rest.split_once('(')?;
        let (inside, rest) = rest.split_once(')')?;
        Some(Item { line, kind, name, inside, rest: rest.trim() })
    }

    pub fn parameters(&self) -> Vec<Field<'a>> {
        fields(self.inside, ": ")
    }

    /// A struct's fields, each with ` @OFFSET` after its type, or an enum's values.
    pub fn members(&self) -> Vec<Field<'a>> {
        fields(
            self.rest.strip_prefix('{').unwrap_or_default().trim_matches(['}', ' ']),
            if self.kind == "enum" { " = " } else { ": " },
        )
    }

    /// Whether the item is a struct or an enum whose size is known.
    pub fn is_type(&self) -> bool {
        matches!(self.kind, "struct" | "enum") && self.inside != "?"
    }

    /// The name without its template arguments, and those arguments.
    pub fn template(&self) -> (&'a str, Vec<&'a str>) {
        match self.name.strip_suffix('>').and_then(|name| name.split_once('<')) {
            Some((name, arguments)) => {
                (name, arguments.split(", ").filter(|it| !it.is_empty()).collect())
            }
            None => (self.name, Vec::new()),
        }
    }

    /// The C++ paths of the types that the item refers to.
    pub fn mentions(&self) -> Vec<&'a str> {
        let types = match self.kind {
            "struct" => self.members().iter().map(|field| field.of).collect(),
            "enum" => Vec::new(),
            "variable" => vec![self.inside],
            _ => self
                .parameters()
                .iter()
                .map(|field| field.of)
                .chain(self.template().1)
                .chain([self.rest])
                .collect(),
        };
        types.into_iter().filter_map(base_of).collect()
    }
}

fn fields<'a>(list: &'a str, separator: &str) -> Vec<Field<'a>> {
    let pairs = list.split(", ").filter_map(|field| field.split_once(separator));
    pairs.map(|(name, of)| Field { name, of }).collect()
}

/// The one named type in a type such as `*const [ns::Params; 4]`.
pub(super) fn base_of(of: &str) -> Option<&str> {
    let mut words = of.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | ':'));
    words.find(|word| {
        word.starts_with(|c: char| !c.is_ascii_digit())
            && !matches!(*word, "const" | "mut" | "true" | "false")
    })
}

/// The items of each source.
pub(super) fn by_source(listing: &Listing) -> BTreeMap<&str, Vec<Item<'_>>> {
    let sources = listing.0.iter().map(|(stem, items)| {
        (stem.as_str(), items.values().filter_map(|item| Item::parse(&item.line)).collect())
    });
    sources.collect()
}

/// Gives out the identifiers of one Rust scope, each once.
#[derive(Clone, Default)]
pub(super) struct Scope(BTreeSet<String>);

impl Scope {
    pub fn with(mut self, taken: &str) -> Self {
        self.0.extend(taken.split_whitespace().map(str::to_owned));
        self
    }

    /// Reserves an identifier as close to `wanted` as Rust's rules and the identifiers in use allow.
    pub fn take(&mut self, wanted: &str) -> String {
        let wanted = wanted.replace('-', "minus");
        let words = wanted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
        if !name.starts_with(|c: char| !c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while UNSPEAKABLE.contains(&name.as_str()) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        if KEYWORDS.split_whitespace().any(|keyword| keyword == name) {
            format!("r#{name}")
        } else {
            name
        }
    }

    /// Reserves an identifier for each C++ path: the last segment, or the whole path if two paths
    /// have the same last segment.
    pub fn take_all(&mut self, paths: &[&str], spell: fn(&str) -> String) -> Vec<String> {
        let short = |path: &str| spell(crate::coverage::unqualified(path));
        let mut counts = BTreeMap::<String, usize>::new();
        for path in paths {
            *counts.entry(short(path)).or_default() += 1;
        }
        let wanted = |path: &&str| if counts[&short(path)] > 1 { spell(path) } else { short(path) };
        paths.iter().map(|path| self.take(&wanted(path))).collect()
    }
}

/// `affine_f32` gives `AffineF32`.
pub(super) fn camel_case(name: &str) -> String {
    let name = name.replace('-', "_minus");
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}
