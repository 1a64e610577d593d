//! The build record: what a build script made, and for which GPUs.
//!
//! Checks that run after the link use it to tell our containers from foreign ones. The script and the
//! reader can be different releases of this crate; docs/formats.md describes the format.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::arch::{
    Arch, Capability, CudaVersion, DeviceLink, DriverFunction, Image, ImageKind, LinkInputs,
    Linkage, PtxIsa, Storage,
};
use crate::coverage::{ContainerInfo, Owner, Program, Scope};
use crate::error::{Code, Error, Printable, Result};

/// Version 2 adds optional lines, which start with `+`. A reader skips those that it does not know.
/// A record without any is written as version 1, so that readers of version 1 can still open it.
const HEADERS: [&str; 2] = ["fatbin-record 1", "fatbin-record 2"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub package: String,
    /// From `archs`, `gpus` and `min-driver`.
    pub list: GpuList,
    /// The GPUs that `prefer-native` built for in place of `list`. Empty if it did not narrow the
    /// build.
    pub native: Vec<Capability>,
    /// Nothing was compiled: the files are placeholders.
    pub placeholders: bool,
    pub units: Vec<UnitRecord>,
    /// The words of the `allow` key.
    pub allowed: Vec<String>,
    /// What the build found suspicious in the code. Cargo hides a dependency's warnings.
    pub warnings: Vec<String>,
    /// The manifest's keys that a list from the shell has switched off: `gpus` and `min-driver`.
    pub dropped_keys: Vec<String>,
    /// The CUDA runtimes that its libraries were compiled for. A script that makes one build has at
    /// most one.
    pub runtimes: Vec<Runtime>,
}

/// The CUDA runtime whose headers some host code was compiled with, and how its package links it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Runtime {
    pub release: CudaVersion,
    pub cudart: Cudart,
}

/// How the CUDA runtime is linked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cudart {
    #[default]
    Static,
    Shared,
    None,
}

impl Cudart {
    pub const WORDS: [(&str, Cudart); 3] =
        [("static", Cudart::Static), ("shared", Cudart::Shared), ("none", Cudart::None)];
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UnitRecord {
    pub name: String,
    pub scope: Scope,
    /// The targets of the unit's `only` that the package's list left out. Optional targets and
    /// units do not count.
    pub unbuilt: Vec<Arch>,
    /// The list that this unit was built for, if its script made builds for different lists.
    pub own_list: Option<GpuList>,
    /// It is a library that is meant to have no device code, unlike the stubs of a skipped unit.
    pub is_host_only: bool,
    /// The paths of its files: absolute, or relative to the record's folder.
    pub files: Vec<String>,
    /// Its containers. Stubs are left out, unless they are device links.
    pub containers: Vec<ContainerRecord>,
    /// For each object of a library, by its name in the archive: a fingerprint that two copies of the same
    /// code share, in whichever package they were compiled.
    pub objects: BTreeMap<String, u128>,
    /// The driver functions that its host code calls, each with the first source that calls it.
    pub driver_functions: Vec<DriverFunction>,
}

/// The GPUs that a build is for, and the oldest driver on which they must work.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GpuList {
    pub gpus: Vec<Capability>,
    pub min_driver: Option<CudaVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ContainerRecord {
    /// The fingerprint of its bytes, which a linker copies unchanged.
    pub id: u128,
    /// The source or archive member that it came from.
    pub source: String,
    pub linkage: Linkage,
    /// A record on disk leaves out kernel names: the files have them.
    pub images: Vec<Image>,
}

impl GpuList {
    /// Adds another list's GPUs, and keeps the newer of the two drivers.
    pub fn add(&mut self, other: GpuList) {
        self.gpus.extend(other.gpus);
        self.gpus.sort_unstable();
        self.gpus.dedup();
        self.min_driver = self.min_driver.max(other.min_driver);
    }
}

impl Record {
    pub fn is_narrowed(&self) -> bool {
        !self.native.is_empty()
    }

    /// The GPUs that it was in fact built for.
    pub fn own_gpus(&self) -> &[Capability] {
        if self.is_narrowed() { &self.native } else { &self.list.gpus }
    }

    /// Whether its units are all libraries of host code, which run with any GPU.
    pub fn is_host_only(&self) -> bool {
        !self.units.is_empty() && self.units.iter().all(|unit| unit.is_host_only)
    }

