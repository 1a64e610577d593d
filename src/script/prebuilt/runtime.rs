//! What a prebuilt library is linked with: a CUDA runtime, and this machine's C and C++ runtimes.

use std::path::PathBuf;

use semver::Version;

use super::folder::{Folder, stale};
use super::index::IndexedFile;
use crate::config::{UnitConfig, UnitKind};
use crate::error::Result;
use crate::link::{self, HostNeeds, Trial};
use crate::record::{Cudart, Runtime};
use crate::script::context::Context;
use crate::script::tools::Tools;
use crate::sys::files;
use crate::toolkit::release_of;

/// How a prebuilt library is to be linked. The CUDA runtime's files are in place.
#[derive(Clone)]
pub(in crate::script) struct Runtimes {
    /// The nvcc that made the library.
    pub(super) made_by: Version,
    pub cuda: Runtime,
    /// The C++ runtime, as rustc's `-l` takes it.
    pub cxx: String,
}

/// This machine's toolkit, if its runtime and its libraries can serve code that nvcc `made_by`
/// compiled. With a device link the versions must be equal, because the link uses a symbol that
/// only its own toolkit's device runtime has.
pub(super) fn local_tools(context: &Context, made_by: &Version) -> Option<Tools> {
    let (_, local) = context.local().ok()?;
    let has_device_link =
        |unit: &UnitConfig| unit.is_enabled && unit.rdc && unit.prebuilt.is_some();
    if context.config.units.iter().any(has_device_link) && local.version != *made_by {
        return None;
    }
    let tools = Tools::new(context, local).ok()?;
    let runtime = link::headers_release(&tools.compiler).unwrap_or(local.release());
    [runtime, local.release()].iter().all(|own| own.serves(release_of(made_by))).then_some(tools)
}

/// Puts a CUDA runtime where the linker looks, and fails unless `archive` links on this machine.
pub(super) fn provide(
    context: &Context,
    unit: &UnitConfig,
    folder: &Folder<'_>,
    archive: &[u8],
) -> Result<Runtimes> {
    let (Context { env, cargo, config, .. }, index) = (context, &folder.index);
    let shipped = Runtime { release: release_of(&index.toolkit), cudart: config.cudart };
    // Prefer the local toolkit's runtime. A program has only one runtime, and the crates that are
    // compiled here bring that one.
    let local = local_tools(context, &index.toolkit)
        .and_then(|tools| tools.place_runtime(context, unit.rdc).ok());
    let cuda = match local {
        Some(runtime) => runtime,
        None => context.place_runtime(shipped, unit.rdc, || unpack(context, unit, folder))?,
    };
    let needs =
        index.host.as_ref().ok_or_else(|| stale(format!("{unit} was prebuilt as a module")))?;
    let cxx =
        trial(context, unit, archive, cargo.runtime_dir()).check(env, needs).map_err(|error| {
            error.prefixed(&format!("{unit} cannot be linked here as it was prebuilt"))
        })?;
    Ok(Runtimes { made_by: index.toolkit.clone(), cuda, cxx })
}

fn trial<'a>(
    context: &'a Context,
    unit: &UnitConfig,
    archive: &'a [u8],
    runtime_dir: PathBuf,
) -> Trial<'a> {
    let Context { cargo, config, .. } = context;
    let (platform, dir) = (&cargo.platform, cargo.work_dir(unit.name()));
    Trial { archive, cudart: config.cudart, rdc: unit.rdc, runtime_dir, platform, dir }
}

/// What a newly compiled archive needs of the machines that will link it. [`to_ship`] must have
/// run.
pub(super) fn needs(
    context: &Context,
    unit: &UnitConfig,
    archive: &[u8],
    tools: &Tools,
) -> Result<HostNeeds> {
    let flags = context.config.options_of(unit).flags;
    let flags = Vec::from_iter(flags.iter().map(|flag| flag.value.as_str()));
    trial(context, unit, archive, shipping_dir(context, unit)).needs(&tools.compiler, &flags)
}

fn shipping_dir(context: &Context, unit: &UnitConfig) -> PathBuf {
    context.cargo.work_dir(".shipped").join(unit.name())
}

/// Copies the runtime that was shipped with the library to where the linker looks.
fn unpack(
    Context { cargo, config, .. }: &Context,
    unit: &UnitConfig,
    folder: &Folder<'_>,
) -> Result<()> {
    let dir = cargo.runtime_dir();
    for name in link::runtime_files(config.cudart, unit.rdc, &cargo.platform) {
        let file = folder.runtime_file(&name)?;
        let bytes = folder.bytes(file)?;
        files::write(&dir.join(&file.name), &bytes)?;
        files::write(&dir.join(name), &bytes)?;
    }
    let is_loaded =
        |file: &&IndexedFile| config.cudart == Cudart::Shared && file.name.ends_with(".dll");
    for dll in folder.index.files.iter().filter(is_loaded) {
        files::write(&dir.join(&dll.name), &folder.bytes(dll)?)?;
    }
    Ok(())
}

/// The names and the bytes of the toolkit's files that ship with a library. Both the static and the
/// shared runtime ship, because an application can choose either.
pub(super) fn to_ship(
    context: &Context,
    unit: &UnitConfig,
    tools: &Tools,
) -> Result<Vec<(String, Vec<u8>)>> {
    let Context { cargo, config, .. } = context;
    if unit.kind == UnitKind::Module {
        return Ok(Vec::new());
    }
    let dir = shipping_dir(context, unit);
    files::fresh_dir(&dir)?;
    let provide =
        |cudart| link::provide_runtime(&tools.compiler, &cargo.platform, &dir, cudart, unit.rdc);
    provide(config.cudart)?;
    // Ship the other kind of runtime too, if the toolkit has it.
    let _ = match config.cudart {
        Cudart::Static => provide(Cudart::Shared),
        Cudart::Shared => provide(Cudart::Static),
        Cudart::None => Ok(()),
    };
    let mut paths = files::list(&dir);
    paths.sort();
    let mut shipped: Vec<(String, Vec<u8>)> = Vec::new();
    for path in paths.iter().rev() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !shipped.iter().any(|(versioned, _)| versioned.starts_with(&name)) {
            shipped.push((name, files::read(path)?));
        }
    }
    Ok(shipped)
}
