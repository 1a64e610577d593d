//! The functions of the driver's library, and the driver that first had each.

use super::CudaVersion;

/// The driver functions that were added after CUDA 11.0, taken from the headers of CUDA 13.5. Each
/// line starts with the release that added its functions.
const KNOWN: &str = include_str!("driver-functions.txt");

/// A function of the driver that some host code calls by name. The loader refuses such code on a
/// driver that lacks the function, whatever the GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DriverFunction {
    /// The oldest driver that has it.
    pub needs: CudaVersion,
    pub symbol: String,
    /// How messages name the code that calls it.
    pub caller: String,
}

impl DriverFunction {
    /// Whether a symbol is spelled as the driver's functions are.
    pub fn is_named(symbol: &str) -> bool {
        matches!(symbol.as_bytes(), [b'c', b'u', b'A'..=b'Z', ..]) && !symbol.starts_with("cuFile")
    }

    /// The oldest driver that has this function, from the built-in table. It is for cases where no
    /// toolkit's headers can be read.
    pub fn first_known_driver(symbol: &str) -> Option<CudaVersion> {
        let symbol = Self::without_stream_suffix(symbol);
        let mut lines = KNOWN.lines().filter_map(|line| line.split_once(' '));
        let (release, _) = lines.find(|(_, symbols)| symbols.split(' ').any(|it| it == symbol))?;
        CudaVersion::parse(release).ok()
    }

    /// Removes the suffix of the variant for the per-thread default stream. Since CUDA 7, that
    /// variant has come in the same release as the function itself.
    pub fn without_stream_suffix(symbol: &str) -> &str {
        symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds")).unwrap_or(symbol)
    }
}
