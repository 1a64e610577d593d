//! Running a child to its end, or to a deadline.

use std::io::{self, Read};
use std::path::is_separator;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::windows::decode;
use super::{Env, lock};

/// The exit status and the output of a child process.
#[derive(Debug)]
pub(crate) struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    fn new(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        Finished { status, stdout: decode(stdout), stderr: decode(stderr) }
    }

    /// Both streams. Tools differ in where they put their errors.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// A probe's answer is a few lines. The cap only stops one that prints without end.
const PROBE_OUTPUT_LIMIT: u64 = 4 << 20;

/// Commands that cannot use the terminal. On Unix, they and all that they start end when this
/// process does, even by SIGKILL, or when the group is dropped.
#[derive(Debug, Default)]
pub(crate) struct ProcessGroup {
    /// It starts with the first command.
    #[cfg(unix)]
    guard: Mutex<Option<Arc<super::Guard>>>,
}

impl ProcessGroup {
    /// Runs a command for as long as it takes. If the group is killed or stopped meanwhile, the
    /// result is an error, because the command's status and its files then mean nothing.
    pub fn run(&self, command: &mut Command) -> io::Result<Finished> {
        let output = self.spawn(command)?.wait_with_output()?;
        #[cfg(unix)]
        if let Some(guard) = &*lock(&self.guard) {
            guard.check()?;
        }
        Ok(Finished::new(output.status, &output.stdout, &output.stderr))
    }

    /// Runs a command whose standard output `read` takes as it comes.
    pub fn run_reading(
        &self,
        command: &mut Command,
        read: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<Finished> {
        let mut child = self.spawn(command)?;
        let result = child.stdout.take().map_or(Ok(()), |mut stdout| read(&mut stdout));
        let output = child.wait_with_output()?;
        result.map(|()| Finished::new(output.status, &[], &output.stderr))
    }

    /// On Unix, ends the running commands, and makes new ones fail until [`ProcessGroup::restart`].
    pub fn stop(&self) {
        #[cfg(unix)]
        if let Some(guard) = self.guard() {
            guard.stop();
        }
    }

    /// Lets commands run again. Call it only when those that were stopped have returned.
    pub fn restart(&self) {
        #[cfg(unix)]
        lock(&self.guard).take();
    }

    fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let command = piped(command);
        #[cfg(unix)]
        if let Some(guard) = self.guard() {
            return guard.spawn(command).map_err(explain_limit);
        }
        command.spawn().map_err(explain_limit)
    }

    /// `None` if the system allows no more processes.
    #[cfg(unix)]
    fn guard(&self) -> Option<Arc<super::Guard>> {
        let mut guard = lock(&self.guard);
        if guard.is_none() {
            *guard = super::Guard::start(true).ok().map(Arc::new);
        }
        guard.clone()
    }
}

impl Env {
    /// Runs a command for as long as it takes.
    pub fn run(&self, command: &mut Command) -> io::Result<Finished> {
        let output = command.stdin(Stdio::null()).output().map_err(explain_limit)?;
        Ok(Finished::new(output.status, &output.stdout, &output.stderr))
    }

    /// Runs a command with all that it prints going to standard error, as progress.
    pub fn run_aloud(&self, command: &mut Command) -> io::Result<ExitStatus> {
        command.stdin(Stdio::null()).stdout(io::stderr()).stderr(io::stderr()).status()
    }

    /// Runs a probe. One that outlasts `limit` gives [`io::ErrorKind::TimedOut`]. On Unix, nothing
    /// that it starts outlives this call or this process.
    pub fn run_within(&self, command: &mut Command, limit: Duration) -> io::Result<Finished> {
        self.probe(command, limit).map_err(explain_limit)
    }

    fn probe(&self, command: &mut Command, limit: Duration) -> io::Result<Finished> {
        #[cfg(unix)]
        let guard = super::Guard::start(false)?;
        #[cfg(unix)]
        let mut child = guard.spawn(piped(command))?;
        #[cfg(not(unix))]
        let mut child = piped(command).spawn()?;
        let (stdout, stderr) =
            (Stream::drain(child.stdout.take())?, Stream::drain(child.stderr.take())?);

        let deadline = Instant::now() + limit;
        let left = || deadline.saturating_duration_since(Instant::now());
        if stdout.ends_within(left()) && stderr.ends_within(left()) {
            while !left().is_zero() {
                if let Some(status) = child.try_wait()? {
                    return Ok(Finished::new(status, &stdout.take(), &stderr.take()));
                }
                thread::sleep(Duration::from_micros(200));
            }
        }
        let _ = child.kill();
        reap(move || child.wait());
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer within {:.0} s", limit.as_secs_f32()),
        ))
    }
}

fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped())
}

/// Rewords "Resource temporarily unavailable", which is how Linux refuses one more process or
/// thread.
fn explain_limit(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::WouldBlock => io::Error::other(
            "the system allows too few processes; raise `ulimit -u` or the container's limit",
        ),
        _ => cause,
    }
}

/// A pipe that is read in the background.
pub(crate) struct Stream {
    bytes: Arc<Mutex<Vec<u8>>>,
    ended: mpsc::Receiver<()>,
}

impl Stream {
    pub fn drain(pipe: Option<impl Read + Send + 'static>) -> io::Result<Self> {
        let (sender, ended) = mpsc::channel();
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let mut sink = Sink(Arc::clone(&bytes));
        thread::Builder::new().spawn(move || {
            if let Some(pipe) = pipe {
                // What came before a read error is still the best answer.
                let _ = io::copy(&mut pipe.take(PROBE_OUTPUT_LIMIT), &mut sink);
            }
            let _ = sender.send(());
        })?;
        Ok(Stream { bytes, ended })
    }

    pub fn ends_within(&self, limit: Duration) -> bool {
        self.ended.recv_timeout(limit).is_ok()
    }

    /// The bytes that have been read so far.
    pub fn take(self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.bytes))
    }
}

struct Sink(Arc<Mutex<Vec<u8>>>);

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for a killed child, but not for long: one that is stuck inside a driver ignores even
/// SIGKILL.
pub(crate) fn reap<T>(wait: impl FnOnce() -> T + Send + 'static) {
    let (sender, reaped) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        wait();
        let _ = sender.send(());
    });
    let _ = reaped.recv_timeout(Duration::from_millis(250));
}

/// A command as one could paste it into a shell, which on Windows is cmd. It is only ever shown.
pub(crate) fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args()).map(|word| {
        let word = word.to_string_lossy();
        let is_plain = |c: char| c.is_alphanumeric() || "-_=+./,:@".contains(c) || is_separator(c);
        if !word.is_empty() && word.chars().all(is_plain) {
            word.into_owned()
        } else if cfg!(windows) {
            format!("\"{}\"", doubled_before_quotes(&word).replace('"', "\\\""))
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Doubles the backslashes that come before a quote or at the end. In a quoted argument, a Windows
/// program halves those and no others.
pub(crate) fn doubled_before_quotes(text: &str) -> String {
    let doubled = |part: &str| format!("{part}{}", &part[part.trim_end_matches('\\').len()..]);
    text.split('"').map(doubled).collect::<Vec<_>>().join("\"")
}
