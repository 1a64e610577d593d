//! Which release to install.

use crate::arch::{Arch, CudaVersion};
use crate::error::{Code, Error, Result};
use crate::gpu::Machine;
use crate::toolkit::{DEFAULT_RELEASE, INSTALLABLE};

/// The version that the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VersionRequest {
    Any,
    Major(u32),
    Release(CudaVersion),
}

impl VersionRequest {
    pub fn parse(text: Option<&str>) -> Result<VersionRequest> {
        let Some(text) = text else { return Ok(VersionRequest::Any) };
        let release = CudaVersion::parse(text)?;
        if release < INSTALLABLE[0] {
            let what = format!(
                "CUDA {text} cannot be installed: PyPI and conda-forge have no nvcc before 12.0"
            );
            return Err(Error::new(Code::InstallFailed, what)
                .help(
                    "get it from your distribution (Debian 12 has 11.8 as nvidia-cuda-toolkit) or \
                     from https://developer.nvidia.com/cuda-toolkit-archive, and set CUDA_HOME if \
                     its nvcc is not on PATH",
                )
                .help("or, with a driver for CUDA 12 and a GPU from 5.0 up, install 12.9"));
        }
        match text.matches('.').count() {
            0 => Ok(VersionRequest::Major(release.major)),
            1 => Ok(VersionRequest::Release(release)),
            _ => Err(Error::new(
                Code::ConfigInvalid,
                format!("`{text}` names one update of a release"),
            )
            .help(format!("ask for `{release}`, which installs its latest update"))),
        }
    }

    /// The newest release whose PTX the driver reads and that still compiles for the GPUs.
    pub fn resolve(self, machine: &Machine) -> CudaVersion {
        let (major, fallback) = match self {
            VersionRequest::Release(release) => return release,
            VersionRequest::Any => (None, DEFAULT_RELEASE),
            VersionRequest::Major(major) => (Some(major), usual_release_of(major)),
        };
        let runnable = INSTALLABLE.iter().copied().filter(|release| {
            major.is_none_or(|major| release.major == major)
                && machine.driver.is_some_and(|driver| *release <= driver)
        });
        let for_every_gpu = runnable.clone().rfind(|release| drops(*release, machine).is_none());
        for_every_gpu.or(runnable.max()).unwrap_or(fallback)
    }
}

/// The default release of a major version: the last if a newer major version exists, and otherwise
/// the first.
fn usual_release_of(major: u32) -> CudaVersion {
    let earlier =
        INSTALLABLE.iter().rfind(|known| known.major == major && **known < DEFAULT_RELEASE);
    earlier.copied().unwrap_or(CudaVersion::new(major, 0))
}

/// A GPU of this machine that `release` no longer compiles for, and the last release that does.
fn drops(release: CudaVersion, machine: &Machine) -> Option<(Arch, CudaVersion)> {
    machine.gpus.iter().find_map(|gpu| {
        let arch = Arch::plain(gpu.capability);
        Some((arch, arch.last_toolkit().filter(|last| *last < release)?))
    })
}

/// Warnings that code from `release` may not run here. They are not errors, since it may be meant
/// for another machine.
pub(super) fn machine_warnings(release: CudaVersion, machine: &Machine) -> Vec<String> {
    let about_gpu = drops(release, machine).map(|(arch, last)| {
        format!(
            "CUDA {release} does not compile for this machine's {} GPU; {last} is the last that does",
            arch.capability
        )
    });
    machine.driver_warning(release).into_iter().chain(about_gpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Env;

    fn machine(gpus: &str, driver: &str) -> Machine {
        let env = Env::default().with_var("FATBIN_GPUS", gpus).with_var("FATBIN_DRIVER", driver);
        Machine::from_variables(&env).unwrap()
    }

    fn chosen(request: Option<&str>, gpus: &str, driver: &str) -> String {
        VersionRequest::parse(request).unwrap().resolve(&machine(gpus, driver)).to_string()
    }

    #[test]
    fn the_default_is_the_newest_release_that_is_not_newer_than_the_driver() {
        for (driver, release) in [("12.4", "12.4"), ("12.7", "12.6"), ("13.2", "13.2")] {
            assert_eq!(chosen(None, "9.0", driver), release);
        }
        assert_eq!(chosen(None, "9.0", "40.0"), INSTALLABLE.last().unwrap().to_string());
    }

    #[test]
    fn the_default_still_compiles_for_the_oldest_gpu_where_any_release_does() {
        assert_eq!(chosen(None, "6.1,8.9", "13.0"), "12.9");
        assert_eq!(chosen(None, "3.5,8.9", "12.4"), "12.4");
    }

    #[test]
    fn without_a_driver_that_runs_any_release_the_default_is_13_0() {
        assert_eq!(chosen(None, "none", "none"), "13.0");
        assert_eq!(chosen(None, "7.5", "11.4"), "13.0");
    }

    #[test]
    fn a_major_version_is_narrowed_by_the_driver_and_a_release_is_not() {
        assert_eq!(chosen(Some("12"), "9.0", "12.4"), "12.4");
        assert_eq!(chosen(Some("12"), "none", "none"), "12.9");
        assert_eq!(chosen(Some("13"), "9.0", "12.4"), "13.0");
        assert_eq!(chosen(Some("14"), "9.0", "13.2"), "14.0");
        assert_eq!(chosen(Some("13.9"), "9.0", "12.4"), "13.9");
    }

    #[test]
    fn a_release_that_this_machine_cannot_run_is_warned_of() {
        let said = |gpus, driver| {
            machine_warnings(CudaVersion::new(13, 2), &machine(gpus, driver)).concat()
        };
        assert!(said("9.0", "12.4").contains("runs nothing built with 13.2"));
        assert!(said("9.0", "13.0").contains("not the PTX"));
        assert!(said("7.0", "13.2").contains("12.9 is the last"));
        assert_eq!(said("9.0", "13.2"), "");
        assert_eq!(said("none", "none"), "");
    }
}
