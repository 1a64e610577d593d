//! nvcc runs its tools through a shell: splitting such a command, and text that must not reach one.

use std::path::Path;

use crate::error::{Code, Error, Result};
use crate::sys::windows::fits_code_page;

/// A command line, split as a shell would split it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Words {
    pub words: Vec<String>,
    /// The line uses more of the shell than quotes and known variables. `words` then only
    /// approximate the command, and must not be run in its place.
    pub needs_shell: bool,
}

/// `variables` are expanded inside double quotes. On Windows a backslash is part of a path.
pub(super) fn split(line: &str, variables: &[(String, String)]) -> Words {
    let (mut split, mut word, mut quote) = (Words::default(), None::<String>, None);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match (c, quote) {
            (' ' | '\t' | '\r', None) => split.words.extend(word.take()),
            ('"', None) | ('\'', None) if c == '"' || !cfg!(windows) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if Some(c) == quote => quote = None,
            (_, Some('\'')) => word.get_or_insert_default().push(c),
            ('\\', _)
                if !cfg!(windows)
                    && (quote.is_none() || rest.starts_with(['"', '\\', '$', '`'])) =>
            {
                split.needs_shell |= rest.is_empty();
                word.get_or_insert_default().extend(chars.next());
            }
            ('%', _) if cfg!(windows) => {
                let known = rest.split_once('%').and_then(|(name, after)| {
                    Some((&variables.iter().rfind(|(known, _)| known == name)?.1, after))
                });
                let (value, after) = known.map_or(("%", rest), |(value, after)| (value, after));
                word.get_or_insert_default().push_str(value);
                chars = after.chars();
            }
            ('$', Some(_)) if !cfg!(windows) => {
                let after =
                    rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                let name = &rest[..rest.len() - after.len()];
                let value = variables.iter().rfind(|(known, _)| known == name);
                split.needs_shell |= value.is_none();
                word.get_or_insert_default().extend(value.map(|(_, value)| value.as_str()));
                chars = after.chars();
            }
            _ => {
                let is_special = "$;&|<>()*?[{".contains(c) || (word.is_none() && "#~".contains(c));
                split.needs_shell |= c == '`' || (quote.is_none() && is_special);
                word.get_or_insert_default().push(c);
            }
        }
    }
    split.words.extend(word);
    split.needs_shell |= quote.is_some();
    split
}

/// Special to a shell even between the double quotes that nvcc puts around a value.
pub(crate) fn is_special_in_quotes(c: char) -> bool {
    c.is_control() || if cfg!(windows) { c == '%' } else { matches!(c, '$' | '`' | '\\') }
}

/// The error for `text` holding the special character `c`. `what` says what the text is.
pub(crate) fn refuse(what: &str, text: &str, c: char) -> Error {
    let what = format!("{what} `{text}` contains {c:?}, which nvcc would hand to a shell");
    Error::new(Code::ConfigInvalid, what)
}

/// Refuses a path that cannot pass through nvcc unharmed.
pub(crate) fn check_path(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    if let Some(c) = text.chars().find(|&c| !c.is_ascii() && !fits_code_page(c)) {
        let what =
            format!("the path `{text}` contains {c:?}, which is not in this system's code page");
        return Err(Error::new(Code::ConfigInvalid, what)
            .note("nvcc reads its arguments in the ANSI code page")
            .help(
                "rename or move it, or make UTF-8 the system locale in Windows' region settings",
            ));
    }
    let is_refused = |c| is_special_in_quotes(c) || c == '"' || c == char::REPLACEMENT_CHARACTER;
    match text.chars().find(|&c| is_refused(c)) {
        Some(c) => Err(refuse("the path", &text, c)
            .help("rename or move it, so that the path has no such character")),
        None => Ok(()),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_removed_and_nvccs_variables_expanded() {
        let variables = [("CICC_PATH".to_owned(), "/a b".to_owned())];
        let line = r#""$CICC_PATH/cicc"  -I"x, é" -D "S=\"it's\"" 'a"b' c\ d """#;
        let Words { words, needs_shell } = split(line, &variables);
        assert_eq!(words, ["/a b/cicc", "-Ix, é", "-D", "S=\"it's\"", "a\"b", "c d", ""]);
        assert!(!needs_shell);
    }

    #[test]
    fn anything_else_needs_a_shell() {
        for line in ["a > b", "a; b", "a $B", "a \"$B\"", "a \"$(b)\"", "a *.h", "a \"b", "a ~/b"] {
            assert!(split(line, &[]).needs_shell, "{line}");
        }
    }
}
