//! The releases that `cargo fatbin toolkit install` offers, and the per-user folder that it
//! installs them in.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use crate::arch::CudaVersion;
use crate::sys::{Env, files};

/// The oldest release that needs nothing but pip, so its output runs on the most drivers.
pub(crate) const DEFAULT_RELEASE: CudaVersion = CudaVersion::new(13, 0);

/// The releases that have been seen in conda-forge (12.x) or on PyPI, in ascending order. They pick
/// the default and improve messages; a later release installs all the same.
pub(crate) const INSTALLABLE: &[CudaVersion] = &[
    CudaVersion::new(12, 0),
    CudaVersion::new(12, 1),
    CudaVersion::new(12, 2),
    CudaVersion::new(12, 4),
    CudaVersion::new(12, 6),
    CudaVersion::new(12, 8),
    CudaVersion::new(12, 9),
    CudaVersion::new(13, 0),
    CudaVersion::new(13, 1),
    CudaVersion::new(13, 2),
    CudaVersion::new(13, 3),
    CudaVersion::new(13, 4),
    CudaVersion::new(13, 5),
];

/// The folder of installed toolkits. It has a subfolder for each release, such as `12.9`, and a
/// file that ranks them.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub folder: PathBuf,
}

impl Store {
    /// None for a user without a home.
    pub fn locate(env: &Env) -> Option<Store> {
        Some(Store { folder: env.user_dir("XDG_DATA_HOME", ".local/share")?.join("toolkits") })
    }

    pub fn folder_of(&self, release: CudaVersion) -> PathBuf {
        self.folder.join(release.to_string())
    }

    /// The file that lists the releases, one a line, the last installed first. Each `install` that
    /// changes the order rewrites it, which makes Cargo rerun the build scripts that read it.
    pub fn ranking_file(&self) -> PathBuf {
        self.folder.join("ranking")
    }

    /// What is installed, in order of preference. Anything unranked comes last, newest first.
    pub fn releases(&self) -> Vec<CudaVersion> {
        let ranking = fs::read_to_string(self.ranking_file()).unwrap_or_default();
        let rank = |release: CudaVersion| {
            ranking.lines().position(|line| line == release.to_string()).unwrap_or(usize::MAX)
        };
        let release_in = |path: PathBuf| {
            let release = CudaVersion::parse(path.file_name()?.to_str()?).ok()?;
            (path == self.folder_of(release)).then_some(release)
        };
        let mut releases: Vec<_> =
            files::list(&self.folder).into_iter().filter_map(release_in).collect();
        releases.sort_by_key(|&release| (rank(release), Reverse(release)));
        releases
    }
}
