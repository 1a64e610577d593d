//! Real toolkits, installed on first use by `cargo fatbin toolkit install`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{Outcome, cli, command, lasting};

#[derive(Clone, Debug)]
pub struct Cuda {
    pub nvcc: PathBuf,
    pub release: (u32, u32),
}

impl Cuda {
    /// The toolkit that this run is about: FATBIN_TEST_CUDA is a release to install or the path of
    /// an nvcc, and 13.0 by default.
    pub fn under_test() -> &'static Cuda {
        static CUDA: OnceLock<Cuda> = OnceLock::new();
        CUDA.get_or_init(|| match std::env::var("FATBIN_TEST_CUDA").unwrap_or("13.0".into()) {
            path if path.contains('/') => Cuda::at(path.into()),
            release => Cuda::install(&release),
        })
    }

    /// CUDA 12 needs micromamba, and a plain run needs only pip, so a test that names it must be ignored.
    pub fn install(release: &str) -> Cuda {
        let is_asked_for = std::env::args().any(|arg| arg.ends_with("-ignored"))
            || std::env::var_os("FATBIN_TEST_CUDA").is_some();
        assert!(is_asked_for || !release.starts_with("12."), "make this a `slow_` test");
        static INSTALLED: Mutex<BTreeMap<String, Cuda>> = Mutex::new(BTreeMap::new());
        let install = || {
            let mut install = cli();
            install.args(["toolkit", "install", release]).env("XDG_DATA_HOME", lasting("toolkits"));
            Cuda::at(Outcome::of(&mut install).succeeds().stdout.trim().into())
        };
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        installed.entry(release.to_owned()).or_insert_with(install).clone()
    }

    fn at(nvcc: PathBuf) -> Cuda {
        let release =
            Outcome::of(command(&nvcc).arg("--version")).succeeds().between("release ", ",");
        let (major, minor) = release.split_once('.').unwrap();
        Cuda { nvcc, release: (major.parse().unwrap(), minor.parse().unwrap()) }
    }

    /// The toolkit under test if it is at least this release, else the newest.
    pub fn at_least(release: (u32, u32)) -> Cuda {
        Some(Cuda::under_test().clone())
            .filter(|cuda| cuda.release >= release)
            .unwrap_or_else(|| Cuda::install("13.5"))
    }
}

/// A cuobjdump that reads `file`. The newest calls some of CUDA 12.0's cubins invalid.
pub fn cuobjdump_for(file: &Path) -> PathBuf {
    let of = |release| Cuda::install(release).nvcc.with_file_name("cuobjdump");
    let is_refused = Cuda::under_test().release < (12, 4)
        && Outcome::of(command(of("13.5")).args(["-all", "-lelf"]).arg(file)).code != Some(0);
    of(if is_refused { "12.9" } else { "13.5" })
}

/// The images that NVIDIA's own cuobjdump finds in a file, in nvcc's names, sorted as text.
pub fn cuobjdump_images(file: &Path) -> Vec<String> {
    let listing =
        Outcome::of(command(cuobjdump_for(file)).args(["-all", "-lelf", "-lptx"]).arg(file))
            .succeeds()
            .stdout;
    let image = |line: &str| {
        let (arch, kind) = line.rsplit_once(".sm_")?.1.split_once('.')?;
        Some(format!("{}_{arch}", if kind == "ptx" { "compute" } else { "sm" }))
    };
    listing.lines().filter_map(image).collect::<BTreeSet<_>>().into_iter().collect()
}
