//! Whether this machine, or a container image, has the CUDA libraries that its files need to start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::cli::policy::Policy;
use crate::cli::report::{Problem, Report};
use crate::cli::scan::{Input, Source};
use crate::cli::unpack::{ImageSetup, base_name};
use crate::coverage::is_cuda_library;
use crate::error::{Code, Error, some_of};
use crate::read::HostInfo;
use crate::sys::Env;
use crate::verify::{FileSystem, Loader, Missing};

/// No system takes a longer path.
const LONGEST_PATH: usize = 4096;

/// The programs and shared libraries that `doctor` has seen, and the images that some are in.
#[derive(Default)]
pub(super) struct LinkedFiles {
    files: BTreeMap<String, LinkedFile>,
    pub images: Vec<ImageSetup>,
}

struct LinkedFile {
    source: Source,
    host: HostInfo,
    is_python_extension: bool,
}

struct ImageFiles<'a> {
    image: &'a ImageSetup,
    files: &'a BTreeMap<String, LinkedFile>,
}

/// A library that the loader does not find.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lack<'a> {
    library: String,
    /// The path of the image that lacks it. `None` for this machine.
    image: Option<&'a str>,
    /// A copy that is not on the loader's path.
    copy: Option<&'a str>,
    /// The condition under which the files start anyway. With one, the error is only a warning.
    doubt: Option<&'static str>,
}

impl LinkedFiles {
    pub fn add(&mut self, input: &Input) {
        let Ok(binary) = &input.binary else { return };
        let Some(mut host) = binary.host().ok().filter(|host| host.is_linked) else { return };
        host.needed.retain(|name| name.len() < LONGEST_PATH);
        let is_python_extension = !host.is_program
            && (input.path.ends_with(".pyd") || binary.has_dynamic_name("PyInit_"));
        let file = LinkedFile { source: input.source, host, is_python_extension };
        self.files.insert(input.path.clone(), file);
    }

    /// Adds to the report the libraries that are missing. `is_installed` says whether pip or conda
    /// installed a file. `is_this_machine` is false where the options describe another.
    pub fn check(
        &self,
        env: &Env,
        is_this_machine: bool,
        policy: &Policy,
        is_installed: &mut dyn FnMut(&str) -> bool,
        report: &mut Report,
    ) {
        let this_machine = Loader::of_this_machine(env);
        let images = Vec::from_iter(self.images.iter().map(|image| {
            let files = ImageFiles { image, files: &self.files };
            (image, image.started(|name| files.has(name)), files.loader())
        }));
        let own_code = report.files.iter().enumerate();
        let own_code = own_code.filter(|(_, file)| file.has_code && !file.profile.is_nvidia);
        let own_code: HashMap<String, usize> =
            own_code.map(|(at, it)| (it.path.clone(), at)).collect();
        let mut lacks = BTreeMap::<Lack<'_>, BTreeSet<&str>>::new();
        for (path, LinkedFile { source, host, is_python_extension }) in &self.files {
            let is_named = matches!(source, Source::Named | Source::NamedWithArchive);
            let is_wanted = is_named || own_code.contains_key(path);
            if !(is_wanted || host.is_program) || *is_python_extension || policy.excuses(path) {
                continue;
            }
            let within = images.iter().find_map(|it| Some((it, it.0.name_of(path)?)));
            let (mut is_first, mut is_command) = (false, false);
            let (image, loaded) = match within {
                Some(((image, started, loader), name)) if !host.is_windows => {
                    is_first = started.first.as_deref() == Some(name);
                    is_command = started.named.contains(name);
                    (Some(*image), loader.libraries(&Path::new("/").join(name), host.clone()))
                }
                // A wheel or another package is not installed, so nothing is known of its surroundings.
                _ if *source == Source::Archive => continue,
                _ => (None, this_machine.libraries(Path::new(path), host.clone())),
            };
            let mut missing = Vec::from_iter(loaded.missing.into_iter().map(|it| (it, false)));
            missing.extend(loaded.conditional.into_iter().map(|it| (it, true)));
            missing.retain(|(library, _)| is_cuda_library(&library.name) && !library.is_delayed);
            // A pip or conda package loads its CUDA libraries itself, and may ship tools that
            // nobody runs.
            if missing.is_empty() || (!(is_named && host.is_program) && is_installed(path)) {
                continue;
            }
            for (Missing { name: library, .. }, is_conditional) in missing {
                let copy = self.copy_of(&library, image).filter(|_| !is_named);
                let may_be_wrapped = !is_first && image.is_none_or(ImageSetup::has_command);
                let doubt = match copy {
                    // The program that loads this file may already have loaded the missing library.
                    Some(_) if !host.is_program => continue,
                    _ if is_conditional => Some(
                        "the processor matches a `$PLATFORM` or glibc-hwcaps folder that has the library",
                    ),
                    Some(_) if may_be_wrapped => Some("a script sets the loader's path"),
                    _ if !is_wanted && !is_command => Some("that program is never used"),
                    _ if image.is_none() && !(is_this_machine && is_native(host)) => {
                        Some("the machine that runs it has the library")
                    }
                    _ => None,
                };
                if let (None, Some(&at)) = (doubt, own_code.get(path)) {
                    report.files[at].missing_libraries.push(library.clone());
                }
                let lack = Lack { library, image: image.map(|it| it.path.as_str()), copy, doubt };
                lacks.entry(lack).or_default().insert(path);
            }
        }
        for (lack, users) in lacks {
            let error = lack.error(&users);
            match lack.doubt {
                Some(doubt) => {
                    report.warnings.push(format!("unless {doubt}, {}", error.into_warning()))
                }
                None => report.problems.push(Problem(error)),
            }
        }
    }

