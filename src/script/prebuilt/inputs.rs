//! What a prebuilt module was made from, under names that are the same on every machine, and whether
//! a compiler would still read exactly that. No compiler is needed to tell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::index::{INDEX, Index, Inputs, text_hash};
use crate::compile::{CompiledJob, scan};
use crate::config::{Fetch, Headers, Options};
use crate::error::{Code, Error, Result};
use crate::hash::fingerprint;
use crate::script::context::Context;
use crate::script::unit_sources::UnitSources;
use crate::sys::{files, real_path};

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

/// A module with its options, and the folders outside the package that its inputs may be in.
pub(super) struct Module<'a> {
    context: &'a Context,
    unit: &'a UnitSources<'a>,
    options: Options,
    /// By names such as `$OUT_DIR`. A folder is absent where the commit of a git include stands for it.
    roots: Vec<(String, Option<PathBuf>)>,
}

/// The files that the preprocessor could find, by their portable names.
#[derive(Default)]
struct Reachable {
    /// Their mere presence decides a `__has_include`, or a flag names them.
    decisive: BTreeSet<String>,
    /// They come before another file of the same name on the search path.
    hiding: BTreeMap<String, Vec<String>>,
    /// Those too, and every other file that a search might end at.
    all: BTreeSet<String>,
    /// The macros and conditions, if a `__has_include` takes its name from a macro.
    macro_text: String,
}

impl<'a> Module<'a> {
    pub fn new(context: &'a Context, unit: &'a UnitSources<'a>) -> Self {
        let Context { env, cargo, config, .. } = context;
        let options = config.options_of(unit.config);
        let mut roots = vec![("$OUT_DIR".to_owned(), Some(cargo.out_dir.clone()))];
        for (_, headers) in &options.headers {
            let Some(variable) = &headers.variable else { continue };
            let is_read = context.prebuild.is_some() || env.var(variable).is_some();
            let root =
                headers.root(env, &config.package_dir, Fetch::Never).ok().filter(|_| is_read);
            roots.push((format!("${variable}"), root));
        }
        Module { context, unit, options, roots }
    }

