//! What the text of a library's sources says: whether it defines a kernel, and whether two objects
//! were compiled from the same code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::compile::Job;
use crate::coverage::Scope;
use crate::error::listed;
use crate::hash::fingerprint;
use crate::toolkit::flags::{self, Flag};

/// The sources and headers of one unit, each of which is read once.
pub(super) struct SourceTexts<'a> {
    package_dir: &'a Path,
    /// The unit's flags that can change code, each with the name of its macro if it is a define.
    flags: Vec<(String, Option<String>)>,
    files: BTreeMap<PathBuf, SourceText>,
}

struct SourceText {
    fingerprint: u128,
    defines_kernel: bool,
    /// For each of the flags, whether the file names its macro, or could paste that name together.
    uses_define: Vec<bool>,
}

/// The toolkit's and the system's headers read the macros that start with these.
const SYSTEM_MACROS: [&str; 6] = ["_", "NDEBUG", "CU", "CCCL", "THRUST", "LIBCUDACXX"];
/// nvcc options that do not count toward a fingerprint. They select files, whose text counts
/// instead, or do not change what the code does.
const WITHOUT_EFFECT: [&str; 12] = [
    "-I",
    "-isystem",
    "-include",
    "-L",
    "-ccbin",
    "-O",
    "-g",
    "-l",
    "--generate-line-info",
    "-w",
    "-Xcudafe",
    "-Xfatbin",
];
const HOST_WITHOUT_EFFECT: [&str; 7] = ["-W", "-w", "-O", "-g", "-fPI", "-fpi", "/W"];

impl<'a> SourceTexts<'a> {
    /// `jobs` are the unit's, which all have the same flags.
    pub fn new(package_dir: &'a Path, jobs: &[Job], scope: &Scope) -> Self {
        // The scope counts too: a copy that is built for only some GPUs cannot replace one that is
        // built for all.
        let limit = match scope {
            Scope::Every => String::new(),
            Scope::From(floor) => floor.to_string(),
            Scope::Only(targets) => listed(targets, "and"),
        };
        let mut kept = vec![(limit, None)];
        for Flag { option, value, .. } in
            flags::parse(jobs.first().map_or(&[][..], |job| &job.args))
        {
            if option == "-Xcompiler" {
                let counts = |word: &&str| {
                    !word.is_empty() && !HOST_WITHOUT_EFFECT.iter().any(|it| word.starts_with(it))
                };
                kept.extend(
                    value.split([',', ' ']).filter(counts).map(|word| (word.to_owned(), None)),
                );
            } else if !WITHOUT_EFFECT.contains(&&*option) && !option.starts_with("-W") {
                let name = value.split(['=', '(']).next().unwrap_or_default();
                let is_own_macro =
                    option == "-D" && !SYSTEM_MACROS.iter().any(|it| name.starts_with(it));
                kept.push((format!("{option} {value}"), is_own_macro.then(|| name.to_owned())));
            }
        }
        SourceTexts { package_dir, flags: kept, files: BTreeMap::new() }
    }

    fn read(&mut self, path: &Path) -> &SourceText {
        self.files.entry(self.package_dir.join(path)).or_insert_with_key(|path| {
            let text = without_comments(&std::fs::read(path).unwrap_or_default());
            let has_body =
                |at: usize| text[at..].iter().find(|it| b";{".contains(it)) == Some(&b'{');
            let has = |word: &str| memmem::find(&text, word.as_bytes()).is_some();
            let pastes = has("##");
            let names = self.flags.iter().map(|(_, name)| name.as_deref());
            SourceText {
                fingerprint: fingerprint(&text),
                defines_kernel: memmem::find_iter(&text, "__global__").any(has_body),
                uses_define: names.map(|name| pastes || name.is_some_and(has)).collect(),
            }
        })
    }

    /// Whether a file has a `__global__` function with a body. If such a file gives no kernel, then an
    /// `#if` has hidden it or a template was never instantiated.
    pub fn defines_kernel(&mut self, path: &Path) -> bool {
        self.read(path).defines_kernel
    }

    /// The fingerprint of the object that was compiled from these files. It hashes their text and
    /// the flags. The object's own bytes change with the package's name, version and archs, so they
    /// cannot be compared.
    pub fn fingerprint(&mut self, files: &[&Path]) -> u128 {
        let mut is_used = Vec::from_iter(self.flags.iter().map(|(_, name)| name.is_none()));
        let mut parts = Vec::new();
        for path in files {
            let text = self.read(path);
            parts.push(text.fingerprint.to_string());
            for (is_used, uses) in is_used.iter_mut().zip(&text.uses_define) {
                *is_used |= uses;
            }
        }
        let used = self.flags.iter().zip(is_used).filter(|(_, is_used)| *is_used);
        parts.extend(used.map(|((flag, _), _)| flag.clone()));
        parts.sort();
        parts.dedup();
        fingerprint(parts.join("\n").as_bytes())
    }
}

/// The text with each run of blanks and comments made one space, or one newline if it ends a line.
fn without_comments(text: &[u8]) -> Vec<u8> {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let (mut code, mut gap, mut quote) = (Vec::with_capacity(text.len()), None, None);
    while let [first, after @ ..] = rest {
        rest = after;
        if let (b'/', [b'*', inside @ ..], None) = (*first, after, quote)
            && let Some(end) = memmem::find(inside, b"*/")
        {
            (rest, gap) = (&inside[end + 2..], gap.or(Some(b' ')));
            continue;
        }
        match (*first, after, quote) {
            (b'\r', [b'\n', ..], _) => {}
            // A literal ends with its line at the latest, because an apostrophe may be a digit
            // separator that is never closed.
            (b'\n', ..) => (gap, quote) = (Some(b'\n'), None),
            (b'\\', [escaped, next @ ..], Some(_)) => {
                code.extend([b'\\', *escaped]);
                rest = next;
            }
            (byte, _, Some(end)) => {
                code.push(byte);
                quote = quote.filter(|_| byte != end);
            }
            (b' ' | b'\t', ..) => gap = gap.or(Some(b' ')),
            (b'/', [b'/', ..], _) => {
                rest = &after[memchr::memchr(b'\n', after).unwrap_or(after.len())..]
            }
            (byte, ..) => {
                if let Some(blank) = gap.take()
                    && !code.is_empty()
                {
                    code.push(blank);
                }
                code.push(byte);
                if byte == b'"' || byte == b'\'' {
                    quote = Some(byte);
                }
            }
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_blanks_go_and_literals_stay() {
        let text = "\u{feff}// One\r\n\r\n  int a /* b */ = 1'0;  \r\nputs(\"/* \\\" //  \"); // c\n'\"' /*";
        let code = String::from_utf8(without_comments(text.as_bytes())).unwrap();
        assert_eq!(code, "int a = 1'0;  \nputs(\"/* \\\" //  \");\n'\"' /*");
    }
}
