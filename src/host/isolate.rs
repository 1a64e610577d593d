//! Running our own code where its hanging or crashing cannot take this process along.

use std::io::{self, Write};
use std::time::Duration;

use super::Host;
use super::process::Stream;

/// Descriptors are handed out lowest first, and a build script has a few dozen at most.
#[cfg(unix)]
pub(super) const DESCRIPTORS: libc::c_int = 1024;

/// What isolated work wrote before it ended or was given up on.
#[derive(Debug)]
pub(crate) struct Isolated {
    pub text: String,
    pub timed_out: bool,
}

impl Host {
    /// Runs `work` in a forked child, which is gone afterwards. Other threads do not exist there,
    /// so `work` must not take a lock that one of them might hold; if it does, it times out.
    #[cfg(unix)]
    #[allow(unsafe_code)]
    pub fn isolate(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut dyn Write) + Send + 'static,
    ) -> io::Result<Isolated> {
        use std::os::fd::AsRawFd;
        use std::panic::{AssertUnwindSafe, catch_unwind};

        let (reader, mut writer) = io::pipe()?;
        let nowhere = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        // SAFETY: the child never returns into the caller's code, and shares no memory with it.
        // The C libraries of Linux and macOS keep their allocator usable after a fork.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if child == 0 {
            cut_loose(nowhere.as_raw_fd(), writer.as_raw_fd(), limit);
            let _ = catch_unwind(AssertUnwindSafe(|| work(&mut writer)));
            // SAFETY: ends the child without running exit handlers, which are the parent's.
            unsafe { libc::_exit(0) };
        }
        drop(writer);
        let isolated = listen(reader, limit);
        // SAFETY: `kill` touches no memory, and the child has not been reaped, so the number is its.
        unsafe { libc::kill(child, libc::SIGKILL) };
        // SAFETY: a null pointer asks for no status.
        super::process::reap(move || unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) });
        Ok(isolated)
    }

    /// Without `fork`, a thread that can be left behind guards against a hang but not a crash.
    #[cfg(not(unix))]
    pub fn isolate(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut dyn Write) + Send + 'static,
    ) -> io::Result<Isolated> {
        let (reader, mut writer) = io::pipe()?;
        std::thread::Builder::new().spawn(move || work(&mut writer))?;
        Ok(listen(reader, limit))
    }
}

fn listen(reader: io::PipeReader, limit: Duration) -> Isolated {
    let stream = Stream::drain(Some(reader));
    let timed_out = !stream.ends_within(limit);
    Isolated { text: String::from_utf8_lossy(&stream.take()).into_owned(), timed_out }
}

/// Leaves a forked child nothing of its parent's but `keep`. Cargo would take what it printed for
/// directives, and would wait for as long as it held a pipe open.
#[cfg(unix)]
#[allow(unsafe_code)]
fn cut_loose(nowhere: libc::c_int, keep: libc::c_int, limit: Duration) {
    let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: plain system calls. The owners of the closed descriptors are never used or dropped in
    // this process, which ends in `_exit`.
    unsafe {
        for standard in 0..3 {
            libc::dup2(nowhere, standard);
        }
        for other in (3..DESCRIPTORS).filter(|other| *other != keep) {
            libc::close(other);
        }
        libc::setrlimit(libc::RLIMIT_CORE, &no_core_file);
        // Ends the child even if the parent is killed first.
        libc::alarm(u32::try_from(limit.as_secs() + 2).unwrap_or(u32::MAX));
    }
}
