//! Everything that decides a source's output, apart from the source and its headers: the programs,
//! and the combined effect of every flag, environment variable, options file and wrapper script.
//!
//! Sources with the same arguments share one toolchain, which is found from a dry run for a made-up
//! source.

mod host_compiler;
pub(super) mod programs;

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::host_compiler::HostCompilerInfo;
use super::cache::Cache;
use super::inputs::{Search, Stamp};
use super::intermediates::split_keep_options;
use super::job::Job;
use super::paths::PathMap;
use super::steps::{Graph, Tool, dry_run};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::hash::Key;
use crate::sys::{Pool, find_program, real_path};
use crate::toolkit::{Compiler, DryRun};

#[derive(Debug, Default)]
pub(super) struct Toolchain {
    pub route: Route,
    /// The program that runs nvcc, and its arguments, if there is one.
    pub launcher: Vec<OsString>,
    /// The toolchain's part of the cache keys. `None` if nothing may be cached.
    pub identity: Option<Identity>,
    programs: Vec<Executable>,
    pub search: Search,
    /// The output holds the paths of its sources, for a debugger or a profiler.
    pub records_paths: bool,
    /// The host compiler is gcc, whose assembler can list the files that it reads.
    pub has_gnu_assembler: bool,
    /// Each file that `identity` covers, with its digest, and its stamp from just before it was
    /// hashed.
    files: Vec<(PathBuf, Option<u128>, Option<Stamp>)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Route {
    /// We run nvcc's steps.
    Steps,
    /// One nvcc call, as the user has asked, or so that nvcc can say what is wrong with the flags.
    #[default]
    Plain,
    /// One nvcc call, because fatbin cannot run the steps. The text says why.
    Fallback(String),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    pub whole: u128,
    /// A digest of the host compiler's programs and its `-v` output, which shows its version and
    /// flags.
    pub host_compiler: u128,
    /// A digest of the files that tools read on their own: libdevice, and any file that a flag
    /// names.
    pub data: u128,
}

#[derive(Debug)]
pub(super) struct Executable {
    /// The program's name in nvcc's commands.
    name: String,
    pub path: PathBuf,
    pub digest: Option<u128>,
}

impl Toolchain {
    /// Whether two jobs have the same toolchain.
    pub fn is_shared(one: &Job, other: &Job) -> bool {
        one.unit == other.unit && one.source.extension() == other.source.extension()
    }

