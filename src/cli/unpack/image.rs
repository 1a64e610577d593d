//! The manifests of container images, as `docker save` and OCI archives hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use super::setup::RunConfig;
use super::spool::Window;
use super::tars::normal;
use super::{LARGEST_LIST, read_up_to, unreadable};
use crate::error::Result;

/// Docker allows 127 layers in an image.
const MOST_LAYERS: usize = 4096;

pub(super) struct ContainerImage<L> {
    pub name: String,
    /// The lowest first.
    pub layers: Vec<L>,
    pub config: RunConfig,
}

/// The members of a tar or a folder that may belong to an image, by name.
pub(super) type Parts<'a> = BTreeMap<String, Window<'a>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: Option<String>,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// An index has `manifests`, and an image has `layers`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OciManifest {
    manifests: Vec<Descriptor>,
    layers: Vec<Descriptor>,
    config: Option<Descriptor>,
}

#[derive(Deserialize)]
struct ImageConfig {
    config: RunConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: String,
    #[serde(default)]
    media_type: String,
}

impl Descriptor {
    fn blob(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

pub(super) fn may_be_part(name: &str) -> bool {
    matches!(name, "oci-layout" | "repositories")
        || (name.ends_with(".json") && !name.contains('/'))
        || name.starts_with("blobs/")
        || (name.contains(".tar") && name.matches('/').count() <= 1)
}

/// The name and the path of each file that may belong to an image, if a folder is a saved image.
pub(in crate::cli) fn image_files(folder: &Path) -> Vec<(String, PathBuf)> {
    let manifest = folder.join("manifest.json");
    let lists_layers = |file| {
        serde_json::from_reader(BufReader::new(file))
            .is_ok_and(|it: Vec<DockerManifest>| !it.is_empty())
    };
    let is_dockers = manifest.is_file() && File::open(manifest).is_ok_and(lists_layers);
    if !is_dockers && !folder.join("oci-layout").is_file() {
        return Vec::new();
    }
    let mut files = Vec::new();
    // The deepest part is `blobs/sha256/DIGEST`. The caller's own search reports what cannot be listed.
    for entry in WalkDir::new(folder).follow_links(true).max_depth(3).into_iter().flatten() {
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        let name = name.to_string_lossy().replace('\\', "/");
        if entry.file_type().is_file() && may_be_part(&name) {
            files.push((name, entry.into_path()));
        }
    }
    files
}

/// The images in a tar, if it is a saved image. Their layers are taken out of `parts`. `links` has
/// the name and the target of each link: Docker saves a repeated layer as one.
pub(super) fn images<'a>(
    path: &str,
    parts: &mut Parts<'a>,
    links: &[(String, String)],
) -> Result<Vec<ContainerImage<Window<'a>>>> {
    let named = match json::<Vec<DockerManifest>>(path, parts, "manifest.json") {
        Some(Ok(manifests)) if !manifests.is_empty() => {
            manifests.into_iter().enumerate().map(|it| docker(path, parts, it)).collect()
        }
        _ if parts.contains_key("oci-layout") => oci(path, parts)?,
        Some(Err(error)) if parts.contains_key("repositories") => return Err(error),
        _ => Vec::new(),
    };
    if named.iter().map(|image| image.layers.len()).sum::<usize>() > MOST_LAYERS {
        return Err(unreadable(path, &format_args!("it has more than {MOST_LAYERS} layers")));
    }
    let (mut images, mut used) = (Vec::new(), Vec::new());
    for ContainerImage { name, layers: names, config } in named {
        let mut layers = Vec::new();
        for layer in names {
            let layer = links.iter().find(|link| link.0 == layer).map_or(layer, |it| it.1.clone());
            let missing = || unreadable(path, &format_args!("the layer `{layer}` is missing"));
            layers.push(*parts.get(&layer).ok_or_else(missing)?);
            used.push(layer);
        }
        images.push(ContainerImage { name, layers, config });
    }
    for layer in used {
        parts.remove(&layer);
    }
    Ok(images)
}

fn docker(
    path: &str,
    parts: &Parts<'_>,
    (index, manifest): (usize, DockerManifest),
) -> ContainerImage<String> {
    let tag = manifest.repo_tags.into_iter().flatten().next();
    let layers = manifest.layers.iter().map(|layer| normal(layer)).collect();
    let config = run_config(path, parts, manifest.config);
    ContainerImage { name: tag.unwrap_or_else(|| index.to_string()), layers, config }
}

/// An image's files can be judged without its configuration, so one that cannot be read counts as empty.
fn run_config(path: &str, parts: &Parts<'_>, name: Option<String>) -> RunConfig {
    let read = name.and_then(|name| json::<ImageConfig>(path, parts, &normal(&name))?.ok());
    read.map(|image| image.config).unwrap_or_default()
}

/// An index lists every platform, but an archive need hold only some.
fn oci(path: &str, parts: &Parts<'_>) -> Result<Vec<ContainerImage<String>>> {
    let (mut images, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending = vec!["index.json".to_owned()];
    while let Some(name) = pending.pop() {
        let Some(manifest) = json::<OciManifest>(path, parts, &name).transpose()? else { continue };
        let listed = manifest.manifests.iter().rev().map(Descriptor::blob);
        pending.extend(listed.filter(|blob| seen.insert(blob.clone())));
        // Signatures and attestations are stored as layers too.
        let files = manifest.layers.iter().filter(|layer| !layer.media_type.ends_with("json"));
        let layers: Vec<String> = files.map(Descriptor::blob).collect();
        if !layers.is_empty() {
            let name = super::base_name(&name).chars().take(12).collect();
            let config = run_config(path, parts, manifest.config.as_ref().map(Descriptor::blob));
            images.push(ContainerImage { name, layers, config });
        }
    }
    if images.is_empty() {
        return Err(unreadable(path, &"its index leads to no image"));
    }
    Ok(images)
}

fn json<T: DeserializeOwned>(path: &str, parts: &Parts<'_>, name: &str) -> Option<Result<T>> {
    let mut part = *parts.get(name)?;
    let invalid = |cause| unreadable(path, &format_args!("`{name}` is invalid: {cause}"));
    let bytes = read_up_to(path, &mut part, LARGEST_LIST);
    Some(bytes.and_then(|bytes| serde_json::from_slice(&bytes).map_err(invalid)))
}
