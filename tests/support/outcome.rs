//! What a command did.

use std::process::Command;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Both streams, without the long list of watched files.
    pub fn text(&self) -> String {
        let lines = self.stdout.lines().chain(self.stderr.lines());
        lines.filter(|line| !line.starts_with("cargo::rerun-if")).collect::<Vec<_>>().join("\n")
    }

    /// A build script fails through `cargo::error`, with status 0.
    fn has_failed(&self) -> bool {
        self.code != Some(0) || self.stdout.lines().any(|line| line.starts_with("cargo::error="))
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert!(!self.has_failed(), "it failed:\n{}", self.text());
        self
    }

    /// Fails with this error code and a fix, and without a panic.
    #[track_caller]
    pub fn fails(self, code: &str) -> Self {
        assert!(self.has_failed(), "it did not fail:\n{}", self.text());
        self.says(&format!("error[{code}]")).says("help: ").never_says("panicked")
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.text().contains(part), "no {part:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert!(!self.text().contains(part), "{part:?} in:\n{}", self.text());
        self
    }

    /// The text between `before` and the next `after`: a value that a message suggests.
    #[track_caller]
    pub fn between(&self, before: &str, after: &str) -> String {
        let text = self.text() + "\n";
        let found = text.split_once(before).and_then(|(_, rest)| rest.split_once(after));
        found.unwrap_or_else(|| panic!("no {before:?} … {after:?} in:\n{text}")).0.to_owned()
    }
}
