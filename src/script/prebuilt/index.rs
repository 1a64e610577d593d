//! The index of a prebuilt folder: what its files were made from. docs/formats.md describes the format.

use std::collections::BTreeSet;
use std::path::Path;

use crate::arch::{Arch, FileFacts};
use crate::hash::fingerprint;
use crate::link::HostNeeds;
use crate::plan::Targets;
use crate::verify::Source;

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
    /// For a library, what it needs of the machine that links it.
    pub host: Option<HostNeeds>,
    /// It is a library whose sources and headers define no kernel.
    pub defines_no_kernel: bool,
    /// The unit's own files. For a library, the files of the CUDA runtime follow.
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
    /// The file names of the headers that were read from the toolkit, the system or a git commit,
    /// and the file names that those headers test with `__has_include`.
    pub outside: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexedFile {
    pub name: String,
    pub hash: u128,
    /// The hash and the size, if the file is downloaded.
    pub pin: Option<Pin>,
    /// For a module's file, what its compilation showed.
    pub facts: FileFacts,
    /// For a library's archive, the source of each member.
    pub objects: Vec<Source>,
}

/// The SHA-256 and the size that a downloaded file must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pin {
    /// 64 digits, in lower case.
    pub sha256: String,
    pub size: usize,
}

impl Pin {
    pub fn of(bytes: &[u8]) -> Self {
        let digits = hmac_sha256::Hash::hash(bytes).map(|byte| format!("{byte:02x}"));
        Pin { sha256: digits.concat(), size: bytes.len() }
    }

    /// The name of a file at its URL, in a mirror and in the user's cache. It starts with part of
    /// the hash, so one folder can serve every target, release and crate. Characters that a hosting
    /// site might change are replaced.
    pub fn published_name(&self, name: &str) -> String {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        format!("{}-{name}", &self.sha256[..16])
    }

    fn parse(text: &str) -> Option<Self> {
        let (digits, size) = text.split_once(' ')?;
        let is_hash = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then_some(Pin { sha256: digits.to_ascii_lowercase(), size: size.parse().ok()? })
    }
}

/// A hash of a text file that is the same for LF and CRLF line endings.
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
        let is_plain = IndexedFile::is_name(&name) && !name.contains(['/', '\\']);
        is_plain.then(|| IndexedFile { name, hash, ..IndexedFile::default() })
    }

    /// Whether `prebuild` can write a file of this name.
    pub(super) fn is_name(name: &str) -> bool {
        [".fatbin", ".a", ".lib", ".dll"].iter().any(|end| name.ends_with(end))
            || name.starts_with("libcudart.so")
    }

    fn read_line(&mut self, line: &str) -> Option<()> {
        match line.split_once(' ')? {
            ("download", rest) => self.pin = Some(Pin::parse(rest)?),
            ("object", rest) => {
                let (code, rest) = hashed(rest)?;
                let [language, member, name] = Vec::from_iter(rest.splitn(3, ' '))[..] else {
                    return None;
                };
                self.objects.push(Source {
                    name: name.to_owned(),
                    member: Some(member.to_owned()),
                    is_cuda: language == "cuda",
                    facts: FileFacts::default(),
                    code: Some(code),
                });
            }
            _ => self
                .objects
                .last_mut()
                .map_or(&mut self.facts, |it| &mut it.facts)
                .read_line(line)?,
        }
        Some(())
    }
}

impl std::fmt::Display for IndexedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "file {:032x} {}", self.hash, self.name)?;
        if let Some(Pin { sha256, size }) = &self.pin {
            writeln!(f, "download {sha256} {size}")?;
        }
        write!(f, "{}", self.facts)?;
        for Source { name, member, is_cuda, facts, code } in &self.objects {
            let (language, member) =
                (if *is_cuda { "cuda" } else { "host" }, member.as_deref().unwrap_or("-"));
            write!(f, "object {:032x} {language} {member} {name}\n{facts}", code.unwrap_or(0))?;
        }
        Ok(())
    }
}

impl Index {
    pub const VERSION: u32 = 2;

    /// The files that an index lists, even if it is damaged, as after a merge conflict.
    pub fn listed_files(path: &Path) -> Vec<IndexedFile> {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        text.lines().filter_map(|line| IndexedFile::parse(line.strip_prefix("file ")?)).collect()
    }

    /// Reads an index. The error is the end of a sentence that starts with the file's name.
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
            host: None,
            defines_no_kernel: false,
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
            "external" => {
                self.host = Some(HostNeeds::AllSymbolsBut(
                    rest.split_whitespace().map(str::to_owned).collect(),
                ))
            }
            "msvc" => self.host = Some(HostNeeds::Toolset(rest.parse().ok()?)),
            "no-kernel" => self.defines_no_kernel = true,
            "file" => self.files.push(IndexedFile::parse(rest)?),
            _ if word.starts_with('+') => {}
            _ => self.files.last_mut()?.read_line(line)?,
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
        match &self.host {
            Some(HostNeeds::AllSymbolsBut(symbols)) => writeln!(
                f,
                "external{}",
                String::from_iter(symbols.iter().map(|it| format!(" {it}")))
            )?,
            Some(HostNeeds::Toolset(version)) => writeln!(f, "msvc {version}")?,
            None => {}
        }
        if self.defines_no_kernel {
            writeln!(f, "no-kernel")?;
        }
        for file in &self.files {
            write!(f, "{file}")?;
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
    const VERSION_2_LIBRARY: &str = include_str!("../../../tests/data/prebuilt-2-library.txt");

    #[test]
    fn a_version_2_index_opens_whole() {
        for text in [VERSION_2, VERSION_2_LIBRARY] {
            assert_eq!(Index::parse(text).unwrap().to_string(), text);
        }
        let archive = Index::parse(VERSION_2_LIBRARY).unwrap().files.remove(0);
        assert_eq!(archive.pin.unwrap().published_name(&archive.name), "3700827d6da8035f-libk.a");
        assert_eq!(archive.objects[1].name, "cuda/s.cu");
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
