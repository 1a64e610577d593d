//! Telling a gap in foreign code from code that is split by arch on purpose.

use std::collections::BTreeSet;

use super::device_link::Loadable;
use super::fault::{Cause, Fault};
use super::program::{Choice, Run};
use super::{ContainerInfo, Program};
use crate::arch::{Capability, Image, ImageKind, Kernel, Storage};

/// How much a loadable's failure says about the whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has no kernel to launch, and the file has others.
    Ignored,
    /// It may be meant for some GPUs only.
    Narrow,
    /// It spans the most generations, so it was built for the project's own arch list.
    ArchList,
}

/// NVIDIA's libraries, without `lib`, `64` and their versions. The names of a library's functions start
/// with its own name, or else with what follows `=`. Nothing follows if they have no prefix of their own.
const NVIDIA_LIBRARIES: &str = "\
    checkpoint= cublas cublasLt cublasmp=cublasMp cuda=cu cudadebugger= cudadevrt= cudart=cuda \
    cudensitymat cudnn cudss cufft cufftMp cufftw= cufile=cuFile cuinj= cupti curand cusolver \
    cusolverMg cusolverMp cusparse cusparseLt custatevec cutensor cutensorMg cutensorMp cutensornet \
    nccl nppc=npp nppi nppial= nppicc= nppidei= nppif= nppig= nppim= nppist= nppisu= nppitc= npps \
    nvblas= nvcomp nvcuda= nvcuvid=cuvid nvfatbin=nvFatbin nvidia-ml=nvml nvimgcodec nvinfer= \
    nvJitLink nvjpeg nvjpeg2k nvoptix= nvrtc nvshmem_host=nvshmem_ nvtiff nvToolsExt=nvtx nvvm";
const NVIDIA_FAMILIES: [&str; 6] =
    ["cudnn_", "nvidia-", "nvinfer_", "nvperf_", "nvshmem_", "sanitizer-"];

/// Each library with the prefix of its functions.
fn nvidia_libraries() -> impl Iterator<Item = (&'static str, &'static str)> {
    NVIDIA_LIBRARIES.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, entry)))
}

/// The library of NVIDIA's that has a function, as `link` names it.
pub(crate) fn library_of(symbol: &str) -> Option<&'static str> {
    // A device link defines these, and no library does.
    if symbol.starts_with("__cudaRegisterLinkedBinary") {
        return None;
    }
    let symbol = symbol.trim_start_matches('_');
    let fits = |(_, prefix): &(&str, &str)| {
        let starts_word =
            |rest: &str| prefix.ends_with('_') || rest.starts_with(char::is_uppercase);
        !prefix.is_empty() && symbol.strip_prefix(prefix).is_some_and(starts_word)
    };
    // This is asked of every import of every file, and few of them start like any prefix.
    if !["cu", "nc", "np", "nv"].iter().any(|start| symbol.starts_with(start)) {
        return None;
    }
    Some(nvidia_libraries().filter(fits).max_by_key(|(_, prefix)| prefix.len())?.0)
}

/// Whether a library's name is one of NVIDIA's, such as `libcublasLt.so.12`, `cublasLt64_12.dll`,
/// `libcufft_static.a`, or `libcublas-1a2b3c4d.so.11` from auditwheel.
pub(crate) fn is_nvidia_library(name: &str) -> bool {
    let name = name.strip_prefix("lib").unwrap_or(name);
    let is_version = |rest: &str| match rest.as_bytes() {
        [b'-', hash @ ..] => hash.get(..8).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)),
        [b'.', ..] | [b'_', b'0'..=b'9', ..] | [b'6', b'4', b'_' | b'.', ..] => true,
        _ => rest.starts_with("_static"),
    };
    NVIDIA_FAMILIES.iter().any(|family| name.starts_with(family))
        || nvidia_libraries().any(|(it, _)| name.strip_prefix(it).is_some_and(is_version))
}

/// Whether a shared library is the driver's, the CUDA runtime, or another of NVIDIA's.
pub(crate) fn is_cuda_library(name: &str) -> bool {
    is_nvidia_library(name) || is_driver_library(name)
}

/// Whether a library comes with the driver, which a container gets from the machine when it starts.
pub(crate) fn is_driver_library(name: &str) -> bool {
    const STARTS: &str = "libcuda.so libcudadebugger.so libnvcuvid.so libnvidia- libnvoptix.so \
        nvcuda.dll nvcuvid.dll nvml.dll nvoptix.dll";
    STARTS.split(' ').any(|start| name.to_ascii_lowercase().starts_with(start))
}

impl ContainerInfo {
    /// A cubin or PTX text with no container around it.
    pub(super) fn is_bare(&self) -> bool {
        self.images.iter().any(|image| image.storage == Storage::Bare)
    }

    /// Whether it is PTX for an older arch than any of the SASS.
    pub fn is_older_ptx(&self, image: &Image) -> bool {
        matches!(image.kind, ImageKind::Ptx(arch, _) if Some(arch.capability) < self.oldest_sass())
    }

    fn oldest_sass(&self) -> Option<Capability> {
        let sass = self.images.iter().filter(|image| matches!(image.kind, ImageKind::Sass(_)));
        sass.filter_map(|image| Some(image.kind.arch()?.capability)).min()
    }

    fn bare_kernels(&self) -> &[Kernel] {
        match self.images.first() {
            Some(image) if self.is_bare() && self.owner.is_none() => image.kernels(),
            _ => &[],
        }
    }
}

