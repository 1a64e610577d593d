//! What a build made.

use std::path::PathBuf;

use super::Plan;
use super::cargo::Cargo;
use super::outputs::PassedUnit;

/// What [`Build::try_build`](super::Build::try_build) made.
#[derive(Debug)]
pub struct Built {
    /// Each unit that was itself built, with its files.
    units: Vec<(String, Vec<PathBuf>)>,
    plan: Option<Plan>,
}

impl Built {
    pub(super) fn new(cargo: &Cargo, passed: Vec<PassedUnit>, plan: Option<Plan>) -> Self {
        let files = |PassedUnit { record, .. }| {
            (record.name, record.files.iter().map(|name| cargo.out_dir.join(name)).collect())
        };
        Built { units: passed.into_iter().map(files).collect(), plan }
    }

    /// The files of a unit: a library's archive, or a module's fatbins. `None` for one that was
    /// switched off or skipped, even if its `fallback-sources` took its place.
    pub fn files(&self, unit: &str) -> Option<&[PathBuf]> {
        self.units.iter().find(|(name, _)| name == unit).map(|(_, files)| files.as_slice())
    }

    /// The toolkit and the GPUs that it was built with and for. `None` if nothing was compiled,
    /// because skipping was asked for or every unit is switched off or prebuilt.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }
}
