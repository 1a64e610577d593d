//! The folders whose libraries the loader of a container image finds through ld.so.cache.
//!
//! NVIDIA's container runtime runs `ldconfig` when a container starts, so ld.so.conf counts as well as
//! the cache that the image has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;

use glob::{MatchOptions, Pattern};

use super::read_up_to;
use crate::error::Result;
use crate::verify::cached_libraries;

const CACHE: &str = "etc/ld.so.cache";
const CONFIGURATION: &str = "etc/ld.so.conf";
/// The configuration of an image that has no ld.so.conf.
const USUAL_CONFIGURATION: &str = "include /etc/ld.so.conf.d/*.conf";
const LARGEST_FILE: u64 = 4 << 20;
/// The limits on the text that is kept of all the files, and on the `include` patterns that are
/// matched.
const MOST_KEPT: usize = 16 << 20;
const MOST_INCLUDES: usize = 64;

/// Resolves the links in a path to a name in the image. Its second argument says which names are files.
type Follow<'a> = &'a dyn Fn(&str, &dyn Fn(&str) -> bool) -> Option<String>;

#[derive(Clone, Default)]
pub(super) struct LoaderFiles {
    /// For each file that ld.so.conf may include, the lines that `ldconfig` would act on.
    lines: HashMap<String, String>,
    kept: usize,
    cached_folders: Vec<String>,
}

impl LoaderFiles {
    /// Records a file if it configures the loader, and returns the bytes that this consumed from
    /// `data`. `path` is the image's path.
    pub fn note(&mut self, path: &str, name: &str, data: &mut dyn Read) -> Result<Vec<u8>> {
        if !(name.contains("ld.so.") || name.ends_with(".conf")) || self.kept > MOST_KEPT {
            return Ok(Vec::new());
        }
        let bytes = read_up_to(path, data, LARGEST_FILE)?;
        if name == CACHE {
            let folders = cached_libraries(&bytes).into_iter().filter_map(|it| it.rsplit_once('/'));
            let mut seen = HashSet::new();
            let folders = folders.map(|(folder, _)| folder).filter(|folder| seen.insert(*folder));
            self.cached_folders = folders.map(str::to_owned).collect();
        } else {
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
            let lines = lines.filter(|line| line.starts_with('/') || line.starts_with("include"));
            let lines = Vec::from_iter(lines).join("\n");
            self.kept += name.len() + lines.len();
            self.lines.insert(name.to_owned(), lines);
        }
        Ok(bytes)
    }

    /// The folders in order, without the first `/`. `links` are the names of the image's links.
    pub fn folders<'a>(
        &'a self,
        links: impl Iterator<Item = &'a String>,
        follow: Follow<'_>,
    ) -> Vec<String> {
        let names = BTreeSet::from_iter(self.lines.keys().chain(links));
        let follow = |path: &str| follow(path, &|name| self.lines.contains_key(name));
        let text_of = |name: &str| Some(self.lines.get(&follow(name)?)?.as_str());
        let (mut folders, mut seen, mut includes) = (Vec::new(), HashSet::new(), 0..MOST_INCLUDES);
        let text = text_of(CONFIGURATION).unwrap_or(USUAL_CONFIGURATION);
        let mut open = vec![(CONFIGURATION, text.lines())];
        while let Some((file, lines)) = open.last_mut() {
            let Some(line) = lines.next() else {
                open.pop();
                continue;
            };
            if let Some(folder) = line.strip_prefix('/') {
                // A `=` comes before the type of the folder's libraries, which is obsolete.
                folders.extend(folder.split('=').next().map(|it| it.trim_end().to_owned()));
            } else if let Some(("include", patterns)) = line.split_once([' ', '\t']) {
                let mut included = Vec::new();
                for (pattern, _) in patterns.split_whitespace().zip(&mut includes) {
                    let Some(pattern) = absolute(pattern, file, &follow) else { continue };
                    let options = MatchOptions {
                        require_literal_separator: true,
                        require_literal_leading_dot: true,
                        ..MatchOptions::new()
                    };
                    included.extend(names.iter().filter(|it| pattern.matches_with(it, options)));
                }
                included.retain(|name: &&String| seen.insert(follow(name)));
                for name in included.into_iter().rev() {
                    open.extend(text_of(name).map(|text| (name.as_str(), text.lines())));
                }
            }
        }
        [folders, self.cached_folders.clone()].concat()
    }
}

/// The pattern for the names in the image that an `include` in `file` matches.
fn absolute(pattern: &str, file: &str, follow: &dyn Fn(&str) -> Option<String>) -> Option<Pattern> {
    let path =
        if pattern.starts_with('/') { pattern.into() } else { format!("{file}/../{pattern}") };
    let path = super::tars::normal(&path);
    let (folder, base) = path.rsplit_once('/').unwrap_or(("", &path));
    Pattern::new(format!("{}/{base}", follow(folder)?).trim_start_matches('/')).ok()
}
