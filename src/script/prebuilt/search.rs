//! Which files the preprocessor could find for a unit, worked out without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::index::{INDEX, IndexedFile};
use super::inputs::{Recipe, file_name};
use crate::compile::scan;
use crate::config::{Fetch, Options};
use crate::script::context::Context;
use crate::sys::{files, real_path};
use crate::toolkit::flags::{self, Flag};

/// Files that Cargo or fatbin put beside the sources.
const NEVER_HEADERS: [&str; 10] = [
    ".git",
    ".fatbin",
    ".cargo-ok",
    ".cargo-checksum.json",
    ".cargo_vcs_info.json",
    "Cargo.lock",
    "Cargo.toml.orig",
    "fatbin.rs",
    "fatbin.record",
    INDEX,
];

/// The files that the preprocessor could find, by their portable names.
#[derive(Default)]
pub(super) struct Reachable {
    /// The files that a flag names, or whose existence decides a `__has_include`.
    pub decisive: BTreeSet<String>,
    /// For the first match of each include on the search path, the later matches that it hides.
    pub hiding: BTreeMap<String, Vec<String>>,
    /// Every file that a search for a header might find, including those of the two fields above.
    pub all: BTreeSet<String>,
    /// The lines with macros and conditions. Empty unless a `__has_include` takes its name from a
    /// macro.
    pub macro_text: String,
}

impl Recipe<'_> {
    /// `read` has the portable names of the listed files that the compiler read, and `outside` is
    /// the index field of that name. This also makes Cargo watch the folders that it searches.
    pub fn reachable(&self, read: &BTreeSet<String>, outside: &BTreeSet<String>) -> Reachable {
        let Context { env, config, .. } = self.context;
        let mut found = Reachable::default();
        let (search_path, named_files, command_line) = self.command_line();
        found.decisive.extend(named_files.iter().map(|path| self.name(path)));
        let mut texts = vec![(config.package_dir.clone(), command_line.into_bytes())];
        for path in read.iter().filter_map(|name| self.path(name)) {
            texts.push((path.with_file_name(""), files::read(&path).unwrap_or_default()));
        }
        let variables =
            ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().filter_map(|name| env.var(name));
        let from_variables = Vec::from_iter(variables.flat_map(std::env::split_paths));

        let (mut is_computed, mut has_computed_test) = (false, false);
        for (folder, text) in &texts {
            let scanned = scan(text);
            is_computed |= scanned.is_computed;
            has_computed_test |= scanned.has_computed_test;
            for name in scanned.names {
                let mut folders = Vec::from_iter(name.is_local.then_some(folder));
                folders.extend(&search_path);
                if name.is_tested && !outside.contains(file_name(&name.text)) {
                    folders.extend(&from_variables);
                }
                let candidates = folders.into_iter().map(|folder| folder.join(&name.text));
                let mut matches =
                    candidates.filter(|path| path.is_file()).map(|path| self.name(&path));
                let Some(first) = matches.next() else { continue };
                if name.is_tested {
                    found.decisive.insert(first.clone());
                }
                found.hiding.entry(first).or_default().extend(matches);
            }
        }
        found.all.extend(found.decisive.iter().chain(found.hiding.keys()).cloned());
        // Only the compiler knows the order of the folders that flags add, so every match counts.
        found.all.extend(found.hiding.values().flatten().cloned());

        // Some includes cannot be scanned: those in outside headers, and those whose name comes
        // from a macro. For them, any file counts that has the file name of a header that was read.
        let own_names = BTreeSet::from_iter(read.iter().map(|name| file_name(name)));
        let own_folders = BTreeSet::from_iter(texts[1..].iter().map(|(folder, _)| folder));
        for folder in own_folders.into_iter().chain(&search_path).filter(|folder| folder.is_dir()) {
            self.context.watch_folder(folder);
            let is_on_search_path = search_path.contains(folder);
            if !is_on_search_path && !is_computed {
                continue;
            }
            for path in files_below(folder, &self.context.cargo.out_dir) {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if has_computed_test
                    || outside.contains(&*name)
                    || (is_computed && own_names.contains(&*name))
                {
                    found.all.insert(self.name(&path));
                }
            }
        }
        for (_, text) in texts.iter().filter(|_| has_computed_test) {
            let text = String::from_utf8_lossy(text);
            found.macro_text.extend(
                text.lines().filter(|line| line.contains("define") || line.contains("if ")),
            );
        }
        found
    }

    /// The include folders, the files that flags name, and the defines and pre-includes as source text.
    fn command_line(&self) -> (Vec<PathBuf>, Vec<PathBuf>, String) {
        let Context { env, config, .. } = self.context;
        let Options { flags, defines, include, headers } = &self.options;
        let mut folders =
            Vec::from_iter(include.iter().map(|folder| config.package_dir.join(&folder.value)));
        for (position, table) in headers.iter().rev() {
            if table.variable.as_ref().is_some_and(|name| self.path(&format!("${name}/")).is_some())
            {
                let folder = table.locate(env, &config.package_dir, Fetch::Never);
                folders.splice(position..position, folder.map(|folder| folder.value));
            }
        }
        let mut text =
            String::from_iter(defines.iter().map(|define| format!("#define {}\n", define.value)));
        let mut named = Vec::new();
        for Flag { option, value, .. } in flags::parse(flags.iter().map(|flag| &flag.value)) {
            match &*option {
                "-D" => text += &format!("#define {value}\n"),
                "-include" => {
                    text.extend(value.split(',').map(|name| format!("#include \"{name}\"\n")))
                }
                "-ccbin" => {}
                // Any other value may be a path, or a list of another tool's options with paths among them.
                _ => {
                    let words = value
                        .split(['=', ','])
                        .chain(value.split(['=', ',', ' ']))
                        .chain([&*option]);
                    for word in words.map(|word| word.trim_matches('"')) {
                        let prefixes = ["-I", "-isystem", "-iquote", "@"];
                        let name = prefixes
                            .iter()
                            .find_map(|start| word.strip_prefix(start))
                            .unwrap_or(word);
                        let path = config.package_dir.join(name.trim_matches('"'));
                        if !name.is_empty() && Path::new(&self.name(&path)).is_relative() {
                            if path.is_dir() { &mut folders } else { &mut named }.push(path);
                        }
                    }
                }
            }
        }
        named.retain(|path| path.is_file());
        (folders, named, text)
    }
}

/// The files in a folder and its subfolders. Build output is left out, unless `folder` is itself in
/// `out_dir`.
fn files_below(folder: &Path, out_dir: &Path) -> Vec<PathBuf> {
    let (mut found, mut to_list, mut seen) = (Vec::new(), vec![folder.to_owned()], BTreeSet::new());
    while let Some(folder) = to_list.pop() {
        for path in files::list(&folder) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if NEVER_HEADERS.contains(&&*name)
                || IndexedFile::is_name(&name)
                || name.ends_with(files::PARTIAL)
            {
                continue;
            }
            if path.is_file() {
                found.push(path);
            } else if !path.join("CACHEDIR.TAG").exists()
                && !files::holds(&path, out_dir)
                && seen.insert(real_path(&path))
            {
                to_list.push(path);
            }
        }
    }
    found
}
