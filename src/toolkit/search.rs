//! Where toolkits may be, in search order.

use std::cmp::Reverse;
use std::env::consts::EXE_SUFFIX;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use super::{Broken, DEFAULT_RELEASE, Found, Store};
use crate::error::{Code, Error, Origin};
use crate::sys::{Env, files, find_program};

/// The variables that choose a toolkit, in order. The first two name nvcc itself, and the others
/// name a toolkit's folder.
pub(super) const VARIABLES: [&str; 5] = ["NVCC", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];

/// Lists the paths at which one place may have an nvcc. They need not exist.
type Finder = fn(&Env) -> Vec<PathBuf>;

const PLACES: [(Found, Finder); 6] = [
    (Found::Path, on_path),
    (Found::Conda, in_conda),
    (Found::Pip, in_named_site_packages),
    (Found::Pip, in_pythons_site_packages),
    (Found::UsualFolder, in_usual_folders),
    (Found::Installed, installed),
];

/// Paths of nvcc, not yet resolved or run. A place is looked at only when its turn comes.
pub(super) fn candidates(env: &Env) -> impl Iterator<Item = Result<(PathBuf, Found), Broken>> {
    let named = VARIABLES.into_iter().filter_map(|name| {
        let (value, found) = (env.var(name)?, Found::Variable(name));
        let nvcc = if VARIABLES[..2].contains(&name) {
            program(env, name, value)
        } else {
            home(name, value)
        };
        let broken = |error| Broken { path: value.into(), found, error };
        Some(nvcc.map(|nvcc| (nvcc, found)).map_err(broken))
    });
    let searched = PLACES.into_iter().flat_map(move |(found, place)| {
        let present = place(env).into_iter().filter(|nvcc| is_present(env, nvcc));
        present.map(move |nvcc| Ok((nvcc, found)))
    });
    named.chain(searched)
}

/// Whether the search finds a file at `path`. If nothing is there, a toolkit that is installed later
/// could change the search's answer, so Cargo is told to rerun the script when the file appears.
fn is_present(env: &Env, path: &Path) -> bool {
    if path.is_absolute() && !path.exists() {
        env.watch_absent(path);
    }
    path.is_file()
}

fn program(env: &Env, name: &str, value: &OsStr) -> Result<PathBuf, Error> {
    let path = Path::new(value);
    let bare = path.file_name() == Some(value);
    if bare {
        env.var("PATH");
    }
    // Accept a file that is not executable, because trying to run it gives a better message.
    if let Some(nvcc) = env.which(value).or_else(|| (!bare && path.is_file()).then(|| path.into()))
    {
        return Ok(path::absolute(&nvcc).unwrap_or(nvcc));
    }
    let fix = format!("set {name} to the full path of nvcc, or unset it");
    if path.is_dir() {
        let meant = nvcc_under(path).map(|nvcc| format!("set {name} to `{}`", nvcc.display()));
        return Err(wrong_value(name, path, "is a folder").help(meant.unwrap_or(fix)));
    }
    let fault = if bare { "is not on PATH" } else { "does not exist" };
    let mut error = wrong_value(name, path, fault).help(fix);
    if value.to_string_lossy().contains(' ') {
        error = error.help(format!(
            "{name} is one path, not a command: give a launcher such as sccache in \
             FATBIN_LAUNCHER, and flags in NVCC_APPEND_FLAGS"
        ));
    }
    Err(error)
}

fn home(name: &str, value: &OsStr) -> Result<PathBuf, Error> {
    let folder = Path::new(value);
    nvcc_under(&path::absolute(folder).unwrap_or_else(|_| folder.into())).ok_or_else(|| {
        let error = if folder.is_dir() {
            wrong_value(name, folder, "holds no nvcc")
                .note("CUDA's run-time libraries are often installed without the compiler")
        } else if folder.exists() {
            wrong_value(name, folder, "is not a folder").note("NVCC is the variable for a program")
        } else {
            wrong_value(name, folder, "does not exist")
        };
        error.help(format!("set {name} to the folder that holds bin/nvcc, or unset it"))
    })
}

fn wrong_value(name: &str, value: &Path, fault: &str) -> Error {
    let what = format!("{name} is `{}`, which {fault}", value.display());
    let error = Error::new(Code::ToolkitNotFound, what).at(&Origin::Variable(name.to_owned()));
    match std::env::current_dir() {
        Ok(here) if value.is_relative() && value.components().count() > 1 => {
            error.note(format!("a relative path starts from `{}`", here.display()))
        }
        _ => error,
    }
}

/// The nvcc of a toolkit's folder, of its `bin`, of a conda prefix or of a `pip --target` folder.
pub(crate) fn nvcc_under(folder: &Path) -> Option<PathBuf> {
    let bins = [folder.join("bin"), folder.to_owned(), folder.join("Library").join("bin")];
    bins.iter().map(|bin| nvcc_in(bin)).chain(in_wheels(folder)).find(|nvcc| nvcc.is_file())
}

fn nvcc_in(bin: &Path) -> PathBuf {
    bin.join(format!("nvcc{EXE_SUFFIX}"))
}

