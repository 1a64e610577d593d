//! Progress reports for a long build. Cargo shows a script's output only with `-vv`, so in a
//! terminal the reports go straight to Cargo's own standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Printable;
use crate::sys::parent;

const THEN_EVERY: Duration = Duration::from_secs(15);

/// Runs `work`, and reports its `status` meanwhile, from `first_after` on. `wanted` is FATBIN_PROGRESS.
pub(super) fn during<T>(
    package: &str,
    wanted: Option<bool>,
    first_after: Duration,
    status: &(dyn Fn() -> String + Sync),
    work: impl FnOnce() -> T,
) -> T {
    if wanted == Some(false) {
        return work();
    }
    let (start, (working, ended)) = (Instant::now(), mpsc::channel::<()>());
    let report = move || {
        let mut wait = first_after;
        while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let seconds = start.elapsed().as_secs();
            let line = format!("{package}: {} ({}:{:02})", status(), seconds / 60, seconds % 60);
            show(&format!("{:>12} {}\n", "CUDA", Printable(&line)), wanted == Some(true));
            wait = first_after.min(THEN_EVERY);
        }
    };
    thread::scope(|scope| {
        let _ = thread::Builder::new().spawn_scoped(scope, report);
        let _working = working;
        work()
    })
}

fn show(line: &str, even_in_a_pipe: bool) {
    let is_quiet = parent::arguments().iter().any(|arg| arg == "-q" || arg == "--quiet");
    // Ignore a failed write, since the build does not depend on anyone reading this.
    let _ = match parent::stderr().filter(|_| !is_quiet) {
        // This erases Cargo's progress bar, which it draws again below.
        Some(mut cargo) if cargo.is_terminal() => {
            cargo.write_all(format!("\r\x1b[K{line}").as_bytes())
        }
        Some(mut cargo) if even_in_a_pipe => cargo.write_all(line.as_bytes()),
        _ => io::stderr().write_all(line.as_bytes()),
    };
}
