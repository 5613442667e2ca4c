//! The gates of the kernels that share the GEMM body, and of the router that feeds the experts.

mod experts;
mod gemm;
mod layers;
mod linear;
mod real;
mod router;

pub use experts::{MOE_ARMS, MOE_FUSED};
pub use linear::{DENSE_LINEAR, EXL3_LINEAR};
pub use router::ROUTER;
