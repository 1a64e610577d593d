//! The `link` key: the toolkit's other libraries, NVIDIA's separate ones, and the driver.

use std::path::{Path, PathBuf};

use super::dlls;
use super::libraries::{LinkLine, fits, make_alias};
use crate::arch::Platform;
use crate::error::{Code, Error, Result, Sourced, closest};
use crate::sys::{Env, files};
use crate::toolkit::{Compiler, DRIVER, NAMESAKES, PRODUCTS, Product};

const CXX_RUNTIME: &str = "libstdc++.so.6";

/// Finds each of `names`, and makes it appear in `folder`, where the linker and `cargo run` look.
pub(crate) fn vendor(
    compiler: &Compiler,
    platform: &Platform,
    folder: &Path,
    names: &[Sourced<String>],
) -> Result<Vec<LinkLine>> {
    let mut lines = Vec::new();
    for Sourced { value: name, origin } in names {
        let library = find(compiler, platform, name).map_err(|error| error.at(origin))?;
        compiler.env.watch(&library);
        let home = library.parent().unwrap_or(folder);
        let is_static = library.extension().is_some_and(|extension| extension == "a");

        // The loader searches `folder` too, so a stub must never be put there.
        if platform.is_windows() || home.ends_with("stubs") {
            lines.push(LinkLine::Search(home.to_owned()));
        } else {
            let alias = format!("lib{name}.{}", if is_static { "a" } else { "so" });
            make_alias(&folder.join(alias), &library)?;
            for companion in companions(compiler, home, name) {
                make_alias(&folder.join(file_name(&companion)), &companion)?;
            }
            if let Some(newer) = newer_cxx_runtime(&compiler.env, platform, home) {
                make_alias(&folder.join(CXX_RUNTIME), &newer)?;
                make_alias(&folder.join("libstdc++.so"), &newer)?;
            }
            lines.insert(0, LinkLine::Search(folder.to_owned()));
        }
        if platform.is_windows() {
            files::create_dir(folder)?;
            dlls::provide(compiler, name, &library, folder)?;
            lines.insert(0, LinkLine::Search(folder.to_owned()));
        }
        let kind = if is_static { "static:-bundle" } else { "dylib" };
        lines.push(LinkLine::Library(format!("{kind}={name}")));
    }
    lines.dedup();
    Ok(lines)
}

/// The libraries' header folders that nvcc does not search by itself, such as that of NCCL's wheel.
pub(crate) fn vendor_headers(
    compiler: &Compiler,
    platform: &Platform,
    names: &[Sourced<String>],
) -> Vec<Sourced<PathBuf>> {
    let headers = |Sourced { value: name, origin }: &Sourced<String>| {
        let folder = find(compiler, platform, name).ok()?.parent()?.with_file_name("include");
        let is_searched =
            compiler.layout.include_dirs.contains(&folder) || folder == Path::new("/usr/include");
        (!is_searched && folder.join(format!("{name}.h")).is_file()).then(|| origin.of(folder))
    };
    names.iter().filter(|name| name.value != DRIVER).filter_map(headers).collect()
}

fn find(compiler: &Compiler, platform: &Platform, name: &str) -> Result<PathBuf> {
    let (folders, major) = (folders(compiler, platform, name), compiler.toolkit.version.major);
    let library = folders.iter().find_map(|folder| find_in(folder, name, major, platform));
    library.ok_or_else(|| missing(compiler, platform, name, &folders))
}

/// The folders in which the library `name` may be, in order of preference.
fn folders(compiler: &Compiler, platform: &Platform, name: &str) -> Vec<PathBuf> {
    let (env, own) = (&compiler.env, &compiler.layout.library_dirs);
    let product = Product::of_library(name);
    let mut folders = Vec::new();
    if name == DRIVER {
        folders.extend(own.iter().map(|folder| folder.join("stubs")));
    }
    folders.extend_from_slice(own);
    if let Some(root) = compiler.toolkit.nvcc.ancestors().nth(2) {
        // Also search a conda environment's `lib`, and the library's own wheel beside the
        // toolkit's.
        folders.push(root.join("lib"));
        if root.parent().is_some_and(|parent| parent.ends_with("nvidia")) {
            let wheel =
                root.with_file_name(product.map_or(name, |it| it.name).to_ascii_lowercase());
            let by_major = wheel.join(root.file_name().unwrap_or_default());
            folders.extend([wheel.join("lib"), by_major.join("lib")]);
        }
    }
    folders.extend(path_list(env.var(if platform.is_windows() { "LIB" } else { "LIBRARY_PATH" })));
    // The system's copy of a toolkit library belongs to another toolkit.
    if !platform.is_windows() && product.is_none_or(|product| !product.is_in_toolkit()) {
        folders.extend(system_folders(env, platform));
    }
    if name == DRIVER {
        folders.extend(path_list(env.unwatched_var("LD_LIBRARY_PATH")));
    } else {
        folders.retain(|folder| !folder.ends_with("stubs"));
    }
    let mut seen = std::collections::BTreeSet::new();
    folders.retain(|folder| folder.is_absolute() && folder.is_dir() && seen.insert(folder.clone()));
    folders
}

fn path_list(value: Option<&std::ffi::OsStr>) -> impl Iterator<Item = PathBuf> {
    value.into_iter().flat_map(std::env::split_paths)
}

