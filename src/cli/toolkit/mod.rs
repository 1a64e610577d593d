//! `cargo fatbin toolkit`.

mod choice;
mod install;
mod installer;
mod list;
mod staging;

use super::Outcome;
use crate::error::Result;
use crate::sys::Env;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show every CUDA toolkit in search order, and the one that builds use
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Install NVIDIA's compiler for this user, without root, and print the path of nvcc
    ///
    /// CUDA 13 and later come from NVIDIA's wheels, through pip or uv. CUDA 12 comes from
    /// conda-forge, through micromamba, mamba or conda. Among the toolkits installed this way, builds
    /// prefer the one that was asked for last.
    Install {
        /// A release such as 12.9, or a major version such as 12 [default: the newest that this
        /// machine's driver and GPUs can run, else 13.0]
        #[arg(value_name = "VERSION")]
        release: Option<String>,
        /// Also install these libraries, for the `link` key; libraries installed earlier are kept
        #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
        with: Vec<String>,
    },
}

/// The release that `toolkit install` gets when it is given none.
pub(super) fn default_release(env: &Env) -> Result<crate::arch::CudaVersion> {
    Ok(choice::VersionRequest::Any.resolve(&crate::gpu::Machine::detect(env)?))
}

pub(super) fn run(command: Command, env: &Env) -> Result<Outcome> {
    match command {
        Command::List { json } => list::run(env, json)?,
        Command::Install { release, with } => install::run(env, release.as_deref(), &with)?,
    }
    Ok(Outcome::Fine)
}
