//! The reader against real images, and against host files that are built around them.

mod driver_truth;

use std::fs;
use std::path::{Path, PathBuf};

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

/// One of the files that were loaded on a real GPU.
fn image(name: &str) -> Vec<u8> {
    fs::read(data("driver-truth/images").join(name)).unwrap()
}
