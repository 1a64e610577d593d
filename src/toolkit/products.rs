//! NVIDIA's libraries, and the packages that hold them. `link` is not limited to these.

/// The library `cuda`, which comes with the driver. A toolkit has at most a stub of it.
pub(crate) const DRIVER: &str = "cuda";

/// Libraries that are installed together, such as cublas and cublasLt.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Product {
    /// How the name of each of its libraries starts.
    pub name: &'static str,
    pub wheel: Wheel,
    /// Its package on conda-forge.
    pub conda: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wheel {
    /// The extra of `cuda-toolkit` that has its name in lower case.
    Extra,
    /// `nvidia-NAME-cuMAJOR`, which is released apart from the toolkit.
    Separate,
    None,
}

pub(crate) const PRODUCTS: [Product; 12] = [
    Product { name: "cublas", wheel: Wheel::Extra, conda: "libcublas-dev" },
    Product { name: DRIVER, wheel: Wheel::None, conda: "cuda-driver-dev" },
    Product { name: "cudnn", wheel: Wheel::Separate, conda: "cudnn" },
    Product { name: "cufft", wheel: Wheel::Extra, conda: "libcufft-dev" },
    Product { name: "curand", wheel: Wheel::Extra, conda: "libcurand-dev" },
    Product { name: "cusolver", wheel: Wheel::Extra, conda: "libcusolver-dev" },
    Product { name: "cusparse", wheel: Wheel::Extra, conda: "libcusparse-dev" },
    Product { name: "nccl", wheel: Wheel::Separate, conda: "nccl" },
    Product { name: "npp", wheel: Wheel::Extra, conda: "libnpp-dev" },
    Product { name: "nvJitLink", wheel: Wheel::Extra, conda: "libnvjitlink-dev" },
    Product { name: "nvjpeg", wheel: Wheel::Extra, conda: "libnvjpeg-dev" },
    Product { name: "nvrtc", wheel: Wheel::Extra, conda: "cuda-nvrtc-dev" },
];

impl Product {
    pub fn of_library(library: &str) -> Option<&'static Product> {
        let has = |product: &&Product| match product.name {
            DRIVER => library == DRIVER,
            name => library.starts_with(name),
        };
        PRODUCTS.iter().find(has)
    }

    pub fn is_in_toolkit(&self) -> bool {
        self.wheel == Wheel::Extra
    }
}
