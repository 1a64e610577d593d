//! The C++ that cudafe++ and cicc write for the host compiler, as tokens.
//!
//! One source gives megabytes of this code, and build scripts are not optimised. So callers first
//! search for a word, and tokenise only from there.

use memchr::memmem;

/// Words, numbers, literals and operators, without the preprocessor's lines.
#[derive(Clone)]
pub(in crate::compile) struct Tokens<'a> {
    pub text: &'a [u8],
    pub at: usize,
}

const PAIRS: [&[u8]; 10] = [b"::", b"<<", b">>", b"<=", b">=", b"==", b"!=", b"&&", b"||", b"->"];

pub(in crate::compile) fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

pub(in crate::compile) fn is_name(token: &[u8]) -> bool {
    token.first().is_some_and(|&byte| is_word(byte) && !byte.is_ascii_digit())
}

/// The word that ends at `end`. It is empty if the byte before `end` is not part of a word.
pub(in crate::compile) fn word_before(text: &[u8], end: usize) -> &[u8] {
    let len = text[..end].iter().rev().take_while(|&&byte| is_word(byte)).count();
    &text[end - len..end]
}

/// The last word before `end`, ignoring any whitespace in between.
pub(in crate::compile) fn previous_word(text: &[u8], end: usize) -> &[u8] {
    word_before(text, text[..end].trim_ascii_end().len())
}

/// The file name, without its folders, and the line that the line markers give for a position.
pub(in crate::compile) fn place(text: &[u8], at: usize) -> (String, u32) {
    let (path, line) = marker(text, at);
    (path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned(), line)
}

/// The position of the innermost `open` bracket that is still unclosed at `end`.
pub(in crate::compile) fn opener(text: &[u8], end: usize, [open, close]: [u8; 2]) -> Option<usize> {
    let mut depth = 0;
    text[..end].iter().rposition(|&byte| {
        depth += i32::from(byte == close) - i32::from(byte == open);
        depth < 0
    })
}

/// The path and the line that the line markers give for a position.
pub(in crate::compile) fn marker(text: &[u8], at: usize) -> (String, u32) {
    let mut number = None;
    for (lines_back, line) in (0..).zip(text[..at].rsplit(|&byte| byte == b'\n')) {
        let Some(marker) = line.strip_prefix(b"#line ").or(line.strip_prefix(b"# ")) else {
            continue;
        };
        let marker = String::from_utf8_lossy(marker);
        let first = marker.split_whitespace().next().and_then(|it| it.parse::<u32>().ok());
        number = number.or(first.map(|first| (first + lines_back).saturating_sub(1)));
        // With MSVC, a marker names the file only where it changes.
        if let Some(path) = marker.split('"').nth(1) {
            return (path.replace("\\\\", "\\"), number.unwrap_or_default());
        }
    }
    (String::new(), 0)
}

/// Replaces each non-ASCII byte with `?`, which keeps every position the same. Edits are applied to
/// the original bytes, because the paths in them need not be UTF-8 and must not change.
pub(in crate::compile) fn ascii(text: &[u8]) -> String {
    let bytes = Vec::from_iter(text.iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' }));
    String::from_utf8(bytes).unwrap_or_default()
}

/// `text` with each range replaced. The ranges must not overlap.
pub(in crate::compile) fn edited(
    text: &[u8],
    mut edits: Vec<(std::ops::Range<usize>, String)>,
) -> Vec<u8> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut edited, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (range, new) in edits {
        edited.extend_from_slice(&text[copied..range.start]);
        edited.extend_from_slice(new.as_bytes());
        copied = range.end;
    }
    edited.extend_from_slice(&text[copied..]);
    edited
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let rest = self.text.get(self.at..)?.trim_ascii_start();
            let len = match *rest {
                [] => return None,
                [b'#', ..] => {
                    self.at = self.text.len() - rest.len() + memchr::memchr(b'\n', rest)?;
                    continue;
                }
                [quote @ (b'"' | b'\''), ref inside @ ..] => {
                    let mut is_escaped = false;
                    2 + inside.iter().position(|&byte| {
                        let closes = byte == quote && !is_escaped;
                        is_escaped = byte == b'\\' && !is_escaped;
                        closes
                    })?
                }
                [first, ..] if is_word(first) => rest.iter().take_while(|&&it| is_word(it)).count(),
                _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => 2,
                _ => 1,
            };
            self.at = self.text.len() - rest.len() + len;
            return Some(&rest[..len]);
        }
    }
}

