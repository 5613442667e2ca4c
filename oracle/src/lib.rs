//! Internal: the dequantized model in f64, in plain loops, with no cache.
//!
//! Each operation can be called by itself on explicit inputs. A [`Rows`] holds one row for each token. Those that take
//! a [`Rounding`] apply it to the values that an engine stores.

pub mod attention;
pub mod compressor;
pub mod drafter;
pub mod exl3;
pub mod fp8;
pub mod hyper;
pub mod indexer;
pub mod linear;
pub mod model;
pub mod moe;
pub mod mxfp4;
pub mod norm;
mod observer;
mod products;
mod rotary;
mod rounding;
mod rows;
pub mod sampling;
mod selection;

pub use observer::{Decision, Observer, Stage, Trace};
pub use rotary::Rotary;
pub use rounding::{Precision, Rounding};
pub use rows::Rows;
pub use selection::Selection;
