//! The gates of one operation. Each folder has the same files:
//!
//! - `problem`: the operation in logical tensors, and the oracle's answer;
//! - `faults`: the known ways to get it wrong;
//! - `scenario`: what a case chooses, and how its problems are drawn;
//! - `cases`: the list of scenarios;
//! - `engine`: our engine as a subject, with its pages, rings and launches.

pub mod attention;
pub mod compressor;
pub mod experts;
pub(crate) mod gemm;
pub mod hyper_connection;
pub mod indexer;
pub(crate) mod layers;
pub mod linear;
mod memory;
mod real;
pub mod rope;
pub mod router;
pub mod sampler;
mod sequences;

use crate::harness::{Gate, Result};
use crate::problem::{Inputs, Problem};

pub type Reader = fn(&Inputs) -> Result<Box<dyn Problem>>;

/// The gates that any subject can take, and how each one's problems are read back.
pub const OPEN_GATES: &[(Gate, Reader)] = &[
    (linear::EXL3_LINEAR, linear::read),
    (linear::DENSE_LINEAR, linear::read),
    (experts::MOE_FUSED, experts::read),
    (router::GATE, router::read),
    (hyper_connection::GATE, hyper_connection::read),
    (rope::GATE, rope::read),
    (attention::GATE, attention::read),
    (compressor::GATE, compressor::read),
    (indexer::GATE, indexer::read),
];
