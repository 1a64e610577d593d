//! `cargo fatbin init`: from a plain package to one that builds and calls a kernel, or to an application.

mod dependency;
mod driver;
mod edit;
mod workspace_list;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use dependency::Dependency;
use driver::MinDriver;
use edit::Manifest;
use workspace_list::WorkspaceList;

use super::bindings::Dependencies;
use super::output::{print, warn};
use super::{Outcome, manifest};
use crate::arch::Form;
use crate::config::{Config, UnitKind, parse_archs};
use crate::error::{Error, Origin, Printable, Result};
use crate::plan::{named_archs, refuse_clash};
use crate::script::bindings::Listing;
use crate::sys::{Env, files};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The architectures to build for [default: all-major]
    #[arg(long, value_name = "LIST")]
    archs: Option<String>,
    /// The kind of CUDA build to set up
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
    /// No CUDA source: only the list of GPUs, for a program whose dependencies have the kernels
    App,
}

const BUILD_SCRIPT: &str = include_str!("../../../templates/build.rs.in");

const APP_ADVICE: &str = "
Next: cargo build, which fails if a CUDA dependency leaves out one of these GPUs.
To tell users at start-up why their GPU or driver will not do, add fatbin to [dependencies] too, with
`default-features = false, features = [\"driver\"]`, and call `fatbin::check_gpus!()` in `main`.";

/// The unit that a template starts with.
struct Sample {
    /// The table that the unit goes in.
    group: &'static str,
    name: &'static str,
    /// This field and the next each hold a path in the package and the text of that file.
    kernel: (&'static str, &'static str),
    example: (&'static str, &'static str),
    /// The path of the bindings, and the signatures in `kernel`. The signatures are stated here so
    /// that `init` needs no toolkit.
    bindings: (&'static str, &'static str),
}

impl Template {
    fn sample(self) -> Option<Sample> {
        match self {
            Template::Lib => Some(Sample {
                group: "libs",
                name: "kernels",
                kernel: ("cuda/saxpy.cu", include_str!("../../../templates/lib/saxpy.cu")),
                example: (
                    "examples/saxpy.rs",
                    include_str!("../../../templates/lib/example.rs.in"),
                ),
                bindings: ("src/kernels.rs", include_str!("../../../templates/lib/signatures.txt")),
            }),
            Template::Module => Some(Sample {
                group: "modules",
                name: "ops",
                kernel: ("ops/scale.cu", include_str!("../../../templates/module/scale.cu")),
                example: (
                    "examples/scale.rs",
                    include_str!("../../../templates/module/example.rs.in"),
                ),
                bindings: ("src/ops.rs", include_str!("../../../templates/module/signatures.txt")),
            }),
            Template::App => None,
        }
    }
}

