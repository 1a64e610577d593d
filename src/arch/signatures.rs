//! What Rust can call in one source, as lines in the notation of a bindings file.

use std::collections::{BTreeMap, BTreeSet};

use super::Arch;

/// The items of one source. Each key is an item's line, such as `kernel step(v: *mut f32, n: u32)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signatures(pub BTreeMap<String, Definition>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Definition {
    /// The item's symbol, or `-` for a type. Symbols differ between platforms and packages, so they
    /// are kept out of the line.
    pub symbol: String,
    /// The archs whose PTX has the item. The set is empty for an item of host code.
    pub archs: BTreeSet<Arch>,
}

impl Signatures {
    /// A marker line that says that the source's signatures were read. Its archs are all the archs
    /// for which they were read.
    pub const READ: &str = "source";

    pub fn add(
        &mut self,
        line: String,
        symbol: impl Into<String>,
        archs: impl IntoIterator<Item = Arch>,
    ) {
        let new = Definition { symbol: symbol.into(), archs: BTreeSet::new() };
        self.0.entry(line).or_insert(new).archs.extend(archs);
    }

    pub fn merge(&mut self, other: Signatures) {
        for (line, Definition { symbol, archs }) in other.0 {
            self.add(line, symbol, archs);
        }
    }

    /// `None` if the source has not been read.
    pub fn archs(&self) -> Option<&BTreeSet<Arch>> {
        Some(&self.0.get(Self::READ)?.archs)
    }

    pub fn items(&self) -> impl Iterator<Item = (&str, &Definition)> {
        self.0.iter().map(|(line, it)| (line.as_str(), it)).filter(|(line, _)| *line != Self::READ)
    }
}

/// The kind and the name with which an item's line starts, such as `kernel step`.
pub(crate) fn head(line: &str) -> &str {
    line.split('(').next().unwrap_or_default()
}
