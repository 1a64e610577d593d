//! Reading as much of each container as the verdicts depend on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::binary::Binary;
use super::piece::Piece;
use crate::arch::{Capability, CudaVersion, Image, ImageKind};
use crate::coverage::{BLIND_TO_GROUPS, Part, Query, Verdict, judge};
use crate::error::Result;
use crate::read::{Container, Linkage};

/// Each thread holds one decompressed image, so this bounds memory too.
const MOST_THREADS: usize = 4;

/// A GPU, and the driver if it is known.
pub(crate) type Target = crate::plan::Check;

/// A container, without its bytes.
#[derive(Clone, Debug)]
pub(crate) struct Examined {
    /// How a message names it, unless a build record knows better.
    pub place: String,
    /// If the CUDA runtime loads it: the oldest driver that starts the runtime which its toolkit
    /// comes with, and the image that shows this.
    pub runtime: Option<(CudaVersion, ImageKind)>,
    pub is_stub: bool,
    pub part: Part,
}

#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// In the order of the containers that were read.
    pub containers: Vec<Examined>,
    pub(super) pieces: Vec<Piece>,
}

impl Survey {
    /// Good for `targets` only, unless `open_all` has every image decompressed and checked.
    pub fn of(
        binary: &Binary,
        found: &[Container<'_>],
        targets: &[Target],
        open_all: bool,
    ) -> Result<Self> {
        let containers = in_parallel(found, |container| {
            let examined = examine(container, targets, open_all);
            binary.release(container);
            examined.map_err(|error| binary.blame(error))
        })?;
        Ok(Survey { containers, pieces: Piece::all(found) })
    }

    pub fn has_code(&self) -> bool {
        self.containers.iter().any(|container| !container.is_stub)
    }
}

impl Examined {
    pub fn judge(&self, gpu: Capability, driver: Option<CudaVersion>) -> Verdict {
        judge(&self.part.images, Query::new(gpu, driver))
    }
}

fn examine(container: &Container<'_>, targets: &[Target], open_all: bool) -> Result<Examined> {
    let mut images = container.images();
    let is_device_link = container.linkage == Linkage::DeviceLink;
    // With no image at all, something has taken the code away. Only a link of PTX is made that way.
    let is_stub = (is_device_link || !images.is_empty()) && container.is_empty()?;
    let mut is_read = vec![open_all; images.len()];
    if open_all {
        for (index, image) in images.iter_mut().enumerate() {
            *image = container.open(index)?.image;
        }
    }
    let matters = !is_stub || container.linkage != Linkage::Whole;
    for target in targets.iter().filter(|_| matters) {
        // The choice differs between drivers that read groups and drivers that do not.
        for driver in [None, target.driver.map(|_| BLIND_TO_GROUPS)] {
            let chosen = judge(&images, Query::new(target.gpu, driver)).image();
            let Some(index) = chosen.filter(|&index| !is_read[index]) else { continue };
            is_read[index] = true;
            images[index] = container.glance(index)?;
        }
    }
    let place = match (&container.member, container.offset) {
        (Some(member), _) => format!("`{member}`"),
        (None, 0) => "the file".to_owned(),
        (None, offset) => format!("the container at {offset:#x}"),
    };
    let runtime = if container.registered { runtime(container, &images)? } else { None };
    Ok(Examined { place, runtime, is_stub, part: Part { is_device_link, images } })
}

/// Asks an image that has been read already, if there is one.
fn runtime(
    container: &Container<'_>,
    images: &[Image],
) -> Result<Option<(CudaVersion, ImageKind)>> {
    let known = |image: &Image| match image.kind {
        ImageKind::Ptx(_, isa) => Some((isa.first_driver(), image.kind)),
        _ => Some((image.toolkit?, image.kind)),
    };
    let first_sass = images.iter().position(|image| matches!(image.kind, ImageKind::Sass(_)));
    let made_by = match (images.iter().filter_map(known).max(), first_sass) {
        (None, Some(index)) => container.toolkit(index)?.map(|it| (it, images[index].kind)),
        (made_by, _) => made_by,
    };
    Ok(made_by.map(|(toolkit, image)| (CudaVersion::new(toolkit.major, 0), image)))
}

/// The results in order, or the error of the first item that has one.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            let result = work(item);
            if result.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            done.push((index, result));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let mut slots: Vec<Option<Result<R>>> = items.iter().map(|_| None).collect();
    thread::scope(|scope| {
        // This thread works too, so one that cannot be started only costs time.
        let others: Vec<_> = (1..threads.min(MOST_THREADS).min(items.len()))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns).ok())
            .collect();
        let mut done = take_turns();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done.into_iter().for_each(|(index, result)| slots[index] = Some(result));
    });
    // Only items after a failed one are left undone.
    slots.into_iter().flatten().collect()
}
