//! What a prebuilt library is linked with: a CUDA runtime, and this machine's C and C++ runtimes.

use semver::Version;

use super::folder::{Folder, stale};
use crate::config::{UnitConfig, UnitKind};
use crate::error::{Code, Error, Result};
use crate::link;
use crate::record::{Cudart, Runtime};
use crate::script::context::Context;
use crate::script::tools::Tools;
use crate::sys::files;
use crate::toolkit::{Toolkit, release_of};

/// How a prebuilt library is to be linked. The CUDA runtime's files are in place.
#[derive(Clone)]
pub(in crate::script) struct Runtimes {
    /// The nvcc that made the library.
    pub(super) made_by: Version,
    pub cuda: Runtime,
    /// As rustc's `-l` takes it.
    pub cxx: String,
}

/// Whether the runtime and the libraries of this machine's toolkit can serve what `made_by` has compiled.
/// A device link names a symbol that only its own toolkit's device runtime has.
pub(super) fn suits(context: &Context, local: &Toolkit, made_by: &Version) -> bool {
    let has_device_link =
        |unit: &UnitConfig| unit.is_enabled && unit.rdc && unit.prebuilt.is_some();
    if context.config.units.iter().any(has_device_link) {
        return local.version == *made_by;
    }
    local.version.major == made_by.major && local.release() >= release_of(made_by)
}

/// Puts a CUDA runtime where the linker looks, and fails unless `archive` links on this machine.
pub(super) fn provide(
    context: &Context,
    unit: &UnitConfig,
    folder: &Folder<'_>,
    archive: &[u8],
) -> Result<Runtimes> {
    let (Context { env, cargo, config, .. }, index) = (context, &folder.index);
    let (platform, dir) = (&cargo.platform, cargo.runtime_dir());
    // A program has one runtime, and the crates that are compiled here bring the local toolkit's.
    let local = context.local().ok().map(|(_, toolkit)| toolkit).filter(|toolkit| {
        let provide = |tools: Tools| {
            link::provide_runtime(&tools.compiler, platform, &dir, config.cudart, unit.rdc)
        };
        suits(context, toolkit, &index.toolkit)
            && Tools::new(context, toolkit).and_then(provide).is_ok()
    });
    if local.is_none() {
        unpack(context, unit, folder)?;
    }
    let needs =
        index.host.as_ref().ok_or_else(|| stale(format!("{unit} was prebuilt as a module")))?;
    let static_runtime = link::runtime_files(Cudart::Static, false, platform).remove(0);
    let static_runtime = (config.cudart == Cudart::Static).then(|| dir.join(static_runtime));
    let cxx =
        needs.check(env, platform, archive, static_runtime, &cargo.work_dir(unit.name())).map_err(
            |error| error.prefixed(&format!("{unit} cannot be linked here as it was prebuilt")),
        )?;
    let release = local.map_or(release_of(&index.toolkit), Toolkit::release);
    Ok(Runtimes {
        made_by: index.toolkit.clone(),
        cuda: Runtime { release, cudart: config.cudart },
        cxx,
    })
}

/// Takes the runtime that came with the library.
fn unpack(
    Context { cargo, config, .. }: &Context,
    unit: &UnitConfig,
    folder: &Folder<'_>,
) -> Result<()> {
    let (files, dir) = (&folder.index.files, cargo.runtime_dir());
    for name in link::runtime_files(config.cudart, unit.rdc, &cargo.platform) {
        // A shared library comes under the name that programs load, which ends in its version.
        let Some(file) = files.iter().find(|file| file.name.starts_with(&name)) else {
            return Err(Error::new(Code::PrebuiltUnavailable, format!("{unit} was prebuilt without `{name}`"))
                .help("unset FATBIN_CUDART if it is set; if the crate is yours and `cudart` has changed, run `cargo fatbin prebuild`"));
        };
        let bytes = folder.bytes(file)?;
        files::write(&dir.join(&file.name), &bytes)?;
        files::write(&dir.join(name), &bytes)?;
    }
    for dll in
        files.iter().filter(|file| config.cudart == Cudart::Shared && file.name.ends_with(".dll"))
    {
        files::write(&dir.join(&dll.name), &folder.bytes(dll)?)?;
    }
    Ok(())
}

/// The names and the bytes of the toolkit's files that go with a library. An application can choose
/// between the static runtime and the shared one, so both go.
pub(super) fn to_ship(
    context: &Context,
    unit: &UnitConfig,
    tools: &Tools,
) -> Result<Vec<(String, Vec<u8>)>> {
    let Context { cargo, config, .. } = context;
    if unit.kind == UnitKind::Module {
        return Ok(Vec::new());
    }
    let dir = cargo.work_dir(unit.name()).join("runtime");
    let provide =
        |cudart| link::provide_runtime(&tools.compiler, &cargo.platform, &dir, cudart, unit.rdc);
    provide(config.cudart)?;
    // A toolkit need not have the other one.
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
