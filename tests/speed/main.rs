//! The scheduler and the cache, with a real nvcc: the same code as plain nvcc's, and never old code.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod changes;
mod equivalence;
mod errors;
mod headers;
mod interruption;
mod lab;
mod launcher;
mod limits;
mod reproducibility;
mod savings;
mod scheduling;
mod shipped;
mod user_cache;
