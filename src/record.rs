//! The build record: what a build script made, and for which GPUs.
//!
//! It is how checks that run after the link know our containers from foreign ones. The script and
//! its reader can be different releases of this crate, so the format has a version;
//! docs/architecture.md describes it.

use std::fmt::{self, Write};

use crate::arch::{Arch, Capability, CudaVersion, Image, ImageKind, PtxIsa, Storage};
use crate::coverage::{Part, Scope};
use crate::error::{Code, Error, Printable, Result};

const HEADER: &str = "fatbin-record 1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub package: String,
    /// The GPUs of `archs` and `gpus`.
    pub gpus: Vec<Capability>,
    pub min_driver: Option<CudaVersion>,
    /// Nothing was compiled: the files are placeholders.
    pub placeholders: bool,
    pub units: Vec<UnitRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UnitRecord {
    pub name: String,
    pub scope: Scope,
    /// Absolute, or relative to the record's folder.
    pub files: Vec<String>,
    /// Those that hold code.
    pub containers: Vec<ContainerRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ContainerRecord {
    /// The fingerprint of its bytes, which a linker copies unchanged.
    pub id: u128,
    /// The source or archive member that it came from.
    pub source: String,
    /// A record on disk leaves out kernel names: the files have them.
    pub part: Part,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}\npackage {}", Printable(&self.package))?;
        self.gpus.iter().try_for_each(|gpu| writeln!(f, "gpu {gpu}"))?;
        self.min_driver.iter().try_for_each(|driver| writeln!(f, "min-driver {driver}"))?;
        if self.placeholders {
            writeln!(f, "placeholders")?;
        }
        for unit in &self.units {
            writeln!(f, "unit {}", Printable(&unit.name))?;
            match &unit.scope {
                Scope::Every => {}
                Scope::From(floor) => writeln!(f, "from {floor}")?,
                Scope::Only(targets) => {
                    targets.iter().try_for_each(|target| writeln!(f, "only {target}"))?
                }
            }
            unit.files.iter().try_for_each(|file| writeln!(f, "file {}", Printable(file)))?;
            for ContainerRecord { id, source, part } in &unit.containers {
                let word = if part.is_device_link { "device-link" } else { "container" };
                writeln!(f, "{word} {id:032x} {}", Printable(source))?;
                part.images.iter().try_for_each(|image| write_image(f, image))?;
            }
        }
        writeln!(f, "end")
    }
}

fn write_image(f: &mut fmt::Formatter<'_>, image: &Image) -> fmt::Result {
    match (image.kind, image.toolkit) {
        (ImageKind::Sass(arch), Some(toolkit)) => write!(f, "image sass {arch} {toolkit}")?,
        (ImageKind::Ptx(arch, isa), _) => write!(f, "image ptx {arch} {isa}")?,
        (ImageKind::Lto(arch), _) => write!(f, "image lto {arch} 0.0")?,
        _ => return writeln!(f, "image unknown"),
    }
    for (word, applies) in [(" zstd", image.storage == Storage::Zstd), (" grouped", image.grouped)]
    {
        f.write_str(if applies { word } else { "" })?;
    }
    f.write_char('\n')
}

impl Record {
    pub fn parse(text: &str) -> Result<Record> {
        let damaged = |what: String| {
            Error::new(Code::BinaryInvalid, format!("the build record {what}"))
                .help("run `cargo clean` and build again")
        };
        let mut lines = text.lines();
        match lines.next() {
            Some(HEADER) => {}
            Some(other) if other.starts_with("fatbin-record ") => {
                return Err(Error::new(
                    Code::BinaryInvalid,
                    format!("`{other}` is from a newer release of fatbin"),
                )
                .help(
                    "update fatbin, and `cargo fatbin`, to the release that the build script uses",
                ));
            }
            _ => return Err(damaged("does not start as one".to_owned())),
        }
        if lines.next_back() != Some("end") {
            return Err(damaged("is cut short".to_owned()));
        }
        let mut record = Record::default();
        for line in lines {
            record
                .read_line(line)
                .ok_or_else(|| damaged(format!("has a damaged line: `{line}`")))?;
        }
        Ok(record)
    }

    fn read_line(&mut self, line: &str) -> Option<()> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (word, self.units.last_mut()) {
            ("package", _) => self.package = rest.to_owned(),
            ("gpu", _) => self.gpus.push(Capability::from_dotted(rest)?),
            ("min-driver", _) => self.min_driver = Some(CudaVersion::parse(rest).ok()?),
            ("placeholders", _) => self.placeholders = true,
            ("unit", _) => {
                self.units.push(UnitRecord { name: rest.to_owned(), ..UnitRecord::default() })
            }
            ("from", Some(unit)) => unit.scope = Scope::From(Capability::from_dotted(rest)?),
            ("only", Some(UnitRecord { scope: Scope::Only(targets), .. })) => {
                targets.push(Arch::from_name(rest)?)
            }
            ("only", Some(unit)) => unit.scope = Scope::Only(vec![Arch::from_name(rest)?]),
            ("file", Some(unit)) => unit.files.push(rest.to_owned()),
            ("container" | "device-link", Some(unit)) => {
                let (id, source) = rest.split_once(' ')?;
                let part = Part { is_device_link: word == "device-link", images: Vec::new() };
                let id = u128::from_str_radix(id, 16).ok()?;
                unit.containers.push(ContainerRecord { id, source: source.to_owned(), part });
            }
            ("image", Some(unit)) => {
                unit.containers.last_mut()?.part.images.push(read_image(rest)?)
            }
            _ => return None,
        }
        Some(())
    }
}

fn read_image(text: &str) -> Option<Image> {
    if text == "unknown" {
        return Some(Image::new(ImageKind::Unknown(0)));
    }
    let mut words = text.split(' ');
    let (kind, arch) = (words.next()?, Arch::from_name(words.next()?)?);
    let (major, minor) = words.next()?.split_once('.')?;
    let (major, minor) = (major.parse().ok()?, minor.parse().ok()?);
    let mut image = match kind {
        "sass" => Image::sass(arch, CudaVersion::new(major, minor)),
        "ptx" => Image::new(ImageKind::Ptx(arch, PtxIsa { major, minor })),
        "lto" => Image::new(ImageKind::Lto(arch)),
        _ => return None,
    };
    for word in words {
        match word {
            "zstd" => image.storage = Storage::Zstd,
            "grouped" => image.grouped = true,
            _ => return None,
        }
    }
    Some(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by a released version, so it must stay readable. Never edit it; add another.
    const VERSION_1: &str = include_str!("../tests/data/version-1.record");

    #[test]
    fn a_version_1_record_opens_whole() {
        let record = Record::parse(VERSION_1).unwrap();
        assert_eq!(record.to_string(), VERSION_1);
        assert_eq!(record.units[1].scope, Scope::Only(vec![Arch::of("90a"), Arch::of("100f")]));
        assert_eq!(record.units[0].containers[0].source, "cuda/two words.cu");
    }

    #[test]
    fn a_cut_or_newer_record_is_refused() {
        for end in 0..VERSION_1.trim_end().len() {
            assert!(Record::parse(&VERSION_1[..end]).is_err(), "{end}");
        }
        let newer = Record::parse(&VERSION_1.replace("record 1", "record 2")).unwrap_err();
        assert!(newer.to_string().contains("newer release"), "{newer}");
    }
}
