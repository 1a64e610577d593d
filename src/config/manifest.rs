//! Finding `[package.metadata.cuda]`, and the `[workspace.metadata.cuda]` that it may inherit.

use std::fs;
use std::path::{Path, PathBuf};

use super::document::{Node, invalid};
use crate::error::{Error, Result, closest};
use crate::sys::{Env, real_path};

/// A `cuda` table, and the folder that its paths start from.
pub(super) struct Table {
    pub node: Node,
    pub dir: PathBuf,
}

/// The package's table, and the workspace's if the package inherits it.
pub(super) struct Tables {
    pub package: Table,
    pub workspace: Option<Table>,
    /// The package's Cargo features.
    pub features: Vec<String>,
    /// Only a package with a library can be a dependency.
    pub has_library: bool,
}

/// The facts that `cargo fatbin` needs from any manifest, even one without a `cuda` table.
pub(crate) struct Outline {
    pub name: String,
    pub has_table: bool,
    pub has_dependencies: bool,
}

impl Outline {
    pub fn read(env: &Env, manifest: &Path) -> Result<Self> {
        let root = parse(env, manifest, manifest.file_name().map_or(manifest, Path::new))?;
        let name = root.get("package.name").and_then(|name| name.text("").ok());
        Ok(Outline {
            name: name.map_or("", |name| name.value).to_owned(),
            has_table: root.get("package.metadata.cuda").is_some(),
            has_dependencies: root.get("dependencies").or(root.get("target")).is_some(),
        })
    }
}

pub(super) fn read(env: &Env, manifest: &Path, needs_table: bool) -> Result<Tables> {
    let dir = manifest.parent().unwrap_or(Path::new("")).to_owned();
    let root = parse(env, manifest, manifest.file_name().map_or(manifest, Path::new))?;
    let node = package_table(&root, needs_table)?;
    let workspace = match node.get("workspace") {
        Some(key) if key.flag()? => Some(workspace_table(env, &root, &dir, key)?),
        _ => None,
    };
    let has_library = root.get("lib").is_some() || dir.join("src/lib.rs").exists();
    Ok(Tables { package: Table { node, dir }, workspace, features: features(&root), has_library })
}

/// The root folder of a manifest's workspace, or the manifest's own folder if it is in no
/// workspace.
pub(super) fn workspace_root(env: &Env, manifest: &Path) -> Result<PathBuf> {
    let manifest = &real_path(manifest).unwrap_or_else(|| manifest.to_owned());
    let (package, dir) = (parse(env, manifest, manifest)?, manifest.parent().unwrap_or(manifest));
    let above = match package.get("workspace") {
        Some(_) => None,
        None => find_workspace(env, &package, dir)?,
    };
    Ok(above.and_then(|(_, root)| real_path(&root)).unwrap_or_else(|| dir.to_owned()))
}

/// The keys of `[features]`, and optional dependencies, which can be features too.
fn features(root: &Node) -> Vec<String> {
    let platforms = entries(root, "target").iter().chain([root]);
    let dependencies = platforms
        .flat_map(|table| ["dependencies", "build-dependencies"].map(|key| entries(table, key)));
    let optional = dependencies.flatten().filter(|dependency| dependency.get("optional").is_some());
    entries(root, "features").iter().chain(optional).map(|node| node.key.value.clone()).collect()
}

fn entries<'a>(table: &'a Node, path: &str) -> &'a [Node] {
    table.get(path).map(Node::children).unwrap_or_default()
}

fn parse(env: &Env, path: &Path, shown: &Path) -> Result<Node> {
    let text = fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
    env.watch(path);
    Node::parse(&text, shown)
}

