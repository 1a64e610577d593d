//! A ptxas that a package bundles, to compile kernels at run time. The file is read and never run.

use super::advice::Advice;
use crate::arch::CudaVersion;
use crate::cli::report::{Problem, Report};
use crate::cli::scan::Input;
use crate::cli::unpack::base_name;
use crate::coverage::Deployment;
use crate::error::{Code, Error};
use crate::read::release_in_banner;

pub(super) struct BundledPtxas {
    pub path: String,
    release: CudaVersion,
}

impl BundledPtxas {
    pub fn of(input: &Input) -> Option<Self> {
        if !base_name(&input.path).starts_with("ptxas") {
            return None;
        }
        let release = release_in_banner(input.binary.as_ref().ok()?.contents().next()?)?;
        Some(BundledPtxas { path: input.path.clone(), release })
    }

    /// SASS needs a driver of its toolkit's major version. Triton always uses its own ptxas, so a
    /// newer major version there fails the check. Any other ptxas that is newer than the driver
    /// draws a warning.
    pub fn check(
        &self,
        package: &str,
        deployments: &[Deployment],
        report: &mut Report,
    ) -> Option<Advice> {
        let is_for_blackwell = base_name(&self.path).starts_with("ptxas-blackwell");
        let users = deployments.iter().filter(|it| !is_for_blackwell || it.gpu.major() >= 10);
        let driver =
            users.filter_map(|it| it.newest_driver()).min().filter(|&it| it < self.release)?;
        let release = self.release;
        let reason = format!(
            "{package} brings ptxas {release}, which is newer than the CUDA {driver} driver"
        );
        let is_triton = self.path.split(['/', '!', '\\']).any(|folder| folder == "triton");
        let other = match (is_triton, is_for_blackwell) {
            (true, false) => "set TRITON_PTXAS_PATH to",
            (true, true) => "set TRITON_PTXAS_BLACKWELL_PATH to",
            (false, _) => "install",
        };
        let fix =
            format!("update the NVIDIA driver, or {other} a ptxas from CUDA {driver} or older");
        if driver.major == self.release.major {
            report.warnings.push(format!(
                "{reason}; the SASS that it writes should load, but if it does not, {fix}"
            ));
        } else if is_triton {
            let what = format!("the kernels that {package} compiles at run time will not load");
            report.problems.push(Problem(Error::new(Code::DriverTooOld, what).help(&fix)));
            let error = Some("200, \"device kernel image is invalid\"".to_owned());
            return Some(Advice { reason, error, fix });
        } else {
            report
                .warnings
                .push(format!("{reason}, so the kernels that it compiles will not load; {fix}"));
        }
        None
    }
}
