//! Finding the shared libraries that a file loads, as the loader would, without running it.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::coverage::is_driver_library;
use crate::read::{Binary, HostInfo};
use crate::sys::{Env, files};

const SYSTEM_FOLDERS: &str = "lib/x86_64-linux-gnu usr/lib/x86_64-linux-gnu lib/aarch64-linux-gnu \
    usr/lib/aarch64-linux-gnu lib64 usr/lib64 lib usr/lib";
/// What `$LIB` stands for on Debian, on Fedora and on Arch.
const LIB_VALUES: [&str; 4] = ["lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "lib64", "lib"];
/// The subfolders that glibc searches first, on a processor of that level.
const HWCAPS: [&str; 3] =
    ["glibc-hwcaps/x86-64-v4", "glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2"];

/// The name prefixes of Windows's families of DLLs, including Microsoft's C++ runtime.
const WINDOWS_FAMILIES: &str =
    "api-ms- ext-ms- concrt d3d msvcp msvcr ucrtbase vcomp vcruntime xinput";
/// Windows's other DLLs, and those that come with NVIDIA's driver but are not part of CUDA.
const WINDOWS_DLLS: &str = "advapi32 authz avicap32 avrt bcrypt bcryptprimitives bthprops cabinet cfgmgr32 \
    combase comctl32 comdlg32 credui crypt32 cryptbase cryptnet cryptui d2d1 dbgeng dbghelp dcomp dhcpcsvc \
    dinput8 directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 evr fwpuclnt gdi32 gdiplus glu32 hid \
    httpapi imagehlp imm32 iphlpapi kernel32 kernelbase ksuser mf mfplat mfreadwrite mmdevapi mpr mscoree \
    msi msimg32 msvfw32 mswsock ncrypt netapi32 normaliz ntdll nvapi64 nvencodeapi64 nvfbc64 nvofapi64 odbc32 \
    ole32 oleacc oleaut32 opengl32 pdh powrprof propsys psapi rpcrt4 rstrtmgr sechost secur32 setupapi shcore \
    shell32 shlwapi sspicli uiautomationcore urlmon user32 userenv usp10 uxtheme version wer wevtapi \
    windowscodecs winhttp wininet winmm winscard winspool wintrust winusb wlanapi wldap32 ws2_32 wsock32 wtsapi32";

/// The files of this machine, or those of a container image.
pub(crate) trait FileSystem {
    /// The path without symlinks, if there is such a file.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;
    /// `None` if the file is damaged.
    fn host(&self, real_path: &Path) -> Option<HostInfo>;
}

pub(crate) struct ThisMachine;

pub(crate) struct Loader<F = ThisMachine> {
    files: F,
    /// The folders of LD_LIBRARY_PATH.
    pub library_path: Vec<PathBuf>,
    /// The folders of PATH, where Windows searches for DLLs.
    dll_path: Vec<PathBuf>,
    /// The libraries in this machine's ld.so.cache.
    cached: Vec<PathBuf>,
    system: Vec<PathBuf>,
}

/// What a file loads, directly or not. The driver's libraries and Windows's own are left out.
#[derive(Default)]
pub(crate) struct Loaded {
    /// The libraries that were found, in the order in which they are loaded.
    pub found: Vec<(PathBuf, HostInfo)>,
    pub missing: Vec<Missing>,
    /// The libraries that are in `found`, but only in folders that the loader skips on some processors.
    pub conditional: Vec<Missing>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Missing {
    pub name: String,
    /// The file that loads it.
    pub user: PathBuf,
    /// The library is delay-loaded, so the program starts without it.
    pub is_delayed: bool,
}

/// A path that the loader may try.
#[derive(Clone)]
struct Candidate {
    path: PathBuf,
    /// The loader tries this path only on some processors, so the search goes on even if the file
    /// exists.
    is_conditional: bool,
}

impl FileSystem for ThisMachine {
    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.is_file().then(|| files::real_path(path))?
    }

    fn host(&self, path: &Path) -> Option<HostInfo> {
        Binary::open(path).and_then(|binary| binary.host()).ok()
    }
}

impl Loader {
    /// The loader reads ld.so.cache and never ld.so.conf, so a library counts only once `ldconfig` has run.
    pub fn of_this_machine(env: &Env) -> Self {
        let dll_path = env.var("PATH").into_iter().flat_map(std::env::split_paths).collect();
        let root = env.system_folder("");
        let cache = files::read(&root.join("etc/ld.so.cache")).unwrap_or_default();
        let cached =
            cached_libraries(&cache).into_iter().map(|library| root.join(library)).collect();
        let loader = Loader::new(ThisMachine, &root, Vec::new());
        // glibc takes a semicolon for a colon here.
        let library_path = env.var("LD_LIBRARY_PATH").map(|it| it.to_string_lossy());
        let library_path =
            library_path.iter().flat_map(|it| it.split([':', ';'])).map(PathBuf::from).collect();
        Loader { library_path, dll_path, cached, ..loader }
    }
}

impl<F: FileSystem> Loader<F> {
    /// `configured` are the folders that `ldconfig` puts before the system's folders, relative to
    /// `root`.
    pub fn new(files: F, root: &Path, configured: Vec<String>) -> Self {
        let mut seen = HashSet::new();
        let folders = configured.into_iter().chain(SYSTEM_FOLDERS.split(' ').map(str::to_owned));
        let system = folders.filter(|it| seen.insert(it.clone())).map(|it| root.join(it)).collect();
        Loader { files, library_path: Vec::new(), dll_path: Vec::new(), cached: Vec::new(), system }
    }

    pub fn libraries(&self, root: &Path, host: HostInfo) -> Loaded {
        // The kernel resolves a program's symlinks. A library keeps the path by which it was loaded.
        let root = match self.files.real_path(root) {
            Some(real_path) if host.is_program => real_path,
            _ if root.has_root() => root.into(),
            _ => std::path::absolute(root).unwrap_or(root.into()),
        };
        let mut library_path = Vec::new();
        for folder in &self.library_path {
            library_path.extend(self.expand(&folder.to_string_lossy(), &root, &host));
        }
        let (mut loaded, mut names) = (Loaded::default(), HashSet::new());
        // A loaded library also satisfies a later request for its SONAME.
        let soname = |host: &HostInfo| (!host.is_windows).then(|| host.name.clone());
        names.extend(soname(&host));
        let mut queue = VecDeque::from([(root.clone(), host, Vec::new())]);
        while let Some((file, host, inherited)) = queue.pop_front() {
            let expand = |list: &str| {
                let folders = list.split(':').filter(|folder| !folder.is_empty());
                Vec::from_iter(folders.flat_map(|folder| self.expand(folder, &file, &host)))
            };
            // RPATH applies to the libraries' own libraries too. RUNPATH does not, and turns the file's RPATH off.
            let (rpath, folders);
            if host.runpath.is_empty() {
                rpath = [expand(&host.rpath), inherited].concat();
                folders = [&rpath[..], &library_path].concat();
            } else {
                rpath = inherited;
                folders = [&library_path[..], &expand(&host.runpath)].concat();
            }
            for name in host.needed.iter().filter(|name| !is_driver_library(name)) {
                if !names.insert(identity(name, &host)) {
                    continue;
                }
                let candidates = if host.is_windows {
                    self.dll_candidates(name, &root)
                } else if name.contains('/') {
                    self.expand(name, &file, &host)
                } else {
                    self.elf_candidates(name, &folders)
                };
                let (before, mut is_certain) = (loaded.found.len(), false);
                for Candidate { path, is_conditional } in candidates {
                    let Some((real_path, library)) = self.loadable(&path, &host) else { continue };
                    names.extend(soname(&library));
                    loaded.found.push((real_path, library.clone()));
                    queue.push_back((path, library, rpath.clone()));
                    if !is_conditional {
                        is_certain = true;
                        break;
                    }
                }
                if !is_certain && !is_windows_own(name) {
                    let is_found = loaded.found.len() > before;
                    let list = if is_found { &mut loaded.conditional } else { &mut loaded.missing };
                    let is_delayed = host.delayed.contains(name);
                    list.push(Missing { name: name.clone(), user: file.clone(), is_delayed });
                }
            }
        }
        loaded
    }

    fn elf_candidates(&self, name: &str, folders: &[Candidate]) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let in_folder = |folder: &Path, is_conditional| {
            let variants = HWCAPS.map(|level| folder.join(level).join(name));
            let variants = variants.map(|path| Candidate { path, is_conditional: true });
            variants.into_iter().chain([Candidate { path: folder.join(name), is_conditional }])
        };
        candidates.extend(folders.iter().flat_map(|it| in_folder(&it.path, it.is_conditional)));
        for path in self.cached.iter().filter(|path| path.ends_with(name)) {
            let is_conditional = path.iter().any(|part| part == "glibc-hwcaps");
            candidates.push(Candidate { path: path.clone(), is_conditional });
        }
        candidates.extend(self.system.iter().flat_map(|folder| in_folder(folder, false)));
        candidates
    }

    /// Windows searches for every DLL in the program's folder and then on PATH, ignoring case.
    fn dll_candidates(&self, name: &str, program: &Path) -> Vec<Candidate> {
        // The system's folder comes before PATH.
        let on_path = if is_windows_own(name) { &[] } else { &self.dll_path[..] };
        let folders = program.parent().into_iter().chain(on_path.iter().map(PathBuf::as_path));
        let mut candidates = Vec::new();
        for folder in folders {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let alike = entries.filter(|entry| entry.file_name().eq_ignore_ascii_case(name));
            let paths = [folder.join(name)].into_iter().chain(alike.map(|entry| entry.path()));
            candidates.extend(paths.map(|path| Candidate { path, is_conditional: false }));
        }
        candidates
    }

    /// The paths that a path in `file` may stand for, once glibc has expanded its tokens.
    fn expand(&self, path: &str, file: &Path, host: &HostInfo) -> Vec<Candidate> {
        let origin = file.parent().unwrap_or(Path::new("")).to_string_lossy();
        // Some releases of glibc name Intel's processors in place of the architecture.
        let platforms: &[&str] =
            if host.is_x86_64() { &["haswell", "xeon_phi", "x86_64"] } else { &["aarch64"] };
        let libs = if path.contains("LIB") { self.lib_values(host) } else { &[] };
        let mut paths = vec![path.to_owned()];
        for (token, values) in [("LIB", libs), ("PLATFORM", platforms), ("ORIGIN", &[&origin])] {
            if !values.is_empty() {
                let each = |path| values.iter().map(move |value| substitute(path, token, value));
                paths = paths.iter().map(String::as_str).flat_map(each).collect();
                paths.dedup();
            }
        }
        let is_conditional = paths.len() > 1;
        paths.into_iter().map(|path| Candidate { path: path.into(), is_conditional }).collect()
    }

    /// The possible values of `$LIB`. It names the folder that glibc is installed in, so if no
    /// glibc is found, every value is possible.
    fn lib_values(&self, host: &HostInfo) -> &'static [&'static str] {
        for folder in &self.system {
            if let Some((libc, _)) = self.loadable(&folder.join("libc.so.6"), host)
                && let Some(at) =
                    LIB_VALUES.iter().position(|it| libc.with_file_name("").ends_with(it))
            {
                return &LIB_VALUES[at..=at];
            }
        }
        &LIB_VALUES
    }

    /// The loader skips a library for another processor. A damaged library counts as found, so that
    /// it is reported.
    fn loadable(&self, path: &Path, user: &HostInfo) -> Option<(PathBuf, HostInfo)> {
        let real_path = self.files.real_path(path)?;
        match self.files.host(&real_path) {
            Some(host) if host.machine != user.machine => None,
            host => Some((real_path, host.unwrap_or_default())),
        }
    }
}

