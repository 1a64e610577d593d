//! Holding a unit that has just been built to its plan.

use std::collections::BTreeSet;
use std::path::Path;

use super::explain::reason;
use super::{Expectation, Ptxas, Verifier};
use crate::arch::{FileFacts, Image, ImageKind, Linkage, describe_gpu};
use crate::compile::{self, Cache, SHRINK};
use crate::coverage::{
    ContainerInfo, Deployment, Judgement, Owner, Program, is_unproven_ptx, load,
};
use crate::error::{Code, Error, Result, listed};
use crate::hash::fingerprint;
use crate::plan::{Targets, UnitPlan};
use crate::read::{Binary, Container};
use crate::record::ContainerRecord;
use crate::sys::{Pool, files};
use crate::toolkit::Compiler;

/// Code and data beyond 2 GiB are out of reach of the relocations that compilers use by default.
const NEAR_THE_LINK_LIMIT: usize = 1_800 << 20;

pub(crate) struct UnitVerifier<'a> {
    /// What assembles PTX that has no SASS, with the cache and a folder for its files. Prebuilt files
    /// need none: their PTX was assembled when they were made.
    pub ptxas: Option<(&'a Compiler, &'a Cache, &'a Path)>,
    pub pool: &'a Pool,
    /// What the plan serves, and the built code must therefore serve too.
    pub deployments: &'a [Deployment],
    /// The advice for a missing image.
    pub fix: &'a str,
}

/// Where a container came from.
#[derive(Default)]
pub(crate) struct ContainerSource {
    pub name: String,
    pub facts: FileFacts,
}

pub(crate) struct VerifiedUnit {
    pub program: Program,
    pub containers: Vec<ContainerRecord>,
    pub warnings: Vec<String>,
}

