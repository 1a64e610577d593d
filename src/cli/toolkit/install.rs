//! `cargo fatbin toolkit install`.

use std::path::Path;

use super::choice::{self, VersionRequest};
use super::installer::Installer;
use super::staging::{self, InstallLock, Stage};
use crate::arch::CudaVersion;
use crate::cli::output::{self, warn};
use crate::cli::trial::{self, Trial};
use crate::error::{Code, Error, Origin, Printable, Result, listed};
use crate::gpu::Machine;
use crate::sys::{Env, command_line};
use crate::toolkit::{Found, INSTALLABLE, PRODUCTS, Product, Store, Toolkit, nvcc_under};

const LICENCE: &str = "https://docs.nvidia.com/cuda/eula/";

pub(super) fn run(env: &Env, request: Option<&str>, with: &[String]) -> Result<()> {
    let (request, with) = (VersionRequest::parse(request)?, &parse_libraries(with)?);
    let store = Store::locate(env).ok_or_else(|| {
        let home = if cfg!(windows) { "LOCALAPPDATA" } else { "HOME" };
        let what = format!(
            "there is nowhere to install: neither XDG_DATA_HOME nor {home} is an absolute path"
        );
        Error::new(Code::InstallFailed, what).help("set XDG_DATA_HOME to a folder with 1 GB free")
    })?;
    let machine = Machine::detect(env)?;
    let release = request.resolve(&machine);
    if let (VersionRequest::Any | VersionRequest::Major(_), Some(driver)) =
        (request, machine.driver)
    {
        tell(&format!("Choosing CUDA {release}; this machine's driver supports {driver}."));
    }
    if release.major < 13 && env.system_folder("etc/nv_tegra_release").exists() {
        return Err(Error::new(
            Code::InstallFailed,
            format!("CUDA {release} for a Jetson comes only with JetPack"),
        )
        .note("before CUDA 13, code from the toolkit for Arm servers does not run on a Jetson")
        .help("install JetPack's own toolkit: `sudo apt install nvidia-cuda-dev`"));
    }
    for warning in choice::machine_warnings(release, &machine) {
        warn(&warning);
    }

    staging::sweep(&store, None);
    let toolkit = match already_installed(env, &store, release, with) {
        Some(toolkit) => toolkit,
        None => install(env, &store, release, with)?,
    };
    staging::rank_first(&store, release)?;
    say_if_builds_pick_another(env, &toolkit);
    output::print(&toolkit.nvcc.display().to_string())
}

fn already_installed(
    env: &Env,
    store: &Store,
    release: CudaVersion,
    with: &[&Product],
) -> Option<Toolkit> {
    let toolkit = prove(env, &store.folder_of(release), release, with).ok()?;
    tell(&format!("CUDA {release} is already installed."));
    Some(toolkit)
}