    /// The folders of this machine that the module's inputs are in.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let roots = self.roots.iter().filter_map(|(_, folder)| folder.as_deref());
        roots.chain([&*self.context.config.package_dir])
    }

    /// Describes what `jobs` have just read.
    pub fn inputs(&self, jobs: &[CompiledJob]) -> Result<Inputs> {
        let checkouts = self.context.env.user_cache_dir().map(|cache| cache.join("git"));
        let sources = Vec::from_iter(self.unit.sources.iter().map(|source| self.name(source)));
        let (mut headers, mut outside) = (BTreeSet::new(), BTreeSet::new());
        for job in jobs {
            outside.extend(job.system_headers.iter().map(|path| file_name(path).to_owned()));
        }
        for path in BTreeSet::from_iter(jobs.iter().flat_map(|job| &job.own_files)) {
            let name = self.name(path.as_ref());
            // The commit of a git include is among the options, and stands for its files. A build need
            // not have those files, so the index keeps the names that they looked for.
            if checkouts.as_ref().is_some_and(|folder| Path::new(path).starts_with(folder)) {
                let names = scan(&files::read(path.as_ref())?).names;
                let tested = names.iter().filter(|name| name.is_tested).map(|name| &name.text);
                outside.extend(tested.chain([path]).map(|path| file_name(path).to_owned()));
                if !name.starts_with('$') {
                    continue;
                }
            }
            headers.insert(name);
        }
        let read = BTreeSet::from_iter(sources.iter().chain(&headers).cloned());
        let Reachable { decisive, mut all, .. } = self.reachable(&read, &outside);
        headers.extend(decisive);
        headers.retain(|name| !sources.contains(name));
        all.retain(|name| {
            !read.contains(name) && !headers.contains(name) && Path::new(name).is_relative()
        });
        let hashed = |name: &String| {
            let Some(path) = self.path(name).filter(|_| Path::new(name).is_relative()) else {
                let what =
                    format!("`{name}` is not in the package, so no other machine could check it");
                return Err(Error::new(Code::ConfigInvalid, what).help(
                    "copy it into the package, or name its folder with `git` or `env` in `include`",
                ));
            };
            Ok((text_hash(&files::read(&path)?), name.clone()))
        };
        Ok(Inputs {
            options: self.options_hash(Index::VERSION),
            sources: sources.iter().map(hashed).collect::<Result<_>>()?,
            headers: headers.iter().map(hashed).collect::<Result<_>>()?,
            unread: all,
            outside,
        })
    }

    /// Fails with the first difference from what the index was made from. The text is a sentence but
    /// for "since it was prebuilt".
    pub fn compare(&self, index: &Index) -> Result<(), String> {
        let Inputs { options, sources, headers, unread, outside } = &index.inputs;
        let mut read = BTreeSet::new();
        for (hash, name) in sources.iter().chain(headers) {
            let Some(path) = self.path(name) else { continue };
            self.context.env.watch(&path);
            match files::read(&path) {
                Ok(bytes) if text_hash(&bytes) == *hash => read.insert(self.name(&path)),
                Ok(_) => return Err(format!("`{name}` has changed")),
                Err(_) => return Err(format!("`{name}` has been removed")),
            };
        }
        let current = BTreeSet::from_iter(self.unit.sources.iter().map(|source| self.name(source)));
        let listed = BTreeSet::from_iter(
            sources.iter().filter_map(|(_, name)| Some(self.name(&self.path(name)?))),
        );
        if let Some(name) = current.symmetric_difference(&listed).next() {
            let how = if current.contains(name) { "added to" } else { "removed from" };
            return Err(format!("`{name}` has been {how} the sources"));
        }
        for (_, headers) in &self.options.headers {
            match (&headers.variable, headers.commit_id()) {
                (Some(name), None) if self.context.env.var(name).is_none() => {
                    return Err(format!("{name} has been unset"));
                }
                (Some(name), Some(_))
                    if self.context.env.var(name).is_some() && index.version == 1 =>
                {
                    return Err(format!("{name} has been set"));
                }
                _ => {}
            }
        }
        if self.options_hash(index.version) != *options {
            return Err("Cargo.toml or the build script has been given other `flags`, `include` or `defines`".to_owned());
        }

        let Reachable { mut decisive, hiding, mut all, macro_text } =
            self.reachable(&read, outside);
        if index.version == 1 {
            // It does not list the files that were there and were not read, so only those count that
            // surely change the result.
            let hides_a_header =
                |(_, hidden): &(_, Vec<String>)| hidden.iter().any(|name| read.contains(name));
            decisive.extend(hiding.into_iter().filter(hides_a_header).map(|(name, _)| name));
            all = decisive;
        }
        if let Some(name) = all.iter().find(|name| !read.contains(*name) && !unread.contains(*name))
        {
            return Err(format!("`{name}` has appeared where the compiler looks"));
        }
        let is_gone = |name: &&String| self.path(name).is_some_and(|path| !path.is_file());
        match unread.iter().filter(|name| macro_text.contains(file_name(name))).find(is_gone) {
            Some(name) => Err(format!("`{name}` has been removed")),
            None => Ok(()),
        }
    }

    /// Prebuilt folders hold this hash, so the text of a released version must never change.
    fn options_hash(&self, version: u32) -> u128 {
        let Options { flags, defines, include, headers } = &self.options;
        let mut text = String::new();
        for (word, values) in [("flag", flags), ("define", defines)] {
            for value in values {
                text += &format!("{word} {}\n", self.without_folders(&value.value));
            }
        }
        for folder in include {
            let full = self.context.config.package_dir.join(&folder.value);
            let name = if full.starts_with(&self.context.cargo.out_dir) {
                self.name(&full)
            } else {
                folder.value.to_string_lossy().replace('\\', "/")
            };
            text += &format!("include {name}\n");
        }
        for (position, table @ Headers { variable, subdir, .. }) in headers {
            let root = match (table.commit_id(), variable.as_deref()) {
                (None, Some(name)) if version == 1 => {
                    self.context.env.var(name).unwrap_or_default().to_string_lossy()
                }
                (commit, name) => commit.or(name).unwrap_or_default().into(),
            };
            text += &format!("table {position} {root} {}\n", subdir.display());
        }
        fingerprint(text.as_bytes())
    }

    /// A flag or a define, with names for the absolute folders that a build script may have put in it.
    fn without_folders(&self, text: &str) -> String {
        let Context { cargo, config, .. } = self.context;
        let mut text = text.to_owned();
        for (folder, name) in
            [(&cargo.out_dir, "$OUT_DIR"), (&config.package_dir, "$CARGO_MANIFEST_DIR")]
        {
            for at in folder_mentions(text.as_bytes(), folder).into_iter().rev() {
                text.replace_range(at..at + folder.to_string_lossy().len(), name);
            }
        }
        text
    }

    /// `read` are the portable names of the files that the compiler read, and `outside` the file names
    /// of those that are not listed. Cargo is told to watch the folders that are searched.
    fn reachable(&self, read: &BTreeSet<String>, outside: &BTreeSet<String>) -> Reachable {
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

        // Where a name is not written out in a listed file, a file can hide another only by having its name.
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

    /// The include folders in their order, the files that flags name, and the defines as source text.
    fn command_line(&self) -> (Vec<PathBuf>, Vec<PathBuf>, String) {
        let Context { env, config, .. } = self.context;
        let Options { flags, defines, include, headers } = &self.options;
        let mut folders =
            Vec::from_iter(include.iter().map(|folder| config.package_dir.join(&folder.value)));
        for (position, table) in headers.iter().rev() {
            if table.variable.as_ref().is_some_and(|name| self.path(&format!("${name}/")).is_some())
            {
                folders.splice(
                    position..position,
                    table.locate(env, &config.package_dir, Fetch::Never).map(|it| it.value),
                );
            }
        }
        let (mut named, mut text, mut previous) = (Vec::new(), String::new(), "");
        for define in defines {
            text += &format!("#define {}\n", define.value);
        }
        for flag in flags.iter().map(|flag| flag.value.as_str()) {
            if flag.starts_with("-D") || previous == "-D" {
                text += &format!("#define {flag}\n");
                previous = flag;
                continue;
            }
            // A value may hold spaces, or be a list for another tool.
            let mut words = Vec::from_iter(flag.split(['=', ',']));
            words.extend(flag.split(['=', ',', ' ']).filter(|_| flag.contains(' ')));
            for word in words.into_iter().map(|word| word.trim_matches('"')) {
                let is_pre_include = matches!(previous, "-include" | "--pre-include");
                let is_host_compiler = matches!(previous, "-ccbin" | "--compiler-bindir");
                previous = word;
                let name = ["-I", "-isystem", "-iquote", "@"]
                    .iter()
                    .find_map(|start| word.strip_prefix(start))
                    .unwrap_or(word);
                let path = config.package_dir.join(name.trim_matches('"'));
                if is_pre_include {
                    text += &format!("#include \"{word}\"\n");
                } else if name.is_empty()
                    || is_host_compiler
                    || Path::new(&self.name(&path)).is_absolute()
                {
                } else if path.is_dir() {
                    folders.push(path);
                } else if path.is_file() {
                    named.push(path);
                }
            }
        }
        (folders, named, text)
    }

    /// A path from the package or from one of the roots, with `/` between folders. Any other is absolute.
    /// The nearest folder wins, because a root may hold the package on the author's machine alone.
    fn name(&self, path: &Path) -> String {
        let package = &self.context.config.package_dir;
        let full = without_detours(&package.join(path));
        let roots = self.roots.iter().filter_map(|(name, root)| {
            Some((Some(name.as_str()), without_detours(root.as_ref()?)))
        });
        let within =
            |(name, root): (_, PathBuf)| Some((name, full.strip_prefix(root).ok()?.to_owned()));
        let holders =
            [(None, without_detours(package))].into_iter().chain(roots).filter_map(within);
        let (root, rest) = match holders.min_by_key(|(_, rest)| rest.components().count()) {
            Some(found) => found,
            // A header of the workspace stays relative.
            None => match package.join(path).strip_prefix(package) {
                Ok(beside) => (None, beside.to_owned()),
                Err(_) => return full.display().to_string(),
            },
        };
        let parts = rest
            .components()
            .filter(|part| *part != Component::CurDir)
            .map(|part| part.as_os_str().to_string_lossy());
        Vec::from_iter(root.map(Into::into).into_iter().chain(parts)).join("/")
    }

    /// Undoes [`Module::name`]. `None` for a file that a commit stands for.
    fn path(&self, name: &str) -> Option<PathBuf> {
        match name.split_once('/').filter(|(root, _)| root.starts_with('$')) {
            Some((root, rest)) => {
                Some(self.roots.iter().find(|(name, _)| name == root)?.1.as_ref()?.join(rest))
            }
            None => Some(self.context.config.package_dir.join(name)),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// `ops/../inc/c.h` as `inc/c.h`, unless a symlink makes that another file.
fn without_detours(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir || !direct.pop() {
            direct.push(part);
        }
    }
    if direct == path || real_path(&direct) == real_path(path) { direct } else { path.to_owned() }
}

/// Where a text has this absolute folder as a whole path, or as the start of one.
pub(super) fn folder_mentions(text: &[u8], folder: &Path) -> Vec<usize> {
    let folder = folder.to_string_lossy();
    let is_in_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let is_whole = |&at: &usize| {
        let starts = text[..at].ends_with(b"-I") || !text[..at].last().is_some_and(is_in_a_name);
        starts && !text.get(at + folder.len()).is_some_and(is_in_a_name)
    };
    memchr::memmem::find_iter(text, folder.as_bytes()).filter(is_whole).collect()
}

/// Build output is left out, unless `folder` is itself in `out_dir`.
fn files_below(folder: &Path, out_dir: &Path) -> Vec<PathBuf> {
    let (mut found, mut to_list, mut seen) = (Vec::new(), vec![folder.to_owned()], BTreeSet::new());
    while let Some(folder) = to_list.pop() {
        for path in files::list(&folder) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if NEVER_HEADERS.contains(&&*name)
                || name.ends_with(".fatbin")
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
