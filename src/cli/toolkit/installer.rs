//! The package managers that fetch a toolkit. They apply the user's mirrors, proxies and
//! certificates, and verify their downloads.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::arch::CudaVersion;
use crate::error::{Code, Error, Result};
use crate::sys::Env;
use crate::toolkit::{DRIVER, Product, Wheel};

/// Earlier wheels have ptxas but no nvcc.
const FIRST_WHEELS: CudaVersion = CudaVersion::new(13, 0);
/// Builds do not need cuobjdump, so it is requested only for releases that are known to have it.
const FIRST_CUOBJDUMP_IN_CONDA: CudaVersion = CudaVersion::new(12, 1);
const FIRST_CUOBJDUMP_WHEEL: CudaVersion = CudaVersion::new(13, 2);

#[derive(Debug)]
pub(super) struct Installer {
    manager: Manager,
    program: PathBuf,
    release: CudaVersion,
    libraries: Vec<&'static Product>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Manager {
    PythonModule,
    Pip,
    Uv,
    Conda,
}

impl Installer {
    /// The first package manager on PATH that can install `release`.
    pub fn find(env: &Env, release: CudaVersion) -> Result<Installer> {
        let wheels = release >= FIRST_WHEELS;
        let choices: &[(&str, Manager)] = if wheels {
            &[
                ("python3", Manager::PythonModule),
                ("python", Manager::PythonModule),
                ("pip3", Manager::Pip),
                ("pip", Manager::Pip),
                ("uv", Manager::Uv),
            ]
        } else {
            &[("micromamba", Manager::Conda), ("mamba", Manager::Conda), ("conda", Manager::Conda)]
        };
        let mut on_path = choices.iter().filter_map(|&(name, manager)| {
            Some(Installer { manager, program: env.which(name)?, release, libraries: Vec::new() })
        });
        on_path.find(|installer| installer.works(env)).ok_or_else(|| {
            let refuse = |needs| {
                Error::new(Code::InstallFailed, format!("installing CUDA {release} needs {needs}"))
            };
            if wheels {
                refuse("pip or uv, and neither is on PATH in working order").help(
                    "install pip (the package python3-pip, or `python3 -m ensurepip`), or uv from \
                     https://docs.astral.sh/uv/",
                )
            } else {
                refuse("micromamba, mamba or conda, and none is on PATH in working order")
                    .note("before 13.0, NVIDIA's wheels have no nvcc, so it comes from conda-forge")
                    .help(
                        "get micromamba, one file that needs no root, from \
                         https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
                    )
                    .help(
                        "or, if the driver supports CUDA 13 where the program will run, use `cargo \
                         fatbin toolkit install 13.0`, which needs only pip",
                    )
            }
        })
    }

    /// Adds libraries to the install, and fails if this source has no linkable copy of one.
    pub fn add(&mut self, libraries: &[&'static Product]) -> Result<()> {
        for product in libraries {
            if let Some(advice) = self.advice_for(product) {
                let (source, release, name) = (self.source(), self.release, product.name);
                let what = format!("CUDA {release} from {source} has no `{name}` to link");
                return Err(Error::new(Code::InstallFailed, what).help(advice));
            }
        }
        self.keep(libraries);
        Ok(())
    }

    /// Adds the libraries that this source offers, with their dependencies, and ignores the others.
    pub fn keep(&mut self, libraries: &[&'static Product]) {
        for product in libraries.iter().flat_map(|product| product.with_needs()) {
            // On Windows, the driver's import library comes with the runtime.
            let is_included = cfg!(windows) && product.name == DRIVER;
            if self.advice_for(product).is_none()
                && !is_included
                && !self.libraries.contains(&product)
            {
                self.libraries.push(product);
            }
        }
    }

    /// Where else to get a product that this source does not offer.
    fn advice_for(&self, product: &Product) -> Option<&'static str> {
        match (self.manager, product.name) {
            (Manager::Conda, name) if name != "nccl" => None,
            _ if cfg!(windows) => product.windows_advice(),
            (_, DRIVER) => Some(
                "install the NVIDIA driver, which has it, or ask for CUDA 12.9, which has its stub",
            ),
            _ => None,
        }
    }

    /// Whether the package manager runs. Debian's Python comes without pip, and a version manager's
    /// shim may lead nowhere.
    fn works(&self, env: &Env) -> bool {
        let answer = env.run_within(self.program(env).arg("--version"), Duration::from_secs(60));
        answer.is_ok_and(|finished| finished.status.success())
    }

    fn program(&self, env: &Env) -> Command {
        let mut command = env.command(&self.program);
        if self.manager == Manager::PythonModule {
            command.args(["-m", "pip"]);
        }
        command
    }

    pub fn source(&self) -> &'static str {
        if self.manager == Manager::Conda { "conda-forge" } else { "NVIDIA's wheels" }
    }

