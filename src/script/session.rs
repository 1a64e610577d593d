//! Publishing: the only code that puts a build's results in `OUT_DIR`, or tells Cargo of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::output::{Output, UnitOutput};
use super::{absent_files, dependencies, generate, guards};
use crate::arch::Linkage;
use crate::error::Result;
use crate::record::{GpuList, Record, Runtime};
use crate::sys::{Env, files};
use crate::verify::RecordFile;

const GENERATED_RUST: &str = "fatbin.rs";
/// Lists the files of the units, so that the next run can remove those that it no longer makes.
const WRITTEN: &str = ".written";
const RECORD: &str = "fatbin.record";

/// What a script has published so far. It can make several builds, and verify what other tools built,
/// and they all share one generated file and one record.
#[derive(Debug, Default)]
pub(super) struct Session {
    /// By each unit's name, its files and its Rust module.
    units: BTreeMap<String, (Vec<String>, String)>,
    /// The merged record of the builds that succeeded.
    record: Option<Record>,
    /// All that those builds require of other crates.
    required: GpuList,
    guard_name: Option<String>,
    /// The directives that have been printed already, among those that Cargo needs only once.
    said: BTreeSet<String>,
    /// The files whose appearance must rerun the script, for all its builds so far.
    absent_files: BTreeSet<PathBuf>,
}

impl Session {
    /// A process has one `OUT_DIR`, so a second `Build::new()` must add to what the first one wrote,
    /// just as a clone does.
    pub fn of_this_script() -> Arc<Mutex<Session>> {
        static SESSION: LazyLock<Arc<Mutex<Session>>> = LazyLock::new(Arc::default);
        Arc::clone(&SESSION)
    }

    /// The CUDA runtimes of the builds so far, and whether one of those builds has a device link.
    pub fn runtimes(&self) -> (Vec<Runtime>, bool) {
        let Some(Record { runtimes, units, .. }) = &self.record else { return (Vec::new(), false) };
        let mut containers = units.iter().flat_map(|unit| &unit.containers);
        (runtimes.clone(), containers.any(|container| container.linkage != Linkage::Whole))
    }

    /// Writes a build's files and prints its directives. `env` has recorded the inputs to watch.
    pub fn publish(&mut self, cargo: &Cargo, env: &Env, output: Output) -> Result<()> {
        let (lines, written) = self.write(cargo, env, output);
        directives::print(cargo.takes_two_colons, &lines);
        written
    }

    /// Writes the files, and returns the directives for Cargo. If a file cannot be written, no
    /// library is linked.
    pub fn write(
        &mut self,
        cargo: &Cargo,
        env: &Env,
        output: Output,
    ) -> (Vec<Directive>, Result<()>) {
        let Output { units, record, required, mut directives, findings, answer } = output;
        self.required.add(required);
        let mut once = Vec::from_iter(
            findings.notices.into_iter().chain(findings.warnings).map(Directive::Warning),
        );

        let mut write_all = || {
            for (path, bytes) in &answer {
                files::write(path, bytes)?;
            }
            if let Some(units) = &units {
                self.write_units(cargo, units)?;
            }
            if units.is_some() || record.is_some() {
                once.extend(self.write_record(cargo, env, record.clone())?);
            }
            Ok(())
        };
        let written = write_all();
        if written.is_err() {
            directives.clear();
        }
        once.extend(env.watched_vars().into_iter().map(Directive::WatchVariable));
        // To watch what the script writes itself would rerun it for ever.
        let inputs =
            env.watched_paths().into_iter().filter(|path| !path.starts_with(&cargo.out_dir));
        once.extend(inputs.map(Directive::WatchPath));
        self.absent_files.extend(env.absent_files());
        once.extend(absent_files::watch(cargo, &self.absent_files));
        once.retain(|line| self.said.insert(format!("{line:?}")));
        ([once, directives].concat(), written)
    }

    fn write_units(&mut self, cargo: &Cargo, units: &[UnitOutput]) -> Result<()> {
        for UnitOutput { name, files, rust, .. } in units {
            // A build that fails, or that has the unit switched off, does not undo an earlier one.
            if !files.is_empty() || !self.units.contains_key(name) {
                let paths = files.iter().map(|file| file.path.clone()).collect();
                self.units.insert(name.clone(), (paths, rust.clone()));
            }
        }
        let rust = generate::rust(self.units.values().map(|(_, module)| module.as_str()));
        files::write(&cargo.out_dir.join(GENERATED_RUST), rust.as_bytes())?;

        let current: BTreeSet<&str> =
            self.units.values().flat_map(|(paths, _)| paths).map(String::as_str).collect();
        let list = cargo.work_dir(WRITTEN);
        let earlier = std::fs::read_to_string(&list).unwrap_or_default();
        for old in earlier.lines().filter(|old| !current.contains(old)) {
            files::remove(&cargo.out_dir.join(old))?;
            // A module's folder stays if it has other files, which may be the build script's own.
            if let Some((folder, _)) = old.split_once('/') {
                let _ = std::fs::remove_dir(cargo.out_dir.join(folder));
            }
        }
        files::write(&list, Vec::from_iter(current).join("\n").as_bytes())?;
        for unit in units.iter().filter(|unit| !unit.files.is_empty()) {
            for file in &unit.files {
                files::write(&cargo.out_dir.join(&file.path), file.bytes())?;
            }
            files::remove(&cargo.work_dir(&unit.name))?;
        }
        Ok(())
    }

    /// Merges a build's record into the script's, and writes it and the guards. `record` is `None`
    /// for a build that failed. Until a build succeeds, the file says that nothing was compiled.
    fn write_record(
        &mut self,
        cargo: &Cargo,
        env: &Env,
        record: Option<Record>,
    ) -> Result<Vec<Directive>> {
        let nothing =
            Record { package: cargo.package.clone(), placeholders: true, ..Record::default() };
        if let Some(record) = record {
            let empty = || Record { package: cargo.package.clone(), ..Record::default() };
            self.record.get_or_insert_with(empty).merge(record);
        }
        let path = cargo.out_dir.join(RECORD);
        files::write(&path, self.record.as_ref().unwrap_or(&nothing).to_string().as_bytes())?;
        let mut lines = vec![Directive::Record(path.clone())];
        lines.extend(dependencies::export_record(cargo, &path));
        if let Some(record) = self.record.clone() {
            lines.extend(guards::write(
                cargo,
                env,
                &RecordFile { record, path },
                &self.required,
                &mut self.guard_name,
            )?);
        }
        Ok(lines)
    }
}
