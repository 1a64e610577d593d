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

const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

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
#[derive(Deserialize)]
struct OciManifest {
    manifests: Option<Vec<Descriptor>>,
    layers: Option<Vec<Descriptor>>,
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
    #[serde(default)]
    size: u64,
}

impl Descriptor {
    fn blob(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }

    /// Whether its media type is one of these, or is not given.
    fn is(&self, media_types: &[&str]) -> bool {
        self.media_type.is_empty() || media_types.contains(&self.media_type.as_str())
    }

    fn is_tar(&self) -> bool {
        self.media_type.is_empty()
            || self.media_type.split(['.', '+', '-', '/']).any(|it| it == "tar")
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
/// the target of each link: Docker saves a repeated layer as one.
pub(super) fn images<'a>(
    path: &str,
    parts: &mut Parts<'a>,
    links: &BTreeMap<String, String>,
) -> Result<Vec<ContainerImage<Window<'a>>>> {
    let is_oci = parts.contains_key("oci-layout");
    let mut named = match json::<Vec<DockerManifest>>(path, parts, "manifest.json") {
        Some(Ok(all)) => all.into_iter().enumerate().map(|it| docker(path, parts, it)).collect(),
        Some(Err(error)) if !is_oci && parts.contains_key("repositories") => return Err(error),
        _ => Vec::new(),
    };
    if is_oci {
        // containerd lists one platform of an image in manifest.json, and all of them in the index.
        match oci(path, parts) {
            Ok(all) => named.extend(all),
            Err(error) if named.is_empty() => return Err(error),
            // Docker loads such an archive. The layers that manifest.json leaves out are read alone.
            Err(_) => {}
        }
    }
    let (mut images, mut used, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for ContainerImage { name, layers: mut names, config } in named {
        let mut layers = Vec::new();
        for layer in &mut names {
            if let Some(target) = links.get(layer) {
                layer.clone_from(target);
            }
            let missing = || unreadable(path, &format_args!("the layer `{layer}` is missing"));
            layers.push(*parts.get(layer).ok_or_else(missing)?);
        }
        if seen.insert((names.clone(), config.clone())) {
            used.extend(names);
            images.push(ContainerImage { name, layers, config });
        }
        if used.len() > MOST_LAYERS {
            return Err(unreadable(path, &format_args!("it has more than {MOST_LAYERS} layers")));
        }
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

/// The images that the index leads to. What else it lists, such as a signature, an SBOM or a blob of
/// an unknown media type, stays in `parts` and is read by its contents.
fn oci(path: &str, parts: &Parts<'_>) -> Result<Vec<ContainerImage<String>>> {
    let (mut images, mut absent, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let (mut pending, mut has_artifact) = (vec!["index.json".to_owned()], false);
    let is_held = |blob: &Descriptor| parts.contains_key(&blob.blob());
    while let Some(name) = pending.pop() {
        let Some(manifest) = json::<OciManifest>(path, parts, &name).transpose()? else { continue };
        for entry in manifest.manifests.iter().flatten().rev() {
            if !entry.is(&MANIFEST_TYPES) {
                has_artifact |= is_held(entry);
            } else if seen.insert(entry.blob()) {
                pending.push(entry.blob());
            }
        }
        let is_image = manifest.config.as_ref().is_none_or(|config| config.is(&CONFIG_TYPES));
        let mut layers = Vec::new();
        for layer in manifest.layers.iter().flatten() {
            let blob = layer.blob();
            // A layer needs no end marker, so only its size shows that it was cut between two files.
            if parts.get(&blob).is_some_and(|part| part.len() < layer.size) {
                return Err(unreadable(path, &format_args!("the layer `{blob}` is truncated")));
            } else if is_image && layer.is_tar() {
                layers.push(blob);
            } else {
                has_artifact |= is_held(layer);
            }
        }
        if layers.is_empty() {
            continue;
        }
        // An archive need hold only some platforms. containerd saves the bare manifests of the others.
        let is_absent = manifest.config.as_ref().is_some_and(|config| !is_held(config))
            && !layers.iter().all(|layer| parts.contains_key(layer));
        let name = super::base_name(&name).chars().take(12).collect();
        let config = run_config(path, parts, manifest.config.as_ref().map(Descriptor::blob));
        let list = if is_absent { &mut absent } else { &mut images };
        list.push(ContainerImage { name, layers, config });
    }
    if images.is_empty() && absent.is_empty() && !has_artifact {
        return Err(unreadable(path, &"its index leads to no image"));
    }
    // If the archive holds no platform, the caller names a layer that is missing.
    Ok(if images.is_empty() { absent } else { images })
}

fn json<T: DeserializeOwned>(path: &str, parts: &Parts<'_>, name: &str) -> Option<Result<T>> {
    let mut part = *parts.get(name)?;
    let invalid = |cause| unreadable(path, &format_args!("`{name}` is invalid: {cause}"));
    let bytes = read_up_to(path, &mut part, LARGEST_LIST);
    Some(bytes.and_then(|bytes| serde_json::from_slice(&bytes).map_err(invalid)))
}
