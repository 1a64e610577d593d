//! The intermediate files of a plain nvcc call, and the facts that are read from them.
//!
//! nvcc leaves them in place with `--keep`. So does sccache, which restores them on a hit.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cached_job::CachedJob;
use super::host::{self, HOST_CODE, HostCode};
use super::job::{Job, OutputKind};
use super::signatures::DEVICE_CODE;
use crate::arch::{Arch, FileFacts, Image, ImageKind};
use crate::error::Result;
use crate::read::{Binary, Container};
use crate::sys::{command_line, files};
use crate::toolkit::{Compiler, DryRun};

const NOT_KEPT: &str = "`--keep` left no files that fatbin can read; a launcher must honour that option, and sccache's server needs the build's temporary folder";

/// A temporary folder for one call, which is removed when this is dropped.
pub(super) struct Intermediates<'a> {
    cached: &'a CachedJob<'a>,
    compiler: &'a Compiler,
    dir: PathBuf,
}

/// A job's nvcc arguments without `--keep` and `--keep-dir`, and the folder in which the user wants the
/// intermediate files, if any.
pub(super) fn split_keep_options(
    job: &Job,
    compiler: &Compiler,
) -> (Vec<OsString>, Option<PathBuf>) {
    let (mut keeps, mut dir) = (false, PathBuf::new());
    let mut without_options = |args: Vec<OsString>| {
        let (mut args, mut others) = (args.into_iter(), Vec::new());
        while let Some(arg) = args.next() {
            let option = arg.to_str().filter(|text| text.starts_with('-')).unwrap_or_default();
            match option.trim_start_matches('-') {
                "keep" | "save-temps" => keeps = true,
                "keep-dir" => dir = args.next().unwrap_or_default().into(),
                name => match name.strip_prefix("keep-dir=") {
                    Some(value) => dir = value.into(),
                    None => others.push(arg),
                },
            }
        }
        others
    };
    for name in ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
        let flags = compiler.env.var(name).unwrap_or_default().to_string_lossy();
        without_options(flags.split_whitespace().map(OsString::from).collect());
    }
    (without_options(job.nvcc_args()), keeps.then(|| compiler.package_dir.join(dir)))
}

impl<'a> Intermediates<'a> {
    /// Creates the folder in the system's temporary folder, where nvcc would put these files
    /// anyway. `OUT_DIR` would not do: its path may have a comma, at which fatbinary splits a path,
    /// and sccache can move the files only within one file system.
    pub fn new(cached: &'a CachedJob<'a>, compiler: &'a Compiler) -> Result<Self> {
        let given = compiler.host_compiler.vars.iter().find(|(name, _)| name == "TEMP");
        let own = || compiler.env.unwatched_var(if cfg!(windows) { "TEMP" } else { "TMPDIR" });
        let temp = given
            .map(|(_, dir)| &**dir)
            .or_else(own)
            .map_or_else(std::env::temp_dir, PathBuf::from);
        let dir = compiler.package_dir.join(temp).join(format!("fatbin-{}", files::random_name()));
        files::create_dir(&dir)?;
        Ok(Intermediates { cached, compiler, dir })
    }

    /// Adds the arguments that compile the job to `output`, and leave the intermediate files here.
    pub fn add_args(&self, nvcc: &mut Command, output: &Path) {
        let job = self.cached.job;
        nvcc.args(split_keep_options(job, self.compiler).0).args(self.options());
        nvcc.arg("-o").arg(output).arg(job.source_arg());
    }

    /// Removes the options that name this folder from a command line, so that the command still
    /// works when the user pastes it after the folder is gone.
    pub fn hidden_in(&self, line: &str) -> String {
        let [keep, others @ ..] = self.options();
        line.replace(&format!(" {}", command_line(self.compiler.tool(keep).args(others))), "")
    }

    fn options(&self) -> [&OsStr; 3] {
        ["--keep".as_ref(), "--keep-dir".as_ref(), self.dir.as_ref()]
    }

