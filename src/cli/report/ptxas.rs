//! `--assemble`: compiling the PTX that a GPU would get, as its driver will have to.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use crate::arch::{Arch, Capability, ImageKind, PtxIsa};
use crate::error::{Code, Error, Origin, Result};
use crate::host::{Host, command_line};
use crate::read::{Container, Linkage};
use crate::toolkit::Toolkit;
use crate::verify::linked::{Assessment, Case, Cause, Choice, Survey, Target, in_parallel};

/// The options of an image that decide whether it compiles. Others are dropped: they come from the
/// file, and could name a path to read or write.
const KEPT_OPTIONS: [&str; 4] = ["--compile-only", "-c", "--extensible-whole-program", "-ewp"];

pub(in crate::cli) struct Ptxas<'a> {
    host: &'a Host,
    /// The one that builds use comes first.
    toolkits: Vec<Toolkit>,
}

impl<'a> Ptxas<'a> {
    pub fn find(host: &'a Host) -> Result<Self> {
        Toolkit::find(host, None).map_err(|error| error.at(&Origin::Option("--assemble")))?;
        Ok(Ptxas { host, toolkits: Toolkit::all(host).toolkits })
    }

    /// The verdict once the PTX in use has been compiled, and ptxas's complaint if that decides it.
    pub fn assess(
        &self,
        case: &Case,
        survey: &mut Survey,
        found: &[Container<'_>],
        target: Target,
    ) -> Result<(Assessment, Option<String>)> {
        let choices = case.assess(survey, target).run.map(|run| run.choices).unwrap_or_default();
        let complaints =
            in_parallel(&choices, |choice| match choice.image(&survey.containers).kind {
                ImageKind::Ptx(arch, isa) => {
                    self.complaint(&found[choice.container], choice.image, (arch, isa), target.gpu)
                }
                _ => Ok(None),
            })?;
        let refused: Vec<(Choice, String)> =
            choices.into_iter().zip(complaints).filter_map(|(at, it)| Some((at, it?))).collect();
        let mark = |survey: &mut Survey, is_rejected| {
            for (Choice { container, image }, _) in &refused {
                survey.containers[*container].part.images[*image].rejected_by_ptxas = is_rejected;
            }
        };
        // The same PTX may compile for the next GPU.
        mark(survey, true);
        let assessment = case.assess(survey, target);
        mark(survey, false);
        let fault = assessment.fault.as_ref().filter(|it| matches!(it.cause, Cause::PtxInvalid(_)));
        let at = fault.map(|fault| fault.container);
        let complaint = refused.into_iter().find(|(choice, _)| Some(choice.container) == at);
        Ok((assessment, complaint.map(|(_, complaint)| complaint)))
    }

    fn complaint(
        &self,
        container: &Container<'_>,
        image: usize,
        (arch, isa): (Arch, PtxIsa),
        gpu: Capability,
    ) -> Result<Option<String>> {
        let (program, target) = self.able_to(arch, isa, gpu)?;
        let scratch = tempfile::tempdir()
            .map_err(|cause| Error::io("make a folder in", &std::env::temp_dir(), &cause))?;
        let source = scratch.path().join("image.ptx");
        fs::write(&source, container.payload(image)?)
            .map_err(|e| Error::io("write", &source, &e))?;
        let options = container.ptxas_options(image).unwrap_or_default();
        let mut command = self.host.command(program);
        command.current_dir(scratch.path()).arg(format!("-arch=sm_{target}")).arg("image.ptx");
        if container.linkage == Linkage::Relocatable {
            command.arg("--compile-only");
        } else {
            command.args(options.split_whitespace().filter(|it| KEPT_OPTIONS.contains(it)));
        }
        let finished = self.host.run(&mut command);
        let finished =
            finished.map_err(|e| Error::io("run", Path::new(command.get_program()), &e))?;
        if finished.status.success() {
            return Ok(None);
        }
        let text = finished.text();
        let line = text.lines().find(|line| line.contains("error") || line.contains("fatal"));
        match line.filter(|_| finished.status.code().is_some()) {
            Some(line) => {
                Ok(line.split_once(" : ").map_or(line, |it| it.1).trim().to_owned().into())
            }
            None => Err(Error::new(
                Code::CompileFailed,
                format!("ptxas ended with {}", finished.status),
            )
            .output(&text)
            .note(format!("the command was {}", command_line(&command)))
            .help("check that there is memory to spare, or leave out --assemble")),
        }
    }

    /// A ptxas that knows the PTX version and the GPU. An older one would refuse sound code.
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
        // Asking nvcc for its layout takes a host compiler, which ptxas has no use for.
        let beside = toolkit.nvcc.with_file_name(format!("ptxas{EXE_SUFFIX}"));
        Ok((if beside.is_file() { beside } else { toolkit.layout(self.host, &[])?.ptxas }, target))
    }
}
