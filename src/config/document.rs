//! A TOML file as values that know their line and column.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Code, Error, Origin, Result, Sourced, closest, listed};

/// A value, with the key that it stands under.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub key: Sourced<String>,
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Text(String),
    /// The number's text, because `12.10` and `12.1` are different versions.
    Number(String),
    Bool(bool),
    /// A path from a build script, which need not be Unicode. TOML has no such value.
    Path(PathBuf),
    List(Vec<Node>),
    /// The entries, in the order of the file.
    Table(Vec<Node>),
    Date,
}

pub(super) fn invalid(what: impl Into<String>, origin: &Origin) -> Error {
    Error::new(Code::ConfigInvalid, what).at(origin)
}

struct TomlFile<'a> {
    path: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
}

impl TomlFile<'_> {
    fn origin(&self, offset: usize) -> Origin {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let before = self.text.get(self.line_starts[line - 1]..offset).unwrap_or_default();
        Origin::Manifest { path: self.path.to_owned(), line, column: before.chars().count() + 1 }
    }

    fn table(&self, table: &DeTable<'_>) -> Value {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let node = |(key, value): (&Spanned<std::borrow::Cow<'_, str>>, _)| {
            self.node(self.origin(key.span().start).of(key.get_ref().to_string()), value)
        };
        Value::Table(entries.into_iter().map(node).collect())
    }

    fn node(&self, key: Sourced<String>, spanned: &Spanned<DeValue<'_>>) -> Node {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Number(
                i64::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| number.to_string(), |value| value.to_string()),
            ),
            DeValue::Float(number) => Value::Number(number.to_string()),
            DeValue::Boolean(value) => Value::Bool(*value),
            DeValue::Datetime(_) => Value::Date,
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.node(key.clone(), item)).collect())
            }
            DeValue::Table(table) => self.table(table),
        };
        Node { key, origin: self.origin(spanned.span().start), value }
    }
}

impl Node {
    /// Parses a whole file. Messages call it `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Node> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let line_starts =
            std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let file = TomlFile { path, text, line_starts };
        let table = DeTable::parse(text).map_err(|cause| {
            let origin = file.origin(cause.span().map_or(0, |span| span.start));
            invalid(format!("the manifest is not valid TOML: {}", cause.message()), &origin)
                .help("correct that line")
        })?;
        let origin = Origin::File(path.to_owned());
        Ok(Node { key: origin.of(String::new()), origin, value: file.table(table.get_ref()) })
    }

    /// The entries of a table; none for anything else.
    pub fn children(&self) -> &[Node] {
        match &self.value {
            Value::Table(entries) => entries,
            _ => &[],
        }
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// Follows a dotted path.
    pub fn get(&self, path: &str) -> Option<&Node> {
        path.split('.')
            .try_fold(self, |node, key| node.children().iter().find(|child| child.key.value == key))
    }

    /// The error for a value of the wrong type. `example` is a valid value.
    pub fn expected(&self, what: &str, example: &str) -> Error {
        let found = match &self.value {
            Value::Text(text) => format!("the string \"{text}\""),
            Value::Number(number) => format!("the number {number}"),
            Value::Bool(value) => format!("`{value}`"),
            Value::Path(_) => "a path".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
            Value::Date => "a date".to_owned(),
        };
        let key = &self.key.value;
        invalid(format!("`{key}` takes {what}, not {found}"), &self.origin)
            .help(format!("for example: `{key} = {example}`"))
    }

    pub fn table(&self, example: &str) -> Result<&[Node]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.expected("a table", example)),
        }
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value {
            Value::Bool(value) => Ok(value),
            _ => Err(self.expected("true or false", "true")),
        }
    }

    /// A string, or a number that was left unquoted.
    pub fn text(&self, example: &str) -> Result<Sourced<&str>> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Ok(self.origin.of(text)),
            _ => Err(self.expected("text", example)),
        }
    }

    /// The items of a list. A lone value is a list of one.
    pub fn texts(&self, example: &str) -> Result<Vec<Sourced<&str>>> {
        match &self.value {
            Value::List(items) => items.iter().map(|item| item.text(example)).collect(),
            Value::Text(_) | Value::Number(_) => Ok(vec![self.text(example)?]),
            _ => Err(self.expected("a list", example)),
        }
    }

    /// Like [`Node::texts`], for a key that takes paths.
    pub fn paths(&self, example: &str) -> Result<Vec<Sourced<PathBuf>>> {
        if let Value::Path(path) = &self.value {
            return Ok(vec![self.origin.of(path.clone())]);
        }
        Ok(self.texts(example)?.iter().map(|text| text.origin.of(text.value.into())).collect())
    }

    /// One of a fixed set of words, in any letter case.
    pub fn choice<T: Copy>(&self, words: &[(&str, T)]) -> Result<T> {
        let chosen = words.iter().find(
            |(word, _)| matches!(&self.value, Value::Text(t) if t.eq_ignore_ascii_case(word)),
        );
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let quoted: Vec<String> = words.iter().map(|(word, _)| format!("\"{word}\"")).collect();
            self.expected(&listed(&quoted, "or"), &quoted[0])
        })
    }

    /// The error for an unknown key. `known` lists the valid keys of the table that `place` names.
    pub fn unknown(&self, place: &str, known: &[&str]) -> Error {
        const OTHER_WORDS: [(&str, &str); 12] = [
            ("architectures", "archs"),
            ("targets", "archs"),
            ("gencode", "archs"),
            ("compute-cap", "archs"),
            ("files", "sources"),
            ("src", "sources"),
            ("includes", "include"),
            ("include-dirs", "include"),
            ("nvcc-flags", "flags"),
            ("libraries", "libs"),
            ("kernels", "libs"),
            ("driver", "min-driver"),
        ];
        let key = &self.key.value;
        let synonym = OTHER_WORDS
            .iter()
            .find(|(word, meant)| *word == key.replace('_', "-") && known.contains(meant));
        let meant =
            synonym.map(|(_, meant)| *meant).or_else(|| closest(key, known.iter().copied()));
        let keys = listed(known.iter().map(|key| format!("`{key}`")), "and");
        let help = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys are {keys}"),
        };
        invalid(format!("unknown key `{key}` in {place}"), &self.key.origin).help(help)
    }
}
