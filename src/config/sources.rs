//! Expanding a unit's paths and globs into its source files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::document::invalid;
use super::{UnitConfig, UnitKind};
use crate::error::{Code, Error, Result, Sourced};
use crate::toolkit::shell::check_path;

const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

const EXTENSIONS: [&str; 5] = ["cu", "cpp", "cc", "cxx", "c"];

/// A unit's files. Paths are absolute, or relative to the package.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    /// The unit's sources, sorted and without duplicates.
    pub files: Vec<PathBuf>,
    /// The files of `fallback-sources`, which are never among `files`.
    pub fallback: Vec<PathBuf>,
    /// The folders in which a new file could match a glob.
    pub folders: BTreeSet<PathBuf>,
    pub warnings: Vec<String>,
}

impl Sources {
    pub fn find(unit: &UnitConfig, package_dir: &Path) -> Result<Self> {
        let mut excluded = Vec::new();
        for path in &unit.exclude {
            excluded.push((tidy(&path.value), pattern(path)?));
        }
        let matches = |(name, glob): &(PathBuf, Pattern), file: &Path| {
            // The exclusion may be absolute and the file relative, or the reverse, so try both
            // forms.
            let full = package_dir.join(file);
            let mut paths = [&*full, full.strip_prefix(package_dir).unwrap_or(file)]
                .into_iter()
                .flat_map(Path::ancestors);
            paths.any(|path| name == path || glob.matches_path_with(path, MATCHING))
        };
        let mut sources = Sources::default();
        let (mut seen, mut unused) = (BTreeSet::new(), excluded.clone());
        let real = |file: &PathBuf| {
            fs::canonicalize(package_dir.join(file)).unwrap_or_else(|_| file.clone())
        };
        for entry in &unit.fallback_sources {
            for file in sources.expand(entry, package_dir)? {
                check_source(&file, unit.kind).map_err(|error| error.at(&entry.origin))?;
                if seen.insert(real(&file)) {
                    sources.fallback.push(file);
                }
            }
        }
        for entry in &unit.sources {
            for file in sources.expand(entry, package_dir)? {
                unused.retain(|exclusion| !matches(exclusion, &file));
                if excluded.iter().any(|exclusion| matches(exclusion, &file)) {
                    continue;
                }
                check_source(&file, unit.kind).map_err(|error| error.at(&entry.origin))?;
                // Two paths to one file would define its symbols twice.
                if seen.insert(real(&file)) {
                    sources.files.push(file);
                }
            }
        }
        for (name, _) in unused {
            let anywhere = Pattern::new(&format!("**/{}", name.display())).ok();
            let fix = match anywhere.filter(|glob| {
                sources.files.iter().any(|file| glob.matches_path_with(file, MATCHING))
            }) {
                Some(glob) => format!("paths start from Cargo.toml's folder, so write `{glob}`"),
                None => "correct it or remove it".to_owned(),
            };
            sources.warnings.push(format!(
                "`{}` in the `exclude` of {unit} matches no source; {fix}",
                name.display()
            ));
        }
        sources.files.sort();
        if sources.files.is_empty() {
            let help = if unit.sources.is_empty() {
                "add `sources = [\"cuda/*.cu\"]`"
            } else {
                "every file of `sources` is also in `exclude` or `fallback-sources`"
            };
            return Err(
                invalid(format!("{unit} has no sources"), &unit.request.name.origin).help(help)
            );
        }
        Ok(sources)
    }

