//! Running one step, or restoring what it wrote last time.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::graph::{Graph, OUTPUT, Step, Tool, WORK, dry_run};
use super::split;
use crate::arch::{Arch, FileFacts, Image, ImageKind};
use crate::compile::cache::CacheEntry;
use crate::compile::cached_job::{CachedJob, Done};
use crate::compile::depfile;
use crate::compile::diagnose::{Failed, Stopped};
use crate::compile::host::{self, HOST_CODE, HostCode};
use crate::compile::inputs::{UNKNOWN_INPUT, as_debuggers_see};
use crate::compile::signatures::DEVICE_CODE;
use crate::compile::timings::Timing;
use crate::compile::toolchain::Executable;
use crate::error::{Code, Error, Result};
use crate::hash::{Key, digest};
use crate::read::Binary;
use crate::sys::{command_line, files};
use crate::toolkit::{Compiler, DryRun};

/// One source's steps, and the folder of the files that pass between them.
pub(in crate::compile) struct JobSteps<'a> {
    cached: &'a CachedJob<'a>,
    compiler: &'a Compiler,
    dry_run: DryRun,
    pub graph: Graph,
    dir: PathBuf,
}

/// A step that has succeeded.
#[derive(Default)]
pub(in crate::compile) struct Ran {
    pub messages: String,
    /// The sources and headers that the step read.
    pub read: Vec<String>,
    /// How long the step took. `None` for a cache hit.
    pub time: Option<Duration>,
    /// Its cache key, if it has one.
    pub key: Option<u128>,
    /// The facts from the PTX that the step wrote, or from the host code that it compiled.
    facts: FileFacts,
}

impl<'a> JobSteps<'a> {
    /// Asks nvcc for the job's steps. The inner error says why the source needs a plain nvcc call.
    pub fn open(cached: &'a CachedJob<'a>, compiler: &'a Compiler) -> Result<Result<Self, String>> {
        let job = cached.job;
        let Some(dry_run) = dry_run(compiler, job, &job.source_arg())? else {
            return Ok(Err("`nvcc --dryrun` fails".to_owned()));
        };
        let graph = match Graph::of(&dry_run) {
            Ok(graph) => graph,
            Err(reason) => return Ok(Err(reason)),
        };
        let is_missing = |step: &&Step| cached.toolchain.program(&step.program).is_none();
        if let Some(step) = graph.steps.iter().find(is_missing) {
            return Ok(Err(format!("`{}` was not found", step.program)));
        }
        let dir = job.output.with_extension("steps");
        files::fresh_dir(&dir)?;
        if let Some(file) = &graph.module_id {
            files::write(&dir.join(file), job.module_id.as_bytes())?;
        }
        Ok(Ok(JobSteps { cached, compiler, dry_run, graph, dir }))
    }

    /// Moves the output into place and caches it. `ran` has the result of each step, in order.
    pub fn close(&self, ran: impl Iterator<Item = Ran>) -> Result<Done> {
        let job = self.cached.job;
        fs::rename(self.dir.join(OUTPUT), &job.output)
            .map_err(|cause| Error::io("write", &job.output, &cause))?;
        files::remove(&self.dir)?;
        let mut done = Done { messages: self.dry_run.messages.clone(), ..Done::default() };
        let (mut read, mut has_compiled) = (BTreeSet::new(), false);
        // For each step, when it would end if every step started as soon as its inputs were ready.
        let mut ends: Vec<Duration> = Vec::new();
        let mut facts: Vec<FileFacts> = Vec::new();
        for (step, mut ran) in self.graph.steps.iter().zip(ran) {
            let start = step.needs.iter().map(|need| ends[*need]).max().unwrap_or_default();
            ends.push(start + ran.time.unwrap_or_default());
            done.timings.push(Timing::new(job, step.arch.as_deref(), step.tool.name(), ran.time));
            if !ran.messages.is_empty() {
                done.messages.extend(["\n\n", &ran.messages]);
            }
            has_compiled |= step.tool == Tool::Cicc && ran.time.is_some();
            read.extend(ran.read);
            done.keys.extend(ran.key);
            if let Some(arch) =
                step.arch.as_deref().and_then(Arch::from_name).filter(|_| step.tool == Tool::Ptxas)
            {
                let of_ptx = step.needs.iter().flat_map(|need| facts[*need].idle_kernels.values());
                done.facts.idle_kernels.extend(of_ptx.map(|kernels| (arch, kernels.clone())));
            }
            if step.tool == Tool::HostCompiler {
                done.facts.host = std::mem::take(&mut ran.facts.host);
            }
            done.facts.signatures.merge(std::mem::take(&mut ran.facts.signatures));
            facts.push(ran.facts);
        }
        if has_compiled && let Some(time) = ends.into_iter().max() {
            self.cached.remember_time(time);
        }
        self.cached.save(&Vec::from_iter(read), done)
    }

