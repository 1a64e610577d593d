//! Which files compile kernels as they run, and which NVRTC each would load.

use std::path::Path;

use super::installed::key;
use super::scan::{Input, Source};
use super::unpack::base_name;
use crate::arch::CudaVersion;
use crate::coverage::NvrtcOutput;
use crate::read::Binary;
use crate::read::release_in_banner;
use crate::sys::real_path;
use crate::verify::Loader;

/// A copy of the NVRTC library. The file is read and never run.
pub(super) struct Nvrtc {
    pub path: String,
    soname: String,
    pub release: CudaVersion,
}

/// How a file uses NVRTC.
pub(super) struct NvrtcUse {
    pub output: NvrtcOutput,
    /// The name by which the file loads NVRTC. `None` if the file relies on its program to load it.
    pub needed: Option<String>,
    /// The folders of the file's RPATH and RUNPATH, as paths in the archive or folder that holds
    /// the file.
    folders: Vec<String>,
    /// The NVRTC that this machine's loader finds for the file.
    pub loaded: Option<Nvrtc>,
}

fn is_nvrtc(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.trim_start_matches("lib").starts_with("nvrtc") && !name.contains("builtins")
}

impl Nvrtc {
    pub fn of(path: &str, binary: &Binary) -> Option<Self> {
        let soname = binary.host().ok().map(|host| host.name).filter(|name| is_nvrtc(name))?;
        let release = release_in_banner(binary.contents().next()?)?;
        Some(Nvrtc { path: path.to_owned(), soname, release })
    }
}

impl NvrtcUse {
    pub fn of(input: &Input, loader: &Loader) -> Option<Self> {
        let binary = input.binary.as_ref().ok()?;
        let is_wanted =
            |name: &str| name.starts_with("nvrtcGet") || name.contains("nvJitLinkGetLinkedCubin");
        let imports = binary.imports(is_wanted).ok()?;
        let ptx = imports.contains_key("nvrtcGetPTX");
        // nvJitLink makes a cubin of PTX without the driver's help.
        let links = ptx && imports.keys().any(|name| name.contains("nvJitLink"));
        let cubin = links || imports.contains_key("nvrtcGetCUBIN");
        let host = binary.host().ok().filter(|_| ptx || cubin)?;
        let needed = host.needed.iter().find(|name| is_nvrtc(name)).cloned();

        let origin = &input.path[..input.path.len() - base_name(&input.path).len()];
        let archive = input.path.rsplit_once('!').map_or("", |(archive, _)| archive);
        let folder =
            |entry: &str| match entry.replace("${ORIGIN}", "$ORIGIN").strip_prefix("$ORIGIN") {
                Some(rest) => format!("{origin}.{rest}"),
                None => format!("{archive}{entry}"),
            };
        let folders =
            host.rpath.split(':').chain(host.runpath.split(':')).filter(|it| !it.is_empty());
        let folders = folders.map(folder).collect();

        let mut loaded = None;
        if input.source != Source::Archive {
            let mut found = loader.libraries(binary.path(), host).found.into_iter();
            let path = found.find(|(_, host)| is_nvrtc(&host.name)).map(|(path, _)| path);
            loaded = path.and_then(|it| Nvrtc::of(&it.to_string_lossy(), &Binary::open(&it).ok()?));
        }
        Some(NvrtcUse { output: NvrtcOutput { ptx, cubin }, needed, folders, loaded })
    }

    /// The NVRTC that the file would use: among the `given` copies, the one that the loader finds,
    /// or else the nearest. A Python package loads its own copy first, so a copy from elsewhere on
    /// this machine counts only if none was given.
    pub fn nvrtc<'a>(&'a self, user: &str, given: &'a [Nvrtc]) -> Option<&'a Nvrtc> {
        let fits = |copy: &&Nvrtc| {
            let names = [&*copy.soname, base_name(&copy.path)];
            self.needed
                .as_ref()
                .is_none_or(|needed| names.iter().any(|it| it.eq_ignore_ascii_case(needed)))
        };
        let rank = |copy: &&Nvrtc| {
            let real = real_path(copy.path.as_ref());
            let is_loaded =
                self.loaded.as_ref().is_some_and(|it| real.as_deref() == Some(Path::new(&it.path)));
            let is_there = |folder: &String| key(&copy.path).parent() == Some(&key(folder));
            let by_runpath = self.folders.iter().rev().rposition(is_there);
            let parts = |path| str::split(path, ['/', '\\', '!']);
            let shared = parts(user).zip(parts(&copy.path)).take_while(|(a, b)| a == b).count();
            (is_loaded, by_runpath, shared, copy.release)
        };
        given.iter().filter(fits).max_by_key(rank).or(self.loaded.as_ref())
    }

    /// The major version in `libnvrtc.so.12` or `nvrtc64_120_0.dll`.
    pub fn major(&self) -> Option<u32> {
        let name = self.needed.as_deref()?;
        name.split_once(".so.").or(name.split_once("64_"))?.1.get(..2)?.parse().ok()
    }
}
