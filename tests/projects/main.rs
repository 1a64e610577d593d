//! What real projects need: units, the builder, other build tools, workspaces, other platforms, `init`.
#![allow(clippy::disallowed_methods)]

#[path = "../support/mod.rs"]
mod support;

mod bindings;
mod builder;
mod candle;
mod cross;
mod init;
mod other_tools;
mod units;
mod workspaces;
