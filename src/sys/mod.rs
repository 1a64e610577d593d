//! The operating system: environment variables, processes, files and threads.

mod env;
pub(crate) mod files;
#[cfg(unix)]
mod guard;
pub(crate) mod memory;
pub(crate) mod parent;
mod pool;
mod process;
#[cfg(all(test, unix))]
pub(crate) mod sandbox;
pub(crate) mod windows;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use env::{Env, find_program, is_off};
pub(crate) use files::real_path;
#[cfg(unix)]
pub(crate) use guard::{Guard, close_all_but};
pub(crate) use pool::{Pool, Task, Work};
#[cfg(unix)]
pub(crate) use process::reap;
pub(crate) use process::{Finished, ProcessGroup, Stream, command_line, doubled_before_quotes};

/// Locks a mutex even if it is poisoned. The panic that poisoned it ends the build, so half-updated
/// data cannot reach the output.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
