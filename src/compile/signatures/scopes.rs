//! C++'s lookup of names: which declaration a name means at the place where it is used.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;

use super::declarations::{Attributes, is_among, text};
use crate::compile::host::text::{Tokens, is_name, stands_alone, word_before};

pub(super) const TAG_KEYWORDS: &str = "struct class union enum";

/// A name as it is used, such as `ns::Params`.
pub(super) struct Name<'a> {
    pub qualifiers: Vec<&'a str>,
    pub word: &'a str,
    /// The position of the use. For a name that starts with `::`, it is the end of the text, which
    /// is in the global scope.
    pub at: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// `typedef … NAME;`, `using NAME = …;` or `using ns::NAME;`
    Alias,
    /// `struct NAME { … }`, or the same for an enum
    Definition,
    /// `struct NAME;`
    Forward,
    /// `const int NAME = …;`, or any other variable or member
    Variable,
    Enumerator,
}

#[derive(Clone)]
pub(super) struct Declaration<'a> {
    pub kind: Kind,
    /// Where its statement starts. For an enumerator, that is the start of the enum's list.
    pub start: usize,
    /// Where its name is.
    pub at: usize,
    path: Vec<Scope<'a>>,
}

/// A namespace, a class or an enum.
#[derive(Clone, Copy)]
struct Scope<'a> {
    name: &'a str,
    keyword: &'a str,
    /// Its members can be named without it, as those of an inline namespace can.
    is_open: bool,
}

pub(super) struct Scopes<'a> {
    code: &'a [u8],
    /// The range from each `{` to its `}`, sorted by start.
    braces: OnceCell<Vec<Range<usize>>>,
    /// Each `using namespace`, by its position.
    directives: OnceCell<Vec<(usize, Vec<&'a str>)>>,
    declarations: RefCell<BTreeMap<String, Vec<Declaration<'a>>>>,
}

impl<'a> Name<'a> {
    /// Reads a qualified name, and skips any template arguments.
    pub fn read(tokens: &mut Tokens<'a>) -> Option<Self> {
        let (mut inside, start) = (tokens.clone(), tokens.at);
        let (end, word) = tokens.qualified_name()?;
        let at = if inside.peek() == b"::" { tokens.text.len() } else { start };
        inside.text = &inside.text[..end];
        let qualifiers = inside.filter(|word| is_name(word)).map(text).collect();
        Some(Name { qualifiers, word: text(word), at })
    }
}

impl<'a> Scopes<'a> {
    pub fn new(code: &'a [u8]) -> Self {
        let (braces, directives, declarations) = Default::default();
        Scopes { code, braces, directives, declarations }
    }

    /// Finds the declaration that `name` refers to, among those of the given `kinds`. If one scope
    /// has several, the kind that comes first in [`Kind`] wins.
    pub fn look_up(&self, name: &Name<'_>, kinds: &[Kind]) -> Option<Declaration<'a>> {
        let mut known = self.declarations.borrow_mut();
        let all = known.entry(name.word.to_owned()).or_insert_with(|| {
            let mentions = memmem::find_iter(self.code, name.word)
                .filter(|&at| stands_alone(self.code, at, name.word.as_bytes()));
            mentions.filter_map(|at| self.declaration_at(at, name.word)).collect()
        });
        // A struct can be pointed to before it is defined.
        let visible = all.iter().filter(|it| {
            kinds.contains(&it.kind) && (it.at < name.at || it.kind == Kind::Definition)
        });
        let visible = Vec::from_iter(visible);
        let here = Vec::from_iter(self.path(name.at)?.iter().map(|scope| scope.name));
        let directives = self.directives().iter().filter(|(at, _)| *at < name.at);
        (0..=here.len()).rev().find_map(|depth| {
            let nominated = directives.clone().map(|(_, words)| &words[..]);
            [&[][..]].into_iter().chain(nominated).find_map(|nominated| {
                let wanted = [&here[..depth], nominated, &name.qualifiers].concat();
                let found = visible.iter().filter(|it| is_named(&it.path, &wanted));
                found.min_by_key(|it| it.kind).map(|&it| it.clone())
            })
        })
    }

    /// Qualifies `name` with the namespaces and the classes that enclose `at`.
    pub fn qualified(&self, at: usize, name: &str) -> String {
        let outer = self.path(at).into_iter().flatten().map(|scope| scope.name);
        Vec::from_iter(outer.filter(|name| !name.is_empty()).chain([name])).join("::")
    }

    /// Whether `at` is in an `extern "C" { … }` block. `None` if it is in a class or a function.
    pub fn is_in_c_block(&self, at: usize) -> Option<bool> {
        let keywords = Vec::from_iter(self.path(at)?.iter().map(|scope| scope.keyword));
        let is_outside = !keywords.iter().any(|it| is_among(TAG_KEYWORDS, it.as_bytes()));
        is_outside.then(|| keywords.iter().rfind(|it| it.starts_with('"')) == Some(&"\"C\""))
    }

    /// The tokens from the start of the statement that `at` is in, without an access specifier.
    pub fn statement(&self, at: usize) -> Tokens<'a> {
        let start = self.code[..at].iter().rposition(|it| b";{}".contains(it));
        let mut tokens = Tokens { text: self.code, at: start.map_or(0, |it| it + 1) };
        while is_among("public private protected : __extension__", tokens.peek()) {
            tokens.next();
        }
        tokens
    }