fn system_folders(env: &Env, platform: &Platform) -> [PathBuf; 6] {
    let debian = format!("usr/lib/{}-linux-gnu", platform.processor());
    ["usr/local/lib", &debian, "usr/lib64", "usr/lib", "usr/lib/wsl/lib", "usr/local/nvidia/lib64"]
        .map(|folder| env.system_folder(folder))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The wheels have only a versioned name, whose number need not be the toolkit's: libcurand.so.10.
fn find_in(folder: &Path, name: &str, toolkit_major: u64, platform: &Platform) -> Option<PathBuf> {
    if platform.is_windows() {
        return Some(folder.join(format!("{name}.lib"))).filter(|path| path.is_file());
    }
    let shared = format!("lib{name}.so");
    let number = |path: &PathBuf| {
        file_name(path).strip_prefix(&shared)?.strip_prefix('.')?.parse::<u64>().ok()
    };
    let mut versioned = files::list(folder);
    versioned.retain(|path| number(path).is_some());
    versioned.sort_by_key(|path| (number(path) == Some(toolkit_major), number(path)));
    let candidates = [folder.join(&shared)].into_iter().chain(versioned.into_iter().rev());
    candidates.chain([folder.join(format!("lib{name}.a"))]).find(|path| fits(path, platform))
}

/// The versioned files of the library `name`, and of the libraries that it may load, as cuBLAS
/// loads cuBLASLt and cuDNN loads NVRTC. The loader looks for them beside the symlink. Not all of
/// `home` is taken, because it can contain much else, such as another toolkit's cuBLAS.
fn companions(compiler: &Compiler, home: &Path, name: &str) -> Vec<PathBuf> {
    if name == DRIVER {
        return Vec::new();
    }
    let product = Product::of_library(name);
    let in_toolkit =
        |library: &str| Product::of_library(library).is_some_and(Product::is_in_toolkit);
    let is_kin = |library: &str| {
        library == name
            || (product.is_some() && Product::of_library(library) == product)
            || (in_toolkit(name) && in_toolkit(library))
    };
    let mut found = versioned_libraries(home, is_kin);
    if (product.is_some() || NAMESAKES.contains(&name)) && !in_toolkit(name) {
        let folders = compiler.layout.library_dirs.iter();
        found.extend(folders.flat_map(|folder| versioned_libraries(folder, in_toolkit)));
    }
    found
}

/// The libstdc++ in `home`, if it is newer than the system's. conda-forge's NCCL is built against
/// the libstdc++ beside it, and does not link with an older one.
fn newer_cxx_runtime(env: &Env, platform: &Platform, home: &Path) -> Option<PathBuf> {
    // The symlink leads to a name such as libstdc++.so.6.0.34.
    let revision = |folder: &Path| -> Option<u32> {
        files::real_path(&folder.join(CXX_RUNTIME))?.extension()?.to_str()?.parse().ok()
    };
    let system = system_folders(env, platform).iter().filter_map(|folder| revision(folder)).max();
    (Some(revision(home)?) > system).then(|| home.join(CXX_RUNTIME))
}

fn versioned_libraries(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut files = files::list(folder);
    files.retain(|path| {
        let file = file_name(path);
        let library = file.strip_prefix("lib").and_then(|rest| rest.split_once(".so."));
        library.is_some_and(|(library, _)| is_wanted(library))
    });
    files
}

fn missing(compiler: &Compiler, platform: &Platform, name: &str, folders: &[PathBuf]) -> Error {
    let toolkit = &compiler.toolkit;
    let searched = folders.iter().map(|folder| folder.display().to_string());
    let error = Error::new(Code::ToolkitNotFound, format!("the library `{name}` is not installed"))
        .note(format!("this is {}", toolkit.describe()))
        .note(format!("it is in none of {}", searched.collect::<Vec<_>>().join(", ")));
    let known = PRODUCTS.iter().map(|it| it.name).chain(NAMESAKES).chain(["cublasLt"]);
    let error = match Product::of_library(name) {
        _ if name == DRIVER => error.help(
            "install NVIDIA's driver, or a toolkit with its stub. The wheels of CUDA 13 have none; \
             `cargo fatbin toolkit install --with cuda 12.9` gets one that does",
        ),
        Some(product) if name.contains("_static") => error
            .help(format!("get the static library from {}", product.static_source()))
            .help(format!("or link the shared `{}`", product.name)),
        Some(product) => match product.windows_advice() {
            Some(advice) if platform.is_windows() => error.help(advice),
            _ => error.help(format!(
                "add it to this toolkit, or run `cargo fatbin toolkit install --with {} {}`",
                product.name,
                toolkit.release()
            )),
        },
        None if NAMESAKES.contains(&name) && platform.is_windows() => {
            error.help("it is not part of the CUDA toolkit; install NVIDIA's own package of it")
        }
        None if NAMESAKES.contains(&name) => error.help(format!(
            "it is not part of the CUDA toolkit; install NVIDIA's package of it, such as the wheel `nvidia-{}-cu{}`",
            name.to_ascii_lowercase(),
            toolkit.version.major
        )),
        None => match closest(name.trim_start_matches("lib"), known) {
            Some(meant) => error.help(format!("did you mean `{meant}`?")),
            None => error.help("install it, and name it as the linker's `-l` would"),
        },
    };
    error.help("or add its folder to LIBRARY_PATH (LIB on Windows)")
}
