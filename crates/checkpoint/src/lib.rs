//! Internal: opens safetensors files and configs; gives names, shapes and bytes.
//!
//! Loading has two passes. The header pass ([`Checkpoint::open`], [`Summary::read`]) reads no tensor and maps no
//! file. [`Checkpoint::weights`] then maps the files and checks the small values that could spoil a result.

mod checkpoint;
mod config;
mod dtype;
mod error;
mod folder;
mod header;
mod index;
mod load;
mod quantization;
pub mod random;
mod summary;
mod tensor;
mod text;
mod weights;
mod write;

pub use checkpoint::Checkpoint;
pub use config::{Config, Dspark, Yarn};
pub use dtype::Dtype;
pub use error::{Error, Problem, Result};
pub use index::Index;
pub use summary::{Layout, Storage, Summary};
pub use tensor::Tensor;
pub use text::{LFS_POINTER, decode_text, is_lfs_pointer};
pub use weights::*;
pub use write::{to_safetensors, write_safetensors};
