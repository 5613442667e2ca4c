//! Internal: runs anyone's CUDA programs with no GPU.
//!
//! Under a [`Simulation`]'s environment, a program is linked to stand-ins for CUDA's libraries. They are thin C, and
//! forward each call to a child process, which is [`serve`]. That takes the PTX out of the program, translates each
//! launched kernel into operations on whole warps, and runs it under the checker. What it finds, and what it cannot run,
//! goes into a [`Report`].

mod api;
mod fatbin;
pub mod fuzz;
mod gpu;
mod machine;
mod memory;
mod module;
mod numbers;
mod ptx;
mod report;
mod simulation;
mod stand_in;
mod translate;

pub use api::serve;
pub use fatbin::{FAT_BINARY_SECTION, device_code};
pub use gpu::{GPUS, Gpu};
pub use report::{REPORT_VARIABLE, Report, UNSUPPORTED_EXIT};
pub use simulation::{PROJECT_VARIABLE, Simulation, nvcc_is_installed};
