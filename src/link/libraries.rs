//! What a binary must link beside the package's libraries: the CUDA runtime and the C++ runtime.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;

use super::dlls;
use crate::arch::{CudaVersion, Platform};
use crate::error::{Code, Error, Result};
use crate::record::Cudart;
use crate::sys::{Env, files};
use crate::toolkit::{Compiler, tool_variables, watch_tool_variables};

/// A search folder or a library for rustc's link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkLine {
    Search(PathBuf),
    /// As rustc's `-l` takes it: `static=kernels`.
    Library(String),
}

/// Makes the toolkit's runtime appear in `folder`. `rdc` says that one of our libraries has a device link.
pub(crate) fn provide_runtime(
    compiler: &Compiler,
    platform: &Platform,
    folder: &Path,
    cudart: Cudart,
    rdc: bool,
) -> Result<()> {
    let env = &compiler.env;
    for name in library_names(cudart, rdc) {
        let library = find(compiler, platform, name)?;
        check_release(compiler, &library)?;
        // The linker gets a folder with only these files. The toolkit's folder can contain much
        // else, such as conda's libstdc++, and `cargo run` finds shared libraries only inside the
        // target folder.
        make_alias(&folder.join(library.file_name().unwrap_or_default()), &library)?;
        make_alias(&folder.join(file_of(name, platform)), &library)?;
        env.watch(&library);
        if platform.is_windows()
            && let Some(name) = name.strip_prefix("dylib=")
        {
            dlls::provide(compiler, name, &library, folder)?;
        }
    }
    Ok(())
}

/// The libraries that follow ours on the link line: the CUDA runtime in `folder`, and `cxx`.
pub(crate) fn runtime_lines(
    platform: &Platform,
    folder: &Path,
    cudart: Cudart,
    rdc: bool,
    cxx: &str,
) -> Vec<LinkLine> {
    let mut names = library_names(cudart, rdc);
    let search = names.first().map(|_| LinkLine::Search(folder.to_owned()));
    if !platform.is_windows() {
        if !cxx.is_empty() {
            names.push(cxx);
        }
        if cudart == Cudart::Static {
            names.extend(["rt", "pthread", "dl"]);
        }
    }
    search
        .into_iter()
        .chain(names.iter().map(|name| LinkLine::Library((*name).to_owned())))
        .collect()
}

/// The C++ runtime, as rustc's `-l` takes it. An empty CXXSTDLIB means none, as it does for the
/// `cc` crate.
pub(crate) fn cxx_library(env: &Env, platform: &Platform) -> String {
    watch_tool_variables(env, "CXXSTDLIB", platform);
    match tool_variables("CXXSTDLIB", platform).iter().find(|name| env.is_set(name)) {
        Some(name) => env.var(name).unwrap_or_default().to_string_lossy().into_owned(),
        None => "stdc++".to_owned(),
    }
}

/// The files of the CUDA runtime that the linker looks for.
pub(crate) fn runtime_files(cudart: Cudart, rdc: bool, platform: &Platform) -> Vec<String> {
    library_names(cudart, rdc).iter().map(|name| file_of(name, platform)).collect()
}

/// The libraries of the CUDA runtime, as rustc's `-l` takes them.
fn library_names(cudart: Cudart, rdc: bool) -> Vec<&'static str> {
    let runtime = match cudart {
        Cudart::Static => Some("static=cudart_static"),
        Cudart::Shared => Some("dylib=cudart"),
        Cudart::None => None,
    };
    rdc.then_some("static=cudadevrt").into_iter().chain(runtime).collect()
}

/// The file that the linker looks for.
fn file_of(name: &str, platform: &Platform) -> String {
    match name.split_once('=') {
        Some((_, name)) if platform.is_windows() => format!("{name}.lib"),
        Some(("static", name)) => format!("lib{name}.a"),
        _ => format!("lib{}.so", name.trim_start_matches("dylib=")),
    }
}

fn find(compiler: &Compiler, platform: &Platform, name: &str) -> Result<PathBuf> {
    let file = file_of(name, platform);
    // The wheels have only the versioned name, which is also the one that the program asks for when it starts.
    let versioned = format!("{file}.{}", compiler.toolkit.version.major);
    let old_versioned = format!("{versioned}.0");
    let (toolkit, target) = (compiler.toolkit.describe(), &platform.target);
    let mut error =
        Error::new(Code::ToolkitNotFound, format!("{toolkit} has no {file} for {target}"));
    for folder in &compiler.layout.library_dirs {
        for path in [&versioned, &old_versioned, &file].map(|name| folder.join(name)) {
            if path.is_file() && (!platform.is_cross() || fits(&path, platform)) {
                return Ok(path);
            } else if path.is_file() {
                error = error.note(format!("{} is for another processor", path.display()));
            }
        }
    }
    let help = if platform.is_cross() {
        "install `cuda-cross-sbsa` or `cuda-cross-aarch64` from NVIDIA, or set FATBIN_LIBRARY_DIR to a folder \
         with the target's runtime, such as `lib` in its `nvidia-cuda-runtime` wheel"
    } else {
        "install the toolkit's runtime: `cuda-cudart-static` and `cuda-cudart-dev` with conda, the `cudart` extra with pip"
    };
    Err(error.help(help).help("or set `cudart = \"none\"` and link one yourself"))
}

