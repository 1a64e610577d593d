//! Following recorded containers into the files that the linker made.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::Expectation;
use crate::arch::{Capability, CudaVersion, Linkage};
use crate::coverage::{Deployment, Owner};
use crate::error::{Code, Error, Origin, Result};
use crate::hash::fingerprint;
use crate::read::Container;
use crate::record::{ContainerRecord, Record, UnitRecord};

/// A build record, and where it was read.
#[derive(Clone, Debug)]
pub(crate) struct RecordFile {
    pub record: Record,
    path: PathBuf,
    /// See [`Promise::is_driver_exact`].
    pub is_driver_exact: bool,
}

/// The GPUs and the oldest driver that a package is meant for.
#[derive(Clone, Debug)]
pub(crate) struct Promise {
    pub package: String,
    pub gpus: Vec<Capability>,
    pub min_driver: Option<CudaVersion>,
    /// The user named both the GPUs and the driver, so the driver is not moved to one that fits each GPU.
    pub is_driver_exact: bool,
}

/// Containers of a unit that are in none of the files.
pub(crate) struct Loss<'a> {
    pub file: &'a RecordFile,
    pub unit: &'a UnitRecord,
    pub dropped: Vec<&'a ContainerRecord>,
}

/// Remembers which recorded containers have been found in a file.
pub(crate) struct Tracker<'a> {
    records: &'a [RecordFile],
    /// For each file so far, the ids of its containers.
    seen: Vec<HashSet<u128>>,
}

impl RecordFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
        let record = Record::parse(&text).map_err(|error| error.at(&Origin::File(path.into())))?;
        Ok(RecordFile { record, path: path.to_owned(), is_driver_exact: false })
    }

    /// Refuses the record of a build that compiled nothing.
    pub fn load(path: &Path) -> Result<Self> {
        let file = Self::read(path)?;
        if file.record.placeholders {
            let what = format!("the CUDA code of `{}` was not compiled", file.record.package);
            return Err(Error::new(Code::CoverageGap, what)
                .help("unset FATBIN_SKIP and DOCS_RS, or mend the error that its build script passed over"));
        }
        Ok(file)
    }

    /// Holds a narrowed build to its own GPUs, and not to the list.
    pub(super) fn held_to_own_gpus(mut self) -> Self {
        if self.record.is_narrowed() {
            (self.record.gpus, self.record.min_driver) = (self.record.native.clone(), None);
        }
        self
    }

    pub fn promise(&self) -> Promise {
        let Record { package, gpus, min_driver, .. } = &self.record;
        Promise {
            package: package.clone(),
            gpus: gpus.clone(),
            min_driver: *min_driver,
            is_driver_exact: self.is_driver_exact,
        }
    }

    pub fn files_of(&self, unit: &UnitRecord) -> Vec<PathBuf> {
        unit.files.iter().map(|name| self.path.with_file_name("").join(name)).collect()
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = (&UnitRecord, &ContainerRecord)> {
        let units = self.record.units.iter();
        units.flat_map(|unit| unit.containers.iter().map(move |container| (unit, container)))
    }
}

impl Promise {
    fn deployments(&self) -> Vec<Deployment> {
        let mut gpus = self.gpus.clone();
        gpus.sort_unstable();
        gpus.dedup();
        let deployment = if self.is_driver_exact { Deployment::new } else { Deployment::promised };
        gpus.into_iter().map(|gpu| deployment(gpu, self.min_driver)).collect()
    }
}

impl<'a> Tracker<'a> {
    pub fn new(records: &'a [RecordFile]) -> Self {
        Tracker { records, seen: Vec::new() }
    }

    /// Notes a file's containers as seen, and says what the file is held to. That is `root`, or without
    /// one, each package's promise for its own code and for the foreign code.
    pub fn expectations(
        &mut self,
        found: &[Container<'_>],
        root: Option<&Promise>,
    ) -> Vec<Expectation> {
        let ids: Vec<u128> = found.iter().map(|container| fingerprint(container.bytes)).collect();
        self.seen.push(ids.iter().copied().collect());
        let expect = |promise: &Promise, only: Option<&RecordFile>| {
            let mut owners: HashMap<u128, (String, Owner)> = HashMap::new();
            for file in self.records {
                for (unit, ContainerRecord { id, source, .. }) in file.containers() {
                    let (_, owner) = owners.entry(*id).or_insert_with(|| {
                        let owner = Owner {
                            package: file.record.package.clone(),
                            unit: unit.name.clone(),
                            scopes: Vec::new(),
                        };
                        (format!("`{source}` of `{}`", unit.name), owner)
                    });
                    if only.is_none_or(|only| only.path == file.path) {
                        owner.scopes.push(unit.scope.clone());
                    }
                }
            }
            Expectation {
                package: Some(promise.package.clone()),
                deployments: promise.deployments(),
                owners: ids.iter().map(|id| owners.get(id).cloned()).collect(),
                ..Expectation::default()
            }
        };
        if let Some(root) = root {
            return vec![expect(root, None)];
        }
        let is_here = |file: &RecordFile| file.containers().any(|(_, it)| ids.contains(&it.id));
        let is_all_foreign = !self.records.iter().any(is_here);
        let present = self.records.iter().filter(|file| is_all_foreign || is_here(file));
        present.map(|file| expect(&file.promise(), Some(file))).collect()
    }

    /// For each file so far, the units that are in it, as an index into the records and one into its units.
    pub fn linked_together(&self) -> Vec<std::collections::BTreeSet<(usize, usize)>> {
        let units = self.records.iter().enumerate().flat_map(|(file, it)| {
            it.record.units.iter().enumerate().map(move |(at, unit)| ((file, at), unit))
        });
        let within = |ids: &HashSet<u128>| {
            units
                .clone()
                .filter(|(_, unit)| sources(unit).any(|it| ids.contains(&it.id)))
                .map(|(at, _)| at)
                .collect()
        };
        self.seen.iter().map(within).collect()
    }

    /// The units with containers that have been found in no file so far.
    pub fn losses(&self) -> Vec<Loss<'a>> {
        let mut losses = Vec::new();
        for file in self.records {
            for unit in &file.record.units {
                let dropped = sources(unit)
                    .filter(|container| !self.seen.iter().any(|ids| ids.contains(&container.id)));
                losses.push(Loss { file, unit, dropped: dropped.collect() });
            }
        }
        losses.retain(|loss| !loss.dropped.is_empty());
        losses
    }
}

fn sources(unit: &UnitRecord) -> impl Iterator<Item = &ContainerRecord> {
    unit.containers.iter().filter(|container| container.linkage != Linkage::DeviceLink)
}

impl Loss<'_> {
    /// Nothing of the unit has arrived.
    pub fn is_total(&self) -> bool {
        self.dropped.len() == sources(self.unit).count()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.file.files_of(self.unit)
    }

    /// A shared library is never copied into what links it, so it has to be judged where it is.
    pub fn is_shared_library(&self) -> bool {
        let name = &self.unit.name;
        name.ends_with(".so") || name.contains(".so.") || name.ends_with(".dll")
    }

    pub fn error(&self) -> Error {
        let (unit, package) = (&self.unit.name, &self.file.record.package);
        let what =
            format!("`{unit}` of `{package}` is in no executable or library that was checked");
        Error::new(Code::CoverageGap, what)
            .note("the linker drops a library that nothing calls, and a module that nothing uses")
    }
}
