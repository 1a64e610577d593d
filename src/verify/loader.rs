//! Finding the shared libraries that a file loads, as the loader would, without running it.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::coverage::is_driver_library;
use crate::read::{Binary, HostInfo};
use crate::sys::{Env, files};

const SYSTEM_FOLDERS: &str = "lib/x86_64-linux-gnu usr/lib/x86_64-linux-gnu lib/aarch64-linux-gnu \
    usr/lib/aarch64-linux-gnu lib64 usr/lib64 lib usr/lib";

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
    /// From LD_LIBRARY_PATH.
    pub library_path: Vec<PathBuf>,
    /// From PATH.
    dll_path: Vec<PathBuf>,
    /// The libraries in this machine's ld.so.cache.
    cached: Vec<PathBuf>,
    system: Vec<PathBuf>,
}

/// What a file loads, directly or not. The driver's libraries and Windows's own are left out.
#[derive(Default)]
pub(crate) struct Loaded {
    /// In the loader's order.
    pub found: Vec<(PathBuf, HostInfo)>,
    pub missing: Vec<Missing>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Missing {
    pub name: String,
    /// The file that loads it.
    pub user: PathBuf,
    /// The program starts without it.
    pub is_delayed: bool,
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
        let list = |name| env.var(name).into_iter().flat_map(std::env::split_paths).collect();
        let root = env.system_folder("");
        let cache = files::read(&root.join("etc/ld.so.cache")).unwrap_or_default();
        let cached = cached_libraries(&cache).map(|library| root.join(&library[1..])).collect();
        let loader = Loader::new(ThisMachine, &root, std::iter::empty());
        Loader { library_path: list("LD_LIBRARY_PATH"), dll_path: list("PATH"), cached, ..loader }
    }
}

impl<F: FileSystem> Loader<F> {
    /// `configured` are the folders from [`configured_folders`], which lie below `root`.
    pub fn new(files: F, root: &Path, configured: impl Iterator<Item = String>) -> Self {
        let mut seen = HashSet::new();
        let folders = configured.chain(SYSTEM_FOLDERS.split(' ').map(str::to_owned));
        let system = folders.filter(|it| seen.insert(it.clone())).map(|it| root.join(it)).collect();
        Loader { files, library_path: Vec::new(), dll_path: Vec::new(), cached: Vec::new(), system }
    }

    pub fn libraries(&self, root: &Path, host: HostInfo) -> Loaded {
        let (mut loaded, mut names) = (Loaded::default(), HashSet::new());
        let root = self.files.real_path(root).unwrap_or(root.into());
        let mut queue = VecDeque::from([(root, host, Vec::new())]);
        while let Some((file, host, inherited)) = queue.pop_front() {
            let origin = file.parent().unwrap_or(Path::new(""));
            // RPATH applies to the libraries' own libraries too, and RUNPATH does not.
            let rpath = [expand(&host.rpath, origin), inherited].concat();
            let folders = if host.is_windows {
                [&[origin.to_owned()], &self.dll_path[..]].concat()
            } else if host.runpath.is_empty() {
                [&rpath[..], &self.library_path].concat()
            } else {
                [&self.library_path[..], &expand(&host.runpath, origin)].concat()
            };
            for name in host.needed.iter().filter(|name| !is_the_machines(name)) {
                if !names.insert(name.clone()) {
                    continue;
                }
                let mut candidates = Vec::from_iter(folders.iter().map(|folder| folder.join(name)));
                if name.contains('/') {
                    candidates = expand(name, origin);
                } else if !host.is_windows {
                    candidates.extend(self.cached.iter().filter(|it| it.ends_with(name)).cloned());
                    candidates.extend(self.system.iter().map(|folder| folder.join(name)));
                }
                match candidates.into_iter().find_map(|path| self.loadable(path, &host)) {
                    Some((path, real_path, library)) => {
                        loaded.found.push((real_path, library.clone()));
                        queue.push_back((path, library, rpath.clone()));
                    }
                    None => loaded.missing.push(Missing {
                        name: name.clone(),
                        user: file.clone(),
                        is_delayed: host.delayed.contains(name),
                    }),
                }
            }
        }
        loaded
    }

    /// The loader passes over a library for another processor. A damaged one is kept, to be reported.
    fn loadable(&self, path: PathBuf, user: &HostInfo) -> Option<(PathBuf, PathBuf, HostInfo)> {
        let real_path = self.files.real_path(&path)?;
        match self.files.host(&real_path) {
            Some(host) if host.machine != user.machine => None,
            host => Some((path, real_path, host.unwrap_or_default())),
        }
    }
}

/// The absolute paths of the libraries in ld.so.cache.
fn cached_libraries(cache: &[u8]) -> impl Iterator<Item = &str> {
    let strings = cache.split(|&byte| byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
    strings.filter(|text| text.starts_with('/') && text.contains(".so"))
}

/// The folders that ld.so.cache or a file like ld.so.conf names, without the first `/`.
pub(crate) fn configured_folders(file: &str, bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let mut folders = Vec::new();
    if file.ends_with("ld.so.cache") {
        folders.extend(cached_libraries(bytes).filter_map(|path| Some(path.rsplit_once('/')?.0)));
    } else {
        folders.extend(text.lines().filter_map(|line| line.split('#').next()).map(str::trim));
    }
    folders.dedup();
    folders.into_iter().filter_map(|folder| folder.strip_prefix('/')).map(str::to_owned).collect()
}

/// The driver's libraries and Windows's own belong to the machine that will run the program.
fn is_the_machines(name: &str) -> bool {
    const STARTS: &str =
        "api-ms- advapi32. bcrypt kernel32. msvcp ntdll. ole32. shell32. user32. vcruntime ws2_32.";
    is_driver_library(name)
        || STARTS.split(' ').any(|start| name.to_ascii_lowercase().starts_with(start))
}

fn expand(list: &str, origin: &Path) -> Vec<PathBuf> {
    let origin = origin.to_string_lossy();
    let folder = |it: &str| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into();
    list.split(':').filter(|it| !it.is_empty()).map(folder).collect()
}