fn package_table(root: &Node, is_needed: bool) -> Result<Node> {
    let metadata = entries(root, "package.metadata");
    let table = root.get("package.metadata.cuda");
    // Other tools have tables here too. If `cuda` exists, report only keys that differ from it in case.
    let is_near = |key: &str| match table {
        Some(_) => key != "cuda" && key.eq_ignore_ascii_case("cuda"),
        None => closest(key, ["cuda", "fatbin"]).is_some(),
    };
    let misspelt = metadata.iter().find(|node| is_near(&node.key.value));
    let misspelt = misspelt.map(|node| (format!("package.metadata.{}", node.key.value), node));
    let misplaced = || {
        let paths = ["package.cuda", "metadata.cuda", "cuda", "package.meta.cuda"];
        paths.into_iter().find_map(|path| Some((path.to_owned(), root.get(path)?)))
    };
    if let Some((path, node)) = misspelt.or_else(misplaced) {
        return Err(invalid(format!("`[{path}]` is not read"), &node.key.origin)
            .help("did you mean `[package.metadata.cuda]`?"));
    }
    let Some(table) = table else {
        if !is_needed {
            return Ok(super::given::table("cuda", &[]));
        }
        let help = match (root.get("package"), root.get("workspace.metadata.cuda")) {
            (None, _) => {
                "it has no `[package]` either: use the manifest of the package with the CUDA code"
            }
            (_, Some(_)) => {
                "to use the workspace's table, add `[package.metadata.cuda]` with `workspace = true`"
            }
            (_, None) => "add it with `archs = [\"all-major\"]`, or run `cargo fatbin init`",
        };
        return Err(
            invalid("the manifest has no `[package.metadata.cuda]` table", &root.origin).help(help)
        );
    };
    table.table("{ archs = [\"80\"] }")?;
    Ok(table.clone())
}

fn workspace_table(env: &Env, package: &Node, dir: &Path, key: &Node) -> Result<Table> {
    let refuse = |what: &str| invalid(format!("`workspace = true`, but {what}"), &key.origin);
    let (root, dir) = if package.get("workspace").is_some() {
        (package.clone(), dir.to_owned())
    } else if dir.join("Cargo.toml.orig").exists() {
        // A workspace above a packaged crate is not the one that the crate was written in.
        return Err(refuse("`cargo package` does not copy the workspace's table into the crate")
            .note("Cargo.toml.orig beside the manifest marks a packaged crate")
            .help("the crate's author must write the keys into `[package.metadata.cuda]` before publishing"));
    } else {
        find_workspace(env, package, dir)?.ok_or_else(|| {
            refuse("this package is in no workspace")
                .help("write the keys into `[package.metadata.cuda]`")
        })?
    };
    let node = root.get("workspace.metadata.cuda").ok_or_else(|| {
        refuse("the workspace has no `[workspace.metadata.cuda]` table")
            .help(format!("add it to {}", dir.join("Cargo.toml").display()))
    })?;
    node.table("{ archs = [\"80\"] }")?;
    Ok(Table { node: node.clone(), dir })
}

/// Finds the workspace as Cargo does: `package.workspace`, else the nearest workspace that does not
/// exclude the package.
fn find_workspace(env: &Env, package: &Node, dir: &Path) -> Result<Option<(Node, PathBuf)>> {
    if let Some(named) = package.get("package.workspace") {
        let dir = dir.join(named.text("\"..\"")?.value);
        let path = dir.join("Cargo.toml");
        return Ok(Some((parse(env, &path, &path)?, dir)));
    }
    for parent in dir.ancestors().skip(1) {
        let path = parent.join("Cargo.toml");
        if !path.is_file() {
            continue;
        }
        let root = parse(env, &path, &path)?;
        let lists_us = |key: &str| {
            let paths = root.get(key).and_then(|list| list.texts("").ok()).unwrap_or_default();
            paths.iter().any(|path| dir.starts_with(parent.join(path.value)))
        };
        if root.get("workspace").is_some()
            && (lists_us("workspace.members") || !lists_us("workspace.exclude"))
        {
            return Ok(Some((root, parent.to_owned())));
        }
    }
    Ok(None)
}
