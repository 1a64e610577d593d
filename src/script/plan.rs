//! The plan, for scripts that ask about it or that compile with another tool.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::Context;
use super::directives::Directive;
use super::output::Output;
use super::planner::Planner;
use super::tools::Tools;
use crate::arch::Capability;
use crate::error::{Error, Origin, Result};
use crate::hash::fingerprint;
use crate::read::{Binary, host_objects};
use crate::record::{Cudart, Record, Runtime};
use crate::sys::lock;
use crate::verify::{Provenance, Source, UnitFile, UnitFiles};

/// The images to build for the package's `archs` with this machine's toolkit. It comes from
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
    context: Context,
    planner: Arc<Planner>,
    tools: Tools,
}

impl Plan {
    pub(super) fn new(context: &Context, planner: Arc<Planner>, tools: Tools) -> Self {
        Plan { context: context.clone(), planner, tools }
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

    /// Tells Cargo to link the libraries of `link`, the CUDA runtime as `cudart` says, and the C++
    /// runtime. Call this after you tell Cargo to link a library that another tool built.
    /// [`Build::compile`](super::Build::compile) does the same for the libraries that it compiles.
    ///
    /// # Errors
    ///
    /// If the toolkit has no runtime for the target, or a library of `link` is missing.
    pub fn link_runtime(&self) -> Result<(), Error> {
        let compiler = &self.tools.compiler;
        // Link cudadevrt if it exists, because the library may have a device link. A library
        // without one takes nothing from it.
        let has_device_runtime = compiler.layout.library_dirs.iter().any(|folder| {
            ["libcudadevrt.a", "cudadevrt.lib"].iter().any(|name| folder.join(name).is_file())
        });
        self.publishing(|output| {
            let mut lines = self.tools.vendor(&self.context, &mut output.findings)?;
            let (more, runtime) =
                self.tools.runtime(&self.context, has_device_runtime, &mut output.findings)?;
            lines.extend(more);
            output.directives.extend(lines.into_iter().map(Directive::Link));
            let runtimes = vec![runtime];
            output
                .set_record(&self.context, Record { runtimes, ..self.planner.record(Vec::new()) });
            Ok(())
        })
    }

    /// Checks a file that another tool built against this plan, as if it were one of the package's
    /// units. The file can be an archive, an object, a shared library or a fatbin.
    ///
    /// # Errors
    ///
    /// If any source in it lacks a planned image, its PTX is invalid, or it holds no device code.
    pub fn verify(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let path = self.tools.compiler.package_dir.join(file);
        self.publishing(|output| {
            self.verify_file(&path, output).map_err(|error| error.at(&Origin::File(path.clone())))
        })
    }

    fn verify_file(&self, path: &Path, output: &mut Output) -> Result<()> {
        let Plan { context, planner, tools } = self;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let plan = planner.plan.whole(&name);
        let deployments = context.check_plans(planner, vec![plan.clone()], &mut output.findings)?;
        let binary = Binary::open(path)?;
        let mut sources = Vec::new();
        for member in binary.containers()?.into_iter().map(|container| container.member) {
            sources.push(Source {
                name: member.clone().unwrap_or(name.clone()),
                member,
                ..Source::default()
            });
        }
        let objects = host_code(&binary);
        let path = context.cargo.source_name(path);
        let file = UnitFile { path, binary, sources, provenance: Provenance::OtherTool };
        let is_linked_at_run_time = context.config.options.leaves_functions_undefined();
        let unit = UnitFiles { is_linked_at_run_time, ..UnitFiles::new(plan, vec![file]) };
        let mut records =
            context.verify(planner, &deployments, Some(tools), &[&unit], &mut output.findings)?;
        tools.cache.trim();
        // Record the archive's toolkit, so that the linker refuses an unsuitable runtime from any
        // crate.
        let runtime = Runtime { cudart: Cudart::None, ..tools.own_runtime(context) };
        let runtimes = if objects.is_empty() { Vec::new() } else { vec![runtime] };
        records[0].objects = objects;
        output.set_record(context, Record { runtimes, ..planner.record(records) });
        Ok(())
    }

    fn publishing(&self, step: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
        let (Context { session, cargo, env, .. }, mut output) = (&self.context, Output::default());
        let result = step(&mut output);
        result.and(lock(session).publish(cargo, env, output))
    }
}

/// The fingerprint of each object in another tool's archive. Without the sources, only the host's
/// instructions can be compared: device code holds names that depend on where it was compiled.
fn host_code(archive: &Binary) -> BTreeMap<String, u128> {
    let mut objects = BTreeMap::new();
    for (member, object) in archive.contents().flat_map(host_objects) {
        // Two members can have one name.
        let sum: &mut u128 = objects.entry(member).or_default();
        for code in object.iter().flat_map(|object| object.machine_code()) {
            *sum = sum.wrapping_add(fingerprint(code));
        }
    }
    objects
}