fn install(
    env: &Env,
    store: &Store,
    release: CudaVersion,
    with: &[&'static Product],
) -> Result<Toolkit> {
    let mut installer = Installer::find(env, release)?;
    installer.add(with)?;
    let install_lock = InstallLock::take(store, release, || {
        tell(&format!("Waiting for another install of CUDA {release} to end."));
    })?;
    if let Some(toolkit) = already_installed(env, store, release, with) {
        return Ok(toolkit);
    }
    staging::sweep(store, Some(&install_lock));

    // The whole toolkit is fetched anew and swapped in, so that a build never sees half of it.
    let folder = store.folder_of(release);
    installer.keep(&installed_libraries(&folder));
    let source = installer.source();
    tell(&format!("Installing CUDA {release} from {source} into {}", folder.display()));
    tell(&format!("It is NVIDIA's software, under the CUDA Toolkit's licence: {LICENCE}"));
    let stage = install_lock.stage()?;
    fetch(env, &installer, &stage, release)?;
    prove(env, &stage.toolkit(), release, with)?;
    stage.publish()?;

    let toolkit = prove(env, &folder, release, with)?;
    tell(&format!("Installed nvcc {} in {}", toolkit.version, folder.display()));
    // The toolkit is kept even if the trial fails, since the fix is another host compiler.
    match trial::run(env, &toolkit) {
        Ok(Trial { problem: Some(problem), .. }) => warn(&problem),
        Ok(_) => {}
        Err(error) => warn(&error.into_warning()),
    }
    Ok(toolkit)
}

fn fetch(env: &Env, installer: &Installer, stage: &Stage, release: CudaVersion) -> Result<()> {
    let mut command = installer.command(env, &stage.toolkit(), &stage.scratch());
    let why = match env.run_aloud(&mut command) {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(cause) => cause.to_string(),
    };
    let what = format!("cannot fetch CUDA {release} from {} ({why})", installer.source());
    let mut error = Error::new(Code::InstallFailed, what).command(&command_line(&command)).help(
        "its own message is above; check the network and the disk's free space, and try again",
    );
    if !INSTALLABLE.contains(&release) {
        let known = listed(INSTALLABLE, "and");
        error = error.help(format!("there may be no such release; the known releases are {known}"));
    }
    Err(error)
}

/// The toolkit in `folder`, if it runs, is `release`, and has the libraries.
fn prove(env: &Env, folder: &Path, release: CudaVersion, with: &[&Product]) -> Result<Toolkit> {
    let refuse = |fault: &str| {
        Error::new(Code::InstallFailed, format!("the download of CUDA {release} {fault}")).help(
            "NVIDIA builds it for Windows and for Linux with glibc, on x86-64 and Arm; on such a \
             machine, check the package manager's settings",
        )
    };
    let nvcc = nvcc_under(folder).ok_or_else(|| refuse("has no nvcc"))?;
    let toolkit = Toolkit::at(env, &nvcc, Found::Installed)
        .map_err(|error| refuse("does not run").note(error.what()))?;
    if toolkit.release() != release {
        return Err(refuse(&format!("has nvcc {}", toolkit.version)));
    }
    let installed = if with.is_empty() { Vec::new() } else { installed_libraries(folder) };
    if let Some(lacking) = with.iter().find(|product| !installed.contains(product)) {
        return Err(refuse(&format!("has no {}", lacking.name)));
    }
    Ok(toolkit)
}

fn say_if_builds_pick_another(env: &Env, installed: &Toolkit) {
    match Toolkit::find(env, None) {
        Ok(picked) if picked.nvcc == installed.nvcc => {}
        Ok(picked) => {
            // An environment variable selects its toolkit whatever a package's `toolkit` key requires.
            let or_require = match picked.found {
                Found::Variable(_) => String::new(),
                _ => format!(
                    ", or put `toolkit = \"{}\"` in [package.metadata.cuda]",
                    installed.release()
                ),
            };
            tell(&format!(
                "note: builds will use {}, which comes first. To use this one, set NVCC to `{}`{or_require}.",
                picked.describe(),
                installed.nvcc.display()
            ));
        }
        Err(error) => warn(&error.note("builds will fail until that is corrected").into_warning()),
    }
}

/// Reads `--with`, which takes the name of any of a product's libraries, as `link` does.
fn parse_libraries(names: &[String]) -> Result<Vec<&'static Product>> {
    let product = |name: &String| {
        let known = || PRODUCTS.iter().find(|product| product.name.eq_ignore_ascii_case(name));
        let help = match Product::of_library(name).or_else(known) {
            Some(product) if !name.contains("_static") => return Ok(product),
            Some(product) => format!("get the static library from {}", product.static_source()),
            None => {
                format!("the libraries are {}", listed(PRODUCTS.iter().map(|it| it.name), "and"))
            }
        };
        Err(Error::new(Code::ConfigInvalid, format!("there is no library `{name}` to install"))
            .at(&Origin::Option("--with"))
            .help(help))
    };
    names.iter().map(product).collect()
}

/// The products that have a library to link in the toolkit in `folder`.
fn installed_libraries(folder: &Path) -> Vec<&'static Product> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let product = |file: walkdir::DirEntry| {
        let name = file.file_name().to_str()?;
        let unix = name.strip_prefix("lib").and_then(|rest| Some(rest.split_once(".so")?.0));
        Product::of_library(unix.or(name.strip_suffix(".lib"))?)
    };
    let found: Vec<_> = files.filter_map(product).collect();
    PRODUCTS.iter().filter(|product| found.contains(product)).collect()
}

/// Prints a line on standard error, and escapes control characters in paths and other programs' output.
fn tell(line: &str) {
    output::tell(&Printable(line).to_string());
}
