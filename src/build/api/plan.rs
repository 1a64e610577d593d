//! The plan, for scripts that ask about it or that compile with another tool.

use std::path::{Path, PathBuf};

use crate::arch::Capability;
use crate::build::read_back::{self, Built};
use crate::build::session::{self, Session};
use crate::build::{directives, files, link, outputs};
use crate::config::Cudart;
use crate::error::{Error, Origin, Result};
use crate::read::{self, Container};
use crate::record::UnitRecord;

/// The images that the package's `archs` come to with this machine's toolkit, from
/// [`Build::plan`](super::Build::plan).
///
/// To keep a `cc` or CMake build, give it the plan, then have the result verified:
///
/// ```no_run
/// # fn main() -> Result<(), fatbin::Error> {
/// # fn build_with_cmake(_: &str) -> std::path::PathBuf { unimplemented!() }
/// let Some(plan) = fatbin::Build::new().plan()? else { return Ok(()) };
/// let archive = build_with_cmake(&plan.cmake_architectures());
/// plan.verify(archive)
/// # }
/// ```
#[derive(Debug)]
pub struct Plan {
    session: Session,
    cudart: Cudart,
}

impl Plan {
    pub(super) fn new(session: Session, cudart: Cudart) -> Self {
        Plan { session, cudart }
    }

    /// nvcc's arguments, one for each image: `-gencode=arch=compute_80,code=sm_80`.
    pub fn gencode_flags(&self) -> Vec<String> {
        self.session.setup.plan.targets.gencode_flags()
    }

    /// The value for `CMAKE_CUDA_ARCHITECTURES`: `80-real;90`.
    pub fn cmake_architectures(&self) -> String {
        self.session.setup.plan.targets.cmake_list()
    }

    /// The value for `TORCH_CUDA_ARCH_LIST`: `8.0;9.0+PTX`. That notation has no "PTX only", so such
    /// a target gets SASS too.
    pub fn torch_arch_list(&self) -> String {
        self.session.setup.plan.targets.torch_list()
    }

    /// The compute capabilities that `archs` and `gpus` name, as `(major, minor)`, lowest first.
    pub fn gpus(&self) -> Vec<(u32, u32)> {
        let pair = |gpu: Capability| (gpu.major(), gpu.minor());
        self.session.setup.plan.required.iter().map(|gpu| pair(gpu.capability)).collect()
    }

    /// The nvcc that the plan is for. Another tool must compile with this one.
    pub fn nvcc(&self) -> &Path {
        &self.session.compiler.toolkit.nvcc
    }

    /// The toolkit's release, as `(major, minor)`.
    pub fn toolkit_version(&self) -> (u32, u32) {
        let release = self.session.compiler.toolkit.release();
        (release.major, release.minor)
    }

    /// The toolkit's header folders for the target, for bindgen or a C++ compiler.
    pub fn include_dirs(&self) -> &[PathBuf] {
        &self.session.compiler.layout.include_dirs
    }

    /// The toolkit's library folders for the target, for linking cuBLAS and the like.
    pub fn library_dirs(&self) -> &[PathBuf] {
        &self.session.compiler.layout.library_dirs
    }

    /// Tells Cargo to link the CUDA runtime as the `cudart` key says, and the C++ runtime. Call it
    /// after naming a library that another tool built; [`Build::compile`](super::Build::compile)
    /// does it for its own.
    ///
    /// # Errors
    ///
    /// If the toolkit has no runtime for the target.
    pub fn link_runtime(&self) -> Result<(), Error> {
        let Session { host, cargo, compiler, .. } = &self.session;
        // The library may have a device link, and one that has none takes nothing from cudadevrt.
        let has_device_runtime = compiler.layout.library_dirs.iter().any(|folder| {
            ["libcudadevrt.a", "cudadevrt.lib"].iter().any(|name| folder.join(name).is_file())
        });
        let result =
            link::runtime(&self.session, self.cudart, has_device_runtime).map(directives::emit);
        directives::watch(host, &cargo.out_dir);
        result
    }

    /// Holds a file that another tool built to this plan, as if it were one of the package's units:
    /// an archive, an object, a shared library or a fatbin.
    ///
    /// # Errors
    ///
    /// If any source in it lacks a planned image, its PTX is invalid, or it holds no device code.
    pub fn verify(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let session = &self.session;
        let path = session.compiler.package_dir.join(file);
        self.verify_file(&path).map_err(|error| error.at(&Origin::File(path.clone())))
    }

    fn verify_file(&self, path: &Path) -> Result<()> {
        let session = &self.session;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let unit = session.setup.plan.whole(&name);
        let checks = session::check(&session.host, &session.setup, std::slice::from_ref(&unit))?;

        let load = |path: PathBuf| Ok(Built { bytes: files::read(&path)?, path });
        let whole = load(path.to_owned())?;
        let built: Vec<Built> = match read::thin_members(&whole.bytes)? {
            Some(members) => members
                .iter()
                .map(|member| load(path.with_file_name("").join(member)))
                .collect::<Result<_>>()?,
            None => vec![whole],
        };
        let source_of = |index: usize, container: &Container<'_>| {
            let file = built[index].path.file_name().unwrap_or_default().to_string_lossy();
            container.member.as_deref().unwrap_or(&file).to_owned()
        };
        let containers = read_back::inspect(session, &unit, &built, source_of)?.concat();
        let fix = "give `Plan::gencode_flags` or `Plan::cmake_architectures` to every compilation, and to any device link";
        read_back::hold_to_plan(&unit, &containers, &checks, fix)?;

        let file = path
            .strip_prefix(&session.cargo.out_dir)
            .unwrap_or(path)
            .to_string_lossy()
            .into_owned();
        let mut record = session.record();
        record.units.push(UnitRecord { name, scope: unit.scope, files: vec![file], containers });
        outputs::write_record(&session.cargo, record)
    }
}
