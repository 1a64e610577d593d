//! Running Cargo, and learning what it linked.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cargo_metadata::{Artifact, CrateType, DependencyKind, Message, MetadataCommand, PackageId};

use super::options::CargoOptions;
use crate::error::{Code, Error, Result};
use crate::host::Host;

/// What `cargo build` made.
#[derive(Default)]
pub(super) struct Products {
    /// Sorted by path.
    pub linked: Vec<Linked>,
    /// The build record of each script that used fatbin.
    pub records: Vec<(PackageId, PathBuf)>,
}

/// An executable, or a library for other languages.
pub(super) struct Linked {
    pub path: PathBuf,
    pub package: PackageId,
    pub manifest: PathBuf,
    pub is_test: bool,
}

fn cargo(host: &Host) -> Command {
    host.command(host.var("CARGO").unwrap_or("cargo".as_ref()))
}

pub(super) fn build(host: &Host, options: &CargoOptions) -> Result<Products> {
    let mut command = cargo(host);
    command.args(["build", "--message-format=json-render-diagnostics"]).args(options.for_build());
    let finished = host.run(command.stderr(Stdio::inherit())).map_err(|cause| {
        Error::new(Code::IoFailed, format!("cannot run `cargo`: {cause}"))
            .help("put Cargo on PATH, or give the files to check, as in `verify target/debug/app`")
    })?;
    if !finished.status.success() {
        return Err(Error::new(
            Code::CompileFailed,
            "`cargo build` failed, so nothing was checked",
        )
        .help("correct what it reports above, or give the files to check as arguments"));
    }
    let mut products = Products::default();
    for message in Message::parse_stream(finished.stdout.as_bytes()).flatten() {
        match message {
            Message::BuildScriptExecuted(script) => {
                let records = script.env.into_iter().filter(|(name, _)| name == "FATBIN_RECORD");
                products.records.extend(records.map(|it| (script.package_id.clone(), it.1.into())));
            }
            Message::CompilerArtifact(artifact) => {
                products.linked.extend(final_files(&artifact).into_iter().map(|path| Linked {
                    path,
                    package: artifact.package_id.clone(),
                    manifest: artifact.manifest_path.clone().into(),
                    is_test: artifact.profile.test
                        || artifact.target.is_test()
                        || artifact.target.is_bench(),
                }));
            }
            _ => {}
        }
    }
    products.linked.sort_by(|a, b| a.path.cmp(&b.path));
    products.records.sort();
    products.records.dedup();
    Ok(products)
}

fn final_files(artifact: &Artifact) -> Vec<PathBuf> {
    if let Some(executable) = &artifact.executable {
        return vec![executable.into()];
    }
    let is_final =
        |kind| matches!(kind, &(CrateType::CDyLib | CrateType::DyLib | CrateType::StaticLib));
    if !artifact.target.crate_types.iter().any(is_final) {
        return Vec::new();
    }
    let files = artifact.filenames.iter().filter(|file| {
        let is_library = matches!(file.extension(), Some("so" | "dll" | "dylib" | "a" | "lib"));
        // Cargo leaves a dependency's libraries there: they are not what was asked for.
        is_library && !file.parent().is_some_and(|folder| folder.ends_with("deps"))
    });
    files.map(PathBuf::from).collect()
}

/// `roots` and all that can be linked into them. `None` if Cargo cannot say.
pub(super) fn linked_into(
    host: &Host,
    options: &CargoOptions,
    mut roots: Vec<PackageId>,
) -> Option<HashSet<PackageId>> {
    let mut command = cargo(host);
    command.args(["metadata", "--format-version=1", "--all-features"]).args(options.for_metadata());
    let graph = MetadataCommand::parse(host.run(&mut command).ok()?.stdout).ok()?.resolve?;
    let mut reached = HashSet::new();
    while let Some(package) = roots.pop() {
        if reached.insert(package.clone()) {
            let node = graph.nodes.iter().find(|node| node.id == package)?;
            let linked = node.deps.iter().filter(|dependency| {
                dependency.dep_kinds.iter().any(|it| it.kind == DependencyKind::Normal)
            });
            roots.extend(linked.map(|dependency| dependency.pkg.clone()));
        }
    }
    Some(reached)
}
