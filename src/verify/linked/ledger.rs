//! Following recorded containers into the files that the linker made.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::assessment::{Case, Claim};
use super::survey::Target;
use crate::arch::{Capability, CudaVersion};
use crate::error::{Code, Error, Origin, Result};
use crate::fingerprint::fingerprint;
use crate::read::Container;
use crate::record::{ContainerRecord, Record, UnitRecord};

/// What one build script left.
#[derive(Clone, Debug)]
pub(crate) struct Built {
    pub record: Record,
    path: PathBuf,
}

/// The GPUs and the oldest driver that a package is meant for.
#[derive(Clone, Debug)]
pub(crate) struct Promise {
    pub package: String,
    pub gpus: Vec<Capability>,
    pub min_driver: Option<CudaVersion>,
}

/// Containers of a unit that are in none of the files.
pub(crate) struct Loss<'a> {
    pub built: &'a Built,
    pub unit: &'a UnitRecord,
    pub dropped: Vec<&'a ContainerRecord>,
}

pub(crate) struct Ledger<'a> {
    builds: &'a [Built],
    seen: HashSet<u128>,
}

impl Built {
    /// Refuses placeholders, which nothing could vouch for.
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
        let record = Record::parse(&text).map_err(|error| error.at(&Origin::File(path.into())))?;
        if record.placeholders {
            let what = format!("the CUDA code of `{}` was not compiled", record.package);
            return Err(Error::new(Code::CoverageGap, what)
                .help("unset FATBIN_SKIP and DOCS_RS, or mend the error that its build script passed over"));
        }
        Ok(Built { record, path: path.to_owned() })
    }

    pub fn promise(&self) -> Promise {
        let Record { package, gpus, min_driver, .. } = &self.record;
        Promise { package: package.clone(), gpus: gpus.clone(), min_driver: *min_driver }
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = (&UnitRecord, &ContainerRecord)> {
        let units = self.record.units.iter();
        units.flat_map(|unit| unit.containers.iter().map(move |container| (unit, container)))
    }
}

impl Promise {
    fn targets(&self) -> Vec<Target> {
        let mut gpus = self.gpus.clone();
        gpus.sort_unstable();
        gpus.dedup();
        gpus.into_iter().map(|gpu| Target::promised(gpu, self.min_driver)).collect()
    }
}

impl<'a> Ledger<'a> {
    pub fn new(builds: &'a [Built]) -> Self {
        Ledger { builds, seen: HashSet::new() }
    }

    /// Notes a file's containers as seen, and says what it is held to: `root`, or without one, the
    /// promise of each package for its own code. Foreign code is part of every case.
    pub fn cases(&mut self, found: &[Container<'_>], root: Option<&Promise>) -> Vec<Case> {
        let ids: Vec<u128> = found.iter().map(|container| fingerprint(container.bytes)).collect();
        self.seen.extend(&ids);
        let case = |promise: &Promise, only: Option<&Built>| {
            let mut claims: HashMap<u128, Claim> = HashMap::new();
            for built in self.builds {
                for (unit, ContainerRecord { id, source, .. }) in built.containers() {
                    let claim = claims.entry(*id).or_insert_with(|| Claim {
                        package: built.record.package.clone(),
                        place: format!("`{source}` of `{}`", unit.name),
                        scopes: Vec::new(),
                    });
                    if only.is_none_or(|only| only.path == built.path) {
                        claim.scopes.push(unit.scope.clone());
                    }
                }
            }
            Case {
                package: Some(promise.package.clone()),
                claims: ids.iter().map(|id| claims.get(id).cloned()).collect(),
                ..Case::foreign(promise.targets())
            }
        };
        if let Some(root) = root {
            return vec![case(root, None)];
        }
        let is_here = |built: &Built| built.containers().any(|(_, it)| ids.contains(&it.id));
        let is_all_foreign = !self.builds.iter().any(is_here);
        let present = self.builds.iter().filter(|built| is_all_foreign || is_here(built));
        present.map(|built| case(&built.promise(), Some(built))).collect()
    }

    /// The units that have containers which no file so far has had.
    pub fn losses(&self) -> Vec<Loss<'a>> {
        let mut losses = Vec::new();
        for built in self.builds {
            for unit in &built.record.units {
                let dropped = sources(unit).filter(|container| !self.seen.contains(&container.id));
                losses.push(Loss { built, unit, dropped: dropped.collect() });
            }
        }
        losses.retain(|loss| !loss.dropped.is_empty());
        losses
    }
}

fn sources(unit: &UnitRecord) -> impl Iterator<Item = &ContainerRecord> {
    unit.containers.iter().filter(|container| !container.part.is_device_link)
}

impl Loss<'_> {
    /// Nothing of the unit has arrived.
    pub fn is_total(&self) -> bool {
        self.dropped.len() == sources(self.unit).count()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.unit.files.iter().map(|file| self.built.path.with_file_name("").join(file)).collect()
    }

    /// A shared library is never copied into what links it, so it has to be judged where it is.
    pub fn is_shared_library(&self) -> bool {
        let name = &self.unit.name;
        name.ends_with(".so") || name.contains(".so.") || name.ends_with(".dll")
    }

    pub fn error(&self) -> Error {
        let (unit, package) = (&self.unit.name, &self.built.record.package);
        let what =
            format!("`{unit}` of `{package}` is in no executable or library that was checked");
        Error::new(Code::CoverageGap, what)
            .note("the linker drops a library that nothing calls, and a module that nothing uses")
    }
}
