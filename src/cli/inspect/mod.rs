//! `cargo fatbin inspect`: what is inside, with sizes by arch.

mod kernels;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kernels::KernelEntry;
use serde::Serialize;

use super::output::{bytes, count, print, print_json, table, tell, warn};
use super::report::{OPENED_UNASKED, Problem};
use super::scan::{self, ScannedFile, Source};
use super::{Outcome, reach, verify};
use crate::arch::{Arch, Capability, CudaVersion, Image, ImageKind, Linkage, PtxIsa, Storage};
use crate::coverage::{Deployment, NvidiaCode, Verdict, Way, load};
use crate::error::{Printable, Result};
use crate::read::{Binary, Container, Sizes};
use crate::sys::Pool;
use crate::verify::Verified;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Binaries, archives or folders
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also list the kernels, with their registers and limits; this decompresses every image
    #[arg(long)]
    kernels: bool,
    /// Count the bytes that none of these GPUs would use
    #[arg(long = "gpu", value_name = "CC|NAME", value_delimiter = ',')]
    gpus: Vec<String>,
    /// Print JSON, with every container and image
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspection {
    schema: u32,
    files: Vec<FileEntry>,
}

#[derive(Default, Serialize)]
struct FileEntry {
    path: String,
    problem: Option<Problem>,
    containers: Vec<ContainerEntry>,
    runs_on: Vec<GpuEntry>,
    /// The library for which NVIDIA's rule was used.
    nvidia_library: Option<NvidiaCode>,
    #[serde(skip)]
    has_code: bool,
    /// The size of the images that no GPU of `--gpu` would load.
    #[serde(skip_serializing_if = "Option::is_none")]
    unused_bytes: Option<u64>,
}

#[derive(Serialize)]
struct GpuEntry {
    gpu: Capability,
    verdict: Verdict,
    oldest_driver: Option<CudaVersion>,
}

#[derive(Serialize)]
struct ContainerEntry {
    section: Option<String>,
    member: Option<String>,
    offset: usize,
    size: usize,
    /// A cubin or PTX text with no fatbin around it.
    bare: bool,
    linkage: &'static str,
    images: Vec<ImageEntry>,
}

