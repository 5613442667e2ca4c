//! The ways a device can fail, kept apart because a gate reports each under its own reason.

use crate::Kernel;
use exl3_checker::{Kind, ShadowTooLarge};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{kernel} does not compile:\n{log}")]
    Compile { kernel: Kernel, log: String },
    /// An illegal, misaligned or out-of-bounds address, or a trap.
    #[error("fault: {0}")]
    Fault(String),
    #[error("race: {0}")]
    Race(String),
    #[error("unwritten memory: {0}")]
    Uninit(String),
    #[error("undefined behaviour: {0}")]
    Undefined(String),
    #[error("broken guard band: {0}")]
    Guard(String),
    #[error("deadlock: {0}")]
    Deadlock(String),
    #[error("the device is out of memory: {bytes} bytes were asked for")]
    OutOfMemory { bytes: usize },
    /// The GPU, its driver or a compiler is missing.
    #[error("{0}")]
    NoDevice(String),
    /// The caller asked for something impossible, such as a copy past a buffer's end or an oversized block.
    #[error("{0}")]
    Invalid(String),
    /// The driver or the operating system failed, through no fault of a kernel.
    #[error("{0}")]
    System(String),
}

impl Error {
    pub(crate) fn found(kind: Kind, what: String) -> Self {
        match kind {
            Kind::Race => Self::Race(what),
            Kind::Uninit => Self::Uninit(what),
            Kind::Fault => Self::Fault(what),
            Kind::Undefined => Self::Undefined(what),
            Kind::Deadlock => Self::Deadlock(what),
        }
    }

    pub(crate) fn io(path: &std::path::Path, error: impl std::fmt::Display) -> Self {
        Self::System(format!("{}: {error}", path.display()))
    }
}

impl From<ShadowTooLarge> for Error {
    fn from(ShadowTooLarge { bytes }: ShadowTooLarge) -> Self {
        Self::OutOfMemory { bytes }
    }
}
