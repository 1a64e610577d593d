//! NVIDIA's libraries, and the packages that hold them. `link` is not limited to these.

/// The library `cuda`, which comes with the driver. A toolkit has at most a stub of it.
pub(crate) const DRIVER: &str = "cuda";

/// Libraries that are installed together, such as cublas and cublasLt.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Product {
    /// The prefix that the names of its libraries share.
    pub name: &'static str,
    pub wheel: Wheel,
    /// Its package on conda-forge.
    pub conda: &'static str,
    /// The other products whose libraries it loads, directly or not.
    pub needs: &'static [&'static str],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wheel {
    /// The product is an extra of the `cuda-toolkit` wheel, named after it in lower case.
    Extra,
    /// `nvidia-NAME-cuMAJOR`, which is released apart from the toolkit.
    Separate,
    None,
}

pub(crate) const PRODUCTS: [Product; 12] = [
    Product { name: "cublas", wheel: Wheel::Extra, conda: "libcublas-dev", needs: &["nvrtc"] },
    Product { name: DRIVER, wheel: Wheel::None, conda: "cuda-driver-dev", needs: &[] },
    Product { name: "cudnn", wheel: Wheel::Separate, conda: "cudnn", needs: &["cublas", "nvrtc"] },
    Product { name: "cufft", wheel: Wheel::Extra, conda: "libcufft-dev", needs: &["nvJitLink"] },
    Product { name: "curand", wheel: Wheel::Extra, conda: "libcurand-dev", needs: &[] },
    Product {
        name: "cusolver",
        wheel: Wheel::Extra,
        conda: "libcusolver-dev",
        needs: &["cublas", "cusparse", "nvJitLink", "nvrtc"],
    },
    Product {
        name: "cusparse",
        wheel: Wheel::Extra,
        conda: "libcusparse-dev",
        needs: &["nvJitLink"],
    },
    Product { name: "nccl", wheel: Wheel::Separate, conda: "nccl", needs: &[] },
    Product { name: "npp", wheel: Wheel::Extra, conda: "libnpp-dev", needs: &[] },
    Product { name: "nvJitLink", wheel: Wheel::Extra, conda: "libnvjitlink-dev", needs: &[] },
    Product { name: "nvjpeg", wheel: Wheel::Extra, conda: "libnvjpeg-dev", needs: &[] },
    Product { name: "nvrtc", wheel: Wheel::Extra, conda: "cuda-nvrtc-dev", needs: &[] },
];

/// Libraries that start with a product's name, but are released apart from it and from the toolkit.
pub(crate) const NAMESAKES: [&str; 5] =
    ["cublasmp", "cufftMp", "cusolverMp", "cusparseLt", "nvjpeg2k"];

impl Product {
    /// The product that has a library, which is named as the linker's `-l` takes it.
    pub fn of_library(library: &str) -> Option<&'static Product> {
        let has = |product: &&Product| {
            let Some(rest) = library.strip_prefix(product.name) else { return false };
            let rest = rest.split_once("_static").map_or(rest, |(shared, _)| shared);
            match (product.name, rest) {
                ("cudnn", _) => rest.is_empty() || rest.starts_with('_'),
                ("npp", _) => rest.starts_with('i') || ["", "c", "s"].contains(&rest),
                (_, "")
                | ("cublas", "Lt")
                | ("cufft", "w")
                | ("cusolver", "Mg" | "_lapack" | "_metis")
                | ("nvrtc", "-builtins") => true,
                _ => false,
            }
        };
        PRODUCTS.iter().find(has)
    }

    /// This product and those that it needs.
    pub fn with_needs(&self) -> impl Iterator<Item = &'static Product> {
        PRODUCTS.iter().filter(move |other| *other == self || self.needs.contains(&other.name))
    }

    /// Where its static libraries come from. Its wheel and its usual conda package have none.
    pub fn static_source(&self) -> String {
        match self.conda.strip_suffix("-dev") {
            Some(package) => format!("NVIDIA's own installer, or conda-forge's `{package}-static`"),
            None => "NVIDIA's own packages".to_owned(),
        }
    }

    /// What to do on Windows, if the wheels there have no import library for it.
    pub fn windows_advice(&self) -> Option<&'static str> {
        match self.name {
            DRIVER | "nvJitLink" => None,
            "nccl" => Some("NVIDIA has no NCCL for Windows, so leave it out there"),
            "cudnn" => Some(
                "install cuDNN from https://developer.nvidia.com/cudnn-downloads, and add the folder \
                 of its cudnn.lib to LIB",
            ),
            _ => Some(
                "install the toolkit from https://developer.nvidia.com/cuda-downloads, which has the \
                 import libraries that the wheels lack, and set CUDA_HOME to its folder",
            ),
        }
    }

    pub fn is_in_toolkit(&self) -> bool {
        self.wheel == Wheel::Extra
    }
}
