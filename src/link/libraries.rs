//! What a binary must link beside our libraries: the CUDA runtime and C++'s.

use std::fs;
use std::path::{Path, PathBuf};

use object::Object;
use object::read::archive::ArchiveFile;

use super::dlls;
use crate::arch::Platform;
use crate::config::Cudart;
use crate::error::{Code, Error, Result};
use crate::sys::files;
use crate::toolkit::Compiler;

/// Something for rustc's link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkLine {
    Search(PathBuf),
    /// As rustc's `-l` takes it: `static=kernels`.
    Library(String),
}

/// Libraries that follow ours on the link line. `rdc` says that one of ours has a device link. The
/// toolkit's libraries are made to appear in `folder`.
pub(crate) fn runtime(
    compiler: &Compiler,
    platform: &Platform,
    folder: &Path,
    cudart: Cudart,
    rdc: bool,
) -> Result<Vec<LinkLine>> {
    let env = &compiler.env;
    let mut lines = Vec::new();
    let names = library_names(cudart, rdc);
    for name in &names {
        let library = find(compiler, platform, name)?;
        // A folder of our own holds just these files. The toolkit's can hold much else, such as
        // conda's libstdc++, and `cargo run` finds shared libraries only inside the target folder.

        let file_name = library.file_name().unwrap_or_default().to_string_lossy();
        for alias in [&*file_name, &file_of(name, platform)] {
            make_alias(&folder.join(alias), &library)?;
        }
        env.watch(&library);
        if let Some(name) = name.strip_prefix("dylib=").filter(|_| platform.is_windows()) {
            dlls::provide(env, name, &library, folder)?;
        }
        lines.push(LinkLine::Search(folder.to_owned()));
    }
    lines.dedup();
    lines.extend(names.into_iter().map(|name| LinkLine::Library(name.to_owned())));

    if !platform.is_windows() {
        let cxx = env.var("CXXSTDLIB").map_or("stdc++".into(), |name| name.to_string_lossy());
        let system: &[&str] = if cudart == Cudart::Static { &["rt", "pthread", "dl"] } else { &[] };
        lines
            .extend([&*cxx].iter().chain(system).map(|name| LinkLine::Library((*name).to_owned())));
    }
    Ok(lines)
}

/// As rustc's `-l` takes them.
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
    let folders = &compiler.layout.library_dirs;
    let candidates = folders
        .iter()
        .flat_map(|folder| [&versioned, &old_versioned, &file].map(|name| folder.join(name)));
    let (fitting, others): (Vec<_>, Vec<_>) =
        candidates.filter(|path| path.is_file()).partition(|path| {
            !platform.is_cross() || is_for(&fs::read(path).unwrap_or_default(), platform)
        });
    fitting.into_iter().next().ok_or_else(|| {
        let target = &platform.target;
        let error = Error::new(Code::ToolkitNotFound, format!("{} has no {file} for {target}", compiler.toolkit.describe()));
        let error = others.iter().fold(error, |error, path| error.note(format!("{} is for another processor", path.display())));
        error
            .help(if platform.is_cross() {
                "install `cuda-cross-sbsa` or `cuda-cross-aarch64` from NVIDIA, or set FATBIN_LIBRARY_DIR to a folder \
                 with the target's runtime, such as `lib` in its `nvidia-cuda-runtime` wheel"
            } else {
                "install the toolkit's runtime: `cuda-cudart-static` and `cuda-cudart-dev` with conda, the `cudart` extra with pip"
            })
            .help("or set `cudart = \"none\"` and link one yourself")
    })
}

/// Whether a library is for the target's processor, as far as can be told.
pub(super) fn is_for(bytes: &[u8], platform: &Platform) -> bool {
    let wanted = match platform.processor() {
        "aarch64" => object::Architecture::Aarch64,
        "x86_64" => object::Architecture::X86_64,
        _ => return true,
    };

    let first_member = ArchiveFile::parse(bytes)
        .ok()
        .and_then(|archive| archive.members().next()?.ok()?.data(bytes).ok());
    object::File::parse(first_member.unwrap_or(bytes))
        .map_or(true, |file| file.architecture() == wanted)
}

pub(super) fn make_alias(alias: &Path, library: &Path) -> Result<()> {
    files::remove(alias)?;
    alias.parent().map_or(Ok(()), files::create_dir)?;
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(library, alias);
    #[cfg(not(unix))]
    let made = fs::hard_link(library, alias).or_else(|_| fs::copy(library, alias).map(drop));
    made.map_err(|cause| Error::io("create", alias, &cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_names_its_libraries_in_its_own_way() {
        let files = |target, cudart| {
            let platform = Platform::from_here(Some(target));
            library_names(cudart, true)
                .iter()
                .map(|name| file_of(name, &platform))
                .collect::<Vec<_>>()
        };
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
