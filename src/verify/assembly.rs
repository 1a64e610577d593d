//! Running ptxas on a unit's PTX, to prove that it assembles and to learn what its kernels need.

use std::collections::BTreeSet;

use super::unit::ReadFile;
use super::{Findings, Provenance, Ptxas, UnitFiles, UnitVerifier};
use crate::arch::{Arch, Capability, ImageKind, Kernel};
use crate::compile;
use crate::coverage::{Choice, ContainerInfo, Deployment, is_unproven_ptx, may_call};
use crate::error::{Code, Error, Result};
use crate::sys::files;

/// One run of ptxas.
struct Task {
    file: usize,
    choice: Choice,
    target: Arch,
    /// The kernels to assemble. An empty set means the whole image.
    symbols: BTreeSet<String>,
}

/// Runs ptxas where it is needed, and adds the resources that it reports to the kernels of `files`.
pub(super) fn run(
    verifier: &UnitVerifier<'_>,
    unit: &UnitFiles,
    files: &mut [ReadFile<'_>],
    findings: &mut Findings,
) -> Result<()> {
    let mut tasks = Vec::new();
    for (index, file) in files.iter().enumerate() {
        tasks.extend(unproven(verifier, index, file, findings));
    }
    if assemble(verifier, unit, files, &tasks, findings)? {
        let tasks =
            files.iter().enumerate().flat_map(|(at, it)| unmeasured(verifier, unit, at, it));
        assemble(verifier, unit, files, &Vec::from_iter(tasks), findings)?;
    }
    Ok(())
}

fn can_assemble(verifier: &UnitVerifier<'_>, image: ImageKind, target: Arch) -> bool {
    let (Some((compiler, ..)), ImageKind::Ptx(_, isa)) = (verifier.ptxas, image) else {
        return false;
    };
    compiler.toolkit.targets.contains(&target) && isa <= compiler.toolkit.release().ptx_isa()
}

/// A task for each PTX image that has no SASS of the same arch. nvcc embeds such PTX without
/// checking it, and if it is invalid the driver fails with error 218.
fn unproven(
    verifier: &UnitVerifier<'_>,
    file: usize,
    read: &ReadFile<'_>,
    findings: &mut Findings,
) -> Vec<Task> {
    let (provenance, mut tasks) = (read.file.provenance, Vec::new());
    // The PTX of prebuilt files was assembled when they were made.
    if provenance == Provenance::Prebuilt {
        return tasks;
    }
    for (container, ContainerInfo { name, images, is_stub, .. }) in
        read.program.containers.iter().enumerate()
    {
        for image in (0..images.len()).filter(|&at| !is_stub && is_unproven_ptx(images, at)) {
            let kind @ ImageKind::Ptx(target, isa) = images[image].kind else { continue };
            if can_assemble(verifier, kind, target) || provenance != Provenance::Given {
                let choice = Choice { container, image };
                tasks.push(Task { file, choice, target, symbols: BTreeSet::new() });
            } else {
                findings.notices.push(format!(
                    "the {kind} of {name} was not checked with ptxas, because that needs a toolkit from CUDA {} on that has sm_{target}",
                    isa.first_driver()
                ));
            }
        }
    }
    tasks
}

/// A task for each GPU that gets PTX, because a kernel's registers differ by GPU. That takes as
/// long as compiling SASS, so it covers only the kernels whose launches are known.
fn unmeasured(
    verifier: &UnitVerifier<'_>,
    unit: &UnitFiles,
    file: usize,
    read: &ReadFile<'_>,
) -> Vec<Task> {
    let launches = Vec::from_iter(read.file.sources.iter().flat_map(|it| &it.facts.host.launches));
    let is_wanted = |gpu: Capability, Kernel { symbol, .. }: &Kernel| {
        unit.launches
            .iter()
            .any(|line| line.value.is_for(gpu) && line.value.pattern.matches(symbol))
            || launches.iter().any(|launch| may_call(&launch.callee, symbol))
    };
    let deployments = verifier.deployments.required.iter().chain(&verifier.deployments.local);
    let mut tasks = Vec::new();
    for gpu in BTreeSet::from_iter(deployments.map(|deployment| deployment.gpu)) {
        let judgement = read.program.judge(Deployment::new(gpu, None));
        for (choice, symbols) in read.program.unmeasured(&judgement, |it| is_wanted(gpu, it)) {
            let kind = read.program.image(choice).kind;
            let target = kind.arch().map(|arch| Arch { capability: gpu, ..arch });
            let target = target.filter(|&target| can_assemble(verifier, kind, target));
            tasks.extend(target.map(|target| Task { file, choice, target, symbols }));
        }
    }
    tasks
}

/// Runs the tasks, and returns whether ptxas accepted them all.
fn assemble(
    verifier: &UnitVerifier<'_>,
    unit: &UnitFiles,
    files: &mut [ReadFile<'_>],
    tasks: &[Task],
    findings: &mut Findings,
) -> Result<bool> {
    let Some((compiler, cache, scratch)) = verifier.ptxas.filter(|_| !tasks.is_empty()) else {
        return Ok(true);
    };
    let program = compiler.layout.ptxas.clone();
    let cache = compile::program_digest(cache, &program).map(|digest| (cache, digest));
    let ptxas = Ptxas { env: &compiler.env, program, scratch, cache };
    let results = verifier.pool.map(tasks, |Task { file, choice, target, symbols }| {
        ptxas.assemble(&files[*file].containers[choice.container], choice.image, *target, symbols)
    })?;
    let (name, earlier) = (&unit.plan.name, findings.errors.len());
    for (Task { file, choice, target, .. }, result) in tasks.iter().zip(results) {
        let container = &mut files[*file].program.containers[choice.container];
        let rejection = match result {
            Ok(assembled) => {
                container.images[choice.image].note_assembled(target.capability, &assembled);
                continue;
            }
            Err(rejection) => rejection,
        };
        let what = format!("ptxas rejects the PTX of {} for compute_{target}", container.name);
        // Put the log in the unit's work folder, which stays after a failure. The scratch folder is
        // removed below.
        let log = scratch.with_file_name(name).join(files::random_name() + ".log");
        let error = compile::quote_and_log(
            Error::new(Code::PtxInvalid, what),
            &rejection.output,
            &log,
        )
        .note("nvcc embeds such PTX without checking it, and the driver then refuses it with error 218")
        .command(&rejection.command);
        findings.errors.push(compile::advise(error, name, &[*target], &[], &rejection.output));
    }
    files::remove(scratch).map(|()| findings.errors.len() == earlier)
}
