//! The index of a prebuilt folder: what its files were made from. docs/prebuilt.md describes the format.

use std::collections::BTreeSet;
use std::path::Path;

use crate::arch::Arch;
use crate::arch::FileFacts;
use crate::config::Options;
use crate::hash::fingerprint;
use crate::plan::Targets;
use crate::sys::Env;

pub(crate) const INDEX: &str = "fatbin-index.txt";
const HEADER: &str = "fatbin-prebuilt 1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Index {
    pub toolkit: semver::Version,
    /// Every target of that toolkit, so that a list can be resolved without it.
    pub supported: BTreeSet<Arch>,
    pub targets: Targets,
    pub options: u128,
    /// Each is a [`text_hash`], and a path from the package with `/` between folders.
    pub sources: Vec<(u128, String)>,
    pub headers: Vec<(u128, String)>,
    pub files: Vec<IndexedFile>,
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

pub(super) fn options_hash(env: &Env, options: &Options) -> u128 {
    fingerprint(options.identity(env).as_bytes())
}

impl Index {
    /// The error completes a sentence about the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        Index::parse(
            &std::fs::read_to_string(path).map_err(|cause| format!("cannot be read ({cause})"))?,
        )
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        match (lines.next(), lines.next_back()) {
            (Some(HEADER), Some("end")) => {}
            (Some(other), _) if other != HEADER && other.starts_with("fatbin-prebuilt ") => {
                return Err("is from a newer release of fatbin".to_owned());
            }
            _ => return Err("is damaged".to_owned()),
        }
        let mut index = Index {
            toolkit: semver::Version::new(0, 0, 0),
            supported: BTreeSet::new(),
            targets: Targets::default(),
            options: 0,
            sources: Vec::new(),
            headers: Vec::new(),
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
        let hashed = || {
            let (hash, path) = rest.split_once(' ')?;
            Some((u128::from_str_radix(hash, 16).ok()?, path.to_owned()))
        };
        match word {
            "toolkit" => self.toolkit = rest.parse().ok()?,
            "supports" => self.supported = archs()?,
            "sass" => self.targets.sass = archs()?,
            "ptx" => self.targets.ptx = archs()?,
            "options" => self.options = u128::from_str_radix(rest, 16).ok()?,
            "source" => self.sources.push(hashed()?),
            "header" => self.headers.push(hashed()?),
            "file" => {
                let (hash, name) = hashed()
                    .filter(|(_, name)| name.ends_with(".fatbin") && !name.contains(['/', '\\']))?;
                self.files.push(IndexedFile { name, hash, facts: FileFacts::default() });
            }
            "idle" => self.files.last_mut()?.facts.read_line(line)?,
            _ if word.starts_with('+') => {}
            _ => return None,
        }
        Some(())
    }
}

impl std::fmt::Display for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{HEADER}\ntoolkit {}", self.toolkit)?;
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
        writeln!(f, "options {:032x}", self.options)?;
        for (word, files) in [("source", &self.sources), ("header", &self.headers)] {
            files.iter().try_for_each(|(hash, path)| writeln!(f, "{word} {hash:032x} {path}"))?;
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
            Index::parse(&VERSION_1.replace("prebuilt 1", "prebuilt 2"))
                .unwrap_err()
                .contains("newer")
        );
    }
}
