//! What runs in a build script: the public API, the pipeline, and all that is said to Cargo.

mod builder;
mod cargo;
mod directives;
mod generate;
mod outputs;
mod pipeline;
mod placeholders;
mod plan;
mod planner;
mod tools;
mod unit;
mod unit_build;

pub use builder::Build;
pub use plan::Plan;
#[cfg(feature = "cli")]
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