    /// For a package with a library of only host code, the oldest driver on which its CUDA runtime
    /// starts. For other libraries, the device code already implies that driver.
    pub fn host_code_driver(&self) -> Option<CudaVersion> {
        let major = self.runtimes.iter().map(|runtime| runtime.release.major).max()?;
        self.units.iter().any(|unit| unit.is_host_only).then(|| CudaVersion::new(major, 0))
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.units.iter().flat_map(|unit| &unit.containers).flat_map(|container| &container.images)
    }

    /// The calls of all its units, with their callers named as in messages about a linked file.
    pub fn named_driver_functions(&self) -> impl Iterator<Item = DriverFunction> {
        self.units.iter().flat_map(|unit| {
            unit.driver_functions.iter().map(|call| DriverFunction {
                caller: format!("`{}` of `{}`", call.caller, unit.name),
                ..call.clone()
            })
        })
    }

    /// The copy of the record that goes into every program which links the package. It has a NUL at
    /// each end. Warnings and folders are left out, because they can reveal the builder's machine.
    pub fn embedded(&self) -> String {
        let mut copy = Record { warnings: Vec::new(), ..self.clone() };
        for unit in &mut copy.units {
            (unit.files, unit.objects) = Default::default();
            let callers = unit.driver_functions.iter_mut().map(|call| &mut call.caller);
            for source in unit.containers.iter_mut().map(|it| &mut it.source).chain(callers) {
                source.drain(..source.rfind(['/', '\\']).map_or(0, |at| at + 1));
            }
        }
        format!("\0{copy}\0")
    }

    /// Adds a later build of the same script. A unit that was built again is replaced, and every unit
    /// keeps the list that it was built for.
    pub fn merge(&mut self, mut later: Record) {
        self.units.retain(|old| later.units.iter().all(|new| new.files != old.files));
        if self.units.is_empty() {
            (self.list, self.native) = (later.list, later.native);
        } else if !later.units.is_empty() {
            let has_own_lists = self.units.iter().any(|unit| unit.own_list.is_some());
            if has_own_lists || self.list != later.list {
                for Record { list, units, .. } in [&mut *self, &mut later] {
                    for unit in units {
                        unit.own_list.get_or_insert_with(|| list.clone());
                    }
                }
                // Older readers skip the units' own lists. With the union here, they check every
                // unit against all the lists, which can only be too strict.
                self.list.add(later.list);
            }
            if !self.is_narrowed() {
                self.native = later.native;
            }
        }
        self.placeholders |= later.placeholders;
        self.units.append(&mut later.units);
        later.runtimes.retain(|runtime| !self.runtimes.contains(runtime));
        self.runtimes.append(&mut later.runtimes);
        for (all, new) in [
            (&mut self.allowed, later.allowed),
            (&mut self.warnings, later.warnings),
            (&mut self.dropped_keys, later.dropped_keys),
        ] {
            all.extend(new);
            all.sort();
            all.dedup();
        }
    }
}

impl UnitRecord {
    fn has_device_link(&self) -> bool {
        self.containers.iter().any(|container| container.linkage == Linkage::DeviceLink)
    }
}

/// Several units as one program: their containers, each with its unit's scope, and their calls of
/// driver functions.
pub(crate) fn program<'a>(units: impl IntoIterator<Item = &'a UnitRecord>) -> Program {
    let units = Vec::from_iter(units);
    let mut program = program_of_containers(units.iter().map(|it| (&*it.containers, &it.scope)));
    program.driver_functions = units.iter().flat_map(|it| it.driver_functions.clone()).collect();
    program.is_host_only = !units.is_empty() && units.iter().all(|unit| unit.is_host_only);
    program
}

/// A program of only device code. Each group is some containers and the GPUs that they are meant
/// for.
pub(crate) fn program_of_containers<'a>(
    groups: impl IntoIterator<Item = (&'a [ContainerRecord], &'a Scope)>,
) -> Program {
    let (mut containers, mut links) = (Vec::new(), Vec::new());
    for (recorded, scope) in groups {
        let with = |linkage| {
            let numbered = (containers.len()..).zip(recorded);
            numbered.filter(move |(_, it)| it.linkage == linkage).map(|(at, _)| at)
        };
        let inputs = LinkInputs::All(with(Linkage::Relocatable).collect());
        links.extend(
            with(Linkage::DeviceLink)
                .map(|container| DeviceLink { container, inputs: inputs.clone() }),
        );
        containers.extend(recorded.iter().map(|it| ContainerInfo {
            owner: Some(Owner { scopes: vec![scope.clone()], ..Owner::default() }),
            ..ContainerInfo::new(it.source.clone(), it.linkage, it.images.clone(), false)
        }));
    }
    Program::new(containers, links)
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = String::new();
        self.write_lines(&mut lines)?;
        write!(f, "{}\n{lines}", HEADERS[usize::from(lines.contains("\n+"))])
    }
}

