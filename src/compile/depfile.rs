//! Depfiles: the make rules in which compilers list the files that they read.

/// Parses nvcc's depfile, which has one path a line and escapes only spaces.
pub(super) fn from_nvcc(rule: &str) -> Vec<String> {
    let (_, paths) = rule.split_once(':').unwrap_or_default();
    let lines = paths.lines().map(|line| line.trim().trim_end_matches('\\').trim_end());
    lines.filter(|line| !line.is_empty()).map(|line| line.replace("\\ ", " ")).collect()
}

/// Parses a depfile from gcc or clang, which has several paths a line and escapes make's special
/// characters.
pub(super) fn from_host_compiler(rule: &str) -> Vec<String> {
    let (_, text) = rule.split_once(':').unwrap_or_default();
    let (mut chars, mut paths) = (text.chars().peekable(), vec![String::new()]);
    while let Some(c) = chars.next() {
        let escaped =
            chars.next_if(|&next| matches!((c, next), ('\\', ' ' | '#' | ':' | '\n') | ('$', '$')));
        match (c, escaped) {
            ('\n', _) => break,
            (' ', _) | (_, Some('\n')) => paths.push(String::new()),
            _ => {
                paths.last_mut().expect("the list starts with one path").push(escaped.unwrap_or(c))
            }
        }
    }
    paths.retain(|path| !path.is_empty());
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvccs_paths_keep_their_spaces_and_drive_letters() {
        let rule = "output : é\\ x/k.cu \\\r\n    C:/Executable\\ Files/a.h \\\r\n    /usr/include/b.h\r\n";
        assert_eq!(from_nvcc(rule), ["é x/k.cu", "C:/Executable Files/a.h", "/usr/include/b.h"]);
    }

    #[test]
    fn gccs_escapes_are_undone_and_only_the_first_rule_is_read() {
        let rule = "output: é\\ x/k.cu a\\#$$.h \\\n /usr/b.h\n/usr/b.h:\n";
        assert_eq!(from_host_compiler(rule), ["é x/k.cu", "a#$.h", "/usr/b.h"]);
    }
}
