//! `cargo fatbin toolkit list`.

use serde_json::{Value, json};

use crate::cli::output;
use crate::error::Result;
use crate::sys::Env;
use crate::toolkit::{Broken, Found, Toolkit, Toolkits};

pub(super) fn run(env: &Env, json: bool) -> Result<()> {
    let survey = Toolkit::all(env);
    if json {
        output::print_json(&to_json(&survey))?;
    } else if !survey.toolkits.is_empty() {
        output::print(&table(&survey))?;
    }
    for broken in &survey.broken {
        output::warn(&broken.error.clone().into_warning());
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

fn to_json(survey: &Toolkits) -> Value {
    let toolkit = |toolkit: &Toolkit| {
        json!({
            "version": toolkit.version.to_string(),
            "release": toolkit.release(),
            "nvcc": toolkit.nvcc.to_string_lossy(),
            "found": keyword(toolkit.found),
            "in_use": survey.is_default(toolkit),
            "targets": toolkit.targets,
        })
    };
    let broken = |Broken { path, found, error }: &Broken| json!({ "path": path.to_string_lossy(), "found": keyword(*found), "error": error.what() });
    json!({
        "schema": 1,
        "toolkits": Value::from_iter(survey.toolkits.iter().map(toolkit)),
        "broken": Value::from_iter(survey.broken.iter().map(broken)),
    })
}

/// Paths and target lists are too long to share a line.
fn table(survey: &Toolkits) -> String {
    let mut rows = Vec::new();
    for toolkit in &survey.toolkits {
        let mark = if survey.is_default(toolkit) { '*' } else { ' ' };
        let targets: Vec<String> = toolkit.targets.iter().map(ToString::to_string).collect();
        rows.push(vec![format!("{mark} {}", toolkit.version), toolkit.nvcc.display().to_string()]);
        rows.push(vec![String::new(), toolkit.found.to_string()]);
        rows.push(vec![String::new(), format!("targets: {}", targets.join(" "))]);
    }
    let mut text = output::table(&rows);
    if survey.default_choice().is_some() {
        text += "\n\n* in use, unless a package's `toolkit` requirement rules it out";
    }
    text
}

/// How a toolkit was found, as a JSON value. Unlike the messages, these keywords never change.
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