impl Record {
    fn write_lines(&self, f: &mut String) -> fmt::Result {
        writeln!(f, "package {}", Printable(&self.package))?;
        self.list.gpus.iter().try_for_each(|gpu| writeln!(f, "gpu {gpu}"))?;
        self.list.min_driver.iter().try_for_each(|driver| writeln!(f, "min-driver {driver}"))?;
        if self.placeholders {
            writeln!(f, "placeholders")?;
        }
        self.native.iter().try_for_each(|gpu| writeln!(f, "+native {gpu}"))?;
        self.allowed.iter().try_for_each(|word| writeln!(f, "+allow {word}"))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "+warning {}", Printable(text)))?;
        self.dropped_keys.iter().try_for_each(|key| writeln!(f, "+dropped {key}"))?;
        for Runtime { release, cudart } in &self.runtimes {
            let mut words = Cudart::WORDS.iter().filter(|(_, it)| it == cudart);
            words.try_for_each(|(word, _)| writeln!(f, "+runtime {release} {word}"))?;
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
            unit.unbuilt.iter().try_for_each(|target| writeln!(f, "+unbuilt {target}"))?;
            if let Some(GpuList { gpus, min_driver }) = &unit.own_list {
                gpus.iter().try_for_each(|gpu| writeln!(f, "+gpu {gpu}"))?;
                min_driver.iter().try_for_each(|driver| writeln!(f, "+min-driver {driver}"))?;
            }
            if unit.is_host_only {
                writeln!(f, "+host-only")?;
            }
            unit.files.iter().try_for_each(|file| writeln!(f, "file {}", Printable(file)))?;
            for (member, code) in &unit.objects {
                writeln!(f, "+object {code:032x} {}", Printable(member))?;
            }
            for DriverFunction { needs, symbol, caller } in &unit.driver_functions {
                writeln!(f, "+driver-function {needs} {symbol} {}", Printable(caller))?;
            }
            let has_device_link = unit.has_device_link();
            for ContainerRecord { id, source, linkage, images } in &unit.containers {
                let word =
                    if *linkage == Linkage::DeviceLink { "device-link" } else { "container" };
                writeln!(f, "{word} {id:032x} {}", Printable(source))?;
                if has_device_link && *linkage == Linkage::Whole {
                    writeln!(f, "+whole")?;
                }
                images.iter().try_for_each(|image| write_image(f, image))?;
            }
        }
        writeln!(f, "end")
    }
}

fn write_image(f: &mut String, image: &Image) -> fmt::Result {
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
    f.write_char('\n')?;
    let mut kernel = image.large_parameters.iter();
    kernel.try_for_each(|name| writeln!(f, "+large-parameters {}", Printable(name)))
}

