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
use crate::read::SNIFF_LEN;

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
    /// The layers, from the lowest up.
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

#[derive(Deserialize, PartialEq)]
struct Platform {
    architecture: Option<String>,
    os: Option<String>,
    variant: Option<String>,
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

    /// Whether the blob's media type is one of these, or is not given.
    fn is(&self, media_types: &[&str]) -> bool {
        self.media_type.is_empty() || media_types.contains(&self.media_type.as_str())
    }

    /// Whether a blob that an image lists among its layers is a document, such as an SBOM or a signature.
    /// Any other blob may hold the container's files.
    fn is_document(&self, parts: &Parts<'_>) -> bool {
        let says = |words: &[&str]| {
            self.media_type.split(['.', '+', '-', '/']).any(|word| words.contains(&word))
        };
        let is_text = |mut part| {
            read_up_to("", &mut part, SNIFF_LEN as u64)
                .is_ok_and(|start| !start.is_empty() && !start.contains(&0))
        };
        !self.media_type.is_empty()
            && !says(&["tar"])
            && (says(&["json", "text", "xml"])
                || parts.get(&self.blob()).copied().is_some_and(is_text))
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
        named.extend(oci(path, parts, !named.is_empty())?);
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

/// The images that the index leads to. Any other blob, such as a signature or an SBOM, stays in `parts`
/// and is read by its contents. `has_docker_images` says that manifest.json lists images, in which case
/// Docker loads the archive even if the index is invalid.
fn oci(
    path: &str,
    parts: &Parts<'_>,
    has_docker_images: bool,
) -> Result<Vec<ContainerImage<String>>> {
    let (mut complete, mut incomplete, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let (mut pending, mut has_artifact) = (vec!["index.json".to_owned()], false);
    let is_held = |blob: &Descriptor| parts.contains_key(&blob.blob());
    while let Some(name) = pending.pop() {
        let manifest = match json::<OciManifest>(path, parts, &name) {
            Some(Ok(manifest)) => manifest,
            Some(Err(error)) if !has_docker_images => return Err(error),
            _ => continue,
        };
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
            } else if is_image && !layer.is_document(parts) {
                layers.push(blob);
            } else {
                has_artifact |= is_held(layer);
            }
        }
        if layers.is_empty() {
            continue;
        }
        let config = manifest.config.as_ref().map(Descriptor::blob);
        let lacks_config = manifest.config.is_some_and(|config| !is_held(&config));
        let platform = config.as_ref().and_then(|name| json::<Platform>(path, parts, name)?.ok());
        let name = super::base_name(&name).chars().take(12).collect();
        let image = ContainerImage { name, layers, config: run_config(path, parts, config) };
        if image.layers.iter().all(|layer| parts.contains_key(layer)) {
            complete.push((image, platform));
        } else {
            incomplete.push((image, platform, lacks_config));
        }
    }
    let has_image = has_docker_images || !complete.is_empty();
    if !has_image && incomplete.is_empty() && !has_artifact {
        return Err(unreadable(path, &"its index leads to no image"));
    }
    // An archive need hold only some platforms. Of the others, containerd saves the manifest and perhaps
    // the configuration. Any other incomplete image is kept, and the caller names its missing layer.
    let used = BTreeSet::from_iter(complete.iter().flat_map(|(image, _)| &image.layers));
    incomplete.retain(|(image, platform, lacks_config)| {
        let has_own_layer =
            image.layers.iter().any(|it| parts.contains_key(it) && !used.contains(it));
        let is_other_platform = complete.iter().all(|(_, saved)| saved != platform);
        let was_not_saved = *lacks_config || (is_other_platform && !has_own_layer);
        !(has_image && was_not_saved)
    });
    let incomplete = incomplete.into_iter().map(|(image, ..)| image);
    Ok(complete.into_iter().map(|(image, _)| image).chain(incomplete).collect())
}

fn json<T: DeserializeOwned>(path: &str, parts: &Parts<'_>, name: &str) -> Option<Result<T>> {
    let mut part = *parts.get(name)?;
    let invalid = |cause| unreadable(path, &format_args!("`{name}` is invalid: {cause}"));
    let bytes = read_up_to(path, &mut part, LARGEST_LIST);
    Some(bytes.and_then(|bytes| serde_json::from_slice(&bytes).map_err(invalid)))
}
