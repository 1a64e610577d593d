//! Reading files and judging them. The build, the CLI and `assert_covered!` all use
//! [`Verifier::verify`], and differ only in what they expect and in how they report.

mod assembly;
mod assert_covered;
mod checks;
mod driver_functions;
mod explain;
mod findings;
mod host_code;
mod jit_time;
mod loader;
mod nvidia;
mod ptxas;
mod records;
mod required_kernels;
mod summary;
mod unit;
mod unlinked;

pub use assert_covered::assert_covered;
pub(crate) use explain::{
    Fix, GPUS, explain, fix_of_machine, name_gpus, optional_warning, other_toolkit, reason,
};
pub(crate) use findings::Findings;
pub(crate) use host_code::{Library, shared_launcher};
pub(crate) use jit_time::JitTime;
pub(crate) use loader::{FileSystem, Loader, Missing, cached_libraries};
pub(crate) use ptxas::{Assembled, Ptxas};
pub(crate) use records::{DroppedCode, PackageGpus, RecordFile, Tracker, embedded_records};
pub(crate) use unit::{Provenance, Source, UnitFile, UnitFiles, UnitVerifier};
pub(crate) use unlinked::{check_links, is_static_cuda_program, static_program_error};

use std::collections::BTreeSet;

use crate::arch::{Capability, DriverFunction, FileFacts, ImageKind, Kernel};
use crate::coverage::{
    Cause, Choice, Deployment, Judgement, KernelPattern, Launch, Owner, Program, Verdict,
};
use crate::error::Result;
use crate::read::{Binary, Container};
use crate::sys::Pool;

/// What a file is checked against.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expectation {
    /// The package that asks for the deployments.
    pub package: Option<String>,
    pub deployments: Vec<Deployment>,
    /// For each container that fatbin built, by position: its name in messages, and its owner.
    pub owners: Vec<Option<(String, Owner)>>,
    /// The calls of the driver that the build records name, whether or not this file has them.
    pub driver_functions: Vec<DriverFunction>,
    /// Kernels that every deployment must get, if the file has them for any arch.
    pub kernels: Vec<KernelPattern>,
    /// A launch that those kernels must fit on every deployment.
    pub launch: Launch,
    /// For each container, by position: what the build saw in the PTX that its SASS was made from.
    pub facts: Vec<FileFacts>,
    /// The file must have each of `kernels`.
    pub must_have_kernels: bool,
    /// The file is one of the current build's. Any inputs of its device links that are in other
    /// files are then the toolkit's, which have code for every GPU.
    pub has_own_inputs: bool,
    /// The result is for `inspect` or `diff`, which explain no fault. So no image is opened only to name
    /// its container, or only to look for large parameters.
    pub is_overview: bool,
}

/// Runs ptxas on PTX, as the driver of some GPU would.
pub(crate) trait Assemble: Sync {
    /// Whether all the PTX that a deployment gets must assemble. If not, ptxas runs only to learn
    /// the resources of the kernels that were asked about.
    fn proves_all(&self) -> bool;

    /// The resources that ptxas gives the kernels with these `symbols`, or all kernels if the set
    /// is empty. The inner error is ptxas's message if it refuses the PTX.
    fn assemble(
        &self,
        container: &Container<'_>,
        image: usize,
        gpu: Capability,
        symbols: &BTreeSet<String>,
    ) -> Result<Result<Assembled, String>>;
}

pub(crate) struct Verifier<'a> {
    pub pool: &'a Pool,
    /// Decompress and check every image, and not only those that a verdict depends on.
    pub opens_every_image: bool,
    pub assemble: Option<&'a dyn Assemble>,
}

pub(crate) struct Verified {
    pub program: Program,
    /// For each deployment: its judgement, and ptxas's complaint if that decided the verdict.
    pub results: Vec<(Judgement, Option<String>)>,
}

