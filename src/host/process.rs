//! Running a child to its end, or to a deadline.

use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::Host;

/// What a child did.
#[derive(Debug)]
pub(crate) struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    fn new(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished { status, stdout: text(stdout), stderr: text(stderr) }
    }

    /// Both streams. Tools differ in where they put their errors.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// A probe's answer is a few lines. The cap only stops one that prints without end.
const PROBE_OUTPUT_LIMIT: u64 = 4 << 20;

impl Host {
    /// Runs a command for as long as it takes.
    pub fn run(&self, command: &mut Command) -> io::Result<Finished> {
        let output = command.stdin(Stdio::null()).output()?;
        Ok(Finished::new(output.status, &output.stdout, &output.stderr))
    }

    /// Runs a probe. One that outlasts `limit` is ended with all that it started, and gives
    /// [`io::ErrorKind::TimedOut`].
    pub fn run_within(&self, command: &mut Command, limit: Duration) -> io::Result<Finished> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));

        let deadline = Instant::now() + limit;
        let left = || deadline.saturating_duration_since(Instant::now());
        if let (Ok(stdout), Ok(stderr)) = (stdout.recv_timeout(left()), stderr.recv_timeout(left()))
        {
            while !left().is_zero() {
                if let Some(status) = child.try_wait()? {
                    return Ok(Finished::new(status, &stdout, &stderr));
                }
                thread::sleep(Duration::from_micros(200));
            }
        }
        end_group(&mut child);
        // A process that is stuck inside a driver ignores even this signal, so nobody waits here.
        thread::spawn(move || child.wait());
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer within {} s", limit.as_secs_f32()),
        ))
    }
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            // What came before a read error is still the best answer.
            let _ = pipe.take(PROBE_OUTPUT_LIMIT).read_to_end(&mut bytes);
        }
        let _ = sender.send(bytes);
    });
    receiver
}

#[allow(unsafe_code)]
fn end_group(child: &mut std::process::Child) {
    #[cfg(unix)]
    if let Ok(group) = libc::pid_t::try_from(child.id()) {
        // SAFETY: `kill` touches no memory. The child leads this group and has not been reaped, so
        // the number cannot belong to anyone else.
        unsafe { libc::kill(-group, libc::SIGKILL) };
    }
    let _ = child.kill();
}

/// A command as one could paste it into a shell. It is only ever shown.
pub(crate) fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args()).map(|word| {
        let word = word.to_string_lossy();
        let plain = !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "-_=+./,:@".contains(c));
        if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    words.collect::<Vec<_>>().join(" ")
}
