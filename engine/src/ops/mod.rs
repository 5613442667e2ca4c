//! One module for each operation. Each owns its weights on the device and launches its own kernels.

pub mod attend;
pub mod compressor;
pub mod embed;
pub(crate) mod expand;
pub mod experts;
pub mod hyper;
pub mod indexer;
pub mod linear;
pub mod normalize;
pub mod remember;
pub mod rope;
pub mod router;
pub mod sample;
pub(crate) mod tile;

use bytemuck::Pod;
use exl3_device::{Buffer, Ptr};
use half::f16;

/// A type that activations are stored in.
pub trait Activation: Pod {
    /// Its name in the kernels.
    const NAME: &str;
}

impl Activation for f16 {
    const NAME: &str = "f16";
}

impl Activation for f32 {
    const NAME: &str = "float";
}

fn ptr_or_null<T: Pod>(buffer: Option<&Buffer<T>>) -> Ptr<T> {
    buffer.map_or(Ptr::null(), Buffer::ptr)
}
