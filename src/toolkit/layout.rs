//! Where a toolkit keeps its parts. nvcc is asked, because every way of packaging it differs.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use super::nvcc::PATIENCE;
use super::{DryRun, HostCompiler, Toolkit, flags};
use crate::error::{Code, Error, Origin, Result};
use crate::sys::{Env, command_line, files, real_path};

/// A toolkit's files and folders. Every path exists, and has no `..` or symlinked folder in it.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub ptxas: PathBuf,
    /// The header folders. Empty if the headers are in the system's own folder, as with Debian's
    /// packages.
    pub include_dirs: Vec<PathBuf>,
    /// The library folders. `stubs` is left out, because its libcuda must never be found at run
    /// time.
    pub library_dirs: Vec<PathBuf>,
}

/// Variables that add to the arguments of a dry run.
const FLAG_VARIABLES: [&str; 4] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAHOSTCXX"];

impl Toolkit {
    /// Asks nvcc where its folders are. `args` are the flags that name folders or choose the host
    /// compiler, whose target decides which of the toolkit's folders are used.
    ///
    /// This shows that the host compiler runs, not that the toolkit's headers accept it: that takes
    /// a real compilation.
    pub fn layout(&self, env: &Env, host: &HostCompiler, args: &[String]) -> Result<Layout> {
        let mut command = host.command(env, &self.nvcc);
        // A dry run never opens its input.
        command.args(&host.args).args(args).args(["--dryrun", "-c", "layout.cu"]);
        let outcome = env.run_within(&mut command, PATIENCE);
        let in_context = |error: Error| {
            let set = FLAG_VARIABLES.into_iter().filter(|name| env.var(name).is_some());
            set.fold(error, |error, name| error.at(&Origin::Variable(name.to_owned())))
                .command(&command_line(&command))
        };
        match outcome {
            Ok(finished) if finished.status.success() => {
                self.read_layout(env, args, &finished.text())
            }
            Ok(finished) => Err(in_context(self.dry_run_failed(&finished.text()))),
            Err(cause) => Err(in_context(self.unusable(&format!("does not run: {cause}")))),
        }
    }

    fn read_layout(&self, env: &Env, args: &[String], dry_run: &str) -> Result<Layout> {
        let dry_run = DryRun::parse(dry_run);
        let here = dry_run.variable("_HERE_").map(|folder| Path::new(folder.trim()));
        let here = here.or(self.nvcc.parent());
        let tool = |folder: &Path, name: &str| {
            Some(real_path(folder)?.join(format!("{name}{EXE_SUFFIX}")))
                .filter(|tool| tool.is_file())
        };
        let ptxas =
            (dry_run.variable("PATH").map(str::trim).into_iter().flat_map(std::env::split_paths))
                .chain(here.map(Path::to_owned))
                .find_map(|folder| tool(&folder, "ptxas"))
                .ok_or_else(|| self.unusable("has no ptxas"))?;
        // A wrapper script stays the same when the toolkit behind it is replaced.
        env.watch(&ptxas);
        if let Some(real_nvcc) = here.and_then(|here| tool(here, "nvcc")) {
            env.watch(&real_nvcc);
        }

        let (headers, libraries) = (dry_run.include_dirs(), dry_run.library_dirs());
        let libraries = (libraries.iter().map(Path::new))
            .filter(|folder| !folder.ends_with("stubs"))
            .map(|folder| {
                // The wheels of 13.0 name lib64 but have lib.
                let misnamed = folder.ends_with("lib64") && !folder.is_dir();
                if misnamed { folder.with_file_name("lib") } else { folder.to_owned() }
            });
        let mut include_dirs = existing(headers.iter().map(PathBuf::from));
        // Nix and others keep the runtime apart from nvcc, and name it in flags or variables.
        let has_runtime = |folder: &PathBuf| folder.join("cuda_runtime.h").is_file();
        if !include_dirs.iter().any(has_runtime) {
            let named =
                users_folders(env, args, &["-I", "-isystem"], &["CPATH", "CPLUS_INCLUDE_PATH"]);
            include_dirs.extend(existing(named.into_iter().filter(has_runtime)));
        }
        if include_dirs.is_empty()
            && let Some(named) = headers.first()
        {
            return Err(self.unusable(&format!("has no headers in `{named}`")).help(
                "for a cross build, add the toolkit's files for the target: NVIDIA's packages are \
                 `cuda-cross-sbsa` and `cuda-cross-aarch64`",
            ));
        }
        let mut library_dirs = existing(libraries);
        let has_runtime = |folder: &PathBuf| {
            files::list(folder).iter().any(|file| {
                file.file_name().is_some_and(|name| name.to_string_lossy().contains("cudart"))
            })
        };
        if !library_dirs.iter().any(has_runtime) {
            let named = users_folders(env, args, &["-L"], &["LIBRARY_PATH"]);
            library_dirs.extend(existing(named.into_iter().filter(has_runtime)));
        }
        let library_dirs = named_library_dir(env)?.map_or(library_dirs, |dir| vec![dir]);
        Ok(Layout { ptxas, include_dirs, library_dirs })
    }

