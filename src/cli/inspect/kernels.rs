//! `inspect --kernels`: each kernel's resources, as JSON and as a table with a column for each arch.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::arch::{Image, ImageKind, Kernel};
use crate::cli::output::{bytes, count, table};
use crate::coverage::{LoadedKernel, demangle};

const LEGEND: &str = "Under each arch are the kernel's registers. `threads` is its largest block, and `shared` and\n\
    `stack` are in bytes. A `*` marks what differs between archs, and the lines below say how.\n\
    `size` is the kernel's machine code for all those archs together, before compression.";

#[derive(Serialize)]
pub(super) struct KernelEntry {
    name: String,
    symbol: String,
    /// `None` for PTX, whose resources depend on the GPU that compiles it.
    #[serde(flatten)]
    resources: Option<ResourceEntry>,
}

#[derive(Clone, Copy, Serialize)]
struct ResourceEntry {
    registers: u32,
    max_threads: Option<u32>,
    shared: u32,
    reserved_shared: u32,
    /// `None` for a kernel that recurses.
    stack: Option<u32>,
    size: u64,
    #[serde(skip)]
    is_relocatable: bool,
}

/// The resources of one kernel in each image that has the kernel.
type ByImage = BTreeMap<ImageKind, Option<ResourceEntry>>;

/// A column's heading, and the function that gives its figure.
type Column = (&'static str, fn(&ResourceEntry) -> Option<u32>);

/// The columns after the registers.
const COLUMNS: [Column; 3] =
    [("threads", |it| it.max_threads), ("shared", |it| Some(it.shared)), ("stack", |it| it.stack)];

/// `None` unless the image has been opened.
pub(super) fn entries(image: &Image) -> Option<Vec<KernelEntry>> {
    let resources = |kernel: &Kernel| {
        let (own, gpu) = (kernel.resources?, image.kind.arch()?.capability);
        Some(ResourceEntry {
            registers: own.registers,
            max_threads: LoadedKernel::new(std::slice::from_ref(image), 0, kernel, gpu)
                .max_threads(),
            shared: own.shared,
            reserved_shared: own.reserved_shared,
            stack: (!own.is_recursive).then_some(own.stack),
            size: own.size,
            is_relocatable: own.is_relocatable,
        })
    };
    let entry = |kernel: &Kernel| KernelEntry {
        name: demangle(&kernel.symbol),
        symbol: kernel.symbol.clone(),
        resources: resources(kernel),
    };
    Some(image.kernels.as_ref()?.iter().map(entry).collect())
}

/// A table for each set of archs that has some of the kernels.
pub(super) fn text<'a>(images: impl Iterator<Item = (ImageKind, &'a [KernelEntry])>) -> String {
    let (mut kernels, mut all) = (BTreeMap::<&str, ByImage>::new(), BTreeSet::new());
    for (image, entries) in images {
        all.insert(image);
        for KernelEntry { name, resources, .. } in entries {
            let known = kernels.entry(name).or_default().entry(image).or_default();
            *known = known.iter().chain(resources).copied().reduce(ResourceEntry::worst);
        }
    }
    let has_resources = kernels.values().flat_map(BTreeMap::values).any(Option::is_some);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, by_image) in kernels {
        let images = BTreeSet::from_iter(by_image.keys().copied());
        groups.entry((images != all, images)).or_default().push((name, by_image));
    }
    let mut blocks = Vec::new();
    for ((is_partial, images), kernels) in groups {
        let place =
            if is_partial { format!("only in {}", names(images.iter())) } else { "in all".into() };
        let sass = Vec::from_iter(images.into_iter().filter(|it| matches!(it, ImageKind::Sass(_))));
        let lines = lines(&sass, &kernels).replace('\n', "\n  ");
        blocks.push(format!("{} {place}:\n  {lines}", count(kernels.len(), "kernel")));
    }
    blocks.extend(has_resources.then(|| LEGEND.to_owned()));
    blocks.join("\n\n")
}

fn names<'a>(images: impl Iterator<Item = &'a ImageKind>) -> String {
    Vec::from_iter(images.map(ToString::to_string)).join(" ")
}

fn figure(value: Option<u32>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// Lays out the table. The kernel's name is the last column, because it can be very long.
fn lines(sass: &[ImageKind], kernels: &[(&str, ByImage)]) -> String {
    if sass.is_empty() {
        return table(&Vec::from_iter(kernels.iter().map(|&(name, _)| vec![name.to_owned()])));
    }
    let headings =
        COLUMNS.iter().map(|column| column.0).chain(["size", "kernel"]).map(str::to_owned);
    let mut rows = vec![Vec::from_iter(sass.iter().map(ToString::to_string).chain(headings))];
    for (name, by_image) in kernels {
        let registers = sass.iter().map(|image| figure(by_image[image].map(|it| it.registers)));
        let (mut row, mut details) = (Vec::from_iter(registers), Vec::new());
        for (heading, value_of) in COLUMNS {
            let mut by_value = BTreeMap::<_, Vec<_>>::new();
            for image in sass {
                by_value
                    .entry(by_image[image].as_ref().and_then(value_of))
                    .or_default()
                    .push(image);
            }
            let [least, most] = [by_value.keys().min(), by_value.keys().max()]
                .map(|it| figure(*it.unwrap_or(&None)));
            if by_value.len() == 1 {
                row.push(least);
                continue;
            }
            row.push(format!("{least}-{most}*"));
            let each = by_value.into_iter().map(|(value, images)| {
                format!("{} on {}", figure(value), names(images.into_iter()))
            });
            details.push(format!("  {heading}: {}", Vec::from_iter(each).join(", ")));
        }
        let sizes = by_image.values().flatten().map(|it| it.size);
        row.push(bytes(sizes.fold(0, u64::saturating_add)));
        let blank = vec![String::new(); row.len()];
        rows.push([row, vec![(*name).to_owned()]].concat());
        rows.extend(details.into_iter().map(|detail| [blank.clone(), vec![detail]].concat()));
    }
    table(&rows)
}

impl ResourceEntry {
    /// Merges the figures of two kernels with the same name in different containers. The result of
    /// a device link takes precedence over its input.
    fn worst(self, other: Self) -> Self {
        if self.is_relocatable != other.is_relocatable {
            return if self.is_relocatable { other } else { self };
        }
        ResourceEntry {
            registers: self.registers.max(other.registers),
            max_threads: self.max_threads.min(other.max_threads),
            shared: self.shared.max(other.shared),
            stack: self.stack.zip(other.stack).map(|(one, other)| one.max(other)),
            size: self.size.saturating_add(other.size),
            ..self
        }
    }
}