    fn declaration_at(&self, at: usize, name: &str) -> Option<Declaration<'a>> {
        let next = Tokens { text: self.code, at: at + name.len() }.peek();
        is_among("{ : final ; = , } [ ( ) __attribute__ __attribute", next).then_some(())?;
        let mut tokens = self.statement(at);
        if self.code[..tokens.at].ends_with(b"}") && is_among("; , [ __attribute__", next) {
            // `typedef struct { … } Name;`, or `enum Mode { … } member;`
            let body = self.braces().iter().find(|it| it.end + 1 == tokens.at)?;
            let outer = self.statement(body.start);
            tokens = if is_among("typedef enum", outer.peek()) { outer } else { tokens };
        }
        let (mut start, first) = (tokens.at, tokens.peek());
        let mut head = tokens.clone();
        head.eat(b"typedef");
        let keyword = head.at;
        let is_tag = tag(&mut head).is_some_and(|_| head.at == at + name.len());
        let is_in_initialiser =
            self.code[start..at].iter().rfind(|it| b"=}".contains(it)) == Some(&b'=');
        let kind = match (first, next) {
            (_, b"{" | b":" | b"final") if is_tag => {
                start = keyword;
                let has_body = head.find(|word| matches!(*word, b"{" | b";"))? == b"{";
                if has_body { Kind::Definition } else { Kind::Forward }
            }
            (_, b";") if is_tag => Kind::Forward,
            (b"using", _) if tokens.clone().nth(1) == Some(b"namespace") => return None,
            (b"using", b"=") => Kind::Alias,
            (b"using", b";") if !is_in_initialiser => Kind::Alias,
            (b"typedef", _) if !is_tag && is_declarator(tokens.clone(), at) => Kind::Alias,
            (_, b"=" | b"," | b"}") if self.is_list_of_enum(start) => {
                let mut starts = tokens.arguments()?.into_iter();
                starts
                    .any(|it| word_end(self.code, it) == at + name.len())
                    .then_some(Kind::Enumerator)?
            }
            (b"using" | b"typedef", _) => return None,
            (_, b"=" | b"{" | b";" | b"," | b"[") if !is_in_initialiser => {
                let is_after_type = !self.code[..at].trim_ascii_end().ends_with(b":");
                (is_after_type && is_declarator(tokens, at)).then_some(Kind::Variable)?
            }
            _ => return None,
        };
        Some(Declaration { kind, start, at, path: self.path(at)? })
    }

    fn is_list_of_enum(&self, start: usize) -> bool {
        self.code[..start].ends_with(b"{")
            && tag(&mut self.statement(start - 1).skip_typedef())
                .is_some_and(|it| it.keyword == "enum")
    }

    /// The scopes that enclose `at`, the outermost first. `None` in a function or a template.
    fn path(&self, at: usize) -> Option<Vec<Scope<'a>>> {
        let (braces, mut path) = (self.braces(), Vec::new());
        for brace in &braces[..braces.partition_point(|it| it.start < at)] {
            if brace.end < at {
                continue;
            }
            let mut head = self.statement(brace.start).skip_typedef();
            let is_inline = head.eat(b"inline");
            if head.eat(b"extern") {
                let scope = Scope { name: "", keyword: text(head.next()?), is_open: true };
                path.push((head.at <= brace.start && head.peek() == b"{").then_some(scope)?);
            } else if head.eat(b"namespace") {
                Attributes::default().read(&mut head);
                let name = is_name(head.peek()).then(|| Name::read(&mut head)).flatten();
                let words = name.map(|it| [it.qualifiers, vec![it.word]].concat());
                // cudafe++ gives a name to a namespace that has none.
                let words = words.filter(|it| it != &["_NV_ANON_NAMESPACE"]).unwrap_or(vec![""]);
                path.extend(words.into_iter().map(|name| Scope {
                    name,
                    keyword: "namespace",
                    is_open: is_inline || name.is_empty(),
                }));
            } else {
                let mut scope = tag(&mut head).filter(|_| is_among("{ : final", head.peek()))?;
                // `typedef struct { … } Name;`
                if scope.name.is_empty() && self.statement(brace.start).peek() == b"typedef" {
                    let mut rest = Tokens { text: self.code, at: brace.end };
                    rest.next();
                    Attributes::default().read(&mut rest);
                    scope.name = rest.next().filter(|word| is_name(word)).map_or("", text);
                }
                path.push(scope);
            }
        }
        Some(path)
    }

    fn directives(&self) -> &[(usize, Vec<&'a str>)] {
        self.directives.get_or_init(|| {
            let directive = |at: usize| {
                let name =
                    Name::read(&mut Tokens { text: self.code, at: at + "using namespace".len() })?;
                self.path(at).map(|_| (at, [name.qualifiers, vec![name.word]].concat()))
            };
            memmem::find_iter(self.code, "using namespace").filter_map(directive).collect()
        })
    }

    /// Matches all braces. This is the only pass over every byte of the text, so it is a plain
    /// loop, which is quick even without optimisation.
    fn braces(&self) -> &[Range<usize>] {
        self.braces.get_or_init(|| {
            let (code, mut braces, mut open, mut at) = (self.code, Vec::new(), Vec::new(), 0);
            while at < code.len() {
                match code[at] {
                    b'{' => {
                        open.push(braces.len());
                        braces.push(at..code.len());
                    }
                    b'}' => open.pop().into_iter().for_each(|index| braces[index].end = at),
                    b'#' => at += memchr::memchr(b'\n', &code[at..]).unwrap_or_default(),
                    b'"' | b'\'' => at = literal_end(code, at).unwrap_or(at),
                    _ => {}
                }
                at += 1;
            }
            braces
        })
    }
}

