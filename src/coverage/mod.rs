//! Which image the driver picks for a GPU, and whether it then works.
//!
//! Every answer that this crate gives about what runs where comes from [`judge`]. It is held to
//! what a real driver did with the images in tests/data/driver-truth.

mod own;

pub(crate) use own::{Part, Scope, judge_all};

use crate::arch::{Capability, CudaVersion, Image, ImageKind, Storage};

/// The newest driver seen to overlook grouped images, and the first toolkit that writes them.
pub(crate) const BLIND_TO_GROUPS: CudaVersion = CudaVersion::new(13, 0);
const WRITES_GROUPS: CudaVersion = CudaVersion::new(13, 4);
const READS_ZSTD: CudaVersion = CudaVersion::new(12, 4);

/// What is asked of one container.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Query<'a> {
    pub gpu: Capability,
    /// Without one, the verdict assumes a driver that is new enough, and says which that is.
    pub driver: Option<CudaVersion>,
    /// A kernel that the chosen image must hold, by its exact symbol.
    pub kernel: Option<&'a str>,
}

impl Query<'_> {
    pub fn new(gpu: Capability, driver: Option<CudaVersion>) -> Self {
        Query { gpu, driver, kernel: None }
    }
}

/// Each `image` is an index into the images that were judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Runs, as SASS or through JIT by the image's kind, on drivers from `needs` on.
    Runs {
        image: usize,
        needs: CudaVersion,
    },
    Fails(Failure),
    /// Never counts as covered.
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    NoImage,
    DriverTooOld {
        image: usize,
        needs: CudaVersion,
    },
    /// ptxas refuses the PTX, or a bare PTX file is for another GPU.
    PtxInvalid {
        image: usize,
    },
    KernelMissing {
        image: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Only SASS from across the line between Jetsons and other GPUs could serve it.
    Jetson { image: usize },
    /// The image is in a group, and the first driver that reads groups is not known.
    Grouped { image: usize },
    /// Nothing that we can read fits, but this entry might.
    Unreadable { image: usize },
    /// The answer depends on the image's toolkit or kernels, which have not been read.
    Unread { image: usize },
}

impl Verdict {
    pub fn runs(self) -> bool {
        matches!(self, Verdict::Runs { .. })
    }

    /// The image that the verdict is about.
    pub fn image(self) -> Option<usize> {
        use {Doubt::*, Failure::*};
        match self {
            Verdict::Fails(NoImage) => None,
            Verdict::Runs { image, .. }
            | Verdict::Fails(
                DriverTooOld { image, .. } | PtxInvalid { image } | KernelMissing { image },
            )
            | Verdict::Unknown(
                Jetson { image } | Grouped { image } | Unreadable { image } | Unread { image },
            ) => Some(image),
        }
    }
}

#[cfg(any(feature = "build", test))]
impl Failure {
    /// The number that the driver API returns, given the images that were judged.
    pub fn driver_error(self, images: &[Image]) -> u32 {
        let kind = |image: usize| images.get(image).map(|image| (image.kind, image.grouped));
        match self {
            Failure::NoImage => 209,
            Failure::DriverTooOld { image, .. } => match kind(image) {
                Some((_, true)) => 209,
                Some((ImageKind::Ptx(..), _)) => 222,
                _ => 200,
            },
            Failure::PtxInvalid { .. } => 218,
            Failure::KernelMissing { .. } => 500,
        }
    }
}

/// Predicts what the driver does when it loads one container, or one bare file, on a GPU.
pub(crate) fn judge(images: &[Image], query: Query<'_>) -> Verdict {
    let seeing_groups = judge_among(images, query, |_| true);
    if query.driver.is_none_or(|driver| driver >= WRITES_GROUPS)
        || !images.iter().any(|image| image.grouped)
    {
        return seeing_groups;
    }
    let blind = judge_among(images, query, |image| !image.grouped);
    let Some(image) = seeing_groups.image().filter(|&index| images[index].grouped) else {
        return blind;
    };
    if query.driver.is_some_and(|driver| driver <= BLIND_TO_GROUPS) {
        return match blind {
            Verdict::Fails(Failure::NoImage) => {
                Verdict::Fails(Failure::DriverTooOld { image, needs: WRITES_GROUPS })
            }
            _ => blind,
        };
    }
    // This driver may or may not read groups, so the answer must hold either way.
    match (seeing_groups, blind) {
        (Verdict::Runs { .. }, Verdict::Runs { .. }) => blind,
        (Verdict::Fails(_), Verdict::Fails(_)) => seeing_groups,
        _ => Verdict::Unknown(Doubt::Grouped { image }),
    }
}

