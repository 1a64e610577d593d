//! What runs in a build script: the public API, the pipeline, and the directives for Cargo.

mod absent_files;
pub(crate) mod bindings;
mod builder;
mod cargo;
mod code;
mod context;
mod dependencies;
mod directives;
mod generate;
mod guards;
mod keys;
mod obtain;
mod output;
mod pipeline;
mod plan;
mod planner;
pub(crate) mod prebuilt;
mod progress;
pub(crate) mod request;
mod session;
#[cfg(all(test, unix))]
mod tests;
mod tools;
mod unit;
mod unit_sources;

pub use builder::{Build, Built};
pub(crate) use generate::module_name;
pub(crate) use guards::{APPLICATION_GUARD, guard_switch, required};
pub use plan::Plan;
pub(crate) use planner::Planner;
pub use unit::Unit;

/// Builds what `[package.metadata.cuda]` describes, or fails the build with the cause and the fix.
///
/// This is `Build::new().compile()`.
///
/// ```no_run
/// // In build.rs:
/// fatbin::build();
/// ```
pub fn build() {
    Build::new().compile();
}
