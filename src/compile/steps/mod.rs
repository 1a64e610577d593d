//! nvcc's own steps for one source: what `--dryrun` prints, as a graph that we run.
//!
//! One nvcc call for each arch would be simpler, and wrong: CUB and Thrust put the whole list of
//! archs into their symbols.

mod execute;
mod graph;
mod progress;
mod split;

pub(super) use execute::{JobSteps, Ran};
pub(super) use graph::{Graph, Tool, dry_run};
pub(super) use progress::Progress;
pub(super) use split::MOST_THREADS;
