//! Loading, on checkpoints derived from the fixtures and on generated ones.

mod drafter;
mod properties;
mod reading;
mod variants;

use exl3_checkpoint::{Dtype, Tensor};

/// What two tensors must share to be the same, in name order.
fn contents(mut tensors: Vec<Tensor>) -> Vec<(String, Dtype, Vec<usize>, Vec<u8>)> {
    tensors.sort_by(|a, b| a.name().cmp(b.name()));
    tensors.iter().map(|t| (t.name().into(), t.dtype(), t.shape().into(), t.to_vec())).collect()
}
