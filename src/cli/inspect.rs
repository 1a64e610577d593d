//! `cargo fatbin inspect`: what is inside, with sizes by arch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::demangle::demangle;
use super::output::{count, print, print_json, table, tell};
use super::report::Problem;
use super::{Outcome, scan};
use crate::arch::{Image, ImageKind, Linkage, Storage};
use crate::error::{Printable, Result};
use crate::read::{Binary, Container, Sizes};
use crate::sys::Pool;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Binaries or folders
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// List the kernels too, which takes decompressing every image
    #[arg(long)]
    kernels: bool,
    /// Print JSON, with every container and image
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspection {
    schema: u32,
    files: Vec<FileEntry>,
}

#[derive(Serialize)]
struct FileEntry {
    path: String,
    problem: Option<Problem>,
    containers: Vec<ContainerEntry>,
}

#[derive(Serialize)]
struct ContainerEntry {
    section: Option<String>,
    member: Option<String>,
    offset: usize,
    size: usize,
    linkage: &'static str,
    images: Vec<ImageEntry>,
}

#[derive(Serialize)]
struct ImageEntry {
    #[serde(skip)]
    image: ImageKind,
    kind: &'static str,
    arch: Option<String>,
    ptx_version: Option<String>,
    compression: Option<&'static str>,
    grouped: bool,
    size: u64,
    uncompressed_size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<Vec<Kernel>>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    symbol: String,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut files = Vec::new();
    for path in &args.paths {
        let found = scan::each_file(path, |input| {
            let read = input.obstacle.clone().map_or_else(|| read(&input.path, args.kernels), Err);
            let (containers, problem) = match read {
                Ok(containers) if containers.is_empty() && !input.is_named => return None,
                Ok(containers) => (containers, None),
                Err(error) => (Vec::new(), Some(Problem(error))),
            };
            Some(FileEntry { path: input.path.display().to_string(), problem, containers })
        });
        if found.is_empty() {
            tell(&format!("no file in `{}` holds device code", Printable(&path.to_string_lossy())));
        }
        files.extend(found);
    }
    let inspection = Inspection { schema: 1, files };
    let readable = inspection.files.iter().filter(|file| file.problem.is_none());
    if args.json {
        print_json(&inspection)?;
    } else if readable.clone().next().is_some() {
        print(&readable.map(FileEntry::text).collect::<Vec<_>>().join("\n\n"))?;
    }
    let mut outcome = Outcome::Fine;
    for Problem(error) in inspection.files.iter().filter_map(|file| file.problem.as_ref()) {
        tell(&error.to_string());
        outcome = Outcome::BadInput;
    }
    Ok(outcome)
}

fn read(path: &Path, with_kernels: bool) -> Result<Vec<ContainerEntry>> {
    let binary = Binary::open(path)?;
    Pool::for_reading().map(&binary.containers()?, |container| {
        let mut images = container.images();
        if with_kernels {
            for (index, image) in images.iter_mut().enumerate() {
                *image = container.open(index).map_err(|error| binary.locate(error))?.image;
            }
            binary.release(container);
        }
        Ok(ContainerEntry::of(container, images))
    })
}

impl ContainerEntry {
    fn of(container: &Container<'_>, images: Vec<Image>) -> Self {
        ContainerEntry {
            section: container.section.clone(),
            member: container.member.clone(),
            offset: container.offset,
            size: container.bytes.len(),
            linkage: match container.linkage {
                Linkage::Whole => "whole",
                Linkage::Relocatable => "relocatable",
                Linkage::DeviceLink => "device-link",
            },
            images: images.into_iter().zip(container.sizes()).map(ImageEntry::of).collect(),
        }
    }
}

