//! What a source or a header could make the preprocessor look for.
//!
//! Nothing is evaluated, and comments are not told from code: a name too many costs a `stat`.

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Scan {
    pub names: Vec<Name>,
    /// It includes or tests for a file whose name comes from a macro.
    pub is_indirect: bool,
    /// No check of files can show that it would compile to the same again.
    pub is_volatile: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub text: String,
    /// It is looked for beside this file, before the search path.
    pub is_local: bool,
}

/// Every byte of every header passes through this loop, which is kept plain because build scripts
/// run it unoptimised.
pub(super) fn scan(mut text: &[u8]) -> Scan {
    let mut scan = Scan::default();
    while let [first, rest @ ..] = text {
        match (*first, rest) {
            (b'#', _) => scan.directive(rest),
            (b'_', [b'_', b'D' | b'T', ..]) => {
                scan.is_volatile |= rest.starts_with(b"_DATE__")
                    || rest.starts_with(b"_TIME__")
                    || rest.starts_with(b"_TIMESTAMP__");
            }
            // The assembler reads this file, and tells nobody.
            (b'.', [b'i', b'n', b'c', b'b', b'i', b'n', ..]) => scan.is_volatile = true,
            _ => {}
        }
        text = rest;
    }
    scan
}

impl Scan {
    fn directive(&mut self, text: &[u8]) {
        let text = text.trim_ascii_start();
        if text.starts_with(b"include") || text.starts_with(b"import") || text.starts_with(b"embed")
        {
            let line = logical_line(text);
            let operand = line.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
            self.is_indirect |= !self.add_name(operand.trim_start(), true);
        } else if text.starts_with(b"if") || text.starts_with(b"elif") {
            self.expression(&logical_line(text), true);
        } else if text.starts_with(b"define") {
            self.expression(&logical_line(text), false);
        }
    }

    /// Any name here may reach `__has_include` or `#include` through a macro.
    fn expression(&mut self, line: &str, is_condition: bool) {
        for (at, byte) in line.bytes().enumerate() {
            if byte == b'"' || byte == b'<' {
                self.add_name(&line[at..], is_condition);
            }
        }
        for after in line.split("__has_include").skip(1) {
            let Some(operand) = after.trim_start_matches("_next").trim_start().strip_prefix('(')
            else {
                continue;
            };
            let operand = operand.split(')').next().unwrap_or_default().trim();
            if !operand.starts_with(['"', '<']) {
                self.is_indirect = true;
                // Only a wrapper's parameter is sure to be a name that is written out somewhere.
                self.is_volatile |= is_condition || operand.contains(['(', '#']);
            }
        }
    }

    /// Says whether `text` starts with a name.
    fn add_name(&mut self, text: &str, is_sought_here: bool) -> bool {
        let close = match text.as_bytes() {
            [b'"', ..] => '"',
            [b'<', ..] => '>',
            _ => return false,
        };
        let Some((name, _)) = text[1..].split_once(close) else { return false };
        if !name.is_empty() && name.trim() == name {
            self.names
                .push(Name { text: name.to_owned(), is_local: is_sought_here && close == '"' });
        }
        true
    }
}

/// Up to the first line break that no backslash escapes.
fn logical_line(text: &[u8]) -> String {
    let (mut rest, mut is_continued) = (text, false);
    loop {
        rest = match rest {
            [b'\\', b'\n', rest @ ..] | [b'\\', b'\r', b'\n', rest @ ..] => {
                is_continued = true;
                rest
            }
            [] | [b'\n', ..] => break,
            [_, rest @ ..] => rest,
        };
    }
    let line = String::from_utf8_lossy(&text[..text.len() - rest.len()]);
    if is_continued { line.replace("\\\r\n", "").replace("\\\n", "") } else { line.into_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_includes_conditions_and_macros() {
        let text = "#include <a/b.h>\n # include_next \"c d.h\"\n#if X < 3 && \\\r\n HAVE(<e>)\n#define F \"f.h\"\nputs(\"g.h\");";
        let found = scan(text.as_bytes());
        let names: Vec<_> = found.names.iter().map(|name| (&*name.text, name.is_local)).collect();
        assert_eq!(names, [("a/b.h", false), ("c d.h", true), ("e", false), ("f.h", false)]);
        assert!(!found.is_indirect && !found.is_volatile);
        assert!(scan(b"#include F").is_indirect);
    }

    #[test]
    fn the_clock_and_a_test_for_a_computed_name_are_volatile() {
        for text in ["f(__DATE__)", "__TIME__", "__TIMESTAMP__", "#if __has_include(STR(a.h))"] {
            assert!(scan(text.as_bytes()).is_volatile, "{text}");
        }
        for text in ["__TIMESIZE", "#ifdef __has_include", "#define HAS(x) __has_include(x)"] {
            assert!(!scan(text.as_bytes()).is_volatile, "{text}");
        }
    }
}
