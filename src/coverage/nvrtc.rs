//! Whether code that NVRTC compiles while the program runs will load.

use super::{Cause, Deployment, Load, load};
use crate::arch::{Arch, Capability, CudaVersion, Image, ImageKind, Storage};

/// What a program asks NVRTC for. One that can take both prefers a cubin, as PyTorch does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NvrtcOutput {
    pub ptx: bool,
    pub cubin: bool,
}

impl NvrtcOutput {
    /// The image that the GPU gets from NVRTC of this release, and the oldest driver that loads it.
    pub fn judge(
        self,
        release: CudaVersion,
        deployment: Deployment,
    ) -> Result<(ImageKind, CudaVersion), Cause> {
        let gpu = deployment.gpu;
        let is_supported = |arch: &Arch| {
            arch.first_toolkit().is_none_or(|first| first <= release)
                && arch.last_toolkit().is_none_or(|last| release <= last)
        };
        let archs = Capability::known().map(Arch::plain).filter(is_supported);
        let arch = archs.filter(|arch| arch.capability <= gpu).max().ok_or(Cause::NoImage)?;
        // NVIDIA promises PTX only to a driver of the same release, even where two share a PTX version.
        let (image, needs) = match self {
            NvrtcOutput { ptx: true, cubin } if !cubin || arch.capability != gpu => {
                (Image::ptx(arch, release), release)
            }
            _ => (Image::sass(arch, release), CudaVersion::new(release.major, 0)),
        };
        let kind = image.kind;
        if deployment.newest_driver().is_some_and(|driver| driver < needs) {
            return Err(Cause::DriverTooOld { image: kind, grouped: false, needs });
        }
        match load(&[Image { storage: Storage::Bare, ..image }], deployment) {
            Load::Runs { needs: by_image, .. } => Ok((kind, needs.max(by_image))),
            Load::Fails(cause, _) | Load::Unknown(cause, _) => Err(cause),
        }
    }
}
