//! The DLLs behind an import library. `cargo run` and `cargo test` find them only in the target folder.

use std::path::{Path, PathBuf};

use super::libraries::make_alias;
use crate::error::Result;
use crate::sys::{Env, files};

/// Makes the DLLs of the library `name` appear in `folder`. One that is not in the toolkit, such as
/// the driver's, is left for Windows to find.
pub(super) fn provide(env: &Env, name: &str, import_library: &Path, folder: &Path) -> Result<()> {
    // The import library is in `lib` or `lib\x64`. CUDA 12 keeps DLLs in `bin`, and 13 one level down.
    let roots = import_library.ancestors().skip(2).take(2);
    let bins = roots.map(|root| root.join("bin"));
    let folders = bins.flat_map(|bin| [bin.join("x86_64"), bin.join("x64"), bin]);
    let mut found = folders.map(|folder| dlls_in(&folder, name));
    for dll in found.find(|dlls| !dlls.is_empty()).unwrap_or_default() {
        make_alias(&folder.join(dll.file_name().unwrap_or_default()), &dll)?;
        env.watch(&dll);
    }
    Ok(())
}

fn dlls_in(folder: &Path, name: &str) -> Vec<PathBuf> {
    let mut dlls = files::list(folder);
    dlls.retain(|path| is_needed(&path.file_name().unwrap_or_default().to_string_lossy(), name));
    dlls
}

/// A library's own DLLs start with its name, as cublas64_13.dll and cublasLt64_13.dll do.
fn is_needed(file: &str, name: &str) -> bool {
    let (file, name) = (file.to_ascii_lowercase(), name.to_ascii_lowercase());
    let loaded: &[&str] = match &*name {
        "cuda" => return false,
        "cusolver" => &["cublas", "cusparse", "nvjitlink"],
        "cusparse" => &["nvjitlink"],
        npp if npp.starts_with("npp") => &["nppc"],
        _ => &[],
    };
    file.ends_with(".dll") && loaded.iter().chain([&&*name]).any(|start| file.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_comes_with_the_dlls_that_it_loads() {
        let files =
            ["cublas64_13.dll", "cublasLt64_13.dll", "cudart64_13.dll", "nvJitLink_130_0.dll"];
        let needed = |name| Vec::from_iter(files.into_iter().filter(|file| is_needed(file, name)));
        assert_eq!(needed("cublas"), files[..2]);
        assert_eq!(needed("cusparse"), files[3..]);
        assert!(needed("cuda").is_empty());
    }
}
