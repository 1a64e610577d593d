//! Following recorded containers into the files that the linker made.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Expectation;
use crate::arch::{Capability, CudaVersion, Linkage};
use crate::coverage::{Deployment, Owner, Scope};
use crate::error::{Code, Error, Origin, Result};
use crate::hash::fingerprint;
use crate::read::{Binary, Container};
use crate::record::{ContainerRecord, GpuList, Record, UnitRecord};

/// A build record, and where it was read.
#[derive(Clone, Debug)]
pub(crate) struct RecordFile {
    pub record: Record,
    pub path: PathBuf,
}

/// The GPUs that a package is meant for, or that the user has named in their place.
#[derive(Clone, Debug)]
pub(crate) struct PackageGpus {
    pub package: String,
    pub list: GpuList,
}

/// The containers of a unit that the linker left out of every file.
pub(crate) struct DroppedCode<'a> {
    pub file: &'a RecordFile,
    pub unit: &'a UnitRecord,
    pub containers: Vec<&'a ContainerRecord>,
}

/// Tracks which recorded containers have been found in the checked files.
pub(crate) struct Tracker<'a> {
    records: &'a [RecordFile],
    /// The user named both the GPUs and the driver, so the driver is not adjusted to one that
    /// supports each GPU.
    pub is_driver_exact: bool,
    /// For each file so far, the ids of its containers.
    seen: Vec<HashSet<u128>>,
}

impl RecordFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
        let record = Record::parse(&text).map_err(|error| error.at(&Origin::File(path.into())))?;
        Ok(RecordFile { record, path: path.to_owned() })
    }

    /// Refuses the record of a build that compiled nothing.
    pub fn load(path: &Path) -> Result<Self> {
        let file = Self::read(path)?;
        if file.record.placeholders {
            let what = format!("the CUDA code of `{}` was not compiled", file.record.package);
            return Err(Error::new(Code::CoverageGap, what).help(
                "unset FATBIN_SKIP and DOCS_RS, or fix the error that its build script ignored",
            ));
        }
        Ok(file)
    }

    /// Replaces every unit's GPUs, unless `gpus` is empty, and its `min-driver`, if `driver` is
    /// `Some`.
    pub fn replace_list(&mut self, gpus: &[Capability], driver: Option<Option<CudaVersion>>) {
        let own_lists = self.record.units.iter_mut().flat_map(|unit| &mut unit.own_list);
        for list in own_lists.chain([&mut self.record.list]) {
            if !gpus.is_empty() {
                list.gpus = gpus.to_vec();
            }
            list.min_driver = driver.unwrap_or(list.min_driver);
        }
    }

    pub fn gpus(&self) -> PackageGpus {
        PackageGpus { package: self.record.package.clone(), list: self.record.list.clone() }
    }

    pub fn files_of(&self, unit: &UnitRecord) -> Vec<PathBuf> {
        unit.files.iter().map(|name| self.path.with_file_name("").join(name)).collect()
    }

    /// The archive of each library, in link order. Missing archives are skipped, because a script
    /// may delete another tool's archive once it is verified.
    pub fn archives(&self) -> impl Iterator<Item = (&UnitRecord, PathBuf)> {
        let libraries = self.record.units.iter().filter(|unit| !unit.objects.is_empty());
        let all = libraries
            .flat_map(|unit| self.files_of(unit).into_iter().map(move |path| (unit, path)));
        all.filter(|(_, path)| path.exists())
    }

    /// Where the build has put the shared libraries that it links.
    pub fn library_folder(&self) -> PathBuf {
        self.path.with_file_name(".fatbin").join(".runtime")
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = (&UnitRecord, &ContainerRecord)> {
        let units = self.record.units.iter();
        units.flat_map(|unit| unit.containers.iter().map(move |container| (unit, container)))
    }
}

/// The records of the packages that were linked into a file, in the order of the link.
pub(crate) fn embedded_records(binary: &Binary) -> Vec<Record> {
    let mut records = Vec::new();
    for bytes in binary.contents() {
        for start in memchr::memmem::find_iter(bytes, b"\0fatbin-record ") {
            let text = CStr::from_bytes_until_nul(&bytes[start + 1..]).ok();
            records.extend(text.and_then(|text| Record::parse(text.to_str().ok()?).ok()));
        }
    }
    records
}

