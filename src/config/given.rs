//! Keys that a build script gives. They are read by the code that reads the manifest's, so that both
//! have one meaning and one set of errors.

use std::path::Path;

use super::document::{Node, Value};
use crate::error::{Origin, Sourced};

/// Keys with their values, in the order given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Given(pub(super) Vec<Node>);

fn node(key: &str, value: Value) -> Node {
    Node { key: Origin::BuildScript.of(key.to_owned()), origin: Origin::BuildScript, value }
}

fn text(key: &str, value: &str) -> Node {
    node(key, Value::Text(value.to_owned()))
}

impl Given {
    pub fn flag(&mut self, key: &str, value: bool) {
        self.0.push(node(key, Value::Bool(value)));
    }

    pub fn text(&mut self, key: &str, value: &str) {
        self.0.push(text(key, value));
    }

    /// Adds a key whose value comes from an environment variable, which errors then point to.
    pub fn variable(&mut self, key: &str, value: Sourced<&str>) {
        self.0.push(Node { origin: value.origin, ..text(key, value.value) });
    }

    pub fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let items = items.into_iter().map(|item| text(key, item.as_ref()));
        self.0.push(node(key, Value::List(items.collect())));
    }

    pub fn paths(&mut self, key: &str, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        for path in paths {
            self.0.push(node(key, Value::Path(path.as_ref().to_owned())));
        }
    }

    pub fn table(&mut self, key: &str, entries: &[(&str, &str)]) {
        self.0.push(table(key, entries));
    }

    /// A table with one entry, `name`, which is a table itself.
    pub fn named_table(&mut self, key: &str, name: &str, entries: &[(&str, &str)]) {
        self.0.push(node(key, Value::Table(vec![table(name, entries)])));
    }
}

pub(super) fn table(key: &str, entries: &[(&str, &str)]) -> Node {
    node(key, Value::Table(entries.iter().map(|(key, value)| text(key, value)).collect()))
}
