//! Giving idle cores to ptxas, with `--split-compile`.
//!
//! The machine code does not depend on the number of threads, but the cubin's toolkit note quotes it.
//! So large PTX always gets the option, and the number in the note is set back to 1.

use memchr::memmem;

use super::graph::{Step, Tool};
use crate::arch::CudaVersion;

/// The number has one digit, so that it can be overwritten in the note. More threads gain little.
pub(in crate::compile) const MOST_THREADS: usize = 8;
/// ptxas assembles smaller PTX in a few tenths of a second, so threads would not help.
const SMALLEST_PTX: u64 = 200 << 10;
const FIRST_RELEASE: CudaVersion = CudaVersion::new(12, 9);

pub(super) fn applies(step: &Step, input_size: u64, release: CudaVersion) -> bool {
    let is_users = step.args.iter().any(|arg| arg.contains("-split-compile"));
    step.tool == Tool::Ptxas
        && input_size >= SMALLEST_PTX
        && release >= FIRST_RELEASE
        && !is_users
        && !step.has_arg("-g")
}

pub(super) fn option(threads: usize) -> String {
    format!("--split-compile={threads}")
}

/// Rewrites the number of threads in a cubin's note to 1, so that the cubin is the same for any
/// number.
pub(super) fn as_from_one_thread(mut cubin: Vec<u8>, threads: usize) -> Vec<u8> {
    let quoted = format!(" -split-compile {threads} ");
    if let Some(at) = memmem::find(&cubin, quoted.as_bytes()) {
        cubin[at + quoted.len() - 2] = b'1';
    }
    cubin
}
