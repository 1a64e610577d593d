//! A linear test of a source or a header: is every file that it can ask for written out in it?
//!
//! Nothing is evaluated or expanded. Whatever is not plainly a literal name counts as computed.

/// No path is longer.
const LONGEST_NAME: usize = 4096;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Scan {
    /// The literal operands of `#include` and `__has_include`.
    pub names: Vec<Name>,
    /// It may ask for a file whose name is not among `names`.
    pub is_computed: bool,
    /// It may do so in `__has_include`.
    pub has_computed_test: bool,
    /// A macro or a condition has text that could name a file outside the search folders.
    pub has_outside_path: bool,
    pub reads_clock: bool,
    /// It mentions `.include` or `.incbin`, whose files the assembler reads.
    pub has_assembler_input: bool,
    /// The names in `#line` directives, which need not be files.
    pub line_names: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub text: String,
    /// It is looked for beside this file, before the search path.
    pub is_local: bool,
    /// It is the operand of `__has_include`, so the result can depend on a file that is never read.
    pub is_tested: bool,
}

/// Every byte of every header passes through this loop, which is kept plain because build scripts
/// run it unoptimised.
pub(crate) fn scan(text: &[u8]) -> Scan {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let mut scan = Scan::default();
    // The name of the directive on this line, and whether one could start here.
    let (mut directive, mut may_start): (&[u8], bool) = (b"", true);
    while let [first, after @ ..] = rest {
        let is_first = may_start;
        may_start = false;
        rest = after;
        match (*first, after) {
            (b' ' | b'\t' | b'\x0b' | b'\x0c', _) => may_start = is_first,
            (b'\\', [b'\n', next @ ..] | [b'\r', b'\n', next @ ..]) => {
                (rest, may_start) = (next, is_first)
            }
            (b'\n' | b'\r', _) => (directive, may_start) = (b"", true),
            (b'*', [b'/', next @ ..]) => (rest, may_start) = (next, directive.is_empty()),
            (b'#', _) if is_first => directive = scan.directive(after),
            (b'%', [b':', ..]) | (b'?', [b'?', b'=', ..]) if is_first => scan.is_computed = true,
            (b'_', [b'_', b'h', b'a', b's', b'_', test @ ..]) => scan.test(test, directive),
            (b'_', [b'_', b'D' | b'T', ..]) => {
                scan.reads_clock |= after.starts_with(b"_DATE__")
                    || after.starts_with(b"_TIME__")
                    || after.starts_with(b"_TIMESTAMP__");
            }
            (
                b'.',
                [b'i', b'n', b'c', b'b', b'i', b'n', ..]
                | [b'i', b'n', b'c', b'l', b'u', b'd', b'e', b' ' | b'\t' | b'\\' | b'"', ..],
            ) => {
                scan.has_assembler_input = true;
            }
            (b'.', [b'.', b'/', ..])
            | (b'"' | b'<' | b'(', [b'/', b'.' | b'_' | b'a'..=b'z' | b'A'..=b'Z', ..]) => {
                scan.has_outside_path |= matches!(directive, b"define" | b"if" | b"elif");
            }
            _ => {}
        }
    }
    scan
}

/// The word that starts `text` after any blanks, and what follows its own blanks.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = without_blanks(text);
    let len = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    (&text[..len], without_blanks(&text[len..]))
}

fn without_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// The `"name"` or `<name>` that starts `text`.
fn literal(text: &[u8]) -> Option<Name> {
    let (close, rest) = match text {
        [b'"', rest @ ..] => (b'"', rest),
        [b'<', rest @ ..] => (b'>', rest),
        _ => return None,
    };
    let len = rest
        .iter()
        .take(LONGEST_NAME)
        .position(|&byte| byte == close || byte == b'\n' || byte == b'<')?;
    let text = str::from_utf8(&rest[..len]).ok().filter(|_| rest[len] == close)?;
    Some(Name { text: text.to_owned(), is_local: close == b'"', is_tested: false })
}

impl Scan {
    /// `text` follows a `#`. Returns the directive's name.
    fn directive<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let (name, operand) = word(text);
        match name {
            b"include" | b"include_next" | b"import" | b"embed" => self.operand(operand),
            b"line" => self.line_names.extend(literal(word(operand).1).map(|name| name.text)),
            [b'0'..=b'9', ..] => self.line_names.extend(literal(operand).map(|name| name.text)),
            b"define" | b"if" | b"elif" | b"else" | b"endif" | b"pragma" | b"error" => {}
            // A comment or a continued line may hide which directive this is.
            _ => {
                self.is_computed |=
                    operand.starts_with(b"\\") || (name.is_empty() && operand.starts_with(b"/*"))
            }
        }
        name
    }

    /// `text` follows `__has_`.
    fn test(&mut self, text: &[u8], directive: &[u8]) {
        let (name, after) = word(text);
        if !matches!(name, b"include" | b"include_next" | b"embed") {
            return;
        }
        let is_computed = match after {
            // In a macro, even a literal may hold a parameter, and is looked for beside the macro's user.
            _ if directive == b"define" => true,
            [b'(', operand @ ..] => match literal(without_blanks(operand)) {
                Some(name) => return self.names.push(Name { is_tested: true, ..name }),
                None => true,
            },
            [b'\\' | b'/', ..] => matches!(directive, b"if" | b"elif"),
            _ => false,
        };
        self.has_computed_test |= is_computed;
        self.is_computed |= is_computed;
    }

    fn operand(&mut self, text: &[u8]) {
        match literal(text) {
            Some(name) => self.names.push(name),
            None => self.is_computed = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_names_are_found_in_includes_and_tests_and_nowhere_else() {
        let text = "\u{feff}#include <a/b.h>\n /**/ # include_next \"c d.h\"\n#if X < 3 && \\\r\n __has_include (<e>)\n\
                    #define F \"f.h\"\n// #include guards\n#ifdef __has_include\nputs(\"g.h\");\n#line 1 \"k.in\"";
        let found = scan(text.as_bytes());
        let names: Vec<_> = found.names.iter().map(|name| (&*name.text, name.is_local)).collect();
        assert_eq!(names, [("a/b.h", false), ("c d.h", true), ("e", false)]);
        assert!(!found.is_computed && !found.reads_clock && !found.has_outside_path);
        assert_eq!(found.line_names, ["k.in"]);
    }

    #[test]
    fn whatever_is_not_plainly_literal_is_computed() {
        for text in [
            "#include F",
            "#include \\\n\"a.h\"",
            "#inc\\\nlude \"a.h\"",
            "# /**/ include \"a.h\"",
            "%:include \"a.h\"",
            "#if __has_include(STR(a.h))",
            "#define HAS(x) __has_include(x)",
            "#define HAS __has_include",
            "#define HAS(x) __has_include(<x>)",
        ] {
            assert!(scan(text.as_bytes()).is_computed, "{text}");
        }
        assert!(
            scan(b"#if HAS(\"../a.h\")").has_outside_path
                && !scan(b"#include \"../a.h\"").has_outside_path
        );
    }

    #[test]
    fn the_clock_and_the_assemblers_files_are_noticed() {
        for text in ["f(__DATE__)", "__TIME__", "__TIMESTAMP__"] {
            assert!(scan(text.as_bytes()).reads_clock, "{text}");
        }
        assert!(
            scan(br#"asm(".include \"a\"")"#).has_assembler_input
                && scan(b".incbin").has_assembler_input
        );
        assert_eq!(scan(b"__TIMESIZE; options.include_dirs"), Scan::default());
    }
}