#[derive(Serialize)]
struct ImageEntry {
    #[serde(skip)]
    image: ImageKind,
    kind: &'static str,
    arch: Option<Arch>,
    ptx_version: Option<PtxIsa>,
    compression: Option<&'static str>,
    grouped: bool,
    size: u64,
    uncompressed_size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<Vec<KernelEntry>>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let gpus = BTreeSet::from_iter(verify::Asked::parse(&args.gpus, None)?.gpus);
    let mut files = Vec::new();
    for path in &args.paths {
        let mut found = Vec::new();
        scan::each_file(path, &mut |item| {
            let input = match item {
                ScannedFile::Binary(input) => input,
                ScannedFile::Skipped(_, warning) => return warn(&warning),
                _ => return,
            };
            let file = match input.binary.and_then(|binary| read(&binary, args.kernels, &gpus)) {
                Ok(file) if file.containers.is_empty() && input.source != Source::Named => return,
                Ok(file) => file,
                Err(error) => FileEntry { problem: Some(Problem(error)), ..FileEntry::default() },
            };
            found.push(FileEntry { path: input.path, ..file });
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
        let mut blocks: Vec<String> = readable.clone().map(FileEntry::text).collect();
        if blocks.len() > 1 && !gpus.is_empty() {
            let unused = readable.filter_map(|file| file.unused_bytes).sum();
            blocks.push(format!("In all, those GPUs never use {}.", bytes(unused)));
        }
        print(&blocks.join("\n\n"))?;
    }
    let mut outcome = Outcome::Fine;
    for Problem(error) in inspection.files.iter().filter_map(|file| file.problem.as_ref()) {
        tell(&error.to_string());
        outcome = Outcome::BadInput;
    }
    Ok(outcome)
}

fn read(binary: &Binary, with_kernels: bool, gpus: &BTreeSet<Capability>) -> Result<FileEntry> {
    let found = binary.containers()?;
    let containers = Pool::for_reading().map(&found, |container| {
        let mut images = container.images();
        if with_kernels {
            for (index, image) in images.iter_mut().enumerate() {
                *image = container.open(index).map_err(|error| binary.locate(error))?.image;
            }
            binary.release(container);
        }
        Ok(ContainerEntry::of(container, images))
    })?;
    let size: usize = found.iter().map(|container| container.bytes.len()).sum();
    let sample = (size as u64 > OPENED_UNASKED).then(|| reach::sample(&found));
    let judged = sample.as_ref().unwrap_or(&found);
    // Large kernel parameters raise the oldest driver, and show only in a decompressed image.
    let unpacked = found.iter().flat_map(Container::sizes).map(|sizes| sizes.uncompressed);
    let opens_every_image = unpacked.fold(0, u64::saturating_add) <= OPENED_UNASKED;
    let verified = reach::verify(binary, judged, &reach::gpus().collect(), opens_every_image)?;
    let runs_on = verified.results.iter().filter_map(|(judgement, _)| {
        let (gpu, verdict) = (judgement.deployment.gpu, judgement.verdict);
        let oldest_driver = judgement.run.as_ref().map(|run| run.needs);
        let runs = matches!(verdict, Verdict::Runs(_) | Verdict::Partial);
        runs.then_some(GpuEntry { gpu, verdict, oldest_driver })
    });
    let unused_bytes = match gpus.is_empty() {
        true => None,
        false => Some(unused(&found, &reach::verify(binary, &found, gpus, false)?)),
    };
    let (runs_on, has_code) = (runs_on.collect(), verified.program.has_code());
    let nvidia_library = verified.program.nvidia.clone();
    Ok(FileEntry {
        containers,
        has_code,
        runs_on,
        nvidia_library,
        unused_bytes,
        ..FileEntry::default()
    })
}

/// The size of the images that no GPU loads. The driver reads the inputs of a device link only if
/// it has to link them again.
fn unused(containers: &[Container<'_>], verified: &Verified) -> u64 {
    let judgements = || verified.results.iter().map(|(judgement, _)| judgement);
    let deployments: Vec<Deployment> = judgements().map(|it| it.deployment).collect();
    let chosen = judgements().flat_map(|it| it.choices()).map(|it| (it.container, it.image));
    let mut used: BTreeSet<(usize, usize)> = chosen.collect();
    let mut unused = 0_u64;
    for (at, container) in containers.iter().enumerate() {
        if container.linkage != Linkage::Relocatable {
            let images = &verified.program.containers[at].images;
            used.extend(deployments.iter().filter_map(|&it| Some((at, load(images, it).image()?))));
        }
        let sizes = container.sizes().into_iter().enumerate();
        let spare = sizes.filter(|(image, _)| !used.contains(&(at, *image)));
        // A program may link relocatable code itself, for any GPU.
        if !container.is_linker_input() {
            unused += spare.map(|(_, sizes)| sizes.stored).sum::<u64>();
        }
    }
    unused
}

impl ContainerEntry {
    fn of(container: &Container<'_>, images: Vec<Image>) -> Self {
        ContainerEntry {
            section: container.section.clone(),
            member: container.member.clone(),
            offset: container.offset,
            size: container.bytes.len(),
            bare: container.is_bare(),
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
            ImageKind::Ptx(_, isa) => ("ptx", Some(isa)),
            ImageKind::Lto(_) => ("lto", None),
            ImageKind::Tile(_) => ("tile", None),
            ImageKind::Unknown(_) => ("unknown", None),
        };
        ImageEntry {
            image: image.kind,
            kind,
            arch: image.kind.arch(),
            ptx_version,
            compression: match image.storage {
                Storage::Bare | Storage::Plain => None,
                Storage::Lz4 => Some("lz4"),
                Storage::Zstd => Some("zstd"),
            },
            grouped: image.grouped,
            size: sizes.stored,
            uncompressed_size: sizes.uncompressed,
            kernels: kernels::entries(&image),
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
        let mut places: BTreeMap<(Option<&str>, String), usize> = BTreeMap::new();
        for container in &self.containers {
            let noun = match (container.bare, container.linkage) {
                (true, _) if container.images[0].kind == "ptx" => "bare PTX module".to_owned(),
                (true, _) => "bare cubin".to_owned(),
                (false, "whole") => "container".to_owned(),
                (false, linkage) => format!("{linkage} container"),
            };
            *places.entry((container.section.as_deref(), noun)).or_default() += 1;
        }
        let mut text = path.to_string();
        for ((section, noun), number) in places {
            let place = section.map(|name| format!(" in {}", Printable(name))).unwrap_or_default();
            text += &format!("\n  {}{place}", count(number, &noun));
        }
        if let Some(code) = &self.nvidia_library {
            text += &format!("\n  {}", Printable(&code.note("it")));
        }
        [text, self.sizes(), self.gpus(), self.kernels()].join("\n\n").trim_end().to_owned()
    }

    fn gpus(&self) -> String {
        let mut groups = BTreeMap::<_, BTreeSet<Capability>>::new();
        for GpuEntry { gpu, verdict, oldest_driver } in &self.runs_on {
            let how = match verdict {
                Verdict::Runs(Way::Sass) => (0, "SASS"),
                Verdict::Runs(_) => (1, "JIT"),
                _ => (2, "in part"),
            };
            groups.entry((how, *oldest_driver)).or_default().insert(*gpu);
        }
        let mut rows = vec![["runs on", "as", "oldest driver"].map(str::to_owned).to_vec()];
        for (((_, how), driver), gpus) in groups {
            let driver = driver.map(|driver| format!("CUDA {driver}")).unwrap_or_default();
            rows.push(vec![reach::ranges(&gpus), how.to_owned(), driver]);
        }
        let mut text = match (self.has_code, rows.len()) {
            (false, _) => "it has no kernel to launch, so it needs no GPU".to_owned(),
            (true, 1) => "runs on no known GPU".to_owned(),
            (true, _) => table(&rows),
        };
        if let Some(unused) = self.unused_bytes {
            let total = bytes(self.images().map(|image| image.size).sum());
            text += &format!("\n\nThe GPUs of --gpu never use {} of these {total}.", bytes(unused));
        }
        text
    }

    fn sizes(&self) -> String {
        let mut by_kind: BTreeMap<ImageKind, Vec<&ImageEntry>> = BTreeMap::new();
        for entry in self.images() {
            by_kind.entry(entry.image).or_default().push(entry);
        }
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

    fn kernels(&self) -> String {
        kernels::text(self.images().filter_map(|it| Some((it.image, it.kernels.as_deref()?))))
    }
}
