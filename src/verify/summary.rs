//! Reading as much of each container as the verdicts depend on.

use std::collections::BTreeSet;

use super::{Expectation, Verifier, nvidia};
use crate::arch::{CudaVersion, Image, ImageKind, LinkInputs, Linkage};
use crate::coverage::{
    BLIND_TO_GROUPS, ContainerInfo, Deployment, Program, load, may_hide_large_parameters,
    source_name,
};
use crate::error::Result;
use crate::read::{Binary, Container, Definition, device_links};

/// Reads a file's containers into a program. Unless every image is opened, the program can be
/// judged only for the expected deployments.
pub(super) fn program(
    verifier: &Verifier<'_>,
    binary: &Binary,
    containers: &[Container<'_>],
    expected: &Expectation,
) -> Result<Program> {
    // Finding large parameters means decompressing every chosen image. NVIDIA's libraries run on every
    // driver of their major version, and `inspect` is meant to be quick.
    let seeks_large_parameters = !expected.is_overview && nvidia::whole_library(binary).is_none();
    let mut summaries = verifier.pool.map(containers, |container| {
        let summary = summarise(
            container,
            &expected.deployments,
            verifier.opens_every_image,
            seeks_large_parameters,
        );
        binary.release(container);
        summary.map_err(|error| binary.locate(error))
    })?;
    for (summary, owner) in summaries.iter_mut().zip(&expected.owners) {
        if let Some((name, owner)) = owner {
            (summary.name, summary.owner) = (name.clone(), Some(owner.clone()));
        }
    }
    for (index, summary) in summaries.iter_mut().enumerate() {
        let mut facts = expected.facts.get(index).cloned().unwrap_or_default();
        // Where nothing else is known, SASS is taken to be made from the PTX for the same arch.
        for ptx in summary.images.iter().filter(|image| image.kernels.is_some()) {
            match ptx.kind {
                ImageKind::Ptx(arch, _) if !facts.idle_kernels.contains_key(&arch) => {
                    facts.note_bodies(arch, ptx)
                }
                _ => {}
            }
        }
        for image in &mut summary.images {
            facts.complete(image);
        }
    }
    let mut links = device_links(containers);
    for link in links.iter_mut().filter(|_| expected.has_own_inputs) {
        if let LinkInputs::Incomplete(own) = &link.inputs {
            link.inputs = LinkInputs::All(own.clone());
        }
    }
    let mut program = Program::new(summaries, links);
    for at in program.links_in_doubt().into_iter().filter(|_| !verifier.opens_every_image) {
        for (index, image) in program.containers[at].images.iter_mut().enumerate() {
            *image = containers[at].open(index).map_err(|error| binary.locate(error))?.image;
        }
    }
    if !expected.has_own_inputs {
        nvidia::mark(binary, containers, &mut program).map_err(|error| binary.locate(error))?;
    }
    Ok(program)
}

/// If only its offset identifies a container, renames it after its kernels.
pub(super) fn name_by_kernels(
    container: &Container<'_>,
    summary: &mut ContainerInfo,
) -> Result<()> {
    if summary.name != name_by_offset(container) || summary.images.is_empty() {
        return Ok(());
    }
    let names: BTreeSet<String> = container.open(0)?.image.symbols().map(source_name).collect();
    let Some(first) = names.iter().min_by_key(|name| name.len()) else { return Ok(()) };
    summary.name = match names.len() {
        1 => format!("the container of `{first}`"),
        2 => format!("the container of `{first}` and 1 other kernel"),
        count => format!("the container of `{first}` and {} other kernels", count - 1),
    };
    Ok(())
}

fn name_by_offset(container: &Container<'_>) -> String {
    format!("the container at {:#x}", container.offset)
}

fn summarise(
    container: &Container<'_>,
    deployments: &[Deployment],
    open_all: bool,
    seeks_large_parameters: bool,
) -> Result<ContainerInfo> {
    let name = match (&container.member, container.offset) {
        (Some(member), _) => format!("`{member}`"),
        (None, 0) => "the file".to_owned(),
        (None, _) => name_by_offset(container),
    };
    let mut images = container.images();
    // Always open a bare image, because its kernels show which other bare images can replace it.
    let open_all = open_all || container.is_bare();
    let mut definition = if open_all { Definition::Nothing } else { container.definition()? };
    for (index, image) in images.iter_mut().enumerate().filter(|_| open_all) {
        let contents = container.open(index)?;
        definition = definition.max(contents.definition());
        *image = contents.image;
    }
    let is_empty = definition == Definition::Nothing || container.is_linker_input();
    let mut summary = ContainerInfo::new(name, container.linkage, images, is_empty);
    summary.has_kernels = definition != Definition::Variables;
    if !open_all && (!summary.is_stub || container.linkage != Linkage::Whole) {
        glance_at_chosen(container, &mut summary.images, deployments, seeks_large_parameters)?;
    }
    if container.registered {
        summary.runtime = toolkit(container, &summary.images)?;
    }
    Ok(summary)
}

/// Reads the start of each image that a deployment would choose.
fn glance_at_chosen(
    container: &Container<'_>,
    images: &mut [Image],
    deployments: &[Deployment],
    seeks_large_parameters: bool,
) -> Result<()> {
    let mut is_read = vec![false; images.len()];
    for deployment in deployments {
        // The choice differs between drivers that read groups and drivers that do not.
        for driver in [None, deployment.driver.map(|_| BLIND_TO_GROUPS)] {
            let chosen = load(images, Deployment { driver, ..*deployment }).image();
            let Some(index) = chosen.filter(|&index| !is_read[index]) else { continue };
            is_read[index] = true;
            images[index] = container.glance(index)?;
            if seeks_large_parameters && may_hide_large_parameters(&images[index]) {
                images[index].large_parameters = container.open(index)?.image.large_parameters;
            }
        }
    }
    Ok(())
}

/// The toolkit that wrote a container, from an image that has been read already if there is one.
fn toolkit(
    container: &Container<'_>,
    images: &[Image],
) -> Result<Option<(CudaVersion, ImageKind)>> {
    let known = |image: &Image| Some((image.written_by()?, image.kind));
    let first_sass = images.iter().position(|image| matches!(image.kind, ImageKind::Sass(_)));
    Ok(match (images.iter().filter_map(known).max(), first_sass) {
        (None, Some(index)) => container.toolkit(index)?.map(|it| (it, images[index].kind)),
        (newest, _) => newest,
    })
}
