//! The files that need not run on every GPU: by a policy, or because they are for one arch alone.

use std::collections::BTreeSet;
use std::path::Path;

use super::{FileReport, Row, image_names};
use crate::cli::installed::InstalledPackages;
use crate::cli::output::grouped;
use crate::cli::policy::{Exception, Files, Place, Policy, excepts_everything};
use crate::cli::scan::is_collection;
use crate::cli::unpack::base_name;
use crate::coverage::Cause;
use crate::verify::{Findings, name_gpus};

pub(super) struct Exceptions<'a> {
    policy: &'a Policy,
    allow_partial: bool,
    pub findings: Findings,
}

struct Placed<'a> {
    place: Place,
    file: &'a mut FileReport,
}

impl<'a> Exceptions<'a> {
    pub fn new(policy: &'a Policy, allow_partial: bool) -> Self {
        Exceptions { policy, allow_partial, findings: Findings::default() }
    }

    /// Applies the exceptions to each given archive or folder separately, and to the named files as
    /// one group.
    pub fn apply(
        &mut self,
        given: &mut [(&Path, Vec<FileReport>)],
        packages: &mut InstalledPackages,
    ) {
        let files = given.iter_mut().flat_map(|(root, files)| {
            let (root, collection) = (*root, is_collection(root).then_some(*root));
            files.iter_mut().map(move |file| {
                (
                    collection,
                    Placed {
                        place: Place::of(root, &file.path).and_links(root, &file.hard_links),
                        file,
                    },
                )
            })
        });
        let groups = grouped(files);
        let is_alone = groups.len() == 1;
        for (root, mut files) in groups {
            let within = root
                .filter(|_| !is_alone)
                .map_or(String::new(), |it| format!(" in `{}`", it.display()));
            self.except(&mut files, &within);
            for glob in &self.policy.any_of {
                self.any_of(glob, &mut files, &within);
            }
            if files.iter().all(|it| it.file.is_excepted()) {
                self.findings.errors.push(excepts_everything(within.as_str()));
            }
            if files.iter().any(|it| it.file.is_for_single_archs()) {
                let owned =
                    files.into_iter().filter_map(|it| Some((packages.holder(&it.file.path)?, it)));
                for (_, mut package) in
                    grouped(owned.map(|(package, it)| ((package, it.place.archive.clone()), it)))
                {
                    self.single_archs(&mut package);
                }
            }
        }
    }

    fn except(&mut self, files: &mut [Placed<'_>], within: &str) {
        for Exception { files: glob, reason, gpus } in &self.policy.exceptions {
            let mut is_used = false;
            for Placed { file, .. } in files.iter_mut().filter(|it| glob.matches(&it.place)) {
                is_used = true;
                let is_meant =
                    |row: &&mut Row| gpus.as_ref().is_none_or(|it| it.contains(&row.gpu));
                for row in file.gpus.iter_mut().filter(is_meant) {
                    row.excepted = Some(reason.clone());
                }
            }
            if !is_used {
                let Files { glob, origin } = glob;
                self.findings
                    .warnings
                    .push(format!("{origin}: the exception `{glob}` matches no file{within}"));
            }
        }
    }

    /// Each archive in a folder is installed alone, so it must have a variant of its own that runs.
    fn any_of(&mut self, glob: &Files, files: &mut [Placed<'_>], within: &str) {
        let matching = files.iter_mut().filter(|it| glob.matches(&it.place));
        let archives = grouped(matching.map(|Placed { place, file }| (&place.archive, file)));
        if archives.is_empty() {
            self.findings.errors.push(glob.unmatched(within));
        }
        for (_, mut variants) in archives {
            for at in 0..variants[0].gpus.len() {
                let Some(chosen) = variants.iter().find(|file| self.runs(&file.gpus[at])) else {
                    continue;
                };
                let reason = format!("{} runs instead", base_name(&chosen.path));
                // A file that could not be read is not a variant for other GPUs.
                for file in variants.iter_mut().filter(|file| file.problem.is_none()) {
                    if !file.gpus[at].passes(self.allow_partial) {
                        file.gpus[at].excepted = Some(reason.clone());
                    }
                }
            }
        }
    }

    /// Excepts a library for one arch, such as `sm_90a`, on older GPUs where the rest of its
    /// package runs: the package loads that library only where it fits. Packages are known to load
    /// such a library by mistake on newer GPUs, so there it is excepted only if the package has
    /// another single-arch library that runs. A file that the policy names is left to the policy.
    fn single_archs(&mut self, package: &mut [Placed<'_>]) {
        let mut spared = Vec::new();
        for at in 0..package[0].file.gpus.len() {
            let own = package
                .iter()
                .filter(|it| it.file.profile.uses_runtime && !it.file.profile.is_nvidia);
            let running = own.filter(|it| self.runs(&it.file.gpus[at]));
            let Some(main) = running.max_by_key(|it| it.file.is_for_single_archs()) else {
                continue;
            };
            let may_be_spared = |Placed { place, file }: &Placed<'_>| {
                let (row, archs) =
                    (&file.gpus[at], file.images.iter().filter_map(|image| image.arch()));
                let is_older = archs.clone().all(|arch| row.gpu < arch.capability);
                file.is_for_single_archs()
                    && row.cause == Some(Cause::NoImage)
                    && (is_older || main.file.is_for_single_archs())
                    && !file.profile.has_required_kernel
                    && !self.policy.names(place)
            };
            let fails = |it: &&Placed<'_>| {
                it.file.gpus[at].excepted.is_none() && !it.file.gpus[at].passes(self.allow_partial)
            };
            if package.iter().filter(fails).all(may_be_spared) {
                let failing = package.iter().enumerate().filter(|(_, it)| fails(it));
                spared.extend(
                    failing.map(|(index, _)| (index, (at, base_name(&main.file.path).to_owned()))),
                );
            }
        }
        for (index, rows) in grouped(spared) {
            let file = &mut *package[index].file;
            let images = image_names(&file.images).join(" ");
            let gpus: BTreeSet<_> = rows.iter().map(|(at, _)| file.gpus[*at].gpu).collect();
            self.findings.warnings.push(format!(
                "`{}` has only {images}, so it does not run on {}; its package has another library that runs there, and is assumed to load the right one",
                file.path,
                name_gpus(&gpus)
            ));
            for (at, main) in rows {
                file.gpus[at].excepted = Some(format!("it has only {images}, and {main} runs"));
            }
        }
    }

    fn runs(&self, row: &Row) -> bool {
        row.excepted.is_none() && row.passes(self.allow_partial)
    }
}

impl FileReport {
    /// Whether the file is a library in which every image's arch has the suffix `a` or `f`.
    fn is_for_single_archs(&self) -> bool {
        let mut archs = self.images.iter().map(|image| image.arch());
        self.has_code
            && self.profile.uses_runtime
            && archs.all(|arch| arch.is_some_and(|it| !it.is_plain()))
    }
}