impl Record {
    pub fn parse(text: &str) -> Result<Record> {
        let damaged = |what: String| {
            Error::new(Code::BinaryInvalid, format!("the build record {what}"))
                .help("run `cargo clean` and build again")
        };
        let mut lines = text.lines();
        match lines.next() {
            Some(header) if HEADERS.contains(&header) => {}
            Some(other) if other.starts_with("fatbin-record ") => {
                return Err(Error::new(
                    Code::BinaryInvalid,
                    format!("`{other}` is from a newer release of fatbin"),
                )
                .help(
                    "update fatbin, and `cargo fatbin`, to the release that the build script uses",
                ));
            }
            _ => return Err(damaged("does not start with a `fatbin-record` line".to_owned())),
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
            ("gpu", _) => self.list.gpus.push(Capability::from_dotted(rest)?),
            ("min-driver", _) => self.list.min_driver = Some(CudaVersion::parse(rest).ok()?),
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
                // A container counts as relocatable unless a `+whole` line follows. In a unit with
                // no device link, the two are judged alike.
                let linkage =
                    if word == "container" { Linkage::Relocatable } else { Linkage::DeviceLink };
                let (id, source) = (u128::from_str_radix(id, 16).ok()?, source.to_owned());
                unit.containers.push(ContainerRecord { id, source, linkage, images: Vec::new() });
            }
            ("image", Some(unit)) => unit.containers.last_mut()?.images.push(read_image(rest)?),
            ("+native", _) => self.native.push(Capability::from_dotted(rest)?),
            ("+allow", _) => self.allowed.push(rest.to_owned()),
            ("+warning", _) => self.warnings.push(rest.to_owned()),
            ("+dropped", _) => self.dropped_keys.push(rest.to_owned()),
            ("+runtime", _) => {
                let (release, word) = rest.split_once(' ')?;
                let (_, cudart) = Cudart::WORDS.into_iter().find(|(known, _)| *known == word)?;
                self.runtimes.push(Runtime { release: CudaVersion::parse(release).ok()?, cudart });
            }
            ("+object", Some(unit)) => {
                let (code, member) = rest.split_once(' ')?;
                unit.objects.insert(member.to_owned(), u128::from_str_radix(code, 16).ok()?);
            }
            ("+driver-function", Some(unit)) => {
                let (needs, rest) = rest.split_once(' ')?;
                let (symbol, caller) = rest.split_once(' ')?;
                let (needs, symbol, caller) =
                    (CudaVersion::parse(needs).ok()?, symbol.into(), caller.into());
                unit.driver_functions.push(DriverFunction { needs, symbol, caller });
            }
            ("+gpu", Some(unit)) => {
                unit.own_list.get_or_insert_default().gpus.push(Capability::from_dotted(rest)?)
            }
            ("+min-driver", Some(unit)) => {
                unit.own_list.as_mut()?.min_driver = Some(CudaVersion::parse(rest).ok()?)
            }
            ("+unbuilt", Some(unit)) => unit.unbuilt.push(Arch::from_name(rest)?),
            ("+large-parameters", Some(unit)) => {
                unit.containers.last_mut()?.images.last_mut()?.large_parameters = Some(rest.into())
            }
            ("+host-only", Some(unit)) => unit.is_host_only = true,
            ("+whole", Some(unit)) => unit.containers.last_mut()?.linkage = Linkage::Whole,
            _ if word.starts_with('+') => {}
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
    const VERSION_2: &str = include_str!("../tests/data/version-2.record");

    #[test]
    fn a_version_1_record_opens_whole() {
        let record = Record::parse(VERSION_1).unwrap();
        assert_eq!(record.to_string(), VERSION_1);
        assert_eq!(record.units[1].scope, Scope::Only(vec![Arch::of("90a"), Arch::of("100f")]));
        assert_eq!(record.units[0].containers[0].source, "cuda/two words.cu");
    }

    #[test]
    fn optional_lines_raise_the_version_and_unknown_ones_are_skipped() {
        let mut record = Record::parse(VERSION_1).unwrap();
        record.units[0].containers[0].linkage = Linkage::Whole;
        assert_eq!(record.to_string(), VERSION_2);
        let later = VERSION_2.replace("\nunit ", "\n+a later fact\nunit ");
        assert_eq!(Record::parse(&later).unwrap(), record);
        assert!(Record::parse(&later.replace("+a later", "a later")).is_err());
    }

    #[test]
    fn the_lines_about_a_whole_program_are_kept_and_the_embedded_copy_names_no_folder() {
        let text = include_str!("../tests/data/version-2-program.record");
        let record = Record::parse(text).unwrap();
        assert_eq!(record.to_string(), text);
        let embedded = record.embedded();
        assert!(embedded.contains("cuCtxCreate_v4 two words.cu\n") && !embedded.contains('/'));
    }

    #[test]
    fn builds_for_different_lists_each_keep_their_own() {
        let build = |name: &str, gpus: &[u32]| Record {
            list: GpuList {
                gpus: gpus.iter().map(|&gpu| Capability::of(gpu)).collect(),
                min_driver: Some(CudaVersion::new(12, 4)),
            },
            units: vec![UnitRecord { files: vec![name.to_owned()], ..UnitRecord::default() }],
            ..Record::default()
        };
        let mut record = build("a", &[90]);
        record.merge(build("a", &[80]));
        assert_eq!(record, build("a", &[80]));
        record.merge(build("b", &[90]));
        record.merge(build("c", &[80, 90]));
        let lists = Vec::from_iter(record.units.iter().map(|unit| unit.own_list.clone().unwrap()));
        assert_eq!(lists, [&[80][..], &[90], &[80, 90]].map(|gpus| build("", gpus).list));
        assert_eq!(Record::parse(&record.to_string()).unwrap(), record);
    }

    #[test]
    fn a_cut_or_newer_record_is_refused() {
        for end in 0..VERSION_1.trim_end().len() {
            assert!(Record::parse(&VERSION_1[..end]).is_err(), "{end}");
        }
        let newer = Record::parse(&VERSION_1.replace("record 1", "record 3")).unwrap_err();
        assert!(newer.to_string().contains("newer release"), "{newer}");
    }
}
