//! What decides, beside its binaries, whether the programs of a container image start.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::base_name;
use super::tars::{TarEntry, TarKind};
use crate::error::Result;
use crate::verify::configured_folders;

/// Linux follows no more links in one path, and takes no longer path.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;
const LARGEST_LOADER_FILE: u64 = 4 << 20;

#[derive(Clone, Default)]
pub(in crate::cli) struct ImageSetup {
    /// How the paths of its members start, before the `!`.
    pub path: String,
    /// From ld.so.conf and ld.so.cache.
    pub library_folders: BTreeSet<String>,
    /// The target of each symlink and hard link.
    links: HashMap<String, String>,
    config: RunConfig,
}

/// The `config` object of an image's configuration.
#[derive(Clone, Default, Deserialize)]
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

    /// Notes an entry that the container sees. Says whether it has read the entry's data.
    pub(super) fn note(&mut self, name: &str, entry: &mut TarEntry<'_>) -> Result<bool> {
        match &mut entry.kind {
            TarKind::Symlink(target) | TarKind::HardLink(target)
                if name.len().max(target.len()) < LONGEST_PATH =>
            {
                self.links.insert(name.to_owned(), target.clone());
            }
            TarKind::File(data, _) if name.starts_with("etc/ld.so.c") => {
                let bytes = super::read_up_to(&self.path, data, LARGEST_LOADER_FILE)?;
                self.library_folders.extend(configured_folders(name, &bytes));
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    /// The name in the image of a member's path, unless it is in an archive within the image.
    pub fn name_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.path)?.strip_prefix('!').filter(|name| !name.contains('!'))
    }

    /// The name of the file that a path leads to.
    pub fn resolve(&self, path: &str, is_file: impl Fn(&str) -> bool) -> Option<String> {
        let mut rest = Vec::from_iter(path.rsplit(['/', '\\']));
        let (mut walked, mut links) = (Vec::new(), 0..MOST_LINKS);
        while let Some(part) = rest.pop() {
            match part {
                "" | "." => continue,
                ".." => drop(walked.pop()),
                _ => walked.push(part),
            }
            let name = walked.join("/");
            // A hard link whose first name a later layer removed has been read as a file.
            if let Some(target) = self.links.get(&name).filter(|_| !is_file(&name)) {
                links.next()?;
                walked.clear();
                rest.extend(target.rsplit('/'));
            }
        }
        Some(walked.join("/")).filter(|name| is_file(name))
    }

    /// The folders of its LD_LIBRARY_PATH.
    pub fn library_path(&self) -> impl Iterator<Item = String> {
        let variables = self.config.env.iter().flatten();
        let lists = variables.filter_map(|variable| variable.strip_prefix("LD_LIBRARY_PATH="));
        let start = self.config.working_dir.as_deref().unwrap_or_default();
        lists.flat_map(|list| list.split(':')).map(move |folder| match folder.starts_with('/') {
            true => folder.to_owned(),
            false => format!("{start}/{folder}"),
        })
    }

    /// Whether a container starts the program of this name, with no script before it.
    pub fn starts(&self, program: &str) -> bool {
        self.command().next().is_some_and(|word| base_name(word) == program)
    }

    /// Whether a container runs more than the shell that base images name.
    pub fn has_command(&self) -> bool {
        self.command().any(|word| !["sh", "bash"].contains(&base_name(word)))
    }

    fn command(&self) -> impl Iterator<Item = &String> {
        self.config.entrypoint.iter().chain(&self.config.cmd).flatten()
    }
}