impl UnitVerifier<'_> {
    /// Fails unless every container has every planned image and serves every deployment. There is
    /// one of `sources` for each of the binary's `containers`.
    pub fn verify(
        &self,
        unit: &UnitPlan,
        binary: &Binary,
        containers: &[Container<'_>],
        sources: &[ContainerSource],
    ) -> Result<VerifiedUnit> {
        let owner = Owner { scopes: vec![unit.scope.clone()], ..Owner::default() };
        let expected = Expectation {
            deployments: self.deployments.to_vec(),
            owners: sources
                .iter()
                .map(|it| Some((format!("`{}`", it.name), owner.clone())))
                .collect(),
            facts: sources.iter().map(|it| it.facts.clone()).collect(),
            has_own_inputs: true,
            ..Expectation::default()
        };
        let verifier = Verifier { pool: self.pool, opens_every_image: true, assemble: None };
        let verified = verifier.verify(binary, containers, &expected)?;
        let program = verified.program;
        self.assemble_unproven_ptx(unit, containers, &program)?;
        let mut warnings = Vec::from_iter(self.check_images(unit, &program)?);
        for (judgement, _) in &verified.results {
            check_deployment(&unit.name, &program, judgement)
                .map_err(|error| error.help(self.fix))?;
        }
        if containers.iter().map(|container| container.bytes.len()).sum::<usize>()
            > NEAR_THE_LINK_LIMIT
        {
            warnings
                .push(format!("the device code of `{}` is very large, and {SHRINK}", unit.name));
        }

        let mut records = Vec::new();
        for ((container, info), source) in containers.iter().zip(&program.containers).zip(sources) {
            if !info.is_stub || info.linkage == Linkage::DeviceLink {
                let (id, source) = (fingerprint(container.bytes), source.name.clone());
                records.push(ContainerRecord {
                    id,
                    source,
                    linkage: info.linkage,
                    images: info.images.clone(),
                });
            }
        }
        Ok(VerifiedUnit { program, containers: records, warnings })
    }

    /// nvcc exits 0 however wrong such PTX is, and the driver then fails with error 218.
    fn assemble_unproven_ptx(
        &self,
        unit: &UnitPlan,
        containers: &[Container<'_>],
        program: &Program,
    ) -> Result<()> {
        let mut unproven = Vec::new();
        for (container, info) in containers.iter().zip(&program.containers) {
            for index in
                (0..info.images.len()).filter(|&index| is_unproven_ptx(&info.images, index))
            {
                unproven.extend(
                    info.images[index].kind.arch().map(|arch| (container, &info.name, index, arch)),
                );
            }
        }
        let Some((compiler, cache, scratch)) = self.ptxas.filter(|_| !unproven.is_empty()) else {
            return Ok(());
        };
        let program = compiler.layout.ptxas.clone();
        let cache = compile::program_digest(cache, &program).map(|digest| (cache, digest));
        let ptxas = Ptxas { env: &compiler.env, program, scratch, cache };
        self.pool.map(&unproven, |&(container, source, index, arch)| {
            let Some(rejection) = ptxas.assemble(container, index, arch)? else { return Ok(()) };
            let what = format!("ptxas rejects the PTX of {source} for compute_{arch}");
            let error = Error::new(Code::PtxInvalid, what)
                .output(&compile::quote(&rejection.output))
                .note("nvcc embeds such PTX without a word, and the driver then refuses it with error 218")
                .command(&rejection.command);
            Err(compile::advise(error, &unit.name, &[arch], &[], &rejection.output))
        })?;
        files::remove(scratch)
    }

    /// Fails on a missing image. Returns a warning if there are images that the plan does not have.
    fn check_images(&self, unit: &UnitPlan, program: &Program) -> Result<Option<String>> {
        let name = &unit.name;
        let with_code = || program.containers.iter().filter(|container| !container.is_stub);
        if with_code().all(|container| container.linkage == Linkage::DeviceLink) {
            return Err(Error::new(Code::CoverageGap, format!("`{name}` holds no device code"))
                .note("none of its files defines a kernel or a device variable")
                .help("check `sources`, any `#if` around the kernels, and that templates are instantiated"));
        }
        let mut extra = BTreeSet::new();
        for ContainerInfo { name: source, linkage, images, .. } in with_code() {
            extra.extend(
                images
                    .iter()
                    .map(|image| image.kind)
                    .filter(|kind| !is_planned(*kind, &unit.targets)),
            );
            let missing = missing_from(images, &unit.targets, *linkage == Linkage::DeviceLink);
            if missing.is_empty() {
                continue;
            }
            let gpus = self.deployments.iter().map(|deployment| deployment.gpu);
            let is_lost =
                |gpu| unit.scope.includes(gpu) && !load(images, Deployment::new(gpu, None)).runs();
            let lost: BTreeSet<_> = gpus.filter(|&gpu| is_lost(gpu)).collect();
            let mut error =
                Error::new(Code::CoverageGap, format!("{source} in `{name}` lacks {missing}"))
                    .note(format!("it holds {}, and the plan is {}", names(images), unit.targets));
            if !lost.is_empty() {
                let lost = listed(lost.into_iter().map(describe_gpu), "or");
                error = error.note(format!("its kernels would not run on {lost}"));
            }
            return Err(error.help(self.fix));
        }
        Ok((!extra.is_empty()).then(|| {
            let extra = listed(extra, "and");
            format!("`{name}` holds extra images that the plan does not have: {extra}; look in NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS")
        }))
    }
}

/// The planned images can all be there and still fail: an unplanned one can win the driver's choice,
/// and a flag can store them in a way that needs a newer driver.
fn check_deployment(unit: &str, program: &Program, judgement: &Judgement) -> Result<()> {
    let Some(fault) = &judgement.fault else { return Ok(()) };
    let ContainerInfo { name: source, images, .. } = &program.containers[fault.container];
    let gpu = describe_gpu(judgement.deployment.gpu);
    Err(match (fault.cause.newer_driver(), judgement.deployment.driver) {
        (Some((image, needs)), Some(driver)) => {
            let what =
                format!("a CUDA {driver} driver cannot run {source} in `{unit}` on GPU {gpu}");
            Error::new(Code::DriverTooOld, what)
                .note(format!("as it was built, its {image} needs a CUDA {needs} driver"))
                .help("remove any flag that compresses or groups images, such as `--compress-mode` or `--concat`")
        }
        _ => Error::new(
            Code::CoverageGap,
            format!("{source} in `{unit}` is not known to run on GPU {gpu}"),
        )
        .note(reason(&fault.cause, "it"))
        .note(format!("it holds {}", names(images))),
    })
}

fn missing_from(images: &[Image], planned: &Targets, is_device_link: bool) -> Targets {
    let mut missing = planned.clone();
    if is_device_link {
        missing.ptx.clear();
    }
    for image in images {
        match image.kind {
            ImageKind::Sass(arch) => missing.sass.remove(&arch),
            ImageKind::Ptx(arch, _) => missing.ptx.remove(&arch),
            _ => false,
        };
    }
    missing
}

fn is_planned(kind: ImageKind, planned: &Targets) -> bool {
    match kind {
        ImageKind::Sass(arch) => planned.sass.contains(&arch),
        ImageKind::Ptx(arch, _) => planned.ptx.contains(&arch),
        _ => false,
    }
}

fn names(images: &[Image]) -> String {
    let kinds: BTreeSet<_> = images.iter().map(|image| image.kind).collect();
    if kinds.is_empty() {
        return "no image".to_owned();
    }
    kinds.iter().map(ImageKind::to_string).collect::<Vec<_>>().join(" ")
}
