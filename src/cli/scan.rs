//! From the paths on a command line to the files that may hold device code.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::unpack::{self, Format, ImageSetup};
use crate::error::{Error, Printable, Result};
use crate::read::Binary;

pub(super) enum ScannedFile {
    Binary(Input),
    /// The path and the bytes of a package's list of files, from an archive.
    FileList(String, Vec<u8>),
    /// A hard link in an archive: its path, and the path of the member that has the data.
    HardLink(String, String),
    /// The path of an installer or a system package in an image, and a warning that it was not read.
    Skipped(String, String),
    /// A container image. It is visited after its files.
    Image(Box<ImageSetup>),
}

pub(super) struct Input {
    /// The file's path. For a member of an archive, it has the form `x.whl!lib/a.so`.
    pub path: String,
    pub source: Source,
    pub binary: Result<Binary>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Named,
    /// A named file with an archive appended to it, which may hold all the device code.
    NamedWithArchive,
    Folder,
    Archive,
}

impl ScannedFile {
    pub fn path(&self) -> &str {
        match self {
            ScannedFile::Binary(Input { path, .. })
            | ScannedFile::FileList(path, _)
            | ScannedFile::Skipped(path, _)
            | ScannedFile::HardLink(path, _) => path,
            ScannedFile::Image(image) => &image.path,
        }
    }
}

impl Input {
    /// The warning that replaces the error of an archive, or of a member of one, in a test folder below
    /// `root`. Python's own test suite has archives that are damaged on purpose.
    pub fn test_data_warning(&self, root: &Path) -> Option<String> {
        let (path, error) = (&self.path, self.binary.as_ref().err()?);
        let below = path.strip_prefix(&root.display().to_string()).unwrap_or_default();
        let mut folders = below.rsplit(['/', '\\', '!']).skip(1);
        let is_test_data = self.source == Source::Archive
            && folders.any(|it| ["test", "tests", "testdata"].contains(&it));
        is_test_data.then(|| format!("test data in `{path}` was not checked: {}", error.what()))
    }
}

/// Whether a path is a folder or an archive.
pub(super) fn is_collection(path: &Path) -> bool {
    path.is_dir()
        || format(path).is_ok_and(|(format, has_appended)| format.is_archive() || has_appended)
}

/// Visits `path`, or every binary in it: those of a folder in the order of their names, and those of
/// an archive in its own order.
pub(super) fn each_file(path: &Path, visit: &mut dyn FnMut(ScannedFile)) {
    let progress = ProgressLine { is_shown: io::stderr().is_terminal() };
    let (files, source) = if path.is_dir() {
        progress.show("searching", path);
        (search(path), Source::Folder)
    } else {
        (vec![(path.to_owned(), format(path))], Source::Named)
    };
    let total = files.len();
    for (index, (file, format)) in files.into_iter().enumerate() {
        let action = format!("reading {}/{total}", index + 1);
        progress.show(&action, &file);
        let path = file.display().to_string();
        let mut visit_member = |member: ScannedFile| {
            progress.show(&action, Path::new(member.path()));
            visit(member);
        };
        if let Err(error) = format.and_then(|it| read(&file, it, source, &mut visit_member)) {
            visit(ScannedFile::Binary(Input { path, source, binary: Err(error) }));
        }
    }
}

/// Visits one file and the members in it, or the files of an image that is saved as a folder.
fn read(
    file: &Path,
    (format, has_appended): (Format, bool),
    source: Source,
    visit: &mut dyn FnMut(ScannedFile),
) -> Result<()> {
    let path = file.display().to_string();
    let open = || File::open(file).map_err(|cause| Error::io("read", file, &cause));
    let is_named = source == Source::Named;
    if file.is_dir() {
        unpack::each_in_image(&path, file, visit);
    } else if format.is_archive() {
        unpack::each_member(&path, &open()?, visit);
    } else if format == Format::Binary || !has_appended {
        let source = if is_named && has_appended { Source::NamedWithArchive } else { source };
        visit(ScannedFile::Binary(Input {
            path: path.clone(),
            source,
            binary: Binary::open(file),
        }));
    }
    if has_appended {
        // A named file is searched for device code whatever its format is.
        unpack::each_appended(&path, &open()?, is_named && format != Format::Binary, visit);
    }
    Ok(())
}

/// Lists the binaries, archives and saved images in a folder, each once. Symlinks are followed,
/// since package managers build environments out of them.
fn search(folder: &Path) -> Vec<(PathBuf, Result<(Format, bool)>)> {
    let real_folder = folder.canonicalize().ok();
    // A library's `$ORIGIN` is the folder of its path, so a symlink must not stand in for the real file.
    let real_path_inside = |path: &Path| {
        Some(folder.join(path.canonicalize().ok()?.strip_prefix(real_folder.as_ref()?).ok()?))
    };
    let mut seen = HashSet::new();
    let mut is_new = |path: &Path| path.canonicalize().map_or(true, |real| seen.insert(real));
    let mut inputs = Vec::new();
    let mut walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        inputs.push(match entry {
            Ok(entry) if entry.file_type().is_dir() => {
                if !is_new(entry.path()) {
                    walk.skip_current_dir();
                    continue;
                }
                // A saved image is read as the tar of it would be, and its parts are not read again.
                let parts = unpack::image_files(entry.path());
                if parts.is_empty() {
                    continue;
                }
                for (_, part) in &parts {
                    is_new(part);
                }
                (entry.into_path(), Ok((Format::Tar, false)))
            }
            Ok(entry) if entry.file_type().is_file() => match format(entry.path()) {
                Ok((Format::Other | Format::Script, false)) => continue,
                Ok(_) if !is_new(entry.path()) => continue,
                format @ Ok((Format::Binary, _)) => {
                    (real_path_inside(entry.path()).unwrap_or(entry.into_path()), format)
                }
                format => (entry.into_path(), format),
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
                (path, Err(error))
            }
        });
    }
    inputs.sort_by(|(a, _), (b, _)| a.cmp(b));
    inputs
}

/// The format of a file, and whether an archive is appended to it.
fn format(path: &Path) -> Result<(Format, bool)> {
    // Opening a FIFO would wait for a writer.
    if !path.is_file() {
        return Ok((Format::Other, false));
    }
    let format = File::open(path).and_then(|file| Format::of_file(&path.to_string_lossy(), &file));
    format.map_err(|cause| Error::io("read", path, &cause))
}

/// A line on a terminal that is rewritten, and erased at the end.
struct ProgressLine {
    is_shown: bool,
}

impl ProgressLine {
    const WIDTH: usize = 60;

    fn show(&self, action: &str, path: &Path) {
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        self.write(&format!("{action} {}", Printable(&name)));
    }

    fn write(&self, line: &str) {
        if self.is_shown {
            // A failure to show progress does not matter.
            let _ = write!(io::stderr(), "{line:0$.0$}\r", Self::WIDTH);
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.write("");
    }
}
