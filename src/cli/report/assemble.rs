//! Choosing a ptxas for the PTX that a GPU would get, for `--assemble`, `--threads` and `--shared`.

use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::arch::{Arch, Capability, ImageKind, Platform, PtxIsa};
use crate::error::{Code, Error, Origin, Result};
use crate::read::Container;
use crate::sys::Env;
use crate::toolkit::{HostCompiler, Toolkit};
use crate::verify::{Assemble, Assembled, Ptxas};

pub(in crate::cli) struct Assembler<'a> {
    env: &'a Env,
    /// The toolkit that builds use comes first.
    toolkits: Vec<Toolkit>,
    scratch: TempDir,
    proves_all: bool,
}

impl<'a> Assembler<'a> {
    /// With `proves_all`, which `--assemble` sets, finding no toolkit is an error.
    pub fn find(env: &'a Env, proves_all: bool) -> Result<Self> {
        if proves_all {
            Toolkit::find(env, None).map_err(|error| error.at(&Origin::Option("--assemble")))?;
        }
        let scratch = crate::cli::scratch()?;
        Ok(Assembler { env, toolkits: Toolkit::all(env).toolkits, scratch, proves_all })
    }

    /// Finds a ptxas that knows the PTX version and the GPU. An older ptxas would reject valid code.
    fn able_to(&self, arch: Arch, isa: PtxIsa, gpu: Capability) -> Result<(PathBuf, Arch)> {
        let target = Arch { capability: gpu, variant: arch.variant };
        let is_able = |it: &&Toolkit| it.release().ptx_isa() >= isa && it.targets.contains(&target);
        let Some(toolkit) = self.toolkits.iter().find(is_able) else {
            let release =
                isa.first_driver().max(target.first_toolkit().unwrap_or(isa.first_driver()));
            let what = format!("no toolkit here can assemble PTX {isa} for sm_{target}");
            return Err(Error::new(Code::ToolkitNotFound, what)
                .at(&Origin::Option("--assemble"))
                .help(format!(
                    "install CUDA {release} or later with `cargo fatbin toolkit install`"
                )));
        };
        // Asking nvcc for its layout needs a host compiler. ptxas needs none, so it is sought
        // beside nvcc first.
        let beside = toolkit.nvcc.with_file_name(format!("ptxas{EXE_SUFFIX}"));
        if beside.is_file() {
            return Ok((beside, target));
        }
        let host = HostCompiler::choose(self.env, &Platform::from_here(None), &[])?;
        Ok((toolkit.layout(self.env, &host, &[])?.ptxas, target))
    }
}

impl Assemble for Assembler<'_> {
    fn proves_all(&self) -> bool {
        self.proves_all
    }

    fn assemble(
        &self,
        container: &Container<'_>,
        image: usize,
        gpu: Capability,
        symbols: &BTreeSet<String>,
    ) -> Result<Result<Assembled, String>> {
        let nothing = Ok(Ok(Assembled::new()));
        let ImageKind::Ptx(arch, isa) = container.glance(image)?.kind else { return nothing };
        let (program, target) = match self.able_to(arch, isa, gpu) {
            // The verdict then says that the kernels' needs are unknown.
            Err(_) if !self.proves_all => return nothing,
            found => found?,
        };
        let ptxas = Ptxas { env: self.env, program, scratch: self.scratch.path(), cache: None };
        Ok(ptxas.assemble(container, image, target, symbols)?.map_err(|rejection| {
            let mut lines = rejection.output.lines();
            let line = lines.find(|line| line.contains("error") || line.contains("fatal"));
            let line = line.unwrap_or_default();
            line.split_once(" : ").map_or(line, |it| it.1).trim().to_owned()
        }))
    }
}
