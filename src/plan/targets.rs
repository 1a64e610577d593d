//! The images of one compilation, and how each build tool spells them.

use std::collections::BTreeSet;
use std::fmt;

use crate::arch::{Arch, Capability, CudaVersion, Image, Variant};
use crate::coverage::{Deployment, load};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Targets {
    pub sass: BTreeSet<Arch>,
    pub ptx: BTreeSet<Arch>,
}

impl Targets {
    /// Every target that the compiler's front end runs for, in ascending order.
    pub fn archs(&self) -> impl Iterator<Item = Arch> {
        self.sass.union(&self.ptx).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.sass.is_empty() && self.ptx.is_empty()
    }

    /// The images that `toolkit` makes for these targets: SASS, then PTX.
    pub fn images(&self, toolkit: CudaVersion) -> Vec<Image> {
        let sass = self.sass.iter().map(|&arch| Image::sass(arch, toolkit));
        sass.chain(self.ptx.iter().map(|&arch| Image::ptx(arch, toolkit))).collect()
    }

    /// Whether `gpu` has code, given a driver that is new enough.
    pub(super) fn cover(&self, gpu: Capability, toolkit: CudaVersion) -> bool {
        load(&self.images(toolkit), Deployment::new(gpu, None)).runs()
    }

    /// One `-gencode` an image. nvcc's `-arch` shorthands would add images of their own.
    pub fn gencode_flags(&self) -> Vec<String> {
        let flag = |arch, code| format!("-gencode=arch=compute_{arch},code={code}_{arch}");
        let sass = self.sass.iter().map(|arch| flag(arch, "sm"));
        sass.chain(self.ptx.iter().map(|arch| flag(arch, "compute"))).collect()
    }

    /// The value of `CMAKE_CUDA_ARCHITECTURES`.
    pub fn cmake_list(&self) -> String {
        let entry = |arch| match (self.sass.contains(&arch), self.ptx.contains(&arch)) {
            (true, true) => format!("{arch}"),
            (true, false) => format!("{arch}-real"),
            (false, _) => format!("{arch}-virtual"),
        };
        self.archs().map(entry).collect::<Vec<_>>().join(";")
    }

    /// A PTX-only target that `torch_list` cannot express, if there is one. That list adds SASS for
    /// it, and nvcc refuses SASS for both a plain arch and its `f` twin.
    pub fn torch_clash(&self) -> Option<Arch> {
        let clashes = |arch: &Arch| {
            let pair = [Variant::Plain, Variant::Family].map(|variant| Arch { variant, ..*arch });
            pair.contains(arch) && pair.iter().all(|twin| self.archs().any(|other| other == *twin))
        };
        self.ptx.difference(&self.sass).copied().find(clashes)
    }

    /// The targets that PyTorch's own list of supported ones lacks.
    pub fn unknown_to_torch(&self) -> Vec<Arch> {
        const KNOWN: &str = "35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90 90a 100 100a 101 101a 103 103a 110 110a 120 120a 121 121a";
        self.archs()
            .filter(|arch| KNOWN.split(' ').all(|known| known != arch.to_string()))
            .collect()
    }

    /// The value of `TORCH_CUDA_ARCH_LIST`. It cannot say "PTX only", so such a target gets SASS too.
    pub fn torch_list(&self) -> String {
        let entry = |arch: Arch| {
            format!("{}{}", arch.dotted(), if self.ptx.contains(&arch) { "+PTX" } else { "" })
        };
        self.archs().map(entry).collect::<Vec<_>>().join(";")
    }
}

/// nvcc's names for the images: `sm_80 sm_90 compute_90`.
impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sass = self.sass.iter().map(|arch| format!("sm_{arch}"));
        let names: Vec<_> =
            sass.chain(self.ptx.iter().map(|arch| format!("compute_{arch}"))).collect();
        f.write_str(&names.join(" "))
    }
}