impl<'a> Tokens<'a> {
    pub fn peek(&self) -> &'a [u8] {
        self.clone().next().unwrap_or_default()
    }

    /// Moves past the next token if it is this one.
    pub fn eat(&mut self, token: &[u8]) -> bool {
        let is_next = self.peek() == token;
        if is_next {
            self.next();
        }
        is_next
    }

    /// Moves past the bracket that closes the one just read. Returns where each argument starts.
    pub fn arguments(&mut self) -> Option<Vec<usize>> {
        let (mut starts, mut depth, mut templates) = (vec![self.at], 0_usize, 0_usize);
        loop {
            match self.next()? {
                b"(" | b"[" | b"{" => depth += 1,
                b")" | b"]" | b"}" if depth == 0 => return Some(starts),
                b")" | b"]" | b"}" => depth -= 1,
                b"<" if depth == 0 && self.opens_template() => templates += 1,
                b">" if depth == 0 => templates = templates.saturating_sub(1),
                b"," if depth == 0 && templates == 0 => starts.push(self.at),
                _ => {}
            }
        }
    }

    /// Whether the `<` just read starts template arguments. cudafe++ puts a space before a comparison.
    pub fn opens_template(&self) -> bool {
        !word_before(self.text, self.at - 1).is_empty()
    }

    /// Moves past the `>` that closes the template arguments just opened. Returns where each starts.
    pub fn template_arguments(&mut self) -> Option<Vec<usize>> {
        let (mut starts, mut depth) = (vec![self.at], 0);
        loop {
            match self.next()? {
                b">" if depth == 0 => return Some(starts),
                b">" => depth -= 1,
                b"<" if self.opens_template() => depth += 1,
                b"," if depth == 0 => starts.push(self.at),
                b"(" | b"[" | b"{" => _ = self.arguments()?,
                b";" => return None,
                _ => {}
            }
        }
    }

    /// Reads a name such as `::ns::gemm<float, 4>`, and returns its last word with that word's position.
    pub fn qualified_name(&mut self) -> Option<(usize, &'a [u8])> {
        self.eat(b"::");
        loop {
            self.eat(b"template");
            let word = self.next().filter(|word| is_name(word))?;
            let start = self.at - word.len();
            if self.text.get(self.at) == Some(&b'<') && self.eat(b"<") {
                self.template_arguments()?;
            }
            if !self.eat(b"::") {
                return Some((start, word));
            }
        }
    }
}

/// Whether a position is inside a string literal.
pub(in crate::compile) fn is_in_string(text: &[u8], at: usize) -> bool {
    let mut tokens = Tokens { text, at: memchr::memrchr(b'\n', &text[..at]).unwrap_or(0) };
    while let Some(token) = tokens.next() {
        if tokens.at > at {
            return token.starts_with(b"\"");
        }
    }
    false
}

/// Each position before `end` at which `word` stands alone, from the nearest back.
pub(in crate::compile) fn earlier_mentions<'a>(
    text: &'a [u8],
    word: &'a [u8],
    end: usize,
) -> impl Iterator<Item = usize> + 'a {
    memmem::rfind_iter(&text[..end], word).filter(move |&at| stands_alone(text, at, word))
}

/// Whether `word`, which is at `at`, is not a part of a longer word.
pub(in crate::compile) fn stands_alone(text: &[u8], at: usize, word: &[u8]) -> bool {
    word_before(text, at).is_empty() && !text.get(at + word.len()).is_some_and(|&it| is_word(it))
}
