//! Turning the commands of nvcc's dry run into a graph of steps, linked by the files that they
//! share.
//!
//! Anything unfamiliar is refused. nvcc then runs the steps itself, which is slower but gives the same code.

use std::path::Path;

use crate::compile::Job;
use crate::error::Result;
use crate::toolkit::shell::Words;
use crate::toolkit::{Compiler, DryRun};

/// A placeholder for the folder of a job's intermediate files, so that a dry run prints the same
/// commands in every build. nvcc never opens it.
pub(super) const WORK: &str = "/.fatbin-work/";
/// The file name of the job's output in that folder.
pub(super) const OUTPUT: &str = "fatbin.output";

/// What nvcc would run for `source` with the arguments of `job`. `None` if nvcc refuses them.
pub(crate) fn dry_run(compiler: &Compiler, job: &Job, source: &Path) -> Result<Option<DryRun>> {
    let mut command = compiler.nvcc();
    command.args(job.nvcc_args()).args([
        "--dryrun",
        "--keep",
        "--keep-dir",
        WORK.trim_end_matches('/'),
    ]);
    command.arg("-o").arg(format!("{WORK}{OUTPUT}")).arg(source);
    let finished = compiler.run(&mut command)?;
    Ok(finished.status.success().then(|| DryRun::parse(&finished.text())))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tool {
    Preprocessor,
    /// Writes the host side of a source.
    Cudafe,
    /// Preprocessed text to PTX.
    Cicc,
    Ptxas,
    Fatbinary,
    HostCompiler,
}

impl Tool {
    /// Recognises NVIDIA's tools by their names, and the host compiler by what it is asked to do.
    pub fn of(words: &[String]) -> Option<Self> {
        let has = |word: &str| words.iter().any(|other| other == word);
        Some(match Path::new(words.first()?).file_name()?.to_str()? {
            "cudafe++" => Tool::Cudafe,
            "cicc" => Tool::Cicc,
            "ptxas" => Tool::Ptxas,
            "fatbinary" => Tool::Fatbinary,
            _ if has("-x") && has("-E") => Tool::Preprocessor,
            _ if has("-x") && has("-c") => Tool::HostCompiler,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Tool::Preprocessor => "preprocessor",
            Tool::Cudafe => "cudafe++",
            Tool::Cicc => "cicc",
            Tool::Ptxas => "ptxas",
            Tool::Fatbinary => "fatbinary",
            Tool::HostCompiler => "host compiler",
        }
    }

    pub fn is_host(self) -> bool {
        matches!(self, Tool::Preprocessor | Tool::HostCompiler)
    }

    /// Whether the file that follows this option is written.
    fn writes(self, option: &str) -> bool {
        match option {
            "-o" => true,
            "--gen_c_file_name" => matches!(self, Tool::Cudafe | Tool::Cicc),
            "--stub_file_name" | "--gen_device_file_name" => self == Tool::Cicc,
            "--create=" | "--embedded-fatbin=" => self == Tool::Fatbinary,
            _ => false,
        }
    }
}

/// One run of one tool. Its files are named as they are in the work folder.
#[derive(Debug)]
pub(crate) struct Step {
    pub tool: Tool,
    pub program: String,
    pub args: Vec<String>,
    pub reads: Vec<String>,
    /// The files that a later step reads, and the output.
    pub writes: Vec<String>,
    /// The earlier steps whose files it reads.
    pub needs: Vec<usize>,
    /// The arch, such as `90a`, if the step works for one alone.
    pub arch: Option<String>,
}

impl Step {
    pub fn has_arg(&self, arg: &str) -> bool {
        self.args.iter().any(|other| other == arg)
    }
}

#[derive(Debug)]
pub(crate) struct Graph {
    pub steps: Vec<Step>,
    /// The file from which the steps read the module id, which sets a source's private symbols
    /// apart.
    pub module_id: Option<String>,
}

impl Graph {
    /// The error says which of nvcc's commands was not understood.
    pub fn of(dry_run: &DryRun) -> Result<Graph, String> {
        let mut graph = Graph { steps: Vec::new(), module_id: None };

        for line in &dry_run.commands {
            if line.words.first().is_some_and(|program| program == "rm") {
                continue;
            }
            let step = graph.step(line).ok_or_else(|| unknown(line))?;
            if step.writes.iter().any(|file| graph.writer_of(file).is_some()) {
                return Err(unknown(line));
            }
            graph.steps.push(step);
        }
        if graph.writer_of(OUTPUT).is_none() {
            return Err("none of nvcc's steps writes the output".to_owned());
        }
        // Keep only the outputs that a later step reads, and cicc's stubs. The host code includes
        // the stubs of just one arch, but a later build with another list may need those of a
        // cached run.
        let has_host_code = graph.steps.iter().any(|step| step.tool == Tool::HostCompiler);
        for index in (0..graph.steps.len()).rev() {
            let (step, later) =
                graph.steps[index..].split_first_mut().expect("the index is in range");
            let is_read = |file: &String| later.iter().any(|other| other.reads.contains(file));
            step.writes.retain(|file| {
                file == OUTPUT || is_read(file) || (has_host_code && file.ends_with(".stub.c"))
            });
            if step.tool == Tool::Preprocessor {
                let reader = later.iter().find(|other| other.needs.contains(&index));
                step.arch = reader.and_then(|reader| reader.arch.clone());
            }
        }
        Ok(graph)
    }

    fn writer_of(&self, file: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.writes.iter().any(|written| written == file))
    }

    fn step(&mut self, line: &Words) -> Option<Step> {
        let tool = Tool::of(&line.words).filter(|_| !line.needs_shell)?;
        let (program, mut args) = (line.words[0].clone(), line.words[1..].to_vec());
        // With this flag every other arch waits for one whole run of cicc, and the id depends on the
        // checkout's path. Without it, cicc and cudafe++ of 11.8 to 13.5 read the id that we write.
        args.retain(|arg| arg != "--gen_module_id_file");
        let (mut reads, mut writes, mut arch, mut previous) = (Vec::new(), Vec::new(), None, "");
        for arg in &args {
            let target =
                if previous == "-arch" { Some(&**arg) } else { arg.strip_prefix("-arch=") };
            arch = arch.or(target.and_then(|name| Some(name.split_once('_')?.1.to_owned())));
            match (arg.split_once(WORK), previous) {
                (None, "--stub_file_name") if tool == Tool::Cudafe => {}
                (None, _) if tool.writes(previous) => return None,
                (None, _) => {}
                (Some((_, file)), _) if file.contains('/') => return None,
                (Some(("", file)), "--module_id_file_name") => {
                    (self.module_id.get_or_insert_with(|| file.to_owned()) == file).then_some(())?;
                    reads.push(file.to_owned());
                }
                (Some((before, file)), _) => {
                    let option = if before.is_empty() { previous } else { before };
                    if tool.writes(option) { &mut writes } else { &mut reads }
                        .push(file.to_owned());
                }
            }
            previous = arg;
        }
        if tool == Tool::HostCompiler {
            reads.extend(self.included_by_host_code());
        }
        let made = reads.iter().filter(|file| Some(*file) != self.module_id.as_ref());
        let needs = made.map(|file| self.writer_of(file)).collect::<Option<_>>()?;
        Some(Step { tool, program, args, reads, writes, needs, arch })
    }

    /// The files that cudafe++'s output includes: one arch's stubs, and through them the fatbin as
    /// a C array.
    fn included_by_host_code(&self) -> Vec<String> {
        let mut names = Vec::new();
        for step in &self.steps {
            let option = match step.tool {
                Tool::Cudafe => "--stub_file_name",
                Tool::Cicc => "--include_file_name",
                _ => continue,
            };
            let value = step.args.iter().skip_while(|arg| *arg != option).nth(1);
            names.extend(value.filter(|name| !names.contains(*name)).cloned());
        }
        names
    }
}

fn unknown(line: &Words) -> String {
    let program = line.words.first().map_or("", String::as_str);
    let name = Path::new(program).file_name().unwrap_or_default();
    format!("nvcc runs `{}` in a way that this release of fatbin does not know", name.display())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const STEPS: &str = r#"#$ CICC_PATH=/nvvm
#$ gcc -E -x c++ "k.cu" -o "@k.cpp4.ii"
#$ cudafe++ --gen_c_file_name "@k.cpp" --stub_file_name "k.stub.c" --gen_module_id_file --module_id_file_name "@k.id" "@k.cpp4.ii"
#$ gcc -E -x c++ "k.cu" -o "@k.ii" > /tmp/tmpxft_1_stdout 2>/tmp/tmpxft_1_stderr
#$ "$CICC_PATH/cicc" -arch compute_90a --include_file_name "k.fatbin.c" --module_id_file_name "@k.id" --gen_c_file_name "@k.c" --stub_file_name "@k.stub.c" "@k.ii" -o "@k.ptx"
#$ ptxas -arch=sm_90a "@k.ptx" -o "@k.cubin"
#$ fatbinary --create="@k.fatbin" "--image3=kind=elf,sm=90a,file=@k.cubin" --embedded-fatbin="@k.fatbin.c"
#$ rm @k.fatbin
#$ gcc -c -x c++ "@k.cpp" -o "@fatbin.output""#;

    fn graph(text: &str) -> Result<Graph, String> {
        Graph::of(&DryRun::parse(&text.replace('@', WORK)))
    }

    #[test]
    fn a_step_waits_only_for_the_files_that_it_reads() {
        let steps = graph(STEPS).unwrap().steps;
        let needs: Vec<&[usize]> = steps.iter().map(|step| &*step.needs).collect();
        assert_eq!(needs, [&[][..], &[0], &[], &[2], &[3], &[4], &[1, 3, 5]]);
        assert_eq!(steps[3].program, "/nvvm/cicc");
        assert_eq!(steps[3].writes, ["k.stub.c", "k.ptx"]);
        assert_eq!((steps[0].arch.as_deref(), steps[2].arch.as_deref()), (None, Some("90a")));
    }

    #[test]
    fn an_unknown_program_file_or_piece_of_shell_is_refused() {
        let changes = [
            ("#$ rm", "#$ tileiras"),
            ("-arch=sm_90a", "-arch=sm_90a --report @k.txt"),
            ("-o \"@k.cubin\"", "-o \"@k.cubin\" | tee log"),
            ("-o \"@k.ptx\"", "-o k.ptx"),
            ("@fatbin.output", "@other.o"),
        ];
        for (from, to) in changes {
            assert!(graph(&STEPS.replace(from, to)).is_err(), "{to}");
        }
    }
}
