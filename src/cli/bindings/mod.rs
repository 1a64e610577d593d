//! `cargo fatbin bindings`: running the package's build script, and then writing each unit's signatures
//! as Rust, or comparing them with the file that is there.

mod families;
mod file;
mod items;
mod source;
mod types;
mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cargo_metadata::{DependencyKind, Package};
pub(super) use file::rust;

use super::output::{count, print, tell, warn};
use super::packages::Packages;
use super::script::{self, Question, ScriptOptions};
use super::{Outcome, manifest};
use crate::config::UnitKind;
use crate::error::{Code, Error, Origin, Result};
use crate::script::bindings::Listing;
use crate::script::request::Request;
use crate::sys::{Env, files, real_path};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Write nothing, and exit 1 if a bindings file is out of date
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    script: ScriptOptions,
}

/// The package's dependencies that the bindings use.
#[derive(Default)]
pub(super) struct Dependencies {
    pub cudarc: Option<Cudarc>,
    /// Maps the packages `half` and `float8` to the names under which the crate imports them.
    scalars: BTreeMap<String, String>,
}

pub(super) struct Cudarc {
    /// The name under which the crate imports the dependency.
    name: String,
    /// A `cfg` attribute on a line of its own if the dependency is optional, and otherwise nothing.
    gate: String,
}

impl Dependencies {
    pub fn with_cudarc() -> Self {
        Dependencies {
            cudarc: Some(Cudarc { name: "cudarc".to_owned(), gate: String::new() }),
            ..Self::default()
        }
    }

    /// The dependencies that `file` can use. Dev-dependencies count only for a file outside src/.
    fn of(package: &Package, file: &Path) -> Self {
        let mut found = Dependencies::default();
        for dependency in &package.dependencies {
            let is_dev = dependency.kind == DependencyKind::Development && !file.starts_with("src");
            if dependency.kind != DependencyKind::Normal && !is_dev {
                continue;
            }
            let key = dependency.rename.as_ref().unwrap_or(&dependency.name);
            let enables = |value: &String| {
                value.strip_prefix("dep:").or(value.split_once('/').map(|it| it.0)) == Some(key)
            };
            let features = package.features.iter().filter(|(_, values)| values.iter().any(enables));
            let mut conditions = Vec::new();
            if dependency.optional {
                let features =
                    Vec::from_iter(features.map(|(name, _)| format!("feature = {name:?}")));
                conditions.push(format!("any({})", features.join(", ")));
            }
            let target = dependency.target.as_ref().map(ToString::to_string);
            conditions.extend(
                target.and_then(|it| Some(it.strip_prefix("cfg(")?.strip_suffix(')')?.to_owned())),
            );
            let name = key.replace('-', "_");
            match (dependency.name.as_str(), &conditions[..]) {
                ("cudarc", []) => found.cudarc = Some(Cudarc { name, gate: String::new() }),
                ("cudarc", _) => {
                    found.cudarc.get_or_insert(Cudarc {
                        name,
                        gate: format!("#[cfg(all({}))]\n", conditions.join(", ")),
                    });
                }
                ("half" | "float8", []) => _ = found.scalars.insert(dependency.name.clone(), name),
                _ => {}
            }
        }
        found
    }

    /// The Rust path of a dependency's type for one of CUDA's small float types.
    fn scalar(&self, name: &str) -> Option<String> {
        Some(match name {
            "f16" | "bf16" => format!("{}::{name}", self.scalars.get("half")?),
            _ => format!("{}::{}", self.scalars.get("float8")?, name.to_ascii_uppercase()),
        })
    }
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let manifest = manifest::locate(args.script.manifest_path.as_deref())?;
    let question = Question {
        markers: &[Request::BINDINGS],
        cargo_options: &[],
        proof: Request::LISTING,
        key: "bindings",
        example: "`bindings = \"src/NAME.rs\"` to the table of a library or a module",
    };
    let answer = script::ask(env, &manifest, &args.script, &question)?;
    let packages = Packages::ask(
        env,
        &["--no-deps".into(), "--manifest-path".into(), manifest.clone().into()],
    )?;
    let package = packages.at(&manifest);
    let (mut outcome, mut paths) = (Outcome::Fine, Vec::new());
    for dir in &answer.units {
        let [path, kind, listing, unread] =
            [Request::PATH, Request::KIND, Request::LISTING, Request::UNREAD]
                .map(|it| script::read(dir, it));
        let (path, unit) = (path?, dir.file_name().unwrap_or_default().to_string_lossy());
        let kind =
            if kind? == UnitKind::Lib.to_string() { UnitKind::Lib } else { UnitKind::Module };
        let listing = Listing::parse(&listing?).map_err(|why| {
            Error::new(
                Code::ConfigInvalid,
                format!("the listing that the build script wrote {why}"),
            )
            .help("update `cargo fatbin` to the release that the build script uses")
        })?;
        let file = manifest.with_file_name("").join(&path);
        let old = fs::read(&file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        refuse_to_overwrite(&path, old.as_deref(), &paths)?;
        tell_of_gaps(&listing, &unread?);
        let dependencies =
            package.map(|it| Dependencies::of(it, path.as_ref())).unwrap_or_default();
        let new = rust(&unit, kind, &listing, &dependencies);
        let noun = if kind == UnitKind::Lib { "function" } else { "kernel" };
        let summary = count(
            listing.0.values().flat_map(BTreeMap::keys).filter(|it| it.starts_with(noun)).count(),
            noun,
        );
        // git may have changed the line endings.
        if old.is_some_and(|old| old.trim_start_matches('\u{feff}').lines().eq(new.lines())) {
            print(&format!("{path} is up to date: {summary}"))?;
        } else if args.check {
            let error = Error::new(
                Code::BindingsStale,
                format!("`{path}` does not match the CUDA sources"),
            );
            tell(&error.help("run `cargo fatbin bindings`").to_string());
            outcome = Outcome::NotCovered;
        } else {
            files::write(&real_path(&file).unwrap_or(file), new.as_bytes())?;
            print(&format!("wrote {path}: {summary}"))?;
        }
        paths.push(path);
    }
    Ok(outcome)
}

/// Fails if `path` holds something other than this unit's bindings. `old` is the file's present
/// text, and `earlier` are the bindings files of the other units.
fn refuse_to_overwrite(path: &str, old: Option<&str>, earlier: &[String]) -> Result<()> {
    let why = match old {
        _ if earlier.iter().any(|other| other == path) => "holds the bindings of another unit",
        Some(old) if !old.trim().is_empty() && !old.contains("fatbin-bindings ") => {
            "was not written by `cargo fatbin bindings`"
        }
        _ => return Ok(()),
    };
    Err(Error::new(Code::ConfigInvalid, format!("`{path}` {why}, so it is left as it is"))
        .at(&Origin::File(path.into()))
        .help("give `bindings` a file of its own"))
}

fn tell_of_gaps(listing: &Listing, unread: &str) {
    if !unread.is_empty() {
        warn(&format!(
            "there are no bindings for {unread}, because only a `.cu` source shows its signatures"
        ));
    }
    for item in items::by_source(listing)
        .values()
        .flatten()
        .filter(|item| item.kind == "function" && item.inside == "?")
    {
        warn(&format!(
            "`{}` is not declared, because it is overloaded, or takes or returns by value a type that Rust cannot pass as C++ does, such as a union or `half2`; a pointer always works",
            item.name
        ));
    }
}
