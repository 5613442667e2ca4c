//! A view of each operation's outputs and choices, as a step runs.

use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use half::f16;

/// Called in the order of the forward pass. Observed steps are launched one kernel at a time, not as graphs.
pub type Observer = Arc<Mutex<dyn FnMut(Observation) + Send>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// First in each step: the fields of each [`crate::step::Row`].
    Rows,
    /// After a hyper-connection has merged the previous sub-layer's output: (4 · hidden) a row.
    Streams,
    /// The next sub-layer's input, or the head's.
    Collapsed,
    /// `wq_a`, `wkv`, the compressor's a and g, the indexer's a and g, and its head weights, side by side.
    Projected,
    Keys,
    /// Normalised and rotated, followed by the indexer's.
    Queries,
    /// The indexer's entries. A row with fewer than top-k fills only its start; absent if every row has.
    Chosen,
    /// Each head's output, rotated back.
    Heads,
    AttentionOut,
    RouterLogits,
    ExpertIds,
    ExpertWeights,
    /// For each slot: its unit, its arm (0 fused, 1 per-expert) and the bits of its weight. Absent for one token that only
    /// the fused arm can take, which needs no plan.
    Slots,
    ExpertsOut,
    /// One row for each sequence whose feed ends in this step.
    Logits,
    /// The drafter's μ, shown in its last target layer.
    Features,
    /// z of each row of the draft blocks.
    BlockSums,
    /// Of each row of the draft blocks, before the Markov term.
    BaseLogits,
    /// With that term: one row of every block at a time.
    DraftLogits,
}

/// Row-major values, `width` to a row.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The head counts as one past the last layer, and the drafter's stages follow it.
    pub layer: usize,
    pub stage: Stage,
    pub width: usize,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub enum Values {
    Floats(Vec<f32>),
    Integers(Vec<u32>),
}

pub(crate) trait Value: Pod {
    fn values(stored: Vec<Self>) -> Values;
}

impl Value for f32 {
    fn values(stored: Vec<Self>) -> Values {
        Values::Floats(stored)
    }
}

impl Value for f16 {
    fn values(stored: Vec<Self>) -> Values {
        Values::Floats(stored.into_iter().map(f16::to_f32).collect())
    }
}

impl Value for u32 {
    fn values(stored: Vec<Self>) -> Values {
        Values::Integers(stored)
    }
}
