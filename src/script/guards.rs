//! Giving the linker a package's guards, and what it needs to link the package's libraries in any order.

use std::collections::BTreeSet;
use std::path::Path;

use super::cargo::Cargo;
use super::context::Context;
use super::directives::Directive;
use crate::config::Allowance;
use crate::error::Result;
use crate::gpu::Machine;
use crate::guard::Guards;
use crate::hash::{digest, fingerprint};
use crate::link::LinkLine;
use crate::read::{Binary, host_objects};
use crate::record::{GpuList, Record};
use crate::sys::{Env, files};
use crate::verify::{Findings, RecordFile};

/// The path, relative to `OUT_DIR`, of the object that enforces an application's list in its
/// programs.
pub(crate) const APPLICATION_GUARD: &str = ".fatbin/.guards/application.o";

/// The name of the environment variable that makes one package omit [`APPLICATION_GUARD`].
/// `cargo fatbin verify` sets it. The name comes from the path of the package's build record, so
/// setting it reruns no other package's script.
pub(crate) fn guard_switch(record: &Path) -> String {
    format!("FATBIN_UNGUARDED_{:08X}", fingerprint(record.as_os_str().as_encoded_bytes()) as u32)
}

/// The GPUs and the driver that a package asks of the other crates in its programs.
pub(crate) fn required(record: &Record) -> GpuList {
    let min_driver = record.list.min_driver.filter(|_| !record.is_narrowed());
    GpuList { gpus: record.own_gpus().to_vec(), min_driver }
}

/// The list that the linker enforces: that of [`required`], without the GPUs on which the package's
/// programs will never run.
pub(super) fn binding(
    Context { env, cargo, config, .. }: &Context,
    record: &Record,
    findings: &mut Findings,
) -> GpuList {
    let mut list = required(record);
    if config.allow.contains(&Allowance::DependencyGap) {
        return GpuList::default();
    }
    // `all` and `all-major` include the Jetsons even on platforms that have none.
    let named = config.request.named_gpus();
    list.gpus.retain(|gpu| cargo.platform.has_jetsons() || !gpu.is_jetson() || named.contains(gpu));
    // The user of `cargo install` has one machine, and cannot edit the table.
    if config.request.is_downloaded {
        let is_for_here = config.is_being_installed && !cargo.platform.is_cross();
        let local = is_for_here.then(|| Machine::detect(env).ok()).flatten().unwrap_or_default();
        if config.units.is_empty() {
            // Cargo hides the warnings of downloaded packages, so this shows only in a copy that
            // someone is working on.
            findings.notices.push("the dependencies are not checked against this package's GPUs, because a `.cargo-ok` or `.cargo-checksum.json` marks it as downloaded; if this is your own copy, delete that file".to_owned());
        }
        list.gpus.retain(|&gpu| local.gpus.iter().any(|it| it.capability == gpu));
        list.min_driver = None;
    }
    list
}

/// Writes the guards for all that the script has built so far, and returns the directives that link
/// them. `name` is the library name of the crate's guard. The first call chooses it, and later
/// calls reuse it.
pub(super) fn write(
    cargo: &Cargo,
    env: &Env,
    file: &RecordFile,
    required: &GpuList,
    name: &mut Option<String>,
) -> Result<Vec<Directive>> {
    let (record, folder) = (&file.record, cargo.work_dir(".guards"));
    let has_code = !record.units.is_empty() || !record.runtimes.is_empty() || record.placeholders;
    let Some(guards) = Guards::new(env, &cargo.platform, &cargo.package, &cargo.version) else {
        let target = &cargo.platform.target;
        let warning = format!(
            "the crates of a program are not checked against each other for {target}; run `cargo fatbin verify`"
        );
        return Ok(Vec::from_iter(
            (!record.units.is_empty()).then_some(Directive::Warning(warning)),
        ));
    };
    if name.is_none() {
        files::remove(&folder)?;
    }
    let mut lines = Vec::new();
    if has_code {
        let bytes = guards.of_crate(file)?;
        // rustc copies the guards of all crates into one folder, where two of one name would be one file.
        let name = name.get_or_insert_with(|| {
            format!("{}_fatbin_guard_{:08x}", cargo.package, digest(&bytes) as u32)
        });
        let archive =
            if cargo.platform.is_msvc() { format!("{name}.lib") } else { format!("lib{name}.a") };
        files::write(&folder.join(archive), &bytes)?;
        lines.push(Directive::Link(LinkLine::Search(folder.clone())));
        lines.push(Directive::Link(LinkLine::Library(format!("static:+whole-archive={name}"))));
    }
    if !required.gpus.is_empty() && env.var(&guard_switch(&file.path)).is_none() {
        files::write(
            &cargo.out_dir.join(APPLICATION_GUARD),
            &guards.of_application(required, record),
        )?;
        lines.push(Directive::LinkObject(cargo.out_dir.join(APPLICATION_GUARD)));
    }
    if let Some(name) = name.as_ref().filter(|_| !cargo.platform.is_msvc())
        && let Some(script) = library_group(file)?
    {
        files::write(&folder.join(format!("lib{name}_group.a")), script.as_bytes())?;
        lines.push(Directive::Link(LinkLine::Library(format!("static:-bundle={name}_group"))));
    }
    Ok(lines)
}

/// Returns a linker script that groups the package's archives, if one of them calls into an earlier
/// one. GNU ld reads each archive only once, but rereads those of a group until no more symbols are
/// resolved.
fn library_group(file: &RecordFile) -> Result<Option<String>> {
    let paths = Vec::from_iter(file.archives().map(|(_, path)| path));
    let (mut earlier, mut calls_back) = (BTreeSet::new(), false);
    for path in paths.iter().filter(|_| paths.len() > 1) {
        let (archive, mut own) = (Binary::open(path)?, BTreeSet::new());
        for object in archive.contents().flat_map(host_objects).filter_map(|(_, object)| object) {
            let defined = object.linked_symbols().filter(|(_, is_defined)| *is_defined);
            own.extend(defined.map(|(symbol, _)| symbol.to_vec()));
            calls_back |= object.undefined_symbols().any(|symbol| earlier.contains(symbol));
        }
        earlier.append(&mut own);
    }
    let quoted: String = paths.iter().map(|path| format!(" \"{}\"", path.display())).collect();
    Ok(calls_back.then(|| format!("GROUP({quoted} )\n")))
}
