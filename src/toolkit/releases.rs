//! The releases that `cargo fatbin toolkit install` is known to find. They pick its default and
//! improve messages; a later release installs all the same.

use crate::arch::CudaVersion;

/// The oldest release that needs nothing but pip, so its output runs on the most drivers.
pub(crate) const DEFAULT_RELEASE: CudaVersion = CudaVersion::new(13, 0);

/// In ascending order: those that have been seen in conda-forge (12.x) or on PyPI.
pub(crate) const INSTALLABLE: &[CudaVersion] = &[
    CudaVersion::new(12, 0),
    CudaVersion::new(12, 1),
    CudaVersion::new(12, 2),
    CudaVersion::new(12, 4),
    CudaVersion::new(12, 6),
    CudaVersion::new(12, 8),
    CudaVersion::new(12, 9),
    CudaVersion::new(13, 0),
    CudaVersion::new(13, 1),
    CudaVersion::new(13, 2),
    CudaVersion::new(13, 3),
    CudaVersion::new(13, 4),
    CudaVersion::new(13, 5),
];
