//! Asking the driver library from a child process. A broken driver can hang or crash in `cuInit`,
//! and a build must outlive that.
//!
//! The child writes a line as soon as it knows something, so what came before a hang is kept.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use super::library::{Driver, DriverError};
use super::smi::{REPAIR, SKIP};
use super::{Gpu, Machine};
use crate::arch::{Capability, CudaVersion};
use crate::sys::Stream;

/// Asks the first of these driver libraries that loads, and returns `None` if none does. The driver
/// is initialised even if only its version is wanted, because only `cuInit` tells a stub from a
/// real driver.
pub(super) fn ask(names: Vec<OsString>, limit: Duration) -> Option<Machine> {
    let (report, timed_out) = match collect_report(names, limit) {
        Ok(report) => report,
        Err(cause) => {
            let problem = format!("cannot start a process to ask the driver: {cause}; try again");
            return Some(Machine::default().unsure(problem));
        }
    };
    if report.starts_with("absent") {
        return None;
    }
    let mut machine = report.lines().fold(Machine::default(), read_line);
    if report.ends_with("done\n") {
        return Some(machine);
    }
    let fate = if timed_out {
        format!("gave no answer within {:.0} s", limit.as_secs_f32())
    } else {
        machine.start_failure = Some(format!("the CUDA driver library crashes; {REPAIR}"));
        "crashed".to_owned()
    };
    Some(machine.unsure(format!("the CUDA driver library {fate}; {REPAIR}, or {SKIP}")))
}

/// What [`write_report`] wrote within `limit`, and whether it was still running then.
fn collect_report(names: Vec<OsString>, limit: Duration) -> io::Result<(String, bool)> {
    let (reader, writer) = io::pipe()?;
    #[cfg(unix)]
    let _child = Child::fork(&names, writer)?;
    // Windows has no `fork`. A thread that can be abandoned protects against a hang, but not a
    // crash.
    #[cfg(not(unix))]
    std::thread::Builder::new().spawn(move || write_report(&names, &mut { writer }))?;
    let stream = Stream::drain(Some(reader))?;
    let timed_out = !stream.ends_within(limit);
    Ok((String::from_utf8_lossy(&stream.take()).into_owned(), timed_out))
}

/// The forked process that runs [`write_report`]. It is killed when this is dropped, or by its guard
/// when this process ends in any way.
#[cfg(unix)]
struct Child {
    id: libc::pid_t,
    _guard: crate::sys::Guard,
}

#[cfg(unix)]
#[allow(unsafe_code)]
impl Child {
    fn fork(names: &[OsString], mut report: io::PipeWriter) -> io::Result<Child> {
        use std::os::fd::AsRawFd;

        let guard = crate::sys::Guard::start(false)?;
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        // SAFETY: this process may have other threads, and a lock that one holds stays held in the
        // child. The child runs `write_report` and nothing else, which takes no lock of std's or of
        // ours. It needs only the allocator and `dlopen`, whose locks glibc and musl reset after a
        // fork. Whatever the driver then does is confined to the child: it shares no memory with
        // this process, never returns to the caller, and a hang or a crash is reported as such.
        let id = unsafe { libc::fork() };
        match id {
            ..0 => return Err(io::Error::last_os_error()),
            1.. => return Ok(Child { id, _guard: guard }),
            0 => {}
        }
        // SAFETY: plain system calls, in a forked child that ends in `_exit`. Cargo would take what
        // the driver prints for directives, and would wait while the child held one of its pipes.
        unsafe {
            libc::setpgid(0, guard.group);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO);
            libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO);
            crate::sys::close_all_but(Some(report.as_raw_fd()));
            libc::dup2(libc::STDOUT_FILENO, libc::STDERR_FILENO);
        }
        // A failed write means that the parent has stopped listening.
        let _ = std::panic::catch_unwind(move || write_report(names, &mut report));
        // SAFETY: ends the child without running exit handlers, which are the parent's.
        unsafe { libc::_exit(0) }
    }
}

#[cfg(unix)]
impl Drop for Child {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        let id = self.id;
        // SAFETY: `kill` touches no memory, and the id is still the child's, which has not been
        // reaped.
        unsafe { libc::kill(id, libc::SIGKILL) };
        // SAFETY: a null pointer asks for no status.
        crate::sys::reap(move || unsafe { libc::waitpid(id, std::ptr::null_mut(), 0) });
    }
}

fn write_report(names: &[OsString], out: &mut dyn Write) -> io::Result<()> {
    let Some(driver) = Driver::load(names) else { return writeln!(out, "absent") };
    let version = driver.version();
    if let Ok(version) = version {
        writeln!(out, "driver {version}")?;
    }
    let gpus = version.and_then(|_| driver.gpus());
    match &gpus {
        Ok(_) if driver.lacks_jit_compiler() => writeln!(out, "no-jit")?,
        Err(error) if *error != DriverError::NO_DEVICE => writeln!(out, "no-start {}", error.0)?,
        _ => {}
    }
    for gpu in gpus.unwrap_or_else(|fault| vec![Err(fault)]) {
        match gpu {
            Ok(gpu) => writeln!(out, "gpu {} {}", gpu.capability, gpu.name.unwrap_or_default())?,
            Err(DriverError(number)) => writeln!(out, "fault {number}")?,
        }
    }
    writeln!(out, "done")
}

fn read_line(mut machine: Machine, line: &str) -> Machine {
    let mut words = line.splitn(3, ' ');
    match (words.next(), words.next().unwrap_or_default()) {
        (Some("driver"), version) => machine.driver = CudaVersion::parse(version).ok(),
        (Some("no-jit"), _) => machine.jit.lacks_compiler = true,
        (Some("no-start"), number) => {
            machine.start_failure = number.parse().ok().map(|it| DriverError(it).to_string())
        }
        (Some("gpu"), capability) => {
            let name = words.next().filter(|name| !name.is_empty()).map(str::to_owned);
            let gpu =
                Capability::from_dotted(capability).map(|capability| Gpu { capability, name });
            machine.gpus.extend(gpu);
        }
        (Some("fault"), number) => {
            let Ok(fault) = number.parse().map(DriverError) else { return machine };
            if fault == DriverError::STUB {
                // A stub may give its toolkit's version, which says nothing about any driver.
                machine.driver = None;
            }
            machine.gpus_unknown |= !matches!(fault, DriverError::STUB | DriverError::NO_DEVICE);
            machine.problems.push(fault.to_string());
        }
        _ => {}
    }
    machine
}
