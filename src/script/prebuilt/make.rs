//! The build script's part of `cargo fatbin prebuild`: what each prebuilt folder should hold.

use std::path::{Path, PathBuf};

use super::index::{INDEX, Index, IndexedFile};
use super::inputs::{Module, folder_mentions};
use crate::arch::Platform;
use crate::config::UnitConfig;
use crate::error::{Code, Error, Result};
use crate::hash::fingerprint;
use crate::script::context::Context;
use crate::script::obtain;
use crate::script::output::Output;
use crate::script::planner::Planner;
use crate::script::request::Request;
use crate::script::tools::Tools;
use crate::script::unit_sources::UnitSources;
use crate::verify::{Provenance, UnitFile};

/// Compiles and verifies the modules that have `prebuilt`. `context` is as `as_shipped` leaves it.
pub(in crate::script) fn make(
    context: &Context,
    units: &[UnitSources<'_>],
    request: &Request,
    output: &mut Output,
) -> Result<()> {
    let dir_of = |unit: &UnitConfig| request.dir.join(Request::MODULES).join(unit.name());
    for unit in &context.config.units {
        let Some(folder) = &unit.prebuilt else { continue };
        let text = folder.value.display().to_string();
        output.answer.push((dir_of(unit).join(Request::FOLDER), text.into_bytes()));
    }
    let modules = Vec::from_iter(
        units.iter().filter_map(|unit| Some((unit, unit.config.prebuilt.as_ref()?))),
    );
    if modules.is_empty() {
        return Ok(());
    }
    // The processor decides which GPUs need PTX, and the files are to be the same from every machine.
    let platform = Platform::from_here(Some("x86_64-unknown-linux-gnu"));
    let (planner, toolkit) = Planner::find(&context.env, &context.config, &platform)?;
    let (tools, findings) = (Tools::new(context, &toolkit)?, &mut output.findings);
    let (mut chosen, mut targets) = (Vec::new(), Vec::new());
    for (unit, folder) in &modules {
        let Some(plan) = planner.unit(unit.config)? else {
            let what = format!(
                "{} cannot be prebuilt, because this list or toolkit skips it",
                unit.config
            );
            return Err(Error::new(Code::ConfigInvalid, what)
                .at(&folder.origin)
                .help("use a toolkit that builds it, or remove its `prebuilt`"));
        };
        targets.push(plan.targets);
        chosen.extend(unit.choose(&planner)?);
    }
    let plans = chosen.iter().map(|unit| unit.plan.clone()).collect();
    let deployments = context.check_plans(&planner, plans, findings)?;
    let made = obtain::from_sources(context, &chosen, Some(&tools), &planner.plan, findings)?;
    let verified = context.verify(&planner, &deployments, Some(&tools), &made.units, findings);
    made.forget_faulty(&tools.cache, findings);
    let records = verified?;

    for (((unit, _), built), targets) in modules.into_iter().zip(&made.units).zip(targets) {
        let (module, dir) = (Module::new(context, unit), dir_of(unit.config));
        let checkouts = context.env.user_cache_dir();
        let outside =
            tools.compiler.layout.include_dirs.iter().chain(&checkouts).map(PathBuf::as_path);
        let private = Vec::from_iter(module.folders().chain(outside));
        let mut index = Index {
            version: Index::VERSION,
            toolkit: toolkit.version.clone(),
            supported: toolkit.targets.clone(),
            targets,
            inputs: module.inputs(&made.jobs[unit.config.name()])?,
            files: Vec::new(),
        };
        for file in &built.files {
            refuse_private_paths(file, &private)?;
            let name = file.path.rsplit('/').next().unwrap_or_default().to_owned();
            output.answer.push((dir.join(&name), file.bytes().to_vec()));
            // Users without a toolkit cannot ask ptxas about the PTX.
            let (source, mut facts) = (&file.sources[0].name, file.sources[0].facts.clone());
            let record = records.iter().filter(|record| record.name == built.plan.name);
            for container in record.flat_map(|it| &it.containers).filter(|it| it.source == *source)
            {
                for image in &container.images {
                    facts.note_assembled(image);
                }
            }
            index.files.push(IndexedFile { name, hash: fingerprint(file.bytes()), facts });
        }
        let staleness = super::open(context, unit).err().map(|error| error.what().to_owned());
        for (name, text) in
            [(INDEX, index.to_string()), (Request::STALENESS, staleness.unwrap_or_default())]
        {
            output.answer.push((dir.join(name), text.into_bytes()));
        }
    }
    Ok(())
}

/// Such a path tells users about the author's machine, and makes `--check` fail on every other.
fn refuse_private_paths(file: &UnitFile, folders: &[&Path]) -> Result<()> {
    if file.provenance == Provenance::Given {
        return Ok(());
    }
    for container in file.binary.containers()? {
        let mut parts = vec![container.bytes.into()];
        for index in 0..container.images().len() {
            parts.push(container.payload(index)?);
        }
        if let Some(folder) = folders
            .iter()
            .find(|folder| parts.iter().any(|part| !folder_mentions(part, folder).is_empty()))
        {
            let what = format!(
                "the code of `{}` holds this machine's path `{}`",
                file.sources[0].name,
                folder.display()
            );
            return Err(Error::new(Code::ConfigInvalid, what).help(
                "remove the flag or the define that records it, such as `-lineinfo` or `-G`",
            ));
        }
    }
    Ok(())
}