impl Program {
    /// The role of each loadable, in their order.
    pub(super) fn roles(&self) -> Vec<Role> {
        let matters = |loadable: &Loadable| {
            self.members(loadable).any(|it| !it.is_stub && (it.has_kernels || it.owner.is_some()))
        };
        let is_registered = |it: &Loadable| self.members(it).any(|it| it.runtime.is_some());
        // What the program loads itself may be a part that it uses on some GPUs only.
        let has_registered = self.loadables.iter().any(|it| matters(it) && is_registered(it));
        let span = |it: &Loadable| {
            if matters(it) && is_registered(it) == has_registered {
                self.generations(it).len()
            } else {
                0
            }
        };
        let spans: Vec<usize> = self.loadables.iter().map(span).collect();
        // Containers of one generation each show no list.
        let widest = spans.iter().copied().max().filter(|&widest| widest > 1);
        let any_matters = self.loadables.iter().any(matters);
        let role = |(loadable, span)| match () {
            () if any_matters && !matters(loadable) => Role::Ignored,
            () if Some(span) == widest => Role::ArchList,
            () => Role::Narrow,
        };
        self.loadables.iter().zip(spans).map(role).collect()
    }

    fn members(&self, loadable: &Loadable) -> impl Iterator<Item = &ContainerInfo> {
        loadable.members().map(|at| &self.containers[at])
    }

    /// The GPU generations that the loadable has SASS or PTX for.
    fn generations(&self, loadable: &Loadable) -> BTreeSet<u32> {
        let images = self
            .members(loadable)
            .filter(|it| !it.is_stub)
            .flat_map(|it| it.images.iter().filter(|image| !self.is_detector(it, image)));
        let generations = images.filter_map(|image| match image.kind {
            ImageKind::Sass(arch) | ImageKind::Ptx(arch, _) => Some(arch.capability.major()),
            _ => None,
        });
        generations.collect()
    }

    /// Whether it is NVIDIA's, and has code for an older and a newer generation but none for the GPU's.
    /// cuTENSOR 1.7 has the generations between in containers of their own.
    pub(super) fn skips(&self, loadable: &Loadable, gpu: Capability) -> bool {
        let (own, wanted) = (self.generations(loadable), gpu.major());
        self.is_nvidia
            && own.first() < Some(&wanted)
            && Some(&wanted) < own.last()
            && !own.contains(&wanted)
    }

    /// NVIDIA's libraries launch an empty kernel to detect the GPU. Its SASS is for the GPUs that they
    /// support, and its PTX for an older arch, so that it also runs on those that they refuse.
    fn is_detector(&self, container: &ContainerInfo, image: &Image) -> bool {
        self.is_nvidia
            && container.is_older_ptx(image)
            && image.kernels.as_ref().is_some_and(|kernels| kernels.iter().all(Kernel::is_idle))
    }

    /// The fault of a container that runs on a GPU only to detect that it is too old.
    pub(super) fn refusal(&self, run: &Run, gpu: Capability) -> Option<Fault> {
        let &[Choice { container, image }] = &run.choices[..] else { return None };
        let info = &self.containers[container];
        (self.is_detector(info, &info.images[image]) && Some(gpu) < info.oldest_sass())
            .then_some(Fault::of(container, Cause::NoImage))
    }

    /// A bare image has one arch, so a program holds one for each and chooses among them itself. The
    /// result says whether the bare images that are `running` stand in for a container: each of its
    /// kernels is among theirs, or has a name that says which arch it is for.
    pub(super) fn stand_ins(&self, running: &[usize]) -> impl Fn(usize) -> bool + use<'_> {
        let kernels: BTreeSet<&String> = running
            .iter()
            .flat_map(|&at| self.containers[at].bare_kernels())
            .map(|kernel| &kernel.symbol)
            .collect();
        move |at| {
            let own = self.containers[at].bare_kernels();
            let is_replaced =
                |Kernel { symbol, .. }: &Kernel| kernels.contains(symbol) || names_an_arch(symbol);
            !kernels.is_empty() && !own.is_empty() && own.iter().all(is_replaced)
        }
    }
}

/// As `fmha_fp16_sm80_kernel` does.
fn names_an_arch(kernel: &str) -> bool {
    let number =
        |rest: &str| rest.trim_start_matches('_').bytes().take_while(u8::is_ascii_digit).count();
    kernel.split("_sm").skip(1).any(|rest| (2..=3).contains(&number(rest)))
}

#[cfg(test)]
mod tests {
    use super::{is_nvidia_library, library_of, nvidia_libraries};

    #[test]
    fn a_function_belongs_to_the_library_with_the_longest_prefix() {
        for (library, prefix) in nvidia_libraries().filter(|(_, prefix)| !prefix.is_empty()) {
            assert_eq!(library_of(&format!("{prefix}Create")), Some(library));
        }
        assert_eq!(library_of("__cudaRegisterFatBinary"), Some("cudart"));
        for other in ["curl_easy_init", "checkpointSave", "Create", "__cudaRegisterLinkedBinary_a"]
        {
            assert_eq!(library_of(other), None);
        }
    }

    #[test]
    fn nvidias_libraries_are_known_by_their_whole_name() {
        let own = "libcublasLt.so.12 cublasLt64_12.dll libcudnn_ops.so.9 cudnn64_9.dll \
                   libcublas-1a2b3c4d.so.11 nvinfer_10.dll libnccl.so.2 libcufft_static.a libcusparseLt.so.0";
        let others =
            "libcublas_wrapper.so libcuda-kernels.so libtorch_cuda.so libcudf.so cuda64x.dll";
        assert!(own.split(' ').all(is_nvidia_library));
        assert!(!others.split(' ').chain([""]).any(is_nvidia_library));
    }
}
