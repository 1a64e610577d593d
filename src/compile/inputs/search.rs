//! Where a compiler looks for headers.

use std::path::{Path, is_separator};

use super::scan::{Scan, scan};
use crate::hash::Key;
use crate::sys::real_path;

/// Where a compiler looks for headers, and what its command line makes it look for.
#[derive(Debug, Default)]
pub(crate) struct Search {
    /// The folders that flags and variables name.
    pub(super) own: Vec<String>,
    /// The folders of the toolkit and of the host compiler.
    pub(super) system: Vec<String>,
    /// The scan of the `-D` and `-include` options.
    pub(super) command_line: Scan,
    /// A digest of the other fields, which tells one `Search` from another within a build.
    pub(super) key: u128,
}

impl Search {
    /// `directives` holds the `-D` and `-include` options, rewritten as `#define` and `#include`
    /// lines.
    pub fn new(own: Vec<String>, mut system: Vec<String>, directives: &str) -> Self {
        // gcc lists a system header by its real path if that is shorter.
        for index in 0..system.len() {
            let real = real_path(system[index].as_ref()).map(|path| path.display().to_string());
            system.extend(real.filter(|real| !system.contains(real)));
        }
        let key = Key::new(directives).text(&own.join("\n")).text(&system.join("\n")).finish();
        Search { own, system, command_line: scan(directives.as_bytes()), key }
    }

    pub fn own(&self) -> &[String] {
        &self.own
    }

    pub fn system(&self) -> &[String] {
        &self.system
    }

    pub fn is_system(&self, file: &str) -> bool {
        let is_under =
            |folders: &[String]| folders.iter().any(|folder| inside(file, folder).is_some());
        is_under(&self.system) && !is_under(&self.own)
    }

    /// Whether `file` is a toolkit header in a folder that the user has also named as an include
    /// folder.
    pub fn is_toolkits(&self, file: &str) -> bool {
        let mut folders = self.own.iter().filter(|folder| inside(file, folder).is_some());
        folders.any(|folder| Path::new(folder).join("cuda_runtime.h").exists())
    }
}

pub(super) fn inside<'a>(file: &'a str, folder: &str) -> Option<&'a str> {
    let folder = folder.trim_end_matches(is_separator);
    let (start, rest) = file.split_at_checked(folder.len())?;
    // Windows ignores letter case, and has two separators.
    let folded = |c: char| if is_separator(c) { '/' } else { c.to_ascii_lowercase() };
    let is_same = start == folder
        || (cfg!(windows) && start.chars().map(folded).eq(folder.chars().map(folded)));
    rest.strip_prefix(is_separator).filter(|_| is_same)
}
