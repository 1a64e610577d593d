//! The links, loader settings and command of a container image, which decide whether its programs
//! start.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::base_name;
use super::ldconfig::LoaderFiles;
use super::tars::{TarEntry, TarKind, normal};
use crate::error::Result;

/// Linux's limits on the number of symlinks in one path, and on the length of a path.
pub(super) const MOST_LINKS: usize = 40;
pub(super) const LONGEST_PATH: usize = 4096;
/// Bounds the work on a command and on PATH.
const MOST_WORDS: usize = 256;
/// Docker's PATH, for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Programs that start the command that follows them, and leave the loader's path as it is.
const LAUNCHERS: &str =
    "ash bash catatonit dash docker-init dumb-init env exec sh tini tini-static";

/// The programs that a container's command runs, by their names in the image.
#[derive(Default)]
pub(in crate::cli) struct Started {
    /// The program that starts before anything could change the loader's path.
    pub first: Option<String>,
    /// Every program that the command names, such as one that it passes to an entrypoint script.
    pub named: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(in crate::cli) struct ImageSetup {
    /// The prefix of its members' paths, up to the `!`.
    pub path: String,
    loader_files: LoaderFiles,
    /// The target of each symlink and hard link.
    links: HashMap<String, String>,
    config: RunConfig,
}

/// The `config` object of an image's configuration.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RunConfig {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

impl ImageSetup {
    pub(super) fn new(path: &str, config: RunConfig) -> Self {
        ImageSetup { path: path.to_owned(), config, ..ImageSetup::default() }
    }

    /// Records an entry that the container sees. Returns the bytes that this consumed from the
    /// entry's data.
    pub(super) fn note(&mut self, TarEntry { name, kind }: &mut TarEntry<'_>) -> Result<Vec<u8>> {
        match kind {
            _ if name.len() >= LONGEST_PATH => {}
            TarKind::Symlink(target) | TarKind::HardLink(target) if target.len() < LONGEST_PATH => {
                self.links.insert(name.clone(), target.clone());
            }
            TarKind::File(data, _) => return self.loader_files.note(&self.path, name, data),
            _ => {}
        }
        Ok(Vec::new())
    }

    /// The folders that the loader searches after LD_LIBRARY_PATH, in order and without the first `/`.
    pub fn library_folders(&self) -> Vec<String> {
        self.loader_files.folders(self.links.keys(), &|path, is_file| self.follow(path, is_file))
    }

    /// The name in the image of a member's path, unless it is in an archive within the image.
    pub fn name_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.path)?.strip_prefix('!').filter(|name| !name.contains('!'))
    }

    /// The name of the file that a path leads to.
    pub fn resolve(&self, path: &str, is_file: impl Fn(&str) -> bool) -> Option<String> {
        self.follow(path, &is_file).filter(|name| is_file(name))
    }

    /// The name that a path leads to, whether or not the image has it.
    fn follow(&self, path: &str, is_file: &dyn Fn(&str) -> bool) -> Option<String> {
        let mut rest = Vec::from_iter(path.rsplit(['/', '\\']));
        let (mut walked, mut links) = (Vec::new(), 0..MOST_LINKS);
        while let Some(part) = rest.pop() {
            match part {
                "" | "." => continue,
                ".." => drop(walked.pop()),
                _ => walked.push(part),
            }
            let name = walked.join("/");
            let Some(target) = self.links.get(&name) else { continue };
            links.next()?;
            // A hard link whose first name a later layer removed has been read as a file. A layer may
            // also put a file or a link below a name that is a symlink in a lower layer.
            let whole = normal(&rest.iter().rfold(name.clone(), |path, part| path + "/" + part));
            if !is_file(&whole) && (whole == name || !self.links.contains_key(&whole)) {
                walked.clear();
                rest.extend(target.rsplit('/'));
            }
        }
        Some(walked.join("/"))
    }

    /// The folders of its LD_LIBRARY_PATH.
    pub fn library_path(&self) -> impl Iterator<Item = String> {
        let folders =
            self.variable("LD_LIBRARY_PATH").into_iter().flat_map(|list| list.split([':', ';']));
        // The loader expands a token such as `$ORIGIN`.
        folders.map(|it| if it.starts_with('$') { it.to_owned() } else { self.absolute(it) })
    }

    pub fn started(&self, is_file: impl Fn(&str) -> bool) -> Started {
        let folders = self.variable("PATH").unwrap_or(DEFAULT_PATH).split(':');
        let find = |path: &str| self.resolve(&self.absolute(path), &is_file);
        let (mut started, mut is_first) = (Started::default(), true);
        let mut working_folder = ".";
        let words = self.words();
        for (at, &word) in words.iter().enumerate() {
            let program = match word {
                _ if word.starts_with('/') => find(word),
                _ if word.contains('/') => find(&format!("{working_folder}/{word}")),
                _ => folders.clone().take(MOST_WORDS).find_map(|it| find(&format!("{it}/{word}"))),
            };
            if word == "cd" {
                working_folder = words.get(at + 1).unwrap_or(&".");
            } else if is_first && !self.keeps_library_path(word) && word != working_folder {
                (started.first, is_first) = (program.clone(), false);
            }
            started.named.extend(program);
        }
        started
    }

    /// Whether a word before a program in a command is sure not to change where the loader looks.
    fn keeps_library_path(&self, word: &str) -> bool {
        match base_name(word) {
            // A login shell and an interactive shell read scripts first.
            _ if word.starts_with('-') => !word.contains(['l', 'i']),
            _ if word.contains('=') => !word.starts_with("LD_"),
            "bash" => self.variable("BASH_ENV").is_none(),
            name => LAUNCHERS.split(' ').any(|launcher| launcher == name),
        }
    }

    /// The words of the command, with those of the script that follows a shell's `-c`.
    fn words(&self) -> Vec<&str> {
        let (mut words, mut is_script) = (Vec::new(), false);
        for argument in self.command() {
            let separates = |c: char| is_script && (c.is_whitespace() || ";&|()'\"".contains(c));
            words.extend(argument.split(separates).filter(|word| !word.is_empty()));
            is_script = argument.starts_with('-') && argument.ends_with('c');
        }
        words.truncate(MOST_WORDS);
        words
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.config
            .env
            .iter()
            .flatten()
            .rev()
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }

    fn absolute(&self, path: &str) -> String {
        match path.starts_with('/') {
            true => path.to_owned(),
            false => format!("{}/{path}", self.config.working_dir.as_deref().unwrap_or_default()),
        }
    }

    /// Whether a container runs more than the shell that base images name.
    pub fn has_command(&self) -> bool {
        self.command().any(|word| !["sh", "bash"].contains(&base_name(word)))
    }

    fn command(&self) -> impl Iterator<Item = &String> {
        self.config.entrypoint.iter().chain(&self.config.cmd).flatten()
    }
}
