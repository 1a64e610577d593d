//! The verification of a build's units, which is the same however their files were obtained.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Expectation, Findings, Verifier, assembly, checks, driver_functions};
use crate::arch::{FileFacts, Linkage};
use crate::compile::Cache;
use crate::config::Allowance;
use crate::coverage::{ContainerInfo, Owner, Program};
use crate::error::{Result, Sourced};
use crate::hash::fingerprint;
use crate::link::DEVICE_LINK;
use crate::plan::{Deployments, PackagePlan, RequiredKernel, RequiredLaunch, UnitPlan};
use crate::read::{Binary, Container, host_objects};
use crate::record::{ContainerRecord, UnitRecord};
use crate::sys::Pool;
use crate::toolkit::{Compiler, DriverTypedefs};

/// One file of a unit: a library's archive, a module's fatbin, or what another tool built.
pub(crate) struct UnitFile {
    /// The path relative to `OUT_DIR`, or the absolute path of a file that another tool has put
    /// elsewhere.
    pub path: String,
    pub binary: Binary,
    /// A fatbin has one source, and an archive has one for each object.
    pub sources: Vec<Source>,
    pub provenance: Provenance,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Source {
    /// How messages and the build record name it.
    pub name: String,
    /// Its object's name in an archive.
    pub member: Option<String>,
    /// It is compiled as CUDA, so it gives a container even if it has no kernel.
    pub is_cuda: bool,
    pub facts: FileFacts,
    /// For an object: a fingerprint that two copies of the same code share.
    pub code: Option<u128>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    Compiled,
    /// Made from a `.ptx` source.
    Assembled,
    /// A `.cubin` or `.fatbin` source, taken as it is.
    Given,
    Prebuilt,
    OtherTool,
    /// Nothing was compiled, so there is nothing to verify.
    Placeholder,
}

/// A unit whose files have been obtained.
pub(crate) struct UnitFiles {
    pub plan: UnitPlan,
    pub files: Vec<UnitFile>,
    pub required_kernels: Vec<Sourced<RequiredKernel>>,
    pub launches: Vec<Sourced<RequiredLaunch>>,
    /// It was made from the unit's `fallback-sources`.
    pub is_fallback: bool,
    /// It is a library whose sources and headers define no kernel, such as a wrapper of cuBLAS.
    pub defines_no_kernel: bool,
    /// Its flags say that the program resolves its undefined functions itself.
    pub is_linked_at_run_time: bool,
}

pub(crate) struct UnitVerifier<'a> {
    pub package: &'a PackagePlan,
    pub deployments: &'a Deployments,
    pub allowed: &'a [Allowance],
    pub pool: &'a Pool,
    /// The toolkit whose ptxas assembles PTX that has no SASS, with the cache and a folder for its files.
    pub ptxas: Option<(&'a Compiler, &'a Cache, &'a Path)>,
}

/// A unit with every image of its files read.
pub(super) struct ReadUnit<'a> {
    pub unit: &'a UnitFiles,
    pub files: Vec<ReadFile<'a>>,
    pub record: UnitRecord,
}

pub(super) struct ReadFile<'a> {
    pub file: &'a UnitFile,
    pub containers: Vec<Container<'a>>,
    /// The program, whose containers are in the same order as `containers`.
    pub program: Program,
    /// The name of the source of each container.
    source_names: Vec<String>,
}

impl Source {
    /// Whether it is CUDA, and its signatures were not read.
    pub fn lacks_signatures(&self) -> bool {
        self.is_cuda && self.facts.signatures.archs().is_none()
    }
}

impl UnitFiles {
    pub fn new(plan: UnitPlan, files: Vec<UnitFile>) -> Self {
        UnitFiles {
            plan,
            files,
            required_kernels: Vec::new(),
            launches: Vec::new(),
            is_fallback: false,
            defines_no_kernel: false,
            is_linked_at_run_time: false,
        }
    }

    pub fn is_library(&self) -> bool {
        self.files.iter().any(UnitFile::is_archive)
    }
}

impl UnitFile {
    /// A file that is in memory, and is to be written to `path`.
    pub fn new(path: &str, bytes: Vec<u8>, sources: Vec<Source>, provenance: Provenance) -> Self {
        let name = match &sources[..] {
            [source] if source.member.is_none() => &source.name,
            _ => path,
        };
        let binary = Binary::in_memory(name.into(), vec![(None, bytes)]);
        UnitFile { path: path.to_owned(), binary, sources, provenance }
    }

    pub fn is_archive(&self) -> bool {
        self.sources.iter().any(|source| source.member.is_some())
    }

    /// The name of a module's file without its folder and its extension.
    pub fn stem(&self) -> &str {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        name.strip_suffix(".fatbin").unwrap_or(&self.path)
    }

    /// The bytes of a file that [`UnitFile::new`] made.
    pub fn bytes(&self) -> &[u8] {
        self.binary.contents().next().unwrap_or_default()
    }
}

