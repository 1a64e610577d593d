//! Indented lines of Rust.

#[derive(Default)]
pub(super) struct Writer {
    pub text: String,
    depth: usize,
}

impl Writer {
    /// `text` may have several lines.
    pub fn line(&mut self, text: &str) {
        for line in text.lines() {
            let indent = if line.is_empty() { 0 } else { self.depth };
            self.text += &format!("{}{line}\n", "    ".repeat(indent));
        }
    }

    /// Like [`Writer::line`], after a blank line unless it is the first in its block.
    pub fn item(&mut self, text: &str) {
        if !self.text.ends_with("{\n") {
            self.text.push('\n');
        }
        self.line(text);
    }

    /// Starts an item that has a block.
    pub fn open(&mut self, text: &str) {
        self.item(text);
        self.depth += 1;
    }

    /// Like [`Writer::open`], with no blank line before the block.
    pub fn open_here(&mut self, text: &str) {
        self.line(text);
        self.depth += 1;
    }

    pub fn close(&mut self, text: &str) {
        self.depth -= 1;
        self.line(text);
    }
}
