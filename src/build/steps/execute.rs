//! Running one step, or restoring what it wrote last time.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::dry_run::{DryRun, OUTPUT, WORK};
use super::graph::{Graph, Step, Tool};
use crate::build::cache::Entry;
use crate::build::compiler::run;
use crate::build::context::{Context, Stopped};
use crate::build::diagnose::Failed;
use crate::build::files;
use crate::build::inputs::{as_debuggers_see, rule};
use crate::build::source::Source;
use crate::build::toolchain::Program;
use crate::error::{Error, Result};
use crate::fingerprint::{Key, digest};

/// One source's steps, and the folder of the files that pass between them.
pub(in crate::build) struct Workshop<'a> {
    context: &'a Context<'a>,
    source: &'a Source<'a>,
    dry_run: DryRun,
    pub graph: Graph,
    dir: PathBuf,
}

/// A step that has succeeded.
#[derive(Default)]
pub(in crate::build) struct Ran {
    pub messages: String,
    /// Sources and headers.
    pub read: Vec<String>,
    /// `None` for a cache hit.
    pub time: Option<Duration>,
}

impl<'a> Workshop<'a> {
    /// The inner error says why nvcc must run this source's steps itself.
    pub fn open(context: &'a Context<'a>, source: &'a Source<'a>) -> Result<Result<Self, String>> {
        let job = source.job;
        let Some(dry_run) = DryRun::of(context.session, job, &job.source_arg())? else {
            return Ok(Err("`nvcc --dryrun` fails".to_owned()));
        };
        let graph = match Graph::of(&dry_run) {
            Ok(graph) => graph,
            Err(reason) => return Ok(Err(reason)),
        };
        let is_missing = |step: &&Step| source.toolchain.program(&step.program).is_none();
        if let Some(step) = graph.steps.iter().find(is_missing) {
            return Ok(Err(format!("`{}` was not found", step.program)));
        }
        let dir = job.output.with_extension("steps");
        files::fresh_dir(&dir)?;
        if let Some(file) = &graph.module_id {
            files::write(&dir.join(file), source.module_id.as_bytes())?;
        }
        Ok(Ok(Workshop { context, source, dry_run, graph, dir }))
    }

    /// Puts the output in its place, and returns nvcc's own warnings.
    pub fn close(&self) -> Result<&str> {
        let output = &self.source.job.output;
        fs::rename(self.dir.join(OUTPUT), output)
            .map_err(|cause| Error::io("write", output, &cause))?;
        files::remove(&self.dir)?;
        Ok(&self.dry_run.messages)
    }

    /// The size of what a step reads, once it is there.
    pub fn input_size(&self, index: usize) -> u64 {
        let sizes =
            self.graph.steps[index].reads.iter().flat_map(|file| self.dir.join(file).metadata());
        sizes.map(|metadata| metadata.len()).sum()
    }

    /// With `is_volatile`, the step reads something that no key can name.
    pub fn perform(&self, index: usize, is_volatile: bool) -> Result<Ran, Stopped> {
        let step = &self.graph.steps[index];
        let key = if is_volatile { None } else { self.key(step)? };
        if let Some(entry) = key.and_then(|key| self.context.session.cache.get(key))
            && let Some(ran) = self.restore(step, entry)?
        {
            return Ok(ran);
        }
        let ran = self.execute(index)?;
        if let Some(key) = key {
            self.save(step, key, &ran)?;
        }
        Ok(ran)
    }

    /// `None` for the preprocessor, whose input is not known beforehand, and for fatbinary, which is
    /// as quick as the cache.
    fn key(&self, step: &Step) -> Result<Option<u128>> {
        let Source { toolchain, place, .. } = self.source;
        let (Some(identity), Some(program)) = (toolchain.identity, self.program(step).digest)
        else {
            return Ok(None);
        };
        let mut key = Key::new("step");
        match step.tool {
            Tool::Preprocessor | Tool::Fatbinary => return Ok(None),
            Tool::HostCompiler => key.number(identity.host_compiler),
            Tool::Cicc | Tool::Ptxas | Tool::Cudafe => &mut key,
        };
        key.number(program).number(identity.data).number(place.recorded.unwrap_or(0));
        // nvcc names its files after the whole list of archs. These two copy such a name only for `-G`.
        let is_nameless = matches!(step.tool, Tool::Cicc | Tool::Ptxas)
            && !step.args.iter().any(|arg| arg == "-g");
        for arg in self.args(step) {
            match arg.split_once(WORK) {
                Some((before, file)) if is_nameless => {
                    key.text(before).number(step.writes.iter().any(|kept| kept == file).into())
                }
                _ => key.text(&place.portable(&arg)),
            };
        }
        for file in &step.reads {
            let bytes = files::read(&self.dir.join(file))?;
            key.number(digest(&bytes));
            if step.tool == Tool::Ptxas && place.recorded.is_some() {
                for source in sources_in(&String::from_utf8_lossy(&bytes)) {
                    key.number(as_debuggers_see(source.as_ref()));
                }
            }
        }
        Ok(Some(key.finish()))
    }

