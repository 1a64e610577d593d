//! Child processes that cannot outlive this one.
//!
//! A process that is killed cannot clean up, and the kernel's notice of a parent's death reaches
//! only direct children, not the cc1plus under a gcc. So children run in the process group of a
//! small forked guard, which kills that group when this process ends in any way.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

/// The guard closes the file descriptors below this number. They are handed out lowest first, and a
/// build script has a few dozen at most.
const DESCRIPTORS: libc::c_int = 1024;

/// Dropping it kills every process in its group.
#[derive(Debug)]
pub(crate) struct Guard {
    pub group: libc::pid_t,
    /// A pipe to the guard, to which nothing is written. It closes when this process ends.
    lifeline: PipeWriter,
    is_stopped: AtomicBool,
}

#[allow(unsafe_code)]
impl Guard {
    /// Forks the guard. With `follows_cargo`, the group is also killed when Cargo, which reads this
    /// process's standard output, ends. Otherwise a script whose Cargo was killed would go on
    /// writing to a folder that the next Cargo is using.
    pub fn start(follows_cargo: bool) -> io::Result<Guard> {
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child makes only async-signal-safe system calls, and never returns.
        let group = unsafe { libc::fork() };
        match group {
            ..0 => return Err(io::Error::last_os_error()),
            0 => wait_and_kill(watched.as_raw_fd(), lifeline.as_raw_fd(), follows_cargo),
            // SAFETY: touches no memory. Both sides do this, so the group exists whichever runs first.
            _ => unsafe { libc::setpgid(group, group) },
        };
        Ok(Guard { group, lifeline, is_stopped: AtomicBool::new(false) })
    }

    /// Starts a command in the group, with no controlling terminal. Fails if the group has already
    /// been killed or stopped, since nothing would end the new process.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        self.check()?;
        leave_terminal(command);
        let mut child = command.process_group(self.group).spawn()?;
        if let Err(interrupted) = self.check() {
            let is_stopped = self.is_stopped.load(Ordering::SeqCst);
            self.signal(if is_stopped { libc::SIGTERM } else { libc::SIGKILL });
            child.wait()?;
            return Err(interrupted);
        }
        Ok(child)
    }

    /// Fails if the group has been killed or stopped, or is about to be.
    ///
    /// The guard closes its end of the lifeline before it kills, and [`Guard::stop`] sets its flag
    /// first. So this notices every child that was killed, or that joined the group too late to be.
    pub fn check(&self) -> io::Result<()> {
        let mut lifeline = hang_up_of(self.lifeline.as_raw_fd());
        // SAFETY: the pointer is to one `pollfd`, as the count says.
        if self.is_stopped.load(Ordering::SeqCst) || unsafe { libc::poll(&mut lifeline, 1, 0) } > 0
        {
            return Err(io::Error::other("the build was interrupted"));
        }
        Ok(())
    }

    /// Ends the commands in the group with SIGTERM, so that they can remove their temporary files. The
    /// guard itself stays, for any command that goes on.
    pub fn stop(&self) {
        if !self.is_stopped.swap(true, Ordering::SeqCst) {
            self.signal(libc::SIGTERM);
        }
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the guard has not been reaped, so its id cannot belong to another process.
        unsafe { libc::kill(-self.group, signal) };
    }
}

impl Drop for Guard {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        // SAFETY: a null pointer asks for no status.
        unsafe { libc::waitpid(self.group, std::ptr::null_mut(), 0) };
    }
}

/// Detaches a command from the terminal. The guard's group runs in the background, so a prompt on
/// /dev/tty, such as ssh's, would stop the whole group, including the guard. Without a terminal the
/// prompt fails at once. `setsid` would also detach the child, but would take it out of the group.
#[allow(unsafe_code)]
fn leave_terminal(command: &mut Command) {
    let Ok(terminal) = File::open("/dev/tty") else { return };
    // SAFETY: the forked child makes one system call, on a descriptor that the closure owns. The child
    // leads no session, so the call affects no other process.
    unsafe {
        command.pre_exec(move || {
            libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _);
            Ok(())
        });
    }
}

/// `poll` always reports that the other end of a pipe has closed, so no event need be asked for.
fn hang_up_of(fd: libc::c_int) -> libc::pollfd {
    libc::pollfd { fd, events: 0, revents: 0 }
}

/// Closes every descriptor after standard output, except `keep`.
///
/// # Safety
///
/// Only for a forked child that ends in `_exit`, and so never uses or drops their owners.
#[allow(unsafe_code)]
pub(crate) unsafe fn close_all_but(keep: Option<libc::c_int>) {
    for other in (libc::STDERR_FILENO..DESCRIPTORS).filter(|other| Some(*other) != keep) {
        // SAFETY: the caller guarantees that no owner of a descriptor is used again.
        unsafe { libc::close(other) };
    }
}

#[allow(unsafe_code)]
fn wait_and_kill(watched: libc::c_int, lifeline: libc::c_int, follows_cargo: bool) -> ! {
    let mut ends = [hang_up_of(libc::STDIN_FILENO), hang_up_of(libc::STDOUT_FILENO)];
    // SAFETY: plain system calls in a forked child, which sends the signal only once it leads a
    // group of its own.
    unsafe {
        if libc::setpgid(0, 0) == 0 {
            libc::signal(libc::SIGTERM, libc::SIG_IGN);
            libc::close(lifeline);
            libc::dup2(watched, libc::STDIN_FILENO);
            close_all_but(None);
            while libc::poll(ends.as_mut_ptr(), if follows_cargo { 2 } else { 1 }, -1) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
            libc::close(libc::STDIN_FILENO);
            libc::kill(0, libc::SIGKILL);
        }
        libc::_exit(0)
    }
}