impl ImageEntry {
    fn of((image, sizes): (Image, Sizes)) -> Self {
        let (kind, ptx_version) = match image.kind {
            ImageKind::Sass(_) => ("sass", None),
            ImageKind::Ptx(_, isa) => ("ptx", Some(isa.to_string())),
            ImageKind::Lto(_) => ("lto", None),
            ImageKind::Tile(_) => ("tile", None),
            ImageKind::Unknown(_) => ("unknown", None),
        };
        let kernel = |symbol: String| Kernel { name: demangle(&symbol), symbol };
        ImageEntry {
            image: image.kind,
            kind,
            arch: image.kind.arch().map(|arch| arch.to_string()),
            ptx_version,
            compression: match image.storage {
                Storage::Bare | Storage::Plain => None,
                Storage::Lz4 => Some("lz4"),
                Storage::Zstd => Some("zstd"),
            },
            grouped: image.grouped,
            size: sizes.stored,
            uncompressed_size: sizes.uncompressed,
            kernels: image.kernels.map(|symbols| symbols.into_iter().map(kernel).collect()),
        }
    }
}

impl FileEntry {
    fn images(&self) -> impl Iterator<Item = &ImageEntry> {
        self.containers.iter().flat_map(|container| &container.images)
    }

    fn text(&self) -> String {
        let path = Printable(&self.path);
        if self.containers.is_empty() {
            return format!("{path}\n  no device code");
        }
        let mut places: BTreeMap<(Option<&str>, &str), usize> = BTreeMap::new();
        for container in &self.containers {
            *places.entry((container.section.as_deref(), container.linkage)).or_default() += 1;
        }
        let mut text = path.to_string();
        for ((section, linkage), number) in places {
            let noun = format!("{linkage} container").replace("whole ", "");
            let place = section.map(|name| format!(" in {}", Printable(name))).unwrap_or_default();
            text += &format!("\n  {}{place}", count(number, &noun));
        }
        [text, self.sizes(), self.kernels()].join("\n\n").trim_end().to_owned()
    }

    fn sizes(&self) -> String {
        let mut by_kind: BTreeMap<ImageKind, Vec<&ImageEntry>> = BTreeMap::new();
        self.images().for_each(|entry| by_kind.entry(entry.image).or_default().push(entry));
        let row = |name: String, entries: &[&ImageEntry]| {
            let sum = |size: fn(&&ImageEntry) -> u64| {
                format!("{:>10}", bytes(entries.iter().map(size).fold(0, u64::saturating_add)))
            };
            let number = format!("{:>6}", entries.len());
            vec![name, number, sum(|it| it.size), sum(|it| it.uncompressed_size)]
        };
        let headings = ["code", "images", "   in file", "  unpacked"];
        let mut rows = vec![headings.map(str::to_owned).to_vec()];
        for (kind, entries) in &by_kind {
            let version = entries[0].ptx_version.as_ref().map(|isa| format!(" (PTX {isa})"));
            rows.push(row(format!("{kind}{}", version.unwrap_or_default()), entries));
        }
        if by_kind.len() > 1 {
            rows.push(row("total".to_owned(), &self.images().collect::<Vec<_>>()));
        }
        table(&rows)
    }

    /// Under headings that say which archs have them.
    fn kernels(&self) -> String {
        let mut homes: BTreeMap<&str, BTreeSet<ImageKind>> = BTreeMap::new();
        let mut all = BTreeSet::new();
        for entry in self.images() {
            for kernel in entry.kernels.iter().flatten() {
                homes.entry(&kernel.name).or_default().insert(entry.image);
            }
            all.extend(entry.kernels.as_ref().map(|_| entry.image));
        }
        let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (name, kinds) in homes {
            groups.entry((kinds != all, kinds)).or_default().push(name);
        }
        let block = |((is_partial, kinds), names): ((bool, BTreeSet<ImageKind>), Vec<&str>)| {
            let kinds: Vec<String> = kinds.iter().map(ToString::to_string).collect();
            let place =
                if is_partial { format!("only in {}", kinds.join(" ")) } else { "in all".into() };
            let lines: String =
                names.iter().map(|name| format!("\n  {}", Printable(name))).collect();
            format!("{} {place}:{lines}", count(names.len(), "kernel"))
        };
        groups.into_iter().map(block).collect::<Vec<_>>().join("\n\n")
    }
}

fn bytes(size: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| size >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", size as f64 / (1_u64 << shift) as f64),
        None => format!("{size} B"),
    }
}
