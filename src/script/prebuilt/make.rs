//! The build script's part of `cargo fatbin prebuild`: what each prebuilt folder should hold.

use std::path::{Path, PathBuf};

use super::folder::{self, Folder};
use super::index::{INDEX, Index, IndexedFile, Pin};
use super::inputs::{Recipe, folder_mentions};
use super::shipping::for_cargos_target;
use super::{runtime, with_other_units};
use crate::arch::Platform;
use crate::config::{Prebuilt, UnitConfig, UnitKind};
use crate::error::{Code, Error, Result, Sourced};
use crate::hash::fingerprint;
use crate::record::UnitRecord;
use crate::script::context::Context;
use crate::script::obtain;
use crate::script::output::Output;
use crate::script::planner::Planner;
use crate::script::request::Request;
use crate::script::tools::Tools;
use crate::script::unit_sources::UnitSources;
use crate::verify::{Provenance, UnitFile};

/// A unit with its `prebuilt` key.
type Shipped<'a> = (&'a UnitSources<'a>, &'a Sourced<Prebuilt>);

/// Compiles and verifies the units that have `prebuilt`. `context` must come from `as_shipped`.
pub(in crate::script) fn make(
    context: &Context,
    units: &[UnitSources<'_>],
    request: &Request,
    output: &mut Output,
) -> Result<()> {
    let for_target = for_cargos_target(context)?;
    for unit in &context.config.units {
        let Some(prebuilt) = &unit.prebuilt else { continue };
        let path = folder::path_of(unit, &prebuilt.value, &for_target.cargo.platform);
        let text = path.display().to_string();
        output.answer.push((request.unit_dir(unit).join(Request::FOLDER), text.into_bytes()));
    }
    let shipped = units.iter().filter_map(|unit| Some((unit, unit.config.prebuilt.as_ref()?)));
    let (libraries, modules): (Vec<Shipped<'_>>, Vec<_>) =
        shipped.partition(|(unit, _)| unit.config.kind == UnitKind::Lib);
    for (unit, prebuilt) in libraries.iter().chain(&modules) {
        refuse_unshippable(context, unit.config, prebuilt, request)?;
    }
    // The target's processor affects which GPUs need PTX. A module must be the same on every
    // machine, so it is always planned for x86-64.
    let any_machine = Platform::from_here(Some("x86_64-unknown-linux-gnu"));
    make_for(context, &any_machine, &modules, request, output)?;
    make_for(&for_target, &for_target.cargo.platform, &libraries, request, output)
}

/// Refuses settings that cannot be shipped, before hours are spent on compiling.
fn refuse_unshippable(
    context: &Context,
    unit: &UnitConfig,
    prebuilt: &Sourced<Prebuilt>,
    request: &Request,
) -> Result<()> {
    if prebuilt.value.url.is_some() && !request.takes_uploads() {
        let what = format!("{unit} has a `url`, so its files need a folder outside the package");
        return Err(Error::new(Code::ConfigInvalid, what).at(&prebuilt.origin).help(
            "run `cargo fatbin prebuild --out target/upload`, and upload the files that it writes there",
        ));
    }
    let flags = context.config.options_of(unit).flags;
    let is_native = |flag: &&Sourced<String>| {
        ["-march=native", "-mcpu=native"].iter().any(|it| flag.value.contains(it))
    };
    match flags.iter().find(is_native) {
        Some(flag) if unit.kind == UnitKind::Lib => {
            let what = format!("with `{}`, {unit} could crash on another processor", flag.value);
            Err(Error::new(Code::ConfigInvalid, what)
                .at(&flag.origin)
                .help("remove the flag, or name a processor"))
        }
        _ => Ok(()),
    }
}

/// Prebuilds `units`, with a plan for `platform`.
fn make_for(
    context: &Context,
    platform: &Platform,
    units: &[Shipped<'_>],
    request: &Request,
    output: &mut Output,
) -> Result<()> {
    if units.is_empty() {
        return Ok(());
    }
    let (planner, toolkit) = Planner::find(&context.env, &context.config, platform)?;
    let (tools, findings) = (Tools::new(context, &toolkit)?, &mut output.findings);
    let (mut chosen, mut targets, mut runtimes) = (Vec::new(), Vec::new(), Vec::new());
    for (unit, prebuilt) in units {
        let Some(plan) = planner.unit(unit.config)? else {
            let what = format!(
                "{} cannot be prebuilt, because this list or toolkit skips it",
                unit.config
            );
            return Err(Error::new(Code::ConfigInvalid, what)
                .at(&prebuilt.origin)
                .help("use a toolkit that builds it, or remove its `prebuilt`"));
        };
        targets.push(plan.targets);
        chosen.extend(unit.choose(&planner)?);
        runtimes.push(runtime::to_ship(context, unit.config, &tools)?);
    }
    let plans =
        with_other_units(context, &planner, chosen.iter().map(|unit| unit.plan.clone()).collect());
    let deployments = context.check_plans(&planner, plans, findings)?;
    let made = obtain::from_sources(context, &chosen, Some(&tools), &planner.plan, findings)?;
    let built = Vec::from_iter(&made.units);
    let verified = context.verify(&planner, &deployments, Some(&tools), &built, findings);
    made.forget_faulty(&tools.cache, findings);
    let records = verified?;

    for (at, (targets, runtime)) in targets.into_iter().zip(runtimes).enumerate() {
        let ((unit, Sourced { value: prebuilt, .. }), built) = (units[at], built[at]);
        let (recipe, dir) = (Recipe::new(context, unit), request.unit_dir(unit.config));
        let checkouts = context.env.user_cache_dir();
        let outside =
            tools.compiler.layout.include_dirs.iter().chain(&checkouts).map(PathBuf::as_path);
        let private = Vec::from_iter(recipe.folders().chain(outside));
        let mut contents = Vec::new();
        for file in &built.files {
            refuse_private_paths(file, &private, platform)?;
            contents.push((entry(file, unit.config.kind, &records[at]), file.bytes().to_vec()));
        }
        contents.extend(
            runtime
                .into_iter()
                .map(|(name, bytes)| (IndexedFile { name, ..IndexedFile::default() }, bytes)),
        );
        let host = || runtime::needs(context, unit.config, built.files[0].bytes(), &tools);
        let mut index = Index {
            version: Index::VERSION,
            toolkit: toolkit.version.clone(),
            supported: toolkit.targets.clone(),
            targets,
            inputs: recipe.inputs(&made.jobs[unit.config.name()])?,
            host: (unit.config.kind == UnitKind::Lib).then(host).transpose()?,
            defines_no_kernel: built.defines_no_kernel,
            files: Vec::new(),
        };
        for (file, bytes) in contents {
            let pin = prebuilt.url.as_ref().map(|_| Pin::of(&bytes));
            let file = IndexedFile { hash: fingerprint(&bytes), pin, ..file };
            output.answer.push((dir.join(&file.name), bytes));
            index.files.push(file);
        }
        let staleness = Folder::read(context, unit, prebuilt).and_then(|it| it.check()).err();
        let staleness = staleness.map(|error| error.what().to_owned()).unwrap_or_default();
        for (name, text) in [(INDEX, index.to_string()), (Request::STALENESS, staleness)] {
            output.answer.push((dir.join(name), text.into_bytes()));
        }
    }
    Ok(())
}

/// A file's name and what its compilation showed.
fn entry(file: &UnitFile, kind: UnitKind, record: &UnitRecord) -> IndexedFile {
    let mut sources = file.sources.clone();
    // Store what ptxas reported for the PTX, because users without a toolkit cannot run it.
    for source in &mut sources {
        let containers = record.containers.iter().filter(|it| it.source == source.name);
        for image in containers.flat_map(|container| &container.images) {
            source.facts.note_assembled(image);
        }
    }
    let name = file.path.rsplit('/').next().unwrap_or_default().to_owned();
    match kind {
        UnitKind::Lib => IndexedFile { name, objects: sources, ..IndexedFile::default() },
        UnitKind::Module => {
            IndexedFile { name, facts: sources.remove(0).facts, ..IndexedFile::default() }
        }
    }
}

/// Fails if a file contains the path of one of `folders`. Such a path reveals the author's machine
/// to users, and makes `--check` fail on every other machine.
fn refuse_private_paths(file: &UnitFile, folders: &[&Path], platform: &Platform) -> Result<()> {
    let search = |bytes: &[u8]| {
        let Some(folder) = folders.iter().find(|folder| !folder_mentions(bytes, folder).is_empty())
        else {
            return Ok(());
        };
        let what = format!(
            "the code of `{}` holds this machine's path `{}`",
            file.binary.path().display(),
            folder.display()
        );
        Err(Error::new(Code::ConfigInvalid, what).help(
            "remove the flag or the define that records it, such as `-lineinfo`, `-G` or `-g`",
        ))
    };
    if file.provenance == Provenance::Given {
        return Ok(());
    }
    // MSVC writes its own path into every object, and no flag stops it.
    if !platform.is_msvc() {
        search(file.bytes())?;
    }
    for container in file.binary.containers()? {
        for index in 0..container.images().len() {
            search(&container.payload(index)?)?;
        }
    }
    Ok(())
}
