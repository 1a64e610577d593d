//! The per-user folder of `cargo fatbin toolkit install`, as builds read it.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use crate::arch::CudaVersion;
use crate::sys::Env;

/// Holds a folder for each release, named as in `12.9`, and a file that ranks them.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub folder: PathBuf,
}

impl Store {
    /// None for a user without a home.
    pub fn locate(env: &Env) -> Option<Store> {
        // The XDG specification says to ignore relative paths.
        let absolute = |name| env.var(name).map(Path::new).filter(|path| path.is_absolute());
        let data = absolute("XDG_DATA_HOME").map(Path::to_owned).or_else(|| {
            if cfg!(windows) {
                absolute("LOCALAPPDATA").map(Path::to_owned)
            } else {
                absolute("HOME").map(|home| home.join(".local/share"))
            }
        })?;
        Some(Store { folder: data.join("fatbin").join("toolkits") })
    }

    pub fn folder_of(&self, release: CudaVersion) -> PathBuf {
        self.folder.join(release.to_string())
    }

    /// Lists releases, one a line, the last installed first. Every `install` that changes the
    /// order rewrites it, which is how Cargo hears of one.
    pub fn ranking_file(&self) -> PathBuf {
        self.folder.join("ranking")
    }

    /// What is installed, in order of preference. Anything unranked comes last, newest first.
    pub fn releases(&self) -> Vec<CudaVersion> {
        let ranking = fs::read_to_string(self.ranking_file()).unwrap_or_default();
        let rank = |release: CudaVersion| {
            ranking.lines().position(|line| line == release.to_string()).unwrap_or(usize::MAX)
        };
        let mut releases: Vec<CudaVersion> = (fs::read_dir(&self.folder).into_iter().flatten())
            .filter_map(|entry| {
                let path = entry.ok()?.path();
                let release = CudaVersion::parse(path.file_name()?.to_str()?).ok()?;
                (path == self.folder_of(release)).then_some(release)
            })
            .collect();
        releases.sort_by_key(|&release| (rank(release), Reverse(release)));
        releases
    }
}