    /// Installs into `target`, which does not exist yet. Temporary files go to `scratch`, so that
    /// they are swept up with it after a kill.
    pub fn command(&self, env: &Env, target: &Path, scratch: &Path) -> Command {
        let mut command = self.program(env);
        command.env("TMPDIR", scratch);
        match self.manager {
            Manager::PythonModule | Manager::Pip => {
                command.args(["install", "--no-compile", "--no-warn-conflicts"]);
                // These settings are about Python's own folders, which `--target` leaves alone, yet
                // pip refuses to combine them with it. A variable also overrides pip.conf.
                command.env("PIP_USER", "0").env("PIP_REQUIRE_VIRTUALENV", "0");
                for name in ["PIP_REQUIRE_VENV", "PIP_PREFIX", "PIP_ROOT"] {
                    command.env_remove(name);
                }
                command.env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
                command.env("PIP_ROOT_USER_ACTION", "ignore");
                self.add_wheels(&mut command, target);
            }
            Manager::Uv => self.add_wheels(command.args(["pip", "install"]), target),
            Manager::Conda => {
                let release = self.release;
                command.args(["create", "--yes", "--override-channels"]);
                command.args(["--channel", "conda-forge", "--prefix"]).arg(target);
                // The package `cuda-nvcc` would also install gcc. `cuda-version` pins the other
                // packages to the release.
                command.arg(format!("cuda-version={release}"));
                command.arg(format!("cuda-nvcc-impl={release}"));
                command.args(["cuda-cudart-static", "cuda-cudart-dev"]);
                if release >= FIRST_CUOBJDUMP_IN_CONDA {
                    command.arg("cuda-cuobjdump");
                }
                command.args(self.libraries.iter().map(|product| product.conda));
                // The folder will be moved, so conda must not register it as an environment.
                command.env("CONDA_REGISTER_ENVS", "false");
            }
        }
        command
    }

    /// The meta-package pins only the components whose extras are named. Any other component would
    /// come in its newest release: a cicc newer than ptxas, or an NVRTC whose PTX this release's
    /// driver cannot read.
    fn add_wheels(&self, command: &mut Command, target: &Path) {
        let cuobjdump = if self.release >= FIRST_CUOBJDUMP_WHEEL { ",cuobjdump" } else { "" };
        command.args(["--only-binary", ":all:", "--target"]).arg(target);
        let mut extras = format!("nvcc,cudart,cccl{cuobjdump}");
        for Product { name, wheel, .. } in &self.libraries {
            match wheel {
                // The extra allows any later nvJitLink, which also writes PTX.
                _ if *name == "nvJitLink" => {
                    command.arg(format!("nvidia-nvjitlink=={}.*", self.release));
                    extras += ",nvjitlink";
                }
                Wheel::Extra => extras += &format!(",{}", name.to_ascii_lowercase()),
                _ => _ = command.arg(format!("nvidia-{name}-cu{}", self.release.major)),
            }
        }
        command.arg(format!("cuda-toolkit[{extras}]=={}.*", self.release));
    }
}