    /// The total size of a step's input files. Those that are not yet written count as empty.
    pub fn input_size(&self, index: usize) -> u64 {
        let sizes =
            self.graph.steps[index].reads.iter().flat_map(|file| self.dir.join(file).metadata());
        sizes.map(|metadata| metadata.len()).sum()
    }

    /// The sources and headers that the earlier steps read, if this is the host compiler's step.
    pub fn read_before(&self, index: usize, ran: &[Option<Ran>]) -> Vec<String> {
        match self.graph.steps[index].tool {
            Tool::HostCompiler => ran.iter().flatten().flat_map(|ran| ran.read.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether a step can use more than one thread.
    pub fn can_split(&self, index: usize) -> bool {
        split::applies(
            &self.graph.steps[index],
            self.input_size(index),
            self.compiler.toolkit.release(),
        )
    }

    /// Restores a step, or runs it with up to `threads` threads.
    pub fn perform(
        &self,
        index: usize,
        read_before: &[String],
        threads: usize,
    ) -> Result<Ran, Stopped> {
        let step = &self.graph.steps[index];
        let key = self.key(step)?;
        if let Some(entry) = key.and_then(|key| self.cached.cache.get(key))
            && let Some(ran) = self.restore(step, entry)?
        {
            return Ok(Ran { key, ..ran });
        }
        let ran = self.execute(index, read_before, threads)?;
        if let Some(key) = key {
            self.save(step, key, &ran)?;
        }
        Ok(Ran { key, ..ran })
    }

    /// A step's cache key. `None` for the preprocessor, whose inputs are not known beforehand, and
    /// for fatbinary, which is as quick as the cache.
    fn key(&self, step: &Step) -> Result<Option<u128>> {
        let CachedJob { toolchain, paths, .. } = self.cached;
        let (Some(identity), Some(program)) = (toolchain.identity, self.program(step).digest)
        else {
            return Ok(None);
        };
        let mut key = Key::new("step");
        match step.tool {
            Tool::Preprocessor | Tool::Fatbinary => return Ok(None),
            Tool::HostCompiler => {
                key.number(identity.host_compiler).number(self.cached.job.serves_by_ptx.into())
            }
            Tool::Cicc | Tool::Ptxas | Tool::Cudafe => &mut key,
        };
        if step.tool != Tool::Ptxas {
            key.number(self.cached.job.reads_signatures.into());
        }
        key.number(program).number(identity.data).number(paths.key());
        // The names of nvcc's intermediate files depend on the whole list of archs. cicc and ptxas
        // write those names into their output only with `-G`. Otherwise the key leaves the names
        // out, so that adding an arch does not recompile the others.
        let is_nameless = matches!(step.tool, Tool::Cicc | Tool::Ptxas) && !step.has_arg("-g");
        for arg in self.args(step) {
            match arg.split_once(WORK) {
                Some((before, file)) if is_nameless => {
                    key.text(before).number(step.writes.iter().any(|kept| kept == file).into())
                }
                _ => key.text(&paths.portable(&arg)),
            };
        }
        for file in &step.reads {
            let bytes = files::read(&self.dir.join(file))?;
            key.number(digest(&bytes));
            if step.tool == Tool::Ptxas && paths.recorded.is_some() {
                for source in sources_in(&String::from_utf8_lossy(&bytes)) {
                    key.number(as_debuggers_see(source.as_ref()));
                }
            }
        }
        Ok(Some(key.finish()))
    }

    fn restore(&self, step: &Step, entry: CacheEntry) -> Result<Option<Ran>> {
        let paths = &self.cached.paths;
        let facts =
            entry.files.last().and_then(|text| FileFacts::parse(str::from_utf8(text).ok()?));
        let Some(facts) = facts else { return Ok(None) };
        let mut ran = Ran { messages: paths.local(&entry.messages), facts, ..Ran::default() };
        if let Some(inputs) = &entry.inputs {
            let Some(read) = self.cached.checker.confirm(inputs, self.cached) else {
                return Ok(None);
            };
            ran.read = read;
        }
        for (file, bytes) in step.writes.iter().zip(&entry.files) {
            files::write(&self.dir.join(file), bytes)?;
        }
        Ok(Some(ran))
    }

    fn save(&self, step: &Step, key: u128, ran: &Ran) -> Result<()> {
        let CachedJob { toolchain, paths, .. } = self.cached;
        let mut entry =
            CacheEntry { messages: paths.portable_text(&ran.messages), ..CacheEntry::default() };
        if step.tool.is_host() {
            entry.inputs = self.cached.checker.record(&ran.read, self.cached);
        }
        if step.tool.is_host() == entry.inputs.is_some()
            && toolchain.is_unchanged(self.cached.cache)
        {
            for file in &step.writes {
                entry.files.push(files::read(&self.dir.join(file))?);
            }
            entry.files.push(ran.facts.to_string().into_bytes());
            self.cached.cache.put(key, &entry);
        }
        Ok(())
    }

    fn execute(
        &self,
        index: usize,
        read_so_far: &[String],
        threads: usize,
    ) -> Result<Ran, Stopped> {
        let step = &self.graph.steps[index];
        let depfile_path = self.dir.join(format!("{index}.d"));
        let mut command = self.command(step, self.args(step));
        if step.tool.is_host() {
            command.args(["-MD", "-MT", "output", "-MF"]).arg(&depfile_path);
            command.args(self.cached.paths.preprocessor_flags());
        }
        let assembler_depfile = depfile_path.with_extension("as.d");
        if step.tool == Tool::HostCompiler && self.cached.toolchain.has_gnu_assembler {
            command.args(["-Xassembler", "--MD", "-Xassembler"]).arg(&assembler_depfile);
        }
        command.args(self.can_split(index).then(|| split::option(threads)));
        let start = Instant::now();
        let finished = self.compiler.run(&mut command)?;
        files::check_room(&depfile_path)?;
        let local = |text: &str| self.cached.paths.local(text);
        if let Some(failed) = Failed::of(&command, &finished) {
            return Err(Stopped::Compiler(Failed { output: local(&failed.output), ..failed }));
        }
        let ptx = self.read_outputs(step).map_err(|error| {
            let output = format!("its output is damaged: {}", error.what());
            Stopped::Compiler(Failed {
                command: command_line(&command),
                output,
                ..Failed::default()
            })
        })?;
        self.edit_outputs(step, threads, ptx.as_ref())?;
        let (mut facts, warning) = self.host_facts(step)?;
        if let Some(code) = step
            .args
            .iter()
            .find_map(|arg| arg.strip_prefix(WORK).filter(|it| it.ends_with(DEVICE_CODE)))
        {
            facts.signatures = self.cached.device_signatures(&self.dir.join(code))?;
        }
        if let Some((arch, ptx)) = ptx.as_ref().and_then(|ptx| Some((ptx.kind.arch()?, ptx))) {
            facts.note_bodies(arch, ptx);
        }
        let time = Some(start.elapsed());
        let listed_in = |path| {
            files::read(path).map(|it| depfile::from_host_compiler(&String::from_utf8_lossy(&it)))
        };
        let mut read = if step.tool.is_host() { listed_in(&depfile_path)? } else { Vec::new() };
        let dir = self.dir.to_string_lossy();
        read.retain(|file| !file.starts_with(&*dir));
        match (step.tool, listed_in(&assembler_depfile)) {
            // The assembler also lists its temporary input, and the name in its `.file` directive.
            (_, Ok(listed)) => read.extend(
                listed.into_iter().filter(|it| self.compiler.package_dir.join(it).is_file()),
            ),
            (Tool::HostCompiler, _)
                if self.cached.has_assembler_input(&[read_so_far, &read].concat()) =>
            {
                read.push(UNKNOWN_INPUT.to_owned())
            }
            _ => {}
        }
        Ok(Ran {
            messages: local(&finished.text()) + &warning.unwrap_or_default(),
            read,
            time,
            key: None,
            facts,
        })
    }

    /// Checks the PTX and the cubins that a step wrote, before they are cached. The other files are
    /// checked by the steps that read them. Returns the PTX.
    fn read_outputs(&self, step: &Step) -> Result<Option<Image>> {
        let mut ptx = None;
        for file in
            step.writes.iter().filter(|file| file.ends_with(".ptx") || file.ends_with(".cubin"))
        {
            let binary = Binary::open(&self.dir.join(file))?;
            let [container] = &binary.containers()?[..] else {
                return Err(Error::new(Code::BinaryInvalid, format!("`{file}` holds no image")));
            };
            let image = container.open(0)?.image;
            if matches!(image.kind, ImageKind::Ptx(..)) {
                ptx = Some(image);
            }
        }
        Ok(ptx)
    }

    /// The facts about the host code, if this step compiled cudafe++'s output. The warning says
    /// which facts could not be found.
    fn host_facts(&self, step: &Step) -> Result<(FileFacts, Option<String>)> {
        let Some(code) = step.reads.iter().find(|file| file.ends_with(HOST_CODE)) else {
            return Ok(Default::default());
        };
        let recompile = &|flags: &[&str]| {
            let args = step.args.iter().map(|arg| arg.replace(OUTPUT, host::COPY));
            let mut command = self.command(step, args.collect());
            host::compile_copy(self.compiler, command.args(flags), &self.dir.join(host::COPY))
        };
        let (path, object) = (&self.dir.join(code), &self.dir.join(&step.writes[0]));
        HostCode { cached: self.cached, path, object, is_marked: true, recompile }.facts()
    }

    /// A step's arguments, with the source named as the output should have it.
    fn args(&self, step: &Step) -> Vec<String> {
        let paths = &self.cached.paths;
        let mut args = step.args.clone();
        if paths.recorded.is_none() {
            let name = paths.portable(&self.cached.job.source_arg().to_string_lossy());
            for index in 1..args.len() {
                if matches!(&*args[index - 1], "--orig_src_file_name" | "--orig_src_path_name") {
                    args[index].clone_from(&name);
                } else if args[index].starts_with("--ident=") {
                    args[index] = paths.portable(&args[index]);
                }
            }
        }
        args
    }

    fn program(&self, step: &Step) -> &Executable {
        self.cached.toolchain.program(&step.program).expect("`open` has found every program")
    }

    fn command(&self, step: &Step, args: Vec<String>) -> Command {
        let mut command = self.compiler.tool(&self.program(step).path);
        command.envs(self.dry_run.variables.iter().map(|(name, value)| (name, value)));
        // cicc leaves a temporary file behind when it fails or is stopped.
        if !step.tool.is_host() {
            command.env("TMPDIR", &self.dir);
        }
        let mut folder = format!("{}/", self.dir.display());
        // fatbinary would split the folder's name at a comma.
        if step.tool == Tool::Fatbinary {
            command.current_dir(&self.dir);
            folder = "./".to_owned();
        } else if self.cached.paths.hides_debug_paths && !step.tool.is_host() {
            command.current_dir("/");
        }
        command.args(args.iter().map(|arg| arg.replace(WORK, &folder)));
        command
    }

    /// Makes a step's output reproducible, by removing this build's folders and its number of
    /// threads. Also inserts the markers into host code.
    fn edit_outputs(&self, step: &Step, threads: usize, ptx: Option<&Image>) -> Result<()> {
        let paths = &self.cached.paths;
        for file in &step.writes {
            let path = self.dir.join(file);
            if step.tool == Tool::Preprocessor && paths.is_renamed() {
                files::write(&path, &paths.portable_markers(&files::read(&path)?))?;
            } else if threads > 1 {
                files::write(&path, &split::as_from_one_thread(files::read(&path)?, threads))?;
            } else if step.tool == Tool::Cudafe {
                files::write(&path, &host::mark_host_code(&files::read(&path)?))?;
            } else if step.tool == Tool::Cicc && file.ends_with(".stub.c") {
                files::write(
                    &path,
                    &host::mark_stubs(&without_own_path(&files::read(&path)?), ptx),
                )?;
            }
        }
        Ok(())
    }
}

/// The paths in PTX's `.file 1 "path"` lines.
fn sources_in(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.lines().filter_map(|line| line.strip_prefix("\t.file")?.split('"').nth(1))
}

/// Removes the absolute path from the line markers in which cicc's stub file names itself.
fn without_own_path(stubs: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(stubs.len());
    for line in stubs.split_inclusive(|&byte| byte == b'\n') {
        let is_own = line.starts_with(b"# 1 \"") && line.ends_with(b".stub.c\"\n");
        kept.extend_from_slice(if is_own { b"# 1 \"cudafe1.stub.c\"\n" } else { line });
    }
    kept
}
