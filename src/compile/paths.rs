//! Keeping the folders of a build out of its cache keys and its output.
//!
//! `OUT_DIR` differs between profiles, features and checkouts. So cache keys and compilers see a
//! file in it as `$OUT_DIR/…`, unless debug information needs the real path. A header that another
//! package's build script generated is renamed likewise, to `$DEP1_OUT_DIR/…`. Headers from git are
//! renamed in the output too, and in prebuilt files every folder is.

use std::path::{Path, PathBuf};

use memchr::memmem;

use super::inputs::Search;
use super::job::Job;
use crate::config::is_git_checkout;
use crate::hash::Key;
use crate::sys::real_path;

/// This cannot clash with a real path, because paths with a `$` are refused.
pub(super) const OUT_DIR: &str = "$OUT_DIR";
const PACKAGE: &str = "$PACKAGE";
/// All folders of the toolkit and the system share this name, since their number differs by machine.
const SYSTEM: &str = "$SYSTEM";

/// The path by which nvcc is given a source or a folder, and which it writes into `assert`
/// messages. A path in the package is made relative. A path in `OUT_DIR` stays absolute, so that it
/// can be renamed.
pub(super) fn spelling(path: &Path, package_dir: &Path, out_dir: &Path) -> PathBuf {
    let full = package_dir.join(path);
    match full.strip_prefix(package_dir) {
        Ok(inner) if !full.starts_with(out_dir) => inner.to_owned(),
        _ => full,
    }
}

/// The `OUT_DIR`s of other packages that contain a folder of the search path. The list is empty for
/// prebuilt files, where those folders get `$INCLUDE` names instead.
fn other_out_dirs<'a>(job: &Job, search: &'a Search) -> Vec<&'a Path> {
    // Cargo's `OUT_DIR` is `PROFILE/build/PACKAGE-HASH/out` or `PROFILE/build/PACKAGE/HASH/out`.
    let build = job.out_dir.ancestors().skip(2).take(2).find(|folder| folder.ends_with("build"));
    let (Some(build), false) = (build, job.is_shipped) else { return Vec::new() };
    let depth = job.out_dir.components().count();
    let mut found = Vec::new();
    for folder in search.own().iter().flat_map(|folder| Path::new(folder).ancestors()) {
        let is_out_dir = folder.starts_with(build)
            && folder.ends_with("out")
            && folder.components().count() == depth;
        if is_out_dir && folder != job.out_dir && !found.contains(&folder) {
            found.push(folder);
        }
    }
    found
}

#[derive(Clone, Debug, Default)]
pub(super) struct PathMap {
    /// The `OUT_DIR`s that are renamed, each with its portable name.
    renamed: Vec<(String, String)>,
    /// The other renamed folders, each with its portable name. These names appear only in the
    /// output and in the compilers' messages. Cache keys keep the real paths.
    hidden: Vec<(String, String)>,
    /// A digest of the real folders that debug information names. `None` if it names none.
    pub recorded: Option<u128>,
    /// The debug information must name no real file, as in prebuilt files. cicc makes each path
    /// absolute, and ptxas records the modification time of any file that it finds. So both run in
    /// `/`, and even the package's files are renamed.
    pub hides_debug_paths: bool,
}

impl PathMap {
    pub fn renaming(out_dir: &Path) -> Self {
        let renamed = vec![(out_dir.display().to_string(), OUT_DIR.to_owned())];
        PathMap { renamed, ..PathMap::default() }
    }

    /// Renames the `OUT_DIR` of the job's package, and those of other packages that the job searches.
    pub fn of_build_output(job: &Job, search: &Search) -> Self {
        let mut paths = PathMap::renaming(&job.out_dir);
        for (index, folder) in other_out_dirs(job, search).into_iter().enumerate() {
            paths
                .renamed
                .push((folder.display().to_string(), format!("$DEP{}_OUT_DIR", index + 1)));
        }
        paths
    }

    /// `has_debug_info` says whether the compilers record the paths of their sources.
    pub fn of(job: &Job, package_dir: &Path, search: &Search, has_debug_info: bool) -> Self {
        let out_dir = &*job.out_dir;
        let others = other_out_dirs(job, search);
        let is_generated = !others.is_empty()
            || job.source.starts_with(out_dir)
            || search.own().iter().any(|folder| Path::new(folder).starts_with(out_dir))
            || job.args.iter().any(|arg| Path::new(arg).starts_with(out_dir));
        if has_debug_info && !job.is_shipped {
            let mut key = Key::new("folders");
            for folder in
                [package_dir].into_iter().chain(is_generated.then_some(out_dir)).chain(others)
            {
                key.bytes(folder.as_os_str().as_encoded_bytes());
            }
            return PathMap { recorded: Some(key.finish()), ..PathMap::default() };
        }
        let mut paths = if is_generated || job.is_shipped {
            PathMap::of_build_output(job, search)
        } else {
            PathMap::default()
        };
        paths.hides_debug_paths = has_debug_info;
        let mut hide = |folder: &str, name: &str| {
            paths.hidden.push((folder.trim_end_matches('/').to_owned(), name.to_owned()));
        };
        if job.is_shipped {
            hide(&package_dir.to_string_lossy(), PACKAGE);
            for folder in search.system() {
                hide(folder, SYSTEM);
            }
        }
        for (index, folder) in search.own().iter().enumerate() {
            let path = Path::new(folder);
            if path.is_absolute()
                && !path.starts_with(out_dir)
                && (job.is_shipped || is_git_checkout(path))
            {
                let name = format!("$INCLUDE{}", index + 1);
                hide(folder, &name);
                // gcc names a header from an `-isystem` folder by its real path, if that is shorter.
                if let Some(real) =
                    real_path(path).filter(|real| real.as_os_str() != path.as_os_str())
                {
                    hide(&real.to_string_lossy(), &name);
                }
            }
        }
        paths
    }

