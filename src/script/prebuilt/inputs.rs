//! What a prebuilt unit was made from, under names that are the same on every machine, and whether
//! a compiler would still read exactly that. No compiler is needed to tell.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::index::{Index, Inputs, text_hash};
use super::search::Reachable;
use crate::compile::CompiledJob;
use crate::config::{Fetch, Headers, Options};
use crate::error::{Code, Error, Result};
use crate::hash::fingerprint;
use crate::script::context::Context;
use crate::script::unit_sources::UnitSources;
use crate::sys::{files, real_path};

/// A unit with its options, and the folders outside the package that its inputs may be in.
pub(super) struct Recipe<'a> {
    pub context: &'a Context,
    unit: &'a UnitSources<'a>,
    pub options: Options,
    /// The outside folders, by names such as `$OUT_DIR`. The path is `None` for a git include whose
    /// files are not read, because its commit id identifies them.
    roots: Vec<(String, Option<PathBuf>)>,
}

impl<'a> Recipe<'a> {
    pub fn new(context: &'a Context, unit: &'a UnitSources<'a>) -> Self {
        let Context { env, cargo, config, .. } = context;
        let options = config.options_of(unit.config);
        let mut roots = vec![("$OUT_DIR".to_owned(), Some(cargo.out_dir.clone()))];
        for (_, headers) in &options.headers {
            let Some(variable) = &headers.variable else { continue };
            let is_read = context.request.is_some() || env.var(variable).is_some();
            let root =
                headers.root(env, &config.package_dir, Fetch::Never).ok().filter(|_| is_read);
            roots.push((format!("${variable}"), root));
        }
        Recipe { context, unit, options, roots }
    }

    /// The folders of this machine that the unit's inputs are in.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let roots = self.roots.iter().filter_map(|(_, folder)| folder.as_deref());
        roots.chain([&*self.context.config.package_dir])
    }

    /// Describes what `jobs` have just read.
    pub fn inputs(&self, jobs: &[CompiledJob]) -> Result<Inputs> {
        let checkouts = self.context.env.user_cache_dir().map(|cache| cache.join("git"));
        let sources = Vec::from_iter(self.unit.sources.iter().map(|source| self.name(source)));
        let (mut headers, mut outside) = (BTreeSet::new(), BTreeSet::new());
        // A build need not have the system's headers or those of a git include. So the index keeps
        // their file names, and the names that they test with `__has_include`.
        let mut tested_outside = BTreeSet::new();
        for path in BTreeSet::from_iter(jobs.iter().flat_map(|job| &job.system_headers)) {
            outside.insert(file_name(path).to_owned());
            tested_outside.extend(tested_names(path)?);
        }
        for path in BTreeSet::from_iter(jobs.iter().flat_map(|job| &job.own_files)) {
            let (name, tested) = (self.name(path.as_ref()), tested_names(path)?);
            // A build repeats this file's tests itself, and then searches CPATH too.
            tested_outside.retain(|name| !tested.contains(name));
            // The commit of a git include is among the options, and stands for its files.
            if checkouts.as_ref().is_some_and(|folder| Path::new(path).starts_with(folder)) {
                outside.extend(tested);
                outside.insert(file_name(path).to_owned());
                if !name.starts_with('$') {
                    continue;
                }
            }
            headers.insert(name);
        }
        outside.append(&mut tested_outside);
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

    /// Fails if a source or a header has changed since the index was written. Only the files whose
    /// names `counts` accepts are compared, and their names are returned.
    pub fn compare_texts(
        &self,
        index: &Index,
        counts: fn(&str) -> bool,
    ) -> Result<BTreeSet<String>, String> {
        let (Inputs { sources, headers, .. }, mut read) = (&index.inputs, BTreeSet::new());
        for (hash, name) in sources.iter().chain(headers).filter(|(_, name)| counts(name)) {
            let Some(path) = self.path(name) else { continue };
            self.context.env.watch(&path);
            match files::read(&path) {
                Ok(bytes) if text_hash(&bytes) == *hash => read.insert(self.name(&path)),
                Ok(_) => return Err(format!("`{name}` has changed")),
                Err(_) => return Err(format!("`{name}` has been removed")),
            };
        }
        Ok(read)
    }

    /// Fails with the first difference from the inputs that the index lists. The caller appends
    /// "since the unit was prebuilt" to the error.
    pub fn compare(&self, index: &Index) -> Result<(), String> {
        let Inputs { options, sources, unread, outside, .. } = &index.inputs;
        let read = self.compare_texts(index, |_| true)?;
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
            return Err("the `flags`, `include`, `defines` or `rdc` in Cargo.toml or the build script have changed".to_owned());
        }

        let Reachable { mut decisive, hiding, mut all, macro_text } =
            self.reachable(&read, outside);
        if index.version == 1 {
            // A version 1 index does not list the files that existed and were not read. So only a
            // file that is sure to change the result counts as new.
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
        if self.unit.config.rdc {
            text += "rdc\n";
        }
        fingerprint(text.as_bytes())
    }

    /// A flag or a define, with `$OUT_DIR` and `$CARGO_MANIFEST_DIR` in place of those absolute
    /// paths, which a build script may have put in it.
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

    /// The portable name of a file: its path from the package or from one of the roots, with `/`
    /// between folders. Any other file keeps its absolute path. The nearest folder wins, because on
    /// the author's machine a root may contain the package.
    pub fn name(&self, path: &Path) -> String {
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

    /// The path for a name from [`Recipe::name`]. `None` for a file of a git include that is not
    /// read.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        match name.split_once('/').filter(|(root, _)| root.starts_with('$')) {
            Some((root, rest)) => {
                Some(self.roots.iter().find(|(name, _)| name == root)?.1.as_ref()?.join(rest))
            }
            None => Some(self.context.config.package_dir.join(name)),
        }
    }
}

/// The file names that a header tests with `__has_include`. Tests inside a `#define` count, as libstdc++
/// has them, and so do those through a wrapper such as `_CCCL_HAS_INCLUDE`.
fn tested_names(header: &str) -> Result<Vec<String>> {
    let bytes = files::read(header.as_ref())?;
    let text = String::from_utf8_lossy(&bytes);
    let operand = |(at, word): (usize, &str)| {
        let rest = text[at + word.len()..].trim_start_matches("_next").trim_start();
        let rest = rest.strip_prefix('(')?.trim_start().strip_prefix(['<', '"'])?;
        Some(file_name(rest.lines().next()?.split_once(['>', '"'])?.0).to_owned())
    };
    let tests = text.match_indices("has_include").chain(text.match_indices("HAS_INCLUDE"));
    Ok(tests.filter_map(operand).collect())
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Shortens `ops/../inc/c.h` to `inc/c.h`, unless a symlink makes that another file.
fn without_detours(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir || !direct.pop() {
            direct.push(part);
        }
    }
    if direct == path || real_path(&direct) == real_path(path) { direct } else { path.to_owned() }
}

/// The positions at which a text has this absolute folder, as a whole path or as the start of one.
pub(super) fn folder_mentions(text: &[u8], folder: &Path) -> Vec<usize> {
    let folder = folder.to_string_lossy();
    let is_in_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let is_whole = |&at: &usize| {
        let starts = text[..at].ends_with(b"-I") || !text[..at].last().is_some_and(is_in_a_name);
        starts && !text.get(at + folder.len()).is_some_and(is_in_a_name)
    };
    memchr::memmem::find_iter(text, folder.as_bytes()).filter(is_whole).collect()
}