    fn expand(&mut self, entry: &Sourced<PathBuf>, package_dir: &Path) -> Result<Vec<PathBuf>> {
        let path = tidy(&entry.value);
        if package_dir.join(&path).is_file() {
            return Ok(vec![path]);
        }
        // Take the longest prefix that is an existing folder literally, so that a folder's name may
        // contain a glob character such as `[`.
        let folder = path
            .ancestors()
            .find(|folder| package_dir.join(folder).is_dir())
            .unwrap_or(Path::new(""));
        let rest = path.strip_prefix(folder).unwrap_or(&path);
        let glob = pattern(&entry.origin.of(rest.to_owned()))?;
        let is_deep = rest.components().any(|part| part.as_os_str() == "**");
        let depth = if is_deep { usize::MAX } else { rest.components().count() };

        let mut files = Vec::new();
        walk(&package_dir.join(folder), Path::new(""), depth, &mut Vec::new(), &mut files)?;
        files.retain(|file| glob.matches_path_with(file, MATCHING));
        if files.is_empty() {
            let text = entry.value.to_string_lossy();
            let help = if depth == 0 {
                format!("that is a folder: write `{}`", folder.join("*.cu").display())
                    .replace('\\', "/")
            } else if !cfg!(windows) && text.contains('\\') {
                "separate folders with `/`, which works on every system".to_owned()
            } else {
                format!("correct it; paths start from {}", package_dir.display())
            };
            return Err(invalid(format!("`{text}` matches no file"), &entry.origin).help(help));
        }
        self.folders.insert(folder.to_owned());
        files.sort();
        Ok(files.into_iter().map(|file| folder.join(file)).collect())
    }
}

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn pattern(entry: &Sourced<PathBuf>) -> Result<Pattern> {
    let text = tidy(&entry.value).to_string_lossy().into_owned();
    Pattern::new(&text).map_err(|cause| {
        invalid(format!("`{text}` is not a valid glob: {}", cause.msg), &entry.origin)
            .help("use `*` within a name and `**` for any depth of folders, as in `cuda/**/*.cu`")
    })
}

/// Lists the files under `root/folder`, `depth` levels down. `above` holds the real paths of the
/// folders being listed, which is how a symlink loop is noticed.
fn walk(
    root: &Path,
    folder: &Path,
    depth: usize,
    above: &mut Vec<PathBuf>,
    files: &mut Vec<PathBuf>,
) -> Result<()> {
    let dir = root.join(folder);
    let failed = |cause| Error::io("list", &dir, &cause);
    let real = fs::canonicalize(&dir).map_err(failed)?;
    let is_build_output = !above.is_empty() && dir.join("CACHEDIR.TAG").exists();
    if depth == 0 || is_build_output || above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    for entry in fs::read_dir(&dir).map_err(failed)? {
        let name = entry.map_err(failed)?.file_name();
        if !dir.join(&name).is_dir() {
            files.push(folder.join(name));
        } else if depth > 1 && !name.to_string_lossy().starts_with('.') {
            walk(root, &folder.join(name), depth - 1, above, files)?;
        }
    }
    above.pop();
    Ok(())
}

/// Whether a source is PTX, a cubin or a fatbin.
pub(crate) fn is_device_code(file: &Path) -> bool {
    has_extension(file, &["ptx", "cubin", "fatbin"])
}

/// Whether a source is a cubin or a fatbin, which needs neither compiling nor assembling.
pub(crate) fn is_built_already(file: &Path) -> bool {
    has_extension(file, &["cubin", "fatbin"])
}

fn has_extension(file: &Path, known: &[&str]) -> bool {
    file.extension().is_some_and(|extension| known.iter().any(|known| extension == *known))
}

fn check_source(file: &Path, kind: UnitKind) -> Result<()> {
    check_path(file)?;
    let refuse = |why: &str| Error::new(Code::ConfigInvalid, format!("`{}` {why}", file.display()));
    if is_device_code(file) {
        return match kind {
            UnitKind::Module => Ok(()),
            UnitKind::Lib => Err(refuse("has only device code, which a library cannot launch")
                .help("move it to a unit under `modules`, and load it through the driver")),
        };
    }
    if !has_extension(file, &EXTENSIONS) {
        return Err(refuse("is not a CUDA, C++ or C source")
            .help("narrow the pattern, as in `*.cu`; headers need no listing"));
    }
    // nvcc names its temporary files after the source, and lists them with commas between.
    if file.file_name().is_some_and(|name| name.to_string_lossy().contains(',')) {
        return Err(
            refuse("has a comma in its name, which nvcc cannot handle").help("rename the file")
        );
    }
    Ok(())
}
