//! Internal: compiles and launches kernels on a GPU or on the host.
//!
//! One CUDA source serves two devices. `cuda` compiles it with NVRTC. `cpu` compiles it with the host's C++ compiler
//! and runs CUDA threads as fibers, optionally checking every memory access. See `docs/devices.md`.
//!
//! Kernels are trusted code: a launch can do whatever its source says with the addresses that it is given.

mod arch;
mod backend;
mod buffer;
mod cache;
mod code_hash;
mod conformance;
mod cpu;
mod cuda;
mod device;
mod doctor;
mod error;
mod kernel;
mod matmul;
mod options;
mod source;
mod stream;

pub use arch::{ARCHES, Limits};
pub use buffer::{Buffer, Ptr};
pub use cache::{cache_folder, is_compiling};
pub use code_hash::code_hash;
pub use conformance::{Comparison, Conformance, compile_probes, conformance};
pub use cpu::host_memory;
pub use cuda::{Resources, compile_for, stub_driver};
pub use device::{Device, Graph};
pub use doctor::{Doctor, Finding, doctor};
pub use error::{Error, Result};
pub use kernel::{Kernel, Launch, LogEntry};
pub use matmul::Matmul;
pub use options::{Info, Kind, Memory, Options, Target};
pub use source::Source;
