//! Finding the DLLs that belong to an import library. `cargo run` and `cargo test` find a DLL only
//! if it is in the target folder.

use std::path::{Path, PathBuf};

use super::libraries::make_alias;
use crate::error::Result;
use crate::sys::files;
use crate::toolkit::{Compiler, DRIVER, Product};

/// Makes the DLLs of the library `name`, and those that it loads, appear in `folder`. One that is
/// neither beside the library nor in the toolkit, such as the driver's, is left for Windows to find.
pub(super) fn provide(
    compiler: &Compiler,
    name: &str,
    import_library: &Path,
    folder: &Path,
) -> Result<()> {
    let own = import_library.parent().into_iter();
    let homes = own.chain(compiler.layout.library_dirs.iter().map(PathBuf::as_path));
    for dll in find(name, &Vec::from_iter(homes)) {
        make_alias(&folder.join(dll.file_name().unwrap_or_default()), &dll)?;
        compiler.env.watch(&dll);
    }
    Ok(())
}

/// The DLLs that the library `name` needs. `homes` are folders of import libraries, in order of
/// preference. All the DLLs of one product are taken from one folder.
fn find(name: &str, homes: &[&Path]) -> Vec<PathBuf> {
    let folders = Vec::from_iter(homes.iter().flat_map(|home| dll_folders(home)));
    let first_found =
        |start| folders.iter().map(|folder| dlls_in(folder, start)).find(|dlls| !dlls.is_empty());
    needed(name).into_iter().filter_map(first_found).flatten().collect()
}

/// The library `name` and the libraries that it loads. Import tables cannot tell that, because
/// cuDNN and cuBLAS load theirs with `LoadLibrary`.
fn needed(name: &str) -> Vec<&str> {
    match Product::of_library(name) {
        _ if name == DRIVER => Vec::new(),
        // NPP's ten libraries share only their core.
        Some(product) if product.name == "npp" => vec![name, "nppc"],
        Some(product) => product.with_needs().map(|it| it.name).collect(),
        None if ["nvblas", "cutensor", "cudss"].contains(&name) => {
            [vec![name], needed("cublas")].concat()
        }
        None if name == "cusparseLt" => [vec![name, "nvrtc"], needed("cusparse")].concat(),
        None => vec![name],
    }
}

/// The folders that may have the DLLs for the import libraries in `home`. `bin` repeats some or all
/// of the path below `lib`. CUDA 12 has `lib\x64` and `bin`, CUDA 13 has `bin\x64` or `bin\x86_64`,
/// and cuDNN's installer has `lib\12.8\x64` and `bin\12.8`.
fn dll_folders(home: &Path) -> Vec<PathBuf> {
    let mut folders = vec![home.to_owned()];
    for lib in home.ancestors().take(3) {
        for below in home.strip_prefix(lib).into_iter().flat_map(Path::ancestors) {
            let bin = lib.with_file_name("bin").join(below);
            folders.extend([bin.join("x86_64"), bin.join("x64"), bin]);
        }
    }
    folders
}

/// A library's DLLs start with its name, as cublas64_13.dll and cublasLt64_13.dll do.
fn dlls_in(folder: &Path, library: &str) -> Vec<PathBuf> {
    let mut dlls = files::list(folder);
    dlls.retain(|path| {
        let file = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        file.ends_with(".dll") && file.starts_with(&library.to_ascii_lowercase())
    });
    dlls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_comes_with_the_dlls_that_it_loads() {
        let root = tempfile::tempdir().unwrap();
        let toolkit =
            "cublas cublasLt cudart cufft cufftw cusolverMg nppc nppial npps nvJitLink_ nvrtc";
        let toolkit = toolkit.split(' ').map(|name| format!("cuda/bin/x64/{name}64.dll"));
        let cudnn =
            ["cudnn/bin/11.8/cudnn_old64.dll", "cudnn/bin/12.8/cudnn64.dll"].map(String::from);
        for file in toolkit.chain(cudnn) {
            files::write(&root.path().join(file), b"").unwrap();
        }
        let homes = ["cudnn/lib/12.8/x64", "cuda/lib/x64"].map(|home| root.path().join(home));
        for (name, expected) in [
            ("cublas", "cublas cublasLt nvrtc"),
            ("cufftw", "cufft cufftw nvJitLink_"),
            ("cusolverMg", "cublas cublasLt cusolverMg nvJitLink_ nvrtc"),
            ("cudnn", "cublas cublasLt cudnn nvrtc"),
            ("nppial", "nppial nppc"),
            ("cudart", "cudart"),
            ("cuda", ""),
        ] {
            let found = find(name, &[&homes[0], &homes[1]]);
            let names = found.iter().map(|dll| dll.file_name().unwrap().to_str().unwrap());
            assert_eq!(Vec::from_iter(names).join(" ").replace("64.dll", ""), expected);
        }
    }
}