/// For each container of a file, its name and its owner, if a record in the file says that its unit is
/// for only some GPUs.
pub(super) fn embedded_owners(
    binary: &Binary,
    containers: &[Container<'_>],
) -> Vec<Option<(String, Owner)>> {
    if !binary.has_text("\0fatbin-record ", containers) {
        return Vec::new();
    }
    let mut owners = HashMap::new();
    for record in embedded_records(binary) {
        for unit in &record.units {
            for container in &unit.containers {
                let owner = owners
                    .entry(container.id)
                    .or_insert_with(|| owner_of(&record, unit, container));
                owner.1.scopes.extend(scopes_of(unit));
            }
        }
    }
    owners.retain(|_, (_, owner)| !owner.scopes.contains(&Scope::Every));
    containers.iter().map(|container| owners.get(&fingerprint(container.bytes)).cloned()).collect()
}

/// The GPUs that a unit is meant for, including those of its `only` that its package's list left out.
fn scopes_of(unit: &UnitRecord) -> [Scope; 2] {
    [unit.scope.clone(), Scope::Only(unit.unbuilt.clone())]
}

/// How messages name a container, and its owner, which is not yet meant for any GPU.
fn owner_of(record: &Record, unit: &UnitRecord, container: &ContainerRecord) -> (String, Owner) {
    let owner =
        Owner { package: record.package.clone(), unit: unit.name.clone(), scopes: Vec::new() };
    (format!("`{}` of `{}`", container.source, unit.name), owner)
}

impl<'a> Tracker<'a> {
    pub fn new(records: &'a [RecordFile]) -> Self {
        Tracker { records, is_driver_exact: false, seen: Vec::new() }
    }

    /// Notes a file's containers as seen, and returns what to check the file against. With a `root`,
    /// that is the root's GPUs. Without one, the file is checked once for each package that has code in it.
    pub fn expectations(
        &mut self,
        found: &[Container<'_>],
        root: Option<&PackageGpus>,
    ) -> Vec<Expectation> {
        let ids: Vec<u128> = found.iter().map(|container| fingerprint(container.bytes)).collect();
        self.seen.push(ids.iter().copied().collect());
        if let Some(root) = root {
            return self.for_package(&ids, root, true);
        }
        let is_here = |file: &RecordFile| file.containers().any(|(_, it)| ids.contains(&it.id));
        let is_all_foreign = !self.records.iter().any(is_here);
        let present = self.records.iter().filter(|file| is_all_foreign || is_here(file));
        present.flat_map(|file| self.for_package(&ids, &file.gpus(), false)).collect()
    }

    /// One expectation for each list that the package's units in the file were built for. Other
    /// packages' units must serve those lists too if this package is the root.
    fn for_package(&self, ids: &[u128], package: &PackageGpus, is_root: bool) -> Vec<Expectation> {
        let is_own = |file: &RecordFile| {
            file.record.package == package.package && file.record.list == package.list
        };
        let own = self.records.iter().filter(|file| is_own(file)).flat_map(RecordFile::containers);
        let here = own.filter(|(_, container)| ids.contains(&container.id));
        let mut lists: BTreeSet<&GpuList> = here.flat_map(|(unit, _)| &unit.own_list).collect();
        if lists.is_empty() {
            lists.insert(&package.list);
        }
        let expectation = |list: &GpuList| {
            let mut owners: HashMap<u128, (String, Owner)> = HashMap::new();
            for file in self.records {
                for (unit, container) in file.containers() {
                    let (_, owner) = owners
                        .entry(container.id)
                        .or_insert_with(|| owner_of(&file.record, unit, container));
                    let has_this_list = unit.own_list.as_ref().is_none_or(|own| own == list);
                    let must_serve = if is_own(file) { has_this_list } else { is_root };
                    if must_serve {
                        owner.scopes.extend(scopes_of(unit));
                    }
                }
            }
            let deployment =
                if self.is_driver_exact { Deployment::new } else { Deployment::promised };
            let gpus = BTreeSet::from_iter(list.gpus.iter().copied());
            Expectation {
                package: Some(package.package.clone()),
                deployments: gpus.into_iter().map(|gpu| deployment(gpu, list.min_driver)).collect(),
                owners: ids.iter().map(|id| owners.get(id).cloned()).collect(),
                driver_functions: (self.records.iter())
                    .flat_map(|file| file.record.named_driver_functions())
                    .collect(),
                ..Expectation::default()
            }
        };
        lists.into_iter().map(expectation).collect()
    }

    /// For each file so far, the units that are in it. A unit is given as the index of its record,
    /// and its index among that record's units.
    pub fn linked_together(&self) -> Vec<BTreeSet<(usize, usize)>> {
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
    pub fn dropped_code(&self) -> Vec<DroppedCode<'a>> {
        let mut all = Vec::new();
        for file in self.records {
            for unit in &file.record.units {
                let dropped = sources(unit)
                    .filter(|container| !self.seen.iter().any(|ids| ids.contains(&container.id)));
                all.push(DroppedCode { file, unit, containers: dropped.collect() });
            }
        }
        all.retain(|code| !code.containers.is_empty());
        all
    }
}

fn sources(unit: &UnitRecord) -> impl Iterator<Item = &ContainerRecord> {
    unit.containers.iter().filter(|container| container.linkage != Linkage::DeviceLink)
}

impl DroppedCode<'_> {
    /// Whether all of the unit was dropped.
    pub fn is_total(&self) -> bool {
        self.containers.len() == sources(self.unit).count()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.file.files_of(self.unit)
    }

    /// Whether the unit is a shared library. The linker does not copy one into the program, so it
    /// must be checked as a file of its own.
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
