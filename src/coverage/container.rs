//! Which image the driver picks from one container, and whether that image then loads.

use super::{Cause, Deployment};
use crate::arch::{Capability, CudaVersion, Image, ImageKind, Storage};

/// The last driver that ignores the images in a `--concat` group. The next release reads them.
pub(crate) const BLIND_TO_GROUPS: CudaVersion = CudaVersion::new(13, 1);
pub(super) const READS_GROUPS: CudaVersion = CudaVersion::new(13, 2);
const READS_ZSTD: CudaVersion = CudaVersion::new(12, 4);
pub(crate) const TAKES_LARGE_PARAMETERS: CudaVersion = CudaVersion::new(12, 1);

/// The result of loading one container. Each number is an index into the container's images.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// Runs, as SASS or through JIT by the image's kind, on drivers from `needs` on.
    Runs { image: usize, needs: CudaVersion },
    /// Fails to load. The index is that of the image at fault, and is `None` if no image fits.
    Fails(Cause, Option<usize>),
    /// Never counts as covered.
    Unknown(Cause, usize),
}

const NO_IMAGE: Load = Load::Fails(Cause::NoImage, None);

impl Load {
    pub fn runs(&self) -> bool {
        matches!(self, Load::Runs { .. })
    }

    /// The image that the result is about.
    pub fn image(&self) -> Option<usize> {
        match *self {
            Load::Runs { image, .. } | Load::Unknown(_, image) => Some(image),
            Load::Fails(_, image) => image,
        }
    }
}

/// Predicts what the driver does when it loads one container, or one bare file, on a GPU.
pub(crate) fn load(images: &[Image], deployment: Deployment) -> Load {
    let is_blind = deployment.newest_driver().is_some_and(|driver| driver <= BLIND_TO_GROUPS);
    let is_unseen = |image: &Image| is_blind && image.grouped;
    let is_passed_over = |image: &Image| {
        deployment.jit.is_forced
            && matches!(image.kind, ImageKind::Sass(_))
            && image.storage != Storage::Bare
    };
    let result =
        load_among(images, deployment, |image| !is_unseen(image) && !is_passed_over(image));
    if result != NO_IMAGE || !(is_blind || deployment.jit.is_forced) {
        return result;
    }
    // No visible image fits. If a hidden image would fit, report what hides it as the cause.
    let Some(index) = load_among(images, deployment, |_| true).image() else { return result };
    let cause = if is_unseen(&images[index]) {
        Cause::DriverTooOld { image: images[index].kind, grouped: true, needs: READS_GROUPS }
    } else {
        Cause::JitForced
    };
    Load::Fails(cause, Some(index))
}

fn load_among(images: &[Image], deployment: Deployment, visible: impl Fn(&Image) -> bool) -> Load {
    let gpu = deployment.gpu;
    // Where two PTX images have the same target, the driver's choice is unknown. Take the one with
    // the newer PTX version, because it is the first to fail.
    let best = |fits: &dyn Fn(&Image) -> bool| {
        let fitting = images.iter().enumerate().filter(|(_, image)| visible(image) && fits(image));
        fitting.max_by_key(|(_, image)| image.kind).map(|(index, _)| index)
    };
    let sass_fits =
        |image: &Image| matches!(image.kind, ImageKind::Sass(arch) if arch.sass_fits(gpu));
    let sass = best(&|image| sass_fits(image) && !crosses_to_jetson(image, gpu));
    // SASS that crosses between a Jetson and another GPU. The driver may refuse it, but would
    // otherwise prefer it.
    let doubtful = best(&sass_fits).filter(|index| Some(*index) != sass);
    let chosen = sass.or_else(|| {
        best(&|image| matches!(image.kind, ImageKind::Ptx(arch, _) if arch.ptx_fits(gpu) || image.storage == Storage::Bare))
    });
    let result = chosen.map_or(NO_IMAGE, |index| load_chosen(images, index, deployment));
    if sass.is_some() || !matches!(result, Load::Fails(..)) {
        return result;
    }
    let is_renamed = |image: &Image| matches!(image.kind, ImageKind::Sass(arch) | ImageKind::Ptx(arch, _) if arch.capability.is_renamed(gpu));
    if let Some(index) = doubtful.or_else(|| best(&is_renamed)) {
        return Load::Unknown(Cause::CrossesToJetson(images[index].kind), index);
    }
    match best(&|image| matches!(image.kind, ImageKind::Tile(_) | ImageKind::Unknown(_))) {
        Some(index) if chosen.is_none() => Load::Unknown(Cause::Unread(images[index].kind), index),
        _ => result,
    }
}

