//! Running a package's real build script for `prebuild` and `bindings`. `script::request` describes
//! how the command and the script communicate.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::Message;
use cargo_metadata::diagnostic::DiagnosticLevel;
use tempfile::TempDir;

use super::output::warn;
use super::packages;
use super::verify::cargo::run_build;
use crate::error::{Code, Error, Origin, Result, listed};
use crate::script::request::Request;
use crate::sys::{Env, files};

#[derive(Debug, clap::Args)]
pub(super) struct ScriptOptions {
    /// The package's Cargo.toml [default: the nearest one]
    #[arg(long, value_name = "PATH")]
    pub manifest_path: Option<PathBuf>,
    /// Run the build script with these Cargo features on
    #[arg(long, short = 'F', value_name = "LIST")]
    features: Vec<String>,
    /// Run the build script with the default features off
    #[arg(long)]
    no_default_features: bool,
}

pub(super) struct Question<'a> {
    /// The names of the empty files that tell the script what to produce.
    pub markers: &'a [&'a str],
    pub cargo_options: &'a [&'a str],
    /// The name of a file that the script writes for each unit that it built.
    pub proof: &'a str,
    /// The manifest key that selects a unit for this command, and advice that can follow the word
    /// "add".
    pub key: &'a str,
    pub example: &'a str,
}

pub(super) struct Answer {
    /// The folder of each unit that was built.
    pub units: Vec<PathBuf>,
    /// rustc's errors. The crate itself need not compile, so they matter only if no unit was built.
    rustc_errors: String,
    _scratch: TempDir,
}

pub(super) fn ask(
    env: &Env,
    manifest: &Path,
    options: &ScriptOptions,
    question: &Question<'_>,
) -> Result<Answer> {
    if packages::name_in(manifest).is_none() {
        return Err(Error::new(Code::ConfigInvalid, "this manifest has no package")
            .at(&Origin::File(manifest.to_owned()))
            .help("in a workspace, run the command in a member's folder, or give its `--manifest-path`"));
    }
    let mut answer = run(env, manifest, options, &options.features, question)?;
    if answer.units.is_empty() && options.features.is_empty() {
        // The script may call fatbin only with a feature.
        let location: [OsString; 2] = ["--manifest-path".into(), manifest.into()];
        if let Some(feature) = packages::cuda_feature(env, &location) {
            answer = run(env, manifest, options, &[feature], question)?;
        }
    }
    if answer.units.is_empty() {
        let what = format!(
            "the build script did not run to its end, or built no unit that has `{}`",
            question.key
        );
        return Err(Error::new(Code::ConfigInvalid, what)
            .at(&Origin::File(manifest.to_owned()))
            .output(&answer.rustc_errors)
            .help(format!("add {}", question.example))
            .help("check that build.rs calls this release of fatbin, and pass `--features` if that call depends on a feature"));
    }
    Ok(answer)
}

/// One file of a unit's folder.
pub(super) fn read(unit: &Path, name: &str) -> Result<String> {
    files::read(&unit.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Cargo cannot run a build script alone, so this asks it to compile the crate too.
fn run(
    env: &Env,
    manifest: &Path,
    options: &ScriptOptions,
    features: &[String],
    question: &Question<'_>,
) -> Result<Answer> {
    let (scratch, variable) = (super::scratch()?, Request::variable_for(manifest));
    for marker in question.markers {
        files::write(&scratch.path().join(marker), &[])?;
    }
    let mut cargo = packages::cargo(env);
    cargo.args(["check", "--keep-going", "--message-format=json", "--manifest-path"]).arg(manifest);
    cargo.args(question.cargo_options);
    // In the root of a workspace, Cargo would otherwise take the default members.
    cargo.args(packages::name_in(manifest).map(|name| format!("--package={name}")));
    cargo.args(features.iter().map(|list| format!("--features={list}")));
    cargo.args(options.no_default_features.then_some("--no-default-features"));
    cargo.env(&variable, scratch.path());
    let (finished, refusal) = run_build(env, cargo, |line| !line.contains("could not compile"))?;
    let (mut has_answered, mut rustc_errors) = (false, String::new());
    for message in Message::parse_stream(finished.stdout.as_bytes()).flatten() {
        match message {
            Message::BuildScriptExecuted(script) => {
                has_answered |= script.env.iter().any(|(name, _)| *name == variable)
            }
            Message::CompilerMessage(rustc) if rustc.message.level == DiagnosticLevel::Error => {
                rustc_errors.extend(rustc.message.rendered)
            }
            _ => {}
        }
    }
    if let Ok(failure) = fs::read_to_string(scratch.path().join(Request::FAILURE)) {
        // Cargo has shown the error already, unless the script ignored it and went on.
        let unseen = if has_answered { failure } else { String::new() };
        return Err(Error::new(
            refusal.unwrap_or(Code::CompileFailed),
            "the build script failed, so nothing was written",
        )
        .output(&unseen)
        .help("correct what is reported above"));
    }
    let mut units = files::list(&scratch.path().join(Request::UNITS));
    // A script that failed in its own code may have left some units out.
    units.retain(|_| has_answered);
    units.sort();
    let (units, left_out): (Vec<_>, Vec<_>) =
        units.into_iter().partition(|dir| dir.join(question.proof).exists());
    if !units.is_empty() && !left_out.is_empty() {
        let names = left_out.iter().flat_map(|dir| dir.file_name());
        warn(&format!(
            "the build script switched off {}, which this run therefore leaves out; pass `--features` if that depends on a feature",
            listed(names.map(|name| format!("`{}`", name.display())), "and")
        ));
    }
    Ok(Answer { units, rustc_errors, _scratch: scratch })
}
