//! `--policy`: a fleet of GPUs, and the files that need not run on all of them.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::Deserialize;
use toml::Spanned;

use super::unpack::base_name;
use crate::arch::{Capability, CudaVersion, parse_gpu};
use crate::coverage::Deployment;
use crate::error::{Code, Error, Origin, Result};
use crate::sys::real_path;

#[derive(Default)]
pub(super) struct Policy {
    pub fleet: Vec<Deployment>,
    /// The fleet's GPUs as they are written.
    pub cards: Vec<String>,
    pub exceptions: Vec<Exception>,
    /// For each of these globs and on each GPU, at least one matching file must run.
    pub any_of: Vec<Files>,
    /// The paths that were given on the command line.
    roots: Vec<PathBuf>,
}

/// Where a file lies in the archive or the folder that was given.
pub(super) struct Place {
    /// The names that a glob must all match: the file's own, and those of its hard links. They are
    /// relative to the given path.
    names: Vec<String>,
    /// The path of the innermost archive that holds the file, if one does.
    pub archive: Option<String>,
}

pub(super) struct Exception {
    pub files: Files,
    pub reason: String,
    /// The GPUs that the exception applies to, or `None` for every GPU.
    pub gpus: Option<Vec<Capability>>,
}

pub(super) struct Files {
    pub glob: Pattern,
    pub origin: Origin,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Document {
    fleet: Vec<FleetTable>,
    except: Vec<ExceptTable>,
    any_of: Vec<AnyOfTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FleetTable {
    gpu: Spanned<String>,
    driver: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExceptTable {
    files: Spanned<String>,
    reason: Spanned<String>,
    gpus: Option<Vec<Spanned<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AnyOfTable {
    files: Spanned<String>,
}

const SHAPE: &str = "a policy has `[[fleet]]` with `gpu` and `driver`, `[[except]]` with `files`, \
                     `reason` and `gpus`, and `[[any-of]]` with `files`; values are in quotes";

impl Policy {
    /// With no file, the policy is empty.
    pub fn load(path: Option<&Path>, roots: &[PathBuf]) -> Result<Self> {
        let Some(path) = path else { return Ok(Policy::default()) };
        let text = String::from_utf8(crate::sys::files::read(path)?).map_err(|_| {
            let error = Error::new(Code::ConfigInvalid, "the policy is not UTF-8");
            error.at(&Origin::File(path.to_owned())).help("save it as UTF-8")
        })?;
        Ok(Policy { roots: roots.to_vec(), ..Policy::parse(path, &text)? })
    }

    /// Whether a file need not start: it is excepted on every GPU, or is one of several variants.
    pub fn excuses(&self, path: &str) -> bool {
        let everywhere = self.exceptions.iter().filter(|it| it.gpus.is_none()).map(|it| &it.files);
        let root =
            self.roots.iter().filter(|root| path.starts_with(&*root.to_string_lossy())).max();
        root.map(|root| Place::of(root, path))
            .is_some_and(|place| everywhere.chain(&self.any_of).any(|files| files.matches(&place)))
    }

    /// Whether an exception frees the file from this GPU.
    pub fn excepts(&self, place: &Place, gpu: Capability) -> bool {
        let is_for_gpu = |it: &&Exception| it.gpus.as_ref().is_none_or(|gpus| gpus.contains(&gpu));
        self.exceptions.iter().filter(is_for_gpu).any(|it| it.files.matches(place))
    }

    /// Whether any glob of the policy matches the file.
    pub fn names(&self, place: &Place) -> bool {
        self.exceptions
            .iter()
            .map(|it| &it.files)
            .chain(&self.any_of)
            .any(|files| files.matches(place))
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let origin = |offset: usize| {
            let before = text.get(..offset).unwrap_or_default();
            let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
            Origin::Manifest { path: path.to_owned(), line: before.split('\n').count(), column }
        };
        let at = |value: &Spanned<String>| origin(value.span().start);
        let invalid = |what: &str, origin| Error::new(Code::ConfigInvalid, what).at(&origin);
        let gpu = |text: &Spanned<String>| parse_gpu(text.as_ref()).map_err(|it| it.at(&at(text)));
        let files = |text: &Spanned<String>| match Pattern::new(text.as_ref()) {
            Ok(glob) => Ok(Files { glob, origin: at(text) }),
            Err(cause) => Err(invalid(&format!("`{text}` is not a glob: {}", cause.msg), at(text))
                .help("write it as in `**/libfoo*`")),
        };

        let document: Document = toml::from_str(text).map_err(|cause| {
            invalid(cause.message(), origin(cause.span().map_or(0, |span| span.start))).help(SHAPE)
        })?;
        let mut policy = Policy::default();
        for table in &document.fleet {
            let driver = table.driver.as_ref().map(|text| {
                CudaVersion::parse_driver(text.as_ref()).map_err(|error| error.at(&at(text)))
            });
            let deployment = Deployment::new(gpu(&table.gpu)?, driver.transpose()?);
            policy.cards.push(table.gpu.as_ref().clone());
            if !policy.fleet.contains(&deployment) {
                policy.fleet.push(deployment);
            }
        }
        for table in &document.except {
            let reason = table.reason.as_ref().trim().to_owned();
            if reason.is_empty() {
                let error = invalid("an exception needs a reason", at(&table.reason));
                return Err(error.help("say why these files need not run"));
            }
            let gpus =
                table.gpus.as_ref().map(|gpus| gpus.iter().map(gpu).collect()).transpose()?;
            policy.exceptions.push(Exception { files: files(&table.files)?, reason, gpus });
        }
        policy.any_of = document.any_of.iter().map(|it| files(&it.files)).collect::<Result<_>>()?;
        Ok(policy)
    }
}

/// `within` is as for [`Files::unmatched`].
pub(super) fn excepts_everything(within: &str) -> Error {
    Error::new(Code::CoverageGap, format!("the policy excepts every file{within}"))
        .help("narrow the globs in `[[except]]`")
}

impl Files {
    /// The error for an `any-of` that matches nothing. `within` is empty, or as in " in `x.whl`".
    pub fn unmatched(&self, within: &str) -> Error {
        let what = format!("no file with device code{within} matches `{}`", self.glob);
        Error::new(Code::CoverageGap, what)
            .at(&self.origin)
            .help("correct the glob, or remove this `any-of`")
    }

    /// The glob may match from the start of any folder or archive below the given path.
    pub fn matches(&self, place: &Place) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |name: &str| {
            let mut starts = name.match_indices('/').map(|(at, _)| at + 1).chain([0]);
            starts.any(|start| self.glob.matches_with(&name[start..], options))
        };
        place.names.iter().all(|name| matches(name) || matches(&name.replace('!', "/")))
    }
}

impl Place {
    /// `path` is the file's path in the report, and `root` is the given path in which it was found.
    pub fn of(root: &Path, path: &str) -> Self {
        let marks = || path.rmatch_indices('!').map(|(at, _)| at);
        let on_disk =
            [path.len()].into_iter().chain(marks()).find(|&end| Path::new(&path[..end]).exists());
        let (file, member) = path.split_at(on_disk.unwrap_or(path.len()));
        // A compressed file has one member, whose name is the file's name without the last extension.
        let is_compressed = |at: usize| {
            Path::new(base_name(&path[..at])).file_stem()
                == path[at + 1..].split('!').next().map(AsRef::as_ref)
        };
        let archive = marks().find(|&at| at >= file.len() && !is_compressed(at));
        let name = match member.strip_prefix('!') {
            Some(name) if Path::new(file) == root => name.to_owned(),
            _ => {
                real_name(root, file.as_ref()).to_string_lossy().replace(MAIN_SEPARATOR, "/")
                    + member
            }
        };
        Place { names: vec![name], archive: archive.map(|at| path[..at].to_owned()) }
    }

    pub fn and_links(mut self, root: &Path, links: &[String]) -> Self {
        self.names.extend(links.iter().flat_map(|link| Place::of(root, link).names));
        self
    }
}

/// The path of the real file, with symlinks resolved, relative to `root`. If the real file is
/// outside `root`, its path is cut to as many components as the symlink's has, since package
/// managers link to a copy of the same folders. Folders that are also ancestors of `root` are
/// always cut.
fn real_name(root: &Path, file: &Path) -> PathBuf {
    let real = real_path(file).unwrap_or(file.to_owned());
    let real_root = real_path(root).unwrap_or_default();
    if let Some(name) = real.strip_prefix(&real_root).ok().filter(|_| real_root.is_dir()) {
        return name.to_owned();
    }
    let shared = real.iter().zip(&real_root).take_while(|(one, other)| one == other).count();
    let (length, depth) =
        (real.iter().count(), file.strip_prefix(root).map_or(0, |it| it.iter().count()));
    real.iter().skip(length - depth.min(length - shared).max(1).min(length)).collect()
}
