//! What a build script calls.

mod builder;
mod plan;
mod unit;

pub use builder::Build;
pub use plan::Plan;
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