    /// A digest of every real folder that decides the output.
    pub fn key(&self) -> u128 {
        Key::new(&format!("{:?}", self.hidden)).number(self.recorded.unwrap_or(0)).finish()
    }

    /// Whether the job may read from an `OUT_DIR` whose real path is left out of cache keys.
    pub fn has_build_output(&self) -> bool {
        !self.renamed.is_empty()
    }

    pub fn is_renamed(&self) -> bool {
        self.has_build_output() || !self.hidden.is_empty()
    }

    /// Each renamed folder and its portable name. A folder comes after its ancestors, so that the
    /// last match is the most specific.
    fn folders(&self) -> Vec<(&str, &str)> {
        let all = self.hidden.iter().chain(&self.renamed);
        let mut folders = Vec::from_iter(all.map(|(real, name)| (&**real, &**name)));
        folders.sort_by_key(|(real, _)| real.len());
        folders
    }

    /// Renames `OUT_DIR` in a path, or in an option that names a header folder or a source. Any
    /// other mention of `OUT_DIR`, as in a define, is the user's data and is left alone.
    pub fn portable(&self, word: &str) -> String {
        let is_path = |(before, after): &(&str, &str)| {
            matches!(before.trim_end_matches('"'), "" | "-I" | "-isystem" | "-iquote" | "--ident=")
                && (after.is_empty() || after.starts_with(['/', '\\', '"']))
        };
        for (real, name) in self.renamed.iter().filter(|(real, _)| word.contains(real)) {
            if let Some((before, after)) = word.split_once(real).filter(is_path) {
                return format!("{before}{name}{after}");
            }
        }
        word.to_owned()
    }

    /// Renames the folders of build output anywhere in a text that is only compared or shown.
    pub fn portable_text(&self, text: &str) -> String {
        self.renamed.iter().fold(text.to_owned(), |text, (real, name)| text.replace(real, name))
    }

    /// Puts the real folders back in a path or a message.
    pub fn local(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (real, name) in &self.renamed {
            text = text.replace(name, real);
        }
        for (real, name) in self.hidden.iter().filter(|(_, name)| name != SYSTEM) {
            text = text.replace(&format!("{name}/"), &format!("{real}/"));
        }
        text
    }

    /// Flags that make the host compiler expand `__FILE__` to the portable name.
    pub fn preprocessor_flags(&self) -> impl Iterator<Item = String> {
        self.folders().into_iter().map(|(real, name)| format!("-fmacro-prefix-map={real}/={name}/"))
    }

    /// Preprocessed text with portable names in its line markers, which look like `# 12 "path"`.
    pub fn portable_markers(&self, text: &[u8]) -> Vec<u8> {
        let folders = self.folders();
        let (mut renamed, mut copied) = (Vec::with_capacity(text.len()), 0);
        for start in [0].into_iter().chain(memmem::find_iter(text, b"\n# ").map(|at| at + 1)) {
            let Some(marker) = text[start..].strip_prefix(b"# ") else { continue };
            let digits = marker.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let Some(path) = marker[digits..].strip_prefix(b" \"") else { continue };
            let holds = |real: &str| {
                path.starts_with(real.as_bytes()) && path.get(real.len()) == Some(&b'/')
            };
            let is_relative = !matches!(path, [b'/' | b'<', ..]);
            let (real, name) = match folders.iter().rfind(|(real, _)| holds(real)) {
                Some(folder) => *folder,
                None if is_relative && self.hides_debug_paths => ("", "$PACKAGE/"),
                None => continue,
            };
            let at = text.len() - path.len();
            renamed.extend_from_slice(&text[copied..at]);
            renamed.extend_from_slice(name.as_bytes());
            copied = at + real.len();
        }
        renamed.extend_from_slice(&text[copied..]);
        renamed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_files_are_made_portable() {
        let paths = PathMap::renaming("/t/out".as_ref());
        let words = ["/t/out/k.cu", "-I/t/out", "DATA=/t/out/a", "/t/outer/k.cu"];
        assert_eq!(
            words.map(|word| paths.portable(word)),
            ["$OUT_DIR/k.cu", "-I$OUT_DIR", "DATA=/t/out/a", "/t/outer/k.cu"]
        );
        let text = b"# 1 \"/t/out/k.cu\"\nf(1 \"/t/out/a\");\n# 20 \"/t/out/h.h\" 2\n";
        assert_eq!(
            paths.portable_markers(text),
            b"# 1 \"$OUT_DIR/k.cu\"\nf(1 \"/t/out/a\");\n# 20 \"$OUT_DIR/h.h\" 2\n"
        );
    }
}
