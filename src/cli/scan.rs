//! From the paths on a command line to the files that may hold device code.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Printable, Result};
use crate::read::{SNIFF_LEN, looks_like_binary};

pub(super) struct Input {
    pub path: PathBuf,
    /// It was named, not found in a folder.
    pub is_named: bool,
    /// What kept the search from looking into it.
    pub obstacle: Option<Error>,
}

/// Reads `path`, or every binary below it in the order of their names. `read` gives nothing for a
/// file that is not worth reporting.
pub(super) fn each_file<T>(path: &Path, mut read: impl FnMut(&Input) -> Option<T>) -> Vec<T> {
    let progress = Progress::new();
    let inputs = if path.is_dir() {
        progress.show("searching", path);
        search(path)
    } else {
        vec![Input { path: path.to_owned(), is_named: true, obstacle: None }]
    };
    let one = |(index, input): (usize, &Input)| {
        progress.show(&format!("reading {}/{}", index + 1, inputs.len()), &input.path);
        read(input)
    };
    inputs.iter().enumerate().filter_map(one).collect()
}

/// Links are followed, since package managers build environments out of them, but nothing is
/// visited twice.
fn search(folder: &Path) -> Vec<Input> {
    let mut seen = HashSet::new();
    let mut is_new = |path: &Path| path.canonicalize().map_or(true, |real| seen.insert(real));
    let mut inputs = Vec::new();
    let mut walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let (path, obstacle) = match entry {
            Ok(entry) if entry.file_type().is_dir() => {
                if !is_new(entry.path()) {
                    walk.skip_current_dir();
                }
                continue;
            }
            Ok(entry) if entry.file_type().is_file() => match is_binary(entry.path()) {
                Ok(true) if is_new(entry.path()) => (entry.into_path(), None),
                Ok(_) => continue,
                Err(error) => (entry.into_path(), Some(error)),
            },
            Ok(_) => continue,
            Err(error) => {
                let path = error.path().unwrap_or(folder).to_owned();
                let is_denied = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
                // A link that leads nowhere, or in a circle, hides nothing.
                let Some(cause) = error.io_error().filter(|it| is_denied(it) || !path.is_symlink())
                else {
                    continue;
                };
                let error = Error::io("read", &path, cause);
                (path, Some(error))
            }
        };
        inputs.push(Input { path, is_named: false, obstacle });
    }
    inputs
}

fn is_binary(path: &Path) -> Result<bool> {
    let mut start = Vec::with_capacity(SNIFF_LEN);
    // The kernel's own files claim to be empty, and reading some of them never ends.
    let read = |file: File| {
        (&file).take(file.metadata()?.len().min(SNIFF_LEN as u64)).read_to_end(&mut start)
    };
    File::open(path).and_then(read).map_err(|cause| Error::io("read", path, &cause))?;
    Ok(looks_like_binary(&start))
}

/// A line on a terminal that is rewritten, and erased at the end.
struct Progress {
    is_shown: bool,
}

impl Progress {
    const WIDTH: usize = 60;

    fn new() -> Self {
        Progress { is_shown: io::stderr().is_terminal() }
    }

    fn show(&self, action: &str, path: &Path) {
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        self.write(&format!("{action} {}", Printable(&name)));
    }

    fn write(&self, line: &str) {
        if self.is_shown {
            // Progress that cannot be shown is no loss.
            let _ = write!(io::stderr(), "{line:0$.0$}\r", Self::WIDTH);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.write("");
    }
}
