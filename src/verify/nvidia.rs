//! Finding NVIDIA's code in a file: the whole of one of its libraries, or a library that was linked in.

use std::collections::BTreeSet;

use glob::Pattern;

use crate::coverage::{ContainerInfo, NvidiaCode, Program, is_listed_library, library_of};
use crate::error::{Result, listed};
use crate::read::{Binary, Container, host_objects};

/// The libraries of NVIDIA's tools, whose names have no version. Each entry has the start of the
/// library's name, and text from the names of its functions.
const TOOLS: [(&str, &str); 3] = [
    ("checkpoint.", "cuptiCheckpoint"),
    ("nvperf_", "NVPW_"),
    ("sanitizer-public.", "sanitizerSubscribe"),
];

/// A library that is split by arch, and that people link statically.
struct StaticLibrary {
    name: &'static str,
    /// Text in the library's host code: the name of an environment variable that it reads.
    marker: &'static str,
    /// Globs for the symbols of some of its kernels, separated by spaces.
    kernels: &'static str,
}

const STATIC_LIBRARIES: [StaticLibrary; 3] = [
    StaticLibrary {
        name: "cuBLAS",
        marker: "CUBLAS_LOGINFO_DBG",
        kernels: "_Z*[0-9]gemmSN_[NT]N_kernel* _Z*[0-9]gemmk1_kernel* _Z*[0-9]gemv2[NT]_kernel* \
                  [sdcz]gemm_*sm3[05]_ldg* maxwell_*gemm_*x* volta_*gemm_*x* turing_*gemm_*x* \
                  ampere_*gemm_*x* _Z*x_cublas[0-9]* _Z*[0-9]cutlass_[78][05]_*gemm*",
    },
    StaticLibrary {
        name: "cuDNN",
        marker: "CUDNN_LOGDEST_DBG",
        kernels: "_ZN5cudnn[0-9]* _Z*x_cudnn[0-9]* maxwell_*cudnn_* volta_*cudnn_* turing_*cudnn_* \
                  ampere_*cudnn_*",
    },
    StaticLibrary {
        name: "cuFFT",
        marker: "CUFFT_MULTI_DATABASE_OFF",
        kernels: "_Z11regular_fftI* _Z10vector_fftI*",
    },
];

/// The sections in which those libraries keep the containers that they load themselves. Other
/// programs keep such containers in read-only data. Only NVIDIA uses `.cask_resource`.
const DATA_SECTIONS: [&str; 3] = [".cask_resource", ".data", ".ldata"];

