//! The first driver version that has each driver function, read from a toolkit's headers.

use std::collections::{BTreeMap, BTreeSet};

use super::Layout;
use crate::arch::{CudaVersion, DriverFunction};
use crate::sys::files;

/// For each driver function, the releases that introduced it or changed its signature.
#[derive(Default)]
pub(crate) struct DriverTypedefs(BTreeMap<String, BTreeSet<CudaVersion>>);

impl DriverTypedefs {
    /// Reads cudaTypedefs.h and its siblings, which toolkits have had since CUDA 11.3.
    pub fn read(layout: &Layout) -> Self {
        let mut typedefs = DriverTypedefs::default();
        for header in layout.include_dirs.iter().flat_map(|folder| files::list(folder)) {
            if header.to_string_lossy().ends_with("Typedefs.h") {
                typedefs.add(&String::from_utf8_lossy(&files::read(&header).unwrap_or_default()));
            }
        }
        typedefs
    }

    /// The type `PFN_cuCtxCreate_v12050` is the signature of CUDA 12.5. Types that end in `_ptsz` or
    /// `_ptds` are passed over, because they would add CUDA 7.0 to functions that did not change in it.
    fn add(&mut self, header: &str) {
        let signature = |text: &str| {
            let (name, number) = text.split_once(')')?.0.rsplit_once("_v")?;
            Some((name.to_owned(), CudaVersion::from_number(number.parse().ok()?)))
        };
        for (name, release) in header.split("*PFN_").skip(1).filter_map(signature) {
            self.0.entry(name).or_default().insert(release);
        }
    }

    /// The first driver that has `symbol`. `NAME` is a function's first signature, and `NAME_v4`
    /// its fourth.
    pub fn first_driver(&self, symbol: &str) -> Option<CudaVersion> {
        let symbol = DriverFunction::without_stream_suffix(symbol);
        let (name, number) = symbol.rsplit_once("_v").unwrap_or((symbol, "1"));
        self.0.get(name)?.iter().nth(number.parse::<usize>().ok()?.checked_sub(1)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbols_number_counts_the_signatures_by_release() {
        let mut typedefs = DriverTypedefs::default();
        typedefs.add(
            "#define PFN_cuWait PFN_cuWait_v3020\n\
             typedef CUresult (CUDAAPI *PFN_cuWait_v7000_ptsz)(CUstream s);\n\
             typedef CUresult (CUDAAPI *PFN_cuWait_v14010)(CUstream s, int flags);\n\
             typedef CUresult (CUDAAPI *PFN_cuWait_v3020)(CUstream s);",
        );
        let symbols = ["cuWait", "cuWait_v2", "cuWait_v2_ptsz", "cuWait_v3", "cuWait_v0", "cuOwn"];
        let first = |symbol| typedefs.first_driver(symbol).map(|it| it.to_string());
        assert_eq!(
            symbols.map(|it| first(it).unwrap_or_default()),
            ["3.2", "14.1", "14.1", "", "", ""]
        );
    }
}
