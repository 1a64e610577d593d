//! How a file runs on every GPU that exists, for `inspect` and `diff`.

use std::collections::{BTreeSet, HashMap};

use crate::arch::{Capability, Linkage};
use crate::coverage::Deployment;
use crate::error::Result;
use crate::read::{Binary, Container, LARGEST_STUB};
use crate::sys::Pool;
use crate::verify::{Expectation, Verified, Verifier};

/// The known GPUs. Thor appears only under the capability that it has had since CUDA 13.
pub(super) fn gpus() -> impl Iterator<Item = Capability> {
    Capability::known().filter(|&gpu| gpu != Capability::THOR_BEFORE_13)
}

/// Judges a binary on each of `gpus`, and assumes a driver that is new enough.
pub(super) fn verify(
    binary: &Binary,
    containers: &[Container<'_>],
    gpus: &BTreeSet<Capability>,
    opens_every_image: bool,
) -> Result<Verified> {
    let deployments = gpus.iter().map(|&gpu| Deployment::new(gpu, None)).collect();
    let verifier = Verifier { pool: &Pool::for_reading(), opens_every_image, assemble: None };
    verifier.verify(
        binary,
        containers,
        &Expectation { deployments, is_overview: true, ..Expectation::default() },
    )
}

/// Picks one container from each group whose headers list the same images: the smallest that is too
/// large to be a stub, or else the largest. The containers of a group fit the same GPUs, so only a
/// small part of a large file has to be decompressed.
pub(super) fn sample<'a>(containers: &[Container<'a>]) -> Vec<Container<'a>> {
    let headers = |container: &Container<'_>| {
        let images = container.images().into_iter();
        let images = images.map(|image| (image.kind, image.storage as u8, image.grouped));
        (container.registered, images.collect::<Vec<_>>())
    };
    let is_plain = |it: &Container<'_>| it.linkage == Linkage::Whole && !it.is_bare();
    let cost = |container: &Container<'_>| {
        let size = container.sizes().iter().map(|it| it.uncompressed).max().unwrap_or(0);
        (size <= LARGEST_STUB, size.abs_diff(LARGEST_STUB))
    };
    let mut chosen = HashMap::<_, &Container<'_>>::new();
    for container in containers.iter().filter(|it| is_plain(it)) {
        let so_far = chosen.entry(headers(container)).or_insert(container);
        if cost(container) < cost(so_far) {
            *so_far = container;
        }
    }
    let kept = |it: &&Container<'a>| !is_plain(it) || std::ptr::eq(chosen[&headers(it)], *it);
    containers.iter().filter(kept).cloned().collect()
}

/// "7.5 to 9.0, 12.0": neighbours among the known GPUs are joined.
pub(super) fn ranges(chosen: &BTreeSet<Capability>) -> String {
    let mut ranges: Vec<(Capability, Capability)> = Vec::new();
    for &gpu in chosen {
        let has_gap = |last| gpus().any(|it| last < it && it < gpu);
        match ranges.last_mut() {
            Some((_, last)) if !has_gap(*last) => *last = gpu,
            _ => ranges.push((gpu, gpu)),
        }
    }
    let range = |(first, last): (Capability, Capability)| match first == last {
        true => first.to_string(),
        false => format!("{first} to {last}"),
    };
    ranges.into_iter().map(range).collect::<Vec<_>>().join(", ")
}
