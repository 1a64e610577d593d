//! Reading what was built, and holding it to the plan.

use std::path::PathBuf;

use super::session::Session;
use super::toolchain::programs;
use super::{assemble, directives, files};
use crate::error::{Origin, Result};
use crate::plan::{Check, UnitPlan};
use crate::read::{self, Container};
use crate::record::ContainerRecord;
use crate::verify;

/// Code and data beyond 2 GiB are out of reach of the relocations that compilers use by default.
const NEAR_THE_LINK_LIMIT: usize = 1_800 << 20;

pub(super) const SHRINK: &str = "a binary cannot link with 2 GiB of it: list fewer archs, or add `-Xfatbin=-compress-all` to `flags`";

/// A file of a unit, in memory.
pub(super) struct Built {
    /// Where it will be, once it has passed.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

/// What the containers of each file hold. `source_of` names a container for messages.
pub(super) fn inspect(
    session: &Session,
    unit: &UnitPlan,
    built: &[Built],
    source_of: impl Fn(usize, &Container<'_>) -> String,
) -> Result<Vec<Vec<ContainerRecord>>> {
    let mut containers = Vec::new();
    for (index, file) in built.iter().enumerate() {
        let found = read::containers(&file.bytes)
            .map_err(|error| error.at(&Origin::File(file.path.clone())))?;
        containers.extend(
            found.into_iter().map(|container| (index, source_of(index, &container), container)),
        );
    }
    if containers.iter().map(|(.., container)| container.bytes.len()).sum::<usize>()
        > NEAR_THE_LINK_LIMIT
    {
        directives::warn(&format!(
            "the device code of `{}` is very large, and {SHRINK}",
            unit.name
        ));
    }
    let described = session
        .jobs
        .map(&containers, |(_, source, container)| verify::describe(container, source))?;

    let scratch = session.cargo.work_dir(".ptx");
    files::fresh_dir(&scratch)?;
    let unproven =
        containers.iter().flat_map(|(_, source, container)| assemble::unproven(container, source));
    let unproven: Vec<_> = unproven.enumerate().collect();
    let ptxas = unproven
        .first()
        .and_then(|_| programs::digest(&session.cache, &session.compiler.layout.ptxas));
    session.jobs.map(&unproven, |(number, ptx)| {
        ptx.assemble(session, ptxas, &unit.name, &scratch.join(number.to_string()))
    })?;
    files::remove(&scratch)?;
    session.cache.trim();

    let mut by_file = vec![Vec::new(); built.len()];
    containers
        .iter()
        .zip(described)
        .for_each(|((index, ..), record)| by_file[*index].extend(record));
    Ok(by_file)
}

/// Fails on any gap, and warns of images that nobody asked for.
pub(super) fn hold_to_plan(
    unit: &UnitPlan,
    found: &[ContainerRecord],
    checks: &[Check],
    fix: &str,
) -> Result<()> {
    verify::check_images(unit, found, checks, fix)
        .map(|extra| extra.iter().for_each(|warning| directives::warn(warning)))
}
