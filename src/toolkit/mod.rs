//! Finding nvcc and its host compiler, asking nvcc what it can do, and running both.

mod compiler;
mod dry_run;
pub(crate) mod flags;
mod host_compiler;
mod layout;
pub(crate) mod msvc;
mod nvcc;
pub(crate) mod parse;
mod products;
mod refusal;
mod requirement;
mod search;
pub(crate) mod shell;
mod store;
mod target;
#[cfg(all(test, unix))]
mod tests;
mod typedefs;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use compiler::{COMPILER_VARIABLES, Compiler};
pub(crate) use dry_run::DryRun;
pub(crate) use host_compiler::{HostCompiler, quiet_cc, tool_variables, watch_tool_variables};
pub(crate) use layout::Layout;
pub(crate) use products::{DRIVER, NAMESAKES, PRODUCTS, Product, Wheel};
pub(crate) use requirement::Requirement;
pub(crate) use search::nvcc_under;
pub(crate) use store::{DEFAULT_RELEASE, INSTALLABLE, Store};
pub(crate) use target::check_target;
pub(crate) use typedefs::DriverTypedefs;

use crate::arch::{Arch, CudaVersion};
use crate::error::{Error, Result, Sourced};
use crate::sys::Env;

/// A working nvcc.
#[derive(Clone, Debug)]
pub(crate) struct Toolkit {
    /// The absolute path of nvcc. Symlinks are resolved, because nvcc cannot find its own headers
    /// when it is run through one.
    pub nvcc: PathBuf,
    /// The version that nvcc prints. The third number is a build number, as in 12.4.131.
    pub version: semver::Version,
    pub found: Found,
    /// Everything that it compiles for, `a` and `f` targets included.
    pub targets: BTreeSet<Arch>,
}

/// How the search came upon a toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Variable(&'static str),
    Path,
    Conda,
    Pip,
    UsualFolder,
    Installed,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Found::Variable(name) => write!(f, "from {name}"),
            Found::Path => f.write_str("on PATH"),
            Found::Conda => f.write_str("in the active conda environment"),
            Found::Pip => f.write_str("among Python's packages"),
            Found::UsualFolder => f.write_str("in a usual folder"),
            Found::Installed => f.write_str("installed by `cargo fatbin toolkit install`"),
        }
    }
}

/// A candidate of the search that is not a working toolkit.
#[derive(Clone, Debug)]
pub(crate) struct Broken {
    /// The nvcc that does not work, or the value of a variable that leads to none.
    pub path: PathBuf,
    pub found: Found,
    pub error: Error,
}

/// The working and the broken toolkits that a search found, each in search order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Toolkits {
    pub toolkits: Vec<Toolkit>,
    pub broken: Vec<Broken>,
}

impl Toolkits {
    /// The toolkit that [`Toolkit::find`] picks without a requirement. `None` if there is no
    /// toolkit, or if the first variable that is set has a wrong value.
    pub fn default_choice(&self) -> Option<&Toolkit> {
        let first = self.toolkits.first()?;
        let decisive = search::VARIABLES
            .into_iter()
            .map(Found::Variable)
            .take_while(|variable| *variable != first.found)
            .any(|variable| self.broken.iter().any(|broken| broken.found == variable));
        (!decisive).then_some(first)
    }

    pub fn is_default(&self, toolkit: &Toolkit) -> bool {
        self.default_choice().is_some_and(|chosen| chosen.nvcc == toolkit.nvcc)
    }
}

impl Toolkit {
    /// The first toolkit in search order that meets `requirement`. If a variable such as NVCC is
    /// set, it decides: when its toolkit is broken or does not meet the requirement, no other is
    /// tried.
    pub fn find(env: &Env, requirement: Option<&Sourced<Requirement>>) -> Result<Toolkit> {
        let fits =
            |toolkit: &Toolkit| requirement.is_none_or(|r| r.value.matches(&toolkit.version));
        let mut passed = Toolkits::default();
        for outcome in search(env, |_| true) {
            match (outcome, requirement) {
                (Ok(toolkit), _) if fits(&toolkit) => return Ok(toolkit),
                (Ok(toolkit @ Toolkit { found: Found::Variable(name), .. }), Some(requirement)) => {
                    return Err(refusal::variable_unfit(env, name, &toolkit, requirement));
                }
                (Ok(toolkit), _) => passed.toolkits.push(toolkit),
                (Err(Broken { found: Found::Variable(_), error, .. }), _) => return Err(error),
                (Err(broken), _) => passed.broken.push(broken),
            }
        }
        Err(refusal::nothing_fits(env, &passed, requirement))
    }

    /// Every toolkit of this machine, each once.
    pub fn all(env: &Env) -> Toolkits {
        Self::all_where(env, |_| true)
    }

    /// Like [`Toolkit::all`], but skips each nvcc whose path `may_run` rejects.
    pub fn all_where(env: &Env, may_run: impl Fn(&Path) -> bool) -> Toolkits {
        let mut survey = Toolkits::default();
        for outcome in search(env, may_run) {
            match outcome {
                Ok(toolkit) => survey.toolkits.push(toolkit),
                Err(broken) => survey.broken.push(broken),
            }
        }
        survey
    }

    pub fn release(&self) -> CudaVersion {
        release_of(&self.version)
    }

    /// For messages: "nvcc 12.4.131 (`/usr/local/cuda/bin/nvcc`, on PATH)".
    pub fn describe(&self) -> String {
        format!("nvcc {} (`{}`, {})", self.version, self.nvcc.display(), self.found)
    }
}

/// 12.4.131 gives 12.4.
pub(crate) fn release_of(version: &semver::Version) -> CudaVersion {
    let part = |number| u32::try_from(number).unwrap_or(u32::MAX);
    CudaVersion::new(part(version.major), part(version.minor))
}

/// Tries the candidates lazily, so that a search runs and watches nothing that comes after its
/// answer.
fn search(
    env: &Env,
    may_run: impl Fn(&Path) -> bool,
) -> impl Iterator<Item = Result<Toolkit, Broken>> {
    let mut seen = BTreeSet::new();
    search::candidates(env).filter_map(move |candidate| {
        let (path, found) = match candidate {
            Ok(candidate) => candidate,
            Err(broken) => return Some(Err(broken)),
        };
        // Watch the rejected candidates too, since an upgrade in place can make one of them the
        // answer.
        nvcc::watch(env, &path);
        (may_run(&path) && seen.insert(nvcc::resolve(&path)))
            .then(|| Toolkit::at(env, &path, found).map_err(|error| Broken { path, found, error }))
    })
}
