//! Internal: finds races, overruns and unwritten reads in a stream of CUDA threads' accesses.
//!
//! Whatever runs a kernel on the host tells a [`Checker`] of each buffer, launch, block, barrier and access, one block at
//! a time, and gets a [`Finding`] back when one is wrong. The checker never touches the memory that it judges. The rest
//! is what every such runner needs: [`warp`] operations, the [`mma`] product, and a seeded [`Order`] of blocks.
//! Other people's kernels, whose blocks and streams overlap, are judged by [`concurrent`].

mod access;
mod cells;
mod checker;
pub mod concurrent;
mod finding;
mod history;
pub mod mma;
mod order;
mod shadow;
pub mod warp;

pub use cells::ShadowTooLarge;
pub use checker::{Checker, Note, Rules};
pub use finding::{Finding, Kind, Verdict};
pub use order::{Order, mix};
pub use shadow::Space;

/// The lanes of a warp, and the most warps in a block.
pub const WARP: usize = 32;
