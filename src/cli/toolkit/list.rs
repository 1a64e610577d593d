//! `cargo fatbin toolkit list`.

use serde::Serialize;

use crate::cli::output;
use crate::error::Result;
use crate::sys::Env;
use crate::toolkit::{Broken, Found, Toolkit, Toolkits};

pub(super) fn run(env: &Env, json: bool) -> Result<()> {
    let survey = Toolkit::all(env);
    let listing = ToolkitList::of(&survey);
    if json {
        output::print(&serde_json::to_string(&listing).expect("strings and lists are valid JSON"))?;
    } else if !listing.toolkits.is_empty() {
        output::print(&listing.table())?;
    }
    for broken in &survey.broken {
        super::warn(broken.error.clone());
    }
    if survey.toolkits.is_empty() {
        output::tell(
            "No CUDA toolkit was found. Run `cargo fatbin toolkit install`, or set CUDA_HOME to \
             the folder of one.",
        );
    } else if survey.default_choice().is_none() {
        output::tell("Builds use none of these until that variable is corrected or unset.");
    }
    Ok(())
}

#[derive(Serialize)]
struct ToolkitList {
    schema: u32,
    toolkits: Vec<ToolkitJson>,
    broken: Vec<BrokenEntry>,
}

#[derive(Serialize)]
struct ToolkitJson {
    version: String,
    release: String,
    nvcc: String,
    found: &'static str,
    #[serde(skip)]
    found_in_words: String,
    in_use: bool,
    targets: Vec<String>,
}

#[derive(Serialize)]
struct BrokenEntry {
    path: String,
    found: &'static str,
    error: String,
}

impl ToolkitList {
    fn of(survey: &Toolkits) -> Self {
        let chosen = survey.default_choice().map(|toolkit| &toolkit.nvcc);
        let entry = |toolkit: &Toolkit| ToolkitJson {
            version: toolkit.version.to_string(),
            release: toolkit.release().to_string(),
            nvcc: toolkit.nvcc.display().to_string(),
            found: keyword(toolkit.found),
            found_in_words: toolkit.found.to_string(),
            in_use: chosen == Some(&toolkit.nvcc),
            targets: toolkit.targets.iter().map(ToString::to_string).collect(),
        };
        let broken = |broken: &Broken| BrokenEntry {
            path: broken.path.display().to_string(),
            found: keyword(broken.found),
            error: broken.error.what().to_owned(),
        };
        ToolkitList {
            schema: 1,
            toolkits: survey.toolkits.iter().map(entry).collect(),
            broken: survey.broken.iter().map(broken).collect(),
        }
    }

    /// Paths and target lists are too long to share a line.
    fn table(&self) -> String {
        let rows = self.toolkits.iter().flat_map(|entry| {
            let mark = if entry.in_use { '*' } else { ' ' };
            [
                vec![format!("{mark} {}", entry.version), entry.nvcc.clone()],
                vec![String::new(), entry.found_in_words.clone()],
                vec![String::new(), format!("targets: {}", entry.targets.join(" "))],
            ]
        });
        let mut text = output::table(&rows.collect::<Vec<_>>());
        if self.toolkits.iter().any(|entry| entry.in_use) {
            text += "\n\n* in use, unless a package's `toolkit` requirement rules it out";
        }
        text
    }
}

/// For scripts: unlike the prose, these never change.
fn keyword(found: Found) -> &'static str {
    match found {
        Found::Variable(name) => name,
        Found::Path => "PATH",
        Found::Conda => "conda",
        Found::Pip => "pip",
        Found::UsualFolder => "system",
        Found::Installed => "installed",
    }
}