    pub fn of(
        job: &Job,
        compiler: &Compiler,
        pool: &Pool,
        cache: &Cache,
        settings: &Settings,
    ) -> Result<Self> {
        let env = &compiler.env;
        let extension = job.source.extension().unwrap_or_default();
        let source = format!("/fatbin-probe.{}", extension.display());
        let Some(dry_run) = dry_run(compiler, job, source.as_ref())? else {
            return Ok(Toolchain::default());
        };
        let path = dry_run.variable("PATH").map(AsRef::as_ref).or(env.unwatched_var("PATH"));
        let find = |name: &str| {
            find_program(name.as_ref(), path, &compiler.package_dir).into_iter().next()
        };
        let mut found: Vec<Executable> = Vec::new();
        for line in &dry_run.commands {
            let name = line.words.first().cloned().unwrap_or_default();
            if name != "rm" && found.iter().all(|program| program.name != name) {
                found.extend(find(&name).map(|path| Executable { name, path, digest: None }));
            }
        }

        let mut commands = dry_run.commands.iter().map(|line| &*line.words);
        let host_step = commands.find(|words| Tool::of(words).is_some_and(Tool::is_host));
        let (host_program, host_args) = match host_step {
            Some([name, args @ ..]) => (found.iter().find(|program| program.name == *name), args),
            _ => (None, &[][..]),
        };
        let info = match host_program {
            Some(Executable { path: program, .. }) if cfg!(unix) => {
                HostCompilerInfo::of(compiler, &dry_run, program, host_args, &source)?
            }
            _ => find("cl.exe").map(|cl| HostCompilerInfo::of_msvc(&cl)).unwrap_or_default(),
        };

        let nvccs = nvccs(compiler, &dry_run);
        let parts: Vec<PathBuf> = info.parts.iter().filter_map(|name| find(name)).collect();
        let data = data_files(compiler, &dry_run);
        let files = [
            Vec::from_iter(found.iter().map(|program| program.path.clone())),
            nvccs.clone(),
            parts.clone(),
            data.clone(),
        ]
        .concat();
        let stamps = Vec::from_iter(files.iter().map(|file| Stamp::of(file)));
        files.iter().chain(&options_files(compiler)).for_each(|file| env.watch(file));
        let digests = pool.map(&files, |file| Ok::<_, Error>(programs::digest(cache, file)))?;
        let digest_of = |path: &PathBuf| digests[files.iter().position(|file| file == path)?];
        let joint = |purpose: &str, files: &[PathBuf]| {
            let mut key = Key::new(purpose);
            for file in files {
                key.number(digest_of(file)?);
            }
            Some(key.finish())
        };
        let search = info.search(compiler, job, host_args);
        let identity = || {
            let paths = PathMap::of_build_output(job, &search);
            let verbose = paths.portable_text(&info.text);
            // clang prints its working folder, which must stay out of the cache key.
            let verbose =
                verbose.replace(&format!("-dir={}", compiler.package_dir.display()), "-dir=.");
            let host_compiler = joint(&verbose, &parts)?;
            let mut whole = commands_key(&dry_run, &paths);
            whole
                .number(host_compiler)
                .number(joint("all", &files)?)
                .text(&host_variables(compiler));
            Some(Identity { whole: whole.finish(), host_compiler, data: joint("data", &data)? })
        };

        // Cache nothing if a tool was not found, since a change to that tool would go unnoticed.
        let is_known = |words: &[String]| {
            Tool::of(words).is_none() || found.iter().any(|program| program.name == words[0])
        };
        let knows_all = dry_run.commands.iter().all(|line| is_known(&line.words));
        // The files that the user's own `--keep` asks for come only from a real nvcc call.
        let keeps_files = split_keep_options(job, compiler).1.is_some();
        let identity = identity().filter(|_| knows_all && !keeps_files);
        found.iter_mut().for_each(|program| program.digest = digest_of(&program.path));
        Ok(Toolchain {
            launcher: settings.launcher.clone(),
            route: route(settings, keeps_files, &dry_run, &nvccs),
            identity,
            search,
            records_paths: dry_run.commands.iter().any(|line| records_paths(&line.words)),
            has_gnu_assembler: info
                .parts
                .iter()
                .any(|part| part.ends_with("cc1plus") || part.ends_with("cc1")),
            programs: found,
            files: files
                .iter()
                .zip(stamps)
                .map(|(file, stamp)| (file.clone(), digest_of(file), stamp))
                .collect(),
        })
    }

    pub fn program(&self, name: &str) -> Option<&Executable> {
        self.programs.iter().find(|program| program.name == name)
    }

