//! A single pass over a source or a header, to find the names of the files that it can include.
//!
//! Nothing is evaluated or expanded. Whatever is not plainly a literal name counts as computed.

use memchr::memmem;

/// No path is longer than this.
const LONGEST_NAME: usize = 4096;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Scan {
    /// The literal operands of `#include` and `__has_include`.
    pub names: Vec<Name>,
    /// The text may ask for a file whose name is not among `names`.
    pub is_computed: bool,
    /// The text may use `__has_include` on a name that is not among `names`.
    pub has_computed_test: bool,
    /// A macro or a condition has text that could name a file outside the search folders.
    pub has_outside_path: bool,
    pub reads_clock: bool,
    /// The text mentions `.include` or `.incbin`, whose files the assembler reads.
    pub has_assembler_input: bool,
    /// The names in `#line` directives, which need not be files.
    pub line_names: Vec<String>,
    /// The text has `#pragma once` or `#import`, so the preprocessor may skip a copy of a file.
    pub skips_copies: bool,
    /// The text of all directives. Any name that a macro computes is made from this text.
    directives: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub text: String,
    /// The name is looked for beside the scanned file, before the search path.
    pub is_local: bool,
    /// The name is the operand of `__has_include`, so the result can depend on a file that is never read.
    pub is_tested: bool,
}

/// Bit flags for the kinds of directive that a line may belong to. The scan does not tell comments
/// and strings from code, so a line can have several.
const DEFINE: u8 = 1;
const CONDITION: u8 = 2;
const OTHER: u8 = 4;

/// Every byte of every header passes through this loop, which is kept plain because build scripts
/// run it unoptimised.
pub(crate) fn scan(text: &[u8]) -> Scan {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let mut scan = Scan::default();
    let (mut line, mut directive, mut may_start) = (rest, 0, true);
    // A directive goes on after a comment, even if the comment has several lines.
    let mut before_comment = 0;
    while let [first, after @ ..] = rest {
        let is_first = may_start;
        may_start = false;
        rest = after;
        match (*first, after) {
            (b' ' | b'\t' | b'\x0b' | b'\x0c', _) => may_start = is_first,
            // gcc and clang allow blanks between the backslash and the end of the line.
            (b'\\', _) => {
                if let [b'\n', next @ ..] | [b'\r', b'\n', next @ ..] = without_blanks(after) {
                    (rest, may_start) = (next, is_first);
                }
            }
            (b'\n' | b'\r', _) => {
                if directive != 0 {
                    scan.directives.extend_from_slice(&line[..line.len() - rest.len()]);
                }
                (line, directive, may_start) = (rest, 0, true);
            }
            // `/*/` may open a comment or close one.
            (b'/', [b'*', b'/', next @ ..]) => {
                (rest, may_start) = (next, directive == 0);
                directive |= before_comment;
                before_comment = directive;
            }
            (b'/', [b'*', ..]) => before_comment |= directive,
            (b'*', [b'/', next @ ..]) => {
                (rest, may_start) = (next, directive == 0);
                directive |= std::mem::take(&mut before_comment);
            }
            (b'#', _) if is_first => directive |= scan.directive(after),
            (b'%', [b':', ..]) | (b'?', [b'?', b'=', ..]) if is_first => scan.is_computed = true,
            (b'_', [b'_', b'h', b'a', b's', b'_', test @ ..]) => scan.test(test, directive),
            (b'_', [b'P', b'r', b'a', b'g', b'm', b'a', b'(', b'"', b'o', b'n', ..]) => {
                scan.skips_copies = true
            }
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
                scan.has_outside_path |= directive & (DEFINE | CONDITION) != 0;
            }
            _ => {}
        }
    }
    if directive != 0 {
        scan.directives.extend_from_slice(line);
    }
    scan
}

/// Splits `text` into its first word and the rest, dropping the blanks around that word.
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
    /// Whether any directive contains `name` as a whole word, so that a computed path could include
    /// a folder of that name.
    pub fn mentions(&self, name: &[u8]) -> bool {
        let text = &self.directives;
        let is_word =
            |at| text.get(at).is_some_and(|c: &u8| c.is_ascii_alphanumeric() || *c == b'_');
        memmem::find_iter(text, name)
            .any(|at| !is_word(at.wrapping_sub(1)) && !is_word(at + name.len()))
    }

    /// Scans a directive, given the text after its `#`. Returns the kind of the directive.
    fn directive(&mut self, text: &[u8]) -> u8 {
        let (name, operand) = word(text);
        self.skips_copies |=
            name == b"import" || (name == b"pragma" && operand.starts_with(b"once"));
        match name {
            b"include" | b"include_next" | b"import" | b"embed" => self.operand(operand),
            b"line" => self.line_names.extend(literal(word(operand).1).map(|name| name.text)),
            [b'0'..=b'9', ..] => self.line_names.extend(literal(operand).map(|name| name.text)),
            b"define" => return DEFINE,
            b"if" | b"elif" => return CONDITION,
            b"else" | b"endif" | b"pragma" | b"error" => {}
            // A comment or a continued line may hide which directive this is.
            _ if operand.starts_with(b"\\") || (name.is_empty() && operand.starts_with(b"/*")) => {
                self.is_computed = true;
                return DEFINE;
            }
            _ => {}
        }
        OTHER
    }

    /// Scans a `__has_include` or `__has_embed` test, given the text after `__has_`.
    fn test(&mut self, text: &[u8], directive: u8) {
        let (name, after) = word(text);
        let is_split = after.starts_with(b"\\") && b"include".starts_with(name);
        if !is_split && !matches!(name, b"include" | b"include_next" | b"embed") {
            return;
        }
        let is_computed = match after {
            // In a macro definition, even a literal name counts as computed: it may contain a macro
            // parameter, and it is looked up beside the file that expands the macro.
            _ if directive & DEFINE != 0 => true,
            [b'(', operand @ ..] => match literal(without_blanks(operand)) {
                Some(name) => return self.names.push(Name { is_tested: true, ..name }),
                None => true,
            },
            [b'\\' | b'/', ..] => directive & CONDITION != 0,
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
    fn a_directive_goes_on_after_a_comment_or_a_continued_line() {
        for gap in ["/* a\n */", "/* a\n#if b\n */", "/*/\n*/", "/* a\n /*/", "/*\n*/ #x", "\\ \n"]
        {
            let found = scan(format!("#define H(x) {gap} __has_include(<x>) \"../a\"").as_bytes());
            assert!(
                found.has_computed_test && found.has_outside_path && found.mentions(b"a"),
                "{gap}"
            );
        }
        assert!(scan(b"#if __has_inc\\\nlude(<a>)").has_computed_test);
        let found = scan(b"#define A /* a\n */ 1\n/* b */\n#if __has_include(<a>)\nint target;");
        assert!(!found.is_computed && found.names[0].is_tested && !found.mentions(b"target"));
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
