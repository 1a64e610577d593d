//! Running Cargo, and learning what it linked.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

use cargo_metadata::{Artifact, CrateType, Message, PackageId};

use super::crates;
use super::options::CargoOptions;
use crate::cli::NOT_COVERED;
use crate::cli::output::tell;
use crate::cli::packages::{Packages, cargo};
use crate::error::{Code, Error, Result};
use crate::script::guard_switch;
use crate::sys::{Env, Finished, command_line};

/// What `cargo build` made.
#[derive(Default)]
pub(super) struct Products {
    /// Sorted by path.
    pub linked: Vec<Linked>,
    /// The build record of each script that used fatbin.
    pub records: Vec<(PackageId, PathBuf)>,
    /// The gaps in dependencies for which a plain `cargo build` fails.
    pub gaps: Vec<Error>,
    _refused: Refused,
}

/// An executable, a cdylib, a dylib or a staticlib.
pub(super) struct Linked {
    pub path: PathBuf,
    pub package: PackageId,
    pub manifest: PathBuf,
    pub is_test: bool,
}

/// The files that were linked only to be reported on. They are removed when this is dropped, so that
/// nobody ships a program that `cargo build` refuses.
#[derive(Default)]
struct Refused(Vec<PathBuf>);

impl Drop for Refused {
    fn drop(&mut self) {
        for file in &self.0 {
            // The report has said that the program is unfit, so a file that stays is no further error.
            let _ = std::fs::remove_file(file);
        }
    }
}

/// Runs `cargo build`. If a guard fails a program's link because of a coverage gap, the program is
/// linked again without that guard, so that there is a file to report on.
pub(super) fn build(env: &Env, options: &CargoOptions) -> Result<Products> {
    let (mut unguarded, mut gaps, mut refused) = (BTreeSet::new(), Vec::new(), Refused::default());
    loop {
        let mut command = cargo(env);
        command
            .args(["build", "--message-format=json-render-diagnostics"])
            .args(options.for_build());
        command.envs(unguarded.iter().map(|variable| (variable, "1")));
        let (finished, code) = run_build(env, command, |_| true)?;
        let (products, artifacts) = messages(&finished)?;
        for artifact in &artifacts {
            let mut own =
                products.records.iter().filter(|(package, _)| *package == artifact.package_id);
            if own.any(|(_, record)| unguarded.contains(&guard_switch(record))) {
                let libraries = artifact.filenames.iter().filter(|_| is_final_library(artifact));
                refused.0.extend(artifact.executable.iter().chain(libraries).map(PathBuf::from));
            }
        }
        if finished.status.success() {
            let linked = linked(env, options, artifacts)?;
            return Ok(Products { linked, gaps, _refused: refused, ..products });
        }
        // Records from a newer fatbin may be unreadable. That is ignored, since Cargo has shown the
        // linker's error.
        let mut refusal = crates::refusal(&products, &finished.stderr).unwrap_or_default();
        gaps.append(&mut refusal.gaps);
        if !refusal.conflicts.is_empty() || refusal.switches.is_subset(&unguarded) {
            let failed = Error::new(
                code.unwrap_or(Code::CompileFailed),
                "`cargo build` failed, so nothing was checked",
            )
            .help("correct what it reports above, or give the files to check as arguments");
            return Err(Error::all([gaps, refusal.conflicts].concat()).unwrap_or(failed));
        }
        tell("linking again without that check, to report on the program, which is then removed");
        unguarded.append(&mut refusal.switches);
    }
}

