//! An image, which is one piece of device code, and the ways in which containers are linked.

use std::collections::BTreeMap;
use std::fmt;

use super::{Arch, Capability, CudaVersion, Kernel, PtxIsa, Resources};

/// An image that a plan intends, or that was found in a file.
///
/// The choice among images depends on `kind`, `grouped` and `storage` alone, which are in the
/// headers. The other fields decide whether the chosen image works, so a reader need only
/// decompress that one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image {
    pub kind: ImageKind,
    pub storage: Storage,
    /// Shares its payload with other images (nvcc's `--concat`).
    pub grouped: bool,
    /// For SASS, the release that wrote it, where known. Only the major version need be exact.
    pub toolkit: Option<CudaVersion>,
    /// Sorted by symbol. `None` until the image has been opened.
    pub kernels: Option<Vec<Kernel>>,
    /// For SASS, the name of a kernel with more than 4 KiB of parameters, which needs a newer
    /// driver. PTX needs no such field, because its version already asks for that driver.
    pub large_parameters: Option<String>,
    /// The `.target` in the text of PTX, if it differs from the arch in the entry's header. The
    /// driver chooses the image by the header.
    pub text_target: Option<Arch>,
    /// ptxas was run on this PTX and refused it.
    pub rejected_by_ptxas: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ImageKind {
    Sass(Arch),
    Ptx(Arch, PtxIsa),
    Lto(Arch),
    /// Tile IR, which need not name a target.
    Tile(Option<Arch>),
    /// An entry that we cannot read, with its kind number.
    Unknown(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// A `.cubin` or `.ptx` file with no container around it.
    Bare,
    Plain,
    Lz4,
    Zstd,
}

impl Image {
    /// An uncompressed image in a container, with only its kind known.
    pub fn new(kind: ImageKind) -> Self {
        Image {
            kind,
            storage: Storage::Plain,
            grouped: false,
            toolkit: None,
            kernels: None,
            large_parameters: None,
            text_target: None,
            rejected_by_ptxas: false,
        }
    }

    /// The release that wrote it, where known. The minor version is a lower bound.
    pub fn written_by(&self) -> Option<CudaVersion> {
        match self.kind {
            ImageKind::Ptx(_, isa) => Some(isa.first_driver()),
            _ => self.toolkit,
        }
    }

    /// The image's kernels. The list is empty until the image has been opened.
    pub fn kernels(&self) -> &[Kernel] {
        self.kernels.as_deref().unwrap_or_default()
    }

    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.kernels().iter().map(|kernel| kernel.symbol.as_str())
    }

    pub fn kernel(&self, symbol: &str) -> Option<&Kernel> {
        let found = self.kernels().binary_search_by(|kernel| (*kernel.symbol).cmp(symbol));
        found.ok().map(|at| &self.kernels()[at])
    }

    /// Records what ptxas has made of the kernels of this PTX for a GPU, by their symbols.
    pub fn note_assembled(&mut self, gpu: Capability, assembled: &BTreeMap<String, Resources>) {
        for kernel in self.kernels.iter_mut().flatten() {
            let resources = assembled.get(&kernel.symbol).filter(|it| !it.is_relocatable);
            kernel.assembled.extend(resources.map(|&resources| (gpu, resources)));
        }
    }

    /// SASS as `toolkit` writes it by default.
    pub fn sass(arch: Arch, toolkit: CudaVersion) -> Self {
        Image { toolkit: Some(toolkit), ..Image::new(ImageKind::Sass(arch)) }
    }

    /// PTX as `toolkit` writes it.
    pub fn ptx(arch: Arch, toolkit: CudaVersion) -> Self {
        Image::new(ImageKind::Ptx(arch, toolkit.ptx_isa()))
    }
}

impl ImageKind {
    pub fn arch(self) -> Option<Arch> {
        match self {
            ImageKind::Sass(arch) | ImageKind::Ptx(arch, _) | ImageKind::Lto(arch) => Some(arch),
            ImageKind::Tile(arch) => arch,
            ImageKind::Unknown(_) => None,
        }
    }
}

/// nvcc's name for the image: `sm_90a`, `compute_80`, `lto_90`.
impl fmt::Display for ImageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            ImageKind::Sass(arch) => format!("sm_{arch}"),
            ImageKind::Ptx(arch, _) => format!("compute_{arch}"),
            ImageKind::Lto(arch) => format!("lto_{arch}"),
            ImageKind::Tile(Some(arch)) => format!("tile_{arch}"),
            ImageKind::Tile(None) => "tile".to_owned(),
            ImageKind::Unknown(kind) => format!("unknown_{kind}"),
        })
    }
}

/// How a container relates to others under separate compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// Loaded as it is.
    Whole,
    /// From `-rdc=true`: input to a device link, which the driver repeats if no linked cubin fits.
    Relocatable,
    /// The output of `-dlink`.
    DeviceLink,
}

/// A device link and its inputs, as indices into the containers of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceLink {
    pub container: usize,
    pub inputs: LinkInputs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkInputs {
    /// All the inputs are known, and are in this file.
    All(Vec<usize>),
    /// Only these inputs are in this file, so it is unknown whether the driver could repeat the
    /// link.
    Incomplete(Vec<usize>),
    /// Any relocatable container may be an input.
    Unknown,
}
