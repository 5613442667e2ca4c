//! Lets a caller see each stage of a forward pass, and overrule its discrete choices.

use std::collections::BTreeMap;

use crate::{Rows, Selection};

/// A value that a layer computes, in the order of computing. Each has a row for each token, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// The streams that enter the layer, side by side.
    LayerIn,
    /// After the norm.
    AttentionIn,
    /// `r`, after its norm.
    QueryLatent,
    Queries,
    WindowKeys,
    /// A row for each entry.
    Entries,
    /// A row for each entry.
    IndexerKeys,
    IndexerQueries,
    IndexerWeights,
    /// The heads' outputs, turned back.
    Heads,
    /// Before stream mixing.
    AttentionOut,
    StreamsAfterAttention,
    /// After the norm.
    FfnIn,
    /// `p`, for every expert.
    Affinities,
    /// With the routed scale, in the order of the chosen experts.
    ExpertWeights,
    /// Without the shared expert.
    RoutedOut,
    /// Before stream mixing.
    FfnOut,
    /// The streams that leave the layer.
    LayerOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Decision {
    /// The indexer's compressed entries.
    Entries,
    Experts,
}

/// `()` observes nothing.
pub trait Observer {
    fn stage(&mut self, _layer: usize, _stage: Stage, _values: &Rows) {}

    /// The pass goes on with whatever this leaves in `selection.chosen`.
    fn decide(&mut self, _layer: usize, _decision: Decision, _selection: &mut Selection) {}
}

impl Observer for () {}

/// Keeps all that it sees, by layer.
#[derive(Debug, Default)]
pub struct Trace {
    pub stages: BTreeMap<(usize, Stage), Rows>,
    pub decisions: BTreeMap<(usize, Decision), Selection>,
}

impl Observer for Trace {
    fn stage(&mut self, layer: usize, stage: Stage, values: &Rows) {
        self.stages.insert((layer, stage), values.clone());
    }

    fn decide(&mut self, layer: usize, decision: Decision, selection: &mut Selection) {
        self.decisions.insert((layer, decision), selection.clone());
    }
}
