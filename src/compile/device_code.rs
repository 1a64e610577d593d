//! Sources of a module that are device code already: PTX, cubins and fatbins. Each becomes one fatbin.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Cache, CacheEntry, program_digest, quote, quote_and_log};
use crate::arch::{Arch, FileFacts, ImageKind};
use crate::error::{Code, Error, Origin, Result};
use crate::hash::{Key, digest};
use crate::plan::Targets;
use crate::read::Binary;
use crate::sys::{command_line, files};
use crate::toolkit::{COMPILER_VARIABLES, Compiler};

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// The tools run in a scratch folder on files of these names, since fatbinary splits a path at a comma.
const PTX: &str = "fatbin-input.ptx";
const CUBIN: &str = "fatbin-input.cubin";
const OUTPUT: &str = "output.fatbin";

pub(crate) struct DeviceCode<'a> {
    pub compiler: &'a Compiler,
    pub cache: &'a Cache,
    /// Absolute, or relative to the package.
    pub source: &'a Path,
    pub scratch: PathBuf,
    /// The targets of the module that the source belongs to.
    pub targets: &'a Targets,
    pub flags: &'a [String],
    /// PTX stays in the fatbin, for the GPUs that get no SASS.
    pub keeps_ptx: bool,
}

/// The arch of a `.cubin` source, or `None` for a `.fatbin` source, which needs no tool.
pub(crate) fn cubin_arch(source: &Path, bytes: &[u8]) -> Result<Option<Arch>> {
    let binary = Binary::in_memory(source.to_owned(), vec![(None, bytes.to_vec())]);
    let containers = binary.containers()?;
    let whole = containers.first().filter(|it| containers.len() == 1 && it.offset == 0);
    match whole.and_then(|container| Some(container.images().first()?.kind)) {
        Some(_) if bytes.starts_with(&FATBIN_MAGIC) => Ok(None),
        Some(ImageKind::Sass(arch)) => Ok(Some(arch)),
        _ => Err(Error::new(
            Code::BinaryInvalid,
            format!("`{}` is not one cubin or one fatbin", source.display()),
        )
        .help("make it with `nvcc -cubin` or `nvcc -fatbin`; PTX needs the extension `.ptx`")),
    }
}

