//! Asking the host compiler what it consists of, and where it looks for headers.

use std::path::{Path, PathBuf};

use crate::compile::inputs::Search;
use crate::compile::job::Job;
use crate::error::Result;
use crate::toolkit::{COMPILER_VARIABLES, Compiler, DryRun};

/// What gcc or clang prints with `-v`. It reflects any wrapper script and environment variable.
#[derive(Default)]
pub(super) struct HostCompilerInfo {
    pub text: String,
    /// The compiler proper and the assembler, by name or path.
    pub parts: Vec<String>,
    folders: Vec<String>,
}

impl HostCompilerInfo {
    /// Runs the host compiler `program` with `-v`. `args` are those of one of nvcc's steps for
    /// `source`.
    pub fn of(
        compiler: &Compiler,
        dry_run: &DryRun,
        program: &Path,
        args: &[String],
        source: &str,
    ) -> Result<Self> {
        let ask = |args: &[&str]| {
            let mut command = compiler.tool(program);
            command.envs(dry_run.variables.iter().map(|(name, value)| (name, value)));
            compiler.run(command.env("LC_ALL", "C").args(args))
        };
        let (mut kept, mut args) = (Vec::new(), args.iter().map(String::as_str));
        while let Some(arg) = args.next() {
            match arg {
                "-o" | "-include" => _ = args.next(),
                _ if arg == "-c" || arg == source => {}
                _ => kept.push(arg),
            }
        }
        kept.extend(["-E", "-v", "/dev/null"]);
        let text = ask(&kept)?.stderr;
        let mut info = HostCompilerInfo::default();
        let mut is_listing = false;
        for line in text.lines() {
            is_listing =
                line.ends_with("search starts here:") || (is_listing && line.starts_with(' '));
            match line.strip_prefix(' ') {
                Some(folder) if is_listing => info.folders.push(folder.to_owned()),
                Some(command) if command.contains(" -E ") => {
                    let end = command.find(" -").unwrap_or(command.len());
                    info.parts.push(command[..end].trim_matches('"').to_owned());
                }
                _ => {}
            }
        }
        info.parts.push(ask(&["-print-prog-name=as"])?.stdout.trim().to_owned());
        Ok(HostCompilerInfo { text, ..info })
    }

    /// cl.exe only drives the front end and the code generator beside it.
    pub fn of_msvc(cl: &Path) -> Self {
        let parts =
            ["c1xx.dll", "c2.dll"].map(|name| cl.with_file_name(name).display().to_string());
        HostCompilerInfo { parts: parts.into(), ..HostCompilerInfo::default() }
    }

    /// The job's header search path. `args` are those of a host compiler step, or empty if the dry
    /// run showed none.
    pub fn search(&self, compiler: &Compiler, job: &Job, args: &[String]) -> Search {
        let variables = COMPILER_VARIABLES.iter().filter_map(|name| compiler.env.var(name));
        let user_text = job.args.iter().map(|arg| arg.as_os_str()).chain(variables);
        let user_text: Vec<String> =
            user_text.map(|text| text.to_string_lossy().into_owned()).collect();
        let is_own = |folder: &String| {
            Path::new(folder).is_relative() || user_text.iter().any(|text| names(text, folder))
        };
        let folders = if self.folders.is_empty() {
            &likely_folders(compiler, &user_text)
        } else {
            &self.folders
        };
        let (own, system) = folders.iter().cloned().partition(is_own);

        let (mut directives, mut previous) = (String::new(), "");
        for arg in args.iter().chain(&user_text) {
            if previous == "-include" {
                directives += &format!("#include \"{arg}\"\n");
            } else if previous == "-D" || arg.starts_with("-D") {
                directives += &format!("#define {arg}\n");
            }
            previous = arg;
        }
        Search::new(own, system, &directives)
    }
}

/// Whether `text`, which holds flags or a list of paths, contains `folder` as a whole path.
fn names(text: &str, folder: &str) -> bool {
    text.match_indices(folder).any(|(at, _)| {
        let (before, after) = (&text[..at], text[at + folder.len()..].trim_start_matches('/'));
        let is_edge = |c: char| " :,=\"'".contains(c);
        let word = before.rsplit(is_edge).next().unwrap_or_default();
        !word.contains('/') && after.chars().next().is_none_or(is_edge)
    })
}

/// Guesses the search path from flags and variables, for a compiler that does not print it, such as
/// MSVC.
fn likely_folders(compiler: &Compiler, user_text: &[String]) -> Vec<String> {
    let env = &compiler.env;
    let flags =
        user_text.iter().filter_map(|flag| Some(flag.strip_prefix("-I")?.trim_matches('"').into()));
    let given = compiler.host_compiler.vars.iter().filter(|(name, _)| name == "INCLUDE");
    let lists =
        given.map(|(_, list)| list.as_os_str()).chain(env.var("INCLUDE")).chain(env.var("CPATH"));
    let folders = flags
        .chain(compiler.layout.include_dirs.clone())
        .chain(lists.flat_map(std::env::split_paths));
    // INCLUDE often ends with its separator, and an empty name would mean the package.
    let names = folders.map(|folder: PathBuf| folder.display().to_string());
    names.filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_the_users_only_if_they_name_the_whole_of_it() {
        for text in ["-I/usr/include", "/a:/usr/include/:/b", "-isystem /usr/include -O2"] {
            assert!(names(text, "/usr/include"), "{text}");
        }
        for text in ["-I/usr/include/eigen3", "-I/arm/usr/include"] {
            assert!(!names(text, "/usr/include"), "{text}");
        }
    }
}