    /// A library of this name anywhere in the image, or else in the folders that were given.
    fn copy_of(&self, library: &str, image: Option<&ImageSetup>) -> Option<&str> {
        let is_copy = |(path, file): &(&String, &LinkedFile)| {
            let is_beside =
                image.map_or(file.source == Source::Folder, |it| it.name_of(path).is_some());
            is_beside && (file.host.name == library || base_name(path) == library)
        };
        self.files.iter().find(is_copy).map(|(path, _)| path.as_str())
    }
}

fn is_native(host: &HostInfo) -> bool {
    host.is_windows == cfg!(windows) && host.is_x86_64() == cfg!(target_arch = "x86_64")
}

impl ImageFiles<'_> {
    fn has(&self, name: &str) -> bool {
        self.files.contains_key(&format!("{}!{name}", self.image.path))
    }

    fn loader(self) -> Loader<Self> {
        let image = self.image;
        let mut loader = Loader::new(self, Path::new("/"), image.library_folders());
        loader.library_path = image.library_path().map(PathBuf::from).collect();
        loader
    }
}

impl FileSystem for ImageFiles<'_> {
    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let name = self.image.resolve(&path.to_string_lossy(), |name| self.has(name))?;
        Some(format!("/{name}").into())
    }

    fn host(&self, path: &Path) -> Option<HostInfo> {
        let path = format!("{}!{}", self.image.path, path.to_str()?.trim_start_matches('/'));
        Some(self.files.get(&path)?.host.clone())
    }
}

impl Lack<'_> {
    fn error(&self, users: &BTreeSet<&str>) -> Error {
        let Lack { library, image, copy, .. } = self;
        let place = if image.is_some() { "in the image" } else { "on this machine" };
        let users = some_of(users.iter().map(|path| format!("`{path}`")), 3);
        let what = format!("{users} cannot start, because the loader finds no `{library}` {place}");
        let variable = if library.ends_with(".dll") { "PATH" } else { "LD_LIBRARY_PATH" };
        let error = Error::new(Code::CoverageGap, what).help(match (copy, image) {
            (Some(copy), _) => format!("a copy is at `{copy}`: add its folder to {variable}"),
            (None, Some(_)) => {
                "copy it into /usr/lib in the image, or start from an image that has it".into()
            }
            (None, None) if variable == "PATH" => "install it, or add its folder to PATH".into(),
            (None, None) => {
                format!("install it and run `ldconfig`, or add its folder to {variable}")
            }
        });
        match library.trim_start_matches("lib").starts_with("cudart") {
            true => {
                error.help("or link the runtime into the program: build with FATBIN_CUDART=static")
            }
            false => error,
        }
    }
}