impl Verifier<'_> {
    /// `containers` are those of `binary`.
    pub fn verify(
        &self,
        binary: &Binary,
        containers: &[Container<'_>],
        expected: &Expectation,
    ) -> Result<Verified> {
        let foreign = self.verify_as_expected(binary, containers, expected)?;
        // A file that is given by path may hold build records which say that the code that fails was
        // never meant for the GPU. They are sought only where that would help, since the search is slow.
        let is_by_path = expected.package.is_none() && !expected.has_own_inputs;
        let runs_in_part = |(it, _): &(Judgement, _)| 0 < it.served && it.served < it.total;
        if !is_by_path || !foreign.results.iter().any(runs_in_part) {
            return Ok(foreign);
        }
        let owners = records::embedded_owners(binary, containers);
        if owners.iter().all(Option::is_none) {
            return Ok(foreign);
        }
        let mut own = self.verify_as_expected(
            binary,
            containers,
            &Expectation { owners, ..expected.clone() },
        )?;
        // Whoever names a GPU wants the file to run there, so a GPU that all units exempt still fails.
        for (result, as_foreign) in own.results.iter_mut().zip(foreign.results) {
            if result.0.verdict == Verdict::Exempt {
                *result = as_foreign;
            }
        }
        Ok(own)
    }

    fn verify_as_expected(
        &self,
        binary: &Binary,
        containers: &[Container<'_>],
        expected: &Expectation,
    ) -> Result<Verified> {
        let mut program = summary::program(self, binary, containers, expected)?;
        // A build finds the driver calls of its own files separately, with the toolkit's headers.
        if !expected.has_own_inputs {
            program.driver_functions =
                driver_functions::of_file(binary, expected, !containers.is_empty());
        }
        let is_due = |name: &&KernelPattern| expected.must_have_kernels || program.has_kernel(name);
        let kernels: Vec<&KernelPattern> = expected.kernels.iter().filter(is_due).collect();
        for container in &mut program.containers {
            let is_asked_for =
                container.symbols().any(|it| kernels.iter().any(|name| name.matches(it)));
            container.is_asked_for = is_asked_for;
        }
        let mut results = Vec::new();
        for &deployment in &expected.deployments {
            let (mut judgement, complaint) =
                self.judge(&mut program, containers, deployment, &kernels)?;
            for name in &kernels {
                program.require_kernel(&mut judgement, name);
                program.require_launch(&mut judgement, name, &expected.launch);
            }
            let fault = judgement.fault.as_ref().or(judgement.optional_fault.as_ref());
            if let Some(at) = fault.and_then(|fault| fault.container)
                && let Some(container) = containers.get(at).filter(|_| !expected.is_overview)
            {
                summary::name_by_kernels(container, &mut program.containers[at])
                    .map_err(|error| binary.locate(error))?;
            }
            results.push((judgement, complaint));
        }
        Ok(Verified { program, results })
    }

    fn judge(
        &self,
        program: &mut Program,
        containers: &[Container<'_>],
        deployment: Deployment,
        kernels: &[&KernelPattern],
    ) -> Result<(Judgement, Option<String>)> {
        let judgement = program.judge(deployment);
        let Some(assemble) = self.assemble else { return Ok((judgement, None)) };
        let tasks = if assemble.proves_all() {
            let chosen = judgement.choices().iter().map(|&choice| (choice, BTreeSet::new()));
            chosen.filter(|it| matches!(program.image(it.0).kind, ImageKind::Ptx(..))).collect()
        } else {
            let is_named =
                |kernel: &Kernel| kernels.iter().any(|name| name.matches(&kernel.symbol));
            program.unmeasured(&judgement, is_named)
        };
        let results = self.pool.map(&tasks, |(choice, symbols)| {
            assemble.assemble(&containers[choice.container], choice.image, deployment.gpu, symbols)
        })?;
        let mut rejected = Vec::new();
        for ((choice, _), result) in tasks.into_iter().zip(results) {
            let image = &mut program.containers[choice.container].images[choice.image];
            match result {
                Ok(assembled) => image.note_assembled(deployment.gpu, &assembled),
                Err(complaint) => rejected.push((choice, complaint)),
            }
        }
        let mark = |program: &mut Program, is_rejected| {
            for (Choice { container, image }, _) in &rejected {
                program.containers[*container].images[*image].rejected_by_ptxas = is_rejected;
            }
        };
        mark(program, true);
        let judgement = program.judge(deployment);
        // The same PTX may assemble for the next GPU.
        mark(program, false);
        let fault = judgement.fault.as_ref().filter(|it| matches!(it.cause, Cause::PtxInvalid(_)));
        let at = fault.and_then(|fault| fault.container);
        let complaint = rejected.into_iter().find(|(choice, _)| Some(choice.container) == at);
        Ok((judgement, complaint.map(|(_, text)| text)))
    }
}
