//! The gates of the operations that are not matrix products.

pub mod attention;
pub mod compressor;
pub mod hyper_connection;
pub mod indexer;
mod memory;
pub mod rope;
pub mod sampler;
mod sequences;
