//! Compilers that cannot outlive the build.
//!
//! A process that is killed cannot clean up, and the kernel's notice of a parent's death reaches
//! only its own children, not the cc1plus under a gcc. So compilers run in the process group of a
//! small forked guard, which kills that group when this process ends in any way, or Cargo does.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

#[derive(Debug)]
pub(super) struct Guard {
    leader: libc::pid_t,
    /// Nothing is written to it. The guard waits for it to close.
    lifeline: PipeWriter,
}

#[allow(unsafe_code)]
impl Guard {
    pub fn start() -> io::Result<Guard> {
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child makes only system calls that are safe after a fork, and never returns.
        let leader = unsafe { libc::fork() };
        match leader {
            ..0 => return Err(io::Error::last_os_error()),
            0 => stand_guard(watched.as_raw_fd(), lifeline.as_raw_fd()),
            // SAFETY: touches no memory. Both sides do this, so the group exists whichever runs first.
            _ => unsafe { libc::setpgid(leader, leader) },
        };
        Ok(Guard { leader, lifeline })
    }

    /// Fails if the guard has done its work, since nothing would end a process that started now.
    pub fn adopt(&self, command: &mut Command) -> io::Result<()> {
        let mut lifeline = hang_up_of(self.lifeline.as_raw_fd());
        // SAFETY: the pointer is to one `pollfd`, as the count says.
        if unsafe { libc::poll(&mut lifeline, 1, 0) } > 0 {
            return Err(io::Error::other("the build was interrupted"));
        }
        command.process_group(self.leader);
        Ok(())
    }
}

impl Drop for Guard {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // SAFETY: the leader has not been reaped, so the number cannot belong to anyone else. A null
        // pointer asks for no status.
        unsafe {
            libc::kill(-self.leader, libc::SIGKILL);
            libc::waitpid(self.leader, std::ptr::null_mut(), 0);
        }
    }
}

/// `poll` always reports that the other end of a pipe has closed, so no event need be asked for.
fn hang_up_of(fd: libc::c_int) -> libc::pollfd {
    libc::pollfd { fd, events: 0, revents: 0 }
}

#[allow(unsafe_code)]
fn stand_guard(watched: libc::c_int, lifeline: libc::c_int) -> ! {
    // Standard output is Cargo's pipe. A script whose Cargo was killed would otherwise go on writing
    // to a folder that the next Cargo has taken over.
    let mut ends = [hang_up_of(libc::STDIN_FILENO), hang_up_of(libc::STDOUT_FILENO)];
    // SAFETY: plain system calls. The owners of the closed descriptors are never used or dropped in
    // this process, and the signal is sent only once it leads a group of its own.
    unsafe {
        if libc::setpgid(0, 0) == 0 {
            libc::close(lifeline);
            libc::dup2(watched, libc::STDIN_FILENO);
            for other in libc::STDERR_FILENO..super::isolate::DESCRIPTORS {
                libc::close(other);
            }
            while libc::poll(ends.as_mut_ptr(), 2, -1) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
            libc::kill(0, libc::SIGKILL);
        }
        libc::_exit(0)
    }
}