/// NVIDIA's wheels share a folder for each major version, such as `nvidia/cu13`.
fn in_wheels(site_packages: &Path) -> Vec<PathBuf> {
    let nvidia = site_packages.join("nvidia");
    let mut folders = children(&nvidia, "cu");
    // pip may yet install the default release here.
    folders.push(nvidia.join(format!("cu{}", DEFAULT_RELEASE.major)));
    folders.iter().map(|folder| nvcc_in(&folder.join("bin"))).collect()
}

/// The entries whose names start with `prefix`, the highest version first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut children = files::list(folder);
    children.retain(|path| name(path).starts_with(prefix));
    children.sort_by_cached_key(|path| {
        let name = name(path);
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
        (Reverse(numbers.collect::<Vec<u64>>()), name)
    });
    children
}

fn on_path(env: &Env) -> Vec<PathBuf> {
    let (here, mut paths) = (std::env::current_dir().unwrap_or_default(), Vec::new());
    for folder in env.var("PATH").into_iter().flat_map(std::env::split_paths) {
        paths.extend(find_program("nvcc".as_ref(), Some(folder.as_ref()), &here));
        // A file that exists and was not found is not executable, so it is no candidate.
        paths.extend(Some(nvcc_in(&folder)).filter(|nvcc| !nvcc.exists()));
    }
    paths
}

fn in_conda(env: &Env) -> Vec<PathBuf> {
    let Some(prefix) = env.var("CONDA_PREFIX").map(Path::new) else { return Vec::new() };
    vec![nvcc_under(prefix).unwrap_or_else(|| nvcc_in(&prefix.join("bin")))]
}

/// Looks in the `site-packages` folders that environment variables lead to, which needs no start of
/// Python.
fn in_named_site_packages(env: &Env) -> Vec<PathBuf> {
    let folder = |name| env.var(name).map(PathBuf::from);
    let user_base = folder("PYTHONUSERBASE").or_else(|| {
        let (variable, child) =
            if cfg!(windows) { ("APPDATA", "Python") } else { ("HOME", ".local") };
        Some(folder(variable)?.join(child))
    });
    let prefixes = [folder("VIRTUAL_ENV"), folder("CONDA_PREFIX"), user_base];
    let mut sites: Vec<PathBuf> =
        prefixes.iter().flatten().flat_map(|p| site_packages(p)).collect();
    sites.extend(env.var("PYTHONPATH").into_iter().flat_map(std::env::split_paths));
    sites.iter().filter(|site| site.is_absolute()).flat_map(|site| in_wheels(site)).collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let libs = if cfg!(windows) {
        [vec![prefix.join("Lib")], children(prefix, "Python")].concat()
    } else {
        children(&prefix.join("lib"), "python")
    };
    libs.into_iter().map(|lib| lib.join("site-packages")).collect()
}

/// Asks Python for its package folders. They cannot be guessed, because it may be a pyenv shim, or
/// Debian's Python with `dist-packages`.
fn in_pythons_site_packages(env: &Env) -> Vec<PathBuf> {
    let ask = |name| {
        let mut python = env.command(env.which(name)?);
        python.args(["-c", r"import sys; print('\n'.join(sys.path))"]);
        python.env("PYTHONIOENCODING", "utf-8");
        env.run_within(&mut python, Duration::from_secs(5)).ok().filter(|f| f.status.success())
    };
    let answer = ["python3", "python"].into_iter().find_map(ask).map(|finished| finished.stdout);
    let sites = answer.iter().flat_map(|text| text.lines()).map(Path::new);
    sites.filter(|site| site.is_absolute()).flat_map(in_wheels).collect()
}

/// An unversioned folder is the administrator's choice, so it comes before the newest.
fn in_usual_folders(env: &Env) -> Vec<PathBuf> {
    let folders = if cfg!(windows) {
        let programs = env.var("ProgramFiles").map(Path::new);
        let cuda = programs.map(|folder| folder.join(r"NVIDIA GPU Computing Toolkit\CUDA"));
        cuda.map(|cuda| children(&cuda, "v")).unwrap_or_default()
    } else {
        let (local, opt) = (env.system_folder("usr/local"), env.system_folder("opt"));
        let sdk = opt.join(format!("nvidia/hpc_sdk/Linux_{}", std::env::consts::ARCH));
        let mut folders = vec![local.join("cuda"), opt.join("cuda")];
        folders.extend([&local, &opt].into_iter().flat_map(|parent| children(parent, "cuda-")));
        folders.extend(children(&sdk, "").iter().flat_map(|sdk| children(&sdk.join("cuda"), "")));
        folders
    };
    folders.iter().map(|folder| nvcc_in(&folder.join("bin"))).collect()
}

fn installed(env: &Env) -> Vec<PathBuf> {
    let Some(store) = Store::locate(env) else { return Vec::new() };
    if is_present(env, &store.ranking_file()) {
        env.watch(&store.ranking_file());
    }
    store
        .releases()
        .into_iter()
        .filter_map(|release| nvcc_under(&store.folder_of(release)))
        .collect()
}