/// Whether this is SASS that fits by its number, but between a Jetson and another GPU, which NVIDIA
/// does not promise. Reports from Jetsons conflict. In the other direction, nvlink 12.9 and 13.0
/// refuse sm_87 for 8.9, and 13.5 takes it.
pub(super) fn crosses_to_jetson(image: &Image, gpu: Capability) -> bool {
    let ImageKind::Sass(arch) = image.kind else { return false };
    let from_jetson = arch.capability.is_jetson() && image.toolkit < Some(CudaVersion::new(13, 5));
    arch.capability != gpu && arch.sass_fits(gpu) && (gpu.is_jetson() || from_jetson)
}

/// What happens once the driver has chosen: it never goes back for another image.
fn load_chosen(images: &[Image], index: usize, deployment: Deployment) -> Load {
    let image = &images[index];
    let (needs, certain) = oldest_driver(image);
    let needs = if image.grouped { needs.max(READS_GROUPS) } else { needs };
    let (gpu, is_ptx) = (deployment.gpu, matches!(image.kind, ImageKind::Ptx(..)));
    let target = image.text_target.or(image.kind.arch());
    let is_operated_by = |driver| gpu.first_driver() <= driver && gpu.has_driver_for(driver);
    let cause = if is_ptx && deployment.jit.is_disabled {
        Cause::JitDisabled
    } else if is_ptx && deployment.jit.lacks_compiler {
        Cause::JitCompilerMissing
    } else if deployment.newest_driver().is_some_and(|driver| driver < needs) {
        match &image.large_parameters {
            Some(kernel) if needs == TAKES_LARGE_PARAMETERS => {
                Cause::LargeParameters(kernel.clone())
            }
            _ => Cause::DriverTooOld { image: image.kind, grouped: image.grouped, needs },
        }
    } else if !deployment.driver.is_none_or(is_operated_by) {
        Cause::GpuUnsupported
    } else if image.rejected_by_ptxas || (is_ptx && !target.is_some_and(|arch| arch.ptx_fits(gpu)))
    {
        Cause::PtxInvalid(image.kind)
    } else if certain {
        return Load::Runs { image: index, needs: needs.max(gpu.first_driver()) };
    } else {
        return Load::Unknown(Cause::Unread(image.kind), index);
    };
    Load::Fails(cause, Some(index))
}

/// Whether an image is PTX that may never have been assembled. nvcc embeds PTX without checking it,
/// unless it also makes SASS from it.
pub(crate) fn is_unproven_ptx(images: &[Image], index: usize) -> bool {
    let ImageKind::Ptx(arch, _) = images[index].kind else { return false };
    images.iter().all(|image| image.kind != ImageKind::Sass(arch))
}

/// Whether an image must be opened to know its oldest driver. Only a kernel's own attributes show that
/// it has more than 4 KiB of parameters. That matters for SASS from CUDA 12.1 or a later 12.x, unless
/// its arch or its compression needs a newer driver anyway.
pub(crate) fn may_hide_large_parameters(image: &Image) -> bool {
    image.toolkit >= Some(TAKES_LARGE_PARAMETERS) && oldest_driver(image).0 < TAKES_LARGE_PARAMETERS
}

/// The oldest driver that loads an image. The flag is false if that is only a lower bound.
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
    let code =
        if image.large_parameters.is_some() { code.max(TAKES_LARGE_PARAMETERS) } else { code };
    (if image.storage == Storage::Zstd { code.max(READS_ZSTD) } else { code }, certain)
}
