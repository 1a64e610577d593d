//! Compiling a small kernel, which is the only proof that a toolkit accepts the host compiler.

use std::ffi::OsStr;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::arch::Platform;
use crate::compile::is_glibc_clash;
use crate::error::{Error, Result};
use crate::sys::{Env, files};
use crate::toolkit::{HostCompiler, Toolkit};

const PATIENCE: Duration = Duration::from_secs(60);
const SOURCE: &str = "__global__ void trial(float *x) { *x = sqrtf(*x); }\n";

#[derive(Serialize)]
pub(super) struct Trial {
    name: String,
    version: Option<String>,
    /// Why the toolkit in use cannot compile with this host compiler, and the fix.
    pub problem: Option<String>,
}

pub(super) fn run(env: &Env, toolkit: &Toolkit) -> Result<Trial> {
    let scratch = super::scratch()?;
    files::write(&scratch.path().join("trial.cu"), SOURCE.as_bytes())?;

    // The host compiler is chosen exactly as in a build.
    let chosen = match HostCompiler::choose(env, &Platform::from_here(None), &[]) {
        Ok(chosen) => chosen,
        Err(error) => {
            let problem = Some(error.into_warning());
            return Ok(Trial { name: "none".to_owned(), version: None, problem });
        }
    };
    let name = chosen.program().unwrap_or(OsStr::new("gcc"));
    let banner = env.run_within(chosen.command(env, name).arg("--version"), PATIENCE);
    // cl.exe has no `--version`, but prints its version at the start of its standard error.
    let banner = banner.ok().map(|it| if cfg!(windows) { it.stderr } else { it.text() });
    let version = banner.and_then(|text| text.lines().next().map(str::to_owned));

    let mut nvcc = chosen.command(env, &toolkit.nvcc);
    nvcc.args(&chosen.args).current_dir(scratch.path()).args(["-c", "trial.cu"]);
    let complaint = match env.run_within(&mut nvcc, PATIENCE) {
        Ok(finished) if finished.status.success() => None,
        Ok(finished) => Some(finished.text()),
        Err(cause) => Some(cause.to_string()),
    };
    let problem = complaint.map(|text| {
        let telling = text.lines().find(|line| line.contains("error") || line.contains("fatal"));
        let line = telling.or(text.lines().next()).unwrap_or("no message").trim();
        let fix = if is_glibc_clash(&text) {
            "its headers clash with this glibc, so install a newer toolkit"
        } else {
            "set NVCC_CCBIN to a C++ compiler that it supports, or use another toolkit"
        };
        format!("nvcc {} cannot compile a kernel ({line}); {fix}", toolkit.release())
    });
    // A build first asks nvcc for its layout, which can fail too.
    let problem =
        problem.or_else(|| toolkit.layout(env, &chosen, &[]).err().map(Error::into_warning));
    Ok(Trial { name: name.to_string_lossy().into_owned(), version, problem })
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.problem.is_some() { "fails" } else { "works" };
        write!(f, "{}: {state} with that nvcc", self.version.as_ref().unwrap_or(&self.name))
    }
}
