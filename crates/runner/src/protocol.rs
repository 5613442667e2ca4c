//! What the runner and a worker say to each other.
//!
//! A worker reads one [`Request`] from standard input and writes [`Message`]s to standard output, one to a line and
//! each at once, so that a crash or a hang leaves what was measured and which case was running. Whatever else it
//! prints goes to the log.

use std::io::{self, Write};
use std::path::PathBuf;

use exl3_record::{Device, Measurement};
use serde::{Deserialize, Serialize};

use crate::DeviceChoice;
pub use crate::process::{limit_processor_seconds, processor_seconds};

/// One run of one built-in gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub gate: String,
    /// The folder that holds the kernel source, patched or not.
    pub kernels: PathBuf,
    /// `Cpu` or `Cuda`, never `Auto`.
    pub device: DeviceChoice,
    pub seed: u64,
    pub checkpoint: Option<PathBuf>,
    pub full_size: bool,
    /// The cases to run, in this order. `None` is all of them, in the gate's order.
    pub cases: Option<Vec<String>>,
    /// Cases to move to the front of the gate's order, where the gate has them.
    pub try_first: Vec<String>,
    pub stop_at_red: bool,
    /// For kernel source that holds many variants: the one to run. Variant 0 reports [`Message::Reached`].
    pub variant: Option<u16>,
    /// The processor time that a case may use before the worker ends itself.
    pub processor_seconds: Option<f64>,
    /// Where a red case saves its inputs and outputs. The worker creates it if it has any to save.
    pub save_red: Option<PathBuf>,
    /// Shared by this run's workers, some of which run at once, so write by renaming.
    pub oracle_cache: Option<PathBuf>,
}

/// A kernel or an artifact, with a hash of its compiled code that does not depend on where the source lies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeHash {
    pub name: String,
    pub code_hash: String,
}

/// What a case executed, and the processor time that it used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub marks: Vec<u16>,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    /// The device that the worker opened.
    Device(Device),
    CaseStarted(String),
    /// Sent again and again while a compiler runs, so that a slow build is not taken for a hang.
    Compiling,
    /// Kernels launched since the last such message, one that faulted included. Repeats do no harm.
    Launched(Vec<CodeHash>),
    /// Of the case that is about to be reported.
    Reached(Reached),
    /// Its name is the one that was started, and one that [`Request::cases`] may ask for.
    Case(Box<Measurement>),
    /// The kernel source did not compile; this is what the compiler said.
    CompileFailed(String),
    /// The gate cannot run, for this reason.
    NotRun(String),
    /// Every case that was asked for has been reported, or one was red and `stop_at_red` is set.
    Done,
}

impl Message {
    /// Writes the message on a line of its own, whatever a kernel has printed before it.
    pub fn send(&self, to: &mut dyn Write) -> io::Result<()> {
        to.write_all(format!("\n{}\n", serde_json::to_string(self)?).as_bytes())?;
        to.flush()
    }
}
