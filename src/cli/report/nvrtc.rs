//! Holding the files that compile kernels as they run to the NVRTC that they would load.

use std::path::Path;

use super::{FileReport, Row};
use crate::arch::{CudaVersion, ImageKind};
use crate::cli::scan::{Input, Source};
use crate::cli::unpack::base_name;
use crate::coverage::{Cause, Deployment, NvrtcOutput, Verdict, Way};
use crate::read::{Binary, release_in_banner};
use crate::verify::{Fix, Loader, fix_of_other_code, other_toolkit, reason};

/// A copy of the compiler. It is read, never run.
#[derive(Clone)]
pub(super) struct Nvrtc {
    path: String,
    soname: String,
    release: CudaVersion,
}

/// How a file uses NVRTC.
pub(super) struct NvrtcUse {
    output: NvrtcOutput,
    /// The name by which it loads the library. It has none if it leaves that to its program.
    needed: Option<String>,
    /// The copy that this machine's loader finds for it.
    loaded: Option<Nvrtc>,
}

fn is_nvrtc(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.trim_start_matches("lib").starts_with("nvrtc") && !name.contains("builtins")
}

impl Nvrtc {
    pub fn of(path: &str, binary: &Binary) -> Option<Self> {
        let soname = binary.host().ok().map(|host| host.name).filter(|name| is_nvrtc(name))?;
        let release = release_in_banner(binary.contents().next()?)?;
        Some(Nvrtc { path: path.to_owned(), soname, release })
    }
}

impl NvrtcUse {
    pub fn of(input: &Input, loader: &Loader) -> Option<Self> {
        let binary = input.binary.as_ref().ok()?;
        let is_wanted =
            |name: &str| name.starts_with("nvrtcGet") || name.contains("nvJitLinkGetLinkedCubin");
        let imports = binary.imports(is_wanted).ok()?;
        let has = |name: &str| imports.contains_key(name);
        let ptx = has("nvrtcGetPTX");
        // nvJitLink makes a cubin of PTX without the driver's help.
        let cubin =
            has("nvrtcGetCUBIN") || (ptx && imports.keys().any(|name| name.contains("nvJitLink")));
        let host = binary.host().ok().filter(|_| ptx || cubin)?;
        let needed = host.needed.iter().find(|name| is_nvrtc(name)).cloned();
        let mut loaded = None;
        if input.source != Source::Archive {
            let mut found = loader.libraries(binary.path(), host).found.into_iter();
            let path = found.find(|(_, host)| is_nvrtc(&host.name)).map(|(path, _)| path);
            loaded = path
                .and_then(|path| Nvrtc::of(&path.to_string_lossy(), &Binary::open(&path).ok()?));
        }
        Some(NvrtcUse { output: NvrtcOutput { ptx, cubin }, needed, loaded })
    }

    /// Of the copies that were given, the loader's choice or else the nearest. A Python package loads
    /// its own copy first, so one from elsewhere on this machine counts only if none was given.
    fn nvrtc<'a>(&'a self, user: &str, given: &'a [Nvrtc]) -> Option<&'a Nvrtc> {
        let fits = |copy: &&Nvrtc| {
            let names = [&*copy.soname, base_name(&copy.path)];
            self.needed
                .as_ref()
                .is_none_or(|needed| names.iter().any(|it| it.eq_ignore_ascii_case(needed)))
        };
        let rank = |copy: &&Nvrtc| {
            let real = crate::sys::real_path(copy.path.as_ref());
            let is_loaded =
                self.loaded.as_ref().is_some_and(|it| real.as_deref() == Some(Path::new(&it.path)));
            let parts = |path| str::split(path, ['/', '\\', '!']);
            let shared = parts(user).zip(parts(&copy.path)).take_while(|(a, b)| a == b).count();
            (is_loaded, shared, copy.release)
        };
        given.iter().filter(fits).max_by_key(rank).or(self.loaded.as_ref())
    }

