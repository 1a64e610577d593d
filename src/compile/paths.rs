//! Keeping the folder of a build out of its keys and its output.
//!
//! `OUT_DIR` differs between profiles, features and checkouts. A file in it goes by the name
//! `$OUT_DIR/…`, in keys and in what the compilers see, unless they are to record where it is.

use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::hash::Key;

/// No real path starts like this, since one with a `$` is refused.
pub(super) const OUT_DIR: &str = "$OUT_DIR";

/// How to name a source or a folder to nvcc, which writes such names into `assert`: from the package
/// if it is there, but in full if it is in `OUT_DIR`, so that it can be renamed.
pub(super) fn spelling(path: &Path, package_dir: &Path, out_dir: &Path) -> PathBuf {
    let full = package_dir.join(path);
    match full.strip_prefix(package_dir) {
        Ok(inner) if !full.starts_with(out_dir) => inner.to_owned(),
        _ => full,
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct PathMap {
    /// `OUT_DIR`, if files in it are renamed.
    renamed: Option<String>,
    /// Of the folders that the output records, if it does.
    pub recorded: Option<u128>,
}

impl PathMap {
    pub fn renaming(out_dir: &Path) -> Self {
        PathMap { renamed: Some(out_dir.display().to_string()), recorded: None }
    }

    /// For code with debug information, which must name the real files.
    pub fn recording(package_dir: &Path, out_dir: Option<&Path>) -> Self {
        let mut key = Key::new("folders");
        for folder in [package_dir].into_iter().chain(out_dir) {
            key.bytes(folder.as_os_str().as_encoded_bytes());
        }
        PathMap { renamed: None, recorded: Some(key.finish()) }
    }

    pub fn is_renamed(&self) -> bool {
        self.renamed.is_some()
    }

    /// A path, or an option that names one for a header or a source. Any other mention of `OUT_DIR`,
    /// as in a define, is the user's data and stays.
    pub fn portable(&self, word: &str) -> String {
        let Some(out_dir) = &self.renamed else { return word.to_owned() };
        let is_path = |(before, after): &(&str, &str)| {
            matches!(before.trim_end_matches('"'), "" | "-I" | "-isystem" | "-iquote" | "--ident=")
                && (after.is_empty() || after.starts_with(['/', '\\', '"']))
        };
        match word.contains(out_dir).then(|| word.split_once(out_dir)).flatten().filter(is_path) {
            Some((before, after)) => format!("{before}{OUT_DIR}{after}"),
            None => word.to_owned(),
        }
    }

    /// For text that is only compared or shown.
    pub fn portable_text(&self, text: &str) -> String {
        self.renamed.as_ref().map_or_else(|| text.to_owned(), |real| text.replace(real, OUT_DIR))
    }

    /// Undoes [`PathMap::portable`] and [`PathMap::portable_text`].
    pub fn local(&self, text: &str) -> String {
        self.renamed.as_ref().map_or_else(|| text.to_owned(), |real| text.replace(OUT_DIR, real))
    }

    /// Makes the host compiler expand `__FILE__` to the portable name.
    pub fn preprocessor_flag(&self) -> Option<String> {
        self.renamed.as_ref().map(|real| format!("-fmacro-prefix-map={real}={OUT_DIR}"))
    }

    /// Preprocessed text with portable names in its line markers, which look like `# 12 "path"`.
    pub fn portable_markers(&self, text: &[u8]) -> Vec<u8> {
        let Some(real) = &self.renamed else { return text.to_vec() };
        let (mut renamed, mut copied) = (Vec::with_capacity(text.len()), 0);
        for at in memmem::find_iter(text, &format!(" \"{real}/")) {
            let digits = text[..at].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let before = &text[..at - digits];
            if digits > 0 && (before == b"# " || before.ends_with(b"\n# ")) {
                renamed.extend_from_slice(&text[copied..at + 2]);
                renamed.extend_from_slice(OUT_DIR.as_bytes());
                copied = at + 2 + real.len();
            }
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
