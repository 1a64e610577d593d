//! An application's FATBIN_ARCHS, under `[env]` in its workspace's Cargo configuration.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use toml_edit::{Document, Item};

use super::edit::BOM;
use crate::cli::output::{print, warn};
use crate::config::Workspace;
use crate::error::{Code, Error, Origin, Printable, Result};
use crate::sys::{Env, files, real_path};

const NAME: &str = "FATBIN_ARCHS";

pub(super) struct WorkspaceList {
    file: PathBuf,
    /// The value of FATBIN_ARCHS that the workspace already has.
    pub existing: Option<String>,
}

impl WorkspaceList {
    /// A configuration file above the workspace counts too, since a new value would override its value.
    pub fn find(env: &Env, manifest: &Path) -> Result<Self> {
        let workspace = Workspace::of(env, manifest, None)?;
        Ok(match workspace.settings(env, NAME).into_iter().next() {
            Some((file, value)) => WorkspaceList { file, existing: Some(value) },
            None => WorkspaceList { file: workspace.config_file(), existing: None },
        })
    }

    /// Sets the variable unless it is set. `dir` is the package's folder.
    pub fn add(&self, list: &str, dir: &Path) -> Result<()> {
        let file = &self.file;
        let shown = real_path(dir).and_then(|dir| file.strip_prefix(dir).ok()).unwrap_or(file);
        let report = |verb| print(&format!("{verb:9}{}", Printable(&shown.to_string_lossy())));
        if let Some(existing) = &self.existing {
            if existing != list {
                warn(&format!(
                    "{} sets {NAME} to \"{existing}\", which is kept, and replaces `archs`",
                    shown.display()
                ));
            }
            return report("kept");
        }
        let (verb, old) = match std::fs::read_to_string(file) {
            Ok(text) => ("edited", text),
            Err(cause) if cause.kind() == ErrorKind::NotFound => ("created", String::new()),
            Err(cause) => return Err(Error::io("read", file, &cause)),
        };
        let new = with_list(&old, list).map_err(|error| error.at(&Origin::File(file.clone())))?;
        files::write(&real_path(file).unwrap_or_else(|| file.clone()), new.as_bytes())?;
        report(verb)
    }
}

/// Inserts the variable into the text. Printing a parsed document could change its other lines.
fn with_list(original: &str, list: &str) -> Result<String> {
    let refuse = |what: &str| Error::new(Code::ConfigInvalid, what);
    let text = original.strip_prefix(BOM).unwrap_or(original);
    let document = Document::parse(text).map_err(|cause| {
        refuse("Cargo's configuration is not valid TOML")
            .output(&cause.to_string())
            .help("correct that line")
    })?;
    let entry = format!("{NAME} = \"{list}\"");
    let line = format!(
        "# The GPUs that every CUDA crate is compiled for, in place of its `archs`.\n{entry}\n"
    );
    let start = |item: &Item| item.span().map_or(0, |span| span.start);
    let (at, mut addition) = match document.get("env") {
        Some(env) if env.get(NAME).is_some() || !env.is_table_like() => {
            return Err(refuse("Cargo cannot read this `env`")
                .help(format!("make it a table, in which {NAME} is a string or is left out")));
        }
        Some(env @ Item::Value(_)) => {
            let is_empty = env.as_table_like().is_some_and(|table| table.is_empty());
            (start(env) + 1, format!(" {entry}{}", if is_empty { " " } else { "," }))
        }
        Some(Item::Table(table)) if table.is_dotted() => (0, format!("env.{entry}\n")),
        Some(env @ Item::Table(table)) if !table.is_implicit() => {
            let header = start(env);
            (text[header..].find('\n').map_or(text.len(), |end| header + end + 1), line)
        }
        _ => (text.len(), format!("{}[env]\n{line}", if text.is_empty() { "" } else { "\n" })),
    };
    if at == text.len() && !text.is_empty() && !text.ends_with('\n') {
        addition.insert(0, '\n');
    }
    if text.contains("\r\n") {
        addition = addition.replace('\n', "\r\n");
    }
    let mut edited = original.to_owned();
    edited.insert_str(original.len() - text.len() + at, &addition);
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_one_insertion_into_any_form_of_env() {
        let files = [
            "",
            "# Only a comment",
            "[build]\njobs=2",
            "[env]",
            "[build]\njobs = 2\n[ env ]  # Ours.\nA='1'\n\n[net]\noffline=true\n",
            "\u{feff}[env]\r\nA = '1'\r\n",
            "\u{feff}build.jobs = 2\r\nenv.A = '1'\nnet.offline = true\r\nenv.B.value = '2'\r\n",
            "[env.A]\nvalue = '1'\n",
            "[env.A]\nvalue = '1'\n[env]\nB = '2'\n",
            "env = {}\n",
            "env = { A = '1' }\n",
            "[alias]\nb = '''\n[env]\n'''\n",
        ];
        for old in files {
            let new = with_list(old, "80,90").unwrap();
            let document = Document::parse(new.trim_start_matches(BOM)).expect(&new);
            assert_eq!(document["env"][NAME].as_str(), Some("80,90"), "{new}");
            let same = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
            assert!(new.ends_with(&old[same..]), "{new}");
            assert_eq!(new.starts_with(BOM), old.starts_with(BOM));
            let bare = |text: &str| text.replace("\r\n", "").matches('\n').count();
            assert!(!old.contains('\r') || bare(&new) == bare(old), "{new:?}");
        }
    }

    #[test]
    fn a_file_that_cargo_could_not_read_is_refused() {
        for old in ["[env", "env = 1", "[[env]]", "[env]\nFATBIN_ARCHS = ['80']"] {
            assert_eq!(with_list(old, "80").unwrap_err().code(), "config-invalid", "{old}");
        }
    }
}