    fn unknown(&self) -> (String, Fix) {
        let library = self.needed.as_deref().unwrap_or("NVRTC");
        let needs = match self.output.cubin {
            true => "a driver of that library's major version",
            false => "a driver that is at least as new as that library",
        };
        let reason = format!(
            "the file compiles kernels at run time with {library}, which was not found, and they need {needs}"
        );
        (reason, Fix("give the environment, or the package that has NVRTC too".to_owned()))
    }

    fn row(&self, nvrtc: &Nvrtc, deployment: Deployment) -> Row {
        let release = nvrtc.release;
        let cause = match self.output.judge(release, deployment) {
            Ok((image, needs)) => {
                let row = Row::blank(deployment, Verdict::Runs(Way::of(image)));
                return Row { image: Some(image), oldest_driver: Some(needs), ..row };
            }
            Err(cause) => cause,
        };
        let subject = format!("what the file compiles at run time with NVRTC {release}");
        let (gpu, driver) = (deployment.gpu, deployment.newest_driver());
        let needs = cause.newer_driver().map(|(_, needs)| needs);
        let (reason, fix) = match (&cause, needs.zip(driver)) {
            (Cause::DriverTooOld { image, .. }, Some((needs, driver))) => {
                let kind = if matches!(image, ImageKind::Ptx(..)) { "PTX" } else { "a cubin" };
                let mut fixes = Vec::new();
                if gpu.has_driver_for(needs) {
                    fixes.push("update the NVIDIA driver".to_owned());
                }
                if driver >= gpu.first_driver() {
                    fixes.push(match driver.major == release.major {
                        true => format!("replace `{}` with NVRTC {driver} or older", nvrtc.path),
                        false => format!("use a build for CUDA {driver} or older"),
                    });
                }
                (
                    format!("{subject} is {kind} that needs a driver for CUDA {needs}"),
                    fixes.join(", or "),
                )
            }
            _ => {
                let fix =
                    match other_toolkit(gpu, Some(release)).filter(|_| cause == Cause::NoImage) {
                        Some(other) => format!("use a build that has the NVRTC of {other}"),
                        None => fix_of_other_code(&cause, deployment, release),
                    };
                (reason(&cause, &subject), fix)
            }
        };
        Row { oldest_driver: needs, ..Row::blank(deployment, Verdict::Nothing) }.failing(
            Some(cause),
            reason,
            Fix(fix),
        )
    }
}

/// Brings NVRTC into the verdicts on the files of one given path. Returns warnings.
pub(super) fn judge(
    files: &mut Vec<FileReport>,
    given: &[Nvrtc],
    deployments: &[Deployment],
) -> Vec<String> {
    let has_other_code = files.iter().any(|file| file.has_code);
    let mut warnings = Vec::new();
    files.retain_mut(|file| {
        let Some(usage) = file.nvrtc_use.take() else { return true };
        let Some(nvrtc) = usage.nvrtc(&file.path, given) else {
            let (reason, fix) = usage.unknown();
            if !has_other_code {
                let row = |&it| {
                    Row::blank(it, Verdict::Unknown).failing(None, reason.clone(), fix.clone())
                };
                (file.gpus, file.compiles_at_run_time) =
                    (deployments.iter().map(row).collect(), true);
            } else if !usage.output.cubin {
                // Cubins load on any driver of their major version, as the other code's SASS does.
                warnings
                    .push(format!("`{}` was not checked in full: {reason}; {}", file.path, fix.0));
            }
            return file.has_code || file.compiles_at_run_time;
        };
        file.compiles_at_run_time = true;
        for (own, &deployment) in file.gpus.iter_mut().zip(deployments) {
            let compiled = usage.row(nvrtc, deployment);
            let oldest_driver = own.oldest_driver.max(compiled.oldest_driver);
            let runs = matches!(own.verdict, Verdict::Runs(_) | Verdict::Partial);
            if (!file.has_code && own.cause.is_none()) || (runs && !compiled.verdict.is_covered()) {
                *own = compiled;
            } else if own.oldest_driver.is_none() {
                continue;
            }
            own.oldest_driver = own.oldest_driver.and(oldest_driver);
        }
        true
    });
    warnings
}
