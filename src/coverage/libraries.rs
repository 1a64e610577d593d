//! The names of NVIDIA's libraries, and of their functions.

/// NVIDIA's libraries, without `lib`, `64` and their versions. A library's functions start with its
/// name, unless the entry is `NAME=PREFIX`. An empty prefix means that the functions have no prefix
/// of their own.
const NVIDIA_LIBRARIES: &str = "\
    cublas cublasLt cublasmp=cublasMp cuda=cu cudadebugger= cudadevrt= cudart=cuda \
    cudensitymat cudnn cudss cufft cufftMp cufftw= cufile=cuFile cuinj= cupti curand cusolver \
    cusolverMg cusolverMp cusparse cusparseLt custatevec cutensor cutensorMg cutensorMp cutensornet \
    nccl nppc=npp nppi nppial= nppicc= nppidei= nppif= nppig= nppim= nppist= nppisu= nppitc= npps \
    nvblas= nvcomp nvcuda= nvcuvid=cuvid nvfatbin=nvFatbin nvidia-ml=nvml nvimgcodec nvinfer= \
    nvJitLink nvjpeg nvjpeg2k nvoptix= nvrtc nvshmem_host=nvshmem_ nvtiff nvToolsExt=nvtx nvvm";
/// The libraries of the families in [`NVIDIA_FAMILIES`] that contain device code.
const NVIDIA_PARTS: &str = "\
    cudnn_adv cudnn_adv_infer cudnn_adv_train cudnn_cnn cudnn_cnn_infer cudnn_cnn_train \
    cudnn_engines_precompiled cudnn_engines_runtime_compiled cudnn_engines_tensor_ir cudnn_ext cudnn_graph \
    cudnn_heuristic cudnn_ops cudnn_ops_infer cudnn_ops_train nvidia-encode nvidia-fbc nvidia-ngx \
    nvidia-opencl nvidia-opticalflow nvidia-ptxjitcompiler nvinfer_builder_resource nvinfer_dispatch \
    nvinfer_lean nvinfer_plugin nvinfer_vc_plugin nvshmem nvshmem_device";
const NVIDIA_FAMILIES: [&str; 6] =
    ["cudnn_", "nvidia-", "nvinfer_", "nvperf_", "nvshmem_", "sanitizer-"];

/// Each library with the prefix of its functions.
fn nvidia_libraries() -> impl Iterator<Item = (&'static str, &'static str)> {
    NVIDIA_LIBRARIES.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, entry)))
}

/// The NVIDIA library that provides a function, under the name that the `link` key takes.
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
    // This function runs for every import of every file, so most symbols must be rejected quickly.
    if !["cu", "nc", "np", "nv"].iter().any(|start| symbol.starts_with(start)) {
        return None;
    }
    Some(nvidia_libraries().filter(fits).max_by_key(|(_, prefix)| prefix.len())?.0)
}

/// Whether a library's name is one of NVIDIA's, such as `libcublasLt.so.12`, `cublasLt64_12.dll`,
/// `libcufft_static.a`, or `libcublas-1a2b3c4d.so.11` from auditwheel.
fn is_nvidia_library(name: &str) -> bool {
    let stem = name.strip_prefix("lib").unwrap_or(name);
    is_listed_library(name) || NVIDIA_FAMILIES.iter().any(|family| stem.starts_with(family))
}

/// Like [`is_nvidia_library`], but a name that only starts like NVIDIA's, as a plugin's may, does not count.
pub(crate) fn is_listed_library(name: &str) -> bool {
    let name = name.strip_prefix("lib").unwrap_or(name);
    let is_version = |rest: &str| match rest.as_bytes() {
        [b'-', hash @ ..] => hash.get(..8).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)),
        [b'.', ..] | [b'_', b'0'..=b'9', ..] | [b'6', b'4', b'_' | b'.', ..] => true,
        _ => rest.starts_with("_static"),
    };
    // The driver's other libraries have its own number, such as 550.54, for a version.
    let is_of_driver = |(stem, version): (&str, &str)| {
        stem.starts_with("nvidia-") && version.split('.').next().is_some_and(|it| it.len() == 3)
    };
    let mut names = nvidia_libraries().map(|(name, _)| name).chain(NVIDIA_PARTS.split(' '));
    names.any(|it| name.strip_prefix(it).is_some_and(is_version))
        || name.split_once(".so.").is_some_and(is_of_driver)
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