    fn restore(&self, step: &Step, entry: Entry) -> Result<Option<Ran>> {
        let Source { toolchain, place, .. } = self.source;
        let mut ran = Ran { messages: place.local(&entry.messages), ..Ran::default() };
        if let Some(inputs) = &entry.inputs {
            let Some(read) = self.context.checker.confirm(inputs, &toolchain.search, place) else {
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
        let (Source { toolchain, place, .. }, checker) = (self.source, &self.context.checker);
        let mut entry = Entry { messages: place.portable_text(&ran.messages), ..Entry::default() };
        if step.tool.is_host() {
            entry.inputs = checker.record(&ran.read, &toolchain.search, place);
        }
        if step.tool.is_host() == entry.inputs.is_some() && toolchain.is_unchanged() {
            for file in &step.writes {
                entry.files.push(files::read(&self.dir.join(file))?);
            }
            self.context.session.cache.put(key, &entry);
        }
        Ok(())
    }

    fn execute(&self, index: usize) -> Result<Ran, Stopped> {
        let step = &self.graph.steps[index];
        let rule_file = self.dir.join(format!("{index}.d"));
        let mut command = self.command(step);
        if step.tool.is_host() {
            command.args(["-MD", "-MT", "output", "-MF"]).arg(&rule_file);
            command.args(self.source.place.preprocessor_flag());
        }
        let start = Instant::now();
        let finished = run(&self.context.session.host, &mut command)?;
        let time = Some(start.elapsed());
        let local = |text: &str| self.source.place.local(text);
        if let Some(failed) = Failed::of(&command, &finished) {
            return Err(Stopped::Compiler(Failed { output: local(&failed.output), ..failed }));
        }
        self.make_portable(step)?;
        let mut read = Vec::new();
        if step.tool.is_host() {
            read = rule::from_host_compiler(&String::from_utf8_lossy(&files::read(&rule_file)?));
            let dir = self.dir.to_string_lossy();
            read.retain(|file| !file.starts_with(&*dir));
        }
        Ok(Ran { messages: local(&finished.text()), read, time })
    }

    /// With the source's name as the output should have it.
    fn args(&self, step: &Step) -> Vec<String> {
        let place = &self.source.place;
        let mut args = step.args.clone();
        if place.recorded.is_none() {
            let name = place.portable(&self.source.job.source_arg().to_string_lossy());
            for index in 1..args.len() {
                if matches!(&*args[index - 1], "--orig_src_file_name" | "--orig_src_path_name") {
                    args[index].clone_from(&name);
                } else if args[index].starts_with("--ident=") {
                    args[index] = place.portable(&args[index]);
                }
            }
        }
        args
    }

    fn program(&self, step: &Step) -> &Program {
        self.source.toolchain.program(&step.program).expect("`open` has found every program")
    }

    fn command(&self, step: &Step) -> Command {
        let session = self.context.session;

        let mut command = session.compiler.tool(&session.host, &self.program(step).path);
        command.envs(self.dry_run.variables.iter().map(|(name, value)| (name, value)));
        let mut folder = format!("{}/", self.dir.display());
        // fatbinary would split the folder's name at a comma.
        if step.tool == Tool::Fatbinary {
            command.current_dir(&self.dir);
            folder = "./".to_owned();
        }
        command.args(self.args(step).iter().map(|arg| arg.replace(WORK, &folder)));
        command
    }

    /// Takes this build's folders out of the line markers in what a step wrote.
    fn make_portable(&self, step: &Step) -> Result<()> {
        let place = &self.source.place;
        for file in &step.writes {
            let path = self.dir.join(file);
            if step.tool == Tool::Preprocessor && place.is_renamed() {
                files::write(&path, &place.portable_markers(&files::read(&path)?))?;
            } else if step.tool == Tool::Cicc && file.ends_with(".stub.c") {
                files::write(&path, &without_own_path(&files::read(&path)?))?;
            }
        }
        Ok(())
    }
}

/// The paths in PTX's `.file 1 "path"` lines.
fn sources_in(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.lines().filter_map(|line| line.strip_prefix("\t.file")?.split('"').nth(1))
}

/// cicc's stubs point back at themselves, by their full path.
fn without_own_path(stubs: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(stubs.len());
    for line in stubs.split_inclusive(|&byte| byte == b'\n') {
        let is_own = line.starts_with(b"# 1 \"") && line.ends_with(b".stub.c\"\n");
        kept.extend_from_slice(if is_own { b"# 1 \"cudafe1.stub.c\"\n" } else { line });
    }
    kept
}
