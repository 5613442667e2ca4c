//! Choosing a device, and what it says about itself.

use crate::{Error, cpu, cuda};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// The first GPU if there is one that can be used, and otherwise the cpu device.
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl Target {
    /// What the device is, without opening it, and so with no need of a compiler or of GPU memory.
    pub fn info(self) -> Result<Info, Error> {
        match self {
            Self::Auto if cuda::usable() => cuda::info(0),
            Self::Auto | Self::Cpu => Ok(cpu::info()),
            Self::Cuda(ordinal) => cuda::info(ordinal),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => (text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Self::Cuda))
                .ok_or_else(|| Error::Invalid(format!("unknown device {text:?}: expected auto, cpu, cuda or cuda:N"))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// cpu: look for races, unwritten memory, overruns, undefined behaviour, and results that depend on the order of
    /// blocks. Blocks then run one at a time.
    pub checks: bool,
    /// Fill fresh buffers with this byte, and fence them with guard bands. 0xFF is NaN in f16 and f32.
    pub poison: Option<u8>,
    /// Keep the event log.
    pub log: bool,
    /// cpu: chooses the order of blocks, warps and lanes.
    pub seed: u64,
    /// cpu: host threads that run blocks; 0 is one for each core.
    pub threads: usize,
    /// Turns dependent launch off, and with it the cpu device's check that kernels wait for their predecessors.
    pub plain_launches: bool,
    /// cuda: wait for each launch, so that a fault names the kernel that made it.
    pub synchronous: bool,
    /// Refuse to allocate more than this many bytes in all.
    pub memory_limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cpu,
    Cuda,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    pub kind: Kind,
    pub name: String,
    /// 90 for sm_90.
    pub arch: Option<u32>,
    pub multiprocessors: usize,
    /// Static and dynamic shared memory of one block together.
    pub max_shared_bytes: usize,
    /// A GPU whose memory is the host's, as on Jetson Thor and GB10. Its buffers are in no process's resident size.
    pub shares_host_memory: bool,
}

impl Info {
    pub fn has_own_memory(&self) -> bool {
        self.kind == Kind::Cuda && !self.shares_host_memory
    }
}

/// In bytes. `allocated` and `peak` count this device's buffers only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub free: usize,
    pub total: usize,
    pub allocated: usize,
    pub peak: usize,
}
