//! Build scripts run end to end, with a real nvcc.

#[path = "../support/mod.rs"]
mod support;

mod compression;
mod field_reports;
mod flags;
mod images;
mod jit_time;
mod launches;
mod limits;
mod machine;
mod modules;
mod opt_ins;
mod plan_command;
mod prebuild;
mod prebuilt;
mod prebuilt_downloads;
mod prebuilt_libraries;
mod probes;
mod read_back;
mod rebuilds;
mod sources;