/// The paths of the libraries in ld.so.cache, in the loader's order and without the first `/`.
pub(crate) fn cached_libraries(cache: &[u8]) -> Vec<&str> {
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    let number = |bytes: &[u8], at: usize| {
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    let strings = |bytes| <[u8]>::split(bytes, |&byte| byte == 0);
    let mut paths = Vec::new();
    if let Some(start) = memchr::memmem::find(cache, b"glibc-ld.so.cache1.1") {
        let cache = &cache[start..];
        let entries = cache.get(HEADER..).unwrap_or_default().chunks_exact(ENTRY);
        for entry in entries.take(number(cache, 20).unwrap_or(0)) {
            let rest = number(entry, 8).and_then(|at| cache.get(at..)).unwrap_or_default();
            paths.extend(strings(&rest[..rest.len().min(4096)]).next());
        }
    } else {
        // In the older format, the strings are in the order of the entries.
        paths.extend(strings(cache));
    }
    paths.into_iter().filter_map(|path| str::from_utf8(path).ok()?.strip_prefix('/')).collect()
}

/// The form in which a loader compares the names of libraries.
fn identity(name: &str, user: &HostInfo) -> String {
    if user.is_windows { name.to_ascii_lowercase() } else { name.to_owned() }
}

/// Whether a DLL belongs to the machine that will run the program.
fn is_windows_own(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let Some((stem, "dll" | "drv" | "cpl")) = name.rsplit_once('.') else { return false };
    WINDOWS_DLLS.split(' ').any(|known| known == stem)
        || WINDOWS_FAMILIES.split(' ').any(|start| stem.starts_with(start))
}

/// Replaces `${TOKEN}`, and `$TOKEN` where it is not the start of a longer word.
fn substitute(path: &str, token: &str, value: &str) -> String {
    let mut parts = path.split('$');
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let ends_word =
            |rest: &&str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let bare = part.strip_prefix(token).filter(ends_word);
        match bare.or(part.strip_prefix(&format!("{{{token}}}"))) {
            Some(rest) => result.extend([value, rest]),
            None => result.extend(["$", part]),
        }
    }
    result
}
