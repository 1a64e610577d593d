//! Finding, for each file of the old build, the files of the new one that take its place.

use std::collections::{BTreeMap, BTreeSet};

use super::build::File;
use crate::cli::unpack::base_name;

/// The fewest digits that count as a hash in a file name. auditwheel writes eight.
const SHORTEST_HASH: usize = 8;

pub(super) struct Pairing<'a> {
    /// The old and the new file of each pair.
    pub pairs: Vec<(&'a File, &'a File)>,
    pub removed: Vec<&'a File>,
    added: Vec<&'a File>,
    new: &'a [File],
}

impl<'a> Pairing<'a> {
    /// Pairs files in four rounds: by path, by path without hashes, by path without hashes or
    /// versions, and by file name without hashes or versions.
    pub fn of(old: &'a [File], new: &'a [File]) -> Self {
        let (mut removed, mut added) = (Vec::from_iter(old), Vec::from_iter(new));
        let keys: [&dyn Fn(&str) -> String; 5] = [
            &str::to_owned,
            &without_hashes,
            &|name| without_hashes(base_name(name)),
            &without_versions,
            &|name| without_versions(base_name(name)),
        ];
        let pairs =
            keys.into_iter().flat_map(|key| take_pairs(&mut removed, &mut added, key)).collect();
        Pairing { pairs, removed, added, new }
    }

    /// The files of the new build that have gained this kernel, including new files that have it.
    pub fn new_homes(&self, kernel: &str) -> Vec<&'a File> {
        let lacked = self.pairs.iter().filter(|(old, _)| !old.kernels.contains_key(kernel));
        let files = lacked.map(|(_, new)| *new).chain(self.added.iter().copied());
        files.filter(|file| file.kernels.contains_key(kernel)).collect()
    }

    /// The files that took over the kernels of a removed file. There is a set for each kernel, and
    /// a GPU needs one file from each set. New files are preferred to files that the old build had
    /// too.
    pub fn heirs(&self, removed: &File) -> Vec<Vec<&'a File>> {
        let all = Vec::from_iter(self.new);
        let holders = |kernel: &String| {
            let among = |files: &[&'a File]| {
                Vec::from_iter(files.iter().copied().filter(|it| it.kernels.contains_key(kernel)))
            };
            [among(&self.added), among(&all)].into_iter().find(|files| !files.is_empty())
        };
        let mut seen = BTreeSet::new();
        let mut sets: Vec<_> = removed.kernels.keys().filter_map(holders).collect();
        sets.retain(|files| seen.insert(Vec::from_iter(files.iter().map(|file| &file.name))));
        if sets.is_empty() {
            sets.push(if self.added.is_empty() { all } else { self.added.clone() });
        }
        sets
    }
}

/// Drops hashes, and the digits and dots of versions, as in `libfoo.so.1.2` and `foo-1.2/`. An arch
/// such as `sm_90` stays.
fn without_versions(name: &str) -> String {
    let mut kept = String::new();
    for c in without_hashes(name).chars() {
        let is_arch =
            kept.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').ends_with("sm");
        if c != '.' && (is_arch || !c.is_ascii_digit()) {
            kept.push(c);
        }
    }
    kept
}

/// Drops the hashes that auditwheel, delvewheel and Cargo put into names, as in `libfoo-3fa1c2de.so`.
fn without_hashes(name: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let is_hash =
        |word: &str| word.len() >= SHORTEST_HASH && word.bytes().all(|it| it.is_ascii_hexdigit());
    let mut kept = String::new();
    for part in name.split_inclusive(is_separator) {
        let word = part.trim_end_matches(is_separator);
        if is_hash(word) {
            kept.pop();
        }
        kept += if is_hash(word) { &part[word.len()..] } else { part };
    }
    kept
}

/// Pairs the files whose key occurs exactly once in each build, and removes them from the lists.
fn take_pairs<'a>(
    old: &mut Vec<&'a File>,
    new: &mut Vec<&'a File>,
    key: &dyn Fn(&str) -> String,
) -> Vec<(&'a File, &'a File)> {
    let mut by_key = BTreeMap::<String, [Vec<&File>; 2]>::new();
    for (side, files) in [&mut *old, &mut *new].into_iter().enumerate() {
        for file in files.drain(..) {
            by_key.entry(key(&file.name)).or_default()[side].push(file);
        }
    }
    let mut pairs = Vec::new();
    for [before, after] in by_key.into_values() {
        if let ([before], [after]) = (&before[..], &after[..]) {
            pairs.push((*before, *after));
        } else {
            old.extend(before);
            new.extend(after);
        }
    }
    pairs
}