/// Fails if the runtime `library` does not suit the toolkit. FATBIN_LIBRARY_DIR or a `-L` flag can
/// select another toolkit's runtime, whose release is then read from the headers beside it.
fn check_release(compiler: &Compiler, library: &Path) -> Result<()> {
    let own = headers_release(compiler);
    let mut roots = library.ancestors().skip(2).take(2);
    let linked = roots.find_map(|root| runtime_release(&root.join("include")));
    let Some((own, linked)) = own.zip(linked) else { return Ok(()) };
    if linked.serves(own) {
        return Ok(());
    }
    let what = format!("code for CUDA {own} cannot be linked to the runtime of CUDA {linked}");
    Err(Error::new(Code::ToolkitNotFound, what)
        .note(format!("that runtime is {}", library.display()))
        .help(format!("set FATBIN_LIBRARY_DIR to a folder with the runtime of CUDA {own}, or NVCC to an nvcc {linked}")))
}

/// The release of the toolkit's runtime, from the headers in use. nvcc's own version does not tell,
/// because packages of nvcc and of the runtime can be mixed.
pub(crate) fn headers_release(compiler: &Compiler) -> Option<CudaVersion> {
    compiler.layout.include_dirs.iter().find_map(|folder| runtime_release(folder))
}

/// The release of the runtime whose headers are in this folder.
fn runtime_release(headers: &Path) -> Option<CudaVersion> {
    let text = std::fs::read_to_string(headers.join("cuda_runtime_api.h")).ok()?;
    let value = text.split_once("#define CUDART_VERSION")?.1.split_whitespace().next()?;
    value.parse().ok().map(CudaVersion::from_number)
}

/// Whether the library exists and is not for another processor. Only its first 4 MiB are read,
/// since some libraries have hundreds. That leaves room for an archive's symbol table, which comes
/// before the first object.
pub(super) fn fits(path: &Path, platform: &Platform) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4 << 20).read_to_end(&mut start));
    read.is_ok() && is_for(&start, platform)
}

/// Whether a library is for the target's processor, as far as an ELF or COFF header can tell.
pub(super) fn is_for(bytes: &[u8], platform: &Platform) -> bool {
    let first_member =
        || Some(ArchiveFile::parse(bytes).ok()?.members().next()?.ok()?.file_range().0);
    let object = bytes.get(first_member().unwrap_or(0) as usize..).unwrap_or_default();
    let is_elf = object.starts_with(b"\x7fELF");
    let processor = match object.get(if is_elf { 18..20 } else { 0..2 }) {
        Some([62, 0] | [0x64, 0x86]) => "x86_64",
        Some([183, 0] | [0x64, 0xaa]) => "aarch64",
        _ if is_elf => "other",
        _ => return true,
    };
    processor == platform.processor() || !["x86_64", "aarch64"].contains(&platform.processor())
}

pub(super) fn make_alias(alias: &Path, library: &Path) -> Result<()> {
    // On Windows, a deleted file's name stays taken while another build has the file open. So a
    // link or a copy that is up to date is left in place.
    let stamp = |path: &Path| path.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
    if cfg!(windows) && stamp(alias).is_some_and(|own| Some(own) == stamp(library)) {
        return Ok(());
    }
    files::remove(alias)?;
    alias.parent().map_or(Ok(()), files::create_dir)?;
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(library, alias);
    #[cfg(not(unix))]
    let made =
        std::fs::hard_link(library, alias).or_else(|_| std::fs::copy(library, alias).map(drop));
    made.map_err(|cause| Error::io("create", alias, &cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cxx_runtime_is_named_as_for_cc_and_may_be_none() {
        let platform = Platform::from_here(Some("riscv64gc-unknown-linux-gnu"));
        let mut env = Env::default();
        for (name, value, linked) in [
            ("HOST_CXXSTDLIB", "a", Some("stdc++")),
            ("CXXSTDLIB", "", None),
            ("TARGET_CXXSTDLIB", "b", Some("b")),
            ("CXXSTDLIB_riscv64gc_unknown_linux_gnu", "c++", Some("c++")),
            ("CXXSTDLIB_riscv64gc-unknown-linux-gnu", "", None),
        ] {
            env = env.with_var(name, value);
            let cxx = cxx_library(&env, &platform);
            let lines = runtime_lines(&platform, Path::new(""), Cudart::None, false, &cxx);
            assert_eq!(lines, Vec::from_iter(linked.map(|it| LinkLine::Library(it.into()))));
        }
        assert_eq!(env.watched_vars().len(), 4);
    }

    #[test]
    fn windows_names_its_libraries_in_its_own_way() {
        let files =
            |target, cudart| runtime_files(cudart, true, &Platform::from_here(Some(target)));
        assert_eq!(
            files("x86_64-pc-windows-msvc", Cudart::Static),
            ["cudadevrt.lib", "cudart_static.lib"]
        );
        assert_eq!(
            files("x86_64-pc-windows-msvc", Cudart::Shared),
            ["cudadevrt.lib", "cudart.lib"]
        );
        assert_eq!(
            files("x86_64-unknown-linux-gnu", Cudart::Shared),
            ["libcudadevrt.a", "libcudart.so"]
        );
    }
}