    fn dry_run_failed(&self, output: &str) -> Error {
        let complaint: Vec<&str> = output.lines().filter(|line| !line.starts_with("#$ ")).collect();
        let complaint = complaint.join("\n");
        let says = |words: &str| complaint.to_lowercase().contains(words);
        let error = if says("host compiler") || says("cannot find compiler") || says("ccbin") {
            let install = if cfg!(windows) {
                "install Visual Studio's \"Desktop development with C++\" workload"
            } else {
                "install a C++ compiler (the package is g++ on Debian, gcc-c++ on Red Hat)"
            };
            let what = format!("{} has no host C++ compiler that it can use", self.describe());
            Error::new(Code::HostCompiler, what)
                .help(format!("{install}, or set NVCC_CCBIN to the path of one"))
        } else if says("could not open output file") {
            Error::new(Code::IoFailed, "nvcc cannot write its temporary files").help(format!(
                "set {} to a folder that exists and can be written to",
                if cfg!(windows) { "TEMP" } else { "TMPDIR" }
            ))
        } else {
            Error::new(Code::CompileFailed, format!("{} fails before compiling", self.describe()))
                .help("correct or remove the argument that it objects to")
        };
        error.output(&complaint)
    }

    fn unusable(&self, fault: &str) -> Error {
        Error::new(Code::ToolkitNotFound, format!("{} {fault}", self.describe()))
            .help("install that toolkit again, or set NVCC to another")
    }
}

/// The folder that FATBIN_LIBRARY_DIR names. NVIDIA's wheels hold the libraries of one processor,
/// so a cross build with them must name the target's libraries.
fn named_library_dir(env: &Env) -> Result<Option<PathBuf>> {
    const NAME: &str = "FATBIN_LIBRARY_DIR";
    let Some(named) = env.var(NAME).map(Path::new) else { return Ok(None) };
    // A build script runs in its own package's folder, not where the variable was set.
    real_path(named).filter(|dir| named.is_absolute() && dir.is_dir()).map(Some).ok_or_else(|| {
        Error::new(
            Code::ToolkitNotFound,
            format!("`{}` is not the absolute path of a folder", named.display()),
        )
        .at(&Origin::Variable(NAME.to_owned()))
        .help("name the folder that holds the target's CUDA runtime, or unset the variable")
    })
}

/// The folders that the user gives to one of `options`, then those in the path lists `variables`.
fn users_folders(env: &Env, args: &[String], options: &[&str], variables: &[&str]) -> Vec<PathBuf> {
    let flags = flags::with_variables(env, args);
    let named = flags::values(&flags, options).into_iter().flat_map(|list| list.split(','));
    let lists = variables.iter().filter_map(|name| env.var(name));
    named.map(PathBuf::from).chain(lists.flat_map(std::env::split_paths)).collect()
}

fn existing(folders: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut kept = Vec::new();
    for folder in folders.filter_map(|folder| real_path(&folder)) {
        if folder.is_dir() && !kept.contains(&folder) {
            kept.push(folder);
        }
    }
    kept
}
