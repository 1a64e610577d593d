//! nvcc's own steps for one source: what `--dryrun` prints, as a graph that we run.
//!
//! One nvcc call for each arch would be simpler, and wrong: CUB and Thrust put the whole list of
//! archs into their symbols.

mod dry_run;
mod execute;
mod graph;
mod shell;

pub(super) use dry_run::DryRun;
pub(super) use execute::{Ran, Workshop};
pub(super) use graph::{Graph, Tool};

/// Runs every parser of a compiler's output on `text`, and says whether it is a list of steps.
#[cfg(all(feature = "cli", any(fuzzing, test)))]
pub(crate) fn parse_compiler_output(text: &str) -> bool {
    super::inputs::rule::from_nvcc(text);
    super::inputs::rule::from_host_compiler(text);
    Graph::of(&DryRun::parse(text)).is_ok()
}
