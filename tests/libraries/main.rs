//! What a published CUDA crate needs, and what those who depend on it do.
#![allow(clippy::disallowed_methods)]

#[path = "../support/mod.rs"]
mod support;

mod applications;
mod builder;
mod daily_work;
mod device_code;
mod downloads;
mod headers;
mod link;
mod native;
mod ports;
mod secrets;
mod units;
mod variables;

/// A module with one small kernel, which is the cheapest thing to build.
const MODULE: &str = "modules.ops.sources = 'cuda/k.cu'";

/// The build record that [`support::Project::script`] left.
fn record(project: &support::Project) -> String {
    std::fs::read_to_string(project.out_dir.join("fatbin.record")).unwrap()
}
