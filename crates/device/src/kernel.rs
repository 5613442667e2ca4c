//! Names and shapes of launches, and the log that records them.

use std::fmt;

/// A `__global__` function, template arguments included. It takes exactly one struct, by value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kernel {
    pub file: &'static str,
    pub name: String,
}

impl Kernel {
    pub fn new(file: &'static str, name: impl Into<String>) -> Self {
        Self { file, name: name.into() }
    }

    /// The name without its template arguments.
    pub fn function(&self) -> &str {
        self.name.split('<').next().unwrap_or_default().trim()
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.name, self.file)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub grid: [u32; 3],
    /// Threads in a block: a multiple of 32, up to 1024.
    pub block: u32,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

/// One entry of the device's log. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogEntry {
    /// `replayed` marks a launch made by a graph.
    Launch {
        kernel: Kernel,
        grid: [u32; 3],
        block: u32,
        code_hash: u64,
        replayed: bool,
    },
    Upload {
        bytes: usize,
    },
    Download {
        bytes: usize,
    },
    Copy {
        bytes: usize,
    },
    Fill {
        bytes: usize,
    },
    Alloc {
        bytes: usize,
    },
    Synchronize,
}
