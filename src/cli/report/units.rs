//! The units of the packages in a build, the dependencies' among them.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::arch::ImageKind;
use crate::cli::output::table;
use crate::record::{Record, UnitRecord};

#[derive(Serialize)]
pub(in crate::cli) struct BuiltUnit {
    package: String,
    name: String,
    images: Vec<String>,
}

impl BuiltUnit {
    pub fn all(record: &Record) -> impl Iterator<Item = BuiltUnit> {
        record.units.iter().map(|UnitRecord { name, containers, .. }| {
            let kinds: BTreeSet<ImageKind> =
                containers.iter().flat_map(|it| &it.images).map(|image| image.kind).collect();
            BuiltUnit {
                package: record.package.clone(),
                name: name.clone(),
                images: super::image_names(&kinds),
            }
        })
    }

    /// `None` if there are no units.
    pub(super) fn table(units: &[BuiltUnit]) -> Option<String> {
        let row =
            |unit: &BuiltUnit| vec![unit.package.clone(), unit.name.clone(), unit.images.join(" ")];
        let headings = ["package", "unit", "images"].map(str::to_owned).to_vec();
        (!units.is_empty())
            .then(|| table(&Vec::from_iter([headings].into_iter().chain(units.iter().map(row)))))
    }
}
