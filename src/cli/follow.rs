//! `--follow`: finding the shared libraries that a file loads, as the loader would, without running it.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::read::{Binary, HostInfo};
use crate::sys::{Env, files};

const SYSTEM_FOLDERS: [&str; 4] = ["lib64", "usr/lib64", "lib", "usr/lib"];

pub(super) struct Follower {
    /// From LD_LIBRARY_PATH, and from PATH for DLLs.
    library_path: Vec<PathBuf>,
    dll_path: Vec<PathBuf>,
    system: Vec<PathBuf>,
    /// Each library that was not found, with the file that loads it.
    pub missing: BTreeSet<(String, PathBuf)>,
}

impl Follower {
    pub fn new(env: &Env) -> Self {
        let list = |name| env.var(name).into_iter().flat_map(std::env::split_paths).collect();
        let mut configs = files::list(&env.system_folder("etc/ld.so.conf.d"));
        configs.sort();
        configs.push(env.system_folder("etc/ld.so.conf"));
        let mut system = Vec::new();
        for text in configs.iter().filter_map(|config| std::fs::read_to_string(config).ok()) {
            let folders = text.lines().filter_map(|line| line.trim().strip_prefix('/'));
            system.extend(folders.map(|folder| env.system_folder(folder)));
        }
        system.extend(SYSTEM_FOLDERS.map(|folder| env.system_folder(folder)));
        let (library_path, dll_path) = (list("LD_LIBRARY_PATH"), list("PATH"));
        Follower { library_path, dll_path, system, missing: BTreeSet::new() }
    }

    /// Every library that `root` loads, directly or not, in the loader's order.
    pub fn libraries(&mut self, root: &Path, host: HostInfo) -> Vec<PathBuf> {
        let (mut found, mut names) = (Vec::new(), HashSet::new());
        let mut queue =
            VecDeque::from([(files::real_path(root).unwrap_or(root.into()), host, Vec::new())]);
        while let Some((file, host, inherited)) = queue.pop_front() {
            let origin = file.parent().unwrap_or(Path::new(""));
            // RPATH applies to the libraries' own libraries too, and RUNPATH does not.
            let rpath = [expand(&host.rpath, origin), inherited].concat();
            let folders = if host.is_windows {
                [&[origin.to_owned()], &self.dll_path[..]].concat()
            } else if host.runpath.is_empty() {
                [&rpath[..], &self.library_path, &self.system].concat()
            } else {
                [&self.library_path[..], &expand(&host.runpath, origin), &self.system].concat()
            };
            for name in host.needed.iter().filter(|name| !is_the_machines(name)) {
                if !names.insert(name.clone()) {
                    continue;
                }
                let candidates = match name.contains('/') {
                    true => expand(name, origin),
                    false => folders.iter().map(|folder| folder.join(name)).collect(),
                };
                match candidates.into_iter().find_map(|path| loadable(path, &host)) {
                    Some((path, library)) => {
                        found.push(files::real_path(&path).unwrap_or(path.clone()));
                        queue.push_back((path, library, rpath.clone()));
                    }
                    None => _ = self.missing.insert((name.clone(), file.clone())),
                }
            }
        }
        found
    }
}

/// The driver's libraries and Windows's own belong to the machine that will run the program.
fn is_the_machines(name: &str) -> bool {
    const STARTS: &str = "libcuda.so libnvidia- nvcuda.dll api-ms- advapi32. bcrypt kernel32. msvcp \
        ntdll. ole32. shell32. user32. vcruntime ws2_32.";
    STARTS.split(' ').any(|start| name.to_ascii_lowercase().starts_with(start))
}

fn expand(list: &str, origin: &Path) -> Vec<PathBuf> {
    let origin = origin.to_string_lossy();
    let folder = |it: &str| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into();
    list.split(':').filter(|it| !it.is_empty()).map(folder).collect()
}

/// The loader passes over a library for another processor. A damaged one is kept, to be reported.
fn loadable(path: PathBuf, user: &HostInfo) -> Option<(PathBuf, HostInfo)> {
    match path.is_file().then(|| Binary::open(&path).and_then(|binary| binary.host()))? {
        Ok(host) => (host.machine == user.machine).then_some((path, host)),
        Err(_) => Some((path, HostInfo::default())),
    }
}