    /// Whether the programs are unchanged since `identity` was computed. conda and uv hard-link
    /// them into each new environment, which changes their ctime. Such a file is hashed again, so
    /// that a long build can still cache its results.
    pub fn is_unchanged(&self, cache: &Cache) -> bool {
        self.files.iter().all(|(file, digest, before)| match (Stamp::of(file), before) {
            (Some(now), Some(before)) if now != *before => {
                now.is_same_but_for_status(before) && programs::digest(cache, file) == *digest
            }
            (now, before) => now == *before,
        })
    }
}

/// The nvcc that we run, then the real one if that is another.
fn nvccs(compiler: &Compiler, dry_run: &DryRun) -> Vec<PathBuf> {
    let ours = &compiler.toolkit.nvcc;
    let here = dry_run.variable("_HERE_").map(|folder| Path::new(folder.trim()));
    let real = here.and_then(|folder| real_path(&folder.join(format!("nvcc{EXE_SUFFIX}"))));
    [ours.clone()]
        .into_iter()
        .chain(real.filter(|real| Some(real) != real_path(ours).as_ref()))
        .collect()
}

fn route(settings: &Settings, keeps_files: bool, dry_run: &DryRun, nvccs: &[PathBuf]) -> Route {
    if settings.is_plain || !settings.launcher.is_empty() || cfg!(windows) || keeps_files {
        return Route::Plain;
    }
    match (nvccs, Graph::of(dry_run)) {
        ([wrapper, real @ ..], _) if programs::hides_work(wrapper, !real.is_empty()) => {
            Route::Fallback(format!(
                "`{}` is a wrapper that may do more than run nvcc",
                wrapper.display()
            ))
        }
        (_, Err(reason)) => Route::Fallback(reason),
        (_, Ok(_)) => Route::Steps,
    }
}

fn records_paths(command: &[String]) -> bool {
    const STARTS: [&str; 5] =
        ["-g", "--generate-line-info", "--coverage", "-fprofile", "-ftest-coverage"];
    let is_msvcs = |word: &str| matches!(word.strip_prefix(['/', '-']), Some("Z7" | "Zi" | "ZI"));
    command.iter().any(|word| is_msvcs(word) || STARTS.iter().any(|start| word.starts_with(start)))
}

/// A key for nvcc's commands. The environment variables that nvcc sets are left out: they hold PATH
/// and Cargo's LD_LIBRARY_PATH, which differ between profiles. Their effect is already covered by
/// the commands and by the digests of the programs.
fn commands_key(dry_run: &DryRun, paths: &PathMap) -> Key {
    let mut key = Key::new("commands");
    for line in &dry_run.commands {
        key.number(line.words.len() as u128);

        line.words.iter().for_each(|word| _ = key.text(&paths.portable(word)));
    }
    key
}

/// The environment variables that MSVC reads, for the cache key. MSVC has no `-v` that would show
/// their effect.
fn host_variables(compiler: &Compiler) -> String {
    let names = if cfg!(windows) { &["INCLUDE", "CL", "_CL_"][..] } else { &[] };
    let given = compiler.host_compiler.vars.iter().filter(|(name, _)| name == "INCLUDE");
    let values = names.iter().filter_map(|name| compiler.env.var(name));
    format!("{:?}", Vec::from_iter(values.chain(given.map(|(_, value)| value.as_os_str()))))
}

/// libdevice, and any file that an argument names, as in `@flags` or `-fsanitize-ignorelist=file`.
/// Headers are left to the preprocessor.
fn data_files(compiler: &Compiler, dry_run: &DryRun) -> Vec<PathBuf> {
    let libdevice =
        dry_run.variable("NVVMIR_LIBRARY_DIR").map(|folder| format!("{folder}/libdevice.10.bc"));
    let mut names: Vec<&str> = libdevice.iter().map(String::as_str).collect();
    for pair in dry_run.commands.iter().flat_map(|line| line.words.windows(2)) {
        let is_text = matches!(&*pair[0], "-include" | "-D") || pair[1].starts_with("-D");
        let name = named_file(&pair[1]);
        names.extend(Some(name).filter(|name| !is_text && !names.contains(name)));
    }
    let paths = names.into_iter().map(|name| compiler.package_dir.join(name));
    paths.filter(|path| path.is_file()).collect()
}

/// The options files that nvcc's environment variables name; `flags` cannot name one. Cargo must
/// watch them, but the cache key needs only the dry run, which shows their effect.
fn options_files(compiler: &Compiler) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
        for word in compiler.env.var(name).unwrap_or_default().to_string_lossy().split([' ', ',']) {
            files.push(compiler.package_dir.join(named_file(word)));
        }
    }
    files.retain(|path| path.is_file());
    files
}

fn named_file(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(_, value)| value).trim_start_matches('@')
}
