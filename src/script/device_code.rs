//! A module's `.ptx`, `.cubin` and `.fatbin` sources. The plan does not decide what each holds, so
//! each is judged by what it does hold.

use std::path::Path;

use super::cargo::Cargo;
use super::directives;
use super::outputs::PassedUnit;
use super::tools::Tools;
use super::unit_sources::Chosen;
use crate::arch::{Image, ImageKind, describe_gpu};
use crate::compile::DeviceCode;
use crate::config::is_device_code;
use crate::coverage::{Deployment, Load, load};
use crate::error::{Code, Error, Origin, Result};
use crate::plan::{PackagePlan, PtxPolicy, Targets, UnitPlan};
use crate::read::Binary;
use crate::verify::ContainerSource;

/// Adds them to a module that has only its compiled sources so far, each in its place.
pub(super) fn add(
    passed: &mut PassedUnit,
    Chosen { plan, sources, .. }: &Chosen<'_>,
    flags: &[String],
    cargo: &Cargo,
    package: &PackagePlan,
    deployments: &[Deployment],
    tools: &Tools,
) -> Result<()> {
    let mut todo = Vec::from_iter(sources.iter().enumerate());
    todo.retain(|(_, source)| is_device_code(source));
    let fatbins = tools.pool.map(&todo, |(index, source)| {
        let code = DeviceCode {
            compiler: &tools.compiler,
            cache: &tools.cache,
            source,
            scratch: cargo.work_dir(&plan.name).join(index.to_string()),
            targets: &plan.targets,
            flags,
            keeps_ptx: package.request.ptx != PtxPolicy::None || !plan.targets.ptx.is_empty(),
        };
        code.to_fatbin()
    })?;

    let mut files = Vec::from_iter(passed.binary.contents().map(|bytes| (None, bytes.to_vec())));
    for ((index, source), fatbin) in todo.into_iter().zip(fatbins) {
        let name = source.strip_prefix(&cargo.out_dir).unwrap_or(source).display().to_string();
        let binary = Binary::in_memory(source.clone(), vec![(None, fatbin.clone())]);
        let containers = binary.containers()?;
        let container = containers.first().expect("a fatbin is a container");
        let open = |index| container.open(index).map(|contents| contents.image);
        let images: Vec<Image> = (0..container.images().len()).map(open).collect::<Result<_>>()?;
        let own = UnitPlan { targets: targets_of(&images), ..plan.clone() };
        refuse_gap(source, &images, &own, deployments)?;

        let scratch = cargo.work_dir(".ptx");
        let fix = "make that file again, with SASS for the GPU";
        let names = [ContainerSource { name: name.clone(), ..ContainerSource::default() }];
        let verified = tools.verifier(&scratch, deployments, fix).verify(
            &own,
            &binary,
            &containers,
            &names,
        )?;
        directives::suspect(verified.warnings);
        passed.record.containers.extend(verified.containers);
        passed.sources.insert(index, name);
        files.insert(index, (None, fatbin));
    }
    passed
        .record
        .containers
        .sort_by_key(|it| passed.sources.iter().position(|name| *name == it.source));
    passed.binary = Binary::in_memory(cargo.out_dir.join(&plan.name), files);
    Ok(())
}

pub(super) fn targets_of(images: &[Image]) -> Targets {
    let mut targets = Targets::default();
    for image in images {
        match image.kind {
            ImageKind::Sass(arch) => targets.sass.extend([arch]),
            ImageKind::Ptx(arch, _) => targets.ptx.extend([arch]),
            _ => {}
        }
    }
    targets
}

fn refuse_gap(
    source: &Path,
    images: &[Image],
    own: &UnitPlan,
    deployments: &[Deployment],
) -> Result<()> {
    let is_left_out = |&gpu: &_| {
        own.scope.includes(gpu)
            && matches!(load(images, Deployment::new(gpu, None)), Load::Fails(_))
    };
    let Some(gpu) = deployments.iter().map(|deployment| deployment.gpu).find(is_left_out) else {
        return Ok(());
    };
    let limit = match own.targets.ptx.iter().find(|arch| arch.is_plain()) {
        Some(floor) => format!("`min-arch = \"{floor}\"`"),
        None => "`only`".to_owned(),
    };
    Err(Error::new(
        Code::GpuUncovered,
        format!("`{}` has no code for GPU {}", source.display(), describe_gpu(gpu)),
    )
    .at(&Origin::File(source.to_owned()))
    .note(format!("it gives {}", own.targets))
    .help(format!(
        "generate it for sm_{} too; PTX needs a `.target` no higher than that",
        gpu.number()
    ))
    .help(format!("or exempt that GPU with {limit} on `{}`, or take it out of `archs`", own.name)))
}