/// Parses Cargo's JSON messages into the build records and the compiled artifacts.
fn messages(finished: &Finished) -> Result<(Products, Vec<Artifact>)> {
    let (mut products, mut artifacts) = (Products::default(), Vec::new());
    let is_needed = |line: &str| {
        let reason = line.strip_prefix(r#"{"reason":""#).and_then(|rest| rest.split('"').next());
        matches!(reason, Some("compiler-artifact" | "build-script-executed"))
    };
    for message in Message::parse_stream(finished.stdout.as_bytes()).flatten() {
        match message {
            Message::BuildScriptExecuted(script) => {
                let records = script.env.into_iter().filter(|(name, _)| name == "FATBIN_RECORD");
                products.records.extend(records.map(|it| (script.package_id.clone(), it.1.into())));
            }
            Message::CompilerArtifact(artifact) => artifacts.push(artifact),
            Message::TextLine(line) if is_needed(&line) => {
                return Err(Error::new(
                    Code::CompileFailed,
                    "cannot read Cargo's list of what it built",
                )
                .output(&line)
                .help("update this command, or give the files to check as arguments"));
            }
            _ => {}
        }
    }
    products.records.sort();
    products.records.dedup();
    Ok((products, artifacts))
}

fn linked(env: &Env, options: &CargoOptions, artifacts: Vec<Artifact>) -> Result<Vec<Linked>> {
    let has_library = artifacts.iter().any(is_final_library);
    let selected = if has_library { selected_packages(env, options)? } else { String::new() };
    let mut linked = Vec::new();
    for artifact in &artifacts {
        let Artifact { target, profile, package_id, manifest_path, .. } = artifact;
        let folder = manifest_path.parent().map_or("", |folder| folder.as_str());
        // A dependency's cdylib or staticlib is left out: the user did not select it, and no
        // program loads it.
        if artifact.executable.is_some()
            || (is_final_library(artifact) && is_among(&package_id.repr, folder, &selected))
        {
            let is_test = profile.test || target.is_test() || target.is_bench();
            for path in final_files(artifact) {
                let (package, manifest) = (package_id.clone(), manifest_path.into());
                linked.push(Linked { path, package, manifest, is_test });
            }
        }
    }
    linked.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(linked)
}

/// Runs a Cargo command that builds. Also returns the code of a build script that refused for lack of coverage.
pub(in crate::cli) fn run_build(
    env: &Env,
    mut command: Command,
    is_shown: fn(&str) -> bool,
) -> Result<(Finished, Option<Code>)> {
    if io::stderr().is_terminal()
        && env.var("NO_COLOR").is_none()
        && env.var("CARGO_TERM_COLOR").is_none()
    {
        command.env("CARGO_TERM_COLOR", "always");
    }
    // Cargo's standard error is our pipe, so a build script cannot see that someone is watching.
    if env.var("FATBIN_PROGRESS").is_none() {
        command.env("FATBIN_PROGRESS", "1");
    }
    run_relaying(env, command, is_shown).map_err(|cause| {
        Error::new(Code::IoFailed, format!("cannot run `cargo`: {cause}"))
            .help("put Cargo on PATH; `verify` needs none for files that it is given, as in `verify target/debug/app`")
    })
}

/// Runs Cargo and relays its standard error. Also returns the error code of a build script that
/// failed for lack of coverage. That code decides the exit status, and Cargo's JSON does not
/// include it.
fn run_relaying(
    env: &Env,
    mut command: Command,
    is_shown: fn(&str) -> bool,
) -> io::Result<(Finished, Option<Code>)> {
    let (messages, writer) = io::pipe()?;
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(messages).split(b'\n').map_while(io::Result::ok) {
            let line = String::from_utf8_lossy(&line);
            if is_shown(&line) {
                tell(&line);
            }
            let _ = sender.send(line.into_owned());
        }
    });
    let mut finished = env.run(command.stderr(writer))?;
    drop(command);
    // A server that the build started, such as sccache's, may keep the pipe open for ever.
    let lines = Vec::from_iter(iter::from_fn(|| lines.recv_timeout(Duration::from_secs(1)).ok()));
    let refusal = lines.iter().find_map(|line| {
        NOT_COVERED.into_iter().find(|code| line.contains(&format!("error[{}]", code.name())))
    });
    finished.stderr = lines.join("\n");
    Ok((finished, refusal))
}

fn final_files(artifact: &Artifact) -> Vec<PathBuf> {
    if let Some(executable) = &artifact.executable {
        return vec![executable.into()];
    }
    let is_library = |extension| matches!(extension, Some("so" | "dll" | "dylib" | "a" | "lib"));
    let libraries = artifact.filenames.iter().filter(|file| is_library(file.extension()));
    libraries.map(PathBuf::from).collect()
}

fn is_final_library(artifact: &Artifact) -> bool {
    let is_final =
        |kind| matches!(kind, &(CrateType::CDyLib | CrateType::DyLib | CrateType::StaticLib));
    artifact.target.crate_types.iter().any(is_final)
}

/// The packages that the options select, one a line: `name v0.1.0 (its folder, if it is local)`.
fn selected_packages(env: &Env, options: &CargoOptions) -> Result<String> {
    let mut command = cargo(env);
    // Cargo would download the dev-dependencies, which fails offline after a build that needed none.
    command
        .args(["tree", "--depth=0", "--prefix=none", "--color=never", "--edges=no-dev"])
        .args(options.for_selection())
        .args(options.target().map(|triple| format!("--target={triple}")));
    let output = match env.run(&mut command) {
        Ok(finished) if finished.status.success() && !finished.stdout.trim().is_empty() => {
            return Ok(finished.stdout);
        }
        Ok(finished) => finished.stderr,
        Err(cause) => cause.to_string(),
    };
    Err(Error::new(
        Code::ConfigInvalid,
        "`cargo tree` did not list the packages that were built, so nothing was checked",
    )
    .output(&output)
    .command(&command_line(&command))
    .help("correct what it reports, or give the files to check as arguments"))
}

/// Whether the package with this id and folder is one of [`selected_packages`].
fn is_among(id: &str, folder: &str, selected: &str) -> bool {
    let folder = format!(" ({folder})");
    // An id ends in `#name@version`, or in `#version` if the URL ends in the name.
    let (url, own) = id.rsplit_once('#').unwrap_or_default();
    let in_url = url.split('?').next().and_then(|url| url.rsplit('/').next()).unwrap_or_default();
    let (name, version) = own.split_once('@').unwrap_or((in_url, own));
    let package = [name, &format!("v{version}")];
    selected.lines().any(|line| line.ends_with(&folder) || line.split(' ').take(2).eq(package))
}

/// `roots` and every package that can be linked into them.
pub(super) fn linked_into(
    env: &Env,
    options: &CargoOptions,
    roots: Vec<PackageId>,
) -> Result<HashSet<PackageId>> {
    let args = [options.for_metadata(), vec!["--all-features".into()]].concat();
    Ok(Packages::ask(env, &args)?.linked_into(roots))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selected_package_is_known_from_any_source() {
        for (id, line) in [
            ("path+file:///w/ops#0.1.0", "ops v0.1.0 (/w/ops)"),
            ("registry+https://example.org/index#ops@0.1.0", "ops v0.1.0"),
            (
                "git+https://example.org/ops?branch=a/b#0.1.0",
                "ops v0.1.0 (https://example.org/ops)",
            ),
            ("git+https://example.org/all#ops@0.1.0", "ops v0.1.0 (https://example.org/all)"),
        ] {
            assert!(is_among(id, "/w/ops", line), "{id}");
            assert!(!is_among(id, "/w/ops", "ops v0.1.01\nother v0.1.0 (/w)"), "{id}");
        }
    }
}
