//! `cargo fatbin prebuild`: running the package's build script, and then copying what it made into the
//! prebuilt folders, or comparing it with them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::output::{count, print, tell, warn};
use super::script::{self, Question, ScriptOptions};
use super::{Outcome, manifest, packages};
use crate::error::{Code, Error, Result, listed};
use crate::hash::fingerprint;
use crate::script::prebuilt::{INDEX, Index, IndexedFile};
use crate::script::request::Request;
use crate::sys::{Env, files};

/// The default limit of crates.io on the size of a package.
const PACKAGE_LIMIT: u64 = 10 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Write nothing, and exit 1 if a prebuilt folder differs from a fresh build
    #[arg(long)]
    check: bool,
    /// Write the files of units that have a `url` to this folder, for you to upload
    #[arg(long, value_name = "DIR", conflicts_with = "check")]
    out: Option<PathBuf>,
    /// Compile the libraries for this Rust target [default: the one that Cargo builds for]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    #[command(flatten)]
    script: ScriptOptions,
}

/// What one unit's folder should hold.
struct Folder {
    /// The folder's path, relative to the package.
    path: PathBuf,
    index: Index,
    /// The contents of each file in `index.files`.
    contents: Vec<Vec<u8>>,
    /// Why a build cannot use the folder's present files, or an empty string if it can.
    staleness: String,
}

impl Folder {
    fn has_url(&self) -> bool {
        self.index.files.iter().any(|file| file.pin.is_some())
    }

    /// The files that stay in the package, with their contents.
    fn packaged(&self) -> impl Iterator<Item = (&IndexedFile, &Vec<u8>)> {
        self.index.files.iter().zip(&self.contents).filter(|(file, _)| file.pin.is_none())
    }
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let manifest = manifest::locate(args.script.manifest_path.as_deref())?;
    let package = manifest.parent().unwrap_or(Path::new(""));
    // A script may add flags in the dev profile, and those must not be shipped.
    let mut cargo_options = vec!["--release"];
    cargo_options.extend(args.target.iter().flat_map(|triple| ["--target", triple]));
    let question = Question {
        markers: match args {
            Args { check: true, .. } => &[Request::CHECK, Request::UPLOADS],
            Args { out: Some(_), .. } => &[Request::UPLOADS],
            _ => &[],
        },
        cargo_options: &cargo_options,
        proof: INDEX,
        key: "prebuilt",
        example: "`prebuilt = \"prebuilt/NAME\"` to the table of a library or a module",
    };
    let answer = script::ask(env, &manifest, &args.script, &question)?;
    let folders: Vec<Folder> =
        answer.units.iter().map(|dir| read_folder(dir)).collect::<Result<_>>()?;
    // A single build refuses two units in one folder, but a script can run several builds.
    let mut paths = BTreeSet::new();
    if let Some(folder) = folders.iter().find(|folder| !paths.insert(&folder.path)) {
        let what = format!("two units are prebuilt into `{}`", folder.path.display());
        return Err(
            Error::new(Code::ConfigInvalid, what).help("give each unit a folder of its own")
        );
    }
    let mut outcome = Outcome::Fine;
    for folder in &folders {
        let (dir, shown) = (package.join(&folder.path), folder.path.display());
        let size = folder.contents.iter().map(Vec::len).sum::<usize>() as f64 / 1e6;
        let summary = format!(
            "{}, {size:.1} MB, {}",
            count(folder.contents.len(), "file"),
            folder.index.targets
        );
        if let Some(out) = args.out.as_ref().filter(|_| folder.has_url()) {
            for (file, bytes) in folder.index.files.iter().zip(&folder.contents) {
                if let Some(pin) = &file.pin {
                    files::write(&out.join(pin.published_name(&file.name)), bytes)?;
                }
            }
            replace(&dir, folder)?;
            print(&format!(
                "wrote the index in {shown}, and the files to upload in {}: {summary}",
                out.display()
            ))?;
        } else if !args.check {
            replace(&dir, folder)?;
            print(&format!("wrote {shown}: {summary}"))?;
        } else if let Some(error) = difference(&dir, folder) {
            tell(&error.to_string());
            outcome = Outcome::NotCovered;
        } else {
            print(&format!("{shown} is up to date: {summary}"))?;
        }
    }
    if !args.check {
        if args.out.is_some() && !folders.iter().any(Folder::has_url) {
            warn("`--out` got no files, because no `prebuilt` has a `url`");
        }
        tell_of_nvidias_terms(&folders);
        warn_about_packaging(env, &manifest, &folders);
    }
    Ok(outcome)
}

fn read_folder(dir: &Path) -> Result<Folder> {
    let index = Index::read(&dir.join(INDEX)).map_err(|why| {
        Error::new(Code::ConfigInvalid, format!("the index that the build script wrote {why}"))
            .help("update `cargo fatbin` to the release that the build script uses")
    })?;
    let contents =
        index.files.iter().map(|file| files::read(&dir.join(&file.name))).collect::<Result<_>>()?;
    Ok(Folder {
        path: script::read(dir, Request::FOLDER)?.into(),
        index,
        contents,
        staleness: script::read(dir, Request::STALENESS)?,
    })
}

