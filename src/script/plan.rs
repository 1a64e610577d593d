//! The plan, for scripts that ask about it or that compile with another tool.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cargo::Cargo;
use super::directives::{self, Directive};
use super::outputs;
use super::planner::Planner;
use super::tools::Tools;
use crate::arch::{Arch, Capability};
use crate::config::{Config, Cudart};
use crate::error::{Error, Origin, Result, Sourced, listed};
use crate::plan::Targets;
use crate::read::{Binary, Container};
use crate::record::UnitRecord;
use crate::verify::{ContainerSource, empty_kernels};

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
    cargo: Cargo,
    planner: Arc<Planner>,
    tools: Tools,
    cudart: Cudart,
    link: Vec<Sourced<String>>,
}

impl Plan {
    pub(super) fn new(cargo: Cargo, planner: Arc<Planner>, tools: Tools, config: &Config) -> Self {
        Plan { cargo, planner, tools, cudart: config.cudart, link: config.link.clone() }
    }

    /// nvcc's arguments, one for each image: `-gencode=arch=compute_80,code=sm_80`.
    pub fn gencode_flags(&self) -> Vec<String> {
        self.planner.plan.targets.gencode_flags()
    }

    /// The value for `CMAKE_CUDA_ARCHITECTURES`: `80-real;90`.
    pub fn cmake_architectures(&self) -> String {
        self.planner.plan.targets.cmake_list()
    }

    /// The value for `TORCH_CUDA_ARCH_LIST`: `8.0;9.0+PTX`. That notation has no "PTX only", so such
    /// a target gets SASS too.
    pub fn torch_arch_list(&self) -> String {
        self.planner.plan.targets.torch_list()
    }

    /// The compute capabilities that `archs` and `gpus` name, as `(major, minor)`, lowest first. Where
    /// `prefer-native` applies, they are this machine's.
    pub fn gpus(&self) -> Vec<(u32, u32)> {
        let pair = |gpu: Capability| (gpu.major(), gpu.minor());
        self.planner.plan.required.iter().map(|gpu| pair(gpu.capability)).collect()
    }

    /// The nvcc that the plan is for. Another tool must compile with this one.
    pub fn nvcc(&self) -> &Path {
        &self.tools.compiler.toolkit.nvcc
    }

    /// The toolkit's release, as `(major, minor)`.
    pub fn toolkit_version(&self) -> (u32, u32) {
        let release = self.tools.compiler.toolkit.release();
        (release.major, release.minor)
    }

    /// The toolkit's header folders for the target, for bindgen or a C++ compiler.
    pub fn include_dirs(&self) -> &[PathBuf] {
        &self.tools.compiler.layout.include_dirs
    }

    /// The toolkit's library folders for the target, for linking cuBLAS and the like.
    pub fn library_dirs(&self) -> &[PathBuf] {
        &self.tools.compiler.layout.library_dirs
    }

    /// Tells Cargo to link the libraries of `link`, the CUDA runtime as `cudart` says, and the C++ runtime. Call it
    /// after naming a library that another tool built; [`Build::compile`](super::Build::compile)
    /// does it for its own.
    ///
    /// # Errors
    ///
    /// If the toolkit has no runtime for the target, or a library of `link` is missing.
    pub fn link_runtime(&self) -> Result<(), Error> {
        let compiler = &self.tools.compiler;
        // The library may have a device link, and one that has none takes nothing from cudadevrt.
        let has_device_runtime = compiler.layout.library_dirs.iter().any(|folder| {
            ["libcudadevrt.a", "cudadevrt.lib"].iter().any(|name| folder.join(name).is_file())
        });
        let lines = self.tools.vendor(&self.cargo, &self.link).and_then(|vendor| {
            Ok([vendor, self.tools.runtime(&self.cargo, self.cudart, has_device_runtime)?].concat())
        });
        directives::watch(&compiler.env, &self.cargo.out_dir);
        lines.map(|lines| directives::emit(lines.into_iter().map(Directive::Link)))
    }

    /// Holds a file that another tool built to this plan, as if it were one of the package's units:
    /// an archive, an object, a shared library or a fatbin.
    ///
    /// # Errors
    ///
    /// If any source in it lacks a planned image, its PTX is invalid, or it holds no device code.
    pub fn verify(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let path = self.tools.compiler.package_dir.join(file);
        self.verify_file(&path).map_err(|error| error.at(&Origin::File(path.clone())))
    }

    fn verify_file(&self, path: &Path) -> Result<()> {
        let Plan { cargo, planner, tools, .. } = self;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let unit = planner.plan.whole(&name);
        let (deployments, warnings) =
            planner.check(&tools.compiler.env, std::slice::from_ref(&unit))?;
        directives::warn_all(&warnings);

        let binary = Binary::open(path)?;
        let containers = binary.containers()?;
        let source = |member: &Option<String>| ContainerSource {
            name: member.as_ref().unwrap_or(&name).clone(),
            ..ContainerSource::default()
        };
        let sources: Vec<ContainerSource> =
            containers.iter().map(|it| source(&it.member)).collect();
        let rewritten = rewritten(&unit.targets, &containers, &planner.plan.list_name());
        let usual = "give `Plan::gencode_flags` or `Plan::cmake_architectures` to every compilation, and to any device link";
        let (fix, scratch) = (rewritten.as_deref().unwrap_or(usual), cargo.work_dir(".ptx"));
        let verified = tools.verifier(&scratch, &deployments, fix).verify(
            &unit,
            &binary,
            &containers,
            &sources,
        )?;
        directives::suspect(verified.warnings);
        directives::suspect(empty_kernels(&planner.plan, &unit, &verified.program));
        tools.cache.trim();

        let files =
            vec![path.strip_prefix(&cargo.out_dir).unwrap_or(path).to_string_lossy().into_owned()];
        let unit = UnitRecord { name, scope: unit.scope, files, containers: verified.containers };
        outputs::write_record(cargo, planner.record(cargo, vec![unit]))
    }
}

/// The fix for a tool that was given the plan, and built `120a` or `120f` where it has `120`.
fn rewritten(planned: &Targets, containers: &[Container<'_>], list: &str) -> Option<String> {
    containers.iter().find_map(|container| {
        let built: Vec<Arch> = container.images().iter().filter_map(|it| it.kind.arch()).collect();
        let lacking = planned.archs().filter(|arch| arch.is_plain() && !built.contains(arch));
        let swapped = lacking.filter_map(|plain| {
            let other = built.iter().find(|other| other.capability == plain.capability)?;
            Some(format!("`{other}` in place of `{plain}`"))
        });
        let swapped = Some(listed(swapped, "and")).filter(|text| !text.is_empty())?;
        Some(format!(
            "the other tool built {swapped}, as ggml's CMake does: write the same in {list}, so that \
             the plan counts only on the GPUs that such code runs on"
        ))
    })
}