pub(super) fn run(args: &Args, env: &Env) -> Result<Outcome> {
    let path = manifest::locate(args.manifest_path.as_deref())?;
    let dir = path.parent().unwrap_or(Path::new(""));
    let asked = args.archs.as_deref().map(|list| checked_archs(list, Origin::Option("--archs")));
    let asked = asked.transpose()?;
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
    let is_app = args.template == Template::App;
    let workspace = is_app.then(|| WorkspaceList::find(env, &path)).transpose()?;
    let (mut archs, mut explanation) = (Vec::new(), Vec::new());
    if !manifest.has_archs() {
        let existing = workspace.as_ref().and_then(|it| it.existing.as_deref());
        let usual = existing.filter(|list| !list.is_empty()).unwrap_or("all-major");
        archs = asked
            .map_or_else(|| checked_archs(usual, Origin::Variable("FATBIN_ARCHS".into())), Ok)?;
        let implied = MinDriver::implied(env, &path, &archs)?;
        manifest.add_archs(&archs)?;
        if manifest.add_min_driver(&implied.driver.to_string(), &implied.explanation())? {
            explanation = implied.explanation();
        }
    } else if asked.is_some() {
        warn("Cargo.toml has its own list of architectures, which is kept; --archs was not used");
    }
    if let Some(workspace) = workspace {
        if archs.is_empty() {
            let listed = Config::load(&Env::default(), &path)?.request.archs;
            archs.extend(listed.into_iter().map(|entry| entry.value.text));
        }
        workspace.add(&archs.join(","), dir)?;
    }
    let sample = args.template.sample();
    if let Some(sample) = &sample {
        add_sample(&mut manifest, dir, args.template, sample)?;
    }
    create(dir, &script, BUILD_SCRIPT)?;
    // The manifest goes last, so that a run that was cut short is finished by the next one.
    print(if manifest.save(&path)? { "edited   Cargo.toml" } else { "kept     Cargo.toml" })?;

    if !fs::read_to_string(dir.join(&script)).is_ok_and(|text| text.contains("fatbin::")) {
        warn(&format!("{script} does not call fatbin yet: add `fatbin::build();` to its `main`"));
    }
    if !explanation.is_empty() {
        print(&format!("\n{}", explanation.join("\n")))?;
    }
    match sample.map(|sample| Path::new(sample.example.0)) {
        None => print(APP_ADVICE)?,
        Some(example) if dir.join(example).exists() => {
            let name = example.file_stem().unwrap_or_default();
            print(&format!("\nNext: cargo run --example {}", name.display()))?
        }
        Some(_) => {}
    }
    Ok(Outcome::Fine)
}

fn add_sample(
    manifest: &mut Manifest,
    dir: &Path,
    template: Template,
    sample: &Sample,
) -> Result<()> {
    let Sample { group, name, kernel, example, bindings } = sample;
    let sources = format!("{}/*.cu", kernel.0.split('/').next().unwrap_or_default());
    // An existing unit has its own sources, and sample files that the user deleted should not come
    // back.
    if !manifest.add_unit(group, name, &sources)? {
        return Ok(());
    }
    let (mut kind, mut dependencies) = (UnitKind::Lib, Dependencies::default());
    if template == Template::Module {
        manifest.add_cudarc()?;
        (kind, dependencies) = (UnitKind::Module, Dependencies::with_cudarc());
    }
    // The package may have a Rust module of that name already, or may keep cudarc out of src/.
    let is_taken = |path: &str| {
        fs::read_to_string(dir.join(path)).is_ok_and(|text| Listing::parse(&text).is_err())
            || dir.join(path).with_extension("").exists()
    };
    let is_for_examples =
        is_taken(bindings.0) || (kind == UnitKind::Module && manifest.has_cudarc_only_for_dev());
    let path = if is_for_examples {
        bindings.0.replace("src/", "examples/bindings/")
    } else {
        bindings.0.to_owned()
    };
    manifest.add_bindings(group, name, &path)?;
    let listing = Listing::parse(bindings.1).unwrap_or_default();
    create(dir, &path, &super::bindings::rust(name, kind, &listing, &dependencies))?;
    let library = manifest.library_name(dir).map_or(String::new(), |name| {
        format!(
            "// The kernels are linked into the package's library.\nextern crate {name} as _;\n\n"
        )
    });
    create(dir, kernel.0, kernel.1)?;
    if template == Template::Module || manifest.examples_can_link() {
        create(
            dir,
            example.0,
            &example.1.replace("@LIBRARY@", &library).replace("@BINDINGS@", &path),
        )?;
    } else {
        warn(
            "no example was written, since `crate-type` has no \"rlib\" for one to link; call `launch_saxpy` from the library",
        );
    }
    Ok(())
}

/// Validates a list of archs, and returns its entries as the user wrote them.
fn checked_archs(list: &str, origin: Origin) -> Result<Vec<String>> {
    let entries = parse_archs(&origin.of(list))?;
    let with_sass = named_archs(&entries).filter(|(_, entry)| entry.value.form != Form::PtxOnly);
    refuse_clash(with_sass.map(|(arch, entry)| (arch, &entry.origin)))?;
    Ok(entries.into_iter().map(|entry| entry.value.text).collect())
}

/// Writes a file unless it exists.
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