    /// Copies the files to where the user's own `--keep` asks for them.
    pub fn give_to_user(&self) -> Result<()> {
        if let (_, Some(wanted)) = split_keep_options(self.cached.job, self.compiler) {
            for file in files::list(&self.dir) {
                files::write(
                    &wanted.join(file.file_name().unwrap_or_default()),
                    &files::read(&file)?,
                )?;
            }
        }
        Ok(())
    }

    /// The facts about the job's output, and a warning for each check whose facts are missing.
    pub fn facts(&self) -> Result<(FileFacts, Vec<String>)> {
        let job = self.cached.job;
        let (mut facts, mut warnings) = (FileFacts::default(), Vec::new());
        let output = Binary::open(&job.output)?;
        // Damage to the output is reported when the output is verified.
        let containers = output.containers().unwrap_or_default();
        if containers.is_empty() {
            return Ok((facts, warnings));
        }
        let ptx = Vec::from_iter(self.images(".ptx"));
        for image in containers.iter().flat_map(Container::images) {
            let ImageKind::Sass(arch) = image.kind else { continue };
            match ptx.iter().find(|ptx| ptx.kind.arch() == Some(arch)) {
                Some(ptx) => facts.note_bodies(arch, ptx),
                None if warnings.is_empty() => warnings.push(format!(
                    "`{}` was not checked for empty kernel bodies, because {NOT_KEPT}",
                    job.name()
                )),
                None => {}
            }
        }
        for code in self.ending_with(DEVICE_CODE) {
            facts.signatures.merge(self.cached.device_signatures(&code)?);
        }
        if job.output_kind != OutputKind::Fatbin {
            match self.ending_with(HOST_CODE).find(|it| it.with_extension("stub.c").is_file()) {
                Some(path) => {
                    let (object, recompile) =
                        (&job.output, &|flags: &[&str]| self.recompile(flags));
                    let (host, warning) = HostCode {
                        cached: self.cached,
                        path: &path,
                        object,
                        is_marked: false,
                        recompile,
                    }
                    .facts()?;
                    (facts.host, facts.signatures) = (host.host, host.signatures);
                    warnings.extend(warning);
                }
                None => warnings.push(host::unchecked(&job.name(), NOT_KEPT)),
            }
        }
        Ok((facts, warnings))
    }

    /// Runs nvcc's host compiler step again with more `flags`. It writes a separate object, so the
    /// job's output stays as nvcc made it.
    fn recompile(&self, flags: &[&str]) -> Result<Result<Vec<u8>, String>> {
        let (mut nvcc, object) = (self.compiler.nvcc(), self.dir.join(host::COPY));
        self.add_args(nvcc.arg("--dryrun"), &object);
        let dry_run = DryRun::parse(&self.compiler.run(&mut nvcc)?.text());
        let last_reader = dry_run.commands.iter().rev().find_map(|line| {
            let (name, args) = line.words.split_first()?;
            args.iter().find(|arg| arg.ends_with(HOST_CODE))?;
            Some((self.cached.toolchain.program(name)?, args))
        });
        let Some((program, args)) = last_reader else {
            return Ok(Err("`nvcc --dryrun` does not show the host compiler's command".into()));
        };
        let mut command = self.compiler.tool(&program.path);
        command.envs(dry_run.variables.clone()).args(args).args(flags);
        host::compile_copy(self.compiler, &mut command, &object)
    }

    /// The archs for which ptxas has written a cubin.
    pub fn assembled_archs(&self) -> Vec<Arch> {
        self.images(".cubin").filter_map(|image| image.kind.arch()).collect()
    }

    fn images(&self, extension: &str) -> impl Iterator<Item = Image> {
        self.ending_with(extension).filter_map(|file| host::first_image(&file))
    }

    fn ending_with(&self, end: &str) -> impl Iterator<Item = PathBuf> {
        files::list(&self.dir).into_iter().filter(move |file| file.to_string_lossy().ends_with(end))
    }
}

impl Drop for Intermediates<'_> {
    fn drop(&mut self) {
        let _ = files::remove(&self.dir);
    }
}
