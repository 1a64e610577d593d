//! `cargo fatbin init`: from a plain package to one that builds and calls a kernel.

mod dependency;
mod edit;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use dependency::Dependency;
use edit::Manifest;

use super::output::{print, warn};
use super::{Outcome, manifest};
use crate::arch::Form;
use crate::config::parse_archs;
use crate::error::{Error, Origin, Printable, Result};
use crate::plan::{named_archs, refuse_clash};
use crate::sys::files;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The architectures to build for [default: all-major]
    #[arg(long, value_name = "LIST")]
    archs: Option<String>,
    /// What to start from
    #[arg(long, value_enum, default_value = "lib")]
    template: Template,
    /// Depend on the fatbin in this folder [default: the source that this program was built from]
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    path: Option<PathBuf>,
    /// Depend on the fatbin in this git repository
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// The package's Cargo.toml [default: the nearest one]
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Template {
    /// Host and device code in a static library, called through `extern "C"`
    Lib,
    /// Device code only, loaded with cudarc
    Module,
}

const BUILD_SCRIPT: &str = include_str!("../../../templates/build.rs.in");

impl Template {
    /// The table that the unit goes in, and its name.
    fn unit(self) -> (&'static str, &'static str) {
        match self {
            Template::Lib => ("libs", "kernels"),
            Template::Module => ("modules", "ops"),
        }
    }

    /// The kernel and the example, each with its path in the package.
    fn files(self) -> [(&'static str, &'static str); 2] {
        match self {
            Template::Lib => [
                ("cuda/saxpy.cu", include_str!("../../../templates/lib/saxpy.cu")),
                ("examples/saxpy.rs", include_str!("../../../templates/lib/example.rs.in")),
            ],
            Template::Module => [
                ("ops/scale.cu", include_str!("../../../templates/module/scale.cu")),
                ("examples/scale.rs", include_str!("../../../templates/module/example.rs.in")),
            ],
        }
    }
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let path = manifest::locate(args.manifest_path.as_deref())?;
    let dir = path.parent().unwrap_or(Path::new(""));
    let archs = args.archs.as_deref().map(checked_archs).transpose()?;
    let is_in_package = args.manifest_path.is_none() && Path::new("Cargo.toml").is_file();
    let dependency = match &args.path {
        Some(checkout) => Some(Dependency::at_path(checkout, is_in_package)?),
        None => args.git.clone().map(|url| Dependency::Git { url, rev: None }),
    };

    let mut manifest = Manifest::read(&path)?;
    let script = manifest.build_script()?;
    if !manifest.has_fatbin() {
        manifest.add_fatbin(&dependency.map_or_else(Dependency::of_this_program, Ok)?)?;
    }
    if !manifest.add_archs(archs.as_deref())? && archs.is_some() {
        warn("Cargo.toml has its own list of architectures, which is kept; --archs was not used");
    }
    let [kernel, example] = args.template.files();
    let (group, unit) = args.template.unit();
    let sources = format!("{}/*.cu", kernel.0.split('/').next().unwrap_or_default());
    let is_new = manifest.add_unit(group, unit, &sources)?;

    create(dir, &script, BUILD_SCRIPT)?;
    // A unit that exists has its own sources: samples that were deleted should not come back.
    if is_new {
        if args.template == Template::Module {
            manifest.add_cudarc()?;
        }
        let library = manifest.library_name(dir).map_or(String::new(), |name| {
            format!("// The kernels are linked into the package's library.\nextern crate {name} as _;\n\n")
        });
        create(dir, kernel.0, kernel.1)?;
        if args.template == Template::Module || manifest.examples_can_link() {
            create(dir, example.0, &example.1.replace("@LIBRARY@", &library))?;
        } else {
            warn(
                "no example was written, since `crate-type` has no \"rlib\" for one to link; call `launch_saxpy` from the library",
            );
        }
    }
    // The manifest goes last, so that a run that was cut short is finished by the next one.
    print(if manifest.save(&path)? { "edited   Cargo.toml" } else { "kept     Cargo.toml" })?;

    if !fs::read_to_string(dir.join(&script)).is_ok_and(|text| text.contains("fatbin::")) {
        warn(&format!("{script} does not call fatbin yet: add `fatbin::build();` to its `main`"));
    }
    if dir.join(example.0).exists() {
        let name = Path::new(example.0).file_stem().unwrap_or_default();
        print(&format!("\nNext: cargo run --example {}", name.display()))?;
    }
    Ok(Outcome::Fine)
}

/// The entries of `--archs` as they were written.
fn checked_archs(list: &str) -> Result<Vec<String>> {
    let entries = parse_archs(&Origin::Option("--archs").of(list))?;
    let with_sass = named_archs(&entries).filter(|(_, entry)| entry.value.form != Form::PtxOnly);
    refuse_clash(with_sass.map(|(arch, entry)| (arch, &entry.origin)))?;
    Ok(entries.into_iter().map(|entry| entry.value.text).collect())
}

/// Writes a file unless one is there.
fn create(dir: &Path, name: &str, text: &str) -> Result<()> {
    let path = dir.join(name);
    files::create_dir(path.parent().unwrap_or(dir))?;
    match fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => print(&format!("created  {}", Printable(name))),
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => {
            print(&format!("kept     {}", Printable(name)))
        }
        Err(cause) => Err(Error::io("write", &path, &cause)),
    }
}