fn difference(dir: &Path, new: &Folder) -> Option<Error> {
    let stale =
        |what: String| Error::new(Code::PrebuiltStale, format!("`{}` {what}", new.path.display()));
    let again = "run `cargo fatbin prebuild`";
    let old = Index::read(&dir.join(INDEX)).ok();
    if let Some(Index { toolkit, .. }) =
        old.as_ref().filter(|old| old.toolkit != new.index.toolkit && new.staleness.is_empty())
    {
        let what = format!(
            "has the same sources and flags, and only the toolkit differs: it was made with nvcc {toolkit}, and this is {}",
            new.index.toolkit
        );
        return Some(stale(what).help(format!("to compare the bytes, set NVCC to nvcc {toolkit}")));
    }
    let mut differing = Vec::new();
    for (file, bytes) in new.index.files.iter().zip(&new.contents) {
        let is_same = match &file.pin {
            Some(_) => old
                .iter()
                .flat_map(|old| &old.files)
                .any(|old| (&old.name, &old.pin) == (&file.name, &file.pin)),
            None => fs::read(dir.join(&file.name)).is_ok_and(|old| old == *bytes),
        };
        if !is_same {
            differing.push(format!("`{}`", file.name));
        }
    }
    // The names of system headers differ between machines, and an index of version 1 records less.
    let agrees = |old: &Index| {
        old.version < new.index.version
            || (&old.files, &old.inputs.headers, &old.host)
                == (&new.index.files, &new.index.inputs.headers, &new.index.host)
    };
    if differing.is_empty() && (!new.staleness.is_empty() || !old.is_some_and(|old| agrees(&old))) {
        differing.push(format!("`{INDEX}`"));
    }
    if differing.is_empty() {
        return None;
    }
    let error = stale(format!("differs from a fresh build, in {}", listed(differing, "and")));
    Some(if new.staleness.is_empty() { error } else { error.note(&new.staleness) }.help(again))
}

/// Replaces the index and the files that it lists, each atomically, and touches no other file. The
/// index is written first, so that after a kill it still lists every file that this command wrote.
/// A build refuses a half-written folder, because the hashes do not match.
fn replace(dir: &Path, new: &Folder) -> Result<()> {
    let old = Index::listed_files(&dir.join(INDEX));
    for (file, _) in new.packaged() {
        let path = dir.join(&file.name);
        if path.symlink_metadata().is_ok() && old.iter().all(|old| old.name != file.name) {
            let what = format!(
                "`{}` would be overwritten, and no index lists it as a file that `prebuild` wrote",
                path.display()
            );
            return Err(Error::new(Code::ConfigInvalid, what)
                .help("remove it, or give `prebuilt` another folder"));
        }
    }
    for file in old.iter().filter(|old| new.packaged().all(|(new, _)| new.name != old.name)) {
        let path = dir.join(&file.name);
        if fs::read(&path).is_ok_and(|bytes| fingerprint(&bytes) == file.hash) {
            files::remove(&path)?;
        }
    }
    files::write(&dir.join(INDEX), new.index.to_string().as_bytes())?;
    for (file, bytes) in new.packaged() {
        files::write(&dir.join(&file.name), bytes)?;
    }
    files::remove_abandoned(dir, Duration::from_secs(60));
    Ok(())
}

fn tell_of_nvidias_terms(folders: &[Folder]) {
    let libraries = folders.iter().filter(|folder| folder.index.host.is_some());
    let names = BTreeSet::from_iter(
        libraries.flat_map(|it| it.index.files.iter().skip(1)).map(|file| &file.name),
    );
    if !names.is_empty() {
        tell(&format!(
            "note: the files include NVIDIA's {}; the CUDA Toolkit's EULA governs those, and your crate's license does not: https://docs.nvidia.com/cuda/eula/",
            listed(names, "and")
        ));
    }
}

fn warn_about_packaging(env: &Env, manifest: &Path, folders: &[Folder]) {
    let mut cargo = packages::cargo(env);
    cargo.args(["package", "--list", "--allow-dirty", "--manifest-path"]).arg(manifest);
    cargo.args(packages::name_in(manifest).map(|name| format!("--package={name}")));
    let Some(listing) = env.run(&mut cargo).ok().filter(|finished| finished.status.success())
    else {
        return warn(
            "`cargo package --list` fails, so it is not known whether a package would hold these files",
        );
    };
    let packaged: Vec<&Path> = listing.stdout.lines().map(Path::new).collect();
    for folder @ Folder { path, index, .. } in folders {
        let own = folder
            .packaged()
            .map(|(file, _)| file.name.as_str())
            .chain([INDEX])
            .map(|name| path.join(name));
        let inputs = index.inputs.sources.iter().chain(&index.inputs.headers).map(|(_, name)| name);
        let mut needed = own.chain(inputs.filter(|name| !name.starts_with('$')).map(PathBuf::from));
        if let Some(file) = needed.find(|file| !packaged.contains(&file.as_path())) {
            warn(&format!(
                "`cargo package` would leave out `{}`; check `include`, `exclude` and .gitignore",
                file.display()
            ));
        }
    }
    let size = |file: &&Path| {
        manifest.with_file_name(file).metadata().map_or(0, |metadata| metadata.len())
    };
    let total: u64 = packaged.iter().map(size).sum();
    if total > PACKAGE_LIMIT {
        warn(&format!(
            "the package has {:.1} MB before Cargo compresses it, which gains little on these files, and crates.io accepts at most 10 MB; give `prebuilt` a `url`, or list fewer archs",
            total as f64 / 1e6
        ));
    }
}