/// Marks the containers that NVIDIA's rule applies to. `containers` are those of the program.
pub(super) fn mark(
    binary: &Binary,
    containers: &[Container<'_>],
    program: &mut Program,
) -> Result<()> {
    let infos = &program.containers;
    let (code, members) = match whole_library(binary) {
        Some(library) => (NvidiaCode { library, is_whole_file: true }, (0..infos.len()).collect()),
        None => match linked_library(binary, containers, infos)? {
            Some((library, members)) => (NvidiaCode { library, is_whole_file: false }, members),
            None => return Ok(()),
        },
    };
    for at in members {
        let info = &mut program.containers[at];
        if info.owner.is_none() {
            open_detector(&containers[at], info)?;
            info.mark_as_nvidias();
            program.nvidia.get_or_insert_with(|| code.clone());
        }
    }
    Ok(())
}

/// The name of the library, if the file is one of NVIDIA's. The name of a file is never enough.
pub(super) fn whole_library(binary: &Binary) -> Option<String> {
    let name = binary.library_name();
    let is_tool = |(start, text): &(&str, &str)| {
        name.trim_start_matches("lib").starts_with(start) && binary.has_text(text, &[])
    };
    let is_proven = match name.strip_suffix(".a") {
        _ if TOOLS.iter().any(is_tool) => true,
        Some(stem) => is_listed_library(&name) && defines_functions_of(binary, stem),
        // Require a version too. Build systems derive the SONAME from the file's name, but add no
        // version unless they are asked to.
        None => is_listed_library(&name) && has_version(&name),
    };
    is_proven.then_some(name)
}

fn has_version(name: &str) -> bool {
    let version = match name.strip_suffix(".dll") {
        Some(stem) => stem.rsplit_once('_'),
        None => name.rsplit_once(".so."),
    };
    version.is_some_and(|(_, version)| version.starts_with(|c: char| c.is_ascii_digit()))
}

/// Whether a static library such as `libcublas_static` defines a function such as `cublasCreate_v2`.
fn defines_functions_of(binary: &Binary, stem: &str) -> bool {
    let is_its_own = |symbol: &[u8]| {
        let library = str::from_utf8(symbol).ok().and_then(library_of);
        library.is_some_and(|library| stem.trim_start_matches("lib").starts_with(library))
    };
    let mut objects = binary.contents().flat_map(host_objects).filter_map(|(_, object)| object);
    objects
        .any(|object| object.linked_symbols().any(|(it, is_defined)| is_defined && is_its_own(it)))
}

/// The names of the NVIDIA libraries that were linked statically into a file, and the indices of
/// their containers.
fn linked_library(
    binary: &Binary,
    containers: &[Container<'_>],
    infos: &[ContainerInfo],
) -> Result<Option<(String, Vec<usize>)>> {
    let images = |at: usize| BTreeSet::from_iter(infos[at].images.iter().map(|image| image.kind));
    let with_code =
        (0..infos.len()).filter(|&at| !infos[at].is_stub && !infos[at].images.is_empty());
    // Searching a large file is slow. If all its containers have the same images, it has no such
    // library.
    if with_code.clone().map(images).collect::<BTreeSet<_>>().len() < 2 {
        return Ok(None);
    }
    let (mut names, mut members) = (Vec::new(), BTreeSet::new());
    for library in STATIC_LIBRARIES.iter().filter(|it| binary.has_text(it.marker, containers)) {
        let globs = Vec::from_iter(library.kernels.split(' ').flat_map(Pattern::new));
        let first_of_library = |order: &mut dyn Iterator<Item = usize>| {
            for at in order {
                let image = containers[at].open(0)?.image;
                binary.release(&containers[at]);
                if image.symbols().any(|symbol| globs.iter().any(|glob| glob.matches(symbol))) {
                    return Ok(Some(at));
                }
            }
            Ok::<_, crate::Error>(None)
        };
        let mut own = Vec::new();
        for section in DATA_SECTIONS {
            let is_inside = |at: &usize| containers[*at].section.as_deref() == Some(section);
            if section == DATA_SECTIONS[0]
                || first_of_library(&mut with_code.clone().filter(is_inside))?.is_some()
            {
                own.extend((0..infos.len()).filter(is_inside));
            }
        }
        // A linker keeps the members of a static library together, after the program's own objects.
        let registered = with_code.clone().filter(|&at| containers[at].registered);
        if let Some(first) = first_of_library(&mut registered.clone())?
            && let Some(last) = first_of_library(&mut registered.clone().rev())?
        {
            // The library's first and last containers may have kernels that no glob matches. So
            // also take every container with the same images as the library's widest one. That is
            // safe, because such a container must run under either rule.
            let longest = (first..=last).map(images).max_by_key(BTreeSet::len);
            own.extend(
                registered
                    .filter(|&at| (first..=last).contains(&at) || Some(images(at)) == longest),
            );
        }
        if !own.is_empty() {
            names.push(library.name);
            members.extend(own);
        }
    }
    Ok((!names.is_empty()).then(|| (listed(names, "and"), members.into_iter().collect())))
}

/// Opens the PTX that may hold only the empty kernel with which NVIDIA's libraries detect the GPU.
fn open_detector(container: &Container<'_>, info: &mut ContainerInfo) -> Result<()> {
    for (index, sizes) in container.sizes().into_iter().enumerate() {
        if sizes.uncompressed <= 1024 && !info.is_stub && info.is_older_ptx(&info.images[index]) {
            info.images[index] = container.open(index)?.image;
        }
    }
    Ok(())
}
