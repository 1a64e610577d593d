//! nvcc's arguments, as options with their values.

use std::ffi::OsStr;
use std::ops::Range;

use super::shell;
use crate::sys::Env;

/// The short and the long name of each option whose value fatbin reads.
const KNOWN: [(&str, &str); 13] = [
    ("-I", "--include-path"),
    ("-isystem", "--system-include"),
    ("-include", "--pre-include"),
    ("-D", "--define-macro"),
    ("-U", "--undefine-macro"),
    ("-std", "--std"),
    ("-x", "--x"),
    ("-O", "--optimize"),
    ("-L", "--library-path"),
    ("-l", "--library"),
    ("-ccbin", "--compiler-bindir"),
    ("-target-dir", "--target-directory"),
    ("-Xcompiler", "--compiler-options"),
];

pub(crate) struct Flag {
    /// The short name of a known option, and otherwise the word up to any `=`.
    pub option: String,
    pub value: String,
    /// The positions of its one or two words among the arguments.
    pub words: Range<usize>,
}

/// Reads `-I x`, `-Ix`, `-I=x`, `--include-path x` and `--include-path=x` alike.
pub(crate) fn parse(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<Flag> {
    let mut words = args.into_iter().map(|arg| arg.as_ref().to_string_lossy().into_owned());
    let (mut flags, mut end) = (Vec::new(), 0);
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default();
        let known = KNOWN.iter().find(|(short, long)| name == *long || name.starts_with(short));
        let option = known.map_or(name, |(short, _)| short);
        let rest = if name.starts_with("--") { &word[name.len()..] } else { &word[option.len()..] };
        let takes_next = rest.is_empty() && (known.is_some() || forwards(option));
        let next = if takes_next { words.next() } else { None };
        let start = end;
        end += if next.is_some() { 2 } else { 1 };
        let value = next.unwrap_or_else(|| rest.trim_start_matches('=').to_owned());
        flags.push(Flag { option: option.to_owned(), value, words: start..end });
    }
    flags
}

/// Whether the value of this option is passed on to another tool, as with `-Xcompiler`.
pub(crate) fn forwards(option: &str) -> bool {
    option.starts_with("-X") || option.ends_with("-options")
}

/// The flags that nvcc sees: `args`, between those of its two variables.
pub(crate) fn with_variables(env: &Env, args: &[String]) -> Vec<Flag> {
    let [before, after] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
        .map(|name| shell::split(&env.var(name).unwrap_or_default().to_string_lossy(), &[]).words);
    parse([&before, args, &after].concat())
}

/// The values of all the flags that are one of `options`, in order.
pub(crate) fn values<'a>(flags: &'a [Flag], options: &[&str]) -> Vec<&'a str> {
    flags.iter().filter(|flag| options.contains(&&*flag.option)).map(|flag| &*flag.value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_value_and_a_forwarded_word_is_no_option() {
        let line = "-I a -Ib -I=c --include-path d --include-path=e -Xptxas -If -G -DX=1 -I";
        let flags = parse(line.split(' '));
        assert_eq!(values(&flags, &["-I", "-D"]), ["a", "b", "c", "d", "e", "X=1", ""]);
        assert_eq!((&flags[5].words, &flags[8].words), (&(7..9), &(11..12)));
    }
}
