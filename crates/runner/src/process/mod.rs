//! Runs a command under limits of time and memory, and leaves no process behind.

mod capture;
mod interrupt;
mod memory;
mod processor_time;
mod tree;

use std::io::{self, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result};

use self::capture::Capture;
pub(crate) use self::capture::abridged;
pub(crate) use self::interrupt::{catch_interrupts, interrupted};
pub(crate) use self::memory::memory_share;
pub(crate) use self::processor_time::{OUT_OF_TIME, children_seconds, limit_command};
pub use self::processor_time::{limit_processor_seconds, processor_seconds};
pub(crate) use self::tree::MARK_PREFIX;
use self::tree::ProcessTree;

const POLL: Duration = Duration::from_millis(5);
const CENSUS: Duration = Duration::from_millis(200);
/// How long a command's children get to follow it out, and its pipes to close.
const GRACE: Duration = Duration::from_secs(1);
/// A longer gap between two polls is time that the lab spent suspended, and does not count.
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// A longer line is not a message.
const LONGEST_LINE: usize = 16 << 20;

/// The run was stopped, by a signal or by `--max-time`. Nothing was learnt of the work in hand.
#[derive(Debug, thiserror::Error)]
#[error("the run was stopped")]
pub(crate) struct Stopped;

/// When `--max-time` is up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(pub Option<Instant>);

impl Deadline {
    pub fn check(self) -> Result<(), Stopped> {
        if interrupted() || self.0.is_some_and(|end| Instant::now() >= end) { Err(Stopped) } else { Ok(()) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// For a worker, this is the time between two messages.
    pub time: Duration,
    pub memory: Option<u64>,
    /// Counts what the whole machine takes meanwhile, since a GPU's share of it is in no process.
    pub watches_machine: bool,
    pub deadline: Deadline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Exit(i32),
    Signal(i32),
    TimedOut(Duration),
    OverMemory(u64),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(code) => write!(f, "exited with code {code}"),
            Self::Signal(libc::SIGSEGV) => f.write_str("crashed with a segmentation fault"),
            Self::Signal(libc::SIGABRT) => f.write_str("aborted"),
            Self::Signal(OUT_OF_TIME | libc::SIGXCPU) => {
                f.write_str("used several times the processor time of the baseline")
            }
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut(limit) => write!(f, "ran past its time limit of {:.1} s", limit.as_secs_f64()),
            Self::OverMemory(limit) => write!(f, "went over its memory limit of {} MiB", limit >> 20),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub ending: Ending,
    /// Standard output and error together, less the lines that were messages.
    pub output: String,
    pub seconds: f64,
}

/// Is offered each line of standard output, and says whether it was a message.
pub(crate) type Listener<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// Runs the command to its end or to a limit. The error is [`Stopped`] if the run is to stop.
pub(crate) fn run(mut command: Command, limits: Limits, listener: Option<Listener<'_>>) -> Result<Finished> {
    limits.deadline.check()?;
    let mut output = Pipes::attach(&mut command, listener)?;
    let program = command.get_program().to_owned();
    let mut tree = ProcessTree::spawn(command).with_context(|| format!("cannot start {}", program.display()))?;
    let (ending, time) = watch(&mut tree, &mut output, limits)?;
    let ended = Instant::now();
    while output.open && matches!(ending, Ending::Exit(_)) && ended.elapsed() < GRACE {
        output.receive();
    }
    drop(tree);
    let ended = Instant::now();
    while output.open && ended.elapsed() < GRACE {
        output.receive();
    }
    // A signal sent to every process of a job reaches the test too, and its death then says nothing.
    Deadline::default().check()?;
    output.capture.push(&output.line);
    Ok(Finished { ending, output: output.capture.into_text(), seconds: time.as_secs_f64() })
}

/// How the command ended, and how long it ran.
fn watch(tree: &mut ProcessTree, output: &mut Pipes<'_>, limits: Limits) -> Result<(Ending, Duration)> {
    let (mut polled, mut census) = (Instant::now(), Instant::now());
    let (mut time, mut silence) = (Duration::ZERO, Duration::ZERO);
    let gauge = memory::Gauge::new(limits.memory, limits.watches_machine);
    loop {
        limits.deadline.check()?;
        let has_spoken = output.receive();
        let step = std::mem::replace(&mut polled, Instant::now()).elapsed().min(LONGEST_POLL);
        (time, silence) = (time + step, if has_spoken { Duration::ZERO } else { silence + step });
        if let Some(status) = tree.leader_status()? {
            return Ok((status.code().map_or(Ending::Signal(status.signal().unwrap_or(0)), Ending::Exit), time));
        }
        if census.elapsed() >= CENSUS {
            if let Some(limit) = gauge.exceeded(&tree.members()) {
                return Ok((Ending::OverMemory(limit), time));
            }
            census = Instant::now();
        }
        if silence > limits.time {
            return Ok((Ending::TimedOut(limits.time), time));
        }
    }
}

enum Chunk {
    Log(Vec<u8>),
    Messages(Vec<u8>),
}

/// The reading end of a command's pipes.
struct Pipes<'a> {
    chunks: Receiver<Chunk>,
    open: bool,
    capture: Capture,
    line: Vec<u8>,
    listener: Option<Listener<'a>>,
}

impl<'a> Pipes<'a> {
    fn attach(command: &mut Command, listener: Option<Listener<'a>>) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(16);
        let (reader, log) = io::pipe()?;
        if listener.is_some() {
            let (reader, messages) = io::pipe()?;
            command.stdout(messages);
            forward(reader, sender.clone(), Chunk::Messages);
        } else {
            command.stdout(log.try_clone()?);
        }
        command.stderr(log);
        forward(reader, sender, Chunk::Log);
        Ok(Self { chunks, open: true, capture: Capture::default(), line: Vec::new(), listener })
    }

    /// Waits briefly for output, and says whether a message came.
    fn receive(&mut self) -> bool {
        match self.chunks.recv_timeout(POLL) {
            Ok(Chunk::Log(bytes)) => self.capture.push(&bytes),
            Ok(Chunk::Messages(bytes)) => return self.offer(&bytes),
            Err(RecvTimeoutError::Timeout) => {}
            // The command is most likely about to end.
            Err(RecvTimeoutError::Disconnected) if self.open => self.open = false,
            Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL / 5),
        }
        false
    }

    fn offer(&mut self, bytes: &[u8]) -> bool {
        let mut heard = false;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > LONGEST_LINE {
                let line = std::mem::take(&mut self.line);
                if self.listener.as_mut().is_some_and(|listener| listener(&line)) {
                    heard = true;
                } else if line != b"\n" {
                    self.capture.push(&line);
                }
            }
        }
        heard
    }
}

fn forward(mut pipe: PipeReader, to: SyncSender<Chunk>, chunk: fn(Vec<u8>) -> Chunk) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(length @ 1..) if to.send(chunk(buffer[..length].to_vec())).is_ok() => {}
                _ => break,
            }
        }
    });
}
