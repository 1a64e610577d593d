//! Splitting a command that nvcc would hand to `sh`, so that we can run it without one.

/// The words of a simple command. `None` if a shell would do more than remove quotes and expand
/// `variables` inside double quotes.
pub(super) fn words(line: &str, variables: &[(String, String)]) -> Option<Vec<String>> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ' ' | '\t' => words.extend(word.take()),
            '"' => double_quoted(&mut chars, word.get_or_insert_default(), variables)?,
            '\'' => {
                let (quoted, rest) = chars.as_str().split_once('\'')?;
                word.get_or_insert_default().push_str(quoted);
                chars = rest.chars();
            }
            '\\' => word.get_or_insert_default().push(chars.next()?),
            '#' | '~' if word.is_none() => return None,
            '$' | '`' | ';' | '&' | '|' | '<' | '>' | '(' | ')' | '*' | '?' | '[' | '{' => {
                return None;
            }
            c => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Some(words)
}

fn double_quoted(
    chars: &mut std::str::Chars<'_>,
    word: &mut String,
    variables: &[(String, String)],
) -> Option<()> {
    loop {
        match chars.next()? {
            '"' => return Some(()),
            '`' => return None,
            '\\' => match chars.next()? {
                escaped @ ('"' | '\\' | '$' | '`') => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            '$' => {
                let text = chars.as_str();
                let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                let name = &text[..text.len() - rest.len()];
                word.push_str(&variables.iter().rfind(|(known, _)| known == name)?.1);
                *chars = rest.chars();
            }
            c => word.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_removed_and_nvccs_variables_expanded() {
        let variables = [("CICC_PATH".to_owned(), "/a b".to_owned())];
        let line = r#""$CICC_PATH/cicc"  -I"x, é" -D "S=\"it's\"" 'a"b' c\ d """#;
        assert_eq!(
            words(line, &variables).unwrap(),
            ["/a b/cicc", "-Ix, é", "-D", "S=\"it's\"", "a\"b", "c d", ""]
        );
    }

    #[test]
    fn anything_that_needs_a_shell_is_not_split() {
        for line in ["a > b", "a; b", "a $B", "a \"$B\"", "a \"$(b)\"", "a *.h", "a \"b", "a ~/b"] {
            assert_eq!(words(line, &[]), None, "{line}");
        }
    }
}
