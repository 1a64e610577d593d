//! The index of a prebuilt folder: what its files were made from. docs/prebuilt.md describes the format.

use std::collections::BTreeSet;
use std::path::Path;

use crate::arch::{Arch, FileFacts};
use crate::hash::fingerprint;
use crate::plan::Targets;

pub(crate) const INDEX: &str = "fatbin-index.txt";
const HEADER: &str = "fatbin-prebuilt ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Index {
    /// Version 1 has no `unread` and `outside` lines, and no path that starts with `$`.
    pub version: u32,
    pub toolkit: semver::Version,
    /// Every target of that toolkit, so that a list can be resolved without it.
    pub supported: BTreeSet<Arch>,
    pub targets: Targets,
    pub inputs: Inputs,
    pub files: Vec<IndexedFile>,
}

/// Paths have `/` between folders, and start from the package or from a name such as `$OUT_DIR`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Inputs {
    pub options: u128,
    /// Each is a [`text_hash`] and a path.
    pub sources: Vec<(u128, String)>,
    pub headers: Vec<(u128, String)>,
    /// The files that the preprocessor could have found, and did not read.
    pub unread: BTreeSet<String>,
    /// The file names of the headers that were read from the toolkit, the system or a git commit, and
    /// of those that a commit's headers test for.
    pub outside: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct IndexedFile {
    pub name: String,
    pub hash: u128,
    pub facts: FileFacts,
}

/// The same whether lines end in LF or CRLF.
pub(super) fn text_hash(bytes: &[u8]) -> u128 {
    let lines =
        bytes.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    fingerprint(&lines.collect::<Vec<_>>().join(&b'\n'))
}

fn hashed(text: &str) -> Option<(u128, String)> {
    let (hash, path) = text.split_once(' ')?;
    Some((u128::from_str_radix(hash, 16).ok()?, path.to_owned()))
}

impl IndexedFile {
    fn parse(text: &str) -> Option<Self> {
        let (hash, name) = hashed(text)?;
        let is_fatbin = name.ends_with(".fatbin") && !name.contains(['/', '\\']);
        is_fatbin.then(|| IndexedFile { name, hash, facts: FileFacts::default() })
    }
}

impl Index {
    pub const VERSION: u32 = 2;

    /// The files that an index lists, even if it is damaged, as after a merge conflict.
    pub fn listed_files(path: &Path) -> Vec<IndexedFile> {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        text.lines().filter_map(|line| IndexedFile::parse(line.strip_prefix("file ")?)).collect()
    }

    /// The error completes a sentence about the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        Index::parse(
            &std::fs::read_to_string(path).map_err(|cause| format!("cannot be read ({cause})"))?,
        )
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        let version = lines.next().and_then(|line| line.strip_prefix(HEADER)?.parse().ok());
        let version = match (version, lines.next_back()) {
            (Some(version @ 1..=Index::VERSION), Some("end")) => version,
            (Some(version), _) if version > Index::VERSION => {
                return Err("is from a newer release of fatbin".to_owned());
            }
            _ => return Err("is damaged".to_owned()),
        };
        let mut index = Index {
            version,
            toolkit: semver::Version::new(0, 0, 0),
            supported: BTreeSet::new(),
            targets: Targets::default(),
            inputs: Inputs::default(),
            files: Vec::new(),
        };
        for line in lines {
            index.read_line(line).ok_or_else(|| format!("has a damaged line: `{line}`"))?;
        }
        Ok(index)
    }

    fn read_line(&mut self, line: &str) -> Option<()> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let archs =
            || rest.split_whitespace().map(Arch::from_name).collect::<Option<BTreeSet<_>>>();
        match word {
            "toolkit" => self.toolkit = rest.parse().ok()?,
            "supports" => self.supported = archs()?,
            "sass" => self.targets.sass = archs()?,
            "ptx" => self.targets.ptx = archs()?,
            "options" => self.inputs.options = u128::from_str_radix(rest, 16).ok()?,
            "source" => self.inputs.sources.push(hashed(rest)?),
            "header" => self.inputs.headers.push(hashed(rest)?),
            "unread" => _ = self.inputs.unread.insert(rest.to_owned()),
            "outside" => self.inputs.outside.extend(rest.split('/').map(str::to_owned)),
            "file" => self.files.push(IndexedFile::parse(rest)?),
            _ if word.starts_with('+') => {}
            _ => self.files.last_mut()?.facts.read_line(line)?,
        }
        Some(())
    }
}

impl std::fmt::Display for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{HEADER}{}\ntoolkit {}", self.version, self.toolkit)?;
        for (word, archs) in [
            ("supports", &self.supported),
            ("sass", &self.targets.sass),
            ("ptx", &self.targets.ptx),
        ] {
            writeln!(
                f,
                "{word}{}",
                archs.iter().map(|arch| format!(" {arch}")).collect::<String>()
            )?;
        }
        let Inputs { options, sources, headers, unread, outside } = &self.inputs;
        writeln!(f, "options {options:032x}")?;
        for (word, files) in [("source", sources), ("header", headers)] {
            files.iter().try_for_each(|(hash, path)| writeln!(f, "{word} {hash:032x} {path}"))?;
        }
        for path in unread {
            writeln!(f, "unread {path}")?;
        }
        if !outside.is_empty() {
            writeln!(
                f,
                "outside {}",
                Vec::from_iter(outside.iter().map(String::as_str)).join("/")
            )?;
        }
        for IndexedFile { name, hash, facts } in &self.files {
            writeln!(f, "file {hash:032x} {name}")?;
            write!(f, "{facts}")?;
        }
        writeln!(f, "end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by a released version, so it must stay readable. Never edit it; add another.
    const VERSION_1: &str =
        include_str!("../../../tests/data/prebuilt-1/prebuilt/fatbin-index.txt");
    const VERSION_2: &str =
        include_str!("../../../tests/data/prebuilt-2/prebuilt/fatbin-index.txt");

    #[test]
    fn a_version_2_index_opens_whole() {
        assert_eq!(Index::parse(VERSION_2).unwrap().to_string(), VERSION_2);
    }

    #[test]
    fn a_version_1_index_opens_whole_and_a_cut_or_newer_one_is_refused() {
        let index = Index::parse(VERSION_1).unwrap();
        assert_eq!(index.to_string(), VERSION_1);
        let later = format!(
            "\u{feff}{}",
            VERSION_1.replace("\nend", "\n+later\nend").replace('\n', "\r\n")
        );
        assert_eq!(Index::parse(&later), Ok(index));
        assert!((0..VERSION_1.len() - 1).all(|end| Index::parse(&VERSION_1[..end]).is_err()));
        assert!(
            Index::parse(&VERSION_1.replace("prebuilt 1", "prebuilt 3"))
                .unwrap_err()
                .contains("newer")
        );
    }
}