impl DeviceCode<'_> {
    /// Wraps a cubin in a fatbin, because a bare cubin could not be told from other data in the
    /// linked program.
    pub fn wrap(&self, cubin: &[u8], arch: Arch) -> Result<Vec<u8>> {
        let name = format!("fatbinary{}", std::env::consts::EXE_SUFFIX);
        let mut command = self.compiler.tool(self.compiler.layout.ptxas.with_file_name(name));
        command.args([
            "-64",
            &format!("--create={OUTPUT}"),
            &format!("--image3=kind=elf,sm={arch},file={CUBIN}"),
        ]);
        self.run(&mut command, CUBIN, cubin)?.map_err(|output| {
            Error::new(
                Code::BinaryInvalid,
                format!("fatbinary rejects `{}`", self.source.display()),
            )
            .output(&quote(&output))
            .help("use the toolkit that made the cubin, or give a `.fatbin`")
        })
    }

    /// Assembles PTX into a fatbin. The facts say which kernels have empty bodies, which is read
    /// from the PTX and applies to every arch's SASS.
    pub fn assemble(&self, ptx: &[u8]) -> Result<(Vec<u8>, FileFacts)> {
        // The fatbin embeds the text. Remove any byte order mark and CRLF line endings, so that the
        // output does not depend on how an editor or git saved the file.
        let mut text =
            String::from_utf8_lossy(ptx).trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // Up to 12.9, fatbinary takes the first line for nvcc's comment and drops it. It keeps a line that
        // starts with a carriage return, which leaves ptxas's line numbers as they are.
        if self.compiler.toolkit.release().major < 13 && !text.starts_with("//") {
            text.insert(0, '\r');
        }
        let ptx = text.as_bytes();
        let targets = self.targets_of(ptx)?;
        let fatbin = self.run_nvcc(ptx, &targets)?;
        let (source, mut facts) = (
            Binary::in_memory(self.source.to_owned(), vec![(None, ptx.to_vec())]),
            FileFacts::default(),
        );
        // ptxas has accepted the PTX, so it is no error if fatbin cannot parse it. The build then
        // warns that it has not checked for empty kernel bodies.
        if let Some(Ok(contents)) =
            source.containers().unwrap_or_default().first().map(|it| it.open(0))
        {
            for arch in targets.archs() {
                facts.note_bodies(arch, &contents.image);
            }
        }
        Ok((fatbin, facts))
    }

    fn run_nvcc(&self, ptx: &[u8], targets: &Targets) -> Result<Vec<u8>> {
        let mut command = self.compiler.nvcc();
        command.args(["-fatbin", "-Wno-deprecated-gpu-targets", "-o", OUTPUT, PTX]);
        command.args(targets.gencode_flags()).args(self.flags);
        let key = program_digest(self.cache, &self.compiler.layout.ptxas).map(|ptxas| {
            let mut key = Key::new("ptx source");
            key.number(ptxas).number(digest(ptx)).text(&command_line(&command));
            for name in COMPILER_VARIABLES {
                key.text(&self.compiler.env.var(name).unwrap_or_default().to_string_lossy());
            }
            key.finish()
        });
        if let Some(fatbin) = key.and_then(|key| self.cache.get(key)?.files.pop()) {
            return Ok(fatbin);
        }
        let fatbin =
            self.run(&mut command, PTX, ptx)?.map_err(|output| self.rejected(&output, &command))?;
        if let Some(key) = key {
            self.cache
                .put(key, &CacheEntry { files: vec![fatbin.clone()], ..CacheEntry::default() });
        }
        Ok(fatbin)
    }

    /// The images to build: SASS for each of the module's archs that the PTX's `.target` allows,
    /// and the PTX itself.
    fn targets_of(&self, ptx: &[u8]) -> Result<Targets> {
        let Some((line, target)) = target_of(&String::from_utf8_lossy(ptx)) else {
            return Err(self
                .invalid("has no `.target sm_NN`", Some(1))
                .help("give PTX text, as `nvcc -ptx` or rustc writes it"));
        };
        let toolkit = &self.compiler.toolkit;
        // rustc's default target is older than any that nvcc 13 will write in a fatbin.
        let nearest = |arch: &&Arch| {
            **arch == target || (target.is_plain() && arch.is_plain() && **arch > target)
        };
        let Some(&own) = toolkit.targets.iter().find(nearest) else {
            return Err(self
                .invalid(
                    &format!("is for sm_{target}, which nvcc {} lacks", toolkit.release()),
                    Some(line),
                )
                .help("use a toolkit that has it, or generate the PTX for an older target"));
        };
        let allowed = self.targets.sass.iter().filter(|arch| target.ptx_fits(arch.capability));
        let mut sass: std::collections::BTreeSet<Arch> = allowed
            .map(|arch| Arch { variant: arch.variant.max(target.variant), ..*arch })
            .collect();
        // Always assemble for at least one arch, since nothing else shows that the PTX is valid.
        if sass.is_empty() {
            sass.insert(own);
        }
        Ok(Targets { sass, ptx: self.keeps_ptx.then_some(own).into_iter().collect() })
    }

    /// Runs a tool on `input`, saved as the file `name`. The inner result is the tool's output
    /// file, or what the tool printed if it failed.
    fn run(
        &self,
        command: &mut Command,
        name: &str,
        input: &[u8],
    ) -> Result<Result<Vec<u8>, String>> {
        files::write(&self.scratch.join(name), input)?;
        let finished = self.compiler.run(command.current_dir(&self.scratch))?;
        if finished.status.success() {
            return files::read(&self.scratch.join(OUTPUT)).map(Ok);
        }
        Ok(Err(finished.text().replace(name, &self.source.to_string_lossy())))
    }

    fn rejected(&self, output: &str, command: &Command) -> Error {
        let release = self.compiler.toolkit.release();
        let line =
            output.split_once(", line ").and_then(|(_, rest)| rest.split_once(';')?.0.parse().ok());
        let error = if output.contains("Unsupported .version") {
            self.invalid(&format!("is too new for nvcc {release}"), line).help(format!(
                "use a newer toolkit, or generate PTX ISA {} or older",
                release.ptx_isa()
            ))
        } else if line.is_some() || output.contains("Unresolved extern") {
            self.invalid("is rejected by ptxas", line)
                .help("correct the PTX, or the tool that generates it")
        } else {
            Error::new(
                Code::CompileFailed,
                format!("`{}` cannot be assembled", self.source.display()),
            )
            .help("correct what nvcc reports, in the file or in `flags`")
        };
        quote_and_log(error, output, &self.scratch.join("nvcc.log")).command(&command_line(command))
    }

    fn invalid(&self, fault: &str, line: Option<usize>) -> Error {
        let path = self.source.to_owned();
        let origin = line.map_or(Origin::File(path.clone()), |line| Origin::Manifest {
            path,
            line,
            column: 1,
        });
        Error::new(Code::PtxInvalid, format!("`{}` {fault}", self.source.display())).at(&origin)
    }
}

/// The line number and the arch of the `.target` directive. The rest of the PTX is left to ptxas,
/// whose errors are better.
fn target_of(ptx: &str) -> Option<(usize, Arch)> {
    ptx.lines().zip(1..).find_map(|(line, number)| {
        let (_, operands) = line.split("//").next()?.split_once(".target")?;
        let mut words = operands.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let name =
            words.find_map(|word| word.strip_prefix("sm_").or(word.strip_prefix("compute_")))?;
        Some((number, Arch::from_name(name)?))
    })
}