impl Tokens<'_> {
    fn skip_typedef(mut self) -> Self {
        self.eat(b"typedef");
        self
    }
}

/// The position of the quote that closes the literal at `at`. `None` for a digit separator, as in
/// `1'000`.
fn literal_end(code: &[u8], at: usize) -> Option<usize> {
    let prefix = word_before(code, at);
    if prefix.first().is_some_and(u8::is_ascii_digit) {
        None
    } else if prefix.ends_with(b"R") {
        let delimiter = &code[at + 1..at + memchr::memchr(b'(', &code[at..])?];
        let end = [b")", delimiter, b"\""].concat();
        Some(at + memmem::find(&code[at..], &end)? + end.len() - 1)
    } else {
        Some(word_end(code, at) - 1).filter(|&end| end > at)
    }
}

/// Where the next token ends.
fn word_end(text: &[u8], at: usize) -> usize {
    let mut tokens = Tokens { text, at };
    tokens.next();
    tokens.at
}

/// Moves past `struct NAME`, `enum class NAME` or the like. There need not be a name.
fn tag<'a>(tokens: &mut Tokens<'a>) -> Option<Scope<'a>> {
    let keyword = text(tokens.next().filter(|word| is_among(TAG_KEYWORDS, word))?);
    let is_scoped = tokens.eat(b"class") || tokens.eat(b"struct");
    Attributes::default().read(tokens);
    let name = if is_name(tokens.peek()) { text(tokens.next()?) } else { "" };
    Some(Scope { name, keyword, is_open: keyword == "enum" && !is_scoped })
}

/// Whether the name at `at` is outside the parameters, the arguments and the bodies of its statement.
fn is_declarator(mut tokens: Tokens<'_>, at: usize) -> bool {
    while let Some(word) = tokens.next().filter(|word| tokens.at - word.len() < at) {
        let is_skipped = match word {
            b"(" if tokens.peek() == b"*" => false,
            b"(" | b"[" | b"{" => tokens.arguments().is_some(),
            b"<" => tokens.template_arguments().is_some(),
            _ => false,
        };
        if is_skipped && tokens.at > at {
            return false;
        }
    }
    // In `typedef Name (*Other)(int);`, the name is the result's type.
    !(tokens.eat(b"(") && tokens.eat(b"*"))
}

/// Whether `wanted` names this path, in which the open scopes can be left out.
fn is_named(path: &[Scope<'_>], wanted: &[&str]) -> bool {
    let mut wanted = wanted.iter().filter(|name| !name.is_empty()).peekable();
    path.iter().all(|scope| wanted.next_if(|name| **name == scope.name).is_some() || scope.is_open)
        && wanted.next().is_none()
}