impl UnitVerifier<'_> {
    /// Reads the units back and runs every check on them. Returns the record of each unit.
    pub fn verify(&self, units: &[&UnitFiles], findings: &mut Findings) -> Result<Vec<UnitRecord>> {
        let mut read = Vec::new();
        let typedefs =
            || self.ptxas.map(|it| DriverTypedefs::read(&it.0.layout)).unwrap_or_default();
        let all_files = Vec::from_iter(units.iter().flat_map(|unit| &unit.files));
        let mut calls = driver_functions::of_build(&all_files, typedefs)?.into_iter();
        for &unit in units {
            let files = self.pool.map(&Vec::from_iter(&unit.files), |file| self.read(unit, file));
            let mut files =
                files.inspect_err(|_| findings.faulty_units.push(unit.plan.name.clone()))?;
            assembly::run(self, unit, &mut files, findings)?;
            let containers = Vec::from_iter(files.iter().flat_map(ReadFile::records));
            let mut objects = unit.files.iter().flat_map(|file| host_objects(file.bytes()));
            let record = UnitRecord {
                name: unit.plan.name.clone(),
                scope: unit.plan.scope.clone(),
                unbuilt: Vec::new(),
                own_list: None,
                is_host_only: unit.defines_no_kernel
                    && !unit.is_fallback
                    && containers.iter().all(|it| it.linkage == Linkage::DeviceLink)
                    && objects.any(|(_, object)| object.is_some_and(|it| it.defines_a_function())),
                files: unit.files.iter().map(|file| file.path.clone()).collect(),
                containers,
                objects: (unit.files.iter().flat_map(|file| &file.sources))
                    .filter_map(|source| source.member.clone().zip(source.code))
                    .collect(),
                driver_functions: calls.by_ref().take(unit.files.len()).flatten().collect(),
            };
            read.push(ReadUnit { unit, files, record });
        }
        checks::run(self, &read, findings)?;
        findings.stop_on_errors()?;
        Ok(read.into_iter().map(|unit| unit.record).collect())
    }

    fn read<'a>(&self, unit: &UnitFiles, file: &'a UnitFile) -> Result<ReadFile<'a>> {
        let mut containers = file.binary.containers()?;
        if matches!(file.provenance, Provenance::Compiled | Provenance::Prebuilt) {
            // lib.exe keeps the folder in a member's name.
            for member in containers.iter_mut().flat_map(|container| &mut container.member) {
                member.drain(..member.rfind(['/', '\\']).map_or(0, |at| at + 1));
            }
        }
        let device_link = Source { name: DEVICE_LINK.to_owned(), ..Source::default() };
        let by_member =
            BTreeMap::from_iter(file.sources.iter().map(|source| (&source.member, source)));
        let sources = Vec::from_iter(
            containers.iter().map(|it| *by_member.get(&it.member).unwrap_or(&&device_link)),
        );
        let owner = Owner { scopes: vec![unit.plan.scope.clone()], ..Owner::default() };
        let expected = Expectation {
            owners: sources
                .iter()
                .map(|it| Some((format!("`{}`", it.name), owner.clone())))
                .collect(),
            facts: sources.iter().map(|source| source.facts.clone()).collect(),
            has_own_inputs: true,
            ..Expectation::default()
        };
        let verifier = Verifier { pool: self.pool, opens_every_image: true, assemble: None };
        let program = verifier.verify(&file.binary, &containers, &expected)?.program;
        let source_names = sources.iter().map(|source| source.name.clone()).collect();
        Ok(ReadFile { file, containers, program, source_names })
    }
}

impl ReadUnit<'_> {
    pub fn name(&self) -> &str {
        &self.unit.plan.name
    }

    /// All its containers as one program. Only a library has a device link, and a library is one file.
    pub fn program(&self) -> Program {
        match &self.files[..] {
            [file] => file.program.clone(),
            files => {
                let containers = files.iter().flat_map(|file| file.program.containers.clone());
                Program::new(containers.collect(), Vec::new())
            }
        }
    }
}

impl ReadFile<'_> {
    fn records(&self) -> impl Iterator<Item = ContainerRecord> {
        let all = self.containers.iter().zip(&self.program.containers).zip(&self.source_names);
        let kept =
            all.filter(|((_, info), _)| !info.is_stub || info.linkage == Linkage::DeviceLink);
        kept.map(|((container, info), source)| ContainerRecord {
            id: fingerprint(container.bytes),
            source: source.clone(),
            linkage: info.linkage,
            images: info.images.clone(),
        })
    }

    /// The containers that define anything.
    pub fn with_code(&self) -> impl Iterator<Item = (&Container<'_>, &ContainerInfo)> {
        self.containers.iter().zip(&self.program.containers).filter(|(_, info)| !info.is_stub)
    }
}
