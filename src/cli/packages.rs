//! The packages of a build, as `cargo metadata` describes them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use cargo_metadata::{Dependency, DependencyKind, Metadata, MetadataCommand, Package, PackageId};

use crate::error::{Code, Error, Result};
use crate::sys::{Env, command_line, real_path};

pub(super) struct Packages(Metadata);

pub(super) fn cargo(env: &Env) -> Command {
    env.command(env.var("CARGO").unwrap_or("cargo".as_ref()))
}

impl Packages {
    pub fn ask(env: &Env, args: &[OsString]) -> Result<Self> {
        let mut command = cargo(env);
        command.args(["metadata", "--format-version=1"]).args(args);
        let failed = |command: &Command, output: &str| {
            Error::new(Code::ConfigInvalid, "Cargo cannot list the package's dependencies")
                .output(output)
                .command(&command_line(command))
                .help("correct what it reports, and check that `cargo fetch` works")
        };
        let finished =
            env.run(&mut command).map_err(|cause| failed(&command, &cause.to_string()))?;
        match MetadataCommand::parse(&finished.stdout) {
            Ok(metadata) if finished.status.success() => Ok(Packages(metadata)),
            _ => Err(failed(&command, &finished.stderr)),
        }
    }

    pub fn at(&self, manifest: &Path) -> Option<&Package> {
        self.0
            .packages
            .iter()
            .find(|it| real_path(it.manifest_path.as_ref()) == real_path(manifest))
    }

    /// The package that the command is about or, in a virtual workspace, the default members.
    pub fn roots(&self) -> Vec<&Package> {
        self.0.root_package().map_or_else(|| self.0.workspace_default_packages(), |root| vec![root])
    }

    /// `roots` and every package that can be linked into them.
    pub fn linked_into(&self, mut roots: Vec<PackageId>) -> HashSet<PackageId> {
        let mut reached = HashSet::new();
        while let Some(package) = roots.pop() {
            if !reached.insert(package.clone()) {
                continue;
            }
            for dependency in self.dependencies(&package) {
                if dependency.dep_kinds.iter().any(|it| it.kind == DependencyKind::Normal) {
                    roots.push(dependency.pkg.clone());
                }
            }
        }
        reached
    }

    /// The dependencies of the roots that have a `cuda` table and build with fatbin.
    pub fn dependencies_with_tables(&self) -> Vec<&Package> {
        let linked = self.linked_into(self.roots().iter().map(|root| root.id.clone()).collect());
        let is_shown = |package: &&Package| {
            linked.contains(&package.id)
                && self.0.root_package().is_none_or(|root| root.id != package.id)
                && package.metadata.get("cuda").is_some()
                && self.dependencies(&package.id).iter().any(|it| self.0[&it.pkg].name == "fatbin")
        };
        self.0.packages.iter().filter(is_shown).collect()
    }

    pub fn is_on(&self, package: &Package, feature: &str) -> bool {
        self.node(&package.id).is_some_and(|node| node.features.iter().any(|it| **it == feature))
    }

    fn dependencies(&self, id: &PackageId) -> &[cargo_metadata::NodeDep] {
        self.node(id).map_or(&[], |node| &node.deps)
    }

    fn node(&self, id: &PackageId) -> Option<&cargo_metadata::Node> {
        self.0.resolve.as_ref()?.nodes.iter().find(|node| node.id == *id)
    }

    /// The features of the roots that would turn CUDA on. The metadata must come from `--all-features`.
    pub fn cuda_features(&self) -> Vec<String> {
        let mut names = Vec::new();
        for root in self.roots() {
            let features = root.features.keys().filter(|feature| *feature != "default");
            names.extend(
                features.filter(|it| self.turns_on_cuda(root, it, &mut Vec::new())).cloned(),
            );
        }
        // The shortest name is likely to be the CUDA feature itself, rather than a feature that
        // implies it.
        names.sort_by_key(|name| (!name.contains("cuda"), name.len(), name.clone()));
        names.dedup();
        names
    }

    /// `seen` guards against features that imply each other.
    fn turns_on_cuda(
        &self,
        package: &Package,
        feature: &str,
        seen: &mut Vec<(PackageId, String)>,
    ) -> bool {
        let this = (package.id.clone(), feature.to_owned());
        if seen.contains(&this) {
            return false;
        }
        seen.push(this);
        let required = units(package).flat_map(|unit| {
            let list = &unit["required-features"];
            list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
        });
        let is_named_for_it =
            feature.contains("cuda") && package.dependencies.iter().any(is_fatbin);
        if is_named_for_it || required.into_iter().any(|name| name == feature) {
            return true;
        }
        package.features.get(feature).into_iter().flatten().any(|implied| {
            let (name, inner) = match (implied.strip_prefix("dep:"), implied.split_once('/')) {
                (Some(name), _) => (name, "default"),
                (_, Some((name, inner))) => (name.trim_end_matches('?'), inner),
                _ => return self.turns_on_cuda(package, implied, seen),
            };
            let mut named = package
                .dependencies
                .iter()
                .filter(|it| it.rename.as_ref().unwrap_or(&it.name) == name);
            named.any(|dependency| {
                let mut candidates = self.0.packages.iter().filter(|it| it.name == dependency.name);
                is_fatbin(dependency)
                    || candidates.any(|other| {
                        let mut features =
                            dependency.features.iter().map(String::as_str).chain([inner]);
                        (dependency.optional && always_builds_cuda(other))
                            || features.any(|feature| self.turns_on_cuda(other, feature, seen))
                    })
            })
        })
    }
}

fn is_fatbin(dependency: &Dependency) -> bool {
    dependency.name == "fatbin" && dependency.kind == DependencyKind::Build
}

fn units(package: &Package) -> impl Iterator<Item = &serde_json::Value> {
    let groups = ["libs", "modules"].map(|group| package.metadata["cuda"][group].as_object());
    groups.into_iter().flatten().flat_map(|group| group.values())
}

fn always_builds_cuda(package: &Package) -> bool {
    let is_gated = units(package).next().is_some()
        && units(package).all(|unit| unit.get("required-features").is_some());
    !is_gated && package.dependencies.iter().any(|it| is_fatbin(it) && !it.optional)
}

/// The feature that turns CUDA on, if there is one.
pub(super) fn cuda_feature(env: &Env, args: &[OsString]) -> Option<String> {
    let all = Packages::ask(env, &[args, &["--all-features".into()]].concat()).ok()?;
    all.cuda_features().into_iter().next()
}

/// The advice for a build in which nothing has CUDA, if a feature would change that.
pub(super) fn suggest_feature(env: &Env, args: &[OsString]) -> Option<String> {
    let feature = cuda_feature(env, args)?;
    Some(format!("the feature `{feature}` turns CUDA on: add `--features {feature}`"))
}

/// The name of the package that a manifest describes.
pub(super) fn name_in(manifest: &Path) -> Option<String> {
    let document: toml_edit::DocumentMut = std::fs::read_to_string(manifest).ok()?.parse().ok()?;
    Some(document.get("package")?.get("name")?.as_str()?.to_owned())
}