fn judge_among(images: &[Image], query: Query<'_>, visible: impl Fn(&Image) -> bool) -> Verdict {
    let gpu = query.gpu;
    // Of equal targets the newest PTX is taken: the driver's choice is unknown, and that one is
    // the first to fail.
    let best = |fits: &dyn Fn(&Image) -> bool| {
        let fitting = images.iter().enumerate().filter(|(_, image)| visible(image) && fits(image));
        fitting.max_by_key(|(_, image)| image.kind).map(|(index, _)| index)
    };
    let sass_fits =
        |image: &Image| matches!(image.kind, ImageKind::Sass(arch) if arch.sass_fits(gpu));
    let sass = best(&|image| sass_fits(image) && !crosses_to_jetson(image, gpu));
    // SASS that the driver prefers if it takes it at all.
    let doubtful = best(&sass_fits).filter(|index| Some(*index) != sass);
    let chosen = sass.or_else(|| {
        best(&|image| matches!(image.kind, ImageKind::Ptx(arch, _) if arch.ptx_fits(gpu) || image.storage == Storage::Bare))
    });
    let verdict =
        chosen.map_or(Verdict::Fails(Failure::NoImage), |index| load(images, index, query));
    let renamed = || {
        best(
            &|image| matches!(image.kind, ImageKind::Sass(arch) | ImageKind::Ptx(arch, _) if arch.capability.is_renamed(gpu)),
        )
    };
    match (verdict, doubtful.or_else(renamed)) {
        (Verdict::Fails(_), Some(image)) if sass.is_none() => {
            Verdict::Unknown(Doubt::Jetson { image })
        }
        // Either image may be the one that runs, so a kernel must be in both.
        (Verdict::Runs { .. }, Some(image))
            if doubtful.is_some() && lacks(&images[image], query.kernel) =>
        {
            Verdict::Unknown(Doubt::Jetson { image })
        }
        (Verdict::Fails(Failure::NoImage), None) => {
            best(&|image| matches!(image.kind, ImageKind::Tile(_) | ImageKind::Unknown(_)))
                .map_or(verdict, |image| Verdict::Unknown(Doubt::Unreadable { image }))
        }
        _ => verdict,
    }
}

/// Whether this is SASS that fits by its number, but between a Jetson and another GPU, which NVIDIA
/// does not promise. Reports from Jetsons conflict. In the other direction, nvlink 12.9 and 13.0
/// refuse sm_87 for 8.9, and 13.5 takes it.
pub(crate) fn crosses_to_jetson(image: &Image, gpu: Capability) -> bool {
    let ImageKind::Sass(arch) = image.kind else { return false };
    let from_jetson = arch.capability.is_jetson() && image.toolkit < Some(CudaVersion::new(13, 5));
    arch.capability != gpu && arch.sass_fits(gpu) && (gpu.is_jetson() || from_jetson)
}

/// What happens once the driver has chosen: it never goes back for another image.
fn load(images: &[Image], index: usize, query: Query<'_>) -> Verdict {
    let image = &images[index];
    let (needs, certain) = oldest_driver(image);
    let reads_groups = if image.grouped { WRITES_GROUPS } else { needs };
    if query.driver.is_some_and(|driver| driver < needs) {
        Verdict::Fails(Failure::DriverTooOld { image: index, needs: needs.max(reads_groups) })
    } else if image.rejected_by_ptxas
        || matches!(image.kind, ImageKind::Ptx(arch, _) if !arch.ptx_fits(query.gpu))
    {
        Verdict::Fails(Failure::PtxInvalid { image: index })
    } else if !certain || (query.kernel.is_some() && image.kernels.is_none()) {
        Verdict::Unknown(Doubt::Unread { image: index })
    } else if lacks(image, query.kernel) {
        Verdict::Fails(Failure::KernelMissing { image: index })
    } else {
        Verdict::Runs { image: index, needs: needs.max(reads_groups) }
    }
}

fn lacks(image: &Image, kernel: Option<&str>) -> bool {
    kernel.is_some_and(|wanted| !image.kernels.iter().flatten().any(|name| name == wanted))
}

/// The oldest driver that loads an image, and whether that is more than a lower bound.
fn oldest_driver(image: &Image) -> (CudaVersion, bool) {
    let oldest = CudaVersion::new(1, 0);
    let (code, certain) = match image.kind {
        ImageKind::Ptx(_, isa) => (isa.first_driver(), true),
        // SASS loads on any driver of its toolkit's major version that knows the GPU.
        ImageKind::Sass(arch) => {
            let major = image.toolkit.map_or(oldest, |toolkit| CudaVersion::new(toolkit.major, 0));
            (major.max(arch.capability.first_driver()), image.toolkit.is_some())
        }
        ImageKind::Lto(_) | ImageKind::Tile(_) | ImageKind::Unknown(_) => (oldest, false),
    };
    (if image.storage == Storage::Zstd { code.max(READS_ZSTD) } else { code }, certain)
}

#[cfg(test)]
mod tests;
